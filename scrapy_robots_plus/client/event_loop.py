"""Runs the core's coroutines on asyncio's loop, with stores and downloads on other threads."""

import asyncio
import math
import time
from collections.abc import Awaitable, Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial

from ..core.interfaces import Store, T
from ..core.pacing.answers import Wait
from ..core.stores.calls import TolerantCalls
from ..core.waiting import Sleepers

# A silent site holds a thread until its timeout, and must not keep others waiting.
MOST_THREADS = 256


class EventLoop:
    """The `Runtime` of AsyncRobotsClient."""

    def __init__(self) -> None:
        self.now, self.date = time.monotonic, time.time
        self.caller: Callable[[], object] = asyncio.current_task
        self.loop = asyncio.get_running_loop()
        self._threads = ThreadPoolExecutor(MOST_THREADS, "robots-plus")
        self.sleepers = Sleepers()
        self._tasks: set[asyncio.Future[None]] = set()
        self._background: asyncio.Future[None] | None = None
        self._calls: list[TolerantCalls] = []

    def move_to(self, loop: asyncio.AbstractEventLoop) -> None:
        """The earlier loop is closed, as after `asyncio.run`."""
        self.loop, self._tasks, self._background = loop, set(), None

    def calls_to(self, store: Store) -> TolerantCalls:
        self._calls.append(TolerantCalls(store, asyncio.wrap_future))
        return self._calls[-1]

    def call_later(self, seconds: float, call: Callable[[], None]) -> asyncio.TimerHandle:
        return self.loop.call_later(seconds, call)

    async def sleep(self, seconds: float) -> None:
        await asyncio.sleep(seconds)

    async def wait(self, wait: Wait) -> None:
        woken, timer = self.loop.create_future(), None
        self.sleepers.add(wait.subject, sleeper := partial(_fire, woken))
        if wait.until < math.inf:
            timer = self.loop.call_later(wait.until - self.now(), sleeper)
        try:
            await woken
        finally:
            if timer:
                timer.cancel()
            self.sleepers.discard(wait.subject, sleeper)

    async def blocking(self, function: Callable[[], T]) -> T:
        return await self.loop.run_in_executor(self._threads, function)

    async def see_through(self, work: Callable[[], Awaitable[None]]) -> None:
        self._start(work)

    def keep_running(self, work: Callable[[], Awaitable[None]]) -> None:
        if self._background is None or self._background.done():
            self._background = self._start(work)

    async def close(self) -> None:
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)
        for calls in self._calls:
            await calls.close()
        self._threads.shutdown(wait=False)

    def _start(self, work: Callable[[], Awaitable[None]]) -> asyncio.Future[None]:
        self._tasks.add(task := asyncio.ensure_future(work()))
        task.add_done_callback(self._tasks.discard)
        return task


def _fire(woken: asyncio.Future[None]) -> None:
    if not woken.done():
        woken.set_result(None)
