"""Archives: named arrays in a versioned .npz file, without pickles, written atomically."""

import contextlib
import json
import os
import zipfile
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import IO, Any

import numpy as np

from laminae._components.errors import UserError
from laminae._components.state import State

FORMAT = 2
_HEADER_NAME = "laminae.json"


@contextlib.contextmanager
def open_atomic(path: Path) -> Iterator[IO[bytes]]:
    """Write to a temporary file, and atomically rename it to `path` on success."""
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary_path = path.with_name(f".{path.name}.{os.urandom(4).hex()}.partial")
    try:
        with temporary_path.open("wb") as file:
            yield file
        temporary_path.replace(path)
    finally:
        temporary_path.unlink(missing_ok=True)


def write_archive(path: Path, content: str, header: Mapping[str, Any], arrays: State) -> None:
    """Write an archive.

    Args:
        path: The file to create or replace.
        content: What the archive is, such as "checkpoint".
        header: Further plain data for its JSON header.
        arrays: The arrays, under any names.
    """
    header_text = json.dumps({"content": content, "format": FORMAT, **header})
    # np.savez takes the names as keyword arguments, so it cannot store an array called "file".
    with open_atomic(path) as file, zipfile.ZipFile(file, "w") as archive:
        for name, array in {_HEADER_NAME: np.array(header_text), **arrays}.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.lib.format.write_array(member, np.asanyarray(array), allow_pickle=False)


def read_archive(path: Path, content: str) -> tuple[dict[str, Any], State]:
    """Read an archive of this or an earlier format.

    Args:
        path: The file.
        content: What the archive must be.

    Returns:
        The header and the arrays.

    Raises:
        UserError: The file is missing or damaged, has other content, or has a newer format.
    """
    try:
        with path.open("rb") as file, np.lib.npyio.NpzFile(file) as archive:
            # A damaged array header could make NumPy stop reading before the checksum.
            if archive.zip is None or archive.zip.testzip():
                raise ValueError
            arrays = dict(archive)
        header = json.loads(str(arrays.pop(_HEADER_NAME)))
        actual_content, version = header["content"], int(header["format"])
    except OSError as error:
        raise UserError(f"{path}: {error.strerror or 'the file is damaged'}.") from None
    except Exception:  # zipfile, zlib, ast and tokenize each report damage with their own type
        raise UserError(f"{path} is damaged, or is not a {content} that laminae saved.") from None
    if actual_content != content:
        raise UserError(f"{path} holds a {actual_content}; expected a {content}.")
    if version > FORMAT:
        raise UserError(f"{path} has format {version}, from a newer laminae. Upgrade to open it.")
    return header, arrays
