"""The queue as Scrapy's scheduler sees it."""

from typing import TYPE_CHECKING, Any

from scrapy import Request
from scrapy.crawler import Crawler
from scrapy.utils.misc import build_from_crawler

from ..common.history import HISTORY
from ..flow.backlog import QueueKey
from .dispatcher import Dispatcher
from .site_queue import Priority, SiteQueue, shared_priority

if TYPE_CHECKING:
    from ...features.jobs.job_ledger import JobLedger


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
        self.queued = 0
        self._crawler, self._classes = crawler, (downstream_queue_cls, start_queue_cls)
        self._dispatcher = Dispatcher.of(crawler)
        self._backlog = self._dispatcher.backlog
        self._round_robin = self._dispatcher.serve(self)
        self._disk = _open_ledger(crawler) if key else None
        self._queues = self._disk.job.queues if self._disk else {}
        if self._disk:
            self._dispatcher.stored_queues = self._queues
        for queue in self._queues.values():
            self.queued += queue.size
            self._add(queue)

    @classmethod
    def from_crawler(cls, crawler: Crawler, *args: Any, **kwargs: Any) -> "PoliteQueue":
        return cls(crawler, *args, **kwargs)

    @property
    def has_unseen_work(self) -> bool:
        return bool(self._disk and self._disk.suspects.waiting)

    def __len__(self) -> int:
        return self.queued + (len(self._disk.suspects.waiting) if self._disk else 0)

    def push(self, request: Request) -> None:
        queue = self._disk.push(request) if self._disk else self._push_in_memory(request)
        self.queued += 1
        if queue.size == 1:
            if self._dispatcher.goes_first(request):
                queue.keep_first()
            self._add(queue)

    def pop(self) -> Request | None:
        suspects = self._disk.suspects if self._disk and self._disk.job.was_killed else None
        while True:
            if suspects and ((suspect := suspects.take()) or suspects.hold_the_queue):
                return suspect
            queue = self._dispatcher.next_queue(self._round_robin, self._dispatcher.wait_of)
            if queue is None:
                return None
            if not self._disk and self._is_outranked_on_disk(queue):
                self._round_robin.add(queue)
                return None  # The scheduler asks the queue on disk next.
            probe = self._dispatcher.probe_for(queue)
            entry = queue.pop_probe(probe) if probe else queue.pop()
            request: Request | None = self._disk.claim(entry) if self._disk else entry
            self.queued -= 1
            if request:
                self._dispatcher.handed_out(queue, request, probe)
            if queue.size:
                self._round_robin.add(queue)
            else:
                del self._queues[queue.key]
                self._backlog.remove(queue)
            if request:
                return request

    def close(self) -> dict[str, list[int]]:
        return self._disk.close() if self._disk else {}

    def _is_outranked_on_disk(self, queue: SiteQueue) -> bool:
        stored = self._dispatcher.stored_queues.get(queue.key)
        return stored is not None and stored.next_priority.rank < queue.next_priority.rank

    def _add(self, queue: SiteQueue) -> None:
        self._dispatcher.add(queue)
        self._round_robin.add(queue)

    def _push_in_memory(self, request: Request) -> SiteQueue:
        key = QueueKey.of(request.url, request.meta)
        is_start = bool(self._classes[1] and request.meta.get("is_start_request"))
        queue = self._queues.get(key) or self._queues.setdefault(key, SiteQueue(key))
        priority = shared_priority(-request.priority, is_start)
        queue.push(request, priority, self._new_in_memory)
        if HISTORY in request.meta:
            queue.note_retry(request, priority, request)
        queue.add_example(request)
        return queue

    def _new_in_memory(self, priority: Priority) -> Any:
        return build_from_crawler(self._classes[priority.is_start], self._crawler, "")


def _open_ledger(crawler: Crawler) -> "JobLedger":
    from ...features.jobs.job_ledger import (
        JobLedger,
    )  # Only a crawl with JOBDIR loads the code for jobs.

    return JobLedger(crawler)
