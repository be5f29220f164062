"""Requests that all wait for the same things, in order of priority."""

import heapq
import math
from collections import deque
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from functools import lru_cache
from itertools import chain
from typing import Any, ClassVar, NamedTuple
from urllib.parse import urlsplit

from queuelib.queue import LifoMemoryQueue
from scrapy import Request

from ...core.health.attempts import Probe
from ...urls import Site, site_of
from ..common.history import HISTORY, priority_as_probe
from ..common.messages import MAX_PROXIES, PAUSED_PATHS, proxy_of
from ..compat import hooks


class QueueKey(NamedTuple):
    """All that decides when a request can start: its site, if obeyed, its slot and its pause."""

    site: Site | None
    slot: str
    paused_paths: str | None = None

    @classmethod
    def of(cls, url: str, meta: Mapping[str, Any]) -> "QueueKey":
        site, slot = site_of(url), hooks.chosen_slot(meta) if "download_slot" in meta else None
        if slot is None:
            slot = site.host if site else urlsplit(url).hostname or ""
        return cls(None if meta.get("dont_obey_robotstxt") else site, slot, meta.get(PAUSED_PATHS))


class Priority(NamedTuple):
    """Sorts first what goes first: higher priorities, and start requests after the others."""

    rank: int
    is_start: bool


# Equal priorities share one object, which saves memory with a million sites.
shared_priority = lru_cache(maxsize=256)(Priority)


class _Retry(NamedTuple):
    priority: Priority
    priority_as_probe: float


@dataclass(eq=False, slots=True)
class SiteQueue:
    is_persistent: ClassVar[bool] = False

    key: QueueKey
    size: int = 0
    _has_proxies: bool = False
    by_priority: dict[Priority, Any] = field(default_factory=dict)
    _heap: tuple[()] | list[Priority] = ()  # Only a queue with several priorities has a heap.
    _examples: tuple[Request, ...] = ()
    _first: Priority | None = None  # The oldest entry of this priority goes first.
    # The entries that have failed in this run, with the latest last.
    _retries: dict[Any, _Retry] | None = None

    def examples(self) -> list[Request]:
        """The first request, some with other proxies, and the latest of the top priority."""
        can_look = self.size > 1 and not self.is_persistent and self._is_searchable
        latest = [_line_of(self.by_priority[self.next_priority])[-1]] if can_look else []
        return [*self._examples, *latest]

    def push(
        self,
        entry: Any,
        priority: Priority,
        new: Callable[[Priority], Any],
        request: Request | None,
    ) -> None:
        """`new` makes the FIFO or LIFO queue for a priority. A resumed entry has no `request`."""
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
        if request is None:
            return
        if HISTORY in request.meta:
            self._retries = self._retries or {}
            self._retries[entry] = _Retry(priority, priority_as_probe(request))
        self._has_proxies |= "proxy" in request.meta
        # A persistent queue can read its first request back, which saves memory.
        if self._has_proxies or not (self._examples or self.is_persistent):
            self._add_example(request)

    def _add_example(self, request: Request) -> None:
        """Keep the first request, and the latest ones that each have another proxy."""
        if proxy_of(request) not in map(proxy_of, self._examples):
            first, later = self._examples[:1], self._examples[1:]
            self._examples = (*first, *later[2 - MAX_PROXIES :], request)

    def keep_first(self) -> None:
        """The queue's only entry stays ahead of any that follow, whatever their priority."""
        self._first = self.next_priority if self._is_searchable else None

    @property
    def next_priority(self) -> Priority:
        return self._heap[0] if self._heap else next(iter(self.by_priority))

    @property
    def highest_priority(self) -> float:
        return math.inf if self._first else -self.next_priority.rank

    def goes_ahead_of(self, other: "SiteQueue") -> bool:
        if bool(self._first) != bool(other._first):
            return bool(self._first)
        return self.next_priority.rank < other.next_priority.rank

    def peek(self) -> Any:
        if not self._is_searchable:
            return None
        first = self._first
        priority, index = (
            (first, 0) if first else next(self._outwards_from(0, self.next_priority.rank))
        )
        return _line_of(self.by_priority[priority])[index]

    def pop(self) -> Any:
        if first := self._first:
            self._first = None
            return self._take(first, 0)
        priority = self.next_priority
        entry = self.by_priority[priority].pop()
        self._count_removal(priority, entry)
        return entry

    def pop_probe(self, probe: Probe) -> Any:
        """Take the entry that fits a probe, or if there is none, the first entry."""
        if self._first or not self._is_searchable:
            return self.pop()
        if probe.position is None:
            found = self._find_last_failed()
        else:
            found = self._find_untried(probe.position, probe.lowest_priority)
            if not found and probe.takes_oldest_retry:
                found = self._find_oldest_retry()
            found = found or next(self._outwards_from(probe.position, self.next_priority.rank))
        return self._take(*found) if found else self.pop()

    @property
    def _is_searchable(self) -> bool:
        """A class of queue that is not Scrapy's can only be popped."""
        return all(isinstance(_line_of(one), (deque, list)) for one in self.by_priority.values())

    def _take(self, priority: Priority, index: int) -> Any:
        line = _line_of(self.by_priority[priority])
        entry = line[index]
        del line[index]
        self._count_removal(priority, entry)
        return entry

    def _find_last_failed(self) -> tuple[Priority, int] | None:
        latest_first = reversed((self._retries or {}).items())
        suitable = (one for one in latest_first if one[1].priority_as_probe > -math.inf)
        entry, retry = next(suitable, (None, None))
        if retry is None or self._find_untried(0, retry.priority_as_probe + 1):
            return None
        return retry.priority, _line_of(self.by_priority[retry.priority]).index(entry)

    def _find_oldest_retry(self) -> tuple[Priority, int] | None:
        if not self._retries:
            return None
        entry, retry = next(iter(self._retries.items()))
        return retry.priority, _line_of(self.by_priority[retry.priority]).index(entry)

    def _find_untried(self, position: float, lowest: float) -> tuple[Priority, int] | None:
        """The untried entry nearest to `position`, among those of the highest priority."""
        retries = self._retries or {}
        for rank in sorted({one.rank for one in self.by_priority if -one.rank >= lowest}):
            for priority, index in self._outwards_from(position, rank):
                if _line_of(self.by_priority[priority])[index] not in retries:
                    return priority, index
        return None

    def _outwards_from(self, position: float, rank: int) -> Iterator[tuple[Priority, int]]:
        """Where each entry of a rank is stored, from the one at `position` in popping order."""
        others, starts = Priority(rank, False), Priority(rank, True)
        ahead = len(self.by_priority.get(others, ()))
        size = ahead + len(self.by_priority.get(starts, ()))
        wanted = round(position * (size - 1))
        for place in chain(range(wanted, -1, -1), range(wanted + 1, size)):
            priority, index = (others, place) if place < ahead else (starts, place - ahead)
            is_lifo = isinstance(self.by_priority[priority], (list, LifoMemoryQueue))
            yield priority, -1 - index if is_lifo else index

    def _count_removal(self, priority: Priority, entry: Any) -> None:
        self.size -= 1
        if self.size and entry in self._examples:
            # A request that has been checked keeps its rules, which could then never be evicted.
            with suppress(Exception):  # Some subclasses of Request cannot be copied.
                self._examples = tuple(
                    one.copy() if one is entry else one for one in self._examples
                )
        if self._retries:
            self._retries.pop(entry, None)
        if len(self.by_priority[priority]):
            return
        self.by_priority.pop(priority).close()
        if self._heap and self._heap[0] == priority:
            heapq.heappop(self._heap)
        elif self._heap:
            self._heap = sorted(self.by_priority)


def _line_of(entries: Any) -> Any:
    """Scrapy's queues in memory keep their entries in `q`."""
    return getattr(entries, "q", entries)
