"""The `ObjectWorld` interface: a world of objects that consist of (location, feature) points."""

from abc import abstractmethod
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, Literal, Self

import numpy as np
from numpy.typing import ArrayLike

from laminae._components.config import Config
from laminae._components.errors import UserError
from laminae._components.integers import to_int64_array
from laminae._interfaces.touch_values import to_feature_array, to_vector_array
from laminae._interfaces.world import Dataset, ExampleSpec, SplitName, World
from laminae._jit.kernel import Array

type TestKind = Literal["novel", "noisy", "held_out"]

TEST_KINDS: tuple[TestKind, ...] = ("novel", "noisy", "held_out")
EXAMPLES_PER_OBJECT = 5


@dataclass(frozen=True, eq=False, init=False)
class Object:
    """An immutable object whose point `i` has `features[i]` at `locations[i]`.

    Args:
        name: The name shown in reports.
        locations: The integer label of each point's location, shape (points,).
        features: The integer label of each point's feature, shape (points,), or an array of
            real numbers for each point, shape (points, *feature_shape).
        class_name: The class of the object. Learned objects of one class share a code. Without
            a class, a learned object has a code of its own.
        coordinates: The position of each point, shape (points, dimensions). A layer's encoders
            receive only the displacements between touches.

    Attributes:
        locations: A read-only int64 copy of the argument.
        features: A read-only copy of the argument: int64 for labels, and float32 for arrays.
        coordinates: A read-only float64 copy of the argument, or None.

    Raises:
        UserError: A label is not a 64-bit integer, a number is not finite, the lengths differ,
            or there is no point.
    """

    name: str
    locations: Array
    features: Array
    class_name: str | None = None
    coordinates: Array | None = None

    def __init__(
        self,
        name: str,
        locations: ArrayLike,
        features: ArrayLike,
        *,
        class_name: str | None = None,
        coordinates: ArrayLike | None = None,
    ) -> None:
        prefix = f"Object {name!r}"
        locations = to_int64_array(f"{prefix}: locations", locations, 1)
        features = to_feature_array(f"{prefix}: features", features, 1)
        if len(locations) != len(features) or len(locations) == 0:
            raise UserError(
                f"{prefix} has {len(locations)} locations and {len(features)} "
                "features; expected equal numbers, and at least one point."
            )
        arrays = {"locations": locations, "features": features}
        if coordinates is not None:
            arrays["coordinates"] = to_vector_array(
                f"{prefix}: coordinates", coordinates, locations.shape
            )
        object.__setattr__(self, "name", str(name))
        if class_name is not None:
            object.__setattr__(self, "class_name", str(class_name))
        for field_name, array in arrays.items():
            copy = array.copy()
            copy.setflags(write=False)
            object.__setattr__(self, field_name, copy)

    @property
    def feature_shape(self) -> tuple[int, ...]:
        """The shape of one feature, which is () for an integer label."""
        return self.features.shape[1:]

    @property
    def dimension_count(self) -> int:
        """The number of coordinates of each point, which is 0 without `coordinates`."""
        return 0 if self.coordinates is None else self.coordinates.shape[1]

    @property
    def points(self) -> list[tuple[int, Any]]:
        """The (location, feature) pair of each point, in a new list. An array is a flat tuple."""
        if self.feature_shape:
            features = list(map(tuple, self.features.reshape(len(self), -1).tolist()))
        else:
            features = self.features.tolist()
        return list(zip(self.locations.tolist(), features, strict=True))

    def select_points(self, indices: ArrayLike, name: str) -> Object:
        """Create an object of the same class from some of the points.

        Args:
            indices: The indices of the points, in the order that they should have: shape (points,).
            name: The name of the new object.

        Returns:
            The new object.

        Raises:
            UserError: `indices` is empty, is not a vector of integers, or is out of range.
        """
        indices = to_int64_array("indices", indices, 1)
        try:
            locations = self.locations[indices]
        except IndexError as error:
            raise UserError(f"indices is invalid for {self.name!r}: {error}.") from None
        return Object(
            name,
            locations,
            self.features[indices],
            class_name=self.class_name,
            coordinates=None if self.coordinates is None else self.coordinates[indices],
        )

    def __len__(self) -> int:
        return len(self.locations)

    def __deepcopy__(self, memo: object) -> Self:
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        # Unpickled arrays are writable, so they go through the constructor again.
        return _restore_object, (type(self), vars(self))


def _restore_object(cls: type[Object], attributes: dict[str, Any]) -> Object:
    """Rebuild a pickled `Object` from its `attributes`, with read-only arrays."""
    restored = object.__new__(cls)
    vars(restored).update(attributes)
    Object.__init__(
        restored,
        restored.name,
        restored.locations,
        restored.features,
        coordinates=restored.coordinates,
    )
    return restored


def validate_objects(name: str, objects: Any) -> tuple[Object, ...]:
    """Return the iterable `objects` as a tuple.

    Raises:
        UserError: `objects` is not an iterable of `Object`s. The message calls it `name`.
    """
    if not np.iterable(objects):
        raise UserError(f"{name} has type {type(objects).__name__}; expected a list of Objects.")
    items = tuple(objects)
    for index, item in enumerate(items):
        if not isinstance(item, Object):
            raise UserError(f"{name}[{index}] has type {type(item).__name__}; expected Object.")
    return items


def check_uniform_objects(name: str, objects: Iterable[Object]) -> None:
    """Raise `UserError`, naming `name`, if `objects` differ in feature shape or dimension count."""
    examples = {(item.feature_shape, item.dimension_count): item.name for item in objects}
    if len(examples) > 1:
        details = ", ".join(
            f"{object_name!r} has feature_shape={shape} and {count} coordinates"
            for (shape, count), object_name in list(examples.items())[:2]
        )
        raise UserError(f"In {name}, {details}; expected the same for all objects.")


class ObjectWorld[C: Config](World[C]):
    """A set of objects. Write `objects`. Callers use `get_objects` and `get_dataset`.

    A world whose features are arrays also writes `feature_shape`, and one with test objects
    writes `create_test_objects`.

    Contract: there is at least one object, and the names are distinct. All objects, those for
    tests included, have features of `feature_shape` and the same number of coordinates.
    """

    @property
    def feature_shape(self) -> tuple[int, ...]:
        """The shape of one feature, which is () for an integer label."""
        return ()

    @abstractmethod
    def objects(self) -> Sequence[Object]:
        """Return the objects, with the same content and order at each call."""

    def get_objects(self) -> tuple[Object, ...]:
        """Return the validated result of `objects`.

        Raises:
            ContractError: The result is empty, contains anything but `Object`s, or repeats a name.
        """
        objects = self._validate_objects("objects", self.objects())
        if not objects:
            raise self.create_contract_error("a world has at least one object", "It has none.")
        [(name, count)] = Counter(item.name for item in objects).most_common(1)
        if count > 1:
            raise self.create_contract_error(
                "object names are distinct", f"{count} objects have the name {name!r}."
            )
        return objects

    def create_test_objects(self, kind: TestKind) -> Sequence[Object]:
        """Return the test objects of `kind`, the same at each call. By default there are none.

        Args:
            kind: "novel" for objects of no learned class, "noisy" for corrupted copies of learned
                objects, or "held_out" for further members of the learned classes.

        Returns:
            Objects that are not learned. The `class_name` of a noisy or held-out one is the
            `class_name`, or else the `name`, of the learned object that is the correct answer.
        """
        return ()

    def get_test_objects(self, kind: TestKind) -> tuple[Object, ...]:
        """Return the validated result of `create_test_objects`.

        Args:
            kind: "novel", "noisy" or "held_out", as for `create_test_objects`.

        Raises:
            UserError: `kind` is not "novel", "noisy" or "held_out".
            ContractError: The result is not objects like the learned ones, a novel object has a
                learned class, or another has none.
        """
        if kind not in TEST_KINDS:
            raise UserError(f"kind={kind!r} is invalid; expected one of {TEST_KINDS}.")
        objects = self._validate_objects(
            "create_test_objects", self.create_test_objects(kind), self.get_objects()[:1]
        )
        for item, target in zip(objects, self.find_targets(objects), strict=True):
            if (target < 0) != (kind == "novel"):
                raise self.create_contract_error(
                    "noisy and held-out objects have a learned class, and novel ones do not",
                    f"The {kind} object {item.name!r} has class_name={item.class_name!r}.",
                )
        return objects

    def find_targets(self, objects: Iterable[Object]) -> Array:
        """Return the correct answer for each of `objects`, as in `Episode.target`.

        An object without a `class_name` counts as the class that has its `name`.

        Args:
            objects: The objects to look up, such as test objects.

        Returns:
            The index in `get_objects()` of the first object of the same class, or -1 if there is
            none: int64 (objects,).
        """
        first_indices: dict[str, int] = {}
        for index, item in enumerate(self.get_objects()):
            first_indices.setdefault(_get_class_key(item), index)
        keys = map(_get_class_key, validate_objects("objects", objects))
        return np.array([first_indices.get(key, -1) for key in keys], np.int64)

    def _validate_objects(
        self, method_name: str, result: Any, references: Sequence[Object] = ()
    ) -> tuple[Object, ...]:
        """Return `result` as a tuple, if its objects are like each other and like `references`."""
        try:
            objects = validate_objects(f"{method_name}()", result)
            check_uniform_objects(f"{method_name}()", (*references, *objects))
        except UserError as error:
            raise self.create_contract_error(f"{method_name} returns Objects", error) from None
        if objects and objects[0].feature_shape != tuple(self.feature_shape):
            raise self.create_contract_error(
                "the property feature_shape gives the shape of each feature",
                f"It is {self.feature_shape}, and {objects[0].name!r} has features of shape "
                f"{objects[0].feature_shape}.",
            )
        return objects

    @property
    def example_spec(self) -> ExampleSpec:
        """The type "object", with `feature_shape`. Its points are in the order of touching."""
        return ExampleSpec("object", tuple(self.feature_shape))

    def create_dataset(self, split: SplitName) -> Dataset:
        """Return five examples of each object, shuffled, each with a random order of its points.

        Args:
            split: The name of the split. Each split has its own random stream.

        Returns:
            `Object`s that are named by their row index, and as labels the int64 index in
            `objects()` of the first object of each example's class.
        """
        objects, rng = self.get_objects(), self.seed.child("dataset", split).generator()
        sources = rng.permutation(np.repeat(np.arange(len(objects)), EXAMPLES_PER_OBJECT))
        examples = [
            objects[source].select_points(rng.permutation(len(objects[source])), f"example {row}")
            for row, source in enumerate(sources)
        ]
        return Dataset(examples, self.find_targets(objects)[sources])


def _get_class_key(item: Object) -> str:
    """Return the `class_name` of `item`, or its `name` if it has no class."""
    return item.name if item.class_name is None else item.class_name
