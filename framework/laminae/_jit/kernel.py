"""The decorator that compiles a function with Numba, at its first call."""

import functools
import logging
import operator
import types
from collections.abc import Callable
from typing import Any, overload

from numpy.typing import NDArray
lazy import numba
lazy import numba.core.event

lazy from laminae._jit.cache import create_dispatcher

type Array = NDArray[Any]
"""Any NumPy array. Docstrings give shapes and dtypes."""


class Kernel:
    """A proxy for the Numba dispatcher of `function`, which is created on first use.

    Args:
        function: The Python function to compile.
        options: Keyword arguments for `numba.njit`.
    """

    def __init__(self, function: types.FunctionType, options: dict[str, Any]) -> None:
        functools.update_wrapper(self, function)
        self.function, self.options = function, options
        self.py_func, self.targetoptions = function, options  # which Numba's inlining pass reads

    __call__ = property(operator.attrgetter("_dispatcher"))  # a method would double a call's cost

    def __reduce__(self) -> tuple[Any, ...]:
        # cloudpickle sends the function by value, so a notebook's kernel reaches the workers.
        return Kernel, (self.function, self.options)

    @property
    def _numba_type_(self) -> Any:
        """The type that Numba gives this object as a global, so that kernels can call kernels."""
        return self._dispatcher._numba_type_

    @functools.cached_property
    def _dispatcher(self) -> Any:
        """The Numba dispatcher of `function`, or `function` itself if JIT is disabled."""
        if numba.config.DISABLE_JIT:
            return self.function
        _register_compilation_logger()
        options = {"nogil": True, "error_model": "numpy", "no_cfunc_wrapper": True, **self.options}
        return create_dispatcher(self.function, options)


@functools.cache
def _register_compilation_logger() -> None:
    """Log one message when this process first compiles a function."""

    class CompilationLogger(numba.core.event.Listener):  # type: ignore[misc]
        has_logged = False

        def on_start(self, event: object) -> None:
            if not self.has_logged:
                self.has_logged = True
                logging.getLogger("laminae.compilation").info(
                    "Compiling kernels. Later runs reuse them."
                )

        def on_end(self, event: object) -> None: ...

    numba.core.event.register("numba:compile", CompilationLogger())


@overload
def kernel[F: Callable[..., Any]](function: F, /) -> F: ...
@overload
def kernel[F: Callable[..., Any]](
    *, allocates: bool = True, **options: Any
) -> Callable[[F], F]: ...
def kernel(function: Any = None, /, *, allocates: bool = True, **options: Any) -> Any:
    """Mark a pure function on arrays for compilation: ``@kernel`` or ``@kernel(fastmath=True)``.

    A kernel takes positional arguments, may call other kernels, releases the GIL, and checks no
    bounds. It is compiled at its first call, and the globals that it reads become constants.
    The machine code is cached on disk until one of its dependencies changes. A kernel with a
    dependency that cannot be digested, such as a jitclass, is compiled in each process.

    Args:
        function: The function to compile.
        allocates: False for a kernel that neither creates nor returns an array. It then counts no
            references, which makes its calls and its compilation faster. It must not call a
            kernel that returns an array, which would never be freed.
        **options: Keyword arguments for `numba.njit`.

    Returns:
        The kernel, or a decorator if `function` is omitted.
    """
    options["_nrt"] = allocates  # if unset, Numba would take it from the kernel's first caller
    if function is None:
        return lambda function: Kernel(function, options)
    return Kernel(function, options)
