"""Reading the points of objects from a table, or from a YAML or JSON document."""

import math
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from laminae import UserError
from laminae_plugins.worlds.tables.cells import parse_number
from laminae_plugins.worlds.tables.content import convert_to_utf8, read_content
from laminae_plugins.worlds.tables.formats import open_raw_table
from laminae_plugins.worlds.tables.point_record import (
    MISSING_LABELS,
    POINT_COLUMNS,
    PointRecord,
    normalize_column_name,
)
from laminae_plugins.worlds.tables.raw_table import RawTable
lazy from laminae_plugins.worlds.tables.object_documents import DocumentReader

MAX_BYTES = 64 * 2**20


def read_points(path: Path, extra_columns: Sequence[str] = ()) -> Iterator[PointRecord]:
    """Yield each point in `path`, in order.

    Args:
        path: The file.
        extra_columns: The lower-case names of optional numeric columns to read.

    Raises:
        UserError: The file is malformed or too large. The message gives the line number.
    """
    content, suffix = read_content(path, MAX_BYTES)
    if suffix in (".yaml", ".yml", ".json"):
        text = convert_to_utf8(path, content).decode()
        reader = DocumentReader(path, text, suffix == ".json", extra_columns)
        if not reader.is_json_table():
            return reader.iter_points()
    names = [*POINT_COLUMNS, *(f"{name}s" for name in POINT_COLUMNS)]
    return _iter_table_points(
        open_raw_table(path, content, suffix, MAX_BYTES, names), extra_columns
    )


def _iter_table_points(raw_table: RawTable, extra_columns: Sequence[str]) -> Iterator[PointRecord]:
    """Yield the point in each row below the header. Raise `UserError` for an invalid row."""
    filled_rows = np.flatnonzero(raw_table.filled_widths)
    rows = zip(
        raw_table.positions[filled_rows].tolist(), raw_table.iter_texts(filled_rows), strict=True
    )
    header = _read_header(raw_table, rows, extra_columns)
    has_location = "location" in header  # if not, the coordinates label the location
    label_columns = POINT_COLUMNS if has_location else ("object", "x", "feature")
    indices = [header.index(name) for name in label_columns]
    extra_indices = {name: header.index(name) for name in extra_columns if name in header}

    def create_error(position: int, problem: str) -> UserError:
        return UserError(f"{raw_table.path}, {raw_table.unit} {position}: {problem}.")

    for position, texts in rows:
        cells = list(map(str.strip, texts))
        if len(cells) != len(header):
            if any(cells[len(header) :]):
                problem = f"{len(cells)} cells; expected {len(header)}, as in the header"
                raise create_error(position, problem)
            cells += [""] * (len(header) - len(cells))
        name, location, feature = labels = [cells[index] for index in indices]
        if not MISSING_LABELS.isdisjoint(labels):
            column, label = next(
                pair
                for pair in zip(label_columns, labels, strict=True)
                if pair[1] in MISSING_LABELS
            )
            raise create_error(position, f"the {column} is missing: the cell is {label!r}")
        could_be_header = normalize_column_name(name) == "object"
        if could_be_header and tuple(map(normalize_column_name, labels)) == label_columns:
            continue  # concatenated files repeat the header
        extras = {}
        for column, index in extra_indices.items():
            extras[column] = parse_number(cells[index])
            if not math.isfinite(extras[column]):
                raise create_error(position, f"{column} is {cells[index]!r}; expected a number")
        if not has_location:
            location = " ".join(str(value + 0.0) for value in extras.values())  # -0.0 + 0.0 is 0.0
        yield name, location, feature, extras


def _read_header(
    raw_table: RawTable, rows: Iterator[tuple[int, list[str]]], extra_columns: Sequence[str]
) -> list[str]:
    """Consume `rows` up to the header, and return its normalized column names."""
    closest_position, fewest_missing = 1, list(POINT_COLUMNS)
    for position, cells in rows if raw_table.header is None else [(1, raw_table.header)]:
        names = [cell.strip().casefold() for cell in cells]
        # Beside a column called "object", one called "name" is a further column.
        literal_names = {*extra_columns, "name"} if "object" in names else set(extra_columns)
        header = [name if name in literal_names else normalize_column_name(name) for name in names]
        missing = [name for name in POINT_COLUMNS if name not in header]
        if not missing or (missing == ["location"] and {"x", "y"} <= {*header} & {*extra_columns}):
            if repeated := [n for n in (*POINT_COLUMNS, *extra_columns) if header.count(n) > 1]:
                raise UserError(
                    f"{raw_table.path}, {raw_table.unit} {position}: there are two columns called "
                    f"{repeated[0]}."
                )
            return header
        if len(missing) < len(fewest_missing):
            closest_position, fewest_missing = position, missing
    raise UserError(
        f"{raw_table.format_name()}, {raw_table.unit} {closest_position}: found no header with "
        f"the column {', '.join(fewest_missing)}; expected the columns object, location and "
        "feature."
    )
