"""Sparse binary signals: the active indices of one episode, and of a batch of episodes."""

import functools
import itertools
import operator
import reprlib
from collections.abc import Callable, Iterable, Iterator
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from laminae._components.errors import UserError
from laminae._components.integers import to_array, validate_integer
from laminae._jit.kernel import Array, kernel
lazy from laminae._sparse.overlap_counter import OverlapCounter

type Indices = NDArray[np.int32]
"""The active indices of one episode: ascending, distinct and in range."""

type IndexLike = Iterable[int] | Array
"""Active indices as a set, list or array, in any order, repeated or not."""

_IN_FIRST, _IN_SECOND, _IN_BOTH = 1, 2, 3
_UINT8, _INT32, _INT64 = np.dtype(np.uint8), np.dtype(np.int32), np.dtype(np.int64)
_HASH_SAMPLE_SIZE = 64


class Activity:
    """The active cells in each episode of a batch, in compressed sparse row form. Immutable.

    ``activity[e]`` is ``indices[starts[e]:starts[e + 1]]``, ascending and distinct. The
    constructor checks this and copies the arrays, so a kernel may rely on any `Activity`.
    ``a | b`` and ``a & b`` are the union and the intersection in each episode.

    Attributes:
        width: The number of cells.
        starts: The offset of each episode in `indices`: read-only int32 (episodes + 1,).
        indices: The active cells of all episodes: read-only int32 (active cells,).
        episodes: The number of episodes.

    Raises:
        UserError: The arguments do not have this form. `Activity.of` accepts more forms.
    """

    __slots__ = ("_episode_bits", "_hash", "episodes", "indices", "starts", "width")
    width: int
    starts: Array
    indices: Array
    episodes: int
    _episode_bits: Array  # like `_hash`, computed on first use
    _hash: int

    def __new__(cls, width: int, starts: Array, indices: Array) -> Self:
        """Validate and copy the arguments."""
        width = validate_integer("width", width, 0)
        starts, indices = _copy_int32("starts", starts), _copy_int32("indices", indices)
        if not _is_well_formed(width, starts, indices):
            raise UserError(
                f"starts={reprlib.repr(starts.tolist())} and "
                f"indices={reprlib.repr(indices.tolist())} are invalid; expected starts to ascend "
                f"from 0 to {len(indices)}, and each episode's indices within 0 to {width - 1}."
            )
        return cls._create_unchecked(width, starts, indices)

    @classmethod
    def _create_unchecked(cls, width: int, starts: Array, indices: Array) -> Self:
        """Take ownership of arrays that are known to be well formed."""
        # write=False is positional, to avoid parsing a keyword in this hot path.
        starts.setflags(False)  # type: ignore[call-arg]
        indices.setflags(False)  # type: ignore[call-arg]
        activity = object.__new__(cls)
        _set_width(activity, width)
        _set_starts(activity, starts)
        _set_indices(activity, indices)
        _set_episodes(activity, len(starts) - 1)
        return activity

    @classmethod
    def of(cls, episodes: Iterable[IndexLike], width: int) -> Self:
        """Create a batch from the active indices of each episode.

        Args:
            episodes: For each episode, integers in any order, repeated or not.
            width: The number of cells.

        Returns:
            A batch whose rows are sorted and have no duplicates.

        Raises:
            UserError: An episode is a mask, or is not a collection of indices below `width`.
        """
        width = validate_integer("width", width, 0)
        if not isinstance(episodes, Iterable):
            raise UserError(f"episodes={episodes!r} is invalid; expected a list of index lists.")
        rows = [to_indices(active, width, "episodes[i]") for active in episodes]
        starts = np.array([0, *itertools.accumulate(map(len, rows))], np.int32)
        return cls._create_unchecked(width, starts, np.concatenate([np.empty(0, np.int32), *rows]))

    @classmethod
    def silent(cls, episodes: int, width: int) -> Self:
        """Return a batch in which no cell is active.

        Args:
            episodes: The number of episodes.
            width: The number of cells.

        Raises:
            UserError: `episodes` or `width` is not an integer of at least 0.
        """
        starts = np.zeros(validate_integer("episodes", episodes, 0) + 1, np.int32)
        width = validate_integer("width", width, 0)
        return cls._create_unchecked(width, starts, np.empty(0, np.int32))

    @classmethod
    def stack(cls, batches: Iterable[Activity]) -> Self:
        """Concatenate the episodes of `batches`.

        Args:
            batches: One or more batches of the same width.

        Returns:
            One batch with all their episodes, in order.

        Raises:
            UserError: There is no batch, or the batches differ in width.
        """
        batches = list(batches)
        is_valid = all(isinstance(batch, Activity) for batch in batches)
        if not is_valid or len({batch.width for batch in batches}) != 1:
            raise UserError(
                f"batches={reprlib.repr(batches)} is invalid; expected at least one Activity, and "
                "all of the same width."
            )
        starts = np.cumsum(np.concatenate([[0], *(b.counts for b in batches)]), dtype=np.int32)
        indices = np.concatenate([batch.indices for batch in batches])
        return cls._create_unchecked(batches[0].width, starts, indices)

    @classmethod
    def from_dense(cls, mask: ArrayLike) -> Self:
        """Create a batch from the nonzero entries of a matrix.

        Args:
            mask: Booleans or whole numbers (episodes, width): dense, sparse or a data frame.

        Returns:
            A batch with an episode for each row of `mask`.

        Raises:
            UserError: `mask` is not a matrix, or has a fractional or missing value.
        """
        mask = to_array("mask", mask)
        if mask.ndim != 2 or mask.dtype.kind not in "biuf":
            raise UserError(
                f"mask has dtype {mask.dtype} and shape {mask.shape}; expected booleans or "
                "numbers of shape (episodes, width)."
            )
        if mask.dtype.kind == "f" and (fractions := mask[mask != np.floor(mask)]).size:
            raise UserError(f"mask has the value {fractions[0]}; expected whole numbers.")
        episodes, width = mask.shape
        flat_indices = np.flatnonzero(mask)
        offsets = np.arange(episodes + 1) * width
        starts = np.searchsorted(flat_indices, offsets).astype(np.int32)
        flat_indices -= offsets[:-1].repeat(starts[1:] - starts[:-1])
        return cls._create_unchecked(width, starts, flat_indices.astype(np.int32))

    def to_dense(self) -> NDArray[np.bool]:
        """Return a boolean mask of shape (episodes, width)."""
        mask = np.zeros((len(self), self.width), np.bool)
        mask.ravel()[(np.arange(len(self)) * self.width).repeat(self.counts) + self.indices] = True
        return mask

    @property
    def counts(self) -> Array:
        """The number of active cells in each episode: int32 (episodes,)."""
        return np.subtract(self.starts[1:], self.starts[:-1])

    def where(self, keep: ArrayLike) -> Self:
        """Return a new batch without the entries at which `keep` is false.

        Args:
            keep: One boolean for each entry of `indices`.

        Raises:
            UserError: `keep` is not a mask of that shape.
        """
        keep, size = _to_mask("keep", keep), len(self.indices)
        if keep.ndim != 1 or len(keep) != size:
            raise UserError(f"keep has shape {keep.shape}; expected {(size,)}.")
        starts, indices = np.empty(self.episodes + 1, _INT32), np.empty(size, _INT32)
        count = _filter_rows(self.starts, self.indices, keep, starts, indices)
        # Never `self`: in a `Sensation`, identical batches differ in meaning from equal ones.
        return self._create_unchecked(self.width, starts, indices[:count])

    def merge(self, other: Activity) -> tuple[Self, Array]:
        """Compute the union with `other` in each episode.

        Args:
            other: A batch with the same width and number of episodes.

        Returns:
            The union, and the origin of each entry of its `indices` as uint8: 1 for this batch
            alone, 2 for `other` alone, and 3 for both.

        Raises:
            UserError: `other` differs in width or in the number of episodes.
        """
        is_activity = isinstance(other, Activity)
        if not is_activity or self.episodes != other.episodes or self.width != other.width:
            raise UserError(f"other={other!r} is invalid; expected the shape of {self!r}.")
        starts, capacity = (
            np.empty(self.episodes + 1, _INT32),
            len(self.indices) + len(other.indices),
        )
        indices, origins = np.empty(capacity, _INT32), np.empty(capacity, _UINT8)
        count = _merge_rows(
            self.starts, self.indices, other.starts, other.indices, starts, indices, origins
        )
        return self._create_unchecked(self.width, starts, indices[:count]), origins[:count]

    def compute_unions(self, selection: ArrayLike) -> Self:
        """Compute unions of this batch's episodes.

        Args:
            selection: Booleans (unions, episodes). Each row selects the episodes of one union.

        Returns:
            A batch with one episode for each row of `selection`.

        Raises:
            UserError: `selection` is not a mask of that shape.
        """
        selection = _to_mask("selection", selection)
        if selection.shape[1:] != (len(self),):
            raise UserError(f"selection has shape {selection.shape}; expected (n, {len(self)}).")
        return self.from_dense(
            _compute_union_mask(self.starts, self.indices, selection, self.width)
        )

    def create_overlap_counter(self) -> Callable[[Activity], Array]:
        """Index this batch as a fixed set of codes, one in each episode.

        Returns:
            A function from a batch of the same width to the number of active cells of each code:
            int32 (episodes, codes).

        Raises:
            UserError: A code has more than 65,535 cells.
        """
        return OverlapCounter(self)

    def _get_episode_bits(self) -> Array:
        """Return a word for each cell and block of 64 episodes, with a bit for each episode.

        Returns:
            uint64 (blocks, width + 1). The last column is 0.
        """
        if not hasattr(self, "_episode_bits"):
            bits = np.zeros((-(-self.episodes // 64), self.width + 1), np.uint64)
            _set_episode_bits(self.starts, self.indices, bits)
            object.__setattr__(self, "_episode_bits", bits)
        return self._episode_bits

    def __or__(self, other: Activity) -> Self:
        return self.merge(other)[0]

    def __and__(self, other: Activity) -> Self:
        union, origins = self.merge(other)
        return union.where(origins == _IN_BOTH)

    def __len__(self) -> int:
        return self.episodes

    def __getitem__(self, episode: int) -> Indices:
        episode = range(self.episodes)[operator.index(episode)]
        return self.indices[self.starts.item(episode) : self.starts.item(episode + 1)]

    def __iter__(self) -> Iterator[Indices]:
        return map(self.__getitem__, range(len(self)))

    def __eq__(self, other: object) -> bool:
        return (
            isinstance(other, Activity)
            and self.width == other.width
            and self.indices.tobytes() == other.indices.tobytes()
            and (
                self.episodes == other.episodes == 1
                or self.starts.tobytes() == other.starts.tobytes()
            )
        )

    def __hash__(self) -> int:
        try:
            return self._hash
        except AttributeError:
            sample = self.indices[:: 1 + len(self.indices) // _HASH_SAMPLE_SIZE]
            object.__setattr__(self, "_hash", hash((self.starts.tobytes(), sample.tobytes())))
            return self._hash

    def __setattr__(self, name: str, value: object) -> None:
        raise AttributeError(f"Cannot set {name}: an Activity is immutable.")

    def __delattr__(self, name: str) -> None:
        raise AttributeError(f"Cannot delete {name}: an Activity is immutable.")

    def __reduce__(self) -> tuple[Any, ...]:
        # Unpickled arrays are writable, so they pass through the method that freezes them.
        return self._create_unchecked, (self.width, self.starts, self.indices)

    def __deepcopy__(self, memo: object) -> Self:
        return self

    def __repr__(self) -> str:
        return f"Activity({len(self)} episodes, width {self.width}, {len(self.indices)} active)"


# The slot descriptors bypass `Activity.__setattr__` without a lookup by name.
_set_episodes, _set_indices, _set_starts, _set_width = (
    vars(Activity)[name].__set__ for name in ("episodes", "indices", "starts", "width")
)


def to_indices(active: IndexLike, width: int, name: str) -> Indices:
    """Sort the active indices of one episode, and remove duplicates.

    Args:
        active: A flat collection of integers.
        width: The number of cells.
        name: The parameter's name, for the error message.

    Returns:
        A new int32 array.

    Raises:
        UserError: `active` is a mask, or is not a flat collection of indices below `width`.
    """
    values = to_array(name, active)
    if values.ndim != 1 or (values.dtype.kind not in "iu" and values.size):
        raise UserError(
            f"{name} has dtype {values.dtype} and shape {values.shape}; expected a flat collection "
            "of integer indices. For a mask, use np.flatnonzero or Activity.from_dense."
        )
    sorted_values = values.astype(_INT64, copy=type(active) is not list)
    indices = np.empty(len(values), _INT32)
    sorted_values.sort()
    count = _copy_distinct(sorted_values, width, indices)
    if count < 0:
        invalid_index = values[(values < 0) | (values >= width)][0]
        raise UserError(f"{name} has the index {invalid_index}; expected 0 to {width - 1}.")
    if count < len(values) == width and sorted_values[-1] <= 1:
        raise UserError(
            f"{name} is a mask of {width} zeros and ones; expected indices. Use np.flatnonzero or "
            "Activity.from_dense."
        )
    return indices if count == len(indices) else indices[:count]


def to_activity(
    active: Activity | IndexLike, width: int, name: str = "signal", episodes: int | None = None
) -> Activity:
    """Return a batch unchanged, or convert the indices of one episode to a batch of one.

    Args:
        active: A batch, or a flat collection of integers.
        width: The required number of cells.
        name: The parameter's name, for the error message.
        episodes: The required number of episodes, if any.

    Raises:
        UserError: `active` has another width or number of episodes, or has invalid indices.
    """
    if not isinstance(active, Activity):
        indices = to_indices(active, width, name)
        active = Activity._create_unchecked(width, _get_single_starts(len(indices)), indices)
    if active.width != width:
        raise UserError(f"{name} is {active!r}; expected width {width}.")
    if episodes is not None and active.episodes != episodes:
        raise UserError(f"{name} is {active!r}; expected {episodes} episodes.")
    return active


@functools.lru_cache(1024)
def _get_single_starts(count: int) -> Array:
    """Return the `starts` of one episode with `count` indices, which activities may share."""
    return np.array((0, count), _INT32)


def _copy_int32(name: str, values: Array) -> Array:
    """Copy `values`, or raise `UserError`, naming `name`, unless they are an int32 vector."""
    values = to_array(name, values)
    if values.dtype != _INT32 or values.ndim != 1:
        raise UserError(
            f"{name} has dtype {values.dtype} and shape {values.shape}; expected a flat int32 "
            "array. Activity.of accepts other forms."
        )
    return values.copy()


def _to_mask(name: str, values: ArrayLike) -> NDArray[np.bool]:
    """Convert zeros and ones to booleans. Any other value raises `UserError`, naming `name`."""
    mask = values if type(values) is np.ndarray else to_array(name, values)
    if mask.dtype.kind == "b":
        return mask
    if not np.isin(mask, (0, 1)).all():
        raise UserError(f"{name}={reprlib.repr(mask.tolist())} is invalid; expected booleans.")
    return mask.astype(np.bool)


# Kernels cast indices to uint32, which removes Numba's handling of negative indices.


@kernel(allocates=False)
def _copy_distinct(sorted_values: Array, width: int, out: Array) -> int:
    """Copy the distinct values to `out`. Return their number, or -1 if one is out of range."""
    if len(sorted_values) and not (sorted_values[0] >= 0 and sorted_values[-1] < width):
        return -1
    count = 0
    for i in range(len(sorted_values)):
        out[np.uint32(count)] = sorted_values[i]
        count += i == 0 or sorted_values[i] != sorted_values[i - 1]
    return count


@kernel(allocates=False)
def _is_well_formed(width: int, starts: Array, indices: Array) -> bool:
    """Return whether the arguments have the form that `Activity` requires."""
    if len(starts) == 0 or starts[0] != 0 or starts[-1] != len(indices):
        return False
    for episode in range(len(starts) - 1):
        if not starts[episode] <= starts[episode + 1] <= len(indices):
            return False
        previous_index = -1
        for i in range(starts[episode], starts[episode + 1]):
            if not previous_index < indices[i] < width:
                return False
            previous_index = indices[i]
    return True


@kernel(allocates=False)
def _filter_rows(
    starts: Array, indices: Array, keep: Array, out_starts: Array, out_indices: Array
) -> int:
    """Write the entries at which `keep` is true, and return their number."""
    out_starts[0] = count = 0
    for episode in range(len(starts) - 1):
        for i in range(np.uint32(starts[episode]), np.uint32(starts[episode + 1])):
            out_indices[np.uint32(count)] = indices[i]
            count += keep[i] != 0
        out_starts[episode + 1] = count
    return count


@kernel(allocates=False)
def _merge_rows(
    a_starts: Array,
    a: Array,
    b_starts: Array,
    b: Array,
    starts: Array,
    union: Array,
    origins: Array,
) -> int:
    """Write the union of the batches `a` and `b`, and return its number of entries."""
    starts[0] = i = j = count = 0
    for episode in range(1, len(starts)):
        a_end, b_end = a_starts[episode], b_starts[episode]
        while i < a_end and j < b_end:
            left, right = a[np.uint32(i)], b[np.uint32(j)]
            union[np.uint32(count)] = left if left < right else right
            origins[np.uint32(count)] = _IN_FIRST * (left <= right) + _IN_SECOND * (right <= left)
            i, j, count = i + (left <= right), j + (right <= left), count + 1
        while i < a_end:
            union[np.uint32(count)], origins[np.uint32(count)] = a[np.uint32(i)], _IN_FIRST
            i, count = i + 1, count + 1
        while j < b_end:
            union[np.uint32(count)], origins[np.uint32(count)] = b[np.uint32(j)], _IN_SECOND
            j, count = j + 1, count + 1
        starts[episode] = count
    return count


@kernel(allocates=False)
def _set_episode_bits(starts: Array, indices: Array, bits: Array) -> None:
    """Fill the zeroed `bits` with the result of `Activity._get_episode_bits`."""
    for episode in range(len(starts) - 1):
        block, bit = bits[episode // 64], np.uint64(1) << np.uint64(episode % 64)
        for i in range(np.uint32(starts[episode]), np.uint32(starts[episode + 1])):
            block[np.uint32(indices[i])] |= bit


@kernel
def _compute_union_mask(starts: Array, indices: Array, selection: Array, width: int) -> Array:
    """Return a mask (len(selection), width) of the union that each row of `selection` picks."""
    mask = np.zeros((len(selection), width), np.bool_)
    for row in range(len(selection)):
        for episode in range(len(starts) - 1):
            if selection[row, episode]:
                for i in range(starts[episode], starts[episode + 1]):
                    mask[row, indices[i]] = True
    return mask
