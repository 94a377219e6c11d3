"""Recognition of learned objects, beside the false recognition of objects that were not learned."""

import math
from collections.abc import Sequence

import numpy as np
from pydantic import Field

from laminae import Array, Metric, Object, Result, Table, UserError
from laminae_plugins.tasks.ambiguity import MAX_TABLE_ROWS, find_nearest_objects
from laminae_plugins.tasks.recognition import RecognitionConfig, create_scored_episodes
from laminae_plugins.tasks.sensorimotor import LEARNED_OBJECTS, SensorimotorTask


class NoveltyConfig(RecognitionConfig):
    """Settings of `Novelty`."""

    held_out_fraction: float = Field(
        0.2,
        gt=0,
        lt=1,
        description="If the world has no novel objects, this fraction of its objects, from the "
        "end, is tested as novel instead of being learned.",
    )


class Novelty(SensorimotorTask[NoveltyConfig]):
    """Tests learned, novel and noisy objects with the schedule and criterion of `recognition`.

    A novel object is falsely recognized when a column meets the criterion for any learned object.
    The headline is 0 both for a layer that recognizes nothing and for one that rejects nothing.
    """

    metrics = (
        Metric(
            "open_set_score",
            "Success rate x rejection rate",
            better="higher",
            headline=True,
            bounds=(0, 1),
        ),
        Metric("false_recognition_rate", "False recognition rate", better="lower", bounds=(0, 1)),
        Metric("success_rate", "Success rate", better="higher", bounds=(0, 1)),
        Metric("noisy_success_rate", "Success rate, noisy objects", better="higher", bounds=(0, 1)),
        Metric("novel_objects", "Novel objects", bounds=(1, None)),
        LEARNED_OBJECTS,
    )

    def setup(self) -> None:
        super().setup()
        self.validate_cell_count("min_correct")
        self.validate_distinct_classes()
        objects, candidates = self.world.get_objects(), self.world.get_test_objects("novel")
        self._training_count = len(objects)
        if not candidates:
            held_out_count = math.ceil(round(self.config.held_out_fraction * len(objects), 9))
            self._training_count = max(len(objects) - held_out_count, 1)
            candidates = objects[self._training_count :]
        # No touch can tell an object from a learned one that has all of its points.
        nearest = find_nearest_objects(candidates, self.get_training_objects())
        self._novel_objects = [
            item for item, (_, difference) in zip(candidates, nearest, strict=True) if difference
        ]
        if not self._novel_objects:
            raise UserError(
                f"{self.label} has no novel object to test: of the {len(candidates)} that "
                f"{self.world.label} supplies or {self.key}.held_out_fraction="
                f"{self.config.held_out_fraction} holds out, none has a point that tells it from "
                "each learned object. Add distinct objects to the world."
            )

    def get_training_objects(self) -> Sequence[Object]:
        return self.world.get_objects()[: self._training_count]

    def evaluate(self) -> Result:
        learned, novel = self.get_learned_objects(), self._novel_objects
        noisy = self.world.get_test_objects("noisy")
        objects = [*learned, *novel]
        targets = [*range(len(learned)), *[-1] * len(novel)]
        for item, target in zip(noisy, self.world.find_targets(noisy).tolist(), strict=True):
            if target < len(learned):
                objects.append(item)
                targets.append(target)

        counts = self._count_recognitions(objects, targets)
        learned_counts, novel_counts, noisy_counts = np.split(
            counts, [len(learned), len(learned) + len(novel)]
        )
        success_rate, false_rate = _compute_rate(learned_counts), _compute_rate(novel_counts)
        metrics = {
            "open_set_score": success_rate * (1 - false_rate),
            "false_recognition_rate": false_rate,
            "success_rate": success_rate,
            "novel_objects": len(novel),
        }
        if len(noisy_counts):
            metrics["noisy_success_rate"] = _compute_rate(noisy_counts)
        return self.create_result(metrics, [_create_novel_table(novel, learned, novel_counts)])

    def _count_recognitions(self, objects: Sequence[Object], targets: Sequence[int]) -> Array:
        """Return each object's numbers of recognitions and of tests: int64 (objects, 2).

        A recognition is of the object's target, or of any learned object if the target is -1.
        """
        episodes, unscored_touches = create_scored_episodes(self, objects, targets)
        codes_by_column, counts = self.get_object_codes(), np.zeros((len(objects), 2), np.int64)
        for output in self.run_tests(episodes):
            is_scored = output.valid & (output.touch >= unscored_touches[output.episodes])
            if not is_scored.any():
                continue
            for column, codes in codes_by_column.items():
                active = output.active[column]
                best_objects = codes.count_overlaps(active).argmax(axis=1)
                match = codes.match(
                    active, np.where(output.targets < 0, best_objects, output.targets)
                )
                counts[output.episodes, 0] += is_scored & self.config.is_success(match)
                counts[output.episodes, 1] += is_scored
        return counts


def _compute_rate(counts: Array) -> float:
    """Return the fraction of recognitions, given rows of (recognitions, tests)."""
    return float(counts[:, 0].sum() / counts[:, 1].sum())


def _create_novel_table(novel: Sequence[Object], learned: Sequence[Object], counts: Array) -> Table:
    """Return a table of the novel objects, with the most often recognized first."""
    rates, nearest = counts[:, 0] / counts[:, 1], find_nearest_objects(novel, learned)
    rows = [
        (novel[i].name, learned[nearest[i][0]].name, nearest[i][1], rates[i])
        for i in np.argsort(-rates, kind="stable")[:MAX_TABLE_ROWS]
    ]
    columns = "novel object", "nearest learned object", "differing points", "false recognition rate"
    return Table("Novel objects", columns, rows, f"{len(rows)} of {len(novel)} objects.")
