"""The rows of a file, before they are classified as titles, header or data."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
lazy import pandas as pd

from laminae import Array
from laminae_plugins.worlds.tables.cells import THOUSANDS_PATTERN, format_cell, parse_number

MAX_WIDTH = 100_000
ALL_COLUMNS = slice(None)


class RawTable:
    """The rows of a data frame. A method's `rows` are ascending row indices.

    Attributes:
        path: The file.
        positions: The position of each row in the file, from 1.
        widths: The number of cells in each row.
        filled_widths: That number without trailing blank cells, which is 0 for a blank row.
        is_commented: Whether each row of delimited text starts with "# ".
        unit: What a position counts: "line" or "row".
        separator: The separator of delimited text, or None.
        header: The column names, if the format declares them.
        index_names: The name in pandas of each index level, by its name in `header`.
        dtypes: The dtype of each column, if the format declares it.
        notes: What was inferred in opening the file, for the summary.
        may_have_thousands: Whether `read_numbers` has met a cell such as 1,200.
    """

    unit = "row"
    separator: str | None = None
    header: Sequence[str] | None = None
    index_names: frozendict[str, object] = frozendict()
    dtypes: Sequence[object] = ()
    notes: Sequence[str] = ()
    may_have_thousands = False

    def __init__(self, path: Path, frame: pd.DataFrame, widths: Sequence[int] = ()) -> None:
        self.path, self._frame = path, frame
        self.positions: Array = np.arange(1, len(frame) + 1)
        self.widths: Array = np.array(widths or np.full(len(frame), frame.shape[1]))
        self.is_commented: Array = np.zeros(len(frame), bool)
        self.filled_widths: Array = self.widths.copy()
        blank_rows = np.arange(len(frame))
        for _, column in frame.items():
            cells = _to_cells(column.iloc[blank_rows])
            blank_rows = blank_rows[[not format_cell(cell).strip() for cell in cells]]
            if not blank_rows.size:
                break
        self.filled_widths[blank_rows] = 0

    def format_name(self) -> str:
        """Return the file name with what was inferred in opening it, such as the worksheet."""
        return f"{self.path} ({'; '.join(self.notes)})" if self.notes else str(self.path)

    def format_row(self, row: int) -> str:
        """Return the file name with the position of `row`."""
        return f"{self.path}, {self.unit} {self.positions[row]}"

    def iter_cells(self, rows: Array, columns: Array | slice = ALL_COLUMNS) -> Iterator[Array]:
        """Yield the `columns` of each of `rows` as an object array, with None for null."""
        cells = _to_cells(self._frame.iloc[rows, columns])
        return (row[:width] for row, width in zip(cells, self.widths[rows], strict=True))

    def iter_texts(self, rows: Array) -> Iterator[list[str]]:
        """Yield the text of the cells in each of `rows`."""
        texts = (cells.tolist() for cells in self.iter_cells(rows))
        return texts if self.separator else (list(map(format_cell, cells)) for cells in texts)

    def read_numbers(self, rows: Array, width: int) -> Array:
        """Return the `parse_number` of the first `width` cells of `rows`: float32 (rows, width)."""
        values = np.empty((len(rows), width), np.float32)
        for index in range(width):
            column = self._frame.iloc[rows, index]
            if column.dtype.kind in "biuf":
                values[:, index] = column.to_numpy(np.float32, na_value=np.nan)
            else:
                texts = np.array(list(map(format_cell, _to_cells(column))), object)
                values[:, index] = self._parse_numbers(texts)
        return values

    def _parse_numbers(self, texts: Array) -> Array:
        """Parse each distinct one of `texts` once, and update `may_have_thousands`."""
        codes, distinct_texts = pd.factorize(texts)
        if self.separator != ";":  # which is used where a comma is the decimal separator
            self.may_have_thousands |= any(map(THOUSANDS_PATTERN.fullmatch, distinct_texts))
        return np.array(list(map(parse_number, distinct_texts)), np.float32)[codes]


def _to_cells(data: Any) -> Array:
    """Convert a frame or a series to objects, with None for null. Integers stay exact."""
    return np.asarray(data.astype(object).to_numpy(na_value=None))
