"""The `SensorimotorLayer` interface: a layer that recognizes objects from sequences of touches."""

from abc import abstractmethod
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike

from laminae._components.config import Config
from laminae._components.errors import UserError
from laminae._components.integers import to_int64_array, validate_integer
from laminae._components.seeds import Seed
from laminae._interfaces.encoder import Touch
from laminae._interfaces.fault import Fault
from laminae._interfaces.layer import Layer
from laminae._interfaces.object_world import (
    Object,
    ObjectWorld,
    check_uniform_objects,
    validate_objects,
)
from laminae._interfaces.touch_values import (
    compute_displacements,
    to_feature_array,
    to_vector_array,
)
from laminae._interfaces.world import ExampleSpec, World
from laminae._jit.kernel import Array
from laminae._sparse.activity import Activity

LEARNING_STEPS = 10
INFERENCE_STEPS = 3
BATCH_SIZE = 64

type Signals = Mapping[str, Sequence[Activity]]
"""The output of one step: for each name in the layer's `signals`, the activity of each column."""


class _SensingFields(NamedTuple):
    locations: Array
    features: Array


class Sensing(_SensingFields):
    """One touch by every sensor, in every episode of a batch. It unpacks to its first two arrays.

    Args:
        locations: Integer location labels, shape (sensors, episodes). Stored as int64.
        features: Integer feature labels with the same shape, stored as int64, or arrays of shape
            (sensors, episodes, *feature_shape), stored as float32.
        displacements: Each sensor's movement since its previous touch, NaN at the first: shape
            (sensors, episodes, dimensions), stored as float64. None without coordinates.

    Raises:
        UserError: A label is not a 64-bit integer, a number is invalid, or the shapes differ.
    """

    displacements: Array | None = None

    def __new__(
        cls, locations: ArrayLike, features: ArrayLike, displacements: ArrayLike | None = None
    ) -> Self:
        """Validate and convert the arguments."""
        locations = to_int64_array("locations", locations, 2)
        features = to_feature_array("features", features, 2)
        if locations.shape != features.shape[:2]:
            raise UserError(
                f"features has shape {features.shape}; expected the shape of locations, "
                f"(sensors, episodes) = {locations.shape}."
            )
        sensing = super().__new__(cls, locations, features)
        if displacements is not None:
            sensing.displacements = to_vector_array(
                "displacements", displacements, locations.shape, allow_nan=True
            )
        return sensing

    @classmethod
    def _make(cls, iterable: Iterable[Any]) -> Self:  # type: ignore[override]
        return cls(*iterable)  # so that `_replace` validates too

    def touches(self) -> list[Touch]:
        """Return a new `Touch` for each sensor."""
        arrays = self if self.displacements is None else (*self, self.displacements)
        return list(map(Touch._copy_converted, *arrays))


class SensorimotorLayer[C: Config](Layer[C]):
    """Columns that each have a sensor, and that learn to recognize objects by touch.

    Write `sensors`, `code_size`, `learn`, `codes` and `infer`, and set `learned`. Columns may
    differ in width. A layer for array features or displacements also writes `check_objects`.

    Contract: episodes in a batch do not affect each other, and inference learns nothing.

    Attributes:
        signals: The keys of each step that `infer` returns. They include "active".
    """

    accepts: ClassVar[tuple[str, ...]] = ("object",)
    signals: ClassVar[tuple[str, ...]] = ("active",)

    @property
    @abstractmethod
    def sensors(self) -> int:
        """The number of columns."""

    @property
    @abstractmethod
    def code_size(self) -> int:
        """The number of cells that represent one object in a column."""

    @property
    def intact(self) -> Sequence[int]:
        """The indices of the columns that are scored: all, unless some are lesioned."""
        return range(self.sensors)

    @abstractmethod
    def learn(self, thing: Object, steps: int) -> None:
        """Learn one more object.

        Args:
            thing: The object. All sensors touch each of its points in turn.
            steps: The number of learning steps on each point.
        """

    @abstractmethod
    def codes(self) -> Sequence[Activity]:
        """Return an `Activity` for each column, whose row `i` is the code of learned object `i`.

        Objects with the same `class_name` have equal rows, in a layer that learns classes.
        """

    @abstractmethod
    def infer(self, sensing: Sensing, steps: int = 1) -> list[Signals]:
        """Process one touch in every episode of the batch that `reset` started.

        Args:
            sensing: The touch of each sensor in each episode.
            steps: The number of steps for which the touch lasts.

        Returns:
            The signals of each step.
        """

    @classmethod
    def get_build_arguments(cls, spec: ExampleSpec) -> dict[str, Any]:
        """Return no arguments: the size of the layer does not depend on the objects.

        Args:
            spec: The declaration of the world's examples.
        """
        return {}

    def check_world(self, world: World[Any]) -> None:
        if isinstance(world, ObjectWorld):
            self.check_objects(world.get_objects(), world.label)

    def check_objects(self, objects: Sequence[Object], source: str) -> None:
        """Check that the layer can sense `objects`. `Task.build_layer` calls this.

        By default a layer requires integer labels as features.

        Args:
            objects: Objects to learn or to touch.
            source: The owner of the objects, for the error message, such as a world's `label`.

        Raises:
            UserError: The objects lack something that the layer requires.
        """
        if any(item.feature_shape for item in objects):
            raise UserError(
                f"{self.label} requires integer labels as features, which {source} lacks."
            )

    def replace_faults(self, faults: Sequence[Fault[Any]]) -> AbstractContextManager[bool]:
        """Return a context in which `faults` replace the faults on the supported cells.

        Args:
            faults: A fault for each column, with the width of its codes.

        Returns:
            A context manager, whose value is whether the layer supports this. By default, False.
        """
        return nullcontext(False)

    def prepare_learning(self, objects: Sequence[Object]) -> None:
        """Prepare for training, for example by pretraining. By default, do nothing.

        Args:
            objects: The objects that `learn_objects` is about to learn.
        """

    def learn_objects(self, objects: Iterable[Object], steps: int = LEARNING_STEPS) -> int:
        """Learn `objects` in order, and emit the event "object" after each one.

        The event's metrics are the running totals `learned_objects` and `learned_points`.

        Args:
            objects: The objects to learn.
            steps: The number of learning steps on each point.

        Returns:
            The number of objects learned, which is lower if a callback stopped training.

        Raises:
            UserError: `objects` contains anything but `Object`s that the layer can sense, or
                `steps` is not positive.
        """
        objects, steps = validate_objects("objects", objects), validate_integer("steps", steps, 1)
        self.check_objects(objects, "objects")
        self.prepare_learning(objects)
        point_count = 0
        for count, training_object in enumerate(objects, 1):
            self.learn(training_object, steps)
            self.progress(f"learned {count} of {len(objects)} objects")
            point_count += len(training_object)
            metrics = {"learned_objects": count, "learned_points": point_count}
            if self.emit("object", count, metrics):
                return count
        return len(objects)

    def learn_world(self, world: World[Any]) -> None:
        """Learn the objects of an `ObjectWorld`, or another world's distinct training examples.

        Args:
            world: A world whose examples have the type "object". Its labels are not used.

        Raises:
            UserError: `world` is not such a world.
        """
        if not isinstance(world, World) or world.example_spec.type != "object":
            raise UserError(
                f"world={getattr(world, 'label', type(world).__name__)} is invalid; "
                f"{self.label} expects a world whose examples have the type 'object'."
            )
        if isinstance(world, ObjectWorld):
            objects = world.get_objects()
        else:
            examples = validate_objects("examples", world.get_dataset("train").examples)
            objects = tuple({frozenset(example.points): example for example in examples}.values())
        self.check_objects(objects, world.label)
        self.learn_objects(objects)

    def compute_representation(self, examples: Any) -> Array:
        """Touch each example's points in order with all sensors, and return the final activity.

        This resets the layer. An example's random streams derive from its points, so its faults
        do not depend on the other examples.

        Args:
            examples: A sequence of `Object`s.

        Returns:
            The active cells of the intact columns, concatenated: uint8 (examples, cells), 0 or 1.

        Raises:
            UserError: `examples` contains anything but `Object`s.
            ContractError: The output of `codes` or `infer` is invalid.
        """
        examples = validate_objects("examples", examples)
        check_uniform_objects("examples", examples)
        self.check_objects(examples, "examples")
        widths = [codes.width for codes in get_validated_codes(self)]
        rows_by_length = defaultdict(list)
        for row, example in enumerate(examples):
            rows_by_length[len(example)].append(row)
        feature_count = sum(widths[column] for column in self.intact)
        representation = np.zeros((len(examples), feature_count), np.uint8)
        for rows in rows_by_length.values():
            for start in range(0, len(rows), BATCH_SIZE):
                batch = rows[start : start + BATCH_SIZE]
                active = _touch_all_points(self, [examples[row] for row in batch], widths)
                representation[batch] = np.hstack([active[i].to_dense() for i in self.intact])
        self.reset([0])
        return representation


def _touch_all_points(
    layer: SensorimotorLayer[Any], examples: Sequence[Object], widths: Sequence[int]
) -> Sequence[Activity]:
    """Run `examples` of equal length as one batch, and return each column's final activity."""
    layer.reset([Seed(0).child(str(example.points)).key >> 2 for example in examples])
    values = [[item.locations for item in examples], [item.features for item in examples]]
    if coordinates := [item.coordinates for item in examples if item.coordinates is not None]:
        values.append(list(map(compute_displacements, coordinates)))
    for arrays in zip(*(np.stack(rows, axis=1) for rows in values), strict=True):
        sensing = Sensing(*(array[None].repeat(layer.sensors, axis=0) for array in arrays))
        steps = run_validated_inference(layer, sensing, INFERENCE_STEPS, widths)
    return steps[-1]["active"]


def get_validated_codes(layer: SensorimotorLayer[Any]) -> tuple[Activity, ...]:
    """Return `layer.codes()`.

    Raises:
        ContractError: The result is not one `Activity` for each column, all of equal length, or
            `layer.intact` is not a non-empty set of column indices.
    """
    codes: Any = layer.codes()
    if (
        not isinstance(codes, Sequence)
        or len(codes) != layer.sensors
        or not all(isinstance(item, Activity) and len(item) == len(codes[0]) for item in codes)
    ):
        raise layer.create_contract_error(
            f"codes returns {layer.sensors} Activity objects, each with a row for every object",
            f"It returned {codes!r:.200}.",
        )
    intact = list(layer.intact)
    if not intact or len(set(intact).intersection(range(layer.sensors))) != len(intact):
        raise layer.create_contract_error(
            f"intact has one or more distinct indices below {layer.sensors}", f"It is {intact}."
        )
    return tuple(codes)


def run_validated_inference(
    layer: SensorimotorLayer[Any], sensing: Sensing, step_count: int, widths: Sequence[int]
) -> list[Signals]:
    """Return `layer.infer(sensing, step_count)`.

    Raises:
        ContractError: The result does not have `step_count` steps, or the signal "active" does
            not have a row for each episode and the column widths `widths`.
    """
    steps = layer.infer(sensing, step_count)
    expected = [(sensing.locations.shape[1], width) for width in widths]
    try:
        shapes = [[(item.episodes, item.width) for item in step["active"]] for step in steps]
    except AttributeError, LookupError, TypeError:
        shapes = None
    if shapes != [expected] * step_count:
        raise layer.create_contract_error(
            f"infer returns a list of {step_count} mappings, in which 'active' has an Activity "
            f"for each column, with (episodes, width) = {expected}",
            f"It returned {steps!r:.200}.",
        )
    return steps
