"""Failed jobs, grouped by cause: a table for the summary, and failures.log."""

import re
from pathlib import Path
from typing import Any

from laminae._reporting.keys import find_swept_keys
from laminae._reporting.labels import format_settings
from laminae._reporting.tables import LazyTable
from laminae._storage.results import Results

FAILURES_FILENAME = "failures.log"
_MAX_LOGGED_CAUSES = 100


def group_failures(results: Results) -> list[list[int]]:
    """Return the indices of the failed rows by cause, most frequent cause first.

    Error messages that differ only in numbers have the same cause.
    """
    indices_by_cause: dict[str, list[int]] = {}
    for index, row in enumerate(results):
        if row["status"] != "ok":
            cause = re.sub(r"[\d.]+(e[-+]\d+)?", "#", row["error"])
            indices_by_cause.setdefault(cause, []).append(index)
    return sorted(indices_by_cause.values(), key=len, reverse=True)


def create_failure_table(results: Results) -> LazyTable[Any] | None:
    """Create a table with the job count and the first job of each cause, or None if none failed."""
    if not (groups := group_failures(results)):
        return None
    keys = [*find_swept_keys(results, results.keys), "seed"]
    return LazyTable(
        f"{sum(map(len, groups))} of {results.expected} jobs failed",
        ("jobs", "cause", "first job"),
        groups,
        lambda indices: (
            len(indices),
            results[indices[0]]["error"],
            format_settings(results[indices[0]], keys),
        ),
        f"{FAILURES_FILENAME} has the tracebacks.",
    )


def write_failures(results: Results, directory: Path | None = None) -> None:
    """Write failures.log, with one traceback for each cause, if any job failed.

    Args:
        results: The run.
        directory: Where to write. By default the run's output directory.
    """
    groups = group_failures(results)
    entries = [
        f"{len(indices)} failed: {results[indices[0]]['error']}\n{results.traceback(indices[0])}\n"
        for indices in groups[:_MAX_LOGGED_CAUSES]
    ]
    if len(groups) > _MAX_LOGGED_CAUSES:
        entries.append(f"{len(groups) - _MAX_LOGGED_CAUSES} more causes are in results.csv.\n")
    if entries:
        text = "\n".join(entries)
        path = (directory or results.output) / FAILURES_FILENAME
        path.write_text(text, "utf-8", "backslashreplace")
