"""Feedforward support through many proximal segments for each cell."""

from typing import Annotated

import numpy as np
from pydantic import Field

from laminae import (
    AFTER_TRAINING,
    Activity,
    Array,
    Overlap,
    Pooler,
    Probability,
    SampleSize,
    Segments,
    State,
    SynapseConfig,
    UserError,
    kernel,
)

_BLOCK_SIZE = 64  # adjacent segments that `Segments` counts in one vector operation
_UNUSED = -1
_OFFSET_MULTIPLIER = 2654435761  # Knuth's multiplicative hash


class MultiSegmentConfig(SynapseConfig):
    """Settings of `MultiSegmentPooler`."""

    sample_size: SampleSize = Field(
        "all", description="Synapses that a segment grows from its input, or 'all'."
    )
    threshold: Overlap = Field(
        10, description="Connected synapses from active inputs below which a segment is ignored."
    )
    tolerance: Annotated[Probability, AFTER_TRAINING] = Field(
        0.18,
        description="Deficit from the column's best overlap, as a fraction of it, at which no "
        "cell is supported. With 0, only the best segments support their cells.",
    )


class MultiSegmentPooler(Pooler[MultiSegmentConfig]):
    """Stores each input on a new segment, and supports the cells with a near-best overlap.

    A cell is supported if its best overlap is within its own tolerance of the best overlap in the
    column. The tolerances of the cells that learned together are spread evenly from 0 to
    `tolerance`, in an order that differs between segments. So the supported fraction of a code
    falls linearly with its deficit.

    Cells that learn together form a group. Their segments would be equal, so each is stored once.

    Attributes:
        proximal: The segments of all groups.
    """

    learned = ("proximal",)

    _groups: Activity  # the cells of each group

    def setup(self) -> None:
        self.proximal = Segments(None, self.input_width, self.config, self.seed)
        self._segment_groups: Array = np.empty(0, np.int32)
        self._latest_segment_by_source: Array = np.full(self.input_width, _UNUSED, np.int32)
        self._set_groups(Activity.silent(0, self.cell_count))

    def forget(self) -> None:
        self._last_update: tuple[int, bytes, int] | None = None  # group, input bits and segment

    def adapt(self, cells: Activity, inputs: Activity, candidates: Activity) -> None:
        if not len(cells.indices) or not len(candidates.indices):
            return
        group = self._group_by_cells.setdefault(cells.indices.tobytes(), len(self._groups))
        if group == len(self._groups):
            self._groups = Activity.stack([self._groups, cells])
        key = group, inputs.indices.tobytes()
        # The further steps of one touch reinforce its segment.
        if self._last_update is None or self._last_update[:2] != key:
            self._last_update = *key, self._allocate_segment(group, candidates.indices)
        self.proximal.learn([self._last_update[2]], inputs, candidates)

    def support_batch(self, inputs: Activity) -> Activity:
        groups, episode_count = self._groups, len(inputs)
        if not len(groups):
            return Activity.silent(episode_count, self.cell_count)
        overlaps, segments = self._find_best_segments(inputs)
        highest = overlaps.max(axis=1, keepdims=True)
        deficits, tolerances = highest - overlaps, self.config.tolerance * highest
        episodes, candidates = np.nonzero((overlaps > 0) & (deficits <= tolerances))

        # Expand each candidate (episode, group) pair to one entry for each cell of the group.
        counts = groups.counts[candidates]
        positions = np.arange(counts.sum()) - np.repeat(np.cumsum(counts) - counts, counts)
        episodes, candidates, sizes = (x.repeat(counts) for x in (episodes, candidates, counts))
        offsets = segments[episodes, candidates] * _OFFSET_MULTIPLIER >> 16
        ranks = (positions + offsets) % sizes
        is_supported = deficits[episodes, candidates] * sizes <= tolerances[episodes, 0] * ranks
        cells = groups.indices[groups.starts[candidates] + positions]
        mask = np.zeros((episode_count, self.cell_count), np.bool)
        mask[episodes[is_supported], cells[is_supported]] = True
        return Activity.from_dense(mask)

    def export(self) -> State:
        return {
            **super().export(),
            "segment_groups": self._segment_groups.copy(),
            "latest_segment_by_source": self._latest_segment_by_source.copy(),
            "group_starts": self._groups.starts,
            "group_cells": self._groups.indices,
        }

    def restore(self, state: State) -> None:
        super().restore(state)
        self._set_groups(Activity(self.cell_count, state["group_starts"], state["group_cells"]))
        self._segment_groups = np.array(state["segment_groups"], np.int32)
        self._latest_segment_by_source = np.array(state["latest_segment_by_source"], np.int32)
        if self._segment_groups.shape != (self.proximal.count,):
            raise UserError(
                f"state['segment_groups'] has shape {self._segment_groups.shape}; expected one "
                f"entry for each of the {self.proximal.count} segments."
            )
        if not np.isin(self._segment_groups, np.arange(_UNUSED, len(self._groups))).all():
            raise UserError(
                f"state['segment_groups'] is invalid; expected -1 to {len(self._groups) - 1}."
            )

    def _set_groups(self, groups: Activity) -> None:
        """Replace the cells of all groups, and rebuild the lookup from cells to group."""
        self._groups = groups
        self._group_by_cells: dict[bytes, int] = {
            cells.tobytes(): group for group, cells in enumerate(groups)
        }

    def _allocate_segment(self, group: int, sources: Array) -> int:
        """Assign an unused segment to `group`, and return its index.

        It follows the latest segment that shares one of `sources`, if that block has room. An
        input then overlaps few blocks, which makes counting faster and changes no overlap.
        """
        segment = int(self._latest_segment_by_source[sources].max()) + 1
        while segment % _BLOCK_SIZE and self._segment_groups[segment] != _UNUSED:
            segment += 1
        if segment % _BLOCK_SIZE == 0:
            segment = self.proximal.add(_BLOCK_SIZE)
            block = np.full(_BLOCK_SIZE, _UNUSED, np.int32)
            self._segment_groups = np.concatenate([self._segment_groups, block])
        self._segment_groups[segment] = group
        self._latest_segment_by_source[sources] = segment
        return segment

    def _find_best_segments(self, inputs: Activity) -> tuple[Array, Array]:
        """Return each group's highest overlap, or 0, and its segment: int64 (episodes, groups)."""
        matches, overlaps = self.proximal.match(inputs)
        best_overlaps, segments = np.zeros((2, len(inputs), len(self._groups)), np.int64)
        _write_best_segments(
            matches.starts, matches.indices, overlaps, self._segment_groups, best_overlaps, segments
        )
        return best_overlaps, segments


@kernel
def _write_best_segments(
    starts: Array,
    matches: Array,
    overlaps: Array,
    segment_groups: Array,
    best_overlaps: Array,
    best_segments: Array,
) -> None:
    """Write each episode's best match in each group to the zeroed outputs. The last wins a tie."""
    for episode in range(len(starts) - 1):
        for i in range(np.uint32(starts[episode]), np.uint32(starts[episode + 1])):
            group = segment_groups[np.uint32(matches[i])]
            if overlaps[i] >= best_overlaps[episode, group]:
                best_overlaps[episode, group] = overlaps[i]
                best_segments[episode, group] = matches[i]
