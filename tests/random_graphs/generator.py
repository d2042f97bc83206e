"""Makes a case from a seed. Each line is tried on the CPU, and kept only if its result is well defined."""

import random
import warnings
from dataclasses import replace

import torch

from random_graphs.case import BUFFERS, INPUTS, Case
from random_graphs.steps import CHANGES, ENDINGS, FUNCTIONS, VIEWS
from random_graphs.trained import TrainedCase

DTYPES = [*[torch.float32] * 6, *[torch.float16] * 2, torch.int32, torch.int64, torch.int16, torch.int8]
DTYPES += [torch.uint8, torch.bool]
_LARGEST_VALUE = 256  # float16 holds every quarter up to twice this
_MOST_ELEMENTS, _MOST_AXES = 4000, 5
_REFUSALS = (RuntimeError, IndexError, ValueError, TypeError, UserWarning)


def case_of(seed, trains=False):
    rng = random.Random(seed)
    case, length = _without_lines(rng, trains), rng.randint(2, 10)
    tensors = _tensors_of(case)
    while len(case.lines) < length:
        steps = rng.choice([VIEWS, FUNCTIONS, CHANGES])
        line = _filled(rng, rng.choice(steps), tensors, is_change=steps is CHANGES)
        line = line if steps is CHANGES else f"v{len(case.lines)} = {line}"
        longer = replace(case, lines=(*case.lines, line))
        if found := _tensors_of(longer):
            case, tensors = longer, found
    results = [[*tensors][-1], *rng.choices([*tensors], k=rng.randint(0, 3))]
    results = [*tensors] if trains and rng.random() < 0.6 else results  # so that every line has a gradient
    with_axes = {name: x for name, x in tensors.items() if x.dim()}
    endings = [_filled(rng, ending, with_axes) for ending in rng.sample(ENDINGS, rng.random() < 0.3)]
    return replace(case, results=tuple(results), endings=tuple(endings))


def _without_lines(rng, trains):
    values = torch.Generator().manual_seed(rng.getrandbits(32))
    shape = [rng.choice([1, 2, 3, 3, 4, 5, 6, 7, 9, 13]) for _ in range(rng.randint(1, 3))]
    usual = rng.choice([dtype for dtype in DTYPES if dtype.is_floating_point or not trains])
    chips = 1 if trains else rng.choice([1, 1, 1, 1, 2, 3])
    iterations = 1 if trains else rng.choice([1, 1, 1, chips, 3])

    def kind():
        own = shape if rng.random() < 0.7 else [rng.choice([size, size, 1, 5]) for size in shape[-2:]]
        order = rng.sample(range(len(own)), len(own)) if rng.random() < 0.2 else range(len(own))
        return own, usual if rng.random() < 0.7 else rng.choice(DTYPES), [*order]

    def tensor(shape, dtype, order, batches=1):
        x = torch.empty_permuted([shape[0] * batches, *shape[1:]], order, dtype=dtype)
        return x.copy_(torch.randint(-3 * dtype.is_signed, 4, x.shape, generator=values))

    inputs = [kind() for _ in INPUTS]
    chip = {
        "tiles": rng.randint(1, 1472 if rng.random() < 0.1 else 13),
        "proportion": rng.choice([0.6, 0.6, 2e-4, 0]),
        "preset": rng.choice(["mk1", "mk2"]),
        "tile_bytes": 2**21 + rng.randint(0, 99),
    }
    return (TrainedCase if trains else Case)(
        tensor([5, 40], torch.float32, [0, 1]),
        [tensor(*kind()) for _ in BUFFERS],
        [[tensor(*own, iterations) for own in inputs] for _ in range(1 if trains else 2)],
        chip,
        chips,
        iterations,
    )


def _tensors_of(case):
    """By name, after the last line. None if torch refuses a line, or a value could be rounded."""
    model = case.model()
    for inputs in case.calls:
        for batch in case.micro_batches([x.clone() for x in inputs]):
            try:
                with warnings.catch_warnings(action="error", category=UserWarning):
                    names = case.variables(model, batch)
            except _REFUSALS:
                return None
            tensors = {f"self.{name}": x for name, x in model.named_buffers()}
            tensors |= {name: x for name, x in names.items() if isinstance(x, torch.Tensor)}
            if not all(map(_is_small_and_exact, tensors.values())):
                return None
    return tensors


def _is_small_and_exact(x):
    if not 0 < x.numel() <= _MOST_ELEMENTS or x.dim() > _MOST_AXES:
        return False
    quarters = x.detach().numpy().astype(float) * 4
    return abs(quarters).max() <= 4 * _LARGEST_VALUE and not (quarters % 1).any()


def _filled(rng, step, tensors, is_change=False):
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
        dtype=rng.choice(DTYPES),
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
