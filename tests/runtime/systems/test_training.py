"""Training on several chips gives the weights that the CPU gets."""

import copy

import pytest
import torch
from torch import nn

import tilesim
from support import chip, sharded, stage_chips
from system_support import gpt2, location, sentences, staged, system
from training_support import Deep, Trained, Twins, batch, batches, ops_of, perceptron, trainer

OPTIMIZERS = {
    "momentum": lambda own: tilesim.optim.SGD(own, 0.1, momentum=0.9, use_combined_accum=False),
    "combined": lambda own: tilesim.optim.SGD(own, 0.1, momentum=0.9, use_combined_accum=True),
    "lamb": lambda own: tilesim.optim.LAMB(own, 0.02, eps=1e-4),
    "clipped": lambda own: tilesim.optim.AdamW(own, 0.02, eps=1e-4, max_grad_norm=0.1),
}
SYSTEMS = {
    "replicas": lambda: (perceptron(), system(replicas=3)),
    "replicas that accumulate": lambda: (perceptron(), system(2, replicas=2)),
    "pipeline": lambda: (staged(), system(6)),
    "sharded execution": lambda: (staged(), sharded(system(2))),
    "sharded state": lambda: (staged(()), system(replicas=3, Optimizer=location(True, True))),
    "all at once": lambda: (staged(), system(5, replicas=2, group=2, Optimizer=location(sharded=True))),
}


def trained_like_one_chip(model, options, make_optimizer, steps=3):
    """One chip is held against the CPU elsewhere, also for what torch's optimizers lack."""
    parts = options.Training.gradient_accumulation * options.replication_factor
    alone, plain = copy.deepcopy(model), system(parts)
    tilesim.removeBlocks(alone)
    executors = [
        tilesim.trainingModel(own, how, make_optimizer(own.parameters()))
        for own, how in ((model, options), (alone, plain))
    ]
    for data in batches(steps, 2 * parts):
        for executor in executors:
            executor(*data)
    torch.testing.assert_close(model.state_dict(), alone.state_dict(), rtol=2e-5, atol=2e-5)
    return executors[0]


@pytest.mark.parametrize("kind", SYSTEMS)
def test_weights_equal_the_cpus(kind):
    model, options = SYSTEMS[kind]()
    Twins(model, options=options).train().check()


@pytest.mark.parametrize("optimizer", OPTIMIZERS)
@pytest.mark.parametrize("kind", ["replicas that accumulate", "pipeline", "sharded state", "all at once"])
def test_every_update_rule(kind, optimizer):
    trained_like_one_chip(*SYSTEMS[kind](), OPTIMIZERS[optimizer])


def test_automatic_loss_scaling():
    def scales(model, options):
        options.anchorTensor("scale", "finalLossScale").Training.setAutomaticLossScaling(True)
        executor = tilesim.trainingModel(model.half(), options, OPTIMIZERS["momentum"](model.parameters()))
        for x, labels in batches(6, 10):
            executor(x.half(), labels)
            yield executor.getAnchoredTensor("scale").flatten()[0].item()

    found = list(scales(staged(), system(5, replicas=2)))
    assert found == list(scales(staged(()), system(10)))
    assert found[-1] > found[0]


@pytest.mark.parametrize(("replicas", "shape"), [(5, "row"), (6, "torus"), (12, "ladder")])
def test_rings_of_any_size_also_across_racks(replicas, shape):
    options = chip(3, topology=shape, chips_per_rack=4).replicationFactor(replicas)
    twins = Twins(perceptron(), options=options).train().check()
    (collective,) = ops_of(twins.executor, kind="collective")
    assert collective["role"] == "update"


def test_one_all_reduce_for_each_step():
    def link_bytes(accumulation):
        executor = trainer(options=system(accumulation, replicas=2))
        return executor.estimate(*batch(4 * accumulation)).to_dict()["links"]["bytes"]

    weights = sum(x.nbytes for x in Deep().parameters())
    assert weights <= link_bytes(2) == link_bytes(16) < 1.2 * weights


def test_the_backward_pass_visits_the_chips_in_reverse():
    data = Twins(staged(), options=system(8)).train(batches(1, 8)).executor.profile().to_dict()
    assert stage_chips(data)[:5] == [0, 1, 2, 1, 0]
    assert {op["chip"] for op in data["ops"] if op["role"] == "recompute"} == {0, 1}
    stashes = [b for b in data["memory"]["buffers"] if b["name"].endswith("stash")]
    assert {buffer["chip"] for buffer in stashes} == {0, 1}


def test_a_pipeline_may_keep_its_activations():
    options = system(5)
    options.Training.enableRecomputation(False)
    assert not ops_of(Twins(staged(), options=options).train().check().executor, role="recompute")


def test_a_pipeline_needs_micro_batches_to_fill_it():
    with pytest.raises(tilesim.Error, match=r"number of pipeline stages \(5\)"):
        Twins(staged(), options=system(4)).train()


def test_batch_norm_counts_each_micro_batch_once():
    Twins(staged(middle=lambda: nn.BatchNorm1d(12)), options=system(5)).train().check(1e-4)


def test_recomputed_dropout_has_the_mask_of_its_own_micro_batch():
    def product(own, x):
        dropped = nn.functional.dropout((own.first * x).sin()).sin()
        tilesim.Block.start(ipu_id=1)
        return dropped * own.second

    # The first gets its gradient from the recomputed mask, and the second from the original one.
    model = Trained(product, first=torch.ones(300), second=torch.ones(300))
    executor = tilesim.trainingModel(model, system(6), torch.optim.SGD(model.parameters(), 100))
    executor(torch.randn(6, 300) / 1000)  # where a sine changes nothing
    assert ops_of(executor, role="recompute")
    assert model.first.std() > 0.01
    torch.testing.assert_close(model.first, model.second, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("head_chip", [0, 2])
@pytest.mark.parametrize("replicas", [1, 2])
def test_tied_weights(head_chip, replicas):
    model, options = gpt2(), system(7, replicas, Optimizer=location(sharded=True))
    options.setExecutionStrategy(tilesim.PipelinedExecution(tilesim.AutoStage.AutoIncrement))
    tilesim.BeginBlock(model.network.transformer.h[0], ipu_id=1)
    tilesim.BeginBlock(model.network.lm_head, ipu_id=head_chip)
    twins = Twins(model, options=options).train(sentences(7 * replicas)).check(2e-4)
    buffers = twins.executor.profile().to_dict()["memory"]["buffers"]
    assert not [b for b in buffers if "lm_head/backward/stash" in b["name"]]


def test_replicas_round_their_updates_alike():
    options = system(replicas=3).outputMode(tilesim.OutputMode.All)
    options.Precision.enableStochasticRounding(True)
    executor = trainer(Deep().half(), options)
    for _ in range(3):
        executor(*(x.half() for x in batch(6)))
    weight = executor._compiled().executable.states["layers.0.weight"]
    first, *others = (executor._device.read(weight, replica) for replica in range(3))
    assert all((other == first).all() for other in others)


def test_sharding_divides_the_optimizers_state():
    def state_bytes(**locations):
        data = trainer(Deep(width=128), system(replicas=4, **locations)).estimate(*batch(4, 128)).to_dict()
        return data["training"]["peak_bytes"]["optimizer_state"], max(data["memory"]["peak_by_tile"])

    whole, shards = state_bytes(), state_bytes(Optimizer=location(True, True))
    assert shards[0] == pytest.approx(whole[0] / 4, rel=0.1)
    assert shards[1] < whole[1]


def test_sharded_state_is_saved_and_restored_whole():
    twins = Twins(staged(()), options=system(replicas=3, Optimizer=location(sharded=True))).train()
    ours, theirs = (own.state_dict()["state"] for own in (twins.optimizer, twins.twin_optimizer))
    for number, state in theirs.items():
        torch.testing.assert_close(ours[number]["exp_avg"], state["exp_avg"])
    twins.optimizer.load_state_dict(copy.deepcopy(twins.twin_optimizer.state_dict()))
    twins.train().check()


@pytest.mark.parametrize("accumulation", [1, 16])
def test_the_automatic_split_finds_chips_enough(accumulation):
    options = system(accumulation).setTarget(chip(2, tile_bytes=2**17).target)
    data = [batch(accumulation, 64) for _ in range(2)]
    assert not trainer(Deep(8, 64), options).estimate(*data[0]).fits
    model = Deep(8, 64)
    model.register_forward_hook(lambda _module, _inputs, loss: (loss,))
    profile = Twins(model, options=options.setChips("auto")).train(data).check().executor.profile().to_dict()
    assert len(profile["cycles"]["chips"]) > 1
    assert profile["system"]["is_pipelined"] == (accumulation > 1)


def test_several_steps_in_a_call_with_every_output():
    options = system(5, replicas=2).deviceIterations(2).outputMode(tilesim.OutputMode.All)
    twins, (x, labels) = Twins(staged(), options=options), batches(1, 40)[0]
    scores, losses = twins.executor(x, labels)
    assert losses.shape == (20,)
    torch.testing.assert_close(scores[:20], twins.twin(x[:20]))
    assert not torch.allclose(scores[20:], twins.twin(x[20:]), atol=1e-3)


@pytest.mark.parametrize("kind", ["pipeline", "all at once"])
def test_a_saved_step_goes_on_as_the_original(kind, tmp_path):
    model, options = SYSTEMS[kind]()
    twins = Twins(model, options=options).train()
    twins.executor.save(tmp_path / "step.tilesim")
    loaded = tilesim.load(tmp_path / "step.tilesim")
    for data in batches(2, 4 * options.Training.gradient_accumulation * options.replication_factor):
        torch.testing.assert_close(loaded(*data), twins.executor(*data), rtol=0, atol=0)
    assert loaded.profile().to_dict()["cycles"] == twins.executor.profile().to_dict()["cycles"]


@pytest.mark.parametrize("kind", SYSTEMS)
def test_verify(kind):
    model, options = SYSTEMS[kind]()
    data = batches(1, options.Training.gradient_accumulation * options.replication_factor)[0]
    assert tilesim.verify(tilesim.trainingModel(model, options), *data).ok


def test_links_of_stages_that_work_at_once_keep_their_buffers_apart():
    def skipping(own, x, z):
        first, passed = own.first(x), z.sin()
        tilesim.Block.start(ipu_id=1)
        second = own.second(passed)
        tilesim.Block.start(ipu_id=2)
        return first * second

    model = Trained(skipping, first=nn.Linear(8, 8), second=nn.Linear(8, 8))
    Twins(model, options=sharded(chip(1))).train([tuple(torch.randn(2, 64, 8))]).check(1e-4)
