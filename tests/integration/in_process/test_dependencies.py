"""A stored result is reused exactly while everything that its job read is unchanged."""

import contextlib
import ctypes
import functools
import importlib
import logging
import os
import pkgutil
import posix
import runpy
import socket
import sqlite3
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from os.path import exists
from pathlib import Path
from typing import Annotated

import numpy as np
import pydantic
import pytest
from rich.console import Console

import laminae
from laminae._execution.access_log import get_access_log


@pytest.fixture
def run_task(run, caplog):
    """Return each job's `y`, and whether the run reused any result."""

    def run_task(*overrides):
        caplog.clear()
        with caplog.at_level("INFO", "laminae"):
            results = run("task=function output=out", *overrides)
        assert results.ok, results[0]["error"]
        return [row["y"] for row in results], "Reusing" in caplog.text

    return run_task


class PathsConfig(laminae.Config):
    source: str = ""
    directory: Path | None = None
    x: Annotated[int, laminae.AFTER_TRAINING] = 0


def write_value(value, filename="data/value.txt"):
    Path(filename).parent.mkdir(exist_ok=True)
    Path(filename).write_text(str(value))


def read_with_c_library(*path_parts):
    """Return the size of a file through a call that raises no audit event."""
    return posix.stat(Path(*path_parts)).st_size


def read_in_thread(task):
    with ThreadPoolExecutor(1) as pool:
        return int(pool.submit(Path("data/value.txt").read_text).result())


@pytest.mark.parametrize(
    ("evaluate", "override"),
    [
        (lambda task: int(Path("data/value.txt").read_text()), "seed=0"),
        (lambda task: int(np.loadtxt("data/value.txt")), "seed=0"),
        (read_in_thread, "seed=0"),
        (lambda task: int(Path(task.config.source).read_text()), "task.source=data/value.txt"),
        (
            lambda task: int((task.config.directory / "value.txt").read_text()),
            "task.directory=data",
        ),
        (
            lambda task: 10 ** (read_with_c_library(task.config.source) - 1),
            "task.source=data/value.txt",
        ),
        (lambda task: 10 ** (read_with_c_library("data", "value.txt") - 1), "task.directory=data"),
        (lambda task: 10 ** (read_with_c_library("data", "value.txt") - 1), "task.source=data"),
        (lambda task: 10 ** (read_with_c_library("data/value.txt") - 1), "seed=0"),
        (lambda task: 10 ** (os.path.getsize(Path("data", "value.txt")) - 1), "seed=0"),  # noqa: PTH202
        (lambda task: 10 ** (Path("data", "value.txt").stat().st_size - 1), "seed=0"),
        (lambda task: 10 ** (sum(e.stat().st_size for e in os.scandir("data")) - 1), "seed=0"),
    ],
)
def test_edited_file_invalidates_the_result(register_task, run_task, evaluate, override):
    register_task(evaluate, PathsConfig)
    write_value(1)
    assert [run_task(override), run_task(override)] == [([1], False), ([1], True)]
    write_value(10)
    assert [run_task(override), run_task(override)] == [([10], False), ([10], True)]


def try_to_open(task):
    try:
        return len(Path("data/new.txt").read_text())
    except FileNotFoundError:
        return 0


@pytest.mark.parametrize(
    "evaluate",
    [
        try_to_open,
        lambda task: int(exists("data/new.txt")),  # noqa: PTH110
        lambda task: int(Path("data/new.txt").exists()),
        lambda task: int(os.path.isfile("data/new.txt")),  # noqa: PTH113
        lambda task: len(list(Path("data").glob("*.txt"))),
        lambda task: len(os.listdir("data")),  # noqa: PTH208
        lambda task: int(os.access(Path("data", "new.txt"), os.R_OK)),
    ],
)
def test_new_file_invalidates_a_result_that_looked_for_it(register_task, run_task, evaluate):
    register_task(evaluate)
    Path("data").mkdir()
    assert [run_task(), run_task()] == [([0], False), ([0], True)]
    write_value(1, "data/new.txt")
    assert run_task() == ([1], False)


@pytest.mark.skipif(os.name != "posix", reason="uses POSIX permissions and links")
@pytest.mark.parametrize(
    ("read", "change"),
    [
        (lambda path: int(os.access(path, os.X_OK)), lambda path: path.chmod(0o700)),
        (lambda path: path.stat().st_mode >> 6 & 1, lambda path: path.chmod(0o700)),
        (lambda path: int(Path("link").readlink().name), lambda path: replace_link("1")),
        (lambda path: int(Path("link").resolve().name), lambda path: replace_link("1")),
        (lambda path: len(next(os.walk("data"))[1]), lambda path: (path.unlink(), path.mkdir())),
    ],
)
def test_change_that_no_open_call_reveals_invalidates_the_result(
    register_task, run_task, read, change
):
    register_task(lambda task: read(Path("data", "value")))
    write_value(0, "data/value")
    replace_link("0")
    assert [run_task(), run_task()] == [([0], False), ([0], True)]
    change(Path("data", "value"))
    assert run_task() == ([1], False)


def connect_to_own_server(task):
    with socket.create_server(("127.0.0.1", 0)) as server:
        socket.create_connection(server.getsockname()).close()
    return 0


@pytest.mark.skipif(os.name != "posix", reason="uses POSIX commands and libraries")
@pytest.mark.parametrize(
    ("evaluate", "means"),
    [
        (lambda task: int(os.popen("echo 0").read()), "a subprocess"),
        (lambda task: os.system("true"), "a subprocess"),
        (connect_to_own_server, "a socket"),
        (lambda task: ctypes.CDLL(None).abs(0), "ctypes"),
        (lambda task, stat=os.stat: stat("out") and 0, "an alias of os.stat"),
    ],
)
def test_untrackable_read_prevents_reuse(register_task, run_task, caplog, evaluate, means):
    register_task(evaluate)
    assert [run_task(), run_task()] == [([0], False), ([0], False)]
    assert f"uses {means}" in caplog.text
    register_task(lambda task: 1)
    assert [run_task(), run_task()] == [([1], False), ([1], True)]


@pytest.mark.skipif(os.name != "posix", reason="uses a POSIX command")
@pytest.mark.parametrize(
    ("module_name", "is_reused"),
    [("multiprocessing.resource_tracker", True), ("platform", True), ("data_platform", False)],
)
def test_only_a_helper_process_allows_reuse(register_task, run_task, module_name, is_reused):
    source = "import os; os.system('true')"
    register_task(
        lambda task: eval(compile(source, "<test>", "exec"), {"__name__": module_name}) or 0
    )
    assert [run_task(), run_task()] == [([0], False), ([0], is_reused)]


def replace_link(target):
    Path("link").unlink(missing_ok=True)
    Path("link").symlink_to(target)


def test_new_variable_invalidates_a_result_that_listed_the_environment(
    register_task, run_task, monkeypatch
):
    register_task(lambda task: sum(name.startswith("LAMINAE_TEST") for name in os.environ))
    assert [run_task(), run_task()] == [([0], False), ([0], True)]
    monkeypatch.setenv("LAMINAE_TEST_FLAG", "1")
    assert run_task() == ([1], False)


def test_environment_variable_is_a_dependency_but_is_not_stored(
    register_task, run_task, monkeypatch
):
    register_task(lambda task: len(os.getenv("LAMINAE_TEST_TOKEN", "")))
    assert [run_task(), run_task()] == [([0], False), ([0], True)]
    monkeypatch.setenv("LAMINAE_TEST_TOKEN", "swordfish")
    assert run_task() == ([9], False)
    assert b"swordfish" not in Path("out/laminae.sqlite").read_bytes()


def test_module_loaded_at_run_time_is_a_dependency(register_task, run_task):
    register_task(lambda task: runpy.run_path("data/model.py")["VALUE"])
    write_value("VALUE = 1", "data/model.py")
    assert [run_task(), run_task()] == [([1], False), ([1], True)]
    write_value("VALUE = 22", "data/model.py")
    assert run_task() == ([22], False)


def test_package_data_is_a_dependency(register_task, run_task, monkeypatch):
    monkeypatch.syspath_prepend(Path.cwd())
    register_task(lambda task: int(pkgutil.get_data("packaged", "value.txt")))
    write_value("", "packaged/__init__.py")
    write_value(1, "packaged/value.txt")
    try:
        assert [run_task(), run_task()] == [([1], False), ([1], True)]
        write_value(2, "packaged/value.txt")
        assert run_task() == ([2], False)
    finally:
        sys.modules.pop("packaged", None)


@pytest.mark.parametrize("database", ["data.db", "file:data.db?mode=rwc"])
def test_database_is_a_dependency(register_task, run_task, database):
    def execute(statement):
        with contextlib.closing(sqlite3.connect(database, uri=True)) as connection:
            return connection.execute(statement).fetchone()

    register_task(lambda task: execute("PRAGMA user_version")[0])
    execute("PRAGMA user_version = 1")
    assert [run_task(), run_task()] == [([1], False), ([1], True)]
    execute("PRAGMA user_version = 2")
    assert run_task() == ([2], False)


def test_job_that_uses_a_cached_read_depends_on_the_file(register_task, run_task):
    read_value = functools.cache(lambda: int(Path("data/value.txt").read_text()))
    register_task(lambda task: read_value())
    write_value(1)
    run_task("seed=0,1")
    write_value(2)
    read_value.cache_clear()
    assert run_task("seed=1") == ([2], False)


def test_worker_keeps_the_cache_of_a_script_function_within_a_run(register_task, run_task):
    create_token = functools.cache(lambda: [int.from_bytes(os.urandom(6)), 0])

    def evaluate(task):
        create_token()[1] += 1
        return sum(create_token())

    register_task(evaluate, PathsConfig)
    values, _ = run_task("workers=1", "task.x=1,2,3")
    assert len(set(values)) == 1
    assert run_task("workers=1", "task.x=4")[0] != values[:1]


def test_job_that_shares_a_training_depends_on_what_it_read(register_task, run_task):
    def train(task):
        task.value = int(Path("data/value.txt").read_text())

    register_task(lambda task: task.value + task.config.x, PathsConfig, train)
    write_value(10)
    assert run_task("task.x=1,2") == ([11, 12], False)
    write_value(20)
    assert run_task("task.x=2") == ([22], False)


def test_outdated_cache_of_a_named_file_fails_the_job(register_task, run):
    read_value = functools.cache(lambda name: int(Path(name).read_text()))
    register_task(lambda task: read_value(task.config.source), PathsConfig)
    write_value(1)
    assert run("task=function task.source=data/value.txt").ok
    write_value(2)
    assert "cached copy" in run("task=function task.source=data/value.txt")[0]["error"]


def test_script_without_caches_does_not_inherit_the_reads_of_earlier_runs(register_task, run_task):
    register_task(lambda task: int(Path("data/value.txt").read_text()))
    write_value(1)
    run_task()
    write_value(2)
    register_task(lambda task: 0)
    assert [run_task(), run_task()] == [([0], False), ([0], True)]


def test_job_does_not_depend_on_files_that_only_other_jobs_name(register_task, run_task, caplog):
    register_task(lambda task: int(Path(task.config.source).read_text()), PathsConfig)
    write_value(1, "data/a")
    write_value(2, "data/b")
    run_task("task.source=data/a,data/b")
    write_value(3, "data/a")
    assert run_task("task.source=data/a,data/b") == ([3, 2], True)
    assert "running 1 job again" in caplog.text


@pytest.mark.parametrize(
    "override", ["task.source=data/log.txt", "task.directory=data", "task.source=."]
)
def test_files_that_a_job_writes_are_not_dependencies(register_task, run_task, override):
    def write_log(task):
        with Path("data/log.txt").open("a") as file:
            return file.write("line")

    register_task(write_log, PathsConfig)
    write_value("", "data/log.txt")
    assert [run_task(override), run_task(override)] == [([4], False), ([4], True)]


def test_file_that_changes_after_it_was_read_prevents_reuse(register_task, run_task):
    def increment(task):
        value = int(Path("data/value.txt").read_text())
        write_value(value + 1)
        return value

    register_task(increment)
    write_value(1)
    assert [run_task(), run_task()] == [([1], False), ([2], False)]


def create_if_absent(task):
    if not Path("data/value.txt").exists():
        write_value(1)
    return int(Path("data/value.txt").read_text())


def create_directory_if_absent(task):
    if not Path("data").exists():
        write_value(1)
    return int(Path("data/value.txt").read_text())


def create_exclusively(task):
    Path("data").mkdir(exist_ok=True)
    with contextlib.suppress(FileExistsError), Path("data/value.txt").open("x") as file:
        file.write("1")
    return int(Path("data/value.txt").read_text())


def create_without_reading(task):
    try:
        return int(Path("data/value.txt").read_text())
    except FileNotFoundError:
        write_value(1)
        return 1


@pytest.mark.parametrize(
    "evaluate",
    [create_if_absent, create_directory_if_absent, create_exclusively, create_without_reading],
)
def test_default_file_that_a_job_creates_is_a_dependency(register_task, run_task, evaluate):
    register_task(evaluate)
    assert [run_task("seed=0,1"), run_task("seed=0,1")] == [([1, 1], False), ([1, 1], True)]
    write_value(2)
    assert run_task("seed=0,1") == ([2, 2], False)


def test_scratch_files_and_logs_are_not_dependencies(register_task, run_task, caplog):
    def use_scratch_files(task):
        if not Path("log.csv").exists():
            Path("log.csv").write_text("header")
        with Path("log.csv").open("a") as log, tempfile.NamedTemporaryFile() as temporary:
            log.write("row")
            Path(temporary.name).read_bytes()
        write_value(task.config.x)
        return int(Path("data/value.txt").read_text())

    register_task(use_scratch_files, PathsConfig)
    assert [run_task("task.x=1,2"), run_task("task.x=1,2")] == [([1, 2], False), ([1, 2], True)]
    assert "again" not in caplog.text


def create_method_reader(value):
    class Annotator:
        def annotate_rows(self):
            return value

    return lambda task: Annotator().annotate_rows()


def create_field_reader(value):
    class Parameters(pydantic.BaseModel):
        rate: float = value

    return lambda task: Parameters().rate


def create_private_attribute_reader(value):
    class Parameters(pydantic.BaseModel):
        _rate: float = pydantic.PrivateAttr(default_factory=lambda: value)

    return lambda task: Parameters()._rate


@pytest.mark.parametrize(
    "create_reader", [create_method_reader, create_field_reader, create_private_attribute_reader]
)
def test_edited_class_member_invalidates_the_result(register_task, run_task, create_reader):
    for value, is_reused in ((1, False), (1, True), (2, False)):
        register_task(create_reader(value))
        assert run_task() == ([value], is_reused)


@pytest.mark.parametrize("set_type", [set, frozenset])
def test_iteration_order_of_a_set_does_not_prevent_reuse(register_task, run_task, set_type):
    first, second = set_type([0, 8]), set_type([8, 0])  # their hashes collide
    assert list(first) != list(second)
    for values, is_reused in ((first, False), (second, True), (set_type([0, 9]), False)):
        register_task(lambda task, values=values: sum(values))
        assert run_task() == ([sum(values)], is_reused)


@pytest.fixture
def local_settings(monkeypatch):
    """Import a local module, as a script does before it starts a run."""
    monkeypatch.syspath_prepend(Path.cwd())
    monkeypatch.setattr(laminae, "_IMPORTED", float("inf"))
    Path("local_settings.py").write_text(
        "import posix\nSCALE = 1\nOFFSETS = {'y': 0}\n"
        "def get_size(): return posix.stat('data/value.txt').st_size\n"
        "import dataclasses, threading\nLOCK = threading.Lock()\n"
        "UNSET = None\nEMPTY = []\nCOMPUTED = 1 - 1\n_PRIVATE = 0\nTWICE = 1\nTWICE = 0\n"
        "def get_zero(): return 0\n"
        "@dataclasses.dataclass\nclass Options:\n rate: int = 0\n offset = 0\nOPTIONS = Options()"
    )
    yield importlib.import_module("local_settings")
    del sys.modules["local_settings"]


def test_assigned_module_attribute_invalidates_the_result(register_task, run_task, local_settings):
    register_task(lambda task: local_settings.SCALE + local_settings.OFFSETS["y"])
    assert [run_task(), run_task()] == [([1], False), ([1], True)]
    local_settings.SCALE = 2
    assert [run_task(), run_task()] == [([2], False), ([2], True)]
    local_settings.OFFSETS["y"] = 10
    assert run_task() == ([12], False)


def test_worker_receives_an_assigned_module_attribute(register_task, run_task, local_settings):
    register_task(lambda task: local_settings.SCALE + local_settings.OFFSETS["y"])
    local_settings.SCALE, local_settings.OFFSETS["y"] = 2, 10
    assert run_task("workers=1") == ([12], False)
    local_settings.SCALE = 1
    assert run_task("workers=1") == ([11], False)


def test_assignment_to_an_edited_module_takes_effect_or_fails_by_name(
    register_task, run, run_task, local_settings, monkeypatch
):
    register_task(lambda task: local_settings.SCALE + local_settings.COMPUTED)
    local_settings.OPTIONS.rate = 1
    assert run_task("workers=1") == ([1], False)
    monkeypatch.setattr(laminae, "_IMPORTED", 0.0)
    source = Path("local_settings.py")
    source.write_text(source.read_text().replace("1 - 1", "10 + 10"))
    assert "local_settings.OPTIONS differs" in run("task=function workers=1")[0]["error"]
    local_settings.OPTIONS.rate, local_settings.SCALE = 0, 2
    assert run_task("workers=1") == ([22], False)


def test_hypothesis_test_does_not_prevent_reuse(register_task, run_task, local_settings):
    source = "import hypothesis, hypothesis.strategies as st\n"
    exec(f"{source}@hypothesis.given(st.integers())\ndef test(x): pass", vars(local_settings))
    register_task(lambda task: local_settings.SCALE)
    assert [run_task(), run_task()] == [([1], False), ([1], True)]


ASSIGNMENTS = [
    "UNSET = 1",
    "EMPTY.append(1)",
    "COMPUTED = 1",
    "TWICE = 1",
    "NEW = 1",
    "get_zero = lambda: 1",
    "OPTIONS.rate = 1",
    "Options.offset = 1",
]


def sum_settings(module):
    values = [module.UNSET or 0, *module.EMPTY, module.COMPUTED, module.TWICE, module._PRIVATE]
    values += [getattr(module, "NEW", 0), module.get_zero()]
    return sum(values) + module.OPTIONS.rate + module.Options.offset


def test_every_kind_of_assignment_invalidates_the_result(register_task, run_task, local_settings):
    register_task(lambda task: sum_settings(local_settings))
    assert run_task() == ([0], False)
    for count, statement in enumerate(ASSIGNMENTS, 1):
        exec(f"module.{statement}", {"module": local_settings})
        assert [run_task(), run_task()] == [([count], False), ([count], True)]


def test_worker_receives_every_kind_of_assignment(register_task, run_task, local_settings):
    register_task(lambda task: sum_settings(local_settings))
    for statement in [*ASSIGNMENTS, "_PRIVATE = 1"]:
        exec(f"module.{statement}", {"module": local_settings})
    assert run_task("workers=1", "seed=0,1") == ([9, 9], False)
    assert not list(Path("out").glob("*.pickle"))
    local_settings.UNSET = local_settings.LOCK
    [row] = laminae.run("task=function", "workers=1", "report=false")
    assert "local_settings.UNSET was assigned a lock" in row["error"]


SETTINGS_SOURCE = """
import argparse, functools, time
import omegaconf, pandas
from os import environ
from random import random
_START_TIME = time.time()
_scale, VALUE, PARAMETERS = 0, None, {"inner": {"gain": 0}}
_limits = dict(high=0)
def set_scale(scale):
    global _scale
    _scale = scale
def get_gain(parameters=PARAMETERS["inner"]): return parameters["gain"]
def create_constant(value): return lambda: value
@functools.cache
def load_value(): return VALUE
class Model:
    class Options:
        rate = 0
    @staticmethod
    def get_static(): return 0
    @classmethod
    def get_bound(cls): return 0
    @property
    def size(self): return 0
"""
# A statement that sets a value to `number`, and the expression that reads it.
SETTINGS = [
    ("m.VALUE = m.argparse.Namespace(rate=number)", "m.VALUE.rate"),
    ("m.VALUE = m.omegaconf.OmegaConf.create({'rate': number})", "m.VALUE.rate"),
    ("m.VALUE = m.functools.partial(abs, number)", "m.VALUE()"),
    ("m.VALUE = m.pandas.DataFrame({'a': [number]})", "m.VALUE.a.sum()"),
    ("m.VALUE = m.create_constant(number)", "m.VALUE()"),
    ("m.VALUE = lambda value=number: value", "m.VALUE()"),
    ("m.VALUE = lambda: number", "m.VALUE()"),
    ("m.VALUE = number", "m.load_value()"),
    ("m.set_scale(number)", "m._scale"),
    ("m._limits['high'] = number", "m._limits['high']"),
    ("m.PARAMETERS['inner']['gain'] = number", "m.get_gain()"),
    ("m.get_gain.offset = number", "m.get_gain.offset"),
    ("m.Model.Options.rate = number", "m.Model.Options.rate"),
    ("m.Model.get_static = staticmethod(lambda: number)", "m.Model().get_static()"),
    ("m.Model.get_bound = classmethod(lambda cls: number)", "m.Model.get_bound()"),
    ("m.Model.size = property(lambda self: number)", "m.Model().size"),
]


@pytest.fixture
def model_settings(monkeypatch):
    """Import a local module with the source `SETTINGS_SOURCE`."""
    monkeypatch.syspath_prepend(Path.cwd())
    monkeypatch.setattr(laminae, "_IMPORTED", float("inf"))
    Path("model_settings.py").write_text(SETTINGS_SOURCE)
    yield importlib.import_module("model_settings")
    del sys.modules["model_settings"]


def test_result_follows_every_kind_of_setting(register_task, run_task, model_settings):
    for statement, expression in SETTINGS:
        register_task(lambda task, text=expression: int(eval(text, {"m": model_settings})))
        for number in (2, 3):
            exec(statement, {"__name__": "__main__", "m": model_settings, "number": number})
            assert run_task("workers=1") == ([number], False), statement
    model_settings._START_TIME += 1
    assert run_task("workers=1") == ([3], True)


def test_cache_in_this_process_is_cleared_when_a_setting_changes(
    register_task, run_task, model_settings
):
    register_task(lambda task: model_settings.load_value())
    for number in (2, 3, 3):
        model_settings.VALUE = number
        assert run_task("output=null")[0] == [number]
    assert model_settings.load_value.cache_info().hits == 1


def test_rebinding_a_global_leaves_a_default_argument_in_a_worker(
    register_task, run_task, model_settings
):
    register_task(lambda task: model_settings.get_gain())
    model_settings.PARAMETERS = {"inner": {"gain": 2}}
    assert run_task("workers=1") == ([0], False)


@pytest.mark.parametrize("create", [ThreadPoolExecutor, logging.StreamHandler, Console])
def test_service_object_in_a_module_allows_reuse(register_task, run_task, local_settings, create):
    register_task(lambda task: local_settings.SCALE)
    for is_reused in (False, True):
        local_settings.UNSET = create()
        assert run_task() == ([1], is_reused)


def test_unpicklable_setting_prevents_reuse(register_task, run_task, local_settings, caplog):
    register_task(lambda task: local_settings.SCALE)
    local_settings.UNSET = (number for number in range(3))
    assert [run_task(), run_task()] == [([1], False), ([1], False)]
    assert "local_settings.UNSET cannot be pickled" in caplog.text


def test_worker_seeds_an_imported_function_of_a_global_generator(
    register_task, run_task, model_settings
):
    draw = np.random.random
    register_task(lambda task: model_settings.random() + draw())
    expected, _ = run_task("seed=0,1")
    assert expected[0] != expected[1]
    assert run_task("seed=0,1", "workers=1", "output=other") == (expected, False)


def test_worker_reports_a_keyboard_interrupt_that_a_job_raises(register_task, run):
    def evaluate(task):
        raise KeyboardInterrupt

    register_task(evaluate)
    assert run("task=function workers=1")[0]["error"] == "The job raised KeyboardInterrupt."


def test_file_that_a_local_module_names_is_a_dependency(register_task, run_task, local_settings):
    register_task(lambda task: local_settings.get_size())
    write_value(1)
    assert [run_task(), run_task()] == [([1], False), ([1], True)]
    write_value(10)
    assert run_task() == ([2], False)


def test_earlier_run_keeps_its_rows_after_a_dependency_changes(register_task, run_task):
    register_task(lambda task: int(Path("data/value.txt").read_text()))
    for value in (1, 2):
        write_value(value)
        run_task()
    assert [laminae.Results("out", run=run)[0]["y"] for run in (1, 2)] == [1, 2]
    write_value(1)
    assert run_task() == ([1], True)


@pytest.mark.parametrize(("second_value", "expected"), [(1, [101]), (2, [2])])
def test_checkpoint_is_resumed_only_while_its_dependencies_are_unchanged(
    register_task, run, run_task, second_value, expected
):
    def train(task):
        checkpoint = task.checkpoint()
        if state := checkpoint.load():
            task.value = 100 + int(state["value"])
            return
        task.value = int(Path("data/value.txt").read_text())
        checkpoint.save({"value": np.array(task.value)})
        if posix.access("interrupt", os.F_OK):  # not a dependency
            raise KeyboardInterrupt

    register_task(lambda task: task.value, train=train)
    write_value(1)
    Path("interrupt").touch()
    with pytest.raises(KeyboardInterrupt):
        run("task=function output=out")
    Path("interrupt").unlink()
    write_value(second_value)
    get_access_log.cache_clear()  # as in a new process
    assert run_task() == (expected, False)
    assert not Path("out/checkpoints").exists()
    write_value(3)
    assert run_task() == ([3], False)


def test_run_restores_the_functions_that_it_wraps(register_task, run_task):
    before = os.stat, os.lstat, type(os.environ), dict(os.environ)
    register_task(lambda task: 0)
    run_task()
    assert (os.stat, os.lstat, type(os.environ), dict(os.environ)) == before
