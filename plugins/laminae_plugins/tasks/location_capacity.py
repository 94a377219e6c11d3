"""The capacity of Lewis et al. 2019: the most objects that are recognized from movement alone."""

import math
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any

import numpy as np
from pydantic import Field
lazy from scipy import special

from laminae import CONDITION, Array, Curves, Line, Metric, Object, Result, UserError
from laminae_plugins.tasks.path_integration import (
    ACCURACY_LABEL,
    TOUCHES_FIELD,
    TRAVERSALS_FIELD,
    LocationTask,
    PathIntegrationConfig,
)
from laminae_plugins.tasks.sensorimotor import LEARNED_OBJECTS, NOISE_FIELD, PositiveCount

GROWTH_FACTOR = 1.05
STOP_P_VALUE = 0.001  # for the hypothesis that each object is recognized with `min_accuracy`
SAMPLE_P_VALUE = 0.03  # that a sample has no error, at an accuracy of `min_accuracy`


class LocationCapacityConfig(PathIntegrationConfig):
    """Settings of `LocationCapacity`. Its tests are part of training: they decide when it ends."""

    touches: PositiveCount = TOUCHES_FIELD
    traversals: PositiveCount = TRAVERSALS_FIELD
    displacement_noise: Annotated[float, CONDITION] = NOISE_FIELD
    min_accuracy: float = Field(
        0.9, gt=0, le=1, description="Fraction of the objects that must be recognized."
    )


class LocationCapacity(LocationTask[LocationCapacityConfig]):
    """Learns more and more objects, until too few of them are recognized from movement alone.

    Attributes:
        object_counts: The number of learned objects at each test: int64 (tests,).
        accuracies: The accuracy of each test: float64 (tests,).
    """

    metrics = (
        Metric(
            "capacity", "Capacity", unit="objects", better="higher", headline=True, bounds=(0, None)
        ),
        Metric("final_accuracy", "Accuracy with all learned objects", bounds=(0, 1)),
        LEARNED_OBJECTS,
    )
    learned = ("object_counts", "accuracies")

    @classmethod
    def example_config(cls, directory: Path) -> Mapping[str, Any]:
        return {"encoder": "grid_cells", "encoder.cells_per_axis": 4, "touches": 4}

    def setup(self) -> None:
        super().setup()
        self.object_counts: Array = np.empty(0, np.int64)
        self.accuracies: Array = np.empty(0)

    def train(self) -> None:
        objects, min_accuracy = self.world.get_objects(), self.config.min_accuracy
        self.layer.prepare_learning(objects)
        count = 0
        while count < len(objects):
            count = min(max(count + 1, math.ceil(count * GROWTH_FACTOR)), len(objects))
            should_stop = self._learn_new_objects(objects[:count])
            count = len(self.layer.codes()[0])
            accuracy = self._measure_accuracy(objects[:count])
            self.object_counts = np.append(self.object_counts, count)
            self.accuracies = np.append(self.accuracies, accuracy)
            self.progress(f"accuracy {accuracy:.2f} with {count} objects")
            p_value = special.bdtr(round(accuracy * count), count, min_accuracy)
            if should_stop or p_value < STOP_P_VALUE:
                break

    def _measure_accuracy(self, objects: Sequence[Object]) -> float:
        """Test every object, unless the previous test and a sample of them have no error."""
        episodes = self.create_episodes(objects)
        if self.config.min_accuracy < 1 and self.accuracies[-1:].tolist() == [1]:
            sample_size = math.ceil(math.log(SAMPLE_P_VALUE, self.config.min_accuracy))
            if (stride := len(episodes) // sample_size) > 1:
                sample = episodes[::stride]
                if self.score_touches(sample, self.run_unobserved_tests(sample)).accuracy == 1:
                    return 1.0
        return self.score_touches(episodes, self.run_unobserved_tests(episodes)).accuracy

    def evaluate(self) -> Result:
        counts, accuracies, limit = self.object_counts, self.accuracies, self.config.min_accuracy
        if accuracies[-1] >= limit:
            raise UserError(
                f"The capacity is at least the {counts[-1]} learned objects: their accuracy "
                f"{accuracies[-1]:.3g} reaches {self.key}.min_accuracy={limit}. Give "
                f"{self.world.label} more objects, and let no callback stop training."
            )
        capacity = 0.0
        if len(passed := np.flatnonzero(accuracies >= limit)):
            pair = passed[-1] + np.array([1, 0])
            capacity = float(np.interp(limit, accuracies[pair], counts[pair]))

        episodes = self.create_episodes(self.get_learned_objects())
        final_accuracy = self.score_touches(episodes, self.run_tests(episodes)).accuracy
        lines = [Line("network", counts, accuracies)]
        return self.create_result(
            {"capacity": capacity, "final_accuracy": final_accuracy},
            [Curves("Accuracy over learned objects", "Learned objects", ACCURACY_LABEL, lines)],
        )

    def _learn_new_objects(self, objects: Sequence[Object]) -> bool:
        """Learn those of `objects` that are new, and return whether a callback stopped that."""
        learned_count = len(self.layer.codes()[0])
        point_count = sum(map(len, objects[:learned_count]))
        for count, item in enumerate(objects[learned_count:], learned_count + 1):
            self.layer.learn(item, self.config.learning_steps)
            point_count += len(item)
            metrics = {"learned_objects": count, "learned_points": point_count}
            if self.layer.emit("object", count, metrics):
                return True
        return False
