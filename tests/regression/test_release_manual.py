"""The programs, commands, experiment files and fields in the manual of release 0.1 still work."""

import json
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import laminae

MANUAL = Path(__file__).parents[1] / "data/release_0_1/manual"
COMMANDS = (MANUAL / "commands.txt").read_text().splitlines()


@pytest.fixture
def input_files():
    shutil.copytree(MANUAL / "files", ".", dirs_exist_ok=True)
    names = ["patterns", "a", "b", "c", "dna.train", "dna.valid", "dna.test"]
    for index, name in enumerate(names):
        Path(f"{name}.csv").write_text("0,1,1\n1,0,1\n" * (10 + index))


@pytest.mark.parametrize("path", sorted(MANUAL.glob("*.py.txt")), ids=lambda path: path.name)
def test_python_program_runs(path):
    shutil.copy(path, "program.py")
    process = subprocess.run([sys.executable, "program.py"], capture_output=True, text=True)
    assert process.returncode == 0, process.stderr


@pytest.mark.parametrize("command", [line for line in COMMANDS if "experiment=" in line])
def test_experiment_command_validates(cli, input_files, command):
    laminae.register("mine", type("Mine", (laminae.Selector,), {}))
    # Other launchers and sweepers are optional packages with their own tests. Two seeds suffice.
    arguments = [
        re.sub(r"^seed=range.*", "seed=range(2)", argument)
        for argument in shlex.split(command)[1:]
        if not re.match(r"hydra|.*interval\(", argument)
    ]
    process = cli("" if "--cfg" in arguments else "--cfg job", *arguments)
    assert process.returncode == 0, process.stderr


def test_subcommands_run(cli, run):
    run("experiment=helmholtz_demo rule.cycles=100 seed=0,1 output=comparison")
    for command in COMMANDS:
        # The scaffold tests cover `check selector/mine`, which needs an installed package.
        if "experiment=" not in command and not command.startswith("laminae check"):
            process = cli("", *shlex.split(command)[1:])
            assert process.returncode == 0, f"{command}: {process.stderr}"


def test_experiment_files_validate(cli, input_files):
    shutil.copytree(MANUAL / "experiments", "conf/experiment/released")
    for path in sorted(Path("conf/experiment/released").iterdir()):
        path.rename(f"conf/experiment/released_{path.name}")
        overrides = "world.train=a.csv" if path.stem.startswith("density") else ""
        process = cli(f"--config-dir conf --cfg job experiment=released_{path.stem} {overrides}")
        assert process.returncode == 0, f"{path.name}: {process.stderr}"


def test_options_and_fields_exist(cli):
    for option, fields in json.loads((MANUAL / "fields.json").read_text()).items():
        process = cli("plugins --markdown", option)
        assert process.returncode == 0, process.stderr
        assert [name for name in fields if f"| `{name}` |" not in process.stdout] == [], option
