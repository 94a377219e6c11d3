"""The conformance checks of the `callback` kind."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from laminae._components.events import TrainingEvent
from laminae.testing._common_checks import create_common_checks
from laminae.testing._harness import (
    CheckHarness,
    ComponentUnderTest,
    require,
)

_LOSSES = (9.0, 7.0, 7.5, 6.0, *[6.5] * 30, float("nan"))


class _CallbackHarness(CheckHarness):
    def run(self, component: Any, episodes: Sequence[int], *, empty: bool = False) -> list[Any]:
        """Return the callback's decision at each event of a training that stalls."""
        events = [
            TrainingEvent("layer", "epoch", step, {"train_nll": loss - 1, "valid_nll": loss})
            for step, loss in enumerate(_LOSSES, 1)
        ]
        if empty:
            events = [TrainingEvent("layer", "unknown", 1, {})]
        copies = [event._replace(metrics=dict(event.metrics)) for event in events]
        decisions = [component.on_event(event) for event in copies]
        require(
            repr(copies) == repr(events), "It writes to the metrics of its event. Work on a copy."
        )
        require(
            all(decision is None or isinstance(decision, bool | np.bool) for decision in decisions),
            "on_event must return True, False or None.",
        )
        return decisions


def unknown_event_is_ordinary(target: ComponentUnderTest) -> None:
    """Check that it accepts an event of another name, without the metrics that it knows."""
    _CallbackHarness(target).run(target.build(), (), empty=True)


CHECKS = [*create_common_checks(_CallbackHarness, episodic=False), unknown_event_is_ordinary]
