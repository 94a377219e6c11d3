"""The hooks that a package may implement. Mark each with ``@laminae.hookimpl``."""

from collections.abc import Sequence
from pathlib import Path

import pluggy

from laminae._interfaces.rows import Row
from laminae._registry.registrar import Registrar

API_VERSION = 1
"""A plugin module declares the version that it was written for with ``LAMINAE_API = 1``."""

hookspec = pluggy.HookspecMarker("laminae")
hookimpl = pluggy.HookimplMarker("laminae")
"""Decorator that marks a function as a plugin's implementation of the hook with its name."""


@hookspec
def laminae_register(register: Registrar) -> None:
    """Add components, kinds, subcommands and config directories."""


@hookspec
def laminae_run_start(output: Path, overrides: Sequence[str]) -> None:
    """Observe that a run has been validated, and is about to start its jobs."""


@hookspec
def laminae_job_end(row: Row, output: Path) -> None:
    """Observe a finished or failed job. Called in the main process, and not for reused results."""


@hookspec
def laminae_run_end(rows: Sequence[Row], output: Path) -> None:
    """Observe that a run has ended or was interrupted, and that results.csv is written."""
