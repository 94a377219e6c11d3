"""One thread for each numerical library, so that results do not depend on the number of cores."""

import contextlib
import os
import sys
from collections.abc import Iterator

lazy import numba
lazy import threadpoolctl
lazy from hydra.core.utils import env_override

_LIBRARY_VARIABLES = (
    "OMP_NUM_THREADS",
    "OPENBLAS_NUM_THREADS",
    "MKL_NUM_THREADS",
    "VECLIB_MAXIMUM_THREADS",
)
THREAD_VARIABLES = dict.fromkeys((*_LIBRARY_VARIABLES, "NUMBA_NUM_THREADS"), "1")
"""The variables that limit each numerical library to one thread."""

# loky would take a trained layer for a memory leak, and replace the worker that holds it.
WORKER_VARIABLES = THREAD_VARIABLES | {"LOKY_MAX_MEMORY_LEAK_SIZE": str(2**60)}
"""What a worker adds to the environment of its parent."""


@contextlib.contextmanager
def limit_library_threads() -> Iterator[None]:
    """Limit BLAS and OpenMP to one thread in this process, also in libraries that load later."""
    controller = threadpoolctl.ThreadpoolController()
    loaded_paths = {library.filepath for library in controller.lib_controllers}
    module_count = len(sys.modules)
    try:
        with controller.limit(limits=1), env_override(dict.fromkeys(_LIBRARY_VARIABLES, "1")):
            yield
    finally:
        if len(sys.modules) != module_count:  # otherwise skip the slow scan for new libraries
            controller = threadpoolctl.ThreadpoolController()
        for library in controller.lib_controllers:
            if library.filepath not in loaded_paths:
                library.set_num_threads(_get_default_thread_count(library.internal_api))


@contextlib.contextmanager
def limit_numba_threads() -> Iterator[None]:
    """Run parallel kernels in one thread. This loads Numba, and starts its thread pool."""
    thread_count = numba.get_num_threads()
    numba.set_num_threads(1)
    try:
        yield
    finally:
        numba.set_num_threads(thread_count)


def _get_default_thread_count(library_name: str) -> int:
    """Return the thread count that a library would have chosen without the limit."""
    value = os.getenv(f"{library_name.upper()}_NUM_THREADS") or os.getenv("OMP_NUM_THREADS", "")
    return int(value) if value.isdigit() else os.process_cpu_count() or 1
