"""Runs the engine's coroutines on asyncio's loop, with stores and downloads on other threads."""

import asyncio
import math
import time
from collections.abc import Awaitable, Callable, Hashable
from concurrent.futures import Future, ThreadPoolExecutor

from ..politeness.answers import Wait
from ..politeness.protocols import Store, T
from ..stores.tolerant import TolerantStore

MOST_THREADS = 256  # A silent site holds one for a timeout, and must not keep others waiting.


class EventLoop:
    """The `Runtime` of AsyncRobotsClient."""

    def __init__(self) -> None:
        self.now, self.date = time.monotonic, time.time
        self._loop = asyncio.get_running_loop()
        self._threads = ThreadPoolExecutor(MOST_THREADS, "robots-plus")
        self._sleepers: dict[Hashable, dict[asyncio.Future[None], None]] = {}
        self._tasks: set[asyncio.Future[None]] = set()
        self._background: asyncio.Future[None] | None = None
        self._calls: list[ThreadCalls] = []

    def calls_to(self, store: Store) -> "ThreadCalls":
        self._calls.append(ThreadCalls(store))
        return self._calls[-1]

    def call_later(self, seconds: float, call: Callable[[], None]) -> asyncio.TimerHandle:
        return self._loop.call_later(seconds, call)

    async def sleep(self, seconds: float) -> None:
        await asyncio.sleep(seconds)

    async def wait(self, wait: Wait) -> None:
        sleeper, timer = self._loop.create_future(), None
        self._sleepers.setdefault(wait.subject, {})[sleeper] = None
        if wait.until < math.inf:
            timer = self._loop.call_later(wait.until - self.now(), _fire, sleeper)
        try:
            await sleeper
        finally:
            if timer:
                timer.cancel()
            del self._sleepers[wait.subject][sleeper]
            if not self._sleepers[wait.subject]:
                del self._sleepers[wait.subject]

    def wake(self, subject: Hashable) -> None:
        for sleeper in self._sleepers.get(subject, ()):
            _fire(sleeper)

    def wake_first(self, subject: Hashable) -> None:
        for sleeper in self._sleepers.get(subject, ()):
            if not sleeper.done():
                return sleeper.set_result(None)
        return None

    async def blocking(self, function: Callable[[], T]) -> T:
        return await self._loop.run_in_executor(self._threads, function)

    async def see_through(self, work: Callable[[], Awaitable[None]]) -> None:
        self._start(work)

    def keep_running(self, work: Callable[[], Awaitable[None]]) -> None:
        if self._background is None or self._background.done():
            self._background = self._start(work)

    def call_soon(self, function: Callable[[], None]) -> None:
        function()

    def caller(self) -> object:
        return asyncio.current_task()

    async def close(self) -> None:
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)
        for calls in reversed(self._calls):  # The last may write to the first.
            await self.blocking(calls.finish)
        self._threads.shutdown(wait=False)

    def _start(self, work: Callable[[], Awaitable[None]]) -> asyncio.Future[None]:
        self._tasks.add(task := asyncio.ensure_future(work()))
        task.add_done_callback(self._tasks.discard)
        return task


class ThreadCalls:
    """The `StoreCalls` of AsyncRobotsClient."""

    def __init__(self, store: Store) -> None:
        self.store, self._tolerant = store, TolerantStore(store)
        self._threads = [ThreadPoolExecutor(1, "robots-plus-store") for _ in range(store.threads)]

    def ask(self, subject: str, call: Callable[[Store], T]) -> Awaitable[T | None]:
        return asyncio.wrap_future(self._submit(subject, call))

    def tell(self, subject: str, call: Callable[[Store], object]) -> None:
        self._submit(subject, call)

    def finish(self) -> None:
        """Let the last writes end: they hold each site's last visit."""
        for thread in self._threads:
            thread.shutdown()
        self._threads = []
        self.store.close()

    def _submit(self, subject: str, call: Callable[[Store], T]) -> Future[T | None]:
        if not self._threads:  # A response was closed after its client.
            nothing: Future[T | None] = Future()
            nothing.set_result(None)
            return nothing
        thread = self._threads[hash(subject) % len(self._threads)]
        if self._tolerant.should_reconnect():
            thread.submit(self._tolerant.reconnect)
        return thread.submit(self._tolerant.call, call)


def _fire(sleeper: asyncio.Future[None]) -> None:
    if not sleeper.done():
        sleeper.set_result(None)
