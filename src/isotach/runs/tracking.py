"""Send a run's settings, curves, figures and scores to a dashboard."""

import os
from abc import ABC, abstractmethod
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from lightning.pytorch.loggers import Logger, TensorBoardLogger, WandbLogger
from PIL import Image

from isotach.errors import require_extra
from isotach.report.comparison import column_titles
from isotach.report.page import Report


class Tracker(ABC):
    logger: Logger

    @abstractmethod
    def start(self, folder: Path, settings: dict[str, Any], sweep: str | None) -> None: ...

    @abstractmethod
    def add_results(self, scores: pd.DataFrame | None, report: Report) -> None: ...

    @abstractmethod
    def close(self, failed: bool) -> None: ...


class WeightsAndBiases(Tracker):
    """Offline, nothing leaves the machine; `wandb sync DIR/wandb/offline-run-*` uploads later."""

    def __init__(self, project: str = "isotach", entity: str | None = None, offline: bool = True):
        self.project, self.entity, self.offline = project, entity, offline

    def start(self, folder: Path, settings: dict[str, Any], sweep: str | None) -> None:
        os.environ.setdefault("WANDB_ERROR_REPORTING", "false")
        import wandb

        self.run = wandb.init(
            entity=self.entity,
            project=self.project,
            dir=folder,
            name=folder.resolve().name,
            group=sweep,
            config=settings,
            mode="offline" if self.offline else "online",
            reinit="create_new",
            # Its metadata would hold the command line, and so any password in that.
            settings=wandb.Settings(silent=self.offline, console="off", x_disable_meta=True),
        )
        self.logger = WandbLogger(experiment=self.run)

    def add_results(self, scores: pd.DataFrame | None, report: Report) -> None:
        import wandb

        self.run.log({name: wandb.Image(image) for name, image in _figures(report)})
        if scores is not None:
            cells = scores.astype(object).where(scores.notna(), None)
            self.run.log({"scores": wandb.Table(list(scores), cells.to_numpy().tolist())})
            self.run.summary.update(_own_scores(scores))

    def close(self, failed: bool) -> None:
        self.run.finish(exit_code=int(failed))


class TensorBoard(Tracker):
    logger: TensorBoardLogger

    def __init__(self) -> None:
        require_extra("tensorboard", "tensorboard", "logger=tensorboard")

    def start(self, folder: Path, settings: dict[str, Any], sweep: str | None) -> None:
        self.logger = TensorBoardLogger(folder, "tensorboard", "", default_hp_metric=False)
        self.settings = settings
        self.logger.experiment.add_text("config", _verbatim(pd.Series(settings).to_string()))

    def add_results(self, scores: pd.DataFrame | None, report: Report) -> None:
        for name, image in _figures(report):
            self.logger.experiment.add_image(name, np.array(image), dataformats="HWC")
        if scores is not None:
            self.logger.experiment.add_text("scores", _verbatim(scores.to_string(index=False)))
            self.logger.log_hyperparams(self.settings, _own_scores(scores))

    def close(self, failed: bool) -> None:
        self.logger.experiment.add_text("status", "failed" if failed else "finished")
        self.logger.experiment.close()


def _figures(report: Report) -> Iterator[tuple[str, Image.Image]]:
    for number, picture in enumerate(report.figures):
        name = f"figures/{number:02} {' '.join(picture.words)}"
        yield name, Image.open(picture.as_pixels()).convert("RGB")


def _own_scores(scores: pd.DataFrame) -> dict[str, float]:
    own = scores[~scores.baseline]
    names = "scores/" + own.stage + " " + column_titles(own.assign(stage=""))
    return dict(zip(names, own.value, strict=True))


def _verbatim(text: str) -> str:
    return "    " + text.replace("\n", "\n    ")
