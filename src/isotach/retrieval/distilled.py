"""The default: a conditional diffusion model, fine-tuned to draw a member in one call.

Training has three stages. A U-Net, which all members share, learns the mean μ and the size σ of
its error. A denoiser learns the flow from white noise ε to the whitened error. Last, a copy of the
denoiser takes that flow in one step, z = ε − (π/2) v(ε, π/4), and both networks are trained on the
CRPS of the finished members, clip(μ + σ · colour(z)). A clipped member can be dry, as rain is.
"""

from collections.abc import Sequence
from copy import deepcopy
from typing import Any

import numpy as np
import torch
from torch import Tensor

from isotach.data.pairs.augmentation import VIEWS, turned_back
from isotach.data.pairs.samples import Pairs
from isotach.data.pairs.summary import PairSummary
from isotach.data.state import is_component
from isotach.errors import require_between
from isotach.nn.schedule import share_done
from isotach.nn.training import BestWeights
from isotach.retrieval.calibration import ROUNDS, missing_spread
from isotach.retrieval.losses import textured_crps
from isotach.retrieval.whitened import Regression, WhitenedResidual

REGRESSION_WEIGHT = 0.5  # beside the CRPS
CALIBRATION_MEMBERS = 4
PASSES = 24  # through the training samples
BUDGET = {"cpu": 3e8, "cuda": 5e10}  # pixels in all batches; a CPU's take 15 minutes on two cores


class DistilledDiffusion(WhitenedResidual):
    """
    Args:
        mean_share, flow_share: The shares of training for the first two stages.
        steps: Calls of the denoiser for each member. With more than one, it follows the flow of
            the second stage, which was not trained on the CRPS.
        turns: Train on all eight turns and mirror images of a sample, and predict by their mean.
            By default it does, unless the targets have a direction or a fixed place on the map.
    """

    name = "cddpm"
    outputs_per_target = 4  # for a target with bounds, a shift of μ and one of log σ too
    is_tuning: Tensor
    spread_factors: Tensor  # on the amplitudes, from validation, (target, ring)
    limits: Tensor

    def __init__(
        self,
        summary: PairSummary,
        *,
        mean_share: float = 0.4,
        flow_share: float = 0.1,
        steps: int = 1,
        turns: bool | None = None,
        learning_rate: float = 1e-3,
        **settings: Any,
    ) -> None:
        settings |= {"mean_share": mean_share, "steps": steps, "learning_rate": learning_rate}
        super().__init__(summary, **settings)
        require_between("model.flow_share", flow_share, 0, 1 - mean_share)
        if turns is None:
            ways = "eastward", "northward"
            has_vectors = any(is_component(x, way) for x in summary.targets for way in ways)
            turns = not (has_vectors or summary.is_gridded or summary.box)
        self.hparams.update(flow_share=flow_share, turns=turns)
        self.student = deepcopy(self.denoiser)
        self.register_buffer("is_tuning", torch.tensor(False))
        self.register_buffer("spread_factors", torch.ones_like(self.amplitudes))
        bounds = summary.bounds or [[-np.inf] * self.channels, [np.inf] * self.channels]
        self.register_buffer("limits", torch.tensor(bounds)[..., None, None], persistent=False)
        self.views = VIEWS

    def training_batches(self, batch_size: int, device: str) -> int:
        samples = min(PASSES * self.summary.samples, BUDGET[device] / np.prod(self.summary.shape))
        return max(int(samples / batch_size), super().training_batches(batch_size, device))

    def outputs(self, inputs: Tensor, features: Tensor) -> Tensor:
        if not self.hparams["turns"]:
            return super().outputs(inputs, features)
        views = [int(torch.randint(VIEWS, ()))] if self.training else range(self.views)
        each: list[Tensor] = []
        for sideways in (0, 1):  # views of one shape share a call
            if alike := [k for k in views if k % 2 == sideways]:
                shown = torch.cat([self.conditioning(inputs, k) for k in alike])
                parts = super().outputs(inputs, shown).chunk(len(alike))
                each += map(turned_back, parts, alike, strict=True)
        return torch.stack(each).mean(0)

    def before_clipping(self, given: Regression) -> Regression:
        """A field that is mostly dry has its centre below zero, and is wider than what is left."""
        is_bounded = self.limits.isfinite().any(0).repeat(2, 1, 1)
        shifts = (given.further * is_bounded).clamp(-30, 30)
        shift, stretch = shifts.chunk(2, 1)
        moved, features = given.context.tensor_split([2 * self.channels], 1)
        return given._replace(
            mean=given.mean + self.std * shift,
            log_size=given.log_size + stretch.clamp(-5, 5),
            context=torch.cat([moved + shifts, features], 1),
        )

    def one_step(self, given: Regression, noise: Tensor) -> Tensor:
        halfway = noise.new_full((1, 1, 1, 1), torch.pi / 4)
        return noise - torch.pi / 2 * self.velocity(self.student, noise, halfway, given)

    def coloured(self, given: Regression, white: Tensor) -> Tensor:
        errors = self.transform.filter(white, self.amplitudes * self.spread_factors)
        free = given.mean + self.std * given.log_size.exp() * errors
        # The gradient passes the bounds, so that a pixel is dry as often as the truth's is.
        return free.detach().clamp(*self.limits) + (free - free.detach())

    def tuned_members(self, given: Regression, noise: Tensor) -> Tensor:
        given = self.before_clipping(given)
        return self.coloured(given, self.one_step(given, noise))

    def members_from(self, given: Regression, noise: Tensor) -> Tensor:
        draw = self.tuned_members if self.hparams["steps"] == 1 else super().members_from
        return draw(given, noise)

    def loss(self, pairs: Pairs) -> Tensor:
        given = self.regression(pairs.inputs)
        loss = self.regression_loss(pairs, given)
        if self.is_tuning:
            errors = (
                self.tuned_members(given, self.noise_for(given, 2)) - pairs.targets
            ) / self.std
            return REGRESSION_WEIGHT * loss + textured_crps(errors, given.unknown)
        if self.denoising_from:
            return loss + self.denoising_loss(pairs, Regression(*(x.detach() for x in given)))
        return loss

    def validation_step(self, pairs: Pairs, number: int) -> None:
        self.views = 1  # which is enough to choose the best epoch
        super().validation_step(pairs, number)
        self.views = VIEWS

    def share_of_schedule(self) -> float:
        return share_done(self.trainer)

    def on_train_batch_end(self, *_: Any) -> None:
        self.network.update()
        if self.denoising_from:
            (self.student if self.is_tuning else self.denoiser).update()
        self.reach_stage(share_done(self.trainer))

    def reach_stage(self, done: float) -> None:
        if not self.denoising_from and done >= self.hparams["mean_share"]:
            self.finish_regression()
        if not self.is_tuning and done >= self.hparams["mean_share"] + self.hparams["flow_share"]:
            for copy in (self.student.live, self.student.average.module):
                copy.load_state_dict(self.denoiser.average.module.state_dict())
            self.is_tuning.fill_(True)
            self.best = BestWeights()

    def setup(self, stage: str) -> None:
        super().setup(stage)
        if stage == "fit":
            self.is_tuning.fill_(False)
            self.spread_factors.fill_(1)

    def finish_training(self) -> None:
        self.reach_stage(np.inf)
        super().finish_training()

    def calibrate_members(self, regressed: Sequence[tuple[Pairs, Regression]]) -> None:
        """Set the spread to the error in every band of wavelengths, for one step and for many."""
        steps, self.hparams["steps"] = self.hparams["steps"], max(self.hparams["steps"], 9)
        super().calibrate_members(regressed)
        self.hparams["steps"] = steps
        batches = [self.before_clipping(given) for _, given in regressed]
        white = [self.one_step(x, self.noise_for(x, CALIBRATION_MEMBERS)) for x in batches]
        given = Regression(*map(torch.cat, zip(*batches, strict=True)))
        targets = torch.cat([pairs.targets for pairs, _ in regressed])
        self.spread_factors.fill_(1)
        for _ in range(ROUNDS):
            errors = (self.coloured(given, torch.cat(white, 1)) - targets) / self.std
            self.spread_factors *= missing_spread(self.transform, errors * given.unknown)
            self.spread_factors.clamp_(1 / 4, 4)
