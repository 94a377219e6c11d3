"""Open-loop placements, which choose every touch of an episode in advance."""

import math

import numpy as np
from pydantic import Field

from laminae import Array, Config, Placement, kernel, uniform


class GreedyPlacement(Placement[Config]):
    """Distributes touches evenly over the points, in total and for each sensor."""

    def place(self, points: int, sensors: int, touches: int, rng: np.random.Generator) -> Array:
        points, sensors, touches = self.validate_counts(points, sensors, touches)
        plan, counts = (
            np.empty((touches, sensors), np.int64),
            np.zeros((sensors + 2, points), np.int64),
        )
        stream = rng.bit_generator.random_raw(1)
        _fill_greedy_plan(np.arange(points), np.arange(sensors), counts, stream, plan)
        return plan


@kernel(allocates=False)
def _fill_greedy_plan(
    points: Array, sensors: Array, counts: Array, stream: Array, plan: Array
) -> None:
    """Write the point under each sensor at each touch to `plan` (touches, sensors).

    Args:
        points: The point indices, which are shuffled in place.
        sensors: The sensor indices, likewise.
        counts: Zeros (sensors + 2, points), in which touches are counted.
        stream: The random stream that breaks ties.
        plan: The output.
    """
    (touch_count, sensor_count), point_count = plan.shape, len(points)
    counts_by_sensor, total_counts, equal_counts = counts, counts[-2], counts[-1]
    for touch in range(touch_count):
        # Select the `sensor_count` points with the lowest total counts.
        for i in range(sensor_count):
            _swap_minimum_to_start(points, i, point_count, total_counts, stream)
        # In random order, each sensor takes the remaining one for which its own count is lowest.
        for i in range(sensor_count):
            _swap_minimum_to_start(sensors, i, sensor_count, equal_counts, stream)
            _swap_minimum_to_start(points, i, sensor_count, counts_by_sensor[sensors[i]], stream)
            plan[touch, sensors[i]] = points[i]
            total_counts[points[i]] += 1
            counts_by_sensor[sensors[i], points[i]] += 1


@kernel(no_cpython_wrapper=True, allocates=False)
def _swap_minimum_to_start(
    items: Array, start: int, stop: int, counts: Array, stream: Array
) -> None:
    """Swap to `start` the item of ``items[start:stop]`` with the lowest count. Ties are random."""
    min_index, min_count = start, np.inf
    for i in range(start, stop):
        count = counts[items[i]] + uniform(stream, np.int64(0))  # the fractional part breaks ties
        if count < min_count:
            min_index, min_count = i, count
    items[start], items[min_index] = items[min_index], items[start]


class RandomPlacementConfig(Config):
    """Settings of `RandomPlacement`."""

    lone_sensor_tours: bool = Field(
        True, description="Whether a single sensor visits every point before it repeats one."
    )


class RandomPlacement(Placement[RandomPlacementConfig]):
    """Places the sensors on distinct random points at each touch, as in the 2017 paper."""

    def place(self, points: int, sensors: int, touches: int, rng: np.random.Generator) -> Array:
        points, sensors, touches = self.validate_counts(points, sensors, touches)
        if sensors == 1 and self.config.lone_sensor_tours:
            tours = np.tile(np.arange(points), (math.ceil(touches / points), 1))
            return rng.permuted(tours, axis=1).reshape(-1, 1)[:touches]
        draws = [rng.choice(points, sensors, replace=False) for _ in range(touches)]
        return np.array(draws, np.int64).reshape(touches, sensors)
