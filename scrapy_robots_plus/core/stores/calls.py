"""Calls to a store: in order for each subject, off the event loop, and without raising.

A fault is logged once. While the store is down calls give None, so that none waits for a timeout.
"""

import logging
import time
from collections.abc import Awaitable, Callable
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial
from typing import Any

from ..interfaces import Store, T
from .base import StoreError

logger = logging.getLogger(__name__)

RECONNECT_SECONDS = 2.0


def new_thread(name: str) -> ThreadPoolExecutor:
    return ThreadPoolExecutor(1, name)


def run_in(thread: ThreadPoolExecutor | None, function: Callable[[], T]) -> Future[T]:
    """Without a thread, the function has run by the time that this returns."""
    try:
        if thread:
            return thread.submit(function)
    except RuntimeError:  # Python is exiting, as after `scrapy shell`, whose crawl never closes.
        pass
    done: Future[T] = Future()
    done.set_result(function())
    return done


class TolerantCalls:
    """The `StoreCalls` of a crawl or a client.

    `awaitable_of` is the event loop's way to wait for a thread. `count` takes a stat's name.
    """

    def __init__(
        self,
        store: Store,
        awaitable_of: Callable[[Future[Any]], Awaitable[Any]],
        count: Callable[[str], None] = lambda stat: None,
        has_threads: bool = True,
    ) -> None:
        self.store, self._awaitable_of, self._count = store, awaitable_of, count
        threads = store.threads if has_threads and store.shared else 0
        self._threads = [new_thread("robots-plus-store") for _ in range(threads)]
        self._is_down = self._is_closed = self._has_warned = False
        self._retry_at: float | None = None

    def ask(self, subject: str, call: Callable[[Store], T]) -> Awaitable[T | None]:
        return self._awaitable_of(self._submit(subject, call))

    def tell(self, subject: str, call: Callable[[Store], object]) -> None:
        # Asking for the result logs any error that the call raised.
        self._submit(subject, call).add_done_callback(Future.result)

    async def close(self) -> None:
        """Let the last writes finish: they hold each site's last visit."""
        self._is_closed = True
        for thread in self._threads:
            await self._awaitable_of(run_in(thread, lambda: None))
        await self._awaitable_of(self._run("", self.store.close))
        for thread in self._threads:
            thread.shutdown(wait=False)

    def start_reconnecting(self) -> None:
        self._run("", self.reconnect).add_done_callback(Future.result)

    def reconnect(self) -> None:
        try:
            if self.store.shared:  # Reopening a private store would lose its data.
                self.store.open()
        except StoreError as error:
            self._went_down(error)
        else:
            self._is_down = False
            self._count("robots_plus/store/reconnections")

    def _submit(self, subject: str, call: Callable[[Store], T]) -> Future[T | None]:
        is_due = self._retry_at is not None and time.monotonic() >= self._retry_at
        if is_due and not self._is_closed:
            self._retry_at = None
            self.start_reconnecting()
        if self._is_closed or self._is_down:
            return run_in(None, lambda: None)
        return self._run(subject, partial(self._call, call))

    def _run(self, subject: str, function: Callable[[], T]) -> Future[T]:
        threads = self._threads
        return run_in(threads[hash(subject) % len(threads)] if threads else None, function)

    def _call(self, call: Callable[[Store], T]) -> T | None:
        try:
            return None if self._is_down else call(self.store)
        except StoreError as error:
            self._went_down(error)
            return None

    def _went_down(self, error: StoreError) -> None:
        self._is_down, self._retry_at = True, time.monotonic() + RECONNECT_SECONDS
        self._count("robots_plus/store/errors")
        if not self._has_warned:
            self._has_warned = True
            logger.warning(
                "Cannot use %s: %s. Going on from memory until it is back. If other workers were "
                "seen on it, sites with a delay wait for that.",
                self.store.name,
                error,
            )
