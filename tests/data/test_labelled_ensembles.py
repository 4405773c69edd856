"""`analyse` takes an ensemble in any form that `open_fields` takes, and gives that form back."""

import pandas as pd
import pytest
import xarray as xr
from samples import waves

import isotach

ENSEMBLE = waves(6)[["msl"]].rename(time="member").assign_coords(member=range(6))
OBSERVED = pd.DataFrame(
    {"lat": [30], "lon": [45], "variable": "msl", "value": 101_500, "error": 50}
)
FORMS = {
    "an array": lambda d: d.msl,
    "ECMWF's names": lambda d: d.rename(lat="latitude", lon="longitude", member="number"),
    "one time, north first": lambda d: d.expand_dims(time=[0], axis=1).sortby(
        "lat", ascending=False
    ),
}


@pytest.mark.parametrize("form", FORMS)
def test_any_form(form):
    expected = isotach.analyse(ENSEMBLE, OBSERVED)
    assert not expected.equals(ENSEMBLE)
    found = isotach.analyse(FORMS[form](ENSEMBLE), OBSERVED)
    xr.testing.assert_identical(found, FORMS[form](expected))


def test_a_file_and_an_array_with_no_name(tmp_path):
    expected = isotach.analyse(ENSEMBLE, OBSERVED)
    ENSEMBLE.to_netcdf(tmp_path / "f.nc")
    xr.testing.assert_equal(isotach.analyse(tmp_path / "f.nc", OBSERVED), expected)
    xr.testing.assert_equal(isotach.analyse(ENSEMBLE.msl.rename(None), OBSERVED), expected.msl)
