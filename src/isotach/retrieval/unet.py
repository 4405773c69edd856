"""Our U-Net trained by regression, alone and dressed with its past errors."""

from collections.abc import Iterable, Sequence
from typing import Any

import torch
from torch import Tensor

from isotach.data.pairs.samples import Pairs
from isotach.data.pairs.summary import PairSummary
from isotach.errors import InputError
from isotach.nn.muon import Muon
from isotach.nn.training import Averaged, in_bfloat16, require_widths
from isotach.nn.unet import FoldedUNet
from isotach.retrieval.baselines import Estimator
from isotach.retrieval.calibration import fit_shrinkage
from isotach.retrieval.model import RetrievalModel, channel_means
from isotach.scores.spectra import CosineTransform

FEW_SAMPLES = 200


class UNetRegression(RetrievalModel):
    """Predicts the departure from a first guess: the mean field, or the interpolated input."""

    name = "unet"
    outputs_per_target = 1
    first_guess: Tensor
    shrinkage: Tensor  # the factor on the network's output at each scale, (target, ring)

    def __init__(
        self,
        summary: PairSummary,
        *,
        widths: Sequence[int] | None = None,
        dropout: float = 0.1,
        learning_rate: float = 3e-3,
        weight_decay: float = 0.2,
    ) -> None:
        super().__init__(summary)
        self.save_hyperparameters(ignore="summary", logger=False)
        self.check_settings()
        if widths is None:  # a deep network would learn a few samples by heart
            widths = (32, 32) if summary.samples < FEW_SAMPLES else (32, 48, 64, 96)
            self.hparams["widths"] = widths
        require_widths("model.widths", widths)
        outputs = self.outputs_per_target * self.channels
        self.network = Averaged(
            FoldedUNet(self.conditioning.features, outputs, widths, dropout=dropout)
        )
        self.register_buffer("first_guess", summary.box.get("mean", self.mean), persistent=False)
        self.transform = CosineTransform(summary.shape)
        self.register_buffer("shrinkage", torch.ones(self.channels, len(self.transform.counts)))
        if summary.box:  # what terrain explains is not part of the task's scale
            self.std = (
                self.std**2 - self.first_guess.var((1, 2), correction=0, keepdim=True)
            ).clamp(min=1e-12) ** 0.5
        if summary.coarse:  # nor is what interpolation explains
            self.std = torch.tensor(summary.coarse["error"])[:, None, None]

    def own_optimizer(self) -> torch.optim.Optimizer:
        return Muon(self, self.hparams["learning_rate"], self.hparams["weight_decay"])

    def setup(self, stage: str) -> None:
        super().setup(stage)
        if stage == "fit":  # a model that is fine-tuned is calibrated anew
            self.shrinkage.fill_(1)

    def _load_from_state_dict(self, state: dict[str, Any], prefix: str, *others: Any) -> None:
        for name in [name for name in state if name.endswith("trust")]:  # format 1
            state[name.replace("trust", "shrinkage")] = state.pop(name)
        super()._load_from_state_dict(state, prefix, *others)

    def guess(self, features: Tensor) -> Tensor:
        scaling, targets = self.conditioning, slice(self.channels)
        if self.summary.is_gridded:
            return features[:, targets] * scaling.std[targets] + scaling.mean[targets]
        return self.first_guess

    def outputs(self, inputs: Tensor, features: Tensor) -> Tensor:
        with in_bfloat16(features.device):
            return self.network(features).float()

    def regress(self, inputs: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """The expected fields in the file's units, any further outputs, and the features."""
        features = self.conditioning(inputs)
        departure, further = self.outputs(inputs, features).tensor_split([self.channels], 1)
        if not self.training:
            departure = self.transform.filter(departure * self.unknown(inputs), self.shrinkage)
        return self.guess(features) + self.std * departure, further, features

    @torch.no_grad()
    def calibrate(self, validation: Iterable[Pairs]) -> None:
        """Damp the scales at which the network's output is more noise than signal."""
        self.shrinkage.fill_(1)
        parts = []
        for pairs in validation:
            expected, _, features = self.regress(pairs.inputs)
            fields = torch.stack([expected, pairs.targets]) - self.guess(features)
            parts.append(fields / self.std * self.unknown(pairs.inputs))
        self.shrinkage = fit_shrinkage(
            self.transform, *torch.cat(parts, 1), prior=1, prior_count=30
        )

    def error(self, pairs: Pairs, expected: Tensor) -> Tensor:
        """RMSE in standard deviations, averaged over the targets."""
        squares = ((expected - pairs.targets) / self.std).square()
        return (channel_means(squares, self.unknown(pairs.inputs)) + 1e-8).sqrt().mean()

    def loss(self, pairs: Pairs) -> Tensor:
        return self.error(pairs, self.regress(pairs.inputs)[0])

    def on_train_batch_end(self, *_: Any) -> None:
        self.network.update()

    def expected(self, inputs: Tensor) -> Tensor:
        return self.keep_known(self.regress(inputs)[0], inputs)

    def draw(self, inputs: Tensor, members: int) -> Tensor:
        return self.expected(inputs)[None]


class DressedUNet(UNetRegression):
    """Each member adds the U-Net's error on one validation sample, less the errors' mean.

    An error in other holes would be of no use, so for gap filling the validation sample is given
    the very holes that are to be filled. Those errors are not centred.
    """

    name = "dressed_unet"

    def __init__(self, summary: PairSummary, *, members: int = 32, **settings: Any) -> None:
        super().__init__(summary, **settings)
        self.hparams["members"] = members
        self.check_settings()
        self.past: dict[str, Tensor] = {}

    def get_extra_state(self) -> dict[str, Tensor]:
        return self.past

    def set_extra_state(self, state: dict[str, Tensor]) -> None:
        self.past = state

    @torch.no_grad()
    def calibrate(self, validation: Iterable[Pairs]) -> None:
        super().calibrate(validation)
        batches = [(pairs.inputs, pairs.targets.cpu()) for pairs in validation]
        targets = torch.cat([targets for _, targets in batches])
        if self.summary.fills_gaps:
            others = torch.cat([inputs[:, self.channels :].cpu() for inputs, _ in batches])
            self.past = {"whole": torch.cat([targets, others], 1)}
        else:
            errors = targets - torch.cat([self.expected(inputs).cpu() for inputs, _ in batches])
            self.past = {"errors": errors - errors.mean(0)}

    def draw(self, inputs: Tensor, members: int) -> Tensor:
        if not self.past:
            raise InputError("This dressed_unet was saved before its training ended.")
        (past,) = self.past.values()
        drawn = past[torch.randint(len(past), (members, len(inputs)))].to(inputs.device)
        if self.summary.fills_gaps:
            holed = drawn.masked_fill(inputs.isnan(), torch.nan).flatten(0, 1)
            drawn = drawn[:, :, : self.channels] - self.expected(holed).unflatten(0, (members, -1))
        return self.expected(inputs) + drawn

    def baselines(self) -> dict[str, Estimator]:
        return {UNetRegression.name: lambda inputs: self.bounded(self.expected(inputs)[None])}
