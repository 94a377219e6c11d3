"""Finding where the data of a numeric table starts, below any titles and header."""

import functools
import itertools
import re
import statistics
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from laminae import Array
from laminae_plugins.worlds.tables.cells import BIT_TOKENS, NON_NUMERIC, parse_number

type Rows = Sequence[Sequence[str]]

SAMPLE_ROW_COUNT = 100
_MIN_CERTAIN_COUNTER_LENGTH = 16
_TYPE_NAME = re.compile(r"bits?|binary|bool(ean)?|u?int(eger|\d*)|float\d*|num(ber|eric)|0/1")
_PLACEHOLDER = re.compile(r"[yntf]|\W*")  # an abbreviated bit, or a mark for a missing cell


class Preamble(NamedTuple):
    """The rows above the data.

    Attributes:
        row_count: The number of title and header rows.
        header_index: The index of the row that may name the columns, or None.
        is_counter: Whether that row only numbers the columns, so that it could be grey values.
        ambiguous_index: The index of a row that could be a header or data, or None.
    """

    row_count: int
    header_index: int | None = None
    is_counter: bool = False
    ambiguous_index: int | None = None


def find_preamble(sample: Rows, has_header: bool | None) -> Preamble:
    """Find the titles and the header. The last rows of `sample` show what data looks like.

    Args:
        sample: The first non-empty rows of a file, up to `SAMPLE_ROW_COUNT`.
        has_header: Whether there is a header, or None to infer it.
    """
    normalize = functools.cache(lambda cell: cell.strip().casefold())
    rows = [list(map(normalize, cells)) for cells in sample]
    last_rows = rows[len(rows) // 2 :][-5:]
    width = statistics.mode(map(len, reversed(last_rows)))
    body = np.array([_parse_numbers(cells) for cells in last_rows if len(cells) == width])
    if (has_numbers := np.isfinite(body).any(axis=1)).any():
        body = body[has_numbers]  # in a short file, the last rows include the header
    filled_count = (~np.isnan(body)).any(axis=0).sum()
    is_text_column = (body == NON_NUMERIC).any(axis=0)
    if is_text_column.all():
        is_text_column[:] = False

    preamble = Preamble(0)
    for index, cells in enumerate(rows):
        values, is_filled = _parse_numbers(cells), np.array(list(map(bool, cells)))
        is_text, has_width = values == NON_NUMERIC, len(cells) == width
        # R writes no name for its index column, and a spreadsheet pads a title with blank cells.
        could_be_header = len(cells) >= width - 1 and 2 * is_filled.sum() > filled_count
        if has_header and could_be_header and (len(cells) >= width or is_text.all()):
            return Preamble(index + 1, index)
        is_title = is_text[is_filled.argmax()] and not (has_width and could_be_header)
        if has_width:
            is_text, is_filled = is_text & ~is_text_column, is_filled & ~is_text_column
        if has_header is not None:
            if not has_header and not (is_title and is_text.any()):
                break
            preamble = Preamble(index + 1)
            continue
        tokens = list(itertools.compress(cells, is_filled))
        has_only_placeholders = has_width and all(map(_PLACEHOLDER.fullmatch, tokens))
        header = () if preamble.header_index is None else sample[preamble.header_index]
        is_annotation = _is_annotation(sample[index], header)
        is_mostly_text = is_text.any() and (is_title or 2 * is_text.sum() >= is_filled.sum())
        if has_width and len(header) == width:
            # Below a header, a row with text and gaps is data. Only other names replace it.
            is_mostly_text = could_be_header and 2 * is_text.sum() > filled_count
            is_mostly_text &= not np.isfinite(values).any()
            if has_only_placeholders or is_annotation:
                declares_types = _are_units(tokens) or any(map(_TYPE_NAME.fullmatch, tokens))
                is_mostly_text &= declares_types or not has_numbers.any()
            if not is_mostly_text:
                return _classify_numeric_row(rows, index) or preamble
        if is_mostly_text:
            has_bits = has_width and all(cells) and _has_only_bits(cells, rows[-1])
            if has_bits or (has_only_placeholders and could_be_header):
                return Preamble(index, ambiguous_index=index)
            is_header = could_be_header and not is_annotation
            preamble = Preamble(index + 1, index if is_header else preamble.header_index)
        elif is_filled.any():
            following = itertools.chain.from_iterable(rows[index + 1 :])
            has_token = index + 1 < len(rows) and BIT_TOKENS.keys() & tokens
            if has_token and BIT_TOKENS.keys().isdisjoint(following):
                return Preamble(index, ambiguous_index=index)  # such as no,yes above digits
            return _classify_numeric_row(rows, index) or preamble
    return preamble


def is_certain_counter(counter_length: int, other_values: Array) -> bool:
    """Return whether 0, 1, 2, ... in a row or column cannot be data like `other_values`.

    That is so if most of their columns are bits, or if a long counter exceeds them all.
    """
    maxima = np.fmax.reduce(other_values, axis=0, initial=0)
    maxima = maxima[maxima != NON_NUMERIC]
    if 2 * (maxima <= 1).sum() > len(maxima):
        return True
    is_long = counter_length >= _MIN_CERTAIN_COUNTER_LENGTH
    return is_long and counter_length - 1 > maxima.max(initial=0)


def is_counter(values: Array) -> bool:
    """Return whether `values` are consecutive integers from 0 or 1."""
    return len(values) > 0 and values[0] in (0, 1) and bool((values[1:] == values[:-1] + 1).all())


def is_counter_names(names: Sequence[str]) -> bool:
    """Return whether `names` are consecutive integers from 0 or 1."""
    return any(list(names) == [str(start + i) for i in range(len(names))] for start in (0, 1))


def is_name_series(names: Sequence[str]) -> bool:
    """Return whether `names` differ only in a number or a letter, as x1, x2 or a, b, c do."""
    return len({re.sub(r"\d+|\b\w\b", "#", name.strip()) for name in names}) == 1


def _parse_numbers(cells: Sequence[str]) -> Array:
    """Return the `parse_number` value of each of `cells`, as a float array."""
    return np.array(list(map(parse_number, cells)))


def _are_units(cells: Iterable[str]) -> bool:
    """Return whether every cell starts with a bracket, as in "(cm)" or "[s]"."""
    return all(cell.startswith(("(", "[")) for cell in cells)


def _is_annotation(cells: Sequence[str], header: Sequence[str]) -> bool:
    """Return whether `cells` could give units or types for the `header` above them."""
    texts, names = ({*map(str.strip, row)} - {""} for row in (cells, header))
    return len(cells) == len(header) and (len(texts) < len(names) or _are_units(texts))


def _has_only_bits(cells: Sequence[str], data_cells: Sequence[str]) -> bool:
    """Return whether `cells` has numbers, all at most 1. Yes and no count if the data has them."""
    names = () if {"yes", "no"} & {*data_cells} else ("yes", "no")
    values = _parse_numbers([cell for cell in cells if cell not in names])
    numbers = values[np.isfinite(values)]
    return bool(numbers.size and numbers.max() <= 1)


def _classify_numeric_row(rows: Rows, index: int) -> Preamble | None:
    """Return the preamble if row `index` numbers the columns, as pandas does by default."""
    cells, values = rows[index], _parse_numbers(rows[index])
    columns = np.flatnonzero(np.isfinite(values)).tolist()
    numbers = values[columns]
    if not is_counter(numbers) or not all(map(str.isdecimal, cells[columns[0] : columns[-1] + 1])):
        return None
    table = np.array([row for row in rows[index:] if len(row) == len(cells)], object)
    first_column = _parse_numbers(table[1:, 0].tolist())
    could_have_index = columns == list(range(1, len(cells))) and not cells[0]
    if numbers[-1] > 1:
        has_index = could_have_index and numbers[0] == 0 and not np.isnan(first_column).any()
        return Preamble(index + 1, index, is_counter=not has_index)
    if index and len(rows[index - 1]) == len(cells) and all(rows[index - 1]):
        return None  # a title may precede a header, but names do not
    if numbers.tolist() == [0, 1] and (np.delete(table, columns, axis=1) == "").all():
        return Preamble(index, ambiguous_index=index)
    if could_have_index and (first_column > 1).any():
        return Preamble(index + 1, index)
    if could_have_index and first_column.tolist() == [0, 1]:
        return Preamble(index, ambiguous_index=index)
    return None
