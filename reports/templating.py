"""Fills the templates of the pages. Everything that goes into one is escaped."""

import re
from functools import cache
from pathlib import Path
from typing import Any
from urllib.parse import urlencode

import jinja2
from markupsafe import Markup

from . import accuracy, palette, text, training


def breakable(name: str) -> Markup:
    """A long path wraps between its parts."""
    return Markup("<wbr>").join(re.split(r"(?<=[./:])(?!\d)", name))


def query(settings: dict[str, object]) -> str:
    """For a link that sets the page's controls."""
    return urlencode(settings, safe="/", errors="replace")


@cache
def _environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).with_name("templates")),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    filters = (
        accuracy.changed_target_note,
        accuracy.close_note,
        accuracy.percent,
        accuracy.training_note,
        text.call,
        text.chip,
        text.chip_changes,
        text.closeness,
        text.counted,
        text.energy,
        text.oversized_note,
        text.rate,
        text.share,
        text.size,
        training.training_text,
        breakable,
        query,
    )
    environment.filters |= {function.__name__: function for function in filters}
    environment.filters["number"] = "{:,.0f}".format
    environment.filters["duration"] = lambda seconds: text.duration(seconds).replace("us", "\N{MICRO SIGN}s")
    environment.globals["palette"] = palette
    return environment


def rendered(template: str, **values: Any) -> str:
    page = _environment().get_template(template).render(values)
    return page.encode(errors="backslashreplace").decode()  # a file's name may hold half a letter
