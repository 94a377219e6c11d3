"""Third-party packages: found through entry points, and isolated from each other's errors."""

import dataclasses
import subprocess
import sys
from pathlib import Path

import pytest

import laminae
from laminae import UserError

SELECTOR = """
import laminae
class Mine(laminae.Selector):
    def choose(self, step):
        return laminae.Choice(step.supported)
@laminae.hookimpl
def laminae_register(register):
    register("mine", Mine)
"""
JOB = "experiment=fault_tolerance --cfg job"


def test_faulty_packages_are_named_once_and_affect_no_other_package(shell):
    shell.install("crashes", "import missing_library")
    shell.install("exits", "raise SystemExit(3)")
    shell.install("future", SELECTOR + "LAMINAE_API = 2")
    shell.install("partial", SELECTOR + "    register('Bad Name', Mine)")
    shell.install("misspelled", SELECTOR.replace("laminae_register", "laminae_regster"))
    shell.install("valid", SELECTOR)
    process = shell("-m experiment=fault_tolerance selector=mine seed=0,1 report=false")
    assert process.returncode == 0, process.stderr
    for name in ("crashes", "exits", "future", "partial", "misspelled"):
        assert process.stderr.count(f"package {name}.") == 1
    assert "Traceback" not in process.stderr


def test_two_claims_on_a_name_are_an_error_until_one_is_disabled(shell):
    shell.install("first_lab", SELECTOR)
    shell.install("second_lab", SELECTOR)
    process = shell(JOB, "selector=mine")
    assert process.returncode == 2
    assert "first_lab" in process.stderr
    assert "second_lab" in process.stderr
    assert shell(JOB).returncode == 0
    assert shell(JOB, "selector=mine", env={"LAMINAE_DISABLE": "Second-Lab"}).returncode == 0


def test_framework_works_with_every_built_in_disabled(probe):
    disabled = {"LAMINAE_DISABLE": "laminae"}
    assert "helmholtz" not in probe("plugins", env=disabled).stdout
    assert probe("task=probe", env=disabled).returncode == 0


@pytest.mark.parametrize(
    ("output", "message"),
    [
        (
            laminae.Choice([5000]),
            "selector/invalid_output broke its contract: choose gives indices below 4096",
        ),
        (laminae.Choice([0.5]), "selector/invalid_output broke its contract: choose gives indices"),
        ([1], "selector/invalid_output broke its contract: choose returns a Choice"),
    ],
)
def test_broken_contract_in_a_run_names_the_plugin_and_the_contract(run, output, message):
    class InvalidOutput(laminae.Selector):
        def choose(self, step):
            return output

    laminae.register("invalid_output", InvalidOutput)
    assert run("experiment=fault_tolerance selector=invalid_output")[0]["error"].startswith(message)


def test_class_that_could_not_work_is_refused_at_registration():
    class UndeclaredPooler(laminae.Pooler):
        def adapt(self, cells, inputs, candidates): ...

    class IncompletePlacement(laminae.Placement): ...

    for cls, expected_message in (
        (UndeclaredPooler, "learned ="),
        (IncompletePlacement, "must define place"),
        (int, "subclass"),
    ):
        with pytest.raises(UserError, match=expected_message):
            laminae.register("mine", cls)
    with pytest.raises(UserError, match="belongs to laminae"):
        laminae.register("standard", type("Mine", (laminae.Selector,), {}))


def test_build_takes_fields_sizes_and_slots_and_suggests_for_the_rest():
    layer = laminae.build(
        "layer/columns",
        columns=2,
        selector={"name": "published", "threshold": 5},
        encoder="minicolumns",
    )
    assert (layer.columns[1].selector.config.threshold, layer.columns[1].pooler.input_width) == (
        5,
        2400,
    )
    with pytest.raises(UserError, match="Did you mean sample_size"):
        laminae.build("selector/standard", sample_sise=3)
    with pytest.raises(UserError, match="needs width"):
        laminae.build("layer/helmholtz")


def test_observers_are_called_as_pluggy_would_call_them(run):
    calls = []

    class First:
        @laminae.hookimpl(tryfirst=True)
        def laminae_run_start(self):
            calls.append("first")

    class Last:
        @laminae.hookimpl(trylast=True)
        def laminae_run_start(self):
            calls.append("last")

    class Wrapper:
        @laminae.hookimpl(wrapper=True)
        def laminae_run_end(self, rows):
            calls.append(len(rows))
            return (yield)

    for observer in (First(), Last(), Wrapper()):
        laminae.add_plugin(observer)
    run("experiment=helmholtz_demo rule.cycles=1")
    assert calls == ["first", "last", 1]


def test_unhashable_observer_is_refused_before_it_can_break_the_registry():
    with pytest.raises(UserError, match="eq=False"):
        laminae.add_plugin(dataclasses.make_dataclass("Observer", [])())


def test_script_class_with_lazy_import_runs_on_worker():
    Path("script.py").write_text(
        "import laminae\n"
        "lazy from fractions import Fraction\n"
        "class Half(laminae.Task):\n"
        "    metrics = (laminae.Metric('y', 'Y', headline=True),)\n"
        "    def train(self): ...\n"
        "    def evaluate(self): return laminae.Result({'y': float(Fraction(1, 2))})\n"
        "laminae.register('half', Half)\n"
        "print(laminae.run('task=half', 'workers=1', 'report=false')[0]['y'])\n"
    )
    assert subprocess.check_output([sys.executable, "script.py"], text=True) == "0.5\n"
