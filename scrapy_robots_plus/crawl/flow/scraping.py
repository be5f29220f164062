"""The pages that are being scraped, and the downloads that they wait for.

Scrapy keeps a response until its items are through the pipelines. So the pages of a site whose
items wait for media are held back, before they pile up.
"""

from collections import Counter
from collections.abc import Callable
from typing import Any
from weakref import WeakSet

from scrapy import Request
from scrapy.crawler import Crawler
from scrapy.http import Response
from scrapy.utils.asyncio import is_asyncio_available
from twisted.internet.defer import Deferred

from ...core.origin import Origin
from ...core.pacing.answers import Wait
from ...urls import Site, site_of
from ..common.media import forget_failed_media
from ..common.pages import call_for, current_page, follow_callbacks, follow_items
from ..common.wakeups import OwnLimit, Wakeups
from ..compat import hooks, patches, seams
from ..compat.response_limit import ResponseLimit
from .download import Download, Media

LONGEST_BACKLOG_SECONDS = 60.0
FEW_DOWNLOADS, SMALL_SHARE = 50, 1 / 8
RECHECK_SECONDS = 1.0


class Scraping:
    def __init__(self, crawler: Crawler, wakeups: Wakeups) -> None:
        self.size = 0  # The bytes of the pages that are being scraped.
        self.waiting_size = 0  # The part of `size` whose pages wait for a download.
        self.on_download: Callable[[], None] = lambda: None
        self.queued_again: set[Request] = set()  # The pages whose downloads were cut short.
        self._crawler, self._responses = crawler, ResponseLimit.of(crawler)
        self._wakeups, self._engine = wakeups, hooks.engine_of(crawler)
        # The number of downloads that each page waits for.
        self.by_page: Counter[object] = Counter()
        self._by_origin: Counter[Origin] = Counter()
        self._by_page_site: dict[Site | None, Counter[Origin]] = {}
        self._answered: WeakSet[object] = WeakSet()  # The pages that have had a download answered.

    @property
    def downloads(self) -> int:
        return self._by_origin.total()

    def follow_pages(self) -> None:
        """From now on, know the pages' size, and which page each outside download is for."""
        if not seams.is_present(self._crawler, seams.SCRAPING):
            return
        patches.around_scrape(self._engine, self._scrape)
        # Twisted's tasks do not inherit the context that has the page.
        if not is_asyncio_available():
            follow_callbacks(self._crawler)
            follow_items(self._crawler)

    def wait_for(self, site: Site, now: float) -> Wait | None:
        if not (origins := self._by_page_site.get(site)):
            return None
        if any(self._piles_up(site, *one, now) for one in origins.items()):
            return Wait(OwnLimit.MEDIA, site, now + RECHECK_SECONDS)
        is_half_full = 2 * self.size > self._responses.size
        return Wait(OwnLimit.SCRAPER, site, now + RECHECK_SECONDS) if is_half_full else None

    def seconds_left(self, now: float) -> float:
        def seconds(origin: Origin) -> float:
            closure = origin.closure
            return self._seconds(origin, now) + (closure.seconds_left if closure else 0)

        return max(map(seconds, self._by_origin), default=0)

    def download_began(self, download: Download, origin: Origin) -> None:
        # The page holds its earlier responses until it has this one, so no limit may block it.
        if (page := current_page()) in self._answered:
            self._responses.exempt(download.request)
        download.media, site = Media(page, origin), _site_of_page(page)
        self.waiting_size += 0 if self.by_page[page] else _size_of(page)
        self.by_page[page] += 1
        self._by_origin[origin] += 1
        self._by_page_site.setdefault(site, Counter())[origin] += 1
        hooks.wake(self._engine)  # The scraper may have room now.
        self.on_download()

    def download_ended(self, download: Download) -> None:
        assert download.media
        page, origin = download.media
        site = _site_of_page(page)
        if page is not None:
            self._answered.add(page)
        _count_down(self.by_page, page)
        _count_down(self._by_origin, origin)
        _count_down(self._by_page_site[site], origin)
        self.waiting_size -= 0 if self.by_page[page] else _size_of(page)
        if not self._by_page_site[site]:
            del self._by_page_site[site]
            self._wakeups.wake(site)

    def _seconds(self, origin: Origin, now: float) -> float:
        return origin.host.seconds_for(self._by_origin[origin], origin.delay, now)

    def _piles_up(self, site: Site, origin: Origin, downloads: int, now: float) -> bool:
        """Whether the downloads that a site's pages wait for are so far behind that it must too."""
        are_many, is_failing = downloads > FEW_DOWNLOADS, origin.outage or origin.host.outage
        if are_many and not is_failing:
            return True
        # A few files on another host must not hold up the site that embeds them.
        takes_memory = self.waiting_size > SMALL_SHARE * self._responses.size
        is_harmless = origin.site.host != site.host and not (are_many or takes_memory)
        return not is_harmless and self._seconds(origin, now) > LONGEST_BACKLOG_SECONDS

    def _scrape(
        self, original: Callable[..., Deferred[None]], page: object, request: Request, *rest: Any
    ) -> Deferred[None]:
        self.size += (size := _size_of(page))
        scraping = call_for(page, original, page, request, *rest)
        return scraping.addBoth(self._scraped, request, size)

    def _scraped(self, result: Any, request: Request, size: int) -> Any:
        self.size -= size
        if request in self.queued_again and not self._wakeups.stops_at:
            self.queued_again.remove(request)
            forget_failed_media(self._engine)
        if self.by_page:
            self._wakeups.wake(site_of(request.url))
        return result


def _size_of(page: object) -> int:
    # A failure has no body, and nor has a response with a body_file.
    return len(getattr(page, "body", b""))


def _site_of_page(page: object) -> Site | None:
    return site_of(page.url) if isinstance(page, Response) else None


def _count_down(counts: Counter[Any], key: object) -> None:
    counts[key] -= 1
    if not counts[key]:
        del counts[key]
