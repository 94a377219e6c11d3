import math

import laminae
from laminae import Curves, Line, Metric, Result
from laminae._reporting.charts import create_charts
from laminae._reporting.page import write_report


def get_means(chart):
    return {series.label: {x: e.mean for x, e in series.points} for series in chart.series}


def set_figures(results, **spec):
    results.description["figures"] = [{"name": "figure", **spec}]
    return results


def test_only_seeds_are_averaged(run_formula, analyze):
    results = run_formula(lambda c, seed: c.x + c.z * seed**2, "task.x=0,1,2 task.z=0,1 seed=1,3")
    by_x, by_z = create_charts(analyze(results)).charts
    assert get_means(by_x) == {"0": {0: 0, 1: 1, 2: 2}, "1": {0: 5, 1: 6, 2: 7}}
    assert get_means(by_z) == {"0": {0: 0, 1: 5}, "1": {0: 1, 1: 6}, "2": {0: 2, 1: 7}}
    assert (by_x.best_point, by_z.best_point) == ((2, 7), (1, 7))


def test_either_of_two_linked_keys_can_be_the_x_axis(run_formula, analyze):
    results = run_formula(lambda config, seed: config.x, "+n=1,2,3 task.x=${n} task.z=${n}")
    [chart] = create_charts(analyze(set_figures(results, x="task.z"))).charts
    assert get_means(chart) == {"": {1: 1, 2: 2, 3: 3}}


def test_points_count_failed_and_nonfinite_seeds(run_formula, analyze):
    def formula(config, seed):
        return math.nan if config.x == 1 and seed else 1 / (config.x != 2)

    [chart] = create_charts(analyze(run_formula(formula, "task.x=0,1,2 seed=0,1,2"))).charts
    assert [estimate.format_count() for estimate in chart.estimates] == ["3", "1 of 3", "0 of 3"]


def test_where_matches_lists_and_rounded_floats(run_formula, analyze):
    overrides = "task.x=0.30000000000000004,0.5 task.sizes=[1,2],[3] task.z=0,1"
    results = run_formula(lambda config, seed: config.x + sum(config.sizes), overrides)
    where = {"task.x": [0.3, 0.7], "task.sizes": [1, 2]}
    [chart] = create_charts(analyze(set_figures(results, x="task.z", where=where))).charts
    assert get_means(chart) == {"": {0: 3.3, 1: 3.3}}


def test_figure_without_jobs_is_reported_as_omitted(run_formula, analyze):
    results = run_formula(lambda config, seed: 1, "task.z=0,1")
    chart_set = create_charts(analyze(set_figures(results, x="task.z", where={"task.x": 9})))
    assert chart_set.notices == ["Figure figure is omitted: no job has a value for it."]


def test_null_is_a_category_of_its_own(run_formula, analyze):
    results = run_formula(lambda config, seed: config.limit or 0, "task.limit=null,3")
    [chart] = create_charts(analyze(results)).charts
    assert get_means(chart) == {"": {"null": 0, "3": 3}}


def test_averaged_curves_count_each_seed_once(run_formula, analyze):
    def formula(config, seed):
        lines = [Line("loss", [1, 1, 2, 3][: 4 - seed], [0, 2, 5, math.nan][: 4 - seed])] * 2
        return Result({"y": 0}, [Curves("Curves", "x", "y", lines)])

    results = set_figures(run_formula(formula, "seed=0,1,2"), curves="Curves")
    [chart] = create_charts(analyze(results)).charts
    assert [series.label for series in chart.series] == ["loss", "loss (2)"]
    counts = [estimate.format_count() for estimate in chart.series[0].estimates]
    assert counts == ["3", "2 of 3", "0 of 3"]


def test_tuning_plots_the_validation_metric_and_learning_curves(run_formula, analyze):
    metrics = (
        Metric("test", "Test", better="lower", headline=True, tune_on="valid"),
        Metric("valid", "Validation"),
    )

    def formula(config, seed):
        curves = Curves("Learning curves", "Epoch", "Loss", [Line("valid", [1, 2], [9, config.x])])
        return Result({"test": config.x, "valid": -config.x}, [curves])

    results = run_formula(formula, "task.x=range(6)", metrics=metrics)
    objective_chart, curve_chart = create_charts(analyze(results)).charts
    assert (objective_chart.y_label, objective_chart.best_point) == ("Validation", (5, -5))
    assert curve_chart.title == "Learning curves of the best 4 of 6 configs"
    assert list(get_means(curve_chart)) == [f"x={x}: valid" for x in (5, 4, 3, 2)]


def test_search_plots_each_key_as_unconnected_points(run_formula, analyze):
    results = run_formula(lambda config, seed: config.x, "+n=1,2,3 task.x=${n} task.z=${n}")
    results.description["search"] = {"keys": ["task.x", "task.z"], "objective": "y"}
    charts = create_charts(analyze(results)).charts
    assert [(chart.x_label, chart.connected) for chart in charts] == [
        ("Task x", False),
        ("Task z", False),
    ]
    assert get_means(charts[1]) == {"": {1: 1, 2: 2, 3: 3}}


def test_curve_takes_the_bounds_of_the_metrics_that_qualify_its_label(run_formula, analyze):
    metrics = (
        Metric("y", "Test NLL", unit="nats", better="lower", headline=True, bounds=(0, None)),
    )

    def formula(config, seed):
        lines = [Line("", [1, 2], [1 + seed, 1 + seed])]
        return Result({"y": config.x}, [Curves("Curves", "Epoch", "NLL (nats)", lines)])

    results = run_formula(formula, "task.x=0,1 seed=0,1", metrics=metrics)
    assert {e.low for e in create_charts(analyze(results)).charts[-1].estimates} == {0}


def test_figures_of_single_jobs_name_their_settings(run_formula):
    def formula(config, seed):
        curves = laminae.Curves("Progress", "x", "y", [laminae.Line("", [0, 1], [0, config.x])])
        return laminae.Result({"y": config.x}, [curves])

    results = run_formula(formula, "task.x=1,2")
    write_report(results)
    for x in (1, 2):  # progress.svg compares the curves of both configs
        text = (results.output / "figures" / f"progress_{x + 1}.svg").read_text("utf-8")
        assert f">task.x={x}, seed=0<" in text
