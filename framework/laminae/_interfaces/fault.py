"""The `Fault` interface: corruption of a binary signal."""

from abc import ABC
from typing import overload

import numpy as np

from laminae._components.component import Component
from laminae._components.config import Config
from laminae._components.context import Context
from laminae._components.errors import UserError
from laminae._interfaces.pattern_world import to_patterns
from laminae._interfaces.sparse import collect_output, to_current_batch, validate_output
from laminae._jit.kernel import Array
from laminae._sparse.activity import Activity, IndexLike, Indices

_BITS_PER_BATCH = 2**20


class Fault[C: Config](Component[C], ABC):
    """Corrupts a binary signal, once in each step. A slot of this kind also takes a list.

    Write `corrupt` for one episode, or `corrupt_batch`. Callers use `apply`.

    Contract: the output is indices below `width`, the input is left unchanged, and an episode's
    faults do not depend on the other episodes of its batch.

    Attributes:
        width: The number of bits in the signal.
    """

    kind = "fault"

    def __init__(
        self, config: C | None = None, context: Context | None = None, *, width: int = 4096
    ) -> None:
        self.width = width
        super().__init__(config, context)

    def next_touch(self) -> None:
        """Prepare for a new touch. Called before its first step."""

    def corrupt(self, active: Indices, rng: np.random.Generator) -> IndexLike:
        """Corrupt one step of one episode.

        Args:
            active: The indices of the active bits, ascending. Do not modify them.
            rng: The episode's generator, which must be the only source of randomness.

        Returns:
            The indices of the active bits after the fault, each below `width`.

        Raises:
            UserError: The fault overrides only `corrupt_batch`.
            ContractError: It overrides neither method.
        """
        if type(self).corrupt_batch is not Fault.corrupt_batch:
            raise UserError(f"{self.label} defines corrupt_batch, not corrupt. Call apply.")
        raise self.create_contract_error(
            "a fault defines corrupt or corrupt_batch", "It has neither."
        )

    def corrupt_batch(self, signal: Activity) -> Activity:
        """Corrupt one step of every episode. By default, call `corrupt` for each.

        Args:
            signal: The active bits of each episode.

        Returns:
            The active bits after the fault, with the width and number of episodes of `signal`.

        Raises:
            ContractError: The output of `corrupt` is not indices below `width`.
        """
        rows = (self.corrupt(active, self.generator(i)) for i, active in enumerate(signal))
        return collect_output(self, "corrupt", rows, self.width)

    @overload
    def apply(self, signal: Activity) -> Activity: ...
    @overload
    def apply(self, signal: IndexLike) -> Indices: ...
    def apply(self, signal: Activity | IndexLike) -> Activity | Indices:
        """Corrupt one step.

        Args:
            signal: The active indices of one episode, or an `Activity` with the episodes that
                `reset` started.

        Returns:
            The corrupted signal, in the same form.

        Raises:
            UserError: `signal` has the wrong width or number of episodes.
            ContractError: The fault's output has the wrong width or number of episodes.
        """
        batch = to_current_batch(self, signal, self.width, "signal")
        if (output := self.corrupt_batch(batch)) is not batch:
            validate_output(self, "corrupt_batch", output, batch.episodes, self.width)
        return output if batch is signal else output[0]

    def apply_to_patterns(self, patterns: Array, first_episode: int = 0) -> Array:
        """Corrupt dense patterns, each as an episode of one step.

        Args:
            patterns: Zeros and ones, of shape (patterns, width).
            first_episode: The episode number of the first pattern. The others follow it.

        Returns:
            uint8 (patterns, width).

        Raises:
            UserError: `patterns` is not binary, or has another width.
        """
        patterns = to_patterns(patterns, self.width)
        output, batch_size = np.empty_like(patterns), max(1, _BITS_PER_BATCH // self.width)
        for start in range(0, len(patterns), batch_size):
            batch = Activity.from_dense(patterns[start : start + batch_size])
            self.reset(range(first_episode + start, first_episode + start + len(batch)))
            self.next_touch()
            output[start : start + batch_size] = self.apply(batch).to_dense()
        return output


class FaultChain(Fault[Config]):
    """Applies every item of a list, in order."""

    def setup(self) -> None:
        self.items: list[Fault[Config]] = self.build_items()

    def next_touch(self) -> None:
        for item in self.items:
            item.next_touch()

    def corrupt_batch(self, signal: Activity) -> Activity:
        for item in self.items:
            signal = item.apply(signal)
        return signal


Fault.list_type = FaultChain
