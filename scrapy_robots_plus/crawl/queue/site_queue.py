"""Requests that all wait for the same things, in order of priority."""

import heapq
from collections import deque
from collections.abc import Callable
from functools import lru_cache
from typing import Any, NamedTuple

from queuelib.queue import LifoMemoryQueue
from scrapy import Request

from ..common.messages import MAX_PROXIES, proxy_of
from ..sending.backlog import QueueKey

MOST_LOOKED_AT = 16  # Retries seldom share a priority with untried requests.


class Priority(NamedTuple):
    """Sorts first what goes first: higher priorities, and start requests after the others."""

    rank: int
    is_start: bool


shared_priority = lru_cache(maxsize=256)(Priority)  # A million sites need not have one each.


class SiteQueue:
    __slots__ = ("_examples", "_heap", "by_priority", "key", "size")
    is_persistent = False

    def __init__(self, key: QueueKey) -> None:
        self.key, self.size = key, 0
        self.by_priority: dict[Priority, Any] = {}
        self._heap: tuple[()] | list[Priority] = ()  # Only a queue with several priorities has one.
        self._examples: tuple[Request, ...] = ()

    def examples(self) -> list[Request]:
        return list(self._examples)

    def add_example(self, request: Request) -> None:
        may_add_a_proxy = "proxy" in request.meta and len(self._examples) < MAX_PROXIES
        has_new_proxy = may_add_a_proxy and proxy_of(request) not in map(proxy_of, self._examples)
        if has_new_proxy or not self._examples:
            self._examples += (request,)

    def push(self, entry: Any, priority: Priority, new: Callable[[Priority], Any]) -> None:
        """`new` makes the FIFO or LIFO queue for a priority."""
        if (entries := self.by_priority.get(priority)) is None:
            (entries := new(priority)).push(entry)
            self.by_priority[priority] = entries
            if self._heap:
                heapq.heappush(self._heap, priority)
            elif len(self.by_priority) > 1:
                self._heap = sorted(self.by_priority)
        else:
            entries.push(entry)
        self.size += 1

    @property
    def next_priority(self) -> Priority:
        return self._heap[0] if self._heap else next(iter(self.by_priority))

    def pop(self) -> Any:
        priority = self.next_priority
        entry = self.by_priority[priority].pop()
        self._count_removal(priority)
        return entry

    def pop_last_untried(self) -> Any:
        """Take the untried entry that would come last, or if there is none, the first entry."""
        for priority in sorted(self.by_priority, reverse=True):
            entries = self.by_priority[priority]
            # Scrapy's queues in memory keep their entries in `q`. Another class cannot be searched.
            line = getattr(entries, "q", entries)
            size = len(line) if isinstance(line, (deque, list)) else 0
            is_lifo = isinstance(entries, (list, LifoMemoryQueue))
            from_far_end = range(size) if is_lifo else range(size - 1, -1, -1)
            for index in from_far_end[:MOST_LOOKED_AT]:
                request = self._peek(entry := line[index])
                if request and "retry_times" not in request.meta:
                    del line[index]
                    self._count_removal(priority)
                    return entry
        return self.pop()

    def _peek(self, entry: Any) -> Request | None:
        request: Request = entry
        return request

    def _count_removal(self, priority: Priority) -> None:
        self.size -= 1
        if len(self.by_priority[priority]):
            return
        self.by_priority.pop(priority).close()
        if self._heap and self._heap[0] == priority:
            heapq.heappop(self._heap)
        elif self._heap:
            self._heap = sorted(self.by_priority)
