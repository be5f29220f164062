"""Builds what a crawl's middleware and queues share, once Scrapy's engine exists."""

from collections.abc import Awaitable
from dataclasses import replace
from functools import cached_property, partial

from scrapy import Request
from scrapy.crawler import Crawler
from scrapy.http import Response

from ..politeness.engine import Politeness
from ..politeness.replies import Replies
from ..politeness.sharing import Sharing
from ..politeness.state import Visit
from . import hooks
from .browser.guard import Guard
from .browser.permits import Permits
from .common.messages import config_of
from .common.store_threads import CrawlStores
from .common.terms_edits import follow_edits
from .common.wakeups import Wakeups
from .fetch.fetcher import Fetcher
from .fetch.lookups import Lookups
from .reports.progress import Progress
from .reports.trail import Trail
from .sending.admission import Admission
from .sending.backlog import Backlog
from .sending.capacity import Capacity
from .sending.checks import Checks
from .sending.downloads import Downloads
from .sending.idle import Idle
from .sending.other_clients import OtherClients
from .sending.scraping import Scraping
from .sending.slots import slots_of
from .sending.stopping import Stopping
from .sending.transfers import Transfers
from .sending.verdicts import Verdicts


class Components:
    """These are all that a queue needs. Without the middleware, it only respects download slots."""

    def __init__(self, crawler: Crawler) -> None:
        self.crawler, config = crawler, config_of(crawler)
        if hooks.is_interactive(crawler):
            longest = min(config.max_pause, config.max_delay)
            config = replace(config, interactive=True, backoff=False, max_pause=longest)
        self.wakeups = wakeups = Wakeups(crawler)
        self.politeness = Politeness(config, wakeups.wake)
        self.backlog, self.slots = Backlog(), slots_of(crawler, wakeups)
        self.capacity = Capacity(crawler, wakeups, self.slots)
        self.downloads = Downloads(self.politeness, wakeups, self.capacity, self.slots)
        self.scraping, self.fetcher = Scraping(crawler, wakeups), Fetcher(crawler, config, wakeups)
        stores = hooks.shared_by(crawler).get(CrawlStores)  # The middleware opens these.
        self.obeying = Obeying(self, stores) if stores else None
        self.lookups = self.obeying.lookups if self.obeying else None

    @classmethod
    def of(cls, crawler: Crawler) -> "Components":
        return hooks.one_per_crawl(crawler, cls._installed)

    @classmethod
    def _installed(cls, crawler: Crawler) -> "Components":
        hooks.verify(crawler)
        parts, engine = cls(crawler), hooks.engine_of(crawler)
        checks = parts.obeying.checks if parts.obeying else None
        longest = parts.politeness.config.max_delay
        stopping = Stopping(crawler, parts.wakeups, parts.fetcher, parts.scraping, checks, longest)
        hooks.around_fetch(engine, parts.downloads.begin, parts.downloads.end)
        hooks.before_closing(engine, stopping.begin)
        if parts.obeying:
            parts.obeying.install()
        return parts


class Obeying:
    """The parts that the middleware adds."""

    def __init__(self, parts: Components, stores: CrawlStores) -> None:
        self._parts, crawler, wakeups = parts, parts.crawler, parts.wakeups
        downloads, capacity, fetcher = parts.downloads, parts.capacity, parts.fetcher
        self.sharing = sharing = Sharing(parts.politeness, stores.files, stores.pace, wakeups)
        self.lookups = lookups = Lookups(crawler, sharing, wakeups, fetcher)
        replies = Replies(sharing, is_crawl=True)
        self._transfers = transfers = Transfers(crawler, sharing, replies, fetcher, self._render)
        admission = Admission(crawler, sharing, wakeups, capacity, lookups)
        self._others = OtherClients(crawler, sharing, downloads, admission, transfers)
        self.checks = Checks(
            crawler,
            sharing,
            wakeups,
            downloads,
            capacity,
            parts.slots,
            parts.scraping,
            admission,
            self._others,
            fetcher,
            transfers,
            Verdicts(
                crawler, replies, wakeups, capacity, downloads, parts.backlog, lookups, parts.slots
            ),
        )
        self._idle = Idle(
            crawler, sharing, replies, wakeups, capacity, downloads, parts.backlog, lookups
        )
        self._progress = Progress(crawler, parts.politeness, parts.backlog.queues)

    def install(self) -> None:
        parts, engine = self._parts, hooks.engine_of(self._parts.crawler)
        hooks.around_slot(engine, self.checks.before_slot)
        hooks.around_transfer(engine, self.checks.before_transfer)
        hooks.before_process_response(engine, self._others.responded)
        hooks.around_downloader_backout(engine, parts.capacity.needs_backout)
        parts.downloads.endings.append(self.checks.ended)
        if parts.crawler.settings.getdict("ITEM_PIPELINES"):
            parts.scraping.follow_pages()
        parts.wakeups.spawn(self.sharing.follow)
        parts.wakeups.spawn(self._idle.watch)
        if (sites := parts.politeness.config.sites) and sites.path:
            edits = partial(follow_edits, parts.crawler, sites, parts.politeness, parts.wakeups)
            parts.wakeups.spawn(edits)
        self.sharing.on_forgotten = Trail.of(parts.crawler).forgotten
        self._progress.start()

    def spider_opened(self) -> None:
        """Our queues say which requests are the scheduler's. Any other scheduler is watched."""
        engine = hooks.engine_of(self._parts.crawler)
        self._transfers.resends.warn_of_unknown_handlers()
        if not (self._parts.backlog.scheduler_queues and hooks.has_usual_scheduler(engine)):
            hooks.after_next_request(engine, self._parts.downloads.scheduler_gave)

    @cached_property
    def _guard(self) -> Guard:
        crawler, wakeups = self._parts.crawler, self._parts.wakeups
        return Guard(
            crawler, Permits(crawler, self.sharing, wakeups, self.lookups, self._transfers)
        )

    def _render(
        self, send: hooks.Download, request: Request, visit: Visit | None
    ) -> Awaitable[Response]:
        if visit:
            self._parts.politeness.is_rendered(visit)
        return self._guard.transfer(send, request, visit)
