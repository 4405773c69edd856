from functools import partial

import numpy as np
import pandas as pd
import pytest
import torch
import xarray as xr
from samples import run, score, waves

import isotach
from isotach.assimilation.callback import Assimilation, Cycled
from isotach.assimilation.covariances.inflation import AdaptiveInflation, inflate
from isotach.assimilation.covariances.model_error import ModelError
from isotach.assimilation.diagnostics import Diagnostics
from isotach.assimilation.enkf import enkf_update
from isotach.assimilation.experiment import Experiment
from isotach.assimilation.localization import Localization
from isotach.assimilation.networks import Network
from isotach.data.datamodule import FieldsDataModule
from isotach.errors import DivergenceError, InputError
from isotach.forecast.transition import Persistence
from isotach.geo.geometry import Sphere
from isotach.geo.grid import Grid
from isotach.runs.trainer import quiet_trainer


class Drift(torch.nn.Module):
    """A plain module that knows nothing of Isotach."""

    def __init__(self, growth=1.0):
        super().__init__()
        self.growth, self.calls = growth, []

    def forward(self, state):
        self.calls.append((len(state), state.device.type))
        return self.growth * state.roll(1, -1)


def cycle_drift(model, device="cpu", missing=()):
    fields = waves(100)[["msl"]]
    first = fields.msl.values[0] - 101_000
    fields["msl"][:] = [np.roll(first, step, -1) for step in range(100)]
    data = FieldsDataModule(fields.drop_isel(time=np.array(missing, int)), test_from="2020-01-21")
    sphere = Sphere(data.grid)
    callback = Assimilation(
        500 * torch.randn(40, *data.layout.shape),
        step=data.step,
        diagnostics=Diagnostics(data.layout, data.summary.scaling.std),
        observer=Network(fraction=0.3).observer(sphere, {0: 20.0}, seed=0),
        update=partial(enkf_update, localization=Localization(sphere, 1500)),
    )
    with quiet_trainer({"accelerator": device}, "", callbacks=[callback]) as trainer:
        trainer.test(Cycled(model), data.windows("test", 1).loader(batch_size=1), verbose=False)
    return callback


@pytest.mark.parametrize("missing", [(), (96, 97)])
def test_any_module_is_cycled_in_one_batch_even_across_a_gap(device, missing):
    model = Drift()
    callback = cycle_drift(model, device, missing)
    assert model.calls == [(40, device)] * 20
    assert callback.diagnostics.by_cycle().rmse.iloc[-1] < 60  # from about 500


@pytest.mark.parametrize("growth", [100, float("nan")])
def test_divergence_stops_the_filter(growth):
    with pytest.raises(
        DivergenceError, match="diverged at 2020-01-21T00:00: the background of msl"
    ):
        cycle_drift(Drift(growth))


GRID = Grid(np.linspace(-60, 60, 40), np.arange(0, 360, 6))


def test_networks():
    truth = torch.randn(2, *GRID.shape)

    def two_cycles(**settings):
        observer = Network(**settings).observer(Sphere(GRID), {1: 0.1}, seed=0)
        return observer(truth, 0), observer(truth, 1)

    first, second = two_cycles(fraction=0.25)
    assert len(first.corners[:, 0].unique()) == 600 and not first.corners.equal(second.corners)
    errors = first.values - truth.flatten()[first.corners[:, 0]]
    assert errors.std() == pytest.approx(0.1, rel=0.1)
    first, second = two_cycles(redraw=False)
    assert first.corners.equal(second.corners) and not first.values.equal(second.values)
    assert len(two_cycles(spacing=4)[0]) == 10 * 15
    listed = two_cycles(positions=[[-60, -3]])[0]
    assert listed.observe(truth[None]).item() == pytest.approx(truth[1, 0, [0, -1]].mean())


def test_positions_from_a_spreadsheet(tmp_path):
    (tmp_path / "p.csv").write_text("\ufeffName;Longitude;LAT\r\nA;10.5;-3\r\n;;\r\nB;7;8\r\n")
    sites = Network(positions=tmp_path / "p.csv").sites(GRID, None)
    np.testing.assert_array_equal(sites, [[-3, 8], [10.5, 7]])


def test_an_error_for_each_variable():
    layout = FieldsDataModule(waves()).layout
    for error in ([50, 1], {"air": 1, "msl": 50}):
        assert Network(error=error).errors(layout, []) == {0: 50, 1: 1, 2: 1}
    assert Network(error=2, variables=["air"]).errors(layout, []) == {1: 2, 2: 2}
    for error in ([1, 2, 3], {"msl": 50}):
        with pytest.raises(InputError, match="one for each of: msl, air"):
            Network(error=error).errors(layout, [])


def test_adaptive_inflation_finds_the_missing_spread():
    inflation = AdaptiveInflation(GRID.area_weights(), channels=2)
    observer = Network().observer(Sphere(GRID), {0: 0.5}, seed=0)
    state = None
    for time in range(30):
        ensemble = torch.randn(50, 2, *GRID.shape)
        observations = observer(1.5 * torch.randn(2, *GRID.shape), time)
        state = state and state.after(ensemble, ensemble / torch.tensor([4, 1])[:, None, None])
        state, factor = inflation.estimate(state, ensemble, observations)
    inflated = inflate(ensemble, factor)
    assert inflated[:, 0].std() == pytest.approx(1.5, rel=0.07)
    torch.testing.assert_close(inflated[:, 1], ensemble[:, 1])  # which no analysis narrowed
    torch.testing.assert_close(inflated.mean(0), ensemble.mean(0))


def test_nothing_that_starts_a_filter_sees_the_cycled_period():
    def start(shift):
        fields = waves()
        fields["msl"][68:] += shift
        data = FieldsDataModule(fields)
        model, experiment = Persistence(data.summary), Experiment(data, Network())
        return (
            ModelError.fit(model, data, "test", 30).residuals,
            experiment.climatological_ensemble(model, 100),
            experiment.spun_up_ensemble(model, 3, 1, [1, 1, 1]),
        )

    torch.testing.assert_close(start(0), start(1e4), rtol=0, atol=0)


def test_model_error_adds_its_variance_and_no_bias():
    error = ModelError(3 * torch.randn(50, 1, *GRID.shape))
    noise = error(torch.zeros(20, 2, *GRID.shape), torch.Generator().manual_seed(0))
    assert noise[:, 0].var(0).mean() == pytest.approx(9, rel=0.05)
    assert noise.mean(0).abs().max() < 1e-5 and not noise[:, 1].any()


def test_the_thesis_first_ensemble_is_a_random_walk_under_persistence():
    data = FieldsDataModule(waves(), variables=["air"])
    experiment = Experiment(data, Network())
    ensemble = experiment.spun_up_ensemble(Persistence(data.summary), 20, 180, [0.01, 0.01])
    assert ensemble.var(0).mean() == pytest.approx(180 * 0.01**2, rel=0.05)


def assimilate(trained, waves_file, out, *settings):
    paths = f"ckpt={trained}/model.ckpt", f"data.path={waves_file}", f"out={out}"
    run("evaluate", "experiment=assimilate", *paths, *settings)


def test_a_run_beats_its_baselines_and_its_files_agree(trained, waves_file, tmp_path, device):
    settings = "observations.fraction=0.1", "observations.error={msl:20,air:0.1}"
    assimilate(trained, waves_file, tmp_path, *settings, f"trainer.accelerator={device}")
    keys = {"variable": "msl", "metric": "rmse"}
    own = score(tmp_path, baseline=False, stage="analysis", **keys)
    assert own < score(tmp_path, baseline=False, stage="background", **keys)
    for name in ("no_model", "free_run"):
        assert own < score(tmp_path, model=name, baseline=True, stage="analysis", **keys)

    leads = [score(tmp_path, baseline=False, lead_hours=h, **keys) for h in (6, 24)]
    assert leads[0] == pytest.approx(score(tmp_path, baseline=False, stage="background", **keys))
    assert leads[0] < leads[1] < score(tmp_path, model="no_model", lead_hours=24, **keys)

    analysis, truth = xr.load_dataset(tmp_path / "analysis.nc"), waves().isel(time=slice(60, None))
    assert analysis.time.equals(truth.time) and analysis.air_spread.units == "K"
    areas = xr.DataArray(Grid(truth.lat, truth.lon).cell_areas, dims=("lat", "lon"))
    squares = ((analysis.msl - truth.msl) ** 2)[8:].weighted(areas).mean()
    variance = (analysis.msl_spread**2)[8:].weighted(areas).mean()
    assert own == pytest.approx(float(squares) ** 0.5, rel=1e-3)
    ratio = score(tmp_path, baseline=False, stage="analysis", variable="msl", metric="spread_ratio")
    assert ratio == pytest.approx(float(21 / 20 * variance / squares) ** 0.5, rel=1e-3)
    logged = pd.read_csv(tmp_path / "metrics.csv")["analysis_rmse/msl"].dropna()
    assert own == pytest.approx((logged[8:] ** 2).mean() ** 0.5, rel=1e-4)


def test_the_thesis_recipes_run_together(waves_file, tmp_path):
    settings = "model=thesis", "trainer.max_epochs=2", "data.variables=[msl]"
    run("train", f"data.path={waves_file}", *settings, f"out={tmp_path}/f")
    assimilate(tmp_path / "f", waves_file, tmp_path / "a", "filter=thesis", "filter.members=10")
    assert "The ensemble has collapsed" in (tmp_path / "a/report.html").read_text(encoding="utf-8")
    keys = {"model": "no_model", "metric": "rmse"}
    stages = [score(tmp_path / "a", stage=stage, **keys) for stage in ("analysis", "background")]
    assert stages[0] < stages[1]


def test_a_diverged_run_writes_no_result(trained, waves_file, tmp_path):
    with pytest.raises(SystemExit, match="diverged"):
        assimilate(trained, waves_file, tmp_path, "filter.inflation=1000")
    assert not (tmp_path / "scores.csv").exists() and not (tmp_path / "analysis.nc").exists()


def test_the_main_job_on_era5(real_data, tmp_path):
    path = real_data / "grids/era5_global.nc"
    split = "data.val_from=2026-02-06T12", "data.test_from=2026-02-14", "data.variables=[msl]"
    short = "trainer.max_epochs=2", "model.widths=[16,32,32]", "max_lead_hours=6", "members=4"
    run("train", f"data.path={path}", *split, *short, f"out={tmp_path}/f")
    assert score(tmp_path / "f", model="persistence", metric="rmse") == pytest.approx(266, abs=1)
    assert score(tmp_path / "f", model="unet", metric="rmse") < 149
    brief = "cycles=14", "baselines=[]", "max_lead_hours=0"
    assimilate(tmp_path / "f", path, tmp_path / "a", "observations.error=1", *brief)
    keys = {"baseline": False, "stage": "analysis"}
    assert score(tmp_path / "a", metric="rmse", **keys) < 90
    assert 0.8 < score(tmp_path / "a", metric="spread_ratio", **keys) < 1.2
    assert isotach.open_fields(tmp_path / "a/analysis.nc").time[0] == np.datetime64("2026-02-14")
