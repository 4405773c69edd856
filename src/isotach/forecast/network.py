"""Any network as a transition model: its scaling, its inputs and its optimizer."""

import math
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor, nn
from torch.utils.flop_counter import FlopCounterMode

from isotach.data.state import DIAGNOSTIC, FORCING, mirror_signs
from isotach.data.summary import DataSummary
from isotach.data.times import DAY
from isotach.errors import InputError, require_between, require_positive
from isotach.forecast.anomalies import Anomalies
from isotach.forecast.place_and_time import PlaceAndTime
from isotach.forecast.sizing import training_batches
from isotach.forecast.training import RolloutTraining
from isotach.nn.checkpoint import import_path
from isotach.nn.muon import Muon
from isotach.nn.training import in_bfloat16

PLACE_CHANNELS = 4
POINTS_PER_CALL = 45_000
LARGEST_INPUT = 100  # beyond it the network sees no more, so that nothing can grow exponentially


class NetworkForecaster(RolloutTraining):
    """The network predicts each variable's change over one step, in units of the typical change.

    For the settings that are not listed here, see `RolloutTraining`.

    Args:
        network: Called as `network(inputs, outputs, shape)`, with two counts of channels and the
            grid's shape. It builds a module from (batch, inputs, lat, lon) to the outputs.
        anomalies: Also show the network how the state departs from its normals.
        relaxation_days: On a globe with seasonal normals, the time in which a zonal wave or mean
            returns to its usual range. It keeps a long run from drifting.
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
        history: int = 3,
        noise: int | None = None,
        spread_reward: float | None = 1.06,
        anomalies: bool = True,
        relaxation_days: float | None = 2,
        rollout_steps: int = 8,
        rollout_share: float = 0.45,
        mirror: bool = False,
        learning_rate: float = 2e-3,
        weight_decay: float = 0.1,
        bfloat16: bool = False,
    ) -> None:
        super().__init__(summary, history, noise, spread_reward, rollout_steps, rollout_share)
        if relaxation_days is not None:
            require_positive("model.relaxation_days", relaxation_days)
        require_between("model.weight_decay", weight_decay, 0, 10)
        require_positive("model.learning_rate", learning_rate)
        grid, state = summary.layout.grid, summary.state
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
        maps = self.place_and_time.channels + PLACE_CHANNELS + len(state.static) + self.noise_maps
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
        ]
        maps = [
            self.place_and_time(time, mirrored),
            3 * self.place.expand(len(state), -1, -1, -1),  # the factor speeds their learning
            self.static.expand(len(state), -1, -1, -1),
            *noise,
        ]
        joined = torch.cat([*(x.clamp(-LARGEST_INPUT, LARGEST_INPUT) for x in inputs), *maps], 1)
        with in_bfloat16(state.device, self.uses_bfloat16):
            outputs = self._outputs(joined.flip(flip) if mirrored else joined)
        if outputs.shape != (wanted := (len(state), len(self.predicted), *state.shape[2:])):
            raise InputError(f"The network must give {wanted}, not {tuple(outputs.shape)}.")
        tendency = torch.zeros_like(levels[:, 0])
        tendency[:, self.predicted] = outputs.flip(flip).to(tendency)
        before = self.mean.where(self.is_diagnostic, levels[:, 0])
        fields = (before + tendency * self.std.where(self.is_diagnostic, self.change)) * signs
        if self.anomalies and self.relaxation:
            rates = self.relaxation * ~self.is_diagnostic
            fields = fields - rates * self.anomalies.drift(anomalies[0])
        return fields

    def _outputs(self, inputs: Tensor) -> Tensor:
        """On a CPU a large ensemble goes in parts, whose layers stay in the cache."""
        size = max(1, POINTS_PER_CALL // inputs[0, 0].numel())
        if self.training or not inputs.is_cpu or len(inputs) <= size:
            return self.network(inputs)
        return torch.cat([self.network(part) for part in inputs.split(size)])

    def own_optimizer(self) -> torch.optim.Optimizer:
        return Muon(self, self.learning_rate, self.weight_decay, matrices=True)

    def training_batches(self, batch_size: int, device: str) -> int:
        """How many suit this record, this network and the device."""
        state = self.mean.repeat(1, self.history, *self.summary.layout.grid.shape)
        with torch.no_grad(), torch.random.fork_rng([]), FlopCounterMode(display=False) as counter:
            self.next_fields(state, state.new_zeros(1).long(), self._calm(state))
        steps, members = self.rollout_steps, 2 if self.noise_maps else 1
        extra = self.cases_in_batch(batch_size, steps, members) * steps * members - batch_size
        cost = counter.get_total_flops() / 2 * (batch_size + extra * self.rollout_share)
        return training_batches(self.summary, batch_size, cost, device)

    def weights_for(self, other: Self) -> dict[str, Any]:
        """The learned maps are interpolated to the other grid, and are zero beyond their own."""
        ours, (lat, lon) = self.summary.layout.grid, other.summary.layout.grid.points()
        inside: Any = ~np.isnan(sum(ours.locate(lat, lon)))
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
