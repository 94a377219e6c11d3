"""State in class attributes and globals does not pass between jobs, or get lost in saving."""

import array
import collections
import ctypes
import functools
import importlib
import io
import itertools
import queue
import random
import sys
import types
from pathlib import Path
from typing import Annotated

import numpy as np
import pandas as pd
import pytest
from scipy import sparse, stats

import laminae
from laminae import AFTER_TRAINING, Metric, Result, Slot, UserError
from laminae._components.global_generators import get_global_generator_states

LAYER = Slot("layer", laminae.Layer, "static")
SOURCE = """
import collections, functools, random, types
import numpy as np
import laminae

class Box:
    total = 0

{declaration}

class Static(laminae.Layer[config_type]):
    learned = ()
    items, array = [], np.zeros(1)

    def setup(self):
        {setup}

    def learn_world(self, world):
        {train}

    def compute_representation(self, examples):
        {evaluate}
"""


class GainConfig(laminae.Config):
    gain: Annotated[float, AFTER_TRAINING] = 1.0


class StaticTask(laminae.Task[laminae.Config]):
    slots = (LAYER,)
    metrics = (Metric("y", "Y", headline=True),)

    def setup(self):
        self.layer = self.build(LAYER)

    def train(self):
        self.layer.learn_world(None)

    def evaluate(self):
        return Result(
            {"y": float(self.layer.compute_representation(None) * self.layer.config.gain)}
        )


def register_layer(train, evaluate, declaration="", setup="pass"):
    """Register a layer with these statements, as a script would. Return the script's globals."""
    namespace = {"__name__": "__main__", "config_type": GainConfig}
    exec(SOURCE.format(**locals()), namespace)
    laminae.register("static", namespace["Static"])
    laminae.register("static", StaticTask)
    return namespace


def create_seeded_distribution():
    distribution = stats.uniform()
    distribution.random_state = np.random.default_rng(0)
    return distribution


# In each case, one training changes the value of the second statement from 0 to 1.
TRAINED_STATE = {
    "Static.items": ("self.items.append(1)", "return len(self.items)"),
    "Static.array": ("self.array[:] += 1", "return self.array[0]"),
    "Static.total": (
        "type(self).total = getattr(self, 'total', 0) + 1",
        "return getattr(self, 'total', 0)",
    ),
    "Box.total": ("Box.total += 1", "return Box.total"),
    "__main__.total": ("global total; total += 1", "return total", "total = 0"),
    "__main__.nested": ("nested['a'][0] += 1", "return nested['a'][0]", "nested = {'a': [0]}"),
    "__main__.box": ("box.size += 1", "return box.size", "box = Box(); box.size = 0"),
    "__main__.hidden": (
        "get_hidden().add(len(get_hidden()))",
        "return len(get_hidden())",
        "hidden = set()\ndef get_hidden(): return hidden",
    ),
    "get_total.total": (
        "get_total.total = get_total() + 1",
        "return get_total()",
        "def get_total(): return getattr(get_total, 'total', 0)",
    ),
    "default argument of get_items": (
        "get_items().append(1)",
        "return len(get_items())",
        "def get_items(items=[]): return items",
    ),
    "add.total": (
        "add(1)",
        "return add(0)",
        "def create(total=0):\n def add(step):\n  nonlocal total\n  total += step\n  return total\n"
        " return add\nadd = create()",
    ),
    "cached result of load": (
        "load()[0] += 1",
        "return load()[0]",
        "@functools.cache\ndef load(): return np.zeros(1)",
    ),
    "cached result of get": (
        "get('a').append(1)",
        "return len(get('a'))",
        "@functools.lru_cache(2)\ndef get(key): return []",
    ),
    "__main__.model": (
        "get_model()['total'] += 1",
        "return get_model()['total']",
        "model = None\ndef get_model():\n global model\n model = model or {'total': 0}\n"
        " return model",
    ),
    "__main__.models": (
        "get_model('a').append(1)",
        "return len(get_model('a'))",
        "models = {}\ndef get_model(key):\n if key not in models: models[key] = []\n"
        " return models[key]",
    ),
}


@pytest.mark.parametrize("name", TRAINED_STATE)
def test_each_job_starts_from_the_same_static_state(run, name):
    register_layer(*TRAINED_STATE[name])
    assert [row["y"] for row in run("task=static seed=0,1 layer.gain=1,2")] == [1, 2, 1, 2]


@pytest.mark.parametrize("name", TRAINED_STATE)
def test_job_refuses_to_save_a_layer_that_depends_on_static_state(run, name):
    register_layer(*TRAINED_STATE[name])
    assert name in run("task=static save=true")[0]["error"]
    [row] = run("task=static save=if_possible")
    assert (row["y"], row.get("layer_file")) == (1, None)


@pytest.mark.parametrize("name", TRAINED_STATE)
def test_save_refuses_a_layer_that_depends_on_static_state(name):
    register_layer(*TRAINED_STATE[name])
    layer = laminae.build("layer/static")
    layer.learn_world(None)
    with pytest.raises(UserError, match=name):
        laminae.save(layer, "layer.npz")


@pytest.mark.parametrize(
    ("create", "use"),
    [
        (lambda: np.random.default_rng(0), "value.random()"),
        (lambda: np.random.RandomState(0), "value.normal()"),
        (lambda: random.Random(0), "value.random()"),
        (lambda: np.random.default_rng(0).random, "value()"),
        (lambda: random.Random(0).random, "value()"),
        (lambda: functools.partial(random.Random.random, random.Random(0)), "value()"),
        (create_seeded_distribution, "value.rvs()"),
        (lambda: collections.deque([1, 2, 3]), "value.popleft()"),
        (lambda: collections.Counter(a=1), "value.update('a') or value['a']"),
        (lambda: types.SimpleNamespace(items=[1, 2, 3]), "value.items.pop()"),
        (lambda: sparse.csr_array([[1.0]]), "value.__imul__(2).sum()"),
        (lambda: pd.DataFrame({"a": [1, 2], "b": ["x", "y"]}), "value.pop('a').sum()"),
        (lambda: pd.Series([1.0]), "value.__setitem__(0, value[0] + 1) or value[0]"),
        (lambda: np.array([[1, 2], None], object), "value[0].pop()"),
        (lambda: array.array("d", [1]), "value.__setitem__(0, value[0] + 1) or value[0]"),
        (lambda: collections.ChainMap({"a": 1, "b": 2}), "value.popitem()[1]"),
        (lambda: io.StringIO("12"), "int(value.read(1))"),
        (lambda: iter([1, 2, 3]), "next(value)"),
        (lambda: stats.qmc.Halton(1, rng=0), "value.random(1)[0, 0]"),
    ],
)
def test_static_state_that_evaluation_changes_is_restored(run, create, use):
    register_layer("pass", f"return 1 * ({use})")["value"] = create()
    expected = eval(use, {"value": create()})
    assert [row["y"] for row in run("task=static layer.gain=1,2")] == [expected, 2 * expected]


@pytest.mark.parametrize(
    ("declaration", "write", "read"),
    [
        (
            "table = laminae.Table('title', ['a'], [])",
            "table.rows.append([7])",
            "return repr(table).count('7')",
        ),
        (
            "import operator\nindices = []\nselect = operator.itemgetter(indices)",
            "indices.append(0)",
            "return len(select(np.ones(1)))",
        ),
    ],
    ids=["dataclass", "itemgetter"],
)
def test_state_that_only_library_code_reads_is_restored(run, declaration, write, read):
    register_layer(write, read, declaration)
    assert [row["y"] for row in run("task=static seed=0,1")] == [1, 1]


@pytest.mark.parametrize("draw", ["random.random()", "np.random.random()"])
@pytest.mark.parametrize("draws_in_training", [False, True])
def test_global_generators_are_seeded_for_each_job(run, draw, draws_in_training):
    register_layer(draw if draws_in_training else "pass", f"return {draw}")
    caller_state = get_global_generator_states()
    first, second = (run(f"task=static seed={seed}")[0]["y"] for seed in (0, 1))
    assert first != second
    rows = run("task=static seed=0,1 layer.gain=1,2")
    assert [row["y"] for row in rows] == [first, 2 * first, second, 2 * second]
    assert get_global_generator_states() == caller_state


@pytest.mark.parametrize(
    ("statement", "name"), [("return next(self.ids)", "Static.ids"), ("return next(ids)", "ids")]
)
def test_unpicklable_static_state_is_refused_by_name(run, statement, name):
    namespace = register_layer("pass", statement)
    namespace["ids"] = itertools.count()
    if name == "Static.ids":
        namespace["Static"].ids = namespace.pop("ids")
    with pytest.raises(UserError, match=f"{name} cannot be pickled"):
        run("task=static")


@pytest.fixture
def local_module(monkeypatch):
    """Return an empty imported module, whose attributes need not be picklable."""
    monkeypatch.syspath_prepend(Path.cwd())
    monkeypatch.setattr(laminae, "_IMPORTED", float("inf"))
    Path("local_state.py").write_text("")
    yield importlib.import_module("local_state")
    del sys.modules["local_state"]


@pytest.mark.parametrize(
    "create",
    [
        lambda: itertools.count(1),
        lambda: itertools.islice(itertools.cycle([1, 2]), 2, None),
        lambda: (number for number in [1, 1, 2]),
        lambda: iter(range(1, 4)),
        lambda: map(abs, range(1, 4)),
    ],
)
def test_irreversible_change_fails_the_later_jobs_by_name(run, local_module, create):
    local_module.ids = create()
    register_layer("pass", "return next(local_state.ids)", "import local_state")
    first, second = run("task=static layer.gain=1,2")
    assert (first["y"], second["status"]) == (1, "failed")
    assert "local_state.ids" in second["error"]


def test_irreversible_change_in_setup_is_refused_by_name(run, local_module):
    local_module.ids = itertools.count()
    register_layer("pass", "return 1", "import local_state", setup="next(local_state.ids)")
    with pytest.raises(UserError, match=r"local_state\.ids"):
        run("task=static")


def test_object_with_unreadable_state_is_refused_by_name(run, local_module):
    local_module.items = queue.SimpleQueue()
    register_layer("pass", "return local_state.items.qsize()", "import local_state")
    with pytest.raises(UserError, match=r"local_state\.items"):
        run("task=static")


@pytest.mark.parametrize(
    "create", [lambda file: pd.read_csv(file, chunksize=1), lambda file: map(int, file)]
)
def test_iterator_over_a_handle_is_refused_by_name(run, local_module, create):
    Path("numbers.txt").write_text("1\n2\n3\n")
    register_layer("next(local_state.reader)", "return 1", "import local_state")
    with Path("numbers.txt").open() as file:
        local_module.reader = create(file)
        with pytest.raises(UserError, match=r"local_state\.reader"):
            run("task=static seed=0,1")


def test_file_position_and_c_array_are_restored(run, local_module):
    Path("numbers.txt").write_text("1\n2\n")
    statements = "local_state.c_array[0] += next(map(int, local_state.file))"
    register_layer(statements, "return local_state.c_array[0]", "import local_state")
    with Path("numbers.txt").open() as local_module.file:
        local_module.c_array = (ctypes.c_int * 1)()
        assert [row["y"] for row in run("task=static seed=0,1")] == [1, 1]


def test_change_to_an_object_that_two_library_objects_share_fails_by_name(run):
    namespace = register_layer("first.maps[0]['a'] += 1", "return second['a']")
    shared = {"a": 0}
    namespace |= {"first": collections.ChainMap(shared), "second": collections.ChainMap(shared)}
    first, second = run("task=static seed=0,1")
    assert first["y"] == 1
    assert "__main__.second" in second["error"]


@pytest.mark.parametrize(
    ("body", "use"),
    [
        ("return itertools.count(1)", "next(load())"),
        ("return np.random.random()", "load()"),
        ("table.append(1)", "load() or len(table)"),
    ],
)
def test_cache_that_cannot_serve_another_job_is_cleared(run, body, use):
    declaration = f"import itertools\ntable = []\n@functools.cache\ndef load(): {body}"
    alone = []
    for seed in (0, 1):
        register_layer("pass", f"return {use}", declaration)
        alone.append(run(f"task=static seed={seed}")[0]["y"])
    register_layer("pass", f"return {use}", declaration)
    assert [row["y"] for row in run("task=static seed=0,1")] == alone


def test_read_only_data_is_loaded_once_and_training_stays_shared(run):
    namespace = register_layer(
        "log.append('train'); self.weight = frame.groupby('b').a.sum()['x'] + load().values[0, 0]",
        "return self.weight + frame.loc[1, 'a'] + len(load()[frame.t.dt.day == 1])",
        "log = []\n@functools.cache\ndef load(): log.append('load'); return frame.copy()",
    )
    namespace["frame"] = pd.DataFrame(
        {"a": [1, 2], "b": ["x", "y"], "t": pd.date_range("2020", periods=2)}
    )
    assert [row["y"] for row in run("task=static seed=0,1 layer.gain=1,2")] == [5, 10, 5, 10]
    assert namespace["log"] == ["train", "load", "train"]


def test_reading_a_sparse_array_keeps_training_shared(run):
    namespace = register_layer(
        "log.append('train'); self.weight = matrix.max()", "return self.weight", "log = []"
    )
    namespace["matrix"] = sparse.csr_array(([3.0], [0], [0, 1]))
    assert [row["y"] for row in run("task=static layer.gain=1,2")] == [3, 6]
    assert namespace["log"] == ["train"]


def test_kernel_follows_its_globals(run, monkeypatch):
    def freeze_globals(function, options):  # as Numba does, without the time of compiling
        return types.FunctionType(function.__code__, dict(function.__globals__))

    monkeypatch.setattr(sys.modules["laminae._jit.kernel"], "create_dispatcher", freeze_globals)
    declaration = "scale = 1\n@laminae.kernel\ndef get_scale(): return scale"
    namespace = register_layer("pass", "return get_scale()", declaration)
    for scale in (1, 2):
        namespace["scale"] = scale
        assert run("task=static")[0]["y"] == scale
    setup = "global scale; scale = int(self.config.gain)"
    register_layer("pass", "return get_scale()", declaration, setup)
    assert [row["y"] for row in run("task=static layer.gain=1,2")] == [1, 4]


def test_validation_and_saving_preserve_the_global_generators(run):
    register_layer("pass", "return 1", setup="random.random(); np.random.random()")
    layer, caller_state = laminae.build("layer/static"), get_global_generator_states()
    assert run("task=static").ok
    laminae.save(layer, "layer.npz")
    assert get_global_generator_states() == caller_state


def test_static_state_that_setup_changes_is_restored_after_validation(run):
    register_layer("pass", "return sum(self.items)", setup="self.items.append(self.config.gain)")
    assert [row["y"] for row in run("task=static layer.gain=1,2,3")] == [1, 4, 9]


def test_static_state_of_a_module_that_a_job_imports_is_restored(run, monkeypatch):
    monkeypatch.syspath_prepend(Path.cwd())
    Path("late_module.py").write_text("items = []")
    importlib.invalidate_caches()
    register_layer(
        "import late_module; late_module.items.append(1)",
        "from late_module import items; return len(items)",
    )
    try:
        assert [row["y"] for row in run("task=static seed=0,1")] == [1, 1]
    finally:
        del sys.modules["late_module"]


def test_layer_that_aliases_a_static_array_is_saved_whole(run):
    register_layer("self.weights += 1", "return self.weights[0]", setup="self.weights = self.array")
    results = run("task=static save=true")
    assert results[0]["y"] == results.load_layer(0).compute_representation(None) == 1


def test_counters_and_logs_accumulate_and_training_stays_shared(run):
    namespace = register_layer(
        "global total; total += 1; Box.total += 1; self.items.append(1); counts['a'] += 1",
        "return 1",
        "total, counts = 0, collections.Counter()",
    )
    assert run("task=static seed=0,1 layer.gain=1,2 save=true").ok
    counts = [namespace["total"], namespace["Box"].total, namespace["counts"]["a"]]
    assert (counts, namespace["Static"].items) == ([2, 2, 2], [1, 1])


def test_cache_does_not_prevent_saving(run):
    register_layer(
        "self.weight = compute(2)",
        "return self.weight + compute(3)",
        "cache = {}\ndef compute(x):\n if x not in cache: cache[x] = x * x\n return cache[x]",
    )
    results = run("task=static save=true")
    assert results[0]["y"] == 13
    layer = laminae.build("layer/static")
    layer.learn_world(None)
    laminae.save(layer, "layer.npz")
    assert results.load_layer(0).weight == laminae.load("layer.npz").weight == 4


def test_built_in_components_need_no_snapshot():
    static_state = laminae.build("layer/helmholtz", width=4).context.job_state.static_state
    assert not static_state.has_plugin_code
