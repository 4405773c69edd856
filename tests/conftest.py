import os
from functools import cache
from pathlib import Path

import pytest
import torch
from samples import SMALL_RETRIEVAL, TINY_MODEL, run, small_storms, waves

from isotach.report.page import Picture, Report

# Pretrained weights come from the user's cache, where `make test` puts them, or not at all.
os.environ["HF_HUB_OFFLINE"] = "1"
os.environ.setdefault("HF_HOME", str(Path.home() / ".cache/huggingface"))


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    shared = tmp_path_factory.getbasetemp()
    shared = shared.parent if "PYTEST_XDIST_WORKER" in os.environ else shared
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_CACHE_HOME", str(shared / "cache"))
        yield


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


@pytest.fixture(scope="session", autouse=True)
def each_figure_drawn_once():
    """Drawing the same figures in every run took a third of the tests' time."""
    add_figure, drawn = Report.add_figure, {}

    def once(report, caption, figure, simulated=False):
        panels = [
            (x.get_title(), x.get_ylabel(), *x.get_legend_handles_labels()[1]) for x in figure.axes
        ]
        if (key := (caption, report.simulated or simulated, *panels)) in drawn:
            report.figures.append(Picture(caption, drawn[key], figure))
        else:
            add_figure(report, caption, figure, simulated)
            drawn[key] = report.figures[-1].content

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Report, "add_figure", once)
        yield


@pytest.fixture(params=["cpu", "cuda"])
def device(request):
    if request.param == "cuda" and not torch.cuda.is_available():
        pytest.skip("needs a GPU")
    return request.param


@pytest.fixture(scope="session")
def real_data():
    if "ISOTACH_TEST_DATA" not in os.environ:
        pytest.skip("ISOTACH_TEST_DATA is not set")
    return Path(os.environ["ISOTACH_TEST_DATA"])


@pytest.fixture(scope="session")
def waves_file(tmp_path_factory):
    path = tmp_path_factory.mktemp("data") / "waves.nc"
    waves().to_netcdf(path)
    return path


@pytest.fixture(scope="session")
def trained(tmp_path_factory, waves_file):
    """The run folder of a small model of `waves_file`. Its test period has 20 times."""
    out = tmp_path_factory.mktemp("runs") / "forecast"
    split = "data.val_from=2020-01-13", "data.test_from=2020-01-16"
    longer = "data.epoch_batches=60"  # after 30, a filter does better on these waves with no model
    run("train", f"data.path={waves_file}", *split, *TINY_MODEL, longer, f"out={out}")
    return out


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
