import re
from collections import Counter

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import laminae
from laminae_plugins.cortex.columns import Columns

EXPERIMENT = "experiment=fault_tolerance"


@given(st.integers(1, 9), st.integers(0, 6), st.integers(0, 99))
def test_greedy_takes_the_least_touched_locations(sensors, extra_points, episode):
    points = sensors + extra_points
    plan = laminae.build("placement/greedy").plan(points, sensors, 30, episode)
    total_counts, sensor_counts = np.zeros(points, int), np.zeros((sensors, points), int)
    for touch in plan:
        assert len(set(touch)) == sensors
        assert total_counts[touch].max() <= np.delete(total_counts, touch).min(initial=99)
        # In some order, each sensor takes the remaining point that it has touched least.
        remaining = list(range(sensors))
        while remaining:
            remaining.remove(
                next(
                    s
                    for s in remaining
                    if sensor_counts[s, touch[s]] == sensor_counts[s, touch[remaining]].min()
                )
            )
        total_counts[touch] += 1
        sensor_counts[np.arange(sensors), touch] += 1


def test_random_placement_repeats_no_point_for_one_sensor_or_within_a_touch():
    placement = laminae.build("placement/random")
    assert sorted(placement.plan(10, 1, 10).ravel()) == list(range(10))
    assert all(len(set(touch)) == 4 for touch in placement.plan(5, 4, 50))


def load_signals(results):
    with np.load(results.output / results[0]["signal_file"]) as archive:
        return {name: archive[name] for name in results[0]["record"]}


def test_recorded_signals_give_the_metrics_and_change_nothing(run):
    command = f"{EXPERIMENT} fault.probability=0.4"
    results = run(command, "record=[pooled,supported,active]")
    recorded = load_signals(results)
    _, touch, step, _, _ = recorded["active"].T
    scored = np.count_nonzero((touch >= 20) & (step == 2)) / (10 * 4 * 3)
    assert scored == pytest.approx(results[0]["mean_correct"] + results[0]["mean_incorrect"])
    assert len(recorded["supported"]) / len(recorded["pooled"]) == pytest.approx(0.6, abs=0.01)
    assert run(command)[0]["mean_correct"] == results[0]["mean_correct"]


def test_lesioned_column_is_inactive_and_not_scored(run):
    results = run(f"{EXPERIMENT} layer.column_lesion=1 record=[sent]")
    assert len(Counter(load_signals(results)["sent"][:, 3])) == 2
    assert results[0]["success_rate"] == 1


@pytest.mark.parametrize(
    "overrides",
    [
        "input_fault=false_negative input_fault.probability=0.6",
        "learning_fault=false_negative learning_fault.probability=1",
        "layer.synapse_lesion=0.6",
        "lateral_fault=false_negative lateral_fault.probability=1",
        "fault.duration=test",
    ],
)
def test_second_fault_or_lesion_lowers_success_rate(run, overrides):
    command = f"{EXPERIMENT} selector=fault_tolerant fault.probability=0.2"
    assert (
        run(command, *overrides.split())[0]["success_rate"] < run(command)[0]["success_rate"] - 0.1
    )


def test_touches_do_not_depend_on_selector(run):
    first, second = (
        load_signals(run(f"{EXPERIMENT} selector={s} record=[input]"))
        for s in ("standard", "evidence")
    )
    assert np.array_equal(first["input"], second["input"])


def test_jobs_that_share_a_training_record_their_own_signals(run):
    results = run(f"{EXPERIMENT} world.objects=2 record=[active],[sent]")
    for row in results:
        with np.load(results.output / row["signal_file"]) as archive:
            assert archive.files[1:] == row["record"]


def test_convergence_on_wrong_cells_is_not_recognition(run):
    class ConstantSelector(laminae.Selector):
        def choose(self, step):
            return laminae.Choice(range(40))

    laminae.register("constant", ConstantSelector)
    wrong, right = run("experiment=convergence world.objects=5 selector=constant,published")
    assert (wrong["touches"], wrong["touches_to_recognise"]) == (1, 11)
    assert right["touches"] == right["touches_to_recognise"]


@pytest.mark.parametrize(
    ("settings", "sweep"),
    [
        ("", "layer.synapse_lesion=0.3,0"),
        ("", "layer.column_lesion=1,0"),
        ("", "selector.quorum=0.5,1.5 selector.inhibition_factor=1.5,3"),
        ("selector=published", "selector.inertia=1,0.5"),
        ("selector=evidence", "selector.patience=9,1 selector.shared=0.3,0.1"),
        ("", "fault.duration=step,test"),
    ],
)
def test_sweep_of_after_training_field_trains_once(run, monkeypatch, settings, sweep):
    command = f"{EXPERIMENT} world.objects=2 fault.probability=0.2 {settings}"
    learned_names, learn = [], Columns.learn

    def record_and_learn(layer, training_object, steps):
        learned_names.append(training_object.name)
        learn(layer, training_object, steps)

    monkeypatch.setattr(Columns, "learn", record_and_learn)
    shared = run(command, *sweep.split())[-1]
    assert len(learned_names) == 2
    last_values = [re.sub("=.*,", "=", override) for override in sweep.split()]
    [alone] = run(command, *last_values)
    for metric in ("mean_correct", "mean_incorrect"):
        assert shared[metric] == alone[metric]


def test_columns_with_different_parts_recognize_objects(run):
    parts = "selector.1=evidence selector.2=published encoder.1=minicolumns pooler.1.threshold=6"
    [row] = run(f"{EXPERIMENT} world.objects=3 {parts}")
    assert row["success_rate"] == 1


def test_synapse_lesion_requires_segments_in_pooler_of_every_column(run):
    class StatelessPooler(laminae.Pooler):
        learned = ()

        def adapt(self, cells, inputs, candidates): ...

    laminae.register("stateless", StatelessPooler)
    with pytest.raises(laminae.UserError, match="pooler/stateless in column 2"):
        run(f"{EXPERIMENT} pooler.2=stateless layer.synapse_lesion=0.1")
