"""Whole commands in a new process, on simulated data, beside the imports that most begin with.

python benchmarks/commands.py

A sweep's cost is the time of its jobs beyond that of the same jobs run one by one in one process.
The 500 runs are copies of one, with other settings.
"""

import contextlib
import io
import shutil
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

from timing import median_time, print_header

from isotach.cli.main import main as isotach
from isotach.data.simulated.atmosphere import cached_atmosphere
from isotach.data.simulated.storms import cached_storms

TINY = "train trainer.max_steps=2 data.variables=[msl] max_lead_hours=6"
JOBS = 6
MISTAKES = {"a mistyped setting": "data.pth=f.nc", "a mistyped path": "data.path=missing.nc"}


def row(title, command, succeeds=True):
    def run():
        done = subprocess.run([sys.executable, *command], capture_output=True, text=True)
        if (done.returncode == 0) != succeeds:
            sys.exit(f"{title} ended with code {done.returncode}.\n{done.stderr}")

    print(f"| {title} | {median_time(1, run)[0]:.2f} s |", flush=True)


def in_process(*commands):
    with contextlib.redirect_stdout(io.StringIO()), contextlib.redirect_stderr(io.StringIO()):
        return median_time(1, lambda: [isotach(command.split()) for command in commands])[0]


def main(folder):
    year, storms = cached_atmosphere(1461), cached_storms()
    in_process(
        f"train experiment=maptyping trainer.max_steps=50 baselines=[] out={folder}/m",
        f"train experiment=retrieval trainer.max_steps=20 cases=2 perceptual=false out={folder}/r",
    )
    print_header("command", "time")
    row("importing torch alone", ["-c", "import torch"])
    row("importing torch and Lightning alone", ["-c", "import lightning"])
    for title, mistake in MISTAKES.items():
        row(title, ["-m", "isotach", "train", mistake], succeeds=False)
    commands = {
        "`--help`": "--help",
        "`train --help`": "train --help",
        "`train`, 400 steps and scoring": f"train trainer.max_epochs=2 out={folder}/f",
        "`evaluate`, forecasts to 120 h": f"evaluate ckpt={folder}/f out={folder}/e",
        "`evaluate`, 72 cycles, 2 baselines": f"evaluate experiment=assimilate ckpt={folder}/f "
        f"observations.fraction=0.05 out={folder}/a",
        "`predict`, a forecast": f"predict ckpt={folder}/f input={year} out={folder}/p",
        "`predict`, the site to 54 h": f"predict ckpt={folder}/m input={year} out={folder}/w",
        "`predict`, 1,800 images × 2 members": f"predict ckpt={folder}/r input={storms} members=2 "
        f"out={folder}/i",
        "`demo`": f"demo out={folder}/d",
    }
    for title, command in commands.items():
        row(title, ["-m", "isotach", *command.split()])
    config = (folder / "f/config.yaml").read_text()
    for k in range(500):
        copy = shutil.copytree(
            folder / "f", folder / f"many/{k}", ignore=shutil.ignore_patterns("*.ckpt", "*.html")
        )
        (copy / "config.yaml").write_text(
            config.replace("dropout: 0.1", f"dropout: {k // 5 / 200}")
        )
    row("`compare`, 500 runs", ["-m", "isotach", "compare", folder / "many", f"out={folder}/c"])
    in_process(f"{TINY} out={folder}/warm")
    alone = in_process(*(f"{TINY} seed={k} out={folder}/alone{k}" for k in range(JOBS)))
    swept = in_process(f"{TINY} -m seed=range({JOBS}) out={folder}/sweep")
    print(f"| a sweep's cost for each job, with its final table | {(swept - alone) / JOBS:.2f} s |")


if __name__ == "__main__":
    with TemporaryDirectory() as folder:
        main(Path(folder))
