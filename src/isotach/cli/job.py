"""Build one job from its settings and run it, on one device or on several."""

import os
import socket
import subprocess
import sys
import time
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import hydra
from hydra.errors import InstantiationException
from omegaconf import OmegaConf

from isotach.errors import InputError
from isotach.progress import say

# One experiment file serves both train and evaluate, and each has no use for a part of it.
NOT_FOR = defaultdict(
    tuple,
    train=("ckpt", "members", "steps", "forecast", "name"),
    evaluate=("model",),
    prepare=("trainer",),
)


def run_job(
    command: str,
    job: dict[str, Any],
    out: Path,
    sweep: str | None = None,
    callbacks: Sequence[Any] = (),
) -> Any:
    """A sweep passes over a job that is finished, and resumes one that is not."""
    if command == "fetch":  # its folder is a cache, and no run
        settings = {
            k: v for k, v in job.items() if k not in ("workflow", "trainer", "overwrite", "resume")
        }
        return _built(settings | {"_target_": job["workflow"][command], "_partial_": True})()
    from isotach.runs.trainer import device_count
    from isotach.workflows.run_folder import RunFolder

    job = {k: v for k, v in job.items() if k not in (*NOT_FOR[command], "search")}
    saved = job | {"out": str(out), "overwrite": False, "resume": False}
    text, sweep = OmegaConf.to_yaml(saved), sweep or os.environ.get("ISOTACH_SWEEP")
    for name in ("overwrite", "resume"):
        if not isinstance(job.get(name, False), bool):
            raise InputError(f"{name} must be true or false; got {job[name]!r}.")
    overwrite, resume = job.pop("overwrite", False), job.pop("resume", False) or bool(sweep)
    tracker = _built(job.pop("logger", None))
    run = RunFolder(out, text, overwrite, resume, tracker, sweep)
    if run.already_done:
        return say(f"{out} is already finished.")
    if (count := device_count(job.get("trainer"))) > 1 and "LOCAL_RANK" not in os.environ:
        if callbacks:
            raise InputError("A trial runs on one device. Run several with search.workers=N.")
        return _spawn(command, saved | {"overwrite": overwrite, "resume": resume}, count, sweep)
    del job["out"]
    job["_target_"] = job.pop("workflow")[command]
    if job.get("model_class"):
        job["model_class"] = {"_target_": "hydra.utils.get_class", "path": job["model_class"]}
    workflow = _built(job | {"_partial_": True})
    pruning = {"trainer": job["trainer"] | {"callbacks": list(callbacks)}} if callbacks else {}
    with run:
        return workflow(run=run, **pruning)


def _built(settings: dict[str, Any] | None) -> Any:
    try:
        return hydra.utils.instantiate(settings, _convert_="all")
    except InstantiationException as error:
        cause = error.__cause__ if isinstance(error.__cause__, InputError) else error
        raise InputError(str(cause)) from error


def _spawn(command: str, job: dict[str, Any], count: int, sweep: str | None) -> None:
    """One process for each device, as torchrun starts them. Lightning would rerun the sweep."""
    with socket.socket() as probe, TemporaryDirectory() as folder:
        probe.bind(("127.0.0.1", 0))
        shared = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(probe.getsockname()[1])}
        probe.close()
        shared |= {"WORLD_SIZE": str(count)} | ({"ISOTACH_SWEEP": sweep} if sweep else {})
        threads = {"OMP_NUM_THREADS": str(max(1, (os.cpu_count() or 1) // count))}
        OmegaConf.save(job, config := Path(folder, "config.yaml"))
        arguments = [
            sys.executable,
            "-m",
            "isotach",
            command,
            f"config={config}",
            f"out={job['out']}",
        ]
        ranks = [
            subprocess.Popen(
                arguments,
                env=threads | os.environ | shared | {"RANK": str(k), "LOCAL_RANK": str(k)},
            )
            for k in range(count)
        ]
        try:
            while None in (codes := [rank.poll() for rank in ranks]) and not any(codes):
                time.sleep(0.1)
        finally:
            for rank in ranks:
                rank.kill()
                rank.wait()
    if any(codes):
        raise InputError(f"One of the {count} processes stopped; its message is above.")
