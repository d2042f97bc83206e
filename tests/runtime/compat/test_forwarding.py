"""What a PopTorch executor does with the model's own methods."""

import pytest
import torch
from torch import nn

import poptorch
from language_support import language_model
from support import chip


class Sampler(nn.Linear):
    def generate(self, x):
        return self(x)

    def project(self, x):
        return x @ self.weight.T

    def shift(self, x):
        return x + self.bias

    def reset(self, values):
        self.bias.copy_(values)
        return self.weight.norm()


@pytest.mark.parametrize("name", ["forward", "generate", "project", "shift"])
def test_a_method_that_runs_the_model_on_the_cpu_says_so(name):
    model, x = Sampler(3, 3), torch.randn(2, 3)
    with pytest.warns(
        UserWarning, match=rf"{name}\(\) is the model's own method, and runs on the CPU"
    ) as caught:
        assert getattr(poptorch.inferenceModel(model), name)(x).equal(getattr(model, name)(x))
    assert [own.filename for own in caught] == [__file__]


@pytest.mark.filterwarnings("error")
def test_other_methods_are_silent():
    model = Sampler(3, 3)
    executor = poptorch.inferenceModel(model)
    assert executor.reset(torch.ones(3)) == model.weight.norm()
    assert executor.state_dict().keys() == {"weight", "bias"}
    assert not hasattr(poptorch.inferenceModel(nn.ReLU()), "generate")


def test_generate_and_calls_take_turns_on_the_chip():
    model, ids = language_model(num_hidden_layers=1, use_cache=False), torch.tensor([[3, 4]])
    executor = poptorch.inferenceModel(model, chip().logCycleCount(True))
    for _ in range(2):
        assert executor.generate(ids, max_new_tokens=3).equal(model.generate(ids, max_new_tokens=3))
        assert executor.isCompiled()
        assert executor.cycleCount() == executor.profile().to_dict()["cycles"]["total"]
        torch.testing.assert_close(executor(ids).logits, model(ids).logits, rtol=1e-4, atol=1e-4)
        assert "generation" not in executor.profile().to_dict()
