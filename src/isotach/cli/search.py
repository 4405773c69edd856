"""The two ends of a search: the sweeper's loop, and the job that runs one trial."""

import shutil
from collections.abc import Callable
from pathlib import Path
from typing import Any

import optuna
import pandas as pd
from hydra.core.override_parser.overrides_parser import OverridesParser
from omegaconf import OmegaConf
from optuna.trial import TrialState

from isotach.cli.job import fine_tuning_settings, users_scores
from isotach.cli.settings import literal
from isotach.errors import DivergenceError, InputError, listing, without_secrets
from isotach.files import require_absent, write_text
from isotach.progress import say
from isotach.report.terminal import print_tables
from isotach.runs.provenance import read_record
from isotach.runs.search import Search
from isotach.runs.settings import changed_settings, flattened
from isotach.scores.score import own_scores


def search_of(job: dict[str, Any], folder: Path) -> Search:
    settings = {k: v for k, v in job["search"].items() if k != "trial"}
    space: dict[str, Any] = {}
    for name, value in flattened(settings.pop("space")).items():
        setting, _, last = name.rpartition(".")
        if last in ("low", "high", "log", "step"):
            space.setdefault(setting, {})[last] = value
        else:
            space[name] = value
    own = {score.name: score.best for score in own_scores(users_scores(job))}
    return Search(folder, space, seed=job["seed"], own_metrics=own, **settings)


def run_search(sweeper: Any, arguments: list[str]) -> None:
    if any(one.is_sweep_override() for one in OverridesParser.create().parse_overrides(arguments)):
        raise InputError("A search takes one value for each setting. Put lists in search.space.")
    config = OmegaConf.masked_copy(sweeper.config, [k for k in sweeper.config if k != "hydra"])
    job: Any = OmegaConf.to_container(config, resolve=True)
    search, known = search_of(job, Path(job["out"])), flattened(job)
    if missing := [name for name in search.distributions if name not in known]:
        raise InputError(f"This job has no {listing(missing)} to search. Choose another search=.")
    text, saved = without_secrets(OmegaConf.to_yaml(literal(job))), search.folder / "search.yaml"
    if saved.exists() and (changed := changed_settings(saved.read_text("utf-8"), text)):
        raise InputError(f"{search.folder} holds a search with another {listing(changed, 4)}.")
    require_absent(search.folder, [] if saved.exists() else ["best.yaml", "search.html"])
    search.study.get_trials(False)  # a wrong storage fails before anything is written
    write_text(saved, text)
    while trials := search.ask():
        batch = [
            [
                *arguments,
                *(f"{name}={value}" for name, value in trial.params.items()),
                "period=val",
                f"+search.trial={trial.number}",
            ]
            for trial in trials
        ]
        for result in sweeper.launcher.launch(batch, initial_job_idx=trials[0].number):
            if result.return_value and not search.study.get_trials(False, [TrialState.COMPLETE]):
                saved.unlink(missing_ok=True)
                raise InputError(result.return_value)  # every trial would fail the same way
    _conclude(search, job, arguments)


def run_trial(job: dict[str, Any], folder: Path, run: Callable[..., pd.DataFrame]) -> str:
    """Tell the study how the trial ended. Returns the cause if its input was at fault."""
    search, number = search_of(job, folder), job["search"]["trial"]
    trial = search.trial(number)
    try:
        value = search.value(run(folder / f"trial-{number}", callbacks=search.pruning(trial)))
    except optuna.TrialPruned as pruned:
        search.study.tell(trial, state=TrialState.PRUNED)
        shutil.rmtree(folder / f"trial-{number}" / "unfinished", ignore_errors=True)
        say(f"Trial {number}: {pruned}")
    except Exception as error:
        trial.set_user_attr("error", without_secrets(str(error)))
        search.study.tell(trial, state=TrialState.FAIL)
        say(f"Trial {number} failed: {error}")
        return "" if isinstance(error, DivergenceError) else str(error) or repr(error)
    else:
        search.study.tell(trial, value)
        say(f"Trial {number}: {value:.5g}")
    return ""


def _conclude(search: Search, job: dict[str, Any], arguments: list[str]) -> None:
    if not search.study.get_trials(False, [TrialState.COMPLETE]):
        raise InputError("No trial of the search was completed.")
    best, config = search.study.best_trial, OmegaConf.create(literal(job))
    config.merge_with_dotlist([f"{name}={value}" for name, value in best.params.items()])
    if job.get("init"):
        config.model = fine_tuning_settings(dict(config.model), [*arguments, *best.params])
    for name in ("search", "out"):
        del config[name]
    write_text(search.folder / "best.yaml", OmegaConf.to_yaml(config))
    prints = read_record(search.folder / f"trial-{best.number}").get("fingerprints", {})
    report = search.report(prints.get("scored", "").startswith("simulated"))
    write_text(search.folder / "search.html", report.html())
    print_tables(report)
    print(f"Report: {search.folder.resolve() / 'search.html'}")
    print(f"To score the best on the test period, run with config={search.folder / 'best.yaml'}")
