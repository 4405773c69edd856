"""The folder that a job writes to."""

import io
import shutil
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from os import PathLike
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, Self

import numpy as np
import pandas as pd
import xarray as xr
import yaml
from filelock import FileLock, Timeout

from isotach.data.simulated.atmosphere import SIMULATED
from isotach.errors import DivergenceError, InputError, listing
from isotach.files import write_text, written_whole
from isotach.progress import is_first_rank, say
from isotach.report.page import Report
from isotach.report.tables import as_csv
from isotach.report.terminal import print_tables
from isotach.runs import checkpoint
from isotach.runs.provenance import provenance
from isotach.runs.settings import changed_settings, flattened
from isotach.runs.tracking import Tracker
from isotach.scores.table import COLUMNS

RESULTS = (
    *("model.ckpt", "ensemble.ckpt", "report.html", "scores.csv", "resamples.npy", "cycles.csv"),
    *("analysis.nc", "forecast.nc", "estimates.nc", "observations.csv", "pairs.nc", "dropped.csv"),
    *("probabilities.csv", "station_scores.csv", "types.csv", "flags.csv", "atlas.html"),
    *("warnings.csv", "matches.csv", "site", "forecast.ckpt", "maptyping.ckpt"),
)


class RunFolder:
    """Nothing is created until `start`, so a refused job leaves no trace.

    Under DDP only the first rank writes. As a context manager, it also closes a job that fails.

    Args:
        config: The text of `config.yaml`.
        overwrite: Allow a folder that holds a run. Its results are removed when the first new one
            is ready, so a job that fails early costs nothing.
        resume: Go on from the progress that an interrupted run with these settings kept.
        tracker, sweep: A dashboard, and the name that groups a sweep's jobs in it.
    """

    def __init__(
        self,
        path: str | PathLike[str],
        config: str = "",
        overwrite: bool = False,
        resume: bool = False,
        tracker: Tracker | None = None,
        sweep: str | None = None,
    ) -> None:
        self.path, self.config, self.sweep = Path(path).expanduser(), config, sweep
        self.writes, self.progress = is_first_rank(), self.path / "unfinished"
        self.tracker, self.started = tracker if self.writes else None, False
        self.scores: pd.DataFrame | None = None
        if self.path.exists() and not self.path.is_dir():
            raise InputError(f"out={self.path} is a file; it must be a folder.")
        self.stale = [self.path / name for name in RESULTS if (self.path / name).exists()]
        interrupted, finished = self.progress.exists(), (self.path / "report.html").exists()
        self.resumes = resume and interrupted and not overwrite
        self.already_done = resume and finished and not interrupted and not overwrite
        if self.writes and (self.resumes or self.already_done):
            self._require_same_settings(self.progress if self.resumes else self.path)
        elif self.writes and (self.stale or interrupted) and not overwrite:
            advice = "add resume=true to go on with it, " * interrupted
            raise InputError(
                f"{self.path} already holds a run. Choose another out=, {advice}"
                "or add overwrite=true."
            )

    def _require_same_settings(self, folder: Path) -> None:
        file = folder / "config.yaml"
        if file.exists() and (changed := changed_settings(file.read_text("utf-8"), self.config)):
            raise InputError(
                f"{self.path} already holds a run with another {listing(changed, 4)}. "
                "Choose another out=, or add overwrite=true."
            )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type | None, *_: object) -> None:
        if self.started:
            saved = [
                file for file in self.progress.iterdir() if file.suffix in (".ckpt", ".parquet")
            ]
            self._close(failed=True, keep_progress=bool(saved) and kind is not DivergenceError)

    def keep(self, *sources: object) -> None:
        """Refuse to replace a run that this job reads from."""
        for source in (x for x in sources if isinstance(x, str | PathLike)):
            file = Path(source).expanduser().resolve()
            if self.path.resolve() in (file, file.parent):
                raise InputError(f"out={self.path} holds the checkpoint itself. Choose another.")

    def start(self, facts: dict[str, str], fingerprints: dict[str, str] | None = None) -> None:
        if not self.writes:
            return
        settings = yaml.safe_load(self.config) or {}
        self.record = provenance(settings.get("seed"), fingerprints or {})
        if self.started:  # the second part of a job that has two
            return self._announce(facts)
        self.progress.mkdir(parents=True, exist_ok=True)
        try:
            self.lock = FileLock(self.progress / "lock").acquire(timeout=0).lock
        except Timeout:
            raise InputError(f"Another job is writing to {self.path}.") from None
        for file in () if self.resumes else self.progress.glob("*.*"):
            file.unlink()
        self._write_config(self.progress)
        if self.tracker:
            self.tracker.start(self.path, flattened(settings), self.sweep)
        self.started = True
        self._announce(facts)

    def _announce(self, facts: dict[str, str]) -> None:
        if not self.stale:
            self._write_config(self.path)
        for name, fact in facts.items():
            say(f"{name}: {fact}")

    @contextmanager
    def writing(self, name: str) -> Iterator[Path]:
        """Where to write a result. Once the first is whole, those of an earlier run go."""
        yield (path := self.path / name)
        for file in self.stale:
            if file.is_dir():  # the site; leave anything else that was put there
                for page in {*file.glob("index.html"), *file.glob("domain*/*-*.*")} - {path}:
                    page.unlink()
            elif file != path:
                file.unlink(missing_ok=True)
        if self.stale:
            self.stale = []
            self._write_config(self.path)

    def write_text(self, name: str, text: str) -> None:
        with self.writing(name) as path:
            write_text(path, text)

    def write_table(self, name: str, table: pd.DataFrame) -> None:
        self.write_text(name, as_csv(table))

    def write_scores(self, scores: pd.DataFrame) -> pd.DataFrame:
        """Write the table, and its bootstrap resamples for `compare`. Return it without them."""
        buffer, self.scores = io.BytesIO(), scores[COLUMNS]
        np.save(buffer, np.array(scores.resamples.tolist(), np.float32))
        with self.writing("resamples.npy") as path, written_whole(path) as scratch:
            scratch.write_bytes(buffer.getvalue())
        self.write_table("scores.csv", self.scores)
        return self.scores

    def write_fields(self, name: str, fields: xr.Dataset, *, simulated: bool) -> None:
        marked = fields.assign_attrs({SIMULATED: "true"} if simulated else {})
        with self.writing(name) as path:
            write_netcdf(marked, path)

    def write_parts(self, name: str, parts: Iterable[xr.Dataset], dim: str) -> Path:
        """Write a dataset that may not fit in memory."""
        with TemporaryDirectory(dir=self.progress) as folder:
            files = [write_netcdf(part, Path(folder, f"{k}.nc")) for k, part in enumerate(parts)]
            return self.join_parts(name, files, dim)

    def join_parts(self, name: str, files: Sequence[Path], dim: str) -> Path:
        options: dict[str, Any] = {
            "data_vars": "minimal",
            "coords": "minimal",
            "compat": "override",
        }
        with xr.open_mfdataset(files, combine="nested", concat_dim=dim, **options) as whole:
            for label in [label for label, x in whole.variables.items() if x.ndim == 1]:
                whole[label].load()  # text and times need all their values to be encoded
            with self.writing(name) as path:
                return write_netcdf(whole.drop_encoding(), path)

    def write_model(self, model: checkpoint.Model, name: str = "model.ckpt") -> None:
        if self.writes:
            with self.writing(name) as path:
                checkpoint.save(model, path)

    def losses(self) -> pd.DataFrame | None:
        log = self.path / "metrics.csv"
        return pd.read_csv(log, on_bad_lines="skip") if log.exists() else None

    def finish(self, report: Report) -> None:
        self.write_text("report.html", report.html())
        if self.tracker:
            self.tracker.add_results(self.scores, report)
        self._close(failed=False, keep_progress=False)
        print_tables(report)
        print(f"Report: {self.path.resolve() / 'report.html'}")

    def _close(self, failed: bool, keep_progress: bool) -> None:
        self.started = False
        self.lock.release()
        if not keep_progress:
            shutil.rmtree(self.progress)
        if self.tracker:
            self.tracker.close(failed)

    def _write_config(self, folder: Path) -> None:
        write_text(folder / "provenance.json", self.record)
        if self.config:
            write_text(folder / "config.yaml", self.config)


def write_netcdf(fields: xr.Dataset, path: Path) -> Path:
    fields = fields.assign_attrs(source="Isotach")
    fields.time.attrs["standard_name"] = "time"
    encoding = {axis: {"_FillValue": None} for axis in fields.coords}
    with written_whole(path) as scratch:
        fields.to_netcdf(scratch, engine="netcdf4", encoding=encoding)
    return path
