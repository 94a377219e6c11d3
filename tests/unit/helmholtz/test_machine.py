"""Likelihoods, learning steps and gradients, against enumeration in float64."""

import itertools
import tracemalloc

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numba import TypingError
from numpy.testing import assert_allclose
from scipy import sparse
from scipy.special import expit, log_expit, logsumexp, softmax

import laminae
from laminae import Seed, UserError, draw_uniform_at, splitmix64, uniform
from laminae_plugins.helmholtz.likelihood import estimate_log_likelihood
from laminae_plugins.helmholtz.network import Network, count_parameters
from laminae_plugins.helmholtz.products import find_matches, multiply_binary
from laminae_plugins.helmholtz.rules.adam import BLOCK_DTYPE, apply_adam_step
from laminae_plugins.helmholtz.rules.gradients import (
    GradientSettings,
    Minibatch,
    partition_parameters,
)
from laminae_plugins.helmholtz.rules.rws import RwsConfig
from laminae_plugins.helmholtz.rules.trainer import RwsTrainer

SHAPES = [((2,), False), ((1, 3), False), ((2, 1, 2), False), ((2, 2), True)]
parametrize_shapes = pytest.mark.parametrize(("hidden", "autoregressive"), SHAPES)
WIDTH = 3
PATTERNS = np.array(list(itertools.product((0, 1), repeat=WIDTH)), np.uint8)


def create_random_machine(hidden, autoregressive, scale=1.0):
    machine = laminae.build(
        "layer/helmholtz", width=WIDTH, hidden=hidden, autoregressive=autoregressive
    )
    machine.parameters[:] = np.random.default_rng(0).normal(0, scale, len(machine.parameters))
    for stage in machine.network.generative:
        stage.lateral[:] = np.triu(stage.lateral, 1)
    return machine


def compute_inputs(stage, state):
    z = stage.bias.astype(float)
    z = z if stage.source is None else z + state[stage.source] @ stage.weights
    return z + state[stage.target] @ stage.lateral if len(stage.lateral) else z


def compute_log_probability(stages, state):
    return sum(
        log_expit((2 * state[s.target] - 1) * compute_inputs(s, state)).sum() for s in stages
    )


def enumerate_states(network, pattern):
    layers = [map(np.array, itertools.product((0.0, 1.0), repeat=n)) for n in network.sizes[:-1]]
    return [[*hidden, pattern.astype(float)] for hidden in itertools.product(*layers)]


def enumerate_log_likelihood(network, pattern):
    return logsumexp(
        [compute_log_probability(network.generative, s) for s in enumerate_states(network, pattern)]
    )


@parametrize_shapes
@pytest.mark.parametrize("scale", [1, 1000])
def test_exact_likelihood_is_the_sum_over_hidden_states(hidden, autoregressive, scale):
    machine = create_random_machine(hidden, autoregressive, scale)
    actual = machine.log_probability(PATTERNS)
    assert actual.method == "exact"
    expected = [enumerate_log_likelihood(machine.network, pattern) for pattern in PATTERNS]
    assert actual.values == pytest.approx(expected, rel=1e-5, abs=1e-5)
    assert np.isfinite(estimate_log_likelihood(machine.network, PATTERNS, 10, Seed(0)).values).all()


@pytest.mark.parametrize("hidden", [(11, 1), (1, 2, 8)])
def test_exact_likelihood_spans_several_blocks_of_hidden_states(hidden):
    machine = create_random_machine(hidden, False, 1)
    actual = machine.log_probability(PATTERNS[:2], 10_000).values
    expected = [enumerate_log_likelihood(machine.network, pattern) for pattern in PATTERNS[:2]]
    assert actual == pytest.approx(expected, rel=1e-5)


def test_log_probability_does_not_overflow_in_wide_layer():
    machine = laminae.build("layer/helmholtz", width=5000, hidden=[1])
    assert machine.log_probability(np.ones(5000)).values == pytest.approx([5000 * np.log(0.5)])


@parametrize_shapes
def test_importance_sampling_error_matches_reported_standard_error(hidden, autoregressive):
    machine = create_random_machine(hidden, autoregressive, 0.6)
    exact = machine.log_probability(PATTERNS).values
    estimates = [
        estimate_log_likelihood(machine.network, PATTERNS, 3000, Seed(i)) for i in range(40)
    ]
    z = np.array([(estimate.values - exact) / estimate.errors for estimate in estimates])
    assert z.mean() == pytest.approx(0, abs=0.2)
    assert z.std() == pytest.approx(1, abs=0.15)


def test_log_probability_memory_is_independent_of_sample_count():
    machine, peaks = laminae.build("layer/helmholtz", width=50, hidden=[100]), []
    for samples in (10, 2000, 100_000):
        tracemalloc.start()
        machine.log_probability(np.zeros((2, 50)), samples)
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[2] < 1.2 * peaks[1]


def test_infer_estimates_posterior_mean():
    machine = create_random_machine((2,), False, 0.5)
    states = enumerate_states(machine.network, PATTERNS[5])
    joint = np.exp([compute_log_probability(machine.network.generative, state) for state in states])
    expected = joint @ [state[0] for state in states] / joint.sum()
    estimates = []
    for key in range(200):
        machine.seed = Seed(key)
        estimates.append(machine.infer(PATTERNS[5])[0])
    assert np.mean(estimates, axis=0) == pytest.approx(expected, abs=0.02)


@parametrize_shapes
def test_wake_sleep_cycle_matches_equations(hidden, autoregressive):
    machine = create_random_machine(hidden, autoregressive)
    network, rule = machine.network, machine.rules[0]
    expected, stream = network.with_parameters(machine.parameters.astype(float)), Seed(4).streams()
    state = [np.zeros(size) for size in hidden] + [PATTERNS[6].astype(float)]
    for sampler, learner in (
        (expected.recognition, expected.generative),
        (expected.generative, expected.recognition),
    ):
        for stage in sampler:
            for unit in range(len(stage.bias)):
                state[stage.target][unit] = uniform(stream, 0) < expit(
                    compute_inputs(stage, state)[unit]
                )
        for stage in learner:
            rate = 0.15 if len(hidden) in (stage.source, stage.target) else 0.01
            step = rate * (state[stage.target] - expit(compute_inputs(stage, state)))
            stage.bias[:] += step
            stage.lateral[:] += np.triu(np.outer(state[stage.target], step), 1)[
                : len(stage.lateral)
            ]
            if stage.source is not None:
                stage.weights[:] += np.outer(state[stage.source], step)

    rule.train_block(network, PATTERNS[6:7], Seed(4))
    assert machine.parameters == pytest.approx(expected.parameters, abs=1e-6)


def compute_gradient(network, patterns, settings, partition_count):
    gradient = np.zeros_like(network.parameters)
    partitions = partition_parameters(network, len(patterns), settings.samples, partition_count)
    batch = Minibatch(network, gradient, partitions, len(patterns), settings)
    for step in range(2):  # the second step must not depend on what the first left in the buffers
        estimate = sum(
            shard.evaluate(patterns[shard.pattern_rows], Seed(step).streams([i]))
            for i, shard in enumerate(batch.shards)
        )
        for index in range(partition_count):
            batch.write_gradient(index)
    return batch, gradient, estimate


def create_wide_network(sizes, autoregressive):
    rng = np.random.default_rng(0)
    parameters = rng.normal(0, 0.1, count_parameters(sizes, autoregressive)).astype(np.float32)
    network = Network(sizes, autoregressive, parameters)
    for stage in network.generative:
        stage.lateral[:] = np.triu(stage.lateral, 1)
    return network


@pytest.mark.parametrize("autoregressive", [False, True])
@pytest.mark.parametrize(("pattern_count", "partition_count"), [(9, 1), (9, 2), (3, 4)])
def test_wide_gradient_matches_delta_rule(autoregressive, pattern_count, partition_count):
    network, samples = create_wide_network((1, 131, 290), autoregressive), 4
    patterns = np.random.default_rng(1).integers(2, size=(pattern_count, 290))
    settings = GradientSettings(samples, 0.5, 0.0, has_missing=False)
    batch, actual, _ = compute_gradient(network, patterns, settings, partition_count)
    visible = np.vstack([patterns.repeat(samples, axis=0), batch.states[-1][pattern_count:]])
    states = [layer.astype(float) for layer in (*batch.states[:-1], visible)]
    log_ratios = [
        compute_log_probability(network.generative, state)
        - compute_log_probability(network.recognition, state)
        for state in zip(*(layer[:-pattern_count] for layer in states), strict=True)
    ]
    weights = softmax(np.reshape(log_ratios, (-1, samples)), axis=1).ravel()
    actual = network.with_parameters(actual)
    for stages, gradients, coefficients in (
        (network.generative, actual.generative, np.r_[weights, np.zeros(pattern_count)]),
        (network.recognition, actual.recognition, np.r_[weights, np.ones(pattern_count)] / 2),
    ):
        for stage, gradient in zip(stages, gradients, strict=True):
            target = states[stage.target]
            errors = coefficients[:, None] * (target - expit(compute_inputs(stage, states)))
            assert_allclose(gradient.bias, errors.sum(axis=0), atol=1e-4)
            if stage.source is not None:
                assert_allclose(gradient.weights, states[stage.source].T @ errors, atol=1e-4)
            if len(stage.lateral):
                assert_allclose(gradient.lateral, np.triu(target.T @ errors, 1), atol=1e-4)
                assert not np.tril(gradient.lateral).any()


@pytest.mark.parametrize("autoregressive", [False, True])
def test_dream_compares_each_unit_with_its_own_draw(autoregressive):
    network = create_wide_network((5, 37), autoregressive)
    states = network.dream(70, Seed(3))
    for stage in network.generative:
        key, target = np.uint64(splitmix64(np.uint64(3), stage.offset)), states[stage.target]
        draws = np.reshape([draw_uniform_at(key, i) for i in range(target.size)], target.shape)
        assert (target == (draws < expit(compute_inputs(stage, states)))).all()


@pytest.mark.parametrize(
    ("sizes", "batch_size"), [((3, 150), 5), ((70, 300), 60), ((70, 1000), 200)]
)
def test_trainer_updates_every_free_parameter_once(sizes, batch_size):
    network = create_wide_network(sizes, autoregressive=True)
    patterns = np.random.default_rng(1).integers(2, size=(batch_size, sizes[-1]), dtype=np.uint8)
    config = RwsConfig(batch_size=batch_size, l2=3, lateral_l2=7)
    expected = network.with_parameters(network.parameters.copy())
    for stage in expected.generative:
        stage.weights[:] *= -3
        stage.lateral[:] *= -7
        stage.bias[:] = 0
    for stage in expected.recognition:
        stage.weights[:], stage.bias[:] = 0, 0
    trainer = RwsTrainer(network, dict(config), patterns)
    trainer.train_epoch(patterns, Seed(0), map)
    first_moment = 0.1 * (trainer.gradient + expected.parameters) / batch_size
    assert_allclose(trainer.moments[0], first_moment, atol=1e-7)


@parametrize_shapes
@pytest.mark.parametrize(("wake", "prune"), [(1.0, 0.0), (0.0, 0.0), (0.5, 0.05)])
def test_rws_gradient_matches_finite_differences(hidden, autoregressive, wake, prune):
    network, pattern = create_random_machine(hidden, autoregressive, 0.6).network, PATTERNS[3]
    wake_states = enumerate_states(network, pattern)
    dreams = [state for other in PATTERNS for state in enumerate_states(network, other)]
    posterior, prior = (
        np.exp([compute_log_probability(network.generative, s) for s in states])
        for states in (wake_states, dreams)
    )

    def compute_objective(parameters):
        perturbed = network.with_parameters(parameters)
        q_wake, q_sleep = (
            [compute_log_probability(perturbed.recognition, s) for s in states]
            for states in (wake_states, dreams)
        )
        return (
            enumerate_log_likelihood(perturbed, pattern)
            + wake * posterior @ q_wake / posterior.sum()
            + (1 - wake) * prior @ q_sleep
        )

    start, perturbations = network.parameters.astype(float), 1e-6 * np.eye(len(network.parameters))
    expected = network.with_parameters(
        np.array([compute_objective(start + perturbation) for perturbation in perturbations])
    )
    expected.parameters[:] = (expected.parameters - compute_objective(start)) / 1e-6
    for stage in expected.generative:
        stage.lateral[:] = np.triu(stage.lateral, 1)
    count, settings = 4000, GradientSettings(200, wake, prune, has_missing=False)
    _, actual, estimate = compute_gradient(network, np.tile(pattern, (count, 1)), settings, 2)
    assert actual / count == pytest.approx(expected.parameters, abs=0.025)
    assert estimate / count == pytest.approx(enumerate_log_likelihood(network, pattern), abs=0.02)


def test_assess_accepts_column_major_states():
    network = create_wide_network((9, 20), autoregressive=True)
    states = network.dream(4, Seed(0))
    actual = network.assess(network.generative, list(map(np.asfortranarray, states)))
    rows = zip(*states, strict=True)
    expected = [compute_log_probability(network.generative, state) for state in rows]
    assert_allclose(actual.log_probability, expected, rtol=1e-6)


def test_dream_and_recognise_use_independent_streams():
    network = laminae.build("layer/helmholtz", width=WIDTH, hidden=[50]).network
    hidden, visible = network.dream(100, Seed(0))
    assert np.mean(network.recognise(visible, 1, Seed(0))[0][0] == hidden) == pytest.approx(
        0.5, abs=0.03
    )


def test_assess_refuses_foreign_stages_and_mismatched_states():
    network = create_random_machine((2, 3), False).network
    states = network.dream(4, Seed(0))
    with pytest.raises(UserError, match="another network"):
        network.assess(network.with_parameters(network.parameters.copy()).generative, states)
    with pytest.raises(UserError, match="row counts"):
        network.assess(network.recognition, [*states[:2], states[2][:0]])


@pytest.mark.parametrize("concavity", [0, 1.5])
def test_adam_step_matches_equations(concavity):
    rng = np.random.default_rng(0)
    w, average, m, gradient = rng.normal(size=(4, 37)).astype(np.float32)
    v = m**2
    g = 0.5 * gradient - 0.2 * w - 0.1 * np.sign(w) / (1 + concavity * np.abs(w))
    expected = w + 0.01 * (0.9 * m + 0.1 * g) / (np.sqrt(0.99 * v + 0.01 * g**2) + 1e-3)
    mean = 0.75 * average + 0.25 * expected
    settings = np.array([0.5, 0.01, 0.9, 0.99, 1e-3, 0.25, concavity], np.float32)
    apply_adam_step(
        w,
        gradient,
        np.array([m, v]),
        average,
        np.array([(0, 37, 0.1, 0.2)], BLOCK_DTYPE),
        settings,
    )
    assert w == pytest.approx(expected, abs=1e-6)
    assert average == pytest.approx(mean, abs=1e-6)


def find_ones(states):
    return find_matches(states, np.float32(1), 0, states.shape[1], len(states))


@given(st.integers(1, 20), st.integers(0, 70), st.integers(1, 250), st.integers(0, 40))
def test_multiply_binary_matches_matmul(group_size, inner, columns, start):
    rng, stop = np.random.default_rng(columns), start + columns
    states = np.array(rng.random((2 * group_size, inner)) < 0.4, np.float32)
    matrix, addend = (rng.normal(size=(n, stop + start % 2)).astype(np.float32) for n in (inner, 2))
    actual = np.full((len(states) + 1, matrix.shape[1]), 7, np.float32)
    expected = actual.copy()
    expected[:-1, start:stop] = (states @ matrix + addend.repeat(group_size, axis=0))[:, start:stop]
    multiply_binary(*find_ones(states), matrix, addend, actual[:-1], start, stop)
    assert_allclose(actual, expected, atol=1e-4)


@given(st.integers(0, 40), st.integers(0, 40), st.integers(1, 3))
def test_find_matches_agrees_with_flatnonzero(start, length, copies):
    values = np.random.default_rng(length).integers(3, size=(4, 80)).astype(np.float32)
    indices, spans = find_matches(values, np.float32(2), start, start + length, 4 * copies)
    for row, span in zip(values.repeat(copies, axis=0), spans, strict=True):
        assert list(indices[slice(*span)]) == list(np.flatnonzero(row[start:][:length] == 2))


@pytest.mark.parametrize(
    "matrix",
    [
        np.ones((3, 70), np.float32, order="F"),
        np.ones((3, 140), np.float32)[:, ::2],
        np.ones((3, 70)),
    ],
)
def test_multiply_binary_refuses_noncontiguous_or_float64_matrix(matrix):
    states, out = np.ones((2, 3), np.float32), np.zeros((2, 70), np.float32)
    with pytest.raises((TypeError, TypingError), match=r"contiguous float32|unify.*float64"):
        multiply_binary(*find_ones(states), matrix, out[:1], out, 0, 70)


ROW_METHODS = {
    "infer": lambda machine, rows: machine.infer(rows),
    "encode": lambda machine, rows: machine.encode(rows),
    "represent": lambda machine, rows: machine.represent(rows),
    "log_probability": lambda machine, rows: machine.log_probability(rows, 30).values,
    "score": lambda machine, rows: machine.score(rows, 1500, np.random.default_rng(0)).values,
    "reconstruct": lambda machine, rows: machine.reconstruct(rows, np.random.default_rng(0)),
}
parametrize_row_methods = pytest.mark.parametrize("method", ROW_METHODS.values(), ids=ROW_METHODS)


@parametrize_row_methods
@pytest.mark.parametrize("hidden", [(5, 11), (7, 33)])
def test_row_result_is_independent_of_other_rows(method, hidden):
    machine = laminae.build("layer/helmholtz", width=13, hidden=hidden)
    rng = np.random.default_rng(0)
    machine.parameters[:] = rng.normal(size=len(machine.parameters))
    patterns = rng.integers(2, size=(70, 13))
    expected = method(machine, patterns)
    assert_allclose(method(machine, patterns[::-1])[::-1], expected, atol=1e-9)
    assert_allclose(method(machine, patterns[41]), expected[41:42], atol=1e-9)


@parametrize_row_methods
def test_row_methods_accept_common_containers(method):
    machine = create_random_machine((2, 3), False)
    expected = method(machine, PATTERNS)
    for rows in (sparse.csr_array(PATTERNS), pd.DataFrame(PATTERNS), PATTERNS[:, None] > 0):
        np.testing.assert_array_equal(method(machine, rows), expected)
    assert len(method(machine, PATTERNS[:0])) == 0


@pytest.mark.parametrize(
    "method",
    [
        *ROW_METHODS.values(),
        lambda machine, rows: machine.network.recognise(rows, 1, Seed(0)),
        lambda machine, rows: machine.network.assess(machine.network.generative, [[[0, 1]], rows]),
    ],
)
@pytest.mark.parametrize("rows", [[[0, 0.6, 1]], np.ma.array([[0, 1, 1]], mask=[[0, 1, 0]])])
def test_public_methods_refuse_grey_and_masked_values(method, rows):
    with pytest.raises(UserError, match=r"is 0\.6|masked"):
        method(create_random_machine((2,), False), rows)


def test_sample_validates_count_and_generator():
    machine, rng = create_random_machine((2,), False), np.random.default_rng(0)
    assert machine.sample(np.uint8(200), rng).shape == (200, WIDTH)
    for count in (-1, 2.5, True, "3"):
        with pytest.raises(UserError, match="count="):
            machine.sample(count, rng)
    with pytest.raises(UserError, match="rng=0"):
        machine.sample(1, 0)
