"""Builds what a crawl's middleware and queues share, once Scrapy's engine exists."""

from dataclasses import replace

from scrapy.crawler import Crawler

from ..politeness.engine import Politeness
from ..politeness.replies import Replies
from ..politeness.sharing import Sharing
from ..settings import Config
from . import hooks
from .capacity import Capacity
from .checks import Checks
from .fetcher import Fetcher
from .idle import Idle
from .lookups import Lookups
from .queue.dispatcher import Dispatcher
from .reports.progress import Progress
from .resolver import Resolver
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
        self._fetcher = fetcher = Fetcher(crawler, config, capacity, wakeups, resolver)
        self.checks: Checks | None = None
        # The middleware opens the store. Without it, the queue only respects download slots.
        if stores := hooks.shared_by(crawler).get(CrawlStores):
            sharing = Sharing(politeness, stores.files, stores.pace, wakeups)
            replies, lookups = Replies(sharing), Lookups(crawler, sharing, wakeups, fetcher)
            transfers = Transfers(crawler, sharing, replies, resolver)
            self.checks = Checks(crawler, sharing, wakeups, capacity, fetcher, lookups, transfers)
            self.dispatcher = Dispatcher(crawler, politeness, wakeups, capacity, lookups)
            queues = self.dispatcher.queues
            self._progress = Progress(crawler, politeness, queues)
            wakeups.spawn(sharing.follow)
            wakeups.spawn(Idle(crawler, sharing, replies, wakeups, capacity, queues).watch)
        else:
            self.dispatcher = Dispatcher(crawler, politeness, wakeups, capacity, None)
        hooks.before_closing(hooks.engine_of(crawler), self._end_waits)

    @classmethod
    def of(cls, crawler: Crawler) -> "Components":
        return hooks.one_per_crawl(crawler, cls)

    def _end_waits(self) -> None:
        self.wakeups.close()
        self._fetcher.cancel()
        if self.checks:
            self.checks.end_waits_in_slots()
