"""Readers of gridded files: netCDF, GRIB, Zarr and ZIP."""
