"""The queue as Scrapy's scheduler sees it."""

from itertools import count
from pathlib import Path
from typing import Any

from scrapy import Request
from scrapy.crawler import Crawler
from scrapy.utils.misc import load_object

from . import hooks
from .components import Components
from .queue import jobdir
from .queue.site_queue import DownstreamQueues, QueueKey, SiteQueue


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
        self._folder = key
        self._downstream = DownstreamQueues(
            crawler, downstream_queue_cls, start_queue_cls, on_disk=bool(key)
        )
        self._queues: dict[QueueKey, SiteQueue] = {}
        self._numbers = count()
        self._size = 0
        saved = hooks.shared_by(crawler).pop(Path(key), None)
        if saved is None:
            saved = jobdir.inspect(Path(key), startprios, self._downstream)
        self._dispatcher = Components.of(crawler).dispatcher
        self._round_robin = self._dispatcher.new_round_robin()
        self._resume(saved)

    @classmethod
    def from_crawler(cls, crawler: Crawler, *args: Any, **kwargs: Any) -> "PoliteQueue":
        return cls(crawler, *args, **kwargs)

    def __len__(self) -> int:
        return self._size

    def push(self, request: Request) -> None:
        queue = self._queue_for(request)
        before = queue.size
        queue.push(request, self._downstream)  # on disk, ValueError sends the request to memory
        self._grew(queue, before)

    def pop(self) -> Request | None:
        if (queue := self._dispatcher.next_queue(self._round_robin)) is None:
            self._downstream.close_files(
                keep=(queue.folder for queue, _ in self._dispatcher.under_way.values())
            )
            return None
        before, request = queue.size, None
        try:
            request = queue.pop(self._downstream)
        finally:
            self._size += queue.size - before
            if queue.size:
                self._round_robin.add(queue)
            else:
                del self._queues[queue.key]
            self._dispatcher.popped(queue, request)
        return request

    def close(self) -> dict[str, list[int]]:
        """The state of Scrapy's default queue, which can therefore resume the job."""
        self._downstream.close_files()
        return {key.name: queue.ranks for key, queue in self._queues.items()}

    def _queue_for(self, request: Request) -> SiteQueue:
        key = QueueKey.of(request)
        if queue := self._queues.get(key):
            return queue
        name = hooks.queue_folder(key.name) if self._folder else next(self._numbers)
        return SiteQueue(key, f"{self._folder}/{name}", bool(self._folder), request)

    def _grew(self, queue: SiteQueue, before: int) -> None:
        self._size += queue.size - before
        if not before:
            self._queues[queue.key] = queue
            self._dispatcher.add(queue)
            self._round_robin.add(queue)

    def _resume(self, saved: list[jobdir.SavedQueue]) -> None:
        for stored in saved:
            if stored.is_ours:
                queue = self._queue_for(stored.sample)
                before = queue.size
                queue.count(stored.priority, stored.size)
                self._grew(queue, before)
        for stored in saved:
            if not stored.is_ours:
                for request in jobdir.take_out(stored, self._downstream):
                    self.push(request)


def check_jobdir(crawler: Crawler) -> None:
    """Refuse a damaged job before the engine exists, since closing one writes to JOBDIR."""
    settings = crawler.settings
    queue_cls = load_object(settings["SCHEDULER_PRIORITY_QUEUE"])
    if not settings["JOBDIR"] or PoliteQueue not in getattr(queue_cls, "__mro__", ()):
        return
    paths = settings["SCHEDULER_DISK_QUEUE"], settings["SCHEDULER_START_DISK_QUEUE"]
    disk_cls, start_cls = (path and load_object(path) for path in paths)
    directory = Path(settings["JOBDIR"], "requests.queue")
    downstream = DownstreamQueues(crawler, disk_cls, start_cls, on_disk=True)
    saved = jobdir.inspect(directory, jobdir.read_state(directory), downstream)
    hooks.shared_by(crawler)[directory] = saved  # for the queue, which need not read it again
