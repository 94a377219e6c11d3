"""`laminae.run` with worker processes, and from scripts."""

import os
import subprocess
import sys
import textwrap
import time
from pathlib import Path
from typing import Annotated

import pytest

import laminae

MIXED = (
    "experiment=fault_tolerance world.objects=4 task.traversals=1 selector=standard,fault_tolerant,"
    "published,evidence fault.probability=0.2,0.6 layer.synapse_lesion=0,0.2"
)


def get_comparable_rows(results):
    assert results.ok, results[0]
    return [
        {k: v for k, v in row.items() if k not in ("seconds", "task.batch_size")} for row in results
    ]


def run_script(source, *arguments, interpreter=sys.executable, env=None):
    """Run `source` as script.py, and return the fields of each line that it prints."""
    Path("script.py").write_text(textwrap.dedent(source))
    command = [interpreter, "script.py", *arguments]
    process = subprocess.run(command, capture_output=True, text=True, env=env)
    assert process.returncode == 0, process.stderr
    return [line.split() for line in process.stdout.splitlines()]


def register_task(evaluate):
    class FunctionTask(laminae.Task):
        metrics = (laminae.Metric("y", "Y", headline=True),)

        def train(self):
            pass

        def evaluate(self):
            return laminae.Result({"y": evaluate(self.context.seed)})

    laminae.register("function", FunctionTask)


def test_results_do_not_depend_on_workers_sharing_batches_or_order(run):
    expected = get_comparable_rows(run(MIXED))
    for override in ("workers=1", "workers=2", "task.batch_size=1"):
        assert get_comparable_rows(run(MIXED, override)) == expected
    for row in expected[::-3]:
        keys = ("selector", "fault.probability", "layer.synapse_lesion")
        assert get_comparable_rows(run(MIXED, *(f"{key}={row[key]}" for key in keys))) == [row]


def test_plugin_with_undeclared_state_shares_training_safely(run):
    class ListSelector(laminae.Selector):
        """Keeps what it learns in a plain list, and modifies that list during inference."""

        def setup(self):
            self.codes = []

        def begin(self, code):
            super().begin(code)
            self.codes.append(code[0])

        def choose(self, step):
            self.codes.append(self.codes.pop(0))
            return laminae.Choice(self.codes[0])

    laminae.register("list", ListSelector)
    command = "experiment=fault_tolerance selector=list world.objects=7 task.batch_size=3"
    shared = get_comparable_rows(run(command, "fault.probability=0,0.5"))
    assert shared[1:] == get_comparable_rows(run(command, "fault.probability=0.5"))


def test_class_that_type_created_runs_in_a_worker(run):
    namespace = {
        "metrics": (laminae.Metric("y", "Y", headline=True),),
        "train": lambda self: None,
        "evaluate": lambda self: laminae.Result({"y": 3}),
    }
    laminae.register("dynamic", type("Dynamic", (laminae.Task,), namespace))
    assert run("task=dynamic workers=1")[0]["y"] == 3


def test_workers_are_not_forked(run, monkeypatch):
    monkeypatch.delattr(os, "fork", raising=False)
    register_task(lambda seed: seed)
    assert run("task=function seed=0,1 workers=2").ok


def test_idle_worker_is_kept_until_something_that_it_read_changes(run, monkeypatch):
    def evaluate(seed):
        if not hasattr(sys, "cached_value"):  # a cache that outlives the class
            factor = int(os.getenv("LAMINAE_TEST_FACTOR", "1"))
            sys.cached_value = factor * int(Path("value.txt").read_text())
        return f"{sys.cached_value} {os.getpid()}"

    def run_job(seed):
        [row] = run(f"task=function workers=1 output=out seed={seed}")
        return row["y"].split()

    register_task(evaluate)
    Path("value.txt").write_text("1")
    first = run_job(0)
    assert run_job(1) == first
    Path("value.txt").write_text("2")
    assert run_job(1)[0] == "2"
    monkeypatch.setenv("LAMINAE_TEST_FACTOR", "10")
    assert run_job(1)[0] == "20"


def test_single_job_avoids_a_process_that_may_have_cached_a_named_file():
    class SourceConfig(laminae.Config):
        source: str

    class CachingTask(laminae.Task[SourceConfig]):
        metrics = (laminae.Metric("y", "Y", headline=True),)

        def train(self):
            pass

        def evaluate(self):
            # stat raises no audit event, like a read by a C library.
            size = Path(self.config.source).stat().st_size
            return laminae.Result({"y": vars(sys).setdefault(self.config.source, size)})

    laminae.register("caching", CachingTask)
    try:
        for text in ("a", "ab", "abc"):  # in this process, in a worker, in a replaced worker
            Path("named.txt").write_text(text)
            [row] = laminae.run("task=caching", "task.source=named.txt", "report=false")
            assert row["y"] == len(text)
    finally:
        vars(sys).pop("named.txt", None)


@laminae.kernel(nogil=False)
def loop_forever(state):
    while state != 1:
        state = (state * 2) % 6
    return state


def hang_at_some_seeds(seed):
    if seed == 1:
        time.sleep(600)
    return loop_forever(2) if seed == 3 else seed


def test_job_timeout_fails_hung_jobs_and_runs_the_others(run):
    register_task(hang_at_some_seeds)
    results = run("task=function seed=range(6) job_timeout=0.5 workers=0")
    assert [row.get("y") for row in results] == [0, None, 2, None, 4, 5]
    assert "job_timeout=0.5" in results[1]["error"]
    assert "hang_at_some_seeds" in results.traceback(3)


@pytest.mark.parametrize("overrides", ["seed=1", "seed=1 hydra/sweeper=basic"])
def test_job_timeout_applies_to_a_single_job_and_to_a_trial(overrides):
    register_task(hang_at_some_seeds)
    [row] = laminae.run(f"task=function job_timeout=0.2 report=false {overrides}".split())
    assert "job_timeout=0.2" in row["error"]


SELECTOR_SCRIPT = """
import sys, laminae
from pydantic import Field

def run_with_fraction(fraction):
    class PrefixConfig(laminae.SelectorConfig):
        max_cells: int = Field(1000, ge=1)

    @laminae.kernel
    def take_prefix(cells, count):
        return cells[:count].copy()

    class Prefix(laminae.Selector[PrefixConfig]):
        def choose(self, step):
            count = int(fraction * self.config.max_cells)
            return laminae.Choice(take_prefix(step.supported, count))

    laminae.register("prefix", Prefix)
    rows = laminae.run(
        "experiment=fault_tolerance selector=prefix seed=0,1 workers=2 output=out report=false "
        "task.traversals=0".split()
    )
    print(rows[0]["error"] or rows[0]["mean_correct"], rows[0]["seconds"])

for fraction in sys.argv[1:]:  # without an `if __name__` guard, as in a notebook
    run_with_fraction(float(fraction))
"""


def test_class_from_a_script_runs_in_workers_and_is_fingerprinted_by_value():
    interpreter = os.path.relpath(sys.executable)  # with `..`, which must not affect fingerprints
    all_cells, no_cells = run_script(SELECTOR_SCRIPT, "1", "0", interpreter=interpreter)
    assert (all_cells[0], no_cells[0]) == ("40.0", "0.0")
    assert run_script(SELECTOR_SCRIPT, "1") == [all_cells]  # equal seconds: it was reused


TASK_SCRIPT = """
{imports}
import pathlib, laminae

class Script(laminae.Task):
    metrics = (laminae.Metric("y", "Y", headline=True),)

    def train(self):
        pass

    def evaluate(self):
        {evaluate}

laminae.register("script", Script)

def print_result(*overrides):
    [row] = laminae.run("task=script", "output=out", "report=false", *overrides)
    print(row["error"] or row["y"], row["seconds"])

{main}
"""


@pytest.mark.parametrize(
    ("imports", "evaluate"),
    [
        ("import helper", "return laminae.Result({'y': helper.VALUE})"),
        ("", "import helper; return laminae.Result({'y': helper.VALUE})"),
        ("", "return laminae.Result({'y': __import__('hel' + 'per').VALUE})"),
    ],
)
def test_module_edited_while_python_runs_takes_effect(imports, evaluate):
    Path("helper.py").write_text("VALUE = 1")
    main = "print_result(); print_result(); pathlib.Path('helper.py').write_text('VALUE = 22'); "
    script = TASK_SCRIPT.format(imports=imports, evaluate=evaluate, main=f"{main}print_result()")
    first, reused, edited = run_script(script)
    assert (first[0], reused, edited[0]) == ("1", first, "22")


def test_file_read_by_a_module_that_was_imported_before_the_run_is_a_dependency():
    Path("helper.py").write_text("VALUE = int(open('value.txt').read())")
    evaluate = "return laminae.Result({'y': helper.VALUE})"
    script = TASK_SCRIPT.format(imports="import helper", evaluate=evaluate, main="print_result()")
    for value in ("1", "2"):
        Path("value.txt").write_text(value)
        assert run_script(script)[0][0] == value


def test_library_that_loads_during_an_in_process_job_uses_one_thread():
    count_threads = "max(pool['num_threads'] for pool in threadpoolctl.threadpool_info())"
    script = TASK_SCRIPT.format(
        imports="import threadpoolctl",
        evaluate=f"import scipy.linalg; return laminae.Result({{'y': {count_threads}}})",
        main=f"print_result('workers=0'); print({count_threads.replace('max', 'min')})",
    )
    during, after = run_script(script, env=os.environ | {"OPENBLAS_NUM_THREADS": "2"})
    assert during[0] == "1"
    assert int(after[0]) >= min(2, os.process_cpu_count())


def test_parallel_kernel_in_an_in_process_job_uses_one_thread():
    imports = "import laminae, numba\nkernel = laminae.kernel(parallel=True)(lambda: 0)"
    script = TASK_SCRIPT.format(
        imports=imports,
        evaluate="return laminae.Result({'y': kernel and numba.get_num_threads()})",
        main="print_result('workers=0'); print(numba.get_num_threads())",
    )
    during, after = run_script(script, env=os.environ | {"NUMBA_NUM_THREADS": "2"})
    assert (during[0], after[0]) == ("1", "2")


HYDRA_APPLICATION = """
import hydra, laminae
from hydra.core.config_store import ConfigStore
from hydra.core.hydra_config import HydraConfig

store = ConfigStore.instance()
for name in ("first", "second"):
    store.store(name, {"cycles": len(name)}, group="rule")
store.store("app", {"defaults": ["_self_", {"rule": "first"}]})

@hydra.main(config_name="app")
def main(config):
    output = HydraConfig.get().runtime.output_dir
    [row] = laminae.run("experiment=helmholtz_demo", config, {"output": output, "report": False})
    print("result", row["status"], row["rule.cycles"], HydraConfig.get().job.name)

main()
"""


def test_run_works_in_each_job_of_a_hydra_application():
    lines = run_script(HYDRA_APPLICATION, "-m", "rule=first,second", "hydra.sweep.dir=app")
    assert [line[1:] for line in lines if line[:1] == ["result"]] == [
        ["ok", "5", "script"],
        ["ok", "6", "script"],
    ]
    assert Path("app/1/script.log").exists()


def test_hydra_application_does_not_import_laminae():
    script = """
        import sys
        from hydra.core.plugins import Plugins

        print(any(cls.__name__ == "LaminaeSweeper" for cls in Plugins.instance().discover()))
        print("laminae" in sys.modules)
    """
    assert run_script(script) == [["True"], ["False"]]


def test_death_within_a_batch_fails_one_job_and_repeats_none(run):
    def evaluate(seed):
        with Path("started.txt").open("a") as file:
            print(seed, file=file)
        return os._exit(1) if seed == 150 else seed

    register_task(evaluate)
    results = run("task=function seed=range(200) workers=1")
    assert [row.get("y") for row in results] == [*range(150), None, *range(151, 200)]
    assert Path("started.txt").read_text().split() == list(map(str, range(200)))
    assert not (results.output / "launcher").exists()


def test_idle_worker_takes_over_part_of_a_long_group(run):
    class SleepConfig(laminae.Config):
        index: Annotated[int, laminae.AFTER_TRAINING] = 0

    class Sleep(laminae.Task[SleepConfig]):
        metrics = (laminae.Metric("pid", "Process", headline=True),)

        def train(self):
            pass

        def evaluate(self):
            # The jobs of seed 0 are slow until a second process has started one.
            if self.context.seed == 0:
                Path(f"{os.getpid()}.pid").touch()
                time.sleep(0.2 if len(list(Path().glob("*.pid"))) == 1 else 0)
            return laminae.Result({"pid": os.getpid()})

    laminae.register("sleep", Sleep)
    results = run("task=sleep seed=0,1 task.index=range(300) workers=2")
    assert results.ok
    assert len({row["pid"] for row in results if row["seed"] == 0}) == 2
