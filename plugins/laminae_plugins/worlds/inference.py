"""Applying a saved generative layer to tables: the code of sample, score, encode and impute."""

import functools
import logging
from argparse import Namespace
from collections.abc import Sequence
from typing import Any

import numpy as np

import laminae
from laminae import MISSING_BIT, Array, GenerativeLayer, Seed, UserError
from laminae_plugins.worlds.tables.binarization import Binarization
from laminae_plugins.worlds.tables.cells import Cell, parse_number
from laminae_plugins.worlds.tables.columns import TableConfig, validate_excluded_columns
from laminae_plugins.worlds.tables.numeric import NumericTable, read_tables
from laminae_plugins.worlds.tables.output import Column, TableWriter
from laminae_plugins.worlds.tables.schema import TableSchema

logger = logging.getLogger("laminae")

_MAX_SAMPLED_CELLS = 10**8
_BIT_SPELLINGS = [
    (convert(zero), convert(one))
    for zero, one in (("no", "yes"), ("false", "true"))
    for convert in (str.lower, str.title, str.upper)
]


def write_samples(options: Namespace) -> int:
    """Run ``laminae sample``, and return its exit status."""
    layer = _load_layer(options)
    writer = TableWriter(options.output, [options.layer])
    if options.count * layer.width > _MAX_SAMPLED_CELLS:
        raise UserError(
            f"--count={options.count} is too large; expected at most "
            f"{_MAX_SAMPLED_CELLS // layer.width:,} patterns of {layer.width} bits."
        )
    names = TableSchema.from_layer(layer, layer.width).layout.names
    patterns = layer.draw_samples(options.count, Seed(options.seed).child("sample").generator())
    columns = _to_columns(names or _create_numbered_names("x", layer.width), patterns)
    writer.write(columns, has_header=names is not None)
    return 0


def write_scores(options: Namespace) -> int:
    """Run ``laminae score``, and return its exit status."""
    layer = _load_layer(options)
    table = _InputTable(layer, options)
    if not layer.accepts_missing:
        table.require_complete(f"{layer.label} does not score incomplete rows")
    table.require_unused_names(["log_probability"])
    result = layer.log_probability(table.patterns, options.samples, allow_missing=True)
    method = f"{result.method}, {result.samples:,} samples" if result.samples else result.method
    logger.info("Mean log_probability: %.5g nats (%s).", result.values.mean(), method)
    table.write_appended([Column("log_probability", result.values.tolist())], keep_data=True)
    return 0


def write_representations(options: Namespace) -> int:
    """Run ``laminae encode``, and return its exit status."""
    layer = _load_layer(options)
    table = _InputTable(layer, options)
    table.require_complete("Fill it with laminae impute first")
    features = layer.represent(table.patterns)
    names = _create_numbered_names("code_", features.shape[1])
    table.require_unused_names(names, keep_data=False)
    table.write_appended(_to_columns(names, features), keep_data=False)
    return 0


def write_imputations(options: Namespace) -> int:
    """Run ``laminae impute``, and return its exit status."""
    layer = _load_layer(options)
    table = _InputTable(layer, options, keep_empty_rows=True)
    table.write_replaced(layer.impute(table.patterns, options.probabilities, options.samples))
    return 0


def _load_layer(options: Namespace) -> GenerativeLayer[Any]:
    """Load the command's generative layer, and derive its seed from --seed."""
    layer = laminae.load(options.layer)
    if not isinstance(layer, GenerativeLayer):
        raise UserError(
            f"{options.layer} holds {layer.label}, which does not model binary patterns; expected "
            "a generative layer."
        )
    if options.seed:  # with the default, results equal those of the Python API
        layer.seed = layer.seed.child("command", options.seed)
    return layer


class _InputTable:
    """The table of a command, as the patterns of a layer and as columns to copy to the output.

    Attributes:
        patterns: uint8 (rows, width) in the layer's column order, masked where a cell is missing.
    """

    def __init__(
        self, layer: GenerativeLayer[Any], options: Namespace, keep_empty_rows: bool = False
    ) -> None:
        if not options.table.is_file():
            raise UserError(f"{options.table}: no such file.")
        self._writer = TableWriter(options.output, [options.layer, options.table])
        self._schema = TableSchema.from_layer(layer, layer.width)
        self._table = table = self._read_table(options, keep_empty_rows)
        self._index_names = (
            table.grid.raw_table.index_names if table.grid.raw_table else frozendict()
        )
        self.require_complete = table.require_complete
        binarization = self._select_binarization(layer, options.values)
        bits = binarization.apply_by_row(table.values, Seed(options.seed).child("binarization"))
        self.patterns = np.ma.masked_equal(bits, MISSING_BIT) if table.missing_count else bits

    def _read_table(self, options: Namespace, keep_empty_rows: bool) -> NumericTable:
        """Read the command's table, matched to the training columns, and log its summary."""
        config = TableConfig.parse({name: vars(options)[name] for name in TableConfig.model_fields})
        column_options = config.get_column_options("")._replace(keep_empty_rows=keep_empty_rows)
        tables = read_tables(options.table, column_options, self._schema.layout)
        if len(tables) > 1:
            raise UserError(
                f"{options.table} contains the splits {', '.join(tables)}; expected one array."
            )
        table = tables["train"]
        validate_excluded_columns(table.grid, column_options, table.layout)
        logger.info("%s", table.format_summary())
        return table

    def _select_binarization(self, layer: GenerativeLayer[Any], values: str | None) -> Binarization:
        """Return the rule that `values`, the option --values, selects, and validate the table.

        The table's content never selects the rule, since a row's result would then depend on the
        other rows.
        """
        table, binarization = self._table, self._schema.binarization
        if values == "bits":
            Binarization().validate(table, "For grey values, omit --values=bits")
            return Binarization()
        if values is None:
            binarization.require_unambiguous(table, "--values")
        binarization.validate(table, f"{layer.label} was not trained on such values")
        return binarization

    def require_unused_names(self, names: Sequence[str], keep_data: bool = True) -> None:
        """Raise `UserError` if a column that is copied to the output has one of `names`."""
        excluded = set[int]() if keep_data else set(self._table.layout.indices)
        for index, name in enumerate(self._table.grid.header or ()):
            if index not in excluded and name.strip() in names:
                raise UserError(
                    f"{self._table.name} already has a column {name!r}, which this command adds. "
                    "Rename or remove it."
                )

    def write_appended(self, results: Sequence[Column], keep_data: bool) -> None:
        """Write the input's columns, with or without the data columns, followed by `results`."""
        if self._writer.suffix == ".npy":
            self._write_array(results)
            return
        columns, data_indices = self._read_columns(), set(self._table.layout.indices)
        if not keep_data:
            columns = [item for index, item in enumerate(columns) if index not in data_indices]
        elif not self._writer.is_delimited:
            for index in data_indices:
                columns[index] = _convert_text_to_numbers(columns[index])
        self._writer.write([*columns, *results], index_names=self._index_names)

    def write_replaced(self, values: Array) -> None:
        """Write the input's columns, with `values`, of shape (rows, width), in the data columns."""
        if self._writer.suffix == ".npy":
            self._write_array(_to_columns([""] * values.shape[1], values))
            return
        columns = self._read_columns()
        for index, column_values in zip(self._table.layout.indices, values.T, strict=True):
            cells = column_values.tolist()
            if values.dtype == np.uint8:
                spelling = _find_bit_spelling(columns[index].cells)
                cells = [spelling[bit] for bit in cells]
            columns[index] = Column(columns[index].name, cells)
        self._writer.write(columns, self._table.grid.header is not None, self._index_names)

    def _write_array(self, columns: Sequence[Column]) -> None:
        """Write `columns` to a .npy file, with a warning if the input has columns that it omits."""
        if self._table.layout.column_count > self._table.width:
            logger.warning("A .npy file holds only the results, without the columns set aside.")
        self._writer.write(columns)

    def _read_columns(self) -> list[Column]:
        """Return all columns of the input, with their cells as they are in the file."""
        grid, layout = self._table.grid, self._table.layout
        names = list(grid.header or _create_numbered_names("x", layout.column_count))
        if not grid.header and self._schema.layout.names:
            for index, name in zip(layout.indices, self._schema.layout.names, strict=True):
                names[index] = name
        dtypes = (grid.raw_table and grid.raw_table.dtypes) or [object] * len(names)
        cells = grid.read_cells(range(len(names))).T.tolist()
        return list(map(Column, names, cells, dtypes, strict=True))


def _create_numbered_names(prefix: str, count: int) -> list[str]:
    return [f"{prefix}{index}" for index in range(count)]


def _to_columns(names: Sequence[str], values: Array) -> list[Column]:
    """Split `values`, of shape (rows, len(names)), into named columns."""
    return list(map(Column, names, values.T.tolist(), strict=True))


def _convert_text_to_numbers(column: Column) -> Column:
    """Convert a data column for a format with types, unless it has no text."""
    if not any(isinstance(cell, str) for cell in column.cells):
        return column
    values = map(functools.cache(parse_number), column.cells)
    cells = [None if np.isnan(x) else int(x) if x.is_integer() else x for x in values]
    return Column(column.name, cells)


def _find_bit_spelling(cells: Sequence[Cell]) -> tuple[Cell, Cell]:
    """Return how `cells` spell 0 and 1: as booleans, as text, or else as integers."""
    for cell in cells:
        if isinstance(cell, bool):
            return False, True
        for spelling in _BIT_SPELLINGS:
            if cell in spelling:
                return spelling
        if not np.isnan(parse_number(cell)):
            break
    return 0, 1
