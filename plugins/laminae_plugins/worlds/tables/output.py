"""Writing a table in the format that its suffix names.

Text is written without pandas, which `laminae sample` then does not import. `DataFrame.to_json`
would also round floats.
"""

import csv
import importlib
import io
import json
import math
import os
import sys
from collections.abc import Mapping, Sequence
from datetime import date
from pathlib import Path, PurePath
from typing import IO, Any, NamedTuple

import numpy as np
lazy import pandas as pd
lazy import pyarrow as pa  # type: ignore[import-untyped]
lazy from pyarrow import parquet

from laminae import UserError
from laminae_plugins.worlds.tables.cells import (
    NON_NUMERIC,
    Cell,
    convert_to_json,
    format_cell,
    parse_number,
)
from laminae_plugins.worlds.tables.content import COMPRESSION_MODULES
from laminae_plugins.worlds.tables.formats import (
    JSON_LINES_SUFFIXES,
    PARQUET_SUFFIXES,
    replace_unparsable_dtypes,
)

_SEPARATORS = {".csv": ",", ".tsv": "\t", ".txt": ","}
_SUFFIXES = (*_SEPARATORS, ".json", *JSON_LINES_SUFFIXES, *PARQUET_SUFFIXES, ".xlsx", ".npy")
_FORMULA_PREFIXES = ("=", "+", "-", "@")
_MAX_WORKSHEET_ROWS, _MAX_WORKSHEET_COLUMNS, _MAX_WORKSHEET_TEXT = 2**20, 2**14, 2**15 - 1


class Column(NamedTuple):
    """One column to write: its name, one cell for each row, and its pandas dtype in the input."""

    name: str
    cells: Sequence[Cell]
    dtype: Any = object


class TableWriter:
    """Writes a table to a file, or as CSV to standard output.

    Args:
        path: The file, or None for standard output.
        input_paths: The files that must not be overwritten.

    Attributes:
        suffix: The suffix of the format, without that of any compression.

    Raises:
        UserError: `path` is an input or a directory, or has an unknown suffix.
    """

    def __init__(self, path: Path | None, input_paths: Sequence[Path]) -> None:
        self._path, self.suffix, self._compression = path, ".csv", ""
        if path is None:
            return
        if path.is_dir():
            raise UserError(f"--output={path} is a directory; expected a file.")
        if path.exists() and any(map(path.samefile, input_paths)):
            raise UserError(f"--output={path} is an input of this command; expected another file.")
        self._compression = COMPRESSION_MODULES.get(path.suffix.lower(), "")
        self.suffix = (PurePath(path.stem) if self._compression else path).suffix.lower()
        if self.suffix not in _SUFFIXES:
            raise UserError(
                f"--output={path} has no suffix of a format that can be written; expected "
                f"{', '.join(_SUFFIXES)}, optionally followed by {', '.join(COMPRESSION_MODULES)}."
            )

    @property
    def is_delimited(self) -> bool:
        """Whether the format is delimited text, whose cells have no types."""
        return self.suffix in _SEPARATORS

    def write(
        self,
        columns: Sequence[Column],
        has_header: bool = True,
        index_names: Mapping[str, object] = frozendict(),
    ) -> None:
        """Write `columns`. An existing file is replaced only on success.

        Args:
            columns: Columns of one length. For .npy, their cells must be numbers.
            has_header: Whether delimited text or a worksheet starts with the column names.
            index_names: As in `RawTable`. Parquet stores these columns as the pandas index.

        Raises:
            UserError: The table does not fit a worksheet.
        """
        if self._path is None:
            _write_delimited(sys.stdout, columns, ",", has_header)
            return
        path = self._path.resolve()
        path.parent.mkdir(parents=True, exist_ok=True)
        temporary_path = path.with_name(f".{path.name}.{os.urandom(4).hex()}.partial")
        try:
            with importlib.import_module(self._compression or "io").open(
                temporary_path, "wb"
            ) as file:
                if self.suffix == ".npy":
                    np.save(file, np.column_stack([column.cells for column in columns]))
                elif self.suffix in PARQUET_SUFFIXES:
                    file.write(_serialize_parquet(columns, index_names))
                elif self.suffix == ".xlsx":
                    file.write(_serialize_workbook(columns, has_header))
                else:
                    with io.TextIOWrapper(file, "utf-8", "backslashreplace", newline="") as text:
                        if self.is_delimited:
                            _write_delimited(text, columns, _SEPARATORS[self.suffix], has_header)
                        else:
                            _write_json(text, columns, self.suffix in JSON_LINES_SUFFIXES)
            temporary_path.replace(path)
        finally:
            temporary_path.unlink(missing_ok=True)


def _write_delimited(
    file: IO[str], columns: Sequence[Column], separator: str, has_header: bool
) -> None:
    writer = csv.writer(file, delimiter=separator, lineterminator="\n")
    if has_header:
        writer.writerow(_escape_formula(column.name) for column in columns)
    writer.writerows(zip(*(map(_escape_formula, column.cells) for column in columns), strict=True))


def _escape_formula(cell: Cell) -> str:
    """Return the text of `cell`, after an apostrophe if a spreadsheet would evaluate it."""
    if type(cell) is int:
        return str(cell)
    text = format_cell(cell)
    could_be_formula = isinstance(cell, str) and text.lstrip().startswith(_FORMULA_PREFIXES)
    if could_be_formula and len(text) > 1 and parse_number(text) == NON_NUMERIC:
        return f"'{text}"
    return text


def _write_json(file: IO[str], columns: Sequence[Column], is_json_lines: bool) -> None:
    """Write one record for each row. JSON has no NaN or infinity, so they become null."""
    names = _get_unique_names(columns)
    lines = []
    for row in zip(*(column.cells for column in columns), strict=True):
        cells = (None if isinstance(c, float) and not math.isfinite(c) else c for c in row)
        lines.append(json.dumps(dict(zip(names, cells, strict=True)), default=convert_to_json))
    file.write("\n".join(lines) + "\n" if is_json_lines else "[\n" + ",\n".join(lines) + "\n]\n")


def _serialize_parquet(columns: Sequence[Column], index_names: Mapping[str, object]) -> bytes:
    """Return a Parquet file of `columns`, in which `index_names` form the pandas index."""
    series = {}
    for name, column in zip(_get_unique_names(columns), columns, strict=True):
        series[name] = pd.Series(column.cells, dtype=column.dtype)
        try:
            pa.array(series[name])
        except pa.ArrowException, OverflowError:  # a column of JSON or a worksheet may mix types
            series[name] = series[name].map(format_cell, na_action="ignore")
    frame = pd.DataFrame(series)
    if levels := [name for name in index_names if name in frame]:
        frame = frame.set_index(levels).rename_axis([index_names[name] for name in levels])
    buffer = io.BytesIO()
    parquet.write_table(replace_unparsable_dtypes(pa.Table.from_pandas(frame)), buffer)
    return buffer.getvalue()


def _serialize_workbook(columns: Sequence[Column], has_header: bool) -> bytes:
    """Return an .xlsx file of `columns`. Raise `UserError` if they exceed a worksheet's limits."""
    cells = [[column.name, *column.cells] if has_header else column.cells for column in columns]
    if len(cells[0]) > _MAX_WORKSHEET_ROWS or len(cells) > _MAX_WORKSHEET_COLUMNS:
        raise UserError(
            f"--output has {len(cells[0]):,} rows and {len(cells):,} columns; expected at most "
            f"{_MAX_WORKSHEET_ROWS:,} and {_MAX_WORKSHEET_COLUMNS:,} for .xlsx."
        )
    frame = pd.DataFrame([list(map(_convert_to_worksheet_cell, c)) for c in cells], dtype=object)
    buffer = io.BytesIO()
    with pd.ExcelWriter(buffer, engine="xlsxwriter") as writer:
        workbook: Any = writer.book
        # By default, text that looks like a formula or a link becomes one.
        workbook.add_worksheet("Sheet1").add_write_handler(
            str, lambda sheet, *arguments: sheet.write_string(*arguments) if arguments[2] else None
        )
        frame.T.to_excel(writer, sheet_name="Sheet1", header=False, index=False)
    return buffer.getvalue()


def _convert_to_worksheet_cell(cell: Cell) -> Cell:
    """Return `cell` if a worksheet has its type, and otherwise its text."""
    if isinstance(cell, float) or (isinstance(cell, int) and abs(cell) < 10**15):
        return cell
    if isinstance(cell, date) and cell.year > 1900 and not getattr(cell, "tzinfo", None):
        return cell
    text = format_cell(cell)
    # XlsxWriter would truncate the first, and take the second for its own markup.
    if len(text) > _MAX_WORKSHEET_TEXT or (text.startswith("<r>") and text.endswith("</r>")):
        raise UserError(
            f"--output cannot hold the cell {text!r:.40} as .xlsx; expected at most "
            f"{_MAX_WORKSHEET_TEXT:,} characters, not enclosed in <r>. Use another format."
        )
    return text


def _get_unique_names(columns: Sequence[Column]) -> list[str]:
    """Return the column names, with a blank or repeated one numbered as pandas reads it."""
    names: dict[str, None] = {}
    for index, column in enumerate(columns):
        name = column.name or f"Unnamed: {index}"
        while name in names:
            name += ".1"
        names[name] = None
    return list(names)
