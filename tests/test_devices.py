"""Every default job, with its baselines, on a GPU or under its rules. Map typing is elsewhere."""

from contextlib import nullcontext

import pytest
import torch
from pretend_gpu import pretend_gpu
from samples import run, small_storms, waves

FORECAST = "train data.path=f.nc model.widths=[4,4] trainer.max_steps=4 max_lead_hours=12 out=m"
STATE = "data.box=[-60,60,0,200] data.boundary_cells=1 data.forcing=[sun] data.diagnostic=[rain]"
FILTER = "evaluate experiment=assimilate data.path=f.nc ckpt=m cycles=3 spin_up=1 filter.members=4"
FILTER += " max_lead_hours=12"
VARIATIONAL = FILTER.replace("filter.members=4", "filter=4dvar filter.iterations=1 baselines=[]")
LEARNING = FILTER.replace("evaluate experiment=assimilate", "train experiment=learn_filter")
LEARNING += " trainer.max_steps=1 learning.spin_up=1 learning.cycles=1 filter.static_share=0"
SMALL = "model.widths=[4,4] model.denoiser_widths=[4] model.members=2 model.steps=2 cases=4"
SMALL += " trainer.max_steps=8 perceptual=false out=m"
JOBS = {
    "forecast and filters": [
        FORECAST,
        "predict ckpt=m input=f.nc lead_hours=12 out=p",
        f"{FILTER} filter.widest=0.1 out=a",
        f"{FILTER} filter=letkf baselines=[] continue_from=a out=b",
        f"{FILTER} filter.lag=1 observations.positions=[[40,9],[50,9]] baselines=[] out=c",
        f"{VARIATIONAL} out=d",
        f"{LEARNING} out=e",
    ],
    "a whole state, and reports": [
        f"{FORECAST} {STATE}",
        "predict ckpt=m input=f.nc start=2020-01-18 lead_hours=12 out=p",
        f"{FILTER} observations.path=o.csv observations.withhold=0.3 out=a",
    ],
    "retrieval": [
        f"train experiment=retrieval data.path=s.nc {SMALL}",
        "predict ckpt=m input=s.nc out=p",
    ],
    "gaps": [
        "train experiment=gap_filling data.path=f.nc data.variables=[msl] data.patch=8 "
        f"data.patches=8 {SMALL}"
    ],
    "chain": [
        "evaluate experiment=warnings trainer.max_steps=1 trainer.limit_val_batches=1 cycles=3 "
        "spin_up=1 filter.members=3 filter.residuals=4 lead_hours=6 out=w"
    ],
}


@pytest.mark.parametrize("name", JOBS)
def test_no_device_mismatch(name, tmp_path, monkeypatch, device):
    monkeypatch.chdir(tmp_path)
    fields = waves()
    wave = fields.msl.drop_attrs() - 101_000
    fields.assign(sun=wave, rain=wave.clip(0), sst=wave.where(fields.lon > 30)).to_netcdf("f.nc")
    table = fields.msl[68:, 4:8, 1:12].to_dataframe("value").reset_index()
    table.assign(variable="msl", error=50).to_csv("o.csv")
    small_storms().isel(sample=slice(0, 60, 2)).to_netcdf("s.nc")
    with pretend_gpu() if device == "cpu" else nullcontext() as pretended:
        for command in JOBS[name]:
            before = operations(pretended)
            run(*command.split(), f"trainer.accelerator={device}")
            assert operations(pretended) > before + 50, command


def operations(pretended):
    if pretended:
        return pretended.operations
    return torch.cuda.memory_stats().get("allocation.all.allocated", 0)
