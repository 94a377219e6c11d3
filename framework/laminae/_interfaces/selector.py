"""The `Selector` interface: from supported cells and lateral input to active cells."""

from abc import ABC
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple, overload

import numpy as np

from laminae._components.component import Component
from laminae._components.config import Config
from laminae._components.context import Context
from laminae._components.errors import UserError
from laminae._components.integers import to_int64_vector, validate_integer
from laminae._interfaces.sparse import (
    collect_output,
    to_current_batch,
    validate_batch_size,
    validate_output,
)
from laminae._jit.kernel import Array
from laminae._sparse.activity import Activity, IndexLike, Indices, to_activity
from laminae._sparse.segments import Segments
from laminae._sparse.synapse_config import SynapseConfig

_UINT8 = np.dtype(np.uint8)
_DISTAL_SEGMENTS = ("internal", "lateral")
_MAX_LATERAL_INPUTS = 253  # votes are counted in uint8, and 255 must exceed every count


class SelectorConfig(SynapseConfig):
    """The settings of a selector's distal segments. Subclass it to add fields."""


@dataclass(slots=True)
class Step:
    """The input of a selector in one step of one episode.

    Attributes:
        supported: The cells with feedforward support.
        previous: The cells that were active in the last step.
        votes: Each cell's number of active distal segments: int16 (cell_count,).
        lateral: The cells that each other column sent in the last step.
        rng: This episode's generator.
        state: Storage for the selector's own use, which lasts until the next reset.
    """

    supported: Indices
    previous: Indices
    votes: Array
    lateral: Sequence[Indices]
    rng: np.random.Generator
    state: dict[str, Any]


class Choice(NamedTuple):
    """The output of a selector in one step of one episode.

    Attributes:
        active: The active cells.
        sent: The cells that are sent to other columns. None stands for `active`.
    """

    active: IndexLike
    sent: IndexLike | None = None


class Selector[C: Config](Component[C], ABC):
    """Chooses a column's active cells.

    Write `choose`, or `choose_batch` for speed. To learn in another way, override `begin` and
    `adapt`. Callers use `declare`, `learn` and `infer`.

    If the config is a `SelectorConfig`, as it is by default, each cell has a distal segment for
    its own column and one for each lateral input. This class trains them and counts their votes.
    With any other config there are no segments, and all votes are 0.

    Contract: the output is indices below `cell_count`, inputs are left unchanged, empty input is
    valid, and `reset` clears all episode state.

    Attributes:
        cell_count: The number of cells in the column.
        code_size: The number of cells that represent one object.
        lateral_widths: The number of cells in each lateral input.
        active: The currently active cells in each episode.
        sent: The cells that other columns and the `internal` segments receive in the next step.
        touch_step_count: How many steps the current touch lasts, if the caller sets it, or else 1.
        internal: The segments whose sources are the column's own cells, if there are segments.
        lateral: The segments of each lateral input, if there are segments.

    Raises:
        UserError: A size is invalid, or the threshold exceeds `code_size`.
    """

    kind = "selector"
    config_type: ClassVar[type[Config]] = SelectorConfig
    learned: ClassVar[tuple[str, ...]] = _DISTAL_SEGMENTS
    _has_segments: ClassVar[bool] = True

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        base_has_segments = cls._has_segments
        cls._has_segments = issubclass(cls.config_type, SelectorConfig)
        if base_has_segments and not cls._has_segments:
            cls.learned = tuple(name for name in cls.learned if name not in _DISTAL_SEGMENTS)
        elif cls._has_segments and not base_has_segments:
            cls.learned = tuple(dict.fromkeys((*_DISTAL_SEGMENTS, *cls.learned)))

    def __init__(
        self,
        config: C | None = None,
        context: Context | None = None,
        *,
        cell_count: int = 4096,
        code_size: int = 40,
        lateral_widths: Sequence[int] = (),
    ) -> None:
        self.cell_count = validate_integer("cell_count", cell_count, 1)
        self.code_size = validate_integer("code_size", code_size, 1, self.cell_count)
        if not isinstance(lateral_widths, Iterable):
            raise UserError(f"lateral_widths={lateral_widths!r} is invalid; expected a list.")
        widths = to_int64_vector("lateral_widths", lateral_widths).tolist()
        validate_integer("len(lateral_widths)", len(widths), 0, _MAX_LATERAL_INPUTS)
        self.lateral_widths = tuple(validate_integer("lateral_widths[i]", n, 1) for n in widths)
        super().__init__(config, context)

    def _prepare(self) -> None:
        """Validate the threshold and create the distal segments, if the config defines them."""
        config = self.config
        if not isinstance(config, SelectorConfig):
            return
        if config.threshold > self.code_size:
            raise UserError(
                f"{self.key}.threshold={config.threshold} can never be reached by a code of "
                f"{self.code_size} cells. Lower the threshold or enlarge the code."
            )
        self.internal, *self.lateral = (
            Segments(self.cell_count, width, config, self.seed.child("distal", i))
            for i, width in enumerate((self.cell_count, *self.lateral_widths))
        )

    def _begin(self, episodes: tuple[int, ...]) -> None:
        """Clear the activity and the state of each episode, for a new batch of `episodes`."""
        super()._begin(episodes)
        self.active = self.sent = Activity.silent(len(episodes), self.cell_count)
        self.touch_step_count = 1
        self._states: list[dict[str, Any]] = [{} for _ in episodes]

    def choose(self, step: Step) -> Choice:
        """Choose the active cells for one step of one episode.

        Args:
            step: The supported cells, votes and other input of the step.

        Returns:
            The active cells, and the cells to send to other columns.

        Raises:
            ContractError: The selector does not override this method.
        """
        raise self.create_contract_error(
            "a selector writes choose or choose_batch", "It has neither."
        )

    def choose_batch(
        self, supported: Activity, lateral: Sequence[Activity]
    ) -> tuple[Activity, Activity]:
        """Choose in every episode. `active` and `sent` still have the values of the last step.

        Args:
            supported: The cells with feedforward support.
            lateral: The cells that each other column sent in the last step.

        Returns:
            The active cells and the sent cells.
        """
        choices = map(self.choose, self._iter_steps(supported, lateral))
        return self._collect_choices("choose", choices)

    def count_votes(self, lateral: Sequence[Activity]) -> Array:
        """Count each cell's active distal segments, given `sent` and the `lateral` inputs.

        Args:
            lateral: The cells that each other column sent in the last step.

        Returns:
            The votes: uint8 (episodes, cell_count).
        """
        votes = np.zeros((len(self.episodes), self.cell_count), _UINT8)
        if self._has_segments:
            self.internal.add_votes(self.sent, votes)
            for segments, signal in zip(self.lateral, lateral, strict=True):
                segments.add_votes(signal, votes)
        return votes

    def begin(self, code: Activity) -> None:
        """Start to learn an object, after a reset.

        Args:
            code: The cells that the layer proposes to represent the object, in one episode.
        """
        self.active = self.sent = code

    def adapt(self, lateral: Sequence[Activity], sensed: bool) -> Activity:
        """Take one learning step. Afterwards `active` must be the object's code.

        Args:
            lateral: The cells that each other column sent in the last step.
            sensed: Whether there was any feedforward input.

        Returns:
            The cells that the pooler should train.
        """
        self.train_segments(self.active, lateral)
        return self.active

    def train_segments(self, internal: Activity, lateral: Sequence[Activity]) -> None:
        """Train the distal segments of the active cells for one step, and send those cells.

        Args:
            internal: The active sources of the internal segments.
            lateral: The active sources of each set of lateral segments.
        """
        if self._has_segments:
            self.internal.learn(self.active, internal)
            for segments, signal in zip(self.lateral, lateral, strict=True):
                segments.learn(self.active, signal)
        self.sent = self.active

    def declare(self, code: Activity | IndexLike) -> None:
        """Reset, and start to learn an object.

        Args:
            code: The cells that should represent the object.

        Raises:
            UserError: `code` is not one episode of valid indices.
        """
        code = to_activity(code, self.cell_count, "code", 1)
        self.reset((0,))
        self.begin(code)

    def learn(self, lateral: Sequence[Activity | IndexLike] = (), sensed: bool = True) -> Activity:
        """Take one learning step on the object that `declare` started.

        Args:
            lateral: The cells that each other column sent, in one episode.
            sensed: Whether there was any feedforward input.

        Returns:
            The cells that the pooler should train.

        Raises:
            UserError: An argument is invalid, or the current batch has several episodes.
            ContractError: The output of `adapt` is invalid.
        """
        if not isinstance(sensed, (bool, np.bool)):
            raise UserError(f"sensed={sensed!r} is invalid; expected True or False.")
        validate_batch_size(self, 1)
        cells = self.adapt(self._validate_lateral(lateral, 1), sensed)
        return validate_output(self, "adapt", cells, 1, self.cell_count)

    @overload
    def infer(self, supported: Activity, lateral: Sequence[Activity] = ()) -> Activity: ...
    @overload
    def infer(self, supported: IndexLike, lateral: Sequence[IndexLike] = ()) -> Indices: ...
    def infer(
        self, supported: Activity | IndexLike, lateral: Sequence[Activity | IndexLike] = ()
    ) -> Activity | Indices:
        """Take one inference step, and update `active` and `sent`.

        Args:
            supported: The cells with feedforward support, as a batch or as one episode's indices.
            lateral: The cells that each other column sent in the last step.

        Returns:
            The active cells: a batch if `supported` is a batch, and otherwise indices.

        Raises:
            UserError: An argument is invalid, or has another number of episodes than `reset` had.
            ContractError: The selector's output is invalid.
        """
        batch = to_current_batch(self, supported, self.cell_count, "supported")
        episode_count = batch.episodes
        active, sent = self.choose_batch(batch, self._validate_lateral(lateral, episode_count))
        self.active = validate_output(self, "choose_batch", active, episode_count, self.cell_count)
        if sent is not active:
            validate_output(self, "choose_batch", sent, episode_count, self.cell_count)
        self.sent = sent
        return active if batch is supported else active[0]

    def _iter_steps(self, supported: Activity, lateral: Sequence[Activity]) -> Iterator[Step]:
        """Yield the `Step` of each episode."""
        votes = self.count_votes(lateral).astype(np.int16)  # signed, so that -votes does not wrap
        for i, state in enumerate(self._states):
            lateral_cells = [signal[i] for signal in lateral]
            rng = self.generator(i)
            yield Step(supported[i], self.active[i], votes[i], lateral_cells, rng, state)

    def _collect_choices(
        self, method_name: str, results: Iterable[object]
    ) -> tuple[Activity, Activity]:
        """Convert the `Choice` that a method returned in each episode to two batches."""
        choices = []
        for result in results:
            if not isinstance(result, Choice):
                raise self.create_contract_error(
                    f"{method_name} returns a Choice", f"It returned {type(result).__name__}."
                )
            choices.append(result)
        active = collect_output(self, method_name, (c.active for c in choices), self.cell_count)
        if all(choice.sent is None for choice in choices):
            return active, active
        sent = (active[i] if c.sent is None else c.sent for i, c in enumerate(choices))
        return active, collect_output(self, method_name, sent, self.cell_count)

    def _validate_lateral(
        self, lateral: Iterable[Activity | IndexLike], episode_count: int
    ) -> list[Activity]:
        """Convert `lateral` to one batch of `episode_count` episodes for each lateral width."""
        if type(lateral) is not list and not np.iterable(lateral):
            raise UserError(f"lateral={lateral!r} is invalid; expected a list.")
        inputs: list[Any] = list(lateral)
        if len(inputs) != len(self.lateral_widths):
            raise UserError(
                f"lateral has {len(inputs)} inputs; {self.label} expects "
                f"{len(self.lateral_widths)}, one for each of lateral_widths."
            )
        for i, width in enumerate(self.lateral_widths):
            signal = inputs[i]
            if (
                type(signal) is not Activity
                or signal.width != width
                or signal.episodes != episode_count
            ):
                inputs[i] = to_activity(signal, width, "lateral[i]", episode_count)
        return inputs
