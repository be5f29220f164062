"""Picks the site whose request goes next, by asking the engine and then our own capacity.

This only keeps requests out of the downloader. The checks remain the guarantee.
"""

from collections.abc import Callable
from typing import Any, Protocol

from scrapy import Request
from scrapy.crawler import Crawler

from ...politeness.engine import Politeness, SetAside, Step, Wait
from ...politeness.state import Visit
from ...urls import Site
from ..capacity import Capacity
from ..fetch.lookups import Lookups
from ..messages import Agents, from_queue, given_up
from ..round_robin import Queue, RoundRobin
from ..scraping import Scraping
from ..wakeups import Wakeups
from .site_queue import Waiting


class Source(Protocol):
    """A scheduler's queue, which has a queue for each site."""

    queued: int

    @property
    def has_unseen_work(self) -> bool:
        """Whether it has more to do than the site queues that the dispatcher was given."""


class Dispatcher:
    """One serves the queue in memory and the one on disk, since they share sites."""

    def __init__(
        self,
        crawler: Crawler,
        politeness: Politeness,
        wakeups: Wakeups,
        capacity: Capacity,
        scraping: Scraping,
        lookups: Lookups | None,
    ) -> None:
        self.sources: list[Source] = []
        self.queues: dict[Waiting, Visit | None] = {}
        self.set_aside: set[Waiting] = set()
        self.held_by_site: set[Waiting] = set()  # Those set aside, and those with any delay.
        self._politeness, self._wakeups = politeness, wakeups
        self._capacity, self._scraping, self._lookups = capacity, scraping, lookups
        self._agents = Agents(crawler)
        self._paced: dict[Request, Visit] = {}  # of those that it handed out
        self._handed_out: tuple[Request, str, Visit | None] | None = None

    def serve(self, source: Source) -> RoundRobin[Any]:
        self.sources.append(source)
        return self._wakeups.new_round_robin()

    def add(self, queue: Waiting) -> None:
        self.queues[queue] = None  # until it is first asked about

    def remove(self, queue: Waiting) -> None:
        del self.queues[queue]
        self.held_by_site.discard(queue)
        self.set_aside.discard(queue)

    def next_queue(
        self, round_robin: RoundRobin[Queue], wait_of: Callable[[Queue, float], Wait | None]
    ) -> Queue | None:
        queue = round_robin.take(wait_of, self._wakeups.now())
        if queue is None:
            self._wakeups.wake_engine_at(round_robin.next_alarm)
        return queue

    def sample_place(self, queue: Waiting) -> float | None:
        visit = self.queues[queue]
        return self._politeness.sample_place(visit) if visit else None

    def popped(self, queue: Waiting, request: Request | None) -> None:
        """It counts once Scrapy fetches it, since a custom scheduler may yet drop it."""
        self._handed_out = (request, queue.key.slot, self.queues[queue]) if request else None

    def wait_of(self, queue: Waiting, now: float) -> Wait | None:
        site = queue.key.site
        if site and (wait := self._wait_for_site(queue, site, now)):
            if isinstance(wait, SetAside):
                self.set_aside.add(queue)
            else:
                self.set_aside.discard(queue)
            if wait.reason not in ("lookup", "other lookups", "samples"):
                self.held_by_site.add(queue)
            return wait
        if queue in self.held_by_site and not _has_a_delay(self.queues[queue]):
            self.held_by_site.remove(queue)
        if self.set_aside:
            self.set_aside.discard(queue)
        wait = self._capacity.slots.wait_for(queue.key.slot, now)
        return wait or (site and self._scraping.wait_for(site, now)) or None

    def wait_for_lookups(self, now: float) -> Wait | None:
        return self._capacity.wait_for_lookups(self._politeness.lookups, now)

    def _wait_for_site(self, queue: Waiting, site: Site, now: float) -> Wait | None:
        politeness, lookups = self._politeness, self._lookups
        if (visit := self.queues[queue]) is None:
            if not lookups or politeness.config.ignores(site):
                return None
            # A site gets a state only when its turn for a lookup comes, which saves memory.
            if site not in politeness.sites.origins and (wait := self.wait_for_lookups(now)):
                return wait
            agent = self._agents.expected(_samples(queue, site)[0])
            visit = self.queues[queue] = politeness.visit(site, agent)
        answer = politeness.decide(visit, now)
        if answer is Step.SEND:
            visit.given_up = False
            return None
        if answer is Step.FETCH_RULES and lookups and not lookups.is_offline(site):
            if wait := self.wait_for_lookups(now):
                return wait
            lookups.start(visit, _samples(queue, site))
            answer = politeness.decide(visit, now)
        if not isinstance(answer, Wait):
            return None
        politeness.waits(visit, answer)
        self._wakeups.note(visit, answer)
        return answer

    def entered(self, request: Request) -> None:
        """Scrapy has taken a request into its downloader."""
        if self._handed_out and self._handed_out[0] is request:
            (_, slot, visit), self._handed_out = self._handed_out, None
            self._capacity.dispatched(request, slot)
            from_queue[request] = bool(visit and visit.origin.host.is_sampling)
            if visit and visit.given_up:
                given_up.add(request)
            if paced := visit and self._politeness.dispatched(visit):
                self._paced[request] = paced

    def left(self, request: Request) -> None:
        self._capacity.left(request)
        if request in self._paced:
            self._politeness.ended(self._paced.pop(request), self._wakeups.now())


def _has_a_delay(visit: Visit | None) -> bool:
    return visit is not None and bool(visit.delay or visit.origin.host.learned_delay)


def _samples(queue: Waiting, site: Site) -> list[Request]:
    return queue.samples() or [Request(site.origin)]  # those at hand may all be unreadable
