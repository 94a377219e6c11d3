"""The terminal summary, from a sweep's overrides to the printed text."""

import math
import re
import shlex

import pytest

from laminae import Metric, Table
from laminae._reporting.console import print_summary

TUNING_METRICS = (
    Metric("test", "Test loss", better="lower", headline=True, tune_on="valid", baseline="trivial"),
    Metric("valid", "Validation loss", better="lower"),
    Metric("trivial", "Baseline loss"),
)


@pytest.fixture
def summarize(capsys):
    """Return a function that gives the non-empty lines of a summary, with single spaces."""

    def summarize(results):
        capsys.readouterr()
        print_summary(results)
        captured = capsys.readouterr()
        assert (captured.out + captured.err).count("\n") <= 30 or len(results) > 100
        return [" ".join(line.split()) for line in captured.out.splitlines() if line.strip()]

    return summarize


def return_invalid_values(config, seed):
    if config.option == "b" and seed == 5:
        raise RuntimeError("diverged")
    if config.option == "b" and seed >= 2:
        return {2: math.nan, 3: math.inf, 4: math.nan}[seed]
    return seed + (config.option == "b")


def test_excluded_seeds_are_counted_and_named(run_formula, summarize):
    lines = summarize(run_formula(return_invalid_values, "task.option=a,b seed=range(6)"))
    assert lines[:3] == [
        "Best: task.option=a",
        "Y: 2.5 [0.5, 4.5] over 6 seeds",
        "task.option=b scores better, but on only 2 of 6 seeds.",
    ]
    assert "1 a 6 2.5 [0.5, 4.5]" in lines
    assert "2 b 2 of 6 1.5 [-4.9, 7.9] 1" in lines
    assert "y NaN 2, 4 task.option=b" in lines
    assert "y infinite 3 task.option=b" in lines
    assert "all job failed 5 task.option=b" in lines


def test_ranking_uses_the_headline_if_no_job_has_the_validation_metric(run_formula, summarize):
    def formula(config, seed):
        return {"test": 1 + (config.option == "a")}

    lines = summarize(run_formula(formula, "task.option=a,b", metrics=TUNING_METRICS))
    assert lines[0] == "Best of 2 configs, by test:"
    assert "task.option=b" in lines[1]


def test_secondary_metric_shows_its_own_count(run_formula, summarize):
    metrics = Metric("y", "Y", headline=True), Metric("extra", "Extra", better="lower")

    def formula(config, seed):
        return {"y": 1, "extra": 7} if seed < 2 and config.x else {"y": 1}

    lines = summarize(run_formula(formula, "task.x=0,1 seed=range(6)", metrics=metrics))
    assert {"0 6 1", "1 6 1 7 (n=2 of 6)", "extra no value 2, 3, 4, 5 task.x=1"} <= set(lines)
    assert not any("task.x=0" in line for line in lines if line.startswith("extra"))


def test_tuning_selects_on_validation_and_reports_test_beside_baseline(run_formula, summarize):
    def formula(config, seed):
        valid = abs(config.x - 0.25) + len(config.sizes) % 2
        return {"valid": valid, "test": 9 - valid, "trivial": 20}

    overrides = "task.x=0.125,0.25,0.5 task.sizes=[1],[2,6] seed=0,1"
    lines = summarize(run_formula(formula, overrides, metrics=TUNING_METRICS))
    assert lines[:5] == [
        "Best of 6 configs, by valid:",
        "task.x=0.25 'task.sizes=[2,6]'",
        "Validation loss: 0 over 2 seeds",
        "Test loss: 9 over 2 seeds",
        "Baseline loss: 20 over 2 seeds",
    ]
    [row] = run_formula(formula, "", *shlex.split(lines[1]), metrics=TUNING_METRICS)
    assert row["valid"] == 0


def test_setting_is_named_when_the_only_other_one_fails(run_formula, summarize):
    lines = summarize(run_formula(lambda config, seed: 1 / (config.x < 1), "task.x=0.01,1e8"))
    assert lines[1] == "task.x=0.01"
    assert "1e+08 0 of 1 failed" in lines


def test_task_table_leads_and_is_truncated_without_omitting_an_option(run_formula, summarize):
    def summarise(rows, axes):
        return [Table("Tolerated", axes, [[row[key] for key in axes] for row in rows])]

    overrides = "task.option=a,b,mine task.z=range(30)"
    lines = summarize(run_formula(lambda config, seed: 1, overrides, summarise=summarise))
    assert lines[0] == "Tolerated"
    shown = [line for line in lines if re.fullmatch(r"\d+ (a|b|mine)", line)]
    assert {line.split()[1] for line in shown} == {"a", "b", "mine"}
    assert f"{90 - len(shown)} of 90 rows are omitted: see report.html." in lines
    assert any(line.startswith("To write report.html: laminae report ") for line in lines)


def test_ranking_lists_every_option_even_beyond_one_screen(run_formula, summarize):
    names = [f"option{index}" for index in range(40)]
    overrides = f"task.option={','.join(names)} seed=range(3)"
    lines = summarize(run_formula(lambda config, seed: int(config.option[6:]), overrides))
    assert [line.split()[1] for line in lines if line[0].isdigit() and "option" in line] == names[
        ::-1
    ]


def test_tie_and_insignificant_lead_are_stated(run_formula, summarize):
    lines = summarize(run_formula(lambda config, seed: 1, "task.option=a,b,c"))
    assert "It is tied with 2 others." in lines
    results = run_formula(
        lambda c, seed: (c.option == "a") * (seed - 0.9), "task.option=a,b seed=0,1,2"
    )
    assert "Its lead over the second is within the 95% confidence interval." in summarize(results)


def test_best_config_is_not_chosen_across_worlds(run, summarize):
    results = run(
        "experiment=density world=stripes world.size=2,3 world.train_size=20 world.test_size=20 "
        "world.valid_size=20 layer.hidden=[1] rule=wake_sleep rule.cycles=10,500 save=false"
    )
    lines = summarize(results)
    assert lines[0] == "Best config by valid_nll, for each condition"
    for line, size in zip(lines[3:5], (2, 3), strict=True):
        best = min((r for r in results if r["world.size"] == size), key=lambda r: r["valid_nll"])
        assert line.split()[:2] == [str(size), f"rule.cycles={best['rule.cycles']}"]


def test_truncated_ranking_keeps_the_top_configs_and_every_option(run_formula, summarize):
    def formula(config, seed):
        return config.z - 100 * (config.option == "mine")

    lines = summarize(run_formula(formula, "task.option=a,mine task.z=range(40)"))
    ranks = [int(line.split()[0]) for line in lines if re.match(r"\d+ \d+ (a|mine) ", line)]
    assert ranks == [*range(1, len(ranks)), 41]


@pytest.mark.parametrize("search", [None, {"keys": ["task.x"], "objective": "y"}])
def test_config_with_a_failed_seed_is_not_the_best(run_formula, summarize, search):
    results = run_formula(lambda c, seed: c.x / (c.x < 0.6 or seed == 0), "task.x=0.5,0.9 seed=0,1")
    results.description["search"] = search
    lines = summarize(results)
    assert lines[1] == "task.x=0.5"
    assert "task.x=0.9 scores better, but on only 1 of 2 seeds." in lines


def test_conclusion_states_a_reduced_scope(run_formula, summarize):
    def formula(config, seed):
        return math.nan if (config.option, config.z) in {("a", 1), ("b", 2)} else len(config.option)

    results = run_formula(formula, "task.option=a,b task.z=0,1,2")
    results.description["search"] = {"keys": ["task.option"], "objective": "y"}
    assert "Only 1 of 3 settings are compared." in summarize(results)[:4]


@pytest.mark.parametrize(
    ("summarise", "expected"),
    [
        (lambda rows, axes: [Table("Jobs", ["count"], [[len(rows)]])], [[2]]),
        (
            lambda rows, axes, failed_rows=(): [
                Table("Jobs", ["count"], [[len(rows)], [len(failed_rows)]])
            ],
            [[2], [1]],
        ),
    ],
)
def test_summarise_receives_failed_rows_only_on_request(run_formula, analyze, summarise, expected):
    results = run_formula(lambda config, seed: 1 / config.z, "task.z=0,1,2", summarise=summarise)
    [table] = analyze(results).task_tables
    assert table.rows == expected


def test_secondary_table_is_omitted_before_the_first_is_truncated(run_formula, summarize):
    def summarise(rows, axes):
        return [Table("Tolerated", ["level"], [[f"row{index}"] for index in range(20)])]

    results = run_formula(lambda c, seed: 1, "task.option=a,b task.z=0,1", summarise=summarise)
    lines = summarize(results)
    assert sum(line.startswith("row") for line in lines) == 20
    assert not any(line.startswith("Values of") for line in lines)
    assert any(line.startswith("3 more tables") for line in lines)


def test_failures_take_one_line_before_the_first_table_is_truncated(run_formula, capsys):
    results = run_formula(lambda config, seed: 1 / config.z, "task.z=range(16)")
    capsys.readouterr()
    print_summary(results)
    captured = capsys.readouterr()
    assert "omitted" not in captured.out
    assert re.fullmatch(r"1 of 16 jobs failed \(see failures.log\): .*by zero.*\n", captured.err)


def test_field_marked_as_a_condition_is_not_tuned(run_formula, summarize, analyze):
    lines = summarize(run_formula(lambda config, seed: config.noise, "task.noise=0,1,2"))
    assert lines[0] == "Y over 3 settings"
    tuning = analyze(run_formula(lambda c, seed: c.x, "task.noise=0,1 task.x=0,1")).tuning
    assert (tuning.condition_keys, tuning.tuned_keys) == (["task.noise"], ["task.x"])
