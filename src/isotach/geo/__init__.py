"""Grids, distances, area weights, interpolation and coastlines."""
