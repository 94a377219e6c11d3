"""Converting the grey values of a table to bits."""

import math
import zlib
from typing import Literal, NamedTuple

import numpy as np

from laminae import MISSING_BIT, Array, Seed, UserError
from laminae_plugins.worlds.tables.cells import format_count
from laminae_plugins.worlds.tables.numeric import NumericTable

_MIN_IMAGE_SIDE = 7


class Binarization(NamedTuple):
    """A rule that converts grey values to bits.

    Attributes:
        method: "threshold" gives 1 above `threshold`, and "sample" gives 1 with probability
            value / `white`. None requires bits.
        white: The largest grey value.
        threshold: In the units of the table.
    """

    method: Literal["threshold", "sample"] | None = None
    white: float = 1.0
    threshold: float = 0.5

    def require_unambiguous(self, table: NumericTable, option: str) -> None:
        """Refuse a table that could be bits, or grey values on another scale than in training.

        A table of bits is accepted if this rule leaves all of them unchanged.

        Args:
            table: A table other than the training table.
            option: The name under which the user declares that it holds "bits" or "grey".

        Raises:
            UserError: The table is ambiguous.
        """
        if self.method is None:
            return
        if table.is_binary_column.all():
            if self._changes_bits(table):
                raise UserError(
                    f"{table.name} is ambiguous: it holds only 0 and 1, but the training data has "
                    f"grey values up to {self.white:g}. Set {option}=bits if it is already binary, "
                    f"as the output of sample and impute is, or {option}=grey to binarize it."
                )
        elif 0 < table.maximum <= 1 <= self.threshold or table.positive_median > 2 * self.white:
            raise UserError(
                f"{table.name} has values up to {table.maximum:g}; expected bits, or the scale of "
                f"the training data, which is up to {self.white:g}. To binarize it as it is, set "
                f"{option}=grey."
            )

    def _changes_bits(self, table: NumericTable) -> bool:
        """Return whether this rule could change a cell of `table`, which holds only 0 and 1."""
        if self.method == "sample":
            changes_zero, changes_one = False, self.white != 1
        else:
            changes_zero, changes_one = self.threshold < 0, self.threshold >= 1
        has_zero, has_one = bool((table.values == 0).any()), table.maximum == 1
        return (changes_zero and has_zero) or (changes_one and has_one)

    def validate(self, table: NumericTable, hint: str) -> None:
        """Raise `UserError`, with the sentence `hint`, if a value of `table` is out of range."""
        if self.method is None:
            table.require_binary(hint)
        elif self.method == "sample":
            table.require_within(self.white, hint)

    def apply(self, values: Array, rng: np.random.Generator) -> Array:
        """Convert `values` to uint8 bits of the same shape. NaN gives `MISSING_BIT`."""
        threshold: Array | float = self.threshold
        if self.method == "sample":
            threshold = self.white * rng.random(values.shape, np.float32)
        bits = (values > threshold).astype(np.uint8)
        if values.dtype.kind == "f":
            bits[np.isnan(values)] = MISSING_BIT
        return bits

    def apply_by_row(self, values: Array, seed: Seed) -> Array:
        """Convert `values` as `apply` does, with each row independent of the other rows."""
        if self.method != "sample":
            return self.apply(values, seed.generator())
        checksums = (zlib.crc32(row.astype(np.float32).tobytes()) for row in values)
        generators = (seed.child(checksum).generator() for checksum in checksums)
        return np.array(list(map(self.apply, values, generators, strict=True)))


def require_varying_columns(table: NumericTable, rule: Binarization) -> None:
    """Raise `UserError` if `rule` makes a varying column constant, except in images.

    Under "sample", that is a column which is more likely than not to be all 0, or all 1.
    """
    if table.grid.image_shape or min(table.image_shape) >= _MIN_IMAGE_SIDE:
        return
    minima, maxima = table.column_ranges
    if rule.method == "sample":
        means = (table.values / rule.white).clip(0, 1)
        is_constant = np.maximum(np.nanprod(means, axis=0), np.nanprod(1 - means, axis=0)) > 0.5
        action = f"sampling with white={rule.white:g} would probably"
    else:
        is_constant = (maxima <= rule.threshold) | (minima > rule.threshold)
        action = f"binarizing at {rule.threshold:g} would"
    indices = np.flatnonzero(is_constant & (minima < maxima))
    if indices.size:
        columns = (table.grid.format_column(table.layout.indices[i]) for i in indices[:5])
        field = table.options.format_field
        raise UserError(
            f"{table.name}: {action} erase the variation in "
            f"{format_count(indices.size, 'column')}: {', '.join(columns)}. Recode each as bits, "
            f"or list it in {field('drop_columns')}. If all columns have one scale, set "
            f"{field('white')}, or for images {field('shape')}."
        )


def require_common_scale(table: NumericTable, threshold: float, is_default_threshold: bool) -> None:
    """Refuse a table in which one threshold would erase the columns of a smaller scale.

    An image may have a few pixels that are always dark, so this looks for columns that are
    evidently bits or classes, or for a minority of columns that determines the threshold.

    Args:
        table: The training table.
        threshold: The value at or below which a cell becomes 0, or is likely to.
        is_default_threshold: Whether `threshold` was derived from the largest value.

    Raises:
        UserError: The columns have different scales. The message names those to set aside.
    """
    if threshold > Binarization().threshold:
        table.reject_outlier_rows()
    minima, maxima = table.column_ranges
    is_varying = minima < maxima
    is_erased, is_retained = is_varying & (maxima <= threshold), maxima > threshold
    if table.grid.image_shape or not is_erased.any() or not is_retained.any():
        return
    is_bit = is_erased & table.is_binary_column
    one_counts = np.count_nonzero(table.values[:, is_bit] == 1, axis=0)
    has_frequent_bit = (one_counts >= max(3, len(table.values) / 10)).any()
    has_mostly_bits = 2 * is_bit.sum() >= is_varying.sum()
    is_mostly_erased = is_default_threshold and 2 * is_erased.sum() > is_varying.sum()
    if has_frequent_bit or has_mostly_bits or is_mostly_erased:
        outliers = np.flatnonzero(is_retained if is_retained.sum() <= is_erased.sum() else is_bit)
    else:
        outliers = _find_class_columns(table, is_erased)
    if outliers.size:
        columns = (table.grid.format_column(table.layout.indices[i]) for i in outliers[:5])
        raise UserError(
            f"{table.name}: the scale of the column {', '.join(columns)} differs from the others', "
            f"so binarizing at {threshold:g} would zero {is_erased.sum()} of {table.width} "
            f"columns. {table.format_hint('it')}. If all columns have one scale, set "
            f"{table.options.format_field('white')}."
        )


def _find_class_columns(table: NumericTable, is_erased: Array) -> Array:
    """Return the first or last column if it looks like the class of a square image."""
    side = math.isqrt(table.width - 1)
    is_image_and_class = side >= _MIN_IMAGE_SIDE and side**2 == table.width - 1
    columns = [
        column
        for column in (0, table.width - 1)
        if is_image_and_class and is_erased[column] and (table.values[:, column] > 0).mean() > 0.25
    ]
    return np.array(columns, np.int64)
