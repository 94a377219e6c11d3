"""The `Encoder` interface: from a touch to a column's feedforward input."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from typing import ClassVar, NamedTuple

from numpy.typing import ArrayLike

from laminae._components.component import Component
from laminae._components.config import Config
from laminae._components.context import Context
from laminae._components.errors import UserError
from laminae._components.integers import to_int64_vector, validate_integer
from laminae._interfaces.object_world import Object
from laminae._interfaces.sparse import collect_output, validate_output
from laminae._interfaces.touch_values import (
    compute_displacements,
    has_more_dimensions,
    to_feature_array,
    to_vector_array,
)
from laminae._jit.kernel import Array
from laminae._sparse.activity import Activity, IndexLike, to_activity

REQUIREMENTS = {
    "feature_labels": "integer labels as features",
    "feature_arrays": "arrays as features",
    "displacements": "displacements, and so objects with coordinates",
}
"""The valid items of `Encoder.requires`, with their descriptions for error messages."""


class _TouchFields(NamedTuple):
    locations: Array
    features: Array


class Touch(_TouchFields):
    """What one sensor touches in each episode. It unpacks to `locations` and `features`.

    Attributes:
        locations: The location labels: int64 (episodes,).
        features: The feature labels, int64 (episodes,), or float32 (episodes, *feature_shape).
        displacements: The movement since the episode's previous touch, NaN at its first: float64
            (episodes, dimensions). None if the objects have no coordinates.
    """

    displacements: Array | None = None
    _is_converted = False  # whether the first two arrays are known to have these types

    @classmethod
    def of(
        cls, locations: ArrayLike, features: ArrayLike, displacements: ArrayLike | None = None
    ) -> Touch:
        """Create a touch from copies of the arguments.

        Args:
            locations: One integer, or one for each episode.
            features: As many integers as `locations`, or arrays (episodes, *feature_shape).
            displacements: Numbers of shape (episodes, dimensions).

        Returns:
            A touch with one row for each episode.

        Raises:
            UserError: A label is not a 64-bit integer, a number is invalid, or the lengths differ.
        """
        locations, features = _to_touch_arrays(locations, features)
        if displacements is not None:
            shape = locations.shape
            displacements = to_vector_array("displacements", displacements, shape, allow_nan=True)
        return cls._copy_converted(locations, features, displacements)

    @classmethod
    def _copy_converted(
        cls, locations: Array, features: Array, displacements: Array | None = None
    ) -> Touch:
        """Create a touch from copies of arrays that already have the right types and shapes."""
        touch = cls(locations.copy(), features.copy())
        touch._is_converted = True
        if displacements is not None:
            touch.displacements = displacements.copy()
        return touch

    @classmethod
    def from_object(cls, touched_object: Object) -> list[Touch]:
        """Visit the points of an object in order.

        Args:
            touched_object: The object to touch.

        Returns:
            A one-episode touch for each point, with displacements if the object has coordinates.
        """
        arrays = [touched_object.locations, touched_object.features]
        if touched_object.coordinates is not None:
            arrays.append(compute_displacements(touched_object.coordinates))
        return list(map(cls.of, *(array[:, None] for array in arrays), strict=True))


class Sensation(NamedTuple):
    """An encoder's output in a learning step. Both batches have one episode.

    Attributes:
        active: The active bits.
        candidates: The bits from which the pooler may grow synapses. If this is the object
            `active` itself, so may any bit that a learning fault adds.
    """

    active: Activity
    candidates: Activity


class Encoder[C: Config](Component[C], ABC):
    """Converts a touch to a column's feedforward input.

    Write `width`, `code_size`, and either `encode` for one episode or `encode_batch`. An encoder
    that learns also writes `adapt`, `pretrain` or both. Callers use `learn` and `infer`.

    Contract: the output is indices below `width`, and only `adapt`, `pretrain` and `next_object`
    change what is learned.

    Attributes:
        requires: What each touch must have: "feature_labels", "feature_arrays", "displacements".
            An encoder that requires arrays writes `encode_batch`.
        feature_shape: The shape of one feature, which is () for an integer label.
        feedback_width: The number of cells in the column, whose last activity is the feedback.

    Raises:
        UserError: `feedback_width`, `feature_shape` or `requires` is invalid.
    """

    kind = "encoder"
    requires: ClassVar[tuple[str, ...]] = ("feature_labels",)

    def __init__(
        self,
        config: C | None = None,
        context: Context | None = None,
        *,
        feedback_width: int = 4096,
        feature_shape: Sequence[int] = (),
    ) -> None:
        self.feedback_width = validate_integer("feedback_width", feedback_width, 1)
        lengths = to_int64_vector("feature_shape", feature_shape).tolist()
        self.feature_shape = tuple(validate_integer("feature_shape[i]", n, 1) for n in lengths)
        if not set(self.requires) <= set(REQUIREMENTS):
            raise UserError(
                f"{type(self).__name__}.requires={self.requires!r} is invalid; expected a tuple "
                f"with items of {tuple(REQUIREMENTS)}."
            )
        super().__init__(config, context)

    @property
    @abstractmethod
    def width(self) -> int:
        """The number of output bits."""

    @property
    @abstractmethod
    def code_size(self) -> int:
        """The number of active bits for a learned touch."""

    def encode(self, location: int, feature: int) -> IndexLike:
        """Encode a touch in one episode.

        Args:
            location: The label of the touched location.
            feature: The label of the feature at that location.

        Returns:
            The indices of the active bits, each below `width`.

        Raises:
            UserError: The encoder overrides only `encode_batch`.
            ContractError: It overrides neither method.
        """
        if type(self).encode_batch is not Encoder.encode_batch:
            raise UserError(f"{self.label} defines encode_batch, not encode. Call infer.")
        raise self.create_contract_error(
            "an encoder writes encode or encode_batch", "It has neither."
        )

    def encode_batch(self, touch: Touch, feedback: Activity) -> Activity:
        """Encode a touch in every episode. By default, call `encode` for each.

        Args:
            touch: Each episode's location and feature.
            feedback: The column's active cells after the last step, of width `feedback_width`.

        Returns:
            The active bits of each episode, of width `width`.

        Raises:
            ContractError: The output of `encode` is not indices below `width`.
        """
        rows = map(self.encode, touch.locations.tolist(), touch.features.tolist())
        return collect_output(self, "encode", rows, self.width)

    def adapt(self, touch: Touch, feedback: Activity) -> Sensation:
        """Take one learning step, in one episode. By default, this only encodes `touch`.

        Args:
            touch: One episode's location and feature.
            feedback: The column's active cells after the last step, of width `feedback_width`.

        Returns:
            The active bits, and the candidates for new synapses.
        """
        active = self.encode_batch(touch, feedback)
        return Sensation(active, active)

    def pretrain(self, touches: Touch) -> None:
        """Learn from unlabelled data, once, before the first object. By default, do nothing.

        Args:
            touches: A row for each point of each training object, without displacements.
        """

    def next_object(self) -> None:
        """Start to learn an object. The layer calls this after `reset`, before the first touch."""

    def prefetch(self, touches: Touch) -> None:
        """Receive all points of the object that is about to be learned.

        An encoder may compute them in one batch, and cache the result until `forget`.

        Args:
            touches: A row for each point, without displacements.
        """

    def next_touch(self) -> None:
        """Start a touch. The layer calls this before its steps, in learning and in inference."""

    def check_objects(self, objects: Iterable[Object], source: str) -> None:
        """Check that `objects` have what `requires` lists.

        Args:
            objects: Objects to learn or to touch.
            source: The owner of the objects, for the error message, such as a world's `label`.

        Raises:
            UserError: An object does not meet a requirement, or its arrays are not of
                `feature_shape`.
        """
        for item in objects:
            self._check_requirements(item.feature_shape, item.coordinates is not None, source)

    def _check_requirements(
        self, feature_shape: tuple[int, ...], has_displacements: bool, source: str
    ) -> None:
        """Raise `UserError`, naming `source`, if the described input does not meet `requires`."""
        feature_type = "feature_arrays" if feature_shape else "feature_labels"
        for requirement in self.requires:
            if requirement == "displacements":
                is_met = has_displacements
            else:
                is_met = requirement == feature_type
            if not is_met:
                raise UserError(
                    f"{self.label} requires {REQUIREMENTS[requirement]}, which {source} lacks."
                )
        if feature_shape != self.feature_shape and "feature_arrays" in self.requires:
            raise UserError(
                f"{source} has features of shape {feature_shape}; {self.label} was built with "
                f"feature_shape={self.feature_shape}."
            )

    def learn(self, touch: Touch, feedback: Activity | IndexLike | None = None) -> Sensation:
        """Take one learning step.

        Args:
            touch: One episode's location and feature.
            feedback: The column's active cells. By default, none.

        Returns:
            The active bits, and the candidates for new synapses.

        Raises:
            UserError: An argument is invalid, or has more than one episode.
            ContractError: The output of `adapt` is invalid.
        """
        touch, feedback = self._validate_inputs(touch, feedback)
        if feedback.episodes != 1:
            raise UserError(f"touch has {feedback.episodes} episodes; learning takes 1.")
        active, candidates = sensation = self.adapt(touch, feedback)
        validate_output(self, "adapt", active, 1, self.width)
        if candidates is not active:
            validate_output(self, "adapt", candidates, 1, self.width)
        return sensation if type(sensation) is Sensation else Sensation(active, candidates)

    def infer(self, touch: Touch, feedback: Activity | IndexLike | None = None) -> Activity:
        """Encode a touch in every episode.

        Args:
            touch: Each episode's location and feature.
            feedback: The column's active cells in each episode. By default, none.

        Returns:
            The active bits in each episode.

        Raises:
            UserError: An argument is invalid, or the numbers of episodes differ.
            ContractError: The encoder's output is invalid.
        """
        touch, feedback = self._validate_inputs(touch, feedback)
        active = self.encode_batch(touch, feedback)
        return validate_output(self, "encode_batch", active, feedback.episodes, self.width)

    def _validate_inputs(
        self, touch: Touch, feedback: Activity | IndexLike | None
    ) -> tuple[Touch, Activity]:
        """Return `touch` with converted arrays, and `feedback` as a batch of the same length."""
        if not isinstance(touch, Touch):
            raise UserError(f"touch={touch!r} is invalid; expected Touch.of(locations, features).")
        if not touch._is_converted:
            touch = Touch.of(*touch, touch.displacements)
        locations, features = touch
        if features.ndim > 1 or self.requires is not Encoder.requires:
            self._check_requirements(
                features.shape[1:], touch.displacements is not None, "the touch"
            )
        if feedback is None:
            return touch, Activity.silent(len(locations), self.feedback_width)
        return touch, to_activity(feedback, self.feedback_width, "feedback", len(locations))


def _to_touch_arrays(locations: ArrayLike, features: ArrayLike) -> tuple[Array, Array]:
    """Convert `locations` and `features` to the array types of `Touch`, of equal length."""
    locations = to_int64_vector("locations", locations)
    if has_more_dimensions(features, 1):
        features = to_feature_array("features", features, 1)
    else:
        features = to_int64_vector("features", features)
    if len(features) != len(locations):
        raise UserError(
            f"features has {len(features)} rows; expected {len(locations)}, as in locations."
        )
    return locations, features
