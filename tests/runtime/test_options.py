import copy
import json
import pickle

import pytest
import torch
from torch import nn

import poptorch
import tilesim
from support import chip, figures

FILE = """# For inference, caf\u00e9 style
deviceIterations(4)

  setExecutionStrategy(poptorch.ShardedExecution())  # one chip
Precision.setPartialsType(torch.half).enableStochasticRounding(True)
setAvailableMemoryProportion({"IPU0": 0.25})
outputMode(poptorch.OutputMode.EveryN, output_return_period=2)
_Popart.set("mode", int(poptorch.SyncPattern.SinglePipeline))
TensorLocations.setWeightLocation(poptorch.TensorLocationSettings().useOnChipStorage(False))
"""


def test_setters_chain_and_values_can_be_read():
    options = poptorch.Options().deviceIterations(device_iterations=3).replicationFactor(2).randomSeed(9)
    assert options.Training.gradientAccumulation(5) is options.Training
    assert (options.device_iterations, options.replication_factor, options.random_seed) == (3, 2, 9)
    assert (options.Training.gradient_accumulation, options.Distributed.numProcesses) == (5, 1)
    assert torch.initial_seed() == 9
    assert options._popart is options._Popart
    assert "device_iterations=3" in repr(options)
    assert repr(pickle.loads(pickle.dumps(options))) == repr(options)


def test_wrapping_freezes_the_options_and_copies_are_free():
    options = poptorch.Options().deviceIterations(2)
    executor = poptorch.inferenceModel(nn.ReLU(), options)
    for change in (
        lambda: options.deviceIterations(3),
        lambda: executor.options.Precision.setPartialsType(torch.half),
    ):
        with pytest.raises(AttributeError, match="Can't modify frozen Options"):
            change()
    for twin in (options.clone(), copy.deepcopy(options)):
        twin.deviceIterations(3).Precision.setPartialsType(torch.half)
    assert (executor.options.device_iterations, options.Precision.partials_type) == (2, torch.float)


@pytest.mark.parametrize(
    ("change", "kind", "message"),
    [
        (lambda o: o.deviceIterations("2"), AssertionError, "Unexpected type"),
        (lambda o: o.deviceIterations(0), AssertionError, "1 or more"),
        (lambda o: o.outputMode(poptorch.OutputMode.EveryN), AssertionError, "positive"),
        (lambda o: o.setAvailableMemoryProportion({"0": 0.1}), AssertionError, "Invalid key"),
        (lambda o: o.Precision.setPartialsType(torch.int), ValueError, "partials type"),
        (lambda o: o.TensorLocations.numIOTiles(33), AssertionError, "even number between 32 and 192"),
        (lambda o: o.Jit.traceModel(True), ValueError, "not supported"),
        (lambda o: o.Training.accumulationAndReplicationReductionType(2), ValueError, "Mean or"),
        (lambda o: setattr(o, "device_iterations", 2), AttributeError, "can only be read"),
        (
            lambda o: figures(nn.ReLU(), torch.ones(2), options=o.replicationFactor(257)),
            tilesim.Error,
            "Too many IPUs",
        ),
        (
            lambda o: (o.Training.gradientAccumulation(2), poptorch.inferenceModel(abs, o)),
            tilesim.Error,
            "must set",
        ),
    ],
)
def test_wrong_settings(change, kind, message):
    with pytest.raises(kind, match=message):
        change(poptorch.Options())


def test_settings_without_effect_are_listed():
    options = chip().enableStableNorm(True).setAvailableMemoryProportion({"IPU1": 0.1})
    options._Popart.set("outlineThreshold", 10).setEngineOptions({"opt.x": "1"})
    options.Training.setConvolutionDithering(True)
    profile = tilesim.estimate(nn.ReLU(), torch.ones(1), options=options)
    assert profile.to_dict()["ignored_options"] == [
        "enableStableNorm",
        "Training.setConvolutionDithering",
        "_Popart.outlineThreshold",
        "engine option opt.x",
        "setAvailableMemoryProportion for IPU1",
    ]
    assert "no effect here: enableStableNorm" in str(profile)


@pytest.mark.parametrize(
    "content",
    [
        FILE.encode(),
        FILE.replace("\n", "\r\n").encode("utf-8-sig"),
        FILE.encode("utf-16"),
        FILE.lower().replace("ipu0", "IPU0").encode("cp1252"),
        FILE.replace('"IPU0"', "\u201cIPU0\u201d").replace("(4)", "(4);").encode(),
    ],
)
def test_a_file_of_options(tmp_path, content):
    (tmp_path / "a.conf").write_bytes(content)
    options = poptorch.Options().logCycleCount(True).loadFromFile(tmp_path / "a.conf")
    assert (options.device_iterations, options.output_return_period, options.log_cycle_count) == (4, 2, True)
    assert (options.Precision.partials_type, options.Precision.stochastic_rounding) == (torch.half, True)
    assert (options.available_memory_proportion, options._Popart.options) == ({0: 0.25}, {"mode": 1})
    assert options.TensorLocations.weight_location.on_chip is False


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("deviceIterations(4", "SyntaxError at line 2 of bad.conf .line 4 with"),
        ("deviceIterations", "SyntaxError at line 2"),
        ("deviceIterations(2 * 2)", "not a plain value"),
        ("deviceIterations('4')", "Unexpected type"),
        ("deviceIteration(4)", "'deviceIteration' is not a setter"),
        ("modelName(open('made', 'w').name)", "'open' is not"),
        ("modelName(torch.save(1, 'made'))", "'save' is not"),
        ("modelName(int.__doc__)", "'__doc__' is not"),
        ("_freeze()", "'_freeze' is not"),
        ("loadFromFile('bad.conf')", "'loadFromFile' is not"),
    ],
)
def test_a_bad_file_changes_nothing_and_runs_nothing(tmp_path, monkeypatch, line, message):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "bad.conf").write_text(f"# options\nreplicationFactor(2)\n\n{line}\n")
    options = poptorch.Options()
    with pytest.raises(poptorch.options.ConfigFileError, match=message):
        options.loadFromFile("bad.conf")
    assert options.replication_factor == 1
    assert [path.name for path in tmp_path.iterdir()] == ["bad.conf"]


def test_an_empty_file_gets_a_warning(tmp_path):
    (tmp_path / "a.conf").write_text("\n")
    with pytest.warns(UserWarning, match="a.conf is empty"):
        assert poptorch.Options().deviceIterations(3).loadFromFile(tmp_path / "a.conf").device_iterations == 3


def test_profiling_writes_the_profile_also_when_the_model_does_not_fit(tmp_path, monkeypatch):
    model, x = nn.Linear(512, 512), torch.ones(1, 512)
    executor = poptorch.inferenceModel(model, chip(1).enableProfiling(tmp_path).modelName("big"))
    executor.compile(x)
    assert json.loads((tmp_path / "big" / "profile.json").read_text()) == executor.profile().to_dict()
    with pytest.raises(poptorch.Error, match=r"graph_memory_allocation_error.*Out of memory on tile 0"):
        executor(x)

    engine = {"autoReport.all": "true", "autoReport.directory": str(tmp_path / "env")}
    monkeypatch.setenv("POPLAR_ENGINE_OPTIONS", json.dumps(engine))
    poptorch.inferenceModel(model, chip().enableProfiling(tmp_path / "unused"))(x)
    assert sorted(path.parent.name for path in tmp_path.rglob("report.html")) == ["big", "inference"]
    assert not (tmp_path / "unused").exists()


def test_a_shallow_copy_has_its_own_values():
    options = tilesim.Options()
    twin = copy.copy(options).deviceIterations(4)
    twin.Precision.setPartialsType(torch.half)
    assert (options.device_iterations, options.Precision.partials_type) == (1, torch.float)
    assert (twin.device_iterations, twin.Precision.partials_type) == (4, torch.half)


@pytest.mark.parametrize("setter", ["deviceIterations", "randomSeed"])
def test_assigning_to_a_setter_is_refused(setter):
    with pytest.raises(AttributeError, match=rf"as in {setter}\(4\)"):
        setattr(tilesim.Options(), setter, 4)
