"""A public name stays for good, so a new one must be meant. Run this file to rewrite the list of them."""

import importlib
import pkgutil
import textwrap
from pathlib import Path

import torch

import poptorch
import tilesim

LIST = Path(__file__).with_name("public_names.txt")
PACKAGES = ("tilesim", "poptorch", "popart", "popdist", "torch_glow")


def is_ours(kind):
    return kind.__module__.partition(".")[0] in PACKAGES


def modules():
    for package in map(importlib.import_module, PACKAGES):
        yield package
        for part in pkgutil.iter_modules(package.__path__):
            if not part.ispkg and part.name != "__main__":
                yield importlib.import_module(f"{package.__name__}.{part.name}")


def objects():
    """Instances have attributes that their classes do not show."""
    layer, options = torch.nn.Linear(1, 1), tilesim.Options()
    for api in (tilesim, poptorch):
        yield from (api.inferenceModel(layer), api.trainingModel(layer))
    yield from (options, *options._subgroups().values(), tilesim.TensorLocationSettings())
    yield from (tilesim.Target.load(), tilesim.Profile({}), tilesim.PlanList([], "", {}, 0))
    for name in ("SGD", "Adam", "AdamW", "LAMB", "RMSprop"):
        yield getattr(tilesim.optim, name)(layer.parameters(), lr=0.1)


def public_names():
    """Of each module and each class. A class leaves out what it inherits."""
    of_modules = {module: dir(module) for module in modules()}
    instances = list(objects())
    exported = [getattr(module, name) for module in of_modules for name in module.__all__]
    kinds = [x for x in exported if isinstance(x, type)] + [type(x) for x in instances]
    members = {
        base: {*vars(base), *vars(base).get("__annotations__", ())}
        for kind in kinds
        for base in kind.__mro__
        if is_ours(base)
    }
    for x in instances:
        members[type(x)] |= {*vars(x), *vars(x).get("_values", ())}
    found = {(module.__name__, name) for module, names in of_modules.items() for name in names}
    for kind, names in members.items():
        inherited = {name for base in kind.__mro__[1:] for name in members.get(base, ())}
        found |= {(kind.__name__, name) for name in names - inherited}
    return {(owner, name) for owner, name in found if name[0] != "_"}


def test_the_public_names_are_those_on_the_list():
    entries = (paragraph.split() for paragraph in LIST.read_text().split("\n\n"))
    listed = {(owner.removesuffix(":"), name) for owner, *names in entries for name in names}
    assert sorted(public_names() ^ listed) == []


if __name__ == "__main__":
    by_owner = {}
    for owner, name in sorted(public_names()):
        by_owner.setdefault(owner, [f"{owner}:"]).append(name)
    LIST.write_text("\n\n".join(textwrap.fill(" ".join(own), 110) for own in by_owner.values()) + "\n")
