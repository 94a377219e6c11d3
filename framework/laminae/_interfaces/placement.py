"""The `Placement` interface: the policy that chooses where each sensor touches."""

from abc import ABC
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from laminae._components.component import Component
from laminae._components.config import Config
from laminae._components.errors import UserError
from laminae._components.integers import validate_integer
from laminae._interfaces.object_world import Object
from laminae._interfaces.sensorimotor_layer import Signals
from laminae._jit.kernel import Array
from laminae._sparse.activity import Activity, Indices


@dataclass(frozen=True, slots=True)
class PlacementState:
    """The input of a closed-loop placement before one touch of one episode. Arrays are read-only.

    Attributes:
        locations: The location of each point that can be touched: int64 (points,), ascending.
            Points that share a location are in a random order, fixed while the object is.
        sensors: The number of sensors to place.
        touched_points: The indices chosen at earlier touches: int64 (touches, sensors). Each
            refers to the `locations` of that touch.
        touched_locations: The locations of those points: int64 (touches, sensors).
        sensed_features: The features of those points: int64 (touches, sensors), or for arrays
            float32 (touches, sensors, *feature_shape).
        signals: The layer's last step: for each signal name, the active indices of each column.
            Before the first touch, every signal is empty.
        rng: The random generator of this episode.
        memory: A dict for the placement's own use, which lasts for the episode.
    """

    locations: Array
    sensors: int
    touched_points: Array
    touched_locations: Array
    sensed_features: Array
    signals: Mapping[str, Sequence[Indices]]
    rng: np.random.Generator
    memory: dict[str, Any]

    @property
    def touch(self) -> int:
        """The index of the touch to choose, which is the number of earlier touches."""
        return len(self.touched_points)

    @property
    def active(self) -> Sequence[Indices]:
        """The active cells of each column."""
        return self.signals["active"]


@dataclass(frozen=True, slots=True)
class PlacementBatch:
    """The `PlacementState` of every episode in a batch. Arrays are read-only.

    The episodes of a batch have equal numbers of points and of touches, so nothing is padded.

    Attributes:
        locations: int64 (episodes, points).
        sensors: The number of sensors to place.
        touched_points: int64 (episodes, touches, sensors).
        touched_locations: int64 (episodes, touches, sensors).
        sensed_features: int64 (episodes, touches, sensors), or float32 with more axes.
        signals: For each signal name, the `Activity` of each column.
        memories: The `memory` of each episode.
    """

    locations: Array
    sensors: int
    touched_points: Array
    touched_locations: Array
    sensed_features: Array
    signals: Signals
    memories: Sequence[dict[str, Any]]

    @property
    def touch(self) -> int:
        """The index of the touch to choose, which is the number of earlier touches."""
        return int(self.touched_points.shape[1])

    @property
    def active(self) -> Sequence[Activity]:
        """The active cells of each column."""
        return self.signals["active"]

    def __len__(self) -> int:
        return len(self.locations)


class Placement[C: Config](Component[C], ABC):
    """Chooses the point of an object that each sensor touches.

    An open-loop placement writes `place`. A closed-loop one writes `choose_points` for one
    episode, or `choose_points_batch`. Either may write `learn_objects`. Callers use `run_episodes`.

    Contract: the output is indices of points. An episode's output does not depend on the other
    episodes, and `place` depends only on its arguments and on what `learn_objects` stored.
    """

    kind = "placement"

    @property
    def is_closed_loop(self) -> bool:
        """Whether the placement is called at each touch, rather than once for each episode."""
        cls = type(self)
        return (
            cls.choose_points is not Placement.choose_points
            or cls.choose_points_batch is not Placement.choose_points_batch
        )

    def fits(self, points: int, sensors: int) -> bool:
        """Check whether the sensors fit on an object. By default, each needs its own point.

        Args:
            points: The number of points on the object.
            sensors: The number of sensors.

        Returns:
            Whether the placement can place all sensors at once.
        """
        return sensors <= points

    def learn_objects(self, objects: Sequence[Object], codes: Sequence[Activity]) -> None:
        """Receive the training objects before a set of episodes, replacing any earlier ones.

        Args:
            objects: The objects that the layer has learned, in order.
            codes: For each column, an `Activity` whose row `i` is the code of `objects[i]`.
                Objects of one class have equal rows.
        """

    def place(self, points: int, sensors: int, touches: int, rng: np.random.Generator) -> Array:
        """Choose all touches of an episode in advance.

        Args:
            points: The number of points on the object.
            sensors: The number of sensors.
            touches: The number of touches.
            rng: The random generator of this episode.

        Returns:
            Integers of shape (touches, sensors), each in ``range(points)``.

        Raises:
            ContractError: The placement does not override this method.
        """
        raise self.create_contract_error(
            "a placement defines place, choose_points or choose_points_batch",
            "It does not define place.",
        )

    def choose_points(self, state: PlacementState) -> ArrayLike:
        """Choose the next touch of one episode.

        Args:
            state: The available locations, the earlier touches and the layer's last output.

        Returns:
            For each sensor, an index into `state.locations`: integers of shape (sensors,).

        Raises:
            ContractError: The placement does not override this method.
        """
        raise self.create_contract_error(
            "a closed-loop placement defines choose_points or choose_points_batch",
            "It does not define choose_points.",
        )

    def choose_points_batch(self, batch: PlacementBatch) -> ArrayLike:
        """Choose the next touch of every episode. By default, call `choose_points` for each.

        An override draws its random numbers from `generator(i)` or `streams`.

        Args:
            batch: The `PlacementState` of every episode.

        Returns:
            Indices into the rows of `batch.locations`: integers of shape (episodes, sensors).

        Raises:
            ContractError: The output of `choose_points` is not one point index for each sensor.
        """
        point_count, rows = batch.locations.shape[1], []
        for index, memory in enumerate(batch.memories):
            state = PlacementState(
                batch.locations[index],
                batch.sensors,
                batch.touched_points[index],
                batch.touched_locations[index],
                batch.sensed_features[index],
                {
                    name: [activity[index] for activity in columns]
                    for name, columns in batch.signals.items()
                },
                self.generator(index),
                memory,
            )
            points = self.choose_points(state)
            rows.append(
                self._validate_points("choose_points", points, (batch.sensors,), point_count)
            )
        return np.stack(rows)

    def select_points(self, batch: PlacementBatch) -> Array:
        """Call `choose_points_batch`, and validate its result.

        Args:
            batch: The `PlacementState` of every episode.

        Returns:
            Indices into the rows of `batch.locations`: int64 (episodes, sensors).

        Raises:
            ContractError: The result has another shape, or is not indices of points.
        """
        points, shape = self.choose_points_batch(batch), (len(batch), batch.sensors)
        return self._validate_points("choose_points_batch", points, shape, batch.locations.shape[1])

    def plan(self, points: int, sensors: int, touches: int, *seed_labels: str | int) -> Array:
        """Return the validated result of `place`.

        Args:
            points: The number of points on the object.
            sensors: The number of sensors.
            touches: The number of touches.
            *seed_labels: The labels from which the episode's random generator derives.

        Returns:
            The index of the point under each sensor at each touch: int64 (touches, sensors).

        Raises:
            UserError: A count is invalid, or the sensors do not fit on the object.
            ContractError: The result has another shape, or is not indices of points.
        """
        points, sensors, touches = self.validate_counts(points, sensors, touches)
        plan = self.place(points, sensors, touches, self.seed.child(*seed_labels).generator())
        return self._validate_points("place", plan, (touches, sensors), points)

    def validate_counts(self, points: int, sensors: int, touches: int) -> tuple[int, int, int]:
        """Validate the counts that `place` receives.

        Args:
            points: The number of points on the object, at least 1.
            sensors: The number of sensors, at least 1.
            touches: The number of touches, at least 0.

        Returns:
            The three counts as Python integers, in the same order.

        Raises:
            UserError: A count is invalid, or the sensors do not fit on the object.
        """
        points = validate_integer("points", points, 1)
        sensors = validate_integer("sensors", sensors, 1)
        if not self.fits(points, sensors):
            raise UserError(f"{self.label} cannot place sensors={sensors} on points={points}.")
        return points, sensors, validate_integer("touches", touches, 0)

    def _validate_points(
        self, method_name: str, output: ArrayLike, shape: tuple[int, ...], point_count: int
    ) -> Array:
        """Return `output` as a new int64 array, if it has `shape` and is within `point_count`."""
        try:
            points = np.asarray(output)
        except ValueError:  # rows of different lengths
            points = np.asarray(output, object)
        if (
            points.shape != shape
            or points.dtype.kind not in "iu"
            or points.min(initial=0) < 0
            or points.max(initial=0) >= point_count
            or (points is not output and np.ma.is_masked(output))
        ):
            raise self.create_contract_error(
                f"{method_name} returns integers below {point_count}, of shape {shape}",
                f"It returned {points.dtype} of shape {points.shape}: {points.ravel()[:8]}.",
            )
        return points.astype(np.int64)
