"""Read CSV and Parquet tables as people and spreadsheets save them."""

import csv
import io
import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any, NoReturn

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet

from isotach.errors import InputError, listing
from isotach.files import unpacking_limit

PLACE_COLUMNS = {"lat": ("latitude",), "lon": ("longitude", "long", "lng")}
SEPARATORS = ",;\t|"
MISSING = ("", "mq", "m", "na", "n/a", "#n/a", "nan", "null", "none", "-")
YES_NO = {"1": 1, "1.0": 1, "true": 1, "yes": 1, "0": 0, "0.0": 0, "false": 0, "no": 0}
TITLE_FACTS = {"station", "name", "lat", "lon"}
LINES_TO_SEARCH = 50  # for the header, below any title


@dataclass(frozen=True)
class Table:
    """Columns are parsed on request, so that a bad value is named with its column."""

    file: Path
    columns: pd.DataFrame

    def __contains__(self, name: str) -> bool:
        return name in self.columns

    def require(self, *names: str) -> None:
        for name in names:
            if name not in self:
                raise InputError(f"{self.file} has no column {name}, only {listing(self.columns)}.")

    def text(self, name: str) -> pd.Series:
        return self.columns[name].astype("string").str.strip().replace("", None)

    def numbers(self, name: str, symbols: Mapping[str, float] | None = None) -> np.ndarray:
        """Floats, with NaN for what is missing, or everywhere if there is no such column."""
        if name not in self:
            return np.full(len(self.columns), np.nan)
        if pd.api.types.is_numeric_dtype(self.columns[name]):
            return self.columns[name].to_numpy(float, na_value=np.nan)
        codes, words = self._distinct(name)
        self._refuse_thousands(name, words)
        plain = words.str.replace(",", ".").str.replace("−", "-")
        plain = plain.str.lower().replace({k: str(x) for k, x in (symbols or {}).items()})
        values = pd.to_numeric(plain, errors="coerce").to_numpy(float, na_value=np.nan)
        return self._checked(name, words, values, "a number")[codes]

    def flags(self, name: str) -> np.ndarray:
        """1, 0 or NaN."""
        if name not in self:
            return self.numbers(name)
        codes, words = self._distinct(name)
        values = words.str.lower().map(YES_NO).to_numpy(float, na_value=np.nan)
        return self._checked(name, words, values, "1, 0, true or false")[codes]

    def times(self, name: str, utc_offset: float = 0) -> tuple[pd.DatetimeIndex, bool]:
        """The times in UTC, and whether they are dates alone. A stated zone beats the offset."""
        codes, words = self._distinct(name)
        words = words.str.removesuffix(".0")
        for pattern in (r"\d{14}", r"\d{12}", r"\d{10}", r"\d{8}"):
            if words.str.fullmatch(pattern).all():
                times = _parse(words.str.ljust(14, "0"), "%Y%m%d%H%M%S")
                break
        else:
            times = self._spelled_times(name, words)
        if times.hasnans:
            self._refuse(name, words[times.isna()].iloc[0], "a date such as 2020-01-31 12:00")
        zoned = words.str.contains(r":\d\d(?:\.\d+)? ?(?:Z|UTC|[+-]\d\d:?(?:\d\d)?)$").to_numpy(
            bool
        )
        dates_alone = bool((times == times.normalize()).all()) and not zoned.any()
        times -= pd.to_timedelta(np.where(zoned, 0, utc_offset), unit="h")
        return times.as_unit("ns")[codes], dates_alone

    def _spelled_times(self, name: str, words: pd.Series) -> pd.DatetimeIndex:
        parts = words.str.extract(r"^(\d\d?)[/.-](\d\d?)[/.-](\d\d+)\b").dropna().astype(int)
        if parts.empty:
            iso = _parse(words.where(words.str.match(r"\d{4}\D\d\d?\D\d")), "ISO8601")
            if not iso.hasnans:
                return iso
            return _parse(
                words.where(words.str.contains(r"\d{4}.*[:a-zA-Z]|[a-zA-Z].*\d{4}")), "mixed"
            )
        day_first, month_first = (parts[0] > 12).any(), (parts[1] > 12).any()
        if day_first == month_first or (parts[2] < 100).any() or len(parts) < len(words):
            raise InputError(
                f"{self.file}: the day, month and year of {words[parts.index[0]]!r} in column "
                f"{name} are ambiguous. Save dates as 2020-01-31."
            )
        return _parse(words, "mixed", dayfirst=bool(day_first))

    def _distinct(self, name: str) -> tuple[np.ndarray, pd.Series]:
        """Long columns repeat a few values, so each is parsed once."""
        codes, words = pd.factorize(self.columns[name], use_na_sentinel=False)
        return codes, pd.Series(words).astype("string").fillna("").str.strip()

    def _refuse_thousands(self, name: str, words: pd.Series) -> None:
        commas = words[words.str.contains(",")]
        if len(commas) and commas.str.fullmatch(r"-?[1-9]\d{0,2},\d{3}").all():
            self._refuse(name, commas.iloc[0], "clear: its comma may mark decimals or thousands")
        points = words[words.str.contains(".", regex=False)]
        if len(points) and points.str.fullmatch(r"-?[1-9]\d{0,2}\.\d{3}").all():
            cells = self.columns.head(1000).astype("string").stack()
            if cells.str.fullmatch(r"-?\d+,\d+").any():
                self._refuse(name, points.iloc[0], "clear in a file with decimal commas")
        if len(commas) and len(points):
            self._refuse(name, commas.iloc[0], f"written like {points.iloc[0]!r}")

    def _checked(self, name: str, words: pd.Series, values: np.ndarray, kind: str) -> np.ndarray:
        bad = np.isnan(values) & ~words.str.lower().isin(MISSING).to_numpy()
        if bad.any():
            self._refuse(name, words[bad].iloc[0], kind)
        return values

    def _refuse(self, name: str, word: str, kind: str) -> NoReturn:
        raise InputError(f"{self.file}: {word!r} in column {name} is not {kind}.")


def read_table(file: Path, names: Mapping[str, Collection[str]]) -> Table:
    """The columns that `names` knows, under its keys; its values are their other spellings."""
    known = {other: name for name, others in names.items() for other in (name, *others)}
    try:
        is_parquet = file.suffix.lower() in (".parquet", ".pq")
        columns = pd.read_parquet(file) if is_parquet else _read_csv(file, known)
    except UnicodeDecodeError:
        raise InputError(f"{file} is not UTF-8 text. Save it as CSV UTF-8.") from None
    except (OSError, pa.ArrowException, csv.Error) as error:
        raise InputError(f"{file} cannot be read: {str(error).splitlines()[0]}") from error
    if any(name is not None for name in columns.index.names):
        columns = columns.reset_index()
    spelled = {plain_name(str(column)): column for column in columns}
    chosen: dict[str, str] = {}
    for other, name in known.items():
        if other in spelled:
            chosen.setdefault(name, spelled[other])
    columns = pd.DataFrame({name: columns[column] for name, column in chosen.items()})
    return Table(file, columns.dropna(how="all").reset_index(drop=True))


def column_names(file: Path) -> set[str]:
    """The words at the top of a file, by which one layout is told from another."""
    try:
        if file.suffix.lower() in (".parquet", ".pq"):
            cells = pyarrow.parquet.read_schema(file).names
        else:
            with pa.input_stream(file) as stream:
                top = stream.read(8000).decode("utf-8-sig", "replace")
            cells = re.split(f"[{SEPARATORS}\r\n]", top)
    except (OSError, pa.ArrowException):
        return set()  # reading it in earnest will name the cause
    return set(map(plain_name, cells))


def _read_csv(file: Path, known: Mapping[str, str]) -> pd.DataFrame:
    with io.TextIOWrapper(pa.input_stream(file), encoding="utf-8-sig") as stream:
        limit = unpacking_limit(file)
        text = "".join(islice(iter(lambda: stream.read(2**24), ""), limit // 2**24))
        if stream.read(1):
            raise InputError(
                f"{file} unpacks past the limit of {limit / 2**20:,.0f} MB. "
                "If you trust it, unpack it yourself."
            )
    if not text.strip():
        raise InputError(f"{file} is empty.")
    lines = list(islice(io.StringIO(text[:100_000]), LINES_TO_SEARCH))
    candidates = [
        (sum(plain_name(cell) in known for cell in header), -row, separator, header)
        for row, line in enumerate(lines)
        for separator in SEPARATORS
        for header in csv.reader([line], delimiter=separator, skipinitialspace=True)
    ]
    matches, row, separator, header = max(candidates, default=(0, 0, "", []))
    if matches < 2:
        raise InputError(f"{file} has no header row with such columns as: {listing(known, 14)}.")
    wanted = {str(k): cell for k, cell in enumerate(header) if plain_name(cell) in known}
    if len({plain_name(cell) for cell in wanted.values()}) < len(wanted):
        raise InputError(f"{file} has two columns of one name: {listing(wanted.values())}.")
    body = text[sum(map(len, lines[: 1 - row])) :]
    if not body.strip():
        raise InputError(f"{file} has a header and no rows.")
    # ECCC ends a row after its time when nothing was observed.
    short: list[str] = []

    def on_odd_row(row: Any) -> str:
        missing = row.expected_columns - row.actual_columns
        if missing > 0 and re.search(r'\d\d:\d\d"?$', row.text):
            short.append(row.text + separator * missing)
            return "skip"
        return "error" if row.text.strip(f" {SEPARATORS}") else "skip"

    def parse(rows: str) -> pa.Table:
        return pyarrow.csv.read_csv(
            pa.py_buffer(rows.encode()),
            pyarrow.csv.ReadOptions(column_names=[str(k) for k in range(len(header))]),
            pyarrow.csv.ParseOptions(
                delimiter=separator, newlines_in_values='"' in rows, invalid_row_handler=on_odd_row
            ),
            pyarrow.csv.ConvertOptions(
                column_types=dict.fromkeys(wanted, pa.string()),  # ids keep their leading zeros
                include_columns=list(wanted),
                null_values=["", " "],
                strings_can_be_null=True,
            ),
        )

    table = parse(body)
    table = pa.concat_tables([table, parse("\n".join(short) + "\n")]) if short else table
    # Above the header, a row such as "Latitude, 43.67" holds for the whole table.
    titles = [cells for cells in csv.reader(lines[:-row], delimiter=separator) if len(cells) > 1]
    named = {known[plain_name(cell)] for cell in wanted.values()}
    constants = {
        a: b for a, b, *_ in titles if known.get(plain_name(a), "") in TITLE_FACTS - named and b
    }
    return table.to_pandas().rename(columns=wanted).dropna(how="all").assign(**constants)


def plain_name(name: str) -> str:
    return re.sub(r"\W+", "_", name.lower()).strip("_")


def _parse(words: pd.Series, form: str, dayfirst: bool = False) -> pd.DatetimeIndex:
    times = pd.to_datetime(words, format=form, dayfirst=dayfirst, utc=True, errors="coerce")
    return pd.DatetimeIndex(times).tz_localize(None)
