"""Requests that all wait for the same things, in order of priority."""

import heapq
from collections.abc import Iterable
from contextlib import suppress
from hashlib import blake2s
from pathlib import Path
from typing import Any, NamedTuple

from scrapy import Request
from scrapy.crawler import Crawler
from scrapy.pqueues import QueueProtocol
from scrapy.utils.httpobj import urlparse_cached
from scrapy.utils.misc import build_from_crawler

from ...urls import Site, site_of
from ..messages import MAX_PROXIES, proxy_of

MAX_OPEN = 16


class QueueKey(NamedTuple):
    """All that decides when a request can start: its site, if that is obeyed, and its slot."""

    site: Site | None
    slot: str

    @classmethod
    def of(cls, request: Request) -> "QueueKey":
        site = None if request.meta.get("dont_obey_robotstxt") else site_of(request.url)
        slot = request.meta.get("download_slot")
        return cls(site, (urlparse_cached(request).hostname or "") if slot is None else slot)

    @property
    def name(self) -> str:
        """Stands where the default queue has a slot's name, and is short enough for a folder."""
        identity = ascii((self.site and self.site.origin, self.slot)).encode()
        host = self.site.host if self.site else ""
        return f"{host[:40]}@{blake2s(identity, digest_size=12).hexdigest()}"


class Priority(NamedTuple):
    """Sorts first what goes first: higher priorities, and start requests after the others."""

    rank: int
    is_start: bool

    def path(self, folder: str | Path) -> str:
        return f"{folder}/{self.rank}{'s' if self.is_start else ''}"


class DownstreamQueues:
    """Scrapy's own FIFO and LIFO queues, one per site and priority, laid out as its default does.

    On disk only the latest few are open, so no number of sites can run out of files.
    """

    def __init__(self, crawler: Crawler, queue_cls: Any, start_cls: Any, on_disk: bool) -> None:
        self.on_disk = on_disk
        self._crawler, self._queue_cls, self._start_cls = crawler, queue_cls, start_cls
        self._open: dict[tuple[str, Priority], QueueProtocol] = {}

    def priority_of(self, request: Request) -> Priority:
        is_start = bool(self._start_cls and request.meta.get("is_start_request"))
        return Priority(-request.priority, is_start)

    def build(self, folder: str | Path, priority: Priority) -> QueueProtocol:
        """A queue that the caller must close."""
        cls = self._start_cls if priority.is_start else self._queue_cls
        requests: QueueProtocol = build_from_crawler(cls, self._crawler, priority.path(folder))
        return requests

    def open(self, folder: str, priority: Priority) -> QueueProtocol:
        if (requests := self._open.get((folder, priority))) is None:
            if self.on_disk and len(self._open) >= MAX_OPEN:
                self._open.pop(next(iter(self._open))).close()
            requests = self._open[folder, priority] = self.build(folder, priority)
        return requests

    def drop_if_empty(self, folder: str, priority: Priority) -> None:
        if not len(self._open[folder, priority]):
            self._open.pop((folder, priority)).close()
            if self.on_disk:
                with suppress(OSError):  # other priorities remain
                    Path(folder).rmdir()

    def close_files(self, keep: Iterable[str] = ()) -> None:
        if self.on_disk:
            kept = set(keep)
            for key in [key for key in self._open if key[0] not in kept]:
                self._open.pop(key).close()


class SiteQueue:
    __slots__ = ("_priorities", "_sizes", "by_proxy", "folder", "key", "on_disk", "size")

    def __init__(self, key: QueueKey, folder: str, on_disk: bool, sample: Request) -> None:
        self.key, self.folder, self.on_disk = key, folder, on_disk
        # The robots.txt fetch takes its proxy and User-Agent from one of these.
        self.by_proxy = {proxy_of(sample): sample}
        self.size = 0
        self._sizes: dict[Priority, int] = {}
        self._priorities: list[Priority] = []  # a heap

    @property
    def ranks(self) -> list[int]:
        return sorted({priority.rank for priority in self._sizes})

    def push(self, request: Request, downstream: DownstreamQueues) -> None:
        priority = downstream.priority_of(request)
        requests = downstream.open(self.folder, priority)
        try:
            requests.push(request)
            if len(self.by_proxy) < MAX_PROXIES:
                self.by_proxy.setdefault(proxy_of(request), request)
        finally:
            self.count(priority, len(requests))
            downstream.drop_if_empty(self.folder, priority)

    def pop(self, downstream: DownstreamQueues) -> Request | None:
        priority = self._priorities[0]
        requests = downstream.open(self.folder, priority)
        try:
            return requests.pop()
        finally:
            self.count(priority, len(requests))
            downstream.drop_if_empty(self.folder, priority)

    def count(self, priority: Priority, size: int) -> None:
        """Note how many requests a priority has. Only the first priority can fall to none."""
        before = self._sizes.pop(priority, 0)
        self.size += size - before
        if size:
            self._sizes[priority] = size
            if not before:
                heapq.heappush(self._priorities, priority)
        elif before:
            heapq.heappop(self._priorities)
