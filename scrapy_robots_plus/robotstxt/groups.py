"""Everything that a file says to one name, merged, and read on first use."""

from collections.abc import Callable
from functools import cached_property
from itertools import chain
from string import punctuation
from typing import TypeVar
from urllib.parse import quote_from_bytes

from .lines import RECORD_LINE, RULE_LINE, RULES, Line
from .patterns import Matcher
from .sections import Sections
from .values import RequestRate, VisitTime, parse_delay, parse_period, parse_rate

T = TypeVar("T")


class RuleSet:
    """The Allow and Disallow lines of some sections. Names that share those share one set."""

    def __init__(self, sections: Sections, numbers: tuple[int, ...], own_bytes: bytes | None):
        self._sections, self._numbers = sections, numbers
        found = RULE_LINE.findall("".join([sections.bodies[number] for number in numbers]))
        if own_bytes and not all(value.isascii() for _, value in found):
            self.matcher = Matcher(chain(enumerate(found), self._as_saved(own_bytes)))
        else:
            self.matcher = Matcher(enumerate(found))

    @cached_property
    def lines(self) -> list[Line]:
        """The rules by the position that the matcher knows them by."""
        return [line for line in self._sections.lines(self._numbers) if line.field in RULES]

    def _as_saved(self, own_bytes: bytes) -> list[tuple[int, tuple[bool, str]]]:
        """Non-ASCII rules in the file's own bytes, which are right even if its label is wrong."""
        saved_lines = own_bytes.splitlines()
        rules = []
        for position, line in enumerate(self.lines):
            if line.value.isascii():
                continue
            saved = b"".join(saved_lines[line.number - 1 : line.number]).decode("latin-1")
            for allows, value in RULE_LINE.findall(f"\n{saved}"):
                octets = value.encode("latin-1").lstrip(b" \t\xa0\xc2").rstrip()
                rules.append((position, (bool(allows), quote_from_bytes(octets, punctuation))))
        return rules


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


def _gap(rate: RequestRate) -> float:
    return rate.seconds / rate.requests
