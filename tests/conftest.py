"""Fixtures that several test modules share."""

import csv
import dataclasses
import os
import subprocess
import sys
import textwrap
from pathlib import Path
from typing import Literal

import pytest
from hypothesis import HealthCheck, settings
from pydantic import Field

import laminae
from laminae._cli.main import execute
from laminae._registry.registry import get_registry

settings.register_profile(
    "laminae",
    derandomize=True,
    deadline=None,  # the first example may compile a kernel
    database=None,
    max_examples=60,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("laminae")

ROOT = Path(__file__).parent.parent


@pytest.fixture(autouse=True)
def _isolate_test(tmp_path, monkeypatch):
    """Run each test in an empty directory, and undo what it registers."""
    monkeypatch.chdir(tmp_path)
    registry = get_registry()
    for name in ("claims", "commands", "command_packages"):
        monkeypatch.setattr(registry, name, dict(getattr(registry, name)))
    plugins = registry.manager.get_plugins()
    yield
    for plugin in registry.manager.get_plugins() - plugins:
        registry.manager.unregister(plugin)


@pytest.fixture
def run():
    """Run a command's overrides in this process, without a report."""

    def run_overrides(arguments, *more, **options):
        return laminae.run("workers=0", "report=false", *arguments.split(), *more, **options)

    return run_overrides


@pytest.fixture
def cli(capsys):
    """Execute a command line in this process."""

    def execute_command(arguments, *more):
        status = execute([*arguments.split(), *more])
        return subprocess.CompletedProcess(arguments, status, *capsys.readouterr())

    return execute_command


@dataclasses.dataclass
class Shell:
    """Runs the real command, with packages that the test has installed."""

    site: Path

    @property
    def env(self):
        return os.environ | {"PYTHONPATH": str(self.site)}

    def install(self, name, source):
        """Install a module with an entry point, as pip would."""
        info = self.site / f"{name}-1.0.dist-info"
        info.mkdir(parents=True, exist_ok=True)
        (info / "METADATA").write_text(f"Metadata-Version: 2.1\nName: {name}\nVersion: 1.0\n")
        (info / "entry_points.txt").write_text(f"[laminae]\n{name} = {name}\n")
        if source is not None:
            (self.site / f"{name}.py").write_text(textwrap.dedent(source))

    def start(self, arguments, *more, env=None, **options):
        command = [sys.executable, "-m", "laminae", *arguments.split(), *more]
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        return subprocess.Popen(command, env=self.env | (env or {}), **pipes | options)

    def __call__(self, arguments, *more, **options):
        with self.start(arguments, *more, **options) as process:
            out, err = process.communicate(timeout=300)
        return subprocess.CompletedProcess(arguments, process.returncode, out, err)


@pytest.fixture
def shell(tmp_path):
    return Shell(tmp_path / "site")


@pytest.fixture
def probe(shell):
    """A shell in which the task `probe` is installed."""
    shell.install("probe", (ROOT / "tests/data/probe.py").read_text())
    return shell


@pytest.fixture
def read_csv():
    """The rows of a directory's results.csv, without their timings."""

    def read_rows(directory):
        with Path(directory, "results.csv").open(encoding="utf-8", newline="") as file:
            return [
                {k: v for k, v in row.items() if k != "seconds"} for row in csv.DictReader(file)
            ]

    return read_rows


@pytest.fixture
def shared_data():
    directory = ROOT.parent / "shared/data"
    if not directory.is_dir():
        pytest.skip("the public data sets are not beside the checkout")
    return directory


class VotingConfig(laminae.Config):
    mode: Literal["majority", "unanimous"] = "majority"
    weights: tuple[float, ...] = Field((1.0,), description="The weight of each vote.")


class Voting(laminae.Task[VotingConfig]):
    """A task with two slots of one kind, so that their own slots are nested."""

    metrics = (laminae.Metric("score", "Score", headline=True),)
    slots = (
        laminae.Slot("teacher", laminae.GenerativeLayer, default="helmholtz"),
        laminae.Slot("student", laminae.GenerativeLayer, default="helmholtz"),
    )

    def train(self):
        pass

    def evaluate(self):
        return laminae.Result({"score": 1.0})


@pytest.fixture
def voting_task():
    laminae.register("voting", Voting)


@pytest.fixture
def write_config():
    """Write a file, with the header that an experiment needs."""

    def write_config(path, text):
        Path(path).parent.mkdir(parents=True, exist_ok=True)
        header = "# @package _global_\n" if Path(path).parent.name == "experiment" else ""
        Path(path).write_text(f"{header}{text}\n")

    return write_config
