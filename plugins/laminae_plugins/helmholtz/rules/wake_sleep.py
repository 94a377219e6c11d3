"""The online wake-sleep algorithm (Hinton, Dayan, Frey & Neal 1995), as in Kirby's demo.

Equation numbers refer to docs/helmholtz.md.
"""

# ruff: noqa: N806  (the equations name their matrices W and L)

import time
from collections.abc import Sequence
from typing import Any

import numpy as np
from pydantic import Field

from laminae import Array, Config, Examples, Seed, kernel
from laminae_plugins.helmholtz.equations import (
    SAMPLING_BLOCK_ROWS,
    apply_delta_rule,
    compute_error,
    compute_inputs,
    sample_states,
)
from laminae_plugins.helmholtz.missing import complete_patterns
from laminae_plugins.helmholtz.network import Network, Stage
from laminae_plugins.helmholtz.products import FIRST_INDEX
from laminae_plugins.helmholtz.records import get_row_matrix, get_source, get_target, get_weights
from laminae_plugins.helmholtz.rule import Rule
from laminae_plugins.helmholtz.units import FAST_MATH_OPTIONS, NRT_INLINE_OPTIONS, sigmoid

# A block is the cycles of one kernel call. Its size determines the random streams.
_MAX_BLOCK_CYCLES = 2**17
_MAX_BLOCK_COST = 2**27  # parameters times cycles: a fraction of a second
_COMPLETION_BLOCK_CYCLES = 64  # cycles whose missing bits are sampled with the same weights
_COMPLETION_SAMPLES = 8


class WakeSleepConfig(Config):
    """Settings of `WakeSleep`."""

    cycles: int = Field(
        80_000, ge=0, le=10**10, description="Number of cycles: a wake step, then a sleep step."
    )
    rate: float = Field(
        0.01,
        ge=0,
        le=100,
        title="Learning rate",
        description="Learning rate between hidden layers.",
    )
    visible_rate: float = Field(
        0.15,
        ge=0,
        le=100,
        title="Visible learning rate",
        description="Learning rate of weights to and from the visible layer.",
    )


class WakeSleep(Rule[WakeSleepConfig]):
    """Trains each network by the delta rule, on the states that the other one samples.

    After each block of cycles it emits the event "epoch", with the metric `cycles`. Missing bits
    are sampled from the current machine, given the observed ones, for 64 cycles at a time.
    """

    accepts_missing = True

    def find_disabling_setting(self) -> str | None:
        # With visible_rate=0 the visible weights stay 0, so the model stays uniform.
        return next((f for f in ("cycles", "visible_rate") if not getattr(self.config, f)), None)

    def train(self, network: Network, examples: Examples, rng: np.random.Generator) -> None:
        total_cycles, parameters = self.config.cycles, network.parameters
        block_size = min(_MAX_BLOCK_CYCLES, 1 + _MAX_BLOCK_COST // len(parameters))
        seed, checkpoint, completed_cycles = Seed.drawn(rng), self.checkpoint(), 0
        if saved := checkpoint.load():
            parameters[:], completed_cycles = saved["parameters"], int(saved["done"])
        while completed_cycles < total_cycles:
            start_time = time.perf_counter()
            count = min(total_cycles - completed_cycles, block_size)
            patterns = examples.draw(count, seed.child("world", completed_cycles).generator())
            train_block = self._train_incomplete_block if examples.has_missing else self.train_block
            train_block(network, patterns, seed.child("units", completed_cycles))
            examples.tally(count, time.perf_counter() - start_time)
            block_number = completed_cycles // block_size + 1
            completed_cycles += count
            self.check_weights(network)
            self.progress(f"cycle {completed_cycles:,} of {total_cycles:,}")
            if self.emit("epoch", block_number, {"cycles": float(completed_cycles)}):
                break
            if checkpoint.due:
                checkpoint.save({"parameters": parameters, "done": np.array(completed_cycles)})

    def train_block(self, network: Network, patterns: Array, seed: Seed) -> None:
        """Run one cycle on each row of `patterns`. The arguments are not validated.

        Args:
            network: The weights to change in place.
            patterns: Zeros and ones: uint8 (cycles, width).
            seed: The source of randomness.
        """
        _run_cycles(
            network.parameters,
            network.generative_records,
            network.recognition_records,
            self._get_rates(network, network.generative),
            self._get_rates(network, network.recognition),
            patterns,
            seed.streams()[0],
        )

    def _train_incomplete_block(self, network: Network, patterns: Array, seed: Seed) -> None:
        """Run `train_block` on completions of `patterns`, which contain `MISSING_BIT`."""
        for start in range(0, len(patterns), _COMPLETION_BLOCK_CYCLES):
            block = patterns[start : start + _COMPLETION_BLOCK_CYCLES].astype(np.float32)
            states = complete_patterns(network, block, seed.child(start, 0), _COMPLETION_SAMPLES)
            self.train_block(network, states[-1].astype(np.uint8), seed.child(start, 1))

    def _get_rates(self, network: Network, stages: Sequence[Stage]) -> Array:
        """Return the learning rate of each of `stages`, as float32."""
        is_visible = [len(network.sizes) - 1 in (stage.source, stage.target) for stage in stages]
        return np.where(is_visible, self.config.visible_rate, self.config.rate).astype(np.float32)


@kernel(**FAST_MATH_OPTIONS)
def _run_cycles(
    parameters: Array,
    generative: Array,
    recognition: Array,
    generative_rates: Array,
    recognition_rates: Array,
    patterns: Array,
    key: np.uint64,
) -> None:
    """Run one wake step and one sleep step for each pattern, with the random stream `key`."""
    visible = generative[-1]
    states = np.zeros(visible.target_start + visible.unit_count, np.float32)  # of all layers
    inputs, buffer = np.empty(len(states), np.float32), np.empty(SAMPLING_BLOCK_ROWS, np.float32)
    x, draw_count = get_target(states, visible), FIRST_INDEX
    for t in range(len(patterns)):
        # Wake: sample h from q(h | x), and apply the delta rule to p.
        for j in range(len(x)):
            x[j] = patterns[t, j]
        for stage in recognition:
            draw_count += _sample_layer(parameters, stage, states, inputs, key, draw_count, buffer)
        for i in range(len(generative)):
            _update_stage(parameters, generative[i], states, inputs, generative_rates[i])
        # Sleep: sample (x, h) from p, and apply the delta rule to q.
        for stage in generative:
            draw_count += _sample_layer(parameters, stage, states, inputs, key, draw_count, buffer)
        for i in range(len(recognition)):
            _update_stage(parameters, recognition[i], states, inputs, recognition_rates[i])


@kernel(**NRT_INLINE_OPTIONS)
def _sample_layer(
    parameters: Array,
    stage: Any,
    states: Array,
    inputs: Array,
    key: np.uint64,
    first_draw: int,
    buffer: Array,
) -> int:
    """Equations 1 and 2: sample the output layer of `stage`. Return the number of random draws."""
    W, b, L = get_weights(parameters, stage)
    u, s, z = get_source(states, stage), get_target(states, stage), get_target(inputs, stage)
    compute_inputs(W, b, L[:0], u, s, z)  # sample_states adds s L
    sample_states(L, get_row_matrix(z), (key,), first_draw, buffer, get_row_matrix(s))
    return len(s)


@kernel(**NRT_INLINE_OPTIONS)
def _update_stage(
    parameters: Array, stage: Any, states: Array, inputs: Array, rate: np.float32
) -> None:
    """Equations 1, 4 and 5: add `rate` times the gradient of log P(s | u) to `stage`."""
    W, b, L = get_weights(parameters, stage)
    u, s, z = get_source(states, stage), get_target(states, stage), get_target(inputs, stage)
    compute_inputs(W, b, L, u, s, z)
    e = z  # rate times the error overwrites the input
    for j in range(len(e)):
        e[j] = rate * compute_error(s[j], sigmoid(z[j]))
    apply_delta_rule(W, b, L, u, s, e, FIRST_INDEX)
