"""Write files whole or not at all."""

import os
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from isotach.errors import InputError, listing

FORMAT_VERSION = 2  # of checkpoints and run folders
ALWAYS_UNPACKED = 512 * 2**20


@contextmanager
def written_whole(path: Path) -> Iterator[Path]:
    """Yield a scratch path beside `path`, and move it there if the block succeeds."""
    path.parent.mkdir(parents=True, exist_ok=True)
    scratch = path.with_name(f".{path.name}.{os.getpid()}.part")
    try:
        yield scratch
        with scratch.open("r+b") as file:
            os.fsync(file)
        scratch.replace(path)
    except (OSError, RuntimeError) as error:  # torch and netCDF report a full disk as the latter
        raise OSError(f"{path} could not be written: {str(error).splitlines()[0]}") from error
    finally:
        scratch.unlink(missing_ok=True)


def require_absent(folder: Path, names: Iterable[str]) -> None:
    """Refuse to write over files that no run wrote."""
    if found := [name for name in names if os.path.lexists(folder / name)]:
        raise InputError(
            f"{folder} holds {listing(found, 5)}, which no run wrote, and which this job would "
            "replace. Choose another out=, or move that away."
        )


def unpacking_limit(archive: Path) -> int:
    """In bytes. Weather data shrinks to a tenth at best, so more than this is a mistake."""
    return max(ALWAYS_UNPACKED, 50 * archive.stat().st_size)


def file_checksum(path: Path) -> int:
    """CRC-32, as a ZIP file records it."""
    total = 0
    with path.open("rb") as stream:
        while block := stream.read(2**24):
            total = zlib.crc32(block, total)
    return total


def write_text(path: Path, text: str) -> None:
    with written_whole(path) as scratch:
        scratch.write_text(text, encoding="utf-8")
