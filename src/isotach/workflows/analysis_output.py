"""The fields and the table of observations that a run of a filter writes."""

from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
import xarray as xr
from lightning import Callback

from isotach.assimilation.callback import Assimilation
from isotach.assimilation.innovations import InnovationLog, desroziers_estimates
from isotach.data.datamodule import FieldsDataModule
from isotach.data.ensembles import joined, summarized
from isotach.data.simulated.atmosphere import SIMULATED
from isotach.data.times import to_datetimes
from isotach.files import written_whole
from isotach.forecast.transition import TransitionModel
from isotach.workflows.run_folder import RunFolder, write_netcdf

OUTPUTS = "analysis.nc", "smoothed.nc", "innovations.parquet", "error_estimates.csv"


class AnalysisOutput(Callback):
    """Members go to disk cycle by cycle, since a long run's would not fit in memory."""

    def __init__(
        self,
        cycling: Assimilation,
        model: TransitionModel,
        data: FieldsDataModule,
        run: RunFolder,
        with_members: bool,
    ) -> None:
        self.cycling, self.run, self.layout = cycling, run, data.layout
        self.simulated, self.with_members = data.simulated or model.summary.simulated, with_members
        self.innovations = InnovationLog(cycling, model.summary.scaling.change)
        self.callbacks = [self.innovations, *[self] * with_members]

    def on_test_batch_end(self, *_: Any, **__: Any) -> None:
        if self.run.writes:
            time, channels = self.cycling.state.time, len(self.layout.channels)
            members = self.cycling.diagnostics.constraints.blanked(
                self.cycling.ensemble[:, :channels]
            )
            fields = summarized(joined([self._labelled([x], [time]) for x in members.cpu()]))
            marks = {SIMULATED: "true"} if self.simulated else {}
            write_netcdf(fields.assign_attrs(marks), self._part(time))

    def write(self) -> pd.DataFrame:
        """Write all the files, and return the table of observations."""
        run, diagnostics = self.run, self.cycling.diagnostics
        if self.with_members:
            run.join_parts("analysis.nc", [self._part(x) for x in diagnostics.times], "time")
        else:
            run.write_fields("analysis.nc", self._analysis(), simulated=self.simulated)
        if smoothed := diagnostics.smoothed:
            fields = self._labelled(list(smoothed.values()), list(smoothed))
            run.write_fields("smoothed.nc", fields, simulated=self.simulated)
        innovations = self.innovations.table()
        with run.claim.writing("innovations.parquet") as path, written_whole(path) as scratch:
            innovations.to_parquet(scratch, index=False)
        settled = to_datetimes(np.array(diagnostics.settled_times()[0]))
        innovations = innovations[innovations.cycle >= settled]
        run.write_table("error_estimates.csv", desroziers_estimates(innovations))
        return innovations

    def _part(self, time: int) -> Path:
        return self.run.progress / f"members {time}.nc"

    def _labelled(self, fields: list[torch.Tensor], times: list[int]) -> xr.Dataset:
        dates = to_datetimes(np.array(times))
        return self.layout.to_dataset(torch.stack(fields).numpy(), "time", dates)

    def _analysis(self) -> xr.Dataset:
        diagnostics = self.cycling.diagnostics
        mean = self._labelled(diagnostics.means, diagnostics.times)
        if len(self.cycling.ensemble) > 1:
            for name, field in self._labelled(diagnostics.spreads, diagnostics.times).items():
                field.attrs = {key: value for key, value in field.attrs.items() if key == "units"}
                mean[f"{name}_spread"] = field.assign_attrs(long_name=f"ensemble spread of {name}")
        return mean
