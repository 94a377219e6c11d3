"""Each feature through each interface, and growth with the size of the job."""

import os
import resource
import tempfile
import time
from pathlib import Path

import numpy as np
from measure import print_header, print_row, time_call, time_command

import laminae

FT = "experiment=fault_tolerance fault.probability=0.2"
IDLE = """
from laminae import *
class IdleConfig(Config):
    x: float = 0
class Idle(Task[IdleConfig]):
    metrics = (Metric("y", "Y", headline=True),)
    def train(self): pass
    def evaluate(self): return Result({"y": self.config.x})
@hookimpl
def laminae_register(register): register("idle", Idle)
"""


def write_patterns(name, count, width):
    bits = (np.random.default_rng(0).random((count, width)) < 0.2).astype(np.uint8)
    np.savetxt(f"{name}.csv", bits, "%d", ",")
    np.save(name, bits)


def write_objects(name, objects):
    rng = np.random.default_rng(0)
    rows = (f"o{o},L{p},{rng.integers(9)}\n" for o in range(objects) for p in range(20))
    Path(f"{name}.csv").write_text("object,location,feature\n" + "".join(rows))
    Path(f"{name}.yaml").write_text(
        "".join(f"o{o}: {[[p, int(rng.integers(9))] for p in range(20)]}\n" for o in range(objects))
    )


def measure_interfaces():
    print_header(
        "Each feature, through each interface",
        "experiment",
        "the job",
        "Python",
        "command",
        "-m, 4 seeds",
    )
    write_patterns("small", 2000, 60)
    write_patterns("large", 20_000, 500)
    write_objects("objects", 30)
    for arguments in (
        "helmholtz_demo",
        "stripes_best",
        "density world.train=small.csv rule.epochs=5",
        "density world.train=large.npy rule.epochs=2",
        "density world=bars world.test_size=1000 rule.epochs=5 input_fault=mixed "
        "input_fault.false_negative=0.1",
        "fault_tolerance",
        "fault_tolerance world.objects=70 layer.columns=5",
        "fault_tolerance selector=evidence fault.probability=0.9",
        "fault_tolerance fault=false_positive fault.probability=0.05",
        "fault_tolerance record=[active]",
        "fault_tolerance world=object_file world.path=objects.csv",
        "object_switch",
        "convergence",
        "convergence world.objects=180 layer.columns=3",
        "capacity",
        "novelty",
        "active_sensing placement=active",
        "digits",
        "path_integration",
        "linear_probe layer=helmholtz world=shifter",
        "linear_probe layer=columns world=random_objects",
    ):
        call = f"experiment={arguments} report=false".split()
        laminae.run(call)  # this compiles
        start_time = time.perf_counter()
        job, python = laminae.run(call)[0]["seconds"], time.perf_counter() - start_time
        single, swept = (
            time_command(f"experiment={arguments} {sweep}") for sweep in ("", "-m seed=range(4)")
        )
        print_row(
            f"`{arguments}`", *(f"{t:.2f} s" for t in (job, python, single.seconds, swept.seconds))
        )


def measure_growth():
    print_header("Growth", "from", "to", "the job", "peak memory")
    write_patterns("base", 5000, 100)
    write_patterns("tenfold", 50_000, 100)
    density = "experiment=density rule.epochs=3 task.samples=100"
    for base, small, large in (
        (FT, "world.objects=10", "world.objects=100"),
        (f"{FT} world.locations=20", "layer.columns=2", "layer.columns=20"),
        (f"{FT} world.locations=30 layer.wiring=ring", "layer.columns=3", "layer.columns=30"),
        (FT, "layer.cell_count=4096", "layer.cell_count=40960"),
        ("experiment=convergence", "world.objects=30", "world.objects=300"),
        (density, "world.train=base.csv", "world.train=tenfold.csv"),
    ):
        costs, times = [], []
        for size in (small, large):
            # The first seed loads the kernels, and the second is timed.
            output = tempfile.mkdtemp(dir=".")
            costs.append(
                time_command(f"{base} {size} -m seed=0,1 workers=1 report=false output={output}")
            )
            times.append(laminae.Results(output)[-1]["seconds"])
        memory = f"{costs[0].largest_mb:.0f} to {costs[1].largest_mb:.0f} MB"
        first = f"{base.removeprefix(FT)} {small}".strip()
        print_row(
            f"`{first}`", large.partition("=")[2], "{:.3g} to {:.3g} s".format(*times), memory
        )


def measure_largest_job():
    print_header("The largest job", "workload", "cost")
    arguments = "experiment=fault_tolerance layer.columns=8 world.objects=1000"
    print_row("1,000 objects in 8 columns", time_command(arguments))


def measure_sweeps():
    print_header(
        "Sweeps of a task that does nothing", "sweep", "a job", "parent", "resuming", "`report`"
    )
    info = Path("site/idle-1.dist-info")
    info.mkdir(parents=True)
    (info / "METADATA").write_text("Name: idle\nVersion: 1\n")
    (info / "entry_points.txt").write_text("[laminae]\nidle = idle\n")
    Path("site/idle.py").write_text(IDLE)
    env = os.environ | {"PYTHONPATH": str(Path("site").absolute())}
    start = time_command("task=idle report=false", env=env, repeats=2).seconds
    for jobs in (1000, 10_000, 100_000):
        arguments = (
            f"-m task=idle task.x=range({jobs // 10}) seed=range(10) report=false output=idle{jobs}"
        )
        first, resumed = time_command(arguments, env=env), time_command(arguments, env=env)
        report = time_command(f"report idle{jobs}", env=env)
        time_per_job = f"{(first.seconds - start) / jobs * 1000:.2f} ms"
        print_row(
            f"{jobs:,} jobs",
            time_per_job,
            f"{first.parent_mb:.0f} MB",
            f"{resumed.seconds:.1f} s",
            f"{report.seconds:.1f} s",
        )


def measure_files():
    print_header("Files", "workload", "small", "ten times that")
    for scale in (1, 10):
        write_patterns(f"p{scale}", 5000 * scale, 200)
        write_objects(f"o{scale}", 500 * scale)
    for label, read in (
        (
            "5,000 x 200 patterns, as text",
            lambda s: laminae.build("world/pattern_file", train=f"p{s}.csv").splits(),
        ),
        (
            "the same, as .npy",
            lambda s: laminae.build("world/pattern_file", train=f"p{s}.npy").splits(),
        ),
        (
            "10,000 points, as CSV",
            lambda s: laminae.build("world/object_file", path=f"o{s}.csv").objects(),
        ),
        (
            "the same, as YAML",
            lambda s: laminae.build("world/object_file", path=f"o{s}.yaml").objects(),
        ),
    ):
        print_row(
            f"reading {label}",
            *(f"{time_call(lambda s=s, read=read: read(s), 1):.3f} s" for s in (1, 10)),
        )
    layers = [laminae.build("layer/columns", columns=3) for _ in range(2)]
    for layer, objects in zip(layers, (20, 200), strict=True):
        for item in laminae.build("world/random_objects", objects=objects).objects():
            layer.learn(item)
    saves = [time_call(lambda i=i: laminae.save(layers[i], f"{i}.npz")) for i in range(2)]
    print_row("saving 3 columns with 20 objects", *(f"{t:.3f} s" for t in saves))
    print_row(
        "loading them",
        *(f"{time_call(lambda i=i: laminae.load(f'{i}.npz')):.3f} s" for i in range(2)),
    )
    for label, arguments in (
        ("one job", "fault_tolerance"),
        ("the four figures", "fault_tolerance_figures"),
    ):
        outputs = [
            laminae.run(f"experiment={arguments}", "report=false", f"seed=range({n})").output
            for n in (1, 10)
        ]
        print_row(
            f"`report` on {label}; on ten seeds",
            *(f"{time_command(f'report {output}').seconds:.2f} s" for output in outputs),
        )


def measure_startup():
    print_header("Starting and refusing", "workload", "cost")

    def limit_memory():
        resource.setrlimit(resource.RLIMIT_AS, (4 * 2**30, 4 * 2**30))

    Path("conf/experiment").mkdir(parents=True)
    nested_aliases = "a0: &a0 [x, x]\n" + "".join(
        f"a{i + 1}: &a{i + 1} [*a{i}, *a{i}]\n" for i in range(60)
    )
    Path("conf/experiment/aliases.yaml").write_text(nested_aliases)
    print_row("`--help`", time_command("--help", repeats=3))
    for label, arguments in (
        ("a misspelt key", f"{FT} layer.colums=2"),
        ("a billion cells", f"{FT} layer.cell_count=1000000000"),
        ("a billion jobs", f"-m {FT} seed=range(1000000000)"),
        ("an experiment file that expands without end", "--config-dir conf experiment=aliases"),
        (
            "the same as an object file",
            f"{FT} world=object_file world.path=conf/experiment/aliases.yaml",
        ),
    ):
        print_row(
            f"refusing {label}, under a 4 GB cap",
            time_command(arguments, status=2, repeats=3, preexec_fn=limit_memory),
        )
    for name in ("fault_tolerance_figures", "helmholtz_demo", "convergence", "stripes_best"):
        cold = time_command(
            f"experiment={name}",
            env=os.environ | {"NUMBA_CACHE_DIR": str(Path(f"cache/{name}").absolute())},
        )
        warm = time_command(f"experiment={name}", repeats=2)
        print_row(
            f"`{name}`", f"{warm}; first compilation adds {cold.seconds - warm.seconds:.0f} s"
        )
