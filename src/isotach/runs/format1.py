"""What is needed to open the checkpoints and run folders of format 1."""

import json
from pathlib import Path

import yaml

from isotach.forecast.format1 import PLAIN_UNET

# Format 1 named a model by its family and name, where format 2 has its class.
MODEL_CLASSES = {
    "forecast/unet": "isotach.forecast.unet.UNetForecaster",
    "forecast/thesis": "isotach.forecast.thesis.ThesisForecaster",
    "maptyping/soft_som": "isotach.maptyping.soft_som.SoftSOMTyping",
    "maptyping/batch_som": "isotach.maptyping.batch_som.BatchSOMTyping",
    "retrieval/cddpm": "isotach.retrieval.whitened.WhitenedResidual",
    "retrieval/cddpm_paper": "isotach.retrieval.published_diffusion.PaperCDDPM",
    "retrieval/ddpm": "isotach.retrieval.published_diffusion.DDPM",
    "retrieval/cnn": "isotach.retrieval.cnn.CNN",
    "retrieval/senet": "isotach.retrieval.cnn.SENet",
    "retrieval/unet": "isotach.retrieval.unet.UNetRegression",
    "retrieval/dressed_unet": "isotach.retrieval.unet.DressedUNet",
}
MOVED_CLASSES = {
    "isotach.workflows.tracking.": "isotach.runs.tracking.",
    "isotach.retrieval.cddpm.CDDPM": MODEL_CLASSES["retrieval/cddpm"],
}

# Format 1 kept no list of a run's files. Each job is known by the first of those that it wrote.
ALWAYS = "config.yaml", "provenance.json", "report.html"
SITE = "warnings.csv", "probabilities.csv", "matches.csv", "site/index.html", "site/domain*/*-*.*"
RESULTS = {
    "metrics.csv": (),
    "model.ckpt": (),
    "scores.csv": ("resamples.npy",),
    "analysis.nc": ("ensemble.ckpt", "cycles.csv"),
    "station_scores.csv": ("probabilities.csv", "types.csv", "flags.csv", "atlas.html"),
    "matches.csv": (*SITE, "forecast.ckpt", "maptyping.ckpt"),
    "forecast.nc": (),
    "estimates.nc": ("observations.csv",),
    "pairs.nc": ("dropped.csv",),
}
BY_WORKFLOW = {
    "prepare": ("pairs.nc",),
    "predict": ("forecast.nc", "estimates.nc", "matches.csv"),
    "train": ("metrics.csv", "model.ckpt", "scores.csv", "station_scores.csv", "analysis.nc"),
    "evaluate": ("metrics.csv", "scores.csv", "station_scores.csv", "analysis.nc", "matches.csv"),
}


def files_of(folder: Path) -> list[str]:
    """What a run of format 1 wrote."""
    config = folder / "config.yaml"
    settings = yaml.safe_load(config.read_text("utf-8")) if config.exists() else {}
    commands = {"train"} if "model" in settings else set(settings.get("workflow", BY_WORKFLOW))
    commands -= {"train"} if settings and "model" not in settings else set()
    firsts = {x for command in commands for x in BY_WORKFLOW[command] if (folder / x).exists()}
    patterns = [*ALWAYS, *firsts, *(name for first in firsts for name in RESULTS[first])]
    files = {file.relative_to(folder).as_posix() for name in patterns for file in folder.glob(name)}
    return sorted(
        files - ({"observations.csv"} if settings and not settings.get("thin") else set())
    )


def with_present_names(config: str) -> str:
    for old, new in MOVED_CLASSES.items():
        config = config.replace(f"_target_: {old}", f"_target_: {new}")
    # Its default forecast model was the plain, deterministic U-Net, and had no setting to say so.
    unet = f"  _target_: {MODEL_CLASSES['forecast/unet']}\n"
    if "  rollout_share:" in config and "  gated:" not in config:
        added = "".join(f"  {name}: {json.dumps(x)}\n" for name, x in PLAIN_UNET.items())
        config = config.replace("  noise: null\n", "").replace(unet, unet + added)
    return config
