"""Unloading compiled kernels whose globals, which Numba treats as constants, may have changed."""

import weakref
from collections.abc import Sequence, Set
from typing import Any

from laminae._components.name_usage import find_name_usage
from laminae._jit.kernel import Kernel
lazy from laminae._jit.dependencies import compute_digest

_DISPATCHER = "_dispatcher"  # the cached property that holds a kernel's compiled code
_digests = weakref.WeakKeyDictionary[Any, str | None]()  # of the constants in each dispatcher


class KernelConstants:
    """Keeps the compiled code of a plugin's kernels consistent with their globals.

    Args:
        kernels: The kernels that a job can reach.
        written_names: The names that the job's code may assign or modify.
    """

    def __init__(self, kernels: Sequence[Kernel], written_names: Set[str]) -> None:
        self._kernels = kernels
        self._may_change_in_job = any(_reads_variable(kernel, written_names) for kernel in kernels)
        self._is_verified = False

    def start_job(self) -> None:
        """Unload the code that may hold other constants than the job will have."""
        is_current = self._is_verified or all(map(_is_current, self._kernels))
        if self._may_change_in_job or not is_current:
            self._unload_kernels()
        self._is_verified = True

    def finish_job(self, *, has_changes: bool) -> None:
        """Record the constants of newly loaded code, or unload it if static state had changed."""
        if has_changes:
            self._unload_kernels()
        for kernel in self._kernels:
            dispatcher = vars(kernel).get(_DISPATCHER)
            if dispatcher is not None and dispatcher not in _digests:
                _digests[dispatcher] = compute_digest(kernel)

    def _unload_kernels(self) -> None:
        """Discard each kernel's Numba dispatcher, so that its next call creates a new one."""
        for kernel in self._kernels:
            vars(kernel).pop(_DISPATCHER, None)


def _is_current(kernel: Kernel) -> bool:
    """Return whether `kernel` has no code loaded, or code with its current globals."""
    if (dispatcher := vars(kernel).get(_DISPATCHER)) is None:
        return True
    digest = _digests.get(dispatcher)
    return digest is not None and digest == compute_digest(kernel)


def _reads_variable(kernel: Kernel, names: Set[str]) -> bool:
    """Return whether `kernel` reads one of `names` as a global or closure variable."""
    function = kernel.function
    variables = {*function.__globals__, *function.__code__.co_freevars}
    return not variables.isdisjoint(find_name_usage(function.__code__).read & names)
