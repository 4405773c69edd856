import numpy as np
import pytest
import torch

import isotach
from isotach.nn.lattice import Lattice
from isotach.nn.som import SOMLayer


def textbook(samples, prototypes, lattice, sigmas):
    for sigma in sigmas:
        winners = ((samples[:, None] - prototypes) ** 2).sum(-1).argmin(1)
        h = np.exp(-lattice.squared_distances.double().numpy()[:, winners] / (2 * sigma**2))
        prototypes = h @ samples / h.sum(1, keepdims=True)
    return prototypes


@pytest.mark.parametrize("topology", ["rectangular", "hexagonal"])
@pytest.mark.parametrize("toroidal", [False, True])
def test_training_matches_the_textbook_in_chunks(topology, toroidal, device, monkeypatch):
    monkeypatch.setattr("isotach.maptyping.search.SCORES_AT_ONCE", 500)
    samples = 1e5 + np.random.default_rng(0).normal(size=(120, 5))  # as large as pressures
    som = isotach.SOM(
        4, 5, epochs=6, topology=topology, toroidal=toroidal, start="random", device=device
    )
    first = samples[torch.randperm(120, generator=torch.Generator().manual_seed(0))[:20]]
    expected = textbook(samples, first, som.lattice, som.sigmas)
    np.testing.assert_allclose(som.fit(samples).prototypes - 1e5, expected - 1e5, atol=1e-4)
    distances = np.linalg.norm(samples[:, None] - expected, axis=-1)
    assert som.quantization_error(samples) == pytest.approx(distances.min(1).mean(), rel=1e-4)
    assert (som.predict(samples) == distances.argmin(1)).all()
    nearest, second = torch.tensor(distances).argsort(1)[:, :2].T
    apart = som.lattice.squared_distances[nearest, second] > 2.01
    assert som.topographic_error(samples) == pytest.approx(apart.float().mean().item(), abs=1e-6)


@pytest.mark.parametrize("decay", [0, 1])
def test_the_fast_search_gives_as_good_a_map(decay, monkeypatch):
    samples = np.random.default_rng(0).normal(size=(1500, 300)) / np.arange(1, 301) ** decay
    fast = isotach.SOM(14, 14).fit(samples)
    monkeypatch.setattr("isotach.maptyping.som.SMALLEST_ROUGH_FIT", np.inf)
    exact = isotach.SOM(14, 14).fit(samples)
    assert not np.array_equal(fast.prototypes, exact.prototypes)
    assert fast.quantization_error(samples) < 1.005 * exact.quantization_error(samples)
    assert fast.topographic_error(samples) < exact.topographic_error(samples) + 0.03


def test_a_map_of_a_rectangle_is_ordered_row_by_row():
    samples = np.random.default_rng(0).random((2000, 2)) * [1, 2]
    steps = np.diff(isotach.SOM(4, 8).fit(samples).prototypes.reshape(4, 8, 2)[..., 1])
    assert (steps > 0).all() or (steps < 0).all()


@pytest.mark.parametrize("shape", [(1, 3), (3, 1), (5, 40)])
def test_fewer_samples_than_neurons(shape):
    samples = torch.randn(shape)
    prototypes = isotach.SOM(30, 2, sigma_end=0.1).fit(samples).prototypes
    assert (
        prototypes.shape == (60, shape[1]) and prototypes.abs().max() <= samples.abs().max() + 1e-5
    )


@pytest.mark.parametrize(("topology", "neighbours"), [("rectangular", 8), ("hexagonal", 6)])
def test_every_neuron_of_a_torus_has_all_its_neighbours(topology, neighbours):
    assert (Lattice(4, 5, topology, toroidal=True).adjacent.sum(1) == neighbours).all()
    assert Lattice(4, 5, topology).adjacent[0].sum() < 4


@pytest.mark.parametrize("maps", [None, 2])
def test_the_layer_passes_gradcheck(maps):
    layer = SOMLayer(Lattice(2, 3), 4, maps=maps).double()
    x = torch.randn(5, 2, 4, dtype=torch.float64, requires_grad=True)
    # gradcheck nudges its inputs in place, so passing the parameter checks it too.
    assert torch.autograd.gradcheck(
        lambda x, _: (layer(x), layer.loss(x, 1.0)), (x, layer.prototypes)
    )


def test_the_neighbourhood_loss_orders_a_shuffled_chain():
    layer, x = SOMLayer(Lattice(1, 8), 1, temperature=0.01), torch.rand(300, 1)
    torch.nn.init.uniform_(layer.prototypes)
    optimizer = torch.optim.Adam(layer.parameters(), 0.03)
    for sigma in np.geomspace(4, 0.5, 300):
        optimizer.zero_grad()
        layer.loss(x, sigma).backward()
        optimizer.step()
    assert layer.prototypes[:, 0].diff().sign().sum().abs() == 7
