"""Builds what a crawl's middleware and queues share, once Scrapy's engine exists."""

from collections.abc import Awaitable
from dataclasses import replace
from functools import cached_property, partial
from typing import TYPE_CHECKING

from scrapy import Request
from scrapy.crawler import Crawler
from scrapy.downloadermiddlewares.httpcache import HttpCacheMiddleware
from scrapy.http import Response

from ..core.pacing.engine import Politeness
from ..core.pacing.replies import Replies
from ..core.pacing.sharing import Sharing
from ..core.pacing.state import Visit
from ..features.purposes.policy import PurposePolicy
from .common.media import mark_media_requests
from .common.messages import Agents, config_of
from .common.threads import CrawlStores, follow_terms
from .common.wakeups import Wakeups
from .compat import hooks, patches
from .fetch.fetcher import Fetcher
from .fetch.lookups import Lookups
from .flow.active import Active
from .flow.backlog import Backlog
from .flow.capacity import Capacity
from .flow.handlers import Handlers
from .flow.health_checks import HealthChecks
from .flow.idle import Idle
from .flow.other_clients import OtherClients
from .flow.outcomes import Outcomes
from .flow.response_limit import ResponseLimit
from .flow.retries import Retries
from .flow.scraping import Scraping
from .flow.slots import slots_of
from .flow.stopping import Stopping
from .reports import trail_of
from .reports.denials import Denials
from .reports.progress import Progress

if TYPE_CHECKING:
    from ..features.browser.guard import Guard


class Components(hooks.OnePerCrawl):
    """Without the middleware a crawl obeys nothing, and a queue only respects download slots."""

    def __init__(self, crawler: Crawler) -> None:
        hooks.verify(crawler)
        self.crawler, self._engine, config = crawler, hooks.engine_of(crawler), config_of(crawler)
        if hooks.is_interactive(crawler):
            longest = min(config.max_pause, config.max_delay)
            config = replace(config, interactive=True, backoff=False, max_pause=longest)
        self.wakeups = wakeups = Wakeups(crawler)
        self.politeness, self.agents = (
            Politeness(
                config, wakeups.wake, PurposePolicy(config.purposes) if config.purposes else None
            ),
            Agents.of(crawler),
        )
        self.backlog, self.slots = Backlog(), slots_of(crawler, wakeups)
        self.capacity, self.active = Capacity(crawler, wakeups, self.slots), Active(self)
        self.scraping = Scraping(crawler, wakeups)
        self.fetcher = Fetcher(crawler, config, wakeups)
        self.stopping = Stopping(self)
        patches.around_fetch(self._engine, self.active.begin)
        patches.before_closing(self._engine, self.stopping.begin)
        stores = hooks.shared_by(crawler).get(CrawlStores)  # The middleware opens these.
        self.obeys = stores is not None
        if stores:
            self._build_for_middleware(stores)
            self._install_for_middleware()

    def _build_for_middleware(self, stores: CrawlStores) -> None:
        crawler, wakeups = self.crawler, self.wakeups
        self.sharing = Sharing(self.politeness, stores.files, stores.paces, wakeups)
        self.replies = Replies(self.sharing, self.backlog.count)
        self.lookups = Lookups(crawler, self.sharing, wakeups, self.fetcher)
        self.denials, self.retries = Denials.of(crawler), Retries(crawler)
        self.handlers = Handlers(crawler, self.fetcher, self._render)
        self.checks = HealthChecks(self.sharing, self.replies, wakeups, self.backlog, self.fetcher)
        self.outcomes = Outcomes(crawler, self.sharing, self.replies, self.checks)
        self.progress = Progress(crawler, self.politeness, self.backlog.queues)
        self.response_limit = ResponseLimit(self)
        self.others, self.idle = OtherClients(self), Idle(self)

    def _install_for_middleware(self) -> None:
        patches.around_slot(self._engine, self.active.before_slot)
        patches.around_transfer(self._engine, self.active.before_transfer)
        patches.before_process_response(self._engine, self.others.responded)
        cache = self.crawler.get_downloader_middleware(HttpCacheMiddleware)
        patches.around_cache_wait(cache, self.active.in_cache)
        self.capacity.backout.put_on_requests()
        self.scraping.follow_pages()
        self.wakeups.spawn(self.sharing.follow)
        self.wakeups.spawn(self.idle.watch)
        self.wakeups.spawn(partial(follow_terms, self.crawler, self.politeness, self.wakeups))
        if trail := trail_of(self.crawler):
            self.sharing.on_forgotten, self.sharing.on_widened = trail.forgotten, trail.widened

    def spider_opened(self, middleware: type) -> None:
        """Our queues say which requests are the scheduler's. Any other scheduler is watched."""
        self.handlers.warn_of_unknown_handlers()
        self.response_limit.install()
        mark_media_requests(self._engine)
        ahead = hooks.middlewares_ahead_of(self._engine, middleware)
        self.backlog.may_be_answered_ahead = any(map(_may_answer, ahead))
        hooks.have_sitemap_spider_fetch_robots_txt(self.crawler.spider)
        if not (self.backlog.scheduler_queues and hooks.has_usual_scheduler(self._engine)):
            patches.after_next_request(self._engine, self.active.scheduler_gave)

    def stop_unguarded(self, visit: Visit | None) -> None:
        """A request has reached its site past `around_transfer`."""
        if visit and visit.delay:
            self.sharing.space(visit.origin, visit.delay)
        if not self.wakeups.closing:
            self.wakeups.close()
            problem = "a download went past handlers.download_request_async"
            hooks.stop(self.crawler, hooks.HookError(self.crawler, problem))

    @cached_property
    def _guard(self) -> "Guard":
        from ..features.browser.guard import Guard
        from ..features.browser.permits import Permits

        permits = Permits(self.crawler, self.sharing, self.wakeups, self.lookups, self.outcomes)
        return Guard(self.crawler, permits)

    def _render(
        self, send: hooks.Send, request: Request, visit: Visit | None
    ) -> Awaitable[Response]:
        if visit:
            self.politeness.is_rendered(visit)
        return self._guard.transfer(send, request, visit)


def _may_answer(middleware: object) -> bool:
    is_scrapys = type(middleware).__module__.startswith("scrapy.")
    return isinstance(middleware, HttpCacheMiddleware) or not is_scrapys
