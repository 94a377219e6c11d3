"""Delimited text.

`pandas.read_csv` pads a short row with missing cells, and reports no line numbers. The `csv`
module therefore first finds the lines and the number of cells of each row.
"""

import collections
import csv
import io
import itertools
import re
from collections.abc import Iterator
from pathlib import Path

import numpy as np
lazy import pandas as pd

from laminae import Array, UserError
from laminae_plugins.worlds.tables.content import convert_parser_errors
from laminae_plugins.worlds.tables.raw_table import ALL_COLUMNS, MAX_WIDTH, RawTable

_SEPARATORS = "\t;|,"  # the comma is last, since it may be a decimal separator
_SAMPLE_LINE_COUNT = 200
_MAX_LINE_BYTES = 64 * MAX_WIDTH
_CHUNK_CELLS = 2**16


class DelimitedTable(RawTable):
    """The rows of the UTF-8 text `content`, without blank lines and comments."""

    unit = "line"
    separator: str

    def __init__(self, path: Path, content: bytes) -> None:
        self.path, self._content = path, content
        self._offsets = self._find_line_offsets()
        if np.diff(self._offsets).max(initial=0) > _MAX_LINE_BYTES:
            raise UserError(f"{path}: a line exceeds the limit of {_MAX_LINE_BYTES:,} characters.")
        lines: Iterator[str] = itertools.filterfalse(_is_blank_or_comment, self._iter_lines())
        self.separator = _detect_separator(list(itertools.islice(lines, _SAMPLE_LINE_COUNT)))
        if self.separator == " ":  # a line such as 0110 has one cell for each digit
            lines = map(str.strip, self._iter_lines())
            self._content = "\n".join(x if x.strip("01") else " ".join(x) for x in lines).encode()
            self._offsets = self._find_line_offsets()
        # Spaces after a separator are part of a cell, unless they align columns or precede a quote.
        self._skips_spaces = self.separator == " " or _has_space_before_quote(
            content, self.separator
        )
        rows = np.fromiter(self._measure_rows(), np.dtype((np.int32, 5))).T
        self.positions, self._last_lines, self.widths, self.filled_widths = rows[:4]
        self.is_commented = rows[4].astype(bool)

    def iter_cells(self, rows: Array, columns: Array | slice = ALL_COLUMNS) -> Iterator[Array]:
        for widths, texts in self._iter_chunks(rows):
            for start, stop in itertools.pairwise([0, *widths.cumsum().tolist()]):
                yield texts[start:stop][columns]

    def read_numbers(self, rows: Array, width: int) -> Array:
        values, start = np.empty((len(rows), width), np.float32), 0
        for widths, texts in self._iter_chunks(rows):
            indices = (widths.cumsum() - widths)[:, None] + np.arange(width)
            values[start : start + len(widths)] = self._parse_numbers(texts)[indices]
            start += len(widths)
        return values

    def _iter_lines(self) -> Iterator[str]:
        return io.TextIOWrapper(io.BytesIO(self._content), "utf-8", newline="")

    def _find_line_offsets(self) -> Array:
        """Return the byte offset of each line, followed by the size of the content."""
        sizes = map(len, map(str.encode, self._iter_lines()))
        return np.fromiter(itertools.accumulate(sizes, initial=0), np.int64)

    def _measure_rows(self) -> Iterator[tuple[int, int, int, int, bool]]:
        """Yield each row's first line, last line, width, filled width and `is_commented`."""
        lines = itertools.chain(self._iter_lines(), ["\n"])  # an open quote then spans two lines
        reader = csv.reader(lines, delimiter=self.separator, skipinitialspace=self._skips_spaces)
        first_line, max_width = 1, 2
        try:
            for cells in reader:
                width = filled_width = len(cells)
                if reader.line_num > first_line:
                    self._validate_quotes(cells, first_line, reader.line_num, max_width)
                elif width > max_width:
                    max_width = width
                while filled_width and not cells[filled_width - 1].strip():
                    filled_width -= 1
                is_plain_text = width < 2 or self.separator == " "  # else "# 2 pencil" is data
                if not is_plain_text or not _is_blank_or_comment(" ".join(cells[:2])):
                    yield first_line, reader.line_num, width, filled_width, cells[0][:2] == "# "
                first_line = reader.line_num + 1
        except csv.Error as error:
            raise UserError(f"{self.path}, line {first_line}: {error}.") from None

    def _validate_quotes(
        self, cells: list[str], first_line: int, last_line: int, width: int
    ) -> None:
        """Refuse a multi-line cell that is not closed, or that joins rows of `width` cells."""
        start, stop = self._offsets.take([first_line - 1, last_line], mode="clip")
        text = self._content[start:stop].decode()
        lines = text.splitlines()
        # Two stray quotes in one column, such as ditto marks, join their rows.
        is_invalid = self._count_cells(lines[0]) == self._count_cells(lines[-1]) == len(cells) > 1
        for cell in cells:
            if "\n" in cell or "\r" in cell:
                is_closed = '"' + cell.replace('"', '""') + '"' in text
                if not is_closed or width in map(self._count_cells, cell.splitlines()[1:]):
                    is_invalid = True
        if is_invalid:
            raise UserError(f"{self.path}, line {first_line}: a quote is not closed on this line.")

    def _count_cells(self, line: str) -> int:
        """Count the cells of `line`, ignoring quotes and, as in prose, a comma before a space."""
        if self.separator == " ":
            return len(line.split())
        if not self._skips_spaces:
            line = line.replace(f"{self.separator} ", "")
        return line.count(self.separator) + 1

    def _iter_chunks(self, rows: Array) -> Iterator[tuple[Array, Array]]:
        """Yield the widths of some of `rows` at a time, and all their cells in one sequence.

        The cells are read as one column, because pandas has a large fixed cost for each column.
        """
        chunk_ids = self.widths[rows].cumsum() // _CHUNK_CELLS
        separator = self.separator.encode()
        for chunk in np.split(rows, np.flatnonzero(np.diff(chunk_ids)) + 1) if len(rows) else ():
            spans = self._offsets[[self.positions[chunk] - 1, self._last_lines[chunk]],].tolist()
            text = b"".join(
                self._content[a:b].rstrip(b"\r\n") + separator for a, b in zip(*spans, strict=True)
            )
            with convert_parser_errors(self.path, "delimited text"):
                column = pd.read_csv(
                    io.BytesIO(text),
                    sep="\0",  # which the text does not contain
                    lineterminator=self.separator,
                    skipinitialspace=self._skips_spaces,
                    skip_blank_lines=self.separator == " ",
                    names=[0],
                    dtype=object,  # "category" would read 007 as 7
                    na_filter=False,
                    low_memory=False,
                )[0]
                if len(column) != (cell_count := self.widths[chunk].sum()):
                    raise ValueError(f"found {len(column)} cells; expected {cell_count}")
            yield self.widths[chunk], column.to_numpy()


def _is_blank_or_comment(text: str) -> bool:
    return not text.strip() or f"{text} ".startswith("# ")


def _has_space_before_quote(content: bytes, separator: str) -> bool:
    """Return whether a separator outside quoted cells is followed by a space and a quote."""
    marker = f'{separator} "'.encode()
    quoted_cell = rf'(?<![^{separator}\r\n])(?:"[^"]*+")++'.encode()
    return marker in content and marker in re.sub(quoted_cell, b"", content)


def _detect_separator(lines: list[str]) -> str:
    """Return the separator that gives the most `lines` one width, or else a space.

    Unlike `csv.Sniffer`, which pandas uses, this is not misled by a title or by decimal commas.
    """
    scores = {}
    for separator in _SEPARATORS:
        try:
            widths = [len(cells) for cells in csv.reader(lines, delimiter=separator)]
        except csv.Error:  # with the wrong separator, a wide row is one oversized cell
            widths = [line.count(separator) + 1 for line in lines]
        counts = collections.Counter(width for width in widths if width > 1)
        if 2 * counts.total() > len(widths):
            scores[separator] = max(counts.values())
    return max(scores, key=scores.__getitem__, default=" ")
