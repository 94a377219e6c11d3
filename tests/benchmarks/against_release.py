"""Times this version against another installation of laminae, alternately.

Usage: python against_release.py OTHER_PYTHON [WORKLOAD ...]
"""

import functools
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
from measure import time_alternately, time_call

COMMANDS = {
    "four_figures": "experiment=fault_tolerance_figures",
    "first_run": "experiment=fault_tolerance_figures",
    "large_fault_tolerance": "experiment=fault_tolerance world.objects=300 layer.columns=6",
    "large_convergence": "experiment=convergence world.objects=250 layer.columns=4",
    "demo": "experiment=helmholtz_demo",
    "help": "--help",
    "empty_sweep": "-m task=idle task.x=range(1000) seed=range(10) report=false",
    "resume": "-m task=idle task.x=range(1000) seed=range(10) report=false output=OUTPUT",
    "demo_sweep": "-m experiment=helmholtz_demo rule.cycles=1 seed=range(3000)",
    "large_resume": "-m task=idle task.x=range(10000) seed=range(10) report=false output=OUTPUT",
}
CALLS = {
    "fault_tolerance": "experiment=fault_tolerance",
    "shared_sweep": "experiment=fault_tolerance fault.probability=range(0,1,0.05) workers=0",
    "many_objects": "experiment=fault_tolerance world.objects=70 layer.columns=5",
    "convergence": "experiment=convergence",
    "capacity": "experiment=capacity world.objects=150",
    "wake_sleep": "experiment=helmholtz_demo rule.cycles=800000",
    "rws": "experiment=density world.train=large.npy layer.hidden=[10,50,150] rule=rws "
    "rule.epochs=2 task.samples=100",
}
IDLE_PLUGIN = """
import laminae
class IdleConfig(laminae.Config):
    x: float = 0
class Idle(laminae.Task[IdleConfig]):
    metrics = (laminae.Metric("y", "Y", headline=True),)
    def train(self): pass
    def evaluate(self): return laminae.Result({"y": self.config.x})
@laminae.hookimpl
def laminae_register(register): register("idle", Idle)
"""


def create_stepping_functions(laminae):
    """Return functions that take 1,000 learning steps and 1,000 inference steps by hand."""
    rng = np.random.default_rng(0)
    codes, touches = (
        [rng.choice(width, 40, replace=False).tolist() for _ in range(count)]
        for width, count in ((4096, 10), (8192, 100))
    )
    column = {}

    def run_steps(is_learning):
        if is_learning:
            column["pooler"] = laminae.build("pooler/feedforward")
            column["selector"] = laminae.build("selector/fault_tolerant", lateral_widths=[4096] * 2)
        pooler, selector = column.values()
        for index, code in enumerate(codes):
            lateral = [codes[index - 1], codes[index - 2]]
            selector.declare(code) if is_learning else selector.reset()
            for step in range(100):
                touch = touches[10 * index + step // 10]
                if is_learning:
                    pooler.learn(code, touch)
                    selector.learn(lateral)
                else:
                    selector.infer(pooler.infer(touch), lateral)

    return functools.partial(run_steps, True), functools.partial(run_steps, False)


def time_python_workload(name):
    """Return the best of three calls in this interpreter. The first one loads the kernels."""
    import laminae

    if name in CALLS:
        function = functools.partial(laminae.run, CALLS[name].split(), "report=false")
    else:
        learn, infer = create_stepping_functions(laminae)
        learn()
        function = learn if name == "learning_by_hand" else infer
    return time_call(function)


def time_workload(python, name):
    if name not in COMMANDS:
        return float(subprocess.check_output([python, __file__, "--child", name]))
    output = f"{name}{abs(hash(python))}"
    command = [python, "-m", "laminae", *COMMANDS[name].replace("OUTPUT", output).split()]
    environment = dict(os.environ)
    if name == "first_run":
        environment["NUMBA_CACHE_DIR"] = tempfile.mkdtemp(dir=Path.cwd())
    run = functools.partial(
        subprocess.run, command, check=True, capture_output=True, env=environment
    )
    if "OUTPUT" in COMMANDS[name] and not Path(output).exists():
        run()  # finishes the jobs that each timed call resumes
    return time_call(run, repeats=1)


def main(other_python, *names):
    names = names or [*COMMANDS, *CALLS, "learning_by_hand", "inference_by_hand"]
    os.chdir(tempfile.mkdtemp())
    os.environ["PYTHONPATH"] = str(Path.cwd())
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
    Path("idle.py").write_text(IDLE_PLUGIN)
    Path("idle-1.dist-info").mkdir()
    Path("idle-1.dist-info/METADATA").write_text("Name: idle\nVersion: 1\n")
    Path("idle-1.dist-info/entry_points.txt").write_text("[laminae]\nidle = idle\n")
    np.save("large", (np.random.default_rng(0).random((10_000, 500)) < 0.2).astype(np.uint8))
    print("| workload | other | this version | speed-up |\n|---|---|---|---|")
    for name in names:
        [other], [current] = time_alternately(
            functools.partial(time_workload, other_python, name),
            functools.partial(time_workload, sys.executable, name),
            rounds=8 if name == "four_figures" else 3,  # it varies most, as it loads both cores
        )
        print(f"| {name} | {other:.3g} s | {current:.3g} s | {other / current:.2f} |", flush=True)


if __name__ == "__main__":
    if sys.argv[1] == "--child":
        print(time_python_workload(sys.argv[2]))
    else:
        main(*sys.argv[1:])
