import importlib
import os
import pkgutil
import types

import numpy as np
import pytest

import laminae
import laminae_plugins
from laminae._jit.dependencies import compute_digest
from laminae._jit.kernel import Kernel


def create_reader(value):
    return lambda: value.N


def create_module(value):
    module = types.ModuleType("settings")
    module.N = value
    return module


def test_every_built_in_kernel_has_a_digest():
    modules = [
        importlib.import_module(module.name)
        for package in (importlib.import_module("laminae._sparse"), laminae_plugins)
        for module in pkgutil.walk_packages(package.__path__, f"{package.__name__}.")
    ]
    kernels = {v for module in modules for v in vars(module).values() if type(v) is Kernel}
    assert len(kernels) > 30
    assert [kernel.__name__ for kernel in kernels if compute_digest(kernel) is None] == []


def test_digest_distinguishes_values_of_module_attribute():
    values = [1, 1.0, True, "1", (1,), [1], {1}, {1: 1}, {1: 2}, np.int8(1), np.uint8(1), np.sin]
    values += [np.cos, np.ones(1), np.ones((1, 1)), slice(1), laminae.uniform, create_module(1)]
    digests = [compute_digest(create_reader(create_module(value))) for value in values]
    assert None not in digests
    assert len(set(digests)) == len(values)
    assert compute_digest(create_reader(create_module([1]))) == digests[5]


@pytest.mark.parametrize(
    "value", [object(), types.SimpleNamespace(N=1), os.environ, open, np.array([None])]
)
def test_digest_is_none_for_opaque_dependency(value):
    assert compute_digest(create_reader(value)) is None
