"""Imputation, likelihoods and training with missing bits, against enumeration in float64."""

import itertools

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit, log_expit

import laminae
from laminae import MISSING_BIT, Seed, UserError
from laminae_plugins.helmholtz.imputation import estimate_conditional_means
from laminae_plugins.helmholtz.likelihood import estimate_log_likelihood
from laminae_plugins.helmholtz.rules.gradients import (
    GradientSettings,
    Minibatch,
    partition_parameters,
)
from laminae_plugins.helmholtz.rules.wake_sleep import WakeSleep

HIDDEN, WIDTH = (2, 3), 4
CODED = np.array(list(itertools.product((0, 1, MISSING_BIT), repeat=WIDTH)), np.uint8)
ROWS = np.where(CODED == MISSING_BIT, np.nan, CODED)


@pytest.fixture(params=[False, True], ids=["plain", "autoregressive"])
def machine(request):
    machine = laminae.build(
        "layer/helmholtz", width=WIDTH, hidden=HIDDEN, autoregressive=request.param
    )
    machine.parameters[:] = np.random.default_rng(0).normal(0, 1.2, len(machine.parameters))
    for stage in machine.network.generative:
        stage.lateral[:] = np.triu(stage.lateral, 1)
    for stage in machine.network.recognition:
        stage.weights[:] *= 0.3
        stage.bias[:] *= 0.3
    return machine


def enumerate_posterior(network, rows=ROWS):
    """Return the log-probability of each row's observed bits, and its conditional means."""
    states = np.array(list(itertools.product((0.0, 1.0), repeat=sum(network.sizes))))
    layers, log_joint = np.split(states, np.cumsum(HIDDEN), axis=1), 0
    for stage in network.generative:
        z = stage.bias + (0 if stage.source is None else layers[stage.source] @ stage.weights)
        z = z + (layers[stage.target] @ stage.lateral if len(stage.lateral) else 0)
        log_joint += log_expit((2 * layers[stage.target] - 1) * z).sum(axis=1)
    agrees = ((rows[:, None] == layers[-1]) | np.isnan(rows[:, None])).all(axis=2)
    weights = agrees * np.exp(log_joint)
    return np.log(weights.sum(axis=1)), weights @ layers[-1] / weights.sum(axis=1, keepdims=True)


def test_impute_of_small_machine_is_exact(machine):
    expected = enumerate_posterior(machine.network)[1]
    np.testing.assert_allclose(machine.impute(ROWS, probabilities=True), expected, atol=1e-5)
    np.testing.assert_array_equal(machine.impute(ROWS), expected > 0.5)


def test_gibbs_imputation_converges_to_enumeration(machine):
    actual = estimate_conditional_means(machine.network, CODED, Seed(0), sweep_count=10_000)
    np.testing.assert_allclose(actual, enumerate_posterior(machine.network)[1], atol=0.02)


def test_marginal_likelihood_matches_enumeration(machine):
    expected = enumerate_posterior(machine.network)[0]
    estimate = estimate_log_likelihood(machine.network, CODED, 3000, Seed(0))
    for actual in (estimate, machine.log_probability(ROWS, 3000, allow_missing=True)):
        assert (np.abs(actual.values - expected) < 4.5 * actual.errors + 1e-5).all()
        assert actual.errors.max() < 0.15


def test_rws_gradient_is_that_of_marginal_likelihood(machine):
    network, row = machine.network, np.array([[np.nan, 1, np.nan, 0]])
    incomplete = np.tile(np.nan_to_num(row, nan=MISSING_BIT), (40, 1)).astype(np.float32)
    actual, settings = np.zeros_like(network.parameters), GradientSettings(4000, 1.0, 0.0, True)
    batch = Minibatch(network, actual, partition_parameters(network, 40, 4000, 1), 40, settings)
    batch.shards[0].evaluate(incomplete % 2, Seed(1).streams(), incomplete)
    batch.write_gradient(0)
    is_free = network.with_parameters(np.zeros_like(actual))
    for stage in is_free.generative:
        stage.weights[:], stage.bias[:] = 1, 1
        stage.lateral[:] = np.triu(np.ones_like(stage.lateral), 1)
    for index in np.flatnonzero(is_free.parameters):
        step = 1e-4 * (np.arange(len(actual)) == index)
        upper, lower = (
            enumerate_posterior(network.with_parameters(network.parameters + change), row)[0][0]
            for change in (step, -step)
        )
        assert actual[index] / 40 == pytest.approx((upper - lower) / 2e-4, abs=0.015)


@pytest.mark.parametrize("autoregressive", [False, True])
def test_row_result_does_not_depend_on_other_rows(autoregressive):
    machine = laminae.build(
        "layer/helmholtz", width=WIDTH, hidden=(30,), autoregressive=autoregressive
    )
    machine.network.generative[-1].weights[:] = np.random.default_rng(0).normal(0, 1, (30, WIDTH))
    for compute in (
        lambda rows: machine.predict_missing(rows, None, np.random.default_rng(0)),
        lambda rows: machine.score(rows, 40, np.random.default_rng(0)).values,
    ):
        np.testing.assert_allclose(compute(CODED[::-7]), compute(CODED)[::-7], atol=1e-9)


@pytest.mark.parametrize(
    "convert",
    [
        np.ma.masked_invalid,
        lambda rows: list(np.ma.masked_equal(np.nan_to_num(rows, nan=7).astype(int), 7)),
        lambda rows: pd.DataFrame(rows).astype("Int64"),
        lambda rows: pd.DataFrame(rows).astype("boolean"),
        lambda rows: np.where(np.isnan(rows), None, rows),
    ],
)
def test_impute_accepts_each_missing_marker(machine, convert):
    np.testing.assert_array_equal(machine.impute(convert(ROWS)), machine.impute(ROWS))


@pytest.mark.parametrize("method", ["impute", "learn", "fit"])
@pytest.mark.parametrize("rows", [CODED, ROWS / 2, np.nan_to_num(ROWS, nan=np.inf)])
def test_values_other_than_bits_and_nan_are_refused(machine, method, rows):
    with pytest.raises(UserError, match="expected 0 or 1"):
        getattr(machine, method)(rows)


@pytest.mark.parametrize(
    "rule", [{"name": "rws", "epochs": 20, "rate": 0.03}, {"cycles": 20_000, "visible_rate": 0.03}]
)
def test_training_marginalizes_missing_bits(rule):
    rng = np.random.default_rng(0)
    rows = np.repeat(rng.random((600, 1)) < 0.7, WIDTH, axis=1).astype(float)
    rows[rng.random(rows.shape) < 0.4] = np.nan
    machine = laminae.build("layer/helmholtz", width=WIDTH, hidden=HIDDEN, rule=rule)
    machine.learn(rows)
    # Treating missing bits as zeros would give 0.09 for the pattern of ones.
    probabilities = np.exp(machine.log_probability([[0] * WIDTH, [1] * WIDTH]).values)
    assert probabilities == pytest.approx([0.3, 0.7], abs=0.1)


def test_rule_without_missing_support_is_refused_by_name(machine, monkeypatch):
    monkeypatch.setattr(WakeSleep, "accepts_missing", False)
    with pytest.raises(UserError, match="missing cells, which rule/wake_sleep"):
        machine.learn(ROWS)


def test_represent_returns_mean_field_recognition_probabilities(machine):
    patterns, (lower, upper) = CODED % 2, machine.network.recognition
    means = expit(patterns @ lower.weights + lower.bias)
    expected = np.hstack([expit(means @ upper.weights + upper.bias), means])
    np.testing.assert_allclose(machine.represent(patterns), expected, atol=1e-6)


class IncompleteWorld(laminae.PatternWorld[laminae.Config]):
    image_shape = (1, WIDTH)

    def sample(self, count, rng):
        return rng.choice(CODED, count)

    def splits(self):
        return laminae.Splits(CODED, CODED[CODED[:, 0] == MISSING_BIT], CODED)


def test_density_reports_likelihood_of_observed_bits():
    laminae.register("incomplete", IncompleteWorld)
    task = laminae.build(
        "task/density", world=IncompleteWorld, layer={"hidden": HIDDEN}, rule={"cycles": 500}
    )
    task.train()
    metrics = task.evaluate().metrics
    assert metrics["test_nll"] == pytest.approx(-enumerate_posterior(task.layer.network)[0].mean())
    assert metrics["baseline_nll"] == pytest.approx(WIDTH * 2 / 3 * np.log(2))


def compute_conditional_means(layer, pattern):
    """Return P(bit = 1 | observed bits), by scoring each completion of the NaN in `pattern`."""
    is_missing = np.isnan(pattern)
    completions = np.tile(pattern, (2 ** is_missing.sum(), 1))
    completions[:, is_missing] = list(itertools.product((0, 1), repeat=is_missing.sum()))
    weights = np.exp(layer.log_probability(completions).values)
    return np.average(completions, axis=0, weights=weights)


def test_imputed_probabilities_of_a_one_hot_group_match_enumeration():
    rng = np.random.default_rng(0)
    first = rng.integers(7, size=1000)
    second = np.where(rng.random(1000) < 0.5, first, rng.integers(7, size=1000))
    rule = {"name": "rws", "epochs": 60, "rate": 0.03}
    layer = laminae.build("layer/helmholtz", width=14, hidden=[4], autoregressive=True, rule=rule)
    layer.learn(np.hstack([np.eye(7)[first], np.eye(7)[second]]))
    patterns = np.hstack([np.eye(7), np.full((7, 7), np.nan)])
    expected = np.array([compute_conditional_means(layer, pattern) for pattern in patterns])
    assert layer.impute(patterns, probabilities=True) == pytest.approx(expected, abs=1e-9)

    rows = np.nan_to_num(patterns, nan=MISSING_BIT).astype(np.uint8)
    seed = Seed.drawn(layer.seed.child("impute").generator())
    errors = np.abs(estimate_conditional_means(layer.network, rows, seed) - expected)[:, 7:]
    assert errors.mean() < 0.045  # single-bit updates alone give about 0.06


@pytest.mark.parametrize("autoregressive", [False, True])
def test_impute_is_exact_for_few_missing_bits_whatever_the_other_rows(autoregressive):
    layer = laminae.build("layer/helmholtz", width=30, hidden=[2, 3], autoregressive=autoregressive)
    rng = np.random.default_rng(0)
    layer.parameters[:] = rng.normal(size=len(layer.parameters))
    for stage in layer.network.generative:
        stage.lateral[:] = np.triu(stage.lateral, 1)
    patterns = rng.integers(2, size=(6, 30)).astype(float)
    for pattern, count in zip(patterns, (3, 1, 3, 0, 8, 20), strict=True):
        pattern[rng.choice(30, count, replace=False)] = np.nan
    actual = layer.impute(patterns, probabilities=True)
    expected = np.array([compute_conditional_means(layer, pattern) for pattern in patterns[:-1]])
    assert actual[:-1] == pytest.approx(expected, abs=1e-9)
    assert np.array_equal(actual[-1:], layer.impute(patterns[-1:], probabilities=True))
