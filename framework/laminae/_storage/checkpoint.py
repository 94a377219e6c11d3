"""Checkpoints that are stored as archives in a run's output directory."""

import contextlib
import time
from pathlib import Path

from laminae._components.checkpoint import Checkpoint
from laminae._components.errors import UserError
from laminae._components.state import State
from laminae._storage.archive import read_archive, write_archive

INTERVAL_SECONDS = 10.0


class FileCheckpoint(Checkpoint):
    """A checkpoint in the file `path`. A missing or damaged file counts as no checkpoint."""

    def __init__(self, path: Path) -> None:
        super().__init__()
        self._path, self._last_save_time = path, time.monotonic()

    @property
    def due(self) -> bool:
        return time.monotonic() - self._last_save_time >= INTERVAL_SECONDS

    def _write(self, state: State) -> None:
        write_archive(self._path, "checkpoint", {}, state)
        self._last_save_time = time.monotonic()

    def _read(self) -> State | None:
        with contextlib.suppress(UserError):
            return read_archive(self._path, "checkpoint")[1]
        return None
