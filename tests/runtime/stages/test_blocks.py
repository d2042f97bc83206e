import copy
import pickle

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn

import poptorch
import tilesim
from support import check, chip, figures, line_of, sharded, stack, stage_chips
from tilesim import AutoStage, BeginBlock, Block, PipelinedExecution, ShardedExecution, Stage

STEPS = [
    lambda a, b, w: a + b,
    lambda a, b, w: (a * 0.5).tanh_(),
    lambda a, b, w: a @ w,
    lambda a, b, w: a.t(),
    lambda a, b, w: a[:1].expand(6, 6) - b,
    lambda a, b, w: a.softmax(0) * w,
    lambda a, b, w: torch.cat([a[:, 4:], b[:, :4]], 1),
    lambda a, b, w: tilesim.for_loop(2, lambda x: (x + b).sin(), [a])[0],
    lambda a, b, w: w.t(),
]
steps = st.tuples(st.integers(0, 3), st.sampled_from(STEPS), st.integers(0, 99), st.integers(0, 99))


@given(
    st.lists(steps, min_size=2, max_size=7),
    st.sampled_from([PipelinedExecution, ShardedExecution]),
    st.sampled_from(AutoStage),
    st.integers(1, 2),
    st.booleans(),
)
def test_any_placement_gives_the_values_of_one_chip(program, strategy, auto, replicas, overlaps):
    weight = torch.randn(6, 6)

    def model(x, y):
        values = [x, y]
        for place, step, a, b in program:
            with Block(ipu_id=place):
                values.append(step(values[a % len(values)], values[b % len(values)], weight))
        return values[1::2], values[-1]

    options = chip(37).setExecutionStrategy(strategy(auto)).deviceIterations(7).replicationFactor(replicas)
    if overlaps:
        options.enableOverlappedIO().TensorLocations.numIOTiles(32)
    x, y = torch.randn(2, 6 * 7 * replicas, 6)
    executor = tilesim.inferenceModel(model, options)
    parts = [model(*pair) for pair in zip(x.split(6), y.split(6), strict=True)]
    expected = torch.utils._pytree.tree_map(lambda *own: torch.cat(own), *parts)
    torch.testing.assert_close(executor(x, y), expected, rtol=1e-4, atol=1e-4)
    cycles = executor.profile().to_dict()["cycles"]
    for own in (cycles, *cycles["chips"]):
        assert own["total"] == sum(own[phase] for phase in ("compute", "exchange", "sync", "host"))
        assert min(value for key, value in own.items() if key != "chips") >= 0


def test_values_pass_through_the_second_chips_tiles():
    model, x = stack(2, chips=2), torch.randn(3, 32)
    executor = check(model, x, options=sharded())
    for tile in range(7, 14):
        executor.sram(tile)[:] = 0
    assert not executor(x).any()
    with pytest.raises(tilesim.Error, match="tiles 0 to 13"):
        executor.sram(14)
    assert "stage 1, on chip 1:" in executor.graph()


def test_begin_block_marks_in_place_and_survives_copies():
    model, x = stack(), torch.randn(2, 32)
    keys, expected = list(model.state_dict()), model(x)
    assert BeginBlock(model[2], "late", ipu_id=1) is model[2]
    assert (type(model[2]), list(model.state_dict())) == (nn.Sequential, keys)
    assert torch.equal(model(x), expected)
    for twin in (copy.deepcopy(model), pickle.loads(pickle.dumps(model))):
        assert stage_chips(figures(twin, x, options=sharded())) == [0, 1]
    with pytest.raises(tilesim.Error, match="module has already been assigned to a block"):
        BeginBlock(model[2], ipu_id=2)
    tilesim.removeBlocks(model)
    assert stage_chips(figures(model, x)) == [0]


def test_functions_can_be_blocks():
    second = BeginBlock(lambda x: x.sin(), ipu_id=1)
    third = tilesim.BlockFunction("last", ipu_id=3)(lambda x: x * 2)
    data = check(lambda x: third(second(x + 1)), torch.randn(5), options=sharded()).profile().to_dict()
    assert stage_chips(data) == [0, 1, 3]
    assert len(data["memory"]["peak_by_tile"]) == 4 * 7


def three_blocks(x):
    Block.useAutoId()
    with Block(ipu_id=1):
        x = x.sin()
    with Block("middle", ipu_id=0):
        x = x.cos()
    Block.start(ipu_id=1)
    return x.exp()


@pytest.mark.parametrize(
    ("strategy", "chips"),
    [
        (PipelinedExecution(), [1, 0, 1]),
        (PipelinedExecution(AutoStage.AutoIncrement), [1, 0, 1]),
        (PipelinedExecution(Stage("0", "middle").ipu(2), "1"), [2, 1]),
        (ShardedExecution(Stage("0").ipu(0), ["middle"], Stage("1").ipu(0)), [0]),
    ],
)
def test_strategies_choose_the_chips(strategy, chips):
    options = chip().deviceIterations(3).setExecutionStrategy(strategy)
    assert stage_chips(check(three_blocks, torch.randn(6), options=options).profile().to_dict()) == chips


def test_a_block_without_a_chip_takes_its_stages_number():
    model = stack(3)
    BeginBlock(model[1], "a"), BeginBlock(model[2], "b")
    strategy = ShardedExecution(AutoStage.AutoIncrement)
    assert stage_chips(figures(model, torch.ones(32), options=chip().setExecutionStrategy(strategy))) == [
        0,
        1,
        2,
    ]
    strategy.stage("b").ipu(0)
    assert stage_chips(figures(model, torch.ones(32), options=chip().setExecutionStrategy(strategy))) == [
        0,
        1,
        0,
    ]
    with pytest.raises(AssertionError, match="no IPU was specified for block a"):
        figures(model, torch.ones(32))


def test_tied_weights_rest_once_on_a_chip_that_is_visited_twice():
    shared, middle = nn.Linear(32, 32, bias=False), nn.Linear(32, 32, bias=False)

    def model(x):
        for place, layer in ((0, shared), (1, middle), (0, shared)):
            with Block(ipu_id=place):
                x = layer(x)
        return x

    data = check(model, torch.randn(6, 32), options=chip().deviceIterations(3)).profile().to_dict()
    assert sorted(b["chip"] for b in data["memory"]["buffers"] if b["category"] == "weight") == [0, 1]


class Running(nn.Module):
    def __init__(self, writer):
        super().__init__()
        self.writer = writer
        self.register_buffer("total", torch.ones(4))

    def forward(self, x):
        with Block(ipu_id=0):
            y = x * self.total
        with Block(ipu_id=1):
            y = y.sin() + self.total
        with Block(ipu_id=self.writer):
            self.total += (y if self.writer else x).sum(0)
        return y


@pytest.mark.parametrize(("writer", "replicas"), [(0, 1), (1, 1), (2, 2)])
def test_states_work_across_chips_and_each_replica_has_its_own(writer, replicas):
    options = sharded().deviceIterations(3).replicationFactor(replicas)
    assert tilesim.verify(Running(writer), torch.randn(12, 4), options=options).ok


def test_a_pipeline_refuses_a_state_that_it_would_read_too_early():
    options = chip().deviceIterations(3)
    assert tilesim.verify(Running(0), torch.randn(6, 4), options=options).ok
    with pytest.raises(tilesim.Error, match="total is read in stage 0 and gets its new value in stage 1"):
        figures(Running(1), torch.randn(6, 4), options=options)


def test_each_chip_has_its_own_memory_proportion():
    options = sharded().setAvailableMemoryProportion({"IPU0": 0.5, "IPU2": 0.25, "IPU7": 0.1})
    data = figures(stack(3, chips=3), torch.ones(32), options=options)
    limits = [op["plan"]["temp_limit_bytes"] for op in data["ops"] if op["kind"] == "matmul"]
    assert limits == [int(share * 638976) for share in (0.5, 0.6, 0.25)]
    assert data["ignored_options"] == ["setAvailableMemoryProportion for IPU7"]


def test_blocks_work_in_a_model_that_holds_a_script():
    model = nn.Sequential(torch.jit.script(nn.Linear(4, 4)), BeginBlock(nn.Linear(4, 4), ipu_id=1)).eval()
    assert stage_chips(check(model, torch.randn(2, 4), options=sharded()).profile().to_dict()) == [0, 1]


def test_a_saved_pipeline_with_replicas_loads(tmp_path):
    x, options = torch.randn(16, 32), chip().deviceIterations(4).replicationFactor(2)
    executor = check(stack(chips=3), x, options=options)
    executor.save(tmp_path / "model")
    for loaded in (tilesim.load(tmp_path / "model"), poptorch.load(tmp_path / "model")):
        assert torch.equal(loaded(x), executor(x))
        assert loaded.profile().to_dict() == executor.profile().to_dict()


def stray_op(x):
    with Block(ipu_id=0):
        x = x + 1
    return x.sin()


def block_in_a_loop(x):
    def body(x):
        Block.start(ipu_id=1)
        return x.sin()

    def then(x):
        y = body(x).cos()
        Block.start(ipu_id=0)
        return y

    return tilesim.for_loop(2, then, [x])


def split_multiconv(x):
    with tilesim.MultiConv():
        first = torch.conv1d(x.view(1, 1, -1), torch.ones(1, 1, 1))
        Block.start(ipu_id=1)
        return first, torch.conv1d(x.view(1, 1, -1), torch.ones(1, 1, 2))


@pytest.mark.parametrize(
    ("model", "options", "message"),
    [
        (stray_op, chip(), "No active Block: aten::sin at " + line_of(stray_op, "sin")),
        (stack(chips=4), chip().deviceIterations(2), r"number of pipeline stages \(4\).*ShardedExecution"),
        (stack(chips=4), sharded().replicationFactor(128), r"Too many IPUs requested \(512\)"),
        (three_blocks, chip().setExecutionStrategy(ShardedExecution("0", "1")), "Unknown Block 'middle'"),
        (block_in_a_loop, sharded(), "A loop or a branch runs on one chip"),
        (split_multiconv, sharded(), "MultiConv must be in one stage"),
    ],
)
def test_faults_are_named(model, options, message):
    with pytest.raises(tilesim.Error, match=message):
        figures(model, torch.ones(128, 32), options=options)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: PipelinedExecution("a", ["b", "a"]), "associated with more than one stage"),
        (lambda: ShardedExecution("a").stage("b"), "Unknown Block"),
        (lambda: BeginBlock(nn.ReLU(), 1.0), "Give a chip as ipu_id="),
        (lambda: BeginBlock(nn.ModuleList(), ipu_id=1), "never called"),
        (lambda: Block(ipu_id=-1), "0 or more"),
        (lambda: poptorch.SerialPhasedExecution("a", "a"), "associated with more than one stage"),
    ],
)
def test_wrong_markers_are_refused_at_once(call, message):
    with pytest.raises(tilesim.Error, match=message):
        call()


@pytest.mark.parametrize("strategy", [PipelinedExecution, ShardedExecution])
def test_a_later_stage_reads_the_old_value_of_an_overwritten_input(strategy):
    def model(x, y):
        with Block(ipu_id=0):
            old = x.clone()
            x.copy_(y * 2)
        with Block(ipu_id=1):
            return old + 1

    x, y = torch.randn(4, 8), torch.randn(4, 8)
    expected = x + 1, y * 2
    executor = tilesim.inferenceModel(model, chip().setExecutionStrategy(strategy()).deviceIterations(2))
    torch.testing.assert_close((executor(x, y), x), expected)


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_a_script_that_is_used_twice_keeps_its_block():
    layers = [BeginBlock(torch.jit.script(layer), ipu_id=n) for n, layer in enumerate(stack(2))]
    model = nn.Sequential(*layers * 2)
    assert stage_chips(figures(model, torch.ones(2, 32), options=sharded())) == [0, 1, 0, 1]
