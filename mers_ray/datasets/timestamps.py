"""A column of timestamps, as numbers that sort. Nothing is guessed: what could be read two ways is an error."""

import re
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path

import numpy as np
from dateutil import parser

from mers_ray.datasets.table import TableError

DATE_ORDERS = ("dmy", "mdy", "ymd")
NUMBER = re.compile(r"[+-]?\d+([.,]\d+)?")
GROUPED_OR_ROUNDED = re.compile(r"[+-]?(\d{1,3}([.,'’\s]\d{3})+([.,]\d+)?|\d([.,]\d+)?[eE]\+?\d+)")
NUMERIC_DATE = re.compile(r"(\d{1,4})([-/.])\s?(\d{1,2})\2\s?(\d{1,4})\.?(?:[,T\s]+|$)")
EXIF_DATE = re.compile(r"^(\d{4}):(\d\d):(\d\d)")
# Whatever comes out differently under these two was not in the text.
DEFAULTS = datetime(2000, 1, 1), datetime(2004, 3, 2)

Readings = dict[str, datetime]  # by the date orders under which a text is a date


def parse_times(path: Path, rows: Sequence[int], texts: Sequence[str], date_order: str | None) -> np.ndarray:
    """All are dates, or all are numbers: years, Unix times, a spreadsheet's day numbers."""
    first_rows = dict(zip(reversed(texts), reversed(rows), strict=True))
    first_rows = dict(sorted(first_rows.items(), key=lambda item: item[1]))
    for text, row in first_rows.items():
        if not text:
            raise TableError(path, row, "the timestamp is empty. Fill it in, or remove the row.")
        if GROUPED_OR_ROUNDED.fullmatch(text):
            raise TableError(path, row, f"the timestamp '{text}' may be rounded or grouped. Save it as plain digits.")
    if _all_or_none(path, first_rows, filter(NUMBER.fullmatch, first_rows), "is a plain number"):
        values = {text: float(text.replace(",", ".")) for text in first_rows}
    else:
        dates = _dates(path, first_rows, date_order)
        _all_or_none(path, first_rows, (text for text, date in dates.items() if date.tzinfo), "has a time zone")
        values = {text: date.replace(tzinfo=date.tzinfo or UTC).timestamp() for text, date in dates.items()}
    return np.array([values[text] for text in texts])


def _all_or_none(path: Path, rows: Mapping[str, int], matching: Iterable[str], quality: str) -> bool:
    matches = dict.fromkeys(matching)
    if matches and (other := next((text for text in rows if text not in matches), None)):
        one = next(iter(matches))
        problem = f"'{one}' {quality}, unlike '{other}' in row {rows[other]}. Write all timestamps one way."
        raise TableError(path, rows[one], problem)
    return bool(matches)


def _dates(path: Path, rows: Mapping[str, int], date_order: str | None) -> dict[str, datetime]:
    """One order of day, month and year has to fit the whole column, and no other may fit with other dates."""
    orders, reason = [date_order] if date_order else list(DATE_ORDERS), f"the date order {date_order}"
    readings: dict[str, Readings] = {}
    for text, row in rows.items():
        if not (found := readings.setdefault(text, _readings(text))):
            raise TableError(path, row, f"'{text}' is not a whole date. Write it as 2024-03-31 or 2024-03-31 14:05.")
        if not (fitting := [order for order in orders if order in found]):
            raise TableError(path, row, f"'{text}' does not fit {reason}. Write dates as 2024-03-31.")
        if fitting != orders:
            orders, reason = fitting, f"the order of day and month in row {row}, '{text}'"
    for text, found in readings.items():
        if len(meanings := sorted({found[order] for order in orders})) > 1:
            either = " or ".join(f"{date.day} {date:%B %Y}" for date in meanings)
            remedy = f"Write dates as 2024-03-31, or set the date order to {' or '.join(orders)}."
            raise TableError(path, rows[text], f"'{text}' could be {either}. {remedy}")
    return {text: found[orders[0]] for text, found in readings.items()}


def _readings(text: str) -> Readings:
    text = EXIF_DATE.sub(r"\1-\2-\3", " ".join(text.split()))
    readings = {}
    for order in DATE_ORDERS:
        with suppress(ValueError, OverflowError):
            readings[order] = _read(text, order)
    return readings


def _read(text: str, order: str) -> datetime:
    with suppress(ValueError):
        return datetime.fromisoformat(text)
    if match := NUMERIC_DATE.match(text):  # dateutil would swap a day and a month that do not fit
        parts = dict(zip("ymd" if len(match[1]) == 4 else order, match.group(1, 3, 4), strict=True))
        year = "%y" if len(parts["y"]) == 2 else "%Y"
        day = datetime.strptime("{y} {m} {d}".format(**parts), f"{year} %m %d")
        text = f"{day:%d %b %Y} {text[match.end() :]}"
    first, second = (parser.parse(text, default=default, tzinfos=_offset) for default in DEFAULTS)
    if first != second or not re.search("[A-Za-z]{3}", text):  # only a month's name settles the order
        raise ValueError("it is not a whole date")
    return first


def _offset(name: str | None, offset: int | None) -> int | None:
    if name and offset is None:
        raise ValueError("the name of a time zone has several meanings")
    return offset
