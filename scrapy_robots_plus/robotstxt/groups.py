"""Everything that a file says to one name, merged, and read on first use."""

import re
from collections.abc import Callable
from string import punctuation
from typing import Any, TypeVar
from urllib.parse import quote_from_bytes

from .lines import ALLOW_LINE, DISALLOW_LINE, RECORD_LINE, RULES, USUAL_DISALLOW_LINE, Line
from .paths import patterns_of
from .patterns import Matcher
from .sections import Sections
from .values import RequestRate, VisitTime, parse_delay, parse_period, parse_rate

T = TypeVar("T")

MAX_REMEMBERED = 32


class PathPatterns:
    """The Allow and Disallow lines."""

    __slots__ = ("_known_sources", "_numbers", "_sections", "matcher")

    def __init__(self, sections: Sections, numbers: tuple[int, ...]) -> None:
        self._sections, self._numbers = sections, numbers
        self._known_sources: dict[tuple[str, bool], Line] | None = None
        text = "".join(map(sections.bodies.__getitem__, numbers))
        if sections.own_bytes and not text.isascii():
            allowing = [pattern for pattern, allows in self._sources() if allows]
            self.matcher = Matcher([pattern for pattern, _ in self._sources()], allowing)
            return
        # This finds the same patterns as `_sources`, without the cost of line numbers.
        pieces = USUAL_DISALLOW_LINE.split(text)
        patterns, rest = pieces[1::2], "".join(pieces[::2])
        allowing = []
        for value in ALLOW_LINE.findall(rest):
            allowing += patterns_of(value.strip(), True)
        for value in DISALLOW_LINE.findall(rest):
            patterns += patterns_of(value.strip(), False)
        self.matcher = Matcher(patterns + allowing, allowing)

    def lines(self) -> list[Line]:
        return [line for line in self._sections.lines(self._numbers) if line.field in RULES]

    def line_of(self, pattern: str) -> Line:
        """The line that put a deciding pattern in the matcher."""
        return self._sources()[pattern, pattern in self.matcher.allowing]

    def matcher_of(self, allows: bool) -> Matcher:
        """A matcher for Allow or Disallow lines alone."""
        return Matcher(pattern for pattern, kind in self._sources() if kind == allows)

    def _sources(self) -> dict[tuple[str, bool], Line]:
        if self._known_sources is None:
            saved_lines = (self._sections.own_bytes or b"").splitlines()
            sources: dict[tuple[str, bool], Line] = {}
            for line in self.lines():
                allows = line.field == "allow"
                patterns = patterns_of(line.value, allows)
                if not line.value.isascii() and line.number <= len(saved_lines):
                    patterns += patterns_of(_as_saved(saved_lines[line.number - 1]), allows)
                for pattern in patterns:
                    sources.setdefault((pattern, allows), line)
            self._known_sources = sources
        return self._known_sources


def _as_saved(line: bytes) -> str:
    """A rule's value in the file's own bytes, which are right even if its label is wrong."""
    value = re.search(rb"(?<=[:\s\xa0])[/*][^#]*", line.partition(b"#")[0])
    return quote_from_bytes(value[0].rstrip(), punctuation) if value else ""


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
