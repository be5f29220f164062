"""Makes a crawl's calls to a shared store on other threads, so that none blocks the event loop."""

import logging
from collections.abc import Awaitable, Callable
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial

from scrapy import signals
from scrapy.crawler import Crawler
from scrapy.utils.defer import maybe_deferred_to_future
from twisted.internet.defer import Deferred, gatherResults, maybeDeferred, succeed

from ...politeness.protocols import Store, T
from ...stores import open_stores
from ...stores.tolerant import TolerantStore
from .. import hooks
from .messages import config_of

logger = logging.getLogger(__name__)


class CrawlStores:
    def __init__(self, crawler: Crawler) -> None:
        config = config_of(crawler)
        # Blocking is right here: the crawl must not start on a store that cannot be opened.
        files, pace = open_stores(config, crawler.settings)
        self.files = StoreThreads(crawler, files)
        self.pace = self.files if pace is files else StoreThreads(crawler, pace)
        if files.shared:
            logger.info("Keeping robots.txt files and turns in %s", files.name)
        crawler.signals.connect(self._close, signals.spider_closed)

    async def _close(self) -> None:
        for calls in dict.fromkeys((self.pace, self.files)):  # The first may write to the second.
            await calls.close()


class StoreThreads:
    def __init__(self, crawler: Crawler, store: Store) -> None:
        self.store, self._closed = store, False
        self._threads = [new_thread("robots-plus-store") for _ in range(store.threads)]
        self._tolerant = TolerantStore(store, hooks.stats_of(crawler).inc_value)

    def ask(self, subject: str, call: Callable[[Store], T]) -> Awaitable[T | None]:
        return maybe_deferred_to_future(self._call(subject, call))

    def tell(self, subject: str, call: Callable[[Store], object]) -> None:
        self._call(subject, call)

    def _call(self, subject: str, call: Callable[[Store], T]) -> Deferred[T | None]:
        if not self._closed and self._tolerant.should_reconnect():
            self._run("", self._tolerant.reconnect)
        if self._closed or self._tolerant.is_down:
            return succeed(None)
        return self._run(subject, partial(self._tolerant.call, call))

    def _run(self, subject: str, function: Callable[[], T]) -> Deferred[T]:
        if not self.store.shared:
            return succeed(function())
        return in_thread(self._threads[hash(subject) % len(self._threads)], function)

    async def close(self) -> None:
        """Let the last writes finish: they hold each site's last visit."""
        self._closed = True
        if self.store.shared:
            finished = [in_thread(thread, lambda: None) for thread in self._threads]
            await maybe_deferred_to_future(gatherResults(finished))
        await maybe_deferred_to_future(self._run("", self.store.close))
        for thread in self._threads:
            thread.shutdown(wait=False)


def new_thread(name: str) -> ThreadPoolExecutor:
    return ThreadPoolExecutor(1, name)


def in_thread(thread: ThreadPoolExecutor, function: Callable[[], T]) -> Deferred[T]:
    done: Deferred[Future[T]] = Deferred()
    try:
        future = thread.submit(function)
    except RuntimeError:  # Python is exiting, as after `scrapy shell`, whose crawl never closes.
        return maybeDeferred(function)
    future.add_done_callback(partial(hooks.thread_safe_caller(), done.callback))
    return done.addCallback(Future.result)
