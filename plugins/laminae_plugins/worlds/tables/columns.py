"""Deciding which columns of a table are data, and which are its index or its labels."""

import re
import unicodedata
from collections.abc import Sequence
from typing import Annotated, NamedTuple

import numpy as np
from pydantic import BeforeValidator, Field, StrictInt, field_validator

from laminae import Config, UserError, format_suggestion
lazy from laminae_plugins.worlds.tables.cells import format_count
lazy from laminae_plugins.worlds.tables.grid import Grid
lazy from laminae_plugins.worlds.tables.header import (
    is_certain_counter,
    is_counter,
    is_counter_names,
    is_name_series,
)

_LABEL_NAMES = {"label", "class", "target"}
_INDEX_NAME = re.compile(r"|index|row|level_\d+")
_PANDAS_INDEX_NAME = re.compile(r"unnamed: \d+(\.\d+)?")
_IDENTIFIER_NAME = re.compile(r"(.*[ _.-])?id")


class ColumnOptions(NamedTuple):
    """How to read a table. A column is given by its name, or by an index that may be negative.

    Attributes:
        prefix: What precedes a field's name in messages: "world.", or "--" for a command.
        header: Whether there is a header, or None to infer it.
        index_column: The column that identifies the rows.
        label_column: The column of classes.
        drop_columns: Further columns that are not data.
        infer_index: Whether to look for index columns.
        infer_label: Whether to look for a column of classes.
        keep_empty_rows: Whether a row of only blank cells is data, with every value missing.
    """

    prefix: str = "world."
    header: bool | None = None
    index_column: int | str | None = None
    label_column: int | str | None = None
    drop_columns: tuple[int | str, ...] = ()
    infer_index: bool = True
    infer_label: bool = True
    keep_empty_rows: bool = False

    def format_field(self, name: str) -> str:
        """Return the field `name` as the user types it."""
        return self.prefix + (name.replace("_", "-") if self.prefix == "--" else name)


def _wrap_in_list(value: object) -> object:
    """Convert a single column name or index to a list. Return any other value unchanged."""
    return [value] if isinstance(value, int | str) else value


class TableConfig(Config):
    """The fields that say how to read a table of numbers."""

    header: bool | None = Field(None, description="Whether there is a header. Default: inferred.")
    index_column: bool | int | str | None = Field(
        None, description="Name or index of the row identifiers, or false. Default: inferred."
    )
    label_column: bool | int | str | None = Field(
        None, description="Name or index of the classes, or false. Default: label, class or target."
    )
    drop_columns: Annotated[tuple[StrictInt | str, ...], BeforeValidator(_wrap_in_list)] = Field(
        (), description="Names or indices of further columns that are not data."
    )

    @field_validator("label_column")
    @classmethod
    def _validate_label_column(cls, value: object) -> object:
        if value is True:
            raise ValueError("expected a column's name or index, or false")
        return value

    def get_column_options(self, key: str) -> ColumnOptions:
        """Return these fields for the reader. `key` is the component's key, or "" in a command."""
        index_column = 0 if self.index_column is True else self.index_column
        return ColumnOptions(
            f"{key}." if key else "--",
            self.header,
            None if index_column is False else index_column,
            None if self.label_column is False else self.label_column,
            self.drop_columns,
            infer_index=self.index_column is None,
            infer_label=self.label_column is None,
        )


class ColumnLayout(NamedTuple):
    """Where the data is in a table. Other tables are matched against that of the training table.

    Attributes:
        indices: The data columns, in the order of the values.
        column_count: The number of columns in the table.
        names: The name of each data column, or None without a header.
        label_index: The column of classes, or None.
        label_name: Its name, or None.
    """

    indices: tuple[int, ...]
    column_count: int
    names: tuple[str, ...] | None = None
    label_index: int | None = None
    label_name: str | None = None


def normalize_name(name: str) -> str:
    """Normalize the Unicode form, case and whitespace of `name`."""
    return " ".join(unicodedata.normalize("NFKC", name).casefold().split())


def select_columns(
    grid: Grid, options: ColumnOptions, expected: ColumnLayout | None
) -> ColumnLayout:
    """Return the layout of `grid`.

    Args:
        grid: The table.
        options: The user's settings.
        expected: The layout of the training table, whose data columns `grid` must have. They are
            matched by name if both tables have names, and otherwise by position.

    Raises:
        UserError: A column does not exist or has an ambiguous role, or the data columns differ
            from `expected`.
    """
    names = _normalize_header(grid)
    if expected and (indices := _match_names(grid, names, expected)):
        label_name = expected.label_name and normalize_name(expected.label_name)
        label_index = names.index(label_name) if label_name and label_name in names else None
        return _create_layout(grid, indices, label_index)

    excluded = {_find_column(grid, names, options, "drop_columns", c) for c in options.drop_columns}
    if options.index_column is not None:
        excluded.add(_find_column(grid, names, options, "index_column", options.index_column))
    label_index = None
    if options.label_column is not None:
        label_index = _find_column(grid, names, options, "label_column", options.label_column)
    elif options.infer_label:
        label_index = _infer_label_column(grid, names, options, excluded)
    indices = [i for i in range(len(names)) if i not in excluded and i != label_index]
    width = len(expected.indices) if expected else None
    is_positional = expected and not grid.header and not expected.names
    if expected and is_positional and len(indices) == len(names) == expected.column_count:
        return _create_layout(grid, expected.indices, expected.label_index)
    if len(indices) != width:  # otherwise a blank column is data with every value missing
        indices = _strip_padding(grid, indices)
    if options.infer_index and grid.raw_table:
        index_columns = _infer_index_columns(grid, names, options, indices, width)
        indices = [index for index in indices if index not in index_columns]
    text_columns = _find_text_columns(grid, names, indices)
    indices = [index for index in indices if index not in text_columns]
    if not indices:
        raise UserError(f"{grid.name} has no data column: all {len(names)} are set aside.")
    if width is not None and len(indices) != width:
        raise UserError(
            f"{grid.format_row(0)}: patterns are {len(indices)} wide; expected {width}, as in "
            f"training. List any other columns in {options.format_field('drop_columns')}."
        )
    return _create_layout(grid, indices, label_index)


def validate_excluded_columns(grid: Grid, options: ColumnOptions, layout: ColumnLayout) -> None:
    """Raise `UserError` if `options` set aside a column that is absent, or is data in `layout`."""
    names = _normalize_header(grid)
    settings = [("index_column", options.index_column), ("label_column", options.label_column)]
    for field, column in (*settings, *(("drop_columns", item) for item in options.drop_columns)):
        if column is None:
            continue
        if _find_column(grid, names, options, field, column) in layout.indices:
            raise UserError(
                f"{options.format_field(field)}={column} is a training column; expected a column "
                f"of {grid.name} that is not data."
            )


def _normalize_header(grid: Grid) -> list[str]:
    """Return the normalized name of each column, which is "" without a header."""
    return [normalize_name(name) for name in grid.header or [""] * grid.values.shape[1]]


def _create_layout(grid: Grid, indices: Sequence[int], label_index: int | None) -> ColumnLayout:
    """Return the layout whose data columns are `indices`, with their names if there are any."""
    if not grid.header:
        return ColumnLayout(tuple(indices), grid.values.shape[1], None, label_index)
    names = tuple(grid.header[index].strip() for index in indices)
    label_name = None if label_index is None else grid.header[label_index].strip()
    return ColumnLayout(tuple(indices), len(grid.header), names, label_index, label_name)


def _match_names(grid: Grid, names: Sequence[str], expected: ColumnLayout) -> list[int] | None:
    """Return the columns that have the names of `expected`, or None to match by position."""
    if not grid.header or not expected.names:
        return None
    expected_names = [normalize_name(name) for name in expected.names]
    name_set = set(expected_names)
    matches = [index for index, name in enumerate(names) if name in name_set]
    if [names[index] for index in matches] == expected_names:
        return matches
    indices = {names[index]: index for index in matches}
    if len(matches) == len(indices) == len(expected_names):
        return [indices[name] for name in expected_names]
    missing = [name for name in expected.names if normalize_name(name) not in indices]
    if not missing:
        raise UserError(
            f"{grid.name} cannot be matched to the training columns, because a column name is "
            "repeated. Make the names distinct."
        )
    is_numbered = [is_counter_names(list(filter(None, group))) for group in (names, expected_names)]
    if all(is_numbered) or (any(is_numbered) and not any(indices)):  # column numbers are not names
        return None
    raise UserError(
        f"{grid.name} lacks {len(missing)} of the training columns: "
        f"{', '.join(map(repr, missing[:5]))}. Columns are matched by name."
    )


def _find_column(
    grid: Grid, names: Sequence[str], options: ColumnOptions, field: str, column: int | str
) -> int:
    """Return the index of `column`, which is a value of the field `field`."""
    setting = f"{options.format_field(field)}={column}"
    if isinstance(column, int):
        count = len(names)
        while count - 1 in grid.padding:
            count -= 1
        if not -count <= column < count:
            raise UserError(
                f"{setting} is out of range: {grid.name} has {format_count(count, 'column')}; "
                f"expected an index from {-count} to {count - 1}."
            )
        return column % count
    if not grid.header:
        raise UserError(
            f"{setting}: {grid.name} has no header. Give an index, or set "
            f"{options.format_field('header')}=true."
        )
    matches = [index for index, name in enumerate(names) if name == normalize_name(column)]
    if not matches:
        suggestion = format_suggestion(column, [name.strip() for name in grid.header])
        raise UserError(f"{setting}: {grid.name} has no such column. {suggestion}")
    if len(matches) > 1:
        raise UserError(f"{setting}: {grid.name} has that name at {matches}. Give one index.")
    return matches[0]


def _infer_label_column(
    grid: Grid, names: Sequence[str], options: ColumnOptions, excluded: set[int]
) -> int | None:
    """Return the column named label, class or target, or None. Raise `UserError` if several are."""
    matches = [i for i, name in enumerate(names) if name in _LABEL_NAMES and i not in excluded]
    if len(matches) > 1:
        raise UserError(
            f"{grid.name}: the labels could be {' or '.join(map(grid.format_column, matches))}. "
            f"Set {options.format_field('label_column')} to one of them, or to false."
        )
    return matches[0] if matches else None


def _strip_padding(grid: Grid, indices: Sequence[int]) -> list[int]:
    """Remove the blank columns that a spreadsheet adds on either side of a table."""
    filled = [index for index in range(grid.values.shape[1]) if index not in grid.padding]
    return [index for index in indices if filled and filled[0] <= index <= filled[-1]]


def _find_text_columns(grid: Grid, names: Sequence[str], indices: Sequence[int]) -> set[int]:
    """Return the named columns of only text. One with two values may be bits, so is not listed."""
    if not grid.header:
        return set()
    has_only_text = np.isinf(grid.values).any(axis=0) & ~np.isfinite(grid.values).any(axis=0)
    columns = [index for index in indices if names[index] and has_only_text[index]]
    return {
        index
        for index, cells in zip(columns, grid.read_cells(columns).T if columns else (), strict=True)
        if len({normalize_name(str(cell)) for cell in cells[np.isinf(grid.values[:, index])]}) != 2
    }


def _infer_index_columns(
    grid: Grid,
    names: Sequence[str],
    options: ColumnOptions,
    indices: Sequence[int],
    expected_width: int | None,
) -> set[int]:
    """Return those of the columns `indices` that identify the rows."""

    def has_only_bits(index: int) -> bool:
        column = grid.values[:, index]
        return bool(((column == 0) | (column == 1) | np.isnan(column)).all())

    level_count = len(grid.raw_table.index_names) if grid.raw_table else 0
    index_columns = {
        index
        for index in indices
        if index < level_count
        or (_IDENTIFIER_NAME.fullmatch(names[index]) and not has_only_bits(index))
    }
    remaining = [index for index in indices if index not in index_columns]
    while len(remaining) > 1:
        first, others = remaining[0], remaining[1:]
        name, column = names[first], grid.values[:, first]
        is_unnamed = not name or _PANDAS_INDEX_NAME.fullmatch(name)
        if grid.header and (is_unnamed or _INDEX_NAME.fullmatch(name)):
            is_index = not has_only_bits(first) or bool(is_unnamed and names[others[0]])
        elif len(remaining) != expected_width and len(column) > 2 and is_counter(column):
            is_index = True
            has_own_name = bool(name) and not is_name_series([name, names[others[0]]])
            is_certain = has_own_name or len(others) == expected_width
            if not is_certain and not is_certain_counter(len(column), grid.values[:, others]):
                field = options.format_field("index_column")
                raise UserError(
                    f"{grid.name}: the column at index {first} is ambiguous: it counts the rows, "
                    f"and could also be data. Set {field}={first} or {field}=false."
                )
        else:
            is_index = False
        if not is_index:
            break
        index_columns.add(remaining.pop(0))
    return index_columns
