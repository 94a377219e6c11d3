"""Overlap counting that reads every synapse once for each block of 64 episodes.

This is faster than `overlap_indexed` when many sources are active. The counts are bit-sliced:
bit e of ``planes[block, p, segment]`` is binary digit p of the count in episode ``64 * block + e``.
One logical operation on a word thus serves 64 episodes.
"""

import numpy as np

from laminae._jit.kernel import Array, kernel
from laminae._sparse.activity import Activity
from laminae._sparse.ragged import LENGTH, START
from laminae._sparse.source_index import BLOCK_SIZE

_GROUP_SIZE = 8  # synapses that are added in one iteration
_REGISTER_DIGITS = 7


class ScanTable:
    """The sources of the synapses that count, segment by segment.

    Args:
        rows: The ragged rows of `synapses`, one for each segment.
        synapses: Records with a source and a permanence.
        min_permanence: The exclusive lower bound of the permanences that count.
        width: The number of sources.
    """

    def __init__(self, rows: Array, synapses: Array, min_permanence: float, width: int) -> None:
        lengths = rows[:-1, LENGTH]
        self._digit_count = max(_REGISTER_DIGITS, int(lengths.max(initial=0)).bit_length())
        # Each segment is padded to whole groups with the source `width`, which is never active.
        shape = int((-(-lengths.astype(np.int64) // _GROUP_SIZE)).sum()), _GROUP_SIZE
        self._sources = np.full(shape, width, np.uint16 if width < 2**16 else np.uint32)
        self._starts = np.zeros(len(rows), np.uint32)
        _copy_sources(rows, synapses, np.float32(min_permanence), self._starts, self._sources)
        # The input and the result of the last `add_votes`: activity often settles within a touch.
        self._last_votes: tuple[tuple[int, bytes], Array] | None = None

    def count_overlaps(self, active: Activity, segment_count: int) -> Array:
        """Return the overlaps of `segment_count` segments: uint16 (episodes, segments)."""
        overlaps = np.zeros((len(active), segment_count), np.uint16)
        _add_planes(self._count_planes(active, segment_count), overlaps)
        return overlaps

    def add_votes(self, active: Activity, threshold: int, votes: Array) -> None:
        """Add 1 to `votes`, uint8 (episodes, segments), where an overlap reaches `threshold`."""
        if threshold >> self._digit_count:
            return
        key, last_votes = (threshold, active._get_episode_bits().tobytes()), self._last_votes
        if last_votes is None or last_votes[0] != key:
            last_votes = self._last_votes = (
                key,
                self._compare_overlaps(active, threshold, votes.shape[1]),
            )
        _add_planes(last_votes[1], votes)

    def _compare_overlaps(self, active: Activity, threshold: int, segment_count: int) -> Array:
        """Return whether each overlap reaches `threshold`: one plane (blocks, 1, segments)."""
        planes = self._count_planes(active, segment_count)
        is_reached = np.full_like(planes[:, :1], 2**64 - 1)
        for digit in range(self._digit_count):  # from the lowest, so that a higher one overrides
            combine = np.bitwise_and if threshold >> digit & 1 else np.bitwise_or
            combine(is_reached, planes[:, digit : digit + 1], out=is_reached)
        return is_reached

    def _count_planes(self, active: Activity, segment_count: int) -> Array:
        """Return the bit-sliced overlaps: uint64 (blocks, digits, segments)."""
        source_bits = active._get_episode_bits()
        planes = np.zeros((len(source_bits), self._digit_count, segment_count), np.uint64)
        for bits, block_planes in zip(source_bits, planes, strict=True):
            _count_block(self._starts, self._sources, bits, block_planes)
        return planes


@kernel(allocates=False)
def _copy_sources(
    rows: Array, synapses: Array, min_permanence: np.float32, starts: Array, sources: Array
) -> None:
    """Copy the sources of the synapses above `min_permanence`, and write each segment's start."""
    size = 0
    for segment in range(len(rows) - 1):
        for i in range(rows[segment, START], rows[segment, START] + rows[segment, LENGTH]):
            if synapses[i].permanence > min_permanence:
                sources[size // _GROUP_SIZE, size % _GROUP_SIZE] = synapses[i].source
                size += 1
        size += -size % _GROUP_SIZE
        starts[segment + 1] = size // _GROUP_SIZE


@kernel(no_cpython_wrapper=True, forceinline=True)
def _add_three(a: np.uint64, b: np.uint64, c: np.uint64) -> tuple[np.uint64, np.uint64]:
    """Add three one-digit numbers at each bit position. Return the carries and the sums."""
    return (a & b) | ((a ^ b) & c), a ^ b ^ c


@kernel(allocates=False)
def _count_block(starts: Array, sources: Array, bits: Array, planes: Array) -> None:
    """Sum the words `bits` of each segment's sources into zeroed `planes` (digits, segments)."""
    for segment in range(planes.shape[1]):
        d0 = d1 = d2 = d3 = d4 = d5 = d6 = np.uint64(0)  # the lowest digits, in registers
        for group in range(starts[segment], starts[segment + 1]):
            twos_a, d0 = _add_three(d0, bits[sources[group, 0]], bits[sources[group, 1]])
            twos_b, d0 = _add_three(d0, bits[sources[group, 2]], bits[sources[group, 3]])
            fours_a, d1 = _add_three(d1, twos_a, twos_b)
            twos_a, d0 = _add_three(d0, bits[sources[group, 4]], bits[sources[group, 5]])
            twos_b, d0 = _add_three(d0, bits[sources[group, 6]], bits[sources[group, 7]])
            fours_b, d1 = _add_three(d1, twos_a, twos_b)
            carry, d2 = _add_three(d2, fours_a, fours_b)
            carry, d3 = d3 & carry, d3 ^ carry
            carry, d4 = d4 & carry, d4 ^ carry
            carry, d5 = d5 & carry, d5 ^ carry
            carry, d6 = d6 & carry, d6 ^ carry
            digit = _REGISTER_DIGITS
            while carry:
                word = planes[digit, segment]
                carry, planes[digit, segment], digit = word & carry, word ^ carry, digit + 1
        for digit, word in enumerate((d0, d1, d2, d3, d4, d5, d6)):
            planes[digit, segment] = word


@kernel
def _add_planes(planes: Array, out: Array) -> None:
    """Add the numbers in `planes` to `out`, an integer array (episodes, segments)."""
    episode_count, segment_count = out.shape
    octets = np.empty(segment_count, np.uint8)  # of 8 episodes, so that the last loop vectorizes
    for first_episode in range(0, episode_count, 8):
        block, shift = first_episode // BLOCK_SIZE, np.uint64(first_episode % BLOCK_SIZE)
        for digit in range(planes.shape[1]):
            plane, weight = planes[block, digit], out.dtype.type(1 << digit)
            for segment in range(segment_count):
                octets[segment] = plane[segment] >> shift
            for offset in range(min(8, episode_count - first_episode)):
                row, mask = out[first_episode + offset], np.uint8(1 << offset)
                for segment in range(segment_count):
                    is_set = np.uint8(octets[segment] & mask) == mask  # the cast keeps lanes narrow
                    row[segment] = row[segment] + weight if is_set else row[segment]
