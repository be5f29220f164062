"""Builds what a crawl's middleware and queues share, once Scrapy's engine exists."""

from dataclasses import replace
from typing import Any

from scrapy import Request
from scrapy.crawler import Crawler

from ..politeness.engine import Politeness
from ..politeness.replies import Replies
from ..politeness.sharing import Sharing
from ..settings import Config
from . import hooks
from .admission import Admission
from .browser.guard import Guard
from .browser.permits import Permits
from .capacity import Capacity
from .checks import Checks
from .fetch.fetcher import Fetcher
from .fetch.lookups import Lookups
from .idle import Idle
from .queue.dispatcher import Dispatcher
from .queue.lazy_start import LazyStart
from .reports.progress import Progress
from .resolver import Resolver
from .scraping import Scraping
from .stopping import Stopping
from .store_threads import CrawlStores
from .transfers import Transfers
from .wakeups import Wakeups


class Components:
    def __init__(self, crawler: Crawler) -> None:
        hooks.verify(crawler)
        config = Config.from_settings(crawler.settings)
        if hooks.is_interactive(crawler):
            longest = min(config.max_pause, config.max_delay)
            config = replace(config, interactive=True, backoff=False, max_pause=longest)
        self.wakeups = wakeups = Wakeups(crawler)
        self.politeness = politeness = Politeness(config, wakeups.wake)
        capacity, resolver = Capacity(crawler, wakeups), Resolver(wakeups)
        fetcher = Fetcher(crawler, config, capacity, wakeups, resolver)
        self.capacity, scraping = capacity, Scraping(crawler, wakeups)
        self.checks: Checks | None = None
        # The middleware opens the stores. Without it, the queue only respects download slots.
        if stores := hooks.shared_by(crawler).get(CrawlStores):
            sharing = Sharing(politeness, stores.files, stores.pace, wakeups)
            replies, lookups = Replies(sharing), Lookups(crawler, sharing, wakeups, fetcher)
            transfers = Transfers(crawler, sharing, replies, resolver)
            guard = Guard(crawler, Permits(crawler, sharing, wakeups, lookups, transfers))
            admission = Admission(crawler, sharing, wakeups, capacity, lookups)
            self.checks = Checks(
                crawler, sharing, wakeups, capacity, admission, fetcher, transfers, scraping, guard
            )
            self.dispatcher = Dispatcher(crawler, politeness, wakeups, capacity, scraping, lookups)
            start = LazyStart(crawler, wakeups, self.dispatcher)
            idle = Idle(
                crawler, sharing, replies, wakeups, capacity, self.dispatcher, start, lookups
            )
            self._progress = Progress(crawler, politeness, self.dispatcher.queues)
            wakeups.spawn(sharing.follow)
            wakeups.spawn(idle.watch)
        else:
            self.dispatcher = Dispatcher(crawler, politeness, wakeups, capacity, scraping, None)
            LazyStart(crawler, wakeups, self.dispatcher)
        Stopping(crawler, wakeups, fetcher, scraping, self.checks, config.max_delay)
        hooks.around_fetch(hooks.engine_of(crawler).downloader, self.dispatcher.entered, self._left)

    @classmethod
    def of(cls, crawler: Crawler) -> "Components":
        return hooks.one_per_crawl(crawler, cls)

    def _left(self, result: Any, request: Request) -> Any:
        if self.checks:
            self.checks.left(request, result)
        self.dispatcher.left(request)
        return result
