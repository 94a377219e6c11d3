"""The base class of everything that fills a slot."""

import logging
import operator
import time
import types
import typing
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, ClassVar

import numpy as np

from laminae._components.checkpoint import Checkpoint
from laminae._components.config import Config
from laminae._components.context import Context
from laminae._components.errors import ContractError, UserError
from laminae._components.events import TrainingEvent, get_event_handler
from laminae._components.seeds import Seed
from laminae._components.slots import Slot
from laminae._components.state import State, deserialize_value, find_stateful, serialize_value
from laminae._jit.kernel import Array

_PROGRESS_INTERVAL_SECONDS = 5


class Component[C: Config]:
    """Anything that fills a slot. Subclass a kind's interface, with your config in brackets.

    Initialize in `setup`, not in ``__init__``. Draw every random number from `seed`, `streams` or
    `generator`.

    Attributes:
        kind: The name of the kind. Each interface sets it.
        slots: The child components that `setup` creates with `build`.
        learned: The attributes that training changes: arrays, numbers, `Segments`, or lists of
            them. They are stored under their own names, and lesions act on them.
        list_type: The class that stands for a list of this kind in one slot. None if a slot of
            this kind takes one option.
        config: The validated fields.
        context: What the job provides, such as its number of threads.
        key: The slot's name in results and messages, such as "selector" or "teacher.rule".
        seed: This component's own seed, from the job's seed, the key and the column.
        shape: The keyword arguments that it was built with.
        episodes: The numbers of the episodes in the current batch.
        parts: The components that `build` has created, by slot name and index.
    """

    kind: ClassVar[str]
    config_type: ClassVar[type[Config]] = Config
    slots: ClassVar[tuple[Slot[Any], ...]] = ()
    learned: ClassVar[tuple[str, ...]] = ()
    list_type: ClassVar[type[Component[Any]] | None] = None

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        for base in types.get_original_bases(cls):
            for argument in typing.get_args(base):
                if isinstance(argument, type) and issubclass(argument, Config):
                    cls.config_type = argument

    def __init__(self, config: C | None = None, context: Context | None = None) -> None:
        self.config = typing.cast("C", self.config_type() if config is None else config)
        self.context = context or Context()
        self.key = self.context.key or self.kind
        self.seed = Seed(self.context.seed).child(*self.context.seed_path or (self.kind,))
        self.shape = self.context.build_arguments
        self.parts: dict[str, Component[Any]] = {}
        self._next_episode = 0
        self._begin((0,))
        self._prepare()
        self.setup()
        self.forget()

    @classmethod
    def get_slots(cls) -> tuple[Slot[Any], ...]:
        """Return `slots`, followed by any that the interface gives to every component."""
        return cls.slots

    @classmethod
    def example_config(cls, directory: Path) -> Mapping[str, Any]:
        """Return fields for the conformance checks, if the defaults are missing, inert or slow.

        Args:
            directory: A temporary directory for any file that the fields name.
        """
        return {}

    def _prepare(self) -> None:
        """Initialize the interface, so that a subclass's `setup` need not call ``super()``."""

    def setup(self) -> None:
        """Initialize, and build the slots. A run also calls this to validate jobs: keep it cheap.

        Raises:
            UserError: The settings cannot work together.
        """

    def forget(self) -> None:
        """Clear the state of an episode, and any cache. Called after `setup`, and by `reset`."""

    def reset(self, episodes: Iterable[int] | None = None) -> None:
        """Start a batch of episodes, here and in every part. What was learned stays.

        Args:
            episodes: The number of each episode, which decides its random draws. By default there
                is one, with a new number.

        Raises:
            UserError: `episodes` is not a collection of integers.
        """
        if episodes is None:
            episodes = (self._next_episode,)
            self._next_episode += 1
        try:
            numbers = tuple(map(operator.index, episodes))
        except TypeError:
            raise UserError(
                f"episodes={episodes!r} is invalid; expected integers, such as range(10)."
            ) from None
        self._begin(numbers)
        for part in self.parts.values():
            part.reset(numbers)
        self.forget()

    def _begin(self, episodes: tuple[int, ...]) -> None:
        """Clear the interface's own episode state."""
        self.episodes = episodes
        self._generators: dict[int, np.random.Generator] = {}
        self._streams: Array | None = None

    # Not a cached_property: once an object's __dict__ is accessed, all its attributes are slower.
    @property
    def streams(self) -> Array:
        """A random stream for each episode of the batch, for kernels: uint64 (episodes,)."""
        if self._streams is None:
            self._streams = self.seed.streams(self.episodes)
        return self._streams

    def generator(self, batch_index: int = 0) -> np.random.Generator:
        """Return the NumPy generator of one episode of the current batch.

        Args:
            batch_index: The index of the episode in `episodes`.
        """
        if batch_index not in self._generators:
            seed = self.seed.child("episode", self.episodes[batch_index])
            self._generators[batch_index] = seed.generator()
        return self._generators[batch_index]

    def is_filled(self, slot: Slot[Any]) -> bool:
        """Return whether an optional slot holds a component.

        Args:
            slot: One of this component's `slots`.
        """
        return slot.name in self._get_child_keys()

    def get_slot_class[T: Component[Any]](self, slot: Slot[T]) -> type[T]:
        """Return the class that fills `slot`, without instantiating it.

        Args:
            slot: One of this component's `slots`.

        Raises:
            UserError: The slot is empty.
        """
        key = self._get_child_key(slot.name)
        self.context.job_state.inspected_keys.add(key)
        return typing.cast("type[T]", self.context.components[key].cls)

    def build[T: Component[Any]](self, slot: Slot[T], *index: int, **arguments: Any) -> T:
        """Create the component that fills `slot`. Call this in `setup`.

        Args:
            slot: One of this class's `slots`.
            *index: Distinguishes several instances of one slot, such as one for each column. Each
                has its own seed, and users can configure one alone: ``selector.1=evidence``.
            **arguments: The keyword arguments of the slot's interface, such as `width`.

        Returns:
            The component.

        Raises:
            UserError: The slot is empty, or the component refuses its settings.
        """
        return typing.cast("T", self._build_part(slot.name, index, arguments))

    def build_items(self) -> list[Any]:
        """Create the items of a list, with this component's arguments. For a kind's `list_type`.

        Returns:
            The component of each item, in the order of the list.
        """
        return [self._build_part(name, (), self.shape) for name in self._get_child_keys()]

    def _build_part(
        self, name: str, index: tuple[int, ...], arguments: Mapping[str, Any]
    ) -> Component[Any]:
        """Instantiate the slot `name`, and register the instance in `parts` under its `index`."""
        indices = (*index, *self.context.seed_path[1:])
        part: Component[Any] = self.context.create(self._get_child_key(name), indices, **arguments)
        self.parts[".".join(map(str, (name, *index)))] = part
        return part

    def _get_child_keys(self) -> Mapping[str, str]:
        return self.context.components[self.context.key].children if self.context.key else {}

    def _get_child_key(self, name: str) -> str:
        """Return the key of the spec that fills the slot `name`, or raise `UserError`."""
        if name not in (keys := self._get_child_keys()):
            raise UserError(
                f"The slot {name} of {self.label} is empty. List it in `slots`, choose an option "
                "for it, and create the owner with laminae.build."
            )
        return keys[name]

    def iter_parts(self, path: str = "") -> Iterator[tuple[str, Component[Any]]]:
        """Yield this component and all parts under it, except those in after-training slots.

        Args:
            path: The path of this component, which is the prefix of every yielded path.

        Yields:
            Pairs of a path and a component, such as "" for this one and "selector.0:" for a part.
        """
        yield path, self
        skipped = {slot.name for slot in self.get_slots() if slot.after_training}
        for name, part in self.parts.items():
            if name.partition(".")[0] not in skipped:
                yield from part.iter_parts(f"{path}{name}:")

    def export(self) -> State:
        """Return what this component has learned, without its parts, as named arrays."""
        state: dict[str, Array] = {}
        for name in self.learned:
            state |= serialize_value(name, getattr(self, name))
        return state

    def restore(self, state: State) -> None:
        """Load the result of `export` into a newly built component.

        Args:
            state: The arrays that `export` returned, by name.

        Raises:
            UserError: An array is missing from `state`, or has the wrong shape.
        """
        for name in self.learned:
            setattr(self, name, deserialize_value(name, getattr(self, name), state))

    def get_segments(self) -> list[Any]:
        """Return the `Segments` among the `learned` attributes, however their lists nest."""
        return find_stateful([getattr(self, name) for name in self.learned])

    def checkpoint(self) -> Checkpoint:
        """Return the checkpoint of one long training. Call this once for each training."""
        context, name = self.context, ".".join(map(str, self.context.seed_path))
        if context.open_checkpoint is None:
            return Checkpoint()
        state = context.job_state
        state.checkpoint_counts[name] += 1
        checkpoint = context.open_checkpoint(f"{name}-{state.checkpoint_counts[name]}")
        state.latest_checkpoints[name] = checkpoint
        return checkpoint

    def emit(self, name: str, step: int, metrics: Mapping[str, float]) -> bool:
        """Send a training event to the job's callbacks. Call this from the thread that trains.

        Args:
            name: What has finished, such as "epoch".
            step: How many of those have finished in this training.
            metrics: What was measured, by name.

        Returns:
            Whether a callback asks this training to stop.
        """
        if (handler := get_event_handler()) is None:
            return False
        values = {metric: float(value) for metric, value in metrics.items()}
        source = ".".join(map(str, self.context.seed_path))
        event = TrainingEvent(source, name, operator.index(step), values)
        should_stop = handler(event)
        if checkpoint := self.context.job_state.latest_checkpoints.get(source):
            checkpoint.record_event(event, should_stop)
        return should_stop

    def progress(self, message: str) -> None:
        """Log the progress of long work, at most once in five seconds.

        Args:
            message: What has been done so far, such as "learned 3 of 10 objects".
        """
        state = self.context.job_state
        if time.monotonic() - state.last_progress_time >= _PROGRESS_INTERVAL_SECONDS:
            state.last_progress_time = time.monotonic()
            logging.getLogger("laminae").info("seed %d: %s", self.context.seed, message)

    @property
    def label(self) -> str:
        """The kind and option name for messages, such as "selector/standard"."""
        if not self.context.key:
            return f"{self.kind}/{type(self).__name__}"
        name = self.context.components[self.context.key].name
        return f"{self.kind}/{name if isinstance(name, str) else f'[{",".join(name)}]'}"

    def create_contract_error(self, contract: str, detail: object) -> ContractError:
        """Return the error to raise when this component's output violates its contract.

        Args:
            contract: The clause that was violated, without a final period.
            detail: A sentence on what the component did.
        """
        return ContractError(f"{self.label} broke its contract: {contract}. {detail}")
