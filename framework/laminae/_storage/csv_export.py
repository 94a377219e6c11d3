"""Export of a run's rows to results.csv."""

import csv
import io
import itertools
from collections.abc import Iterable
from pathlib import Path

from laminae._storage.archive import open_atomic
from laminae._storage.results import Results
from laminae._storage.text import format_override_value

CSV_FILENAME = "results.csv"
_FORMULA_PREFIXES = ("=", "+", "-", "@")
_BATCH_ROWS = 5000


def _format_cell(value: object) -> object:
    """Return `value` as a CSV cell, escaping text that a spreadsheet would evaluate."""
    if type(value) in (int, float):
        return value
    text = format_override_value(value)
    return f"'{text}" if text.lstrip().startswith(_FORMULA_PREFIXES) else text


def _format_column(values: list[object]) -> Iterable[object]:
    """Return the cells of a column. Each distinct string is formatted once."""
    types = set(map(type, values))
    if types <= {int, float}:
        return values
    if types == {str}:
        return map({value: _format_cell(value) for value in set(values)}.get, values)
    return map(_format_cell, values)


def write_csv(results: Results, directory: Path | None = None) -> None:
    """Atomically write `results` to results.csv in `directory`, by default their own."""
    with (
        open_atomic((directory or results.output) / CSV_FILENAME) as file,
        io.TextIOWrapper(file, "utf-8", errors="backslashreplace", newline="") as text_file,
    ):
        writer = csv.writer(text_file)
        writer.writerow(map(_format_cell, results.columns))
        for rows in itertools.batched(results, _BATCH_ROWS, strict=False):
            columns = (_format_column([row.get(key) for row in rows]) for key in results.columns)
            writer.writerows(zip(*columns, strict=True))
