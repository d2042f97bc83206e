"""PopTorch's DataLoader: each item holds all the micro-batches of one call."""

from collections.abc import Iterable, Iterator, Sized
from itertools import chain, islice
from typing import Any

from torch.utils import data

from ...tiles.errors import SettingError, SettingValueError
from ..enums import DataLoaderMode
from ..options.group import require_type
from ..options.options import Options
from .environment import logger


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
        micro_batches = (
            options.device_iterations * options.replication_factor * options.Training.gradient_accumulation
        )
        self._combined_size = (
            None if batch_size is None or batch_sampler is not None else batch_size * micro_batches
        )
        is_shared = options.Distributed.numProcesses > 1 and auto_distributed_partitioning
        if is_shared and (
            batch_sampler is not None or "sampler" in kwargs or isinstance(dataset, data.IterableDataset)
        ):
            raise SettingError(
                "Only a map-style data set without a sampler can be shared out among processes. "
                "Pass auto_distributed_partitioning=False, and take this process's share yourself."
            )

        if batch_sampler is not None:
            if batch_size not in (1, None) or shuffle:
                raise SettingValueError("batch_sampler is mutually exclusive with batch_size, shuffle.")
            kwargs["batch_sampler"] = _JoinedBatches(batch_sampler, micro_batches, drop_last)
        else:
            kwargs |= {
                "batch_size": self._combined_size,
                "shuffle": shuffle,
                "drop_last": drop_last and bool(batch_size),
            }
        if is_shared:
            processes, rank, seed = (
                options.Distributed.numProcesses,
                options.Distributed.processId,
                options.random_seed,
            )
            kwargs["sampler"] = _Share(
                dataset, processes, rank, bool(kwargs.pop("shuffle")), seed or 0, drop_last=True
            )
        keeps_workers = num_workers > 0 if persistent_workers is None else persistent_workers
        super().__init__(dataset, num_workers=num_workers, persistent_workers=keeps_workers, **kwargs)

        if (
            self._combined_size
            and not drop_last
            and not (isinstance(dataset, Sized) and len(dataset) % self._combined_size == 0)
        ):
            logger.warning(
                f"With drop_last=False, the last batch may have fewer than {self._combined_size} samples, "
                "and would then not suit the compiled model."
            )
        options._freeze()
        self._options = options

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


class _JoinedBatches:
    def __init__(self, batches: Iterable[list[int]], count: int, drops_last: bool) -> None:
        self._batches, self._count, self._drops_last = batches, count, drops_last

    def __iter__(self) -> Iterator[list[int]]:
        batches = iter(self._batches)
        while (group := list(islice(batches, self._count))) and (
            len(group) == self._count or not self._drops_last
        ):
            yield list(chain(*group))

    def __len__(self) -> int:
        whole, rest = divmod(len(self._batches), self._count)  # type: ignore[arg-type]
        return whole + bool(rest and not self._drops_last)


class _Share(data.DistributedSampler[int]):
    """Shuffles anew in each epoch, and alike in every process."""

    def __iter__(self) -> Iterator[int]:
        indices = super().__iter__()
        self.set_epoch(self.epoch + 1)
        return indices


class AsynchronousDataAccessor:
    """Gives the items of a data set or a loader. Simulated time does not depend on prefetching them."""

    def __init__(self, dataset: Any, buffer_size: int = 3, *args: Any, **kwargs: Any) -> None:
        self._dataset = dataset

    def __iter__(self) -> Iterator[Any]:
        if isinstance(self._dataset, Iterable):
            return iter(self._dataset)
        return (self._dataset[index] for index in range(len(self)))

    def __len__(self) -> int:
        return len(self._dataset)

    def terminate(self) -> None:
        if isinstance(self._dataset, DataLoader):
            self._dataset.terminate()
