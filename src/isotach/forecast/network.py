"""Any network as a transition model: scaling, inputs, the loss and training over several steps."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor, nn

from isotach.data.state import DIAGNOSTIC, FORCING, mirror_signs
from isotach.data.summary import DataSummary
from isotach.data.windows import Batch
from isotach.errors import InputError, require_between, require_count, require_positive
from isotach.forecast.place_and_time import PlaceAndTime
from isotach.forecast.transition import TransitionModel
from isotach.nn.checkpoint import import_path
from isotach.nn.muon import Muon
from isotach.nn.schedule import share_done
from isotach.nn.training import in_bfloat16

SHORT_HISTORY_SHARE = 0.05  # samples shown without their past, so that one field can start a run
PLACE_CHANNELS = 4
CRPS_SHARE = 0.5  # of a stochastic model's training; one member learns the mean at half the cost


class NetworkForecaster(TransitionModel):
    """The network predicts each variable's change over one step, in units of the typical change.

    Args:
        network: Called as `network(inputs, outputs, shape)`, with two counts of channels and the
            grid's shape. It builds a module from (batch, inputs, lat, lon) to the outputs.
        history: Times in the state.
        noise: Maps of white noise, as the network's last inputs. With any, the model draws its own
            error, and is trained on the fair CRPS of two members (Lang et al. 2024, AIFS-CRPS).
        rollout_steps, rollout_share: The last share of training scores this many steps ahead.
        mirror: On a grid that spans the equator, also train on its north-south mirror image.
        bfloat16: Run the network in bfloat16 where the hardware has it. States stay in float32.
    """

    name = "network"
    gradient_clip_val = 1.0
    static: Tensor
    signs: Tensor
    is_diagnostic: Tensor

    def __init__(
        self,
        summary: DataSummary,
        *,
        network: Callable[..., nn.Module],
        history: int = 2,
        noise: int | None = None,
        rollout_steps: int = 2,
        rollout_share: float = 0.3,
        mirror: bool = False,
        learning_rate: float = 3e-3,
        weight_decay: float = 0.1,
        bfloat16: bool = False,
    ) -> None:
        super().__init__(summary)
        require_count("model.history", history)
        require_count("model.noise", noise := noise or 0, least=0)
        require_count("model.rollout_steps", rollout_steps)
        require_between("model.rollout_share", rollout_share, 0, 1)
        require_between("model.weight_decay", weight_decay, 0, 10)
        require_positive("model.learning_rate", learning_rate)
        grid, state = summary.layout.grid, summary.state
        self.history, self.window = history, history + rollout_steps
        self.rollout_steps, self.noise_maps = rollout_steps, noise
        self.rollout_share = rollout_share
        self.uses_bfloat16 = bfloat16
        self.learning_rate, self.weight_decay = learning_rate, weight_decay
        self.mirrors = mirror and abs(grid.lat[0] + grid.lat[-1]) < 1
        self.shown, self.predicted = state.without(DIAGNOSTIC), state.without(FORCING)
        self.place_and_time = PlaceAndTime(summary)
        # Learned maps stand in for terrain and coasts, which the user's file need not have.
        self.place = nn.Parameter(torch.zeros(1, PLACE_CHANNELS, *grid.shape))
        static = torch.zeros(1, len(state.static), *grid.shape)
        for k, (name, (mean, std)) in enumerate(state.static_scaling.items()):
            static[0, k] = ((state.static[name] - mean) / std).nan_to_num()
        signs, is_diagnostic = (
            torch.tensor(values)[:, None, None]
            for values in (
                mirror_signs(summary.layout.channels),
                [r == DIAGNOSTIC for r in state.roles],
            )
        )
        for name, value in {
            "static": static,
            "signs": signs,
            "is_diagnostic": is_diagnostic,
        }.items():
            self.register_buffer(name, value, persistent=False)
        maps = self.place_and_time.channels + PLACE_CHANNELS + len(state.static) + noise
        self.network = self._built(network, history * len(self.shown) + maps, len(self.predicted))

    def _built(self, network: Any, inputs: int, outputs: int) -> nn.Module:
        if isinstance(network, Mapping):  # as a checkpoint stores it
            raise InputError(
                f"The checkpoint's network is a {network['class']}, and a checkpoint runs no code. "
                f"Name its class with model_class={network['class']}."
            )
        if isinstance(network, nn.Module) or not callable(network):
            raise InputError("model.network must be a class, built as Net(inputs, outputs, shape).")
        return network(inputs, outputs, self.summary.layout.grid.shape)

    def next_fields(self, state: Tensor, time: Tensor, *noise: Tensor) -> Tensor:
        levels = state.unflatten(1, (self.history, self.channels))
        # In a mirror image the northward wind, the vorticity and the latitude change their sign.
        mirrored = bool(self.training and self.mirrors and self.global_step % 2)
        signs, flip = (self.signs, [-2]) if mirrored else (1, [])
        levels = levels * signs
        inputs = [
            ((levels[:, 0] - self.mean) / self.std)[:, self.shown],
            (-levels.diff(dim=1) / self.change)[:, :, self.shown].flatten(1, 2),
            self.place_and_time(time, mirrored),
            3 * self.place.expand(len(state), -1, -1, -1),  # the factor speeds their learning
            self.static.expand(len(state), -1, -1, -1),
            *noise,
        ]
        with in_bfloat16(state.device, self.uses_bfloat16):
            outputs = self.network(torch.cat(inputs, 1).flip(flip))
        if outputs.shape != (wanted := (len(state), len(self.predicted), *state.shape[2:])):
            raise InputError(f"The network must give {wanted}, not {tuple(outputs.shape)}.")
        tendency = torch.zeros_like(levels[:, 0])
        tendency[:, self.predicted] = outputs.flip(flip).to(tendency)
        before = self.mean.where(self.is_diagnostic, levels[:, 0])
        return (before + tendency * self.std.where(self.is_diagnostic, self.change)) * signs

    def _errors(
        self, past: Tensor, batch: Batch, steps: int, members: int
    ) -> tuple[Tensor, Tensor]:
        """(member, batch, step, channel, lat, lon) in units of the typical change, and weights."""
        observed = batch.fields[:, self.history : self.history + steps]
        starts = batch.times[:, self.history - 1]
        # Validation always draws the same noise, so that only the weights change its loss.
        noise = None if self.training else self.noise(starts.tolist(), members)
        state, time, known = (torch.cat([x] * members) for x in (past, starts, observed))
        forecasts = torch.stack(
            list(self.rollout(state.flatten(1, 2), time, steps, known, noise)), 1
        )
        errors = (forecasts.unflatten(0, (members, -1)) - observed.nan_to_num()) / self.change
        weights = self.constraints.loss_weights * observed.isfinite()
        return errors, weights / weights.sum((0, 3, 4), keepdim=True).clamp(min=1e-9)

    def loss(self, past: Tensor, batch: Batch, steps: int, as_ensemble: bool = False) -> Tensor:
        """Area-weighted RMSE, or the fair CRPS of two members, averaged over the variables."""
        errors, weights = self._errors(past, batch, steps, 2 if as_ensemble else 1)
        growth = torch.arange(1, steps + 1, device=past.device)[:, None] ** 0.75  # of the errors
        if as_ensemble:
            crps = (errors.abs().sum(0) - (errors[0] - errors[1]).abs()) / 2
            return ((crps * weights).sum((0, 3, 4))[:, self.predicted] / growth).mean()
        squares = (errors[0].square() * weights).sum((0, 3, 4))[:, self.predicted]
        return ((squares / growth**2).mean(0) + 1e-8).sqrt().mean()

    def _past(self, batch: Batch) -> Tensor:
        if batch.fields.shape[1] < self.window:
            raise InputError(
                f"A sample needs {self.window} times. Give the Trainer datamodule=, or give the "
                f"DataModule window={self.window}."
            )
        return batch.fields[:, : self.history].flip(1)

    def own_optimizer(self) -> torch.optim.Optimizer:
        return Muon(self, self.learning_rate, self.weight_decay)

    def training_step(self, batch: Batch, _: int) -> Tensor:
        past = self._past(batch)
        forgets = torch.rand(len(past), 1, 1, 1, 1, device=past.device) < SHORT_HISTORY_SHARE
        done = share_done(self.trainer)
        steps = self.rollout_steps if done >= 1 - self.rollout_share else 1
        as_ensemble = self.noise_maps > 0 and done >= 1 - CRPS_SHARE
        if self.noise_maps:  # dropout would give the members a spread that forecasts then lack
            self.network.train(not as_ensemble)
        loss = self.loss(past[:, :1].where(forgets, past), batch, steps, as_ensemble)
        self.log("train_loss", loss, on_step=False, on_epoch=True, batch_size=len(past))
        return loss

    def validation_step(self, batch: Batch, _: int) -> None:
        loss = self.loss(self._past(batch), batch, self.rollout_steps, self.noise_maps > 0)
        self.log("val_loss", loss, batch_size=len(batch.fields), sync_dist=True)

    def weights_for(self, other: Self) -> dict[str, Any]:
        """The learned maps are interpolated to the other grid, and are zero beyond their own."""
        ours, (lat, lon) = self.summary.layout.grid, other.summary.layout.grid.points()
        inside = ~np.isnan(sum(ours.locate(lat, lon)))
        corners, weights = map(torch.from_numpy, ours.bilinear(lat[inside], lon[inside]))
        place = torch.zeros_like(other.place).flatten(2)
        place[..., inside] = (
            (self.place.detach().flatten(2)[..., corners] * weights).sum(-1).float()
        )
        return self.state_dict() | {"place": place.view_as(other.place)}

    def code(self) -> dict[str, Any]:
        return {name: x for name, x in super().settings.items() if name == "network"}

    @property
    def settings(self) -> dict[str, Any]:
        """The network stands here by its name and its arguments."""
        settings = super().settings
        for name, build in self.code().items():
            path = import_path(getattr(build, "func", build))
            arguments = getattr(build, "keywords", {})
            settings[name] = {"class": path, "arguments": arguments}
        return settings

    @classmethod
    def from_checkpoint(cls, content: dict[str, Any], strict: bool = True, **settings: Any) -> Self:
        if "network" in settings:
            stored = content["settings"]["network"]["arguments"]
            build = settings["network"]
            settings["network"] = partial(
                getattr(build, "func", build), **stored | getattr(build, "keywords", {})
            )
        return super().from_checkpoint(content, strict, **settings)
