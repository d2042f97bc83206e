"""Train a small CNN on the simulated chip, and draw its loss beside that of the same run on the CPU.

The data are the UCI handwritten digits (Alpaydin and Kaynak), which scikit-learn ships:
pip install scikit-learn
"""

import copy

import torch
from matplotlib.figure import Figure
from sklearn.datasets import load_digits
from torch import nn

import tilesim

EPOCHS, BATCH, TEST_SAMPLES = 6, 32, 357


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = nn.Sequential(
            *(nn.Conv2d(1, 16, 3, padding=1, bias=False), nn.BatchNorm2d(16), nn.ReLU()),
            *(nn.Conv2d(16, 32, 3, padding=1), nn.ReLU(), nn.MaxPool2d(2)),
            *(nn.Flatten(), nn.Linear(32 * 4 * 4, 10)),
        )

    def forward(self, images, labels=None):
        logits = self.layers(images)
        return logits if labels is None else nn.functional.cross_entropy(logits, labels)


torch.manual_seed(0)
digits = load_digits()
order = torch.randperm(len(digits.target))
images, labels = torch.tensor(digits.images).float()[order, None] / 16, torch.tensor(digits.target)[order]
training_set = torch.utils.data.TensorDataset(images[TEST_SAMPLES:], labels[TEST_SAMPLES:])

model = Net()
twin = copy.deepcopy(model)
optimizer, twin_optimizer = (torch.optim.AdamW(own.parameters(), lr=3e-3) for own in (model, twin))
trainer = tilesim.trainingModel(model, optimizer=optimizer)
losses, twin_losses = [], []
for epoch in range(EPOCHS):
    for batch in torch.utils.data.DataLoader(training_set, BATCH, shuffle=True):
        losses.append(trainer(*batch).item())

        twin_optimizer.zero_grad()
        with torch.enable_grad():
            loss = twin(*batch)
        loss.backward()
        twin_optimizer.step()
        twin_losses.append(loss.item())
    print(f"Epoch {epoch + 1}: loss {losses[-1]:.4f} on the tiles, {twin_losses[-1]:.4f} on the CPU")
print(f"\n{trainer.profile()}\n")

guesses = tilesim.inferenceModel(model.eval())(images[:TEST_SAMPLES]).argmax(1)
accuracy = (guesses == labels[:TEST_SAMPLES]).float().mean()
print(f"Test accuracy on the tiles: {accuracy:.1%}")

figure = Figure(figsize=(7, 3.2), layout="constrained")
axes = figure.subplots()
axes.plot(twin_losses, color="silver", linewidth=4, label="CPU torch")
axes.plot(losses, color="tab:blue", linewidth=1, label="simulated tiles")
axes.set(
    xlabel="Step", ylabel="Loss", yscale="log", title=f"Handwritten digits: {accuracy:.1%} test accuracy"
)
axes.legend()
figure.savefig("digits_loss.png", dpi=110)
print("The losses are drawn in digits_loss.png")
