"""The conformance checks of the `encoder` kind."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from laminae._interfaces.encoder import Touch
from laminae._sparse.activity import Activity
from laminae.testing._common_checks import create_common_checks
from laminae.testing._kinds.sparse import (
    CELL_COUNT,
    OBJECT_COUNT,
    STEP_COUNT,
    SparseHarness,
)

_FEATURE_SHAPE = (4, 4)


class _EncoderHarness(SparseHarness):
    def build(self, seed: int = 0) -> Any:
        sizes = {"feature_shape": _FEATURE_SHAPE} if self._has_requirement("feature_arrays") else {}
        return self.target.build(seed, feedback_width=CELL_COUNT, **sizes)

    def train(self, component: Any) -> None:
        features, locations = np.divmod(np.arange(OBJECT_COUNT * STEP_COUNT), STEP_COUNT)
        touches = self._create_touch(locations.tolist(), features.tolist())
        component.pretrain(self.watch(Touch(*touches)))
        for feature in range(OBJECT_COUNT):
            component.reset([feature])
            component.next_object()
            component.prefetch(Touch(*(array[features == feature] for array in touches)))
            for location in range(STEP_COUNT):
                component.next_touch()
                for _ in range(3):
                    touch = self.watch(self._create_touch([location], [feature]))
                    component.learn(touch, self.create_code(0, feature))

    def run_step(
        self, component: Any, episodes: Sequence[int], step: int, empty: bool
    ) -> list[Activity]:
        touch = self.watch(self._create_touch([step] * len(episodes), episodes))
        component.next_touch()
        return [component.infer(touch, self.create_signal(episodes, step, 0, empty))]

    def _has_requirement(self, requirement: str) -> bool:
        return requirement in getattr(self.target.cls, "requires", ())

    def _create_touch(self, locations: Sequence[int], labels: Sequence[int]) -> Touch:
        """Return a touch with what the encoder requires. The locations are visited in order."""
        features: Any = labels
        if self._has_requirement("feature_arrays"):
            pairs = zip(locations, labels, strict=True)
            features = [np.random.default_rng(pair).random(_FEATURE_SHAPE) for pair in pairs]
        displacements = None
        if self._has_requirement("displacements"):
            displacements = [(20.0, 0.0) if index else (np.nan, np.nan) for index in locations]
        return Touch.of(locations, features, displacements)


CHECKS = create_common_checks(_EncoderHarness)
