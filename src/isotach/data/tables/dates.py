"""The time of each row of a table, from one column or from several."""

import numpy as np
import pandas as pd

from isotach.data.tables.text import Table
from isotach.errors import InputError

TIME_COLUMNS = {
    "time": ("datetime", "date_time", "timestamp", "valid", "valid_time"),
    **dict.fromkeys(("date", "year", "month", "day", "hour", "minute"), ()),
}
CLOCK = r"^(\d\d?)(?:[:h.]?(\d\d))?(?::(\d\d(?:\.\d+)?))?\s*([AP]M)?$"
ZONE = (
    r"^(.*(?:\d:\d\d|T\d\d)[\d:.]*(?: ?[AP]M)?) ?"
    r"(?:Z|UTC|GMT|(?:UTC|GMT)? ?([+-])(\d\d?):?(\d\d)?)(?: \(.*\))?$"
)


def row_times(table: Table, utc_offset: float = 0) -> tuple[pd.DatetimeIndex, bool]:
    """The times in UTC, and whether they are dates alone."""
    if "date" not in table and "time" not in table and "day" in table:
        table.require("year", "month")
        year, month, day = (table.text(k).str.removesuffix(".0") for k in ("year", "month", "day"))
        table = table.with_column("date", year + "-" + month + "-" + day)
    if "date" in table and "time" in table:
        clock = table.text("time").str.removesuffix(".0").str.upper()
        if clock.str.match(CLOCK).fillna(True).all():
            return times_in(table, "date", utc_offset)[0] + _clock(table, clock), False
        if clock.str.match(r"\d\d?:\d\d").all():  # with a zone
            table = table.with_column("time", table.text("date") + " " + clock)
    if "date" not in table:
        table.require("time")
    times, dates_alone = times_in(table, "time" if "time" in table else "date", utc_offset)
    if not dates_alone or "hour" not in table:
        return times, dates_alone
    minutes = pd.to_timedelta(np.nan_to_num(table.numbers("minute")), unit="m")
    hours = table.text("hour").str.removesuffix(".0").str.upper()
    return times + _clock(table, hours, "hour") + minutes, False


def _clock(table: Table, words: pd.Series, name: str = "time") -> pd.TimedeltaIndex:
    """Times of day such as 6, 0600, 6:00 PM and 24:00."""
    codes, distinct = pd.factorize(words.fillna(""))
    parts = pd.Series(distinct).str.extract(CLOCK)
    hour, minute, second = (parts[k].astype(float) for k in range(3))
    hour = hour.where(parts[3].isna(), hour % 12 + 12 * parts[3].isin(["PM"]))
    seconds = 3600 * hour + 60 * minute.fillna(0) + second.fillna(0).round()
    if (bad := ~(seconds <= 86400) | (minute > 59)).any():
        table.refuse(name, distinct[bad][0], "a time of day from 0 to 24:00")
    return pd.to_timedelta(seconds.to_numpy()[codes], unit="s")


def times_in(table: Table, name: str, utc_offset: float = 0) -> tuple[pd.DatetimeIndex, bool]:
    """As `row_times`, for one column. A stated zone beats the offset."""
    codes, written = table.distinct(name)
    words, ahead = written.str.removesuffix(".0"), np.full(len(written), float(utc_offset))
    zoned = words.str.contains(r"[Z)CT]$|:\d.*[+-]\d|T\d+[+-]").to_numpy(bool)
    if zoned.any():
        local, sign, hours, minutes = (x for _, x in words[zoned].str.extract(ZONE).items())
        size = hours.astype(float).fillna(0) + minutes.astype(float).fillna(0) / 60
        words[zoned], ahead[zoned] = local.fillna(""), size.where(~sign.isin(["-"]), -size)
    for digits in (14, 12, 10, 8):
        if words.str.fullmatch(rf"\d{{{digits}}}").all():
            times = _parse(words.str.ljust(14, "0"), "%Y%m%d%H%M%S")
            break
    else:
        times = _spelled(table, name, words)
    if times.hasnans:
        example = "a date such as 2020-01-31 12:00 or 2020-01-31 13:00+01:00"
        table.refuse(name, written[times.isna()].iloc[0], example)
    dates_alone = bool((times == times.normalize()).all()) and not zoned.any()
    times = times.round("s") - pd.to_timedelta(ahead, unit="h")  # a spreadsheet's are a hair off
    return times.as_unit("ns")[codes], dates_alone


def _spelled(table: Table, name: str, words: pd.Series) -> pd.DatetimeIndex:
    parts = words.str.extract(r"^(\d\d?)[/.-](\d\d?)[/.-](\d\d+)\b").dropna().astype(int)
    if parts.empty:
        iso = _parse(words.where(words.str.match(r"\d{4}\D\d\d?\D\d")), "ISO8601")
        if not iso.hasnans:
            return iso
        whole = words.str.contains(r"\d{4}.*[:a-zA-Z]|[a-zA-Z].*\d{4}")
        return iso.where(iso.notna(), _parse(words.where(whole), "mixed"))
    day_first, month_first = (parts[0] > 12).any(), (parts[1] > 12).any()
    could_swap = day_first == month_first and (parts[0] != parts[1]).any()
    if could_swap or (parts[2] < 100).any() or len(parts) < len(words):
        raise InputError(
            f"{table.file}: the day, month and year of {words[parts.index[0]]!r} in column "
            f"{name} are ambiguous. Save dates as 2020-01-31."
        )
    return _parse(words, "mixed", dayfirst=bool(day_first))


def _parse(words: pd.Series, form: str, dayfirst: bool = False) -> pd.DatetimeIndex:
    times = pd.to_datetime(words, format=form, dayfirst=dayfirst, utc=True, errors="coerce")
    times = pd.DatetimeIndex(times).tz_localize(None)
    return times.where((times.year > 1677) & (times.year < 2262))
