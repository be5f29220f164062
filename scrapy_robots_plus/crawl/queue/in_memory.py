"""The storage of a PoliteQueue without JOBDIR, in which each entry is its request."""

from typing import Any

from scrapy import Request
from scrapy.crawler import Crawler
from scrapy.utils.misc import build_from_crawler

from .site_queue import Priority, QueueKey, SiteQueue, shared_priority


class InMemory:
    held_apart = 0

    def __init__(self, crawler: Crawler, queue_cls: Any, start_queue_cls: Any) -> None:
        self.queues: dict[QueueKey, SiteQueue] = {}
        self._crawler, self._classes = crawler, (queue_cls, start_queue_cls)

    def push(self, request: Request) -> SiteQueue:
        key = QueueKey.of(request.url, request.meta)
        is_start = bool(self._classes[1] and request.meta.get("is_start_request"))
        queue = self.queues.get(key) or self.queues.setdefault(key, SiteQueue(key))
        queue.push(request, shared_priority(-request.priority, is_start), self._new_queue, request)
        return queue

    def pop_own(self) -> tuple[None, bool]:
        return None, False

    def claim(self, entry: Request) -> Request:
        return entry

    def finished(self, request: Request) -> None:
        """Nothing is kept of a request that has left."""

    def close(self) -> dict[str, list[int]]:
        return {}

    def _new_queue(self, priority: Priority) -> Any:
        return build_from_crawler(self._classes[priority.is_start], self._crawler, "")
