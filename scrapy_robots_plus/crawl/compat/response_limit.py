"""Scrapy's limit on the size of the responses in memory, which can be lifted for a while.

The scraper had it at first. Scrapy 2.20 moved it to the downloader, and has it hold back the
requests of download_async too.
"""

import math
import sys

import scrapy
from scrapy import Request
from scrapy.crawler import Crawler

from . import hooks, seams

IS_IN_DOWNLOADER = scrapy.version_info >= (2, 20)
_IN_DOWNLOADER = seams.Seam(
    (
        "downloader.middleware._max_active_size",
        "downloader.middleware._response_active_size",
        "downloader.middleware._unscheduled_requests",
    ),
    "the responses that wait for a slow site can hold up others",
)


class ResponseLimit(hooks.OnePerCrawl):
    def __init__(self, crawler: Crawler) -> None:
        self._engine = hooks.engine_of(crawler)
        self._downloader = None  # The middleware manager, which has the limit since Scrapy 2.20.
        self._setting = crawler.settings.getint("SCRAPER_SLOT_MAX_ACTIVE_SIZE")
        if IS_IN_DOWNLOADER and seams.is_present(crawler, _IN_DOWNLOADER):
            self._downloader = self._engine.downloader.middleware
            self._setting = self._downloader._max_active_size
        self.size = self._setting or math.inf
        self.is_lifted = False

    @property
    def used(self) -> int:
        """The bytes of responses in memory, without Scrapy 2.20's guess for requests under way."""
        if self._downloader:
            return self._downloader._response_active_size
        slot = self._engine.scraper.slot
        return slot.active_size if slot and not IS_IN_DOWNLOADER else 0

    def lift(self, is_lifted: bool) -> None:
        self.is_lifted, size = is_lifted, sys.maxsize if is_lifted else self._setting
        if self._downloader:
            self._downloader._max_active_size = size
        elif not IS_IN_DOWNLOADER and self._engine.scraper.slot:
            vars(self._engine.scraper.slot).update(max_active_size=size)

    def exempt(self, request: Request) -> None:
        """The limit does not hold back this request of download_async."""
        if self._downloader:
            self._downloader._unscheduled_requests.discard(request)
