"""Image classifiers with seeded random weights, so that nothing needs a download."""

from collections import OrderedDict
from collections.abc import Callable

import torch
from torch import nn

from ...annotations.training import identity_loss


class ConvNorm(nn.Module):
    def __init__(self, inputs: int, outputs: int, size: int, stride: int = 1) -> None:
        super().__init__()
        self.conv = nn.Conv2d(inputs, outputs, size, stride, padding=size // 2, bias=False)
        self.norm = nn.BatchNorm2d(outputs)
        # Left at their defaults, the activations would fade and hide any error in early layers.
        nn.init.kaiming_normal_(self.conv.weight)
        nn.init.uniform_(self.norm.weight, 0.5, 1.0)
        nn.init.normal_(self.norm.bias, std=0.1)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        y: torch.Tensor = self.norm(self.conv(x))
        return y


class Residual(nn.Module):
    """Two 3x3 convolutions, or a bottleneck: 1x1 down, 3x3, and 1x1 up to four times the width."""

    def __init__(self, inputs: int, width: int, stride: int, bottleneck: bool) -> None:
        super().__init__()
        self.outputs = 4 * width if bottleneck else width
        if bottleneck:
            layers = [(inputs, width, 1, 1), (width, width, 3, stride), (width, self.outputs, 1, 1)]
        else:
            layers = [(inputs, width, 3, stride), (width, width, 3, 1)]
        self.layers = nn.ModuleList(ConvNorm(*layer) for layer in layers)
        keeps_shape = stride == 1 and inputs == self.outputs
        self.shortcut = nn.Identity() if keeps_shape else ConvNorm(inputs, self.outputs, 1, stride)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        y = x
        for number, layer in enumerate(self.layers):
            y = layer(y.relu() if number else y)
        return torch.relu(y + self.shortcut(x))


class Classifier(nn.Module):
    def __init__(self, features: dict[str, nn.Module], width: int, classes: int) -> None:
        super().__init__()
        self.features = nn.Sequential(OrderedDict(features))
        self.head = nn.Linear(width, classes)

    def forward(self, images: torch.Tensor) -> torch.Tensor:
        features = self.features(images)
        logits: torch.Tensor = self.head(features.mean((2, 3)))
        return logits


class ClassifierWithLoss(nn.Module):
    """Its layers have the same paths as the classifier's, so that profiles compare."""

    def __init__(self, classifier: Classifier) -> None:
        super().__init__()
        self.features, self.head = classifier.features, classifier.head

    def forward(self, images: torch.Tensor, labels: torch.Tensor) -> torch.Tensor:
        logits = self.head(self.features(images).mean((2, 3)))
        return identity_loss(nn.functional.cross_entropy(logits, labels), "none")


def with_loss(classifier: Classifier) -> nn.Module:
    """Reports name a model by its class."""
    named: type[ClassifierWithLoss] = type(type(classifier).__name__, (ClassifierWithLoss,), {})
    return named(classifier)


def _residual_features(depths: tuple[int, ...], bottleneck: bool) -> dict[str, nn.Module]:
    features = {"stem": ConvNorm(3, 64, 7, 2), "relu": nn.ReLU(), "pool": nn.MaxPool2d(3, 2, 1)}
    channels = 64
    for stage, depth in enumerate(depths):
        blocks = []
        for number in range(depth):
            blocks.append(Residual(channels, 64 << stage, 2 if stage and not number else 1, bottleneck))
            channels = blocks[-1].outputs
        features[f"stage{stage + 1}"] = nn.Sequential(*blocks)
    return features


class ResNet18(Classifier):
    def __init__(self) -> None:
        super().__init__(_residual_features((2, 2, 2, 2), bottleneck=False), 512, 1000)


class ResNet50(Classifier):
    def __init__(self) -> None:
        super().__init__(_residual_features((3, 4, 6, 3), bottleneck=True), 2048, 1000)


class SmallCNN(Classifier):
    def __init__(self) -> None:
        features: dict[str, nn.Module] = {
            f"stage{number}": nn.Sequential(ConvNorm(inputs, outputs, 3), nn.ReLU(), nn.MaxPool2d(2))
            for number, (inputs, outputs) in enumerate([(3, 16), (16, 32), (32, 64)], 1)
        }
        super().__init__(features, 64, 10)


# Each with the shape of its input.
BUILT_IN: dict[str, tuple[Callable[[], nn.Module], tuple[int, ...]]] = {
    "cnn": (SmallCNN, (1, 3, 32, 32)),
    "resnet18": (ResNet18, (1, 3, 224, 224)),
    "resnet50": (ResNet50, (1, 3, 224, 224)),
}
