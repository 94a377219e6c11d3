"""Classification by touch: learning many objects of each class, and testing on others."""

import dataclasses
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Annotated, NamedTuple

import numpy as np
from pydantic import Field

from laminae import (
    AFTER_TRAINING,
    Activity,
    Array,
    Curves,
    Episode,
    Exhibit,
    Line,
    Metric,
    Object,
    ObjectWorld,
    Probability,
    Result,
    Table,
    TouchOutput,
    UserError,
    build,
    run_episodes,
)
from laminae_plugins.tasks.sensorimotor import (
    LEARNED_OBJECTS,
    WORLD,
    PositiveCount,
    SensorimotorTask,
    SensorimotorTaskConfig,
)
from laminae_plugins.tasks.touch_images import NO_ANSWER, TouchTrace, create_touch_images

MAX_CONFUSION_CLASSES = 40
CORRECT_EXAMPLE_COUNT, WRONG_EXAMPLE_COUNT = 3, 1


class ClassificationConfig(SensorimotorTaskConfig):
    """Settings of `Classification`."""

    learning_steps: PositiveCount = Field(1, description="Learning steps on each point.")
    steps: Annotated[PositiveCount, AFTER_TRAINING] = Field(
        1, description="Inference steps in each touch of a test."
    )
    touches: Annotated[PositiveCount | None, AFTER_TRAINING] = Field(
        None, description="Touches before the answer. Default: one for each point of an object."
    )
    fault_levels: Annotated[tuple[Probability, ...], AFTER_TRAINING] = Field(
        (0, 0.5, 0.8, 0.9, 0.95),
        description="False-negative probabilities in the figure of accuracy against faults.",
    )
    fault_examples: Annotated[int, AFTER_TRAINING] = Field(
        200, ge=1, description="Maximum number of test objects for each point of that figure."
    )


class _Responses(NamedTuple):
    """The layer's responses to a list of objects.

    Attributes:
        answers: The class index after each touch, or `NO_ANSWER`: (objects, touches).
        labels: The correct class index of each object: (objects,).
    """

    answers: Array
    labels: Array

    @property
    def accuracies(self) -> Array:
        """The fraction of correct answers after each touch: (touches,)."""
        return np.asarray((self.answers == self.labels[:, None]).mean(axis=0))


class _Classes:
    """The learned classes, sorted by name, and their codes in the intact columns.

    Attributes:
        names: The name of each class.
        first_objects: The index of the first learned object of each class.
    """

    def __init__(
        self, objects: Sequence[Object], codes: Sequence[Activity], intact: Iterable[int]
    ) -> None:
        names = [item.name if item.class_name is None else item.class_name for item in objects]
        # Numbers sort by value, and other names alphabetically after them.
        self.names = sorted(set(names), key=lambda n: (len(n) if n.isdecimal() else np.inf, n))
        self._index_by_name = {name: index for index, name in enumerate(self.names)}
        object_classes = np.array([self._index_by_name[name] for name in names])
        self.first_objects = np.unique(object_classes, return_index=True)[1]
        self._columns = {
            column: _index_distinct_codes(codes[column], object_classes) for column in intact
        }

    def get_labels(self, objects: Sequence[Object]) -> Array:
        """Return the class index of each object, or ``len(names)`` if its class is not learned."""
        indices = self._index_by_name
        return np.array([indices.get(item.class_name or "", len(indices)) for item in objects])

    def compute_beliefs(self, active: Sequence[Activity]) -> Array:
        """Return each class's active fraction, averaged over columns: (episodes, classes).

        If a layer gives a class several codes, the most active one counts.
        """
        fractions = [
            np.maximum.reduceat(count_overlaps(active[column]) / sizes, starts, axis=1)
            for column, (count_overlaps, sizes, starts) in self._columns.items()
        ]
        return np.asarray(np.mean(fractions, axis=0))


def _index_distinct_codes(
    codes: Activity, object_classes: Array
) -> tuple[Callable[[Activity], Array], Array, Array]:
    """Sort the distinct codes by class. Return their overlap counter, sizes and class starts."""
    objects = {
        (label, code.tobytes()): i
        for i, (label, code) in enumerate(zip(object_classes, codes, strict=True))
    }
    indices = [index for _, index in sorted(objects.items())]
    distinct = Activity.of([codes[index] for index in indices], codes.width)
    starts = np.unique(object_classes[indices], return_index=True)[1]
    return distinct.create_overlap_counter(), np.maximum(distinct.counts, 1), starts


def select_answers(beliefs: Array) -> Array:
    """Return each row's class with the highest belief: `NO_ANSWER` for a tie or no active cell."""
    highest = beliefs.max(axis=1, keepdims=True)
    is_unique = (np.isclose(beliefs, highest, rtol=1e-9, atol=0).sum(axis=1) == 1) & (
        highest[:, 0] > 0
    )
    return np.where(is_unique, beliefs.argmax(axis=1), NO_ANSWER)


class Classification(SensorimotorTask[ClassificationConfig]):
    """Touches the world's held-out objects, and answers with the class whose code is most active.

    A tie and a silent layer are wrong answers.
    """

    slots = (dataclasses.replace(WORLD, default="digits"), *SensorimotorTask.slots[1:])
    metrics = (
        Metric(
            "accuracy",
            "Test accuracy",
            better="higher",
            headline=True,
            tune_on="valid_accuracy",
            bounds=(0, 1),
            baseline="baseline_accuracy",
        ),
        Metric(
            "balanced_accuracy", "Mean test accuracy of a class", better="higher", bounds=(0, 1)
        ),
        Metric("valid_accuracy", "Validation accuracy", better="higher", bounds=(0, 1)),
        Metric("baseline_accuracy", "Test accuracy of the best constant answer", bounds=(0, 1)),
        LEARNED_OBJECTS,
    )

    @classmethod
    def example_config(cls, directory: Path) -> dict[str, object]:
        return {
            "world": {"examples_per_class": 1, "test_share": 0.001, "grid_size": 2},
            "encoder": {"name": "random_projection", "units": 8},
            "pooler": "multi_segment",
            "fault_levels": [0.5],
        }

    def setup(self) -> None:
        super().setup()
        test_objects = self.world.get_test_objects("held_out")
        if len(classes := {item.class_name for item in test_objects}) < 2:
            raise UserError(
                f"{self.world.label} has held-out objects of {len(classes)} class(es); "
                f"{self.label} expects at least 2, as in world=digits or world=image_file."
            )
        self.layer.check_objects(test_objects, self.world.label)

    def evaluate(self) -> Result:
        classes = _Classes(self.get_learned_objects(), self.layer.codes(), self.layer.intact)
        objects = self.world.get_test_objects("held_out")
        episodes, traces = self._create_episodes(objects, classes), [TouchTrace() for _ in objects]
        test = self._collect_responses(self.run_tests(episodes), objects, classes, traces)
        is_correct = test.answers[:, -1] == test.labels
        labels = np.unique([str(item.class_name) for item in objects], return_inverse=True)[1]
        metrics = {
            "accuracy": is_correct.mean(),
            "balanced_accuracy": (np.bincount(labels, is_correct) / np.bincount(labels)).mean(),
            "baseline_accuracy": np.bincount(labels).max() / len(labels),
        }
        if valid_objects := self._get_validation_objects():
            metrics["valid_accuracy"] = self._measure_accuracy(valid_objects, classes)

        touches = range(1, test.answers.shape[1] + 1)
        line = Line("", touches, test.accuracies)
        exhibits: list[Exhibit | None] = [
            Curves("Accuracy against touches", "Touches", "Test accuracy", [line]),
            self._create_fault_curve(objects, classes),
            _create_confusion_table(test, classes.names),
            create_touch_images(
                [(objects[i], traces[i]) for i in self._select_examples(is_correct)], classes.names
            ),
        ]
        return self.create_result(
            {name: float(value) for name, value in metrics.items()},
            [exhibit for exhibit in exhibits if exhibit is not None],
        )

    def _get_validation_objects(self) -> Sequence[Object]:
        """Return the validation split, if the world has one of its own."""
        if type(self.world).create_dataset is ObjectWorld.create_dataset:
            return ()  # the default examples are the training objects
        return list(self.world.get_dataset("valid").examples)

    def _create_episodes(self, objects: Sequence[Object], classes: _Classes) -> list[Episode]:
        """Return an episode on each object. Its target is the first learned one of its class."""
        touch_count = self.config.touches or max(self.count_touches(item, 1) for item in objects)
        targets = np.append(classes.first_objects, -1)[classes.get_labels(objects)]
        return [Episode(item, touch_count, i) for item, i in zip(objects, targets, strict=True)]

    def _collect_responses(
        self,
        outputs: Iterable[TouchOutput],
        objects: Sequence[Object],
        classes: _Classes,
        traces: Sequence[TouchTrace] = (),
    ) -> _Responses:
        """Read the answers from `outputs`, and append each touch to its episode's trace."""
        answers: dict[int, Array] = {}
        for output in outputs:
            beliefs = classes.compute_beliefs(output.active)
            batch_answers = select_answers(beliefs)
            if output.touch not in answers:
                answers[output.touch] = np.full(len(objects), NO_ANSWER)
            answers[output.touch][output.episodes] = batch_answers
            if traces:
                for row, episode in enumerate(output.episodes):
                    locations = output.sensing.locations[:, row]
                    traces[episode].append(locations, beliefs[row], int(batch_answers[row]))
        return _Responses(np.column_stack(list(answers.values())), classes.get_labels(objects))

    def _measure_accuracy(self, objects: Sequence[Object], classes: _Classes) -> float:
        """Return the final accuracy on `objects`, without passing the touches to the scorers."""
        outputs = run_episodes(
            self.layer,
            self.placement,
            self._create_episodes(objects, classes),
            learned_objects=self.get_learned_objects(),
            steps=self.config.steps,
            batch_size=self.config.batch_size,
        )
        return float(self._collect_responses(outputs, objects, classes).accuracies[-1])

    def _create_fault_curve(self, objects: Sequence[Object], classes: _Classes) -> Curves | None:
        """Test a sample of `objects` at each fault level, if the layer's faults can be replaced."""
        order = self.seed.child("fault examples").generator().permutation(len(objects))
        sample = [objects[index] for index in order[: self.config.fault_examples]]
        levels, accuracies = sorted(self.config.fault_levels), []
        for level in levels:
            faults = [
                build(
                    "fault/false_negative",
                    seed=self.seed.child("fault", column).key >> 1,
                    width=codes.width,
                    probability=level,
                )
                for column, codes in enumerate(self.layer.codes())
            ]
            with self.layer.replace_faults(faults) as is_replaced:
                if not is_replaced:
                    return None
                accuracies.append(self._measure_accuracy(sample, classes))
        if not levels:
            return None
        return Curves(
            "Accuracy against faults",
            "Probability that a supported cell is dropped",
            f"Accuracy on {len(sample)} test objects",
            [Line("", levels, accuracies)],
        )

    def _select_examples(self, is_correct: Array) -> list[int]:
        """Return the indices of a few random correct answers, followed by a wrong one."""
        order = self.seed.child("examples").generator().permutation(len(is_correct))
        correct, wrong = order[is_correct[order]], order[~is_correct[order]]
        return [*correct[:CORRECT_EXAMPLE_COUNT], *wrong[:WRONG_EXAMPLE_COUNT]]


def _create_confusion_table(responses: _Responses, names: Sequence[str]) -> Table:
    """Count the final answers for each true class. Of many classes, show those with most errors."""
    counts = np.zeros((len(names) + 1, len(names) + 1), np.int64)
    np.add.at(counts, (responses.labels, responses.answers[:, -1]), 1)  # NO_ANSWER is the last
    error_counts = (counts.sum(axis=1) - counts.diagonal())[:-1]
    shown = np.sort(np.argsort(-error_counts, kind="stable")[:MAX_CONFUSION_CLASSES]).tolist()
    rows = [[names[i], *counts[i, [*shown, NO_ANSWER]].tolist()] for i in shown]
    if counts[-1].any():
        rows.append(["not learned", *counts[-1, [*shown, NO_ANSWER]].tolist()])
    note = (
        "Test objects by true class (rows) and answer (columns). There is no answer after a tie, "
        "or if no cell is active."
    )
    if len(shown) < len(names):
        note += f" Only the {len(shown)} of {len(names)} classes with the most errors are shown."
    columns = ["True class", *(names[i] for i in shown), "No answer"]
    return Table("Confusion matrix", columns, rows, note)
