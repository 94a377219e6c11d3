"""Pickling the classes and values that are sent to a worker."""

import functools
import io
from collections.abc import Callable
from typing import Any

import cloudpickle

from laminae._components.global_generators import get_global_generators
from laminae._execution.module_attributes import find_reference

_cached_functions: dict[tuple[int, str], Any] = {}  # by their id in the main process, and name


class GeneratorAwarePickler(cloudpickle.Pickler):  # type: ignore[misc]
    """Writes a global generator by reference, since a job could not seed a copy of it.

    `from random import random` refers to one, and so does an unseeded SciPy distribution. A
    script's function with `functools.cache` is written by value, since no worker could import it.
    """

    @classmethod
    def serialize(cls, value: object) -> bytes:
        """Return the pickle of `value`."""
        cls(buffer := io.BytesIO()).dump(value)
        return buffer.getvalue()

    def reducer_override(self, value: Any) -> Any:
        for index, generator in enumerate(get_global_generators()):
            if value is generator:
                return _get_global_generator, (index,)
        if type(value) is functools._lru_cache_wrapper and not find_reference(value):
            key = id(value), getattr(value, "__qualname__", "")
            return _load_cached_function, (key, value.__wrapped__, value.cache_parameters())
        return super().reducer_override(value)


@functools.lru_cache(1)  # so that only a new `run_id` has an effect
def discard_caches_of_other_runs(run_id: str) -> None:
    """Forget a script's cached functions, since it may have changed their globals between runs."""
    _cached_functions.clear()


def _load_cached_function(
    key: tuple[int, str], function: Callable[..., Any], parameters: dict[str, Any]
) -> Any:
    """Return a script's cached `function`. Its cache is kept when another job loads it again."""
    if key not in _cached_functions:

        def call_function(*arguments: Any, **keywords: Any) -> Any:
            """Call the most recently loaded version of the function."""
            return wrapper.__wrapped__(*arguments, **keywords)

        wrapper = _cached_functions[key] = functools.lru_cache(**parameters)(call_function)
    return functools.update_wrapper(_cached_functions[key], function)


def _get_global_generator(index: int) -> object:
    return get_global_generators()[index]
