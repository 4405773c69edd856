"""Compose a command's settings with Hydra, and call the workflow that they name."""

import os
import re
import sys
from collections import defaultdict
from pathlib import Path
from typing import Any
from unittest import mock

import hydra
from hydra.core.hydra_config import HydraConfig
from hydra.errors import HydraException, InstantiationException
from hydra.types import RunMode
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from isotach.cli.settings import CONF, explain, normalized, require_model_of
from isotach.errors import InputError, exit_with_cause, listing

# One experiment file serves both train and evaluate, and each has no use for a part of it.
NOT_FOR = defaultdict(
    tuple, train=("ckpt", "members", "steps"), evaluate=("model",), prepare=("trainer",)
)


def launch(command: str, settings: list[str]) -> None:
    settings = [normalized(setting) for setting in settings]
    if command != "train" and any(re.match(r"\+*model[.=]", setting) for setting in settings):
        raise InputError(f"{command} takes its model from ckpt=, so it has no model settings.")
    for name in (setting.partition("=")[0] for setting in settings):
        if command == "train" and name in NOT_FOR[command]:
            raise InputError(f"{name}= is for evaluate and predict; train has model settings.")

    def run_command(config: DictConfig) -> None:
        with exit_with_cause():  # before Hydra can print its own account
            run_job(command, config)

    # Hydra reads its arguments from sys.argv, and only re-raises errors if this variable is set.
    with (
        mock.patch.object(sys, "argv", [f"isotach {command}", *settings]),
        mock.patch.dict(os.environ, HYDRA_FULL_ERROR="1"),
    ):
        try:
            hydra.main(str(CONF), command, version_base="1.3")(run_command)()
        except (HydraException, OmegaConfBaseException) as error:
            raise InputError(explain(error, command, settings)) from error


def run_job(command: str, config: DictConfig) -> None:
    if command not in config.workflow:
        raise InputError(f"This experiment runs with: isotach {listing(config.workflow)}.")
    if missing := OmegaConf.missing_keys(config) - set(NOT_FOR[command]):
        raise InputError(f"This job needs {' and '.join(f'{key}=…' for key in sorted(missing))}")
    from isotach.workflows.run_folder import RunFolder

    runtime = HydraConfig.get()
    job: Any = OmegaConf.to_container(config, resolve=True)
    if runtime.mode == RunMode.MULTIRUN:
        job["out"] = runtime.runtime.output_dir
    for name in NOT_FOR[command]:
        job.pop(name, None)
    if "model" in job:
        require_model_of(runtime.runtime.choices["workflow"], runtime.runtime.choices["model"])
    text = OmegaConf.to_yaml(job)
    job["_target_"] = job.pop("workflow")[command]
    run = RunFolder(Path(str(job.pop("out"))), text, job.pop("overwrite"))
    if job.get("model_class"):
        job["model_class"] = {"_target_": "hydra.utils.get_class", "path": job["model_class"]}
    try:
        workflow = hydra.utils.instantiate(job, _partial_=True, _convert_="all")
    except InstantiationException as error:
        cause = error.__cause__ if isinstance(error.__cause__, InputError) else error
        raise InputError(str(cause)) from error
    workflow(run=run)
