from pathlib import Path

import numpy as np
import pytest
import torch
import xarray as xr
from samples import run, score, waves

import isotach
from isotach.data.layout import Channel
from isotach.data.translation import translated
from isotach.workflows.predict import forecast

FIXTURES = Path(__file__).parents[1] / "fixtures/format1"


@pytest.mark.parametrize("family", ["forecast", "maptyping", "retrieval"])
def test_a_checkpoint_of_format_1_gives_what_it_gave(family):
    example = torch.load(FIXTURES / "examples.pt", weights_only=True)[family]
    model = isotach.load(FIXTURES / f"{family}.ckpt")
    with torch.no_grad():
        output = (model.expected if family == "retrieval" else model)(*example["inputs"])
    error = (output - example["output"]).nan_to_num().abs()
    assert (error <= example["tolerance"]).all() and output.isnan().equal(example["output"].isnan())


class Trap:
    def __init__(self, file):
        self.file = file

    def __reduce__(self):
        return Path.touch, (self.file,)


def test_loading_runs_nothing_that_the_file_names(trained, tmp_path):
    content = torch.load(trained / "model.ckpt")
    changes = {
        "not an Isotach checkpoint": {"settings": Trap(tmp_path / "sprung")},
        "Name its class": {"model": "subprocess.Popen"},
        "has format 3.*Upgrade": {"format_version": 3},
        "damaged": {"summary": {}},
    }
    for cause, change in changes.items():
        torch.save(content | change, tmp_path / "model.ckpt")
        with pytest.raises(isotach.InputError, match=cause):
            isotach.load(tmp_path)
    assert not (tmp_path / "sprung").exists()


def as_another_provider(fields):
    other = xr.Dataset(
        {
            "slp": (fields.msl / 100).assign_attrs(units="millibars"),
            "t": (fields.air - 273.15).assign_attrs(units="degC"),
        }
    )
    return other.assign_coords(level=("level", 100.0 * other.level.values, {"units": "Pa"}))


def test_a_model_meets_other_names_and_units_and_answers_in_them(tmp_path):
    fields = waves()
    fields.level.attrs["units"] = "hPa"
    fields.to_netcdf(tmp_path / "a.nc")
    as_another_provider(fields).to_netcdf(
        tmp_path / "b.nc", encoding={"slp": {"dtype": "i4", "scale_factor": 1e-5, "_FillValue": -1}}
    )
    settings = (
        "model.widths=[8]",
        "model.bfloat16=false",
        "model.noise=0",
        "trainer.max_steps=20",
        "max_lead_hours=6",
    )
    run("train", f"data.path={tmp_path}/a.nc", *settings, f"out={tmp_path}/a")
    run(
        "evaluate",
        f"data.path={tmp_path}/b.nc",
        f"ckpt={tmp_path}/a",
        "max_lead_hours=6",
        f"out={tmp_path}/b",
    )
    keys = {"model": "unet", "metric": "rmse"}
    assert score(tmp_path / "b", variable="slp", units="millibars", **keys) == pytest.approx(
        score(tmp_path / "a", variable="msl", **keys) / 100, rel=1e-3
    )
    run(
        "predict",
        f"input={tmp_path}/b.nc",
        f"ckpt={tmp_path}/a",
        "lead_hours=12",
        f"out={tmp_path}/p",
    )
    theirs, ours = (
        xr.load_dataset(tmp_path / "p/forecast.nc"),
        forecast(isotach.load(tmp_path / "a"), fields, lead_hours=12),
    )
    xr.testing.assert_allclose(theirs, as_another_provider(ours), atol=2e-3)
    assert "scale_factor" not in theirs.slp.encoding


def test_geopotential_becomes_height_but_an_uncertain_meaning_is_refused():
    fields = waves(2).rename(air="z")
    fields.z.attrs["units"] = "m**2 s**-2"
    height = Channel("hgt", 500, "hgt", {"units": "gpm"})
    np.testing.assert_allclose(translated(fields, [height]).hgt, fields.z / 9.80665)
    surface = fields.msl.assign_attrs(standard_name="surface_air_pressure")
    pressure = Channel("prmsl", None, "prmsl", {"units": "Pa"})
    refused = {
        "could be any of msl, slp": fields.assign(slp=fields.msl),
        "No variable 'prmsl'": fields.drop_vars("msl").assign(sp=surface),
        "the data's is surface pressure": fields.assign(prmsl=surface),
        "no stated units": fields.assign(msl=fields.msl.drop_attrs()),
    }
    for cause, other in refused.items():
        with pytest.raises(isotach.InputError, match=cause):
            translated(other, [pressure])
