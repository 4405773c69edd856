"""Diffusion of what a regression leaves unexplained, which suits few samples and smooth fields.

A member is μ + σ · colour(z). A U-Net gives the mean μ and the size σ of its own error. Dividing
the error by σ and flattening its spectrum leaves a field z that is nearly white noise. Diffusion
has little left to do with that, so a small network and a few steps are enough.
"""

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from isotach.data.pairs.samples import Pairs
from isotach.data.pairs.summary import PairSummary
from isotach.errors import require_between
from isotach.nn.schedule import share_done
from isotach.nn.training import Averaged, BestWeights, in_bfloat16, require_widths
from isotach.nn.unet import FoldedUNet
from isotach.precision import exact_float32
from isotach.retrieval.calibration import fit_gains, fit_shrinkage, fit_size_exponent
from isotach.retrieval.model import channel_means
from isotach.retrieval.samplers import multistep
from isotach.retrieval.unet import UNetRegression

SIZE_LOSS_WEIGHT = 0.1
SPECTRUM_SAMPLES = 192
CALIBRATION_FIELDS = 256


class Regression(NamedTuple):
    mean: Tensor  # in the file's units
    log_size: Tensor  # of the error, in standard deviations
    unknown: Tensor
    context: Tensor  # what the denoiser is shown: the two above, and the features
    further: Tensor  # a subclass's own outputs


class WhitenedResidual(UNetRegression):
    """
    Args:
        mean_share: The share of training that goes to the regression. The denoiser gets the rest.
        steps: Calls of the denoiser for each member. The regression is called once for all.
    """

    name = "whitened_residual"
    outputs_per_target, takes_noise = 2, True
    denoising_from: Tensor  # the share of training at which the regression was done
    amplitudes: Tensor  # of the errors over σ in training, (target, ring)
    gains: Tensor  # what validation makes of them
    size_exponent: Tensor
    denoiser_shrinkage: Tensor  # the factor on the velocity at each scale; at 0, z is Gaussian
    smoothing: Tensor

    def __init__(
        self,
        summary: PairSummary,
        *,
        denoiser_widths: Sequence[int] = (32, 48),
        mean_share: float = 0.85,
        steps: int = 9,
        members: int = 32,
        **settings: Any,
    ) -> None:
        super().__init__(summary, **settings)
        self.hparams.update(
            denoiser_widths=denoiser_widths, mean_share=mean_share, steps=steps, members=members
        )
        self.check_settings()
        require_widths("model.denoiser_widths", denoiser_widths)
        require_between("model.mean_share", mean_share, 0.05, 0.95)
        shown = 3 * self.channels + 2 + self.conditioning.features
        self.denoiser = Averaged(FoldedUNet(shown, self.channels, denoiser_widths), memory=100)
        for name in ("amplitudes", "gains", "denoiser_shrinkage"):
            self.register_buffer(name, torch.ones(self.channels, len(self.transform.counts)))
        self.register_buffer("size_exponent", torch.ones(self.channels, 1, 1))
        # A rough σ would spill the errors' large scales into their small ones.
        smoothing = torch.linspace(0, 3, self.gains.shape[1])[None].square().neg().exp()
        self.register_buffer("smoothing", smoothing, persistent=False)
        self.register_buffer("denoising_from", torch.tensor(0.0))

    def regression(self, inputs: Tensor) -> Regression:
        mean, outputs, features = self.regress(inputs)
        log_size, further = outputs.tensor_split([self.channels], 1)
        log_size = self.transform.filter((log_size - 1).clamp(-8, 3), self.smoothing)
        origin = self.guess(features) if self.summary.coarse else self.first_guess
        context = torch.cat([(mean - origin) / self.std, log_size + 1, features], 1)
        return Regression(mean, log_size, self.unknown(inputs), context, further)

    def velocity(self, network: Averaged, x: Tensor, angle: Tensor, given: Regression) -> Tensor:
        """v for (member, batch, target, y, x) at the angles (batch or 1, 1, 1, 1)."""
        clock = torch.cat([angle.cos(), angle.sin()], 1).expand(*x.shape[:2], 2, *x.shape[3:])
        shown = torch.cat([x, clock, given.context.expand(len(x), -1, -1, -1, -1)], 2)
        with in_bfloat16(x.device):
            velocity = network(shown.flatten(0, 1))
        return velocity.float().unflatten(0, x.shape[:2]) * given.unknown

    def noise_for(self, given: Regression, members: int) -> Tensor:
        return torch.randn(members, *given.mean.shape, device=self.device)

    def white_members(self, given: Regression, noise: Tensor) -> Tensor:
        def velocity(x: Tensor, angle: float) -> Tensor:
            raw = self.velocity(self.denoiser, x, x.new_full((1, 1, 1, 1), angle), given)
            return self.transform.filter(raw, self.denoiser_shrinkage)

        return multistep(velocity, noise, self.hparams["steps"])

    def draw(self, inputs: Tensor, members: int, noise: Tensor | None = None) -> Tensor:
        given = self.regression(inputs)
        return self.members_from(given, self.noise_for(given, members) if noise is None else noise)

    def members_from(self, given: Regression, noise: Tensor) -> Tensor:
        errors = self.transform.filter(self.white_members(given, noise), self.gains)
        return given.mean + self.std * (self.size_exponent * given.log_size).exp() * errors

    def relative_errors(self, pairs: Pairs, given: Regression) -> Tensor:
        """The errors over σ. Known pixels have none, so noise of the same spectrum stands in."""
        errors = (pairs.targets - given.mean) / self.std / given.log_size.exp()
        return errors.where(
            given.unknown, self.transform.filter(torch.randn_like(errors), self.amplitudes)
        )

    def loss(self, pairs: Pairs) -> Tensor:
        if self.denoising_from:
            return self.denoising_loss(pairs, self.frozen_regression(pairs.inputs))
        return self.regression_loss(pairs, self.regression(pairs.inputs))

    @torch.no_grad()
    def frozen_regression(self, inputs: Tensor) -> Regression:
        self.network.eval()
        return self.regression(inputs)

    def regression_loss(self, pairs: Pairs, given: Regression) -> Tensor:
        loss = self.error(pairs, given.mean)
        if not self.training:
            return loss
        # A Laplace likelihood: its scale is the mean absolute error, which outliers move little.
        misses = ((pairs.targets - given.mean) / self.std).detach().abs()
        negative_log_likelihood = channel_means(
            misses / given.log_size.exp() + given.log_size, given.unknown
        )
        size_loss = SIZE_LOSS_WEIGHT * loss.detach() * negative_log_likelihood.mean()
        return loss + size_loss - size_loss.detach()

    def denoising_loss(self, pairs: Pairs, given: Regression) -> Tensor:
        velocity, target = self.denoised(pairs, given)
        return channel_means((velocity - target).square(), given.unknown).mean()

    def denoised(self, pairs: Pairs, given: Regression) -> tuple[Tensor, Tensor]:
        """The denoiser's velocity at a random angle, and the true one."""
        clean = self.transform.filter(self.relative_errors(pairs, given), 1 / self.amplitudes)
        noise = torch.randn_like(clean)
        angle = torch.pi / 2 * torch.rand(len(clean), 1, 1, 1, device=self.device)
        noisy = angle.cos() * clean + angle.sin() * noise
        velocity = self.velocity(self.denoiser, noisy[None], angle, given)[0]
        return velocity, (angle.cos() * noise - angle.sin() * clean) * given.unknown

    def share_of_schedule(self) -> float:
        done, start = share_done(self.trainer), float(self.denoising_from)
        return (done - start) / max(1 - start, 1e-9) if start else done / self.hparams["mean_share"]

    def on_train_batch_end(self, *_: Any) -> None:
        (self.denoiser if self.denoising_from else self.network).update()
        if not self.denoising_from and self.share_of_schedule() >= 1:
            self.finish_regression()

    def setup(self, stage: str) -> None:
        super().setup(stage)
        if stage == "fit":  # a model that is fine-tuned starts with its regression again
            self.denoising_from.zero_()

    def finish_training(self) -> None:
        if not self.denoising_from:
            self.finish_regression()
        super().finish_training()

    @torch.no_grad()
    @exact_float32()
    def finish_regression(self) -> None:
        """Keep the best regression, and measure the spectrum of its errors in training."""
        self.eval()
        loader: Any = self.trainer.train_dataloader
        validation = self.validation_batches()
        losses = [self.loss(pairs) * len(pairs.cases) for pairs in validation]
        self.best.check(self, float(sum(losses)) / sum(len(pairs.cases) for pairs in validation))
        self.best.restore(self)
        self.best = BestWeights()
        blocks = loader.dataset.blocks(SPECTRUM_SAMPLES)
        fitted = [(pairs, self.regression(pairs.inputs)) for pairs in map(self.on_device, blocks)]
        for _ in range(12 if self.summary.fills_gaps else 1):  # the stand-in noise must settle
            power = torch.cat([self.transform.power(self.relative_errors(*one)) for one in fitted])
            self.amplitudes = power.mean(0).sqrt().clamp(min=1e-4)
        self.amplitudes = self.trainer.strategy.broadcast(self.amplitudes.cpu()).to(self.device)
        self.denoising_from.fill_(max(share_done(self.trainer), 1e-6))
        self.train()

    @torch.no_grad()
    def calibrate(self, validation: Iterable[Pairs]) -> None:
        """Errors are larger on new storms than in training, and σ foresees them less well."""
        super().calibrate(validation)
        regressed = [(pairs, self.regression(pairs.inputs)) for pairs in validation]
        self.calibrate_members(regressed)

    def calibrate_members(self, regressed: Sequence[tuple[Pairs, Regression]]) -> None:
        denoised = [torch.stack(self.denoised(*one)) for one in regressed]
        velocities = torch.cat(denoised, 1)
        self.denoiser_shrinkage = fit_shrinkage(
            self.transform, *velocities, prior=0, prior_count=20_000
        )
        members = -(-CALIBRATION_FIELDS // sum(len(pairs.cases) for pairs, _ in regressed))
        parts = []
        for pairs, given in regressed:
            errors = (pairs.targets - given.mean) / self.std * given.unknown
            white = self.white_members(given, self.noise_for(given, members)).movedim(0, 1)
            parts.append((errors, given.log_size, given.unknown, white))
        errors, log_size, unknown, white = map(torch.cat, zip(*parts, strict=True))
        self.size_exponent = fit_size_exponent(errors, log_size, unknown)
        sizes = (self.size_exponent * log_size).exp() * unknown
        self.gains = fit_gains(self.transform, white.movedim(1, 0), sizes, errors, self.amplitudes)
