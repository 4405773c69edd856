"""Find the table in a CSV, Excel or Parquet file, as people and spreadsheets save them."""

import csv
import io
import re
import zipfile
from collections.abc import Collection, Mapping, Sequence
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet
from bs4 import UnicodeDammit

from isotach.errors import InputError, listing
from isotach.files import unpacking_limit

SEPARATORS = "\t;|,"
ENCODINGS = ["utf-8", "windows-1252"]  # in this order, unless a byte-order mark says another
TITLE_FACTS = {"station", "name", "lat", "lon"}
LINES_TO_SEARCH = 50  # for the header, below any title


class Header(NamedTuple):
    matches: int
    row: int
    separator: str
    cells: list[str]


def plain_name(name: str) -> str:
    return re.sub(r"\W+", "_", name.lower()).strip("_")


def read_cells(file: Path, known: Mapping[str, str], headless: Sequence[str] = ()) -> pd.DataFrame:
    """At least the `known` columns. The index is each row's line in the file.

    Args:
        headless: The first columns' names, for a format that has no header row.
    """
    try:
        if _is_parquet(file):
            cells = pd.read_parquet(file)
            cells = cells.reset_index(drop=not any(cells.index.names))
            return cells.set_axis(cells.index + 1)
        texts = [text for text in _texts(file) if text.strip()]
        if not texts:
            raise InputError(f"{file} is empty.")
        if headless:
            return _rows(file, *_with_header(texts[0], headless), known)
        found = sorted(((_header(text, known), text) for text in texts), reverse=True)
        header, text = found[0]
        if header.matches < 2:
            columns = listing(dict.fromkeys(known.values()), 14)
            raise InputError(f"{file} has no header row with such columns as: {columns}.")
        if len(found) > 1 and found[1][0].matches == header.matches:
            raise InputError(f"{file} has several sheets of data. Save each as a file of its own.")
        return _rows(file, header, text, known)
    except (OSError, pa.ArrowException, csv.Error, zipfile.BadZipFile, KeyError) as error:
        raise InputError(f"{file} cannot be read: {str(error).splitlines()[0]}") from error


def column_names(file: Path) -> set[str]:
    """The words at the top of a file, by which one layout is told from another."""
    try:
        if _is_parquet(file):
            cells = pyarrow.parquet.read_schema(file).names
        else:
            lines = "\n".join(_texts(file, only_top=True)).splitlines()
            undated = [
                line for line in lines if not re.search(r"\d:\d\d|\d{8}|\d[-/]\d+[-/]\d", line)
            ]
            cells = re.split(f"[{SEPARATORS}]", ",".join(undated))
    except OSError, ValueError, pa.ArrowException, zipfile.BadZipFile, KeyError:
        return set()  # reading it in earnest will name the cause
    return set(map(plain_name, cells))


def _is_parquet(file: Path) -> bool:
    return file.suffix.lower() in (".parquet", ".pq")


def _texts(file: Path, only_top: bool = False) -> list[str]:
    """One for a CSV file, and one for each sheet of a workbook."""
    limit = unpacking_limit(file)
    if zipfile.is_zipfile(file):
        with zipfile.ZipFile(file) as archive:
            _require_within(file, sum(member.file_size for member in archive.infolist()), limit)
        rows = LINES_TO_SEARCH if only_top else None
        with file.open("rb") as stream:
            options = {"header": None, "dtype": object, "keep_default_na": False, "nrows": rows}
            sheets = pd.read_excel(stream, None, engine="openpyxl", **options)
        return [x.to_csv(header=False, index=False, lineterminator="\n") for x in sheets.values()]
    with pa.input_stream(file) as stream:
        blocks = iter(lambda: stream.read(2**13 if only_top else 2**24), b"")
        content = b"".join(islice(blocks, 1 if only_top else limit // 2**24 + 1))
    _require_within(file, len(content), limit)
    return [UnicodeDammit(content, user_encodings=ENCODINGS).unicode_markup or ""]


def _require_within(file: Path, size: int, limit: int) -> None:
    if size > limit:
        raise InputError(
            f"{file} unpacks past the limit of {limit / 2**20:,.0f} MB. "
            "If you trust it, unpack it yourself."
        )


def _top_lines(text: str) -> list[str]:
    return list(islice(io.StringIO(text[:100_000], newline=""), LINES_TO_SEARCH))


def _header(text: str, known: Collection[str]) -> Header:
    """The first of the rows that name the most known columns."""
    candidates = [
        Header(sum(plain_name(cell) in known for cell in cells), row, separator, cells)
        for row, line in enumerate(_top_lines(text))
        for separator in SEPARATORS
        for cells in csv.reader([line], delimiter=separator, skipinitialspace=True)
    ]
    return max(candidates, key=lambda header: header.matches)


def _with_header(text: str, names: Sequence[str]) -> tuple[Header, str]:
    lines = _top_lines(text)
    start = next((k for k, line in enumerate(lines) if re.match(r'[\s"]*\d', line)), 0)
    if (separator := next((x for x in SEPARATORS if x in lines[start]), None)) is None:
        separator, text = "\t", "\n".join("\t".join(line.split()) for line in text.splitlines())
    count = max(line.count(separator) for line in _top_lines(text)[start:]) + 1
    return Header(len(names), start - 1, separator, [*names, *["_"] * count][:count]), text


def _rows(file: Path, header: Header, text: str, known: Mapping[str, str]) -> pd.DataFrame:
    wanted = {str(k): cell for k, cell in enumerate(header.cells) if plain_name(cell) in known}
    if len({plain_name(cell) for cell in wanted.values()}) < len(wanted):
        raise InputError(f"{file} has two columns of one name: {listing(wanted.values())}.")
    above = _top_lines(text)[: header.row + 1]
    body = text[sum(map(len, above)) :]
    if not body.strip():
        raise InputError(f"{file} has a header and no rows.")
    cells = _parsed(file, header, body, list(wanted)).rename(columns=wanted).dropna(how="all")
    # Above the header, a row such as "Latitude, 43.67" holds for the whole table.
    titles = [x for x in csv.reader(above[:-1], delimiter=header.separator) if len(x) > 1]
    facts = TITLE_FACTS - {known[plain_name(cell)] for cell in wanted.values()}
    constants = {a: b for a, b, *_ in titles if known.get(plain_name(a)) in facts and b}
    return cells.assign(**constants)


def _parsed(file: Path, header: Header, body: str, wanted: list[str]) -> pd.DataFrame:
    odd: dict[int, Any] = {}  # rows that have more or fewer cells than the header

    def set_apart(row: Any) -> str:
        odd[row.number + header.row + 1] = row
        return "skip"

    names = [str(k) for k in range(len(header.cells))]
    cells = pyarrow.csv.read_csv(
        pa.py_buffer(body.encode()),
        pyarrow.csv.ReadOptions(column_names=names, use_threads=False),  # so that rows are numbered
        pyarrow.csv.ParseOptions(
            delimiter=header.separator,
            newlines_in_values='"' in body,
            ignore_empty_lines=False,
            invalid_row_handler=set_apart,
        ),
        pyarrow.csv.ConvertOptions(
            column_types=dict.fromkeys(wanted, pa.string()),  # ids keep their leading zeros
            include_columns=wanted,
            null_values=["", " "],
            strings_can_be_null=True,
        ),
    ).to_pandas()
    lines = header.row + 2 + np.arange(len(cells) + len(odd))
    cells.index = lines[~np.isin(lines, list(odd))]
    mended = {line: _mended(file, header, line, row.text) for line, row in odd.items()}
    rows = pd.DataFrame.from_dict(mended, "index", columns=names)[wanted]
    return pd.concat([cells, rows.astype(cells.dtypes)]).sort_index() if odd else cells


def _mended(file: Path, header: Header, line: int, text: str) -> list[str | None]:
    """Empty cells at the end of a row may be missing or extra, if no value can have slipped."""
    cells = [x.strip() or None for x in next(csv.reader([text], delimiter=header.separator))]
    size = len(header.cells)
    named = max(k for k, name in enumerate(header.cells) if name) + 1
    # ECCC ends a row after its time when nothing was observed.
    is_whole = len(cells) >= named or re.search(r'\d\d:\d\d"?$', text) or not any(cells)
    if any(cells[size:]) or not is_whole:
        raise InputError(f"{file}, line {line}: the row has {len(cells)} cells, not {size}.")
    return [*cells, *[None] * size][:size]
