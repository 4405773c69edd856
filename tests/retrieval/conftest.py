from functools import cache

import pytest
from samples import SMALL_RETRIEVAL, run, small_storms


@pytest.fixture(scope="session")
def storms_file(tmp_path_factory):
    path = tmp_path_factory.mktemp("storms") / "storms.nc"
    small_storms().to_netcdf(path)
    return path


@pytest.fixture(scope="session")
def storm_runs(tmp_path_factory, storms_file):
    @cache
    def trained(model):
        out = tmp_path_factory.mktemp("runs") / model
        settings = f"data.path={storms_file}", "perceptual=false", "data.epoch_batches=40"
        run("train", "experiment=retrieval", *settings, *SMALL_RETRIEVAL[model], f"out={out}")
        return out

    return trained
