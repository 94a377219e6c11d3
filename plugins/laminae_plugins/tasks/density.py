"""Density estimation: the model's negative log-likelihood (NLL) of held-out patterns."""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Annotated, Any

import numpy as np
from pydantic import Field

from laminae import (
    AFTER_TRAINING,
    MISSING_BIT,
    Array,
    Config,
    Exhibit,
    Fault,
    Images,
    LogProbability,
    Metric,
    PatternObservation,
    Result,
    Slot,
    Splits,
    UserError,
)
from laminae_plugins.tasks.generative import GenerativeTask, compute_kl_divergence
from laminae_plugins.tasks.normalization import NORMALIZATION, check_normalization
from laminae_plugins.tasks.pattern_sets import find_distinct_patterns

INPUT_FAULT: Slot[Any] = Slot("input_fault", Fault, "none", after_training=True)

_MAX_IMAGES = 24
_SAMPLING_BUDGET = 5 * 10**8  # patterns times width times samples: a few seconds
_NON_NEGATIVE = (0, None)


class DensityConfig(Config):
    """Settings of `Density`."""

    samples: Annotated[int | None, AFTER_TRAINING] = Field(
        None,
        ge=1,
        le=10**8,
        title="Importance samples",
        description="Samples for each pattern. Default: 100 to 2,000, by size.",
    )
    restoring_steps: Annotated[int, AFTER_TRAINING] = Field(
        20, ge=1, le=1000, description="Steps of Gibbs sampling that restore a corrupted pattern."
    )


class Density(GenerativeTask[DensityConfig]):
    """Measures the negative log-likelihood of clean test patterns, and restores corrupted ones.

    For a pattern with missing cells, the likelihood is that of its observed bits.
    """

    slots = (*GenerativeTask.slots, INPUT_FAULT)
    learned = ("examples_per_second",)
    metrics = (
        Metric(
            "test_nll",
            "Test NLL",
            unit="nats",
            better="lower",
            headline=True,
            tune_on="valid_nll",
            baseline="baseline_nll",
            bounds=_NON_NEGATIVE,
        ),
        Metric("test_nll_se", "Test NLL standard error", unit="nats", bounds=_NON_NEGATIVE),
        Metric("selected_settings", "Settings selected on the validation split"),
        Metric("nll_method", "NLL estimator"),
        NORMALIZATION,
        Metric("nll_samples", "Samples per pattern", bounds=_NON_NEGATIVE),
        Metric("nll_sampling_se", "Monte Carlo standard error", unit="nats", bounds=_NON_NEGATIVE),
        Metric("valid_nll", "Validation NLL", unit="nats", better="lower", bounds=_NON_NEGATIVE),
        Metric("baseline_nll", "Test NLL of independent bits", unit="nats", bounds=_NON_NEGATIVE),
        Metric("kl", "KL divergence", unit="nats", better="lower", bounds=_NON_NEGATIVE),
        Metric("corrupted_error", "Bit error rate before restoration", bounds=(0, 1)),
        Metric(
            "restored_error",
            "Bit error rate after restoration",
            better="lower",
            baseline="baseline_restored_error",
            bounds=(0, 1),
        ),
        Metric("baseline_restored_error", "Bit error rate of independent bits", bounds=(0, 1)),
        Metric("restoration", "Relative error reduction", better="higher", bounds=(None, 1)),
        Metric(
            "examples_per_second",
            "Training throughput",
            unit="patterns/s",
            timing=True,
            bounds=_NON_NEGATIVE,
        ),
    )

    def setup(self) -> None:
        super().setup()
        self.input_fault: Fault[Any] = self.build(INPUT_FAULT, width=self.world.width)
        self.examples_per_second = 0.0

    def train(self) -> None:
        self.examples_per_second = self.train_layer()

    def evaluate(self) -> Result:
        splits = self.world.get_splits(allow_missing=True)
        for name, patterns in splits._asdict().items():
            if not len(patterns):
                contract = "each split has at least one pattern"
                raise self.world.create_contract_error(contract, f"The {name} split is empty.")
        metrics = self._measure_likelihood(splits)
        if self.examples_per_second:
            metrics["examples_per_second"] = self.examples_per_second
        if selected_settings := self.layer.describe_selection():
            metrics["selected_settings"] = selected_settings

        test_images = splits.test[:_MAX_IMAGES]
        if test_images.max() == MISSING_BIT:
            test_images = np.where(test_images == MISSING_BIT, 0.5, test_images)
        strips = {
            "Test patterns": test_images,
            "Samples": self.draw_samples(_MAX_IMAGES),
        }
        exhibits: list[Exhibit] = [*self.layer.exhibits(), self.create_images("Samples", strips)]
        if (fields := self.layer.receptive_fields()) is not None:
            exhibits.append(self._create_weight_images(np.asarray(fields)))
        restoration = self._measure_restoration(splits)
        return Result({**metrics, **restoration.metrics}, [*exhibits, *restoration.exhibits])

    def _measure_likelihood(self, splits: Splits) -> dict[str, float | str]:
        """Return the NLL metrics, after checking that the layer's scores are normalized."""
        bit_count = (len(splits.valid) + len(splits.test)) * self.world.width
        samples = self.config.samples or min(max(_SAMPLING_BUDGET // bit_count // 100, 1), 20) * 100
        scored_sets: list[tuple[Array, LogProbability]] = []
        observations: list[PatternObservation] = []

        def score_split(name: str, patterns: Array) -> tuple[LogProbability, float]:
            """Score each distinct pattern once. Also return the mean's Monte Carlo error."""
            self.progress(f"scoring the {name} split")
            distinct, indices, counts = find_distinct_patterns(patterns)
            is_missing = distinct == MISSING_BIT
            masked = (
                np.where(is_missing, np.float32("nan"), distinct) if is_missing.any() else distinct
            )
            scores = self.layer.log_probability(masked, samples, allow_missing=True)
            if (is_complete := ~is_missing.any(axis=1)).any():
                scored_sets.append((distinct[is_complete], _select_scores(scores, is_complete)))
            else:  # the normalization check needs complete patterns
                drawn = find_distinct_patterns(self.draw_samples(_MAX_IMAGES))[0]
                scored_sets.append((drawn, self.layer.log_probability(drawn, samples)))
            row_scores = _select_scores(scores, indices)
            observations.append(PatternObservation(name, patterns, row_scores))
            # Equal patterns share one estimate, so their errors add linearly.
            return row_scores, float(np.linalg.norm(counts * scores.errors)) / len(patterns)

        valid_scores, _ = score_split("valid", splits.valid)
        test_scores, sampling_error = score_split("test", splits.test)
        normalization = check_normalization(
            self.layer, scored_sets, self.seed.child("normalization"), splits.train
        )

        bit_means = _estimate_bit_means(splits.train)
        off_rates, on_rates = ((splits.test == value).mean(axis=0) for value in (0, 1))
        baseline = on_rates @ np.log(bit_means) + off_rates @ np.log1p(-bit_means)
        metrics: dict[str, float | str] = {
            "test_nll": -test_scores.values.mean(),
            "nll_method": test_scores.method,
            NORMALIZATION.name: normalization,
            "nll_samples": test_scores.samples,
            "nll_sampling_se": sampling_error,
            "valid_nll": -valid_scores.values.mean(),
            "baseline_nll": -float(baseline),
        }
        # The standard error is undefined for one pattern, or if a pattern has probability 0.
        if len(splits.test) > 1 and np.isfinite(test_scores.values).all():
            metrics["test_nll_se"] = test_scores.values.std(ddof=1) / math.sqrt(len(splits.test))
        if (distribution := self.world.get_distribution()) is not None:
            scores = self.layer.log_probability(distribution.patterns, samples)
            metrics["kl"] = compute_kl_divergence(distribution, scores)[0]
        for observation in observations:
            self.observe(observation)
        return metrics

    def _measure_restoration(self, splits: Splits) -> Result:
        """Return the metrics and images of `input_fault`, if it flips any test bit."""
        test = (splits.test == 1).astype(np.uint8)
        corrupted = self.input_fault.apply_to_patterns(test)
        if not (corrupted_error := float(np.mean(corrupted != test))):
            return Result({})
        if MISSING_BIT in (splits.valid.max(), splits.test.max()):
            raise UserError(
                f"The valid or test split of {self.world.label} has missing cells, so "
                f"{self.input_fault.label} cannot be measured. Use {self.input_fault.key}=none."
            )
        compute_posterior = self._create_bit_posterior(corrupted, splits)
        if (restored := self._restore_patterns(corrupted, compute_posterior)) is None:
            return Result({"corrupted_error": corrupted_error})
        restored_error = float(np.mean(restored != test))
        baseline = compute_posterior(_estimate_bit_means(splits.train)) > 0.5
        metrics = {
            "corrupted_error": corrupted_error,
            "restored_error": restored_error,
            "baseline_restored_error": float(np.mean(baseline != test)),
            "restoration": 1 - restored_error / corrupted_error,
        }
        strips = {"Clean": test, "Corrupted": corrupted, "Restored": restored}
        strips = {label: patterns[: _MAX_IMAGES // 2] for label, patterns in strips.items()}
        return Result(metrics, [self.create_images("Restoration", strips)])

    def _create_bit_posterior(self, corrupted: Array, splits: Splits) -> Callable[[Array], Array]:
        """Return a function from the prior P(clean bit = 1) to its posterior given `corrupted`.

        The fault's flip probabilities are estimated on the validation split.
        """
        # The test patterns used the episodes below len(splits.test).
        corrupted_valid = self.input_fault.apply_to_patterns(splits.valid, len(splits.test))
        transitions = (2 * splits.valid + corrupted_valid).ravel()
        counts = np.bincount(transitions, minlength=4).reshape(2, 2) + 0.5
        likelihoods = (counts / counts.sum(axis=1, keepdims=True)).astype(np.float32)
        likelihood_off, likelihood_on = likelihoods[:, corrupted]

        def compute_posterior(prior: Array) -> Array:
            joint_on = prior * likelihood_on
            posterior: Array = joint_on / (joint_on + (1 - prior) * likelihood_off)
            return posterior

        return compute_posterior

    def _restore_patterns(
        self, corrupted: Array, compute_posterior: Callable[[Array], Array]
    ) -> Array | None:
        """Return each bit's more probable clean value by Gibbs sampling, or None if unsupported."""
        patterns, votes = corrupted, np.zeros(corrupted.shape, np.float32)
        rng = self.seed.child("restore").generator()
        for step in range(1, self.config.restoring_steps + 1):
            if (reconstruction := self.layer.reconstruct(patterns.copy(), rng)) is None:
                return None
            prior = np.asarray(reconstruction)
            if prior.shape != patterns.shape or not 0 <= prior.min() <= prior.max() <= 1:
                raise self.layer.create_contract_error(
                    "reconstruct returns probabilities of shape (patterns, width)",
                    f"For shape {patterns.shape} it returned shape {prior.shape}, with values "
                    f"{prior.ravel()}.",
                )
            posterior = compute_posterior(prior)
            patterns = (rng.random(posterior.shape) < posterior).astype(np.uint8)
            votes += step * (posterior - 0.5)  # later steps depend less on the initial state
        return (votes > 0).astype(np.uint8)

    def _create_weight_images(self, fields: Array) -> Images:
        """Return images of the receptive fields with the largest L1 norms."""
        if fields.shape[1:] != (self.world.width,):
            contract = "receptive_fields returns (units, width)"
            raise self.layer.create_contract_error(contract, f"It returned {fields.shape}.")
        largest = fields[np.argsort(-np.abs(fields).sum(axis=1))[: 2 * _MAX_IMAGES]].astype(float)
        limit = np.abs(largest).max(initial=0)
        label = (
            f"Hidden units with the largest weights, from -{limit:.2g} (blue) to {limit:.2g} (red)"
        )
        return self.create_images("Weights", {label: largest.round(3)}, signed=True)


def _estimate_bit_means(patterns: Array) -> Array:
    """Return each bit's probability of being 1, with Laplace smoothing: (width,)."""
    means: Array = ((patterns == 1).sum(axis=0) + 1) / ((patterns != MISSING_BIT).sum(axis=0) + 2)
    return means


def _select_scores(scores: LogProbability, rows: Array) -> LogProbability:
    """Return the scores of `rows`, which is an array of indices or a mask."""
    return replace(scores, values=scores.values[rows], errors=np.asarray(scores.errors)[rows])
