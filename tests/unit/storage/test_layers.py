import json
from pathlib import Path

import numpy as np
import pytest

import laminae
from laminae import Sensing, UserError
from laminae.testing import are_equal

DATA = Path(__file__).parents[2] / "data"


def touch_all_objects(layer, objects):
    layer.reset(range(len(objects)))
    outputs = []
    for point in range(4):
        columns = [
            np.array([[getattr(t, part)[point] for t in objects]] * layer.sensors)
            for part in Sensing._fields
        ]
        outputs.append(layer.infer(Sensing(*columns), 2))
    return outputs


@pytest.mark.parametrize("selector", ["standard", "fault_tolerant", "published", "evidence"])
@pytest.mark.parametrize("encoder", ["random", "minicolumns"])
def test_loaded_columns_infer_and_continue_learning_identically(selector, encoder):
    objects = laminae.build("world/random_objects", objects=4).objects()
    fault = {"name": "false_negative", "probability": 0.3}
    layer = laminae.build(
        "layer/columns", seed=3, columns=2, selector=selector, encoder=encoder, fault=fault
    )
    for target in objects[:3]:
        layer.learn(target, 4)
    laminae.save(layer, "columns.layer")
    loaded = laminae.load("columns.layer")
    for instance in (layer, loaded):
        instance.learn(objects[3], 4)
    expected = touch_all_objects(layer, objects)
    assert expected[-1][-1]["active"][0].counts.all()
    assert are_equal(touch_all_objects(loaded, objects), expected)


@pytest.fixture
def machine():
    machine = laminae.build("layer/helmholtz", width=9, autoregressive=True, rule={"cycles": 500})
    machine.learn(laminae.build("world/stripes"))
    laminae.save(machine, "machine.npz")
    return machine


def test_loaded_machine_continues_learning_identically(machine):
    loaded = laminae.load("machine.npz")
    for instance in (machine, loaded):
        instance.learn(laminae.build("world/stripes"))
    assert np.array_equal(loaded.parameters, machine.parameters)


def rewrite_archive(change):
    with np.load("machine.npz") as archive:
        arrays = dict(archive)
    header = json.loads(str(arrays["laminae.json"]))
    change(header, arrays)
    np.savez("machine.npz", **arrays | {"laminae.json": np.array(json.dumps(header))})


@pytest.mark.parametrize(
    "damage",
    [
        lambda path: path.write_bytes(path.read_bytes()[:-200]),
        lambda path: path.write_bytes(b""),
        lambda path: path.write_bytes(path.read_bytes()[:400] + b"\xff" + path.read_bytes()[401:]),
        lambda path: path.unlink(),
        lambda path: np.savez(path, weights=np.array([print], dtype=object)),
        lambda _: rewrite_archive(lambda header, _: header.update(format=3)),
        lambda _: rewrite_archive(lambda header, _: header["shape"].update(width=8)),
        lambda _: rewrite_archive(lambda _, arrays: arrays.pop("state/parameters")),
    ],
)
def test_damaged_layer_is_refused_by_name(machine, damage):
    damage(Path("machine.npz"))
    with pytest.raises(UserError, match=r"machine\.npz"):
        laminae.load("machine.npz")


@pytest.mark.parametrize(
    ("experiment", "metric", "other"),
    [
        ("helmholtz_demo", "kl", "rule.rate=0.02"),
        ("fault_tolerance fault.probability=0.3", "mean_correct", "seed=1"),
        ("fault_tolerance", "mean_correct", "world.features=7"),
    ],
)
def test_load_key_replaces_training(run, experiment, metric, other):
    first = run(f"experiment={experiment} save=true")
    load = f"load={first.output / first[0]['layer_file']}"
    assert run(f"experiment={experiment}", load)[0][metric] == first[0][metric]
    with pytest.raises(UserError, match=f"not {other}"):
        run(f"experiment={experiment}", load, other)


def test_layers_of_format_1_open_whole():
    machine = laminae.load(DATA / "format_1/helmholtz.npz")
    stripes = laminae.build("world/stripes").distribution()
    assert np.exp(machine.log_probability(stripes.patterns).values).sum() > 0.8
    columns = laminae.load(DATA / "format_1/columns.npz")
    objects = laminae.build("world/random_objects", objects=2, locations=4, features=50).objects()
    assert touch_all_objects(columns, objects)[-1][-1]["active"] == tuple(columns.codes())


def test_load_detects_every_flipped_header_bit(machine):
    content = Path("machine.npz").read_bytes()
    start = content.rindex(b"\x93NUMPY")
    for index in range(start, start + 130):
        Path("machine.npz").write_bytes(
            content[:index] + bytes([content[index] ^ 1]) + content[index + 1 :]
        )
        with pytest.raises(UserError, match="damaged"):
            laminae.load("machine.npz")


def test_save_and_load_expand_home_directory(machine, monkeypatch, tmp_path):
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    laminae.save(machine, "~/a.npz")
    assert (tmp_path / "home/a.npz").is_file()
    assert np.array_equal(laminae.load("~/a.npz").parameters, machine.parameters)


def test_save_refuses_invalid_arguments(machine):
    with pytest.raises(UserError, match=r"layer='a\.npz'"):
        laminae.save("a.npz", machine)
    with pytest.raises(UserError, match="path=None"):
        laminae.save(machine, None)
    with pytest.raises(UserError, match="cannot be written"):
        laminae.save(machine, "machine.npz/a.npz")


def test_load_key_refuses_a_format_1_layer_whose_setting_differs(run):
    path = DATA / "release_0_1/format_1/run_helmholtz.npz"
    message = r"layer.hidden=\[.*\], not layer.hidden=auto\. It also had rule.cycles=5000\."
    with pytest.raises(UserError, match=message):
        run(f"experiment=helmholtz_demo seed=4 layer.hidden=auto load={path}")
