"""The experiment of Numenta's notebook: recognition of learned objects under faults."""

from collections.abc import Mapping, Sequence
from typing import Annotated, Any

import numpy as np
from pydantic import Field

from laminae import (
    AFTER_TRAINING,
    Activity,
    Array,
    Curves,
    Episode,
    Exhibit,
    Indices,
    Line,
    Metric,
    Object,
    Result,
    Row,
    Table,
    TouchOutput,
)
from laminae_plugins.tasks.ambiguity import create_confusion_table, find_indistinguishable_objects
from laminae_plugins.tasks.object_codes import ObjectCodes
from laminae_plugins.tasks.sensorimotor import LEARNED_OBJECTS, SensorimotorTask, SuccessConfig
from laminae_plugins.tasks.tolerated_level import create_tolerated_level_tables

MAX_PLOTTED_COLUMNS = 6
MAX_PLOTTED_OBJECTS = 8


class RecognitionConfig(SuccessConfig):
    """Settings of `Recognition`."""

    scored_traversals: Annotated[int, AFTER_TRAINING] = Field(
        1, ge=1, le=1000, description="Further traversals, in which every touch is scored."
    )


def create_scored_episodes(
    task: SensorimotorTask[Any], objects: Sequence[Object], targets: Sequence[int]
) -> tuple[list[Episode], Array]:
    """Return an episode for each object, and the number of touches before its scoring starts.

    Args:
        task: A task whose config is a `RecognitionConfig`.
        objects: The objects to touch.
        targets: The `Episode.target` of each object.
    """
    config: RecognitionConfig = task.config
    episodes, unscored_touches = [], []
    for index, (item, target) in enumerate(zip(objects, targets, strict=True)):
        unscored_touches.append(task.count_touches(item, config.traversals))
        touch_count = unscored_touches[-1] + task.count_touches(item, config.scored_traversals)
        episodes.append(Episode(item, touch_count, target, seed_labels=("test", index)))
    return episodes, np.array(unscored_touches)


class Recognition(SensorimotorTask[RecognitionConfig]):
    """Traverses each object several times, then scores every column after each further touch."""

    metrics = (
        Metric("success_rate", "Success rate", better="higher", headline=True, bounds=(0, 1)),
        Metric("mean_correct", "Correct active cells", better="higher", bounds=(0, None)),
        Metric("mean_incorrect", "Incorrect active cells", better="lower", bounds=(0, None)),
        LEARNED_OBJECTS,
    )

    def setup(self) -> None:
        super().setup()
        self.validate_cell_count("min_correct")
        self.validate_distinct_classes()

    def evaluate(self) -> Result:
        config, objects = self.config, self.get_learned_objects()
        codes_by_column = self.get_object_codes()
        episodes, unscored_touches = create_scored_episodes(self, objects, range(len(objects)))
        scored_touches = np.array([episode.touch_count for episode in episodes]) - unscored_touches

        scores = []  # blocks of (success, correct cells, incorrect cells) x tests
        confusion_counts = np.zeros((len(objects), len(objects)), np.uint32)
        trace = _FirstEpisodeTrace(codes_by_column)
        first_scored_touch = unscored_touches.min()
        for output in self.run_tests(episodes):
            trace.record(output)
            if output.touch < first_scored_touch:
                continue
            is_scored = output.valid & (output.touch >= unscored_touches[output.episodes])
            for column, codes in codes_by_column.items():
                match = codes.match(output.active[column], output.targets)
                success = config.is_success(match)
                block = np.array([success, match.correct_count, match.incorrect_count])
                scores.append(block[:, is_scored])
                failed = is_scored & ~success
                is_confused = match.other_overlaps[failed] > config.max_incorrect
                confusion_counts[output.targets[failed]] += is_confused

        success_rate, correct, incorrect = np.concatenate(scores, axis=1).mean(axis=1).tolist()
        test_counts = scored_touches * len(codes_by_column)
        exhibits: list[Exhibit] = [
            trace.create_curves(objects),
            find_indistinguishable_objects(objects),
            create_confusion_table(objects, confusion_counts, test_counts, config.max_incorrect),
        ]
        return self.create_result(
            {"success_rate": success_rate, "mean_correct": correct, "mean_incorrect": incorrect},
            exhibits,
        )

    @classmethod
    def summarise(
        cls, rows: Sequence[Row], axes: Sequence[str], failed_rows: Sequence[Row] = ()
    ) -> Sequence[Table]:
        return create_tolerated_level_tables([*rows, *failed_rows], axes)


class _FirstEpisodeTrace:
    """The active cells of the first few columns after each touch of episode 0."""

    def __init__(self, codes_by_column: Mapping[int, ObjectCodes]) -> None:
        self._codes_by_column = codes_by_column
        self._history: dict[int, list[Indices]] = {
            column: [] for column in list(codes_by_column)[:MAX_PLOTTED_COLUMNS]
        }

    def record(self, output: TouchOutput) -> None:
        """Store the activity of episode 0, if `output` contains it."""
        episodes = output.episodes.tolist()
        if 0 in episodes and output.valid[row := episodes.index(0)]:
            for column, history in self._history.items():
                history.append(output.active[column][row])

    def create_curves(self, objects: Sequence[Object]) -> Curves:
        """Plot, for each column, the overlaps with object 0 and with the most active others."""
        overlaps_by_column: dict[int, Array] = {}  # each (touches, objects)
        for column, history in self._history.items():
            codes = self._codes_by_column[column]
            starts = np.cumsum([0, *map(len, history)], dtype=np.int32)
            activity = Activity(codes.width, starts, np.concatenate(history))
            overlaps_by_column[column] = codes.count_overlaps(activity)
        totals = np.sum(list(overlaps_by_column.values()), axis=(0, 1))
        others = [i for i in np.argsort(-totals, kind="stable").tolist() if i != 0]
        lines = [
            Line(
                objects[i].name, range(1, len(overlaps) + 1), overlaps[:, i], f"Column {column + 1}"
            )
            for column, overlaps in overlaps_by_column.items()
            for i in [0, *others][:MAX_PLOTTED_OBJECTS]
        ]
        title = f"Inference while touching {objects[0].name}"
        return Curves(title, "Touch", "Active cells of each object", lines)
