"""Refuse a job that cannot fit, before it starts."""

from pathlib import Path

import psutil
import torch

from isotach.errors import InputError

CONTAINER_LIMIT = Path("/sys/fs/cgroup/memory.max")


def require_memory(
    job: str, needed: float, advice: str, device: torch.device | None = None
) -> None:
    """`needed` is an estimate in bytes."""
    if device is not None and device.type == "cuda":
        limit = torch.cuda.get_device_properties(device).total_memory
    else:
        stated = CONTAINER_LIMIT.read_text().strip() if CONTAINER_LIMIT.exists() else ""
        limit = min(psutil.virtual_memory().total, int(stated) if stated.isdigit() else 2**63)
    if needed > limit:
        raise InputError(
            f"{job} needs about {needed / 2**30:,.0f} GB of memory, and there are "
            f"{limit / 2**30:.0f} GB. {advice}"
        )
