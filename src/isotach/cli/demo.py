"""Each job on simulated data, in about two minutes."""

from datetime import datetime
from pathlib import Path

from isotach.cli.launch import launch
from isotach.data.simulated.atmosphere import cached_atmosphere
from isotach.data.stations.datamodule import SIMULATED_DAYS
from isotach.errors import InputError

WARNINGS_FROM = "2004-12-10"  # in the test period


def demo(settings: list[str]) -> None:
    out = Path("runs") / f"demo-{datetime.now():%Y%m%d-%H%M%S}"
    shared = []
    for setting in settings:
        name, _, value = setting.partition("=")
        if name == "out":
            out = Path(value)
        elif name in ("seed", "overwrite") or name.startswith("trainer."):
            shared.append(setting)
        elif name in ("-h", "--help"):
            print(f"{__doc__}\n\n  isotach demo [out=DIR] [seed=N] [overwrite=true] [trainer.X=Y]")
            return
        else:
            raise InputError(f"No setting {name!r}. Available: out, seed, overwrite, trainer.*.")
    trained, cycled = out / "forecast", out / "assimilate"
    launch("train", ["experiment=forecast", "trainer.max_epochs=4", f"out={trained}", *shared])
    launch(
        "evaluate",
        [
            "experiment=assimilate",
            f"ckpt={trained}",
            "observations.fraction=0.03",
            f"out={cycled}",
            *shared,
        ],
    )
    retrieval = "experiment=retrieval", "trainer.max_epochs=5", "model.members=8", "cases=48"
    launch("train", [*retrieval, "perceptual=false", f"out={out / 'retrieval'}", *shared])
    typed, warned = out / "maptyping", out / "warnings"
    launch("train", ["experiment=maptyping", "trainer.max_epochs=5", f"out={typed}", *shared])
    run = f"input={cached_atmosphere(SIMULATED_DAYS)}", f"start={WARNINGS_FROM}"
    unseeded = [setting for setting in shared if not setting.startswith("seed=")]
    launch("predict", [f"ckpt={typed}", *run, f"out={warned}", *unseeded])
