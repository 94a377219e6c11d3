"""The notebook's second selector."""

import numpy as np

from laminae import Activity, Array, kernel
from laminae_plugins.cortex.selectors.groups import (
    CHOSEN,
    EITHER,
    PREVIOUS,
    SUPPORTED,
    VOTE_LIMIT,
    GroupSelector,
    InhibitionConfig,
    activate_cells,
    activate_random_cells,
    compute_band_minimum,
    find_max_below,
    gather_votes,
)

_SENT = np.array(CHOSEN | SUPPORTED, np.uint8)  # the two highest bits


class FaultTolerantSelector(GroupSelector[InhibitionConfig]):
    """Keeps cells with many votes active without support, but sends only supported cells.

    With two distal segments, it activates these groups in turn until a full code is active:
    supported cells with 2 votes, previously active with 2, supported with 1, previously active
    with 1, and supported with 0.
    """

    def begin(self, code: Activity) -> None:
        self.active = code  # not sent until the first learning step has supported it

    def mark_chosen(self, candidates: Activity, flags: Array, votes: Array) -> None:
        starts, cells, factor = candidates.starts, candidates.indices, self.config.inhibition_factor
        buffer = np.empty_like(flags)
        _mark_chosen(starts, cells, flags, votes, self.code_size, factor, self.streams, buffer)

    def select_sent(self, candidates: Activity, flags: Array, active: Activity) -> Activity:
        return candidates.where(flags >= _SENT)


@kernel(allocates=False)
def _mark_chosen(
    starts: Array,
    cells: Array,
    batch_flags: Array,
    batch_votes: Array,
    code_size: int,
    inhibition_factor: float,
    streams: Array,
    buffer: Array,
) -> None:
    """Run `FaultTolerantSelector.mark_chosen`. `buffer` is uint8 (candidates,) of scratch space."""
    for episode in range(len(starts) - 1):
        span = slice(starts[episode], starts[episode + 1])
        flags, votes = batch_flags[span], buffer[span]
        gather_votes(cells[span], batch_votes[episode], votes)
        # The bands descend through the vote counts of all the column's cells, candidates or not.
        chosen_count, max_votes = 0, VOTE_LIMIT
        while chosen_count < code_size:
            max_votes = find_max_below(batch_votes[episode], max_votes)
            if max_votes < 0:
                break
            min_votes = compute_band_minimum(max_votes, inhibition_factor)
            chosen_count += activate_random_cells(
                flags, votes, min_votes, code_size - chosen_count, code_size, streams, episode
            )
            if chosen_count < code_size and max_votes > 0:
                chosen_count += activate_cells(flags, votes, EITHER, PREVIOUS, min_votes)
