"""Requests that all wait for the same things, in order of priority."""

import heapq
from collections import deque
from collections.abc import Callable, Iterator, Mapping
from functools import lru_cache
from typing import Any, NamedTuple

from scrapy import Request

from ...politeness.state import BEST_SAMPLE, Host, page_name
from ..common.messages import MAX_PROXIES, proxy_of
from ..sending.backlog import QueueKey

MOST_DRAWS, NEIGHBOURS = 4, 16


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

    def pop(self) -> Any:
        priority = self._heap[0] if self._heap else next(iter(self.by_priority))
        entry = self.by_priority[priority].pop()
        self._count_removal(priority)
        return entry

    def pop_sample(self, place: float, host: Host) -> Any:
        """Take the entry at `place`, from 0 to 1, and leave the others in their order."""
        # Scrapy's queues in memory keep their entries in `q`. Another class cannot be sampled.
        lines = {key: getattr(entries, "q", entries) for key, entries in self.by_priority.items()}
        if not place or not all(isinstance(line, (deque, list)) for line in lines.values()):
            return self.pop()
        # The largest comes last, so that the far end is that of most requests.
        candidates = sorted(lines, key=lambda priority: len(lines[priority]))
        # The nearest of those that would show most is taken.
        most, (priority, index) = -1, (candidates[0], 0)
        for drawn in self._draw(lines, candidates, place):
            if (worth := _worth_as_sample(self._peek(lines[drawn[0]][drawn[1]]), host)) > most:
                most, (priority, index) = worth, drawn
            if most == BEST_SAMPLE:
                break
        entry = lines[priority][index]
        del lines[priority][index]
        self._count_removal(priority)
        return entry

    def _draw(
        self, lines: Mapping[Priority, Any], candidates: list[Priority], place: float
    ) -> Iterator[tuple[Priority, int]]:
        """The entry at `place` and a few before it, and then the same without their priority."""
        left = list(candidates)
        for _ in range(min(MOST_DRAWS, len(left))):
            index = int(place * sum(len(lines[priority]) for priority in left))
            for priority in left:
                if index < len(lines[priority]):
                    break
                index -= len(lines[priority])
            is_reversed = is_lifo(type(self.by_priority[priority]))
            for near in range(index, max(index - NEIGHBOURS, -1), -1):
                yield priority, -1 - near if is_reversed else near
            left.remove(priority)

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


def _worth_as_sample(request: Request | None, host: Host) -> int:
    if request is None:
        return 0
    return host.worth_as_sample(page_name(request.url, request.body), "retry_times" in request.meta)


def is_lifo(queue_class: type) -> bool:
    """The nearest name decides, since queuelib derives its LIFO classes from its FIFO ones."""
    names = (base.__name__ for base in queue_class.__mro__)
    return "Lifo" in next((name for name in names if "Fifo" in name or "Lifo" in name), "Lifo")
