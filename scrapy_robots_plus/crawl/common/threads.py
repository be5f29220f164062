"""A crawl's work on other threads: its stores, and the edits of its file of terms."""

import logging
from collections.abc import Awaitable
from concurrent.futures import Future
from functools import partial

from scrapy import signals
from scrapy.crawler import Crawler
from scrapy.utils.defer import maybe_deferred_to_future
from twisted.internet.defer import Deferred

from ...core.interfaces import T
from ...core.pacing.engine import Politeness
from ...core.stores.calls import TolerantCalls, new_thread, run_in
from ...stores import open_stores
from ..compat import hooks
from .messages import config_of
from .wakeups import Wakeups

logger = logging.getLogger(__name__)

LOOK_SECONDS = 0.25

terms_changed = object()  # This private signal has the `origins` whose delay has changed.


def awaitable_of(future: Future[T]) -> Awaitable[T]:
    done: Deferred[Future[T]] = Deferred()
    if future.done():
        done.callback(future)
    else:
        future.add_done_callback(partial(hooks.thread_safe_caller(), done.callback))
    return maybe_deferred_to_future(done.addCallback(Future.result))


class CrawlStores(hooks.OnePerCrawl):
    def __init__(self, crawler: Crawler) -> None:
        # Blocking is right here: the crawl must not start on a store that cannot be opened.
        stores = open_stores(config_of(crawler), crawler.settings)
        count = hooks.stats_of(crawler).inc_value
        self._calls = {one: TolerantCalls(one, awaitable_of, count) for one in stores.all}
        self.files = self._calls[stores.files]
        self.paces = [self._calls[one] for one in stores.paces]
        if stores.files.shared:
            logger.info("Keeping robots.txt files and turns in %s", stores.files.name)
        crawler.signals.connect(self._close, signals.spider_closed)

    async def _close(self) -> None:
        for calls in self._calls.values():
            await calls.close()


async def follow_terms(crawler: Crawler, politeness: Politeness, wakeups: Wakeups) -> None:
    """Take up edits of the file in ROBOTS_PLUS_SITES. A long one takes seconds to read."""
    sites, thread = politeness.config.sites, new_thread("robots-plus-terms")
    try:
        while sites and sites.path:
            await wakeups.sleep(LOOK_SECONDS)
            if await awaitable_of(run_in(thread, partial(sites.reload_if_edited, wakeups.now()))):
                origins = politeness.terms_changed(wakeups.now())
                crawler.signals.send_catch_log(terms_changed, origins=origins)
    finally:
        thread.shutdown(wait=False)
