"""Names for ops and tensors in the style of PopTorch's back end, which follows ONNX."""

import difflib
import re
from collections import Counter
from collections.abc import Mapping, Sequence

from ...tiles.errors import Error, SettingError
from ...tiles.origin import Origin
from .graph import Graph, Node
from .ops import Constant, Control, HostCall, Input, State
from .recipe import ModelTensor

# Other ops keep their own name, in camel case.
_TYPES = {
    r"conv\dd|convolution": "Conv",
    r"conv_transpose\dd": "ConvTranspose",
    r"linear|matmul|b?mm|addmm": "MatMul",
    r"(adaptive_)?max_pool.*": "MaxPool",
    r"(adaptive_)?avg_pool.*": "AveragePool",
    r"batch_norm": "BatchNormalization",
    r"view|reshape|flatten|(un)?squeeze": "Reshape",
    r"permute|transpose|t": "Transpose",
    r"cat": "Concat",
    r"hardtanh|clamp|relu6": "Clip",
    r"sum": "ReduceSum",
    r"mean": "ReduceMean",
}


def op_type(origin: Origin) -> str:
    name = origin.op.partition("::")[2].strip("_")
    known = (kind for pattern, kind in _TYPES.items() if re.fullmatch(pattern, name))
    return next(known, name.title().replace("_", ""))


def op_name(origin: Origin, kind: str) -> str:
    return f"{origin.path.replace('.', '/')}/{kind}".lstrip("/")


def require_modules(graph: Graph, paths: Sequence[str], setter: str) -> None:
    modules = {origin.module for node in graph.all_nodes() for origin in node.origins}
    for path in (path for path in paths if not any(is_inside(module, [path]) for module in modules)):
        parents = {module.rsplit(".", up)[0] for module in modules for up in range(module.count(".") + 1)}
        close = difflib.get_close_matches(path, sorted(parents), n=1)
        hint = f"Did you mean {close[0]!r}?" if close else "Use the names of model.named_modules()."
        raise SettingError(f"{setter} is to skip {path!r}, but the model runs no such module. {hint}")


def is_inside(module: str, paths: Sequence[str]) -> bool:
    return any(f"{module}.".startswith(f"{path}.") for path in paths)


def tensor_names(captured: Graph) -> dict[str, Node]:
    """Inputs and weights by their own names, and the result of each of the user's ops as `path/Type:0`."""
    named: dict[str, Node] = {}
    results: dict[int, Node] = {}
    for node in captured.pruned().nodes:
        if isinstance(node.op, Input | State):
            named[node.op.name] = node
        elif isinstance(node.op, Constant) and isinstance(node.op.recipe, ModelTensor):
            named[node.op.recipe.name] = node
        elif not isinstance(node.op, Control | HostCall) and node.origins[0].role == "forward":
            results[id(node.origins[0])] = node
    seen: Counter[str] = Counter()
    for node in results.values():
        name = op_name(node.origins[0], op_type(node.origins[0]))
        named[f"{name}:0" + (f"/{seen[name]}" if seen[name] else "")] = node
        seen[name] += 1
    return named


def tensor_to_anchor(tensors: Mapping[str, Node], name: str) -> Node:
    if name not in tensors:
        close = "".join(f" Did you mean {match}?" for match in difflib.get_close_matches(name, tensors, n=1))
        raise Error(f"There is no tensor {name} to anchor.{close} getTensorNames() lists them.")
    return tensors[name]
