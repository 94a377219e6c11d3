"""Training events, validation data, and settings that cannot learn."""

import numpy as np
import pytest

import laminae
from laminae import UserError

PATTERNS = np.random.default_rng(0).integers(2, size=(100, 6))


def build_machine(rule, **settings):
    return laminae.build("layer/helmholtz", width=6, hidden=[3], rule=rule, **settings)


def record_events(machine, stop_step=None):
    events = []

    def emit(name, step, metrics):
        events.append((name, step, metrics))
        return step == stop_step

    machine.rules[-1].emit = emit
    return events


@pytest.mark.parametrize(
    "overrides",
    [
        "rule.cycles=0",
        "rule.visible_rate=0",
        "rule.rate=0 rule.visible_rate=0",
        "rule=rws rule.epochs=0",
    ],
)
def test_run_refuses_settings_that_cannot_learn(run, overrides):
    with pytest.raises(UserError, match=r"=0.*nothing can be learned"):
        run(f"experiment=helmholtz_demo {overrides}")


def test_disabled_rule_keeps_warm_start_weights():
    machine = build_machine(
        {"name": "rws", "epochs": 0}, warm_start={"name": "wake_sleep", "cycles": 50}
    )
    machine.learn(PATTERNS)
    assert machine.parameters.any()


def test_machine_with_disabled_rule_loads_but_refuses_to_learn():
    laminae.save(build_machine({"cycles": 0}), "machine.npz")
    with pytest.raises(UserError, match="cycles=0"):
        laminae.load("machine.npz").learn(PATTERNS)


def test_wake_sleep_stops_after_block_when_requested():
    stopped, expected = build_machine({"cycles": 10**9}), build_machine({"cycles": 2**17})
    events = record_events(stopped, stop_step=1)
    stopped.learn(PATTERNS)
    expected.learn(PATTERNS)
    assert events == [("epoch", 1, {"cycles": 2**17})]
    np.testing.assert_array_equal(stopped.parameters, expected.parameters)


def test_rws_stopped_before_first_validation_keeps_trained_weights():
    stopped, expected = (build_machine({"name": "rws", "epochs": n}) for n in (1000, 2))
    events = record_events(stopped, stop_step=2)
    valid = PATTERNS[:10]
    stopped.learn(PATTERNS, valid)
    expected.learn(PATTERNS, valid)
    assert [(step, list(metrics)) for _, step, metrics in events] == [
        (1, ["train_nll"]),
        (2, ["train_nll"]),
    ]
    np.testing.assert_array_equal(stopped.parameters, expected.parameters)


def test_rws_without_validation_array_validates_on_held_out_rows():
    # No model predicts unseen random bits better than chance, but this one can memorize them.
    patterns = np.random.default_rng(0).integers(2, size=(50, 40))
    rule = {"name": "rws", "epochs": 150, "rate": 0.05, "patience": None}
    machine = laminae.build("layer/helmholtz", width=40, hidden=[20], rule=rule)
    events = record_events(machine)
    machine.learn(patterns)
    metrics = events[-1][2]
    assert metrics["train_nll"] < 40 * np.log(2) < metrics["valid_nll"]


def test_rws_with_too_few_rows_reports_no_validation_nll():
    machine = build_machine({"name": "rws", "epochs": 200, "rate": 0.05})
    events = record_events(machine)
    machine.learn(PATTERNS[:2])
    assert [list(metrics) for _, _, metrics in events] == [["train_nll"]] * 200
    assert [line.label for line in machine.exhibits()[0].lines] == ["training, K=5"]
    assert machine.log_probability(PATTERNS[:2]).values.mean() > -2
