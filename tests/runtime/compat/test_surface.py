"""The names that PopTorch scripts import, and the small ones among them."""

import operator
import pickle
import re
from pathlib import Path

import pytest
import torch
from torch import nn

import popart
import popdist.poptorch
import poptorch
from support import check, chip
from tilesim.runtime.compat import missing

PUBLIC = {
    "": """AsynchronousDataAccessor ConfigFileError DataLoader Error ICustomArgParser PoplarExecutor
        RecoverableError UnrecoverableError inferenceModel ipuHardwareIsAvailable ipuHardwareVersion
        isRunningOnIpu load logger module_repr optim profiling registerCustomArgParser
        registerPostCompileHook registerPreCompileHook setLogLevel trainingModel""",
    "enums": """AutoStage CommGroupType ConnectionType DataLoaderMode HalfFloatCastingBehavior Liveness
        MatMulSerializationMode MeanReductionStrategy MultiConvPlanType OutputMode OverlapMode ReductionType
        SharingStrategy SyncPattern VariableRetrievalMode""",
    "ops": """Attribute BeginBlock Block BlockFunction CPU MultiConv NameScope cond ctc_beam_search_decoder
        custom_op dynamic_slice dynamic_update for_loop fps identity_loss ipu_print_tensor nearest nop
        recomputationCheckpoint removeBlocks serializedMatMul set_available_memory set_overlap_for_input
        set_overlap_for_output""",
    "options": """Options ParallelPhasedExecution Phase PipelinedExecution SerialPhasedExecution
        ShardedExecution Stage TensorLocationSettings""",
}
OPTIONS = """anchorTensor appendToLocationExcludes autoRoundNumIPUs broadcastBuffers clone connectionType
    defaultOutputMode deviceIterations disableModuleNamescope enableExecutableCaching enableProfiling
    enableStableNorm enableSyntheticData from_json inputReplicaGrouping loadFromFile logCycleCount logDir
    maxRepeatLogs modelName outputMode randomSeed relaxOptimizerAttributesChecks replicationFactor
    setAvailableMemoryProportion setExecutionStrategy showCompilationProgressBar sourceLocationExcludes
    syncPattern toDict updatableNamedBuffers useIpuId useIpuModel useOfflineIpuTarget
    Distributed.configureProcessId Distributed.disable Distributed.setEnvVarNames Jit.traceModel
    Precision.enableFloatingPointExceptions Precision.enableStochasticRounding Precision.halfFloatCasting
    Precision.runningStatisticsAlwaysFloat Precision.setPartialsType TensorLocations.numIOTiles
    TensorLocations.setAccumulatorLocation TensorLocations.setActivationLocation
    TensorLocations.setOptimizerLocation TensorLocations.setWeightLocation
    Training.accumulationAndReplicationReductionType Training.gradientAccumulation
    Training.setAutomaticLossScaling Training.setConvolutionDithering
    Training.setMeanAccumulationAndReplicationReductionStrategy"""


def test_every_public_name_is_there():
    for module, names in PUBLIC.items():
        for name in names.split():
            assert name in poptorch.__all__
            assert getattr(getattr(poptorch, module, poptorch), name) is getattr(poptorch, name)
    assert all(map(callable, operator.attrgetter(*OPTIONS.split())(poptorch.Options())))


def test_the_docs_list_exactly_the_names_that_refuse():
    page = (Path(__file__).parents[3] / "docs" / "poptorch.md").read_text()
    rows = [line for line in page.partition("## Missing")[2].splitlines() if line.startswith("|")]
    homes = {name: getattr(getattr(poptorch, name), "__module__", "") for name in poptorch.__all__}
    refusing = {name for name, home in homes.items() if home == missing.__name__}
    assert set(re.findall(r"`(\w+)`", "".join(rows))) == refusing
    for name in refusing:
        with pytest.raises(poptorch.Error, match=rf"test_surface\.py:\d+ uses poptorch's {name}, but"):
            getattr(poptorch, name)()


@pytest.mark.parametrize("convert", [int, lambda member: member])
def test_popart_enumerations_reach_the_back_end(convert):
    def host_cycles(mode):
        options = chip()
        options._Popart.set("syntheticDataMode", convert(mode))
        options._Popart.set("subgraphCopyingStrategy", convert(popart.SubgraphCopyingStrategy.JustInTime))
        executor = check(nn.ReLU(), torch.randn(64), options=pickle.loads(pickle.dumps(options)))
        return executor.profile().to_dict()["cycles"]["host"]

    assert host_cycles(popart.SyntheticDataMode.RandomNormal) < host_cycles(popart.SyntheticDataMode.Off)
    assert (popart.RecomputationType.Pipeline, popart.RecomputationType.RecomputeAll) == (3, 4)


def test_popdist_is_one_process():
    popdist.init()
    assert (popdist.isPopdistEnvSet(), popdist.getInstanceIndex(), popdist.getNumInstances()) == (False, 0, 1)
    assert [popdist.execute_on_instances({n}, int, "11", base=2) for n in (0, 1)] == [3, None]
    options = pickle.loads(pickle.dumps(popdist.poptorch.Options(ipus_per_replica=2).deviceIterations(2)))
    assert isinstance(options, poptorch.Options)
    (batch,) = poptorch.DataLoader(options, torch.tensor([-1.0, 2.0]))
    assert poptorch.inferenceModel(nn.ReLU(), options)(batch).tolist() == [0, 2]


def test_the_simulator_passes_for_hardware_on_request(monkeypatch):
    with pytest.raises(AssertionError, match=r"No IPU hardware.*TILESIM_HARDWARE"):
        poptorch.ipuHardwareVersion()
    monkeypatch.setenv("TILESIM_HARDWARE", "1")
    assert [poptorch.ipuHardwareIsAvailable(n) for n in (1, 256, 257)] == [True, True, False]
    assert poptorch.ipuHardwareVersion() == 2
    monkeypatch.setenv("POPTORCH_IPU_MODEL_VERSION", "ipu21")
    assert poptorch.ipuHardwareVersion() == 21


def test_private_questions_and_trace_points_in_forward():
    channel = poptorch.profiling.Channel("model")

    def model(x):
        with channel.tracepoint("forward"):
            return x + poptorch._impl.isDispatchTracing() + poptorch.poptorch_core.isCompilingWithDispatcher()

    executor = channel.instrument(poptorch.inferenceModel(model, chip()), "__call__")
    assert (model(torch.zeros(1)), executor(torch.zeros(1))) == (0, 2)


def test_module_repr_shows_blocks_with_integer_ids():
    model = nn.Sequential(nn.Linear(2, 2), nn.Sequential(nn.ReLU(), nn.Linear(2, 3)))
    plain, mark = repr(model), "BeginBlock(user_id=1, ipu_id=1) "
    assert poptorch.module_repr(model) == plain
    poptorch.BeginBlock(model[1][0], 1, 1)
    assert poptorch.module_repr(model) == plain.replace("ReLU", mark + "ReLU")
    executor = check(model, torch.randn(2, 2), options=chip().deviceIterations(2))
    assert len(executor.profile().to_dict()["memory"]["peak_by_tile"]) == 2 * 7
    with pytest.warns(UserWarning, match="Give a chip as ipu_id="):
        poptorch.BeginBlock(nn.ReLU(), 1)


def test_options_from_json_and_to_a_dict():
    options = poptorch.Options().from_json('{"Training.gradientAccumulation": 3, "_Popart.set": ["key", 1]}')
    values = options.relaxOptimizerAttributesChecks().sourceLocationExcludes(["lib"]).toDict()
    assert (values["gradient_accumulation"], values["key"], values["location_excludes"]) == (3, 1, ("lib",))
    assert options._relax_optimizer_checks
    assert options._execution_strategy is options.execution_strategy
    assert options.defaultOutputMode()
    assert not options.outputMode(poptorch.OutputMode.All).defaultOutputMode()


@pytest.mark.parametrize(
    ("text", "message"),
    [("{", "not valid JSON"), ("[]", "JSON object"), ('{"deviceIterations": 2, "speed": 1}', "apply speed")],
)
def test_wrong_json_changes_nothing(text, message):
    options = poptorch.Options()
    with pytest.raises(poptorch.Error, match=message):
        options.from_json(text)
    assert options.device_iterations == 1


def test_processes_from_other_variables(monkeypatch):
    monkeypatch.setenv("JOB_SIZE", "4")
    monkeypatch.setenv("JOB_RANK", "3")
    processes = poptorch.Options().Distributed.setEnvVarNames("JOB_SIZE", "JOB_RANK")
    assert (processes.numProcesses, processes.processId) == (4, 3)
    with pytest.raises(poptorch.Error, match="JOB_SIZE and JOB_RANK: There is no process 4"):
        processes.setEnvVarNames("JOB_RANK", "JOB_SIZE")
