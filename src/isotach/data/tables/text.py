"""The columns of a table as numbers, flags or text, however people write them."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NoReturn, Self

import numpy as np
import pandas as pd

from isotach.data.tables.sheets import plain_name, read_cells
from isotach.errors import InputError, listing

PLACE_COLUMNS: dict[str, Collection[str]] = {
    "lat": ("latitude",),
    "lon": ("longitude", "long", "lng"),
}
MISSING = ("", "mq", "m", "na", "n/a", "#n/a", "nan", "null", "none", "-", "#div/0!", "#value!")
YES_NO = {"1": 1, "1.0": 1, "true": 1, "yes": 1, "0": 0, "0.0": 0, "false": 0, "no": 0}


@dataclass(frozen=True)
class Table:
    """Columns are parsed on request, so that a bad value is named with its column."""

    file: Path
    columns: pd.DataFrame
    lines: np.ndarray

    def __contains__(self, name: str) -> bool:
        return name in self.columns

    def require(self, *names: str) -> None:
        for name in names:
            if name not in self:
                raise InputError(f"{self.file} has no column {name}, only {listing(self.columns)}.")

    def with_column(self, name: str, values: pd.Series) -> Self:
        return replace(self, columns=self.columns.assign(**{name: values}))

    def text(self, name: str) -> pd.Series:
        codes, words = self.distinct(name)
        return words.replace("", None).take(codes).reset_index(drop=True)

    def numbers(self, name: str, symbols: Mapping[str, float] | None = None) -> np.ndarray:
        """Floats, with NaN for what is missing, or everywhere if there is no such column."""
        if name not in self:
            return np.full(len(self.columns), np.nan)
        if pd.api.types.is_numeric_dtype(self.columns[name]):
            return self.columns[name].to_numpy(float, na_value=np.nan)
        codes, words = self.distinct(name)
        plain = _ungrouped(words.str.replace("−", "-"))
        self._refuse_thousands(name, plain)
        plain = plain.str.replace(",", ".")
        plain = plain.str.lower().replace({k: str(x) for k, x in (symbols or {}).items()})
        values = pd.to_numeric(plain, errors="coerce").to_numpy(float, na_value=np.nan)
        return self._checked(name, words, values, "a number")[codes]

    def flags(self, name: str) -> np.ndarray:
        """1, 0 or NaN."""
        if name not in self:
            return self.numbers(name)
        codes, words = self.distinct(name)
        values = words.str.lower().map(YES_NO).to_numpy(float, na_value=np.nan)
        return self._checked(name, words, values, "1, 0, true or false")[codes]

    def distinct(self, name: str) -> tuple[np.ndarray, pd.Series]:
        """Long columns repeat a few values, so each is parsed once."""
        codes, words = pd.factorize(self.columns[name], use_na_sentinel=False)
        return codes, pd.Series(words).astype("string").fillna("").str.normalize("NFKC").str.strip()

    def _refuse_thousands(self, name: str, words: pd.Series) -> None:
        commas = words[words.str.contains(",")]
        if len(commas) and commas.str.fullmatch(r"-?[1-9]\d{0,2},\d{3}").all():
            self.refuse(name, commas.iloc[0], "clear: its comma may mark decimals or thousands")
        points = words[words.str.contains(".", regex=False)]
        if len(points) and points.str.fullmatch(r"-?[1-9]\d{0,2}\.\d{3}").all():
            cells = self.columns.head(1000).astype("string").stack()
            if cells.str.fullmatch(r"-?\d+,\d+").any():
                self.refuse(name, points.iloc[0], "clear in a file with decimal commas")
        if len(commas) and len(points):
            self.refuse(name, commas.iloc[0], f"written like {points.iloc[0]!r}")

    def _checked(self, name: str, words: pd.Series, values: np.ndarray, kind: str) -> np.ndarray:
        bad = np.isnan(values) & ~words.str.lower().isin(MISSING).to_numpy()
        if bad.any():
            self.refuse(name, words[bad].iloc[0], kind)
        return values

    def refuse(self, name: str, word: str, kind: str) -> NoReturn:
        found = self.text(name).fillna("").str.upper().to_numpy() == word.upper()
        where = f"{self.file}, line {self.lines[found.argmax()]}" if found.any() else self.file
        problem = f"{word!r} in column {name} is not {kind}" if word else f"column {name} is empty"
        raise InputError(f"{where}: {problem}.")


def _ungrouped(words: pd.Series) -> pd.Series:
    """Without the marks between thousands, where 1 013, 1,013.2 or 1.013,2 shows what they are."""
    words = words.str.replace(r"(?<=\d)[ '’](?=\d{3}(?!\d))", "", regex=True)
    for mark, decimal in (",.", ".,"):
        if words.str.fullmatch(rf"-?\d{{1,3}}([{mark}]\d{{3}})+[{decimal}]\d+").any():
            return words.str.replace(rf"(?<=\d)[{mark}](?=\d{{3}}(?!\d))", "", regex=True)
    return words


def read_table(
    file: Path, names: Mapping[str, Collection[str]], headless: Sequence[str] = ()
) -> Table:
    """The columns that `names` knows, under its keys; its values are their other spellings."""
    known = {other: name for name, others in names.items() for other in (name, *others)}
    cells = read_cells(file, known, headless)
    spelled = {plain_name(str(column)): column for column in cells}
    chosen: dict[str, str] = {}
    for other, name in known.items():
        if other in spelled:
            chosen.setdefault(name, spelled[other])
    columns = pd.DataFrame({name: cells[column] for name, column in chosen.items()})
    columns = columns.dropna(how="all")
    return Table(file, columns.reset_index(drop=True), columns.index.to_numpy())
