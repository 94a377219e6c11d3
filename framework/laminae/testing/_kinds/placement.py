"""The conformance checks of the `placement` kind."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from laminae._interfaces.object_world import Object
from laminae._interfaces.placement import PlacementBatch
from laminae._sparse.activity import Activity
from laminae.testing._common_checks import create_common_checks
from laminae.testing._harness import (
    CheckHarness,
)
from laminae.testing._kinds.sparse import (
    CELL_COUNT,
    OBJECT_COUNT,
    STEP_COUNT,
    draw_code,
)

_POINT_COUNT = 10
_SIZES = ((1, 1), (_POINT_COUNT, 1), (_POINT_COUNT, 3), (4, 4))  # (points, sensors)


class _PlacementHarness(CheckHarness):
    def run(self, component: Any, episodes: Sequence[int], *, empty: bool = False) -> list[Any]:
        if component.is_closed_loop:
            return self._run_closed_loop(component, episodes, empty)
        sizes, touch_count = [size for size in _SIZES if component.fits(*size)], 0 if empty else 25
        return [[component.plan(*size, touch_count, e) for size in sizes] for e in episodes]

    def _run_closed_loop(self, placement: Any, episodes: Sequence[int], empty: bool) -> list[Any]:
        """Return each episode's points, beside a layer that activates one object after another."""
        sensors, locations = 3 if placement.fits(_POINT_COUNT, 3) else 1, np.arange(_POINT_COUNT)
        all_features = np.random.default_rng(0).integers(3, size=(OBJECT_COUNT, _POINT_COUNT))
        objects = [Object(str(i), locations, row) for i, row in enumerate(all_features)]
        codes = Activity.of([draw_code(0, i) for i in range(OBJECT_COUNT)], CELL_COUNT)
        placement.learn_objects(objects, [codes] * sensors)
        placement.reset(episodes)
        features = all_features[np.array(episodes) % OBJECT_COUNT, None]
        batch_locations = self.watch(np.tile(locations, (len(episodes), 1)))
        points = np.empty((len(episodes), 0, sensors), np.int64)
        memories: list[dict[str, Any]] = [{} for _ in episodes]
        for touch in range(STEP_COUNT):
            active = Activity.of([codes[(e + touch) % OBJECT_COUNT] for e in episodes], CELL_COUNT)
            if empty or touch == 0:
                active = Activity.silent(len(episodes), CELL_COUNT)
            sensed = self.watch(np.take_along_axis(features, points, axis=2))
            signals = {"active": [active] * sensors}
            batch = PlacementBatch(
                batch_locations, sensors, self.watch(points), points, sensed, signals, memories
            )
            points = np.concatenate([points, placement.select_points(batch)[:, None]], axis=1)
        return list(points)


CHECKS = create_common_checks(_PlacementHarness)
