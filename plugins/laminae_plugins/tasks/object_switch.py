"""The number of touches that columns need to recognize a new object without a reset."""

from collections.abc import Sequence
from typing import Annotated

import numpy as np
from pydantic import Field

from laminae import AFTER_TRAINING, Array, Episode, Metric, Object, Result, UserError
from laminae_plugins.tasks.object_codes import CodeMatch, exceeds_chance
from laminae_plugins.tasks.sensorimotor import LEARNED_OBJECTS, SensorimotorTask, SuccessConfig

MAX_REVERSAL_RATE = 1 / 3
"""The fraction of a job's successful touches that may be followed by another object's code.

A layer that guesses among the learned objects, or cycles through them, reaches the new object
within a few touches. Its reversal rate is at least 1/2, so none of its trials count as a switch.
"""


class ObjectSwitchConfig(SuccessConfig):
    """Settings of `ObjectSwitch`."""

    traversals: Annotated[int, AFTER_TRAINING] = Field(
        6, ge=1, le=10**6, description="Traversals of the old object before the switch."
    )
    switch_traversals: Annotated[int, AFTER_TRAINING] = Field(
        6, ge=1, le=1000, description="Traversals of the new object before a trial times out."
    )


class ObjectSwitch(SensorimotorTask[ObjectSwitchConfig]):
    """Touches each object, then the next without a reset, until every column recognizes that."""

    metrics = (
        Metric(
            "touches_to_switch",
            "Touches to switch",
            better="lower",
            headline=True,
            bounds=(1, None),
        ),
        Metric(
            "never_switched", "Fraction of trials without a switch", better="lower", bounds=(0, 1)
        ),
        LEARNED_OBJECTS,
    )
    min_object_count = 2

    def setup(self) -> None:
        super().setup()
        self.validate_cell_count("min_correct")
        self.validate_distinct_classes()
        largest = max(self.world.get_objects(), key=len)
        if self.count_touches(largest, self.config.switch_traversals) < 2:
            raise UserError(
                f"{self.key}.switch_traversals={self.config.switch_traversals} allows only one "
                "touch of the new object, so touches_to_switch would always be 1; expected at "
                "least 2."
            )

    def evaluate(self) -> Result:
        config, codes_by_column = self.config, self.get_object_codes()
        episodes, timeouts = self._create_episodes(self.get_learned_objects())
        switch_touches = np.array([episode.touch_count for episode in episodes])

        was_old_active = np.zeros(len(episodes), np.bool)
        # For each episode and each touch of its new object:
        is_success = np.zeros((len(episodes), timeouts.max()), np.bool)
        is_wrong_object = np.zeros_like(is_success)
        for output in self.run_tests(episodes):
            new_touches = output.touch - switch_touches[output.episodes]
            is_old, is_new = new_touches < 0, output.valid & (new_touches >= 0)
            if not is_new.any() and was_old_active[output.episodes].all():
                continue
            matches = [
                codes.match(output.active[column], output.targets)
                for column, codes in codes_by_column.items()
            ]
            if is_old.any():
                was_old_active[output.episodes] |= is_old & exceeds_chance(matches)
            entries = output.episodes[is_new], new_touches[is_new]
            is_success[entries] = np.all([config.is_success(m) for m in matches], axis=0)[is_new]
            is_wrong_object[entries] = np.all([self._is_wrong_object(m) for m in matches], axis=0)[
                is_new
            ]

        has_switched = was_old_active & is_success.any(axis=1)
        reversal_count = np.count_nonzero(is_success[:, :-1] & is_wrong_object[:, 1:])
        if reversal_count > MAX_REVERSAL_RATE * np.count_nonzero(is_success):
            has_switched[:] = False
        touch_counts = np.where(has_switched, is_success.argmax(axis=1) + 1, timeouts)
        return self.create_result(
            {
                "touches_to_switch": float(touch_counts.mean()),
                "never_switched": float(np.mean(~has_switched)),
            }
        )

    def _create_episodes(self, objects: Sequence[Object]) -> tuple[list[Episode], Array]:
        """Return an episode that starts on each object, and its touch count on the next object."""
        episodes, timeouts = [], []
        for old, old_object in enumerate(objects):
            new = (old + 1) % len(objects)
            timeout = self.count_touches(objects[new], self.config.switch_traversals)
            episodes.append(
                Episode(
                    old_object,
                    self.count_touches(old_object, self.config.traversals),
                    old,
                    seed_labels=("old", old),
                    followed_by=Episode(objects[new], timeout, new, seed_labels=("new", old)),
                )
            )
            timeouts.append(timeout)
        return episodes, np.array(timeouts)

    def _is_wrong_object(self, match: CodeMatch) -> Array:
        """Return whether another object is active in place of the target: bool (episodes,)."""
        is_other_active = match.other_overlaps.max(axis=1) >= self.config.min_correct
        is_wrong: Array = is_other_active & (match.correct_count <= self.config.max_incorrect)
        return is_wrong
