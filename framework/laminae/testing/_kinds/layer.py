"""The conformance checks of the `layer` kind."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from laminae._components.config import Config
from laminae._interfaces.generative_layer import GenerativeLayer
from laminae._interfaces.object_world import Object
from laminae._interfaces.pattern_world import to_patterns
from laminae._interfaces.sensorimotor_layer import Sensing, SensorimotorLayer
from laminae._interfaces.world import SPLIT_NAMES, Dataset, ExampleSpec, SplitName, World
from laminae._sparse.activity import Activity
from laminae.testing._common_checks import create_common_checks
from laminae.testing._harness import (
    CheckHarness,
    ComponentUnderTest,
    NotApplicableError,
    require,
)
from laminae.testing._kinds.exhibits import require_drawable
from laminae.testing._kinds.sparse import (
    OBJECT_COUNT,
    STEP_COUNT,
)

_WIDTH, _SAMPLE_COUNT = 6, 10_000
_EXAMPLE_TYPES = ("binary", "real", "object")


def _create_examples(example_type: str, count: int, rng: np.random.Generator) -> Any:
    """Return objects, or rows whose first three and last three values are correlated."""
    if example_type == "object":
        features = rng.integers(3, size=(count, STEP_COUNT))
        return [Object(str(i), np.arange(STEP_COUNT), row) for i, row in enumerate(features)]
    rows = (rng.random((count, 2)) < (0.3, 0.6)).repeat(_WIDTH // 2, axis=1).astype(np.uint8)
    return rows if example_type == "binary" else rows + rng.normal(0, 0.1, rows.shape)


class _ExampleWorld(World[Config]):
    """A small labelled world, for layers that subclass `Layer` directly."""

    def __init__(self, example_type: str) -> None:
        self._example_type = example_type
        super().__init__()

    @property
    def example_spec(self) -> ExampleSpec:
        return ExampleSpec(self._example_type, () if self._example_type == "object" else (_WIDTH,))

    def create_dataset(self, split: SplitName) -> Dataset:
        count = OBJECT_COUNT if self._example_type == "object" else 200
        rng = np.random.default_rng(SPLIT_NAMES.index(split))
        return Dataset(_create_examples(self._example_type, count, rng), np.arange(count) % 2)


class _LayerHarness(CheckHarness):
    @property
    def _world(self) -> _ExampleWorld:
        """A world with the first type of example that the layer accepts."""
        layer_class: Any = self.target.cls
        for example_type in layer_class.accepts:
            if example_type in _EXAMPLE_TYPES:
                return _ExampleWorld(example_type)
        raise NotApplicableError(f"the checks have examples of the types {_EXAMPLE_TYPES} only")

    def build(self, seed: int = 0) -> Any:
        layer_class: Any = self.target.cls
        return self.target.build(seed, **layer_class.get_build_arguments(self._world.example_spec))

    def train(self, component: Any) -> None:
        if isinstance(component, GenerativeLayer):
            component.learn(self.watch(self._world.create_dataset("train").examples))
        elif isinstance(component, SensorimotorLayer):
            for training_object in self._world.create_dataset("train").examples:
                component.learn(training_object, 5)
        else:
            component.learn_world(self._world)

    def run(self, component: Any, episodes: Sequence[int], *, empty: bool = False) -> list[Any]:
        """Return the layer's outputs in each of `episodes`, for comparison between runs."""
        component.reset(episodes)
        require_drawable(component.exhibits())
        if isinstance(component, SensorimotorLayer):
            return self._run_touches(component, episodes, empty)
        outputs = []
        for episode in episodes:
            rng = np.random.default_rng(episode)
            if isinstance(component, GenerativeLayer):
                outputs.append(self._run_generative(component, 0 if empty else 8, rng))
            else:
                examples = _create_examples(self._world.example_spec.type, 8, rng)
                outputs.append(component.represent(self.watch(examples)))
        return outputs

    def _run_touches(
        self, layer: SensorimotorLayer[Any], episodes: Sequence[int], use_unknown_features: bool
    ) -> list[Any]:
        """Return, for each episode, every column's active cells at each step of a few touches."""
        unknown_offset = 1000 if use_unknown_features else 0
        features = np.tile(np.array(episodes) % 3 + unknown_offset, (layer.sensors, 1))
        outputs: list[Activity] = []
        for location in range(STEP_COUNT):
            sensing = self.watch(Sensing(np.full_like(features, location), features))
            for signals in layer.infer(sensing, 2):
                outputs += signals["active"]
        return [[output[index] for output in outputs] for index in range(len(episodes))]

    def _run_generative(
        self, layer: GenerativeLayer[Any], count: int, rng: np.random.Generator
    ) -> Any:
        """Return `count` samples, and the hidden states and scores of `count` random patterns."""
        patterns = self.watch(rng.integers(2, size=(count, _WIDTH), dtype=np.uint8))
        samples, fields = layer.sample(count, rng), layer.receptive_fields()
        require(np.shape(samples) == (count, _WIDTH), "sample must return (count, width).")
        require(
            fields is None or fields.shape[1:] == (_WIDTH,),
            "receptive_fields must return (units, width).",
        )
        values = layer.log_probability(patterns).values
        return to_patterns(samples, _WIDTH), layer.infer(patterns), values


def layer_probabilities_sum_to_1(target: ComponentUnderTest) -> None:
    """Check the scores of all patterns, and that the layer's samples follow them."""
    if not issubclass(target.cls, GenerativeLayer):
        raise NotApplicableError("it is not generative")
    layer, bit_values = _LayerHarness(target).build_trained(), 2 ** np.arange(_WIDTH)
    scores = layer.log_probability(np.arange(2**_WIDTH)[:, None] & bit_values > 0, _SAMPLE_COUNT)
    probabilities = np.exp(scores.values)
    require(
        abs(probabilities.sum() - 1) < (1e-4 if scores.method == "exact" else 0.05),
        f"Its probabilities sum to {probabilities.sum():.6g}. Normalize them in score.",
    )
    require(
        probabilities.max() > 1.1 / 2**_WIDTH,
        "It learns nothing: all patterns stay equally likely.",
    )
    samples = to_patterns(layer.sample(_SAMPLE_COUNT, np.random.default_rng(0)), _WIDTH)
    frequencies = np.bincount(samples @ bit_values, minlength=2**_WIDTH) / len(samples)
    distance = np.abs(frequencies - probabilities).sum() / 2
    require(distance < 0.1, f"sample and score disagree: their total variation is {distance:.2f}.")


CHECKS = [*create_common_checks(_LayerHarness), layer_probabilities_sum_to_1]
