"""The conformance checks of the `scorer` kind."""

from collections.abc import Sequence
from typing import Any

from laminae._components.errors import UserError
from laminae._components.state import export_state
from laminae._interfaces.task import SCORERS, Task
from laminae._registry.construction import build
from laminae._registry.registry import get_registry
from laminae.testing._common_checks import create_common_checks
from laminae.testing._harness import (
    CheckHarness,
    NotApplicableError,
    are_equal,
    require,
)
from laminae.testing._kinds.exhibits import serialize_result


class _ScorerHarness(CheckHarness):
    """Runs a scorer in a task: the one that its settings name under "task", or else any."""

    def build(self, seed: int = 0) -> Any:
        """Return the task, with the scorer in it."""
        settings = dict(self.target.settings)
        task_settings = settings.pop("task", None)
        if isinstance(task_settings, str):
            task_settings = {"name": task_settings}
        scorer = {"name": self.target.name, **settings}
        if task_settings is not None:
            return _build_task(task_settings, scorer, seed)
        for name in get_registry().options(Task.kind):
            try:
                return _build_task({"name": name}, scorer, seed)
            except UserError:
                continue
        raise NotApplicableError('it accepts no task. Return a "task" from example_config')

    def train(self, component: Any) -> None:
        component.run_training()

    def run(self, component: Any, episodes: Sequence[int], *, empty: bool = False) -> list[Any]:
        scorer = component.parts[SCORERS.name]
        component.evaluate()
        state = {name: array.copy() for name, array in export_state(component).items()}
        result = scorer.run_scoring(component)
        require(are_equal(state, export_state(component)), "score changes the trained task.")
        require(result.metrics, f"score returns none of its metrics for {component.label}.")
        return serialize_result(result, scorer.metrics)


def _build_task(settings: dict[str, Any], scorer: dict[str, Any], seed: int) -> Any:
    """Build the task that `settings` describes, and check that `scorer` suits it."""
    fields = {key: value for key, value in settings.items() if key != "name"}
    task = build(f"{Task.kind}/{settings['name']}", seed=seed, **fields, scorers=scorer)
    task.check_scorers()
    return task


# A scorer is not trained, copied or saved, so only these of the common checks apply.
CHECKS = [
    check
    for check in create_common_checks(_ScorerHarness, episodic=False)
    if check.__name__ in ("output_is_valid", "same_seed_gives_same_result")
]
