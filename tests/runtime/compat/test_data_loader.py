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


def test_processes_take_disjoint_shares():
    shares = []
    for process in range(2):
        options = poptorch.Options()
        options.Distributed.configureProcessId(process, 2)
        shares += items(poptorch.DataLoader(options, SAMPLES, batch_size=13, shuffle=True))
    assert sorted(shares[0] + shares[1]) == SAMPLES.tolist()
