"""Holds back the pages of a site whose items wait for media, before they fill the scraper.

Scrapy keeps a response until its items are through the pipelines, and sends nothing to any site
while those responses are above SCRAPER_SLOT_MAX_ACTIVE_SIZE. Those that wait for media are left out
of that sum, since many sites may each have a few.
"""

from collections import Counter
from collections.abc import Callable
from functools import partial
from typing import Any

from scrapy import Request
from scrapy.core.scraper import Slot
from scrapy.crawler import Crawler
from scrapy.http import Response
from scrapy.utils.asyncio import is_asyncio_available
from twisted.internet.defer import Deferred

from ..politeness.engine import Wait
from ..politeness.state import Origin
from ..urls import Site, site_of
from . import hooks
from .pages import current_page, process_item_of_page
from .wakeups import Wakeups

LONGEST_BACKLOG_SECONDS = 60.0
RECHECK_SECONDS = 1.0
MOST_SCRAPERS_FULL = 50  # with those counted too


class Scraping:
    def __init__(self, crawler: Crawler, wakeups: Wakeups) -> None:
        self.downloads: dict[Request, tuple[object, Origin]] = {}  # from outside the scheduler
        self._by_page: Counter[object] = Counter()
        self._waiting_size, self._has_hook = 0, False
        self._wakeups, self._engine = wakeups, hooks.engine_of(crawler)
        self._scraper = self._engine.scraper
        self._by_origin: Counter[Origin] = Counter()
        self._by_page_site: dict[Site | None, Counter[Origin]] = {}
        hooks.around(self._scraper, "enqueue_scrape", self._scrape)
        if not is_asyncio_available():  # then items go through tasks that take nothing along
            hooks.around(self._scraper, "start_itemproc_async", process_item_of_page)

    def wait_for(self, site: Site, now: float) -> Wait | None:
        origins = self._by_page_site.get(site)
        if origins and max(self._seconds(one, now) for one in origins) > LONGEST_BACKLOG_SECONDS:
            return Wait("media", site, now + RECHECK_SECONDS)
        slot = self._scraper.slot
        is_half_full = slot and 2 * slot.active_size > slot.max_active_size
        if origins and is_half_full:
            return Wait("scraper", site, now + RECHECK_SECONDS)
        return None

    def _needs_backout(self, slot: Slot, original: Callable[[], bool]) -> bool:
        limit = slot.max_active_size
        return original() and (
            slot.active_size - self._waiting_size > limit
            or slot.active_size > MOST_SCRAPERS_FULL * limit
        )

    def seconds_left(self, now: float) -> float:
        return max((self._seconds(origin, now) for origin in self._by_origin), default=0)

    def download_began(self, request: Request, origin: Origin) -> None:
        if request in self.downloads:  # a user's code may download one request twice at once
            return
        if (slot := self._scraper.slot) and not self._has_hook:
            self._has_hook = True
            hooks.around(slot, "needs_backout", partial(self._needs_backout, slot))
        page = current_page.get()
        self.downloads[request], (site, size) = (page, origin), _site_and_size(page)
        self._waiting_size += 0 if self._by_page[page] else size
        self._by_page[page] += 1
        hooks.wake(self._engine)  # the scraper may have room now
        self._by_origin[origin] += 1
        self._by_page_site.setdefault(site, Counter())[origin] += 1

    def download_ended(self, request: Request) -> None:
        page, origin = self.downloads.pop(request)
        site, size = _site_and_size(page)
        _count_down(self._by_page, page)
        _count_down(self._by_origin, origin)
        _count_down(self._by_page_site[site], origin)
        self._waiting_size -= 0 if self._by_page[page] else size
        if not self._by_page_site[site]:
            del self._by_page_site[site]

    def _seconds(self, origin: Origin, now: float) -> float:
        return origin.host.seconds_for(self._by_origin[origin], origin.delay, now)

    def _scrape(self, original: Callable[..., Deferred[None]], *arguments: Any) -> Deferred[None]:
        request = arguments[1]
        token = current_page.set(arguments[0])
        try:
            scraped = original(*arguments)
        finally:
            current_page.reset(token)
        if self.downloads:
            scraped.addBoth(self._scraped, request)
        return scraped

    def _scraped(self, result: Any, request: Request) -> Any:
        self._wakeups.wake(site_of(request.url))
        return result


def _site_and_size(page: object) -> tuple[Site | None, int]:
    return (site_of(page.url), len(page.body)) if isinstance(page, Response) else (None, 0)


def _count_down(counts: Counter[Any], key: object) -> None:
    counts[key] -= 1
    if not counts[key]:
        del counts[key]
