"""Saved settings, as flat names and values."""

from collections.abc import Mapping
from typing import Any

import yaml

from isotach.runs.format1 import with_present_names

# These say where and on what a job runs. They do not make it another experiment.
INCIDENTAL = (
    *("out", "overwrite", "resume", "logger", "search", "data.memory_gb"),
    *("data.workers", "data.prefetch", "data.pin_memory"),
    *("trainer.accelerator", "trainer.devices", "trainer.num_nodes"),
)


def flattened(settings: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    flat: dict[str, Any] = {}
    for name, value in settings.items():
        nested = isinstance(value, Mapping)
        flat |= flattened(value, f"{prefix}{name}.") if nested else {f"{prefix}{name}": value}
    return flat


def essential_settings(text: str) -> dict[str, Any]:
    loader = yaml.CSafeLoader if yaml.__with_libyaml__ else yaml.SafeLoader
    flat = flattened(yaml.load(with_present_names(text), loader) or {})
    skipped = tuple(f"{name}." for name in INCIDENTAL)
    return {name: value for name, value in flat.items() if not f"{name}.".startswith(skipped)}


def changed_settings(before: str, after: str) -> list[str]:
    """A setting that a later release has added counts as unchanged while it is null."""
    old, new = essential_settings(before), essential_settings(after)
    return [name for name in old | new if old.get(name) != new.get(name)]
