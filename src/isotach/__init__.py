"""Data-driven weather research on PyTorch Lightning."""

from importlib import import_module
from typing import Any

# Imported on first use, so that `isotach --help` does not wait for torch.
_HOMES = {
    "InputError": "isotach.errors",
    "SOM": "isotach.maptyping.som",
    "analyse": "isotach.assimilation.labelled",
    "load": "isotach.runs.checkpoint",
    "open_fields": "isotach.data.grids.fields",
    "open_observations": "isotach.data.tables.reports",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"isotach has no {name!r}; it has {', '.join(_HOMES)}")
    return getattr(import_module(_HOMES[name]), name)


def __dir__() -> list[str]:
    return __all__
