"""A graceful stop. Scheduled requests go back at once, and the media of scraped items finish."""

import logging
from typing import TYPE_CHECKING

from .. import hooks
from ..common.messages import HOP
from ..common.wakeups import Closing
from .download import Source

if TYPE_CHECKING:
    from ..components import Components

logger = logging.getLogger(__name__)

LOOK_SECONDS = 0.05
WORTH_A_LINE_SECONDS = 1.0


class Stopping:
    def __init__(self, parts: "Components") -> None:
        self._parts, self._engine = parts, hooks.engine_of(parts.crawler)
        self._wakeups, self._scraping = parts.wakeups, parts.scraping
        self._longest = parts.politeness.config.max_delay
        self._has_logged = False

    def begin(self) -> None:
        if self._wakeups.stops_at is None:
            self._wakeups.stop_within(self._longest)
            self._look()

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
            is_scheduled = download and download.source is Source.SCHEDULER
            if is_ours and (is_scheduled or self._wakeups.closing):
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
