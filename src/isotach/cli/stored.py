"""A stored config may be someone else's, so, like a checkpoint, it runs no code of its choosing."""

import inspect
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

from omegaconf import OmegaConf
from yaml import YAMLError

from isotach.errors import InputError
from isotach.paths import find_files
from isotach.runs.format1 import with_present_names

# Where a stored config may find a class, and what the class must be there.
PARTS = {
    "isotach.": "builtins.object",
    "torch.optim.lr_scheduler.": "torch.optim.lr_scheduler.LRScheduler",
    "torch.optim.": "torch.optim.Optimizer",
    "lightning.pytorch.callbacks.": "lightning.pytorch.Callback",
    "lightning.pytorch.loggers.": "lightning.pytorch.loggers.Logger",
}


def read_config(path: str | Path) -> dict[str, Any]:
    file = find_files(path)[0]
    file = find_files(file / "config.yaml")[0] if file.is_dir() else file
    try:
        settings: Any = OmegaConf.to_container(
            OmegaConf.create(with_present_names(file.read_text("utf-8")))
        )
        keys = set(settings.keys())
    except (YAMLError, ValueError, AttributeError, AssertionError) as error:
        raise InputError(f"{file} is no config: {str(error).splitlines()[0]}") from error
    reads_outside = any(
        re.search(r"(?<!\\)(\\\\)*\$\{(?![\w.]+\})", text) for _, text in _texts(settings)
    )
    if keys & {"hydra", "defaults"} or reads_outside:
        raise InputError(
            f"{file} has a hydra section, a defaults list or a resolver such as ${{oc.env:…}}, "
            "which a stored config may not. Give those on the command line, or with --config-dir."
        )
    return settings


def code_in(job: dict[str, Any]) -> Iterator[tuple[str, str]]:
    """Each setting that names code, and its import path."""
    for name, text in _texts(job):
        if name.endswith("_target_") or name.partition(".")[0] in (
            "workflow",
            "model_class",
            "scores",
        ):
            yield name, text


def _texts(settings: Any, name: str = "") -> Iterator[tuple[str, str]]:
    if isinstance(settings, dict | list):
        for key, value in settings.items() if isinstance(settings, dict) else enumerate(settings):
            yield from _texts(value, f"{name}.{key}" if name else str(key))
    elif isinstance(settings, str):
        yield name, settings


def require_trusted(job: dict[str, Any], typed: Sequence[str]) -> None:
    """`typed` is the command line, on which the user may name any code."""
    named = {word for setting in typed for word in re.findall(r"[\w.]+", setting.partition("=")[2])}
    for name, path in code_in(job):
        if path not in named and not _is_known(name, path):
            raise InputError(
                f"The stored config would run {path}, which is no part of Isotach, and no "
                f"optimizer, scheduler, logger or callback. If you trust it, add {name}={path}."
            )


def _is_known(setting: str, path: str) -> bool:
    """Nothing is imported that lies outside the known packages."""
    home = next((home for home in PARTS if path.startswith(home)), None)
    try:
        found = home and resolve_name(path)
    except ImportError, AttributeError, ValueError:
        return False
    if home is None or not str(getattr(found, "__module__", "")).startswith(home):
        return False
    if setting.startswith("workflow."):
        return (
            inspect.isfunction(found)
            and found.__module__.startswith("isotach.workflows.")
            and "run" in inspect.signature(found).parameters
        )
    return isinstance(found, type) and issubclass(found, resolve_name(PARTS[home]))
