"""The Lightning callback that cycles an ensemble: forecast, analyse, log."""

import inspect
from collections.abc import Callable
from typing import Any

import torch
from lightning import Callback, LightningModule, Trainer
from torch import Tensor, nn

from isotach.assimilation.diagnostics import Diagnostics
from isotach.assimilation.enkf import anomalies
from isotach.assimilation.inflation import inflate
from isotach.assimilation.networks import Observer
from isotach.assimilation.observations import Observations
from isotach.data.times import date_text
from isotach.data.windows import Batch
from isotach.errors import DivergenceError

Update = Callable[[Tensor, Observations, Tensor, torch.Generator], Tensor]


class Cycled(LightningModule):
    """Lets `Trainer.test` drive any module whose forward takes (state) or (state, time)."""

    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.model = model
        parameters = inspect.signature(model.forward).parameters.values()
        self.takes_time = sum(p.default is p.empty or p.name == "time" for p in parameters) > 1

    def forward(self, state: Tensor, time: Tensor) -> Tensor:
        return self.model(state, time) if self.takes_time else self.model(state)

    def test_step(self, *_: Any) -> None:
        """The callback does the work."""


class Assimilation(Callback):
    """Runs one cycle for each test batch, which holds one true field and its time.

    Args:
        ensemble: (member, layer, lat, lon), one `step` before the first cycle. The truth is
            compared with its first layers; any others, such as earlier times, are updated too.
        step: Seconds that the model advances in one call.
        observer: Turns the truth into observations. Without it the ensemble runs free.
        update: The analysis: a function of the ensemble, the observations, Z and a generator.
        model_error: Applied after each model step.
        inflation: A factor on the background's anomalies, or a function that gives one.
        covariance: Gives Z, with Zᵀ Z the background covariance, from the ensemble before and
            after model error. By default Z is the background's anomalies.
    """

    def __init__(
        self,
        ensemble: Tensor,
        *,
        step: int,
        diagnostics: Diagnostics,
        observer: Observer | None = None,
        update: Update | None = None,
        model_error: Callable[[Tensor, torch.Generator], Tensor] | None = None,
        inflation: Callable[[Tensor, Observations], Tensor] | float = 1.0,
        covariance: Callable[[Tensor, Tensor], Tensor] | None = None,
        seed: int = 0,
    ) -> None:
        self.ensemble, self.step, self.diagnostics = ensemble, step, diagnostics
        self.observer, self.update = observer, update
        self.model_error, self.inflation, self.covariance = model_error, inflation, covariance
        self.generator = torch.Generator().manual_seed(seed)
        self.time: int | None = None

    def on_test_start(self, trainer: Trainer, module: LightningModule) -> None:
        self.ensemble = self.ensemble.to(module.device)
        self.diagnostics.to(module.device)

    def on_test_batch_end(
        self,
        trainer: Trainer,
        module: LightningModule,
        outputs: Any,
        batch: Batch,
        batch_idx: int,
        dataloader_idx: int = 0,
    ) -> None:
        truth, time = batch.fields[0, 0], int(batch.times[0, 0])
        try:
            scores = self.cycle(module, truth, time)
        except (DivergenceError, torch.linalg.LinAlgError) as error:
            cause = error if isinstance(error, DivergenceError) else "its covariance is singular"
            raise DivergenceError(f"The filter diverged at {date_text(time)}: {cause}.") from error
        module.log_dict(scores, on_step=True, on_epoch=False, batch_size=1)

    def cycle(self, model: nn.Module, truth: Tensor, time: int) -> dict[str, Tensor]:
        forecast = self.forecast(model, time)
        if self.observer is None or self.update is None:
            return self.diagnostics.add("analysis", self.ensemble, truth, time)
        observations = self.observer(truth)
        inflation = self.inflation
        factor = inflation(self.ensemble, observations) if callable(inflation) else inflation
        background = inflate(self.ensemble, factor)
        scores = self.diagnostics.add("background", background, truth, time)
        if self.covariance is None:
            root = anomalies(background)
        else:
            root = self.covariance(inflate(forecast, factor), background)
        self.ensemble = self.update(background, observations, root, self.generator)
        return scores | self.diagnostics.add("analysis", self.ensemble, truth, time)

    def forecast(self, model: nn.Module, until: int) -> Tensor:
        """Step all members in one batch; across a gap in the record, several times.

        Returns the last step as it was before model error.
        """
        forecast = self.ensemble
        for time in range(until - self.step if self.time is None else self.time, until, self.step):
            times = torch.full((len(self.ensemble),), time, device=self.ensemble.device)
            self.ensemble = forecast = model(self.ensemble, times).to(forecast.dtype).contiguous()
            if self.model_error is not None:
                self.ensemble = self.model_error(forecast, self.generator)
        self.time = until
        return forecast
