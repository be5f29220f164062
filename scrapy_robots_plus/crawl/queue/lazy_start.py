"""Keeps Scrapy's recipe for a lazy start() working with a queue that holds requests back.

The recipe waits for scheduler_empty while the engine needs to back out. With such a queue the
downloader is seldom full, and the scheduler often has nothing to give. So once enough is queued,
start() is told to back out, and the signal is withheld.
"""

from collections.abc import AsyncIterator, Callable
from contextlib import ExitStack
from operator import attrgetter
from typing import Any

from scrapy.core.engine import ExecutionEngine

from ..common.wakeups import Wakeups
from ..compat import hooks, patches
from ..flow.backlog import AHEAD, MOST_AHEAD, Backlog

# With a backlog, running the engine's loop after each start request would only cost time.
BATCH, DISPATCH_SECONDS = 100, 0.01
RECOUNT_REQUESTS, RECOUNT_SECONDS = 50, 0.2

_queued_in = attrgetter("queued")


class LazyStart:
    def __init__(self, wakeups: Wakeups, backlog: Backlog) -> None:
        self._wakeups, self._backlog = wakeups, backlog
        self._is_in_start = self._is_in_engine = self._has_yielded = False
        self._patches = ExitStack()  # These patches are undone when start() ends.
        self._dispatched_at = 0.0
        self._held, self._counted_of, self._counted_until = 0, 0, 0.0

    def install(self, engine: ExecutionEngine) -> None:
        patches.around_start(engine, self._start)
        if hooks.has_start(engine):
            self._patches.callback(patches.around_engine_backout(engine, self._needs_backout))
            self._patches.callback(patches.around_dispatch(engine, self._dispatch))
        patches.withhold_scheduler_empty(engine, self._is_far_ahead)

    async def _start(self, outputs: AsyncIterator[Any]) -> AsyncIterator[Any]:
        self._is_in_start = True
        try:
            async for output in outputs:
                self._is_in_start = self._backlog.is_start_waiting = False
                self._has_yielded = True
                yield output
                self._is_in_start = True
        finally:
            self._is_in_start = self._backlog.is_start_waiting = False
            self._patches.close()

    def _dispatch(self, original: Callable[[], None]) -> None:
        self._is_in_engine, self._dispatched_at = True, self._wakeups.now()
        try:
            original()
        finally:
            self._is_in_engine = False

    def _needs_backout(self, original: Callable[[], bool]) -> bool:
        """Three callers ask this, and only the engine's loop gets Scrapy's own answer."""
        if self._is_in_engine:
            return original()
        if self._is_in_start:
            self._backlog.is_start_waiting = original() or self._is_far_ahead()
            return self._backlog.is_start_waiting
        # After each request of start(), the engine asks whether to run its loop first.
        if self._has_yielded:
            self._has_yielded = False
            has_just_run = self._wakeups.now() < self._dispatched_at + DISPATCH_SECONDS
            queued = sum(map(_queued_in, self._backlog.scheduler_queues))
            is_within_batch = queued > BATCH and queued % BATCH > 0
            return (has_just_run and is_within_batch) or original()
        return original()

    def _is_far_ahead(self) -> bool:
        queued = sum(map(_queued_in, self._backlog.scheduler_queues))
        if not AHEAD <= queued < MOST_AHEAD or not self._backlog.held_by_site:
            return queued >= AHEAD
        now = self._wakeups.now()
        if abs(queued - self._counted_of) > RECOUNT_REQUESTS or now > self._counted_until:
            self._held = sum(queue.size for queue in self._backlog.held_by_site)
            self._counted_of, self._counted_until = queued, now + RECOUNT_SECONDS
        return queued - self._held >= AHEAD
