"""The experiment of Lewis et al. 2019: recognition from features and displacements alone."""

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any, NamedTuple

import numpy as np
from pydantic import Field

from laminae import (
    AFTER_TRAINING,
    Array,
    Curves,
    Episode,
    Line,
    Metric,
    Object,
    ObjectWorld,
    Placement,
    Result,
    Slot,
    TouchOutput,
    UserError,
)
from laminae_plugins.tasks.location_baselines import run_bag_of_features, run_ideal_observer
from laminae_plugins.tasks.location_codes import LocationEncoder, LocationRecognition
from laminae_plugins.tasks.sensorimotor import (
    LAYER,
    LEARNED_OBJECTS,
    PositiveCount,
    SensorimotorTask,
    SensorimotorTaskConfig,
)

WORLD: Slot[Any] = Slot("world", ObjectWorld, "grid_objects")
PLACEMENT: Slot[Any] = Slot("placement", Placement, "traversal", after_training=True)

ACCURACY_LABEL = "Fraction of objects recognized"

TOUCHES_FIELD = Field(40, description="Touches within which an object must be recognized.")
TRAVERSALS_FIELD = Field(
    4, description="Traversals of an object after which its test ends, if touches remain."
)


class PathIntegrationConfig(SensorimotorTaskConfig):
    """Settings of `PathIntegration`."""

    learning_steps: PositiveCount = Field(1, description="Learning steps on each point.")
    steps: Annotated[PositiveCount, AFTER_TRAINING] = Field(
        1, description="Inference steps in each touch of a test."
    )
    touches: Annotated[PositiveCount, AFTER_TRAINING] = TOUCHES_FIELD
    traversals: Annotated[PositiveCount, AFTER_TRAINING] = TRAVERSALS_FIELD


class LocationTestResult(NamedTuple):
    """The outcome of one episode on each learned object.

    Attributes:
        touch_counts: The touch, from 1, at which each intact column recognized each object, or
            infinity: float64 (columns, objects).
        is_wrong: Whether it converged on a wrong location instead: bool (columns, objects).
        paths: For each object, the index of the point at each touch.
    """

    touch_counts: Array
    is_wrong: Array
    paths: list[Array]

    @property
    def accuracy(self) -> float:
        """The fraction of objects recognized, averaged over the columns."""
        return float(np.isfinite(self.touch_counts).mean())


class LocationTask[C: PathIntegrationConfig](SensorimotorTask[C]):
    """Tests whether each column's encoder infers the location of one shared sensor."""

    slots = (WORLD, LAYER, PLACEMENT)
    shared_sensor = True

    def setup(self) -> None:
        super().setup()
        self._find_encoders()
        for item in self.world.get_objects():
            if item.coordinates is None or item.feature_shape:
                raise UserError(
                    f"{self.label} requires objects with coordinates and with integer labels as "
                    f"features, which {self.world.label} lacks."
                )
            points = set(zip(item.points, map(tuple, item.coordinates.tolist()), strict=True))
            if len(set(item.points)) < len(points):
                raise UserError(
                    f"In {self.world.label}, {item.name!r} has points with the same location and "
                    f"feature but different coordinates; {self.label} requires distinct locations."
                )

    def create_episodes(self, objects: Sequence[Object]) -> list[Episode]:
        """Return one episode on each of `objects`."""
        touches, traversals = self.config.touches, self.config.traversals
        return [
            Episode(item, min(touches, traversals * len(item)), i, seed_labels=("test", i))
            for i, item in enumerate(objects)
        ]

    def score_touches(
        self, episodes: Sequence[Episode], outputs: Iterable[TouchOutput]
    ) -> LocationTestResult:
        """Read the encoders after each of `outputs`, which must run `episodes` lazily.

        Raises:
            ContractError: An encoder does not have a location code for each learned point.
        """
        objects, targets = self.get_learned_objects(), [episode.target for episode in episodes]
        point_count, recognitions = sum(map(len, objects)), []
        for encoder in self._find_encoders():
            if len(codes := encoder.get_location_codes()) != point_count:
                raise self.layer.create_contract_error(
                    "get_location_codes returns a row for each learned point",
                    f"An encoder returned {len(codes)} rows for {point_count} points.",
                )
            recognitions.append((encoder, LocationRecognition(objects, codes)))

        index_by_point = {
            (target, *point): index
            for target, item in enumerate(objects)
            for index, point in enumerate(item.points)
        }
        paths = np.zeros((len(objects), max(e.touch_count for e in episodes)), np.int64)
        for output in outputs:
            labels = output.targets, output.sensing.locations[0], output.sensing.features[0]
            points = np.array([index_by_point[key] for key in zip(*map(list, labels), strict=True)])
            paths[output.targets, output.touch] = points
            for encoder, recognition in recognitions:
                cells = encoder.get_location_cells()
                recognition.update(cells, output.touch, output.targets, points, output.valid)
        return LocationTestResult(
            np.array([recognition.touch_counts[targets] for _, recognition in recognitions]),
            np.array([recognition.is_wrong[targets] for _, recognition in recognitions]),
            [paths[episode.target, : episode.touch_count] for episode in episodes],
        )

    def _find_encoders(self) -> list[LocationEncoder]:
        """Return the part that infers locations in each intact column."""
        parts = [part for _, part in self.layer.iter_parts() if isinstance(part, LocationEncoder)]
        if len(parts) != self.layer.sensors:
            raise UserError(
                f"{self.label} requires an encoder that infers locations in each of the "
                f"{self.layer.sensors} column(s) of {self.layer.label}, which has {len(parts)}. "
                "Use encoder=grid_cells, or another with get_location_codes and get_location_cells."
            )
        return [parts[column] for column in self.layer.intact]


class PathIntegration(LocationTask[PathIntegrationConfig]):
    """Counts the touches until the encoder has inferred the location on the right object."""

    metrics = (
        Metric("accuracy", ACCURACY_LABEL, better="higher", headline=True, bounds=(0, 1)),
        Metric("wrong_location_rate", "Wrong convergence rate", better="lower", bounds=(0, 1)),
        Metric("touches_to_recognise", "Touches to recognition", better="lower", bounds=(1, None)),
        Metric("ideal_accuracy", "Ideal observer's accuracy", bounds=(0, 1)),
        Metric("bag_accuracy", "Bag of features' accuracy", bounds=(0, 1)),
        LEARNED_OBJECTS,
    )

    @classmethod
    def example_config(cls, directory: Path) -> Mapping[str, Any]:
        return {"encoder": "grid_cells", "world.objects": 5, "touches": 5}

    def evaluate(self) -> Result:
        objects = self.get_learned_objects()
        episodes = self.create_episodes(objects)
        result = self.score_touches(episodes, self.run_tests(episodes))
        ideal_counts = run_ideal_observer(objects, result.paths)
        bag_counts = run_bag_of_features(objects, result.paths)

        lengths = np.array([episode.touch_count for episode in episodes])
        metrics = {
            "accuracy": result.accuracy,
            "wrong_location_rate": float(result.is_wrong.mean()),
            "touches_to_recognise": float(np.minimum(result.touch_counts, lengths + 1).mean()),
            "ideal_accuracy": float(np.isfinite(ideal_counts).mean()),
            "bag_accuracy": float(np.isfinite(bag_counts).mean()),
        }
        touches = np.arange(1, lengths.max() + 1)
        lines = [
            Line(label, touches, (counts.reshape(-1, 1) <= touches).mean(axis=0))
            for label, counts in (
                ("network", result.touch_counts),
                ("ideal observer", ideal_counts),
                ("bag of features", bag_counts),
            )
        ]
        curves = Curves("Recognition over touches", "Touches", ACCURACY_LABEL, lines)
        return self.create_result(metrics, [curves])
