"""The `Scorer` interface: extra metrics for an existing task."""

from abc import ABC, abstractmethod
from typing import TYPE_CHECKING, Any, ClassVar

from laminae._components.component import Component
from laminae._components.config import Config
from laminae._interfaces.measurement import validate_result
from laminae._interfaces.result import Exhibit, Metric, Result

if TYPE_CHECKING:
    from laminae._interfaces.task import Task


class Scorer[C: Config](Component[C], ABC):
    """Adds metrics to any task. Users select scorers with ``scorers=[a,b]``.

    Declare `metrics` and write `score`. To use what the task observed, write `observe` too.

    Contract: it changes neither the task nor the observations, and returns only declared metrics.

    Attributes:
        metrics: What `score` may return. None of them is the headline.
    """

    kind = "scorer"
    metrics: ClassVar[tuple[Metric, ...]] = ()

    def check_task(self, task: Task[Any]) -> None:
        """Check that this scorer can work with a task. Called before any job runs.

        Args:
            task: The task, built but not trained.

        Raises:
            UserError: In an override, if it cannot.
        """

    def observe(self, observation: Any) -> None:
        """Receive one observation from the task's evaluation.

        Args:
            observation: What the task passed to `Task.observe`, such as a `TouchOutput`. Ignore the
                types that the scorer does not use.
        """

    @abstractmethod
    def score(self, task: Task[Any]) -> Result:
        """Return the metrics and exhibits, after the task's own evaluation.

        Args:
            task: The trained task. ``task.get_part("layer", GenerativeLayer)`` gives its layer.
        """

    def run_scoring(self, task: Task[Any]) -> Result:
        """Return the validated result of `score`.

        Args:
            task: The trained task.

        Raises:
            ContractError: The result has an undeclared metric, or an unknown exhibit.
        """
        return validate_result(self, "score", self.score(task), self.metrics)


class ScorerList(Scorer[Config]):
    """Combines the results of every item of a list."""

    def setup(self) -> None:
        self.items: list[Scorer[Config]] = self.build_items()

    def check_task(self, task: Task[Any]) -> None:
        for item in self.items:
            item.check_task(task)

    def observe(self, observation: Any) -> None:
        for item in self.items:
            item.observe(observation)

    def score(self, task: Task[Any]) -> Result:
        metrics: dict[str, float | str] = {}
        exhibits: list[Exhibit] = []
        for item in self.items:
            result = item.run_scoring(task)
            metrics.update(result.metrics)
            exhibits.extend(result.exhibits)
        return Result(metrics, exhibits)

    def run_scoring(self, task: Task[Any]) -> Result:
        return self.score(task)  # each item has been validated against its own declarations


Scorer.list_type = ScorerList
