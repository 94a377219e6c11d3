"""A baseline selector that integrates each cell's support over time."""

from collections.abc import Sequence
from typing import Annotated

import numpy as np
from pydantic import Field

from laminae import AFTER_TRAINING, Activity, Array, Config, Probability, Selector

_MIN_TRACE = np.finfo(np.float64).smallest_subnormal  # a cell with a trace of 0 is never active


class LeakyIntegratorConfig(Config):
    """Settings of `LeakyIntegratorSelector`."""

    leak: Annotated[Probability, AFTER_TRAINING] = Field(
        0.002, description="Fraction of a cell's integrated support that is lost in each step."
    )


class LeakyIntegratorSelector(Selector[LeakyIntegratorConfig]):
    """Activates the `code_size` cells with the most integrated support, and any that tie with them.

    It learns nothing, has no distal synapses, and ignores the other columns.
    """

    def forget(self) -> None:
        self._traces: Array | None = None

    def choose_batch(
        self, supported: Activity, lateral: Sequence[Activity]
    ) -> tuple[Activity, Activity]:
        if self._traces is None:
            self._traces = np.zeros((len(supported), self.cell_count))
        traces = self._traces
        traces *= 1 - self.config.leak
        traces += supported.to_dense()
        # Usually most cells are in no code and were never supported, so they are not ranked.
        ranked = np.sort(traces.compress(traces.max(axis=0, initial=0) > 0, axis=1))
        thresholds = ranked[:, -self.code_size, None] if ranked.shape[1] >= self.code_size else 0
        active = Activity.from_dense(traces >= np.maximum(thresholds, _MIN_TRACE))
        return active, active
