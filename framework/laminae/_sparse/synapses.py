"""The learning rule of `Segments`.

The kernels share these arguments:

- `rows` and `synapses`: ragged rows with the source and permanence of each segment's synapses.
- `rule`: float32 (4,). The permanence change for an inactive source and for an active one, the
  initial permanence, and the permanence above which a synapse is connected.
- `source_mask`: uint8 (sources,). A work buffer that is all zeros between calls.
- `buffers`: float32 (3, at least the synapses of the segments that learn). Their old and new
  permanences, and the change in each step.
- `changes`: uint32 (n, 3). Each row has a source, a segment, and a state that the synapse between
  them has entered or left: 1 for connected, 0 for unconnected.
"""

from typing import Any, cast

import numpy as np

from laminae._components.seeds import should_select
from laminae._jit.kernel import Array, kernel
from laminae._sparse.ragged import LENGTH, START, reserve_items

INITIAL, CONNECTED = 2, 3  # indices in `rule`
_OFF, _ON = np.uint8(0), np.uint8(1)  # Numba would compile a callee again for each int literal
_ONLY_STREAM = cast("int", np.int64(0))
_ZERO, _ONE = np.uint64(0), np.uint64(1)  # an unsigned index spares the test for negative ones
_MIN_PERMANENCE, _MAX_PERMANENCE = np.float32(0), np.float32(1)
_OLD, _NEW, _DELTAS = range(3)  # the rows of `buffers`
_CHUNK_SIZE = 1024  # permanences that stay in the L1 cache for all steps

SYNAPSE_DTYPE_16 = np.dtype([("source", "u2"), ("permanence", "f4")])
SYNAPSE_DTYPE_32 = np.dtype([("source", "u4"), ("permanence", "f4")])


def get_synapse_dtype(width: int) -> np.dtype[np.void]:
    """Return the smallest record type for synapses from `width` sources."""
    return SYNAPSE_DTYPE_16 if width <= 2**16 else SYNAPSE_DTYPE_32


@kernel(allocates=False)
def adapt_permanences(
    rows: Array,
    synapses: Array,
    cohorts: Array,
    source_mask: Array,
    rule: Array,
    sample_size: int,
    segments: Array,
    active: Array,
    step_count: int,
    shortfalls: Array,
    buffers: Array,
) -> tuple[bool, int, int]:
    """Adapt the permanences of `segments` for `step_count` steps.

    `shortfalls` receives how many synapses from `active` sources each segment lacks to have
    `sample_size`. Its entry in `cohorts` becomes the sum of `segments`, which identifies the group
    for `SourceIndex`. A collision between two groups affects only speed.

    Returns:
        Whether any permanence has changed; the number of synapses that have changed state, for
        which `apply_transitions` must be called; and the sum of the `shortfalls`.
    """
    # The permanences are copied to contiguous buffers, on which the steps vectorize.
    old, new, deltas = buffers[_OLD], buffers[_NEW], buffers[_DELTAS]
    _fill_mask(source_mask, active, _ON)
    n, cohort, total_shortfall = _ZERO, 0, 0
    for k in range(len(segments)):
        start, active_count = rows[segments[k], START], 0
        for i in range(rows[segments[k], LENGTH]):
            is_active = source_mask[synapses[start + i].source]
            old[n], deltas[n] = synapses[start + i].permanence, rule[is_active]
            n, active_count = n + _ONE, active_count + is_active
        shortfalls[k] = sample_size - active_count if active_count < sample_size else 0
        cohort, total_shortfall = cohort + segments[k], total_shortfall + shortfalls[k]
    _fill_mask(source_mask, active, _OFF)

    change_count, transition_count = _step_permanences(
        old, deltas, np.int64(n), step_count, rule[CONNECTED], new
    )

    n = _ZERO
    for k in range(len(segments)):
        start, cohorts[segments[k]] = rows[segments[k], START], cohort
        for i in range(rows[segments[k], LENGTH]):
            synapses[start + i].permanence, n = new[n], n + _ONE
    return change_count > 0, transition_count, total_shortfall


@kernel(no_cpython_wrapper=True, allocates=False)
def _step_permanences(
    old: Array, deltas: Array, count: np.int64, step_count: int, connected: np.float32, new: Array
) -> tuple[Any, Any]:
    """Write `old` plus `step_count` times `deltas` to `new`; count changes and transitions."""
    change_count = transition_count = np.int32(0)
    for first in range(0, count, _CHUNK_SIZE):
        stop = first + _CHUNK_SIZE if first + _CHUNK_SIZE < count else count
        chunk = range(np.uint64(first), np.uint64(stop))
        for i in chunk:
            new[i] = old[i]
        for _ in range(step_count):  # not multiplied, since float32 rounds after each step
            for i in chunk:
                new[i] = _step_permanence(new[i], deltas[i])
        for i in chunk:  # int32 sums have as many lanes as the permanences
            change_count = np.int32(change_count + (new[i] != old[i]))
            transition_count = np.int32(
                transition_count + _changes_state(old[i], new[i], connected)
            )
    return change_count, transition_count


@kernel(no_cpython_wrapper=True, allocates=False)
def _step_permanence(permanence: np.float32, delta: np.float32) -> np.float32:
    """Return `permanence + delta`, capped at `_MAX_PERMANENCE`."""
    return permanence + delta if permanence + delta < _MAX_PERMANENCE else _MAX_PERMANENCE


@kernel(inline="always")
def _changes_state(old: np.float32, new: np.float32, connected: np.float32) -> Any:
    """Return whether a synapse connects, disconnects or is lost as its permanence changes."""
    return (new <= _MIN_PERMANENCE) | ((old > connected) != (new > connected))


@kernel(allocates=False)
def apply_transitions(
    rows: Array, synapses: Array, rule: Array, segments: Array, buffers: Array, changes: Array
) -> int:
    """Remove the synapses that `adapt_permanences` has taken to 0, and record its `changes`.

    Returns:
        The number of rows written to `changes`, at most two for each transition.
    """
    connected, n, change_count = rule[CONNECTED], _ZERO, 0
    for k in range(len(segments)):
        segment = segments[k]
        start, length = rows[segment, START], _ZERO
        for i in range(rows[segment, LENGTH]):
            source, old, new = synapses[start + i].source, buffers[_OLD, n], buffers[_NEW, n]
            if _changes_state(old, new, connected):
                _record_change(changes, change_count, source, segment, old > connected)
                _record_change(changes, change_count + 1, source, segment, new > connected)
                change_count += 2 if new > _MIN_PERMANENCE else 1
            synapses[start + length] = synapses[start + i]
            n, length = n + _ONE, length + np.uint64(new > _MIN_PERMANENCE)
        rows[segment, LENGTH] = length
    return change_count


@kernel(allocates=False)
def grow_synapses(
    rows: Array,
    synapses: Array,
    source_mask: Array,
    stream: Array,
    rule: Array,
    segments: Array,
    candidates: Array,
    step_count: int,
    shortfalls: Array,
    changes: Array,
) -> tuple[int, int, int]:
    """Give each of `segments` up to its entry of `shortfalls` new synapses, and zero that entry.

    Their sources are a uniform sample of the `candidates` that the segment does not have yet.
    They grow in the first of `step_count` steps, and are active in the others. `changes` needs
    one spare row.

    Returns:
        The number of rows written to `changes`, the length of the longest segment that has grown,
        and the free entries that `synapses` needs in order to continue, or 0 if it has finished.
    """
    permanence = rule[INITIAL]
    for _ in range(step_count - 1):
        permanence = _step_permanence(permanence, rule[_ON])
    is_connected, change_count, max_length = permanence > rule[CONNECTED], 0, 0
    for k in range(len(segments)):
        segment = np.int64(segments[k])
        needed_count = shortfalls[k] if shortfalls[k] < len(candidates) else len(candidates)
        if needed_count == 0:
            continue
        missing_count = reserve_items(rows, synapses, segment, needed_count)
        if missing_count:
            return change_count, max_length, missing_count
        _fill_mask(source_mask, candidates, _ON)
        start, length = rows[segment, START], np.int64(rows[segment, LENGTH])
        unused_count = len(candidates)
        for i in range(rows[segment, LENGTH]):
            unused_count -= source_mask[synapses[start + i].source]
            source_mask[synapses[start + i].source] = _OFF
        # Each candidate is written, and kept only if selected: a branch would be mispredicted.
        first_change = change_count
        for i in range(len(candidates)):
            source = np.uint32(candidates[i])
            if source_mask[source]:
                is_selected = should_select(needed_count, unused_count, stream, _ONLY_STREAM)
                _record_change(changes, np.uint64(change_count), source, segment, is_connected)
                change_count, needed_count = change_count + is_selected, needed_count - is_selected
                source_mask[source], unused_count = _OFF, unused_count - 1
        for i in range(first_change, change_count):
            synapse = synapses[np.uint64(start + length)]
            synapse.source, synapse.permanence = changes[np.uint64(i), 0], permanence
            length += 1
        rows[segment, LENGTH], shortfalls[k] = length, 0
        if length > max_length:
            max_length = length  # type: ignore[assignment]
    return change_count, max_length, 0


@kernel
def are_synapses_valid(lengths: Array, synapses: Array, width: int) -> bool:
    """Return whether each segment has distinct sources below `width` and permanences in (0, 1]."""
    last_segments, start = np.full(width, -1), 0
    for segment in range(len(lengths)):
        for i in range(start, start + lengths[segment]):
            source, permanence = synapses[i].source, synapses[i].permanence
            if source >= width or last_segments[source] == segment or not 0 < permanence <= 1:
                return False
            last_segments[source] = segment
        start += lengths[segment]
    return True


@kernel(no_cpython_wrapper=True, allocates=False)
def _fill_mask(source_mask: Array, sources: Array, value: np.uint8) -> None:
    """Set `source_mask` to `value` at the indices `sources`."""
    for i in range(len(sources)):
        source_mask[np.uint32(sources[i])] = value


@kernel(inline="always")
def _record_change(changes: Array, row: Any, source: Any, segment: Any, is_connected: Any) -> None:
    """Write to `changes[row]` that a synapse has entered or left the state `is_connected`."""
    changes[row, 0], changes[row, 1], changes[row, 2] = source, segment, is_connected
