"""What many tests share."""

import inspect

import torch
from hypothesis import strategies as st
from torch import nn

import tilesim
from tilesim.compiler.frontend.calls.arguments import bind
from tilesim.compiler.request import CompileRequest
from tilesim.runtime.compilation import compile_call
from tilesim.runtime.options.settings import settings_of

tile_counts = st.one_of(st.integers(1, 12), st.integers(1, 1472))


def chip(tiles=7, proportion=0.6, preset="mk2", **changes):
    target = tilesim.Target.load(preset).replace(tiles=tiles, **changes)
    return tilesim.Options().setTarget(target).setAvailableMemoryProportion({"IPU0": proportion})


def check(model, *inputs, options=None, tolerance=1e-4):
    """Compare with CPU torch, changes to the inputs included, and give the executor."""
    ours, theirs = ([x.clone() for x in inputs] for _ in range(2))
    executor = tilesim.inferenceModel(model, options or chip())
    actual = executor(*ours)
    torch.testing.assert_close(
        (actual, ours), (model(*theirs), theirs), rtol=tolerance, atol=tolerance, equal_nan=True
    )
    return executor


def figures(model, *inputs, options=None):
    return tilesim.estimate(model, *inputs, options=options or chip()).to_dict()


def program_of(model, *inputs, options=None):
    return compile_call(
        CompileRequest(model, bind(model, inputs, {}), settings_of(options or chip()))
    ).executable.program


def kinds(executor):
    return [op["kind"] for op in executor.profile().to_dict()["ops"]]


def chip_cycles(profile):
    return profile["cycles"]["total"] - profile["cycles"]["host"]


def line_of(function, text):
    """The place of the first line of a function that has `text`, as errors and origins give it."""
    lines, first = inspect.getsourcelines(function)
    return (
        f"{inspect.getsourcefile(function)}:{first + next(n for n, line in enumerate(lines) if text in line)}"
    )


def with_statistics(model):
    """In eval mode, with batch norms that do something."""
    for module in model.modules():
        if isinstance(module, nn.modules.batchnorm._NormBase):
            for tensor in (module.running_mean, module.running_var, module.weight, module.bias):
                if tensor is not None:
                    tensor.data.uniform_(0.5, 1.5)
    return model.eval()


def small_cnn():
    layers = [nn.Conv2d(3, 8, 3, padding=1), nn.BatchNorm2d(8), nn.ReLU(), nn.MaxPool2d(2)]
    layers += [nn.Conv2d(8, 12, 3), nn.ReLU(), nn.Flatten(), nn.Linear(12 * 3 * 3, 5)]
    return with_statistics(nn.Sequential(*layers)), torch.randn(2, 3, 10, 10)


def stack(layers=4, width=32, chips=1):
    """Equal layers, spread over some chips by hand."""
    model = nn.Sequential(*(nn.Sequential(nn.Linear(width, width), nn.Tanh()) for _ in range(layers))).eval()
    for number in range(1, chips):
        tilesim.BeginBlock(model[number * layers // chips], ipu_id=number)
    return model


def sharded(options=None):
    return (options or chip()).setExecutionStrategy(tilesim.ShardedExecution())


def stage_chips(data):
    return [stage["chip"] for stage in data["system"]["stages"]]
