"""The queue as Scrapy's scheduler sees it."""

from typing import Any

from scrapy import Request
from scrapy.crawler import Crawler

from .. import wiring
from ..interfaces import QueueStorage
from .in_memory import InMemory
from .site_queue import SiteQueue

# After this many denials in one pop a request is handed out, so that the event loop runs.
MOST_DROPPED = 100
# The engine never asks in vain this often before the event loop has had a turn.
MOST_POPS_IN_VAIN = 50_000


class PoliteQueue:
    """A SCHEDULER_PRIORITY_QUEUE that takes sites in turn and skips those that must wait.

    With JOBDIR the scheduler builds two, one in memory and one on disk under `key`.
    """

    def __init__(
        self,
        crawler: Crawler,
        downstream_queue_cls: Any,
        key: str,
        startprios: Any = (),
        *,
        start_queue_cls: Any = None,
    ) -> None:
        self.queued = self._pops_in_vain = 0
        self._dispatcher = wiring.dispatcher_of(crawler)
        self._round_robin, self._is_on_disk = self._dispatcher.serve(self), bool(key)
        self._now = self._dispatcher.capacity.wakeups.now
        self._storage: QueueStorage
        if self._is_on_disk:
            self._storage = wiring.storage_on_disk(crawler)
            self._dispatcher.stored_queues = self._storage.queues
        else:
            self._storage = InMemory(crawler, downstream_queue_cls, start_queue_cls)
        self._queues = self._storage.queues
        for queue in self._queues.values():
            self.queued += queue.size
            self._add(queue)

    @classmethod
    def from_crawler(cls, crawler: Crawler, *args: Any, **kwargs: Any) -> "PoliteQueue":
        return cls(crawler, *args, **kwargs)

    @property
    def has_unseen_work(self) -> bool:
        return self._storage.held_apart > 0

    def __len__(self) -> int:
        return self.queued + self._storage.held_apart

    def push(self, request: Request) -> None:
        if (queue := self._storage.push(request)) is None:
            return
        self.queued += 1
        if queue.size == 1:
            if self._dispatcher.goes_first(request):
                queue.keep_first()
            self._add(queue)

    def pop(self) -> Request | None:
        dropped, never_waits = 0, self._dispatcher.ignores_waits_in_memory and not self._is_on_disk
        while True:
            if self._is_on_disk:
                own, holds_queues = self._storage.pop_own()
                if own or holds_queues:
                    return own
            queue = self._round_robin.take(self._dispatcher.wait_of, self._now())
            if queue is None and self.queued and (never_waits or self._is_being_emptied()):
                queue = self._round_robin.take_any()
            if queue is None:
                return None
            stored = None if self._is_on_disk else self._dispatcher.stored_queues.get(queue.key)
            if stored and not never_waits and stored.goes_ahead_of(queue):
                self._round_robin.add(queue)
                return None  # The scheduler asks the queue on disk next.
            probe = self._dispatcher.probe_for(queue)
            entry = queue.pop_probe(probe) if probe else queue.pop()
            request = self._storage.claim(entry)
            self.queued -= 1
            denies = self._dispatcher.denies_at_once if dropped < MOST_DROPPED else None
            if request and denies and denies(queue, request):
                self._storage.finished(request)
                request, dropped = None, dropped + 1
            if request and never_waits:
                self._dispatcher.capacity.downloads.handed_out_for_the_stop(request)
            elif request:
                self._dispatcher.handed_out(queue, request, probe)
            if queue.size:
                self._round_robin.add(queue)
            else:
                del self._queues[queue.key]
                self._dispatcher.backlog.remove(queue)
            if request:
                return request

    def close(self) -> dict[str, list[int]]:
        return self._storage.close()

    def _is_being_emptied(self) -> bool:
        """Whether a project pops in a loop until nothing is left, so that no wait could end."""
        self._pops_in_vain += 1
        # The timer is set this late so that ordinary crawls seldom pay for one.
        if self._pops_in_vain == MOST_POPS_IN_VAIN // 2:
            self._dispatcher.capacity.wakeups.call_later(0, self._event_loop_ran)
        return self._pops_in_vain > MOST_POPS_IN_VAIN

    def _event_loop_ran(self) -> None:
        self._pops_in_vain = 0

    def _add(self, queue: SiteQueue) -> None:
        self._dispatcher.backlog.add(queue)
        self._round_robin.add(queue)
