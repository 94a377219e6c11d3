"""Opening a table in the format that its suffix names."""

import io
import json
import re
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Any
lazy import zipfile

lazy import pandas as pd
lazy import pyarrow as pa  # type: ignore[import-untyped]
lazy from pyarrow import parquet
lazy from python_calamine import SheetVisibleEnum
lazy from xlsxwriter.utility import xl_cell_to_rowcol  # type: ignore[import-untyped]

from laminae import UserError
from laminae_plugins.worlds.tables.content import (
    convert_parser_errors,
    convert_to_utf8,
    open_archive,
    require_size,
)
from laminae_plugins.worlds.tables.delimited import DelimitedTable
from laminae_plugins.worlds.tables.header import is_counter_names
from laminae_plugins.worlds.tables.raw_table import RawTable

PARQUET_SUFFIXES = (".parquet", ".pq")
JSON_LINES_SUFFIXES = (".jsonl", ".ndjson")

# What a cell or a line counts for in the size limit, whatever its size in the file.
_BYTES_PER_CELL = 2
_BYTES_PER_WORKSHEET_CELL = 8
_BYTES_PER_LINE = 16


def open_raw_table(
    path: Path, content: bytes, suffix: str, max_bytes: int, expected_names: Sequence[str] = ()
) -> RawTable:
    """Return the rows of a table.

    Args:
        path: The file, for messages.
        content: Its decompressed bytes.
        suffix: The suffix of its format. An unknown one means delimited text.
        max_bytes: The limit on the table's expanded size.
        expected_names: Known column names, which tell the rows of JSON from its columns.

    Raises:
        UserError: The table is malformed or too large.
    """
    if suffix in PARQUET_SUFFIXES:
        with convert_parser_errors(path, "Parquet"):
            return _open_parquet(path, content, max_bytes)
    if suffix in (".xlsx", ".xlsm"):
        with convert_parser_errors(path, "an Excel workbook"):
            return _open_workbook(path, content, max_bytes)
    content = convert_to_utf8(path, content)
    require_size(path, max(map(content.count, b"\r\n")) * _BYTES_PER_LINE, max_bytes)
    if suffix != ".json" and suffix not in JSON_LINES_SUFFIXES:
        return DelimitedTable(path, content)
    # pandas.read_json rounds a column of large integers that has a null, and pads short rows.
    records = []
    for number, line in enumerate(content.splitlines() if suffix != ".json" else (), 1):
        with convert_parser_errors(f"{path}, line {number}", "JSON"):
            records += [json.loads(line)] if line.strip() else []
    with convert_parser_errors(path, "JSON"):
        data = json.loads(content) if suffix == ".json" else records
        return _open_json(path, data, max_bytes, expected_names)


def _create_named_table(path: Path, frame: pd.DataFrame) -> RawTable:
    """Return the rows of a frame with column names. Any index but the default comes first."""
    index, index_names = frame.index, {}
    if index.name or any(str(label) != str(row) for row, label in enumerate(index)):
        for name in index.names:
            heading = str(name or "index")
            while heading in frame.columns or heading in index_names:
                heading += "_"
            index_names[heading] = name
        frame = pd.concat([index.to_frame(index=False), frame.reset_index(drop=True)], axis=1)
    raw_table = RawTable(path, frame)
    raw_table.header = [*index_names, *map(str, frame.columns[len(index_names) :])]
    raw_table.index_names, raw_table.dtypes = frozendict(index_names), frame.dtypes.tolist()
    return raw_table


def _open_parquet(path: Path, content: bytes, max_bytes: int) -> RawTable:
    """Return the rows of a Parquet file, checking its expanded size before and while reading."""
    file = parquet.ParquetFile(io.BytesIO(content))
    groups = [file.metadata.row_group(index) for index in range(file.num_row_groups)]
    chunks = [group.column(index) for group in groups for index in range(group.num_columns)]
    require_size(path, sum(chunk.num_values for chunk in chunks) * _BYTES_PER_CELL, max_bytes)
    text_bytes = sum(c.total_uncompressed_size for c in chunks if "BYTE_ARRAY" in c.physical_type)
    require_size(path, text_bytes, max_bytes)
    batches, byte_count = [], 0  # with dictionary encoding, every row may repeat all of that text
    for batch in file.iter_batches(min(1024, max_bytes // max(text_bytes, 1)), use_threads=False):
        batches.append(batch)
        byte_count += batch.nbytes
        require_size(path, byte_count, max_bytes)
    # Only the dtypes that pandas stored are NumPy's, in which a null turns integers into floats.
    has_dtypes = bool(file.schema_arrow.pandas_metadata)
    table = replace_unparsable_dtypes(pa.Table.from_batches(batches, file.schema_arrow))
    frame = table.to_pandas(
        types_mapper=lambda t: (
            pd.ArrowDtype(t) if pa.types.is_nested(t) or not has_dtypes else None
        ),
        integer_object_nulls=True,
        use_threads=False,
    )
    return _create_named_table(path, frame)


def replace_unparsable_dtypes(table: pa.Table) -> pa.Table:
    """Return `table` with "object" for each dtype in its pandas metadata that pandas cannot parse.

    pandas stores the name of any `ArrowDtype`, but fails to read a file in which that name has
    parameters, as for a dictionary, a decimal or a list. The Arrow types stay as they are.
    """
    if not (metadata := table.schema.pandas_metadata):
        return table
    for column in metadata["columns"]:
        try:
            pd.api.types.pandas_dtype(column["numpy_type"])
        except TypeError, ValueError, NotImplementedError:
            column["numpy_type"] = "object"
    return table.replace_schema_metadata({"pandas": json.dumps(metadata)})


def _open_workbook(path: Path, content: bytes, max_bytes: int) -> RawTable:
    """Return the first visible worksheet that has any rows."""
    require_size(path, _compute_workbook_size(open_archive(path, content, max_bytes)), max_bytes)
    with pd.ExcelFile(io.BytesIO(content), engine="calamine") as file:
        workbook: Any = file.book
        for item in workbook.sheets_metadata:
            if item.visible == SheetVisibleEnum.Visible and item.name in file.sheet_names:
                frame = pd.read_excel(file, item.name, header=None, dtype=object, na_filter=False)
                if not frame.empty:
                    raw_table, count = RawTable(path, frame), len(workbook.sheet_names)
                    raw_table.notes = [f"sheet {item.name!r} of {count}"] if count > 1 else []
                    return raw_table
    return RawTable(path, pd.DataFrame())


def _compute_workbook_size(archive: zipfile.ZipFile) -> int:
    """Return the expanded size of the largest worksheet, in bytes.

    The parser allocates the whole rectangle up to the last cell, and copies shared strings.
    """
    names, string_sizes, sizes = archive.namelist(), {}, [0]
    for name in names:
        if name.lower().endswith("sharedstrings.xml"):
            string_sizes = dict(enumerate(map(len, re.split(rb"</[\w:]*si>", archive.read(name)))))
    for xml in (archive.read(name) for name in names if "worksheets/" in name):
        # A cell that only has a style is an empty element, which the parser skips.
        cells = re.findall(rb"""\sr=["']([A-Z]+)(\d+)["'][^>]*(?<!/)>""", xml)
        row_count = max((int(row) for _, row in cells), default=0)
        letters = max({x for x, _ in cells}, key=lambda x: (len(x), x), default=b"A")
        column_count = xl_cell_to_rowcol(f"{letters.decode()}1")[1] + 1
        indices = re.findall(rb"""t=["']s["'][^>]*>\s*<[\w:]*v>(\d+)""", xml)
        text_bytes = sum(string_sizes.get(int(index), 0) for index in indices)
        sizes.append(row_count * column_count * _BYTES_PER_WORKSHEET_CELL + text_bytes)
    return max(sizes)


def _open_json(path: Path, data: Any, max_bytes: int, expected_names: Sequence[str]) -> RawTable:
    """Return the rows of a list of rows or records, or of any layout of `DataFrame.to_json`."""
    wrapper = {}
    if isinstance(data, dict) and "data" in data and data.keys() & {"columns", "schema"}:
        wrapper, data = data, data["data"]  # the layouts "split" and "table"
    items = list(data.values()) if isinstance(data, dict) else data
    if not isinstance(items, list) or {type(item) for item in items} not in ({list}, {dict}, set()):
        raise UserError(
            f"{path} is not a table; expected a list of rows or records, or a mapping of columns."
        )
    keys = {key for item in items if isinstance(item, dict) for key in item}
    width = max([len(keys), *map(len, items)])
    require_size(path, width * len(items) * _BYTES_PER_CELL, max_bytes)
    if isinstance(data, dict) and keys and _is_keyed_by_row(path, data, keys, expected_names):
        return _create_named_table(path, pd.DataFrame(items, list(data), dtype=object))
    header = wrapper.get("columns")
    if isinstance(data, list) and not keys:
        widths = list(map(len, data))
        if not header:
            return RawTable(path, pd.DataFrame(data, dtype=object), widths)
        for position, width in enumerate(widths, 1):
            if width != len(header):
                raise UserError(f"{path}, row {position}: {width} values; expected {len(header)}.")
    index = wrapper.get("index") or None
    if index and isinstance(index[0], list):
        index = pd.MultiIndex.from_tuples(map(tuple, index))
    frame = pd.DataFrame(data, index, header, dtype=object)
    primary_key = wrapper.get("schema", {}).get("primaryKey")
    return _create_named_table(path, frame.set_index(primary_key) if primary_key else frame)


def _is_keyed_by_row(
    path: Path, outer: Collection[str], inner: Collection[str], expected_names: Sequence[str]
) -> bool:
    """Return whether the `outer` keys of nested JSON objects are rows, and the `inner` columns.

    Raises:
        UserError: Neither `expected_names` nor row numbers distinguish the two.
    """
    is_outer_numeric, is_inner_numeric = (all(map(str.isdecimal, keys)) for keys in (outer, inner))
    if is_outer_numeric == is_inner_numeric or not is_counter_names(expected_names):
        names, *key_sets = (
            {key.strip().casefold() for key in keys} for keys in (expected_names, outer, inner)
        )
        outer_overlap, inner_overlap = (len(names & keys) / len(names | keys) for keys in key_sets)
        if outer_overlap != inner_overlap:
            return inner_overlap > outer_overlap
    if is_outer_numeric == is_inner_numeric:
        raise UserError(
            f"{path} is ambiguous: its outer keys, such as {next(iter(outer))!r:.40}, could be "
            'rows or columns. Save it with to_json(orient="split") or orient="records".'
        )
    return is_outer_numeric
