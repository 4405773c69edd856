"""What all retrieval models have in common."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from copy import deepcopy
from typing import Any

import pandas as pd
import torch
from torch import Tensor

from isotach.data.pairs.samples import Pairs
from isotach.data.pairs.summary import PairSummary
from isotach.data.state import within_bounds
from isotach.errors import InputError, require_between, require_count, require_positive
from isotach.nn.model import Model
from isotach.precision import exact_float32
from isotach.retrieval.baselines import Estimator
from isotach.retrieval.conditioning import Conditioning
from isotach.retrieval.verification import Verification

PIXELS_PER_CALL = {"cpu": 2**17, "cuda": 2**23}


class RetrievalModel(Model):
    """Inputs (batch, input, y, x) → members (member, batch, target, y, x), in the file's units.

    A subclass defines `loss` and `draw`.
    """

    name = "model"
    family, summary_type = "retrieval", PairSummary
    gradient_clip_val = 1.0
    own_scores: Sequence[Any] = ()  # further scores for `Trainer.test`
    scores: pd.DataFrame  # of the last `Trainer.test`
    summary: PairSummary
    members = 1
    takes_noise = False  # whether `draw` takes its white noise third, in the shape of its result

    mean: Tensor
    std: Tensor
    low: Tensor
    high: Tensor

    def __init__(self, summary: PairSummary) -> None:
        super().__init__(summary)
        self.channels = len(summary.targets)
        self.conditioning = Conditioning(summary)
        for name in ("mean", "std", "low", "high"):
            self.register_buffer(name, summary.target_ranges.tensor(name), persistent=False)

    def check_settings(self) -> None:
        """The checks of those usual hyperparameters that this model has."""
        for name, value in self.settings.items():
            if name in ("width", "members", "steps"):
                require_count(f"model.{name}", value, least=2 if name == "width" else 1)
            elif name in ("dropout", "weight_decay"):
                require_between(f"model.{name}", value, 0, 0.9 if name == "dropout" else 10)
            elif name == "learning_rate":
                require_positive(f"model.{name}", value)
        self.members = self.settings.get("members", self.members)

    def set_sampling(self, members: int | None = None, steps: int | None = None) -> None:
        """Change the size of the ensemble and the sampler's steps, if this model has them."""
        asked = {"members": members, "steps": steps}
        self.hparams.update(
            {k: v for k, v in asked.items() if v is not None and k in self.settings}
        )
        self.check_settings()

    def training_batches(self, batch_size: int, device: str) -> int:
        """How many suit this model, unless the Trainer has a limit of its own."""
        return 4000

    def loss(self, pairs: Pairs) -> Tensor:
        raise NotImplementedError

    def draw(self, inputs: Tensor, members: int) -> Tensor:
        raise NotImplementedError

    def calibrate(self, validation: Iterable[Pairs]) -> None:
        """Called after training, in eval mode, with batches on the model's device."""

    def baselines(self) -> dict[str, Estimator]:
        """Baselines that come with this model."""
        return {}

    @torch.no_grad()
    @exact_float32()
    def forward(
        self, inputs: Tensor, members: int | None = None, noise: Tensor | None = None
    ) -> Tensor:
        members = members or self.members
        size = PIXELS_PER_CALL[inputs.device.type] // (members * inputs[0, 0].numel())
        given = [inputs.split(max(1, size))] + (
            [] if noise is None else [noise.split(max(1, size), 1)]
        )
        drawn = torch.cat([self.draw(x, members, *own) for x, *own in zip(*given, strict=True)], 1)
        return self.keep_known(self.bounded(drawn), inputs)

    def bounded(self, members: Tensor) -> Tensor:
        if not self.summary.bounds:
            return members
        return within_bounds(members, *members.new_tensor(self.summary.bounds)[..., None, None])

    def unknown(self, inputs: Tensor) -> Tensor:
        """Where the targets are to be estimated, (batch, target, y, x)."""
        if self.summary.fills_gaps:
            return inputs[:, : self.channels].isnan()
        return inputs.new_ones((), dtype=torch.bool).expand(
            len(inputs), self.channels, *inputs.shape[2:]
        )

    def keep_known(self, fields: Tensor, inputs: Tensor) -> Tensor:
        if not self.summary.fills_gaps:
            return fields
        return fields.where(self.unknown(inputs), inputs[:, : self.channels])

    def to_unit_range(self, fields: Tensor) -> Tensor:
        return (fields - self.low) / (self.high - self.low)

    def training_step(self, pairs: Pairs, _: int) -> Tensor:
        loss = self.loss(pairs)
        self.log("train_loss", loss, on_step=False, on_epoch=True, batch_size=len(pairs.cases))
        return loss

    def validation_step(self, pairs: Pairs, number: int) -> None:
        with self._seeded(number):  # the same noise in every epoch
            loss = self.loss(pairs)
        self.log("val_loss", loss, batch_size=len(pairs.cases), sync_dist=True)

    @contextmanager
    def _seeded(self, seed: int) -> Iterator[None]:
        with torch.random.fork_rng([self.device] if self.device.type == "cuda" else []):
            torch.manual_seed(seed)
            yield

    def validation_batches(self) -> list[Pairs]:
        if (loader := self.trainer.val_dataloaders) is None:
            if (data := getattr(self.trainer, "datamodule", None)) is None:
                raise InputError(f"{self.name} is calibrated on validation data, so it needs some.")
            loader = data.val_dataloader()
        return [self.on_device(pairs) for pairs in loader]

    def on_device(self, pairs: Pairs) -> Pairs:
        return Pairs(*(part.to(self.device) for part in pairs))

    def finish_training(self) -> None:
        super().finish_training()
        self._calibrate()

    @torch.no_grad()
    @exact_float32()
    def _calibrate(self) -> None:
        if type(self).calibrate is not RetrievalModel.calibrate:
            with self._seeded(self.epoch_seed):
                self.eval().calibrate(self.validation_batches())

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        """A checkpoint that is chosen by its score is meant for use, so it is calibrated."""
        super().on_save_checkpoint(checkpoint)
        is_chosen = any(getattr(x, "monitor", None) for x in self.trainer.checkpoint_callbacks)
        if is_chosen and self.trainer.state.fn == "fit" and not self.finished:
            before, training = deepcopy(self.state_dict()), self.training
            self._calibrate()
            checkpoint["state_dict"] = deepcopy(self.state_dict())
            self.train(training).load_state_dict(before)

    def on_test_start(self) -> None:
        pairs: Any = self.trainer.test_dataloaders
        verification = Verification({self.name: self}, pairs.dataset, scores=self.own_scores)
        vars(self)["verification"] = verification.to(self.device)  # no submodule: it holds this one

    def test_step(self, pairs: Pairs, number: int) -> None:
        vars(self)["verification"].test_step(pairs, number)

    def on_test_epoch_end(self) -> None:
        self.scores = vars(self).pop("verification").scores()
        for row in self.scores.query("not baseline and stage == 'estimate'").itertuples():
            scaled = "scaled " * (row.units == "1" and row.metric in ("rmse", "mae", "crps"))
            self.log(
                f"{scaled}{row.metric}/{'mean' if pd.isna(row.variable) else row.variable}",
                row.value,
            )

    def predict_step(self, pairs: Pairs, _: int) -> Tensor:
        return self(pairs.inputs)


def channel_means(values: Tensor, where: Tensor) -> Tensor:
    """The mean of each channel of (batch, channel, y, x) over the chosen pixels."""
    return (values * where).sum((0, 2, 3)) / where.sum((0, 2, 3)).clamp(min=1)
