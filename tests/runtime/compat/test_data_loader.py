import pytest
import torch
from torch.utils import data

import poptorch
from support import chip

SAMPLES = torch.arange(26)


class Stream(data.IterableDataset):
    def __iter__(self):
        return iter(SAMPLES)


def items(loader):
    return [item.tolist() for item in loader]


@pytest.mark.parametrize("mode", poptorch.DataLoaderMode)
@pytest.mark.parametrize("dataset", [SAMPLES, Stream()], ids=["indexed", "iterable"])
def test_an_item_holds_a_whole_call(mode, dataset):
    options = poptorch.Options().deviceIterations(2).replicationFactor(3)
    loader = poptorch.DataLoader(options, dataset, batch_size=2, mode=mode)
    assert (loader.combinedBatchSize, loader.options) == (12, options)
    assert (
        items(loader) == SAMPLES[:24].view(2, 12).tolist() == items(poptorch.AsynchronousDataAccessor(loader))
    )
    with pytest.raises(AttributeError, match="frozen"):
        options.deviceIterations(1)


def test_an_item_holds_the_accumulated_micro_batches_too():
    options = poptorch.Options().deviceIterations(2).replicationFactor(2)
    options.Training.gradientAccumulation(3)
    loader = poptorch.DataLoader(options, SAMPLES, batch_size=2)
    assert (loader.combinedBatchSize, items(loader)) == (24, [list(range(24))])
    sampled = poptorch.DataLoader(options, SAMPLES, batch_sampler=[[n] for n in range(26)])
    assert items(sampled) == SAMPLES[:24].view(2, 12).tolist()


def test_workers_feed_an_executor():
    options = chip().deviceIterations(4)
    loader = poptorch.DataLoader(options, SAMPLES, batch_size=3, shuffle=True, num_workers=1)
    executor = poptorch.inferenceModel(lambda x: x - x[0], options)
    for _ in range(2):
        assert [torch.equal(executor(x).view(4, 3), (x.view(4, 3) - x[::3, None]).int()) for x in loader] == [
            True
        ] * 2
        loader.terminate()


def test_a_short_last_batch_is_warned_of(caplog):
    loader = poptorch.DataLoader(poptorch.Options(), SAMPLES, batch_size=10, drop_last=False)
    assert (len(loader), items(loader)[-1]) == (3, [20, 21, 22, 23, 24, 25])
    assert "drop_last=False" in caplog.text


def test_batch_samplers_and_no_batching():
    options, sampler = poptorch.Options().deviceIterations(2), [[5, 1], [2, 9], [3, 3]]
    loader = poptorch.DataLoader(options, SAMPLES, batch_sampler=sampler)
    assert (len(loader), items(loader)) == (1, [[5, 1, 2, 9]])
    assert items(poptorch.DataLoader(options, SAMPLES, batch_size=None)) == SAMPLES.tolist()
    with pytest.raises(ValueError, match="mutually exclusive with batch_size, shuffle"):
        poptorch.DataLoader(options, SAMPLES, batch_size=2, batch_sampler=sampler)


def loaders(processes, samples=SAMPLES, **settings):
    every = [poptorch.Options() for _ in range(processes)]
    for rank, options in enumerate(every):
        options.Distributed.configureProcessId(rank, processes)
    return [poptorch.DataLoader(options, samples, **settings) for options in every]


def flat(loader):
    return [sample for item in items(loader) for sample in item]


@pytest.mark.parametrize("count", [2, 9, 26])
def test_processes_take_blocks_and_lose_no_sample(count):
    shares = list(map(flat, loaders(4, SAMPLES[:count], batch_size=2, drop_last=False)))
    assert shares == [block.tolist() for block in SAMPLES[:count].tensor_split(4)]


def test_with_drop_last_every_process_has_as_many_items():
    shares = loaders(3, batch_size=3)
    assert [(len(own), flat(own)) for own in shares] == [
        (2, block) for block in SAMPLES[:18].view(3, 6).tolist()
    ]


def test_shuffled_shares_are_disjoint_and_change_with_the_epoch():
    shares = loaders(3, batch_size=4, shuffle=True, drop_last=False)
    first, second = ([sample for own in shares for sample in flat(own)] for _ in range(2))
    assert sorted(first) == sorted(second) == SAMPLES.tolist()
    assert first != second


def test_open_mpi_names_the_process(monkeypatch):
    monkeypatch.setenv("OMPI_COMM_WORLD_SIZE", "2")
    monkeypatch.setenv("OMPI_COMM_WORLD_RANK", "1")
    assert flat(poptorch.DataLoader(poptorch.Options(), SAMPLES)) == SAMPLES[13:].tolist()


def test_each_batch_of_a_sampler_is_collated_alone():
    def collate(samples):
        x = torch.stack(samples)
        return {"centred": x - x[0], "pair": (x.numpy(), [f"#{n}" for n in x]), "mode": None}

    options, sampler = poptorch.Options().deviceIterations(2), [[5, 1], [2, 9], [3]]
    loader = poptorch.DataLoader(options, SAMPLES, batch_sampler=sampler, collate_fn=collate, drop_last=False)
    first, last = loader
    assert (len(loader), first["centred"].tolist(), last["centred"].tolist()) == (2, [0, -4, 0, 7], [0])
    assert (first["pair"][0].tolist(), first["pair"][1]) == ([5, 1, 2, 9], ["#5", "#1", "#2", "#9"])
    ragged = poptorch.DataLoader(
        options, SAMPLES, batch_sampler=sampler, collate_fn=lambda x: torch.ones(2, x[0])
    )
    with pytest.raises(poptorch.Error, match="pad every batch to one shape"):
        list(ragged)


def by_field(samples):
    return tuple(zip(*samples, strict=True))


def first_values(samples):
    return {"ragged": [x[:1] for x, _ in samples]}


@pytest.mark.parametrize("collate", [list, by_field, first_values, data.default_collate])
@pytest.mark.parametrize("workers", [0, 1])
def test_a_list_of_samples_is_not_taken_for_fields(collate, workers):
    # Two samples in a batch, two fields in a sample, and two values in a field.
    samples = [(torch.full((2,), n), torch.full((2,), -n)) for n in range(4)]
    options, sampler = poptorch.Options().deviceIterations(2), [[0, 1], [2, 3]]
    loader = poptorch.DataLoader(
        options, samples, batch_sampler=sampler, collate_fn=collate, num_workers=workers
    )
    torch.testing.assert_close(list(loader), [collate(samples)])


@pytest.mark.parametrize("size", [2, 7])
def test_the_accessor_rebatches(size):
    loader = poptorch.DataLoader(poptorch.Options(), data.TensorDataset(SAMPLES, -SAMPLES), batch_size=5)
    accessor = poptorch.AsynchronousDataAccessor(loader, rebatched_size=size)
    expected = [[part.tolist(), (-part).tolist()] for part in SAMPLES[:25].split(size)]
    assert items(next(accessor)) == expected[0]
    assert (list(map(items, accessor)), len(accessor)) == (expected, len(expected))
