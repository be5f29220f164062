"""Requests that all wait for the same things, in order of priority."""

import heapq
from hashlib import blake2s
from typing import NamedTuple

from scrapy import Request
from scrapy.utils.httpobj import urlparse_cached

from ..service.rulebook import proxy_of
from ..urls import Site, site_of
from .shelves import Level, Shelves

MAX_SAMPLES = 4  # as many as there are early attempts


class Route(NamedTuple):
    """All that decides when a request can start: its site, if that is obeyed, and its slot."""

    site: Site | None
    slot: str

    @classmethod
    def of(cls, request: Request) -> "Route":
        site = None if request.meta.get("dont_obey_robotstxt") else site_of(request.url)
        slot = request.meta.get("download_slot")
        return cls(site, (urlparse_cached(request).hostname or "") if slot is None else slot)

    @property
    def name(self) -> str:
        """Stands where the default queue has a slot's name, and is short enough for a folder."""
        identity = ascii((self.site and self.site.origin, self.slot)).encode()
        host = self.site.host if self.site else ""
        return f"{host[:40]}@{blake2s(identity, digest_size=12).hexdigest()}"


class Lane:
    __slots__ = (
        "_levels",
        "_sizes",
        "delay",
        "folder",
        "given_up",
        "jitter",
        "route",
        "rules_until",
        "samples",
        "size",
    )

    def __init__(self, route: Route, folder: str, sample: Request) -> None:
        self.route, self.folder = route, folder
        # By proxy. One of them lends that and its User-Agent to the robots.txt fetch.
        self.samples = {proxy_of(sample): sample}
        self.size = 0
        self._sizes: dict[Level, int] = {}
        self._levels: list[Level] = []  # a heap
        # The dispatcher's notes.
        self.rules_until = self.delay = 0.0
        self.given_up = False
        self.jitter: float | None = None

    @property
    def priorities(self) -> list[int]:
        return sorted({level.rank for level in self._sizes})

    def push(self, request: Request, shelves: Shelves) -> None:
        level = shelves.level_of(request)
        shelf = shelves.open(self.folder, level)
        try:
            shelf.push(request)
            if len(self.samples) < MAX_SAMPLES:
                self.samples.setdefault(proxy_of(request), request)
        finally:
            self.count(level, len(shelf))
            shelves.drop_if_empty(self.folder, level)

    def pop(self, shelves: Shelves) -> Request | None:
        level = self._levels[0]
        shelf = shelves.open(self.folder, level)
        try:
            return shelf.pop()
        finally:
            self.count(level, len(shelf))
            shelves.drop_if_empty(self.folder, level)

    def count(self, level: Level, size: int) -> None:
        """Note how many requests a level has. Only the first level can fall to none."""
        before = self._sizes.pop(level, 0)
        self.size += size - before
        if size:
            self._sizes[level] = size
            if not before:
                heapq.heappush(self._levels, level)
        elif before:
            heapq.heappop(self._levels)
