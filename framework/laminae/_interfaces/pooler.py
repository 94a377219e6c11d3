"""The `Pooler` interface: from feedforward input to supported cells."""

from abc import ABC, abstractmethod
from typing import overload

from laminae._components.component import Component
from laminae._components.config import Config
from laminae._components.context import Context
from laminae._components.errors import UserError
from laminae._components.integers import validate_integer
from laminae._interfaces.sparse import collect_output, validate_output
from laminae._sparse.activity import Activity, IndexLike, Indices, to_activity
from laminae._sparse.synapse_config import SynapseConfig


class Pooler[C: Config](Component[C], ABC):
    """Determines which of a column's cells have feedforward support.

    Write `adapt`, and either `support` for one episode or `support_batch`. Set `learned`. Callers
    use `learn` and `infer`, which accept indices in any form and validate the output.

    Contract: the output is indices below `cell_count`, inputs are left unchanged, empty input is
    valid, and only `adapt` changes what is learned.

    Attributes:
        input_width: The number of input bits.
        input_size: The number of active bits in a learned input. By default, `input_width`.
        cell_count: The number of cells in the column.

    Raises:
        UserError: A size is invalid, or a `SynapseConfig` has a threshold above `input_size`.
    """

    kind = "pooler"

    def __init__(
        self,
        config: C | None = None,
        context: Context | None = None,
        *,
        input_width: int = 8192,
        input_size: int | None = None,
        cell_count: int = 4096,
    ) -> None:
        self.input_width = validate_integer("input_width", input_width, 1)
        self.cell_count = validate_integer("cell_count", cell_count, 1)
        if input_size is None:
            input_size = self.input_width
        self.input_size = validate_integer("input_size", input_size, 1, self.input_width)
        super().__init__(config, context)

    def _prepare(self) -> None:
        """Raise `UserError` if no input can reach the config's threshold."""
        if isinstance(self.config, SynapseConfig) and self.config.threshold > self.input_size:
            raise UserError(
                f"{self.key}.threshold={self.config.threshold} can never be reached by an input of "
                f"{self.input_size} bits. Lower the threshold or enlarge the encoder's code."
            )

    @abstractmethod
    def adapt(self, cells: Activity, inputs: Activity, candidates: Activity) -> None:
        """Take one learning step. Each batch has one episode, so ``cells[0]`` gives the indices.

        Args:
            cells: The cells that `inputs` should come to support.
            inputs: The active input bits.
            candidates: The input bits from which new synapses may grow.
        """

    def support(self, inputs: Indices) -> IndexLike:
        """Compute the supported cells in one episode.

        Args:
            inputs: The indices of the active input bits, ascending.

        Returns:
            The indices of the supported cells, each below `cell_count`.

        Raises:
            UserError: The pooler overrides only `support_batch`.
            ContractError: It overrides neither method.
        """
        if type(self).support_batch is not Pooler.support_batch:
            raise UserError(f"{self.label} defines support_batch, not support. Call infer.")
        raise self.create_contract_error(
            "a pooler writes support or support_batch", "It has neither."
        )

    def support_batch(self, inputs: Activity) -> Activity:
        """Compute the supported cells in every episode. By default, call `support` for each.

        Args:
            inputs: The active input bits of each episode, of width `input_width`.

        Returns:
            The supported cells of each episode, of width `cell_count`.

        Raises:
            ContractError: The output of `support` is not indices below `cell_count`.
        """
        return collect_output(self, "support", map(self.support, inputs), self.cell_count)

    def learn(
        self,
        cells: Activity | IndexLike,
        inputs: Activity | IndexLike,
        candidates: Activity | IndexLike | None = None,
    ) -> None:
        """Take one learning step, in one episode.

        Args:
            cells: The cells that `inputs` should come to support.
            inputs: The active input bits.
            candidates: The input bits from which new synapses may grow. By default, `inputs`.

        Raises:
            UserError: An argument is not one episode of valid indices.
        """
        if candidates is None or candidates is inputs:
            inputs = candidates = to_activity(inputs, self.input_width, "inputs", 1)
        else:
            inputs = to_activity(inputs, self.input_width, "inputs", 1)
            candidates = to_activity(candidates, self.input_width, "candidates", 1)
        self.adapt(to_activity(cells, self.cell_count, "cells", 1), inputs, candidates)

    @overload
    def infer(self, inputs: Activity) -> Activity: ...
    @overload
    def infer(self, inputs: IndexLike) -> Indices: ...
    def infer(self, inputs: Activity | IndexLike) -> Activity | Indices:
        """Compute the supported cells.

        Args:
            inputs: The active input bits, as a batch or as the indices of one episode.

        Returns:
            A batch if `inputs` is a batch, and otherwise indices.

        Raises:
            UserError: `inputs` has another width, or invalid indices.
            ContractError: The pooler's output is invalid.
        """
        batch = to_activity(inputs, self.input_width, "inputs")
        supported = self.support_batch(batch)
        validate_output(self, "support_batch", supported, batch.episodes, self.cell_count)
        return supported if batch is inputs else supported[0]
