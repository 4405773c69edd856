"""The typhoon paper's table and a U-Net of diffusers, all with the same time, optimizer and tuning.

python benchmarks/typhoon_table.py pairs.nc runs/table [MINUTES] [CASES]

Every model trains with Muon and averaged weights. Each tries two sizes and two learning rates for
an eighth of the time, and the one with the lowest validation loss gets the whole. The scheduler of
diffusers is chosen by its CRPS in validation. A model that is in the folder is not trained again.
"""

import sys
from functools import partial
from itertools import product
from pathlib import Path

import torch
from peer_diffusion import SCHEDULERS, DiffusersUNet
from processor_time import limited_to
from timing import median_time, print_header

from isotach.data.pairs.datamodule import PairsDataModule
from isotach.retrieval.cnn import CNN, SENet
from isotach.retrieval.distilled import DistilledDiffusion
from isotach.retrieval.losses import pair_crps
from isotach.retrieval.published_diffusion import DDPM, PaperCDDPM
from isotach.retrieval.verification import Verification
from isotach.runs import checkpoint
from isotach.runs.trainer import begin_job, quiet_trainer
from isotach.scores.perceptual import Perception

MEMBERS, RATES = 8, (1e-3, 3e-3)
AS_OURS = {"muon": True, "averaging": True, "dropout": 0.0}
SAMPLED = AS_OURS | {"members": MEMBERS, "steps": 25}
MODELS = {  # its fixed settings, and its two sizes
    DistilledDiffusion: ({"members": MEMBERS}, "widths", ([24, 32, 48, 64], [32, 48, 64, 96])),
    CNN: (AS_OURS, "width", (16, 32)),
    SENet: (AS_OURS, "width", (16, 32)),
    DDPM: (SAMPLED, "width", (4, 8)),
    PaperCDDPM: (SAMPLED, "width", (4, 8)),
    DiffusersUNet: ({"members": MEMBERS}, "width", (8, 16)),
}
PAPERS = "kl", "rmse", "mae", "psnr", "ssim", "mismatch", "fid", "lpips"


def trained(build, data, minutes):
    torch.manual_seed(0)
    model = build(data.summary)
    with quiet_trainer(limited_to(minutes), model.name) as trainer:
        trainer.fit(model, datamodule=data)
        loss = trainer.validate(model, datamodule=data, verbose=False)[0]["val_loss"]
    return loss, model


def tuned(kind, data, minutes, file):
    if not file.exists():
        fixed, size, sizes = MODELS[kind]
        tried = [
            partial(kind, **fixed, **{size: x}, learning_rate=rate)
            for x, rate in product(sizes, RATES)
        ]
        best = min(tried, key=lambda build: trained(build, data, minutes / 8)[0])
        checkpoint.save(trained(best, data, minutes)[1], file)
    return checkpoint.load(file, kind)


def choose_scheduler(model, pairs):
    def crps(name):
        torch.manual_seed(0)
        model.hparams.scheduler = name
        return pair_crps(model(pairs.inputs, 2) - pairs.targets).mean()

    model.hparams.scheduler = min(SCHEDULERS, key=crps)


def milliseconds_a_member(model, pairs):
    repeats = 1 if model.settings.get("steps", 1) > 1 else 5  # a sampler repeats its network itself
    seconds, members = median_time(repeats, lambda: model(pairs.inputs[:1], 32).cpu())
    return 1000 * seconds / members.shape[:2].numel()


def main(path, out, minutes=15, cases=300):
    device, data, out = begin_job({}, seed=0), PairsDataModule(path), Path(out)
    out.mkdir(parents=True, exist_ok=True)
    models = {x.name: tuned(x, data, float(minutes), out / f"{x.name}.ckpt") for x in MODELS}
    validation = models["cddpm"].to(device).on_device(next(data.pairs("val").blocks(96)))
    choose_scheduler(models["diffusers"].to(device), validation)
    verification = Verification(models, data.pairs("test"), int(cases), Perception())
    with quiet_trainer({}, "Scoring") as trainer:
        trainer.test(verification, verbose=False)
    scores = verification.scores()
    scores.drop(columns="resamples").to_csv(out / "scores.csv", index=False)

    scores = scores.query("variable.isna()")
    scores = scores.set_index(["model", "stage", "metric"]).value
    print_header("model", "settings", *PAPERS, "CRPS", "ms a member")
    for name, model in models.items():
        shown = MODELS[type(model)][1], "learning_rate", "scheduler"
        settings = ", ".join(f"{k} {x}" for k, x in model.settings.items() if k in shown)
        cost = f"{milliseconds_a_member(model.to(device), validation):.2g}"
        for stage, own in scores[name].groupby("stage"):
            cells = [own[stage].get(metric) for metric in (*PAPERS, "crps")]
            figures = " | ".join("" if x is None else f"{x:.3g}" for x in cells)
            if stage == "estimate":
                print(f"| `{name}` | {settings} | {figures} | {cost} |")
            else:
                print(f"| one member | | {figures} | |")


if __name__ == "__main__":
    main(*sys.argv[1:])
