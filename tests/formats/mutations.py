"""Random changes to files. Most keep the syntax and the checksum right, to reach the checks behind those."""

import copy
import json
import re
from collections import defaultdict

import numpy as np

from tilesim.runtime.saving import container

_NUMBERS = [0, 1, -1, 2, 3, 7, 255, 2**20, 2**31, -(2**31), 2**47, 2**63 - 1]
_WORDS = [
    "",
    "int64",
    "float16",
    "bfloat16",
    "float8_e4m3fnuz",
    "uint8",
    "where",
    "eq",
    "shards",
    "all-gather",
]
_OTHERS = [None, [], {}, True, False, 1.5, 1e-320, 1e300, float("nan"), 10**400, "\ud800", [[]], *_WORDS]
_TOKENS = [
    "0",
    "-1",
    "1e999",
    "nan",
    "inf",
    "9" * 30,
    "9" * 5000,
    "1e-320",
    "true",
    "None",
    '""',
    '"auto"',
    "[]",
]
_TOKENS += [
    "{}",
    "[[1]]",
    "{a = 1}",
    '"\\u0000"',
    "1979-05-27",
    "[" * 2000,
    "int(1e999)",
    "1j",
    'b"a"',
    "{[]: 1}",
]


def _places(value, path=""):
    """Each place in JSON, with a name that it shares with its like."""
    is_record = isinstance(value, list) and len(value) == 2 and [*map(type, value)] == [str, dict]
    if is_record:
        yield from _places(value[1], value[0])
    elif isinstance(value, dict | list):
        for key in value if isinstance(value, dict) else range(len(value)):
            name = f"{path}.{key}" if isinstance(value, dict) else f"{path}[]"
            yield name, value, key
            yield from _places(value[key], name)


def change(document, rng):
    """In place, and says how. Each kind of place is as likely, however many there are of it."""
    kinds = defaultdict(list)
    for name, owner, key in _places(document):
        kinds[name].append((owner, key))
    name = rng.choice([*kinds])
    (owner, key), (other, other_key), how = *rng.choices(kinds[name], k=2), rng.random()
    old = owner[key]
    if how < 0.1:
        del owner[key]
        return f"{name} is removed"
    if how < 0.35 and other[other_key] != old:
        new = other[other_key]
    elif how < 0.85 and type(old) is bool:
        new = not old
    elif how < 0.85 and type(old) in (int, float):
        new = rng.choice([old + 1, old - 1, old * 2] * 4 + _NUMBERS)
    elif how < 0.85 and type(old) is list and old:
        new = rng.choice([[], old[1:], old[::-1], old + old[-1:]])
    else:
        new = rng.choice([*_NUMBERS, *_OTHERS, [old]])
    owner[key] = copy.deepcopy(new)
    return f"{name} goes from {old!a:.60} to {new!a:.60}"


def _byte(data, rng):
    at = rng.randrange(len(data))
    return data[:at] + rng.randbytes(rng.randint(0, 1)) + data[at + 1 :], f"byte {at} is changed"


def of_executable(data, rng):
    if rng.random() < 0.05:
        body, what = _byte(data[: -container.CHECKSUM_BYTES], rng)
        return container.with_checksum(body), what
    document, arrays = container.unpack(data)
    if rng.random() < 0.1:
        table = rng.choice([array for array in arrays if array.dtype == np.int64])
        table.flat[rng.randrange(table.size)] = rng.choice(_NUMBERS)
        what = "a table is changed"
    else:
        what = ", and ".join(change(document, rng) for _ in range(rng.choice([1, 1, 1, 2])))
    return container.pack(document, arrays), what


def of_json_lines(data, rng):
    """For a file of one line too."""
    if rng.random() < 0.05:
        return _byte(data, rng)
    documents = [json.loads(line) for line in data.splitlines()]
    what = change(rng.choice(documents), rng)
    return b"".join(json.dumps(document).encode() + b"\n" for document in documents), what


def of_text(data, rng):
    if rng.random() < 0.2:
        return _byte(data, rng)
    text = data.decode()
    tokens = list(re.finditer(r'"[^"]*"|[\w.]+|\[[^][]*]|\{[^{}]*}', text)) + list(re.finditer(r"\w+", text))
    old, new = rng.choice(tokens), rng.choice([*_TOKENS, *(token[0] for token in rng.sample(tokens, 5))])
    return (text[: old.start()] + new + text[old.end() :]).encode(), f"{old[0]} goes to {new:.60}"
