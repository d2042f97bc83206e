"""PopTorch's types: 64-bit ones are narrowed, and results refuse `backward`."""

from collections.abc import Callable
from itertools import chain
from typing import Any, NoReturn

import torch

from ...compiler.frontend import Arguments, owner_of
from ...compiler.frontend.torch_private import no_torch_function
from ...tiles.errors import Error

_NARROWED = {torch.int64: torch.int32, torch.float64: torch.float32, torch.bfloat16: torch.float32}


class _BackwardError(Error, AssertionError):
    pass


class Output(torch.Tensor):
    """Whatever is made from it, a copy or a pickle too, is a plain tensor."""

    __torch_function__ = no_torch_function

    def backward(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise _BackwardError("backward() cannot be called explicitly on outputs of a PopTorch model.")

    def detach(self) -> torch.Tensor:
        """`nn.Parameter` insists on the same class."""
        return super().detach().as_subclass(Output)

    def __repr__(self) -> str:  # type: ignore[override]
        return repr(self.as_subclass(torch.Tensor))

    def __format__(self, specification: str) -> str:
        return format(self.as_subclass(torch.Tensor), specification)

    def __reduce_ex__(self, protocol: Any) -> Any:
        return self.as_subclass(torch.Tensor).__reduce_ex__(protocol)

    def __deepcopy__(self, memo: Any) -> torch.Tensor:
        return self.clone()


def as_output(tensor: torch.Tensor) -> torch.Tensor:
    return tensor.to(_NARROWED.get(tensor.dtype, tensor.dtype)).as_subclass(Output)


def narrowed_inputs(arguments: Arguments, model: Callable[..., Any]) -> Arguments:
    """Contiguous, with float64 and bfloat16 as float32 unless the model's own tensors have that type."""
    foreign = {x.dtype for x in arguments.tensors.values()} & {torch.float64, torch.bfloat16}
    if foreign:
        foreign -= {x.dtype for x in chain(owner_of(model).parameters(), owner_of(model).buffers())}
    return arguments.map(lambda x: (x.detach().float() if x.dtype in foreign else x).contiguous())
