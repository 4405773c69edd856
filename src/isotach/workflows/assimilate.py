"""Cycle a filter with a trained model, beside its baselines."""

from os import PathLike
from pathlib import Path

import numpy as np
import pandas as pd
import torch
import xarray as xr

from isotach.assimilation.callback import Assimilation, Cycled
from isotach.assimilation.diagnostics import SPIN_UP_CYCLES, Diagnostics
from isotach.assimilation.experiment import Experiment
from isotach.assimilation.filters import EnKF, Filter
from isotach.assimilation.networks import Network
from isotach.data.datamodule import PERIOD_NAMES, FieldsDataModule
from isotach.data.times import to_datetimes
from isotach.data.windows import Windows
from isotach.errors import DivergenceError, InputError, require_choice, require_count
from isotach.forecast.transition import Persistence, TransitionModel
from isotach.report.assimilation import assimilation_report
from isotach.scores.table import scores_table
from isotach.workflows import checkpoint
from isotach.workflows.run_folder import RunFolder
from isotach.workflows.trainer import TrainerOptions, device_for, quiet_trainer, scoring_options


def assimilate(
    ckpt: str | PathLike[str],
    data: FieldsDataModule,
    run: RunFolder,
    *,
    filter: Filter = EnKF(),  # noqa: B008  (frozen)
    observations: Network = Network(),  # noqa: B008  (frozen)
    model_class: type[TransitionModel] | None = None,
    period: str = "test",
    cycles: int | None = None,
    spin_up: int = SPIN_UP_CYCLES,
    trainer: TrainerOptions = None,
    seed: int = 0,
) -> pd.DataFrame:
    """Observe the fields of `period` with noise, assimilate them, and return the scores."""
    require_choice("period", period, ("test", "val"))
    require_count("seed", seed, least=0)
    require_count("spin_up", spin_up, least=0)
    if cycles is not None:
        require_count("cycles", cycles)
    model = checkpoint.load_as(TransitionModel, ckpt, model_class).to(device_for(trainer))
    run.keep(ckpt)
    data = data.conformed_to(model.summary)
    data.require_unseen(period)
    truths = Windows(data.record, data.periods[period][:cycles, None])
    if len(truths) <= spin_up:
        raise InputError(
            f"{len(truths)} cycles of the {PERIOD_NAMES[period]} period leave none to score after "
            f"spin_up={spin_up}. Lower spin_up, or give more cycles."
        )
    experiment = Experiment(data, observations, period, seed)

    def diagnostics(keep_fields: bool = False) -> Diagnostics:
        std = model.summary.scaling.std
        return Diagnostics(data.layout, std, spin_up=spin_up, keep_fields=keep_fields)

    def cycle(
        name: str, stepper: TransitionModel, callback: Assimilation, log_to: Path | None = None
    ) -> None:
        options = scoring_options(trainer)
        with quiet_trainer(
            options, f"Cycling {name}", callbacks=[callback], log_to=log_to
        ) as cycling:
            cycling.test(Cycled(stepper), truths.loader(batch_size=1), verbose=False)
        results[name] = callback.diagnostics

    own, settings = filter.callback(model, experiment, diagnostics(keep_fields=True))
    facts = data.describe() | experiment.describe(model) | settings
    run.start(facts)
    persistence = Persistence(model.summary).to(model.device)
    unbounded = Diagnostics(data.layout, spin_up=spin_up, keep_fields=False)  # drift is a result
    baselines = {
        "no_model": (persistence, filter.callback(persistence, experiment, diagnostics())[0]),
        "free_run": (model, Assimilation(own.ensemble, step=data.step, diagnostics=unbounded)),
    }
    results: dict[str, Diagnostics] = {}
    own_name, notes = f"{model.name}+{filter.name}", []
    cycle(own_name, model, own, run.path)
    for name, (stepper, callback) in baselines.items():
        try:
            cycle(name, stepper, callback)
        except DivergenceError as error:
            notes.append(f"The baseline {name} has no scores. {error}")

    scores = scores_table(
        row
        for name, result in results.items()
        for row in result.score_rows(model=name, baseline=name != own_name)
    )
    by_cycle = pd.concat(
        {k: v.by_cycle() for k, v in results.items()}, names=["model"]
    ).reset_index(0)
    simulated = data.simulated or model.summary.simulated
    times = data.record.times[truths.positions[:, 0]]
    run.write_fields("analysis.nc", _analysis(own.diagnostics, times), simulated=simulated)
    run.write_table("cycles.csv", by_cycle)
    run.write_table("scores.csv", scores)
    title = f"Assimilation, {PERIOD_NAMES[period]} period"
    run.finish(
        assimilation_report(title, scores, by_cycle, own.diagnostics, facts, notes, simulated)
    )
    return scores


def _analysis(diagnostics: Diagnostics, times: np.ndarray) -> xr.Dataset:
    mean, spread = (
        diagnostics.layout.to_dataset(torch.stack(fields).numpy(), "time", to_datetimes(times))
        for fields in (diagnostics.means, diagnostics.spreads)
    )
    for name, field in spread.items():
        field.attrs = {key: value for key, value in field.attrs.items() if key == "units"}
        mean[f"{name}_spread"] = field.assign_attrs(long_name=f"ensemble spread of {name}")
    return mean
