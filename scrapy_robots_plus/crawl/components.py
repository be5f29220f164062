"""Builds what a crawl's middleware and queues share, once Scrapy's engine exists."""

from scrapy.crawler import Crawler

from ..politeness.engine import Politeness
from ..politeness.sharing import Sharing
from ..settings import Config
from . import hooks
from .capacity import Capacity
from .checks import Checks
from .fetcher import Fetcher
from .lookups import Lookups
from .queue.dispatcher import Dispatcher
from .store_threads import StoreThreads
from .wakeups import Wakeups


class Components:
    def __init__(self, crawler: Crawler) -> None:
        config, engine = Config.from_settings(crawler.settings), hooks.engine_of(crawler)
        self.wakeups = wakeups = Wakeups(engine)
        self.politeness = Politeness(config, wakeups.wake)
        self.checks: Checks | None = None
        capacity, lookups = Capacity(crawler, wakeups), None
        self._fetcher = Fetcher(crawler, config, capacity, wakeups)
        # The middleware opens the store. Without it, the queue only respects download slots.
        if store := hooks.shared_by(crawler).get(StoreThreads):
            sharing = Sharing(self.politeness, store, wakeups)
            lookups = Lookups(crawler, sharing, wakeups, self._fetcher)
            self.checks = Checks(crawler, sharing, wakeups, capacity, self._fetcher, lookups)
            wakeups.spawn(sharing.follow_pauses)
        self.dispatcher = Dispatcher(crawler, self.politeness, wakeups, capacity, lookups)
        hooks.before_closing(engine, self._end_waits)

    @classmethod
    def of(cls, crawler: Crawler) -> "Components":
        return hooks.one_per_crawl(crawler, cls)

    def _end_waits(self) -> None:
        self.wakeups.close()
        self._fetcher.cancel()
        if self.checks:
            self.checks.end_waits_in_slots()
