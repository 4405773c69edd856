"""The SFNO of torch-harmonics, built as `model=network` builds a network."""

import torch
from torch import nn
from torch_harmonics import as_grid
from torch_harmonics.examples.models import SphericalFourierNeuralOperator


class SFNO(nn.Module):
    """The spherical Fourier neural operator of torch-harmonics, at the grid's full resolution."""

    def __init__(self, inputs, outputs, shape, width=32, layers=4):
        super().__init__()
        # Of its grids, this is the nearest to one of cell centres.
        grid = as_grid("legendre-gauss", nlat=shape[0], nlon=shape[1])
        self.operator = SphericalFourierNeuralOperator(
            grid=grid,
            grid_internal=grid,
            in_chans=inputs,
            out_chans=width,
            embed_dim=width,
            num_layers=layers,
            normalization_layer="instance_norm",
        )
        self.head = nn.Conv2d(width + inputs, outputs, 1)
        nn.init.zeros_(self.head.weight)

    def forward(self, x):
        return self.head(torch.cat([self.operator(x), x], 1))
