"""Regenerate the samples in this directory. It requires laminae 0.1.0 (commit 0a2f506).

Usage: python generate.py CHECKOUT_OF_THE_RELEASE
"""

import contextlib
import json
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import laminae

DIRECTORY = Path(__file__).parent.absolute()
KINDS = ["task", "world", "layer", "rule", "encoder", "pooler", "selector", "placement", "fault"]
RECOGNITION = "experiment=fault_tolerance world.objects=5 world.locations=6"
SWITCH = "experiment=object_switch world.objects=5 world.locations=6"
DEMO = "experiment=helmholtz_demo rule.cycles=5000"
DENSITY = (
    "experiment=density rule=wake_sleep rule.cycles=3000 save=false "
    "world.train_size=200 world.valid_size=50 world.test_size=50"
)
BASELINE_COMMANDS = [
    "experiment=fault_tolerance fault.probability=0.25",
    "experiment=fault_tolerance selector=fault_tolerant fault.probability=0.45 seed=1",
    f"{RECOGNITION} selector=standard,fault_tolerant,published fault.probability=0.2,0.35 seed=2",
    f"{RECOGNITION} layer.columns=1 selector.sample_size=30 fault.probability=0.3 seed=3",
    f"{RECOGNITION} selector=fault_tolerant fault.duration=step,touch,test fault.probability=0.3",
    f"{RECOGNITION} selector=standard,published fault=false_positive fault.probability=0.02",
    f"{RECOGNITION} fault=mixed fault.false_negative=0.2 fault.false_positive=0.005 seed=4",
    f"{RECOGNITION} input_fault=false_negative input_fault.probability=0.35 seed=5",
    f"{RECOGNITION} fault.probability=0.2 lateral_fault=false_negative "
    "lateral_fault.probability=0.3 selector=fault_tolerant",
    f"{RECOGNITION} layer.columns=5 layer.wiring=ring layer.column_lesion=2 "
    "layer.synapse_lesion=0.3 selector=standard,fault_tolerant seed=6",
    f"{RECOGNITION} placement=random fault.probability=0.25 task.scored_traversals=3 seed=7",
    f"{SWITCH} selector=standard,fault_tolerant,published fault.probability=0.15 seed=1",
    "experiment=convergence world.objects=12 layer.columns=1,3 seed=1",
    "experiment=convergence world.objects=10 world.features=10 task.steps=1 pooler.threshold=5",
    "experiment=capacity world.objects=30 world.features=4 world.location_pool=100 "
    "layer.cell_count=512 task.tests=30",
    f"{DEMO} seed=0,1",
    f"{DEMO} layer.hidden=[2,3,6] rule.rate=0.05 seed=2",
    f"{DEMO} learning_fault=false_positive learning_fault.probability=0.05",
    f"{DENSITY} world=bars layer.hidden=[1,8] seed=3",
    f"{DENSITY} world=shifter layer.hidden=[2,6] input_fault=mixed "
    "input_fault.false_negative=0.05 input_fault.false_positive=0.05",
]
SMALL_COLUMNS = {"cell_count": 256, "columns": 2}
LAYER_SLOTS = {
    "evidence": {"selector": "evidence", "encoder": {"width": 256}},
    "minicolumns": {"selector": "published", "encoder": "minicolumns"},
}
OBJECTS = {"cup": ([0, 1, 2], [7, 7, 9]), "can": ([0, 1, 2], [7, 8, 8])}
LOCATIONS, FEATURES = [[[0], [1]], [[2], [0]]], [[[7], [7]], [[9], [7]]]
LOAD_COMMAND = (
    "experiment=fault_tolerance world.objects=3 world.locations=4 layer.columns=2 "
    "layer.cell_count=256 encoder.width=256 selector=fault_tolerant fault.probability=0.3"
)


def run_command(command, *overrides):
    return laminae.run("workers=0", "report=false", *command.split(), *overrides)


def get_metrics(results):
    # The definition of touches_to_recognise changed after the release.
    names = [
        metric.name
        for metrics in results.metrics.values()
        for metric in metrics
        if not metric.timing
    ]
    return [
        {name: row[name] for name in names if name in row and name != "touches_to_recognise"}
        for row in results
    ]


def write_json(name, entries):
    lines = [f"{json.dumps(key)}: {json.dumps(value)}" for key, value in entries.items()]
    (DIRECTORY / name).write_text("{\n" + ",\n".join(lines) + "\n}\n")


def write_baselines(scratch):
    baselines = {}
    for index, command in enumerate(BASELINE_COMMANDS):
        results = run_command(command, f"output={scratch}/baseline{index}")
        assert results.ok, command
        baselines[command] = get_metrics(results)
    write_json("baselines.json", baselines)


def write_manual(checkout):
    directory = DIRECTORY / "manual"
    directory.mkdir(exist_ok=True)
    commands = []
    for page in [checkout / "README.md", *sorted(checkout.glob("docs/*.md"))]:
        text = page.read_text("utf-8")
        if blocks := re.findall(r"```python\n(.*?)```", text, re.DOTALL):
            (directory / f"{page.stem}.py.txt").write_text("\n".join(blocks))
        for path, block in re.findall(r"<!-- file: (\S+) -->\n```\w+\n(.*?)```", text, re.DOTALL):
            (directory / "files" / path).parent.mkdir(parents=True, exist_ok=True)
            (directory / "files" / path).write_text(block)
        for block in re.findall(r"```(?:sh|text)\n(.*?)```", text, re.DOTALL):
            commands += [line for line in block.splitlines() if line.startswith("laminae ")]
    (directory / "commands.txt").write_text("\n".join(commands) + "\n")
    shutil.copytree(
        checkout / "conf/laminae_conf/experiment", directory / "experiments", dirs_exist_ok=True
    )
    fields = {}
    for section in (checkout / "docs/components.md").read_text("utf-8").split("\n## ")[1:]:
        fields[section.split()[0]] = re.findall(r"(?m)^\| `(\w+)` \| `", section)
    write_json("manual/fields.json", fields)


def write_scaffolds(scratch):
    (DIRECTORY / "scaffolds").mkdir(exist_ok=True)
    commands = {}
    for kind in KINDS:
        arguments = ["new-plugin", f"{scratch}/{kind}", "--kind", kind, "--name", "mine"]
        output = subprocess.check_output([sys.executable, "-m", "laminae", *arguments], text=True)
        commands[kind] = output.splitlines()[-1].strip()
        package = scratch / kind / "src" / f"laminae_mine_{kind}"
        shutil.copy(package / f"{kind}.py", DIRECTORY / f"scaffolds/{kind}.py.txt")
    shutil.copy(package / "__init__.py", DIRECTORY / "scaffolds/fault_init.py.txt")
    shutil.copy(scratch / "fault/tests/test_mine.py", DIRECTORY / "scaffolds/fault_test.py.txt")
    write_json("scaffolds/commands.json", commands)


def write_format_1(scratch):
    directory = DIRECTORY / "format_1"
    directory.mkdir(exist_ok=True)
    expected = {}
    for name, slots in LAYER_SLOTS.items():
        layer = laminae.build("layer/columns", **SMALL_COLUMNS, **slots)
        for object_name, (locations, features) in OBJECTS.items():
            layer.learn(laminae.Object(object_name, locations, features), steps=5)
        laminae.save(layer, directory / f"{name}.npz")
        layer = laminae.load(directory / f"{name}.npz")
        layer.reset()
        active_cells = [
            [column[0].tolist() for column in layer.infer(laminae.Sensing(*touch))[-1]["active"]]
            for touch in zip(LOCATIONS, FEATURES, strict=True)
            for _ in range(2)
        ]
        expected[name] = {"locations": LOCATIONS, "features": FEATURES, "active": active_cells}

    machine = laminae.build(
        "layer/helmholtz",
        width=9,
        hidden=[2, 4],
        autoregressive=True,
        rule={"name": "rws", "epochs": 2},
    )
    world = laminae.build("world/stripes")
    machine.learn(world)
    laminae.save(machine, directory / "rws.npz")
    patterns = world.distribution().patterns.astype(int)
    expected["rws"] = {
        "patterns": patterns.tolist(),
        "log_probability": machine.log_probability(patterns).values.tolist(),
    }

    for name, command in {"columns": LOAD_COMMAND, "helmholtz": f"{DEMO} seed=4"}.items():
        results = run_command(command, "save=true", f"output={scratch}/saved_{name}")
        shutil.copy(results.output / results[0]["layer_file"], directory / f"run_{name}.npz")
        expected[f"run_{name}"] = {"command": command, "metrics": get_metrics(results)[0]}

    results = run_command(
        "experiment=density world=stripes world.train_size=100 world.valid_size=20 "
        "world.test_size=20 layer.hidden=[3] rule.epochs=3 rule.rate=0.01,1e8 seed=0,1 save=false",
        "output=failed_job",
    )
    assert {row["status"] for row in results} == {"ok", "failed"}
    (directory / "failed_job").mkdir(exist_ok=True)
    shutil.copy(results.output / "laminae.sqlite", directory / "failed_job")
    expected["failed_job"] = list(results)
    write_json("format_1/expected.json", expected)


if __name__ == "__main__":
    checkout = Path(sys.argv[1]).absolute()
    with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch):
        write_manual(checkout)
        write_scaffolds(Path(scratch))
        write_baselines(Path(scratch))
        write_format_1(Path(scratch))
