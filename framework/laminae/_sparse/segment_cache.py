"""What `Segments` derives from its synapses, and keeps until one appears, connects or is lost."""

from dataclasses import dataclass, field

from laminae._jit.kernel import Array
from laminae._sparse.activity import Activity
from laminae._sparse.overlap_full_scan import ScanTable
from laminae._sparse.source_index import SourceIndex

_MAX_CACHED_MATCH_SIZE = 2**18  # indices in the inputs and results of cached matches
_ENTRY_OVERHEAD = 256  # the Python objects of one result, in the same unit

type _Key = tuple[Activity, int]  # the input and the threshold
type _Matches = dict[_Key, tuple[Activity, Array]]


@dataclass(slots=True)
class SegmentCache:
    """Lookup structures and results, which copies of `Segments` share until one of them learns.

    Attributes:
        index: Built when inference first needs it, and then kept up to date.
        scan_tables: The tables for a full scan, by whether unconnected synapses count.
        connections: The result of `get_connections`.
        matches: Recent results of `match`, without and with `potential`. A touch repeats its input
            for several steps, and jobs that share a training often repeat all inputs.
        match_size: An upper bound on the number of indices in `matches`.
    """

    index: SourceIndex | None = None
    scan_tables: dict[bool, ScanTable] = field(default_factory=dict)
    connections: Activity | None = None
    matches: tuple[_Matches, _Matches] = field(default_factory=lambda: ({}, {}))
    match_size: int = 0

    def clear_results(self, affects_connected: bool, affects_potential: bool) -> None:
        """Drop everything but the index and the matches that a change leaves valid.

        Args:
            affects_connected: Whether the set of connected synapses has changed.
            affects_potential: Whether the set of all synapses has changed.
        """
        self.scan_tables, self.connections = {}, None
        connected, potential = self.matches
        self.matches = (
            {} if affects_connected else connected,
            {} if affects_potential else potential,
        )
        if not any(self.matches):
            self.match_size = 0

    def add_matches(self, potential: bool, key: _Key, result: tuple[Activity, Array]) -> None:
        """Store one result, after dropping all others if they exceed the size limit together."""
        size = len(key[0].starts) + len(key[0].indices) + len(result[1]) + _ENTRY_OVERHEAD
        if self.match_size + size > _MAX_CACHED_MATCH_SIZE:
            self.matches, self.match_size = ({}, {}), 0
        self.matches[potential][key] = result
        self.match_size += size
