"""The text and the numeric value of one cell."""

import json
import math
import re
from datetime import datetime
from typing import Any

import numpy as np

type Cell = Any
"""A str in delimited text. Other formats also have numbers, booleans, dates, lists and None."""

NON_NUMERIC = math.inf
"""The value of a cell that is neither a finite number nor missing. A missing cell is NaN."""

THOUSANDS_PATTERN = re.compile(r"\s*[+-]?[1-9]\d{0,2},\d{3}\s*")
"""A number whose comma could be a thousands separator or a decimal separator."""

BIT_TOKENS = {"true": 1.0, "false": 0.0, "yes": 1.0, "no": 0.0}
_TOKEN_VALUES = BIT_TOKENS | dict.fromkeys(
    ("", "na", "n/a", "#n/a", "<na>", "null", "none", "?"), math.nan
)


def format_count(count: int, noun: str) -> str:
    """Return `count` followed by `noun`, in the plural unless `count` is 1."""
    return f"{count:,} {noun}" if count == 1 else f"{count:,} {noun}s"


def format_cell(cell: Cell) -> str:
    """Return the text of `cell`, which is empty for None and NaN."""
    if isinstance(cell, str):
        return cell
    if cell is None or (isinstance(cell, float) and math.isnan(cell)):
        return ""
    if isinstance(cell, list | dict | np.ndarray):
        return json.dumps(cell, ensure_ascii=False, default=convert_to_json)
    if type(cell) is datetime:  # pandas reads a worksheet's date as midnight
        return str(cell).removesuffix(" 00:00:00")
    return str(cell)


def convert_to_json(cell: Cell) -> object:
    """Return a list or text in place of a `cell` that JSON has no type for."""
    return cell.tolist() if isinstance(cell, np.ndarray) else format_cell(cell)


def parse_number(cell: Cell) -> float:
    """Return the value of `cell`: NaN if it is missing, and `NON_NUMERIC` if it is other text."""
    text = format_cell(cell).strip().casefold()
    if text in _TOKEN_VALUES:
        return _TOKEN_VALUES[text]
    try:
        value = NON_NUMERIC if "_" in text else float(text.replace(",", "."))
    except ValueError:
        return NON_NUMERIC
    return NON_NUMERIC if math.isinf(value) else value
