"""A disk cache of machine code that is keyed on a digest of its dependencies."""

import contextlib
import hashlib
import importlib
import pickle
import types
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numba
from numba.core import caching, entrypoints, serialize
from numba.core.runtime import rtsys

from laminae._jit.dependencies import compute_digest

_CHECKSUM_SIZE = 16  # bytes


def create_dispatcher(function: types.FunctionType, options: dict[str, Any]) -> Any:
    """Create the Numba dispatcher of `function`, with a disk cache where that is safe.

    There is no disk cache if a dependency cannot be digested, or if no directory is writable.

    Args:
        function: The Python function to compile.
        options: Keyword arguments for `numba.njit`.

    Returns:
        The dispatcher, which compiles or loads a signature at its first call.
    """
    options = options | {"cache": False}  # Numba's own cache misses edits in other files
    digest = compute_digest((function, options))
    if digest is None:
        return numba.njit(**options)(function)
    # Symbol names derive from the qualified name, and must differ between cached variants.
    renamed = types.FunctionType(
        function.__code__, function.__globals__, None, function.__defaults__, function.__closure__
    )
    renamed.__qualname__ = f"{function.__name__}_{digest}"
    dispatcher = numba.njit(**options)(renamed)
    with contextlib.suppress(RuntimeError):  # Numba found no source file or writable directory
        dispatcher._cache = _KernelCache(renamed)
        dispatcher._cache._cache_file = _CacheFiles(
            Path(dispatcher.stats.cache_path),
            f"{function.__name__.strip('<>')}-{digest}",
            lambda: compute_digest((function, options)) == digest,
        )
    return dispatcher


class _KernelCache(caching.FunctionCache):  # type: ignore[misc]
    """Loads machine code without Numba's implementations of NumPy, which only compilation needs.

    Importing those, and SciPy with them, takes longer than loading all the kernels of a job.
    """

    def load_overload(self, signature: object, target_context: Any) -> Any:
        """Define the symbols that machine code may link to, and load that of `signature`."""
        rtsys.initialize(target_context)
        importlib.import_module("numba.cpython.hashing")  # the only implementation with symbols
        entrypoints.init_all()
        with self._guard_against_spurious_io_errors():
            return self._load_overload(signature, target_context)


class _CacheFiles:
    """Replaces Numba's index and data files by one file with a checksum for each signature.

    A file that is truncated, corrupted, misnamed or being written fails its checksum, and is
    treated as absent. Concurrent processes therefore need no lock.

    Args:
        directory: Where the files are stored.
        prefix: The start of each file name, which contains the digest of the function.
        is_current: Returns whether that digest still describes the function.
    """

    def __init__(self, directory: Path, prefix: str, is_current: Callable[[], bool]) -> None:
        self._directory, self._prefix, self._is_current = directory, prefix, is_current

    def save(self, key: tuple[object, ...], compiled: object) -> None:
        """Store the `compiled` code of the signature and processor in Numba's `key`."""
        path = self._get_path(key)
        if path is not None and self._is_current():
            payload = serialize.dumps(compiled)
            with contextlib.suppress(OSError):  # such as a full disk
                path.write_bytes(_compute_checksum(path, payload) + payload)

    def load(self, key: tuple[object, ...]) -> object:
        """Return what `save` stored for `key`, or None if the function must be compiled."""
        path = self._get_path(key)
        if path is None:
            return None
        # Unpickling can raise any exception, for example if a class has moved to another module.
        with contextlib.suppress(Exception):
            content = path.read_bytes()
            checksum, payload = content[:_CHECKSUM_SIZE], content[_CHECKSUM_SIZE:]
            if checksum == _compute_checksum(path, payload):
                return pickle.loads(payload)
        return None

    def _get_path(self, key: tuple[object, ...]) -> Path | None:
        """Return the file for Numba's `key`, or None if its signature cannot be digested."""
        signature, processor, _ = key
        digest = compute_digest((signature, processor))
        return None if digest is None else self._directory / f"{self._prefix}-{digest}.nbc"


def _compute_checksum(path: Path, payload: bytes) -> bytes:
    return hashlib.blake2b(path.name.encode() + payload, digest_size=_CHECKSUM_SIZE).digest()
