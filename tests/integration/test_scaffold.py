"""Every scaffold of `laminae new-plugin` gives a package that installs, conforms and runs."""

import re
import shlex
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

from laminae._registry.registry import get_registry

SCAFFOLDS = [
    (name, variant)
    for name, kind in get_registry().kinds.items()
    for variant in ([None] if kind.scaffold else []) + list(kind.scaffold_variants)
]


@pytest.fixture
def packages(cli):
    """Write every scaffold. Return the arguments of its example command, by directory."""
    commands = {}
    for index, (kind, variant) in enumerate(SCAFFOLDS):
        directory = f"package{index}"
        variant_option = f"--variant {variant}" if variant else ""
        process = cli(f"new-plugin {directory} --kind {kind} --name mine{index} {variant_option}")
        assert process.returncode == 0, process.stderr
        commands[directory] = shlex.split(process.stdout.splitlines()[-1])[1:]
    return commands


def test_scaffolds_install_conform_and_run(packages, shell):
    for directory in packages:
        project = tomllib.loads(Path(directory, "pyproject.toml").read_text())["project"]
        [module] = project["entry-points"]["laminae"].values()
        shell.install(module, None)
        shutil.copytree(Path(directory, "src", module), shell.site / module)
    command = [sys.executable, "-m", "pytest", "-q", "--import-mode=importlib", *packages]
    process = subprocess.run(command, env=shell.env, capture_output=True, text=True)
    assert process.returncode == 0, process.stdout

    commands = [
        [re.sub(r"^seed=.*", "seed=0", item).replace(",0.1)", ",0.4)") for item in arguments]
        for arguments in packages.values()
    ]
    selector = f"mine{SCAFFOLDS.index(('selector', None))}"
    commands.append(
        f"experiment=fault_tolerance selector={selector} selector.quorum=7 -c job".split()
    )
    program = f"""
from laminae._cli.main import execute
for arguments in {commands!r}:
    assert execute(["report=false", "workers=0", *arguments]) == 0, arguments
"""
    process = subprocess.run(
        [sys.executable, "-c", program], env=shell.env, capture_output=True, text=True
    )
    assert process.returncode == 0, process.stderr
    assert "quorum: 7" in process.stdout


def test_scaffolds_pass_mypy_strict(packages):
    pytest.importorskip("mypy")
    command = [sys.executable, "-m", "mypy", "--strict", *packages]
    process = subprocess.run(command, capture_output=True, text=True)
    assert process.returncode == 0, process.stdout


@pytest.mark.parametrize(
    ("kind", "name", "reason"),
    [
        ("selector", "Top-Votes", "lower-case"),
        ("selector", "../up", "lower-case"),
        ("selector", "null", "reads it as a value"),
        ("selector", "standard", "exists already"),
        ("selecter", "mine", "Did you mean selector?"),
    ],
)
def test_invalid_name_is_refused_with_the_reason(cli, kind, name, reason):
    process = cli(f"new-plugin new --kind {kind} --name {name}")
    assert process.returncode == 2
    assert reason in process.stderr
    assert not Path("new").exists()


def test_existing_files_are_not_overwritten(cli):
    Path("mine").mkdir()
    Path("mine/README.md").write_text("mine")
    assert cli("new-plugin mine --kind fault --name blink").returncode == 2
    assert [path.read_text() for path in Path("mine").iterdir()] == ["mine"]
