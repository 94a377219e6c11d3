"""The conformance checks of the `task` kind."""

from collections.abc import Sequence
from typing import Any

from laminae.testing._common_checks import create_common_checks
from laminae.testing._harness import (
    CheckHarness,
    require,
)
from laminae.testing._kinds.exhibits import serialize_result


class _TaskHarness(CheckHarness):
    def train(self, component: Any) -> None:
        component.run_training()

    def get_training_effect(self, component: Any) -> Any:
        timings = {metric.name for metric in component.metrics if metric.timing}
        state = super().get_training_effect(component)
        return {name: state[name] for name in state if name.rpartition("/")[2] not in timings}

    def run(self, component: Any, episodes: Sequence[int], *, empty: bool = False) -> list[Any]:
        result = component.run_evaluation()
        headline = next(metric.name for metric in component.metrics if metric.headline)
        require(
            headline in result.metrics, f"evaluate must return its headline metric, {headline}."
        )
        return serialize_result(result, component.metrics)


CHECKS = create_common_checks(_TaskHarness, episodic=False)
