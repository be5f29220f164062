"""Holds back the pages of a site whose items wait for media, before they fill the scraper.

Scrapy keeps a response until its items are through the pipelines, and sends nothing to any site
while those responses are above SCRAPER_SLOT_MAX_ACTIVE_SIZE.
"""

from collections import Counter
from collections.abc import Callable
from contextvars import ContextVar
from typing import Any

from scrapy import Request
from scrapy.crawler import Crawler
from twisted.internet.defer import Deferred

from ..politeness.engine import Wait
from ..politeness.state import Origin
from ..urls import Site, site_of
from . import hooks
from .wakeups import Wakeups

LONGEST_BACKLOG_SECONDS = 60.0
RECHECK_SECONDS = 1.0

_page: ContextVar[Request | None] = ContextVar("page", default=None)


class Scraping:
    def __init__(self, crawler: Crawler, wakeups: Wakeups) -> None:
        self.downloads: dict[Request, tuple[Site | None, Origin]] = {}  # from outside the scheduler
        self._wakeups, self._scraper = wakeups, hooks.engine_of(crawler).scraper
        self._by_origin: Counter[Origin] = Counter()
        self._by_page_site: dict[Site | None, Counter[Origin]] = {}
        hooks.around(self._scraper, "enqueue_scrape", self._scrape)

    def wait_for(self, site: Site, now: float) -> Wait | None:
        origins = self._by_page_site.get(site)
        if origins and max(self._seconds(one, now) for one in origins) > LONGEST_BACKLOG_SECONDS:
            return Wait("media", site, now + RECHECK_SECONDS)
        slot = self._scraper.slot
        is_half_full = slot and 2 * slot.active_size > slot.max_active_size
        if slot and is_half_full and (origins or any(site_of(r.url) == site for r in slot.active)):
            return Wait("scraper", site, now + RECHECK_SECONDS)
        return None

    def seconds_left(self, now: float) -> float:
        return max((self._seconds(origin, now) for origin in self._by_origin), default=0)

    def download_began(self, request: Request, origin: Origin) -> None:
        if request in self.downloads:  # a user's code may download one request twice at once
            return
        site = site_of(page.url) if (page := _page.get()) else None
        self.downloads[request] = site, origin
        self._by_origin[origin] += 1
        self._by_page_site.setdefault(site, Counter())[origin] += 1

    def download_ended(self, request: Request) -> None:
        site, origin = self.downloads.pop(request)
        for counts in (self._by_origin, self._by_page_site[site]):
            counts[origin] -= 1
            if not counts[origin]:
                del counts[origin]
        if not self._by_page_site[site]:
            del self._by_page_site[site]

    def _seconds(self, origin: Origin, now: float) -> float:
        delay = max(origin.delay, origin.host.learned_delay)
        return self._by_origin[origin] * delay + max(origin.host.paused_until - now, 0)

    def _scrape(self, original: Callable[..., Deferred[None]], *arguments: Any) -> Deferred[None]:
        request, slot = arguments[1], self._scraper.slot
        token = _page.set(request)  # the tasks that it starts take this along
        try:
            scraped = original(*arguments)
        finally:
            _page.reset(token)
        if self.downloads or (slot and 2 * slot.active_size > slot.max_active_size):
            scraped.addBoth(self._scraped, request)
        return scraped

    def _scraped(self, result: Any, request: Request) -> Any:
        self._wakeups.wake(site_of(request.url))
        return result
