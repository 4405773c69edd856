"""One forecast or one ensemble, from fields, from an ensemble or from a filter's last analysis."""

from collections.abc import Iterator
from itertools import islice
from os import PathLike
from pathlib import Path

import numpy as np
import pandas as pd
import torch
import xarray as xr

from isotach.data.calendars import parse_date_in
from isotach.data.ensembles import joined, members_in, summarized
from isotach.data.grids.fields import open_fields
from isotach.data.layout import Layout
from isotach.data.record import BLOCK_BYTES, Record
from isotach.data.simulated.atmosphere import SIMULATED
from isotach.data.times import HOUR, date_text, span_text, to_datetimes
from isotach.errors import DivergenceError, InputError, require_count, require_positive
from isotach.forecast.boundary import Boundary, with_placeholders
from isotach.forecast.converted import for_fields
from isotach.forecast.transition import TransitionModel
from isotach.memory import require_memory
from isotach.nn.checkpoint import read
from isotach.paths import Source
from isotach.progress import say, tracked

MEMBERS = 20  # of a stochastic model, from one state
BYTES_PER_POINT = 2000  # that the network's layers take for each member


class Prediction:
    """Checks its input at once, and then gives the forecast in parts of a few leads each."""

    def __init__(
        self,
        model: TransitionModel,
        input: Source | xr.Dataset,
        start: str | None,
        lead_hours: float,
        boundary: Source | xr.Dataset | None,
        members: int | None,
    ) -> None:
        require_positive("lead_hours", lead_hours)
        step, fields = model.summary.step, _open(input, model.summary.layout)
        self.simulated = model.summary.simulated or SIMULATED in fields.attrs
        self.is_ensemble = "member" in fields.dims or model.noise_maps > 0
        given = fields.sizes.get("member", 1)
        self.members = _member_count(model, given, members)
        starts = [
            with_placeholders(
                fields.isel(member=k, drop=True, missing_dims="ignore"), model.summary
            )
            for k in range(min(given, self.members))
        ]
        self.model = model = for_fields(model.eval(), starts[0])
        records = [Record(*model.summary.layout.align(x), model.summary) for x in starts]
        self.layout, index = records[0].layout, _start_index(model, records[0], start)
        self.time, self.began = int(records[0].times[index]), records[0].fields.time.values[index]
        self.bytes_per_time = self.members * records[0].bytes_per_time
        needed = 8 * self.bytes_per_time + BYTES_PER_POINT * self.members * self.layout.grid.size
        require_memory("The forecast", needed, "Lower members.", model.device)
        states = torch.cat([x.states(np.array([index]), model.history, step) for x in records])
        self.state = states[torch.arange(self.members) % len(states)].to(model.device)
        self.times = self.time + np.arange(step, lead_hours * HOUR + step, step, dtype=np.int64)
        if model.summary.state.is_driven:
            self.model = model.driven_by(Boundary(model.summary, self.times, starts[0], boundary))
        elif boundary is not None:
            raise InputError("This model has no forcing and no rim, so it takes no boundary.")

    @torch.no_grad()
    def parts(self, seed: int) -> Iterator[xr.Dataset]:
        model, count = self.model, len(self.times)
        time = torch.full((self.members,), self.time, device=model.device)
        noise = model.noise([self.time], self.members, seed)
        rollout = model.rollout(self.state, time, count, noise=noise)
        steps = (next(rollout).cpu() for _ in tracked(range(count), "Forecasting"))
        size = max(1, BLOCK_BYTES // self.bytes_per_time)
        for times in np.split(self.times, range(size, count, size)):
            values = torch.stack(list(islice(steps, len(times))))
            if not (finite := values.isfinite().flatten(1).all(1).numpy()).all():
                hours = (times[finite.argmin()] - self.time) / HOUR
                raise DivergenceError(
                    f"The forecast from {date_text(self.time)} diverged after {hours:g} h."
                )
            yield self._labelled(model.constraints.blanked(values).numpy(), times)

    def _labelled(self, values: np.ndarray, times: np.ndarray) -> xr.Dataset:
        """`values` is (time, member, channel, lat, lon). Dates stay in the input's calendar."""
        valid = (
            to_datetimes(times)
            if isinstance(self.began, np.datetime64)
            else self.began + pd.to_timedelta(times - self.time, "s").to_pytimedelta()
        )
        members = [self.layout.to_dataset(x, "time", valid) for x in values.swapaxes(0, 1)]
        result = summarized(joined(members)) if self.is_ensemble else members[0]
        began = (), self.began, {"standard_name": "forecast_reference_time"}
        result = result.assign_coords(reference_time=began)
        return result.assign_attrs({SIMULATED: "true"} if self.simulated else {})


def _open(input: Source | xr.Dataset, layout: Layout) -> xr.Dataset:
    if isinstance(input, str | PathLike):
        path = Path(input).expanduser()
        if path.name == "ensemble.ckpt" or (path / "ensemble.ckpt").is_file():
            return _last_analysis(path)
    return members_in(open_fields(input, layout.variables))


def _last_analysis(path: Path) -> xr.Dataset:
    file, content = read(path, "ensemble.ckpt")
    layout, own = Layout.from_plain(content["layout"]), content["ensembles"]["own"]
    values = own["ensemble"].unflatten(1, (-1, len(layout.channels))).flip(1).float().numpy()
    times = to_datetimes(own["time"] - content["step"] * np.arange(values.shape[1])[::-1])
    fields = joined([layout.to_dataset(member, "time", times) for member in values])
    if (analysis := file.with_name("analysis.nc")).exists():
        with xr.open_dataset(analysis) as written:
            fields.attrs = written.attrs  # they say whether it is simulated
    return open_fields(fields)


def _member_count(model: TransitionModel, given: int, wanted: int | None) -> int:
    if wanted is None:
        return MEMBERS if model.noise_maps and given == 1 else given
    require_count("members", wanted)
    if wanted > given and not model.noise_maps:
        raise InputError(
            f"This model gives one forecast from each state, and the input has {given}. For "
            f"{wanted} members, start from an ensemble, or use a model that draws its own error."
        )
    return wanted


def _start_index(model: TransitionModel, record: Record, start: str | None) -> int:
    times, step = record.times, model.summary.step
    time = int(times[-1]) if start is None else parse_date_in(record.fields, "start", start)
    index, before = record.find(np.array([time, time - step])).tolist()
    if index < 0:
        raise InputError(f"The input has no field at start={start}: {span_text(times)}.")
    if len(times) > 1 and (shortest := np.diff(times).min()) != step:
        raise InputError(
            f"The model steps by {step / HOUR:g} h, and the input by {shortest / HOUR:g} h."
        )
    if model.history > 1 and before < 0:
        say(f"The input lacks {date_text(time - step)}; one field gives a less accurate start.")
    return index
