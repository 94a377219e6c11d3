"""The learned state of `Segments`: its arrays, their validation, and the calls that update them."""

from collections.abc import Callable
from typing import Any, Self

import numpy as np

from laminae._components.errors import UserError
from laminae._components.state import State
from laminae._jit.kernel import Array
from laminae._sparse.ragged import LENGTH, create_packed_rows, repack_items
from laminae._sparse.synapse_config import MAX_OVERLAP
from laminae._sparse.synapses import (
    SYNAPSE_DTYPE_16,
    SYNAPSE_DTYPE_32,
    adapt_permanences,
    apply_transitions,
    are_synapses_valid,
    get_synapse_dtype,
    grow_synapses,
)

_FLOAT32, _INT64, _UINT32 = np.dtype(np.float32), np.dtype(np.int64), np.dtype(np.uint32)

type ChangeListener = Callable[[Array, bool, bool], None]
"""Receives a kernel's `changes`, followed by the arguments of `SegmentCache.clear_results`."""


class SynapseTable:
    """The synapses of each segment. It takes the given arrays, which must be valid.

    Only `adapt` and `grow` write to the arrays, so a shallow copy is independent until then.

    Args:
        width: The number of sources.
        lengths: The number of synapses of each segment.
        cohorts: For each segment, a number shared by the segments that it last learned with.
        synapses: Records with a source and a permanence, segment by segment.
        stream: The random stream that selects new synapses.

    Attributes:
        rows: The ragged rows of `synapses`: one for each segment, and possibly spare ones.
        max_length: An upper bound on the synapses of one segment, and so on its overlap.
    """

    __slots__ = ("_source_mask", "_stream", "cohorts", "max_length", "rows", "synapses")

    def __init__(
        self, width: int, lengths: Array, cohorts: Array, synapses: Array, stream: Array
    ) -> None:
        self.rows, self.cohorts, self.synapses = create_packed_rows(lengths), cohorts, synapses
        self.max_length = int(lengths.max()) if len(synapses) else 0
        self._stream, self._source_mask = stream, np.zeros(width, np.uint8)

    @classmethod
    def from_state(cls, width: int, state: State) -> Self:
        """Create a table from copies of the arrays that `get_state` returned.

        Raises:
            UserError: An array other than "cohorts" is missing, or one is invalid for `width`.
        """
        lengths = _copy_vector(state, "lengths", np.uint32)
        if (length := lengths.max(initial=0)) > MAX_OVERLAP:
            raise UserError(f"state['lengths'] contains {length}; expected at most {MAX_OVERLAP}.")
        state = {"cohorts": np.zeros_like(lengths), **state}
        cohorts = _copy_vector(state, "cohorts", np.uint32, len(lengths))
        stream = _copy_vector(state, "stream", np.uint64, 1)
        is_16_bit = "synapses" in state and state["synapses"].dtype == SYNAPSE_DTYPE_16
        dtype = get_synapse_dtype(width) if is_16_bit else SYNAPSE_DTYPE_32
        synapses = _copy_vector(state, "synapses", dtype, int(lengths.sum()))
        if not are_synapses_valid(lengths, synapses, width):
            raise UserError(
                "state['synapses'] is invalid; expected each segment to have distinct sources "
                f"below width={width}, with permanences in (0, 1]."
            )
        return cls(width, lengths, cohorts, synapses, stream)

    def get_state(self, segment_count: int) -> dict[str, Array]:
        """Pack the synapses, and return views of the constructor's arrays by name."""
        self.pack_synapses()
        return {
            "lengths": self.rows[:segment_count, LENGTH],
            "cohorts": self.cohorts[:segment_count],
            "synapses": self.synapses[:],
            "stream": self._stream[:],
        }

    def pack_synapses(self) -> None:
        """Store the synapses in segment order without gaps, in new arrays."""
        if len(self.synapses):  # so that validating a job does not load Numba
            self.rows = self.rows.copy()
            self.synapses = repack_items(self.rows, self.synapses, 0)

    def reserve_segments(self, segment_count: int) -> None:
        """Append empty rows, if there are fewer than `segment_count`."""
        if segment_count >= len(self.rows):
            empty_rows = np.zeros((segment_count + segment_count // 2, 3), np.uint32)
            self.rows = np.concatenate([self.rows[:-1], empty_rows, self.rows[-1:]])
            self.cohorts = np.concatenate([self.cohorts, empty_rows[:, 0]])

    def adapt(
        self,
        rule: Array,
        sample_size: int,
        segments: Array,
        active: Array,
        step_count: int,
        on_change: ChangeListener,
    ) -> tuple[bool, Array | None]:
        """Apply `rule` to the existing synapses of `segments`, for `step_count` steps.

        Returns:
            Whether any permanence has changed, and how many synapses from `active` sources each
            segment lacks to have `sample_size`, or None if no segment lacks any.
        """
        rows, synapses, shortfalls = self.rows, self.synapses, np.empty(len(segments), _INT64)
        buffers = np.empty((3, min(len(segments) * self.max_length, len(synapses))), _FLOAT32)
        has_changed, transition_count, total_shortfall = adapt_permanences(
            rows,
            synapses,
            self.cohorts,
            self._source_mask,
            rule,
            sample_size,
            segments,
            active,
            step_count,
            shortfalls,
            buffers,
        )
        if transition_count:
            changes = np.empty((2 * transition_count, 3), _UINT32)
            change_count = apply_transitions(rows, synapses, rule, segments, buffers, changes)
            has_lost_synapses = change_count < len(changes)
            on_change(changes[:change_count], True, has_lost_synapses)
        return has_changed, shortfalls if total_shortfall else None

    def grow(
        self,
        rule: Array,
        sample_size: int,
        segments: Array,
        candidates: Array,
        step_count: int,
        shortfalls: Array,
        on_change: ChangeListener,
    ) -> None:
        """Grow the `shortfalls` of `adapt` from `candidates`, in the first of `step_count` steps.

        Raises:
            UserError: A segment has more than 65,535 synapses.
        """
        changes = np.empty((len(segments) * min(len(candidates), sample_size) + 1, 3), _UINT32)
        while True:
            change_count, max_length, missing_count = grow_synapses(
                self.rows,
                self.synapses,
                self._source_mask,
                self._stream,
                rule,
                segments,
                candidates,
                step_count,
                shortfalls,
                changes,
            )
            self.max_length = max(self.max_length, max_length)
            if change_count:
                on_change(changes[:change_count], changes[0, 2] == 1, True)
            if not missing_count:
                break
            self.synapses = repack_items(self.rows, self.synapses, missing_count)
        if self.max_length > MAX_OVERLAP:
            raise UserError(f"A segment has over {MAX_OVERLAP:,} synapses. Lower sample_size.")


def _copy_vector(state: State, name: str, dtype: Any, length: int | None = None) -> Array:
    """Copy ``state[name]``, after checking its `dtype`, and its `length` if one is given."""
    if name not in state:
        raise UserError(f"state has the arrays {sorted(state)}; expected also {name!r}.")
    array = np.array(state[name])
    if array.dtype != dtype or array.ndim != 1 or length not in (None, len(array)):
        raise UserError(
            f"state[{name!r}] has dtype {array.dtype} and shape {array.shape}; expected "
            f"{np.dtype(dtype)} and ({'n' if length is None else length},)."
        )
    return array
