"""The notebook's first selector."""

from typing import Annotated

import numpy as np
from pydantic import Field

from laminae import AFTER_TRAINING, Activity, Array, UserError, kernel
from laminae_plugins.cortex.selectors.groups import (
    EITHER,
    PREVIOUS,
    SUPPORTED,
    VOTE_LIMIT,
    GroupSelector,
    InhibitionConfig,
    activate_cells,
    compute_band_minimum,
    find_max_below,
    gather_votes,
)


class StandardConfig(InhibitionConfig):
    """Settings of `StandardSelector`."""

    quorum: Annotated[float, AFTER_TRAINING] = Field(
        0.5, gt=0, le=100, description="Fraction of a code at which no more groups are activated."
    )


class StandardSelector(GroupSelector[StandardConfig]):
    """Activates supported cells by descending votes, and only then previously active cells.

    With two distal segments, it activates these groups in turn until it reaches its quorum:
    supported cells with 2, 1 and 0 votes, then previously active cells with 2, 1 and 0.
    """

    def setup(self) -> None:
        if self.code_size * self.config.quorum < 1:
            raise UserError(
                f"{self.key}.quorum={self.config.quorum} is less than one cell of a code of "
                f"{self.code_size}. Raise it."
            )

    def get_candidates(self, supported: Activity) -> tuple[Activity, Array]:
        """Omit the previously active cells if the supported cells alone reach the quorum."""
        is_sufficient = min(supported.counts.tolist(), default=0) >= self._compute_quorum()
        # With a factor of 1, the band of the fewest votes is empty, so some cells stay inactive.
        if is_sufficient and self.config.inhibition_factor > 1:
            return supported, np.full(len(supported.indices), SUPPORTED)
        return super().get_candidates(supported)

    def _compute_quorum(self) -> int:
        """Return the number of active cells at which no more groups are activated."""
        return int(self.code_size * self.config.quorum)

    def mark_chosen(self, candidates: Activity, flags: Array, votes: Array) -> None:
        quorum, factor = self._compute_quorum(), self.config.inhibition_factor
        buffers = np.empty((2, len(flags)), flags.dtype)
        _mark_chosen(candidates.starts, candidates.indices, flags, votes, quorum, factor, buffers)


@kernel(allocates=False)
def _mark_chosen(
    starts: Array,
    cells: Array,
    batch_flags: Array,
    batch_votes: Array,
    quorum: int,
    inhibition_factor: float,
    buffers: Array,
) -> None:
    """Run `StandardSelector.mark_chosen`. `buffers` is uint8 (2, candidates) of scratch space."""
    for episode in range(len(starts) - 1):
        span = slice(starts[episode], starts[episode + 1])
        flags, votes, tier_votes = batch_flags[span], buffers[0, span], buffers[1, span]
        gather_votes(cells[span], batch_votes[episode], votes)
        chosen_count = 0
        for mask, required_flags in ((SUPPORTED, SUPPORTED), (EITHER, PREVIOUS)):
            if chosen_count >= quorum:
                break
            # The bands descend through the vote counts of this tier's candidates only.
            for i in range(len(votes)):
                is_in_tier = np.uint8(flags[i] & mask) == required_flags  # uint8 vectorizes best
                tier_votes[i] = votes[i] | np.uint8(0 if is_in_tier else VOTE_LIMIT)
            max_votes = VOTE_LIMIT
            while chosen_count < quorum:
                max_votes = find_max_below(tier_votes, max_votes)
                if max_votes < 0:
                    break
                min_votes = compute_band_minimum(max_votes, inhibition_factor)
                chosen_count += activate_cells(flags, votes, mask, required_flags, min_votes)
