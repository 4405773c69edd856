"""A run's hold on its folder. It removes only files that a run wrote, and never its own input.

`provenance.json` lists a run's files. While a job runs, `unfinished/` holds its lock and progress.
"""

import json
import shutil
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from isotach.errors import AlreadyFinishedError, InputError, listing
from isotach.files import require_absent, write_text
from isotach.runs import format1
from isotach.runs.inputs import changes_since, matches_of
from isotach.runs.provenance import read_record
from isotach.runs.settings import changed_settings

CONFIG, RECORD, LOG, REPORT = "config.yaml", "provenance.json", "metrics.csv", "report.html"
FINGERPRINTS = {"data": "the data's values", "scored": "the data or observations that are scored"}


class Claim:
    """`stale` names the files of an earlier run, until this run's first result replaces them."""

    def __init__(self, path: Path, config: str, overwrite: bool, resume: bool) -> None:
        self.path, self.progress, self.config = path, path / "unfinished", config
        self.overwrite, self.resume = overwrite, resume and not overwrite
        self.record: dict[str, Any] = {}
        if path.exists() and not path.is_dir():
            raise InputError(f"out={path} is a file; it must be a folder.")
        self._look()

    def _look(self) -> None:
        self.earlier, self.interrupted = read_record(self.path), read_record(self.progress)
        listed = self.earlier.get("files") or (format1.files_of(self.path) if self.earlier else [])
        files = {name: self.path / name for name in listed}
        self.stale = [name for name, file in files.items() if file.is_file() and self._holds(file)]
        self.resumes = self.resume and bool(self.interrupted)
        self.is_finished = self.resume and REPORT in self.stale and not self.interrupted

    def check(self, fingerprints: dict[str, str] | None = None) -> None:
        """Refuse a folder that this job may not write to."""
        scraps = {"lock", *(x.name for x in self.progress.glob(".*.part"))}
        is_empty = self.progress.is_dir() and {x.name for x in self.progress.iterdir()} <= scraps
        require_absent(self.path, [] if self.interrupted or is_empty else [self.progress.name])
        self.require_free([RECORD, REPORT, *[CONFIG] * bool(self.config)])
        if self.resumes or self.is_finished:
            self._require_same(fingerprints or {})
        elif (self.interrupted or self._holds_results()) and not self.overwrite:
            advice = "add resume=true to go on with it, " * bool(self.interrupted)
            raise InputError(
                f"{self.path} already holds a run. Choose another out=, {advice}"
                "or add overwrite=true."
            )

    def _holds(self, file: Path) -> bool:
        """The list may be someone else's, and may name files outside the folder."""
        return file.parent.resolve().is_relative_to(self.path.resolve())

    def _holds_results(self) -> bool:
        return bool(set(self.stale) - {CONFIG, RECORD, LOG})

    def require_free(self, names: Iterable[str]) -> None:
        own = {*self.stale, *self.record.get("files", ())}
        require_absent(self.path, (name for name in names if name not in own))

    def _require_same(self, fingerprints: dict[str, str]) -> None:
        before = self.interrupted or self.earlier
        file = (self.progress if self.resumes else self.path) / CONFIG
        if file.exists() and (changed := changed_settings(file.read_text("utf-8"), self.config)):
            difference = f"with another {listing(changed, 4)}"
        elif changed := changes_since(before.get("inputs", {})) or [
            f"{FINGERPRINTS[name]} have changed"
            for name, value in fingerprints.items()
            if before["fingerprints"].get(name, value) != value
        ]:
            difference = f"of other data: {listing(changed, 4)}"
        else:
            return
        raise InputError(
            f"{self.path} already holds a run {difference}. Choose another out=, or add "
            "overwrite=true."
        )

    def require_apart_from(self, patterns: Iterable[str]) -> None:
        doomed = {(self.path / name).resolve() for name in self.stale}
        for file in (file.resolve() for pattern in patterns for file in matches_of(pattern)):
            if file in doomed or file.is_relative_to(self.progress.resolve()):
                kind = "checkpoint" if file.suffix == ".ckpt" else "input"
                raise InputError(
                    f"out={self.path} holds the {kind} itself, {file.name}. Choose another."
                )

    def take(self, record: dict[str, Any], results: Iterable[str]) -> None:
        """Lock the folder and look at it again, for another job may have used it meanwhile."""
        self._look()
        if not self.interrupted:
            self.check(record["fingerprints"])  # no lock goes into a folder of the user's
        self.progress.mkdir(parents=True, exist_ok=True)
        try:
            self.lock = FileLock(self.progress / "lock").acquire(timeout=0).lock
        except Timeout:
            raise InputError(f"Another job is writing to {self.path}.") from None
        try:
            self._look()
            self.check(record["fingerprints"])
            if self.is_finished:
                raise AlreadyFinishedError(f"{self.path} is already finished.")
            self.require_apart_from(record["inputs"])
            self.require_free(results)
        except InputError:
            self.release(keep_progress=bool(self.interrupted))
            raise
        self.record = record | {"files": []}
        if self.resumes:
            kept = {k: self.interrupted.get(k, {}) | record[k] for k in ("fingerprints", "inputs")}
            self.record |= kept | {"started": self.interrupted["started"]}
        else:
            self._clear_progress()
        if self.earlier.get("started") == self.record["started"]:
            self.record["files"], self.stale = self.stale, []
        elif not self._holds_results():
            self._remove_stale()
        self.publish()

    def extend(self, record: dict[str, Any], results: Iterable[str]) -> None:
        """For the second part of a job that has two."""
        if self.resumes:
            self._require_same(record["fingerprints"])
        self.require_free(results)
        self.record |= {k: self.record[k] | record[k] for k in ("fingerprints", "inputs")}
        self.publish()

    def publish(self, *names: str) -> None:
        """Record these files as the run's. Until it has a result, an earlier run's record stays."""
        own = [RECORD, *[CONFIG] * bool(self.config)]
        self.record["files"] = list(dict.fromkeys([*own, *self.record["files"], *names]))
        folders = [] if self.stale else [self.path]
        for folder in folders if names else [self.progress, *folders]:
            write_text(folder / RECORD, json.dumps(self.record, indent=2) + "\n")
            if self.config and not names:
                write_text(folder / CONFIG, self.config)

    @contextmanager
    def writing(self, name: str) -> Iterator[Path]:
        """Where to write a result. Once the first is whole, those of an earlier run go."""
        self.require_free([name])
        self.publish(name)
        yield self.path / name
        if self.stale:
            self._remove_stale(but=name)
            self.publish()
            if (self.progress / LOG).exists():
                (self.progress / LOG).replace(self.log_folder() / LOG)

    def move_in(self, folder: Path, files: Sequence[Path]) -> Path:
        """Take over a result of many files, which lie ready at these paths under `folder`."""
        names = [file.as_posix() for file in files]
        self.require_free(names)
        if self.stale:
            self._remove_stale()
            self.publish()
        self.publish(*names)
        for file in files:
            (self.path / file).parent.mkdir(parents=True, exist_ok=True)
            (folder / file).replace(self.path / file)
        return self.path

    def log_folder(self) -> Path:
        if self.stale:
            return self.progress
        self.require_free([LOG])
        self.publish(LOG)
        return self.path

    def _remove_stale(self, but: str = "") -> None:
        files, self.stale = [self.path / name for name in self.stale if name != but], []
        for file in files:
            file.unlink(missing_ok=True)
        folders = {
            folder for file in files for folder in file.parents if self.path in folder.parents
        }
        for folder in sorted(folders, reverse=True):
            with suppress(OSError):  # the user has put something there
                folder.rmdir()

    def _clear_progress(self) -> None:
        for entry in (entry for entry in self.progress.iterdir() if entry.name != "lock"):
            shutil.rmtree(entry) if entry.is_dir() else entry.unlink()

    def release(self, keep_progress: bool) -> None:
        if not keep_progress:
            self._clear_progress()
        self.lock.release()
        if not keep_progress:
            with suppress(OSError):  # the next job may be there already
                (self.progress / "lock").unlink(missing_ok=True)
                self.progress.rmdir()
