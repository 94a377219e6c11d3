"""Sweeps under Hydra's basic sweeper and Optuna."""

import statistics
from pathlib import Path

import pytest
import yaml

import laminae
from laminae import UserError

SEARCH = "task=function task.x=interval(0,1) hydra/sweeper=optuna output=out"


class TunedConfig(laminae.Config):
    x: float = 0.0
    note: str = ""


@pytest.fixture
def parabola(register_task):
    pytest.importorskip("hydra_plugins.hydra_optuna_sweeper")
    register_task(lambda task: task.context.seed - (task.config.x - 0.3) ** 2, TunedConfig)


def read_best_value():
    return yaml.safe_load(Path("out/optimization_results.yaml").read_text())["best_value"]


def drop_timings(results):
    return [{key: value for key, value in row.items() if key != "seconds"} for row in results]


def test_basic_sweeper_runs_all_grids_for_each_trial(register_task, run):
    register_task(lambda task: task.config.x / task.context.seed, TunedConfig)
    Path("conf/experiment").mkdir(parents=True)
    Path("conf/experiment/mine.yaml").write_text(
        "# @package _global_\ndefaults: [override /task: function]\nsweep: [{task.x: [1, 2]}]"
    )
    command = "experiment=mine seed=0,1,2 task.note=é,'1'"
    basic = drop_timings(run(command, "hydra/sweeper=basic", config_dir="conf"))
    assert [row["status"] for row in basic] == ["failed"] * 4 + ["ok"] * 8
    assert sorted(map(str, basic)) == sorted(
        map(str, drop_timings(run(command, config_dir="conf")))
    )


def test_basic_sweeper_skips_a_field_that_an_option_lacks(run):
    results = run(
        "experiment=object_switch selector=glob(stand*)",
        "fault=none,false_negative",
        "fault.probability=0.1,0.2",
        "hydra/sweeper=basic",
    )
    assert [row.get("fault.probability") for row in results] == [None, 0.1, 0.2]


@pytest.mark.parametrize(
    "sweeper", ["basic", "optuna hydra/sweeper/sampler=grid hydra.sweeper.n_jobs=1"]
)
def test_sweeper_passes_on_overrides_of_nested_slots_and_lists(parabola, run, sweeper):
    command = (
        "experiment=object_switch selector=standard selector.1=glob([evid*,stand*]) "
        "selector.1.lapse=0.02 fault=[false_negative,false_positive] "
        "fault.false_positive.probability=0.01,0.02"
    )
    expected = drop_timings(run(command))
    rows = drop_timings(run(f"{command} hydra/sweeper={sweeper}"))
    assert len(expected) == 4
    assert sorted(map(str, rows)) == sorted(map(str, expected))


@pytest.mark.parametrize(
    ("direction", "select_best"), [((), max), (("hydra.sweeper.direction=minimize",), min)]
)
def test_optuna_optimizes_the_mean_over_seeds(parabola, run, direction, select_best):
    results = run(SEARCH, "seed=0,1,5", "hydra.sweeper.n_trials=4", *direction)
    trials = laminae.group_rows(results, ["task.x"]).values()
    assert [[row["seed"] for row in rows] for rows in trials] == [[0, 1, 5]] * 4
    means = [statistics.fmean(row["y"] for row in rows) for rows in trials]
    assert read_best_value() == select_best(means)
    search = results.description["search"]
    assert (search["keys"], search["objective"]) == (["task.x"], "y")
    assert search["direction"] == f"{select_best.__name__}imize"


def test_optuna_minimizes_a_metric_for_which_lower_is_better(parabola, run):
    results = run(
        "experiment=helmholtz_demo rule.cycles=100 rule.rate=interval(0,1) output=out",
        "hydra/sweeper=optuna",
        "hydra.sweeper.n_trials=3",
    )
    assert read_best_value() == min(row["kl"] for row in results)


def test_optuna_study_resumes_and_extends(parabola, run):
    # The sampler draws the first 3 trials at random, and fits its model for the others.
    command = f"{SEARCH} hydra.sweeper.sampler.n_startup_trials=3 hydra.sweeper.n_trials="
    first = list(run(f"{command}5"))
    assert list(run(f"{command}5")) == first  # including the seconds: nothing ran
    extended = run(f"{command}7")
    assert (len(extended), extended[:5]) == (7, first)


def test_optuna_study_in_its_own_storage_keeps_earlier_rows(parabola, run):
    storage = "hydra.sweeper.storage=sqlite:///study.db hydra.sweeper.study_name=mine"
    first = list(run(f"{SEARCH} {storage} hydra.sweeper.n_trials=2"))
    continued = run(f"{SEARCH} {storage} hydra.sweeper.n_trials=2")
    assert (len(continued), continued[:2]) == (4, first)


def test_search_in_which_every_trial_fails_shows_the_cause(parabola, register_task, cli):
    register_task(lambda task: 1 / 0, TunedConfig)
    process = cli(f"-m {SEARCH} hydra.sweeper.n_trials=2 workers=0 report=false")
    assert process.returncode == 1
    assert "ZeroDivisionError" in process.stderr


def test_search_stops_at_a_typed_max_failure_rate(parabola, register_task, run):
    register_task(lambda task: 1 / 0, TunedConfig)
    assert len(run(SEARCH, "hydra.sweeper.max_failure_rate=0", "hydra.sweeper.n_jobs=1")) == 1


def test_search_without_any_objective_value_names_the_metric(parabola, register_task, run):
    register_task(lambda task: float("nan"), TunedConfig)
    with pytest.raises(UserError, match="objective, y"):
        run(SEARCH, "hydra.sweeper.n_trials=2")


def test_search_space_and_seeds_may_come_from_sweeper_params(parabola, run):
    Path("conf/experiment").mkdir(parents=True)
    Path("conf/experiment/mine.yaml").write_text(
        "# @package _global_\n"
        "defaults: [override /task: function]\n"
        "hydra: {sweeper: {params: {task.x: 'interval(0,1)', seed: '3,4'}}}"
    )
    results = run(
        "experiment=mine hydra/sweeper=optuna hydra.sweeper.n_trials=2", config_dir="conf"
    )
    assert [row["seed"] for row in results] == [3, 4, 3, 4]
