"""The same learning in JAX, written as a JAX user would for speed. Run as a script, it prints JSON.

Both baselines are jitted whole, scan over their steps, and are timed after compilation. The RWS
baseline computes the first recognition layer once for each pattern, not once for each draw, and has
explicit gradients, so that no forward pass is repeated.
"""

import itertools
import json
import sys
import time

import jax
import jax.numpy as jnp
import numpy as np


def time_call(repeats, function, *args):
    jax.block_until_ready(function(*args))
    times = []
    for _ in range(repeats):
        start_time = time.perf_counter()
        jax.block_until_ready(function(*args))
        times.append(time.perf_counter() - start_time)
    return min(times)


def time_wake_sleep(cycles):
    """Return the seconds for Kirby's 1-4-9 machine. Random numbers are drawn before the scan."""
    rows = np.array([r for r in itertools.product((0, 1), repeat=3) if 0 < sum(r) < 3], np.float32)
    world = jnp.vstack([np.tile(rows, 3), rows.repeat(3, axis=1)])
    probabilities = jnp.array([2 / 18] * 6 + [1 / 18] * 6)

    def compute_activation(weights, inputs):
        return jax.nn.sigmoid(weights @ jnp.append(inputs, 1))

    def update_weights(weights, rate, source, target):
        return weights + rate * jnp.outer(
            target - compute_activation(weights, source), jnp.append(source, 1)
        )

    def run_cycle(state, inputs):
        (top, middle, bottom, up, higher), (d, u) = state, inputs
        y = (u[:4] < compute_activation(up, d)).astype(float)
        x = (u[4:5] < compute_activation(higher, y)).astype(float)
        top += 0.01 * (x - jax.nn.sigmoid(top))
        middle, bottom = update_weights(middle, 0.01, x, y), update_weights(bottom, 0.15, y, d)
        x = (u[5:6] < jax.nn.sigmoid(top)).astype(float)
        y = (u[6:10] < compute_activation(middle, x)).astype(float)
        d = (u[10:] < compute_activation(bottom, y)).astype(float)
        return (
            top,
            middle,
            bottom,
            update_weights(up, 0.15, d, y),
            update_weights(higher, 0.01, y, x),
        ), None

    @jax.jit
    def train(key):
        first, second = jax.random.split(key)
        patterns = jax.random.choice(first, world, (cycles,), p=probabilities)
        start = tuple(map(jnp.zeros, (1, (4, 2), (9, 5), (4, 10), (1, 5))))
        return jax.lax.scan(run_cycle, start, (patterns, jax.random.uniform(second, (cycles, 19))))[
            0
        ]

    return time_call(5, train, jax.random.key(0))


def create_networks(sizes, key):
    def create_layer(i, inputs, units):
        limit = (6 / (inputs + units)) ** 0.5
        shape, key_i = (inputs, units), jax.random.fold_in(key, i)
        return jax.random.uniform(key_i, shape, minval=-limit, maxval=limit), -jnp.ones(units)

    p = [create_layer(i, a, b) for i, (a, b) in enumerate(itertools.pairwise([0, *sizes]))]
    q = [create_layer(100 + i, a, b) for i, (a, b) in enumerate(itertools.pairwise(sizes[::-1]))]
    return p, q


def compute_log_bernoulli(z, state):
    return jnp.sum(state * z - jax.nn.softplus(z), axis=-1)


def sample_bernoulli(key, z, shape):
    return (jax.random.uniform(key, shape) < jax.nn.sigmoid(z)).astype(jnp.float32)


def sample_posterior(networks, x, samples, key):
    """Return states (batch, 1 or K, units), visible first, both networks' logits, and weights."""
    (p, q), states, q_logits = networks, [x[:, None]], []
    for (w, b), k in zip(q, jax.random.split(key, len(q)), strict=True):
        q_logits.append(states[-1] @ w + b)
        states.append(sample_bernoulli(k, q_logits[-1], (len(x), samples, len(b))))
    top_down = states[::-1]
    p_logits = [p[0][1], *(s @ w + b for s, (w, b) in zip(top_down, p[1:], strict=False))]
    log_p = sum(map(compute_log_bernoulli, p_logits, top_down, strict=True))
    return (
        states,
        p_logits,
        q_logits,
        log_p - sum(map(compute_log_bernoulli, q_logits, states[1:], strict=True)),
    )


def compute_layer_gradient(inputs, errors):
    errors = errors.sum(axis=1, keepdims=True) if inputs.shape[1] == 1 else errors
    inputs, errors = inputs.reshape(-1, inputs.shape[-1]), errors.reshape(-1, errors.shape[-1])
    return inputs.T @ errors, errors.sum(axis=0)


def compute_rws_gradient(networks, x, samples, key):
    (p, q), (wake_key, *sleep_keys) = networks, jax.random.split(key, 1 + len(networks[0]))
    states, p_logits, q_logits, log_weights = sample_posterior(networks, x, samples, wake_key)
    weights, top_down = jax.nn.softmax(log_weights, axis=1)[..., None] / len(x), states[::-1]
    errors = [weights * (s - jax.nn.sigmoid(z)) for s, z in zip(top_down, p_logits, strict=True)]
    p_gradient = [
        (p[0][0], errors[0].sum((0, 1))),
        *map(compute_layer_gradient, top_down[:-1], errors[1:], strict=True),
    ]
    sleep_states = [jnp.zeros((len(x), 1, 0))]
    for (w, b), k in zip(p, sleep_keys, strict=True):
        sleep_states.append(sample_bernoulli(k, sleep_states[-1] @ w + b, (len(x), 1, len(b))))
    sleep_states, q_gradient = sleep_states[:0:-1], []
    for i, (w, b) in enumerate(q):
        wake_gradient = compute_layer_gradient(
            states[i], weights * (states[i + 1] - jax.nn.sigmoid(q_logits[i]))
        )
        sleep_gradient = compute_layer_gradient(
            sleep_states[i],
            (sleep_states[i + 1] - jax.nn.sigmoid(sleep_states[i] @ w + b)) / len(x),
        )
        q_gradient.append(
            tuple((a + s) / 2 for a, s in zip(wake_gradient, sleep_gradient, strict=True))
        )
    return p_gradient, q_gradient


def time_rws(sizes, samples, batch, count):
    """Return the seconds for a pattern in training with Adam, and for a draw in evaluation."""
    data = jnp.asarray(np.random.default_rng(0).random((count, sizes[-1])) < 0.13, jnp.float32)

    def run_step(state, inputs):
        (networks, m, v, t), (x, key) = state, inputs
        g, t = compute_rws_gradient(networks, x, samples, key), t + 1
        m = jax.tree.map(lambda m, g: 0.9 * m + 0.1 * g, m, g)
        v = jax.tree.map(lambda v, g: 0.999 * v + 0.001 * g * g, v, g)
        rate = 0.001 * jnp.sqrt(1 - 0.999**t) / (1 - 0.9**t)
        networks = jax.tree.map(lambda w, m, v: w + rate * m / (jnp.sqrt(v) + 1e-8), networks, m, v)
        return (networks, m, v, t), None

    @jax.jit
    def run_epoch(networks, data, key):
        zeros, batches = jax.tree.map(jnp.zeros_like, networks), data.reshape(-1, batch, sizes[-1])
        return jax.lax.scan(
            run_step, (networks, zeros, zeros, 0.0), (batches, jax.random.split(key, len(batches)))
        )[0]

    @jax.jit
    def evaluate(networks, data, key):
        def evaluate_block(inputs):
            return jax.nn.logsumexp(
                sample_posterior(networks, inputs[0], 500, inputs[1])[-1], axis=1
            )

        return jax.lax.map(
            evaluate_block, (data[:200].reshape(50, 4, -1), jax.random.split(key, 50))
        )

    arguments = create_networks(sizes, jax.random.key(0)), data, jax.random.key(1)
    return time_call(3, run_epoch, *arguments) / count, time_call(3, evaluate, *arguments) / (
        200 * 500
    )


if __name__ == "__main__":
    print(
        json.dumps(
            {"wake_sleep": time_wake_sleep, "rws": time_rws}[sys.argv[1]](*json.loads(sys.argv[2]))
        )
    )
