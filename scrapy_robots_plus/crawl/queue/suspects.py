"""Finds the request that kills its process, among those that were under way at a crash.

A request has a strike for each crash that it was under way at. The strike is written before the
request starts, and taken back when it ends, because a process that dies writes nothing.
"""

import logging
import math
from collections import deque
from typing import TYPE_CHECKING, Any

from scrapy import Request
from scrapy.crawler import Crawler

from ...robotstxt.text import printable
from ...urls import without_credentials
from .. import hooks
from ..components import Components

if TYPE_CHECKING:
    from .ledger import Ledger

logger = logging.getLogger(__name__)

MOST_STRIKES = 3
PATIENCE_SECONDS = 10.0  # A slow download holds up the others for no longer than this.
LAST_STRIKE_SECONDS = 300.0


class Suspects:
    """Suspects go one at a time, and at the last strike alone, so that none pays for another."""

    def __init__(self, crawler: Crawler, ledger: "Ledger[Any]") -> None:
        self.waiting: deque[tuple[Request, int]] = deque()
        self._crawler, self._ledger, self._parts = crawler, ledger, Components.of(crawler)
        self._running: Request | None = None
        self._runs_alone = False
        self._waits_until = math.inf

    def add(self, request: Request, strikes: int) -> None:
        if strikes < MOST_STRIKES:
            self.waiting.append((request, strikes))
            return
        logger.error(
            "The process died %d times while it handled %s. That request is set aside in %s.",
            strikes,
            printable(without_credentials(request.url)),
            self._ledger.set_aside(request),
        )
        hooks.stats_of(self._crawler).inc_value("robots_plus/queue/crashed")

    @property
    def hold_the_queue(self) -> bool:
        """Whether other requests must wait, for a suspect that is to run alone."""
        if self._running:
            return self._runs_alone
        return bool(self.waiting) and self.waiting[0][1] == MOST_STRIKES - 1

    def take(self) -> Request | None:
        wakeups = self._parts.wakeups
        if self._running and wakeups.now() >= self._waits_until:
            if self._runs_alone:  # Others may go now, but no suspect, for whom it could pay.
                self._runs_alone, self._waits_until = False, wakeups.now() + LAST_STRIKE_SECONDS
            else:
                self.finished(self._running)
        if self._running or not self.waiting:
            wakeups.wake_engine_at(self._waits_until)
            return None
        others_are_under_way = len(self._ledger.claims) > len(self.waiting)
        self._waits_until = min(self._waits_until, wakeups.now() + PATIENCE_SECONDS)
        if self.hold_the_queue and others_are_under_way and wakeups.now() < self._waits_until:
            wakeups.wake_engine_at(self._waits_until)
            return None
        self._runs_alone = self.hold_the_queue
        request, strikes = self.waiting.popleft()
        self._running, self._waits_until = request, wakeups.now() + PATIENCE_SECONDS
        self._ledger.note_strikes(request, strikes + 1)
        self._parts.active.scheduler_gave(request)
        return request

    def finished(self, request: Request) -> None:
        if request is self._running:
            self._running, self._waits_until = None, math.inf
        if self.waiting or self._runs_alone:
            hooks.wake(hooks.engine_of(self._crawler))
