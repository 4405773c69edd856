"""The files that a job reads: where they are, and whether they have changed since."""

import zlib
from collections.abc import Iterator, Mapping
from functools import lru_cache
from os import PathLike
from pathlib import Path
from typing import Any

import xarray as xr

from isotach.errors import InputError
from isotach.files import file_checksum
from isotach.paths import find_files

# Larger sources are known by their files' sizes and times, since reading them would take long.
MOST_READ_BYTES = 512 * 2**20
MOST_NAMED_FILES = 200

Digests = dict[str, dict[str, str]]  # by path or glob, and then by file


def patterns_of(source: Any) -> Iterator[str]:
    """The paths and globs in a setting, a list of them, or anything that has `sources`."""
    if isinstance(source, str | PathLike):
        yield str(source)
    elif isinstance(source, xr.Dataset):
        yield from patterns_of(source.encoding.get("source"))
    elif isinstance(source, list | tuple):
        yield from (pattern for part in source for pattern in patterns_of(part))
    elif hasattr(type(source), "sources"):
        yield from patterns_of(source.sources)


def matches_of(pattern: str) -> list[Path]:
    """A run's folder stands for its checkpoints."""
    try:
        found = find_files(pattern)
    except InputError:  # whoever reads it will say so
        return []
    is_run = [(path / "provenance.json").is_file() for path in found]
    return [
        x
        for path, run in zip(found, is_run, strict=True)
        for x in (sorted(path.glob("*.ckpt")) if run else [path])
    ]


def digests(pattern: str) -> dict[str, str]:
    found = {
        str(path): sorted(path.rglob("*")) if path.is_dir() else [path]
        for path in matches_of(pattern)
    }
    if len(found) > MOST_NAMED_FILES:
        found = {pattern: [file for files in found.values() for file in files]}
    stats = {name: [(x, x.stat()) for x in files if x.is_file()] for name, files in found.items()}
    reads = sum(stat.st_size for own in stats.values() for _, stat in own) <= MOST_READ_BYTES

    def mark(file: Path, stat: Any) -> object:
        stamp = stat.st_size, stat.st_mtime_ns
        return file.name, _checksum(file.resolve(), *stamp, stat.st_ctime_ns) if reads else stamp

    return {
        name: f"{zlib.crc32(repr([mark(*x) for x in own]).encode()):08x}"
        for name, own in stats.items()
    }


@lru_cache(maxsize=4096)  # the jobs of a sweep share their files
def _checksum(file: Path, *_: int) -> int:
    return file_checksum(file)


def changes_since(before: Mapping[str, Mapping[str, str]]) -> list[str]:
    changes = []
    for pattern, old in before.items():
        new = digests(pattern)
        for name in (name for name in {**old, **new} if old.get(name) != new.get(name)):
            fate = "is new" if name not in old else "has changed" if name in new else "is gone"
            changes.append(f"{name} {fate}")
    return changes
