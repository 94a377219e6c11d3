"""The components that `laminae new-plugin` generated in release 0.1 still conform and run."""

import contextlib
import importlib
import json
import re
import runpy
import shlex
import shutil
import sys
from pathlib import Path

import pytest

import laminae
from laminae.testing import check

SCAFFOLDS = Path(__file__).parents[1] / "data/release_0_1/scaffolds"
COMMANDS = json.loads((SCAFFOLDS / "commands.json").read_text())


@pytest.fixture
def import_scaffold(tmp_path, monkeypatch):
    """Return a function that imports the generated package of a kind, and registers it."""
    monkeypatch.syspath_prepend(tmp_path)

    def import_scaffold(kind):
        package = tmp_path / f"laminae_mine_{kind}"
        package.mkdir()
        shutil.copy(SCAFFOLDS / f"{kind}.py.txt", package / f"{kind}.py")
        # The packages' __init__.py files differ only in the kind.
        source = (SCAFFOLDS / "fault_init.py.txt").read_text()
        source = source.replace("fault", kind).replace("Fault", kind.title())
        (package / "__init__.py").write_text(source)
        importlib.invalidate_caches()
        laminae.add_plugin(importlib.import_module(package.name))

    yield import_scaffold
    for name in [name for name in sys.modules if name.startswith("laminae_mine_")]:
        del sys.modules[name]


@pytest.mark.parametrize("kind", COMMANDS)
def test_generated_component_conforms_and_runs(import_scaffold, run, kind):
    import_scaffold(kind)
    assert check(f"{kind}/mine", **({"steps": 300} if kind == "rule" else {}))
    overrides = [
        re.sub(r"^seed=.*", "seed=0", argument).replace(",0.1)", ",0.6)")
        for argument in shlex.split(COMMANDS[kind])[1:]
        if argument != "-m"
    ]
    results = run("rule.cycles=500 rule.steps=50" if kind == "rule" else "", *overrides)
    assert results.ok, [row["error"] for row in results]


def test_generated_test_module_passes(import_scaffold):
    import_scaffold("fault")
    namespace = runpy.run_path(SCAFFOLDS / "fault_test.py.txt")
    test_function = namespace["test_keeps_the_contract_of_its_kind"]
    [parametrization] = test_function.pytestmark
    assert parametrization.args[1]
    for case in parametrization.args[1]:
        with contextlib.suppress(pytest.skip.Exception):  # a check that does not apply
            test_function(case)
