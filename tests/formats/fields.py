"""The fields of everything that is saved, in the form of fields.json."""

import dataclasses
import json
from pathlib import Path

from pydantic import BaseModel

from tilesim import Target
from tilesim.reports import schema
from tilesim.runtime.saving import container
from tilesim.runtime.saving.records import RECORDS
from tilesim.runtime.saving.upgrade import upgrade

HERE = Path(__file__).parent
REQUIRED, FROM_PRESET = "required", "from the preset"


def upgraded_fields():
    """The names of format 1, as an upgrade leaves them. What it renames or adds, every file then has."""
    frozen = json.loads((HERE / "fields.json").read_text())
    document = _document_of_format_1(HERE / "several_chips.tilesim")
    others = {name: own for name, own in frozen.items() if name.startswith(("profile ", "Target"))}
    absent = frozen.keys() - others.keys() - {name for name, _ in document["objects"]}
    document["objects"] += [[name, dict.fromkeys(frozen[name])] for name in absent]
    return others | {
        name: {key: frozen.get(name, {}).get(key, REQUIRED) for key in fields}
        for name, fields in upgrade(document, 1)["objects"]
    }


def _document_of_format_1(path):
    data, header = path.read_bytes(), container._HEADER
    _, _, length = header.unpack_from(data)
    return json.loads(data[header.size : header.size + length])["document"]


def saved_fields():
    """By the names on disk: for each field, what a file that lacks it means."""
    models = [
        kind for kind in vars(schema).values() if isinstance(kind, type) and issubclass(kind, BaseModel)
    ]
    return {
        **{name: fields_of_record(record) for name, record in RECORDS.items()},
        **{f"profile {kind.__name__}": _fields_of_model(kind) for kind in models if kind is not BaseModel},
        "Target": dict.fromkeys(vars(Target.load()), FROM_PRESET),
        "Target.element_cycles": dict.fromkeys(Target.load().element_cycles, FROM_PRESET),
    }


def fields_of_record(record):
    def default(field):
        if field.default_factory is not dataclasses.MISSING:
            return repr(field.default_factory())
        return REQUIRED if field.default is dataclasses.MISSING else repr(field.default)

    fields = {field.name: field for field in dataclasses.fields(record.kind)}
    assert sorted(record.attributes.values()) == sorted(fields), f"List each field of {record.kind} once."
    return {key: default(fields[own]) for key, own in record.attributes.items()}


def _fields_of_model(kind):
    return {
        field.alias or name: REQUIRED if field.is_required() else repr(field.get_default())
        for name, field in kind.model_fields.items()
    }


def breaks(frozen, present):
    """Each change after which a file of the frozen format would fail to load, or mean something else."""
    for kind, old in frozen.items():
        if kind not in present:
            yield f"{kind} is gone, but saved files hold it. Keep that name on disk."
            continue
        new = present[kind]
        for name in old.keys() - new.keys():
            yield f"{kind} has lost {name}, but saved files hold it. Keep that name on disk."
        for name, default in new.items():
            if name not in old and default == REQUIRED:
                yield f"{kind} has gained {name}, which saved files lack. Give it a default that suits them."
            elif old.get(name, REQUIRED) not in (REQUIRED, default):
                yield f"Where a file lacks {kind}'s {name}, it means {old[name]}. Restore that default."
