"""The conformance checks of the `selector` kind."""

from collections.abc import Sequence
from typing import Any

from laminae._sparse.activity import Activity
from laminae.testing._common_checks import create_common_checks
from laminae.testing._harness import ComponentUnderTest, require
from laminae.testing._kinds.sparse import (
    CELL_COUNT,
    CODE_SIZE,
    OBJECT_COUNT,
    SparseHarness,
)


class _SelectorHarness(SparseHarness):
    def build(self, seed: int = 0) -> Any:
        return self.target.build(
            seed, cell_count=CELL_COUNT, code_size=CODE_SIZE, lateral_widths=[CELL_COUNT] * 2
        )

    def train(self, component: Any) -> None:
        for object_index in range(OBJECT_COUNT):
            component.declare(self.create_code(0, object_index))
            for _ in range(5):
                component.learn([self.create_code(source, object_index) for source in (1, 2)])

    def run_step(
        self, component: Any, episodes: Sequence[int], step: int, empty: bool
    ) -> list[Activity]:
        supported, *lateral = (self.create_signal(episodes, step, i, empty) for i in range(3))
        return [component.infer(supported, lateral), component.sent]


def training_leaves_a_code_active(target: ComponentUnderTest) -> None:
    """Check that `active` holds an object's code after learning, since the layer records it."""
    selector = _SelectorHarness(target).build_trained()
    require(
        len(selector.active.indices),
        "After learning an object, `active` is empty. Set it to the code in begin or adapt.",
    )


CHECKS = [*create_common_checks(_SelectorHarness), training_leaves_a_code_active]
