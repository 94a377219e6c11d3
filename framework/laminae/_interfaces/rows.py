"""Rows of results, and grouping them by their settings."""

import json
from collections.abc import Hashable, Iterable, Sequence
from typing import Any

type Row = dict[str, Any]
"""One job, as in results.csv: its seed, options, fields, status and metrics."""

type Setting = tuple[Any, ...]
"""The values of some keys, with None where a job lacks the key."""

RESERVED_COLUMNS = frozenset(
    {"seed", "record", "save", "load", "status", "error", "seconds"}
    | {"layer_file", "signal_file", "job_directory", "overrides"}
)
"""The columns that the framework fills. No metric or slot may have one of these names."""


def to_hashable(value: Any) -> Hashable:
    """Return a list or dict as JSON text, and any other value unchanged."""
    return json.dumps(value, separators=(",", ":")) if isinstance(value, list | dict) else value


def group_rows(rows: Iterable[Row], keys: Sequence[str]) -> dict[Setting, list[Row]]:
    """Group rows by the values of some columns.

    Args:
        rows: The rows to group.
        keys: The column names. A single string names one column.

    Returns:
        The rows with each combination of values, in order of first appearance.
    """
    names = (keys,) if isinstance(keys, str) else keys
    groups: dict[Setting, list[Row]] = {}
    for row in rows:
        groups.setdefault(tuple(to_hashable(row.get(name)) for name in names), []).append(row)
    return groups
