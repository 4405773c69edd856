"""The checkpoint file. It holds tensors and plain values only, so that loading one runs nothing.

A model's is a Lightning checkpoint, with `family`, `model`, `settings` and `summary` added.
"""

import pickle
from collections.abc import Mapping, Sequence
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import torch
from lightning.fabric.utilities import move_data_to_device

from isotach.errors import InputError
from isotach.files import FORMAT_VERSION, written_whole
from isotach.paths import find_files


def write(content: dict[str, Any], path: Path) -> None:
    with written_whole(path) as scratch, scratch.open("wb") as file:
        torch.save({"format_version": FORMAT_VERSION} | move_data_to_device(content, "cpu"), file)


def read(path: str | PathLike[str], name_in_folder: str = "") -> tuple[Path, dict[str, Any]]:
    file, *others = find_files(path)
    if others:
        raise InputError(f"{path} matches {1 + len(others)} files; give one checkpoint.")
    file = find_files(file / name_in_folder)[0] if file.is_dir() else file
    content = unpickled(file)
    if not isinstance(content, dict) or not isinstance(content.get("format_version"), int):
        raise InputError(f"{file} is not an Isotach checkpoint.")
    if content["format_version"] > FORMAT_VERSION:
        raise InputError(
            f"{file} has format {content['format_version']}, and this Isotach reads up to "
            f"{FORMAT_VERSION}. Upgrade Isotach."
        )
    return file, content


def unpickled(file: Path) -> Any:
    try:
        return torch.load(file, map_location="cpu", weights_only=True)
    except (
        pickle.UnpicklingError,
        RuntimeError,
        OSError,
        EOFError,
        LookupError,
        ValueError,
    ) as error:
        raise InputError(f"{file} is damaged, or is not an Isotach checkpoint.") from error


def plain(name: str, value: Any) -> Any:
    """The setting `name` in the types that a checkpoint can hold."""
    if isinstance(value, np.generic):
        return value.item()
    if value is None or type(value) in (bool, int, float, str, torch.Tensor, torch.dtype):
        return value
    if isinstance(value, Mapping):
        return {plain(name, key): plain(name, item) for key, item in value.items()}
    if isinstance(value, Sequence) and not isinstance(value, str):
        return (tuple if isinstance(value, tuple) else list)(plain(name, item) for item in value)
    raise InputError(
        f"The setting {name} is a {type(value).__name__}, which a checkpoint cannot hold, so the "
        "model could not be loaded again. Build it in __init__ from numbers and text, or use "
        "model=network with optimizer= and scheduler=."
    )


def import_path(code: Any) -> str:
    return f"{code.__module__}.{code.__qualname__}"
