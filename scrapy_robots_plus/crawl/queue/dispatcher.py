"""Picks the site whose request goes next, by asking the engine and then our own capacity.

This only keeps requests out of the downloader. The checks remain the guarantee.
"""

from collections.abc import Callable
from typing import Any

from scrapy import Request
from scrapy.crawler import Crawler
from twisted.internet.defer import Deferred

from ...politeness.engine import Politeness, Step, Wait
from ...politeness.state import Visit
from .. import hooks
from ..capacity import Capacity
from ..lookups import Lookups
from ..messages import Agents, given_up
from ..round_robin import RoundRobin
from ..wakeups import Wakeups
from .site_queue import SiteQueue


class Dispatcher:
    """One serves the queue in memory and the one on disk, since they share sites."""

    def __init__(
        self,
        crawler: Crawler,
        politeness: Politeness,
        wakeups: Wakeups,
        capacity: Capacity,
        lookups: Lookups | None,
    ) -> None:
        self.queues: dict[SiteQueue, Visit | None] = {}
        self.under_way: dict[Request, tuple[SiteQueue, Visit | None]] = {}
        self._politeness, self._wakeups = politeness, wakeups
        self._capacity, self._lookups = capacity, lookups
        self._engine, self._agents = hooks.engine_of(crawler), Agents(crawler)
        self._handed_out: tuple[Request, SiteQueue, Visit | None] | None = None

    def new_round_robin(self) -> RoundRobin[SiteQueue]:
        if not self._wakeups.round_robins:
            # Every request passes here, even one that an earlier middleware answers or drops.
            hooks.around(self._engine.downloader, "fetch", self._fetch)
        return self._wakeups.new_round_robin()

    def add(self, queue: SiteQueue) -> None:
        self.queues[queue] = None  # until it is first asked about

    def next_queue(self, round_robin: RoundRobin[SiteQueue]) -> SiteQueue | None:
        queue = round_robin.take(self._wait_of, self._wakeups.now())
        if queue is None:
            self._wakeups.wake_engine_at(round_robin.next_alarm)
        return queue

    def popped(self, queue: SiteQueue, request: Request | None) -> None:
        """It counts once Scrapy fetches it, since a custom scheduler may yet drop it."""
        visit = self.queues[queue] if queue.size else self.queues.pop(queue)
        self._handed_out = (request, queue, visit) if request else None

    def _wait_of(self, queue: SiteQueue, now: float) -> Wait | None:
        if self._lookups and (visit := self.queues[queue] or self._new_visit(queue)):
            answer = self._politeness.decide(visit, now)
            if answer is Step.FETCH_RULES and not self._lookups.is_offline(visit.origin.site):
                if wait := self._capacity.wait_for_lookups(self._politeness.lookups, now):
                    return wait
                self._lookups.start(visit, queue.by_proxy.values())
                answer = self._politeness.decide(visit, now)
            if answer is Step.SEND:
                visit.given_up = False
            if isinstance(answer, Wait):
                self._politeness.waits(visit, answer)
                self._wakeups.note(visit, answer)
                return answer
        return self._capacity.slots.wait_for(queue.key.slot, now)

    def _new_visit(self, queue: SiteQueue) -> Visit | None:
        if (site := queue.key.site) and not self._politeness.config.ignores(site):
            agent = self._agents.expected(next(iter(queue.by_proxy.values())))
            self.queues[queue] = self._politeness.visit(site, agent)
        return self.queues[queue]

    def _fetch(self, fetch: Callable[..., Deferred[Any]], request: Request, *args: Any) -> Any:
        if self._handed_out and self._handed_out[0] is request:
            (_, queue, visit), self._handed_out = self._handed_out, None
            self._capacity.dispatched(request, queue.key.slot)
            if visit and visit.given_up:
                given_up.add(request)
            self.under_way[request] = queue, visit and self._politeness.dispatched(visit)
        return fetch(request, *args).addBoth(self._left, request)

    def _left(self, result: Any, request: Request) -> Any:
        self._capacity.left(request)
        if visit := self.under_way.pop(request, (None, None))[1]:
            self._politeness.ended(visit, self._wakeups.now())
        return result
