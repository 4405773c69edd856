"""Compose a command's settings with Hydra, and run its job or its sweep."""

import hashlib
import os
import re
import sys
import time
import traceback
from datetime import datetime
from functools import partial
from pathlib import Path
from typing import Any
from unittest import mock

import hydra
from hydra.core.hydra_config import HydraConfig
from hydra.errors import HydraException
from hydra.types import RunMode
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from isotach.cli.job import NOT_FOR, run_job
from isotach.cli.settings import CONF, explain, normalized, require_model_of, saved_config
from isotach.errors import DivergenceError, InputError, exit_with_cause, listing
from isotach.files import write_text
from isotach.progress import say

FAILURE = "error.txt"


def launch(command: str, settings: list[str]) -> None:
    names = [setting.partition("=")[0].lstrip("+") for setting in settings]
    for name in names:
        if command != "train" and re.match(r"model($|\.)", name):
            raise InputError(f"{command} takes its model from ckpt=, so it has no model settings.")
        if command == "train" and name in NOT_FOR[command]:
            raise InputError(f"{name}= is for evaluate; train has model settings.")
    given = dict(zip(names, (setting.partition("=")[2] for setting in settings), strict=True))
    new = "data" if command == "fetch" else f"runs/{datetime.now():%Y%m%d-%H%M%S-%f}"
    out = given.get("out", new).strip("'\"")
    if given.get("resume") == "true" and "out" not in given:
        raise InputError("resume=true needs the out= of the run to go on with.")
    flags, settings = saved_config([x for x in settings if not re.match(r"\+*out=", x)])
    is_sweep = "search" in names or bool({"-m", "--multirun"} & set(settings))
    is_sweep &= not {"--cfg", "-c", "--info", "-i", "--help", "-h"} & set(settings)
    settings = [normalized(x) for x in settings if x not in ("-m", "--multirun")]
    arguments = [*flags, *["-m"] * is_sweep, *settings]
    # Hydra takes its settings in one run, before or after its flags.
    first = next((k for k, x in enumerate(arguments) if "=" in x and x[0] != "-"), len(arguments))
    arguments.insert(first, normalized(f"out={out}"))
    task, started = partial(run_command, command, arguments), time.time()
    # Hydra reads its arguments from sys.argv, and only re-raises errors if this variable is set.
    with (
        mock.patch.object(sys, "argv", [f"isotach {command}", *arguments]),
        mock.patch.dict(os.environ, HYDRA_FULL_ERROR="1"),
    ):
        try:
            hydra.main(str(CONF), command, version_base="1.3")(lambda config: task(config))()
        except (HydraException, OmegaConfBaseException) as error:
            raise InputError(explain(error, command, settings)) from error
    if is_sweep and "search" not in names and Path(out).expanduser().is_dir():
        _conclude_sweep(Path(out).expanduser(), started)


def run_command(command: str, arguments: list[str], config: DictConfig) -> str:
    with exit_with_cause():  # before Hydra can print its own account
        if command not in config.workflow:
            raise InputError(f"This experiment runs with: isotach {listing(config.workflow)}.")
        if missing := OmegaConf.missing_keys(config) - set(NOT_FOR[command]):
            raise InputError(f"This job needs {' and '.join(f'{k}=…' for k in sorted(missing))}")
        runtime = HydraConfig.get()
        job: Any = OmegaConf.to_container(config, resolve=True)
        out, choices = Path(str(job["out"])).expanduser(), runtime.runtime.choices

        def run(folder: Path, **options: Any) -> Any:
            if command == "train" and "workflow" in choices:
                require_model_of(choices["workflow"], choices["model"])
            return run_job(command, job, folder, **options)

        if runtime.mode != RunMode.MULTIRUN:
            run(out)
        elif "trial" in (job.get("search") or {}):
            from isotach.cli.search import run_trial

            return run_trial(job, out, partial(run, sweep=out.resolve().name))
        else:
            swept = [
                setting for setting in runtime.overrides.task if not _is_among(setting, arguments)
            ]
            _run_in_sweep(run, out / _folder_name(swept), out.resolve().name)
    return ""


def _is_among(setting: str, arguments: list[str]) -> bool:
    """Hydra writes a setting out again in its own way, with other quotes and number formats."""
    from hydra.core.override_parser.overrides_parser import OverridesParser

    name = setting.partition("=")[0]
    same = [argument for argument in arguments if argument.partition("=")[0] == name]
    return any(
        not one.is_sweep_override() for one in OverridesParser.create().parse_overrides(same)
    )


def _folder_name(swept: list[str]) -> str:
    text = "_".join(setting.lstrip("+").replace("=", "-", 1) for setting in swept) or "job"
    safe = re.sub(r"[^\w.-]+", "-", text)[:100]
    return text if safe == text else f"{safe}-{hashlib.sha256(text.encode()).hexdigest()[:6]}"


def _run_in_sweep(run: Any, folder: Path, sweep: str) -> None:
    say(f"\nJob {folder.name}")
    (folder / FAILURE).unlink(missing_ok=True)
    try:
        run(folder, sweep=sweep)
    except Exception as error:
        expected = isinstance(error, InputError | DivergenceError | OSError)
        write_text(folder / FAILURE, f"{error}\n" if expected else traceback.format_exc())
        say(f"Job {folder.name} failed: {error}")


def _conclude_sweep(out: Path, started: float) -> None:
    from isotach.cli.compare import show_comparison

    if any(out.glob("*/scores.csv")):
        show_comparison([str(out)], out)
    failed = [
        file for file in sorted(out.glob(f"*/{FAILURE}")) if file.stat().st_mtime > started - 2
    ]
    if failed:
        cause = failed[0].read_text("utf-8").splitlines()[-1]
        names = listing((file.parent.name for file in failed), 5)
        raise InputError(f"{len(failed)} of the jobs failed: {names}. The first: {cause}")
