"""A GraphLAM from the layers of neural-lam, on a spherical mesh."""

import numpy as np
import torch
from neural_lam.gnn_layers import InteractionNet
from neural_lam.utils import make_mlp
from scipy.spatial import ConvexHull, KDTree
from torch import nn


def multimesh(refinements):
    """The nodes of a refined icosahedron, and the edges of every refinement, as in GraphCast."""
    golden = (1 + 5**0.5) / 2
    corners = [np.roll([0, a, b], k) for a in (-1, 1) for b in (-golden, golden) for k in range(3)]
    nodes, edges = np.array(corners) / np.hypot(1, golden), []
    for level in range(refinements + 1):
        sides = ConvexHull(nodes).simplices[:, [[0, 1], [1, 2], [2, 0]]].reshape(-1, 2)
        sides = np.unique(np.sort(sides), axis=0)
        edges += [sides, sides[:, ::-1]]
        if level < refinements:
            middles = nodes[sides].sum(1)
            nodes = np.vstack([nodes, middles / np.linalg.norm(middles, axis=1, keepdims=True)])
    return nodes, np.vstack(edges).T


class Messages(nn.Module):
    """Layers of neural-lam's interaction network over one set of edges."""

    def __init__(self, edges, senders, receivers, width, layers=1):
        super().__init__()
        here, offset = receivers[edges[1]], senders[edges[0]] - receivers[edges[1]]
        east = np.cross([1e-6, 0, 1], here)
        east /= np.linalg.norm(east, axis=1, keepdims=True)
        local = [(offset * axis).sum(1) for axis in (east, np.cross(here, east))]
        features = np.stack([*local, np.linalg.norm(offset, axis=1)], 1)
        self.register_buffer("features", torch.tensor(features / features[:, 2].mean()).float())
        self.embed = make_mlp([3, width, width])
        self.layers = nn.ModuleList(
            InteractionNet(torch.tensor(edges), width, update_edges=k + 1 < layers)
            for k in range(layers)
        )

    def forward(self, receivers, senders=None):
        edges = self.embed(self.features).expand(len(receivers), -1, -1)
        for layer in self.layers:
            result = layer(receivers if senders is None else senders, receivers, edges)
            receivers, edges = result if layer.update_edges else (result, None)
        return receivers


class GraphLAM(nn.Module):
    """neural-lam's GraphLAM: encode, process and decode. Its own graphs are planar, so this one
    has a multimesh on the sphere."""

    def __init__(self, inputs, outputs, shape, width=32, layers=4, refinements=3):
        super().__init__()
        lat, lon = np.meshgrid(
            np.pi * ((np.arange(shape[0]) + 0.5) / shape[0] - 0.5),
            2 * np.pi * np.arange(shape[1]) / shape[1],
            indexing="ij",
        )
        grid = np.stack([np.cos(lat) * np.cos(lon), np.cos(lat) * np.sin(lon), np.sin(lat)], -1)
        grid, (mesh, within) = grid.reshape(-1, 3), multimesh(refinements)
        near = KDTree(mesh).query(grid, 3)[1]
        to_grid = np.stack([near.ravel(), np.arange(len(grid)).repeat(3)])
        to_mesh = np.stack([np.arange(len(grid)).repeat(2), near[:, :2].ravel()])
        self.register_buffer("mesh", torch.tensor(mesh).float())
        self.embed_grid, self.embed_mesh, self.keep = (
            make_mlp([size, width, width]) for size in (inputs, 3, width)
        )
        self.encode = Messages(to_mesh, grid, mesh, width)
        self.process = Messages(within, mesh, mesh, width, layers)
        self.decode = Messages(to_grid, mesh, grid, width)
        self.head = make_mlp([width, width, outputs], layer_norm=False)
        nn.init.zeros_(self.head[-1].weight)

    def forward(self, x):
        grid = self.embed_grid(x.flatten(2).mT)
        mesh = self.encode(self.embed_mesh(self.mesh).expand(len(x), -1, -1), grid)
        grid = self.decode(grid + self.keep(grid), self.process(mesh))
        return self.head(grid).mT.unflatten(2, x.shape[2:])
