"""Finds the model that a command line names, and inputs for it."""

import importlib.machinery
import importlib.util
import inspect
import sys
import zipfile
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeAlias

import torch

from ....compiler.frontend import Arguments, bind
from ....compiler.frontend.torch_private import register_quantized_ops, tree_leaves, tree_map_only
from ....tiles.errors import Error
from ...compilation import checked_model
from ...generation import can_generate
from .builtin import BUILT_IN
from .hub import decoder_start, default_inputs, from_hub, language_model_from_hub, vocabulary
from .inputs import parse_input, placeholder, realised
from .losses import add_loss, classifier_with_loss, decoder_tokens

# A model, with positional and keyword inputs.
Call: TypeAlias = tuple[Callable[..., Any], tuple[Any, ...], dict[str, Any]]

_HUB = "hf:"


def load_call(
    name: str,
    inputs: Sequence[str],
    batch: int | None,
    dtype: torch.dtype | None,
    with_values: bool,
    trains: bool = False,
) -> tuple[Callable[..., Any], Arguments]:
    model, args, kwargs = load_model(name, inputs, batch, with_values, trains)
    try:
        arguments = bind(model, args, kwargs)
    except TypeError as error:
        raise Error(f"The inputs do not suit {name}: {error}. Give one --input for each.") from None
    if dtype is None:
        return checked_model(model), arguments
    model = model.to(dtype) if isinstance(model, torch.nn.Module) else model
    return checked_model(model), arguments.map(lambda x: x.to(dtype) if x.is_floating_point() else x)


def load_model(
    name: str, inputs: Sequence[str], batch: int | None, with_values: bool = True, trains: bool = False
) -> Call:
    """To train, a built-in model or one from the hub gets a loss and labels. A user's own must have them."""
    given = [parse_input(text) for text in inputs]
    torch.manual_seed(0)
    is_from_hub = (own := hub_name(name)) is not None
    model, args, kwargs = _find(name, batch) if own is None else (from_hub(own, with_values), (), {})
    if given:
        args = tuple(tensor for keyword, tensor in given if keyword is None)
        kwargs = {keyword: tensor for keyword, tensor in given if keyword is not None}
    elif is_from_hub:
        args, kwargs = default_inputs(model)
    elif not args and not kwargs:
        raise Error(f"Say what {name} takes, as in --input 1x3x224x224. Repeat it for several inputs.")
    tokens = None
    if is_from_hub:
        kwargs |= (decoder_tokens if trains else decoder_start)(model, args, kwargs)
        tokens = vocabulary(model)
    args, kwargs = tree_map_only(
        torch.Tensor, lambda x: realised(x, batch, with_values, tokens), (args, kwargs)
    )
    if not trains:
        return model, args, kwargs
    if is_from_hub:
        kwargs |= add_loss(model, args, kwargs)
    elif name.lower() in BUILT_IN:
        model, kwargs = classifier_with_loss(model, args, kwargs)
    if isinstance(model, torch.nn.Module):
        with suppress(NotImplementedError):  # an exported model keeps its mode
            model.train()
    return model, args, kwargs


def hub_name(name: str) -> str | None:
    return name[len(_HUB) :] if name.lower().startswith(_HUB) else None


def load_language_model(name: str, dtype: torch.dtype | None, with_weights: bool) -> Any:
    if (own := hub_name(name)) is not None:
        return language_model_from_hub(own, dtype, with_weights)
    model: Any = _find(name, None)[0]
    if not can_generate(model):
        raise Error(f"{name} is no Hugging Face model with a language head, so it has no tokens to count.")
    return model.to(dtype) if dtype else model


def _find(name: str, batch: int | None) -> Call:
    path, _, attribute = name.rpartition(":")
    if name.lower() in BUILT_IN:
        make, shape = BUILT_IN[name.lower()]
        return make().eval(), (placeholder(shape),), {}
    if name.lower().endswith(".pt2"):
        return _from_export(_existing(name), batch)
    if name.lower().endswith((".pt", ".pth", ".ts")):
        return _from_script(_existing(name)), (), {}
    if path.lower().endswith(".py"):
        return _from_source(_existing(path), attribute)
    hint = f"Name the model in it, as in {name}:MyModel." if name.lower().endswith(".py") else ""
    raise Error(
        f"Unknown model '{name}'. "
        + (hint or f"Give one of {', '.join(BUILT_IN)}, FILE.py:NAME, FILE.pt2, FILE.pt or hf:NAME.")
    )


def _existing(path: str) -> Path:
    if not Path(path).is_file():
        raise Error(f"There is no file {path}.")
    return Path(path)


def _from_source(path: Path, attribute: str) -> Call:
    """A module, or something that makes one (with its inputs, if it likes), or a function of tensors."""
    name = path.stem if path.stem not in sys.modules else f"_tilesim_{path.stem}"
    loader = importlib.machinery.SourceFileLoader(name, str(path.resolve()))
    spec = importlib.util.spec_from_loader(name, loader)
    assert spec is not None
    sys.path.insert(0, str(path.resolve().parent))
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    loader.exec_module(module)
    if not hasattr(module, attribute):
        own = [key for key, value in vars(module).items() if getattr(value, "__module__", None) == name]
        own += [key for key, value in vars(module).items() if isinstance(value, torch.nn.Module)]
        raise Error(
            f"{path} has no '{attribute}'. It defines: {', '.join(dict.fromkeys(own)) or 'no model'}."
        )

    found, examples = getattr(module, attribute), ()
    if not isinstance(found, torch.nn.Module) and callable(found) and not _needs_arguments(found):
        found = found()
    if isinstance(found, type):
        raise Error(f"{attribute} needs arguments. Add a function to {path} that builds it, and name that.")
    if isinstance(found, tuple) and len(found) == 2:
        found, examples = found
    if not callable(found):
        raise Error(f"{path}:{attribute} gives a {type(found).__name__}, not a model.")
    model = found.eval() if isinstance(found, torch.nn.Module) else found
    if isinstance(examples, dict):
        return model, (), examples
    return model, tuple(examples) if isinstance(examples, tuple | list) else (examples,), {}


def _needs_arguments(function: Callable[..., Any]) -> bool:
    try:
        inspect.signature(function).bind()
    except (TypeError, ValueError):
        return True
    return False


def _from_export(path: Path, batch: int | None) -> Call:
    register_quantized_ops()
    try:
        with path.open("rb") as file:
            zipfile.ZipFile(file).close()  # for a file that is cut short, torch would log a traceback
            file.seek(0)
            program = torch.export.load(file)
    except Exception as error:
        raise Error(f"Cannot read {path} as a file from torch.export.save: {error}") from None
    args, kwargs = program.example_inputs or ((), {})
    sizes = {len(x) for x in tree_leaves((args, kwargs)) if isinstance(x, torch.Tensor) and x.dim()}
    if batch is not None and sizes - {batch} and not program.range_constraints:
        raise Error(
            f"{path} was exported for fixed shapes. Export it at batch {batch}, or with dynamic_shapes."
        )
    return checked_model(program), args, kwargs


def _from_script(path: Path) -> Callable[..., Any]:
    try:
        script: torch.nn.Module = torch.jit.load(path, map_location="cpu")
    except (RuntimeError, ValueError) as error:
        reason = str(error).partition("\n")[0]
        raise Error(f"Cannot read {path} as a file from torch.jit.save: {reason}") from None
    return script.eval() if hasattr(script, "training") else script
