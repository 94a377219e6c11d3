"""Text for config keys and their values: in tables, in figures and as overrides."""

import re
import shlex
from collections.abc import Iterable, Sequence
from typing import Any

lazy from hydra.core.override_parser.types import Quote, QuotedString

from laminae._interfaces.layer import Layer
from laminae._interfaces.rows import Row
from laminae._interfaces.world import World
from laminae._reporting.keys import find_field
from laminae._storage.text import format_value

_UNQUOTED_STRING = re.compile(r"(?!(?i:null|true|false|inf|nan)$)[A-Za-z_/][\w./-]*", re.ASCII)


def format_setting(row: Row, key: str) -> str:
    """Return the value of `key` in `row` for display, or "" if the row lacks the key.

    A float of up to ten significant digits, as a user might type one, is not rounded.
    """
    value = row.get(key, "")
    if isinstance(value, float):
        for text in (f"{value:g}", f"{value:.10g}"):
            if float(text) == value:
                return text
    return "null" if value is None else format_value(value)


def format_settings(row: Row, keys: Iterable[str]) -> str:
    """Return "key=value, ..." for those of `keys` that `row` has."""
    return ", ".join(f"{key}={format_setting(row, key)}" for key in keys if key in row)


def format_overrides(row: Row, keys: Iterable[str]) -> str:
    """Return the shell arguments that set `keys` to their exact values in `row`."""
    return shlex.join(f"{key}={_format_hydra_value(row[key])}" for key in keys if key in row)


def _format_hydra_value(value: Any) -> str:
    """Return `value` in Hydra's override grammar."""
    match value:
        case None:
            return "null"
        case bool():
            return str(value).lower()
        case list():
            return f"[{','.join(map(_format_hydra_value, value))}]"
        case dict():
            items = (f"{key}:{_format_hydra_value(item)}" for key, item in value.items())
            return f"{{{','.join(items)}}}"
        case str() if not _UNQUOTED_STRING.fullmatch(value):
            return QuotedString(value, Quote.double).with_quotes()
    return str(value)


def get_key_label(rows: Sequence[Row], key: str) -> str:
    """Return the axis label of `key`: its field's `title` if it has one, or else its words."""
    field = find_field(next((row for row in rows if key in row), {}), key)
    if field is not None and field.title:
        return field.title
    # "Columns" and "Objects" need no qualifier, whereas "Probability" and "Threshold" do.
    label = re.sub(rf"^({Layer.kind}|{World.kind})\.", "", key)
    return re.sub(r"[._]", " ", label).capitalize()


def format_count(count: int, noun: str) -> str:
    """Return "1 seed" or "3 seeds"."""
    return f"{count} {noun}" if count == 1 else f"{count} {noun}s"
