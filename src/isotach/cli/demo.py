"""Each family, the filter and the chain, on simulated data."""

import json
from concurrent.futures import ProcessPoolExecutor
from contextlib import redirect_stderr, redirect_stdout
from datetime import datetime
from io import StringIO
from multiprocessing import get_context
from pathlib import Path

from isotach.cli.job import importing
from isotach.cli.launch import launch
from isotach.errors import InputError
from isotach.files import require_absent, write_text
from isotach.progress import say
from isotach.report.page import TEMPLATES

USAGE = "isotach demo [out=DIR] [seed=N] [cycles=N] [overwrite=true] [trainer.X=Y]"
TITLE = "Isotach demo"
# Each job's folder: its title, its command and its settings.
JOBS = {
    "forecast": (
        "Forecast model",
        "train",
        "trainer.max_epochs=3 data.epoch_batches=100 max_lead_hours=48 members=8 every=3",
    ),
    "assimilate": (
        "Ensemble Kalman filter",
        "evaluate",
        "observations.fraction=0.03 max_lead_hours=12 cycles=40",
    ),
    "retrieval": (
        "Satellite retrieval",
        "train",
        "trainer.max_epochs=3 model.members=8 cases=48 perceptual=false",
    ),
    "maptyping": ("Map typing", "train", "trainer.max_epochs=5 baselines=[gradient_som,analogues]"),
    "warnings": (
        "From observations to warnings",
        "evaluate",
        "cycles=200 every=8 trainer.max_epochs=3",
    ),
}
# Small networks use two cores poorly, so these jobs get their own process and half of the cores.
BESIDE = "maptyping", "warnings"


def demo(settings: list[str]) -> None:
    out = Path("runs") / f"demo-{datetime.now():%Y%m%d-%H%M%S}"
    shared, cycles = [], []
    for setting in settings:
        name, _, value = setting.partition("=")
        if name == "out":
            out = Path(value).expanduser()
        elif name in ("seed", "overwrite", "resume") or name.startswith("trainer"):
            shared.append(setting)
        elif name == "cycles":  # of the filter and of the chain
            cycles = [setting]
        elif name in ("-h", "--help"):
            print(f"{__doc__}\n\n  {USAGE}")
            return
        else:
            raise InputError(
                f"No setting {name!r}. Available: out, seed, cycles, overwrite, resume, trainer.*."
            )
    index = out / "index.html"
    if index.exists() and TITLE.encode() not in index.read_bytes():
        require_absent(out, [index.name])
    needs = {
        "assimilate": [f"ckpt={out / 'forecast'}", *cycles],
        "warnings": [f"typing={out / 'maptyping'}", *cycles],
    }
    commands = {
        job: [command, f"experiment={job}", *own.split(), *needs.get(job, []), *shared]
        for job, (_, command, own) in JOBS.items()
    }
    beside = {job: commands.pop(job) for job in BESIDE}
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        printed = pool.submit(_run_unseen, beside, out)
        try:
            _run(commands, out)
        except BaseException:
            pool.terminate_workers()
            raise
        say("Waiting for map typing and the chain, which run beside the other jobs.")
        print(printed.result(), end="")
    jobs = [_summary(out / job, title) for job, (title, *_) in JOBS.items()]
    write_text(index, TEMPLATES.get_template("demo.html").render(title=TITLE, jobs=jobs))
    print(f"\nAll reports: {out.resolve() / 'index.html'}")


def _summary(folder: Path, title: str) -> dict[str, object]:
    """The sentences and the figure that a job's report opens with."""
    record = json.loads((folder / "provenance.json").read_bytes())
    figures = [f"{folder.name}/{x}" for x in record["files"] if x.startswith("figures/01-")]
    answer = " ".join(record.get("answer", []))
    return {"folder": folder.name, "title": title, "answer": answer, "figures": figures}


def _run(commands: dict[str, list[str]], out: Path) -> None:
    with importing():
        import torch

        from isotach.memory import allotted_cores

    torch.set_num_threads(max(1, min(torch.get_num_threads(), allotted_cores()) // 2))
    for job, (command, *settings) in commands.items():
        launch(command, [*settings, f"out={out / job}"])


def _run_unseen(commands: dict[str, list[str]], out: Path) -> str:
    """What the jobs print, without their progress."""
    with redirect_stdout(StringIO()) as printed, redirect_stderr(StringIO()):
        _run(commands, out)
    return printed.getvalue()
