"""laminae against the original programs, and against JAX."""

import functools
import importlib.util
import itertools
import json
import statistics
import subprocess
import sys
from pathlib import Path

import numpy as np
from measure import print_header, print_row, time_alternately, time_call, time_command
from scipy import stats

import laminae

COLUMNS = "workload", "baseline", "laminae", "ratio"


def print_comparison(label, baseline, current, unit="s", scale=1):
    print_row(
        label,
        f"{baseline * scale:.3g} {unit}",
        f"{current * scale:.3g} {unit}",
        f"{baseline / current:.1f}",
    )


def compare_with_originals(originals):
    print_header("Against the originals", *COLUMNS)
    figures, demo = "experiment=fault_tolerance_figures", "experiment=helmholtz_demo"
    time_command(figures), time_command(demo)  # these compile
    baseline, current = [], []
    settings = [(c, 20) for c in (1, 2, 3, 4)] + [(3, s) for s in (13, 20, 30, 40)]
    for name, setting in itertools.product(("standard", "fault_tolerant"), settings):
        baseline.append(
            time_call(
                functools.partial(originals.call_notebook, "compute_curve", name, *setting), 1
            )
        )
        current.append(time_command(figures).seconds)
    startup_time = time_call(
        lambda: originals.call_notebook("compute_success_rates", 0)
    )  # the notebook starts only once
    print_comparison(
        "the four figures",
        sum(baseline) - (len(baseline) - 1) * startup_time,
        statistics.fmean(current),
    )
    [baseline], [current] = time_alternately(
        lambda: time_call(lambda: originals.run("demo.py"), 1), lambda: time_command(demo).seconds
    )
    print_comparison("the demo", baseline, current)

    class NumpySelector(laminae.Selector):
        def choose(self, step):
            ranked = step.supported[np.argsort(-step.votes[step.supported], kind="stable")]
            return laminae.Choice(ranked[:40])

    laminae.register("numpy", NumpySelector)
    job = ["experiment=fault_tolerance", "selector=numpy", "fault.probability=0.2", "report=false"]
    [baseline], [current] = time_alternately(
        lambda: (
            (
                time_call(
                    lambda: originals.call_notebook(
                        "compute_success_rates", 3, "standard", 3, 20, 0.2
                    ),
                    1,
                )
                - startup_time
            )
            / 3
        ),
        lambda: time_call(lambda: laminae.run(job)),
    )
    print_comparison("one experiment, with a NumPy selector", baseline, current)


def compare_stepping(originals):
    print_header("Stepping one column by hand", *COLUMNS)
    rng = np.random.default_rng(0)
    codes = [rng.choice(8192, 40, replace=False).tolist() for _ in range(30)]
    objects = []
    for _ in range(10):
        code, *lateral = (rng.choice(4096, 40, replace=False).tolist() for _ in range(3))
        points = [codes[3 * location + rng.integers(3)] for location in range(10)]
        objects.append((code, lateral, [point for point in points for _ in range(10)]))
    noisy = [  # each step lacks another bit, so the pooler's input never repeats
        (
            code,
            lateral,
            [np.delete(touch, step % 40).tolist() for step, touch in enumerate(touches)],
        )
        for code, lateral, touches in objects
    ]
    column = []

    def learn(objects=objects):
        pooler = laminae.build("pooler/feedforward")
        selector = laminae.build("selector/fault_tolerant", lateral_widths=[4096] * 2)
        column[:] = pooler, selector
        for code, lateral, touches in objects:
            selector.declare(code)
            for touch in touches:
                pooler.learn(code, touch)
                selector.learn(lateral)
        selector.infer(pooler.infer(touch), lateral)  # so that no work is left for later

    def infer():
        pooler, selector = column
        for _, lateral, touches in objects:
            selector.reset()
            for touch in touches:
                selector.infer(pooler.infer(touch), lateral)

    def infer_batch():
        pooler, selector = column
        selector.reset(range(10))
        lateral = [laminae.Activity.of([t[1][i] for t in objects], 4096) for i in range(2)]
        for step in range(100):
            selector.infer(
                pooler.infer(laminae.Activity.of([t[2][step] for t in objects], 8192)), lateral
            )

    def time_original(objects):
        Path("objects.json").write_text(json.dumps(objects))
        return originals.call_notebook("time_steps_from_file", str(Path("objects.json").absolute()))

    [baseline_noisy], [current_noisy] = time_alternately(
        lambda: time_original(noisy)[0], lambda: time_call(lambda: learn(noisy)) / 1000
    )
    baseline, current = time_alternately(
        lambda: time_original(objects),
        lambda: [time_call(steps) / 1000 for steps in (learn, infer, infer_batch)],
    )
    print_comparison("a learning step, from lists", baseline[0], current[0], "µs", 1e6)
    print_comparison(
        "the same, with another input at each step", baseline_noisy, current_noisy, "µs", 1e6
    )
    print_comparison("an inference step, from lists", baseline[1], current[1], "µs", 1e6)
    print_comparison("the same, in a batch of 10", baseline[1], current[2], "µs", 1e6)


def compare_success_rates(originals):
    """Settings that the recorded reference lacks."""
    keys = "selector", "layer.columns", "selector.sample_size", "fault.probability"
    keys += "world.objects", "world.locations", "world.features"
    headings = [key.rpartition(".")[2] for key in keys]
    print_header(
        "Success rates on other settings, over 12 seeds",
        *headings,
        "original",
        "laminae",
        "p, Welch",
    )
    for setting in (
        ("standard", 5, 25, 0.22, 10, 10, 3),
        ("standard", 2, 16, 0.12, 20, 6, 5),
        ("fault_tolerant", 6, 17, 0.24, 8, 12, 2),
        ("fault_tolerant", 1, 35, 0.5, 30, 7, 4),
    ):
        arguments = [f"{key}={value}" for key, value in zip(keys, setting, strict=True)]
        rows = laminae.run(
            "experiment=fault_tolerance", "seed=range(12)", "report=false", arguments
        )
        rates = (
            originals.call_notebook("compute_success_rates", 12, *setting),
            [r["success_rate"] for r in rows],
        )
        p = stats.ttest_ind(*rates, equal_var=False).pvalue
        print_row(*setting, *(f"{statistics.fmean(r):.3f}" for r in rates), f"{p:.2f}")


def run_jax_baseline(name, *args):
    script = Path(__file__).with_name("jax_baselines.py")
    return json.loads(subprocess.check_output([sys.executable, script, name, json.dumps(args)]))


def compare_with_jax():
    if importlib.util.find_spec("jax") is None:
        print("\nJAX is not installed: pip install -e '.[benchmarks]'")
        return
    print_header("Against JAX", *COLUMNS)
    stripes = laminae.build("world/stripes")
    [baseline], [current] = time_alternately(
        lambda: run_jax_baseline("wake_sleep", 80_000),
        lambda: time_call(lambda: laminae.build("layer/helmholtz", width=9).learn(stripes), 5),
    )
    print_comparison("80,000 wake-sleep cycles", baseline, current)
    for sizes, samples, batch in (
        ([200, 200, 784], 5, 100),
        ([10, 50, 150, 112], 5, 25),
        ([70, 330, 500], 10, 50),
        ([37, 91, 260], 20, 40),
    ):
        baseline, current = time_alternately(
            functools.partial(run_jax_baseline, "rws", sizes, samples, batch, 10_000),
            functools.partial(time_rws, sizes, samples, batch, 10_000),
        )
        shape = "-".join(map(str, sizes))
        print_comparison(
            f"rws {shape}, K={samples}, batch {batch}: a pattern",
            baseline[0],
            current[0],
            "µs",
            1e6,
        )
        print_comparison(f"evaluating {shape}: a draw", baseline[1], current[1], "µs", 1e6)


def time_rws(sizes, samples, batch, count):
    """Return the seconds per training pattern and per evaluation draw: the minimum of 3 runs."""
    np.save("bits.npy", bits := np.random.default_rng(0).random((count, sizes[-1])) < 0.13)
    np.save("held_out.npy", bits[:200])
    job = (
        "experiment=density world.train=bits.npy world.valid=held_out.npy world.test=held_out.npy "
        f"layer.hidden={json.dumps(sizes[:-1], separators=(',', ':'))} rule.samples={samples} "
        f"rule.batch_size={batch} rule.epochs=1 task.samples=500 report=false"
    ).split()
    runs = [laminae.run(job) for _ in range(3)]
    load = f"load={runs[0].output / runs[0][0]['layer_file']}"
    # With `load`, the job only evaluates: 400 patterns, with 500 draws each.
    evaluation = min(laminae.run(job, load, "save=false")[0]["seconds"] for _ in range(3))
    return 1 / max(run[0]["examples_per_second"] for run in runs), evaluation / 200_000
