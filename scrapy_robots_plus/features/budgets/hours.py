"""The hours of the day in which a site may be crawled."""

import re
from datetime import datetime, timedelta, timezone, tzinfo
from datetime import time as TimeOfDay
from functools import lru_cache
from typing import NamedTuple
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

from ...robotstxt import VisitTime
from ...terms import TermsError

SITES_OWN = "visit-time"
_START, _END = r"([01]?\d|2[0-3]):([0-5]\d)", r"([01]?\d|2[0-3]|24(?=:00)):([0-5]\d)"
_PERIOD = re.compile(rf"{_START}\s*[-\u2013]\s*{_END}(?:\s+(\S+))?", re.ASCII)


class Hours(NamedTuple):
    """Hours on the zone's wall clock. They run across midnight if `end` is before `start`."""

    start: TimeOfDay
    end: TimeOfDay
    zone: tzinfo = timezone.utc

    def include(self, date: float) -> bool:
        now = datetime.fromtimestamp(date, self.zone).time()
        if self.start < self.end:
            return self.start <= now < self.end
        return now >= self.start or now < self.end

    def next_start(self, date: float) -> float:
        """When the hours next begin. At the end of summer time, an hour comes twice."""
        today = datetime.fromtimestamp(date, self.zone).date()
        starts = (
            datetime.combine(today + timedelta(days), self.start.replace(fold=fold), self.zone)
            for days in (0, 1)
            for fold in (0, 1)
        )
        first = min(start for start in map(datetime.timestamp, starts) if start > date)
        if len({datetime.fromtimestamp(at, self.zone).utcoffset() for at in (date, first)}) == 1:
            return first
        # A change of the clocks may jump into the hours. It always comes on the half hour.
        half_hours = range(int(date) // 1800 * 1800 + 1800, int(first), 1800)
        return next(filter(self.include, half_hours), first)

    def __str__(self) -> str:
        return f"{self.start:%H:%M}-{self.end:%H:%M} {self.zone}"


def checked(value: object) -> str:
    """The value of the term `hours`, if it is sound."""
    text = str(value).strip()
    if text.lower() == SITES_OWN:
        return SITES_OWN
    _parse(text)
    return text


def hours_of(term: str, asked: VisitTime | None) -> Hours | None:
    if term != SITES_OWN:
        return _parse(term)
    return Hours(*asked) if asked else None


@lru_cache(maxsize=1024)
def _parse(text: str) -> Hours:
    if not (period := _PERIOD.fullmatch(text)):
        raise TermsError(
            f'must be like "22:00-06:00", "22:00-06:00 Europe/Berlin" or "{SITES_OWN}", '
            f"not {text!r}"
        )
    start_hour, start_minute, end_hour, end_minute = map(int, period.groups()[:4])
    if (start_hour, start_minute) == (end_hour, end_minute):
        raise TermsError('begins and ends at the same time. For all day, write "00:00-24:00"')
    start, end = TimeOfDay(start_hour, start_minute), TimeOfDay(end_hour % 24, end_minute)
    return Hours(start, end, _zone(period[5] or "UTC"))


def _zone(name: str) -> tzinfo:
    try:
        return timezone.utc if name.upper() == "UTC" else ZoneInfo(name)
    except (ZoneInfoNotFoundError, ValueError, OSError):
        raise TermsError(
            f"has the unknown zone {name!r}. Write a name such as Europe/Berlin, or none for UTC"
        ) from None
