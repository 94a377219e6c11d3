"""The global generators of `random` and `numpy.random`, which a plugin may seed and draw from."""

import contextlib
import pickle
import random
from collections.abc import Iterator
from typing import Any

import numpy as np

from laminae._components.seeds import Seed


def get_global_generators() -> tuple[object, object]:
    """Return the generators behind the functions of `random` and of `numpy.random`."""
    return random._inst, np.random.mtrand._rand


def get_global_generator_states() -> bytes:
    """Return the state of both generators, in a form that can be compared."""
    return pickle.dumps(_read_states())


def set_global_generator_states(states: bytes) -> None:
    """Return both generators to the result of `get_global_generator_states`."""
    _write_states(*pickle.loads(states))


def _read_states() -> tuple[Any, Any]:
    return random.getstate(), np.random.get_state()  # noqa: NPY002


def _write_states(python_state: Any, numpy_state: Any) -> None:
    random.setstate(python_state)
    np.random.set_state(numpy_state)  # noqa: NPY002


@contextlib.contextmanager
def preserve_global_generators() -> Iterator[None]:
    """Restore the state of both generators on exit."""
    states = _read_states()
    try:
        yield
    finally:
        _write_states(*states)


def seed_global_generators(seed: Seed) -> None:
    """Seed both generators from `seed`."""
    random.seed(seed.child("random").key)
    np.random.seed(divmod(seed.child("numpy.random").key, 2**32))  # noqa: NPY002
