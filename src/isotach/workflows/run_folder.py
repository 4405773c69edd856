"""The folder that a job writes to."""

from collections.abc import Iterable, Sequence
from os import PathLike
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import pandas as pd
import xarray as xr

from isotach.data.simulated.atmosphere import SIMULATED
from isotach.errors import InputError
from isotach.files import write_text, written_whole
from isotach.progress import say
from isotach.report.page import Report
from isotach.report.terminal import print_tables

RESULTS = (
    *(
        "model.ckpt",
        "ensemble.ckpt",
        "report.html",
        "scores.csv",
        "analysis.nc",
        "forecast.nc",
        "cycles.csv",
    ),
    *("probabilities.csv", "station_scores.csv", "types.csv", "flags.csv", "atlas.html"),
    *("warnings.csv", "matches.csv", "site", "estimates.nc", "pairs.nc", "dropped.csv"),
)


class RunFolder:
    """Nothing is created until `start`, so a refused job leaves no trace.

    Args:
        config: The text of `config.yaml`.
        overwrite: Allow a folder that holds results. They are removed when the first new one
            is ready, so a job that fails early costs nothing.
    """

    def __init__(
        self, path: str | PathLike[str], config: str = "", overwrite: bool = False
    ) -> None:
        self.path, self.config = Path(path).expanduser(), config
        if self.path.exists() and not self.path.is_dir():
            raise InputError(f"out={self.path} is a file; it must be a folder.")
        self.stale = [self.path / name for name in RESULTS if (self.path / name).exists()]
        if self.stale and not overwrite:
            raise InputError(
                f"{self.path} already holds a run. Choose another out=, or add overwrite=true."
            )

    def keep(self, *sources: object) -> None:
        """Refuse to replace a run that this job reads from."""
        for source in (
            Path(x).expanduser().resolve() for x in sources if isinstance(x, str | PathLike)
        ):
            if self.path.resolve() in (source, source.parent):
                raise InputError(f"out={self.path} holds the checkpoint itself. Choose another.")

    def start(self, facts: dict[str, str]) -> None:
        self.path.mkdir(parents=True, exist_ok=True)
        if not self.stale:
            self._write_config()
        for name, fact in facts.items():
            say(f"{name}: {fact}")

    def result(self, name: str) -> Path:
        """Where to write a result that is ready."""
        if self.stale:
            for file in self.stale:
                if file.is_dir():  # the site; leave anything else that was put there
                    for page in [*file.glob("index.html"), *file.glob("domain*/*-*.*")]:
                        page.unlink()
                else:
                    file.unlink(missing_ok=True)
            self.stale = []
            self._write_config()
        return self.path / name

    def write_table(self, name: str, table: pd.DataFrame) -> None:
        write_text(self.result(name), as_csv(table))

    def write_fields(self, name: str, fields: xr.Dataset, *, simulated: bool) -> None:
        write_netcdf(
            fields.assign_attrs({SIMULATED: "true"} if simulated else {}), self.result(name)
        )

    def write_parts(self, name: str, parts: Iterable[xr.Dataset], dim: str) -> Path:
        """Write a dataset that may not fit in memory."""
        with TemporaryDirectory(dir=self.path, prefix=".") as folder:
            files = [write_netcdf(part, Path(folder, f"{k}.nc")) for k, part in enumerate(parts)]
            return self.join_parts(name, files, dim)

    def join_parts(self, name: str, files: Sequence[Path], dim: str) -> Path:
        joining: dict[str, Any] = {
            "data_vars": "minimal",
            "coords": "minimal",
            "compat": "override",
        }
        with xr.open_mfdataset(files, combine="nested", concat_dim=dim, **joining) as whole:
            for label in [label for label, x in whole.variables.items() if x.ndim == 1]:
                whole[label].load()  # text and times need all their values to be encoded
            return write_netcdf(whole.drop_encoding(), self.result(name))

    def losses(self) -> pd.DataFrame | None:
        log = self.path / "metrics.csv"
        return pd.read_csv(log) if log.exists() else None

    def finish(self, report: Report) -> None:
        write_text(self.result("report.html"), report.html())
        print_tables(report)
        print(f"Report: {self.path.resolve() / 'report.html'}")

    def _write_config(self) -> None:
        if self.config:
            write_text(self.path / "config.yaml", self.config)


def write_netcdf(fields: xr.Dataset, path: Path) -> Path:
    fields = fields.assign_attrs(source="Isotach")
    fields.time.attrs["standard_name"] = "time"
    encoding = {axis: {"_FillValue": None} for axis in fields.coords}
    with written_whole(path) as scratch:
        fields.to_netcdf(scratch, engine="netcdf4", encoding=encoding)
    return path


def as_csv(table: pd.DataFrame) -> str:
    """A spreadsheet would run text that starts like a formula, so that gets an apostrophe."""
    texts = [name for name in table if pd.api.types.is_string_dtype(table[name].dropna())]
    guarded = {name: table[name].replace(r"^([=+\-@\t\r])", r"'\1", regex=True) for name in texts}
    return table.assign(**guarded).to_csv(index=False, float_format="%.7g", lineterminator="\n")
