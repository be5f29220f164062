"""The requests that have left a job's or a fleet's queue, and stay stored until they are done.

A claim ends only once all that came of its request is stored, its items included.

A request has a strike for each crash that it was under way at. The strike is written before the
request starts, and taken back when it ends, because a process that dies writes nothing.
"""

import logging
import math
from abc import ABC, abstractmethod
from collections import deque
from typing import Any, Generic, TypeVar

from scrapy import Request
from scrapy.crawler import Crawler

from ...crawl.compat import hooks
from ...crawl.flow.capacity import Capacity
from ...robotstxt.text import printable
from ...urls import without_credentials
from . import patches
from .feeds import Feeds
from .unbuilt import Unbuilt

logger = logging.getLogger(__name__)

MOST_STRIKES = 3
PATIENCE_SECONDS = 10.0  # A slow download holds up the others for no longer than this.
LAST_STRIKE_SECONDS = 300.0

Id = TypeVar("Id")


class Ledger(ABC, Generic[Id]):
    """A subclass writes each change to where its requests are stored."""

    def __init__(self, crawler: Crawler, capacity: Capacity, follows_a_kill: bool) -> None:
        self.claims: dict[Request, Id] = {}
        self.held: dict[Request, Id] = {}  # The requests that are finished, but wait for a feed.
        self.suspects, self.unbuilt = Suspects(crawler, capacity, self), Unbuilt(crawler)
        self._feeds = Feeds(crawler, self._items_stored, follows_a_kill)
        self._struck: set[Request] = set()
        patches.when_finished(hooks.engine_of(crawler), self.finished)

    def note_strikes(self, request: Request, strikes: int) -> None:
        self._struck.add(request)
        self.write_strikes(request, strikes)

    def finished(self, request: Request) -> None:
        if request not in self.claims:
            return
        if request in self._struck:
            self._struck.remove(request)
            self.write_strikes(request, 0)
        id = self.claims.pop(request)
        self.suspects.finished(request)
        if self._feeds.holds(request):
            self.held[request] = id
            self.write_held(id)
        else:
            self.write_done(id, was_held=False)

    def _items_stored(self, request: Request) -> None:
        if request in self.held:
            self.write_done(self.held.pop(request), was_held=True)

    @abstractmethod
    def write_strikes(self, request: Request, strikes: int) -> None: ...

    @abstractmethod
    def write_held(self, id: Id) -> None: ...

    @abstractmethod
    def write_done(self, id: Id, was_held: bool) -> None: ...

    @abstractmethod
    def quarantine(self, request: Request) -> str:
        """End the claim of a request that kills its process, and say where the user finds it."""


class Suspects:
    """Finds the request that kills its process, among those with a strike.

    They go one at a time, and at the last strike alone, so that none pays for another.
    """

    def __init__(self, crawler: Crawler, capacity: Capacity, ledger: Ledger[Any]) -> None:
        self.waiting: deque[tuple[Request, int]] = deque()
        self._crawler, self._ledger, self._capacity = crawler, ledger, capacity
        self._running: Request | None = None
        self._runs_alone = False
        self._waits_until = math.inf

    def add(self, request: Request, strikes: int) -> None:
        if strikes < MOST_STRIKES:
            self.waiting.append((request, strikes))
            return
        logger.error(
            "The process died or froze %d times while it handled %s. That request is moved to %s.",
            strikes,
            printable(without_credentials(request.url)),
            self._ledger.quarantine(request),
        )
        hooks.stats_of(self._crawler).inc_value("robots_plus/queue/crashed")

    @property
    def hold_the_queue(self) -> bool:
        """Whether other requests must wait, for a suspect that is to run alone."""
        if self._running:
            return self._runs_alone
        return bool(self.waiting) and self.waiting[0][1] == MOST_STRIKES - 1

    def take(self) -> Request | None:
        wakeups = self._capacity.wakeups
        if self._running and wakeups.now() >= self._waits_until:
            # Other requests may go now, but no suspect, whose crash would strike this one too.
            if self._runs_alone:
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
        self._capacity.downloads.scheduler_gave(request)
        return request

    def finished(self, request: Request) -> None:
        if request is self._running:
            self._running, self._waits_until = None, math.inf
        if self.waiting or self._runs_alone:
            hooks.wake(hooks.engine_of(self._crawler))
