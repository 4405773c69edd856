"""Find the files that a user names."""

import glob
from collections.abc import Sequence
from os import PathLike
from pathlib import Path

from isotach.errors import InputError, listing

Source = str | PathLike[str] | Sequence[str | PathLike[str]]


def find_files(path: Source) -> list[Path]:
    patterns = [path] if isinstance(path, str | PathLike) else path
    if not isinstance(patterns, Sequence) or not patterns:
        raise InputError(f"{path!r} is not a path, a glob or a list of them.")
    found: list[Path] = []
    for pattern in (Path(str(pattern)).expanduser() for pattern in patterns):
        if not (matches := _matches(pattern)):
            folder = next(parent for parent in pattern.absolute().parents if parent.is_dir())
            names = sorted(entry.name for entry in folder.glob("[!.]*"))
            raise InputError(f"No file matches {pattern}. {folder} holds: {listing(names)}.")
        found += matches
    return found


def _matches(pattern: Path) -> list[Path]:
    """Brackets are part of a name where a file has them, and a set of characters otherwise."""
    if pattern.exists():
        return [pattern]
    folder = next(parent for parent in pattern.parents if parent.is_dir() or not parent.name)
    rest = str(pattern.relative_to(folder))
    for form in (rest.replace("[", "[[]"), rest):
        if names := glob.glob(form, root_dir=folder, recursive=True):  # noqa: PTH207
            return sorted(folder / name for name in names)
    return []
