"""Everything that a file says to one name, merged, and read on first use."""

from collections.abc import Callable
from typing import Any, TypeVar

from .lines import RECORD_LINE, Line
from .path_patterns import PathPatterns
from .sections import Sections
from .values import RequestRate, VisitTime, parse_delay, parse_period, parse_rate

T = TypeVar("T")

MAX_REMEMBERED = 32


class Records:
    """The lines other than Allow and Disallow. Of several delays the longest counts."""

    def __init__(self, sections: Sections, numbers: tuple[int, ...]) -> None:
        self.lines = list(sections.lines(numbers, RECORD_LINE))
        delays = self._values("crawl-delay", parse_delay)
        rates = self._values("request-rate", parse_rate)
        periods = self._values("visit-time", parse_period)
        self.crawl_delay: float | None = max(delays.values(), default=None)
        self.request_rate: RequestRate | None = max(rates.values(), key=_gap, default=None)
        self.visit_time: VisitTime | None = next(reversed(periods.values()), None)
        gaps = delays | {line: _gap(rate) for line, rate in rates.items()}
        self.delay_seconds = max(gaps.values(), default=0.0)
        self.delay_line = max(gaps, key=gaps.__getitem__, default=None)

    def _values(self, field: str, parse: Callable[[str], T | None]) -> dict[Line, T]:
        parsed = ((line, parse(line.value)) for line in self.lines if line.field == field)
        return {line: value for line, value in parsed if value is not None}


def _gap(rate: RequestRate) -> float:
    return rate.seconds / rate.requests


class Group:
    """`name` is None for a crawler that the file does not address."""

    __slots__ = ("_built", "_records", "_sections", "name", "rules")

    def __init__(self, name: str | None, sections: Sections, built: dict[Any, Any]) -> None:
        """`built` is the file's cache, through which names with the same lines share the work."""
        self.name, self._sections, self._built = name, sections, built
        self.rules = self._shared(PathPatterns, sections.with_rules(name))
        self._records: Records | None = None

    @property
    def records(self) -> Records:
        if self._records is None:
            self._records = self._shared(Records, self._sections.with_records(self.name))
        return self._records

    def _shared(
        self, kind: Callable[[Sections, tuple[int, ...]], T], numbers: tuple[int, ...]
    ) -> T:
        known: T | None = self._built.get((kind, numbers))
        return known or remember(self._built, (kind, numbers), kind(self._sections, numbers))


def remember(cache: dict[Any, T], key: object, value: T) -> T:
    """Caches stay small even when every request has a new User-Agent."""
    if len(cache) >= MAX_REMEMBERED:
        cache.clear()
    cache[key] = value
    return value
