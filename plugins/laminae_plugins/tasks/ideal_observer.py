"""A reference layer that keeps exactly the objects that agree with everything it has sensed."""

from collections.abc import Sequence

import numpy as np

from laminae import Activity, Array, Config, Object, Sensing, SensorimotorLayer, Signals
from laminae_plugins.tasks.ambiguity import index_objects_by_point


class IdealObserver(SensorimotorLayer[Config]):
    """Activates, in every column, the objects that contain all points that any sensor has touched.

    It has no faults and no capacity limit. Cell `i` is the code of object `i`.

    Args:
        sensor_count: The number of sensors.
        objects: The objects that it starts with.
    """

    def __init__(self, sensor_count: int, objects: Sequence[Object]) -> None:
        self._sensor_count, self._objects = sensor_count, list(objects)
        self._indices_by_point = index_objects_by_point(objects)
        super().__init__()

    @property
    def sensors(self) -> int:
        return self._sensor_count

    @property
    def code_size(self) -> int:
        return 1

    def forget(self) -> None:
        self._candidates = [set(range(len(self._objects)))] * len(self.episodes)

    def learn(self, thing: Object, steps: int) -> None:
        self._objects.append(thing)
        self._indices_by_point = index_objects_by_point(self._objects)

    def codes(self) -> Sequence[Activity]:
        count = len(self._objects)
        return [Activity.of(np.arange(count)[:, None], count)] * self.sensors

    def infer(self, sensing: Sensing, steps: int = 1) -> list[Signals]:
        self.narrow_candidates(sensing.locations, sensing.features)
        active = Activity.of(self._candidates, len(self._objects))
        return [{"active": [active] * self.sensors}] * steps

    def narrow_candidates(self, locations: Array, features: Array) -> Array:
        """Discard the objects that lack a sensed point.

        Args:
            locations: The location under each sensor: (sensors, episodes).
            features: The feature under each sensor: (sensors, episodes, ...).

        Returns:
            The number of remaining objects: (episodes,).
        """
        for sensor_locations, sensor_features in zip(locations, features, strict=True):
            points = Object("sensed", sensor_locations, sensor_features).points
            self._candidates = [
                candidates & self._indices_by_point.get(point, set())
                for candidates, point in zip(self._candidates, points, strict=True)
            ]
        return np.array([len(candidates) for candidates in self._candidates])
