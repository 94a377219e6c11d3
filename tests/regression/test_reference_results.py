"""Whole experiments, against numbers from the original code and from the 2017 paper."""

import csv
import statistics
from pathlib import Path

import numpy as np
import pytest

import laminae

DATA = Path(__file__).parents[1] / "data"
KEYS = "selector", "layer.columns", "selector.sample_size", "fault.probability"


def run_sweep(overrides):
    results = laminae.run("report=false", overrides.split())
    assert results.ok
    return results


def compute_means(results, metric, *keys):
    groups = laminae.group_rows(results, keys)
    return {key: statistics.fmean(row[metric] for row in rows) for key, rows in groups.items()}


def read_reference(name):
    with (DATA / name).open() as file:
        for row in csv.DictReader(file):
            numbers = (
                int(row["columns"]),
                int(row["distal_sample_size"]),
                float(row["fault_probability"]),
            )
            yield (row["selector"], *numbers), float(row["success_rate"])


def test_fault_tolerance_figures_match_the_notebook():
    actual = compute_means(
        run_sweep("experiment=fault_tolerance_figures seed=range(8)"), "success_rate", *KEYS
    )
    curves = {}
    for key, rate in read_reference("reference_curves.csv"):
        curves.setdefault(key[:3], []).append(abs(actual.pop(key) - rate))
    assert not actual
    differences = np.mean(list(curves.values()), axis=1)
    assert differences.mean() <= 0.012
    assert differences.max() <= 0.03


def test_household_objects_match_the_notebook(shared_data):
    results = run_sweep(
        f"experiment=fault_tolerance world=object_file world.path={shared_data}/ycb_touches.csv "
        "selector=standard,fault_tolerant,evidence fault.probability=0,0.2"
    )
    actual = compute_means(results, "success_rate", *KEYS)
    for key, rate in read_reference("ycb_reference.csv"):
        assert actual[key] == pytest.approx(rate, abs=0.06)
        assert actual["evidence", *key[1:]] >= rate - 0.05


def test_touches_to_switch_match_the_notebook():
    results = run_sweep(
        "experiment=object_switch selector=standard,fault_tolerant,evidence seed=range(20)"
    )
    touches = compute_means(results, "touches_to_switch", "selector")
    assert touches["standard",] == pytest.approx(1.8, abs=0.3)
    assert touches["fault_tolerant",] == pytest.approx(4.7, abs=1)
    assert touches["evidence",] <= 2
    assert 0 < compute_means(results, "never_switched", "selector")["fault_tolerant",] < 0.1


def test_evidence_tolerates_95_percent_faults():
    results = run_sweep(
        "experiment=fault_tolerance selector=evidence layer.columns=1,3 "
        "fault.probability=0,0.5,0.8,0.95 seed=range(100,104)"
    )
    assert min(compute_means(results, "success_rate", *KEYS).values()) >= 0.9


@pytest.mark.parametrize(
    "setting",
    [
        "selector.sample_size=13,40 layer.columns=2,4 fault.probability=0.1",
        "world.objects=100 fault.probability=0.1",
        "fault=false_positive fault.probability=0.05 layer.columns=1,3",
        "fault.duration=test fault.probability=0.1",
    ],
)
def test_evidence_success_is_at_least_that_of_fault_tolerant_within_tolerance(setting):
    evidence_rows, baseline_rows = (
        run_sweep(f"experiment=fault_tolerance {setting} selector={s}")
        for s in ("evidence", "fault_tolerant")
    )
    for evidence, baseline in zip(evidence_rows, baseline_rows, strict=True):
        assert evidence["success_rate"] >= baseline["success_rate"] - 0.05


@pytest.mark.parametrize(
    ("setting", "published"),
    [
        ("world.objects=30", 3.00),
        ("world.objects=100", 3.73),
        ("world.objects=50 world.features=10", 2.44),
        ("layer.columns=2", 2.40),
        ("layer.columns=4", 1.48),
    ],
)
def test_touches_to_converge_match_figure_4(setting, published):
    results = run_sweep(f"experiment=convergence seed=range(6) {setting}")
    assert compute_means(results, "touches")[()] == pytest.approx(published, abs=0.15)


def test_accuracy_over_sensations_matches_figure_4c():
    results = run_sweep(
        "experiment=convergence world.features=10 task.steps=1 pooler.threshold=5 seed=range(10)"
    )
    network, ideal = np.mean(
        [[line.y[:5] for line in c.lines] for c in results.exhibits(*range(10))], axis=0
    )
    assert network == pytest.approx([0, 0.01, 0.70, 0.98, 1], abs=0.05)
    assert ideal == pytest.approx([0, 0.36, 0.90, 0.99, 1], abs=0.05)


def test_capacity_falls_within_50_objects_of_figure_5():
    # The paper crosses one half at about 483 objects.
    accuracy = compute_means(
        run_sweep("experiment=capacity world.objects=350,433,533"), "accuracy", "world.objects"
    )
    assert accuracy[350,] >= 0.98
    assert accuracy[433,] > 0.5 > accuracy[533,]
