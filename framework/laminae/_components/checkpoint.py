"""The checkpoint that a component uses to resume a long training."""

import json

import numpy as np

from laminae._components.events import TrainingEvent, get_event_handler
from laminae._components.state import State

_EVENTS_ARRAY = "laminae.events"


class Checkpoint:
    """The progress of one training, from which the same command resumes after an interruption.

    It also holds the events that the training has emitted, and repeats them to the callbacks on
    `load`. So emit a step's event before saving that step. This base class, which is used outside
    a run, stores nothing.
    """

    def __init__(self) -> None:
        self._events: list[TrainingEvent] = []
        self._is_stopped = False

    @property
    def due(self) -> bool:
        """Whether it is time to call `save`."""
        return False

    def save(self, state: State) -> None:
        """Store training state, replacing the previous checkpoint.

        Args:
            state: The arrays from which training can resume, by name.
        """
        if not self._is_stopped:  # resuming from here would train past the stop
            self._write({**state, _EVENTS_ARRAY: np.array(json.dumps(self._events))})

    def load(self) -> State | None:
        """Return the arrays that an interrupted run of this job saved last, or None."""
        if (stored := self._read()) is None:
            return None
        state = dict(stored)
        self._events = [
            TrainingEvent(*event) for event in json.loads(str(state.pop(_EVENTS_ARRAY)))
        ]
        if handler := get_event_handler():
            for event in self._events:
                handler(event)
        return state

    def record_event(self, event: TrainingEvent, should_stop: bool) -> None:
        """Keep an emitted event for later saves. `Component.emit` calls this.

        Args:
            event: The event, which is delivered again after a resumption.
            should_stop: Whether a callback stopped training at it. If so, later saves are skipped.
        """
        self._events.append(event)
        self._is_stopped |= should_stop

    def _write(self, state: State) -> None: ...

    def _read(self) -> State | None:
        return None
