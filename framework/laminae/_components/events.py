"""Training events, and their delivery from any component to the job's callbacks."""

import contextlib
from collections.abc import Callable, Iterator, Mapping
from contextvars import ContextVar
from typing import NamedTuple


class TrainingEvent(NamedTuple):
    """A point in training that callbacks are told about.

    Attributes:
        source: The key of the component that is training, such as "rule" or "teacher.rule".
        name: What has finished. The built-in components emit "epoch" and "object".
        step: How many of those have finished in this training.
        metrics: What was measured, by name.
    """

    source: str
    name: str
    step: int
    metrics: Mapping[str, float]


type EventHandler = Callable[[TrainingEvent], bool]
"""Receives an event, and returns whether training should stop."""

_handler: ContextVar[EventHandler | None] = ContextVar("event_handler", default=None)


def get_event_handler() -> EventHandler | None:
    """Return the handler of the training in progress, or None if it has no callbacks."""
    return _handler.get()


@contextlib.contextmanager
def handle_events(handler: EventHandler | None) -> Iterator[None]:
    """Deliver the events that are emitted in the block to `handler`."""
    with _handler.set(handler):
        yield
