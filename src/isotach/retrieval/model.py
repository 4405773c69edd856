"""What all retrieval models have in common."""

from collections.abc import Callable

import torch
from torch import Tensor
from torch.utils.data import DataLoader

from isotach.data.pairs.samples import Pairs
from isotach.data.pairs.summary import PairSummary
from isotach.errors import require_between, require_count, require_positive
from isotach.nn.training import Scheduled
from isotach.retrieval.conditioning import Conditioning

PIXELS_PER_CALL = {"cpu": 2**17, "cuda": 2**23}
Estimator = Callable[[Tensor], Tensor]  # inputs → (member, batch, target, y, x)


class RetrievalModel(Scheduled):
    """Inputs (batch, input, y, x) → members (member, batch, target, y, x), in the file's units.

    A subclass defines `loss` and `draw`.
    """

    name = "model"
    summary_type = PairSummary
    members = 1

    mean: Tensor
    std: Tensor
    low: Tensor
    high: Tensor

    def __init__(self, summary: PairSummary) -> None:
        super().__init__()
        self.summary, self.channels = summary, len(summary.targets)
        self.conditioning = Conditioning(summary)
        for name in ("mean", "std", "low", "high"):
            self.register_buffer(name, summary.target_ranges.tensor(name), persistent=False)

    def check_settings(self) -> None:
        """The checks of those usual hyperparameters that this model has."""
        for name, value in self.hparams.items():
            if name in ("width", "members", "steps"):
                require_count(f"model.{name}", value, least=2 if name == "width" else 1)
            elif name in ("dropout", "weight_decay"):
                require_between(f"model.{name}", value, 0, 0.9 if name == "dropout" else 10)
            elif name == "learning_rate":
                require_positive(f"model.{name}", value)
        self.members = self.hparams.get("members", 1)

    def set_sampling(self, members: int | None = None, steps: int | None = None) -> None:
        """Change the size of the ensemble and the sampler's steps, if this model has them."""
        asked = {"members": members, "steps": steps}
        self.hparams.update({k: v for k, v in asked.items() if v is not None and k in self.hparams})
        self.check_settings()

    def loss(self, pairs: Pairs) -> Tensor:
        raise NotImplementedError

    def draw(self, inputs: Tensor, members: int) -> Tensor:
        raise NotImplementedError

    def calibrate(self, validation: DataLoader[Pairs]) -> None:
        """Called once, after training."""

    def rivals(self) -> dict[str, Estimator]:
        """Baselines that come with this model."""
        return {}

    @torch.no_grad()
    def forward(self, inputs: Tensor, members: int | None = None) -> Tensor:
        members = members or self.members
        size = PIXELS_PER_CALL[inputs.device.type] // (members * inputs[0, 0].numel())
        drawn = torch.cat([self.draw(part, members) for part in inputs.split(max(1, size))], 1)
        return self.keep_known(drawn, inputs)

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
        with torch.random.fork_rng([self.device] if self.device.type == "cuda" else []):
            torch.manual_seed(number)  # the same noise in every epoch
            loss = self.loss(pairs)
        self.log("val_loss", loss, batch_size=len(pairs.cases), sync_dist=True)


def channel_means(values: Tensor, where: Tensor) -> Tensor:
    """The mean of each channel of (batch, channel, y, x) over the chosen pixels."""
    return (values * where).sum((0, 2, 3)) / where.sum((0, 2, 3)).clamp(min=1)
