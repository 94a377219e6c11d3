"""A selector in plain NumPy."""

from typing import Annotated

import numpy as np
from pydantic import Field

from laminae import AFTER_TRAINING, Choice, Selector, SelectorConfig, Step


class TopVotesConfig(SelectorConfig):
    """Settings of `TopVotes`."""

    quorum: Annotated[int, AFTER_TRAINING] = Field(40, ge=1, description="Cells to keep active.")


class TopVotes(Selector[TopVotesConfig]):
    """Keeps the supported cells that have the most votes, and all that tie with the last."""

    def choose(self, step: Step) -> Choice:
        if len(step.supported) <= self.config.quorum:
            return Choice(active=step.supported)
        votes = step.votes[step.supported]
        return Choice(active=step.supported[votes >= np.sort(votes)[-self.config.quorum]])
