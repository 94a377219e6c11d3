"""The content of a user's file: decompressed within a size limit, and decoded."""

import contextlib
import importlib
import io
import json
from collections.abc import Iterator
from pathlib import Path, PurePath
lazy import zipfile

from laminae import UserError

# pandas cannot limit the expanded size, and needs a further package for .zst.
COMPRESSION_MODULES = {".gz": "gzip", ".bz2": "bz2", ".xz": "lzma", ".zst": "compression.zstd"}


def require_size(name: object, byte_count: int, max_bytes: int) -> None:
    """Raise `UserError` if `byte_count`, the expanded size of the file `name`, is too large."""
    if byte_count > max_bytes:
        raise UserError(
            f"{name} is larger than the limit of {max_bytes // 2**20} MB, once it is expanded."
        )


@contextlib.contextmanager
def convert_parser_errors(name: object, format_name: str) -> Iterator[None]:
    """Convert any error that a library raises on the file `name` to a `UserError`."""
    try:
        yield
    except UserError:
        raise
    except Exception as error:  # each decompressor and parser has exception types of its own
        reason = " ".join(str(error).split())[:200].rstrip(".")
        raise UserError(f"{name} cannot be read as {format_name}: {reason}.") from None


def read_content(path: Path, max_bytes: int) -> tuple[bytes, str]:
    """Return the decompressed bytes of a file, and their suffix: ".csv" for "rows.CSV.gz".

    Raises:
        UserError: The file is unreadable or corrupt, or expands to more than `max_bytes`.
    """
    name, suffix = path.name, path.suffix.lower()
    with convert_parser_errors(path, f"a {suffix or 'text'} file"):
        require_size(path, path.stat().st_size, max_bytes)
        content = path.read_bytes()
        if suffix == ".zip":
            archive = open_archive(path, content, max_bytes)
            files = [item.filename for item in archive.infolist() if not item.is_dir()]
            names = [file for file in files if not PurePath(file).name.startswith(".")]
            if len(names) != 1:
                raise UserError(f"{path} contains {len(names)} files {names[:5]}; expected one.")
            name, content = names[0], archive.open(names[0]).read(max_bytes + 1)
        elif suffix in COMPRESSION_MODULES:
            module = importlib.import_module(COMPRESSION_MODULES[suffix])
            name, content = path.stem, module.open(io.BytesIO(content)).read(max_bytes + 1)
    require_size(path, len(content), max_bytes)
    return content, PurePath(name).suffix.lower()


def open_archive(path: Path, content: bytes, max_bytes: int) -> zipfile.ZipFile:
    """Open the ZIP archive `content`, unless its members total more than `max_bytes`."""
    archive = zipfile.ZipFile(io.BytesIO(content))
    require_size(path, sum(member.file_size for member in archive.infolist()), max_bytes)
    return archive


def convert_to_utf8(path: Path, content: bytes) -> bytes:
    """Return text as UTF-8 without a byte-order mark. Raise `UserError` if it is not text."""
    if content.isascii() and b"\0" not in content:  # decoding would copy a large file
        return content
    for encoding in (json.detect_encoding(content), "cp1252"):  # the first is UTF-8, 16 or 32
        with contextlib.suppress(UnicodeDecodeError):
            if "\0" not in (text := content.decode(encoding)):
                return text.encode()
    raise UserError(
        f"{path} is not UTF-8, UTF-16 or Windows-1252 text. Save it as UTF-8, or give it the "
        "suffix of its format, such as .parquet, .xlsx or .gz."
    )
