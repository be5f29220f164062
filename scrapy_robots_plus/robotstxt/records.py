"""A group's lines other than Allow and Disallow. Of several delays the longest counts."""

from collections.abc import Callable
from typing import TypeVar

from .lines import RECORD_LINE, Line
from .sections import Sections
from .values import RequestRate, VisitTime, parse_delay, parse_period, parse_rate

T = TypeVar("T")


class Records:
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
