"""Reading a table of numbers from a file of any format, with its column names and labels."""

import functools
import logging
import math
import multiprocessing
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Self

import numpy as np

from laminae import Array, UserError, cache_by_file_stat
from laminae_plugins.worlds.tables.arrays import NUMPY_SUFFIXES, parse_arrays
from laminae_plugins.worlds.tables.cells import (
    THOUSANDS_PATTERN,
    format_cell,
    format_count,
    parse_number,
)
from laminae_plugins.worlds.tables.columns import (
    ColumnLayout,
    ColumnOptions,
    normalize_name,
    select_columns,
)
from laminae_plugins.worlds.tables.content import read_content
from laminae_plugins.worlds.tables.formats import open_raw_table
from laminae_plugins.worlds.tables.grid import MAX_BYTES, Grid, parse_grid, require_width

_MAX_LISTED_COLUMNS = 8
_MAX_EXACT_FLOAT32 = 2**24
_MAX_OUTLIER_ROWS = 3
_MAX_OUTLIER_FRACTION = 0.05
_MAX_SCALE_RATIO = 8  # below 16, the ratio of 8-bit to 4-bit values
_SCALE_SAMPLE_ROWS = 1000


class NumericTable:
    """The data columns of a table. It is shared between callers, and must not be changed.

    Attributes:
        name: The file, and for .npz the array, as shown in messages.
        values: Read-only numbers of shape (rows, width), with NaN for a missing cell.
        column_names: The name of each column of `values`, or None without a header.
        missing_count: The number of missing cells.
        grid: All columns of the table.
        layout: Where the data columns are in `grid`.
        options: The settings that it was read with.

    Raises:
        UserError: The table is too wide, or a data cell is neither a number nor missing.
    """

    def __init__(self, grid: Grid, options: ColumnOptions, expected: ColumnLayout | None) -> None:
        self.name, self.grid, self.options = grid.name, grid, options
        self.layout = select_columns(grid, options, expected)
        self.column_names, indices = self.layout.names, self.layout.indices
        require_width(self.name, len(indices))
        is_whole_grid = indices == tuple(range(self.layout.column_count))
        self.values = grid.values if is_whole_grid else grid.values.take(indices, axis=1)
        self.values.setflags(write=False)
        self.missing_count = 0
        if self.values.dtype.kind == "f":
            is_text, hint = np.isinf(self.values), self.format_hint()
            if grid.header and is_text[0].all() and not is_text[1:].any():
                hint = (
                    "If this row gives units, remove it. If it is data, write each cell as a "
                    "number, or leave a missing one empty"
                )
            self._reject_cells(is_text, f"this is not a number. {hint}")
            self.missing_count = int(np.count_nonzero(np.isnan(self.values)))
        if grid.raw_table and grid.raw_table.may_have_thousands:
            self._reject_thousands_separators()
        self._expected = expected
        self._is_logged = False

    def __deepcopy__(self, memo: object) -> Self:
        return self

    @property
    def width(self) -> int:
        """The number of data columns."""
        return len(self.layout.indices)

    @property
    def image_shape(self) -> tuple[int, int]:
        """The height and width of a row: as the array declares, or square, or else (1, width)."""
        if self.grid.image_shape and math.prod(self.grid.image_shape) == self.width:
            return self.grid.image_shape
        side = math.isqrt(self.width)
        return (side, side) if side**2 == self.width else (1, self.width)

    @functools.cached_property
    def column_ranges(self) -> tuple[Array, Array]:
        """The minimum and the maximum of each column. Both are NaN if it has no value."""
        return np.fmin.reduce(self.values, axis=0), np.fmax.reduce(self.values, axis=0)

    @property
    def maximum(self) -> float:
        """The largest value."""
        return float(np.fmax.reduce(self.column_ranges[1]))

    @functools.cached_property
    def positive_median(self) -> float:
        """The median of the positive values in evenly spaced rows, or NaN if there is none.

        It measures the scale of the table, and is insensitive to sparsity and to outliers.
        """
        sample = self.values[:: math.ceil(len(self.values) / _SCALE_SAMPLE_ROWS)]
        positive = sample[sample > 0]
        return float(np.median(positive)) if positive.size else math.nan

    @functools.cached_property
    def is_binary_column(self) -> Array:
        """For each column, whether all of its cells are 0, 1 or missing."""
        if self.values.dtype.kind != "f":
            return np.asarray((self.column_ranges[0] >= 0) & (self.column_ranges[1] <= 1))
        return np.asarray(~self._find_non_binary_cells().any(axis=0))

    @functools.cached_property
    def labels(self) -> Array | None:
        """The class of each row, shape (rows,): integers if all are, else text. None if unlabelled.

        Raises:
            UserError: A label is missing.
        """
        column = self.layout.label_index
        if column is None:
            return self.grid.labels
        numbers = self.grid.values[:, column].astype(np.float64)
        if ((numbers == np.round(numbers)) & (np.abs(numbers) < _MAX_EXACT_FLOAT32)).all():
            return numbers.astype(np.int64)
        texts = [format_cell(cell).strip() for cell in self.grid.read_cells([column]).flat]
        for row, text in enumerate(texts):
            if math.isnan(parse_number(text)) and text.casefold() != "none" and text != "Na":
                position = self.grid.format_cell_position(row, column)
                raise UserError(f"{position}: the label is missing.")
        return np.array(texts)

    def format_hint(self, subject: str = "the column {column}") -> str:
        """Return the sentence, without a period, on how to set the column `subject` aside."""
        index, label, drop = map(
            self.options.format_field, ("index_column", "label_column", "drop_columns")
        )
        return f"If {subject} is not data, name it in {label}, {index} or {drop}"

    def format_summary(self) -> str:
        """Return one line on the rows, the columns used, and all that was set aside."""
        grid, layout = self.grid, self.layout
        parts = [
            format_count(len(self.values), "row"),
            f"{format_count(self.width, 'column')} used",
        ]
        parts += grid.notes
        if self._expected:
            names, expected_names = (
                list(map(normalize_name, item.names or ())) for item in (layout, self._expected)
            )
            if not names or names != expected_names:
                parts.append("columns matched by position")
        if layout.label_index is not None:
            parts.append(f"labels: column {grid.format_column(layout.label_index)}")
        others = sorted({*range(layout.column_count)} - {*layout.indices, layout.label_index})
        if others:
            listed = ", ".join(map(grid.format_column, others[:_MAX_LISTED_COLUMNS]))
            rest = len(others) - _MAX_LISTED_COLUMNS
            parts.append(f"columns set aside: {listed}" + (f" and {rest} more" if rest > 0 else ""))
        if self.missing_count:
            parts.append(f"missing cells: {self.missing_count:,}")
        return f"{self.name}: {'; '.join(parts)}."

    def log_summary(self) -> None:
        """Log the summary once. A worker does not: its parent read the file to validate the job."""
        if not self._is_logged and multiprocessing.parent_process() is None:
            self._is_logged = True
            logging.getLogger("laminae").info("%s", self.format_summary())

    def require_complete(self, hint: str = "") -> None:
        """Raise `UserError`, with the sentence `hint` appended, if a cell is missing."""
        if self.missing_count:
            self._reject_cells(np.isnan(self.values), f"a value is missing. {hint}")

    def require_binary(self, hint: str) -> None:
        """Raise `UserError`, with the sentence `hint` appended, if a value is not 0 or 1."""
        if not self.is_binary_column.all():
            self.reject_outlier_rows()
            message = f"{{value:g}} is not 0 or 1. {self.format_hint()}. {hint}"
            self._reject_cells(self._find_non_binary_cells(), message)

    def reject_outlier_rows(self) -> None:
        """Raise `UserError` if all rows but a few are bits, which a binarization would zero."""
        is_non_binary = self._find_non_binary_cells()
        is_outlier = is_non_binary.any(axis=1)
        count, row_count = np.count_nonzero(is_outlier), len(is_outlier)
        max_count = max(_MAX_OUTLIER_ROWS, _MAX_OUTLIER_FRACTION * row_count)
        if count <= max_count and 2 * count < row_count and (self.values[~is_outlier] == 1).any():
            message = (
                f"{{value:g}} is not 0 or 1, but {row_count - count:,} of {row_count:,} rows hold "
                "only bits. Correct or remove the row, or leave a missing cell empty"
            )
            self._reject_cells(is_non_binary, message)

    def require_within(self, white: float, hint: str) -> None:
        """Raise `UserError`, with `hint` appended, if a value is outside [0, `white`]."""
        minima, maxima = self.column_ranges
        if (minima < 0).any() or (maxima > white).any():
            is_outside = (self.values < 0) | (self.values > white)
            self._reject_cells(is_outside, f"{{value:g}} is outside 0 to {white:g}. {hint}")

    def require_scale_of(self, train: NumericTable, hint: str) -> None:
        """Raise `UserError`, with `hint` appended, if this table and `train` differ in scale.

        The medians and the maxima must both differ: a background level changes only the former,
        and an outlier only the latter.
        """
        if math.isnan(median_ratio := self.positive_median / train.positive_median):
            return
        ratios = median_ratio, self.maximum / train.maximum
        if min(ratios) > _MAX_SCALE_RATIO or max(ratios) < 1 / _MAX_SCALE_RATIO:
            raise UserError(
                f"{self.name} has another scale than the training data: its values are up to "
                f"{self.maximum:g}, and those of {train.name} are up to {train.maximum:g}. {hint}."
            )

    def _reject_cells(self, is_invalid: Array, message: str) -> None:
        """Raise `UserError` at the first True in `is_invalid`, with {value} and {column} set."""
        if is_invalid.any():
            row, column = divmod(int(is_invalid.argmax()), self.width)
            value, index = self.values[row, column], self.layout.indices[column]
            position = self.grid.format_cell_position(row, index)
            message = message.format(value=value, column=self.grid.format_column(index))
            message = message.rstrip(". ")
            if (
                row == 0
                and self.grid.raw_table
                and not self.grid.header
                and self.options.header is None
            ):
                problem, separator, hint = message.partition(". ")
                field = self.options.format_field("header")
                message = f"{problem}. If this row is a header, set {field}=true{separator}{hint}"
            raise UserError(f"{position}: {message}.")

    def _reject_thousands_separators(self) -> None:
        """Raise `UserError` at a cell such as 1,200, unless another one has a decimal comma."""
        texts = np.vectorize(format_cell, [object])(self.grid.read_cells(self.layout.indices))
        has_comma = np.vectorize(lambda text: "," in text)(texts)
        if all(map(THOUSANDS_PATTERN.fullmatch, texts[has_comma])):
            self._reject_cells(
                has_comma,
                "the comma is ambiguous: it could be a thousands separator or a decimal separator. "
                f"Remove it, or replace it with a decimal point. {self.format_hint()}",
            )

    def _find_non_binary_cells(self) -> Array:
        """Return a mask of the cells that are not 0, 1 or missing: bool (rows, width)."""
        values = self.values
        return np.asarray((values < 0) | ((values > 0) & (values != 1)))


def read_tables(
    path: Path, options: ColumnOptions, expected: ColumnLayout | None = None
) -> Mapping[str, NumericTable]:
    """Read a table of numbers. The result is cached until the file changes.

    Args:
        path: The file.
        options: The user's settings.
        expected: The layout of the training table, to match the columns against.

    Returns:
        The table under "train". An .npz file may also have "valid" and "test".

    Raises:
        UserError: The file is malformed, ambiguous or too large.
    """
    return _get_cached_reader(path)(options, expected)


def read_split_tables(
    paths: Mapping[str, Path | None], options: ColumnOptions
) -> dict[str, NumericTable]:
    """Read the files of a world, and log their summaries.

    Args:
        paths: The file of "train", and of any held-out split. None stands for no file.
        options: The user's settings.

    Returns:
        The table of each split that has one, with its columns in the order of "train".

    Raises:
        UserError: `read_tables` fails, or a held-out file is the training data.
    """
    files = {split: path for split, path in paths.items() if path is not None}
    train_path = files.pop("train")
    tables = dict(read_tables(train_path, options))
    for split, path in files.items():
        candidates = read_tables(path, options, tables["train"].layout)
        if split not in candidates and len(candidates) > 1:
            raise UserError(
                f"{path} contains the splits {', '.join(candidates)}; expected {split}."
            )
        if split not in candidates and path.samefile(train_path):
            field = options.format_field(split)
            raise UserError(
                f"{field}={path} is the same file as {options.format_field('train')}; expected "
                f"held-out data. Omit {field} to hold out part of the training file."
            )
        tables[split] = candidates.get(split, candidates["train"])
    for table in tables.values():
        table.log_summary()
    return tables


@cache_by_file_stat
def _get_cached_reader(path: Path) -> Callable[..., Mapping[str, NumericTable]]:
    """Return `_read_tables` for the current version of `path`, with a cache of its own."""
    return functools.lru_cache(4)(functools.partial(_read_tables, path))


def _read_tables(
    path: Path, options: ColumnOptions, expected: ColumnLayout | None
) -> Mapping[str, NumericTable]:
    """Parse `path` without caching, as `read_tables` describes."""
    content, suffix = read_content(path, MAX_BYTES)
    if suffix in NUMPY_SUFFIXES:
        grids = parse_arrays(path, content)
    else:
        names = (expected.names if expected else None) or ()
        raw_table = open_raw_table(path, content, suffix, MAX_BYTES, names)
        field = options.format_field("header")
        grids = {"train": parse_grid(raw_table, options.header, field, options.keep_empty_rows)}
    tables = {"train": NumericTable(grids.pop("train"), options, expected)}
    for split, grid in grids.items():
        tables[split] = NumericTable(grid, options, tables["train"].layout)
    return frozendict(tables)
