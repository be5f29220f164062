"""A stop. Waiting requests go back to the scheduler. Unless it is fast, items' media finish."""

import logging
import math
from collections.abc import Callable
from typing import Any

from scrapy.crawler import Crawler

from ...core.pacing.answers import Wait
from ...core.request import RequestState
from ..common.messages import HOP, copy_for_scheduler, request_states
from ..common.wakeups import Closing
from ..compat import hooks, patches
from .capacity import Capacity
from .download import Download, Source
from .scraping import Scraping

logger = logging.getLogger(__name__)

LOOK_SECONDS = 0.05
LONGEST_AFTER_A_LIMIT = 30.0
WORTH_A_LINE_SECONDS = 1.0


class Stopping:
    def __init__(self, crawler: Crawler, capacity: Capacity, scraping: Scraping) -> None:
        self.capacity, self.scraping = capacity, scraping
        # Called as a stop begins that has time for more pages, with the seconds that it has.
        self.on_time_for_pages: Callable[[float], None] = lambda seconds: None
        # Called once the last wait has been ended.
        self.on_closed: Callable[[], None] = lambda: None
        self.on_scheduler_closing: Callable[[str], None] = lambda reason: None
        self._crawler, self._engine = crawler, hooks.engine_of(crawler)
        self._wakeups, self._longest = capacity.wakeups, capacity.sites.config.max_delay
        self._has_logged = self._is_interrupted = False

    def begin(self, reason: str, is_fast: bool) -> None:
        self._is_interrupted |= is_fast or reason == "shutdown"
        if self._wakeups.stops_at is None:
            patches.before_scheduler_closes(self._engine, self._scheduler_closing)
        if is_fast or self._wakeups.stops_at is None:
            # The user has set a limit on the crawl, so its stop must be short.
            if is_at_a_limit := reason.startswith("closespider_"):
                self._longest = min(self._longest, LONGEST_AFTER_A_LIMIT)
            self._wakeups.stop_within(0 if is_fast else self._longest)
            # A spider that closes itself, as after a failed login, wants nothing more sent.
            is_from_outside = is_at_a_limit or reason == "shutdown"
            if is_from_outside and not (is_fast or self.scraping.downloads):
                self.on_time_for_pages(self._longest)
            self._look()

    def lets_wait(self, download: Download, state: RequestState, wait: Wait) -> bool:
        """Whether a download may make this wait during the stop."""
        now, stops_at = self._wakeups.now(), self._wakeups.stops_at or 0
        is_too_far_off = stops_at < wait.until < math.inf
        # A page does not hold up the stop for a site that keeps failing, or has asked for a pause.
        suspension = state.suspension(now) if download.source is Source.SCHEDULER else None
        is_site_away = suspension is not None and suspension.is_lasting(now)
        return not (is_too_far_off or is_site_away) and self._may_finish(download)

    def has_dropped(self, result: object) -> bool:
        """Whether a download's result only says that a fast stop has cancelled it."""
        return self._wakeups.closing and hooks.was_dropped_by_fast_stop(self._engine, result)

    def take_back(self, download: Download, result: Any) -> Any:
        """Keep a download that a fast stop has dropped. Returns what the engine gets for it."""
        self.keep_page_of(download)
        is_scheduled = download.source is Source.SCHEDULER
        return copy_for_scheduler(download.request) if is_scheduled else result

    def end_unchecked(self, result: Any, download: Download) -> Any:
        """End a download in a crawl that has our queue, but not our middleware."""
        self.capacity.left(download, result)
        return self.take_back(download, result) if self.has_dropped(result) else result

    def keep_page_of(self, cut_short: Download) -> None:
        """Queue again the page that waits for this download, which would lack a file or item."""
        page = _page_of(cut_short)
        if page not in hooks.in_progress(self._engine) or page in self.scraping.queued_again:
            return
        has_no_effect = page.method == "GET" and not page.meta.get("dont_retry")
        if has_no_effect and hooks.is_persistent(self._crawler):
            self.scraping.queued_again.add(page)
            self._engine.crawl(copy_for_scheduler(page))

    def keep_page_if_its_hours_are_over(self, cut_short: Download) -> None:
        """Keep a page whose site has closed.

        One on an open site would go again at once, for ever.
        """
        state = request_states.get(page) if (page := _page_of(cut_short)) else None
        if state and state.origin.closure:
            self.keep_page_of(cut_short)

    def _may_finish(self, download: Download) -> bool:
        """A stop waits only for downloads that no scheduler could take back."""
        is_unstorable = download.request in self.capacity.downloads.unstorable
        return is_unstorable or download.source is not Source.SCHEDULER

    def _scheduler_closing(self, reason: str) -> None:
        self._wakeups.close()  # The engine may be gone before `_look` runs again.
        self.on_scheduler_closing(reason)

    def _look(self) -> None:
        now, stops_at = self._wakeups.now(), self._wakeups.stops_at or 0
        if self.scraping.downloads and self.capacity.downloads.unstorable:
            # Pages must not take the turns that a scraped item needs for its media.
            self.capacity.downloads.unstorable.clear()
            self._wakeups.wake_sleepers()
        has_work = hooks.is_scraping(self._engine) or any(
            HOP not in request.meta for request in hooks.in_progress(self._engine)
        )
        if has_work and not self._wakeups.closing and (now < stops_at or self._goes_as_in_stock):
            self._log_time_left(now)
            self._wakeups.call_later(LOOK_SECONDS, self._look)
        else:
            self._wakeups.close()
            self.on_closed()
        self._end_waits_in_slots()

    @property
    def _goes_as_in_stock(self) -> bool:
        """Whether a crawl that ends itself lets its downloads finish, since no job keeps them."""
        may_cut_off = self._is_interrupted or hooks.is_persistent(self._crawler)
        return not (may_cut_off or self.capacity.waiting_for_sites)

    def _end_waits_in_slots(self) -> None:
        for request, fail in self.capacity.slots.waiting():
            download = self.capacity.downloads.get(request)
            is_ours = download and (download.state or download.source is Source.FETCH)
            if download and is_ours and (self._wakeups.closing or not self._may_finish(download)):
                fail(Closing())

    def _log_time_left(self, now: float) -> None:
        left = self.scraping.seconds_left(now)
        if left > WORTH_A_LINE_SECONDS and not self._has_logged:
            self._has_logged = True
            logger.info(
                "Stopping in about %.0f s, once %d downloads for scraped items have had a turn.",
                min(left, self._longest),
                self.scraping.downloads,
            )


def _page_of(download: Download) -> Any:
    """The request of the page that waits for a download, or None."""
    return getattr(download.media.page, "request", None) if download.media else None
