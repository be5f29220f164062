"""All that waits in a crawl, so that one call wakes it and a stopping crawl can end every wait."""

import asyncio
import logging
import math
import time
from collections.abc import Awaitable, Callable, Hashable
from enum import Enum, auto
from functools import partial
from typing import Any

from scrapy.crawler import Crawler
from scrapy.exceptions import IgnoreRequest
from scrapy.utils.asyncio import CallLaterResult, call_later
from scrapy.utils.defer import maybe_deferred_to_future
from twisted.internet.defer import Deferred

from ...core.waiting import Sleepers
from ..compat import hooks
from .round_robin import RoundRobin

logger = logging.getLogger(__name__)

SUSPENDED = object()  # This subject is woken when a request is suspended.


class OwnLimit(Enum):
    """The kinds of wait that are the crawl's own, beside those that the core has for sites."""

    ROOM = auto()
    OTHER_LOOKUPS = auto()
    SLOT_CONCURRENCY = auto()
    SLOT_DELAY = auto()
    MEDIA = auto()
    SCRAPER = auto()
    EQUAL_REQUEST = auto()
    OWN_DELAY = auto()
    HIGHER_PRIORITY = auto()


class Closing(IgnoreRequest):
    """Ends a wait because the crawl is stopping. Spiders never see it."""


class Wakeups:
    """The crawl's sleepers and timers. This is also its `Clock`."""

    def __init__(self, crawler: Crawler) -> None:
        self.stops_at: float | None = None  # None until the crawl begins to stop.
        self.closing = self.is_cancelled = False
        self.now, self.date = time.monotonic, time.time
        self._engine = hooks.engine_of(crawler)
        self._sleepers = Sleepers()
        self._round_robins: list[RoundRobin[Any]] = []
        self._timer: CallLaterResult | None = None
        self._timer_at = math.inf

    def call_later(self, seconds: float, call: Callable[[], None]) -> CallLaterResult:
        return call_later(seconds, call)

    def spawn(self, function: Callable[[], Awaitable[None]]) -> None:
        """Start a task in a moment, so that it is not over before the caller waits for it."""

        async def run() -> None:
            try:
                await function()
            except Closing:
                pass
            except asyncio.CancelledError:  # The event loop is shutting down under the crawl.
                self.closing = self.is_cancelled = True
            except Exception:
                # Stop the crawl, or whatever waits for this task would wait for ever.
                logger.exception("A background task failed, so the crawl stops.")
                if not self.closing:
                    await hooks.close(self._engine, "robots_error", has_failed=True)

        call_later(0, lambda: None if self.is_cancelled else hooks.spawn(run()))

    def new_round_robin(self) -> RoundRobin[Any]:
        self._round_robins.append(RoundRobin(self.wake_engine_at))
        return self._round_robins[-1]

    async def sleep(self, seconds: float = math.inf, subject: Hashable = ()) -> None:
        """Wait for `seconds`, or until `subject` is woken."""
        if self.closing:
            raise Closing
        woken: Deferred[None] = Deferred()
        # On Twisted's own reactors, sleepers that wake sleepers at once would recurse.
        self._sleepers.add(subject, sleeper := partial(call_later, 0, _fire, woken))
        timer = call_later(max(seconds, 0), _fire, woken) if seconds < math.inf else None
        try:
            await maybe_deferred_to_future(woken)
        finally:
            if timer:
                timer.cancel()
            self._sleepers.discard(subject, sleeper)
        if self.closing:
            raise Closing

    def wake(self, subject: Hashable) -> None:
        if self.is_cancelled:
            return
        if subject in self._sleepers.by_subject:
            self._sleepers.wake(subject)
        for round_robin in self._round_robins:
            if subject in round_robin.parked:
                round_robin.wake(subject)
                hooks.wake(self._engine)

    def wake_engine_at(self, when: float) -> None:
        if when < self._timer_at and not self.closing:
            self._cancel_timer()
            self._timer_at = when
            self._timer = call_later(max(when - self.now(), 0), self._on_timer)

    def stop_within(self, seconds: float) -> None:
        self.stops_at = self.now() + seconds
        self.wake_sleepers()

    def wake_sleepers(self) -> None:
        self._sleepers.wake_all()

    def close(self) -> None:
        self.closing = True
        self._cancel_timer()
        self._sleepers.wake_all()

    def _on_timer(self) -> None:
        self._timer, self._timer_at = None, math.inf
        hooks.wake(self._engine)

    def _cancel_timer(self) -> None:
        if self._timer:
            self._timer.cancel()


def _fire(woken: Deferred[None]) -> None:
    if not woken.called:
        woken.callback(None)
