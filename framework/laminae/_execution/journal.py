"""Job events from other processes: each batch of jobs appends to a file that the parent reads.

Appending lines of JSON needs no lock, so this works on any shared file system.
"""

import base64
import contextlib
import json
from collections.abc import Iterator
from pathlib import Path
from typing import IO, NamedTuple

from laminae._execution.job_request import JobRequest
from laminae._storage.store import Outcome

LAUNCHER_DIRECTORY = "launcher"


class JournalRecord(NamedTuple):
    """The start of the job at `position` in its run if `outcome` is None, and otherwise its end."""

    position: int
    outcome: Outcome | None


class JournalWriter:
    """A `JobListener` that appends each event to an open text file."""

    def __init__(self, file: IO[str]) -> None:
        self._file = file

    def start_job(self, request: JobRequest) -> None:
        """Write to the journal that `request` has started."""
        self._write_record(request.position, None)

    def finish_job(self, request: JobRequest, outcome: Outcome) -> None:
        """Write the `outcome` of `request` to the journal."""
        exhibits = base64.b64encode(outcome.exhibits).decode()
        self._write_record(request.position, outcome._asdict() | {"exhibits": exhibits})

    def flush(self) -> None:
        """Do nothing, since every record is flushed."""

    def _write_record(self, position: int, fields: dict[str, object] | None) -> None:
        # The leading newline ends any partial line that a preempted writer has left.
        self._file.write(f"\n{json.dumps([position, fields])}\n")
        self._file.flush()


class JournalReader:
    """Reads the journals in an output directory whose stem matches a glob `pattern`."""

    def __init__(self, output: Path, pattern: str = "*") -> None:
        self._directory, self._pattern = output / LAUNCHER_DIRECTORY, f"{pattern}.jsonl"
        self._offsets: dict[Path, int] = {}

    def read_new_records(self) -> Iterator[JournalRecord]:
        """Yield the complete records that earlier calls have not yielded."""
        for path in sorted(self._directory.glob(self._pattern)):
            with path.open("rb") as file:
                file.seek(self._offsets.setdefault(path, 0))
                for line in file:
                    if not line.endswith(b"\n"):
                        break
                    self._offsets[path] += len(line)
                    if not line.isspace() and (record := _parse_record(line)):
                        yield record

    def delete_consumed_files(self) -> None:
        """Delete the journals that are read to their end, unless their chunk may still run."""
        for path, offset in self._offsets.items():
            if not path.with_suffix(".pickle").exists() and path.stat().st_size == offset:
                path.unlink()
        with contextlib.suppress(OSError):
            self._directory.rmdir()


@contextlib.contextmanager
def create_journal_directory(output: Path) -> Iterator[None]:
    """Create the directory for the journals of a block, and remove it if it ends up empty."""
    (output / LAUNCHER_DIRECTORY).mkdir(exist_ok=True)
    try:
        yield
    finally:
        with contextlib.suppress(OSError):
            (output / LAUNCHER_DIRECTORY).rmdir()


def _parse_record(line: bytes) -> JournalRecord | None:
    """Return the record in `line`, or None if the line is truncated."""
    try:
        position, fields = json.loads(line)
    except ValueError:
        return None
    if fields is None:
        return JournalRecord(position, None)
    fields["exhibits"] = base64.b64decode(fields["exhibits"])
    return JournalRecord(position, Outcome(**fields))
