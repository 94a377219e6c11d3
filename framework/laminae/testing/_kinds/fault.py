"""The conformance checks of the `fault` kind."""

from collections.abc import Sequence
from typing import Any

from laminae._sparse.activity import Activity
from laminae.testing._common_checks import create_common_checks
from laminae.testing._kinds.sparse import (
    CELL_COUNT,
    OBJECT_COUNT,
    SparseHarness,
)


class _FaultHarness(SparseHarness):
    def build(self, seed: int = 0) -> Any:
        return self.target.build(seed, width=CELL_COUNT)

    def run_step(
        self, component: Any, episodes: Sequence[int], step: int, empty: bool
    ) -> list[Activity]:
        if step % 2 == 0:
            component.next_touch()
        return [component.apply(self.create_signal(episodes, step, 0, empty))]

    def get_training_effect(self, component: Any) -> Any:
        return self.run(component, range(OBJECT_COUNT))  # any fault may act during training


CHECKS = create_common_checks(_FaultHarness)
