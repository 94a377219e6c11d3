"""Kirby's demo: the KL divergence from a known distribution to the model."""

import dataclasses
import functools
from typing import Annotated

import numpy as np
from pydantic import Field

from laminae import (
    AFTER_TRAINING,
    Array,
    Config,
    Distribution,
    Exhibit,
    Metric,
    PatternObservation,
    Probability,
    Result,
    Table,
    UserError,
)
from laminae_plugins.tasks.generative import GenerativeTask, compute_kl_divergence
from laminae_plugins.tasks.normalization import NORMALIZATION, check_normalization
from laminae_plugins.tasks.pattern_sets import (
    MAX_ENUMERATED_WIDTH,
    enumerate_patterns,
    find_distinct_patterns,
)

_SEARCH_SAMPLE_COUNT = 20_000  # model samples that are searched for likely wide patterns
_MAX_TABLE_SAMPLES = 1000
_MAX_IMAGES = 24


class DivergenceConfig(Config):
    """Settings of `Divergence`."""

    listed_above: Annotated[Probability, AFTER_TRAINING] = Field(
        0.001, description="The table lists patterns above this probability in world or model."
    )
    samples: Annotated[int, AFTER_TRAINING] = Field(
        100_000,
        ge=1,
        le=10**8,
        title="Importance samples",
        description="Samples for each pattern, if the layer estimates.",
    )


class Divergence(GenerativeTask[DivergenceConfig]):
    """Measures the KL divergence from the world to the model, and lists their likely patterns."""

    metrics = (
        Metric("kl", "KL divergence", unit="nats", better="lower", headline=True, bounds=(0, None)),
        Metric("kl_se", "KL divergence standard error", unit="nats", bounds=(0, None)),
        Metric("kl_method", "KL estimator"),
        NORMALIZATION,
    )

    def setup(self) -> None:
        super().setup()
        if (distribution := self.world.get_distribution()) is None:
            raise UserError(
                f"{self.world.label} does not suit this task: its distribution is not known. "
                "Use experiment=density."
            )
        self._distribution: Distribution = distribution

    def evaluate(self) -> Result:
        support, probabilities = self._distribution
        candidates, support_indices = self._find_table_candidates()
        table_samples = min(self.config.samples, _MAX_TABLE_SAMPLES)
        candidate_scores = self.layer.log_probability(candidates, table_samples)
        if candidate_scores.method == "exact":  # more samples would not change them
            errors = np.asarray(candidate_scores.errors)[support_indices]
            values = candidate_scores.values[support_indices]
            scores = dataclasses.replace(candidate_scores, values=values, errors=errors)
        else:
            scores = self.layer.log_probability(support, self.config.samples)
        scored_sets = [(support, scores), (candidates, candidate_scores)]
        normalization = check_normalization(
            self.layer, scored_sets, self.seed.child("normalization")
        )
        self.observe(PatternObservation("distribution", support.copy(), scores))

        kl, standard_error = compute_kl_divergence(self._distribution, scores)
        method = scores.method + (f", {scores.samples} samples" if scores.samples else "")
        note = f"KL(world, model) = {kl:.4f} nats ({method})"
        world_probabilities = np.bincount(support_indices, probabilities, len(candidates))
        model_probabilities = np.exp(candidate_scores.values)
        exhibits = self._create_exhibits(candidates, world_probabilities, model_probabilities, note)
        metrics: dict[str, float | str] = {"kl": kl, "kl_se": standard_error, "kl_method": method}
        metrics[NORMALIZATION.name] = normalization
        return Result(metrics, [*exhibits, *self.layer.exhibits()])

    def _find_table_candidates(self) -> tuple[Array, Array]:
        """Return the sorted patterns that the table may list, and the indices of the support."""
        support = self._distribution.patterns
        if (width := self.world.width) <= MAX_ENUMERATED_WIDTH:
            patterns = np.ascontiguousarray(enumerate_patterns(width)[:, ::-1])
            return patterns, support @ 2 ** np.arange(width)[::-1]
        samples, _, counts = find_distinct_patterns(self.draw_samples(_SEARCH_SAMPLE_COUNT))
        model_patterns = samples[counts > self.config.listed_above * _SEARCH_SAMPLE_COUNT / 4]
        patterns, indices, _ = find_distinct_patterns(np.vstack([support, model_patterns]))
        return patterns, indices[: len(support)]

    def _create_exhibits(
        self, patterns: Array, world: Array, model: Array, note: str
    ) -> list[Exhibit]:
        """Return a table and images of the patterns with high `world` or `model` probability."""
        listed = np.flatnonzero(np.maximum(world, model) > self.config.listed_above)
        model_order = listed[np.argsort(-model[listed], stable=True)]
        world_order = model_order[np.argsort(-world[model_order].round(12), stable=True)]
        columns = (
            _format_patterns(patterns.take(world_order, axis=0), self.world.image_shape),
            _format_probabilities(world[world_order]),
            _format_probabilities(model[world_order]),
        )
        rows = list(zip(*columns, strict=True))
        support_order = world_order[world[world_order] > 0]
        strips = {
            "Most probable in the world": patterns[support_order[:_MAX_IMAGES]],
            "Most probable in the model": patterns[model_order[:_MAX_IMAGES]],
        }
        return [
            Table("Pattern probabilities", ("pattern", "world", "model"), rows, note),
            self.create_images("Patterns", strips),
        ]


def _format_patterns(patterns: Array, image_shape: tuple[int, int]) -> list[str]:
    """Return the rows of each pattern's image as digits, such as "100 100 100"."""
    height, width = image_shape
    characters = np.full((len(patterns), height, width + 1), ord(" "), np.uint8)
    characters[:, :, :-1] = patterns.reshape(-1, height, width) + ord("0")
    characters[:, -1, -1] = ord("\n")
    return characters.tobytes().decode().splitlines()


def _format_probabilities(probabilities: Array) -> list[str]:
    """Return each of `probabilities` with three decimals."""
    return list(map(_format_thousandths, np.rint(1000 * probabilities).tolist()))


@functools.lru_cache(2048)  # a table has hundreds of rows, but few distinct values
def _format_thousandths(count: float) -> str:
    """Return `count` / 1000 with three decimals."""
    return f"{count / 1000:.3f}"
