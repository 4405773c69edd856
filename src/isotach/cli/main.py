"""The `isotach` command. It imports nothing heavy until it knows what to run."""

import os
import sys
from collections.abc import Sequence

from isotach.errors import exit_with_cause, require_choice

USAGE = """\
Isotach: data-driven weather research.

  isotach demo     [out=DIR]
  isotach train    experiment=forecast   data.path=F.nc 'data.variables=[msl]' out=DIR
  isotach evaluate experiment=forecast   data.path=F.nc ckpt=DIR/model.ckpt
  isotach evaluate experiment=assimilate data.path=F.nc ckpt=DIR/model.ckpt filter.members=20
  isotach train    experiment=maptyping  data.path=F.nc data.observations=O.csv
  isotach train    experiment=retrieval  model=cddpm data.path=PAIRS.nc
  isotach train    experiment=downscaling data.path=FINE.nc data.factor=4
  isotach prepare  archive=DIGITAL_TYPHOON era5='era5/*.nc' out=DIR
  isotach predict  ckpt=DIR/model.ckpt input=NEW.nc
  isotach compare  DIR…
  isotach inspect  FILE…
  isotach fetch    source=ncep2 'variables=[air]' start=2020-01-01 end=2021-12-31

Without data.path, a job runs on simulated data. Add --help to a command to see its settings,
or -m to run it for several values: isotach train -m seed=0,1,2
"""
COMMANDS = ("demo", "train", "evaluate", "predict", "prepare", "compare", "inspect", "fetch")


def main(arguments: Sequence[str] | None = None) -> None:
    command, *settings = (sys.argv[1:] if arguments is None else arguments) or ["--help"]
    if command in ("-h", "--help"):
        print(USAGE, end="")
        return
    # By default torch's threads spin 30 times as long while they wait for each other, which on a
    # busy machine keeps the awaited thread from its core. It is read when torch is imported.
    if "OMP_WAIT_POLICY" not in os.environ:
        os.environ.setdefault("GOMP_SPINCOUNT", "10000")
    # With huge pages, Linux hands a large tensor its memory several times faster.
    os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")
    with exit_with_cause():
        require_choice("command", command, COMMANDS)
        if command == "demo":
            from isotach.cli.demo import demo

            demo(settings)
        elif command == "compare":
            from isotach.cli.compare import compare_command

            compare_command(settings)
        elif command == "inspect":
            from isotach.cli.inspect import inspect_command

            inspect_command(settings)
        else:
            from isotach.cli.launch import launch

            launch(command, settings)
