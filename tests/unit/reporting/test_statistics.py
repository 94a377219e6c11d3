import math

import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from laminae import Metric
from laminae._reporting.statistics import Estimate, estimate_mean, estimate_metric


def test_interval_matches_one_sample_t_test():
    values = [0.3, 0.9, 0.4, 0.45]
    estimate = estimate_mean(values, 4)
    expected = stats.ttest_1samp(values, 0).confidence_interval()
    assert (estimate.low, estimate.high) == pytest.approx(expected)


@given(st.lists(st.floats(0, 1), min_size=2, max_size=6))
def test_interval_stays_within_bounds_and_contains_mean(values):
    estimate = estimate_mean(values, len(values), (0, 1))
    assert 0 <= estimate.low <= estimate.mean <= estimate.high <= 1
    assert estimate.format_interval()


def test_bound_that_the_values_violate_does_not_clip():
    assert estimate_mean([-0.2, -0.1], 2, (0, None)) == estimate_mean([-0.2, -0.1], 2)


def test_huge_values_do_not_overflow():
    estimate = estimate_mean([1e308, 1.4e308], 2)
    assert estimate.mean == pytest.approx(1.2e308)
    assert estimate.format_interval().startswith("1.2e+308")


def test_estimate_metric_counts_excluded_rows():
    values = [1, True, math.nan, -math.inf, "text", None]
    estimate = estimate_metric([*({"y": value} for value in values), {}], Metric("y", "Y"))
    assert (estimate.mean, estimate.format_count()) == (1, "2 of 7")


@pytest.mark.parametrize(
    ("mean", "half_width", "expected"),
    [
        (0, 0, "0"),
        (0.123456, math.nan, "0.12346"),
        (0.123456, 0.0123, "0.123 [0.111, 0.136]"),
        (-0.0001, 0.25, "0.00 [-0.25, 0.25]"),
        (224959, 690000, "220000 [-470000, 910000]"),
        (3.21e12, 1.5e11, "3.21e+12 [3.06e+12, 3.36e+12]"),
        (3.21e-9, 1.5e-10, "3.21e-09 [3.06e-09, 3.36e-09]"),
    ],
)
def test_format_interval_rounds_to_uncertainty(mean, half_width, expected):
    assert Estimate(mean, mean - half_width, mean + half_width, 3, 3).format_interval() == expected
