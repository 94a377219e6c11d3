"""Switches each optimization off in a copy of the source, and times the workload that it serves.

Usage: python optimizations.py [NAME ...]
"""

import functools
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

import numpy as np
from measure import print_header, print_row, time_alternately, time_call

ROOT = Path(__file__).parents[2]
PACKAGES = ("framework/laminae", "plugins/laminae_plugins")
MANY_OBJECTS = "experiment=fault_tolerance world.objects=130 layer.columns=6 report=false"
FAULT_SWEEP = "-m experiment=fault_tolerance fault.probability=range(0,1,0.01) report=false"
CONVERGENCE = "experiment=convergence world.objects=150 layer.columns=3 report=false"
LONG_TESTS = (
    "experiment=fault_tolerance world.objects=60 task.traversals=30 fault.probability=0.2 "
    "selector=fault_tolerant report=false"
)
DEMO = "experiment=helmholtz_demo"
RWS = (
    "experiment=density world.train=large.npy layer.hidden=[200,200] rule=rws rule.epochs=6 "
    "task.samples=100 report=false"
)


class Ablation(NamedTuple):
    """A workload, and the (file, text, replacement) edits that switch an optimization off."""

    arguments: str
    edits: list[tuple[str, str, str]]


ABLATIONS = {
    "full_scan": Ablation(
        MANY_OBJECTS,
        [
            (
                "laminae/_sparse/segments.py",
                "if len(active.indices) > self.width and",
                "if False and",
            )
        ],
    ),
    "merged_steps": Ablation(
        MANY_OBJECTS, [("laminae/_sparse/segments.py", "if not can_repeat or", "if True or")]
    ),
    "cached_results": Ablation(
        FAULT_SWEEP,
        [
            ("laminae/_sparse/segments.py", "self._cache.matches[potential].get(key)", "None"),
            ("laminae/_sparse/overlap_full_scan.py", "if last_votes is None or", "if True or"),
            ("laminae_plugins/cortex/codes.py", "maxsize=256", "maxsize=0"),
        ],
    ),
    "repeated_activations": Ablation(
        CONVERGENCE,
        [
            (
                "laminae_plugins/cortex/encoders/minicolumns.py",
                "if last and last.",
                "if 0 and last.",
            ),
            ("laminae/_sparse/segments.py", "== self._idle_update", "is None"),
            ("laminae/_sparse/segments.py", "_last_update[0] is segments", "_last_update is None"),
        ],
    ),
    "narrow_counts": Ablation(
        LONG_TESTS, [("laminae/_sparse/overlap_indexed.py", "_MAX_UINT8 = 255", "_MAX_UINT8 = 0")]
    ),
    "polynomial_exp": Ablation(
        RWS,
        [
            (
                "laminae_plugins/helmholtz/units.py",
                "    exponent = -min(",
                "    return np.float32(math.exp(-min(abs(z), 40)))\n    exponent = -min(",
            )
        ],
    ),
    "kernel_loading": Ablation(
        "experiment=fault_tolerance workers=0 report=false",
        [("laminae/_jit/cache.py", "def load_overload(", "def unused_method(")],
    ),
    "deferred_collection": Ablation(
        DEMO,
        [
            ("laminae/_cli/main.py", "gc.set_threshold(", "int("),
            ("laminae/_cli/main.py", "gc.freeze()", "pass"),
            ("laminae/_execution/worker.py", "gc.set_threshold(", "int("),
            ("laminae/_execution/worker_tasks.py", "gc.freeze()", "pass"),
        ],
    ),
    "one_blas_thread": Ablation(DEMO, [("laminae/_cli/main.py", "OPENBLAS_NUM_THREADS", "UNUSED")]),
    "early_workers": Ablation(
        f"{DEMO} report=false",
        [("laminae/_execution/worker.py", "while len(_idle_workers) <", "while False and 0 <")],
    ),
    "report_preload": Ablation(
        "experiment=convergence",
        [("laminae/_execution/worker_pool.py", "if self.on_started:", "if False:")],
    ),
}


def copy_source(directory, edits=()):
    """Copy the packages to `directory`, apply `edits`, and return the directory."""
    for package in PACKAGES:
        shutil.copytree(ROOT / package, directory / Path(package).name)
    for name, text, replacement in edits:
        source = (directory / name).read_text()
        if text not in source:
            raise ValueError(f"{name} does not contain {text!r}. Update ABLATIONS.")
        (directory / name).write_text(source.replace(text, replacement))
    return directory


def time_workload(source_directory, arguments):
    environment = os.environ | {"PYTHONPATH": str(source_directory)}
    environment.pop("PYTHONDONTWRITEBYTECODE", None)
    command = [sys.executable, "-m", "laminae", *arguments.split()]
    run = functools.partial(
        subprocess.run, command, check=True, capture_output=True, env=environment
    )
    return time_call(run, repeats=1)


def main(*names):
    print_header("Optimizations", "optimization", "time with it", "time without it", "factor")
    with tempfile.TemporaryDirectory() as directory:
        os.chdir(directory)
        np.save("large", (np.random.default_rng(0).random((10_000, 500)) < 0.2).astype(np.uint8))
        original = copy_source(Path(directory, "original"))
        for name in names or ABLATIONS:
            arguments, edits = ABLATIONS[name]
            edited = copy_source(Path(directory, name), edits)
            [enabled], [disabled] = time_alternately(
                functools.partial(time_workload, original, arguments),
                functools.partial(time_workload, edited, arguments),
                rounds=7,  # the first may compile kernels
            )
            print_row(name, f"{enabled:.3g} s", f"{disabled:.3g} s", f"{disabled / enabled:.2f}")


if __name__ == "__main__":
    main(*sys.argv[1:])
