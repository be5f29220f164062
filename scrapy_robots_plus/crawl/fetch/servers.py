"""Limits the robots.txt fetches that are open, to one server and in all.

A server is an address or a proxy, whatever names lead to it. Retries get at most half of each
limit, and first fetches go before them.
"""

import sys
from bisect import insort
from collections.abc import AsyncIterator, Hashable
from contextlib import AsyncExitStack, asynccontextmanager

from scrapy import Request
from scrapy.crawler import Crawler
from scrapy.utils.httpobj import urlparse_cached

from ...urls import is_dns_name, without_credentials
from ..common.wakeups import Wakeups
from ..compat import hooks
from .requests import hop_of

MAX_OPEN = 255
ALL, RETRIES = None, "retries"


class Servers:
    def __init__(self, crawler: Crawler, wakeups: Wakeups) -> None:
        self._wakeups = wakeups
        self._total = int(min(MAX_OPEN, _open_file_limit() / 4 - 1))
        self._each = crawler.settings.getint("CONCURRENT_REQUESTS") or self._total
        # Each limit has a line of fetches. As many as it allows are in, and the rest wait.
        self._lines: dict[Hashable, list[Request]] = {}
        self._resolving = 0
        self._resolving_threads = crawler.settings.getint("REACTOR_THREADPOOL_MAXSIZE")

    @property
    def is_full(self) -> bool:
        return len(self._lines.get(ALL, ())) >= self._total

    @property
    def has_a_backlog(self) -> bool:
        """Whether another fetch would wait, for room or for a thread to resolve its name."""
        return self.is_full or self._resolving > self._resolving_threads

    @asynccontextmanager
    async def room_for(self, request: Request) -> AsyncIterator[None]:
        """A fetch passes its limits in a fixed order, so no two can wait for each other."""
        server = await self._server_of(request)
        limits = {server: self._each, ALL: self._total}
        async with AsyncExitStack() as places:
            if _is_retry(request):
                for key, limit in limits.items():
                    half = max(limit // 2, 1)
                    await places.enter_async_context(self._place_in((key, RETRIES), half, request))
            for key, limit in limits.items():
                await places.enter_async_context(self._place_in(key, limit, request))
            yield

    @asynccontextmanager
    async def _place_in(self, key: Hashable, limit: int, request: Request) -> AsyncIterator[None]:
        line = self._lines.setdefault(key, [])
        # A first fetch goes ahead of the retries that wait, but not of those that are in.
        insort(line, request, lo=min(limit, len(line)), key=_is_retry)
        try:
            while request not in line[:limit]:
                await self._wakeups.sleep(subject=(self, request))
            yield
        finally:
            line.remove(request)
            if len(line) >= limit:  # The first that waited has moved in.
                self._wakeups.wake((self, line[limit - 1]))
            if not line:
                del self._lines[key]

    async def _server_of(self, request: Request) -> str:
        if proxy := request.meta.get("proxy"):
            return without_credentials(proxy)
        if service := hop_of(request).server:
            return str(service)
        name = urlparse_cached(request).hostname or ""
        if not is_dns_name(name.removesuffix(".")):
            return name
        # If it does not resolve, the handler finds that out in its own way.
        return await self.address_of(name, hop_of(request).timeout) or name

    async def address_of(self, name: str, timeout: float) -> str | None:
        found: list[object] = []
        asking = hooks.address_of(name).addBoth(found.append)
        if not found:
            self._resolving += 1
            asking.addCallback(lambda _: self._resolved(asking))
            await self._wakeups.sleep(timeout, asking)
        return found[0] if found and isinstance(found[0], str) else None

    def _resolved(self, asking: object) -> None:
        self._resolving -= 1
        self._wakeups.wake(asking)


def _is_retry(fetch: Request) -> bool:
    return hop_of(fetch).earlier_failures > 0


def _open_file_limit() -> float:
    if sys.platform == "win32":
        return 512  # select() takes no more sockets.
    import resource

    limit = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
    return max(limit, 8) if limit > 0 else float("inf")
