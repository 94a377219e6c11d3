"""Conversion of values to text for results.csv, figure labels and the terminal."""

import json
import re

_CONTROL_CHARACTER = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff\ufffe\uffff]")


def escape_control_characters(text: object) -> str:
    """Return `str(text)` with each control character, but tab and newline, as an escape sequence.

    A terminal would interpret those characters, and XML does not allow them.
    """
    return _CONTROL_CHARACTER.sub(lambda match: ascii(match[0])[1:-1], str(text))


def format_override_value(value: object) -> str:
    """Format a config value exactly: booleans, lists and mappings as JSON, and None as ""."""
    if isinstance(value, bool | list | dict):
        return json.dumps(value, separators=(",", ":"), ensure_ascii=False)
    return "" if value is None else str(value)


def format_value(value: object) -> str:
    """Format a value for display: floats to five significant digits, and text escaped."""
    if isinstance(value, float):
        return f"{value:.0f}" if 1e5 <= abs(value) < 1e12 else f"{value:.5g}"
    return escape_control_characters(format_override_value(value))
