"""Overlaps of a batch with a fixed set of codes."""

from typing import Self

import numpy as np

from laminae._components.errors import UserError
from laminae._jit.kernel import Array
from laminae._sparse.activity import Activity, IndexLike, to_activity
from laminae._sparse.ragged import create_packed_rows
from laminae._sparse.source_index import SourceIndex
from laminae._sparse.synapse_config import MAX_OVERLAP
from laminae._sparse.synapses import get_synapse_dtype
lazy from laminae._sparse import overlap_indexed


class OverlapCounter:
    """The callable that `Activity.create_overlap_counter` returns. Each code is one segment."""

    def __init__(self, codes: Activity) -> None:
        self._max_code_size = int(codes.counts.max(initial=0))
        if self._max_code_size > MAX_OVERLAP:
            raise UserError(
                f"A code has {self._max_code_size} cells; expected at most {MAX_OVERLAP}."
            )
        self._code_count, self._width = len(codes), codes.width
        synapses = np.ones(len(codes.indices), get_synapse_dtype(codes.width))
        synapses["source"] = codes.indices
        rows, cohorts = create_packed_rows(codes.counts), np.zeros(len(codes), np.uint32)
        self._index = SourceIndex(rows, synapses, cohorts, 0.0, codes.width)

    def __call__(self, active: Activity | IndexLike) -> Array:
        """Return the number of active cells of each code: int32 (episodes, codes)."""
        active = to_activity(active, self._width, "active")
        out = np.zeros((len(active), self._code_count), np.int32)
        overlap_indexed.count_overlaps(self._index, active, self._max_code_size, out)
        return out

    def __deepcopy__(self, memo: object) -> Self:
        return self  # immutable
