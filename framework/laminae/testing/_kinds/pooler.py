"""The conformance checks of the `pooler` kind."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from laminae._sparse.activity import Activity
from laminae.testing._common_checks import create_common_checks
from laminae.testing._kinds.sparse import (
    CELL_COUNT,
    CODE_SIZE,
    OBJECT_COUNT,
    SparseHarness,
)


class _PoolerHarness(SparseHarness):
    def build(self, seed: int = 0) -> Any:
        return self.target.build(
            seed, input_width=CELL_COUNT, input_size=CODE_SIZE, cell_count=CELL_COUNT
        )

    def train(self, component: Any) -> None:
        for object_index, _ in np.ndindex(OBJECT_COUNT, 5):
            component.learn(self.create_code(0, object_index), self.create_code(1, object_index))

    def run_step(
        self, component: Any, episodes: Sequence[int], step: int, empty: bool
    ) -> list[Activity]:
        if empty:  # a layer may ask for a learning step with no cells, or with no input
            component.learn([], self.create_code(1, 0))
            component.learn(self.create_code(0, 0), [])
        return [component.infer(self.create_signal(episodes, step, 1, empty))]


CHECKS = create_common_checks(_PoolerHarness)
