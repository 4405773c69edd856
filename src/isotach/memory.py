"""The memory and the cores that a job may use, which on a cluster are not the whole node's."""

import ctypes
import os
import platform
from pathlib import Path

import psutil
import torch
from dask.system import cpu_count

from isotach.errors import InputError

M_TRIM_THRESHOLD, M_MMAP_THRESHOLD = -1, -3  # from malloc.h
OWN_GROUPS, CGROUPS = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")


def allotted_cores() -> int:
    return min(cpu_count(), int(os.environ.get("SLURM_CPUS_PER_TASK", cpu_count())))


def allotted_memory() -> int:
    """In bytes: the least of the machine's, SLURM's, and that of each control group around us."""
    limits = [psutil.virtual_memory().total, int(os.environ.get("SLURM_MEM_PER_NODE", 0)) * 2**20]
    for line in OWN_GROUPS.read_text().splitlines() if OWN_GROUPS.exists() else ():
        _, controller, group = line.split(":", 2)
        name = "memory.limit_in_bytes" if controller else "memory.max"  # version 1, or 2
        for folder in (own := Path(group.lstrip("/")), *own.parents):
            file = CGROUPS / controller / folder / name
            limits += [
                int(x) for x in (file.read_text().split() if file.exists() else ()) if x != "max"
            ]
    return min(filter(None, limits))


def require_memory(
    job: str,
    needed: float,
    advice: str,
    device: torch.device | None = None,
    most: float = torch.inf,
) -> None:
    """`needed` is an estimate in bytes, and `most` a limit of the job's own."""
    on_gpu = device is not None and device.type == "cuda"
    limit = min(
        most, torch.cuda.get_device_properties(device).total_memory if on_gpu else allotted_memory()
    )
    if needed > limit:
        raise InputError(
            f"{job} needs about {needed / 2**30:,.0f} GB of memory, and may have "
            f"{limit / 2**30:.0f} GB. {advice}"
        )


def keep_freed_memory() -> None:
    """Have glibc reuse the blocks of freed tensors, and not hand them back after every step.

    Fetching the pages again took a seventh of a training step on a CPU.
    """
    if platform.libc_ver()[0] == "glibc":
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(M_MMAP_THRESHOLD, 32 * 2**20)  # the most that every version accepts
        mallopt(M_TRIM_THRESHOLD, 2**30)
