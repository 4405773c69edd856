"""Train a transition model, and score one."""

from collections.abc import Callable
from os import PathLike

import pandas as pd
import torch

from isotach.data.datamodule import FieldsDataModule
from isotach.data.summary import DataSummary
from isotach.errors import require_count, require_positive
from isotach.forecast.transition import TransitionModel
from isotach.forecast.unet import UNetForecaster
from isotach.forecast.verification import Verification
from isotach.report.forecast import forecast_report
from isotach.workflows import checkpoint
from isotach.workflows.run_folder import RunFolder
from isotach.workflows.trainer import TrainerOptions, device_for, quiet_trainer, scoring_options


def train_forecast(
    data: FieldsDataModule,
    run: RunFolder,
    *,
    trainer: TrainerOptions,
    model: Callable[[DataSummary], TransitionModel] = UNetForecaster,
    max_lead_hours: float = 120,
    seed: int = 0,
) -> pd.DataFrame:
    """Fit `model(data.summary)`, save it, and return its scores on the test period."""
    require_count("seed", seed, least=0)
    require_positive("max_lead_hours", max_lead_hours)
    device_for(trainer)
    torch.manual_seed(seed)
    module = model(data.summary)
    data.window = module.window
    data.windows("test", 2)
    loaders = data.train_dataloader(), data.val_dataloader()
    run.start(data.describe())
    with quiet_trainer(trainer, "Training", log_to=run.path) as fitting:
        fitting.fit(module, *loaders)
    checkpoint.save(module, run.result("model.ckpt"))
    return _score(module, data, run, trainer, max_lead_hours, run.losses())


def evaluate_forecast(
    ckpt: str | PathLike[str],
    data: FieldsDataModule,
    run: RunFolder,
    *,
    model_class: type[TransitionModel] | None = None,
    trainer: TrainerOptions = None,
    max_lead_hours: float = 120,
    seed: int = 0,
) -> pd.DataFrame:
    """Return a checkpoint's scores on the test period of `data`."""
    require_count("seed", seed, least=0)
    require_positive("max_lead_hours", max_lead_hours)
    device_for(trainer)
    torch.manual_seed(seed)
    module = checkpoint.load_as(TransitionModel, ckpt, model_class)
    run.keep(ckpt)
    data = data.conformed_to(module.summary)
    data.require_unseen("test")
    data.windows("test", 2)
    run.start(data.describe())
    return _score(module, data, run, trainer, max_lead_hours, None)


def _score(
    model: TransitionModel,
    data: FieldsDataModule,
    run: RunFolder,
    options: TrainerOptions,
    max_lead_hours: float,
    losses: pd.DataFrame | None,
) -> pd.DataFrame:
    verification = Verification(model, data, "test", max_lead_hours)
    with quiet_trainer(scoring_options(options), "Scoring") as trainer:
        trainer.test(verification, verbose=False)
    scores = verification.scores()
    run.write_table("scores.csv", scores)
    run.finish(forecast_report(scores, data, verification.example, losses))
    return scores
