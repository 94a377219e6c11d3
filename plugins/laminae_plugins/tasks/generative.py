"""The base of the tasks that train a generative layer in a pattern world."""

from typing import Any, ClassVar

import numpy as np

from laminae import (
    Array,
    Config,
    Distribution,
    Examples,
    Fault,
    GenerativeLayer,
    Images,
    LogProbability,
    PatternWorld,
    Slot,
    Task,
)

WORLD: Slot[Any] = Slot("world", PatternWorld, "stripes")
LAYER: Slot[Any] = Slot("layer", GenerativeLayer, "helmholtz")
LEARNING_FAULT: Slot[Any] = Slot("learning_fault", Fault, "none")


class GenerativeTask[C: Config](Task[C]):
    """Trains the layer on patterns that `learning_fault` has corrupted."""

    slots: ClassVar[tuple[Slot[Any], ...]] = (WORLD, LAYER, LEARNING_FAULT)

    def setup(self) -> None:
        self.world: PatternWorld[Any] = self.build(WORLD)
        self.layer: GenerativeLayer[Any] = self.build_layer(LAYER, self.world)
        self.layer.check_can_learn()
        self.learning_fault: Fault[Any] = self.build(LEARNING_FAULT, width=self.world.width)

    def train(self) -> None:
        self.train_layer()

    def train_layer(self) -> float:
        """Train the layer. Return its throughput in patterns a second, or 0 if it reported none."""
        corrupt = self.learning_fault.apply_to_patterns
        examples = Examples(self.world, self.world.width, corrupt=corrupt)
        self.layer.learn(examples)
        return examples.per_second

    def draw_samples(self, count: int) -> Array:
        """Draw patterns from the layer: uint8 (count, width)."""
        return self.layer.draw_samples(count, self.seed.child("samples").generator())

    def create_images(
        self, title: str, strips: dict[str, Array], *, signed: bool = False
    ) -> Images:
        """Return an exhibit of labelled arrays (patterns, width), in the world's image shape."""
        shape = -1, *self.world.image_shape
        return Images(title, {label: rows.reshape(shape) for label, rows in strips.items()}, signed)


def compute_kl_divergence(
    distribution: Distribution, scores: LogProbability
) -> tuple[float, float]:
    """Return KL(distribution || model) and its standard error, in nats.

    Args:
        distribution: The world's distribution, with positive probabilities.
        scores: The model's log-probability of each of its patterns.
    """
    p = distribution.probabilities
    return float(p @ (np.log(p) - scores.values)), float(np.linalg.norm(p * scores.errors))
