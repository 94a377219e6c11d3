"""The input layer (L4) of Hawkins, Ahmad & Cui 2017.

A feature selects minicolumns, and a location selects the cells within them.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
from pydantic import Field, model_validator

from laminae import (
    Activity,
    Array,
    Encoder,
    Overlap,
    Probability,
    SampleSize,
    Segments,
    Sensation,
    State,
    SynapseConfig,
    Touch,
    kernel,
)
from laminae_plugins.cortex.codes import MAX_CODE_SIZE, Codebook, validate_code_size
from laminae_plugins.cortex.encoders.minicolumn_cells import (
    Matches,
    activate_cells,
    add_segments,
    create_empty_matches,
    match_segments,
    select_learning_cells,
    validate_owners,
)

# The overlap with which a segment becomes the best match of a learning cell, in two cases.
_NO_MATCH, _HAS_ACTIVE_SEGMENT = 1, 2**31 - 1


class MinicolumnsConfig(SynapseConfig):
    """Settings of `Minicolumns`. Basal and apical segments share the synapse settings."""

    sample_size: SampleSize = Field(
        30, description="Synapses that a segment grows from a learned pattern, or 'all'."
    )
    initial_permanence: float = Field(0.51, gt=0, le=1, description="Permanence of a new synapse.")
    connected_permanence: Probability = Field(
        0.6, description="Permanence above which a synapse is connected."
    )
    connect_at_equal: bool = Field(
        True, description="Whether a synapse exactly at connected_permanence is connected too."
    )
    decrement: Probability = Field(
        0.02, description="Permanence decrease of a synapse from an inactive source."
    )
    matching_threshold: Overlap = Field(
        13, description="Synapses, connected or not, from active sources that let a segment learn."
    )
    primed_threshold: Overlap = Field(
        7, description="In inference, the basal threshold of a cell with an active apical segment."
    )
    minicolumns: int = Field(150, ge=1, le=2**14, description="Minicolumns in the layer.")
    depth: int = Field(16, ge=1, le=64, description="Cells in a minicolumn.")
    feature_size: int = Field(
        20, ge=1, le=MAX_CODE_SIZE, description="Active minicolumns for one feature."
    )
    location_width: int = Field(2400, ge=1, le=2**20, description="Bits in the location signal.")
    location_size: int = Field(
        20, ge=1, le=MAX_CODE_SIZE, description="Active bits for one location."
    )

    @model_validator(mode="after")
    def _check_sizes(self) -> Self:
        """Check that the codes fit their widths, and that the thresholds are reachable."""
        validate_code_size("feature_size", self.feature_size, "minicolumns", self.minicolumns)
        validate_code_size(
            "location_size", self.location_size, "location_width", self.location_width
        )
        for threshold_name in ("threshold", "matching_threshold"):
            for size_name in ("sample_size", "location_size"):
                threshold, size = getattr(self, threshold_name), getattr(self, size_name)
                if size != "all" and threshold > size:
                    raise ValueError(
                        f"{threshold_name}={threshold} can never be reached with "
                        f"{size_name}={size}. Lower the threshold or raise {size_name}"
                    )
        return self


@dataclass(slots=True)
class _Activation:
    """The cells that a feature activates. A touch lasts several steps, which often share this.

    Attributes:
        feature: The active minicolumns.
        basal_segments: The basal matches. `Segments` returns the same array while they last.
        active: The active cells.
        predicted: Those of them that a basal segment predicted.
        learning_segments: If all are predicted, their active segments, once learning needs them.
    """

    feature: Activity
    basal_segments: Array
    active: Activity
    predicted: Activity
    learning_segments: Activity | None = None


class Minicolumns(Encoder[MinicolumnsConfig]):
    """The 2017 paper's input layer: it learns features at locations, and receives feedback.

    Attributes:
        basal: Segments whose sources are the location's bits. A cell may have any number.
        apical: Segments whose sources are the column's cells. A cell may have any number.
        basal_owners: The cell of each basal segment, followed by spare capacity: int32.
        apical_owners: The same for the apical segments.
        basal_counts: The number of basal segments of each cell: int32 (width,).
        ties: The random stream that breaks ties between cells: uint64 (1,).
    """

    learned = ("basal", "apical", "basal_owners", "apical_owners", "basal_counts", "ties")

    def setup(self) -> None:
        config = self.config
        self._feature_codebook = Codebook(
            config.feature_size, config.minicolumns, self.seed.child("feature")
        )
        self._location_codebook = Codebook(
            config.location_size, config.location_width, self.seed.child("location")
        )
        self.basal = Segments(None, config.location_width, config, self.seed.child("basal"))
        self.apical = Segments(None, self.feedback_width, config, self.seed.child("apical"))
        self.basal_owners, self.apical_owners = np.empty(0, np.int32), np.empty(0, np.int32)
        self.basal_counts = np.zeros(self.width, np.int32)
        self.ties = np.array([self.seed.child("ties").key], np.uint64)

    def forget(self) -> None:
        self._last_activation: _Activation | None = None
        self._last_apical_selection: tuple[object, Activity] | None = None

    def restore(self, state: State) -> None:
        super().restore(state)
        validate_owners("basal_owners", self.basal_owners, self.basal, self.width)
        validate_owners("apical_owners", self.apical_owners, self.apical, self.width)

    @property
    def width(self) -> int:
        return self.config.minicolumns * self.config.depth

    @property
    def code_size(self) -> int:
        return self.config.feature_size

    def encode_batch(self, touch: Touch, feedback: Activity) -> Activity:
        config, location = self.config, self._location_codebook(touch.locations)
        min_threshold = min(config.threshold, config.primed_threshold)
        basal = match_segments(self.basal, self.basal_owners, location, min_threshold)
        return self._activate_cells(self._feature_codebook(touch.features), basal, feedback).active

    def adapt(self, touch: Touch, feedback: Activity) -> Sensation:
        threshold, location = self.config.threshold, self._location_codebook(touch.locations)
        basal = match_segments(self.basal, self.basal_owners, location, threshold)
        activation = self._activate_cells(self._feature_codebook(touch.features), basal, feedback)
        cells = self._train_basal_segments(activation, basal, location)
        if len(feedback.indices):
            self.apical.learn(self._select_apical_segments(cells, feedback), feedback)
        return Sensation(activation.active, activation.predicted)

    def _activate_cells(self, feature: Activity, basal: Matches, feedback: Activity) -> _Activation:
        """Compute the active and the predicted cells, or reuse those of the touch's last step."""
        last = self._last_activation
        if last and last.feature is feature and last.basal_segments is basal.segments:
            return last
        threshold, depth = self.config.threshold, self.config.depth
        uses_feedback = _depends_on_feedback(*basal, threshold, depth, feature.width)
        if uses_feedback:
            apical = match_segments(self.apical, self.apical_owners, feedback, threshold)
        else:
            apical = create_empty_matches(feature.episodes)
        active, is_predicted = activate_cells(feature, depth, basal, threshold, apical)
        activation = _Activation(feature, basal.segments, active, active.where(is_predicted))
        self._last_activation = None if uses_feedback else activation
        return activation

    def _train_basal_segments(
        self, activation: _Activation, basal: Matches, location: Activity
    ) -> Array:
        """Train a segment of one cell in each active minicolumn, and return those cells."""
        cells = activation.predicted.indices.copy()
        if len(cells) == len(activation.active.indices):  # each has an active segment
            if activation.learning_segments is None:
                segments = self._select_segments(cells, basal, basal)[0]
                activation.learning_segments = Activity.of([segments], self.basal.count)
            self.basal.learn(activation.learning_segments, location)
            return cells
        matches = self._match_potential(self.basal, self.basal_owners, location)
        cells = select_learning_cells(
            activation.feature.indices,
            activation.predicted.indices,
            *matches[1:],
            self.basal_counts,
            self.config.depth,
            self.ties,
        )
        segments, unmatched_cells = self._select_segments(cells, basal, matches)
        self.basal_counts[unmatched_cells] += 1
        new_segments, self.basal_owners = add_segments(
            self.basal, self.basal_owners, unmatched_cells
        )
        self.basal.learn(np.concatenate([segments, new_segments]), location)
        return cells

    def _select_apical_segments(self, cells: Array, feedback: Activity) -> Activity:
        """Return the apical segments of `cells` that learn, after adding those that are missing."""
        # Learning only raises the overlaps of the selected segments, so the next step would select
        # them again, provided that a new segment gets enough synapses to match.
        config, key, last = self.config, (cells.tobytes(), feedback), self._last_apical_selection
        if last and last[0] == key and self.apical.is_last_update(last[1]):
            return last[1]
        active = match_segments(self.apical, self.apical_owners, feedback, config.threshold)
        matches = self._match_potential(self.apical, self.apical_owners, feedback)
        segments, unmatched_cells = self._select_segments(cells, active, matches)
        new_segments, self.apical_owners = add_segments(
            self.apical, self.apical_owners, unmatched_cells
        )
        selection = Activity.of([np.concatenate([segments, new_segments])], self.apical.count)
        can_match = len(feedback.indices) >= config.matching_threshold
        self._last_apical_selection = (key, selection) if can_match else None
        return selection

    def _match_potential(self, segments: Segments, owners: Array, signal: Activity) -> Matches:
        """Find the segments that reach `matching_threshold`, counting unconnected synapses too."""
        threshold = self.config.matching_threshold
        return match_segments(segments, owners, signal, threshold, potential=True)

    def _select_segments(
        self, cells: Array, active: Matches, matches: Matches
    ) -> tuple[Array, Array]:
        """Return the segments of `cells` that learn, and the cells that need a new segment."""
        segments = np.empty(len(active.segments) + len(cells), cells.dtype)
        unmatched_cells = np.empty_like(cells)
        best_matches = np.zeros((len(self.basal_counts), 2), cells.dtype)
        count, unmatched_count = _select_learning_segments(
            cells, active.segments, *matches[1:], best_matches, segments, unmatched_cells
        )
        return segments[:count], unmatched_cells[:unmatched_count]


@kernel
def _depends_on_feedback(
    starts: Array,
    segments: Array,
    overlaps: Array,
    owners: Array,
    threshold: int,
    depth: int,
    minicolumn_count: int,
) -> bool:
    """Return whether a basal match is below `threshold`, or two share a minicolumn."""
    last_episodes = np.full(minicolumn_count, -1)
    for episode in range(len(starts) - 1):
        for i in range(starts[episode], starts[episode + 1]):
            minicolumn = owners[segments[i]] // depth
            if overlaps[i] < threshold or last_episodes[minicolumn] == episode:
                return True
            last_episodes[minicolumn] = episode
    return False


@kernel(allocates=False)
def _select_learning_segments(
    cells: Array,
    active_segments: Array,
    matching_segments: Array,
    overlaps: Array,
    owners: Array,
    best_matches: Array,
    segments: Array,
    unmatched_cells: Array,
) -> tuple[int, int]:
    """Select each cell's active segments, or else its best match.

    Args:
        cells: The cells that learn.
        active_segments: The segments that reach the threshold.
        matching_segments: The segments that may learn in their absence.
        overlaps: The overlap of each of `matching_segments`.
        owners: The cell of every segment.
        best_matches: Zeros (width, 2), for each cell's segment and the overlap that would beat it.
        segments: Receives the selected segments.
        unmatched_cells: Receives the cells without one.

    Returns:
        The number of entries written to `segments`, and to `unmatched_cells`.
    """
    min_overlaps, best_segments = best_matches[:, 0], best_matches[:, 1]
    count = unmatched_count = 0
    for cell in cells:
        min_overlaps[cell] = _NO_MATCH
    for segment in active_segments:
        if min_overlaps[owners[segment]]:
            min_overlaps[owners[segment]], segments[count] = _HAS_ACTIVE_SEGMENT, segment
            count += 1
    for i in range(len(matching_segments)):
        owner = owners[matching_segments[i]]
        if 0 < min_overlaps[owner] <= overlaps[i]:
            min_overlaps[owner], best_segments[owner] = overlaps[i] + 1, matching_segments[i]
    for cell in cells:
        if min_overlaps[cell] == _NO_MATCH:
            unmatched_cells[unmatched_count] = cell
            unmatched_count += 1
        elif min_overlaps[cell] != _HAS_ACTIVE_SEGMENT:
            segments[count] = best_segments[cell]
            count += 1
    return count, unmatched_count
