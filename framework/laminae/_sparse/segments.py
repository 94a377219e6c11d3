"""Dendritic segments: sparse synapses with permanences, which learn and count active input."""

import copy
import math
import numbers
from typing import Any, Self

import numpy as np

from laminae._components.attributes import set_attributes
from laminae._components.errors import UserError
from laminae._components.integers import MAX_INT32, validate_integer
from laminae._components.seeds import Seed, validate_generator
from laminae._components.state import State
from laminae._jit.kernel import Array
from laminae._sparse.activity import Activity, IndexLike, to_activity
from laminae._sparse.overlap_full_scan import ScanTable
from laminae._sparse.segment_cache import SegmentCache
from laminae._sparse.source_index import BLOCK_SIZE, SourceIndex
from laminae._sparse.synapse_config import MAX_OVERLAP, SynapseConfig, create_rule
from laminae._sparse.synapse_table import SynapseTable
from laminae._sparse.synapses import (
    CONNECTED,
    SYNAPSE_DTYPE_16,
    SYNAPSE_DTYPE_32,
    get_synapse_dtype,
)
lazy from laminae._sparse import overlap_indexed

# The attributes that pickling replaces by the exported state.
_NOT_PICKLED = (
    "_table",
    "_is_shared",
    "_last_update",
    "_idle_update",
    "_pending_steps",
    "_steps_before_growth",
    "_cache",
)

_ENTRY_COST, _SEGMENT_COST = 10, 10  # empirical, in units of one synapse in a full scan


class Segments:
    """A set of segments, each with synapses from some of `width` sources.

    Methods take `Activity` batches, or the indices of one episode. Copies share their arrays
    until one of them learns.

    Args:
        count: The number of segments, usually one for each cell. With None, there are none at
            first, and `add` creates them.
        width: The number of sources.
        config: The learning rule and the threshold, which stay fixed.
        seed: Determines which synapses grow.

    Raises:
        UserError: An argument has the wrong type, or a size is out of range.
    """

    _table: SynapseTable
    _is_shared: bool  # whether a copy or an export may refer to the same arrays and cache
    _last_update: tuple[Activity, Activity, Activity] | None  # the arguments of `learn`
    _idle_update: object  # the update that was applied last, if it changed nothing
    _pending_steps: int  # steps on its segments and sources that are not yet applied
    _steps_before_growth: int  # how many of them had no candidates
    _cache: SegmentCache

    def __init__(self, count: int | None, width: int, config: SynapseConfig, seed: Seed) -> None:
        if not isinstance(config, SynapseConfig):
            raise UserError(f"config={config!r} is invalid; expected a SynapseConfig.")
        if not isinstance(seed, Seed):
            raise UserError(f"seed={seed!r} is invalid; expected a laminae.Seed.")
        self.count = 0 if count is None else validate_integer("count", count, 0)
        self.width, self.config = validate_integer("width", width, 1), config
        self._has_fixed_count = count is not None
        self._rule = create_rule(config)
        self._sample_size = self.width if config.sample_size == "all" else config.sample_size
        stream = np.array([validate_integer("seed.key", seed.key, 0, 2**64 - 1)], np.uint64)
        lengths, cohorts = np.zeros(self.count, np.uint32), np.zeros(self.count, np.uint32)
        synapses = np.empty(0, get_synapse_dtype(self.width))
        self._set_table(SynapseTable(self.width, lengths, cohorts, synapses, stream))

    def add(self, count: int) -> int:
        """Append segments without synapses.

        Args:
            count: The number of segments to append.

        Returns:
            The index of the first new segment.

        Raises:
            UserError: `count` is negative, or the number of segments is fixed.
        """
        count = validate_integer("count", count, 0, MAX_INT32 - self.count)
        if self._has_fixed_count:
            raise UserError(f"Cannot add to Segments with count={self.count}; use count=None.")
        if not count:
            return self.count
        self.count += count
        if self._is_shared:
            self._cache = SegmentCache(self._cache.index)
        self._cache.clear_results(affects_connected=False, affects_potential=False)
        self._table.reserve_segments(self.count)
        return self.count - count

    def learn(
        self,
        segments: Activity | IndexLike,
        active: Activity | IndexLike,
        candidates: Activity | IndexLike | None = None,
    ) -> None:
        """Take one learning step, in one episode.

        Synapses from active sources gain `increment`, and the others lose `decrement`. A synapse
        that reaches 0 is removed. Each segment then grows new synapses, until `sample_size` of
        its synapses have active sources or no candidate is left.

        Args:
            segments: The segments that learn.
            active: The active sources.
            candidates: The sources that new synapses may have. By default, the active ones.

        Raises:
            UserError: An argument is not one episode of valid indices, or a segment has more
                than 65,535 synapses.
        """
        if candidates is None:
            candidates = active
        last = self._last_update
        if last and segments is last[0] and active is last[1] and candidates is last[2]:
            self._pending_steps += 1
            return
        segments = _to_single_episode(segments, self.count, "segments")
        if candidates is active:
            active = candidates = _to_single_episode(active, self.width, "active")
        else:
            active = _to_single_episode(active, self.width, "active")
            candidates = _to_single_episode(candidates, self.width, "candidates")
        # Steps on the same segments and sources are applied in one pass, when the synapses are next
        # needed, provided that at most one of the steps can grow synapses.
        if not last or (segments, active) != last[:2]:
            self._flush_pending_updates()
        elif not len(last[2].indices):
            self._steps_before_growth = self._pending_steps
        elif candidates is not active and candidates != active:  # last[2] equals `active`
            self._flush_pending_updates()
        self._last_update = segments, active, candidates
        self._pending_steps += 1
        # A repeat grows nothing if it has no candidates, or if they are the active sources.
        can_repeat = candidates is active or not len(candidates.indices) or candidates == active
        if not can_repeat or self.width > MAX_OVERLAP:
            self._flush_pending_updates()
            self._last_update = None

    def is_last_update(self, segments: Activity) -> bool:
        """Return True only if the synapses last changed by a `learn` call with this very object.

        A result that depends on the synapses can use this to detect a `lesion` or a `restore`.

        Args:
            segments: The first argument of an earlier `learn` call.
        """
        return self._last_update is not None and self._last_update[0] is segments

    def overlaps(self, active: Activity | IndexLike) -> Array:
        """Count each segment's connected synapses from the `active` sources.

        Args:
            active: The active sources, as a batch or as the indices of one episode.

        Returns:
            The overlaps: uint16 (episodes, segments).

        Raises:
            UserError: `active` has another width, or invalid indices.
        """
        active = to_activity(active, self.width, "active")
        self._flush_pending_updates()
        if (index := self._choose_index(active)) is None:
            return self._get_scan_table().count_overlaps(active, self.count)
        out = np.zeros((len(active), self.count), np.uint16)
        overlap_indexed.count_overlaps(index, active, self._table.max_length, out)
        return out

    def match(
        self, active: Activity | IndexLike, threshold: int | None = None, *, potential: bool = False
    ) -> tuple[Activity, Array]:
        """Find the segments whose overlap reaches a threshold.

        Args:
            active: The active sources.
            threshold: The smallest overlap that matches. By default, that of the config.
            potential: Whether unconnected synapses count too.

        Returns:
            The matching segments, and the int32 overlap of each entry of their `indices`.

        Raises:
            UserError: `active` is invalid, or `threshold` is not an integer from 1 to 65,535.
        """
        matches, overlaps = self._get_matches(active, threshold, bool(potential))
        return matches, overlaps.copy()

    def find_active(self, active: Activity | IndexLike, threshold: int | None = None) -> Activity:
        """Find the segments that `match` would, without copying their overlaps.

        Args:
            active: The active sources.
            threshold: The smallest overlap that matches. By default, that of the config.

        Returns:
            The matching segments.

        Raises:
            UserError: `active` is invalid, or `threshold` is not an integer from 1 to 65,535.
        """
        return self._get_matches(active, threshold, False)[0]

    def add_votes(self, active: Activity | IndexLike, votes: Array) -> None:
        """Add 1 to `votes` for each segment whose overlap reaches the config's threshold.

        Args:
            active: The active sources.
            votes: The counts to increment: uint8 (episodes, segments).

        Raises:
            UserError: `active` is invalid, or `votes` has another dtype or shape.
        """
        if type(active) is not Activity or active.width != self.width:
            active = to_activity(active, self.width, "active")
        shape = active.episodes, self.count
        if not isinstance(votes, np.ndarray) or votes.shape != shape or votes.dtype.char != "B":
            raise UserError(f"votes={votes!r} is invalid; expected a uint8 array of shape {shape}.")
        self._flush_pending_updates()
        threshold, max_overlap = self.config.threshold, self._table.max_length
        if len(active.indices) < threshold or max_overlap < threshold:
            return
        if (index := self._choose_index(active)) is None:
            self._get_scan_table().add_votes(active, threshold, votes)
        else:
            overlap_indexed.add_votes(index, active, max_overlap, threshold, votes)

    def get_connections(self) -> Activity:
        """Return the sources of the connected synapses, with one episode for each segment."""
        self._flush_pending_updates()
        if self._cache.connections is None:
            state, connected = self.export(), self._rule[CONNECTED]
            rows = np.split(state["synapses"], np.cumsum(state["lengths"]))[:-1]
            sources = (row["source"][row["permanence"] > connected] for row in rows)
            self._cache.connections = Activity.of(sources, self.width)
        return self._cache.connections

    def lesion(self, probability: float, rng: np.random.Generator) -> None:
        """Remove each synapse independently.

        Args:
            probability: The probability that a synapse is removed.
            rng: The source of randomness.

        Raises:
            UserError: `probability` is not a number from 0 to 1, or `rng` is not a generator.
        """
        is_number = isinstance(probability, numbers.Real) and not isinstance(probability, bool)
        if not is_number or not 0 <= probability <= 1:
            raise UserError(f"probability={probability!r} is invalid; expected 0 to 1.")
        state = self.export()
        is_kept = validate_generator(rng).random(len(state["synapses"])) >= probability
        segment_indices = np.repeat(np.arange(self.count), state["lengths"])
        lengths = np.bincount(segment_indices[is_kept], minlength=self.count)
        arrays = lengths, state["cohorts"], state["synapses"][is_kept], state["stream"]
        self._set_table(SynapseTable(self.width, *arrays))

    def export(self) -> State:
        """Return the learned state, as read-only arrays that later learning does not change.

        Returns:
            "lengths" and "cohorts", uint32 (segments,); "synapses", the source and permanence of
            each, segment by segment; and "stream", the random state, uint64 (1,).
        """
        self._flush_pending_updates()
        self._is_shared = True
        state = self._table.get_state(self.count)
        for view in state.values():
            view.setflags(write=False)
        return state

    def restore(self, state: State) -> None:
        """Replace the learned state by a copy of `state`.

        Args:
            state: What `export` returned. "cohorts" affects only speed, and may be absent.

        Raises:
            UserError: An array is missing, or is invalid for these segments.
        """
        table = SynapseTable.from_state(self.width, state)
        if self._has_fixed_count and len(table.cohorts) != self.count:
            raise UserError(
                f"state['lengths'] has {len(table.cohorts)} entries; expected count={self.count}."
            )
        self._set_table(table)

    def __copy__(self) -> Self:
        self._flush_pending_updates()
        self._is_shared = True
        duplicate = object.__new__(type(self))
        set_attributes(duplicate, vars(self) | {"_table": copy.copy(self._table)})
        return duplicate

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        duplicate = memo[id(self)] = copy.copy(self)
        for name, value in vars(self).items():
            if name not in _NOT_PICKLED:  # such as `config`, which `memo` may replace
                setattr(duplicate, name, copy.deepcopy(value, memo))
        return duplicate

    def __getstate__(self) -> tuple[dict[str, Any], list[bytes], bool]:
        # Equal segments give equal pickles, whatever their caches and memory layout.
        self._flush_pending_updates()
        arrays = [array.tobytes() for array in self._table.get_state(self.count).values()]
        attributes = {name: value for name, value in vars(self).items() if name not in _NOT_PICKLED}
        attributes["_rule"] = self._rule.tolist()
        return attributes, arrays, self._table.synapses.dtype == SYNAPSE_DTYPE_16

    def __setstate__(self, state: tuple[dict[str, Any], list[bytes], bool]) -> None:
        attributes, arrays, is_16_bit = state
        for name, value in attributes.items():
            setattr(self, name, value)
        self._rule = np.array(self._rule, np.float32)
        dtypes: Any = "u4", "u4", SYNAPSE_DTYPE_16 if is_16_bit else SYNAPSE_DTYPE_32, "u8"
        self._set_table(
            SynapseTable(self.width, *map(np.frombuffer, map(bytearray, arrays), dtypes))
        )

    def _set_table(self, table: SynapseTable) -> None:
        """Replace the learned state by `table`, whose arrays are copied before the next change."""
        self.count, self._table = len(table.cohorts), table
        self._is_shared, self._pending_steps, self._steps_before_growth = True, 0, 0
        self._last_update, self._idle_update, self._cache = None, None, SegmentCache()

    def _flush_pending_updates(self) -> None:
        """Apply the steps that `learn` has deferred."""
        if not self._pending_steps or self._last_update is None:
            return
        if self._is_shared:
            self._table = copy.deepcopy(self._table)
            self._is_shared, self._cache = False, SegmentCache(copy.deepcopy(self._cache.index))
        segments, active, candidates = self._last_update
        step_count = self._pending_steps
        growth_step_count = step_count - self._steps_before_growth
        self._pending_steps = self._steps_before_growth = 0
        if self._last_update == self._idle_update:
            return
        sample_size = self._sample_size
        if candidates is active:  # no segment can get more active synapses than active sources
            sample_size = min(sample_size, len(active.indices))
        arguments, on_change = (self._rule, sample_size, segments.indices), self._record_changes
        has_changed, shortfalls = self._table.adapt(
            *arguments, active.indices, step_count, on_change
        )
        self._idle_update = None if has_changed or shortfalls is not None else self._last_update
        if shortfalls is not None and len(candidates.indices):
            self._table.grow(
                *arguments, candidates.indices, growth_step_count, shortfalls, on_change
            )

    def _record_changes(
        self, changes: Array, affects_connected: bool, affects_potential: bool
    ) -> None:
        """Apply `changes` of the synapses' states to the index, and clear the other caches."""
        self._cache.clear_results(affects_connected, affects_potential)
        if self._cache.index is not None:
            self._cache.index.apply_changes(changes, self.count)

    def _choose_index(self, active: Activity) -> SourceIndex | None:
        """Return the index, or None if a full scan counts `active` faster."""
        index = self._cache.index
        if len(active.indices) > self.width and self._is_scan_faster(active):
            return None
        if index is None:
            table = self._table
            table.pack_synapses()  # learning has probably ended, so release the spare capacity
            index = self._cache.index = SourceIndex(
                table.rows, table.synapses, table.cohorts, self._rule[CONNECTED], self.width
            )
        return index

    def _is_scan_faster(self, active: Activity) -> bool:
        """Estimate whether a full scan counts `active` faster than the index."""
        # The mean number of episodes of a block in which a source is active.
        load = len(active.indices) / (self.width * math.ceil(active.episodes / BLOCK_SIZE))
        if self._cache.index is None:
            return load > 1
        scan_cost = len(self._table.synapses) + _SEGMENT_COST * self.count
        return _ENTRY_COST * load * len(self._cache.index.entries) > scan_cost

    def _get_scan_table(self, potential: bool = False) -> ScanTable:
        """Return the table of the connected synapses, or with `potential` of all synapses."""
        tables = self._cache.scan_tables
        if potential not in tables:
            table, min_permanence = self._table, 0.0 if potential else self._rule[CONNECTED]
            table.pack_synapses()
            tables[potential] = ScanTable(table.rows, table.synapses, min_permanence, self.width)
        return tables[potential]

    def _get_matches(
        self, active: Activity | IndexLike, threshold: int | None, potential: bool
    ) -> tuple[Activity, Array]:
        """Validate the arguments of `match`, and return its result, which the cache also holds."""
        active = to_activity(active, self.width, "active")
        if threshold is None:
            threshold = self.config.threshold
        else:
            threshold = validate_integer("threshold", threshold, 1, MAX_OVERLAP)
        self._flush_pending_updates()
        key = active, threshold
        if (result := self._cache.matches[potential].get(key)) is None:
            result = self._find_matches(active, threshold, potential)
            self._cache.add_matches(potential, key, result)
        matches, overlaps = result
        if matches.width == self.count:
            return result
        # Segments that cannot match have been added since.
        return Activity._create_unchecked(self.count, matches.starts, matches.indices), overlaps

    def _find_matches(
        self, active: Activity, threshold: int, potential: bool
    ) -> tuple[Activity, Array]:
        """Compute the result of `match` without its cache, by the index or by a full scan."""
        if (index := self._choose_index(active)) is None:
            counts = self._get_scan_table(potential).count_overlaps(active, self.count)
            is_match = counts >= threshold
            return Activity.from_dense(is_match), counts[is_match].astype(np.int32)
        max_overlap = max(self._table.max_length, threshold)
        return overlap_indexed.find_matches(
            index, active, max_overlap, threshold, potential, self.count
        )


def _to_single_episode(active: Activity | IndexLike, width: int, name: str) -> Activity:
    """Return `active` as a batch of one episode."""
    if not isinstance(active, Activity):
        return to_activity(active, width, name)
    if active.width != width or active.episodes != 1:
        raise UserError(f"{name} is {active!r}; expected one episode of width {width}.")
    return active
