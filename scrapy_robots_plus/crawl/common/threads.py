"""A crawl's calls to its stores, which are made on other threads."""

import logging
from collections.abc import Awaitable
from concurrent.futures import Future
from functools import partial

from scrapy import signals
from scrapy.crawler import Crawler
from scrapy.utils.defer import maybe_deferred_to_future
from twisted.internet.defer import Deferred

from ...core.interfaces import Store, T
from ...core.stores.calls import TolerantCalls
from ...stores import Stores
from ..compat import hooks

logger = logging.getLogger(__name__)


def awaitable_of(future: Future[T]) -> Awaitable[T]:
    done: Deferred[Future[T]] = Deferred()
    if future.done():
        done.callback(future)
    else:
        future.add_done_callback(partial(hooks.thread_safe_caller(), done.callback))
    return maybe_deferred_to_future(done.addCallback(Future.result))


class CrawlStores:
    def __init__(self, crawler: Crawler, stores: Stores) -> None:
        self._count = hooks.stats_of(crawler).inc_value
        self._calls = {one: TolerantCalls(one, awaitable_of, self._count) for one in stores.all}
        self.files, self.pace = self._calls[stores.files], self._calls[stores.pace]
        if stores.files.shared:
            logger.info("Keeping robots.txt files and turns in %s", stores.files.name)
        crawler.signals.connect(self._close, signals.spider_closed)

    def add(self, store: Store) -> TolerantCalls:
        """The calls to a further store, which is closed with the others."""
        return self._calls.setdefault(store, TolerantCalls(store, awaitable_of, self._count))

    async def _close(self) -> None:
        for calls in self._calls.values():
            await calls.close()
