"""Everything that a file says to one name, merged, and read on first use."""

import re
from collections.abc import Callable
from functools import cached_property
from string import punctuation
from typing import TypeVar
from urllib.parse import quote_from_bytes

from .lines import ALLOW_LINE, DISALLOW_LINE, RECORD_LINE, RULES, Line
from .paths import patterns_of
from .patterns import Matcher
from .sections import Sections
from .values import RequestRate, VisitTime, parse_delay, parse_period, parse_rate

T = TypeVar("T")


class RuleSet:
    """The Allow and Disallow lines of some sections. Names that share those share one set."""

    def __init__(self, sections: Sections, numbers: tuple[int, ...], own_bytes: bytes | None):
        self._sections, self._numbers, self._own_bytes = sections, numbers, own_bytes
        text = "".join(map(sections.bodies.__getitem__, numbers))
        if own_bytes and not text.isascii():
            allowing = [pattern for pattern, allows in self._sources if allows]
            self.matcher = Matcher({pattern for pattern, _ in self._sources}, allowing)
            return
        # The same patterns as `_sources` has, without the cost of line numbers.
        allowing = []
        for value in ALLOW_LINE.findall(text):
            allowing += patterns_of(value.strip(), True)
        patterns = allowing.copy()
        for plain, other in DISALLOW_LINE.findall(text):
            if plain:
                patterns.append(plain)
            else:
                patterns += patterns_of(other.strip(), False)
        self.matcher = Matcher(patterns, allowing)

    def lines(self) -> list[Line]:
        return [line for line in self._sections.lines(self._numbers) if line.field in RULES]

    def line_of(self, pattern: str) -> Line:
        """The line that put a deciding pattern in the matcher."""
        return self._sources[pattern, pattern in self.matcher.allowing]

    def matcher_of(self, allows: bool) -> Matcher:
        """A matcher for Allow or Disallow lines alone."""
        return Matcher(pattern for pattern, kind in self._sources if kind == allows)

    @cached_property
    def _sources(self) -> dict[tuple[str, bool], Line]:
        saved_lines = self._own_bytes.splitlines() if self._own_bytes else []
        sources: dict[tuple[str, bool], Line] = {}
        for line in self.lines():
            allows = line.field == "allow"
            patterns = patterns_of(line.value, allows)
            if not line.value.isascii() and line.number <= len(saved_lines):
                patterns += patterns_of(_as_saved(saved_lines[line.number - 1]), allows)
            for pattern in patterns:
                sources.setdefault((pattern, allows), line)
        return sources


class Records:
    """The lines other than rules of some sections. Of several delays the longest counts."""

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


class Group:
    """`name` is None for a crawler that the file does not address."""

    def __init__(self, name: str | None, parts: "Parts") -> None:
        self.name = name
        self._parts = parts
        self.rules = parts.rules(name or "")
        self.matcher = self.rules.matcher

    @cached_property
    def records(self) -> Records:
        return self._parts.records(self.name or "")


class Parts:
    """Builds rule sets and records, and keeps the latest few for the names that share them."""

    def __init__(self, sections: Sections, own_bytes: bytes | None) -> None:
        self._sections, self._own_bytes = sections, own_bytes
        self._rules: dict[tuple[int, ...], RuleSet] = {}
        self._records: dict[tuple[int, ...], Records] = {}

    def rules(self, name: str) -> RuleSet:
        numbers = self._sections.with_rules(name)
        return self._rules.get(numbers) or remember(
            self._rules, numbers, RuleSet(self._sections, numbers, self._own_bytes)
        )

    def records(self, name: str) -> Records:
        numbers = self._sections.with_records(name)
        return self._records.get(numbers) or remember(
            self._records, numbers, Records(self._sections, numbers)
        )


K = TypeVar("K")


def remember(cache: dict[K, T], key: K, value: T, limit: int = 16) -> T:
    """Caches stay small even when every request has a new User-Agent."""
    if len(cache) >= limit:
        cache.clear()
    cache[key] = value
    return value


def _as_saved(line: bytes) -> str:
    """A rule's value in the file's own bytes, which are right even if its label is wrong."""
    value = re.search(rb"[/*][^#]*", line)
    return quote_from_bytes(value[0].rstrip(), punctuation) if value else ""


def _gap(rate: RequestRate) -> float:
    return rate.seconds / rate.requests
