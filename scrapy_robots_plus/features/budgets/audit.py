"""Checks a trail's requests against their hours, and each run against its budgets."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from ...robotstxt import VisitTime
from ...terms import Terms
from ...urls import Site, without_www
from .hours import hours_of

LEEWAY_SECONDS = 1.0  # A request starts a moment after it was let go, and clocks drift.


@dataclass(slots=True)
class _Spent:
    pages: int = 0
    size: int = 0
    full_at: float = math.inf  # When the answer ended that used up the host's bytes.
    since: float = -math.inf
    max_pages: float = 0  # The budget that the latest request was sent under.
    earlier_max_pages: float = 0  # The budget of the requests that were counted before an edit.
    edited_at: float = -math.inf
    last_started_at: float = -math.inf


class LimitsAudit:
    def __init__(self) -> None:
        self._spent: dict[tuple[str, str], _Spent] = {}

    def forgotten(self, run: str, site: Site | None, date: float) -> None:
        """Without a site, any of the run's hosts may have been cleared."""
        keys = [(run, without_www(site.host))] if site else [k for k in self._spent if k[0] == run]
        self._spent |= {key: _Spent(since=date) for key in keys}

    def problems(
        self, event: Mapping[str, Any], site: Site, terms: Terms, asked: VisitTime | None
    ) -> Iterator[str]:
        url, started = event["url"], event["started"]
        if terms.hours and (hours := hours_of(terms.hours, asked)):
            moments = started - LEEWAY_SECONDS, started + LEEWAY_SECONDS
            if not any(map(hours.include, moments)):
                yield f"{url} was sent outside its hours, {hours}"
        if not terms.has_a_budget:
            return
        spent = self._spent.setdefault((event["run"], without_www(site.host)), _Spent())
        max_pages = math.inf if terms.max_pages is None else terms.max_pages
        spent.last_started_at = max(spent.last_started_at, started)
        # The budget was lowered, or it was raised while this request was under way.
        if max_pages < spent.max_pages:
            spent.earlier_max_pages, spent.edited_at = spent.max_pages, spent.last_started_at
        spent.max_pages = max_pages
        if (counted := event.get("counted", -math.inf)) > spent.since:
            spent.pages += 1
            if spent.pages > (spent.earlier_max_pages if counted < spent.edited_at else max_pages):
                yield f"{url} was sent past max_pages {terms.max_pages}"
            is_full = terms.max_bytes is not None and spent.size >= terms.max_bytes
            if is_full and counted > spent.full_at + LEEWAY_SECONDS:
                yield f"{url} was sent past max_bytes {terms.max_bytes}"
        if terms.max_bytes is not None and spent.size < terms.max_bytes:
            spent.full_at = event["ended"]
        spent.size += event.get("bytes", 0) if started > spent.since else 0
