"""Caching what is read from a user's file, for as long as the file is unchanged."""

import functools
import hashlib
from collections.abc import Callable
from pathlib import Path


def cache_by_file_stat[T](read_file: Callable[[Path], T]) -> Callable[[Path], T]:
    """Decorate a function of a path, so that it runs again only when the file has changed.

    Args:
        read_file: Reads the file. Its result is shared between callers, so make it immutable.

    Returns:
        The function, with a cache of the eight most recent files.
    """
    read_version = functools.lru_cache(8)(lambda path, version: read_file(path))

    @functools.wraps(read_file)
    def read_current_version(path: Path) -> T:
        stat = path.stat()
        version = stat.st_ino, stat.st_mtime_ns, stat.st_ctime_ns, stat.st_size
        result: T = read_version(path, version)
        return result

    return read_current_version


@cache_by_file_stat
def compute_file_digest(path: Path) -> str:
    """Return the SHA-256 of a file's contents, in hexadecimal."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
