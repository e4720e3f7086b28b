"""Converts written dates and times of day to seconds."""

import re
import warnings
from collections.abc import Sequence
from contextlib import suppress
from datetime import datetime
from functools import cache

import numpy as np

from firmware_bridge.recording import Doubles

DAY_SECONDS = 86_400
UNIX_DAY = 719_163  # The ordinal of 1 January 1970.
ISO = re.compile(r"\d{4}-\d\d-\d\d[T ]\d")
STAMP = re.compile(
    r"(?:(.{6,24}?)[T ,_]+)?(\d\d?):(\d\d)(?::(\d\d)(?:[.,:](\d+))?)?\s?([AP]M)? ?(?:Z|[A-Z]{3,4})? ?([-+][\d:]+)?"
)
DATE = re.compile(
    r"\d{1,4}[-/.]\d\d?[-/.]\d{1,4}|\d\d?[- ][a-z]{3,9}[- ]\d{2,4}|[a-z]{3,9} \d\d?,? \d{4}", re.IGNORECASE
)
DATE_FORMATS = ("%Y %m %d", "%d %m %Y", "%m %d %Y", "%d %m %y", "%m %d %y", "%d %b %Y", "%b %d %Y", "%B %d %Y")


def is_stamp(cell: str) -> bool:
    """Tell whether `cell` is a time of day, with or without a date."""
    return bool(STAMP.fullmatch(cell.strip().upper()))


class StampParser:
    """A parser reads one column, block by block. It counts the days, so only the differences of its results hold."""

    def __init__(self) -> None:
        self._date, self._day, self._latest = "", 0, np.nan

    def seconds(self, cells: Sequence[str]) -> Doubles:
        """Convert the cells to seconds. One that is no time gives NaN."""
        if ISO.match(cells[0]):
            with suppress(ValueError), warnings.catch_warnings():
                warnings.simplefilter("ignore")  # NumPy warns that it converts time zones to UTC.
                return (np.array(cells, "datetime64[us]") - np.datetime64(0, "us")) / np.timedelta64(1, "s")
        return np.array([self._parse(cell) for cell in cells])

    def _parse(self, cell: str) -> float:
        if not (match := STAMP.fullmatch(cell.strip().upper())):
            return np.nan
        date, hours, minutes, whole, fraction, am_pm, zone = match.groups("")
        hour = int(hours) % 12 + (12 if am_pm == "PM" else 0) if am_pm else int(hours)
        seconds = hour * 3600 + int(minutes) * 60 - _offset(zone) + float(f"0{whole}.{fraction}")
        if date != self._date:
            self._date, self._day = date, self._day_of(date)
        elif not date and seconds < self._latest - DAY_SECONDS / 2:
            self._day += 1
        self._latest = seconds
        return self._day * DAY_SECONDS + seconds

    def _day_of(self, date: str) -> int:
        """Number the day. 01/02/2024 has two readings, and the one nearer to the previous date is taken."""
        before, after = _ordinals(self._date), _ordinals(date)
        if DATE_FORMATS[0] in after:
            return after[DATE_FORMATS[0]] - UNIX_DAY
        return self._day + min((after[form] - before[form] for form in before.keys() & after), key=abs, default=1)


@cache
def _ordinals(date: str) -> dict[str, int]:
    found = {}
    for form in DATE_FORMATS:
        with suppress(ValueError):
            found[form] = datetime.strptime(" ".join(re.findall(r"\w+", date)), form).toordinal()
    return found


@cache
def _offset(zone: str) -> int:
    """Return the offset of a time zone such as +01:00, in seconds."""
    digits = re.sub(r"\D", "", zone).ljust(4, "0")
    return (-60 if zone.startswith("-") else 60) * (int(digits[:2]) * 60 + int(digits[2:]))
