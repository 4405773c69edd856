"""Gather run folders into comparison tables. It needs no torch, so it starts at once."""

import json
import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import yaml

from isotach.errors import InputError, require_choice
from isotach.files import require_absent, write_text
from isotach.paths import find_files
from isotach.progress import say
from isotach.report.comparison import LEGEND, Comparison, comparison_files
from isotach.runs.settings import essential_settings
from isotach.scores.comparison import SCORE, headline, ranked
from isotach.scores.table import COLUMNS, Best

TEXTS = dict.fromkeys(("model", "variable", "metric", "stage", "event", "units"), str)
UNSHOWN = ("seed", "workflow.", "model._", "filter._", "data._", "observations._")
JOBS = {  # by the workflow's module
    "forecast": "Forecasts",
    "assimilate": "Analyses",
    "learn_filter": "Analyses",
    "maptyping": "Map typing",
    "retrieval": "Retrieval",
    "chain": "Warnings",
}


@dataclass(frozen=True)
class Run:
    folder: Path
    settings: dict[str, Any]
    test_data: str
    simulated: bool
    scores: pd.DataFrame
    own_metrics: dict[str, Best]

    @property
    def subject(self) -> str:
        """The job and its data, in words."""
        jobs = self.settings.get("workflow.train") or self.settings.get("workflow.evaluate", "")
        job = JOBS.get(str(jobs).rpartition(".")[0].rpartition(".")[2], "Scores")
        path = self.settings.get("data.path") and _brief(self.settings, "data.path")
        return f"{job} on {path}" if path else job


def find_runs(paths: Sequence[str | PathLike[str]]) -> Iterator[Run]:
    folders = [x.parent if x.name == "scores.csv" else x for x in find_files(paths)]
    files = {file.resolve(): file for folder in folders for file in folder.rglob("scores.csv")}
    for folder in sorted(file.parent for file in files.values()):
        try:
            config, record = (folder / name for name in ("config.yaml", "provenance.json"))
            settings = essential_settings(config.read_text("utf-8")) if config.exists() else {}
            about = json.loads(record.read_text("utf-8")) if record.exists() else {}
            scores = pd.read_csv(
                folder / "scores.csv",
                usecols=COLUMNS,
                dtype=TEXTS,
                keep_default_na=False,
                na_values="",
            )
        except (OSError, ValueError, KeyError, yaml.YAMLError) as error:
            say(f"{folder} is left out: {str(error).splitlines()[0]}")
            continue
        test_data = about.get("fingerprints", {}).get("scored", str(folder))
        yield Run(
            folder,
            settings,
            test_data,
            test_data.startswith("simulated"),
            scores,
            about.get("metrics", {}),
        )


def compare(
    paths: Sequence[str | PathLike[str]],
    out: str | PathLike[str] | None = None,
    metrics: Sequence[str] | None = None,
) -> list[Comparison]:
    """One comparison for each set of runs that were scored on the same data.

    Args:
        out: Where to write them as Markdown, LaTeX, CSV and HTML.
        metrics: The metrics that the tables show in full; by default, a few headline scores.
    """
    if out is not None:
        require_no_other_comparison(Path(out))
    runs = list(find_runs(paths))
    by_test: dict[str, list[Run]] = {}
    if not runs:
        raise InputError(f"No run with a scores.csv lies in {', '.join(map(str, paths))}.")
    for run in runs:
        by_test.setdefault(run.test_data, []).append(run)
    available = set().union(*(run.scores.metric.unique() for run in runs))
    for metric in metrics or ():
        require_choice("metric", metric, sorted(available))
    everywhere = _differing(runs)
    comparisons = [_compared(own, everywhere, metrics, Path(out or "")) for own in by_test.values()]
    for name, text in () if out is None else comparison_files(comparisons):
        write_text(Path(out or "") / name, text)
    return comparisons


def require_no_other_comparison(out: Path) -> None:
    """An earlier comparison is replaced, but no file of the user's that has its name."""
    page = out / "comparison.html"
    if not page.exists() or LEGEND.encode() not in page.read_bytes():
        require_absent(out, [f"comparison.{kind}" for kind in ("html", "md", "tex", "csv")])


def _differing(runs: list[Run]) -> list[str]:
    """A setting that only some runs have, as each model has its own, must differ among those."""
    values: dict[str, set[str]] = {}
    for run in runs:
        for name, value in run.settings.items():
            values.setdefault(name, set()).add(repr(value))
    return [
        name for name, texts in values.items() if len(texts) > 1 and not name.startswith(UNSHOWN)
    ]


def _compared(
    runs: list[Run], everywhere: list[str], metrics: Sequence[str] | None, out: Path
) -> Comparison:
    own_names = [str(next(iter(run.scores.model[~run.scores.baseline]), "")) for run in runs]
    by_model: dict[str, list[Run]] = {}
    for run, name in zip(runs, own_names, strict=True):
        by_model.setdefault(name, []).append(run)
    # Two models' defaults differ in many ways that their names already stand for.
    within = {name for own in by_model.values() for name in _differing(own)}
    shown = [
        k
        for k in _differing(runs)
        if k in within or not k.startswith(("model.", "filter.", "ckpt"))
    ]
    groups: dict[tuple[str, ...], int] = {}
    numbers = [
        groups.setdefault((name, *(_text(run.settings, k) for k in shown)), len(groups))
        for run, name in zip(runs, own_names, strict=True)
    ]
    rows = pd.concat([run.scores for run in runs], keys=range(len(runs)), names=["run", "row"])
    rows = rows.reset_index().fillna(dict.fromkeys(TEXTS, "") | {"lead_hours": 0})
    rows["group"] = np.array(numbers)[rows.run]

    def resamples(run: int) -> np.ndarray | None:
        file = runs[run].folder / "resamples.npy"
        values = np.load(file, mmap_mode="r") if file.exists() else None
        return values if values is not None and len(values) == len(runs[run].scores) else None

    own_metrics = {name: best for run in runs for name, best in run.own_metrics.items()}
    kinds = rows[SCORE].drop_duplicates()
    chosen = kinds[kinds.metric.isin(metrics)] if metrics else headline(kinds, own_metrics)
    settings = pd.DataFrame([key[1:] for key in groups], columns=shown, index=range(len(groups)))
    shared = [
        k
        for k in everywhere
        if k not in (*shown, "data.path")
        and k.startswith(("data.", "observations.", "period", "cycles"))
    ]
    pages = {
        group: Path(os.path.relpath(run.folder, out), "report.html").as_posix()
        for group, run in zip(numbers[::-1], runs[::-1], strict=True)
    }
    return Comparison(
        about={
            k: _brief(runs[0].settings, k) for k in shared if runs[0].settings.get(k) is not None
        },
        subject=runs[0].subject,
        pages=pages,
        settings=settings,
        scores=ranked(rows, chosen, resamples, own_metrics),
        runs=len(runs),
        simulated=runs[0].simulated,
    )


def _text(settings: dict[str, Any], name: str) -> str:
    value = settings.get(name, "")
    return "default" if value is None else str(value)


def _brief(settings: dict[str, Any], name: str) -> str:
    """For a heading, a path loses its folders. A glob keeps the last."""
    if isinstance(settings[name], list):
        return f"[{','.join(Path(str(x)).name for x in settings[name])}]"
    if not name.endswith(("path", "positions", "stations")) or not isinstance(settings[name], str):
        return _text(settings, name)
    path = Path(settings[name])
    return "/".join(path.parts[-2:]) if "*" in path.name else path.name
