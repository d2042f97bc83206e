"""An optimizer's state as PopTorch saves it: named after the parameters, and scaled as on its chips."""

from dataclasses import dataclass

import torch

from ...tiles.errors import Error, SettingValueError

LOSS_SCALE_FACTOR = "loss_scale_factor"
IPU_LOSS_SCALE_FACTOR = "lossScaleUpdateFactor"


class OptimizerStateError(Error, RuntimeError):
    """A state that another kind of optimizer saved. PopTorch raises RuntimeError for it."""


@dataclass(frozen=True)
class Slot:
    """One tensor of a parameter's state."""

    key: str  # in `optimizer.state[parameter]`
    prefix: str  # in `ipu_state`
    dtype: torch.dtype | None  # None is the parameter's
    scale: float = 1.0  # `ipu_state` has the value times this

    def entry(self, parameter_name: str) -> str:
        return f"{self.prefix}___{parameter_name}"

    def type_for(self, parameter: torch.Tensor) -> torch.dtype:
        return self.dtype or parameter.dtype

    def to_ipu(self, value: torch.Tensor) -> torch.Tensor:
        return (value.float() * self.scale).to(self.dtype or value.dtype)

    def from_ipu(self, entry: torch.Tensor, known: torch.Tensor | None) -> torch.Tensor:
        """Scaling rounds, so a known value that gives this entry is the more exact one."""
        if known is not None and torch.equal(self.to_ipu(known), entry):
            return known
        return (entry.float() / self.scale).to(entry.dtype)

    def fitted(self, value: torch.Tensor | float, parameter: torch.Tensor, name: str) -> torch.Tensor:
        """A copy of a loaded value in this slot's type, once it is known to have the right shape."""
        tensor = torch.as_tensor(value).detach().to(parameter.device, self.type_for(parameter), copy=True)
        if self == STEP and tensor.numel() == 1:
            return tensor.reshape(())
        shape = () if self == STEP else tuple(parameter.shape)
        if tensor.shape != shape:
            raise SettingValueError(
                f"The loaded optimizer state {name} has the shape {tuple(tensor.shape)}, but {shape} is "
                "needed. Load a state that was saved for this model."
            )
        return tensor


STEP = Slot("step", "Step", torch.float32)
