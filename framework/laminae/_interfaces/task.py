"""The `Task` interface: the training and evaluation of one kind of experiment."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any, ClassVar, cast

from laminae._components.component import Component
from laminae._components.config import Config
from laminae._components.errors import UserError
from laminae._components.events import handle_events
from laminae._components.slots import Slot
from laminae._interfaces.callback import Callback
from laminae._interfaces.layer import Layer
from laminae._interfaces.measurement import validate_result
from laminae._interfaces.result import Metric, Result, Table
from laminae._interfaces.rows import Row
from laminae._interfaces.scorer import Scorer
from laminae._interfaces.world import World

SCORERS: Slot[Any] = Slot("scorers", Scorer, optional=True, after_training=True)
CALLBACKS: Slot[Any] = Slot("callbacks", Callback, optional=True)


class Task[C: Config](Component[C], ABC):
    """The procedure of an experiment: a training, followed by an evaluation.

    Declare `slots` and `metrics`, build the parts in `setup`, and write `train` and `evaluate`.

    Every task also has the slots `scorers` and `callbacks`, which the framework fills and calls.

    Contract: `evaluate` returns only declared metrics.

    Attributes:
        metrics: What `evaluate` may return. Exactly one of them is the headline.
    """

    kind = "task"
    metrics: ClassVar[tuple[Metric, ...]]

    @classmethod
    def get_slots(cls) -> tuple[Slot[Any], ...]:
        return (*cls.slots, SCORERS, CALLBACKS)

    def _prepare(self) -> None:
        """Build the job's scorers and callbacks, if it has any."""
        self._scorer: Scorer[Any] | None = None
        self._callback: Callback[Any] | None = None
        if self.is_filled(SCORERS):
            self._scorer = self.build(SCORERS)
        if self.is_filled(CALLBACKS):
            self._callback = self.build(CALLBACKS)

    @abstractmethod
    def train(self) -> None:
        """Train the layer."""

    @abstractmethod
    def evaluate(self) -> Result:
        """Measure the trained layer.

        Returns:
            The job's metrics, each declared in `metrics`, and its exhibits and recorded signals.
        """

    def get_recordable_signals(self) -> Sequence[str]:
        """Return the names that ``record=[...]`` accepts. `context.record` has the chosen ones."""
        return ()

    @classmethod
    def summarise(cls, rows: Sequence[Row], axes: Sequence[str]) -> Sequence[Table]:
        """Return tables about a whole sweep. Its report starts with them.

        An override that declares a third parameter, ``failed_rows=()``, also receives the rows of
        the jobs that failed.

        Args:
            rows: The sweep's successful jobs of this task.
            axes: The keys that vary in them, other than the seed.
        """
        return ()

    def build_layer[L: Layer[Any]](self, slot: Slot[L], world: World[Any]) -> L:
        """Build the layer in `slot`, sized for the examples of `world`. Call this in `setup`.

        Args:
            slot: One of this task's `slots`, whose interface is `Layer` or a subclass.
            world: The world that the layer will learn from.

        Returns:
            The layer, untrained.

        Raises:
            UserError: The layer does not accept the world's type of example.
        """
        layer_class, example_spec = self.get_slot_class(slot), world.example_spec
        if example_spec.type not in layer_class.accepts:
            key = self._get_child_key(slot.name)
            raise UserError(
                f"{key}={self.context.components[key].name} does not suit {world.label}: it "
                f"accepts examples of type {' or '.join(layer_class.accepts)}, and the world's "
                f"have type {example_spec.type}."
            )
        layer = self.build(slot, **layer_class.get_build_arguments(example_spec))
        layer.check_world(world)
        return layer

    def get_part[T](self, name: str, interface: Callable[..., T]) -> T:
        """Return the component in one of this task's slots, for a scorer.

        Args:
            name: The slot's name, such as "layer" or "world".
            interface: The base class that the caller needs.

        Returns:
            The component, typed as `interface`.

        Raises:
            UserError: There is no such part, or it does not subclass `interface`.
        """
        part = self.parts.get(name)
        # `interface` is annotated as a callable because type[T] would reject an abstract class.
        if not isinstance(part, cast("type", interface)):
            content = "has no such slot" if part is None else f"has {part.label}"
            raise UserError(
                f"The slot {name} must hold a {interface.__name__}, but {self.label} {content}."
            )
        return cast("T", part)

    def observe(self, observation: object) -> None:
        """Pass an observation of `evaluate` to the job's scorers.

        Args:
            observation: Any value, such as a `TouchOutput`. Scorers ignore types they do not use.
        """
        if self._scorer is not None:
            self._scorer.observe(observation)

    def check_scorers(self) -> None:
        """Call `Scorer.check_task` of each of the job's scorers.

        Raises:
            UserError: A scorer cannot work with this task.
        """
        if self._scorer is not None:
            self._scorer.check_task(self)

    def run_training(self) -> None:
        """Call `train`, and deliver its events to the job's callbacks."""
        callback = self._callback
        with handle_events(
            None if callback is None else lambda event: bool(callback.on_event(event))
        ):
            self.train()

    def notify_training_end(self) -> None:
        """Tell the job's callbacks that training is over."""
        if self._callback is not None:
            self._callback.on_training_end()

    def run_evaluation(self) -> Result:
        """Return the validated result of `evaluate`, together with that of the job's scorers.

        Raises:
            ContractError: A result holds an undeclared metric, or an unknown exhibit.
        """
        result = validate_result(self, "evaluate", self.evaluate(), self.metrics)
        if self._scorer is None:
            return result
        scores = self._scorer.run_scoring(self)
        return Result(
            {**result.metrics, **scores.metrics},
            [*result.exhibits, *scores.exhibits],
            result.signals,
        )
