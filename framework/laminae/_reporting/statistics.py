"""Means over seeds with Student's confidence intervals, and the seed counts behind them."""

import functools
import math
import statistics
from collections.abc import Sequence
from typing import NamedTuple, TypeGuard

lazy import scipy.special

from laminae._interfaces.result import Metric
from laminae._interfaces.rows import Row
from laminae._storage.text import format_value

type Bounds = tuple[float | None, float | None]
"""The lowest and highest possible value. None means unbounded."""


class Estimate(NamedTuple):
    """A mean over seeds and its 95% confidence interval.

    Attributes:
        mean: The mean of the finite values, or NaN if there is none.
        low: The lower end of the interval, or NaN from fewer than two values.
        high: The upper end of the interval, or NaN from fewer than two values.
        used_count: The number of seeds in the mean.
        total_count: The number of seeds that were run.
    """

    mean: float
    low: float
    high: float
    used_count: int
    total_count: int

    @property
    def is_complete(self) -> bool:
        """Whether every seed that was run is in the mean."""
        return self.used_count == self.total_count

    def format_count(self) -> str:
        """Return "6", or "2 of 6" if seeds were excluded."""
        suffix = "" if self.is_complete else f" of {self.total_count}"
        return f"{self.used_count}{suffix}"

    def format_interval(self) -> str:
        """Return "mean [low, high]", rounded to two significant digits of the half-width.

        An estimate from one seed, or from equal values, has no interval to show.
        """
        half_width = max(self.high - self.mean, self.mean - self.low)
        if not half_width > 1e-9 * abs(self.mean):
            return format_value(self.mean) if self.used_count else ""
        values = self.mean, self.low, self.high
        if math.isinf(half_width):
            return "{:.2g} [{:.2g}, {:.2g}]".format(*values)
        decimals = 1 - math.floor(math.log10(half_width))
        specification = f"z.{max(decimals, 0)}f" if -5 <= decimals <= 6 else "z.11g"
        if decimals < -5:
            specification = f"z.{2 + int(math.log10(max(abs(self.mean) / half_width, 1)))}g"
        mean, low, high = (format(round(value, decimals), specification) for value in values)
        return f"{mean} [{low}, {high}]"


def is_finite_number(value: object) -> TypeGuard[float]:
    """Return whether `value` is a finite int or float. A bool is neither."""
    return type(value) is int or (type(value) is float and math.isfinite(value))


def get_metric_value(row: Row, name: str) -> float | None:
    """Return the metric `name` of `row` if it is finite, or None. A bool counts as 0 or 1."""
    value = row.get(name)
    return value if isinstance(value, int | float) and math.isfinite(value) else None


def compute_mean(values: Sequence[float]) -> float:
    """Return the mean of finite `values`, even if their sum overflows."""
    try:
        return statistics.fmean(values)
    except OverflowError:
        return statistics.mean(values)


@functools.cache
def _get_t_quantile(degrees_of_freedom: int) -> float:
    # scipy.stats.t.ppf calls this function, and takes far longer to import.
    """Return the 97.5% quantile of Student's t distribution."""
    return float(scipy.special.stdtrit(degrees_of_freedom, 0.975))


def estimate_mean(
    values: Sequence[float], total_count: int, bounds: Bounds = (None, None)
) -> Estimate:
    """Estimate a mean, with Student's 95% interval.

    Args:
        values: One finite value for each seed that has one.
        total_count: The number of seeds that were run.
        bounds: The interval is clipped to each of these that `values` respect.
    """
    count = len(values)
    if count < 2:
        return Estimate(values[0] if values else math.nan, math.nan, math.nan, count, total_count)
    minimum, maximum = min(values), max(values)
    if minimum == maximum:
        return Estimate(minimum, minimum, minimum, count, total_count)
    mean = compute_mean(values)
    standard_error = math.dist(values, [mean] * count) / math.sqrt(count * (count - 1))
    half_width = _get_t_quantile(count - 1) * standard_error
    low, high = mean - half_width, mean + half_width
    lower_bound, upper_bound = bounds
    if lower_bound is not None and minimum >= lower_bound:
        low = max(low, lower_bound)
    if upper_bound is not None and maximum <= upper_bound:
        high = min(high, upper_bound)
    return Estimate(mean, low, high, count, total_count)


def estimate_metric(rows: Sequence[Row], metric: Metric) -> Estimate:
    """Estimate the mean of `metric` over `rows`, which differ only in their seed."""
    values = [value for row in rows if (value := get_metric_value(row, metric.name)) is not None]
    return estimate_mean(values, len(rows), metric.bounds)
