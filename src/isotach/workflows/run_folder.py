"""The results of a job, in its folder."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from isotach.data.simulated.atmosphere import SIMULATED
from isotach.errors import without_secrets
from isotach.files import write_text, written_whole
from isotach.nn.model import Model
from isotach.report.answer import answer, baselines_explained
from isotach.report.page import Report
from isotach.report.tables import as_csv, own_score_tables
from isotach.report.terminal import print_tables
from isotach.runs import checkpoint
from isotach.runs.run import Run
from isotach.scores.table import COLUMNS, own_metrics


class RunFolder(Run):
    """Writes each kind of result, whole or not at all. For its arguments, see `Run`."""

    scores: pd.DataFrame | None = None
    command = ""  # that runs the job, if the command line did

    def write_text(self, name: str, text: str) -> None:
        with self.claim.writing(name) as path:
            write_text(path, text)

    def write_table(self, name: str, table: pd.DataFrame) -> None:
        self.write_text(name, as_csv(table))

    def write_scores(self, scores: pd.DataFrame) -> pd.DataFrame:
        """Write the table, and its bootstrap resamples for `compare`. Return it without them."""
        self.scores, self.claim.record["metrics"] = scores[COLUMNS], own_metrics(scores)
        with (
            self.claim.writing("resamples.npy") as path,
            written_whole(path) as scratch,
            scratch.open("wb") as file,
        ):
            np.save(file, np.array(scores.resamples.tolist(), np.float32))
        self.write_table("scores.csv", self.scores)
        names = (Path(without_secrets(pattern)).name for pattern in self.inputs)
        self.claim.record["answer"] = answer(scores, list(dict.fromkeys(names)))
        return self.scores

    def write_fields(self, name: str, fields: xr.Dataset, *, simulated: bool) -> None:
        marked = fields.assign_attrs({SIMULATED: "true"} if simulated else {})
        with self.claim.writing(name) as path:
            write_netcdf(marked, path)

    def write_parts(self, name: str, parts: Iterable[xr.Dataset], dim: str) -> Path:
        """Write a dataset that may not fit in memory, as netCDF or, by its name, as Zarr."""
        if name.endswith(".zarr"):
            return self._write_store(name, parts, dim)
        with TemporaryDirectory(dir=self.progress) as folder:
            files = [write_netcdf(part, Path(folder, f"{k}.nc")) for k, part in enumerate(parts)]
            if len(files) > 1:
                return self.join_parts(name, files, dim)
            with self.claim.writing(name) as path:
                return files[0].replace(path)

    def files_in(self, name: str) -> list[str]:
        """The file `name`, or those that the folder of that name holds now."""
        found = [x for x in (self.path / name).rglob("*") if not x.is_dir()]
        return [x.relative_to(self.path).as_posix() for x in found] or [name]

    def _write_store(self, name: str, parts: Iterable[xr.Dataset], dim: str) -> Path:
        with TemporaryDirectory(dir=self.progress) as folder:
            for k, part in enumerate(map(_described, parts)):
                seconds = {dim: {"units": "seconds since 1970-01-01", "dtype": "int64"}}
                chunks = {x: {"chunks": (1, *field.shape[1:])} for x, field in part.items()}
                first = {"encoding": seconds | chunks}
                options: dict[str, Any] = {"append_dim": dim} if k else first
                part.to_zarr(Path(folder, name), zarr_format=2, **options)
            files = [x.relative_to(folder) for x in Path(folder).rglob("*") if x.is_file()]
            return self.claim.move_in(Path(folder), files) / name

    def join_parts(self, name: str, files: Sequence[Path], dim: str) -> Path:
        options: dict[str, Any] = {
            "data_vars": "minimal",
            "coords": "minimal",
            "compat": "override",
        }
        with xr.open_mfdataset(files, combine="nested", concat_dim=dim, **options) as whole:
            for label in [label for label, x in whole.variables.items() if x.ndim == 1]:
                whole[label].load()  # text and times need all their values to be encoded
            with self.claim.writing(name) as path:
                return write_netcdf(whole.drop_encoding(), path)

    def write_model(self, model: Model, name: str = "model.ckpt") -> None:
        if self.writes:
            with self.claim.writing(name) as path:
                checkpoint.save(model, path)

    def _write_figures(self, report: Report) -> None:
        for number, picture in enumerate(report.figures):
            if picture.figure is not None:
                name = f"figures/{number + 1:02}-{'-'.join(picture.words).lower()}.svg"
                self.write_text(name, picture.content.decode())
                report.figure_files[number] = name

    def finish(self, report: Report) -> None:
        if self.scores is not None:
            report.tables += own_score_tables(self.scores, self.claim.record["metrics"])
            report.answer = self.claim.record["answer"]
            if baselines := baselines_explained(self.scores):
                report.facts = report.facts | {"Baselines": baselines}
            self._write_figures(report)
        if self.command:
            report.facts = report.facts | {"Command": without_secrets(self.command)}
        if (seed := self.claim.record.get("seed")) is not None:
            report.facts = report.facts | {"Seed": str(seed)}
        report.files = [
            x
            for x in self.claim.record["files"]
            if "/" not in x and x != "report.html" and (self.path / x).exists()
        ]
        self.write_text("report.html", report.html())
        if self.tracker:
            self.tracker.add_results(self.scores, report)
        self.close(failed=False)
        print_tables(report)
        print(f"Report: {self.path.resolve() / 'report.html'}")


def _described(fields: xr.Dataset) -> xr.Dataset:
    fields = fields.assign_attrs(source="Isotach")
    fields.time.attrs["standard_name"] = "time"
    return fields


def write_netcdf(fields: xr.Dataset, path: Path) -> Path:
    fields = _described(fields)
    encoding = {axis: {"_FillValue": None} for axis in fields.coords}
    with written_whole(path) as scratch:
        fields.to_netcdf(scratch, engine="netcdf4", encoding=encoding)
    return path
