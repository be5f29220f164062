"""Closes a site that is outside its hours."""

import time
from datetime import timedelta

from ...core.interfaces import Closure
from ...robotstxt import VisitTime
from .hours import SITES_OWN, hours_of


def closure(hours: str, asked: VisitTime | None) -> Closure | None:
    """The `Schedule` of every crawl and client that has terms."""
    allowed, date = hours_of(hours, asked), time.time()
    if allowed is None or allowed.include(date):
        return None
    seconds = allowed.next_start(date) - date
    whose = "its Visit-time" if hours == SITES_OWN else "its hours in ROBOTS_PLUS_SITES"
    detail = f"the site is outside {whose}, {allowed}, and opens in {timedelta(0, round(seconds))}"
    return Closure(seconds, detail, covers_robots_txt=hours != SITES_OWN)
