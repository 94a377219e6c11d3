from pathlib import Path

import numba
import numpy as np
import pytest

from laminae import kernel


def test_numba_defines_symbols_only_in_modules_that_loading_covers():
    # Loading machine code that refers to an undefined symbol would abort the process.
    root = Path(numba.__file__).parent
    paths = (path for path in root.rglob("*.py") if "tests" not in path.parts)
    modules = {
        path.relative_to(root).as_posix() for path in paths if b"add_symbol(" in path.read_bytes()
    }
    assert modules == {
        "core/base.py",  # when the target context is created
        "core/externals.py",  # likewise
        "core/runtime/nrt.py",  # by rtsys.initialize
        "cpython/hashing.py",  # on import
        "np/ufunc/parallel.py",  # by the reload_init of a parallel function
    }


def test_kernel_that_does_not_allocate_writes_its_argument_and_cannot_create_an_array():
    @kernel(allocates=False)
    def fill_array(out):
        out[1:][0] = 7

    values = np.zeros(2)
    fill_array(values)
    assert values.tolist() == [0, 7]
    with pytest.raises(Exception, match="NRT"):
        kernel(allocates=False)(lambda: len(np.empty(3)))()


def test_kernel_allocates_even_if_its_first_caller_does_not():
    @kernel
    def count_new_elements(count):
        return len(np.empty(count))

    @kernel(allocates=False)
    def call_kernel(count):
        return count_new_elements(count)

    assert call_kernel(3) == count_new_elements(3) == 3
