"""Tell what kind a file is by its first bytes, and unpack archives into the cache."""

import hashlib
import shutil
import zipfile
import zlib
from pathlib import Path
from tempfile import TemporaryDirectory

import xarray as xr
from filelock import FileLock
from platformdirs import user_cache_path

from isotach.data.grids.netcdf import open_netcdf, open_zarr
from isotach.data.grids.tiles import Tile
from isotach.errors import InputError, require_extra
from isotach.files import file_checksum, unpacking_limit

ZARR_MARKS = (".zgroup", "zarr.json")
NOT_FIELDS = (".txt", ".json", ".png", ".pdf", ".md", ".idx")


def _head(file: Path) -> bytes:
    if file.is_dir():
        return b""
    with file.open("rb") as stream:
        if not (head := stream.read(128)):
            raise InputError(f"{file} is empty.")
    return head


def members_of(file: Path) -> list[Path]:
    """The files of a ZIP, or else the file itself. A glob may also catch GRIB's inventories."""
    if file.suffix == ".idx":
        return []
    return _unzipped(file) if _head(file).startswith(b"PK") else [file]


def holds_fields(file: Path) -> bool:
    """As against a table."""
    is_binary = _head(file).startswith((b"CDF", b"\x89HDF", b"PK")) and file.suffix != ".xlsx"
    return file.is_dir() or is_binary or is_grib(file)


def is_grib(file: Path) -> bool:
    head = _head(file)
    return b"GRIB" in head and not head.startswith((b"CDF", b"\x89HDF"))


def open_grib(file: Path) -> tuple[list[Tile], dict[str, str]]:
    require_extra("cfgrib", "grib", f"Reading {file}")
    from isotach.data.grids.grib import grib_tiles

    return grib_tiles(file, _cache_for(file))


def open_netcdf_or_zarr(file: Path) -> xr.Dataset:
    if file.is_dir():
        return open_zarr(file)
    return open_netcdf(file, classic=_head(file)[:4] in (b"CDF\x01", b"CDF\x02"))


def _cache_for(file: Path) -> Path:
    """Where what is derived from a file goes, so that nothing is written beside it."""
    key = repr((str(file.resolve()), file.stat().st_size, file.stat().st_mtime_ns))
    folder = user_cache_path("isotach") / "opened"
    folder.mkdir(parents=True, exist_ok=True)
    return folder / hashlib.sha256(key.encode()).hexdigest()[:24]


def _unzipped(file: Path) -> list[Path]:
    folder = _cache_for(file)
    try:
        with zipfile.ZipFile(file) as archive, FileLock(f"{folder}.lock"):
            paths = _unpack(archive, file, folder)
    except (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError) as error:
        raise InputError(f"{file} is a truncated, damaged or empty ZIP file.") from error
    if stores := [path.parent for path in paths if path.name in ZARR_MARKS]:
        return [min(stores, key=lambda store: len(store.parts))]
    wanted = [x for x in paths if x.suffix.lower() not in NOT_FIELDS and x.name[0] != "."]
    if not wanted or any(map(zipfile.is_zipfile, wanted)):
        raise InputError(f"{file} must hold netCDF or GRIB files, and no further ZIP file.")
    return sorted(wanted)


def _unpack(archive: zipfile.ZipFile, file: Path, folder: Path) -> list[Path]:
    """Unpack each member that the cache lacks or holds damaged."""
    members = {
        folder.joinpath(*(x for x in member.filename.split("/") if x != "..")): member
        for member in archive.infolist()
        if not member.is_dir() and not member.filename.startswith("__MACOSX")
    }
    if any(path.name == "data.pkl" for path in members):
        raise InputError(f"{file} cannot be read as netCDF: it is a checkpoint.")
    needed = {path: member for path, member in members.items() if not _is_whole(path, member)}
    size = sum(member.file_size for member in needed.values())
    if size > (limit := min(unpacking_limit(file), shutil.disk_usage(folder.parent).free)):
        raise InputError(
            f"{file} unpacks to {size / 2**20:,.0f} MB, past the limit of "
            f"{limit / 2**20:,.0f} MB. If you trust it, unpack it yourself."
        )
    with TemporaryDirectory(dir=folder.parent) as scratch:
        for path, member in needed.items():
            if not path.resolve().is_relative_to(folder.resolve()):
                raise InputError(f"{file} holds a file with the unsafe name {member.filename}.")
            path.parent.mkdir(parents=True, exist_ok=True)
            Path(archive.extract(member, scratch)).replace(path)
    return list(members)


def _is_whole(path: Path, member: zipfile.ZipInfo) -> bool:
    if not path.is_file() or path.stat().st_size != member.file_size:
        return False
    return file_checksum(path) == member.CRC
