"""A stop. Scheduled requests go back at once. Unless it is fast, the media of items finish."""

import logging
from typing import TYPE_CHECKING

from scrapy import Request

from ..common.messages import HOP, copy_for_scheduler
from ..common.wakeups import Closing
from ..compat import hooks
from .download import Download, Source

if TYPE_CHECKING:
    from ..components import Components

logger = logging.getLogger(__name__)

LOOK_SECONDS = 0.05
LONGEST_AFTER_A_LIMIT = 30.0
WORTH_A_LINE_SECONDS = 1.0


class Stopping:
    def __init__(self, parts: "Components") -> None:
        self._parts, self._engine = parts, hooks.engine_of(parts.crawler)
        self._wakeups, self._scraping = parts.wakeups, parts.scraping
        self._longest = parts.politeness.config.max_delay
        self._has_logged = False
        self._kept: set[Request] = set()

    def begin(self, reason: str, is_fast: bool) -> None:
        if is_fast or self._wakeups.stops_at is None:
            if reason.startswith("closespider_"):  # The user has set a limit, and means it.
                self._longest = min(self._longest, LONGEST_AFTER_A_LIMIT)
            self._wakeups.stop_within(0 if is_fast else self._longest)
            self._look()

    def has_dropped(self, result: object) -> bool:
        """Whether a download's result only says that a fast stop has cancelled it."""
        return self._wakeups.closing and hooks.was_dropped_by_fast_stop(self._engine, result)

    def keep_page_of(self, cut_short: Download) -> None:
        """The page that waits for this download would lack a file or an item, so it goes again."""
        page = getattr(cut_short.media.page, "request", None) if cut_short.media else None
        if page not in hooks.in_progress(self._engine) or page in self._kept:
            return
        has_no_effect = page.method == "GET" and not page.meta.get("dont_retry")
        if has_no_effect and hooks.is_persistent(self._parts.crawler):
            self._kept.add(page)
            self._engine.crawl(copy_for_scheduler(page))

    def _look(self) -> None:
        now, stops_at = self._wakeups.now(), self._wakeups.stops_at or 0
        has_work = hooks.is_scraping(self._engine) or any(
            HOP not in request.meta for request in hooks.in_progress(self._engine)
        )
        if has_work and now < stops_at and not self._wakeups.closing:
            self._log_time_left(now)
            self._wakeups.call_later(LOOK_SECONDS, self._look)
        else:
            self._wakeups.close()
            self._parts.fetcher.cancel()
        self._end_waits_in_slots()

    def _end_waits_in_slots(self) -> None:
        for request, fail in self._parts.slots.waiting():
            download = self._parts.active.downloads.get(request)
            is_ours = download and (download.visit or download.source is Source.FETCH)
            may_finish = self._parts.active.is_from_outside(request) and not self._wakeups.closing
            if is_ours and not may_finish:
                fail(Closing())

    def _log_time_left(self, now: float) -> None:
        left = self._scraping.seconds_left(now)
        if left > WORTH_A_LINE_SECONDS and not self._has_logged:
            self._has_logged = True
            logger.info(
                "Stopping in about %.0f s, once %d downloads for scraped items have had a turn.",
                min(left, self._longest),
                self._scraping.downloads,
            )
