"""Any network as a transition model: scaling, inputs, the loss and training over several steps."""

import math
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from itertools import repeat
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor, nn
from torch.utils.flop_counter import FlopCounterMode

from isotach.data.state import DIAGNOSTIC, FORCING, mirror_signs
from isotach.data.summary import DataSummary
from isotach.data.times import DAY
from isotach.data.windows import Batch
from isotach.errors import InputError, require_between, require_count, require_positive
from isotach.forecast import losses
from isotach.forecast.anomalies import Anomalies
from isotach.forecast.place_and_time import PlaceAndTime
from isotach.forecast.replay import Replay
from isotach.forecast.sizing import training_batches
from isotach.forecast.spread_reward import SpreadReward
from isotach.forecast.transition import TransitionModel
from isotach.nn.checkpoint import import_path
from isotach.nn.muon import Muon
from isotach.nn.schedule import share_done
from isotach.nn.training import in_bfloat16

SHORT_HISTORY_SHARE = 0.05  # samples shown with less of their past, as a short input file has
PLACE_CHANNELS = 4
LOST = 3  # standard deviations of RMSE, beyond which a forecast teaches nothing more
LARGEST_INPUT = 100  # beyond it the network sees no more, so that nothing can grow exponentially
SATURATED = 40  # steps, after which errors are taken to grow no more
ONE_STEP_CRPS_SHARE = 0.07  # of training, in which the noise is learned before the rollouts begin
SPECTRUM_WEIGHT = 0.1  # the share by which a spectrum that is off by a factor of e raises the loss


class NetworkForecaster(TransitionModel):
    """The network predicts each variable's change over one step, in units of the typical change.

    Args:
        network: Called as `network(inputs, outputs, shape)`, with two counts of channels and the
            grid's shape. It builds a module from (batch, inputs, lat, lon) to the outputs.
        history: Times in the state.
        noise: Maps of white noise, as the network's last inputs. With any, the model draws its own
            error, and is trained on the fair CRPS of two members (Lang et al. 2024, AIFS-CRPS).
        spread_reward: The first factor on the CRPS's term for the spread, which validation then
            adjusts. With None, the loss stays the fair CRPS.
        anomalies: Also show the network how the state departs from its normals.
        relaxation_days: On a globe with seasonal normals, the time in which the zonal means return
            to theirs. It is slower than their own decay, and keeps a long run from drifting.
        rollout_steps, rollout_share: The last share of training scores this many steps ahead.
        mirror: On a grid that spans the equator, also train on its north-south mirror image.
        bfloat16: Run the network in bfloat16 where the hardware has it. States stay in float32.
    """

    name = "network"
    gradient_clip_val, decay_share = 1.0, 0.9
    static: Tensor
    signs: Tensor
    is_diagnostic: Tensor

    def __init__(
        self,
        summary: DataSummary,
        *,
        network: Callable[..., nn.Module],
        history: int = 3,
        noise: int | None = None,
        spread_reward: float | None = 1.06,
        anomalies: bool = True,
        relaxation_days: float | None = 15,
        rollout_steps: int = 6,
        rollout_share: float = 0.35,
        mirror: bool = False,
        learning_rate: float = 2e-3,
        weight_decay: float = 0.1,
        bfloat16: bool = False,
    ) -> None:
        super().__init__(summary)
        require_count("model.history", history)
        require_count("model.noise", noise := noise or 0, least=0)
        require_between("model.spread_reward", spread_reward or 1, 1, 1.2)
        if relaxation_days is not None:
            require_positive("model.relaxation_days", relaxation_days)
        require_count("model.rollout_steps", rollout_steps)
        require_between("model.rollout_share", rollout_share, 0, 1)
        require_between("model.weight_decay", weight_decay, 0, 10)
        require_positive("model.learning_rate", learning_rate)
        grid, state = summary.layout.grid, summary.state
        self.history, self.window = history, history + rollout_steps
        self.shortest_window = history + 1  # a short period gets shorter rollouts
        self.rollout_steps, self.noise_maps = rollout_steps, noise
        self.rollout_share, self.spread_reward = rollout_share, spread_reward
        self.replay, self.reward = Replay(), SpreadReward(spread_reward or 1)
        self.uses_bfloat16 = bfloat16
        self.learning_rate, self.weight_decay = learning_rate, weight_decay
        self.mirrors = mirror and abs(grid.lat[0] + grid.lat[-1]) < 1
        self.shown, self.predicted = state.without(DIAGNOSTIC), state.without(FORCING)
        daily = summary.daily_cycle if anomalies else len(summary.times_of_day) > 1
        self.place_and_time = PlaceAndTime(summary, daily)
        self.anomalies = Anomalies(summary) if anomalies else None
        relaxes = anomalies and relaxation_days and summary.seasonal and grid.wraps
        self.relaxation = -math.expm1(-summary.step / DAY / relaxation_days) if relaxes else 0.0  # type: ignore[operator]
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
        groups = history + (self.anomalies.groups if self.anomalies else 0)
        self.network = self._built(network, groups * len(self.shown) + maps, len(self.predicted))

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
        anomalies = self.anomalies(levels[:, 0], time) if self.anomalies else []
        levels = levels * signs
        inputs = [
            ((levels[:, 0] - self.mean) / self.std)[:, self.shown],
            (-levels.diff(dim=1) / self.change)[:, :, self.shown].flatten(1, 2),
            *((x * signs)[:, self.shown] for x in anomalies),
            self.place_and_time(time, mirrored),
            3 * self.place.expand(len(state), -1, -1, -1),  # the factor speeds their learning
            self.static.expand(len(state), -1, -1, -1),
            *noise,
        ]
        joined = torch.cat(inputs, 1).clamp(-LARGEST_INPUT, LARGEST_INPUT)
        with in_bfloat16(state.device, self.uses_bfloat16):
            outputs = self.network(joined.flip(flip) if mirrored else joined)
        if outputs.shape != (wanted := (len(state), len(self.predicted), *state.shape[2:])):
            raise InputError(f"The network must give {wanted}, not {tuple(outputs.shape)}.")
        tendency = torch.zeros_like(levels[:, 0])
        tendency[:, self.predicted] = outputs.flip(flip).to(tendency)
        before = self.mean.where(self.is_diagnostic, levels[:, 0])
        fields = (before + tendency * self.std.where(self.is_diagnostic, self.change)) * signs
        if self.anomalies and self.relaxation:
            rates = self.relaxation * self.anomalies.spread * ~self.is_diagnostic
            fields = fields - rates * anomalies[0].mean(-1, keepdim=True)
        return fields

    def loss(
        self,
        states: Tensor,
        following: Batch,
        noise: Iterator[Tensor] | None = None,
        ages: Tensor | int = 0,
    ) -> tuple[Tensor, Tensor]:
        """The RMSE of one member or the fair CRPS of two, and the states that they reach.

        Args:
            states: (member, batch, layer, lat, lon), at the first time of `following`.
            ages: The steps that each case has behind it already.
        """
        members, observed = len(states), following.fields[:, 1:]
        state, forecasts = states.flatten(0, 1), []
        for step in range(observed.shape[1]):
            given = {"noise": next(noise)} if noise and self.noise_maps else {}
            if self.summary.state.is_driven:
                given["known"] = observed[:, step].repeat(members, 1, 1, 1)
            state = self(state, following.times[:, step].repeat(members), **given)
            forecasts.append(state[:, : self.channels])
        errors = torch.stack(forecasts, 1).unflatten(0, (members, -1)) - observed.nan_to_num()
        weights = self.constraints.loss_weights * observed.isfinite()
        weights = weights / weights.sum((0, 3, 4), keepdim=True).clamp(min=1e-9)
        leads = ages + torch.arange(1, observed.shape[1] + 1, device=state.device)[None]
        reward = self.reward.factor if self.training else 1.0
        score = losses.rmse if members == 1 else partial(losses.fair_crps, reward=reward)
        by_channel = score(errors / self.change, weights, leads.clamp(max=SATURATED))
        return losses.over_channels(by_channel[self.predicted]), state.view_as(states)

    def _calm(self, state: Tensor) -> Tensor:
        return state.new_zeros(len(state), self.noise_maps, *state.shape[2:])

    def _cases(self, batch: Batch, steps: int, members: int) -> tuple[Tensor, Batch]:
        """The arguments of `loss`."""
        if batch.fields.shape[1] < self.shortest_window:
            raise InputError(
                f"A sample needs {self.window} times. Give the Trainer datamodule=, or give the "
                f"DataModule window={self.window}."
            )
        past = batch.fields[:, : self.history].flip(1)
        if self.training:
            cases = torch.arange(len(past), device=past.device)[:, None]
            is_short = torch.rand(len(past), 1, device=past.device) < SHORT_HISTORY_SHARE
            oldest = (torch.rand_like(is_short, dtype=past.dtype) * (self.history - 1)).long()
            levels = torch.arange(self.history, device=past.device)
            past = past[cases, levels.minimum(oldest).where(is_short, levels)]
        following = Batch(*(x[:, self.history - 1 : self.history + steps] for x in batch))
        return past.flatten(1, 2).repeat(members, 1, 1, 1, 1), following

    def own_optimizer(self) -> torch.optim.Optimizer:
        return Muon(self, self.learning_rate, self.weight_decay, matrices=True)

    def training_step(self, batch: Batch, _: int) -> Tensor:
        """First the mean of one step, which is cheapest to learn; then the noise; then rollouts."""
        left = 1 - share_done(self.trainer)
        longest = max(1, min(self.rollout_steps, batch.times.shape[1] - self.history))
        steps = longest if left <= self.rollout_share else 1
        members = 2 if self.noise_maps and left <= self.rollout_share + ONE_STEP_CRPS_SHARE else 1
        # Fewer cases, so that every batch costs about the same.
        count = math.ceil(len(batch.times) / (steps * members))
        states, following = self._cases(Batch(*(x[:count] for x in batch)), steps, members)
        if members == 1:
            loss = self.loss(states, following, repeat(self._calm(states[0])))[0]
        else:
            loss = self._ensemble_loss(states, following)
        self.log("train_loss", loss, on_step=False, on_epoch=True, batch_size=len(batch.times))
        return loss

    def _ensemble_loss(self, states: Tensor, following: Batch) -> Tensor:
        self.network.eval()  # dropout would give the members a spread that forecasts then lack
        data, steps = getattr(self.trainer, "datamodule", None), following.times.shape[1] - 1
        replays = data is not None and steps > 1 and self.global_step % 2 == 0  # so never mirrored
        ages = torch.zeros_like(following.times[:, :1])
        if replays and (older := self.replay.take(data.served, steps)):  # type: ignore[union-attr]
            states[:, 0], ages[0] = older[0], older[2]
            following = Batch(
                *(torch.cat([a.to(b), b[1:]]) for a, b in zip(older[1], following, strict=True))
            )
        loss, reached = self.loss(states, following, ages=ages)
        self.network.train()
        forecast, observed = reached[:, :, : self.channels], following.fields[:, -1]
        errors = ((forecast[:, 0] - observed[0]) / self.std).square().nanmean((2, 3))
        if replays and errors.max() < LOST**2:
            self.replay.keep(reached[:, 0], int(following.times[0, -1]), int(ages[0]) + steps)
        weights = self.constraints.loss_weights * observed.isfinite().all(0)
        mismatch = losses.spectral_mismatch(
            forecast.flatten(0, 1) / self.change,
            observed.where(observed.isfinite(), forecast[0].detach()) / self.change,
            weights,
        )
        return loss * (1 + SPECTRUM_WEIGHT * mismatch)

    def validation_step(self, batch: Batch, _: int) -> None:
        members = 2 if self.noise_maps else 1
        states, following = self._cases(batch, self.rollout_steps, members)
        # It always draws the same noise, so that only the weights change its loss.
        noise = self.noise(following.times[:, 0].tolist(), members)
        loss, reached = self.loss(states, following, noise)
        self.log("val_loss", loss, batch_size=len(batch.fields), sync_dist=True)
        if members > 1:
            forecast, observed = reached[:, :, : self.channels], following.fields[:, -1]
            self.reward.add(forecast, observed, self.constraints.loss_weights)

    def on_validation_epoch_end(self) -> None:
        sums, self.reward.sums = self.reward.sums, torch.zeros(())
        is_due = self.trainer.state.fn == "fit" and self.spread_reward and sums.ndim
        if is_due and 1 - share_done(self.trainer) < self.rollout_share:
            ratio = self.reward.adjust(self.trainer.strategy.reduce(sums.to(self.device)))
            self.log("val_spread_ratio", ratio)

    def training_batches(self, batch_size: int, device: str) -> int:
        """How many suit this record, this network and the device."""
        state = self.mean.repeat(1, self.history, *self.summary.layout.grid.shape)
        with torch.no_grad(), torch.random.fork_rng([]), FlopCounterMode(display=False) as counter:
            self.next_fields(state, state.new_zeros(1).long(), self._calm(state))
        rollout = self.rollout_steps * (2 if self.noise_maps else 1)
        extra = -batch_size % rollout * self.rollout_share  # a batch holds whole rollouts
        cost = counter.get_total_flops() / 2 * (batch_size + extra)
        return training_batches(self.summary, batch_size, cost, device)

    def on_fit_start(self) -> None:
        if self.trainer.ckpt_path is None:
            self.replay, self.reward = Replay(), SpreadReward(self.spread_reward or 1)

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        super().on_save_checkpoint(checkpoint)
        if checkpoint.get("optimizer_states"):
            checkpoint |= {"replay": self.replay.state_dict(), "reward": self.reward.factor}

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        super().on_load_checkpoint(checkpoint)
        self.replay.load_state_dict(checkpoint.get("replay", []))
        self.reward.factor = checkpoint.get("reward", self.reward.factor)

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
