"""Selection of the architecture and the priors on validation data."""

import numpy as np
import pytest

import laminae
from laminae_plugins.helmholtz.network import Architecture
from laminae_plugins.helmholtz.rules import selection
from laminae_plugins.helmholtz.rules.rws import RwsConfig

AUTO_RULE = {"name": "rws", "rate": "auto", "l1": "auto", "lateral_l1": "auto"}
# A Markov chain, which autoregressive weights model exactly.
CHAINS = np.cumsum(np.random.default_rng(0).random((300, 12)) < 0.15, axis=1) % 2


@pytest.fixture(autouse=True)
def _reduce_budget(monkeypatch):
    monkeypatch.setattr(selection, "_get_budget_share", lambda patterns: 0.004)


def train_machine(rule=AUTO_RULE, patterns=CHAINS, **settings):
    settings = {"hidden": "auto", "autoregressive": "auto", **settings}
    machine = laminae.build("layer/helmholtz", width=12, rule=rule, **settings)
    machine.learn(patterns)
    return machine


def test_selected_machine_is_autoregressive_for_chain_and_is_saved():
    machine = train_machine()
    assert machine.network.autoregressive
    laminae.save(machine, "machine.npz")
    loaded = laminae.load("machine.npz")
    assert "layer.autoregressive=true rule.rate=" in loaded.describe_selection()
    assert loaded.describe_selection() == machine.describe_selection()
    for layer in (machine, loaded):
        layer.learn(CHAINS)
    assert loaded.network.sizes == machine.network.sizes
    np.testing.assert_array_equal(loaded.parameters, machine.parameters)


def test_selection_keeps_explicit_values():
    machine = train_machine({**AUTO_RULE, "l1": 0}, autoregressive=False)
    assert not machine.network.autoregressive
    assert machine.rules[0].get_selected_settings().keys() == {"rate", "lateral_l1"}


def test_explicit_epochs_disable_selection():
    machine = train_machine({**AUTO_RULE, "epochs": 1})
    expected = train_machine(
        {"name": "rws", "epochs": 1}, hidden=(10, 50, 150), autoregressive=False
    )
    assert machine.describe_selection() is None
    np.testing.assert_array_equal(machine.parameters, expected.parameters)


def test_local_search_reaches_setting_outside_candidates():
    # A prior this strong removes the chain's dependencies, so each round must weaken it.
    candidate = selection.Candidate(Architecture((1,), True), {"lateral_l1": 45, "rate": 0.05})
    patterns, valid = np.split(CHAINS.astype(np.uint8), [200])
    trials = selection.rank_candidates(
        [candidate], dict(RwsConfig()), patterns, valid, laminae.Seed(0), map, lambda message: None
    )
    assert trials[0].candidate.settings["lateral_l1"] == 45 / 1.5**2
    assert trials[0].valid_nll == min(trial.valid_nll for trial in trials)


@pytest.mark.parametrize(
    ("row_count", "auto_fields", "expected"),
    [
        (100, ["rate", "batch_size"], {"rate": 0.0035, "batch_size": 25}),
        (10_000, ["rate", "batch_size"], {"rate": 0.0071, "batch_size": 100}),
        (10_000, ["rate"], {"rate": 0.002}),
    ],
)
def test_candidate_rate_scales_with_square_root_of_batch_size(row_count, auto_fields, expected):
    patterns = np.zeros((row_count, 100), np.uint8)
    assert selection.create_candidates(patterns, None, auto_fields, 8)[0].settings == expected
