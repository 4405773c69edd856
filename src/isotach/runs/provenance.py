"""What a run records of where it came from."""

import json
import platform
import subprocess
from datetime import UTC, datetime
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path

import psutil
import torch

PACKAGES = "isotach", "torch", "lightning", "hydra-core", "numpy", "scipy", "pandas", "xarray"


def provenance(seed: int | None, fingerprints: dict[str, str]) -> str:
    record = {
        "started": f"{datetime.now(UTC):%Y-%m-%dT%H:%M:%SZ}",
        "seed": seed,
        "fingerprints": fingerprints,
        "versions": {"python": platform.python_version(), **{k: _version(k) for k in PACKAGES}},
        "git_commit": _commit(Path.cwd()),
        "isotach_commit": _commit(Path(__file__).parent, tracking=Path(__file__).name),
        "hardware": {
            "system": platform.platform(),
            "cpu": f"{platform.machine()} {torch.backends.cpu.get_cpu_capability()}",
            "threads": torch.get_num_threads(),
            "memory_gb": round(psutil.virtual_memory().total / 2**30),
            "gpus": [torch.cuda.get_device_name(k) for k in range(torch.cuda.device_count())],
        },
    }
    return json.dumps(record, indent=2) + "\n"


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
    except (OSError, subprocess.CalledProcessError):
        return None
