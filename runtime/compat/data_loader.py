"""PopTorch's DataLoader: each item holds all the micro-batches of one call."""

from collections.abc import Iterable, Iterator, Sequence, Sized
from functools import partial
from itertools import islice
from typing import Any

import torch
from torch.utils import data

from ...tiles.errors import SettingError, SettingValueError
from ...tiles.numbers import ceil_div
from ..options.enums import DataLoaderMode
from ..options.group import at_least_one, require_type
from ..options.options import Options
from .batches import joined, rebatched, with_columns
from .environment import logger

_BEFORE_SIZE = 4  # the accessor's arguments between `buffer_size` and `rebatched_size`


class DataLoader(data.DataLoader[Any]):
    """`batch_size` is the micro-batch. The asynchronous modes give the same items as the plain one."""

    def __init__(
        self,
        options: Options,
        dataset: data.Dataset[Any],
        batch_size: int | None = 1,
        shuffle: bool | None = None,
        num_workers: int = 0,
        drop_last: bool = True,
        persistent_workers: bool | None = None,
        auto_distributed_partitioning: bool = True,
        mode: DataLoaderMode = DataLoaderMode.Sync,
        async_options: dict[str, Any] | None = None,
        rebatched_worker_size: int | None = None,
        batch_sampler: Iterable[list[int]] | None = None,
        **kwargs: Any,
    ) -> None:
        require_type("DataLoader", options, Options)
        require_type("DataLoader's mode", mode, DataLoaderMode)
        groups = len(set(options._input_groups()))
        micro_batches = options.device_iterations * groups * options.Training.gradient_accumulation
        self._combined_size = (
            None if batch_size is None or batch_sampler is not None else batch_size * micro_batches
        )
        is_shared = options.Distributed.numProcesses > 1 and auto_distributed_partitioning
        if is_shared and (
            batch_sampler is not None
            or kwargs.get("sampler") is not None
            or isinstance(dataset, data.IterableDataset)
        ):
            raise SettingError(
                "Only a map-style data set without a sampler can be shared out among processes. "
                "Pass auto_distributed_partitioning=False, and take this process's share yourself."
            )

        if batch_sampler is not None:
            if batch_size not in (1, None) or shuffle:
                raise SettingValueError("batch_sampler is mutually exclusive with batch_size, shuffle.")
            kwargs["batch_sampler"] = batch_sampler
        else:
            kwargs |= {
                "batch_size": self._combined_size,
                "shuffle": shuffle,
                "drop_last": drop_last and bool(batch_size),
            }
        # Each of a batch sampler's batches is collated alone, and so many of them are then joined.
        self._joins, self._drops_last = 1 if batch_sampler is None else micro_batches, drop_last
        samples: Any = dataset
        if is_shared:
            multiple = (self._combined_size or 1) if drop_last else None
            samples = kwargs["sampler"] = _Share(dataset, options, bool(kwargs.pop("shuffle")), multiple)
        keeps_workers = num_workers > 0 if persistent_workers is None else persistent_workers
        super().__init__(dataset, num_workers=num_workers, persistent_workers=keeps_workers, **kwargs)
        if self._joins > 1:
            self.collate_fn = partial(with_columns, self.collate_fn)

        if (
            self._combined_size
            and not drop_last
            and not (isinstance(samples, Sized) and len(samples) % self._combined_size == 0)
        ):
            logger.warning(
                f"With drop_last=False, the last batch may have fewer than {self._combined_size} samples, "
                "and would then not suit the compiled model."
            )
        options._freeze()
        self._options = options

    def __iter__(self) -> Any:
        batches = super().__iter__()
        return batches if self._joins == 1 else self._joined(batches)

    def _joined(self, batches: Iterator[Any]) -> Iterator[Any]:
        while group := list(islice(batches, self._joins)):
            if len(group) == self._joins or not self._drops_last:
                columns = {id(column) for _, own in group for column in own}
                yield joined([batch for batch, _ in group], columns=columns)

    def __len__(self) -> int:
        whole, rest = divmod(super().__len__(), self._joins)
        return whole + bool(rest and not self._drops_last)

    @property
    def combinedBatchSize(self) -> int | None:
        """The samples in one item, if that is fixed."""
        return self._combined_size

    @property
    def options(self) -> Options:
        return self._options

    def terminate(self) -> None:
        """Stop the workers. The next pass over the data starts new ones."""
        self._iterator = None


class _Share(data.DistributedSampler[int]):
    """One process's block of the samples. They are shuffled anew in each epoch, alike in all processes."""

    def __init__(self, dataset: Any, options: Options, shuffles: bool, multiple: int | None) -> None:
        """With a `multiple`, every process gets as many whole items. Without, no sample is left out."""
        processes, rank = options.Distributed.numProcesses, options.Distributed.processId
        super().__init__(dataset, processes, rank, shuffles, options.random_seed or 0)
        self._samples = len(dataset)
        each, longer = divmod(self._samples, processes)
        if multiple:
            each, longer = each - each % multiple, 0
        self._start, self.num_samples = rank * each + min(rank, longer), each + (rank < longer)

    def __iter__(self) -> Iterator[int]:
        order: Sequence[int] = range(self._samples)
        if self.shuffle:
            generator = torch.Generator().manual_seed(self.seed + self.epoch)
            order = torch.randperm(self._samples, generator=generator).tolist()
        self.set_epoch(self.epoch + 1)
        yield from order[self._start : self._start + self.num_samples]


class AsynchronousDataAccessor:
    """Gives the items of a data set or a loader. Simulated time does not depend on prefetching them."""

    def __init__(self, dataset: Any, buffer_size: int = 3, *args: Any, **kwargs: Any) -> None:
        # Of PopTorch's further arguments, only the last changes the items.
        size = kwargs.get("rebatched_size", args[_BEFORE_SIZE] if len(args) > _BEFORE_SIZE else None)
        if size is not None:
            require_type("rebatched_size", size, int)
            at_least_one(size)
        self._dataset, self._rebatched_size = dataset, size
        self._items: Iterator[Any] | None = None

    def __iter__(self) -> Iterator[Any]:
        dataset, size = self._dataset, self._rebatched_size
        items = iter(dataset) if isinstance(dataset, Iterable) else (dataset[n] for n in range(len(dataset)))
        self._items = items if size is None else rebatched(items, size)
        return self._items

    def __next__(self) -> Any:
        return next(iter(self) if self._items is None else self._items)

    def __len__(self) -> int:
        loader = self._dataset
        if self._rebatched_size is None:
            return len(loader)
        if not isinstance(loader, data.DataLoader) or not loader.batch_size:
            raise TypeError("With rebatched_size, only a loader that has a batch_size gives a length.")
        samples: Any = loader.dataset if isinstance(loader.dataset, data.IterableDataset) else loader.sampler
        return int(ceil_div(min(len(samples), len(loader) * loader.batch_size), self._rebatched_size))

    def terminate(self) -> None:
        self._items = None
        if isinstance(self._dataset, DataLoader):
            self._dataset.terminate()
