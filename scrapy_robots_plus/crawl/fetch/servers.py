"""Limits the robots.txt fetches that are open, to one server and in all.

A server is an address or a proxy, whatever names lead to it. Retries get at most half of each
limit, and first fetches go before them.
"""

import sys
from collections import Counter, deque
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from scrapy import Request
from scrapy.crawler import Crawler
from scrapy.utils.httpobj import urlparse_cached

from ...urls import is_dns_name, without_credentials
from ..common.wakeups import Wakeups
from ..compat import hooks
from .requests import hop_of

MAX_OPEN = 255
ALL = None


class Servers:
    def __init__(self, crawler: Crawler, wakeups: Wakeups) -> None:
        self._wakeups = wakeups
        self._total = int(min(MAX_OPEN, _open_file_limit() / 4 - 1))
        self._each = crawler.settings.getint("CONCURRENT_REQUESTS") or self._total
        self._open: Counter[str | None] = Counter()
        self._retrying: Counter[str | None] = Counter()
        self._waiting: dict[bool, dict[str, deque[Request]]] = {False: {}, True: {}}
        self._let_in: set[Request] = set()
        self._resolving = 0
        self._resolving_threads = crawler.settings.getint("REACTOR_THREADPOOL_MAXSIZE")

    @property
    def is_full(self) -> bool:
        return self._open[ALL] >= self._total

    @property
    def has_a_backlog(self) -> bool:
        """Whether another fetch would wait, for room or for a thread to resolve its name."""
        return self.is_full or self._resolving > self._resolving_threads

    @asynccontextmanager
    async def room_for(
        self, request: Request, is_retry: bool, timeout: float
    ) -> AsyncIterator[None]:
        server = await self._server_of(request, timeout)
        if self._has_room(server, is_retry):
            self._count(server, is_retry, 1)
        else:
            self._waiting[is_retry].setdefault(server, deque()).append(request)
            while request not in self._let_in:
                await self._wakeups.sleep(subject=(self, request))
            self._let_in.remove(request)
        try:
            yield
        finally:
            self._count(server, is_retry, -1)
            self._let_others_in()

    async def _server_of(self, request: Request, timeout: float) -> str:
        if proxy := request.meta.get("proxy"):
            return without_credentials(proxy)
        if service := hop_of(request).server:
            return str(service)
        name = urlparse_cached(request).hostname or ""
        if not is_dns_name(name.removesuffix(".")):
            return name
        # If it does not resolve, the handler finds that out in its own way.
        return await self.address_of(name, timeout) or name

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

    def _has_room(self, server: str, is_retry: bool) -> bool:
        return all(
            self._open[key] < limit and not (is_retry and self._retrying[key] >= max(limit // 2, 1))
            for key, limit in ((ALL, self._total), (server, self._each))
        )

    def _count(self, server: str, is_retry: bool, change: int) -> None:
        for counts in (self._open, self._retrying) if is_retry else (self._open,):
            counts.update({ALL: change, server: change})
            if not counts[server]:
                del counts[server]

    def _let_others_in(self) -> None:
        for is_retry, by_server in self._waiting.items():
            for server, requests in list(by_server.items()):
                while requests and self._has_room(server, is_retry):
                    self._count(server, is_retry, 1)
                    self._let_in.add(request := requests.popleft())
                    self._wakeups.wake((self, request))
                if not requests:
                    del by_server[server]
                if self.is_full:
                    return


def _open_file_limit() -> float:
    if sys.platform == "win32":
        return 512  # select() takes no more sockets.
    import resource

    limit = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
    return max(limit, 8) if limit > 0 else float("inf")
