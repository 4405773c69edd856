"""Open one file, of whatever kind its first bytes say it is."""

import hashlib
import shutil
import warnings
import zipfile
import zlib
from pathlib import Path
from tempfile import TemporaryDirectory

import netCDF4
import scipy.io
import xarray as xr
from platformdirs import user_cache_path

from isotach.errors import InputError, require_extra
from isotach.files import unpacking_limit

ZARR_MARKS = (".zgroup", "zarr.json")


def open_file(file: Path) -> list[xr.Dataset]:
    if file.is_dir():
        return [_open_zarr(file)]
    with file.open("rb") as stream:
        head = stream.read(128)
    if not head:
        raise InputError(f"{file} is empty.")
    if head.startswith(b"PK"):
        return [part for member in _unzipped(file) for part in open_file(member)]
    if b"GRIB" in head and not head.startswith((b"CDF", b"\x89HDF")):
        require_extra("cfgrib", "grib", f"Reading {file}")
        from isotach.data.grids.grib import open_grib

        return open_grib(file, _cache_for(file))
    return [_open_netcdf(file, classic=head[:4] in (b"CDF\x01", b"CDF\x02"))]


def _open_netcdf(file: Path, classic: bool) -> xr.Dataset:
    try:
        if classic:  # the netCDF library would read a truncated one as zeros
            with warnings.catch_warnings(action="ignore"):
                scipy.io.netcdf_file(file, mmap=True).close()
    except (ValueError, TypeError, IndexError) as error:
        raise InputError(f"{file} is truncated or damaged.") from error
    try:
        raw = xr.open_dataset(file, engine="netcdf4", decode_cf=False, cache=False)
        for field in raw.data_vars.values():
            if field.dtype.kind == "f" and not {"_FillValue", "missing_value"} & set(field.attrs):
                field.attrs["_FillValue"] = field.dtype.type(netCDF4.default_fillvals["f8"])
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", ".*(multiple fill values|Unable to decode time).*")
            return xr.decode_cf(raw, decode_timedelta=True)
    except (OSError, ValueError) as error:
        cause = "it is truncated or damaged" if "HDF error" in str(error) else error
        raise InputError(f"{file} cannot be read as netCDF: {cause}") from error


def _open_zarr(folder: Path) -> xr.Dataset:
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", ".*(multiple fill values|onsolidated metadata).*")
            return xr.open_dataset(folder, engine="zarr", decode_timedelta=True, cache=False)
    except (OSError, ValueError) as error:
        raise InputError(
            f"{folder} is not a Zarr store. For the files in a folder, give '{folder}/*.nc'."
        ) from error


def _cache_for(file: Path) -> Path:
    """Where what is derived from a file goes, so that nothing is written beside it."""
    key = repr((str(file.resolve()), file.stat().st_size, file.stat().st_mtime_ns))
    folder = user_cache_path("isotach") / "opened"
    folder.mkdir(parents=True, exist_ok=True)
    return folder / hashlib.sha256(key.encode()).hexdigest()[:24]


def _unzipped(file: Path) -> list[Path]:
    folder = _cache_for(file)
    try:
        with zipfile.ZipFile(file) as archive:
            names = [name for name in archive.namelist() if not name.startswith("__MACOSX")]
            if any(name.endswith("data.pkl") for name in names):
                raise InputError(f"{file} cannot be read as netCDF: it is a checkpoint.")
            size = sum(member.file_size for member in archive.infolist())
            limit = min(unpacking_limit(file), shutil.disk_usage(folder.parent).free)
            if not folder.exists():
                if size > limit:
                    raise InputError(
                        f"{file} unpacks to {size / 2**20:,.0f} MB, past the limit of "
                        f"{limit / 2**20:,.0f} MB. If you trust it, unpack it yourself."
                    )
                with TemporaryDirectory(dir=folder.parent) as scratch:
                    archive.extractall(Path(scratch, "whole"), names)
                    shutil.move(Path(scratch, "whole"), folder)
    except (zipfile.BadZipFile, zlib.error, FileNotFoundError, RuntimeError) as error:
        raise InputError(f"{file} is a truncated, damaged or empty ZIP file.") from error
    stores = [mark.parent for name in ZARR_MARKS for mark in folder.rglob(name)]
    if stores:
        return [min(stores, key=lambda store: len(store.parts))]
    members = sorted(path for path in folder.rglob("[!.]*") if path.is_file())
    wanted = [
        path
        for path in members
        if path.suffix.lower() not in (".txt", ".json", ".png", ".pdf", ".md")
    ]
    if not wanted or any(map(zipfile.is_zipfile, wanted)):
        raise InputError(f"{file} must hold netCDF or GRIB files, and no further ZIP file.")
    return wanted
