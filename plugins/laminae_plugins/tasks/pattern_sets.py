"""Enumeration and deduplication of binary patterns."""

import numpy as np

from laminae import MISSING_BIT, Array

MAX_ENUMERATED_WIDTH = 12
"""The largest width at which tasks score every possible pattern."""


def enumerate_patterns(width: int) -> Array:
    """Return every pattern of `width` bits: uint8 (2**width, width)."""
    numbers = np.arange(2**width, dtype="<u4").view(np.uint8).reshape(-1, 4)
    return np.unpackbits(numbers, axis=1, count=width, bitorder="little")


def pack_patterns(patterns: Array) -> Array:
    """Return each row of `patterns` as one byte string, for sorting and set operations."""
    packed = np.packbits(patterns, axis=1)
    return packed.view(f"V{packed.shape[1]}").ravel()


def find_distinct_patterns(patterns: Array) -> tuple[Array, Array, Array]:
    """Return the sorted distinct rows, each input row's index among them, and their counts."""
    bits = patterns
    if patterns.max(initial=0) == MISSING_BIT:
        bits = np.hstack([patterns == 1, patterns == MISSING_BIT])
    _, first_indices, inverse_indices, counts = np.unique(
        pack_patterns(bits), return_index=True, return_inverse=True, return_counts=True
    )
    return patterns[first_indices], inverse_indices, counts
