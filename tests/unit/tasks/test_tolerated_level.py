import itertools
import math

import pytest

from laminae_plugins.tasks.recognition import Recognition


def summarize_rates(rates_by_level):
    rows = [
        {"fault.probability": level, "seed": seed, "success_rate": rate}
        for level, rates in rates_by_level.items()
        for seed, rate in enumerate(rates)
    ]
    [table] = Recognition.summarise(rows[::-1], ["fault.probability"])
    return table


def test_tolerated_level_precedes_the_first_level_below_the_threshold():
    table = summarize_rates({0.0: [1, 1], 0.05: [0.85, 0.95], 0.1: [0.89, 0.9], 0.15: [1, 1]})
    assert table.rows == [(0.05,)]
    assert "Seeds for each setting: 2." in table.note


@pytest.mark.parametrize("rates", [[1], [1, math.nan], [1, math.inf], [1, None]])
def test_level_without_a_result_for_every_seed_is_not_tolerated(rates):
    table = summarize_rates({0.0: [1, 1], 0.1: rates, 0.2: [1, 1]})
    assert table.rows == [(0.0,)]
    assert "fault.probability=0.1 has no result for seed 1." in table.note


def test_no_level_is_tolerated_if_the_lowest_fails():
    assert summarize_rates({0.0: [0.5], 0.1: [1]}).rows == [("none",)]


def test_failed_jobs_limit_the_level_and_a_failed_option_keeps_its_row():
    rows, failed_rows = [], []
    for selector, level, seed in itertools.product(("good", "broken"), (0, 0.2, 0.4), (0, 1)):
        row = {"selector": selector, "fault.probability": level, "seed": seed}
        if selector == "broken" or level == 0.2:
            failed_rows.append({**row, "status": "failed"})
        else:
            rows.append({**row, "status": "ok", "success_rate": 1})
    [table] = Recognition.summarise(rows, ["selector", "fault.probability"], failed_rows)
    assert table.rows == [("good", 0), ("broken", "failed")]
    assert "selector=good fault.probability=0.2 has no result for seed 0, 1." in table.note


def test_column_lesion_is_a_fault_level():
    rows = [{"layer.column_lesion": n, "seed": 0, "success_rate": int(n < 2)} for n in range(3)]
    [table] = Recognition.summarise(rows, ["layer.column_lesion"])
    assert table.rows == [(1,)]
