"""Train a map-typing model, and score one beside its baselines."""

from collections.abc import Callable, Sequence
from functools import partial
from os import PathLike
from pathlib import Path
from typing import TypeVar

import numpy as np
import pandas as pd
import torch

from isotach.data.stations.datamodule import Cases, StationsDataModule, StationSummary
from isotach.data.stations.weather import outcomes
from isotach.errors import require_choice, require_count
from isotach.files import write_text
from isotach.maptyping.analogues import Analogues
from isotach.maptyping.batch_som import BatchSOMTyping
from isotach.maptyping.model import EventModel, TypingModel
from isotach.maptyping.outlook import probability_table, type_statistics
from isotach.maptyping.soft_som import SoftSOMTyping
from isotach.maptyping.station_network import StationNetwork
from isotach.maptyping.verification import Verification, flag_thresholds
from isotach.progress import tracked
from isotach.report.maptyping import maptyping_report
from isotach.report.site.atlas import atlas_page
from isotach.workflows import checkpoint
from isotach.workflows.run_folder import RunFolder
from isotach.workflows.trainer import TrainerOptions, device_for, quiet_trainer

Model = TypeVar("Model", bound=EventModel)
BASELINES: dict[str, Callable[[StationSummary], EventModel]] = {
    "gradient_som": partial(BatchSOMTyping, distance="gradient"),
    "euclidean_som": partial(BatchSOMTyping, distance="euclidean"),
    "analogues": Analogues,
    "mlp": StationNetwork,
}


def train_maptyping(
    data: StationsDataModule,
    run: RunFolder,
    *,
    trainer: TrainerOptions,
    model: Callable[[StationSummary], TypingModel] = SoftSOMTyping,
    baselines: Sequence[str] = tuple(BASELINES),
    seed: int = 0,
) -> pd.DataFrame:
    """Fit twice: on the training period to choose the flags, then on training and validation."""
    _check(data, baselines, trainer, seed)
    model(data.summary)  # a wrong setting fails before anything is written
    run.start(data.describe())
    trial = fit(model, data, ["train"], trainer, seed)
    validation = data.cases("val")
    thresholds = flag_thresholds(
        _probabilities(trial, validation), outcomes(validation.weather).numpy()
    )
    final = fit(model, data, ["train", "val"], trainer, seed, log_to=run.path)
    final.thresholds = torch.tensor(thresholds)
    checkpoint.save(final, run.result("model.ckpt"))
    return _score(final, data, run, baselines, trainer, seed)


def evaluate_maptyping(
    ckpt: str | PathLike[str],
    data: StationsDataModule,
    run: RunFolder,
    *,
    trainer: TrainerOptions,
    model_class: type[TypingModel] | None = None,
    baselines: Sequence[str] = tuple(BASELINES),
    seed: int = 0,
) -> pd.DataFrame:
    """Score a checkpoint. The baselines are fitted on what `data` holds before its test period."""
    model = checkpoint.load_as(TypingModel, ckpt, model_class)
    run.keep(ckpt)
    data = data.conformed_to(model.summary)
    data.require_unseen("test")
    _check(data, baselines, trainer, seed)
    run.start(data.describe())
    return _score(model, data, run, baselines, trainer, seed)


def fit(
    build: Callable[[StationSummary], Model],
    data: StationsDataModule,
    periods: Sequence[str],
    options: TrainerOptions,
    seed: int,
    log_to: Path | None = None,
) -> Model:
    """A model fitted on `periods`, on the CPU and ready to predict."""
    torch.manual_seed(seed)
    cases, device = data.cases(*periods), device_for(options)
    model = build(data.summary).to(device)
    model.prepare(Cases(*(part.to(device) for part in cases)))
    if model.learns_by_gradient:
        with quiet_trainer(options, f"Training {model.name}", log_to=log_to) as trainer:
            trainer.fit(model, data.case_loader(cases))
    model.cpu().eval().remember(cases)
    return model


def _check(
    data: StationsDataModule, baselines: Sequence[str], trainer: TrainerOptions, seed: int
) -> None:
    require_count("seed", seed, least=0)
    for name in np.ravel(baselines).tolist():
        require_choice("baseline", name, BASELINES)
    device_for(trainer)
    data.require_usable()


@torch.no_grad()
def _probabilities(model: EventModel, cases: Cases) -> np.ndarray:
    return model(cases.fields, cases.times).numpy()


def _score(
    model: TypingModel,
    data: StationsDataModule,
    run: RunFolder,
    baselines: Sequence[str],
    trainer: TrainerOptions,
    seed: int,
) -> pd.DataFrame:
    test = data.cases("test")
    probabilities = {model.name: _probabilities(model, test)}
    builders = {name: BASELINES[name] for name in np.ravel(baselines)} | {"climatology": EventModel}
    for name, build in tracked(list(builders.items()), "Baselines"):
        probabilities[name] = _probabilities(
            fit(build, data, ["train", "val"], trainer, seed), test
        )
    verification = Verification(probabilities, outcomes(test.weather).numpy())
    scores, flags = verification.scores(), verification.flags(model.thresholds.tolist())
    run.write_table("probabilities.csv", probability_table(model, test.times, verification.own))
    run.write_table(
        "station_scores.csv", verification.by_station(model.summary.stations["station"])
    )
    run.write_table("types.csv", type_statistics(model))
    run.write_table("flags.csv", flags)
    run.write_table("scores.csv", scores)
    write_text(run.result("atlas.html"), atlas_page(model))
    run.finish(maptyping_report(verification, scores, flags, data.describe(), data.simulated))
    return scores
