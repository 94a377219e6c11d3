"""The output layer (L2/3) of Hawkins, Ahmad & Cui 2017."""

from collections.abc import Sequence
from typing import Annotated

import numpy as np
from pydantic import Field

from laminae import AFTER_TRAINING, Activity, Array, Probability, SelectorConfig, UserError, kernel
from laminae_plugins.cortex.codes import Codebook
from laminae_plugins.cortex.selectors.groups import (
    CHOSEN,
    PREVIOUS,
    SUPPORTED,
    VOTE_LIMIT,
    GroupSelector,
    activate_cells,
    activate_random_cells,
    find_max_below,
    gather_votes,
)


class PublishedConfig(SelectorConfig):
    """Settings of `PublishedSelector`."""

    connect_at_equal: bool = Field(
        True, description="Whether a synapse exactly at connected_permanence is connected too."
    )
    inertia: Annotated[Probability, AFTER_TRAINING] = Field(
        1.0, description="Fraction of the previously active cells that may stay active."
    )
    min_code_size: int | None = Field(
        None,
        ge=1,
        description="With fewer active cells, learning draws a new code. Default: the code size.",
    )
    max_code_size: int | None = Field(
        None,
        ge=1,
        description="With more active cells, nothing is learned. Default: the code size.",
    )


class PublishedSelector(GroupSelector[PublishedConfig]):
    """The 2017 paper's output layer: it represents unions of objects, and draws its own codes.

    Attributes:
        codes_drawn: The number of codes that learning has drawn.
    """

    learned = ("internal", "lateral", "codes_drawn")

    def setup(self) -> None:
        min_size, max_size = self.config.min_code_size, self.config.max_code_size
        if not (min_size or 0) <= self.code_size <= (max_size or self.code_size):
            raise UserError(
                f"A code of {self.code_size} cells would never be learned with "
                f"{self.key}.min_code_size={min_size} and {self.key}.max_code_size={max_size}."
            )
        self._codebook = Codebook(self.code_size, self.cell_count, self.seed.child("codes"))
        self.codes_drawn = 0

    def begin(self, code: Activity) -> None:
        """Ignore the proposed `code`: the first learning step draws one."""

    def adapt(self, lateral: Sequence[Activity], sensed: bool) -> Activity:
        previous = self.active
        if len(previous.indices) < (self.config.min_code_size or self.code_size):
            self.active = self.sent = self._codebook(np.array([self.codes_drawn]))
            self.codes_drawn += 1
        if not sensed or len(self.active.indices) > (self.config.max_code_size or self.code_size):
            return Activity.silent(1, self.cell_count)
        self.train_segments(previous, lateral)
        return self.active

    def mark_chosen(self, candidates: Activity, flags: Array, votes: Array) -> None:
        starts, cells, inertia = candidates.starts, candidates.indices, self.config.inertia
        buffer = np.empty_like(flags)
        _mark_chosen(starts, cells, flags, votes, self.code_size, inertia, self.streams, buffer)


@kernel(allocates=False)
def _mark_chosen(
    starts: Array,
    cells: Array,
    batch_flags: Array,
    batch_votes: Array,
    code_size: int,
    inertia: float,
    streams: Array,
    buffer: Array,
) -> None:
    """Run `PublishedSelector.mark_chosen`. `buffer` is uint8 (candidates,) of scratch space."""
    for episode in range(len(starts) - 1):
        span = slice(starts[episode], starts[episode + 1])
        flags, votes = batch_flags[span], buffer[span]
        gather_votes(cells[span], batch_votes[episode], votes)

        # 1. Supported cells with votes, in whole groups.
        chosen_count, min_votes = 0, find_max_below(votes, VOTE_LIMIT)
        while chosen_count < code_size and min_votes > 0:
            chosen_count += activate_cells(flags, votes, SUPPORTED, SUPPORTED, min_votes)
            min_votes = find_max_below(votes, min_votes)

        # 2. Inertia: previously active cells, in whole groups, with or without votes.
        if inertia < 1:
            _limit_previous_cells(flags, votes, inertia)
        min_votes = find_max_below(votes, VOTE_LIMIT)
        while chosen_count < code_size and min_votes >= 0:
            chosen_count += activate_cells(flags, votes, PREVIOUS, PREVIOUS, min_votes)
            min_votes = find_max_below(votes, min_votes)

        # 3. A random subset of the remaining supported cells.
        if chosen_count < code_size:
            shortfall = code_size - chosen_count
            activate_random_cells(flags, votes, 0, shortfall, code_size, streams, episode)


@kernel(no_cpython_wrapper=True, allocates=False)
def _limit_previous_cells(flags: Array, votes: Array, fraction: float) -> None:
    """Keep PREVIOUS on the `fraction` of unchosen cells with most votes. Lower indices win ties."""
    previous_count = 0
    for i in range(len(flags)):
        previous_count += flags[i] & (PREVIOUS | CHOSEN) == PREVIOUS
    quota, vote_count = int(previous_count * fraction), find_max_below(votes, VOTE_LIMIT)
    while vote_count >= 0:
        for i in range(len(flags)):
            if flags[i] & (PREVIOUS | CHOSEN) == PREVIOUS and votes[i] == vote_count:
                if quota <= 0:
                    flags[i] -= PREVIOUS
                quota -= 1
        vote_count = find_max_below(votes, vote_count)
