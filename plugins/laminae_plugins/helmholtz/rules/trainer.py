"""The optimizer of reweighted wake-sleep, with its initialization and its cost model."""

import math
import time
from collections.abc import Iterator, Mapping
from types import SimpleNamespace
from typing import Any

import numpy as np

from laminae import MISSING_BIT, Array, Examples, Seed, UserError
from laminae_plugins.helmholtz.likelihood import estimate_log_likelihood
from laminae_plugins.helmholtz.missing import complete_patterns
from laminae_plugins.helmholtz.network import Network
from laminae_plugins.helmholtz.rules.adam import BLOCK_DTYPE, apply_adam_step
from laminae_plugins.helmholtz.rules.gradients import (
    GradientSettings,
    Minibatch,
    RowRange,
    partition_parameters,
)
from laminae_plugins.helmholtz.threads import Mapper

_MAX_BATCH_UNITS = 2**28
_BLOCK_ALIGNMENT = 32  # Adam's vectorized loop has no remainder on a multiple of this length
_WAKE_WEIGHTS = {"wake": 1.0, "sleep": 0.0, "both": 0.5}
_MISSING_COST_FACTOR = 2.5  # of training on patterns with missing bits


def initialize_parameters(
    network: Network, patterns: Array, hidden_bias: float, rng: np.random.Generator
) -> None:
    """Set Glorot-uniform weights, and visible biases that match each bit's mean in `patterns`."""
    for stage in (*network.generative, *network.recognition):
        limit = math.sqrt(6 / sum(stage.weights.shape))
        stage.weights[:] = rng.uniform(-limit, limit, stage.weights.shape)
        stage.bias[:] = hidden_bias
    on_counts, off_counts = (patterns == 1).sum(axis=0), (patterns == 0).sum(axis=0)
    network.generative[-1].bias[:] = np.log((on_counts + 1) / (off_counts + 1))


class RwsTrainer:
    """The optimizer of one training. Threads share a large minibatch, then the parameters.

    Args:
        network: The weights to train in place.
        settings: The value of each field of `RwsConfig`, with no "auto".
        patterns: The whole training split, which sets the scale of the priors.
    """

    def __init__(self, network: Network, settings: Mapping[str, Any], patterns: Array) -> None:
        self.network, self.pattern_count = network, len(patterns)
        self.has_missing = bool(patterns.max() == MISSING_BIT)
        self.config = config = SimpleNamespace(settings)
        self.batch_size: int = min(config.batch_size, len(patterns))
        unit_count = self.batch_size * config.samples * sum(network.sizes)
        if unit_count > _MAX_BATCH_UNITS:
            raise UserError(
                f"batch_size={self.batch_size} with samples={config.samples} needs {unit_count:,} "
                f"unit states in memory; the limit is {_MAX_BATCH_UNITS:,}."
            )
        parameter_count = len(network.parameters)
        # The shard count depends on sizes alone, so that results do not depend on the threads.
        step_cost = self.batch_size * config.samples * parameter_count
        self.shard_count = 1 if step_cost < 2e7 else 2 if step_cost < 8e8 else 4
        self.gradient = np.zeros(parameter_count, np.float32)
        self.average = network.with_parameters(network.parameters.copy())
        self.moments, self.step_count = np.zeros((2, parameter_count), np.float32), np.array(0)
        self._partitions = partition_parameters(
            network, self.batch_size, config.samples, self.shard_count
        )
        self._blocks = [np.array([*self._iter_blocks(p)], BLOCK_DTYPE) for p in self._partitions]
        self._minibatches: dict[int, Minibatch] = {}

    @property
    def state(self) -> dict[str, Array]:
        """The arrays that a checkpoint must hold."""
        return {
            "parameters": self.network.parameters,
            "average": self.average.parameters,
            "moments": self.moments,
            "steps": self.step_count,
        }

    def estimate_sample_cost(self) -> float:
        """Return the nanoseconds of one hidden sample, from sizes: a clock would vary results."""
        return 0.02 * len(self.network.parameters) + 4 * sum(self.network.sizes) + 100

    def estimate_pattern_cost(self) -> float:
        """Return the nanoseconds of training on one pattern, from sizes."""
        step_ns = 0.6 * len(self.network.parameters) + 50_000 * len(self.network.sizes)
        cost: float = (
            self.config.samples + 1
        ) * self.estimate_sample_cost() + step_ns / self.batch_size
        return cost * (_MISSING_COST_FACTOR if self.has_missing else 1)

    def estimate_epoch_budget(self, budget_ns: float) -> int:
        """Return the number of epochs whose estimated cost is `budget_ns`, from 1 to 10,000."""
        return max(
            1, min(10_000, int(budget_ns / self.pattern_count / self.estimate_pattern_cost()))
        )

    def estimate_nll(self, patterns: Array, seed: Seed, mapper: Mapper) -> float:
        """Estimate the mean NLL of `patterns` under the averaged weights."""
        samples = self.config.valid_samples
        estimate = estimate_log_likelihood(self.average, patterns, samples, seed, mapper)
        return -float(estimate.values.mean())

    def train_epoch(
        self, patterns: Array, seed: Seed, mapper: Mapper, examples: Examples | None = None
    ) -> float:
        """Train on each of `patterns` once, and return the mean estimate of their NLL."""
        rng, log_likelihood = seed.generator(), 0.0
        order, starts = rng.permutation(len(patterns)), range(0, len(patterns), self.batch_size)
        keys = rng.integers(2**64, size=(len(starts), self.shard_count), dtype=np.uint64)
        for start, shard_keys in zip(starts, keys, strict=True):
            start_time = time.perf_counter()
            batch = patterns.take(order[start : start + self.batch_size], axis=0)
            log_likelihood += self._train_batch(batch, shard_keys, mapper)
            if examples is not None:
                examples.tally(len(batch), time.perf_counter() - start_time)
        return -log_likelihood / len(patterns)

    def _train_batch(self, batch: Array, shard_keys: Array, mapper: Mapper) -> float:
        """Take one optimizer step, and return the sum of the estimates of log p(x)."""
        network, minibatch = self.network, self._get_minibatch(len(batch))

        def evaluate_shard(index: int) -> float:
            shard = minibatch.shards[index]
            patterns, incomplete = batch[shard.pattern_rows], None
            if self.has_missing:
                incomplete = patterns.astype(np.float32)
                completion_seed = Seed(int(shard_keys[index])).child("completion")
                patterns = complete_patterns(network, incomplete, completion_seed, 2)[-1]
            return shard.evaluate(patterns, shard_keys[index : index + 1], incomplete)

        log_likelihood = sum(mapper(evaluate_shard, range(len(minibatch.shards))))
        self.step_count[()] = step = int(self.step_count) + 1
        settings = self._get_adam_settings(step, len(batch))
        arrays = network.parameters, self.gradient, self.moments, self.average.parameters

        def update_partition(index: int) -> None:
            """Compute the gradient of parameter partition `index`, and apply one Adam step."""
            minibatch.write_gradient(index)
            apply_adam_step(*arrays, self._blocks[index], settings)

        list(mapper(update_partition, range(self.shard_count)))
        return float(log_likelihood)

    def _get_minibatch(self, pattern_count: int) -> Minibatch:
        """Return the buffers for `pattern_count` patterns, which are created at first use."""
        if pattern_count not in self._minibatches:
            config = self.config
            settings = GradientSettings(
                config.samples, _WAKE_WEIGHTS[config.recognition], config.prune, self.has_missing
            )
            self._minibatches[pattern_count] = Minibatch(
                self.network, self.gradient, self._partitions, pattern_count, settings
            )
        return self._minibatches[pattern_count]

    def _get_adam_settings(self, step: int, batch_size: int) -> Array:
        """Return the `settings` of `apply_adam_step`, with the bias corrections of `step`."""
        config = self.config
        correction = math.sqrt(1 - config.beta2**step)
        rate = config.rate * correction / (1 - config.beta1**step)
        average_weight = max(1 - config.averaging, 10 / (step + 9))  # shorter memory at the start
        epsilon = config.epsilon * correction
        settings = [1 / batch_size, rate, config.beta1, config.beta2, epsilon, average_weight]
        return np.array([*settings, config.l1_concavity], np.float32)

    def _iter_blocks(self, partition: list[RowRange]) -> Iterator[tuple[int, int, float, float]]:
        """Yield (start, stop, l1, l2) parameter blocks, with priors scaled to once an epoch."""
        config = self.config
        for stage, is_lateral, start, stop in partition:
            scale = 1 / self.pattern_count if self.network.is_generative(stage) else 0.0
            (input_count, width), offset = stage.weights.shape, stage.offset
            if not is_lateral:
                weights_stop = offset + min(stop, input_count) * width
                yield offset + start * width, weights_stop, config.l1 * scale, config.l2 * scale
                yield weights_stop, offset + stop * width, 0, 0  # the bias, if in the range
                continue
            offset += (input_count + 1) * width
            prior = config.lateral_l1 * scale, config.lateral_l2 * scale
            if width <= 2 * _BLOCK_ALIGNMENT:
                yield offset + start * width, offset + stop * width, *prior
                continue
            for row in range(start, stop):  # skip most of the zeros below the diagonal
                length = min(
                    math.ceil((width - 1 - row) / _BLOCK_ALIGNMENT) * _BLOCK_ALIGNMENT, width
                )
                row_stop = offset + (row + 1) * width
                yield row_stop - length, row_stop, *prior
