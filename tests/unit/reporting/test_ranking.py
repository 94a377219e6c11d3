import itertools
import math

import pytest
from scipy import stats

from laminae import Metric
from laminae._reporting.ranking import rank_candidates

Y = Metric("y", "Y", better="higher", headline=True)


def get_order(ranking):
    return [tuple(c.rows[0].get(key) for key in ranking.candidate_keys) for c in ranking.ranked]


def get_difference(ranking, rank=1):
    best, other = ranking.ranked[0], ranking.ranked[rank]
    return other.estimate_difference(best, ranking.metric, ranking.shared_settings)


def test_difference_matches_paired_t_test():
    a, b = [0.1, 0.5, 0.9, 0.3], [0.2, 0.65, 0.95, 0.5]
    rows = [
        {"seed": seed, "rule": rule, "y": y}
        for rule, values in (("a", a), ("b", b))
        for seed, y in enumerate(values)
    ]
    rows.append({"seed": 9, "rule": "a", "y": 100.0})  # unpaired
    ranking = rank_candidates(rows[::-1], Y, ["rule"], [])
    difference = get_difference(ranking)
    assert get_order(ranking) == [("b",), ("a",)]
    assert (difference.low, difference.high) == pytest.approx(
        stats.ttest_rel(a, b).confidence_interval()
    )
    assert difference.format_count() == "4 of 5"


def test_option_does_not_win_by_losing_its_hardest_seeds():
    rows = [{"seed": seed, "s": "good", "y": 1.0 - seed} for seed in range(6)]
    rows += [{"seed": seed, "s": "bad", "y": math.nan if seed > 1 else -seed} for seed in range(6)]
    ranking = rank_candidates(rows, Y, ["s"], [])
    assert get_order(ranking) == [("good",), ("bad",)]
    assert (get_difference(ranking).mean, get_difference(ranking).format_count()) == (-1, "2 of 6")


def test_settings_of_one_seed_count_once():
    rows = [
        {"seed": seed, "s": s, "p": p, "y": (s == "b") * (1 + seed**2 + p)}
        for s in "ab"
        for p in range(5)
        for seed in range(3)
    ]
    difference = get_difference(rank_candidates(rows, Y, ["s"], ["p"]))
    expected = stats.ttest_1samp([-3, -4, -7], 0).confidence_interval()
    assert (difference.low, difference.high) == pytest.approx(expected)


def test_options_are_compared_only_on_shared_settings():
    rows = [{"seed": 0, "s": "a", "p": p, "y": p} for p in (1, 2, 100)]
    rows += [{"seed": 0, "s": "b", "p": p, "y": p + 1} for p in (1, 2)]
    ranking = rank_candidates(rows, Y, ["s"], ["p"])
    assert get_order(ranking) == [("b",), ("a",)]
    assert (len(ranking.shared_settings), ranking.setting_count) == (2, 3)


def test_seed_without_a_value_at_one_setting_is_excluded_whole():
    rows = [
        {"seed": seed, "s": s, "p": p, "y": math.nan if (s, p, seed) == ("a", 10, 0) else p}
        for s in "ab"
        for p in (0, 10)
        for seed in range(3)
    ]
    ranking = rank_candidates(rows, Y, ["s"], ["p"])
    assert get_order(ranking) == [("b",), ("a",)]
    estimate = ranking.ranked[1].estimate_metric(Y, ranking.shared_settings)
    assert (estimate.mean, estimate.format_count(), ranking.tie_count) == (5, "2 of 3", 0)


def test_rows_are_paired_on_a_field_that_only_some_options_of_another_slot_have():
    settings = [{"f": "none"}, {"f": "drop", "f.p": 0.1}, {"f": "drop", "f.p": 0.6}]
    rows = [
        {"seed": seed, "s": s, **setting, "y": setting.get("f.p", 0) + (s == "b")}
        for s in "ab"
        for setting in settings
        for seed in (0, 1)
    ]
    ranking = rank_candidates(rows, Y, ["s"], ["f", "f.p"])
    best, other = ranking.ranked
    differences = [other.estimate_difference(best, Y, [s]).mean for s in ranking.shared_settings]
    assert differences == pytest.approx([-1] * 3)
    assert get_order(rank_candidates(rows, Y, ["f"], ["s", "f.p"])) == [
        ("drop", 0.6),
        ("drop", 0.1),
        ("none", None),
    ]


def test_key_that_changes_with_the_option_is_part_of_its_label():
    rows = [{"seed": 0, "s": "a", "n": 1, "y": 0}, {"seed": 0, "s": "b", "n": 3, "y": 1}]
    assert get_order(rank_candidates(rows, Y, ["s"], ["n"])) == [("b", 3), ("a", 1)]


def test_option_without_values_is_unranked_and_leaves_the_others_ranked():
    rows = [{"seed": 0, "s": s, "p": p, "y": p} for s in "ab" for p in (0, 1)]
    rows += [{"seed": 0, "s": "failed", "p": p} for p in (0, 1)]
    ranking = rank_candidates(rows, Y, ["s"], ["p"])
    assert (len(ranking.ranked), len(ranking.unranked)) == (2, 1)


def test_order_survives_a_huge_best_value():
    rows = [{"seed": 0, "s": s, "y": y} for s, y in (("a", 1.0), ("b", 2.0), ("c", 1e300))]
    assert get_order(rank_candidates(rows, Y, ["s"], [])) == [("c",), ("b",), ("a",)]


@pytest.mark.parametrize("names", list(itertools.permutations("abc")))
def test_candidate_with_failed_seeds_does_not_reorder_the_complete_ones(names):
    values = {"a": [3, 0], "b": [1, 9], "c": [2, None]}
    rows = [{"seed": seed, "s": s, "y": y} for s in names for seed, y in enumerate(values[s])]
    assert get_order(rank_candidates(rows, Y, ["s"], [])) == [("b",), ("a",), ("c",)]


def test_candidate_with_failed_settings_removes_no_setting_from_the_others():
    values = {"a": [0.9, 0.1, 0.1], "b": [0.8, 0.8, 0.8], "c": [0.1, None, None]}
    rows = [{"seed": 0, "s": s, "p": p, "y": y} for s in values for p, y in enumerate(values[s])]
    ranking = rank_candidates(rows, Y, ["s"], ["p"])
    assert get_order(ranking) == [("b",), ("a",)]
    assert (len(ranking.shared_settings), len(ranking.unranked)) == (3, 1)
