"""Build one job from its settings and run it, on one device or on several."""

import atexit
import gc
import inspect
import json
import os
import re
import signal
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

import hydra
from hydra.errors import InstantiationException
from omegaconf import OmegaConf

from isotach.cli.settings import literal
from isotach.cli.stored import code_in
from isotach.errors import AlreadyFinishedError, InputError, exit_with_cause, listing
from isotach.progress import say
from isotach.runs.settings import flattened

# These set up the run and the Trainer. Every other setting is an argument of the workflow.
OF_THE_RUN = "workflow", "out", "overwrite", "resume", "logger", "search"
OF_TRAINING = "optimizer", "scheduler", "callbacks"


def job_settings(command: str, config: dict[str, Any], overrides: Sequence[str]) -> dict[str, Any]:
    """What the command's workflow takes of `config`, which also serves the other commands."""
    if command not in config.get("workflow", {}):
        raise InputError(
            f"This experiment runs with: isotach {listing(config.get('workflow', ()))}."
        )
    _find_users_code(config)
    parameters = inspect.signature(_code(config["workflow"][command])).parameters
    is_open = any(x.kind is x.VAR_KEYWORD for x in parameters.values())
    taken = {*parameters, *OF_THE_RUN, *(OF_TRAINING if "model" in parameters else ())}
    job = {k: x for k, x in config.items() if k in taken or (is_open and k != "model")}
    given = {setting.partition("=")[0].lstrip("+") for setting in overrides if "=" in setting}
    for name in {name.partition(".")[0] for name in given} & config.keys() - job.keys():
        advice = "It takes its model from ckpt=." if name == "model" else "See --help."
        raise InputError(f"This {command} job takes no {name}=. {advice}")
    if job.get("init"):
        job["model"] = fine_tuning_settings(job["model"], overrides)
    if missing := [name for name, value in flattened(job).items() if value == "???"]:
        raise InputError(f"This job needs {' and '.join(f'{k}=…' for k in sorted(missing))}")
    for name in ("overwrite", "resume"):
        if not isinstance(job[name], bool):
            raise InputError(f"{name} must be true or false; got {job[name]!r}.")
    return job


def fine_tuning_settings(model: dict[str, Any], overrides: Sequence[str]) -> dict[str, Any]:
    """Only those that the user gave. The checkpoint has the others."""
    given = {found[1] for x in overrides if (found := re.match(r"\+*model\.([a-z]\w*)", x))}
    return {k: x for k, x in model.items() if k in given or "_target_" not in model}


def run_job(
    command: str,
    job: dict[str, Any],
    out: Path,
    sweep: str | None = None,
    typed: str = "",
    callbacks: Sequence[Any] = (),
) -> Any:
    """A sweep passes over a job that is finished, and resumes one that is not.

    `typed` is the command line, for the report.
    """
    _find_users_code(job)
    workflow = _code(job["workflow"][command])
    parameters = inspect.signature(workflow).parameters
    settings = {
        k: x for k, x in job.items() if k not in OF_THE_RUN and (k in parameters or x is not None)
    }
    if "run" not in parameters:  # the folder of a download is a cache
        return workflow(out=out, **_built(settings))
    from isotach.runs.trainer import device_count
    from isotach.workflows.run_folder import RunFolder

    saved = {k: x for k, x in job.items() if k != "search"}
    text = OmegaConf.to_yaml(
        literal(saved | {"out": str(out), "overwrite": False, "resume": False})
    )
    resume, tracker = job["resume"] or bool(sweep), _built(job.get("logger"))
    run = RunFolder(out, text, job["overwrite"], resume, tracker, sweep)
    run.command = typed
    if run.already_done:
        return say(f"{out} is already finished.")
    if (count := device_count(job.get("trainer"))) > 1 and "LOCAL_RANK" not in os.environ:
        if "trial" in (job.get("search") or {}):
            raise InputError("A trial runs on one device. Run several with search.workers=N.")
        return _run_ranks(count, command, saved, str(out), sweep, typed)
    settings = _built(settings)
    if "trainer" in settings:
        chosen = {name: settings.pop(name) for name in OF_TRAINING if name in settings}
        own = [*settings["trainer"].get("callbacks", ()), *chosen.get("callbacks", {}).values()]
        settings["trainer"] |= chosen | {"callbacks": [*own, *callbacks]}
    if settings.get("model_class"):
        settings["model_class"] = _code(settings["model_class"])
    if settings.get("scores"):
        settings["scores"] = users_scores(job)
    try:
        with run:
            return workflow(run=run, **settings)
    except AlreadyFinishedError as error:
        return say(str(error))


def users_scores(job: dict[str, Any]) -> list[Any]:
    _find_users_code(job)
    return [_code(path) for name, path in code_in(job) if name.startswith("scores")]


def _find_users_code(job: dict[str, Any]) -> None:
    """A user's own module may lie in the working folder."""
    is_own = all(path.startswith("isotach.") for _, path in code_in(job))
    if not is_own and str(Path.cwd()) not in sys.path:
        sys.path.append(str(Path.cwd()))


@contextmanager
def importing() -> Iterator[None]:
    """Modules live to the end, and searching them for garbage took a third of a short command."""
    modules = len(sys.modules)
    gc.disable()
    try:
        yield
    finally:
        if len(sys.modules) > modules:
            gc.freeze()
            atexit.register(gc.unfreeze)  # or triton lists its objects as leaked
        gc.enable()


def _code(path: str) -> Any:
    try:
        with importing():
            return resolve_name(path)
    except (ImportError, AttributeError, ValueError) as error:
        raise InputError(f"{path} cannot be imported: {error}") from error


def _built(settings: dict[str, Any] | None) -> Any:
    try:
        return hydra.utils.instantiate(literal(settings, as_path=True), _convert_="all")
    except InstantiationException as error:
        cause = error.__cause__ if isinstance(error.__cause__, InputError) else error
        raise InputError(" ".join(str(cause).split())) from error


def _run_ranks(count: int, *job: Any) -> None:
    """torchrun runs this file once for each device. Lightning's launcher would rerun the sweep."""
    from torch.distributed import run as torchrun
    from torch.distributed.elastic.multiprocessing.api import SignalException
    from torch.distributed.elastic.multiprocessing.errors import ChildFailedError

    from isotach.memory import allotted_cores

    environment = dict(os.environ)
    os.environ.setdefault("OMP_NUM_THREADS", str(max(1, allotted_cores() // count)))
    handlers = {sign: signal.getsignal(sign) for sign in (signal.SIGTERM, signal.SIGINT)}
    local = "--standalone", "--local-addr=127.0.0.1", f"--nproc-per-node={count}"
    try:
        torchrun.run(torchrun.parse_args([*local, "-m", __name__, json.dumps(job)]))
    except ChildFailedError:
        raise InputError(f"One of the {count} processes stopped; its message is above.") from None
    except SignalException as error:
        sys.exit(128 + error.sigval)
    finally:
        os.environ.clear()
        os.environ.update(environment)
        for sign, handler in handlers.items():
            signal.signal(sign, handler)


if __name__ == "__main__":
    command, job, out, sweep, typed = json.loads(sys.argv[1])
    with exit_with_cause():
        run_job(command, job, Path(out), sweep, typed)
