"""`sweep`: the estimates of one call over a grid of options and chips."""

import os
import shutil
import tempfile
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Any

from ...compiler.frontend import bind
from ...reports.sweep import Sweep
from ...tiles.errors import Error
from ..execution.executor import unwrapped
from ..generation import generating_model
from ..options.options import Options
from ..options.settings import checked_options
from ..trainers import trainer_of
from .axes import GENERATION_AXES, TRAINING_AXES
from .cluster import Cluster
from .dispatch import Dispatcher
from .file import read_axes
from .graphs import AnyGraphs, GenerationGraphs, Graphs
from .grid import Point, checked_axes, points_of
from .journal import Journal
from .pools import OwnProcess, Pool, Processes
from .progress import showing
from .worker import Outcome


def sweep(
    model: Callable[..., Any],
    /,
    *args: Any,
    vary: Mapping[str, Any] | str | os.PathLike[str],
    options: Options | None = None,
    directory: str | os.PathLike[str] | None = None,
    workers: int | None = None,
    scheduler: Any = None,
    progress: bool = True,
    **kwargs: Any,
) -> Sweep:
    """Estimates the call for every combination in `vary`, as in `{"batch": [1, 4], "tiles": [64, 256]}`.

    A training executor is swept with its own options and optimizer.
    With `prompt_tokens` or `new_tokens` among the axes, it estimates a language model's generation.
    `directory` gets the table, the plot, and a journal from which the same call resumes.
    Points run in `workers` local processes (with 0, in this one), or on a Dask `scheduler`.
    """
    if not isinstance(vary, Mapping | str | os.PathLike):
        raise Error(f'vary must be a dict, as in {{"batch": [1, 2]}}, or the path of a file, not {vary!r}.')
    axes = checked_axes(vary) if isinstance(vary, Mapping) else read_axes(vary)
    check_workers(workers, scheduler)
    trainer, model = trainer_of(model, options), unwrapped(model)
    if not trainer and (names := [name for name in axes if name in TRAINING_AXES]):
        raise Error(
            f"The axis {names[0]} is for training. Sweep tilesim.trainingModel(model, options, optimizer)."
        )
    folder = None if directory is None else Path(directory).expanduser()
    if any(name in GENERATION_AXES for name in axes):
        if args or kwargs or trainer:
            raise Error(
                "A sweep of prompt_tokens or new_tokens takes a language model alone, without inputs."
            )
        of_tokens = GenerationGraphs(generating_model(model), checked_options(options))
        return run(of_tokens, points_of(axes), folder, workers, scheduler, progress)
    try:
        arguments = bind(model, args, kwargs)
    except TypeError as error:
        raise Error(f"The inputs do not suit the model: {error}. A sweep's axes belong in vary.") from None
    options, optimizer = (
        (trainer.executor.options, trainer.optimizer) if trainer else (checked_options(options), None)
    )
    graphs = Graphs(model, arguments, options, "batch" in axes, optimizer)
    return run(graphs, points_of(axes), folder, workers, scheduler, progress)


def check_workers(workers: int | None, scheduler: Any) -> None:
    if workers is not None and (type(workers) is not int or workers < 0):
        raise Error(f"workers must be a number of processes, or 0 for none, not {workers!r}.")
    if isinstance(scheduler, str) and not scheduler.strip():
        raise Error("The scheduler's address is empty. Give one such as tcp://HOST:8786, or leave it out.")
    if workers is not None and scheduler is not None:
        raise Error("A cluster has its own workers. Give either workers or a scheduler.")


def run(
    graphs: AnyGraphs,
    points: Sequence[Point],
    directory: Path | None,
    workers: int | None,
    scheduler: Any,
    progress: bool,
    plot_x: Sequence[str] = (),
    plot_y: str | None = None,
) -> Sweep:
    # Without a directory there is a journal all the same, which stays only if the sweep is cut short.
    folder = directory or Path(tempfile.mkdtemp(prefix="tilesim-sweep-"))
    outcomes: dict[Point, Outcome] = {}
    is_worth_keeping = False
    try:
        with closing(Journal(folder, graphs.identity())) as journal:
            outcomes |= {point: journal.priced[point.key] for point in points if point.key in journal.priced}
            try:
                _fill(outcomes, graphs, points, journal, lambda: _pool(workers, scheduler), progress)
            except (KeyboardInterrupt, Error) as error:
                if is_worth_keeping := bool(outcomes):
                    _result(points, outcomes).save(folder)
                    again = "Run it again" if directory else f"Pass directory={str(folder)!r}"
                    error.add_note(
                        f"{len(outcomes)} of {len(points)} points are in {folder}. {again} to resume."
                    )
                raise
    finally:
        if directory is None and not is_worth_keeping:
            shutil.rmtree(folder)
    result = _result(points, outcomes)
    if directory is not None:
        result.save(directory, plot_x, plot_y)
    return result


def _fill(
    outcomes: dict[Point, Outcome],
    graphs: AnyGraphs,
    points: Sequence[Point],
    journal: Journal,
    open_pool: Callable[[], Pool],
    progress: bool,
) -> None:
    with ExitStack() as stack:
        show = stack.enter_context(showing(len(outcomes), len(points), progress))

        def record(point: Point, outcome: Outcome) -> None:
            journal.add(point.key, outcome)
            outcomes[point] = outcome
            show(point, outcome)

        if missing := [point for point in points if point not in outcomes]:
            Dispatcher(graphs, stack.enter_context(closing(open_pool())), record).run(missing)


def _pool(workers: int | None, scheduler: Any) -> Pool:
    if scheduler is not None:
        return Cluster(scheduler)
    return OwnProcess() if workers == 0 else Processes(workers)


def _result(points: Sequence[Point], outcomes: Mapping[Point, Outcome]) -> Sweep:
    return Sweep(list(points[0].shown), [{**p.shown, **outcomes[p]} for p in points if p in outcomes])
