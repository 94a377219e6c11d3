"""Random sparse codes for integer labels."""

import functools

import numpy as np

from laminae import Activity, Array, Seed, UserError, draw_uniform_at, kernel, splitmix64

MAX_CODE_SIZE = 4096
_INT64 = np.dtype(np.int64)


class Codebook:
    """A fixed random code for every label, which is computed on demand.

    Args:
        size: The number of active cells in a code.
        width: The number of cells.
        seed: Determines all codes.
    """

    def __init__(self, size: int, width: int, seed: Seed) -> None:
        self.size, self.width, self._key = size, width, seed.key

    def __call__(self, labels: Array, second_labels: Array | None = None) -> Activity:
        """Return the code of each int64 label, or of each pair of labels, as one episode."""
        first = np.asarray(labels, _INT64).tobytes()
        second = first if second_labels is None else np.asarray(second_labels, _INT64).tobytes()
        return _get_codes(self._key, self.size, self.width, first, second)


# A touch lasts several steps, objects share points, and the jobs of a sweep repeat their touches.
@functools.lru_cache(maxsize=256)
def _get_codes(key: int, size: int, width: int, labels: bytes, second_labels: bytes) -> Activity:
    """Return the codes of the label pairs, which are given as the bytes of two int64 arrays."""
    first, second = np.frombuffer(labels, np.int64), np.frombuffer(second_labels, np.int64)
    codes = np.empty((len(first), size), np.int32)
    _draw_codes(np.uint64(key), first, second, width, codes)
    codes.sort()
    return Activity(width, np.arange(0, codes.size + 1, size, dtype=np.int32), codes.ravel())


def validate_code_size(size_name: str, size: int, width_name: str, width: int) -> None:
    """Raise `UserError`, naming both fields, if a code of `size` cells exceeds `width`."""
    if size > width:
        raise UserError(f"a code of {size_name}={size} does not fit in {width_name}={width}")


def validate_distinct_codes(size_name: str, size: int, width_name: str, width: int) -> None:
    """Raise `UserError`, naming both fields, unless codes of `size` in `width` cells can differ."""
    validate_code_size(size_name, size, width_name, width)
    if size == width:
        raise UserError(
            f"all codes are identical with {size_name}={size} and {width_name}={width}, so nothing "
            f"can be recognized. Lower {size_name}"
        )


@kernel(allocates=False)
def _draw_codes(
    key: np.uint64, labels: Array, second_labels: Array, width: int, codes: Array
) -> None:
    """Fill each row of `codes` by Floyd's sampling without replacement."""
    size = codes.shape[1]
    for row in range(len(labels)):
        stream = splitmix64(splitmix64(key, labels[row]), second_labels[row])
        for n in range(size):
            max_cell = width - size + n
            cell = np.int32(draw_uniform_at(stream, n) * (max_cell + 1))
            is_duplicate = False
            for i in range(n):
                is_duplicate |= codes[row, i] == cell
            codes[row, n] = max_cell if is_duplicate else cell
