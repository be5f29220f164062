"""A store as the event loop sees it: calls never block it, and never fail.

Calls to a shared store run on other threads, in order for any one key. While the store is down
they return at once with nothing, and it is tried again in the background.
"""

import logging
import math
import time
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial
from typing import Any, TypeVar
from uuid import uuid4

from scrapy import signals
from scrapy.crawler import Crawler
from scrapy.utils.asyncio import CallLaterResult, call_later
from scrapy.utils.defer import maybe_deferred_to_future
from twisted.internet.defer import Deferred, gatherResults, maybeDeferred, succeed

from .. import compat
from ..config import Config
from ..pacing import Wait, leases
from ..policy import Copy
from ..stores import Store, StoreError, open_store

logger = logging.getLogger(__name__)

RECONNECT_SECONDS = 2.0

T = TypeVar("T")


class Storage:
    def __init__(self, crawler: Crawler, config: Config) -> None:
        self._crawler = crawler
        self._threads = [ThreadPoolExecutor(1, "robots-plus-store")]
        # Waiting is right here: the crawl must not start on a store that cannot be opened.
        self._store: Store = self._threads[0].submit(open_store, config, crawler.settings).result()
        self._threads += [
            ThreadPoolExecutor(1, "robots-plus-store") for _ in range(self._store.threads - 1)
        ]
        self.shared = self._store.shared
        self._down = self._closed = self._warned = False
        self._retry_at = 0.0
        if self.shared:
            logger.info("Keeping robots.txt files and turns in %s", self._store.name)
        crawler.signals.connect(self._close, signals.spider_closed)

    async def load(self, origin: str) -> Copy | None:
        return await maybe_deferred_to_future(self._call(origin, self._store.load, origin))

    def save(self, origin: str, copy: Copy, seconds_kept: float) -> None:
        self._call(origin, self._store.save, origin, copy, seconds_kept)

    def lease(self, kind: str, subject: str, delay: float) -> "Lease | None":
        """A claim on a turn, not yet taken. None if no other process could compete for it."""
        return Lease(partial(self._update, kind, subject), delay) if self.shared else None

    def add_pause(self, host: str, seconds: float) -> None:
        if self.shared:
            # In order with the host's turn, so that nobody gets the turn and misses the pause.
            change = partial(leases.add_pause, host=host, seconds=seconds)
            self._call(host, self._store.update, "pauses", change)

    async def pauses(self) -> dict[str, Wait]:
        reading = self._call("", self._store.update, "pauses", leases.current_pauses)
        return await maybe_deferred_to_future(reading) or {}

    def _update(self, kind: str, subject: str, change: Callable[..., T]) -> Deferred[T | None]:
        return self._call(subject, self._store.update, f"{kind}:{subject}", change)

    def _call(self, subject: str, function: Callable[..., T], *args: Any) -> Deferred[T | None]:
        if self._down and time.monotonic() >= self._retry_at:
            self._retry_at = math.inf
            reopen = self._store.open if self.shared else lambda: None  # or its data would be lost
            self._run("", reopen).addCallbacks(self._came_back, self._went_down)
        if self._down or self._closed:
            return succeed(None)
        # Calls already queued behind a failed one do not each wait for their own timeout.
        call = self._run(subject, lambda: None if self._down else function(*args))
        return call.addErrback(self._went_down)

    def _run(self, subject: str, function: Callable[[], T]) -> Deferred[T]:
        if not self.shared:
            return maybeDeferred(function)
        return _in_thread(self._threads[hash(subject) % len(self._threads)], function)

    def _went_down(self, failure: Any) -> None:
        failure.trap(StoreError)
        self._down, self._retry_at = True, time.monotonic() + RECONNECT_SECONDS
        compat.stats_of(self._crawler).inc_value("robots_plus/store/errors")
        if not self._warned:
            self._warned = True
            logger.warning(
                "Cannot use %s: %s. Going on from memory, at this process's own pace, "
                "until it is back.",
                self._store.name,
                failure.value,
            )

    def _came_back(self, _: None) -> None:
        self._down = False
        compat.stats_of(self._crawler).inc_value("robots_plus/store/reconnections")

    async def _close(self) -> None:
        """Let the last writes finish: they hold each site's last visit."""
        self._closed, self._retry_at = True, math.inf
        if self.shared:
            finished = [_in_thread(thread, lambda: None) for thread in self._threads]
            await maybe_deferred_to_future(gatherResults(finished))
        await maybe_deferred_to_future(self._run("", self._store.close))
        for thread in self._threads:
            thread.shutdown(wait=False)


class Lease:
    """One claim on a shared turn, renewed for as long as it is held."""

    def __init__(self, update: Callable[[Callable[..., Any]], Deferred[Any]], delay: float) -> None:
        self._update = update
        self._token, self._delay = uuid4().hex, delay
        self._renewal: CallLaterResult | None = None

    async def take(self, max_delay: float = math.inf) -> Wait | None:
        take = partial(leases.take, token=self._token, delay=self._delay, max_delay=max_delay)
        wait: Wait | None = await maybe_deferred_to_future(self._update(take))
        if wait is None:
            self._renewal = call_later(leases.RENEWAL_SECONDS, self._renew)
        return wait

    def release(self, delay: float) -> None:
        if self._renewal:
            self._renewal.cancel()
            self._update(partial(leases.release, token=self._token, delay=delay))

    def _renew(self) -> None:
        self._update(partial(leases.renew, token=self._token, delay=self._delay))
        self._renewal = call_later(leases.RENEWAL_SECONDS, self._renew)


def _in_thread(thread: ThreadPoolExecutor, function: Callable[[], T]) -> Deferred[T]:
    done: Deferred[Future[T]] = Deferred()
    thread.submit(function).add_done_callback(partial(compat.thread_safe_caller(), done.callback))
    return done.addCallback(Future.result)
