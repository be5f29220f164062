"""Holds back the pages of a site whose items wait for media, before they fill the scraper.

Scrapy keeps a response until its items are through the pipelines, and sends nothing to any site
while its responses are above RESPONSE_MAX_ACTIVE_SIZE, which was SCRAPER_SLOT_MAX_ACTIVE_SIZE.
Those that wait for media are left out of that sum, since many sites may each have a few.
"""

from collections import Counter
from collections.abc import Callable
from typing import Any, NamedTuple

from scrapy import Request
from scrapy.crawler import Crawler
from scrapy.http import Response
from scrapy.utils.asyncio import is_asyncio_available
from twisted.internet.defer import Deferred

from ...politeness.answers import Wait
from ...politeness.state import Origin
from ...urls import Site, site_of
from .. import hooks, patches
from ..common.messages import body_of
from ..common.pages import as_current, current_page, follow_items
from ..common.wakeups import OwnLimit, Wakeups
from .capacity import Capacity
from .download import Download

LONGEST_BACKLOG_SECONDS = 60.0
RECHECK_SECONDS = 1.0
MOST_SCRAPERS_FULL = 50  # Even the responses that wait for media stop the crawl at this multiple.


class Media(NamedTuple):
    """A download from outside the scheduler: the page that waits for it, and its own site."""

    page: object
    origin: Origin


class Scraping:
    def __init__(self, crawler: Crawler, wakeups: Wakeups, capacity: Capacity) -> None:
        self._crawler, self._capacity = crawler, capacity
        self._wakeups, self._engine = wakeups, hooks.engine_of(crawler)
        self._by_page: Counter[object] = Counter()
        self._by_origin: Counter[Origin] = Counter()
        self._by_page_site: dict[Site | None, Counter[Origin]] = {}
        self._waiting_size = 0
        self._follows_pages = False
        self.backout = patches.BackoutPatch(self._engine, self._needs_backout)

    @property
    def downloads(self) -> int:
        return self._by_origin.total()

    def follow_pages(self) -> None:
        """From now on, know which page each download from outside the scheduler is for."""
        if not self._follows_pages:
            self._follows_pages = True
            patches.around_scrape(self._engine, self._scrape)
            if not is_asyncio_available():  # Items then go through tasks that take nothing along.
                follow_items(self._crawler)

    def wait_for(self, site: Site, now: float) -> Wait | None:
        if not (origins := self._by_page_site.get(site)):
            return None
        if max(self._seconds(one, now) for one in origins) > LONGEST_BACKLOG_SECONDS:
            return Wait(OwnLimit.MEDIA, site, now + RECHECK_SECONDS)
        size, limit = self._size_and_limit()
        return Wait(OwnLimit.SCRAPER, site, now + RECHECK_SECONDS) if 2 * size > limit else None

    def seconds_left(self, now: float) -> float:
        return max((self._seconds(origin, now) for origin in self._by_origin), default=0)

    def download_began(self, download: Download, origin: Origin) -> None:
        self.follow_pages()
        self.backout.warn_if_dead()
        page = current_page()
        download.media, (site, size) = Media(page, origin), _site_and_size(page)
        self._waiting_size += 0 if self._by_page[page] else size
        self._by_page[page] += 1
        self._by_origin[origin] += 1
        self._by_page_site.setdefault(site, Counter())[origin] += 1
        hooks.wake(self._engine)  # The scraper may have room now.

    def download_ended(self, download: Download) -> None:
        assert download.media
        page, origin = download.media
        site, size = _site_and_size(page)
        _count_down(self._by_page, page)
        _count_down(self._by_origin, origin)
        _count_down(self._by_page_site[site], origin)
        self._waiting_size -= 0 if self._by_page[page] else size
        if not self._by_page_site[site]:
            del self._by_page_site[site]
            self._wakeups.wake(site)

    def _needs_backout(self, original: Callable[[], bool]) -> bool:
        if not original():
            return False
        size, limit = self._size_and_limit()
        is_full_without_them = size - self._waiting_size >= limit
        return is_full_without_them or size > MOST_SCRAPERS_FULL * limit

    def _size_and_limit(self) -> tuple[int, float]:
        return hooks.responses_size_and_limit(self._engine, self._capacity.counted_requests)

    def _seconds(self, origin: Origin, now: float) -> float:
        return origin.host.seconds_for(self._by_origin[origin], origin.delay, now)

    def _scrape(
        self, original: Callable[..., Deferred[None]], page: object, request: Request, *rest: Any
    ) -> Deferred[None]:
        with as_current(page):
            scraped = original(page, request, *rest)
        return scraped.addBoth(self._scraped, request) if self._by_page else scraped

    def _scraped(self, result: Any, request: Request) -> Any:
        self._wakeups.wake(site_of(request.url))
        return result


def _site_and_size(page: object) -> tuple[Site | None, int]:
    return (site_of(page.url), len(body_of(page))) if isinstance(page, Response) else (None, 0)


def _count_down(counts: Counter[Any], key: object) -> None:
    counts[key] -= 1
    if not counts[key]:
        del counts[key]
