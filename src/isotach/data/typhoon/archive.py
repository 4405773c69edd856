"""Find the storms, images and best tracks of a Digital Typhoon archive."""

import re
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from isotach.data.tables.text import PLACE_COLUMNS, read_table
from isotach.errors import InputError
from isotach.paths import Source, find_files

IMAGE_NAME = re.compile(r"(\d{10})-(\d{6})-.+-(\w+)\.h5")  # hour, storm, satellite, channel
CLOCK = ["year", "month", "day", "hour"]
BASINS = ("WP", "AU")


@dataclass(frozen=True)
class Storm:
    name: str
    files: list[Path]

    def frames(self) -> pd.DataFrame:
        """file, time, lat and lon of each image. Without a best track, the place is missing."""
        hours = pd.to_datetime([file.name[:10] for file in self.files], format="%Y%m%d%H")
        frames = pd.DataFrame({"file": self.files, "time": hours.as_unit("ns")})
        return frames.join(self._track(), on="time")

    def _track(self) -> pd.DataFrame:
        root, number = self.files[0].absolute().parent.parent.parent, self.name[-6:]
        columns = dict.fromkeys(CLOCK, ()) | PLACE_COLUMNS
        if (file := root / "metadata" / f"{number}.csv").exists():
            table = read_table(file, columns)
        elif (file := root / "jma" / f"{number}.tsv").exists():  # the release of 2018
            table = read_table(file, columns, headless=[*CLOCK, "grade", *PLACE_COLUMNS])
        else:
            return pd.DataFrame(
                columns=list(PLACE_COLUMNS), index=pd.DatetimeIndex([]), dtype=float
            )
        table.require(*columns)
        track = pd.DataFrame({name: table.numbers(name) for name in columns})
        track.index = pd.to_datetime(track[CLOCK], errors="coerce").dt.as_unit("ns")
        return track.loc[~track.index.duplicated(), list(PLACE_COLUMNS)]


def is_archive(path: object) -> bool:
    """Whether `path` names images or a folder of them, and not gridded fields."""
    if not isinstance(path, str | Path | list | tuple):
        return False
    return next(_images(find_files(path)), None) is not None  # type: ignore[call-overload]


def find_storms(path: Source, channel: str = "1") -> list[Storm]:
    """The storms in an archive of any version, in any of its folders, or in a glob of images."""
    files: dict[str, list[Path]] = defaultdict(list)
    for file in sorted(_images(find_files(path))):
        parts = IMAGE_NAME.fullmatch(file.name)
        if parts and parts[3] == str(channel):
            basin = file.absolute().parent.parent.parent.name  # both number their storms from 1
            files[(basin if basin in BASINS else "") + parts[2]].append(file)
    if not files:
        raise InputError(
            f"{path} holds no Digital Typhoon image of channel {channel}, "
            f"such as image/202224/2022111112-202224-HMW8-{channel}.h5."
        )
    return [Storm(name, own) for name, own in files.items()]


def _images(paths: list[Path]) -> Iterable[Path]:
    for path in paths:
        found = path.rglob("[0-9]*.h5") if path.is_dir() else [path]
        yield from (file for file in found if IMAGE_NAME.fullmatch(file.name))
