"""Runs the core's coroutines in the calling thread.

Threads hold one lock while they use the core, and let go of it to wait or to do I/O. So the
core sees them as it sees a crawl's coroutines.
"""

import time
from collections.abc import Awaitable, Callable, Coroutine
from concurrent.futures import Future
from threading import TIMEOUT_MAX, Condition, Lock, Thread, Timer, get_ident
from typing import Any

from ..core.interfaces import Store, T
from ..core.pacing.answers import Wait
from ..core.stores.calls import TolerantCalls
from ..core.waiting import Sleepers


class Blocking:
    """The `Runtime` of RobotsClient."""

    def __init__(self) -> None:
        self.lock, self.sleepers = Lock(), Sleepers()
        self.now, self.date = time.monotonic, time.time
        self.caller: Callable[[], object] = get_ident
        self._is_working = False

    def run(self, coroutine: Coroutine[Any, Any, T]) -> T:
        with self.lock:
            try:
                coroutine.send(None)
            except StopIteration as done:
                result: T = done.value
        return result

    def unlocked(self, function: Callable[..., T], *arguments: object) -> T:
        self.lock.release()
        try:
            return function(*arguments)
        finally:
            self.lock.acquire()

    def calls_to(self, store: Store) -> "BlockingCalls":
        return BlockingCalls(store, self)

    async def wait(self, wait: Wait) -> None:
        woken = Condition(self.lock)
        self.sleepers.add(wait.subject, woken.notify)
        try:
            woken.wait(min(wait.until - self.now(), TIMEOUT_MAX))
        finally:
            self.sleepers.discard(wait.subject, woken.notify)

    async def blocking(self, function: Callable[[], T]) -> T:
        return self.unlocked(function)

    async def see_through(self, work: Callable[[], Awaitable[None]]) -> None:
        await work()

    def keep_running(self, work: Callable[[], Awaitable[None]]) -> None:
        if not self._is_working:
            Thread(target=self.run, args=(self._work(work),), daemon=True).start()
            self._is_working = True

    async def _work(self, work: Callable[[], Awaitable[None]]) -> None:
        try:
            await work()
        finally:
            self._is_working = False

    def call(self, function: Callable[[], T]) -> T:
        with self.lock:
            return function()

    async def sleep(self, seconds: float) -> None:
        self.unlocked(time.sleep, seconds)

    def call_later(self, seconds: float, call: Callable[[], None]) -> Timer:
        timer = Timer(seconds, self.call, [call])
        timer.daemon = True
        timer.start()
        return timer


class BlockingCalls(TolerantCalls):
    """Calls to a store are made with the lock held, which keeps them in order."""

    def __init__(self, store: Store, blocking: Blocking) -> None:
        super().__init__(store, _result_of, has_threads=False)
        self._blocking = blocking

    def start_reconnecting(self) -> None:
        self._blocking.unlocked(self.reconnect)


async def _result_of(future: Future[T]) -> T:
    return future.result()
