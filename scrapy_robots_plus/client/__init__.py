"""robots.txt for programs without Scrapy, on the same core as a crawl."""

import asyncio
import os
import sys
from abc import ABC, abstractmethod
from collections.abc import AsyncIterator, Callable, Coroutine, Iterator, Mapping
from contextlib import asynccontextmanager, contextmanager
from functools import cache, partial
from threading import Lock
from typing import Any, TypeVar
from uuid import UUID, uuid4
from weakref import WeakSet, finalize

import requests

from ..core.interfaces import T
from ..core.rules.outages import Outage
from ..core.rules.rules import Rules
from ..features.budgets.spending import Spending
from ..robotstxt import RobotsTxt
from ..settings import PREFIX, Config, SettingError
from ..stores import open_stores
from ..urls import Site, require_site
from .blocking import Blocking
from .core import Core
from .decisions import Decision, robots_txt_of
from .download import Downloader
from .event_loop import EventLoop

DEFAULT_USER_AGENT = "RobotsPlus"
_ONLY_FOR_CRAWLS = ("report", "copy_meta", "check_subresources")

Http = TypeVar("Http")
MOST_COPIES = 8
SECONDS_TO_CLOSE = 3.0


class _Client(ABC):
    _core: Core | None
    _process: int

    def __init__(
        self,
        user_agent: str = DEFAULT_USER_AGENT,
        *,
        headers: Mapping[str, str] | None = None,
        verify: bool = True,
        settings: Mapping[Any, Any] | None = None,
        **options: Any,
    ) -> None:
        if unused := [name for name in options if name.lower() in _ONLY_FOR_CRAWLS]:
            raise SettingError(f"{unused[0]} applies only to a Scrapy crawl, so leave it out.")
        named = {PREFIX + name.upper(): value for name, value in options.items()}
        self.user_agent, self._settings = user_agent, {**(settings or {}), **named}
        self._for_agent = partial(
            type(self), headers=headers, verify=verify, settings=self._settings
        )
        self._id = uuid4()  # Its pickles share one copy in each process.
        self.config = Config.from_settings(self._settings)
        self._downloader = Downloader(self.config, headers or {}, verify)
        self._budget = Spending()  # The budget outlasts each core, as after the client is closed.
        self._prepare()
        clients.add(self)

    def __deepcopy__(self, memo: object) -> "_Client":
        """Copies of a session must still take turns with each other."""
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        """An unpickled client is a new one, which shares turns through the store."""
        return self._for_agent, (self.user_agent,)

    def rules_in_memory(self, site: Site) -> Rules | None:
        origin = self._core.sites.origins.get(site) if self._core else None
        return origin.rules() if origin else None

    @abstractmethod
    def _prepare(self) -> None: ...

    def _protect_httpx(self, http: Http, class_name: str, wanted: str) -> Http:
        from . import with_httpx

        for library in filter(None, map(sys.modules.get, ("httpx", "httpx2"))):
            if isinstance(http, getattr(library, class_name, ())):
                with_httpx.protect(http, self, library)
                return http
        raise TypeError(f"{type(self).__name__}.protect takes {wanted}, not {type(http).__name__}")


class RobotsClient(_Client):
    """Fetches each site's robots.txt once and answers from it. Threads may share one client.

    `options` are the ROBOTS_PLUS_* settings in lower case, such as `store="sqlite:///robots.db"`.
    Only requests and `turn` wait for a site. To the rest, a failing one is unreachable for now.
    """

    _core: Core

    def __reduce__(self) -> tuple[Any, ...]:
        return _copy_of, (self._id, self._for_agent, self.user_agent)

    def _prepare(self) -> None:
        self._stores, self.runtime = open_stores(self.config, self._settings), Blocking()
        self._core = Core(self.config, self._stores, self.runtime, self._downloader, self._budget)
        self._process = os.getpid()
        self._open()

    def _open(self) -> None:
        self._core.is_closed = False
        # This also ends the background thread of a client that is never closed.
        self._stop = finalize(self, setattr, self._core, "is_closed", True)

    @property
    def core(self) -> Core:
        """A forked process starts afresh, since the threads that hold turns are not in it."""
        if self._process != os.getpid():
            with _lock_of_process():
                self._leave_parent()
        elif self._core.is_closed:  # A session may outlive the block that its client was made in.
            self._open()
        return self._core

    def _leave_parent(self) -> None:
        if self._process != os.getpid():  # Another thread may have been first.
            # A thread that held the lock at the fork may have left a store in mid-call.
            if not self.runtime.lock.locked():
                self._close()
            _inherited.append(self._core)
            self._prepare()

    def protect(self, http: Http) -> Http:
        """Have each request of a requests.Session or an httpx.Client checked and paced."""
        from . import with_requests

        if not isinstance(http, requests.Session):
            return self._protect_httpx(http, "Client", "a requests.Session or an httpx.Client")
        with_requests.protect(http, self)
        return http

    def __enter__(self) -> "RobotsClient":
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def close(self) -> None:
        if self._process != os.getpid():
            return
        self._stop()
        # A signal's handler may have interrupted the very thread that holds the lock.
        if self.runtime.lock.acquire(timeout=SECONDS_TO_CLOSE):
            try:
                self._close()
            finally:
                self.runtime.lock.release()

    def _close(self) -> None:
        self._stop()
        for store in self._stores.all:
            store.close()

    def fetch(self, url: str) -> RobotsTxt:
        """The robots.txt that governs `url`: an empty one if the site has none."""
        return robots_txt_of(require_site(url), self.rules(url, self.user_agent))

    def can_crawl(self, url: str, user_agent: str | None = None) -> bool:
        return self.check(url, user_agent).allowed

    def check(self, url: str, user_agent: str | None = None) -> Decision:
        return self.run(self.core.check(url, user_agent or self.user_agent))

    @contextmanager
    def turn(self, url: str, user_agent: str | None = None) -> Iterator[Decision]:
        """Wait for the site's turn, and hold it while the block requests `url`."""
        state, decision = self.run(self.core.enter_turn(url, user_agent or self.user_agent))
        try:
            yield decision
        finally:
            if state:
                self.runtime.call(partial(self.core.end, state))

    def answered(self, url: str, status: int, headers: Mapping[str, str]) -> bool:
        """Report a response, within its turn. True if the site said "not now"."""
        answered = partial(self.core.answered_in_turn, url, status, headers)
        return self.runtime.call(answered)

    def rules(self, url: str, user_agent: str) -> Rules | Outage | None:
        return self.run(self.core.rules(url, user_agent))

    def run(self, coroutine: Coroutine[Any, Any, T]) -> T:
        return self.runtime.run(coroutine)


class AsyncRobotsClient(_Client):
    """RobotsClient for the tasks of one asyncio loop. Its stores are opened on first use."""

    _open_blocks = 0
    _closing: object = None  # asyncio keeps only a weak reference to a task.

    def _prepare(self) -> None:
        self._core, self._process = None, os.getpid()
        self._opening = asyncio.Lock()
        self._users: WeakSet[Any] = WeakSet()  # The tasks that have made a call.

    def protect(self, http: Http) -> Http:
        """Have each request of an httpx.AsyncClient checked and paced."""
        return self._protect_httpx(http, "AsyncClient", "an httpx.AsyncClient")

    async def opened(self) -> Core:
        try:
            loop = asyncio.get_running_loop()
        except RuntimeError:
            raise RuntimeError("AsyncRobotsClient works only with asyncio's event loop") from None
        if self._process != os.getpid():  # The threads that serve the core are not in a fork.
            _inherited.append(self._core)
            self._prepare()
        if self._core and self._runtime.loop is not loop:
            if not self._runtime.loop.is_closed():
                raise RuntimeError("give each event loop an AsyncRobotsClient of its own")
            has_lost_tasks = self._core.is_in_use or self._core.sites.lookups
            if has_lost_tasks:  # They have ended with their loop.
                self._prepare()
            else:
                self._runtime.move_to(loop)
        if self._core is None:
            async with self._opening:
                if self._core is None:
                    stores = await asyncio.to_thread(open_stores, self.config, self._settings)
                    self._runtime: EventLoop = EventLoop()
                    self._core = Core(
                        self.config, stores, self._runtime, self._downloader, self._budget
                    )
        self._users.add(asyncio.current_task())
        return self._core

    async def __aenter__(self) -> "AsyncRobotsClient":
        await self.opened()
        self._open_blocks += 1
        return self

    async def __aexit__(self, *exception: object) -> None:
        self._open_blocks -= 1
        if not self._open_blocks:
            await self.aclose()

    async def aclose(self) -> None:
        """If other tasks are using the client, it closes once they have ended."""
        others = {task for task in self._users if not task.done()} - {asyncio.current_task()}
        if self._core and self._core.is_in_use and others:
            self._closing = asyncio.ensure_future(self._close_after(others))
        elif self._core and self._process == os.getpid():
            self._prepare()
            await self._runtime.close()

    async def _close_after(self, tasks: set["asyncio.Task[Any]"]) -> None:
        await asyncio.wait(tasks)
        if not self._open_blocks:
            await self.aclose()

    async def fetch(self, url: str) -> RobotsTxt:
        site, core = require_site(url), await self.opened()
        return robots_txt_of(site, await core.rules(url, self.user_agent))

    async def can_crawl(self, url: str, user_agent: str | None = None) -> bool:
        return (await self.check(url, user_agent)).allowed

    async def check(self, url: str, user_agent: str | None = None) -> Decision:
        return await (await self.opened()).check(url, user_agent or self.user_agent)

    @asynccontextmanager
    async def turn(self, url: str, user_agent: str | None = None) -> AsyncIterator[Decision]:
        core = await self.opened()
        state, decision = await core.enter_turn(url, user_agent or self.user_agent)
        try:
            yield decision
        finally:
            if state:
                core.end(state)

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
    with _lock_of_process():
        client = _shared_client()
    return client.can_crawl(url, user_agent)


def _lock_of_process() -> Lock:
    """A lock that was held at a fork would stay so in the child, so each process has its own."""
    return _locks.setdefault(os.getpid(), Lock())


def _copy_of(original: UUID, new: Callable[[str], RobotsClient], agent: str) -> RobotsClient:
    """A pool unpickles a session for each task, and each new client would fetch robots.txt."""
    with _lock_of_process():
        _copies[original, agent] = copy = _copies.pop((original, agent), None) or new(agent)
        if len(_copies) > MOST_COPIES:
            del _copies[next(iter(_copies))]
        return copy


clients: WeakSet[_Client] = WeakSet()
# Cores from before a fork are kept, since freeing one could close a file of the parent's.
_inherited: list[Core | None] = []
_shared_client = cache(RobotsClient)
_locks: dict[int, Lock] = {}
_copies: dict[tuple[UUID, str], RobotsClient] = {}  # The latest used is last.
