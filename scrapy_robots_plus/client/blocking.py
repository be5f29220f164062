"""Runs the engine's coroutines in the calling thread.

Threads hold one lock while they use the engine, and let go of it to wait or to do I/O. So the
engine sees them as it sees a crawl's coroutines.
"""

import time
from collections.abc import Awaitable, Callable, Coroutine, Hashable
from threading import TIMEOUT_MAX, Condition, Lock, Thread, Timer, get_ident
from typing import Any

from ..politeness.answers import Wait
from ..politeness.protocols import Store, T
from ..stores.tolerant import TolerantStore


class Blocking:
    """The `Runtime` of RobotsClient."""

    def __init__(self) -> None:
        self.lock = Condition(Lock())
        self.now, self.date = time.monotonic, time.time
        self._background: Thread | None = None

    def run(self, coroutine: Coroutine[Any, Any, T]) -> T:
        with self.lock:
            try:
                coroutine.send(None)
            except StopIteration as done:
                result: T = done.value
        return result

    def unlocked(self, function: Callable[[], T]) -> T:
        self.lock.release()
        try:
            return function()
        finally:
            self.lock.acquire()

    def calls_to(self, store: Store) -> "BlockingCalls":
        return BlockingCalls(store, self)

    async def wait(self, wait: Wait) -> None:
        self.lock.wait(min(wait.until - self.now(), TIMEOUT_MAX))

    def wake(self, subject: Hashable) -> None:
        self.lock.notify_all()

    wake_first = wake

    async def blocking(self, function: Callable[[], T]) -> T:
        return self.unlocked(function)

    async def see_through(self, work: Callable[[], Awaitable[None]]) -> None:
        await work()

    def keep_running(self, work: Callable[[], Awaitable[None]]) -> None:
        if not (self._background and self._background.is_alive()):  # It is not, after a fork.
            self._background = Thread(target=self.run, args=(work(),), daemon=True)
            self._background.start()

    def call(self, function: Callable[[], T]) -> T:
        with self.lock:
            return function()

    def call_soon(self, function: Callable[[], None]) -> None:
        # The garbage collector may close a response in a thread that already has the lock.
        if not self.lock.acquire(timeout=0.1):
            self.call_later(0, function)
            return
        try:
            function()
        finally:
            self.lock.release()

    def caller(self) -> object:
        return get_ident()

    async def sleep(self, seconds: float) -> None:
        self.unlocked(lambda: time.sleep(seconds))

    def call_later(self, seconds: float, call: Callable[[], None]) -> Timer:
        def call_with_lock() -> None:
            with self.lock:
                call()

        timer = Timer(seconds, call_with_lock)
        timer.daemon = True
        timer.start()
        return timer


class BlockingCalls:
    """The client's `StoreCalls`."""

    def __init__(self, store: Store, blocking: Blocking) -> None:
        self.store, self._store, self._blocking = store, TolerantStore(store), blocking

    async def ask(self, subject: str, call: Callable[[Store], T]) -> T | None:
        return self._call(call)

    def tell(self, subject: str, call: Callable[[Store], object]) -> None:
        self._call(call)

    def _call(self, call: Callable[[Store], T]) -> T | None:
        if self._store.should_reconnect():
            self._blocking.unlocked(self._store.reconnect)
        return self._store.call(call)  # The lock is held, which keeps the calls in order.
