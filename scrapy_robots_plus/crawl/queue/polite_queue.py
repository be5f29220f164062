"""The queue as Scrapy's scheduler sees it."""

from typing import Any

from scrapy import Request
from scrapy.core.scheduler import Scheduler
from scrapy.crawler import Crawler
from scrapy.utils.misc import build_from_crawler, load_object

from .. import hooks
from ..sending.backlog import QueueKey
from .dispatcher import Dispatcher
from .job import Job
from .job_claims import JobClaims
from .job_lock import JobLock
from .site_queue import Priority, SiteQueue, shared_priority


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
        self._disk = JobClaims(crawler) if key else None
        self._queues = self._disk.job.queues if self._disk else {}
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
            self._add(queue)

    def pop(self) -> Request | None:
        suspects = self._disk.suspects if self._disk and self._disk.job.was_killed else None
        while True:
            if suspects and ((suspect := suspects.take()) or suspects.hold_the_queue):
                return suspect
            queue = self._dispatcher.next_queue(self._round_robin, self._dispatcher.wait_of)
            if queue is None:
                return None
            takes_far_end = self._dispatcher.takes_far_end(queue)
            entry = queue.pop_last_untried() if takes_far_end else queue.pop()
            request: Request | None = self._disk.claim(entry) if self._disk else entry
            self.queued -= 1
            if request:
                self._dispatcher.handed_out(queue, request, takes_far_end)
            if queue.size:
                self._round_robin.add(queue)
            else:
                del self._queues[queue.key]
                self._backlog.remove(queue)
            if request:
                return request

    def close(self) -> dict[str, list[int]]:
        return self._disk.close() if self._disk else {}

    def _add(self, queue: SiteQueue) -> None:
        self._dispatcher.add(queue)
        self._round_robin.add(queue)

    def _push_in_memory(self, request: Request) -> SiteQueue:
        key = QueueKey.of(request.url, request.meta)
        is_start = bool(self._classes[1] and request.meta.get("is_start_request"))
        queue = self._queues.get(key) or self._queues.setdefault(key, SiteQueue(key))
        queue.push(request, shared_priority(-request.priority, is_start), self._new_in_memory)
        queue.add_example(request)
        return queue

    def _new_in_memory(self, priority: Priority) -> Any:
        return build_from_crawler(self._classes[priority.is_start], self._crawler, "")


def open_job(crawler: Crawler) -> None:
    """Lock and check a job before the engine exists, since closing one writes to JOBDIR."""
    settings = crawler.settings
    queue = load_object(settings["SCHEDULER_PRIORITY_QUEUE"])
    scheduler = load_object(settings["SCHEDULER"])
    is_ours = PoliteQueue in getattr(queue, "__mro__", ()) and Scheduler in scheduler.__mro__
    if settings["JOBDIR"]:
        lock = hooks.one_per_crawl(crawler, JobLock)
        try:
            if is_ours:
                hooks.one_per_crawl(crawler, Job)
        except BaseException:
            lock.release()
            raise
