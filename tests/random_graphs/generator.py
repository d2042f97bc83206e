"""Makes a case from a seed. Each line is tried on the CPU, and kept only if its result is well defined."""

import random
import warnings
from dataclasses import replace
from itertools import islice

import torch

from random_graphs.case import Case
from random_graphs.model import BUFFERS, INPUTS
from random_graphs.steps import CHANGES, ENDINGS, FUNCTIONS, LAYERS, PRODUCTS, VIEWS
from random_graphs.system import random_system
from random_graphs.trained import TrainedCase

_DTYPES = [*[torch.float32] * 6, *[torch.float16] * 2, torch.int32, torch.int64, torch.int16, torch.int8]
_DTYPES += [torch.uint8, torch.bool]
_FLOAT8 = [torch.float8_e4m3fn, torch.float8_e5m2, torch.float8_e4m3fnuz, torch.float8_e5m2fnuz]
# Each type holds every quarter up to twice this.
_LARGEST_VALUE, _LARGEST_BFLOAT = 256, 32
_MOST_ELEMENTS, _MOST_AXES = 4000, 5
_REFUSALS = (RuntimeError, IndexError, ValueError, TypeError, UserWarning)


def case_of(seed, trains=False):
    rng = random.Random(seed)
    narrow = [torch.bfloat16] * 6 + ([] if trains else _FLOAT8)
    dtypes = _DTYPES + narrow * (rng.random() < 0.25)
    case, length = _without_lines(rng, trains, dtypes), rng.randint(2, 10)
    system, history = case.system, [_tried(case, 1)]
    has_layers = system.group > 1 or system.weight_type or system.float8 or system.settings
    kinds = [VIEWS, FUNCTIONS, CHANGES] * 4 + [LAYERS] * (5 if has_layers else 1)
    kinds += [] if system.weight_type else [PRODUCTS]
    starts = sorted(rng.randrange(length) for _ in range(system.stages - 1)) if system.has_blocks else []
    while len(history) <= length:
        (case, tensors), steps, number = history[-1], rng.choice(kinds), len(history) - 1
        line = _filled(rng, rng.choice(steps), tensors, dtypes, is_change=steps is CHANGES)
        lines = [line if steps is CHANGES else f"v{number} = {line}"]
        if number in starts:
            lines.insert(0, f"tilesim.Block.start(ipu_id={starts.index(number) + 1})")
        # One micro-batch is enough to turn down nearly all bad lines.
        if found := _tried(replace(case, lines=(*case.lines, *lines)), 1):
            history.append(found)
    attempts = (_tried(_with_results(rng, case, tensors, dtypes)) for case, tensors in reversed(history))
    return next(filter(None, attempts))[0]


def _with_results(rng, case, tensors, dtypes):
    results = [[*tensors][-1], *rng.choices([*tensors], k=rng.randint(0, 3))]
    if isinstance(case, TrainedCase) and rng.random() < 0.6:
        results = [*tensors]  # so that every line has a gradient
    with_axes = {name: x for name, x in tensors.items() if x.dim()}
    endings = [_filled(rng, ending, with_axes, dtypes) for ending in rng.sample(ENDINGS, rng.random() < 0.3)]
    return replace(case, results=tuple(results), endings=tuple(endings))


def _without_lines(rng, trains, dtypes):
    values, system = torch.Generator().manual_seed(rng.getrandbits(32)), random_system(rng, trains)
    shape = [rng.choice([1, 2, 3, 3, 4, 5, 6, 7, 9, 13]) for _ in range(rng.randint(1, 3))]
    needs_floats = trains or system.weight_type or system.float8
    usual = rng.choice(
        [own for own in dtypes if own not in _FLOAT8 and (own.is_floating_point or not needs_floats)]
    )

    def kind():
        own = shape if rng.random() < 0.7 else [rng.choice([size, size, 1, 5]) for size in shape[-2:]]
        order = rng.sample(range(len(own)), len(own)) if rng.random() < 0.2 else range(len(own))
        return own, usual if rng.random() < 0.7 else rng.choice(dtypes), [*order]

    def tensor(shape, dtype, order, batches=1):
        x = torch.empty_permuted([shape[0] * batches, *shape[1:]], order, dtype=dtype)
        return x.copy_(torch.randint(-3 * dtype.is_signed, 4, x.shape, generator=values))

    inputs, buffers = [kind() for _ in INPUTS], [tensor(*kind()) for _ in BUFFERS]
    calls = [[tensor(*own, system.micro_batches) for own in inputs] for _ in range(2)]
    if trains:
        return TrainedCase(system, buffers, calls, momentum=rng.choice([0, 0.5]))
    return Case(system, buffers, calls)


def _tried(case, micro_batches=None):
    """The case with its weights, and its tensors. None if torch refuses a line, or a value could round."""
    replicas = [case.model()] if micro_batches == 1 else case.replicas()
    try:
        with warnings.catch_warnings(action="error", category=UserWarning):
            for names, _ in islice(case.on_cpu(replicas, case.fresh_calls()), micro_batches):
                tensors = {f"self.{name}": x for name, x in names["self"].named_buffers()}
                tensors |= {name: x for name, x in names.items() if isinstance(x, torch.Tensor)}
                if not all(map(_is_small_and_exact, tensors.values())):
                    return None
    except _REFUSALS:
        return None
    return replace(case, weight_kinds=tuple(replicas[0].weight_kinds)), tensors


def _is_small_and_exact(x):
    if not 0 < x.numel() <= _MOST_ELEMENTS or x.dim() > _MOST_AXES:
        return False
    quarters = x.detach().double().numpy() * 4
    largest = _LARGEST_BFLOAT if x.dtype == torch.bfloat16 else _LARGEST_VALUE
    return abs(quarters).max() <= 4 * largest and not (quarters % 1).any()


def _filled(rng, step, tensors, dtypes, is_change=False):
    # Torch leaves open what a write does to a tensor that overlaps itself, or another operand.
    names = [name for name, x in tensors.items() if not (is_change and _overlaps_itself(x))]
    name = rng.choice(names[-2:] if rng.random() < 0.5 else names)
    x = tensors[name]
    like = rng.choice([other for other, y in tensors.items() if _broadcasts(y.shape, x.shape)])
    is_shared = tensors[like].untyped_storage().data_ptr() == x.untyped_storage().data_ptr()
    axis, other = (rng.randrange(max(x.dim(), 1)) for _ in range(2))
    size = x.shape[axis] if x.dim() else 1
    return step.format(
        x=name,
        y=rng.choice([*tensors]),
        like=f"{like}.clone()" if is_change and is_shared else like,
        axis=axis,
        other=other,
        size=size,
        place=rng.randrange(size),
        part=", ".join(_index(rng, length) for length in x.shape[: axis + 1]) or "...",
        order=rng.sample(range(x.dim()), x.dim()),
        factors=_factors(rng, x.numel()),
        small=rng.randint(1, 3),
        flag=rng.random() < 0.5,
        dtype=rng.choice(dtypes),
        float=rng.choice([dtype for dtype in dtypes if dtype.is_floating_point]),
        width=rng.choice([6, 6, 12, 48]),
        hidden=rng.choice([6, 18, 96, 768]),
    )


def _overlaps_itself(x):
    places = torch.arange(x.untyped_storage().nbytes()).as_strided(x.shape, x.stride())
    return len(places.unique()) < x.numel()


def _broadcasts(shape, to):
    return len(shape) <= len(to) and all(m in (1, n) for m, n in zip(shape[::-1], to[::-1], strict=False))


def _index(rng, length):
    start = rng.randrange(length)
    return rng.choice([":", f"{start}", f"{start}:", f":{start + 1}", f"{start // 2}::{rng.randint(2, 3)}"])


def _factors(rng, count):
    shape = []
    for _ in range(rng.randint(0, 2)):
        shape.append(rng.choice([d for d in range(1, count + 1) if count % d == 0]))
        count //= shape[-1]
    return [*shape, count]
