"""What a run records of where it came from."""

import json
import platform
import subprocess
from datetime import UTC, datetime
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path
from typing import Any

import torch

from isotach.files import FORMAT_VERSION
from isotach.memory import allotted_memory
from isotach.runs.inputs import Digests

PACKAGES = "isotach", "torch", "lightning", "hydra-core", "numpy", "scipy", "pandas", "xarray"


def provenance(seed: int | None, fingerprints: dict[str, str], inputs: Digests) -> dict[str, Any]:
    return {
        "format_version": FORMAT_VERSION,
        "started": f"{datetime.now(UTC):%Y-%m-%dT%H:%M:%S.%fZ}",
        "seed": seed,
        "fingerprints": fingerprints,
        "inputs": inputs,
        "versions": {"python": platform.python_version(), **{k: _version(k) for k in PACKAGES}},
        "git_commit": _commit(Path.cwd()),
        "isotach_commit": _commit(Path(__file__).parent, tracking=Path(__file__).name),
        "hardware": {
            "system": platform.platform(),
            "cpu": f"{platform.machine()} {torch.backends.cpu.get_cpu_capability()}",
            "threads": torch.get_num_threads(),
            "memory_gb": round(allotted_memory() / 2**30),
            "gpus": [torch.cuda.get_device_name(k) for k in range(torch.cuda.device_count())],
        },
    }


def read_record(folder: Path) -> dict[str, Any]:
    """What a run left in `provenance.json`. Empty if there is none, or if it is someone else's."""
    try:
        record = json.loads((folder / "provenance.json").read_bytes())
        return record if "isotach" in record["versions"] and "fingerprints" in record else {}
    except OSError, ValueError, LookupError, TypeError:
        return {}


def _version(package: str) -> str | None:
    try:
        return version(package)
    except PackageNotFoundError:
        return None


def _commit(folder: Path, tracking: str | None = None) -> str | None:
    """Of the repository around `folder`, if there is one and it tracks that file."""

    def git(*arguments: str) -> str:
        return subprocess.check_output(
            ["git", *arguments], cwd=folder, text=True, stderr=subprocess.DEVNULL
        ).strip()

    try:
        if tracking and not git("ls-files", tracking):
            return None
        return git("describe", "--always", "--dirty", "--abbrev=40", "--exclude=*")
    except OSError, subprocess.CalledProcessError:
        return None
