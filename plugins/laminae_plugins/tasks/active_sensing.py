"""The number of touches that a placement needs, compared with an ideal observer."""

import dataclasses
from typing import Any

import numpy as np

from laminae import Metric, Placement, Result, Slot, run_episodes
from laminae_plugins.tasks.convergence import Convergence, find_start_of_final_run
from laminae_plugins.tasks.ideal_observer import IdealObserver

IDEAL_PLACEMENT: Slot[Any] = Slot("ideal_placement", Placement, "active", after_training=True)
IDEAL_TOUCHES = Metric("ideal_touches", "Touches of the ideal observer", bounds=(1, None))


class ActiveSensing(Convergence):
    """Counts the touches until recognition, and those of an ideal observer that moves by itself.

    The ideal observer has as many sensors as the layer has intact columns, and no faults.
    `ideal_placement` moves them, so `ideal_touches` is independent of the job's `placement`.
    """

    slots = (*Convergence.slots, IDEAL_PLACEMENT)
    metrics = (
        dataclasses.replace(Convergence.metrics[0], baseline=IDEAL_TOUCHES.name),
        *Convergence.metrics[1:],
        IDEAL_TOUCHES,
    )

    def setup(self) -> None:
        super().setup()
        self.ideal_placement: Placement[Any] = self.build(IDEAL_PLACEMENT)

    def evaluate(self) -> Result:
        result, objects = super().evaluate(), self.get_learned_objects()
        is_unambiguous = np.zeros((len(objects), self.config.touches), np.bool)
        for output in run_episodes(
            IdealObserver(len(self.layer.intact), objects),
            self.ideal_placement,
            self.create_episodes(),
            learned_objects=objects,
            steps=1,
            batch_size=self.config.batch_size,
        ):
            is_unambiguous[output.episodes, output.touch] = output.active[0].counts == 1
        touches = float(find_start_of_final_run(is_unambiguous).mean() + 1)
        return dataclasses.replace(result, metrics={**result.metrics, IDEAL_TOUCHES.name: touches})
