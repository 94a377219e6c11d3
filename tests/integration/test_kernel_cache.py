import os
import subprocess
import sys
from pathlib import Path

import pytest

HEADER = """\
import collections, enum, operator, numba, numpy as np
from numba.experimental import jitclass
from numba.extending import intrinsic, overload, overload_method, register_jitable
from laminae import kernel
"""
DOUBLING_KERNEL = "from laminae import kernel\n@kernel\ndef f(x):\n    return 2 * x\n"

# By name: a module in which VALUE is edited, and the kernel expression that evaluates to VALUE.
CACHED_DEPENDENCIES = {
    "callee": ("@kernel\ndef g(x):\n    return x + VALUE", "inner.g(0)"),
    "default": ("@kernel\ndef g(x, y=VALUE):\n    return x + y", "inner.g(0)"),
    "njit": ("@numba.njit\ndef g(x):\n    return x + VALUE", "inner.g(0)"),
    "closure": ("def make(n):\n    return kernel(lambda: n)\ng = make(VALUE)", "inner.g()"),
    "constant": ("N = VALUE", "(lambda: inner.N)()"),
    "string": ("TEXT = 'x' * VALUE", "len(inner.TEXT)"),
    "dtype": ("TYPE = [None, np.int8, np.int16][VALUE]", "np.zeros(1, inner.TYPE).itemsize"),
    "enum_class": ("class E(enum.Enum):\n    A = VALUE", "inner.E.A.value"),
    "enum_member": ("class E(enum.IntEnum):\n    A = VALUE\nA = E.A", "inner.A.value"),
    "field_order": (
        "P = collections.namedtuple('P', ['', 'x y', 'y x'][VALUE])",
        "inner.P(1, 2).x",
    ),
    "jitable": ("@register_jitable\ndef g():\n    return VALUE", "inner.g()"),
    "overloaded": (
        "def g(): ...\nVALUES = [VALUE]\n"
        "@overload(g)\ndef _():\n    n = VALUES[0]\n    return lambda: n",
        "inner.g()",
    ),
    "method": (
        "@overload_method(numba.types.Array, 'custom')\ndef _(x):\n    return lambda x: VALUE",
        "np.zeros(1).custom()",
    ),
    "numpy_overload": (
        "@overload(np.ndim)\ndef _(x, y):\n    return lambda x, y: VALUE",
        "np.ndim(0, 0)",
    ),
}
UNCACHED_DEPENDENCIES = {
    "compiled_class": (
        "@jitclass([])\nclass C:\n    def __init__(self): pass\n    def get(self): return VALUE",
        "inner.C().get()",
    ),
    "class_attribute": (
        "class Settings:\n    N = VALUE\ndef g(): ...\n"
        "@overload(g)\ndef _():\n    n = Settings.N\n    return lambda: n",
        "inner.g()",
    ),
    "data_file": (
        "open('value.txt', 'w').write('VALUE')\ndef g(): ...\n"
        "@overload(g)\ndef _():\n    n = int(np.loadtxt('value.txt'))\n    return lambda: n",
        "inner.g()",
    ),
}
REPORT_RESULTS = """
import importlib, sys
for name in {names}:
    f = importlib.import_module("outer_" + name).f
    print(name, f(), bool(f._dispatcher.stats.cache_hits))
"""


def run_python(code, **environment):
    command = [sys.executable, "-B", "-c", f"import logging; logging.basicConfig(level=20)\n{code}"]
    environment = os.environ | environment
    return subprocess.run(command, capture_output=True, text=True, check=True, env=environment)


def test_cached_kernel_is_reused_until_a_dependency_changes():
    dependencies = CACHED_DEPENDENCIES | UNCACHED_DEPENDENCIES
    for name, (_, expression) in dependencies.items():
        source = f"import inner_{name} as inner\n@kernel\ndef f():\n    return {expression}\n"
        Path(f"outer_{name}.py").write_text(HEADER + source)
    for value, is_unchanged in ((1, False), (1, True), (2, False)):
        for name, (source, _) in dependencies.items():
            source = source.replace("VALUES", "NUMBERS").replace("VALUE", str(value))
            Path(f"inner_{name}.py").write_text(HEADER + source)
        lines = run_python(REPORT_RESULTS.format(names=list(dependencies))).stdout.splitlines()
        assert lines == [
            f"{name} {value} {is_unchanged and name in CACHED_DEPENDENCIES}"
            for name in dependencies
        ]


def test_cached_kernel_sees_changed_operator_overload_and_argument_class():
    Path("outer.py").write_text(
        f"{HEADER}@kernel\ndef negate():\n    return -'a'\n@kernel\ndef get_x(p):\n    return p.x"
    )
    for value, fields in ((1, "x y"), (2, "y x")):
        Path("points.py").write_text(f"{HEADER}P = collections.namedtuple('P', '{fields}')")
        Path("negation.py").write_text(
            f"{HEADER}@overload(operator.neg)\ndef _(x):\n    return lambda x: {value}"
        )
        code = "import outer, points; print(outer.get_x(points.P(1, 2)))\n"
        code += "import negation; print(outer.negate())"
        assert run_python(code).stdout == f"{value}\n{value}\n"


def test_code_compiled_from_an_outdated_global_is_not_stored():
    Path("only.py").write_text(
        f"{HEADER}N = 1\n@kernel\ndef g():\n    return N\n@kernel\ndef f():\n    return g()"
    )
    run_python("import only; only.g(); only.N = 2; only.f()")  # f links the g that has N = 1
    assert run_python("import only; only.N = 2; print(only.f())").stdout == "2\n"


def test_damaged_cache_files_are_recompiled_and_replaced():
    Path("only.py").write_text(DOUBLING_KERNEL)
    code = "import numpy as np, only\n"
    code += "print([int(only.f(t(4))) for t in (int, float, np.int8, np.float32, np.uint8)])"
    assert "Compiling" in run_python(code).stderr
    paths = sorted(Path("__pycache__").glob("*.nbc"))
    contents = [path.read_bytes() for path in paths]
    corrupted = bytearray(contents[2])
    corrupted[len(corrupted) // 2] ^= 1
    damaged = [b"", contents[1][:100], corrupted, contents[4], contents[3]]  # the last two swapped
    for path, content in zip(paths, damaged, strict=True):
        path.write_bytes(content)
    assert run_python(code).stdout == "[8, 8, 8, 8, 8]\n"
    assert all(path.read_bytes() != content for path, content in zip(paths, damaged, strict=True))
    assert "Compiling" not in run_python(code).stderr


def test_numba_debug_switches_apply_to_cached_kernel():
    Path("only.py").write_text(
        "from laminae import kernel\n@kernel\ndef f(x, i):\n    return x[i]\n"
    )
    code = "import numpy, only; only.f(numpy.zeros(9)[:1], 5)"
    run_python(code)
    for switch in ("NUMBA_BOUNDSCHECK", "NUMBA_DISABLE_JIT"):
        with pytest.raises(subprocess.CalledProcessError) as failure:
            run_python(code, **{switch: "1"})
        assert "IndexError" in failure.value.stderr


def test_kernel_runs_without_writable_cache_directory():
    Path("only.py").write_text(DOUBLING_KERNEL)
    Path("__pycache__").touch()  # unlike permissions, a file at this path also stops root
    environment = dict.fromkeys(
        ("HOME", "XDG_CACHE_HOME", "NUMBA_CACHE_DIR"), str(Path("__pycache__").absolute())
    )
    assert run_python("import only; print(only.f(4))", **environment).stdout == "8\n"


def test_help_and_refusals_do_not_load_numba_or_matplotlib():
    code = (
        "import sys; from laminae._cli.main import execute; execute(['--help']); "
        "execute(['experiment=convergence', '--cfg', 'job']); "
        "execute(['experiment=stripes_best', '-c', 'job']); "
        "print(sorted({'numba', 'matplotlib', 'scipy'} & set(sys.modules)))"
    )
    assert run_python(code).stdout.endswith("[]\n")
