"""A selector that wraps any other selector."""

from typing import Annotated, Any

import numpy as np
from pydantic import Field

from laminae import AFTER_TRAINING, Config, IndexLike, Selector, Slot, Step, WrapperSelector

SELECTOR: Slot[Any] = Slot("selector", Selector, "standard")


class PersistentConfig(Config):
    """Settings of `Persistent`."""

    steps: Annotated[int, AFTER_TRAINING] = Field(
        2, ge=1, description="Steps for which a cell counts as supported."
    )


class Persistent(WrapperSelector[PersistentConfig]):
    """Gives the selector in its slot every cell that was supported in the last few steps."""

    slots = (SELECTOR,)

    def transform_input(self, step: Step) -> IndexLike:
        history = [*step.state.get("history", ()), step.supported][-self.config.steps :]
        step.state["history"] = history
        return np.unique(np.concatenate(history))
