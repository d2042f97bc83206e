import gc
import io
import pickle

import pytest
import torch
from torch import nn

import tilesim
import torch_glow
from support import chip, small_cnn
from tilesim.runtime.delegate import run_op

pytestmark = pytest.mark.filterwarnings("ignore")

X = torch.ones(2, 3)


class Methods(nn.Module):
    def __init__(self):
        super().__init__()
        self.fc, self.fc2 = nn.Linear(3, 3), nn.Linear(3, 3)

    def forward(self, x, y):
        return self.fc2(self.fc(x)) + self.fc(y), x

    @torch.jit.export
    def single(self, x):
        return (x[:, 1:].relu(),)


def spec(inputs=(X, X), outputs=(X, X)):
    return {"forward": {"inputs": list(inputs), "outputs": list(outputs)}}


def reloaded(script):
    torch.jit.save(script, file := io.BytesIO())
    file.seek(0)
    return torch.jit.load(file)


@pytest.mark.parametrize("prepare", [lambda model: model, torch.jit.script])
def test_to_backend_gives_a_script_module_with_frozen_weights(prepare):
    model, (a, b) = Methods(), torch.randn(2, 2, 3)
    both = {**spec(), "single": {"inputs": [X], "outputs": [X[:, 1:]]}}
    lowered, expected = tilesim.to_backend(prepare(model), both, chip()), model(a, b)
    model.fc.weight.zero_()
    for module in (lowered, reloaded(lowered)):
        assert isinstance(module, torch.jit.ScriptModule)
        torch.testing.assert_close(module(y=b, x=a), expected)
        assert [op["module"] for op in tilesim.lowered_profile(module).to_dict()["ops"] if op["macs"]] == [
            "fc",
            "fc2",
            "fc",
        ]
        torch.testing.assert_close(module.single(a), model.single(a))
        assert len(tilesim.lowered_profile(module).to_dict()["ops"]) == 1
    with pytest.raises(
        RuntimeError, match=r"(?s)No compiled graph found for input stack.*Shape mismatch for "
    ):
        lowered(a[:1], b)


@pytest.mark.parametrize(
    ("given", "options", "message"),
    [
        ({"single": spec()["forward"]}, None, 'does not contain the "forward" key'),
        ({"forward": {"inputs": [X]}}, None, '"inputs" and "outputs"'),
        (spec(inputs=[X]), None, "inputs do not match expected number of forward inputs"),
        (spec(outputs=[X]), None, r"outputs do not match.*float32\[2, 3\], float32\[2, 3\]"),
        (spec(outputs=[X, X.half()]), None, "outputs do not match"),
        ({**spec(), "absent": spec()["forward"]}, None, "no method 'absent'"),
        (
            spec(),
            chip().disallowOps("aten::linear", "aten::add"),
            "unsupported ops:\naten::add\naten::linear\n",
        ),
        (spec(), chip(tile_bytes=1000), "Out of memory on tile"),
    ],
)
def test_lowering_refuses_at_once(given, options, message):
    with pytest.raises(RuntimeError, match=message) as caught:
        tilesim.to_backend(torch.jit.script(Methods()), given, options or chip())
    assert isinstance(caught.value, tilesim.Error)


def glow_spec(*input_sets):
    made = torch_glow.generate_glow_compilation_spec(None, "CPU", *input_sets[0])
    for inputs in input_sets[1:]:
        made.compilation_groups_at(0).input_sets_append(torch_glow.input_specs_from_tensors(inputs))
    return made


def test_several_input_sets_and_methods():
    model, big = torch.jit.script(Methods()), torch.randn(5, 3)
    lowered = torch_glow.to_glow(
        model, {"forward": glow_spec((X, X), (big, big)), "single": glow_spec((big,))}, chip()
    )
    for x in (big, X):
        torch.testing.assert_close(lowered(x, x), model(x, x))
    assert type(lowered.single(big)) is tuple
    assert list(lowered.parameters()) == []


def test_quantized_inputs_are_matched_by_scale():
    a, b = (torch.quantize_per_tensor(torch.randn(4), scale, 3, torch.qint8) for scale in (0.1, 0.2))
    lowered = reloaded(torch_glow.to_glow(torch.jit.trace(nn.ReLU(), a), glow_spec((a,))))
    assert torch.equal(lowered(a), a.relu())
    with pytest.raises(RuntimeError, match="Scale or zero point mismatch"):
        lowered(b)


def test_convert_to_fp16_keeps_float32_at_both_ends():
    model, x = small_cnn()
    lowered = torch_glow.lower(model, x, torch_glow.Backend.NNPI, convert_to_fp16=True, num_devices=1)
    torch.testing.assert_close(lowered(x), model(x), rtol=1e-2, atol=1e-2)
    assert torch.equal(lowered(x), lowered(x).half().float())
    with pytest.raises(ValueError, match="GPU"):
        torch_glow.lower(model, x, "GPU")
    with pytest.raises(RuntimeError, match="Model failed tracing!"):
        torch_glow.lower(model, x[:, :1], "CPU")


@pytest.mark.parametrize(
    "prepare", [lambda model: model, torch.jit.script, lambda model: torch.jit.trace(model, (X, X))]
)
def test_submodules_are_lowered_alone(prepare):
    model, (a, b) = Methods(), torch.randn(2, 2, 3)
    inputs = torch_glow.get_submod_inputs(model, "fc", (a, b))
    assert inputs == (b,)
    assert not model.fc._forward_pre_hooks
    partly = torch_glow.to_glow_selective(
        prepare(model), {"fc": (glow_spec(inputs), inputs), "fc2": glow_spec(inputs)}, options=chip()
    )
    torch.testing.assert_close(partly(a, b), model(a, b))
    torch.testing.assert_close(reloaded(torch.jit.trace(partly, (X, X)))(a, b), model(a, b))
    assert tilesim.lowered_profile(partly).fits
    assert isinstance(model.fc, nn.Linear)


@pytest.mark.parametrize(
    ("paths", "message"), [([""], "Use to_glow to lower top"), (["0", "0.0"], "nested inside")]
)
def test_wrong_paths(paths, message):
    with pytest.raises(AssertionError, match=message):
        torch_glow.to_glow_selective(
            nn.Sequential(nn.Sequential(nn.ReLU())), dict.fromkeys(paths, glow_spec((X,)))
        )


def test_specs_are_live_and_survive_pickling():
    made, group = torch_glow.CompilationSpec(), torch_glow.CompilationGroup()
    made.compilation_groups_append(group)
    with pytest.raises(RuntimeError, match="glow_backend must be specified"):
        pickle.dumps(made)
    made.get_settings().set_glow_backend("Interpreter")
    made.get_fuser_settings().op_blacklist_append("aten::add")
    group.get_settings().backend_specific_opts_insert("key", "value")
    group.input_sets_append([codes := torch_glow.InputSpec()])
    with pytest.raises(RuntimeError, match="InputSpec was not initialized"):
        pickle.dumps(made)
    codes.set_quantized_tensor([2, 3], torch.quint8, 0.5, 7)

    twin = pickle.loads(pickle.dumps(made))
    assert twin.__getstate__() == made.__getstate__()
    ((again,),) = twin.compilation_groups_at(0).get_input_sets()
    assert (again.get_dims(), again.get_elem_type()) == ([2, 3], 13)
    assert twin.compilation_groups_at(0).get_settings().backend_specific_opts_at("key") == "value"
    assert twin.get_fuser_settings().get_op_blacklist() == ["aten::add"]


def test_a_state_dict_brings_its_program():
    models = nn.Linear(3, 3), nn.Linear(3, 3)
    first, second = (tilesim.to_backend(model, spec([X], [X]), chip()) for model in models)
    first(X)
    first.load_state_dict(second.state_dict())
    torch.testing.assert_close(first(X), models[1](X))


def test_a_chip_lives_just_as_long_as_its_module():
    lowered = reloaded(tilesim.to_backend(nn.ReLU(), spec([X], [X]), chip()))
    gc.collect()
    before = len(run_op._executors)
    lowered(X)
    gc.collect()
    assert len(run_op._executors) == before + 1
    del lowered
    gc.collect()
    assert len(run_op._executors) == before


class Odd(nn.Module):
    def forward(self, torch, größe):
        return torch + größe, float("-inf"), 0.1


def test_any_names_and_numbers_and_functions():
    torch.testing.assert_close(tilesim.to_backend(Odd(), spec(outputs=[X]), chip())(X, X), Odd()(X, X))
    function = torch.jit.trace(lambda x: -x, X)
    assert torch.equal(tilesim.to_backend(function, spec([X], [X]), chip())(X), -X)


def test_what_cannot_be_lowered():
    lowered = tilesim.to_backend(nn.ReLU(), spec([X], [X]), chip())
    for model, message in [
        (lowered, "The model is already lowered"),
        (nn.Sequential(lowered), "0 is already lowered"),
        (torch.jit.trace(lambda pair: pair[0] + pair[1], ((X, X),)), "only accepts Tensor inputs"),
    ]:
        with pytest.raises(RuntimeError, match=message):
            tilesim.to_backend(model, spec([X], [X]), chip())
    with pytest.raises(RuntimeError, match="names no method"):
        torch_glow.to_glow(nn.ReLU(), {})
