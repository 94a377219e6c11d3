"""Figure 5 of Hawkins, Ahmad & Cui 2017: the number of objects that columns can distinguish."""

from collections.abc import Sequence
from typing import Annotated

import numpy as np
from pydantic import Field

from laminae import AFTER_TRAINING, Array, Episode, Metric, Result
from laminae_plugins.tasks.object_codes import CodeMatch, exceeds_chance
from laminae_plugins.tasks.sensorimotor import (
    LEARNED_OBJECTS,
    PositiveCount,
    SensorimotorTask,
    SensorimotorTaskConfig,
)


class CapacityConfig(SensorimotorTaskConfig):
    """Settings of `Capacity`."""

    learning_steps: PositiveCount = Field(3, description="Learning steps on each point.")
    steps: Annotated[PositiveCount, AFTER_TRAINING] = Field(
        1, description="Inference steps in each touch of a test."
    )
    tests: Annotated[int, AFTER_TRAINING] = Field(
        100, ge=1, le=10**5, description="Number of tests, each on a random object."
    )
    confusion_overlap: Annotated[int, AFTER_TRAINING] = Field(
        30, ge=1, le=10**6, description="Active cells of another object at which a test fails."
    )


class Capacity(SensorimotorTask[CapacityConfig]):
    """Presents every point of a random object to all columns, and classifies their activity."""

    metrics = (
        Metric("accuracy", "Accuracy", better="higher", headline=True, bounds=(0, 1)),
        LEARNED_OBJECTS,
    )
    shared_sensor = True
    min_object_count = 2

    def setup(self) -> None:
        super().setup()
        self.validate_distinct_classes()

    def evaluate(self) -> Result:
        objects, codes_by_column = self.get_learned_objects(), self.get_object_codes()
        targets = self.seed.generator().integers(len(objects), size=self.config.tests)
        episodes = [
            Episode(objects[target], len(objects[target]), target, seed_labels=("test", i))
            for i, target in enumerate(targets.tolist())
        ]
        last_touches = np.array([episode.touch_count - 1 for episode in episodes])
        correct_count = 0
        for output in self.run_tests(episodes):
            is_last_touch = last_touches[output.episodes] == output.touch
            if is_last_touch.any():
                matches = [
                    codes.match(output.active[column], output.targets)
                    for column, codes in codes_by_column.items()
                ]
                correct_count += int(np.sum(is_last_touch & self._is_correct(matches)))
        return self.create_result({"accuracy": correct_count / len(episodes)})

    def _is_correct(self, matches: Sequence[CodeMatch]) -> Array:
        """Return whether the mean of the columns' `matches` selects the target: (episodes,)."""
        target_overlap = np.mean([match.correct_count for match in matches], axis=0)
        other_overlap = np.mean([match.other_overlaps for match in matches], axis=0).max(axis=1)
        is_correct: Array = (
            (other_overlap < target_overlap)
            & (other_overlap < self.config.confusion_overlap)
            & exceeds_chance(matches)
        )
        return is_correct
