"""How a transition model learns: one step's mean, then its noise, then rollouts."""

import math
from collections.abc import Iterator
from functools import partial
from itertools import repeat
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from isotach.data.state import FORCING
from isotach.data.summary import DataSummary
from isotach.data.windows import Batch
from isotach.errors import InputError, require_between, require_count
from isotach.forecast import losses
from isotach.forecast.replay import Replay
from isotach.forecast.spread_reward import SpreadReward
from isotach.forecast.transition import TransitionModel
from isotach.nn.dropout import pairs
from isotach.nn.schedule import share_done

SHORT_HISTORY_SHARE = 0.03  # samples shown with less of their past, as a short input file has
LOST = 3  # standard deviations of RMSE, beyond which a forecast teaches nothing more
SATURATED = 40  # steps, after which errors are taken to grow no more
ONE_STEP_CRPS_SHARE = 0.07  # of training, in which the noise is learned before the rollouts begin
LATE_RATE = 0.1  # of the highest learning rate; the few cases of a rollout give noisy gradients
FEWEST_CASES = 2  # in a batch of rollouts, of which one may be replayed
SPECTRUM_WEIGHT = 0.1  # the share by which a spectrum that is off by a factor of e raises the loss


class RolloutTraining(TransitionModel):
    """Lightning's steps, for a subclass that builds a `network` and defines `next_fields`.

    Args:
        history: Times in the state.
        noise: Maps of white noise, as the network's last inputs. With any, the model draws its own
            error, and is trained on the fair CRPS of two members (Lang et al. 2024, AIFS-CRPS).
        spread_reward: The first factor on the CRPS's term for the spread, which validation then
            adjusts. With None, the loss stays the fair CRPS.
        rollout_steps, rollout_share: The last share of training scores this many steps ahead.
    """

    network: nn.Module

    def __init__(
        self,
        summary: DataSummary,
        history: int,
        noise: int | None,
        spread_reward: float | None,
        rollout_steps: int,
        rollout_share: float,
    ) -> None:
        super().__init__(summary)
        require_count("model.history", history)
        require_count("model.noise", noise := noise or 0, least=0)
        require_between("model.spread_reward", spread_reward or 1, 1, 1.2)
        require_count("model.rollout_steps", rollout_steps)
        require_between("model.rollout_share", rollout_share, 0, 1)
        self.history, self.window = history, history + rollout_steps
        self.shortest_window = history + 1  # a short period gets shorter rollouts
        self.rollout_steps, self.noise_maps = rollout_steps, noise
        self.rollout_share, self.spread_reward = rollout_share, spread_reward
        self.replay, self.reward = Replay(), SpreadReward(spread_reward or 1)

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
        state, time = states.flatten(0, 1), following.times[:, 0].repeat(members)
        known = torch.cat([observed] * members)
        forecasts = list(self.rollout(state, time, observed.shape[1], known, noise))
        reached = torch.cat([*forecasts[::-1][: self.history], state], 1)[:, : state.shape[1]]
        errors = torch.stack(forecasts, 1).unflatten(0, (members, -1)) - observed.nan_to_num()
        weights = self.constraints.loss_weights * observed.isfinite()
        weights = weights / weights.sum((0, 3, 4), keepdim=True).clamp(min=1e-9)
        leads = ages + torch.arange(1, observed.shape[1] + 1, device=state.device)[None]
        reward = self.reward.factor if self.training else 1.0
        score = losses.rmse if members == 1 else partial(losses.fair_crps, reward=reward)
        by_channel = score(errors / self.change, weights, leads.clamp(max=SATURATED))
        return losses.over_channels(
            by_channel[self.summary.state.without(FORCING)]
        ), reached.unflatten(0, (members, -1))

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

    @property
    def _late_share(self) -> float:
        """Of training, after the mean of one step."""
        return min(self.rollout_share + ONE_STEP_CRPS_SHARE * bool(self.noise_maps), 1)

    def share_of_schedule(self) -> float:
        """Nearly all of the learning rate's fall is over when the noise and the rollouts begin."""
        done, late = share_done(self.trainer), self._late_share
        if not 0 < late < 1:
            return done
        return float(
            np.interp(done, [0, 1 - late, 1], [0, 1 - LATE_RATE * (self.decay_share or 1), 1])
        )

    def cases_in_batch(self, batch_size: int, steps: int, members: int) -> int:
        """Fewer with more steps and members, so that every batch costs about the same."""
        return min(max(math.ceil(batch_size / (steps * members)), FEWEST_CASES), batch_size)

    def training_step(self, batch: Batch, _: int) -> Tensor:
        """First the mean of one step, which is cheapest to learn; then the noise; then rollouts."""
        left = 1 - share_done(self.trainer)
        longest = max(1, min(self.rollout_steps, batch.times.shape[1] - self.history))
        steps = longest if left <= self.rollout_share else 1
        members = 2 if self.noise_maps and left <= self._late_share else 1
        count = self.cases_in_batch(len(batch.times), steps, members)
        states, following = self._cases(Batch(*(x[:count] for x in batch)), steps, members)
        if members == 1:
            loss = self.loss(states, following, repeat(self._calm(states[0])))[0]
        else:
            loss = self._ensemble_loss(states, following)
        self.log("train_loss", loss, on_step=False, on_epoch=True, batch_size=len(batch.times))
        return loss

    def _ensemble_loss(self, states: Tensor, following: Batch) -> Tensor:
        data, steps = getattr(self.trainer, "datamodule", None), following.times.shape[1] - 1
        replays = data is not None and steps > 1 and self.global_step % 2 == 0  # so never mirrored
        ages = torch.zeros_like(following.times[:, :1])
        if replays and (older := self.replay.take(data.served, steps)):  # type: ignore[union-attr]
            states[:, 0], ages[0] = older[0], older[2]
            following = Batch(
                *(torch.cat([a.to(b), b[1:]]) for a, b in zip(older[1], following, strict=True))
            )
        with pairs(self.network):
            loss, reached = self.loss(states, following, ages=ages)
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
