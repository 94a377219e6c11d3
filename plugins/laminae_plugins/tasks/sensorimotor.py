"""The base of the tasks on objects: learning the objects, then running test episodes."""

import functools
import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Annotated, Any, ClassVar

from pydantic import Field

from laminae import (
    AFTER_TRAINING,
    CONDITION,
    Array,
    Config,
    Episode,
    Exhibit,
    Metric,
    Object,
    ObjectWorld,
    Placement,
    Pooler,
    Result,
    SensorimotorLayer,
    Slot,
    SynapseConfig,
    Task,
    TouchOutput,
    UserError,
    run_episodes,
)
from laminae_plugins.tasks.object_codes import CodeMatch, ObjectCodes
from laminae_plugins.tasks.signal_recorder import SignalRecorder

WORLD: Slot[Any] = Slot("world", ObjectWorld, "random_objects")
LAYER: Slot[Any] = Slot("layer", SensorimotorLayer, "columns")
PLACEMENT: Slot[Any] = Slot("placement", Placement, "greedy", after_training=True)

LEARNED_OBJECTS = Metric("learned_objects", "Learned objects", bounds=(0, None))

EvaluationCount = Annotated[int, Field(ge=0, le=10**6), AFTER_TRAINING]
PositiveCount = Annotated[int, Field(ge=1, le=1000)]
NOISE_FIELD = Field(
    0.0,
    ge=0,
    le=1e12,
    description="Standard deviation of the Gaussian noise on each component of a displacement in "
    "a test, in the units of the objects' coordinates.",
)


_create_object_codes = functools.lru_cache(8)(ObjectCodes)  # jobs of a sweep often share codes


class SensorimotorTaskConfig(Config):
    """The schedule of learning and testing."""

    learning_steps: PositiveCount = Field(10, description="Learning steps on each point.")
    steps: Annotated[PositiveCount, AFTER_TRAINING] = Field(
        3, description="Inference steps in each touch of a test."
    )
    batch_size: Annotated[PositiveCount, AFTER_TRAINING] = Field(
        64, description="Episodes in a batch. It affects speed and memory, and no result."
    )
    displacement_noise: Annotated[float, AFTER_TRAINING, CONDITION] = NOISE_FIELD


class SuccessConfig(SensorimotorTaskConfig):
    """The schedule and the success criterion of Numenta's notebook."""

    traversals: EvaluationCount = Field(
        6, description="Traversals of an object by the sensors before scoring starts."
    )
    min_correct: EvaluationCount = Field(
        30, description="Minimum active cells of the object's code for success."
    )
    max_incorrect: EvaluationCount = Field(
        10, description="Maximum active cells outside the object's code for success."
    )

    def is_success(self, match: CodeMatch) -> Array:
        """Return whether one column meets the success criterion: bool (episodes,)."""
        success: Array = (
            (match.correct_count >= self.min_correct)
            & (match.incorrect_count <= self.max_incorrect)
            & (match.margin > 0)
        )
        return success


class SensorimotorTask[C: SensorimotorTaskConfig](Task[C]):
    """Trains the layer on the world's objects. A subclass writes `evaluate`.

    Attributes:
        shared_sensor: Whether one sensor feeds every column.
        min_object_count: The number of objects that the task's metrics require.
    """

    slots: ClassVar[tuple[Slot[Any], ...]] = (WORLD, LAYER, PLACEMENT)
    shared_sensor: ClassVar[bool] = False
    min_object_count: ClassVar[int] = 1

    def setup(self) -> None:
        self.world: ObjectWorld[Any] = self.build(WORLD)
        self.layer: SensorimotorLayer[Any] = self.build_layer(LAYER, self.world)
        self.placement: Placement[Any] = self.build(PLACEMENT)
        objects = self.world.get_objects()
        self._validate_object_count(len(objects), f"{self.world.label} has")
        self._validate_learning_steps(objects)
        if self.config.displacement_noise and objects[0].coordinates is None:
            raise UserError(
                f"{self.key}.displacement_noise={self.config.displacement_noise} requires objects "
                f"with coordinates, which {self.world.label} lacks."
            )
        smallest = min(objects, key=len)
        if not self.placement.fits(len(smallest), self.sensor_count):
            raise UserError(
                f"There are more sensors than locations: {self.placement.label} cannot place "
                f"{self.sensor_count} sensors on the {len(smallest)} points of {smallest.name!r}. "
                "Use fewer columns."
            )

    @property
    def sensor_count(self) -> int:
        """The number of sensors that the placement moves."""
        return 1 if self.shared_sensor else self.layer.sensors

    def get_recordable_signals(self) -> Sequence[str]:
        return self.layer.signals

    def get_training_objects(self) -> Sequence[Object]:
        """Return the objects to learn: the world's, or in a subclass the first few of them."""
        return self.world.get_objects()

    def train(self) -> None:
        learned_count = self.layer.learn_objects(
            self.get_training_objects(), self.config.learning_steps
        )
        code_counts = [len(codes) for codes in self.layer.codes()]
        if code_counts != [learned_count] * self.layer.sensors:
            raise self.layer.create_contract_error(
                "codes returns, for each column, a row for every learned object",
                f"After {learned_count} objects, the row counts are {code_counts}.",
            )

    def get_learned_objects(self) -> Sequence[Object]:
        """Return the objects that the layer has learned: all, unless a callback stopped training.

        Raises:
            UserError: The layer has learned fewer than `min_object_count` objects, or more than
                the training objects.
        """
        learned_count = len(self.layer.codes()[0])
        self._validate_object_count(learned_count, f"{self.layer.label} has learned")
        objects = self.get_training_objects()
        if learned_count > len(objects):
            raise UserError(
                f"{self.layer.label} has learned {learned_count} objects; expected at most the "
                f"{len(objects)} on which {self.label} trains. Train it with this task."
            )
        return objects[:learned_count]

    def get_object_codes(self) -> dict[int, ObjectCodes]:
        """Return the object codes of each intact column, by column index."""
        codes = self.layer.codes()
        return {column: _create_object_codes(codes[column]) for column in self.layer.intact}

    def count_touches(self, touched_object: Object, traversals: int) -> int:
        """Return the number of touches in which the sensors cover an object `traversals` times."""
        return math.ceil(traversals * len(touched_object) / self.sensor_count)

    def run_tests(self, episodes: Sequence[Episode]) -> Iterator[TouchOutput]:
        """Run `episodes`, and yield each touch after passing it to the recorder and the scorers."""
        self._recorder = SignalRecorder(self.context.record)
        for output in self.run_unobserved_tests(episodes):
            self._recorder.record(output)
            self.observe(output)
            yield output

    def run_unobserved_tests(self, episodes: Sequence[Episode]) -> Iterator[TouchOutput]:
        """Run `episodes`, and yield each touch, without the recorder and the scorers."""
        return run_episodes(
            self.layer,
            self.placement,
            episodes,
            learned_objects=self.get_learned_objects(),
            steps=self.config.steps,
            batch_size=self.config.batch_size,
            shared_sensor=self.shared_sensor,
            displacement_noise=self.config.displacement_noise,
        )

    def create_result(
        self, metrics: Mapping[str, float], exhibits: Sequence[Exhibit] = ()
    ) -> Result:
        """Return a result with the learned object count and the signals of `run_tests` added."""
        metrics = {**metrics, LEARNED_OBJECTS.name: len(self.layer.codes()[0])}
        return Result(metrics, exhibits, self._recorder.to_arrays())

    def validate_cell_count(self, field_name: str) -> None:
        """Raise `UserError` if the config field `field_name` exceeds the layer's code size."""
        cell_count, code_size = getattr(self.config, field_name), self.layer.code_size
        if cell_count > code_size:
            raise UserError(
                f"{self.key}.{field_name}={cell_count} can never be reached by a code of "
                f"{code_size} cells; expected at most {code_size}."
            )

    def validate_distinct_classes(self) -> None:
        """Raise `UserError` if two objects share a class, for a task that tells objects apart."""
        objects = self.world.get_objects()
        for index, target in enumerate(self.world.find_targets(objects)):
            if target != index:
                raise UserError(
                    f"In {self.world.label}, {objects[target].name!r} and {objects[index].name!r} "
                    f"share a class, and so a code; {self.label} expects a code for each object."
                )

    def _validate_learning_steps(self, objects: Sequence[Object]) -> None:
        """Raise `UserError` if training has too few steps to connect the synapses of a part."""
        for _, part in self.layer.iter_parts():
            config, steps = part.config, self.config.learning_steps
            if not isinstance(config, SynapseConfig) or config.can_connect(steps):
                continue
            # A pooler learns each pair of input and code once, unless objects share a class.
            is_learned_once = isinstance(part, Pooler) and all(
                item.class_name is None and not item.feature_shape for item in objects
            )
            if is_learned_once or not config.can_connect(steps * sum(map(len, objects))):
                raise UserError(
                    f"{self.key}.learning_steps={steps} is too few for a synapse to get from "
                    f"{part.key}.initial_permanence={config.initial_permanence} to "
                    f"{part.key}.connected_permanence={config.connected_permanence} with "
                    f"{part.key}.increment={config.increment}. Raise learning_steps, "
                    "initial_permanence or increment."
                )

    def _validate_object_count(self, object_count: int, subject: str) -> None:
        if object_count < self.min_object_count:
            raise UserError(
                f"{subject} {object_count} object(s); {self.label} requires at least "
                f"{self.min_object_count}."
            )
