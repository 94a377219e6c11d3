"""The base harness of the kinds that process sparse signals, and their test data."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from laminae._jit.kernel import Array
from laminae._sparse.activity import Activity
from laminae.testing._harness import CheckHarness

CELL_COUNT, CODE_SIZE, OBJECT_COUNT, STEP_COUNT = 1024, 40, 4, 6


def draw_code(source: int, object_index: int) -> Array:
    """Return the cells that represent an object in one source of input."""
    return np.random.default_rng([source, object_index]).choice(CELL_COUNT, CODE_SIZE, False)


class SparseHarness(CheckHarness):
    """Runs a component on noisy unions of the codes that it was trained on."""

    def create_signal(
        self, episodes: Sequence[int], step: int, source: int, empty: bool
    ) -> Activity:
        """Return one step of input from `source`, for each episode."""
        rows = []
        for episode in episodes:
            rng = np.random.default_rng([episode, step, source])
            target_code = draw_code(source, episode % OBJECT_COUNT)
            other_code = draw_code(source, rng.integers(OBJECT_COUNT).item())
            cells = np.concatenate([target_code, other_code, rng.integers(CELL_COUNT, size=10)])
            rows.append(cells[rng.random(len(cells)) < (0 if empty else rng.uniform(0.3, 1.2))])
        return Activity.of(rows, CELL_COUNT)

    def create_code(self, source: int, object_index: int) -> Activity:
        """Return an object's code as a batch of one episode."""
        return Activity.of([draw_code(source, object_index)], CELL_COUNT)

    def run_step(
        self, component: Any, episodes: Sequence[int], step: int, empty: bool
    ) -> list[Activity]:
        """Run one step of a batch, and return each of the component's outputs."""
        raise NotImplementedError

    def run(self, component: Any, episodes: Sequence[int], *, empty: bool = False) -> list[Any]:
        component.reset(episodes)
        steps = [self.run_step(component, episodes, step, empty) for step in range(STEP_COUNT)]
        return [[output[i] for step in steps for output in step] for i in range(len(episodes))]
