"""Compose a command's settings with Hydra, and run its job or its sweep."""

import hashlib
import re
import shlex
import time
import traceback
from argparse import Namespace
from datetime import datetime
from functools import partial
from pathlib import Path
from typing import Any

from hydra import version
from hydra._internal.hydra import Hydra
from hydra._internal.utils import create_config_search_path
from hydra.core.config_search_path import SearchPathQuery
from hydra.core.config_store import ConfigStore
from hydra.core.global_hydra import GlobalHydra
from hydra.core.hydra_config import HydraConfig
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.errors import HydraException
from hydra.types import RunMode
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from isotach.cli.flags import flags_parser
from isotach.cli.job import job_settings, run_job
from isotach.cli.settings import CONF, explain, normalized, require_model_of
from isotach.cli.stored import read_config, require_trusted
from isotach.errors import DivergenceError, InputError, exit_with_cause, listing, without_secrets
from isotach.files import write_text
from isotach.paths import find_files
from isotach.progress import say
from isotach.runs.settings import flattened

FAILURE = "error.txt"
READ = "data.path", "observations.path", "ckpt", "input", "init"  # the usual files of a job


def launch(command: str, arguments: list[str]) -> None:
    parser = flags_parser(command)
    flags = parser.parse_intermixed_args(arguments)
    given = {name.lstrip("+"): x for name, _, x in (x.partition("=") for x in flags.overrides)}
    new = "data" if command == "fetch" else f"runs/{datetime.now():%Y%m%d-%H%M%S-%f}"
    out, stored = given.get("out", new).strip("'\""), _stored_config(flags, given)
    if given.get("resume") == "true" and "out" not in given:
        raise InputError("resume=true needs the out= of the run to go on with.")
    typed = [x for x in flags.overrides if not re.match(r"\+*(out|config)=", x)]
    groups = {folder.name for folder in CONF.iterdir() if folder.is_dir()}
    flags.overrides = settings = [
        normalized(
            x, adds=stored is not None and x.partition("=")[0].partition("/")[0] not in groups
        )
        for x in (*typed, f"out={out}")
    ]
    name, is_sweep = command if stored is None else "stored", flags.multirun or "search" in given
    if stored is not None:
        ConfigStore.instance().store(name, {"defaults": ["base", "_self_"], **stored})
    search_path = create_config_search_path(str(CONF))
    if flags.config_dir:
        search_path.prepend(
            "command-line", f"file://{Path(flags.config_dir).resolve()}", SearchPathQuery("schema")
        )
    task, started = partial(run_command, command, settings, stored is not None), time.time()
    version.setbase("1.3")
    try:
        hydra = Hydra.create_main_hydra2(f"isotach {command}", search_path)
        if flags.help:
            return hydra.app_help(name, parser, flags)
        if flags.cfg:
            return hydra.show_cfg(name, settings, flags.cfg, flags.package, flags.resolve)
        if flags.info:
            return hydra.show_info(flags.info, name, settings)
        if not is_sweep:
            hydra.run(name, task, settings)
            return
        if "search" not in given:
            from isotach.workflows.compare import require_no_other_comparison

            require_no_other_comparison(Path(out).expanduser())
        hydra.multirun(name, task, [*settings, "hydra.mode=MULTIRUN"])
    except (HydraException, OmegaConfBaseException) as error:
        GlobalHydra.instance().clear()
        cause = " ".join(str(error).partition("full_key")[0].split())
        raise InputError(explain(error, command, settings) if stored is None else cause) from error
    finally:
        GlobalHydra.instance().clear()
    if "search" not in given and Path(out).expanduser().is_dir():
        _conclude_sweep(Path(out).expanduser(), started)


def _stored_config(flags: Namespace, given: dict[str, str]) -> dict[str, Any] | None:
    if flags.config_path:
        name = (flags.config_name or "config").removesuffix(".yaml")
        return read_config(Path(flags.config_path, f"{name}.yaml"))
    return read_config(given["config"]) if "config" in given else None


def run_command(command: str, arguments: list[str], is_stored: bool, config: DictConfig) -> str:
    with exit_with_cause():  # before Hydra can print its own account
        runtime = HydraConfig.get()
        whole: Any = OmegaConf.to_container(config, resolve=True)
        if is_stored:
            require_trusted(whole, arguments)
        if runtime.mode != RunMode.MULTIRUN:
            _require_files(whole, arguments)
        own = [x.removeprefix("++") for x in runtime.overrides.task if not x.startswith("++out=")]
        typed = shlex.join(["isotach", command, *(["config=config.yaml"] if is_stored else own)])
        job, choices = job_settings(command, whole, runtime.overrides.task), runtime.runtime.choices
        out = Path(str(job["out"])).expanduser()

        def run(folder: Path, **options: Any) -> Any:
            if command == "train" and choices.get("workflow"):
                require_model_of(choices["workflow"], choices["model"])
            return run_job(command, job, folder, typed=typed, **options)

        if runtime.mode != RunMode.MULTIRUN:
            run(out)
        elif "trial" in (job.get("search") or {}):
            from isotach.cli.search import run_trial

            return run_trial(job, out, partial(run, sweep=out.resolve().name))
        else:
            swept = [x for x in runtime.overrides.task if not _is_among(x, arguments)]
            _run_in_sweep(run, out / _folder_name(swept), out.resolve().name)
    return ""


def _require_files(config: dict[str, Any], arguments: list[str]) -> None:
    """A mistyped path is answered before the seconds that importing torch takes."""
    given = {x.partition("=")[0].lstrip("+") for x in arguments}
    for name, path in flattened(config).items():
        if name in given and name.endswith(READ) and isinstance(path, str) and "://" not in path:
            find_files(path)


def _is_among(setting: str, arguments: list[str]) -> bool:
    """Hydra writes a setting out again in its own way, with other quotes and number formats."""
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
        write_text(
            folder / FAILURE, without_secrets(f"{error}\n" if expected else traceback.format_exc())
        )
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
