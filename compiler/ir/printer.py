"""How `ipu_print_tensor` shows a tensor. It is plain data, so a saved executable still prints."""

import sys
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

MOST_DIGITS = 64


@dataclass(frozen=True)
class Printer:
    title: str
    summarise_threshold: int
    edge_items: int
    max_line_width: int
    digits: int
    float_format: Literal["auto", "fixed", "scientific", "none"]
    separator: str
    open_bracket: str
    close_bracket: str

    def __call__(self, tensor: Any) -> tuple[()]:
        """To stderr. A threshold or a width of 0 sets no limit."""
        code = {"fixed": f".{self.digits}f", "scientific": f".{self.digits}e", "none": "g"}.get(
            self.float_format
        )
        lacks_numpy_type = str(tensor.dtype).startswith(("torch.bfloat", "torch.float8"))
        heading = f"{self.title}: " if self.title else ""
        text = np.array2string(
            (tensor.float() if lacks_numpy_type else tensor).numpy(),
            max_line_width=self.max_line_width or sys.maxsize,
            precision=self.digits,
            separator=self.separator,
            prefix=heading,
            formatter={"float_kind": lambda value: format(value, code)} if code else None,
            threshold=self.summarise_threshold or sys.maxsize,
            edgeitems=self.edge_items,
        )
        brackets = {ord("["): self.open_bracket, ord("]"): self.close_bracket}
        print(heading + text.translate(brackets), file=sys.stderr, flush=True)
        return ()
