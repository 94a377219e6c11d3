"""The base of the voting selectors, which activate groups of cells in order of priority.

The kernels act on the candidate cells of one episode, through their `flags` and `votes`.
"""

from abc import abstractmethod
from collections.abc import Sequence
from typing import Annotated, Any, cast

import numpy as np
from pydantic import Field

from laminae import AFTER_TRAINING, Activity, Array, Selector, SelectorConfig, kernel, should_select

# The bits of a candidate's flags. The first two are the origins that `Activity.merge` returns.
# Loops on uint8 vectorize best, and Numba would compile a callee again for each int literal.
PREVIOUS, SUPPORTED, CHOSEN = np.uint8(1), np.uint8(2), np.uint8(4)
EITHER = SUPPORTED | PREVIOUS
_CHOSEN_FLAGS = np.array(CHOSEN, np.uint8)  # NumPy converts a Python integer in every operation
VOTE_LIMIT = cast("int", np.int64(255))  # more votes than a cell can have


class InhibitionConfig(SelectorConfig):
    """The settings of a selector that groups cells in bands of votes."""

    inhibition_factor: Annotated[float, AFTER_TRAINING] = Field(
        1.5, ge=1, description="A band has the cells with over 1 / this of its highest vote count."
    )


class GroupSelector[C: SelectorConfig](Selector[C]):
    """A selector whose candidates are the supported cells and the previously active cells."""

    def choose_batch(
        self, supported: Activity, lateral: Sequence[Activity]
    ) -> tuple[Activity, Activity]:
        candidates, flags = self.get_candidates(supported)
        self.mark_chosen(candidates, flags, self.count_votes(lateral))
        active = candidates.where(flags >= _CHOSEN_FLAGS)
        return active, self.select_sent(candidates, flags, active)

    def get_candidates(self, supported: Activity) -> tuple[Activity, Array]:
        """Return the cells that may become active, and their flags: SUPPORTED, PREVIOUS or both."""
        return self.active.merge(supported)

    @abstractmethod
    def mark_chosen(self, candidates: Activity, flags: Array, votes: Array) -> None:
        """Set CHOSEN in the `flags` of each candidate that becomes active.

        Args:
            candidates: The supported and the previously active cells.
            flags: uint8, one for each entry of ``candidates.indices``.
            votes: The votes of all cells: uint8 (episodes, cell_count).
        """

    def select_sent(self, candidates: Activity, flags: Array, active: Activity) -> Activity:
        """Return the cells that are sent to other columns: by default, the `active` ones."""
        return active


@kernel(no_cpython_wrapper=True, allocates=False)
def gather_votes(cells: Array, votes: Array, out: Array) -> None:
    """Write ``votes[cells]`` to `out`."""
    for i in range(len(cells)):
        out[i] = votes[np.uint32(cells[i])]


@kernel(inline="always")
def _is_in_group(
    flags: Any, votes: Any, mask: np.uint8, required_flags: np.uint8, min_votes: int
) -> Any:
    """Return whether an unchosen cell has `min_votes`, and `required_flags` within `mask`."""
    return (flags & (mask | CHOSEN) == required_flags) & (votes >= np.uint8(min_votes))


@kernel(no_cpython_wrapper=True, allocates=False)
def activate_cells(
    flags: Array, votes: Array, mask: np.uint8, required_flags: np.uint8, min_votes: int
) -> int:
    """Choose the candidates with at least `min_votes` whose ``flags & mask`` is `required_flags`.

    Returns:
        The number of newly chosen cells.
    """
    added_count = np.int32(0)
    for i in range(len(flags)):
        is_member = _is_in_group(flags[i], votes[i], mask, required_flags, min_votes)
        flags[i] += CHOSEN * is_member
        added_count = np.int32(added_count + is_member)
    return int(added_count)


@kernel(no_cpython_wrapper=True, allocates=False)
def activate_random_cells(
    flags: Array,
    votes: Array,
    min_votes: int,
    shortfall: int,
    code_size: int,
    streams: Array,
    episode: int,
) -> int:
    """Choose a random subset of the supported candidates with at least `min_votes`.

    The subset is the fraction ``shortfall / code_size`` of the group, and at least `shortfall`
    cells if there are that many. The rest of the group is excluded for this step.

    Returns:
        The number of newly chosen cells.
    """
    group_size = np.int32(0)  # a narrow sum vectorizes better
    for i in range(len(flags)):
        is_member = _is_in_group(flags[i], votes[i], SUPPORTED, SUPPORTED, min_votes)
        group_size = np.int32(group_size + is_member)
    remaining_count = int(group_size)
    added_count = max(shortfall, remaining_count * shortfall // code_size)
    if added_count >= remaining_count:
        return activate_cells(flags, votes, SUPPORTED, SUPPORTED, min_votes)
    needed_count = added_count
    for i in range(len(flags)):
        if _is_in_group(flags[i], votes[i], SUPPORTED, SUPPORTED, min_votes):
            is_selected = should_select(needed_count, remaining_count, streams, episode)
            flags[i] = (flags[i] + CHOSEN) * is_selected
            needed_count, remaining_count = needed_count - is_selected, remaining_count - 1
    return added_count


@kernel(no_cpython_wrapper=True, allocates=False)
def find_max_below(votes: Array, limit: int) -> int:
    """Return the highest of `votes` that is below `limit`, or -1 if there is none."""
    max_plus_one, byte_limit = np.uint8(0), np.uint8(limit)  # uint8 throughout, to vectorize
    for i in range(len(votes)):
        plus_one = np.uint8(votes[i] + 1) if votes[i] < byte_limit else np.uint8(0)
        max_plus_one = max(max_plus_one, plus_one)
    return int(max_plus_one) - 1


@kernel(inline="always")
def compute_band_minimum(max_votes: int, inhibition_factor: float) -> int:
    """Return the fewest votes that a cell with `max_votes` votes does not inhibit."""
    return int(max_votes / inhibition_factor) + 1 if max_votes else 0
