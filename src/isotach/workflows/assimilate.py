"""Cycle a filter with a model, beside its baselines."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from os import PathLike
from typing import Any

import numpy as np
import pandas as pd

from isotach.assimilation.callback import Assimilation
from isotach.assimilation.diagnostics import SPIN_UP_CYCLES, Diagnostics
from isotach.assimilation.experiment import Experiment
from isotach.assimilation.filters import EnKF
from isotach.assimilation.networks import Network
from isotach.assimilation.recipe import Filter
from isotach.data.datamodule import PERIOD_NAMES, FieldsDataModule
from isotach.data.times import HOUR, date_text
from isotach.errors import (
    DivergenceError,
    InputError,
    require_between,
    require_choice,
    require_count,
)
from isotach.forecast.converted import on_data
from isotach.forecast.lorenz96 import Lorenz96, simulate_lorenz96
from isotach.forecast.transition import Persistence, TransitionModel
from isotach.memory import require_memory
from isotach.report.assimilation import assimilation_report
from isotach.report.learned_filter import add_learned
from isotach.report.observations import add_error_maps, add_observations
from isotach.runs import checkpoint
from isotach.runs.building import Builder, Start, model_to_train
from isotach.runs.trainer import TrainerOptions, begin_job
from isotach.scores.table import COLUMNS, scores_table
from isotach.workflows.analysis_output import OUTPUTS, AnalysisOutput
from isotach.workflows.cycling import cycle
from isotach.workflows.forecast import fit_forecast
from isotach.workflows.run_folder import RunFolder

BASELINES = ("no_model", "free_run")
OWN = "own"
RESULTS = *OUTPUTS, "ensemble.ckpt", "cycles.csv", "regional_scores.csv"


def assimilate(
    ckpt: str | PathLike[str] | TransitionModel,
    data: FieldsDataModule,
    run: RunFolder,
    *,
    filter: Filter = EnKF(),  # noqa: B008  (frozen)
    observations: Network = Network(),  # noqa: B008  (frozen)
    model_class: type | None = None,
    baselines: Sequence[str] = BASELINES,
    period: str = "test",
    cycles: int | None = None,
    spin_up: int = SPIN_UP_CYCLES,
    max_lead_hours: float = 24,
    scores: Sequence[Any] | None = None,
    continue_from: str | PathLike[str] | None = None,
    write_members: bool | None = None,
    others: Mapping[str, tuple[TransitionModel, Filter]] | None = None,
    trainer: TrainerOptions = None,
    seed: int = 0,
) -> pd.DataFrame:
    """Assimilate real observations, or noisy samples of `period`, and return the scores.

    Args:
        write_members: Put every cycle's members in `analysis.nc`, beside their mean and spread.
        others: Further baselines by name, each a model and a filter.
    """
    device = begin_job(trainer, seed, period)
    baselines = _checked(baselines, cycles, spin_up, max_lead_hours)
    run.keep(data, ckpt, continue_from, observations)
    model, data = on_data(checkpoint.load_as(TransitionModel, ckpt, model_class).to(device), data)
    data.require_unseen(period)
    experiment = Experiment(data, observations, period, seed)
    saved = {} if continue_from is None else checkpoint.load_ensembles(continue_from, model, data)
    times = _cycle_times(experiment, saved.get(OWN), cycles, spin_up)

    state = 4 * (model.history + (getattr(filter, "lag", 0) or 0)) * int(np.prod(data.layout.shape))
    copies = filter.members * (14 + 2 * max_lead_hours * HOUR / data.step) + 6 * getattr(
        filter, "residuals", 0
    )
    needed = state * copies + 500 * filter.members * data.grid.size  # and the network's layers
    require_memory("The filter", needed, "Lower filter.members, or cut a data.box.", device)

    def diagnostics(bounded: bool = True, keep_fields: bool = False) -> Diagnostics:
        std, derived = model.summary.scaling.std if bounded else None, list(observations.operators)
        shared: dict[str, Any] = {"state": data.state, "scores": scores, "spin_up": spin_up}
        return Diagnostics(data.layout, std, keep_fields=keep_fields, derived=derived, **shared)

    own, settings = filter.callback(model, experiment, diagnostics(keep_fields=True))
    callbacks: dict[str, tuple[TransitionModel, Assimilation]] = {OWN: (model, own)}
    if "no_model" in baselines:
        persistence = Persistence(model.summary).to(device).driven_by(data.record.at).eval()
        callbacks["no_model"] = (
            persistence,
            filter.callback(persistence, experiment, diagnostics())[0],
        )
    for name, (other, its_filter) in (others or {}).items():
        other = on_data(other.to(device), data)[0]
        callbacks[name] = other, its_filter.callback(other, experiment, diagnostics())[0]
    for _, callback in callbacks.values():
        callback.cycle = replace(callback.cycle, leads=int(max_lead_hours * HOUR // data.step))
    if "free_run" in baselines:  # its drift is a result, so it is not bounded
        free = Assimilation(own.ensemble, data.step, diagnostics(False), withheld=own.withheld)
        free.cycle = replace(own.cycle, update=None, model_error=None, leads=0, lag=0)
        callbacks["free_run"] = model, free
    for name, (_, callback) in callbacks.items():
        if saved:
            _take_over(name, callback, saved)

    facts = data.describe() | experiment.describe(model) | settings
    scored = times[max(0, spin_up - own.diagnostics.earlier_cycles) :]
    run.start(facts, experiment.fingerprints(scored), results=RESULTS)
    names = {OWN: f"{model.name}+{filter.name}"}
    finished, notes, outputs = {}, [], AnalysisOutput(own, model, data, run, bool(write_members))
    for key, (stepper, callback) in callbacks.items():
        try:
            name = "the filter" if key == OWN else key
            cycle(
                stepper,
                callback,
                *(outputs.callbacks if key == OWN else ()),
                record=data.record,
                times=times,
                run=run,
                name=name,
                trainer=trainer,
                logged=key == OWN,
            )
            finished[key] = callback
        except DivergenceError as error:
            if key == OWN:
                raise
            notes.append(f"The baseline {key} has no scores. {error}")

    if not run.writes:
        return pd.DataFrame()
    results = {names.get(key, key): callback.diagnostics for key, callback in finished.items()}
    table = scores_table(
        row
        for name, result in results.items()
        for row in result.score_rows(model=name, baseline=name != names[OWN])
    )
    by_cycle = pd.concat({k: v.by_cycle() for k, v in results.items()}, names=["model"])
    by_cycle, simulated = by_cycle.reset_index(0), outputs.simulated
    if observations.path is not None:
        rejected, used = by_cycle[by_cycle.model == names[OWN]][["rejected", "used"]].sum()
        notes.append(f"Of {rejected + used:.0f} observations, {rejected:.0f} were gross errors.")
    if clamped := own.diagnostics.clamped:
        notes.append(
            f"{clamped} values strayed too far from the ensemble, and were cut (filter.widest)."
        )
    innovations = outputs.write()
    states = {key: callback.state_dict() for key, callback in finished.items()}
    with run.claim.writing("ensemble.ckpt") as path:
        checkpoint.save_ensembles(states, data, path)
    run.write_table("cycles.csv", by_cycle)
    regional = (
        row
        for name, result in results.items()
        for row in result.regional_rows(model=name, baseline=name != names[OWN])
    )
    run.write_table("regional_scores.csv", pd.DataFrame(regional, columns=["region", *COLUMNS]))
    table = run.write_scores(table)
    title = f"Assimilation, {PERIOD_NAMES[period]} period"
    report = assimilation_report(title, table, by_cycle, own.diagnostics, facts, notes, simulated)
    add_error_maps(report, innovations, own.diagnostics)
    add_observations(report, innovations, own.diagnostics, outputs.innovations.lead)
    if isinstance(filter, EnKF) and own.derived and own.derived.learned:
        add_learned(report, filter, own.derived)
    run.finish(report)
    return table


def train_and_assimilate(
    data: FieldsDataModule,
    run: RunFolder,
    *,
    model: Builder,
    init: Start = None,
    model_class: type | None = None,
    trainer: TrainerOptions,
    seed: int = 0,
    **settings: Any,
) -> pd.DataFrame:
    """Train a transition model, and score it by its analyses. Other settings are `assimilate`'s."""
    begin_job(trainer, seed)
    run.keep(data, init, settings.get("observations"))
    module, data = model_to_train(TransitionModel, model, data, init, model_class, "val")
    fit_forecast(module, data, run, trainer, {"data": data.fingerprints("val", "")["data"]})
    return assimilate(module, data, run, trainer=trainer, seed=seed, **settings)


def lorenz96_data(training: int, cycles: int, seed: int, substeps: int = 1) -> FieldsDataModule:
    """A simulation with so many times for training, as many for validation, and then the cycles."""
    for name, count in {"earlier": training, "cycles": cycles, "substeps": substeps}.items():
        require_count(name, count)
    require_count("seed", seed, least=0)
    fields = simulate_lorenz96(2 * training + cycles, seed, substeps)
    val_from, test_from = (str(fields.time.values[k * training]) for k in (1, 2))
    return FieldsDataModule(fields, val_from=val_from, test_from=test_from)


def assimilate_lorenz96(
    run: RunFolder,
    *,
    cycles: int,
    substeps: int = 1,
    earlier: int = 1000,
    seed: int = 0,
    **settings: Any,
) -> pd.DataFrame:
    """A twin experiment on the Lorenz-96 system, after so many `earlier` times.

    Other settings are those of `assimilate`.
    """
    data = lorenz96_data(earlier // 2, cycles, seed, substeps)
    model = Lorenz96(data.summary, substeps=substeps)
    return assimilate(model, data, run, cycles=cycles, seed=seed, **settings)


def require_usable(
    experiment: Experiment, baselines: Sequence[str], settings: Mapping[str, Any]
) -> None:
    """For a job that ends with `assimilate`: refuse now what that would refuse then."""
    cycles, spin_up = settings.get("cycles"), settings.get("spin_up", SPIN_UP_CYCLES)
    _checked(baselines, cycles, spin_up, settings.get("max_lead_hours", 0))
    _cycle_times(experiment, None, cycles, spin_up)


def _checked(
    baselines: Sequence[str], cycles: int | None, spin_up: int, max_lead_hours: float
) -> list[str]:
    require_count("spin_up", spin_up, least=0)
    require_between("max_lead_hours", max_lead_hours, 0, 10_000)
    require_count("cycles", 1 if cycles is None else cycles)
    for name in (names := np.ravel(np.asarray(baselines)).tolist()):
        require_choice("baseline", name, BASELINES)
    return names


def _cycle_times(
    experiment: Experiment, saved: dict[str, Any] | None, cycles: int | None, spin_up: int
) -> np.ndarray:
    times = experiment.times
    if saved is not None:
        if times[-1] <= saved["time"]:
            raise InputError(f"There is nothing to cycle after {date_text(saved['time'])}.")
        if experiment.reported is not None:
            times = np.arange(saved["time"], times[-1] + 1, experiment.data.step)
        times, spin_up = times[times > saved["time"]], spin_up - saved["cycles"]
    if len(times[:cycles]) <= spin_up:
        raise InputError(
            f"{len(times[:cycles])} cycles of the {PERIOD_NAMES[experiment.period]} period leave "
            f"none to score after {spin_up} of spin-up. Lower spin_up, or give more cycles."
        )
    return times[:cycles]


def _take_over(name: str, callback: Assimilation, saved: dict[str, Any]) -> None:
    if name not in saved:
        raise InputError(f"The earlier run has no ensemble for {name}; leave it out of baselines.")
    if (members := len(saved[name]["ensemble"])) != len(callback.ensemble):
        raise InputError(f"The earlier run has {members} members; set filter.members={members}.")
    callback.load_state_dict(saved[name])
