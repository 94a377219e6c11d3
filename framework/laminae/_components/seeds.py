"""Seeds that derive from labels, and random streams that kernels can draw from.

A stream is one uint64 of SplitMix64 state (Steele, Lea & Flood 2014). A batch has one stream for
each episode, so an episode's draws do not depend on the other episodes in the batch.
"""

import hashlib
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from laminae._components.errors import UserError
from laminae._components.integers import to_int64_vector, validate_integer
from laminae._jit.kernel import Array, kernel

_GAMMA = np.uint64(0x9E3779B97F4A7C15)  # the state increment of SplitMix64
_MAX_KEY = 2**64 - 1


@dataclass(frozen=True, slots=True)
class Seed:
    """A source of independent randomness. Equal labels give equal draws, in any process.

    Attributes:
        key: An integer. `generator` and `streams` need one from 0 to 2**64 - 1, as `child` gives.

    Raises:
        UserError: `key` is not an integer.
    """

    key: int

    def __post_init__(self) -> None:
        if isinstance(self.key, bool) or not isinstance(self.key, (int, np.integer)):
            raise UserError(f"A seed with key={self.key!r} is invalid; expected an integer.")

    @classmethod
    def drawn(cls, rng: np.random.Generator) -> Seed:
        """Draw a seed from `rng`, which advances by one step.

        Args:
            rng: The generator to draw from.

        Returns:
            A seed whose key is the generator's next 64 bits.

        Raises:
            UserError: `rng` is not a NumPy generator.
        """
        return cls(int(validate_generator(rng).bit_generator.random_raw()))

    def __deepcopy__(self, memo: object) -> Seed:
        return self

    def child(self, *labels: str | int) -> Seed:
        """Derive the seed of one named use, such as ``seed.child("test", episode)``.

        Args:
            *labels: The path of the use. Labels are compared as text, joined by slashes.

        Returns:
            A seed that is independent of this one, and of those with other paths.
        """
        path = "/".join(map(str, (self.key, *labels)))
        return Seed(int.from_bytes(hashlib.blake2b(path.encode(), digest_size=8).digest()))

    def generator(self) -> np.random.Generator:
        """Return a new NumPy generator. Each call starts the same sequence again."""
        return np.random.default_rng(validate_integer("key", self.key, 0, _MAX_KEY))

    def streams(self, episodes: ArrayLike | Iterable[int] = (0,)) -> Array:
        """Create a random stream for each episode, for `uniform` and `should_select`.

        Args:
            episodes: The episode numbers.

        Returns:
            The state of each stream: uint64 (episodes,).

        Raises:
            UserError: `episodes` is not a flat collection of integers.
        """
        key = np.uint64(validate_integer("key", self.key, 0, _MAX_KEY))
        labels = to_int64_vector("episodes", episodes)
        streams = np.empty(len(labels), np.uint64)
        _derive_streams(key, labels, streams)
        return streams


def validate_generator(rng: object) -> np.random.Generator:
    """Return `rng`, or raise `UserError` if it is not a NumPy generator."""
    if not isinstance(rng, np.random.Generator):
        raise UserError(f"rng={rng!r} is invalid; expected np.random.default_rng(seed).")
    return rng


@kernel(allocates=False)
def splitmix64(key: np.uint64, label: int | np.int64) -> np.uint64:
    """Compute one output of SplitMix64 without keeping state.

    Args:
        key: The initial state of the stream.
        label: The position of the output in the stream, from 0.

    Returns:
        64 random bits.
    """
    bits = np.uint64(key) + _GAMMA * np.uint64(label + 1)
    bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return bits ^ (bits >> np.uint64(31))


@kernel(allocates=False)
def draw_uniform_at(key: np.uint64, label: int | np.int64) -> float:
    """Return ``splitmix64(key, label)`` as a uniform number in [0, 1).

    Args:
        key: The key of a random stream, such as `Seed.key`.
        label: The position in that stream.
    """
    return float(np.int64(splitmix64(key, label) >> np.uint64(11))) * 2.0**-53


@kernel(allocates=False)
def uniform(streams: Array, episode: int | np.int64) -> float:
    """Draw the next number from one stream, and advance that stream.

    Args:
        streams: The result of `Seed.streams`: uint64 (episodes,).
        episode: The index of the stream. As in any kernel, its bounds are not checked.

    Returns:
        A uniform number in [0, 1).
    """
    key = streams[episode]
    streams[episode] = key + _GAMMA
    return draw_uniform_at(key, np.int64(0))  # a literal would compile it again


@kernel(allocates=False)
def should_select(needed_count: int, remaining_count: int, streams: Array, episode: int) -> bool:
    """Take one step of selection sampling, which draws a uniform subset in one pass.

    Args:
        needed_count: The number of items that must still be selected.
        remaining_count: The number of items not yet considered, including the current one.
        streams: The result of `Seed.streams`: uint64 (episodes,).
        episode: The index of the stream to draw from.

    Returns:
        Whether to select the current item.
    """
    # Rounding down changes no result, and keeps the conversion out of a loop's dependency chain.
    return np.int64(uniform(streams, episode) * remaining_count) < needed_count  # type: ignore[return-value]


@kernel(allocates=False)
def _derive_streams(key: np.uint64, episodes: Array, streams: Array) -> None:
    """Write to `streams` the random stream key of each of `episodes`, derived from `key`."""
    for i in range(len(episodes)):
        streams[i] = splitmix64(key, episodes[i])
