"""Requests that all wait for the same things, in order of priority."""

import heapq
from collections.abc import Callable, Mapping
from functools import lru_cache
from typing import Any, NamedTuple, Protocol

from scrapy import Request
from scrapy.pqueues import QueueProtocol

from ...urls import Site, site_of
from ..messages import MAX_PROXIES, proxy_of


class QueueKey(NamedTuple):
    """All that decides when a request can start: its site, if that is obeyed, and its slot."""

    site: Site | None
    slot: str

    @classmethod
    def of(cls, url: str, meta: Mapping[str, Any]) -> "QueueKey":
        site, slot = site_of(url), meta.get("download_slot")
        if slot is None:
            slot = site.host if site else ""
        return cls(None if meta.get("dont_obey_robotstxt") else site, slot)


class Priority(NamedTuple):
    """Sorts first what goes first: higher priorities, and start requests after the others."""

    rank: int
    is_start: bool


shared_priority = lru_cache(maxsize=256)(Priority)  # a million sites need not have one each


class Waiting(Protocol):
    """A site's queue as the dispatcher sees it."""

    key: QueueKey
    size: int

    @property
    def is_persistent(self) -> bool: ...

    def samples(self) -> list[Request]:
        """Some of its requests. The robots.txt fetch takes its headers and proxy from them."""


class SiteQueue:
    __slots__ = ("_heap", "_samples", "by_priority", "key", "size")
    is_persistent = False

    def __init__(self, key: QueueKey) -> None:
        self.key, self.size = key, 0
        self.by_priority: dict[Priority, Any] = {}
        self._heap: tuple[()] | list[Priority] = ()  # only for several priorities
        self._samples: tuple[Request, ...] = ()

    def samples(self) -> list[Request]:
        return list(self._samples)

    def add_sample(self, request: Request) -> None:
        if not self._samples or (
            "proxy" in request.meta
            and len(self._samples) < MAX_PROXIES
            and proxy_of(request) not in map(proxy_of, self._samples)
        ):
            self._samples += (request,)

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
        entries: QueueProtocol = self.by_priority[priority]
        entry, self.size = entries.pop(), self.size - 1
        if not len(entries):
            self.by_priority.pop(priority).close()
            if self._heap:
                heapq.heappop(self._heap)
        return entry
