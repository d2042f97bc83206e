import pytest
import torch
from torch.nn import functional

import poptorch
import tilesim
from support import check, chip
from tilesim.runtime.annotations import custom_ops


@pytest.fixture(autouse=True)
def _none_registered(monkeypatch):
    monkeypatch.setattr(custom_ops, "_functions", {})


def leaky(x):
    return poptorch.custom_op([x], "Leaky", "com.acme", 1, example_outputs=[x], attributes={"alpha": 0.25})[0]


def test_a_registered_function_runs_on_the_tiles_and_has_gradients():
    tilesim.register_custom_op("Leaky", lambda x, alpha: torch.where(x > 0, x, alpha * x))
    x = torch.randn(5, 3)
    executor = poptorch.inferenceModel(leaky, chip())
    torch.testing.assert_close(executor(x), functional.leaky_relu(x, 0.25))
    assert executor.profile().to_dict()["cycles"]["compute"] > 0
    with torch.enable_grad():
        leaky(x.requires_grad_()).sum().backward()
    assert torch.equal(x.grad, torch.where(x > 0, 1, 0.25))


def test_several_results_take_the_integer_type_of_the_examples():
    def model(a, b):
        return poptorch.custom_op((a, b), "Best", "com.acme", 1, [a[0], torch.zeros(3, dtype=torch.int32)])

    tilesim.register_custom_op("Best", lambda a, b: (a + b).max(0))
    a, b = torch.randn(2, 4, 3)
    _, indices = check(model, a, b)(a, b)
    torch.testing.assert_close(indices, (a + b).argmax(0).int())


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (None, r"tilesim\.register_custom_op\('Leaky', function\)"),
        (lambda x, alpha: x[0], r"gives float32 \[3\], but example_outputs has float32 \[2, 3\]"),
        (lambda x, alpha: x.half(), "gives float16"),
        (lambda x, alpha: (x, x), r"gives float32 \[2, 3\], float32"),
        (lambda x, alpha: None, "must be tensors, not NoneType"),
    ],
)
def test_what_is_wrong_is_named(function, message):
    if function:
        tilesim.register_custom_op("Leaky", function)
    with pytest.raises(poptorch.Error, match=rf"test_custom_ops\.py:\d+.*{message}"):
        poptorch.inferenceModel(leaky, chip())(torch.ones(2, 3))
