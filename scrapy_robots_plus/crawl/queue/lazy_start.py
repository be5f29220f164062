"""Keeps Scrapy's recipe for a lazy start() working with a queue that holds requests back.

The recipe waits for scheduler_empty while the engine needs to back out. With such a queue the
downloader is seldom full, and the scheduler often has nothing to give. So once enough is queued,
start() is told to back out, and the signal is withheld.
"""

from collections.abc import AsyncIterator, Callable
from typing import Any

from scrapy import Request
from scrapy.crawler import Crawler

from .. import hooks
from ..wakeups import Wakeups
from .dispatcher import Dispatcher

AHEAD = 1000
AHEAD_WHILE_SET_ASIDE = 100_000
# With a backlog, running the engine's loop after each start request would only cost time.
BATCH, DISPATCH_SECONDS = 100, 0.01
RECOUNT_REQUESTS, RECOUNT_SECONDS = 50, 0.2


class LazyStart:
    def __init__(self, crawler: Crawler, wakeups: Wakeups, dispatcher: Dispatcher) -> None:
        self.is_waiting = False  # start() was told to back out, and has not yielded since
        self._wakeups, self._dispatcher = wakeups, dispatcher
        self._in_start = self._in_engine = self._has_yielded = False
        self._dispatched_at = 0.0
        self._next: Request | None = None
        self._held, self._counted_of, self._counted_at = 0, 0, 0.0
        engine = hooks.engine_of(crawler)
        scheduler = hooks.scheduler_of(engine)
        self._pop = scheduler.next_request
        hooks.around(scheduler, "next_request", self._next_request)
        hooks.around(engine, "needs_backout", self._needs_backout)
        hooks.around_dispatch(engine, self._dispatch)
        hooks.around_start(engine, self._start)

    async def _start(self, outputs: AsyncIterator[Any]) -> AsyncIterator[Any]:
        self._in_start = True
        try:
            async for output in outputs:
                self._in_start = self.is_waiting = False
                self._has_yielded = True
                yield output
                self._in_start = True
        finally:
            self._in_start = self.is_waiting = False

    def _dispatch(self, original: Callable[[], None]) -> None:
        self._in_engine, self._dispatched_at = True, self._wakeups.now()
        try:
            original()
        finally:
            self._in_engine = False

    def _needs_backout(self, original: Callable[[], bool]) -> bool:
        if self._in_engine:
            if original():
                return True
            if self._next is None and self._is_far_ahead():
                self._next = self._pop()  # the engine sends the signal if it finds nothing itself
                return self._next is None
            return False
        if self._in_start:
            self.is_waiting = original() or self._is_far_ahead()
            return self.is_waiting
        if self._has_yielded:  # the engine asks whether to run its loop before it takes more
            self._has_yielded = False
            is_recent = self._wakeups.now() < self._dispatched_at + DISPATCH_SECONDS
            queued = self._queued()
            return (is_recent and queued > BATCH and queued % BATCH > 0) or original()
        return original()

    def _queued(self) -> int:
        queued = 0
        for source in self._dispatcher.sources:
            queued += source.queued
        return queued

    def _next_request(self, original: Callable[[], Request | None]) -> Request | None:
        request, self._next = self._next, None
        return request or original()

    def _is_far_ahead(self) -> bool:
        queued = self._queued()
        if not AHEAD <= queued < AHEAD_WHILE_SET_ASIDE or not self._dispatcher.held_by_site:
            return queued >= AHEAD
        now = self._wakeups.now()
        if abs(queued - self._counted_of) > RECOUNT_REQUESTS or now > self._counted_at:
            self._held = sum(queue.size for queue in self._dispatcher.held_by_site)
            self._counted_of, self._counted_at = queued, now + RECOUNT_SECONDS
        return queued - self._held >= AHEAD
