"""All cells of a table as numbers, before any column is set aside."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from laminae import Array, UserError
from laminae_plugins.worlds.tables.cells import format_cell, format_count
from laminae_plugins.worlds.tables.header import (
    SAMPLE_ROW_COUNT,
    Preamble,
    find_preamble,
    is_certain_counter,
    is_name_series,
)
from laminae_plugins.worlds.tables.raw_table import MAX_WIDTH, RawTable

MAX_BYTES = 2**30
_FORMULA_ESCAPE = re.compile(r"^'(?=\s*[=+@-])")  # as `TableWriter` adds it


@dataclass(eq=False)
class Grid:
    """The data rows of a file, or an array.

    Attributes:
        name: The file, and for .npz the array, as shown in messages.
        values: Shape (rows, columns), with NaN for a missing cell and infinity for text.
        raw_table: All rows of the file. None for an array.
        rows: The index of each data row in `raw_table`.
        header: The name of each column as it is spelled in the file, or None.
        padding: The columns that have neither a name nor any value.
        notes: What was inferred or skipped, for the summary.
        image_shape: The height and width of a row, if an array declares them.
        labels: The class of each row, if another array holds them.
    """

    name: str
    values: Array
    raw_table: RawTable | None = None
    rows: Array | None = None
    header: tuple[str, ...] | None = None
    padding: frozenset[int] = frozenset()
    notes: Sequence[str] = ()
    image_shape: tuple[int, int] | None = None
    labels: Array | None = None

    def format_row(self, row: int) -> str:
        """Return the file name with the position of `row`."""
        if self.raw_table is None or self.rows is None:
            return f"{self.name}, row {row}"
        return self.raw_table.format_row(self.rows[row])

    def format_column(self, column: int) -> str:
        """Return the name of `column`, or else its index as the column fields take it."""
        name = self.header[column].strip() if self.header else ""
        return f"{name!r:.40}" if name else f"at index {column}"

    def format_cell_position(self, row: int, column: int) -> str:
        """Return the position of a cell. Columns count from 1 in a file, and from 0 in an array."""
        return f"{self.format_row(row)}, column {column + 1 if self.raw_table else column}"

    def read_cells(self, columns: Sequence[int]) -> Array:
        """Return the cells of `columns` as they are in the file: object (rows, columns)."""
        if self.raw_table is None or self.rows is None:
            return self.values[:, columns].astype(object)
        return np.array(list(self.raw_table.iter_cells(self.rows, np.array(columns, int))))


def parse_grid(
    raw_table: RawTable, has_header: bool | None, header_field: str, keep_empty_rows: bool
) -> Grid:
    """Find the header and the data rows of a file, and convert those rows to numbers.

    Args:
        raw_table: The rows of the file.
        has_header: Whether there is a header, or None to infer it.
        header_field: The name under which the user sets `has_header`, for messages.
        keep_empty_rows: Whether a row of only blank cells is data, with every value missing.

    Raises:
        UserError: There is no data, the rows differ in length, or the header is ambiguous.
    """
    sample_rows = np.flatnonzero(raw_table.filled_widths)[:SAMPLE_ROW_COUNT]
    require_width(raw_table.path, raw_table.widths[sample_rows].max(initial=0), 2 * MAX_WIDTH)
    sample = list(raw_table.iter_texts(sample_rows)) if raw_table.header is None else []

    def create_ambiguity_error(index: int) -> UserError:
        return UserError(
            f"{raw_table.format_row(sample_rows[index])}: {','.join(sample[index])!r:.40} is "
            f"ambiguous: it could be a header or data. Set {header_field}=true or false."
        )

    preamble = find_preamble(sample, has_header) if sample else Preamble(0)
    if preamble.ambiguous_index is not None:
        raise create_ambiguity_error(preamble.ambiguous_index)
    if preamble.row_count >= len(sample) > 2:
        position = f"{raw_table.unit} {raw_table.positions[sample_rows[1]]}"
        raise UserError(
            f"{raw_table.format_name()}, {position}: expected numbers, but found "
            f"{' '.join(sample[1])!r:.40}."
        )
    start = sample_rows[preamble.row_count - 1] + 1 if preamble.row_count else 0
    rows, empty_count = _select_data_rows(raw_table, start, keep_empty_rows)
    with np.errstate(over="ignore"):  # a number beyond float32 becomes `NON_NUMERIC`
        values = raw_table.read_numbers(rows, raw_table.widths[rows[0]])
    grid = Grid(str(raw_table.path), values, raw_table, rows)

    title_count = preamble.row_count
    if raw_table.header is not None:
        grid.header = tuple(raw_table.header)
    else:
        grid.padding = _find_blank_columns(grid)
    if preamble.header_index is not None:
        if preamble.is_counter and not is_certain_counter(values.shape[1], values):
            raise create_ambiguity_error(preamble.header_index)
        if header := _align_header(grid, raw_table, sample[preamble.header_index], has_header):
            grid.header, title_count = header, title_count - 1
            grid.padding = frozenset(i for i in grid.padding if not header[i].strip())
    counts = {
        "empty rows skipped": empty_count,
        "rows with a leading '# ' read as data": raw_table.is_commented[rows].sum(),
        "title rows skipped": title_count,
    }
    count_notes = (f"{label}: {count}" for label, count in counts.items() if count)
    grid.notes = [*raw_table.notes, "header" if grid.header else "no header", *count_notes]
    return grid


def require_width(name: object, width: int, max_width: int = MAX_WIDTH) -> None:
    """Raise `UserError` if the rows of the table `name` have more than `max_width` values."""
    if width > max_width:
        raise UserError(f"{name}: rows are {width:,} wide; the limit is {MAX_WIDTH:,}.")


def _select_data_rows(raw_table: RawTable, start: int, keep_empty_rows: bool) -> tuple[Array, int]:
    """Return the data rows from index `start` on, and the number of empty rows skipped."""
    is_data = np.arange(len(raw_table.widths)) >= start
    is_empty = is_data & (raw_table.filled_widths == 0)
    candidates = np.flatnonzero(is_data if keep_empty_rows else is_data & ~is_empty)
    if not candidates.size or not (width := raw_table.widths[candidates[0]]):
        raise UserError(f"{raw_table.format_name()} is empty: it contains no rows of numbers.")
    if keep_empty_rows:
        is_empty &= raw_table.widths < width
    is_data &= ~is_empty
    is_ragged = (raw_table.widths < width) | (raw_table.filled_widths > width)
    if (ragged_rows := np.flatnonzero(is_data & is_ragged & ~raw_table.is_commented)).size:
        row = ragged_rows[0]
        raise UserError(
            f"{raw_table.format_row(row)}: {format_count(raw_table.widths[row], 'value')}, but "
            f"{raw_table.unit} {raw_table.positions[candidates[0]]} has {width}."
        )
    return np.flatnonzero(is_data & ~is_ragged), int(is_empty.sum())


def _find_blank_columns(grid: Grid) -> frozenset[int]:
    """Return the columns in which every cell is blank. A cell such as NA is not."""
    columns = np.flatnonzero(np.isnan(np.fmax.reduce(grid.values, axis=0))).tolist()
    cells = grid.read_cells(columns).T if columns else ()
    pairs = zip(columns, cells, strict=True)
    return frozenset(i for i, column in pairs if not "".join(map(format_cell, column)).strip())


def _align_header(
    grid: Grid, raw_table: RawTable, cells: Sequence[str], has_header: bool | None
) -> tuple[str, ...] | None:
    """Return a name for each column of `grid`, or None if the row `cells` is a title."""
    width = grid.values.shape[1]
    names = [cells[0].removeprefix("# "), *cells[1:]]  # numpy.savetxt writes a comment
    if raw_table.separator:
        names = [_FORMULA_ESCAPE.sub("", name) for name in names]
    while len(names) > width and not names[-1].strip():
        names.pop()
    if len(names) <= width and grid.padding.issuperset(range(len(names), width)):
        return (*names, *[""] * (width - len(names)))
    if len(names) == width - 1 and (grid.values[:, 0] > 1).any():
        return ("", *names)  # R writes no name for its index column
    are_single_tokens = raw_table.separator != " " and not any(
        " " in name.strip() for name in names
    )
    if has_header or (len(names) > width > 1 and (are_single_tokens or is_name_series(names))):
        raise UserError(
            f"{grid.format_row(0)}: {format_count(width, 'value')}, under "
            f"{format_count(len(names), 'heading')}."
        )
    return None
