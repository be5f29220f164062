"""Decides which lane may go, and wakes the engine when that changes.

A lane is held by a key, and every key has an event or an alarm that wakes it:

    ("rules", site)   the lookup settles, or the next attempt is due
    LOOKUPS           a lookup settles, or has been slow for long enough not to count
    ("pause", host)   the pause ends
    ("turn", host)    a request to the host leaves the downloader, or the delay ends
    ("slot", slot)    a request enters or leaves the slot, or its delay ends

These holds only keep requests out of the downloader. The middleware remains the guarantee.
"""

import math
import time
from collections.abc import Callable, Hashable, Iterator
from typing import Any

from scrapy import Request, signals
from scrapy.crawler import Crawler
from scrapy.utils.asyncio import CallLaterResult, call_later
from twisted.internet.defer import Deferred

from .. import compat
from ..pacing import Hold, Rota
from ..service import Service
from ..urls import Site
from .lanes import Lane, Route
from .sites import SiteHolds
from .slots import SlotHolds


class Dispatcher:
    def __init__(self, crawler: Crawler) -> None:
        self.lanes: set[Lane] = set()
        self.under_way: dict[Request, Lane] = {}
        self._engine = compat.engine_of(crawler)
        self._rotas: list[Rota[Lane]] = []
        self._slots = SlotHolds(crawler, self._wake)
        self._sites: SiteHolds | None = None
        if service := Service.of(crawler):
            self._sites = SiteHolds(crawler, service, self._wake, self._wake_all)
            service.places.has_polite_queue = True
            service.places.on_excused = self._on_excused
            service.backlogs.append(self._backlog)
        self._handed_out: tuple[Request, Lane] | None = None
        self._timer: CallLaterResult | None = None
        self._timer_at = math.inf
        # Every request passes here, even one that an earlier middleware answers or drops.
        compat.around(self._engine.downloader, "fetch", self._fetch)
        crawler.signals.connect(self._cancel_timer, signals.spider_closed)

    @classmethod
    def of(cls, crawler: Crawler) -> "Dispatcher":
        """One serves the queue in memory and the one on disk, since they share sites."""
        return compat.one_per_crawl(crawler, cls)

    def new_rota(self) -> Rota[Lane]:
        self._rotas.append(Rota())
        return self._rotas[-1]

    def next_lane(self, rota: Rota[Lane]) -> Lane | None:
        lane = rota.take(self._hold, time.monotonic())
        if lane is None:
            if self._sites:
                self._sites.give_up_if_nothing_else_is_left(len(self.lanes))
            self._set_timer(rota.next_alarm)
        return lane

    def hand_out(self, lane: Lane, request: Request) -> None:
        """It counts once the engine fetches it, since a custom scheduler may yet drop it."""
        self._handed_out = request, lane

    def forget(self, lane: Lane) -> None:
        self.lanes.remove(lane)

    def _hold(self, lane: Lane) -> Hold | None:
        return (self._sites and self._sites.hold(lane)) or self._slots.hold(lane)

    def _fetch(self, fetch: Callable[..., Deferred[Any]], request: Request, *args: Any) -> Any:
        if self._handed_out and self._handed_out[0] is request:
            lane, self._handed_out = self._handed_out[1], None
            self._slots.enter(lane, request)
            self.under_way[request] = lane
            if self._sites:
                self._sites.enter(lane, request)
        return fetch(request, *args).addBoth(self._left, request)

    def _left(self, result: Any, request: Request) -> Any:
        lane = self.under_way.pop(request, None)
        route = lane.route if lane else Route.of(request)
        self._slots.leave(route, request)
        if self._sites:
            self._sites.leave(route, request)
        return result

    def _on_excused(self, request: Request) -> None:
        """A redirect keeps its source's slot, and must not block that while it waits here."""
        lane = self.under_way.get(request)
        if lane and lane.delay and lane.route.site and lane.route.slot != lane.route.site.host:
            self._slots.leave(lane.route, request)

    def _wake(self, key: Hashable) -> None:
        for rota in self._rotas:
            rota.wake(key)
        compat.wake(self._engine)

    def _wake_all(self, key: Hashable) -> list[Lane]:
        compat.wake(self._engine)
        return [lane for rota in self._rotas for lane in rota.wake_all(key)]

    def _set_timer(self, when: float) -> None:
        if when < self._timer_at:
            self._cancel_timer()
            self._timer_at = when
            self._timer = call_later(max(when - time.monotonic(), 0), self._on_timer)

    def _on_timer(self) -> None:
        self._timer, self._timer_at = None, math.inf
        compat.wake(self._engine)

    def _cancel_timer(self) -> None:
        if self._timer:
            self._timer.cancel()

    def _backlog(self) -> Iterator[tuple[Site, int, float]]:
        for lane in self.lanes:
            if lane.route.site and lane.delay:
                yield lane.route.site, lane.size, lane.delay
