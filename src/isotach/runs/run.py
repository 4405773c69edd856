"""The life of a run: its start, its folder and dashboard, and its end."""

from collections.abc import Sequence
from os import PathLike
from pathlib import Path
from typing import Any, Self

import pandas as pd
import yaml

from isotach.errors import DivergenceError, without_secrets
from isotach.progress import is_first_rank, say
from isotach.runs.claim import LOG, Claim
from isotach.runs.inputs import digests, patterns_of
from isotach.runs.provenance import provenance
from isotach.runs.settings import flattened
from isotach.runs.tracking import Tracker

SCORE_FILES = "scores.csv", "resamples.npy", LOG


class Run:
    """Nothing is created until `start`, so a refused job leaves no trace.

    Under DDP only the first rank writes. As a context manager, it also closes a job that fails.

    Args:
        config: The text of `config.yaml`.
        overwrite: Allow a folder that holds a run. Its results are removed when the first new one
            is ready, so a job that fails early costs nothing.
        resume: Go on from the progress of an interrupted run with the same settings and data.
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
        self.path, self.sweep, self.writes = Path(path).expanduser(), sweep, is_first_rank()
        self.claim = Claim(self.path, without_secrets(config), overwrite, resume)
        self.progress, self.tracker = self.claim.progress, tracker if self.writes else None
        self.started, self.inputs = False, list[str]()
        if self.writes:
            self.claim.check()

    @property
    def resumes(self) -> bool:
        return self.claim.resumes

    @property
    def already_done(self) -> bool:
        """Without a record of the input files, that is known only once the data is read."""
        return self.claim.is_finished and "inputs" in self.claim.earlier

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type | None, *_: object) -> None:
        if self.started:
            saved = any(file.suffix in (".ckpt", ".parquet") for file in self.progress.iterdir())
            self.close(failed=True, keep_progress=saved and kind is not DivergenceError)

    def keep(self, *sources: Any) -> None:
        """Name what the job reads: paths, DataModules or a `Network`.

        The run never replaces those files, and is resumed only while they stay as they are.
        """
        self.inputs += (patterns := list(patterns_of(sources)))
        self.claim.require_apart_from(patterns)

    def start(
        self,
        facts: dict[str, str],
        fingerprints: dict[str, str] | None = None,
        results: Sequence[str] = (),
    ) -> None:
        """Take the folder. `results` names the job's own files, which must not be the user's.

        A job with fingerprints is one that writes scores.
        """
        if not self.writes:
            return
        settings = yaml.safe_load(self.claim.config) or {}
        inputs = {pattern: digests(pattern) for pattern in self.inputs}
        record = provenance(settings.get("seed"), fingerprints or {}, inputs)
        results = [*results, *(SCORE_FILES if fingerprints else ())]
        if self.started:
            self.claim.extend(record, results)
        else:
            self.claim.take(record, results)
            self.started = True
            if self.tracker:
                self.tracker.start(self.path, flattened(settings), self.sweep)
        for name, fact in facts.items():
            say(f"{name}: {fact}")

    def losses(self) -> pd.DataFrame | None:
        log = (self.progress if self.claim.stale else self.path) / LOG
        return pd.read_csv(log, on_bad_lines="skip") if log.exists() else None

    def close(self, failed: bool, keep_progress: bool = False) -> None:
        self.started = False
        self.claim.release(keep_progress)
        if self.tracker:
            self.tracker.close(failed)
