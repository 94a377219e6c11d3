"""Running episodes of touches in batches, with any sensorimotor layer and any placement."""

import math
import numbers
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any

import numpy as np

from laminae._components.errors import UserError
from laminae._components.integers import validate_integer
from laminae._components.seeds import Seed
from laminae._interfaces.object_world import Object, check_uniform_objects, validate_objects
from laminae._interfaces.placement import Placement, PlacementBatch
from laminae._interfaces.sensorimotor_layer import (
    BATCH_SIZE,
    INFERENCE_STEPS,
    Sensing,
    SensorimotorLayer,
    Signals,
    get_validated_codes,
    run_validated_inference,
)
from laminae._jit.kernel import Array
from laminae._sparse.activity import Activity

MAX_LENGTH_RATIO = 1.5
"""The limit on longest / shortest episode in an open-loop batch, which bounds its padding."""


@dataclass(frozen=True, slots=True)
class Episode:
    """The touches on an object that follow a reset of the layer.

    Attributes:
        touched_object: The object to touch.
        touch_count: The number of touches on it.
        target: The correct answer: the index of a learned object, or -1 if there is none. The
            layer and the placement do not receive it.
        seed_labels: The labels from which an open-loop plan's randomness derives. By default they
            derive from the index of the episode.
        followed_by: Touches on another object, which follow without a reset.

    Raises:
        UserError: An argument has the wrong type or is out of range.
    """

    touched_object: Object
    touch_count: int
    target: int
    _: KW_ONLY
    seed_labels: tuple[str | int, ...] | None = None
    followed_by: Episode | None = None

    def __post_init__(self) -> None:
        _require_instance("touched_object", self.touched_object, Object)
        for name, minimum in (("touch_count", 1), ("target", -1)):
            object.__setattr__(self, name, validate_integer(name, getattr(self, name), minimum))
        if self.seed_labels is not None:
            _require_instance("seed_labels", self.seed_labels, tuple)
        if self.followed_by is not None:
            _require_instance("followed_by", self.followed_by, Episode)


@dataclass(frozen=True, slots=True)
class TouchOutput:
    """The input and output of the layer for one touch of a batch of episodes.

    Attributes:
        episodes: The index of each row's episode among those that were run: int64 (batch,).
        touch: The index of the touch, from 0.
        targets: The `Episode.target` of the object that each row touches: int64 (batch,).
        valid: False for a row whose episode has ended, and which must be ignored: bool (batch,).
        sensing: The location and feature under each sensor, and its displacement.
        steps: The layer's signals at each step of the touch.
    """

    episodes: Array
    touch: int
    targets: Array
    valid: Array
    sensing: Sensing
    steps: list[Signals]

    @property
    def active(self) -> Sequence[Activity]:
        """The active cells of each column after the last step."""
        return self.steps[-1]["active"]


def run_episodes(
    layer: SensorimotorLayer[Any],
    placement: Placement[Any],
    episodes: Iterable[Episode],
    *,
    learned_objects: Iterable[Object],
    steps: int = INFERENCE_STEPS,
    batch_size: int = BATCH_SIZE,
    shared_sensor: bool = False,
    displacement_noise: float = 0.0,
    noise_seed: Seed | None = None,
) -> Iterator[TouchOutput]:
    """Run `episodes` in batches, and yield the layer's output after each touch.

    The layer's random streams derive from each episode's index, so an episode's output does not
    depend on `batch_size`. A closed-loop placement receives the episodes in a random order, with
    random episode numbers. Finish one iteration before starting another with the same layer.

    Args:
        layer: A trained layer. It is reset before each batch.
        placement: An open-loop or closed-loop placement.
        episodes: The episodes to run.
        learned_objects: The objects that `layer` has learned, in order, for the placement.
        steps: The number of steps in each touch.
        batch_size: The maximum number of episodes in a batch.
        shared_sensor: Whether the placement moves a single sensor that feeds every column.
        displacement_noise: The standard deviation of Gaussian noise on each component of each
            displacement, in the unit of the objects' coordinates.
        noise_seed: With an episode's index, determines its noise. By default, from the layer's.

    Returns:
        An iterator over the touches of each batch. The order of the episodes is unspecified.

    Raises:
        UserError: An argument is invalid, or the sensors do not fit on an object.
        ContractError: The output of the layer or the placement is invalid.
    """
    _require_instance("layer", layer, SensorimotorLayer)
    _require_instance("placement", placement, Placement)
    _require_instance("episodes", episodes, Iterable)
    steps = validate_integer("steps", steps, 1)
    batch_size = validate_integer("batch_size", batch_size, 1)
    learned_objects = validate_objects("learned_objects", learned_objects)
    codes = get_validated_codes(layer)
    if len(learned_objects) != len(codes[0]):
        raise UserError(
            f"learned_objects has {len(learned_objects)} objects; expected {len(codes[0])}, the "
            f"number of codes in {layer.label}."
        )
    sensor_count = 1 if shared_sensor else layer.sensors
    schedules = [_Schedule.from_episode(index, episode) for index, episode in enumerate(episodes)]
    for segment in (segment for schedule in schedules for segment in schedule.segments):
        if not placement.fits(len(segment.touched_object), sensor_count):
            raise UserError(
                f"{placement.label} cannot place {sensor_count} sensors on the "
                f"{len(segment.touched_object)} points of {segment.touched_object.name!r}."
            )
        if segment.target >= len(learned_objects):
            raise UserError(
                f"target={segment.target} is invalid; expected -1 or an index into the "
                f"{len(learned_objects)} learned_objects."
            )
    touched_objects = [item.touched_object for schedule in schedules for item in schedule.segments]
    check_uniform_objects("episodes", touched_objects)
    layer.check_objects(touched_objects, "an object in episodes")
    _validate_displacement_noise(displacement_noise, touched_objects)
    if noise_seed is None:
        noise_seed = layer.seed.child("displacement noise")
    _require_instance("noise_seed", noise_seed, Seed)
    placement.learn_objects(learned_objects, codes)
    widths = [item.width for item in codes]
    runner = _BatchRunner(
        layer, placement, sensor_count, steps, widths, displacement_noise, noise_seed
    )
    return runner.run_batches(schedules, batch_size)


def _require_instance(name: str, value: object, expected_type: type) -> None:
    if not isinstance(value, expected_type):
        raise UserError(
            f"{name} has type {type(value).__name__}; expected {expected_type.__name__}."
        )


def _validate_displacement_noise(noise: Any, objects: Sequence[Object]) -> None:
    """Raise `UserError` unless `noise` is 0, or is positive and `objects` have coordinates."""
    if (
        isinstance(noise, bool)
        or not isinstance(noise, numbers.Real)
        or not 0 <= float(noise) < math.inf
    ):
        raise UserError(
            f"displacement_noise={noise!r} is invalid; expected a finite number of at least 0."
        )
    if noise and objects and objects[0].coordinates is None:
        raise UserError(
            f"displacement_noise={noise!r} requires objects with coordinates, and "
            f"{objects[0].name!r} has none."
        )


def _get_point_arrays(item: Object) -> tuple[Array, ...]:
    """Return the locations and features of `item`, followed by its coordinates if it has any."""
    if item.coordinates is None:
        return item.locations, item.features
    return item.locations, item.features, item.coordinates


def _allocate_point_arrays(shape: tuple[int, ...], example: Object) -> list[Array]:
    """Return zeros for `shape` points, in the types of ``_get_point_arrays(example)``."""
    return [np.zeros(shape + item.shape[1:], item.dtype) for item in _get_point_arrays(example)]


def _make_read_only(array: Array) -> Array:
    array.setflags(write=False)
    return array


@dataclass(frozen=True, slots=True)
class _Schedule:
    """An episode with its index, unrolled into one segment for each object that it touches."""

    episode_index: int
    segments: list[Episode]
    touch_count: int

    @classmethod
    def from_episode(cls, index: int, episode: Episode) -> _Schedule:
        _require_instance(f"episodes[{index}]", episode, Episode)
        segments = [episode]
        while (following := segments[-1].followed_by) is not None:
            segments.append(following)
        return cls(index, segments, sum(segment.touch_count for segment in segments))


def _expand_targets(batch: Sequence[_Schedule], touch_count: int) -> Array:
    """Return the target at each touch, padded with the last one: int64 (touches, episodes)."""
    targets = np.empty((touch_count, len(batch)), np.int64)
    for row, schedule in enumerate(batch):
        start = 0
        for segment in schedule.segments:
            targets[start:, row] = segment.target
            start += segment.touch_count
    return targets


class _OpenLoopSensors:
    """The sensors of one batch, following plans that are computed in advance."""

    def __init__(
        self, placement: Placement[Any], batch: Sequence[_Schedule], sensor_count: int
    ) -> None:
        shape = max(schedule.touch_count for schedule in batch), sensor_count, len(batch)
        self._arrays = _allocate_point_arrays(shape, batch[0].segments[0].touched_object)
        for row, schedule in enumerate(batch):
            stop = 0
            for segment_index, segment in enumerate(schedule.segments):
                labels, touched = segment.seed_labels, segment.touched_object
                if labels is None:
                    labels = ("episode", schedule.episode_index, segment_index)
                plan = placement.plan(len(touched), sensor_count, segment.touch_count, *labels)
                start, stop = stop, stop + segment.touch_count
                for array, values in zip(self._arrays, _get_point_arrays(touched), strict=True):
                    array[start:stop, :, row] = values[plan]
            if stop < shape[0]:  # pad by repeating the last touch
                for array in self._arrays:
                    array[stop:, :, row] = array[stop - 1, :, row]

    @staticmethod
    def partition(schedules: Sequence[_Schedule], batch_size: int) -> Iterator[list[_Schedule]]:
        """Yield batches of episodes of similar length, longest first."""
        batch: list[_Schedule] = []
        for schedule in sorted(schedules, key=lambda schedule: -schedule.touch_count):
            if batch and (
                len(batch) == batch_size
                or batch[0].touch_count > MAX_LENGTH_RATIO * schedule.touch_count
            ):
                yield batch
                batch = []
            batch.append(schedule)
        if batch:
            yield batch

    def sense(self, touch: int, signals: Signals) -> list[Array]:
        """Return the point arrays of touch `touch`: each (sensors, episodes, ...)."""
        return [array[touch] for array in self._arrays]


class _ClosedLoopSensors:
    """The sensors of one batch, moved by the placement before each touch.

    The placement receives no reference to an object, an episode's index or an untouched feature.
    """

    def __init__(
        self, placement: Placement[Any], batch: Sequence[_Schedule], sensor_count: int, seed: Seed
    ) -> None:
        self._placement, self._batch, self._sensor_count = placement, batch, sensor_count
        self._seeds = [seed.child(schedule.episode_index) for schedule in batch]
        self._memories: list[dict[str, Any]] = [{} for _ in batch]
        shape = len(batch), batch[0].touch_count, sensor_count
        example = batch[0].segments[0].touched_object
        # The chosen points, their locations and their features.
        self._history = [np.zeros(shape, np.int64), *_allocate_point_arrays(shape, example)[:2]]
        self._next_segment = self._segment_stop = 0
        placement.reset([episode_seed.key >> 2 for episode_seed in self._seeds])

    @staticmethod
    def partition(
        schedules: Sequence[_Schedule], batch_size: int, seed: Seed
    ) -> Iterator[list[_Schedule]]:
        """Yield batches of episodes with equal numbers of points and touches, in random order."""
        groups = defaultdict(list)
        for index in seed.generator().permutation(len(schedules)):
            segments = schedules[index].segments
            sizes = tuple((len(item.touched_object), item.touch_count) for item in segments)
            groups[sizes].append(schedules[index])
        for group in groups.values():
            for start in range(0, len(group), batch_size):
                yield group[start : start + batch_size]

    def _start_next_segment(self) -> None:
        """Load the next objects, sorted by location so that their point order is not visible."""
        rows = []
        for schedule, seed in zip(self._batch, self._seeds, strict=True):
            touched = schedule.segments[self._next_segment].touched_object
            tie_breakers = seed.child(self._next_segment).generator().random(len(touched))
            order = np.lexsort((tie_breakers, touched.locations))
            rows.append([values[order] for values in _get_point_arrays(touched)])
        self._arrays = [_make_read_only(np.stack(values)) for values in zip(*rows, strict=True)]
        self._segment_stop += self._batch[0].segments[self._next_segment].touch_count
        self._next_segment += 1

    def sense(self, touch: int, signals: Signals) -> list[Array]:
        """Return the point arrays of touch `touch`: each (sensors, episodes, ...)."""
        if touch == self._segment_stop:
            self._start_next_segment()
        touched_points, touched_locations, sensed_features = (
            _make_read_only(array[:, :touch]) for array in self._history
        )
        state = PlacementBatch(
            self._arrays[0],
            self._sensor_count,
            touched_points,
            touched_locations,
            sensed_features,
            signals,
            self._memories,
        )
        points = self._placement.select_points(state)
        sensed = [array[np.arange(len(points))[:, None], points] for array in self._arrays]
        for history, values in zip(self._history, (points, *sensed[:2]), strict=True):
            history[:, touch] = values
        return [np.ascontiguousarray(values.swapaxes(0, 1)) for values in sensed]


@dataclass(frozen=True, slots=True)
class _BatchRunner:
    """Steps a layer through batches of episodes."""

    layer: SensorimotorLayer[Any]
    placement: Placement[Any]
    sensor_count: int
    step_count: int
    column_widths: Sequence[int]
    displacement_noise: float
    noise_seed: Seed

    def run_batches(self, schedules: Sequence[_Schedule], batch_size: int) -> Iterator[TouchOutput]:
        """Partition `schedules` into batches, and yield the output of each touch of each batch."""
        finished_count = 0
        for batch, sensors in self._create_batches(schedules, batch_size):
            yield from self._run_batch(batch, sensors)
            finished_count += len(batch)
            self.layer.progress(f"tested {finished_count} of {len(schedules)} episodes")

    def _create_batches(
        self, schedules: Sequence[_Schedule], batch_size: int
    ) -> Iterator[tuple[list[_Schedule], _OpenLoopSensors | _ClosedLoopSensors]]:
        """Yield each batch of episodes, with the sensors that suit the placement."""
        if self.placement.is_closed_loop:
            # Derived from the layer's seed, since the placement could invert a use of its own.
            seed = self.layer.seed.child("closed-loop episodes")
            for batch in _ClosedLoopSensors.partition(schedules, batch_size, seed):
                yield batch, _ClosedLoopSensors(self.placement, batch, self.sensor_count, seed)
        else:
            for batch in _OpenLoopSensors.partition(schedules, batch_size):
                yield batch, _OpenLoopSensors(self.placement, batch, self.sensor_count)

    def _draw_displacement_noise(
        self, batch: Sequence[_Schedule], touch_count: int
    ) -> Array | None:
        """Return float64 (touches, sensors, episodes, dimensions), or None without coordinates."""
        dimension_count = batch[0].segments[0].touched_object.dimension_count
        if not dimension_count:
            return None
        noise = np.zeros((touch_count, self.sensor_count, len(batch), dimension_count))
        if self.displacement_noise:
            for row, schedule in enumerate(batch):
                rng = self.noise_seed.child(schedule.episode_index).generator()
                noise[:, :, row] = rng.normal(0, self.displacement_noise, noise[:, :, row].shape)
        return noise

    def _run_batch(
        self, batch: Sequence[_Schedule], sensors: _OpenLoopSensors | _ClosedLoopSensors
    ) -> Iterator[TouchOutput]:
        """Reset the layer for `batch`, and yield the output of each touch."""
        layer = self.layer
        indices = _make_read_only(np.array([schedule.episode_index for schedule in batch]))
        lengths = np.array([schedule.touch_count for schedule in batch])
        touch_count = int(lengths.max())
        targets = _make_read_only(_expand_targets(batch, touch_count))
        valid = _make_read_only(np.arange(touch_count)[:, None] < lengths)
        silent = [Activity.silent(len(batch), width) for width in self.column_widths]
        signals: Signals = dict.fromkeys(layer.signals, silent)
        layer.reset(indices.tolist())
        noise = self._draw_displacement_noise(batch, touch_count)
        previous_coordinates: Array | float = np.nan
        for touch in range(touch_count):
            arrays = sensors.sense(touch, signals)
            if noise is not None:
                coordinates = arrays.pop()
                arrays.append(coordinates - previous_coordinates + noise[touch])
                previous_coordinates = coordinates
            if self.sensor_count != len(self.column_widths):
                arrays = [array.repeat(len(self.column_widths), axis=0) for array in arrays]
            sensing = Sensing(*arrays)
            steps = run_validated_inference(layer, sensing, self.step_count, self.column_widths)
            signals = steps[-1]
            yield TouchOutput(indices, touch, targets[touch], valid[touch], sensing, steps)
