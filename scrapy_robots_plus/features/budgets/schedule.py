"""Closes a site that is outside its hours."""

import time
from datetime import timedelta
from functools import lru_cache

from ...core.interfaces import Closure
from ...robotstxt import VisitTime
from .hours import SITES_OWN, Hours, hours_of

# Hours begin on a whole minute, so all closed sites share one answer for a minute.
_next_start = lru_cache(maxsize=1024)(Hours.next_start)


def closure(hours: str, asked: VisitTime | None) -> Closure | None:
    """The `Schedule` of every crawl and client that has terms."""
    allowed, date = hours_of(hours, asked), time.time()
    if allowed is None or allowed.include(date):
        return None
    seconds = _next_start(allowed, date // 60 * 60) - date
    whose = "its Visit-time" if hours == SITES_OWN else "its hours in ROBOTS_PLUS_SITES"
    detail = f"the site is outside {whose}, {allowed}, and opens in {timedelta(0, round(seconds))}"
    return Closure(seconds, detail, covers_robots_txt=hours != SITES_OWN)
