"""Checks a call against the one that a fixed program was compiled for."""

from collections.abc import Mapping
from dataclasses import replace
from inspect import Parameter
from typing import NoReturn

import numpy as np
import torch

from ...compiler.frontend import Arguments, Codes, TreeSpec, child_path
from ...tiles.errors import Error


class _MismatchError(Exception):
    pass


def conformed(given: Arguments, compiled: Arguments, micro_batches: int, advice: str) -> Arguments:
    """The given tensors in the order of the compiling call, or an error that names the first difference."""

    def compare(expected: TreeSpec, actual: TreeSpec, path: str) -> None:
        if expected.kind is not actual.kind:
            _mismatch("Type", path, expected.kind, actual.kind)
        if expected.kind is torch.Tensor:
            first, now = compiled.tensors[path], given.tensors[path]
            if first.dtype != now.dtype:
                _mismatch("Data type", path, first.dtype, now.dtype)
            if (shape := _suitable_shape(path, given, compiled, micro_batches)) != now.shape:
                _mismatch("Shape", path, shape, now.shape)
        elif expected.children is None or actual.children is None:
            if expected != actual:
                _mismatch("Value", path, expected.template, actual.template)
        else:
            # Torch computes with a scale in float32, and hands back now one form of it, now the other.
            if (
                expected.kind is Codes
                and np.float32(expected.context).tolist() != np.float32(actual.context).tolist()
            ):
                _mismatch("Scale or zero point", path, expected.context, actual.context)
            _compare_keys(expected, actual, path, given, compiled)
            children = dict(zip(actual.keys, actual.children, strict=True))
            for key, child in zip(expected.keys, expected.children, strict=True):
                compare(child, children[key], child_path(path, key))

    try:
        compare(compiled.spec, given.spec, "")
    except _MismatchError as difference:
        raise Error(f"{difference} {advice}") from None
    tensors = {name: given.tensors[name] for name in compiled.tensors}
    return replace(compiled, tensors=tensors, values=given.values, defaults=given.defaults)


def _suitable_shape(name: str, given: Arguments, compiled: Arguments, micro_batches: int) -> torch.Size:
    """A default is that of one micro-batch, and a tensor that is passed holds them all."""
    shape = compiled.tensors[name].shape
    if not shape or (name in given.defaults) == (name in compiled.defaults):
        return shape
    rows = shape[0] // micro_batches if name in given.defaults else shape[0] * micro_batches
    return torch.Size([rows, *shape[1:]])


def _compare_keys(
    expected: TreeSpec, actual: TreeSpec, path: str, given: Arguments, compiled: Arguments
) -> None:
    missing = [str(key) for key in expected.keys if key not in actual.keys]
    unexpected = [str(key) for key in actual.keys if key not in expected.keys]
    if not missing and not unexpected:
        return
    if isinstance(expected.kind, type) and issubclass(expected.kind, Mapping):
        lists = [("Missing", missing), ("Unexpected", unexpected)]
        details = " ".join(f"{label} arguments: {', '.join(keys)}." for label, keys in lists if keys)
        raise _MismatchError(f"Keys mismatch for {path or 'the arguments'}: {details}")
    parameter = given.parameters.parameters.get(path)
    if parameter and parameter.kind == Parameter.VAR_POSITIONAL:
        counts = f"expected {compiled.positional} arguments but got {given.positional}"
        raise _MismatchError(f"Number of positional arguments mismatch: {counts}.")
    _mismatch("Length", path, len(expected.keys), len(actual.keys))


def _mismatch(what: str, path: str, expected: object, actual: object) -> NoReturn:
    raise _MismatchError(f"{what} mismatch for {path}: expected {expected} but got {actual}.")
