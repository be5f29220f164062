"""Keeps what waits for one site from filling Scrapy's two limits for all sites.

One is CONCURRENT_REQUESTS, and capacity.py says which requests count against it. The other is
RESPONSE_MAX_ACTIVE_SIZE. Any response may be kept by a request that waits, or by a callback that
waits for one, so while something waits only the pages that are being worked on count.

Scrapy still decides whether to back out. This only raises its limits by what does not count.
"""

from collections.abc import Callable

from scrapy.crawler import Crawler

from ..compat import hooks, patches, seams
from ..compat.response_limit import IS_IN_DOWNLOADER, ResponseLimit
from .backlog import Backlog
from .capacity import Capacity
from .scraping import Scraping

# Past this multiple of the limit every response counts, or memory would have no bound.
MOST_TIMES_THE_LIMIT = 50


class Backout:
    def __init__(
        self, crawler: Crawler, backlog: Backlog, capacity: Capacity, scraping: Scraping
    ) -> None:
        self._crawler, self._engine = crawler, hooks.engine_of(crawler)
        self._backlog, self._capacity, self._scraping = backlog, capacity, scraping
        self._responses = ResponseLimit.of(crawler)
        # True until Scrapy has called our patch, or the user has been warned.
        self._may_be_unasked = True

    def install(self) -> None:
        if seams.is_present(self._crawler, seams.BACKOUT):
            patches.around_backout(self._engine, self._needs_backout)
            self._capacity.on_wait = self._wait_began
            # A paused or closing engine does not ask to back out, but media are still downloaded.
            self._scraping.on_download = self._set_limit_for_media

    def _needs_backout(self, original: Callable[[], bool]) -> bool:
        self._may_be_unasked, capacity = False, self._capacity
        is_any_uncounted = capacity.uncounted or capacity.fetches
        is_any_waiting = bool(
            capacity.waiting_for_sites
            or capacity.fetches
            or self._backlog.held_by_site
            or self._scraping.by_page
        )
        if not (is_any_uncounted or is_any_waiting or self._responses.is_lifted):
            return original()
        downloader, limit = self._engine.downloader, self._engine.downloader.total_concurrency
        self._responses.lift(is_any_waiting and self._has_room_for_pages)
        downloader.total_concurrency += capacity.not_counted if limit else 0
        try:
            return capacity.is_full or original()
        finally:
            downloader.total_concurrency = limit
            self._set_limit_for_media()

    @property
    def _has_room_for_pages(self) -> bool:
        being_worked_on = self._scraping.size - self._scraping.waiting_size
        return being_worked_on < self._responses.size and not self._is_far_over

    @property
    def _is_far_over(self) -> bool:
        return self._responses.used > MOST_TIMES_THE_LIMIT * self._responses.size

    def _set_limit_for_media(self) -> None:
        """Between calls of needs_backout, Scrapy 2.20 applies the limit to download_async."""
        if IS_IN_DOWNLOADER:
            waits_for_a_site = self._capacity.waiting_for_sites or self._backlog.held_by_site
            self._responses.lift(bool(waits_for_a_site) and not self._is_far_over)

    def _wait_began(self) -> None:
        self._set_limit_for_media()
        # Test our patch: an engine that need not back out should have called `_needs_backout`,
        # which clears the flag. If the flag is still set, this Scrapy goes past the patch.
        if self._may_be_unasked and not type(self._engine).needs_backout(self._engine):
            if self._may_be_unasked:
                seams.warn("no longer asks its downloader whether to back out", seams.BACKOUT)
            self._may_be_unasked = False
