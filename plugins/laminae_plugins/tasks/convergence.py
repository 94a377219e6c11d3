"""Figure 4 of Hawkins, Ahmad & Cui 2017: the number of touches needed to recognize an object."""

from typing import Annotated, ClassVar, Self

import numpy as np
from pydantic import Field, model_validator

from laminae import (
    AFTER_TRAINING,
    Array,
    Curves,
    Episode,
    Line,
    Metric,
    Result,
    TouchOutput,
)
from laminae_plugins.tasks.ideal_observer import IdealObserver
from laminae_plugins.tasks.sensorimotor import (
    LEARNED_OBJECTS,
    EvaluationCount,
    PositiveCount,
    SensorimotorTask,
    SensorimotorTaskConfig,
)


class ConvergenceConfig(SensorimotorTaskConfig):
    """Settings of `Convergence`."""

    learning_steps: PositiveCount = Field(3, description="Learning steps on each point.")
    touches: Annotated[PositiveCount, AFTER_TRAINING] = Field(10, description="Touches in a test.")
    min_active: EvaluationCount = Field(
        30, description="Minimum active cells of a converged column."
    )
    max_active: EvaluationCount = Field(
        40, description="Maximum active cells of a converged column."
    )
    min_correct: EvaluationCount = Field(
        20, description="Minimum active cells of the object's code in a correct column."
    )
    max_total: EvaluationCount = Field(60, description="Maximum active cells of a correct column.")

    @model_validator(mode="after")
    def _validate_ranges(self) -> Self:
        """Check that `max_active` and `max_total` are at least 1 and at least their minimums."""
        for lower_name, upper_name in (("min_active", "max_active"), ("min_correct", "max_total")):
            minimum, upper = max(getattr(self, lower_name), 1), getattr(self, upper_name)
            if upper < minimum:
                raise ValueError(
                    f"no test can pass with {upper_name}={upper} and "
                    f"{lower_name}={getattr(self, lower_name)}; expected {upper_name} >= {minimum}"
                )
        return self


class Convergence(SensorimotorTask[ConvergenceConfig]):
    """Counts the touches until the right object stays active in every column."""

    metrics: ClassVar[tuple[Metric, ...]] = (
        Metric(
            "touches_to_recognise",
            "Touches to recognition",
            better="lower",
            headline=True,
            bounds=(1, None),
        ),
        Metric("touches", "Touches to convergence", better="lower", bounds=(1, None)),
        Metric("right_object", "Final accuracy", better="higher", bounds=(0, 1)),
        LEARNED_OBJECTS,
    )

    def setup(self) -> None:
        super().setup()
        self.validate_cell_count("min_active")
        self.validate_cell_count("min_correct")
        self.validate_distinct_classes()

    def evaluate(self) -> Result:
        config, objects = self.config, self.get_learned_objects()
        codes_by_column = self.get_object_codes()
        intact, observer = list(codes_by_column), IdealObserver(self.layer.sensors, objects)

        convergence_touches = np.ones(len(objects), np.int64)
        is_correct = np.ones((len(objects), config.touches), np.bool)
        is_identified = np.ones_like(is_correct)
        is_unambiguous = np.zeros_like(is_correct)
        for output in self.run_tests(self.create_episodes()):
            entries = output.episodes, output.touch
            if output.touch == 0:
                observer.reset(output.episodes.tolist())
            locations, features = output.sensing.locations[intact], output.sensing.features[intact]
            is_unambiguous[entries] = observer.narrow_candidates(locations, features) == 1
            for column, codes in codes_by_column.items():
                self._update_convergence_touches(convergence_touches, output, column)
                match = codes.match(output.active[column], output.targets)
                is_correct[entries] &= (match.correct_count >= config.min_correct) & (
                    match.active_count <= config.max_total
                )
                is_identified[entries] &= match.margin > 0

        # Where two codes share `min_correct` cells, that count alone does not tell them apart.
        shared_counts = [codes.count_shared_cells() for codes in codes_by_column.values()]
        has_similar_code = np.max(shared_counts, axis=0) >= config.min_correct
        is_correct[has_similar_code] &= is_identified[has_similar_code]

        sensations = range(1, config.touches + 1)
        lines = [
            Line("network", sensations, is_correct.mean(axis=0)),
            Line("ideal observer", sensations, is_unambiguous.mean(axis=0)),
        ]
        recognition_touches = find_start_of_final_run(is_correct & is_identified) + 1
        metrics = {
            "touches_to_recognise": float(recognition_touches.mean()),
            "touches": float(convergence_touches.mean()),
            "right_object": float(is_correct[:, -1].mean()),
        }
        curves = Curves("Accuracy over sensations", "Sensations", "Accuracy", lines)
        return self.create_result(metrics, [curves])

    def create_episodes(self) -> list[Episode]:
        """Return one episode of `touches` touches on each learned object."""
        return [
            Episode(item, self.config.touches, i, seed_labels=("test", i))
            for i, item in enumerate(self.get_learned_objects())
        ]

    def _update_convergence_touches(
        self, convergence_touches: Array, output: TouchOutput, column: int
    ) -> None:
        """Advance the 1-based `convergence_touches` past each step that has not converged."""
        config = self.config
        for step, signals in enumerate(output.steps, 1):
            counts = signals["active"][column].counts
            episodes = output.episodes[(counts < config.min_active) | (counts > config.max_active)]
            # The column can converge in the next step at the earliest, which may start a new touch.
            earliest = output.touch + (2 if step == len(output.steps) else 1)
            convergence_touches[episodes] = np.maximum(convergence_touches[episodes], earliest)


def find_start_of_final_run(mask: Array) -> Array:
    """Return the index from which each row of `mask` stays True, or its length if it ends False."""
    run_lengths = np.logical_and.accumulate(mask[:, ::-1], axis=1).sum(axis=1)
    start_indices: Array = mask.shape[1] - run_lengths
    return start_indices
