"""Recording of the layer signals that ``record=[...]`` selects."""

from collections.abc import Iterable

import numpy as np

from laminae import Array, State, TouchOutput


class SignalRecorder:
    """Collects the active cells of the signals `names` from each touch of an evaluation."""

    def __init__(self, names: Iterable[str]) -> None:
        self._blocks: dict[str, list[Array]] = {name: [] for name in names}

    def record(self, output: TouchOutput) -> None:
        """Store the selected signals of the valid episodes in `output`."""
        for name, blocks in self._blocks.items():
            for step, signals in enumerate(output.steps):
                for column, activity in enumerate(signals[name]):
                    episodes = np.repeat(output.episodes, activity.counts)
                    fields = np.broadcast_arrays(
                        episodes, output.touch, step, column, activity.indices
                    )
                    is_valid = np.repeat(output.valid, activity.counts)
                    blocks.append(np.stack(fields, axis=1, dtype=np.int32)[is_valid])

    def to_arrays(self) -> State:
        """Return, for each signal, sorted int32 rows of (episode, touch, step, column, cell)."""
        arrays = {name: np.concatenate(blocks) for name, blocks in self._blocks.items()}
        return {name: rows[np.argsort(rows[:, 0], kind="stable")] for name, rows in arrays.items()}
