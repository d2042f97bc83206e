"""What the tests of training share."""

import copy

import torch
import torch.nn.functional as F
from torch import nn

import tilesim
from support import chip


class Classifier(nn.Module):
    def __init__(self, *layers):
        super().__init__()
        self.layers = nn.Sequential(*layers)

    def forward(self, x, labels=None):
        y = self.layers(x)
        return y if labels is None else (y, F.cross_entropy(y, labels))


class Trained(nn.Module):
    """A function of the module itself and the inputs. The loss weighs each element of its result anew."""

    def __init__(self, function, **members):
        super().__init__()
        self.function = function
        for name, member in members.items():
            setattr(self, name, nn.Parameter(member) if type(member) is torch.Tensor else member)

    def forward(self, *inputs):
        y = self.function(self, *inputs)
        weights = torch.arange(y.numel()).view(y.shape).sin()
        return y, tilesim.identity_loss(y * weights, "sum")


def perceptron():
    return Classifier(nn.Linear(5, 9), nn.Tanh(), nn.Linear(9, 3))


def with_batch_norm():
    return Classifier(nn.Linear(5, 9, bias=False), nn.BatchNorm1d(9), nn.Tanh(), nn.Linear(9, 3))


def batches(count=3, size=4):
    return [(torch.randn(size, 5), torch.randint(3, (size,))) for _ in range(count)]


def accumulating(parts, options=None):
    options = options or chip()
    options.Training.gradientAccumulation(parts)
    return options


def recomputing(options=None):
    options = options or chip()
    options.Training.enableRecomputation()
    return options


def step_on_cpu(model, optimizer, batch, parts=1, averages=True):
    optimizer.zero_grad()
    with torch.enable_grad():
        for part in zip(*(x.chunk(parts) for x in batch), strict=True) if batch else [()]:
            (model(*part)[-1] / (parts if averages else 1)).backward()
    optimizer.step()


class Twins:
    """A model that trains on the tiles, and its copy on the CPU."""

    def __init__(self, model, make_optimizer=None, options=None, wrap=tilesim.trainingModel):
        make_optimizer = make_optimizer or (lambda own: torch.optim.AdamW(own, 0.02, eps=1e-4))
        self.model, self.twin, self.options = model, copy.deepcopy(model), options or chip()
        self.optimizer, self.twin_optimizer = (make_optimizer(m.parameters()) for m in (model, self.twin))
        self.executor = wrap(model, self.options, self.optimizer)

    def train(self, data=None):
        training = self.options.Training
        averages = training.accumulation_and_replication_reduction_type == tilesim.ReductionType.Mean
        parts = training.gradient_accumulation * self.options.replication_factor
        for batch in data or batches(size=4 * parts):
            self.executor(*batch)
            step_on_cpu(self.twin, self.twin_optimizer, batch, parts, averages)
        return self

    def check(self, tolerance=2e-5):
        torch.testing.assert_close(
            self.model.state_dict(), self.twin.state_dict(), rtol=tolerance, atol=tolerance
        )
        return self


def gradients_on_tiles(model, *inputs, options=None):
    """With the executor, which has taken a step of length 0."""
    options, names = options or chip(), [name for name, x in model.named_parameters() if x.requires_grad]
    for name in names:
        options.anchorTensor(name, f"Gradient___{name}")
    executor = tilesim.trainingModel(model, options, torch.optim.SGD(model.parameters(), 0.0))
    result = executor(*inputs)
    return {name: executor.getAnchoredTensor(name) for name in names}, result, executor


def check_gradients(model, *inputs, options=None, tolerance=1e-4):
    actual, result, executor = gradients_on_tiles(model, *inputs, options=options)
    with torch.enable_grad():
        expected = model(*inputs)
        expected[-1].backward()
    wanted = {name: x.grad for name, x in model.named_parameters() if x.requires_grad}
    torch.testing.assert_close((result, actual), (expected, wanted), rtol=tolerance, atol=tolerance)
    return executor


def ops_of(executor, **wanted):
    return [op for op in executor.profile().to_dict()["ops"] if wanted.items() <= op.items()]


class Deep(nn.Module):
    def __init__(self, depth=6, width=32):
        super().__init__()
        self.layers = nn.Sequential(
            *(own for _ in range(depth) for own in (nn.Linear(width, width), nn.Tanh()))
        )

    def forward(self, x, target):
        return nn.functional.mse_loss(self.layers(x), target)


def batch(samples, width=32):
    return torch.randn(samples, width), torch.randn(samples, width)


def trainer(model=None, options=None, kind=tilesim.optim.AdamW, **arguments):
    model = model or Deep()
    return tilesim.trainingModel(model, options or chip(), kind(model.parameters(), lr=0.01, **arguments))
