"""robots.txt for programs without Scrapy, on the same engine as a crawl."""

import asyncio
from abc import ABC, abstractmethod
from collections.abc import AsyncIterator, Iterator, Mapping
from contextlib import asynccontextmanager, contextmanager
from functools import cache, partial
from threading import Lock
from typing import Any
from weakref import finalize

from ..politeness.outages import Outage
from ..politeness.rules import Rules
from ..robotstxt import RobotsTxt
from ..settings import PREFIX, Config
from ..stores import open_stores
from ..urls import Site, require_site
from .blocking import Blocking
from .core import Core
from .decisions import Decision, robots_txt_of
from .download import Downloader
from .event_loop import EventLoop

DEFAULT_USER_AGENT = "RobotsPlus"


class _Client(ABC):
    def __init__(
        self,
        user_agent: str = DEFAULT_USER_AGENT,
        *,
        headers: Mapping[str, str] | None = None,
        verify: bool = True,
        settings: Mapping[Any, Any] | None = None,
        **options: Any,
    ) -> None:
        self.user_agent, self._settings = user_agent, settings or {}
        named = {PREFIX + name.upper(): value for name, value in options.items()}
        self.config = Config.from_settings({**self._settings, **named})
        self._downloader = Downloader(self.config, headers or {}, verify)
        self._prepare()

    def __deepcopy__(self, memo: object) -> "_Client":
        """Copies of a session must still take turns with each other."""
        return self

    @abstractmethod
    def _prepare(self) -> None: ...


class RobotsClient(_Client):
    """Fetches each site's robots.txt once and answers from it. Threads may share one client.

    `options` are the ROBOTS_PLUS_* settings in lower case, such as `store="sqlite:///robots.db"`.
    Only `turn` waits for a site. To the rest, a failing one is unreachable until its retry is due.
    """

    def _prepare(self) -> None:
        self._stores, self.runtime = open_stores(self.config, self._settings), Blocking()
        self.core = Core(self.config, self._stores, self.runtime, self._downloader)
        # This also ends the background thread of a client that is never closed.
        self._stop = finalize(self, setattr, self.core, "is_closed", True)

    def __enter__(self) -> "RobotsClient":
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def close(self) -> None:
        with self.runtime.lock:
            self._stop()
            self.core.end_unread()
            for store in self._stores.all:
                store.close()

    def fetch(self, url: str) -> RobotsTxt:
        """The robots.txt that governs `url`: an empty one if the site has none."""
        return robots_txt_of(site := require_site(url), self.rules(site, self.user_agent))

    def can_crawl(self, url: str, user_agent: str | None = None) -> bool:
        return self.check(url, user_agent).allowed

    def check(self, url: str, user_agent: str | None = None) -> Decision:
        return self.runtime.run(self.core.check(url, user_agent or self.user_agent))

    @contextmanager
    def turn(self, url: str, user_agent: str | None = None) -> Iterator[Decision]:
        """Wait for the site's turn, and hold it while the block requests `url`."""
        visit, decision = self.runtime.run(self.core.enter_turn(url, user_agent or self.user_agent))
        try:
            yield decision
        finally:
            if visit:
                self.runtime.call(partial(self.core.end, visit))

    def answered(self, url: str, status: int, headers: Mapping[str, str]) -> bool:
        """Report a response, within its turn. True if the site said "not now"."""
        return self.runtime.call(partial(self.core.answered_in_turn, url, status, headers))

    def rules(self, site: Site, user_agent: str) -> Rules | Outage | None:
        return self.runtime.run(self.core.rules(site, user_agent))


class AsyncRobotsClient(_Client):
    """RobotsClient for the tasks of one asyncio loop. Its stores are opened on first use."""

    def _prepare(self) -> None:
        self._core: Core | None = None
        self._opening = asyncio.Lock()

    async def opened(self) -> Core:
        if self._core is None:
            async with self._opening:
                if self._core is None:
                    stores = await asyncio.to_thread(open_stores, self.config, self._settings)
                    self._runtime = EventLoop()
                    self._core = Core(self.config, stores, self._runtime, self._downloader)
        return self._core

    async def __aenter__(self) -> "AsyncRobotsClient":
        await self.opened()
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self.aclose()

    async def aclose(self) -> None:
        if core := self._core:
            self._prepare()
            core.end_unread()
            await self._runtime.close()

    async def fetch(self, url: str) -> RobotsTxt:
        site, core = require_site(url), await self.opened()
        return robots_txt_of(site, await core.rules(site, self.user_agent))

    async def can_crawl(self, url: str, user_agent: str | None = None) -> bool:
        return (await self.check(url, user_agent)).allowed

    async def check(self, url: str, user_agent: str | None = None) -> Decision:
        return await (await self.opened()).check(url, user_agent or self.user_agent)

    @asynccontextmanager
    async def turn(self, url: str, user_agent: str | None = None) -> AsyncIterator[Decision]:
        core = await self.opened()
        visit, decision = await core.enter_turn(url, user_agent or self.user_agent)
        try:
            yield decision
        finally:
            if visit:
                core.end(visit)

    def answered(self, url: str, status: int, headers: Mapping[str, str]) -> bool:
        """Report a response, as in RobotsClient. This never waits, so it is not awaited."""
        if self._core is None:
            raise RuntimeError("call answered() within a turn")
        return self._core.answered_in_turn(url, status, headers)


def fetch(url: str, user_agent: str = DEFAULT_USER_AGENT) -> RobotsTxt:
    """Download the robots.txt that governs `url`. Raises RobotsUnreachable if that fails."""
    with RobotsClient(user_agent) as client:
        return client.fetch(url)


def can_crawl(url: str, user_agent: str) -> bool:
    """Whether robots.txt allows `url`. All calls share one client, and so its cache."""
    with _shared_client_lock:
        client = _shared_client()
    return client.can_crawl(url, user_agent)


_shared_client = cache(RobotsClient)
_shared_client_lock = Lock()
