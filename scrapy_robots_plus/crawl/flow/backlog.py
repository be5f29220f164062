"""The requests that are still in our queues, as those who watch over the crawl see them."""

from typing import Protocol

from scrapy import Request

from ...core.host import Host
from ...core.request import QueueHead
from ...urls import Site
from ..queue.site_queue import QueueKey

AHEAD = 1000  # A lazy start() reads about this many requests ahead.
MOST_AHEAD = 100_000  # A lazy start() reads up to this many ahead, if those wait for their sites.


class Queued(Protocol):
    """One site's queue, wherever its requests are stored."""

    key: QueueKey
    size: int

    @property
    def is_persistent(self) -> bool: ...

    @property
    def highest_priority(self) -> float | None:
        """None if the queue cannot tell cheaply."""

    def peek(self) -> Request | None:
        """The request that it would give next, if it can tell."""

    def examples(self) -> list[Request]:
        """Some of its requests. The robots.txt fetch takes its headers and proxy from them."""


class SchedulerQueue(Protocol):
    """One of our queues as a scheduler has it, which has a queue for each site."""

    queued: int

    @property
    def has_unseen_work(self) -> bool:
        """Whether it has more to do than the site queues that are in the backlog."""


class Backlog:
    """A backlog stays empty in a crawl that has neither of our queues."""

    def __init__(self) -> None:
        self.scheduler_queues: list[SchedulerQueue] = []
        # A queue gets its head when it is first asked.
        self.queues: dict[Queued, QueueHead | None] = {}
        # Each host's queues, apart from those for paused paths.
        self.hosts: dict[Host, list[Queued]] = {}
        self.by_site: dict[Site, tuple[Queued, ...]] = {}
        self.suspended: set[Queued] = set()
        self.held_by_site: set[Queued] = set()  # The queues that are suspended or have a delay.
        self.may_be_answered_ahead = False  # A middleware ahead of ours may answer a request.
        self.is_start_waiting = False  # start() was told to back out, and has not yielded since.

    def add(self, queue: Queued) -> None:
        self.queues[queue] = None
        if site := queue.key.site:
            self.by_site[site] = (*self.by_site.get(site, ()), queue)

    def add_head(self, queue: Queued, head: QueueHead) -> None:
        self.queues[queue] = head
        if not head.paused_paths:
            self.hosts.setdefault(head.origin.host, []).append(queue)

    def regroup(self, host: Host) -> None:
        """An origin has left this host for another."""
        for queue in self.hosts.pop(host, ()):
            if head := self.queues[queue]:
                self.add_head(queue, head)

    def count(self, host: Host) -> int:
        """How many of a host's queued requests still wait for it."""
        heads = ((queue, self.queues[queue]) for queue in self.hosts.get(host, ()))
        return sum(queue.size for queue, head in heads if head and not head.given_up)

    def remove(self, queue: Queued) -> None:
        if (head := self.queues.pop(queue)) and not head.paused_paths:
            self.hosts[host := head.origin.host].remove(queue)
            if not self.hosts[host]:
                del self.hosts[host]
        if (site := queue.key.site) and len(of_site := self.by_site.pop(site)) > 1:
            self.by_site[site] = tuple(one for one in of_site if one is not queue)
        self.suspended.discard(queue)
        self.held_by_site.discard(queue)
