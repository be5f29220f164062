"""Picks the site whose request goes next, by asking the core and then the crawl's own limits.

This only keeps requests out of the downloader. The checks in flow/ remain the guarantee.
"""

from collections.abc import Callable
from typing import Any

from scrapy import Request
from scrapy.crawler import Crawler

from ...core.health.attempts import Probe
from ...core.host import Host
from ...core.pacing.answers import FETCH_RULES, MAY_GO, SEND, NotNow, Wait, WaitKind
from ...core.request import QueueHead
from ...urls import Site
from ..common.httpcache import HttpCache
from ..common.messages import Agents, is_new_start_request
from ..common.round_robin import RoundRobin
from ..common.wakeups import OwnLimit
from ..compat import hooks, seams
from ..fetch.lookups import Lookups
from ..flow.backlog import Backlog, Queued, SchedulerQueue
from ..flow.capacity import Capacity
from ..flow.download import Dispatch
from ..flow.scraping import Scraping
from ..reports.progress import Progress
from .lazy_start import LazyStart
from .site_queue import QueueKey, SiteQueue

# These waits end within moments, so a lazy start() does not read further ahead for them.
_PASSING_WAITS = (WaitKind.LOOKUP, WaitKind.PROBE, WaitKind.CHECK, OwnLimit.OTHER_LOOKUPS)
MOST_WITHOUT_RULES = 1000
MOST_COMPARED = 8  # A host with more queues, such as one for each proxy, takes them in turn.


class Dispatcher:
    """One dispatcher serves the queue in memory and the one on disk, since they share sites."""

    def __init__(
        self, crawler: Crawler, backlog: Backlog, capacity: Capacity, scraping: Scraping
    ) -> None:
        self.backlog, self._queues = backlog, backlog.queues
        self.capacity, self._scraping, self._agents = capacity, scraping, Agents.of(crawler)
        self._sites, self._wakeups = capacity.sites, capacity.wakeups
        self._slots, self._cache = capacity.slots, HttpCache.of(crawler)
        self._lookups: Lookups | None = None  # None in a crawl without the middleware.
        self._on_wait: Callable[[QueueHead, Wait], None] = lambda head, wait: None
        self.stored_queues: dict[QueueKey, SiteQueue] = {}  # The job's queues, under JOBDIR.
        # A feature may set this, and returns True for each request that it has denied.
        self.denies_at_once: Callable[[Queued, Request], bool] | None = None
        self.ignores_waits_in_memory = False  # This is set for a moment as a job's stop begins.
        self._crawler = crawler
        self._first_starts_left = max(crawler.settings.getint("CONCURRENT_REQUESTS"), 1)

    def obey(self, lookups: Lookups, progress: Progress) -> None:
        """From now on, a queue waits for its site too."""
        self._lookups, self._on_wait = lookups, progress.wait_began

    def serve(self, scheduler_queue: SchedulerQueue) -> RoundRobin[Any]:
        if not self.backlog.scheduler_queues and seams.is_present(self._crawler, seams.LAZY_START):
            LazyStart(self._wakeups, self.backlog).install(hooks.engine_of(self._crawler))
        self.backlog.scheduler_queues.append(scheduler_queue)
        return self._wakeups.new_round_robin()

    def goes_first(self, request: Request) -> bool:
        """Whether a request that opens its site's queue goes ahead of all that follow it.

        Stock Scrapy takes its first start requests at once, and they may log in. Here they stay
        in the queue while robots.txt is read.
        """
        goes_first = is_new_start_request(request) and self._first_starts_left > 0
        self._first_starts_left -= goes_first
        return goes_first

    def probe_for(self, queue: Queued) -> Probe | None:
        """The request that the queue should hand out in place of its first, to test its host."""
        head = self._queues[queue]
        health = head.origin.host.health if head and not head.given_up else None
        probe = health.next_probe if health else None
        return None if probe and self._is_next_cached(queue) else probe

    def handed_out(self, queue: Queued, request: Request, probe: Probe | None) -> None:
        head = self._queues[queue]
        lacks_rules = head is not None and head.origin.valid_until < self._wakeups.now()
        dispatch = Dispatch(
            queue.key.slot, head, probe, lacks_rules, head is not None and head.given_up
        )
        of_its_host = self.backlog.hosts.get(head.origin.host, ()) if head else ()
        if 1 < len(of_its_host) <= MOST_COMPARED:
            for other in of_its_host:
                self._wakeups.wake(other.key)
        self.capacity.downloads.handed_out(request, dispatch)

    def wait_of(self, queue: Queued, now: float) -> Wait | None:
        """What the queue must wait for. Its site's rules are looked up if they are not known."""
        site, slot, _ = queue.key
        if site is None:
            return self._slots.wait_for(slot, now)
        wait = self._wait_for_site(queue, site, now)
        if wait or self.backlog.held_by_site:
            self._note(queue, wait)
        wait = wait or self._slots.wait_for(slot, now)
        if self._scraping.by_page and not wait:
            wait = self._scraping.wait_for(site, now)
        head = self._queues[queue]
        of_its_host = self.backlog.hosts.get(head.origin.host, ()) if head else ()
        if wait or not (head and 1 < len(of_its_host) <= MOST_COMPARED):
            return wait
        return self._wait_for_higher_priority(queue, head.origin.host, now)

    def wait_for_lookups(self, now: float) -> Wait | None:
        return self._lookups.wait_to_start(now) if self._lookups else None

    def _wait_for_higher_priority(self, queue: Queued, host: Host, now: float) -> Wait | None:
        """A host's sites, such as http and https, have a queue each but one order of priority."""
        if (own := queue.highest_priority) is None:
            return None
        for other in self.backlog.hosts[host]:
            is_higher = other.highest_priority is not None and other.highest_priority > own
            if is_higher and self.wait_of(other, now) is None:
                # Each queue is its own subject, or the other might be parked behind it. The timer
                # is for the case that the other has to wait after all, and so wakes nobody.
                return Wait(OwnLimit.HIGHER_PRIORITY, queue.key, now + 1)
        return None

    def _note(self, queue: Queued, wait: Wait | None) -> None:
        backlog, head = self.backlog, self._queues[queue]
        if wait and wait.is_suspension:
            backlog.suspended.add(queue)
        else:
            backlog.suspended.discard(queue)
        if (wait and wait.kind not in _PASSING_WAITS) or _has_a_delay(head):
            backlog.held_by_site.add(queue)
        else:
            backlog.held_by_site.discard(queue)

    def _wait_for_site(self, queue: Queued, site: Site, now: float) -> Wait | None:
        sites, lookups = self._sites, self._lookups
        if lookups is None:
            return None
        if (head := self._queues[queue]) is None:
            if sites.config.ignores(site):
                return None
            # A site gets a state only when its turn for a lookup comes, which saves memory.
            if site not in sites.origins and (wait := lookups.wait_to_start(now)):
                return wait
            agent = self._agents.expected(_examples(queue, site)[0])
            head = QueueHead(sites.origin(site), agent, paused_paths=queue.key.paused_paths)
            self.backlog.add_head(queue, head)
        answer = head.decide(now)
        if answer in MAY_GO:
            if head.given_up:
                head.may_send_again()
            return None
        if answer is FETCH_RULES and not self._cache.is_replayed_without(site):
            if wait := lookups.wait_to_start(now):
                return wait
            if self._goes_without_rules():
                # The request starts the lookup itself, if it gets as far as our middleware.
                return None
            lookups.start(head, _examples(queue, site))
            answer = head.decide(now)
        if not isinstance(answer, Wait):
            return None  # The request is handed out to be denied, or to be answered by the cache.
        if answer.kind is NotNow.OUTAGE and self._goes_without_rules():
            return None
        is_allowed = answer.is_suspension and head.decide(now, needs_turn=False) is SEND
        if is_allowed and self._is_next_cached(queue):
            return None
        head.waits(answer)
        self._on_wait(head, answer)
        return answer

    def _goes_without_rules(self) -> bool:
        """A request that a middleware ahead of ours answers needs no robots.txt."""
        has_room = len(self.capacity.uncounted) < MOST_WITHOUT_RULES
        return self.backlog.may_be_answered_ahead and has_room

    def _is_next_cached(self, queue: Queued) -> bool:
        """Whether the queue's next request will not reach its site, and so need not wait."""
        request = queue.peek() if self._cache.is_asked_first else None
        return request is not None and self._cache.is_sure_to_answer(request)


def _has_a_delay(head: QueueHead | None) -> bool:
    return head is not None and bool(head.delay or head.origin.host.learned_delay)


def _examples(queue: Queued, site: Site) -> list[Request]:
    # A job's first requests may all be unreadable.
    return queue.examples() or [Request(site.origin)]
