"""The `Callback` interface: code that follows training, and can stop it."""

from abc import ABC, abstractmethod

from laminae._components.component import Component
from laminae._components.config import Config
from laminae._components.events import TrainingEvent


class Callback[C: Config](Component[C], ABC):
    """Receives the training events of any task. Users select callbacks with ``callbacks=[a,b]``.

    Contract: its decisions depend on the events and the config alone. After an interruption, the
    events up to the checkpoint are delivered again.
    """

    kind = "callback"

    @abstractmethod
    def on_event(self, event: TrainingEvent) -> bool | None:
        """Handle one training event.

        Args:
            event: The event's source, name, step and metrics.

        Returns:
            True to stop the training that emitted the event. False or None to continue.
        """

    def on_training_end(self) -> None:
        """Handle the end of training, before the evaluation starts.

        In a job that shares another job's training, this is the only method that is called.
        """


class CallbackList(Callback[Config]):
    """Calls every item of a list, in order. Training stops if any of them asks it to."""

    def setup(self) -> None:
        self.items: list[Callback[Config]] = self.build_items()

    def on_event(self, event: TrainingEvent) -> bool:
        stop_requests = [item.on_event(event) for item in self.items]
        return any(stop_requests)

    def on_training_end(self) -> None:
        for item in self.items:
            item.on_training_end()


Callback.list_type = CallbackList
