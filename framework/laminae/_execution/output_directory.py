"""A run's output directory: choosing it, locking it, and describing the run in it."""

import contextlib
import json
import os
import platform
import re
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import filelock
import yaml

from laminae._components.errors import UserError
from laminae._components.packages import find_distribution_version
from laminae._config.plan import Plan
from laminae._registry.registry import SCRIPT, get_registry
from laminae._storage.archive import open_atomic
from laminae._storage.results import expand_path
from laminae._storage.store import STORE_FILENAME

_LOCK_FILENAME = ".laminae.lock"
_HYDRA_DIRECTORY = ".hydra"
_LIBRARIES = ("laminae", "hydra-core", "numba", "numpy", "omegaconf", "pydantic", "scipy")


def choose_output_directory(plan: Plan) -> Path:
    """Return the absolute path of the ``output`` setting, or else of a new directory."""
    if plan.settings.output is not None:
        return expand_path("output", plan.settings.output).absolute()
    name = re.sub(r"\W+", "_", plan.experiment)[:40] or "run"
    timestamp = time.strftime("%Y-%m-%d_%H-%M-%S")
    return Path("outputs", f"{timestamp}_{name}_{os.urandom(4).hex()}").absolute()


@contextlib.contextmanager
def lock_output_directory(directory: Path) -> Iterator[None]:
    """Create and lock `directory`. The system releases the lock however this process ends.

    Raises:
        UserError: If the directory is locked, is not writable, or holds unrelated files.
    """
    try:
        directory.mkdir(parents=True, exist_ok=True)
        if names := _list_unrelated_files(directory):
            raise UserError(
                f"output={directory} holds files that are not laminae's, such as {min(names)}. "
                "Name a new or empty directory."
            )
        lock = filelock.FileLock(directory / _LOCK_FILENAME)
        lock.acquire(timeout=0)
    except filelock.Timeout:
        raise UserError(f"output={directory} is in use by another run.") from None
    except OSError as error:
        reason = "it is a file" if isinstance(error, FileExistsError) else error.strerror
        raise UserError(f"output={directory} cannot be used: {reason}.") from None
    try:
        yield
    finally:
        lock.release()


def _list_unrelated_files(directory: Path) -> set[str]:
    """Return the names in `directory` that no run wrote, or none if it has a result store."""
    names = {path.name for path in directory.iterdir()} - {_LOCK_FILENAME, ".DS_Store"}
    if STORE_FILENAME in names:
        return set()
    if _HYDRA_DIRECTORY in names:  # the job directory of a Hydra application, with its log
        logs = {name for name in names if name.endswith(".log") and name != "failures.log"}
        return names - logs - {_HYDRA_DIRECTORY}
    return names


def describe_run(plan: Plan, arguments: Sequence[str], overrides: Sequence[str]) -> dict[str, Any]:
    """Return what the report needs to know about a run, and what a reader needs to repeat it.

    Args:
        plan: The jobs and figures.
        arguments: The command line.
        overrides: The overrides among `arguments`.
    """
    specs = dict.fromkeys(job.spec for job in plan.jobs)
    classes = {component.cls for spec in specs for component in spec.components.values()}
    registry = get_registry()
    entries = (entry for kind in registry.kinds for entry in registry.options(kind).values())
    packages = {entry.package for entry in entries if entry.cls in classes} - {SCRIPT}
    versions = {name: find_distribution_version(name) for name in sorted({*_LIBRARIES, *packages})}
    metrics: dict[str, dict[str, Any]] = {}
    for spec in specs:  # jobs of one task may have different scorers
        task_metrics = metrics.setdefault(str(spec.components["task"].name), {})
        task_metrics.update((metric.name, vars(metric)) for metric in spec.metrics)
    return {
        "experiment": plan.experiment,
        "command": list(arguments),
        "overrides": list(overrides),
        "directory": str(Path.cwd()),
        "started": time.strftime("%Y-%m-%dT%H:%M:%S%z"),
        "versions": {"python": platform.python_version(), **versions},
        "metrics": {task: list(metrics[task].values()) for task in sorted(metrics)},
        "figures": [figure.model_dump(mode="json") for figure in plan.figures],
    }


def write_run_metadata(directory: Path, description: dict[str, Any], plan: Plan) -> None:
    """Write run.yaml, and config.yaml with the resolved config of the first job."""
    omitted = ("overrides", "metrics", "figures")
    summary = {key: value for key, value in description.items() if key not in omitted}
    for name, content in (("run.yaml", summary), ("config.yaml", json.loads(plan.jobs[0].text))):
        with open_atomic(directory / name) as file:
            yaml.safe_dump(content, file, encoding="utf-8", allow_unicode=True, sort_keys=False)
