"""The thesis's search with and without pruning, on the simulated atmosphere's pressure.

python benchmarks/pruning.py

Each search has 14 trials of up to 100 epochs, as in the thesis, on a 24×32 cut of 60 days.
"""

import contextlib
import io
from pathlib import Path
from tempfile import TemporaryDirectory

import optuna
from timing import median_time, print_header

import isotach.workflows.forecast as _  # noqa: F401  (so that the first search does not pay for it)
from isotach.cli.main import main as isotach
from isotach.data.simulated.atmosphere import cached_atmosphere

SEARCH = "train model=thesis search=thesis search.trials=14"


def main(folder):
    data = f"data.path={cached_atmosphere(60)} data.variables=[msl] data.box=[0,90,0,175]"
    print_header("pruning", "time", "trials pruned", "best validation RMSE (Pa)")
    for prune in ("false", "true"):
        command = f"{SEARCH} {data} search.prune={prune} out={folder}/{prune}"
        with contextlib.redirect_stdout(io.StringIO()):
            seconds, _ = median_time(1, isotach, command.split())
        study = optuna.load_study(study_name=None, storage=f"sqlite:///{folder}/{prune}/study.db")
        pruned = sum(trial.state.name == "PRUNED" for trial in study.trials)
        print(f"| {prune} | {seconds:.0f} s | {pruned} | {study.best_value:.1f} |", flush=True)


if __name__ == "__main__":
    with TemporaryDirectory() as folder:
        main(Path(folder))
