import numpy as np
import pytest
from samples import run, waves

from isotach.data.datamodule import FieldsDataModule
from isotach.errors import InputError


def with_others():
    fields, random = waves(), np.random.default_rng(0)
    noise = fields.msl.copy(data=random.normal(size=fields.msl.shape))
    return fields.assign(
        rain=(noise - 1).clip(0).assign_attrs(units="mm"),
        vis=(9000 + 900 * noise).clip(0, 9999).assign_attrs(units="m"),
        unknown=noise.drop_attrs(),
    )


@pytest.mark.parametrize("value", [-9999, 1e20, 9.969e36, -32767, np.inf])
@pytest.mark.parametrize("name", ["msl", "rain", "unknown"])
def test_an_undeclared_fill_value_is_named_with_its_time_and_place(name, value):
    fields = with_others()
    fields[name][77, 2, 3] = value
    with pytest.raises(
        InputError, match=f"{name} is .* 2020-01-20T06:00 at latitude -60, longitude 45.*fill value"
    ):
        FieldsDataModule(fields).describe()


def test_a_fill_value_over_half_of_the_map_is_found_too():
    fields = with_others()
    fields["unknown"][..., :14] = -999
    with pytest.raises(InputError, match="unknown is -999"):
        FieldsDataModule(fields).describe()


def test_a_record_storm_a_cloudburst_and_anomalies_pass():
    fields = with_others()
    fields["msl"][5, 4, 4], fields["rain"][5, 4, 4] = 87_000, 1825
    fields["slp"] = (waves().msl - 101_000).assign_attrs(units="Pa")
    record = FieldsDataModule(fields, variables=["msl", "rain", "slp", "vis"]).record
    assert record[np.array([5])][0, :2, 4, 4].tolist() == [87_000, 1825]


@pytest.mark.parametrize(
    ("name", "change", "units"),
    [("msl", lambda x: x / 100, "hPa"), ("air", lambda x: x - 273.15, "degC")],
)
@pytest.mark.parametrize("job", ["train data.path=", "evaluate data.path=", "predict input="])
def test_mislabelled_units_are_refused_in_every_job(job, name, change, units, trained, tmp_path):
    fields = waves()
    fields[name] = fields[name].copy(data=change(fields[name].values))
    fields.to_netcdf(tmp_path / "f.nc")
    command, setting = job.split()
    model = [] if command == "train" else [f"ckpt={trained}"]
    with pytest.raises(SystemExit, match=f"{name}.* is .* units are likely {units}"):
        run(command, f"{setting}{tmp_path}/f.nc", *model, f"out={tmp_path}/run")
    assert not (tmp_path / "run").exists()
