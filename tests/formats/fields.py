"""The fields of everything that is saved, in the form of fields.json."""

import dataclasses

from pydantic import BaseModel

from tilesim import Target
from tilesim.reports import schema
from tilesim.runtime.saving.codec import _CLASSES

REQUIRED, FROM_PRESET = "required", "from the preset"


def saved_fields():
    """By class: for each field, what a file that lacks it means."""
    models = [
        kind for kind in vars(schema).values() if isinstance(kind, type) and issubclass(kind, BaseModel)
    ]
    return {
        **{name: fields_of_class(kind) for name, kind in _CLASSES.items()},
        **{f"profile {kind.__name__}": _fields_of_model(kind) for kind in models if kind is not BaseModel},
        "Target": dict.fromkeys(vars(Target.load()), FROM_PRESET),
        "Target.element_cycles": dict.fromkeys(Target.load().element_cycles, FROM_PRESET),
    }


def fields_of_class(kind):
    def default(field):
        if field.default_factory is not dataclasses.MISSING:
            return repr(field.default_factory())
        return REQUIRED if field.default is dataclasses.MISSING else repr(field.default)

    return {field.name: default(field) for field in dataclasses.fields(kind)}


def _fields_of_model(kind):
    return {
        field.alias or name: REQUIRED if field.is_required() else repr(field.get_default())
        for name, field in kind.model_fields.items()
    }


def breaks(frozen, present):
    """Each change after which a file of the frozen format would fail to load, or mean something else."""
    for kind, old in frozen.items():
        if kind not in present:
            yield f"{kind} is gone, but saved files hold it. Keep the class under that name."
            continue
        new = present[kind]
        for name in old.keys() - new.keys():
            yield f"{kind} has lost {name}, but saved files hold it. Keep the field under that name."
        for name, default in new.items():
            if name not in old and default == REQUIRED:
                yield f"{kind} has gained {name}, which saved files lack. Give it a default that suits them."
            elif old.get(name, REQUIRED) not in (REQUIRED, default):
                yield f"Where a file lacks {kind}'s {name}, it means {old[name]}. Restore that default."
