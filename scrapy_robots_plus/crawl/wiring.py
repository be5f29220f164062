"""Builds a crawl's parts, and plugs in the features that it uses.

No other file of the core or the crawl imports a feature. Each is imported here only once it is
known to be needed, so a plain crawl loads none.
"""

import sys
from collections.abc import Callable
from dataclasses import replace
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any

from scrapy import Request, signals
from scrapy.crawler import Crawler
from scrapy.settings import BaseSettings, default_settings
from scrapy.utils.asyncio import is_asyncio_available

from ..core.interfaces import Limits, Policy, StoreCalls
from ..core.origin import Origin
from ..core.replies import Replies
from ..core.request import RequestState
from ..core.sharing import Sharing
from ..core.sites import Sites
from ..settings import FLEET_SCHEDULER, Config, uses_scrapy_redis
from ..stores import open_store, open_stores
from .common.httpcache import HttpCache
from .common.media import mark_media_requests
from .common.messages import HOP, config_of
from .common.threads import CrawlStores
from .common.wakeups import Wakeups
from .compat import hooks, patches, seams
from .fetch.fetcher import Fetcher
from .fetch.lookups import Lookups
from .flow.backlog import Backlog
from .flow.backout import Backout
from .flow.capacity import Capacity
from .flow.check import Check
from .flow.flow import Flow
from .flow.handlers import Handlers
from .flow.health_checks import HealthChecks
from .flow.idle import Idle
from .flow.other_clients import OtherClients
from .flow.outcomes import Outcomes
from .flow.retries import Retries
from .flow.scraping import Scraping
from .flow.send import Send
from .flow.settle import Settle
from .flow.states import States
from .flow.stopping import Stopping
from .flow.wait import Waits
from .interfaces import QueueStorage, observers_of
from .queue.dispatcher import Dispatcher
from .reports.progress import Progress
from .reports.sites import SiteRows
from .reports.summary import Summary

if TYPE_CHECKING:
    from ..features.browser.guard import Guard
    from ..features.signing import Signs

_ZYTE_KEYS = frozenset({"zyte_api", "zyte_api_automap"})


# What the add-on calls


def add_feature_components(settings: BaseSettings, add: Callable[[str, str], None]) -> None:
    """`add` puts a component's path into the setting of that name."""
    if uses_scrapy_redis(settings):
        settings.set("SCHEDULER_QUEUE_CLASS", "scrapy_robots_plus.PoliteRedisQueue", "addon")
    if settings.get("ROBOTS_PLUS_PURPOSES"):
        add("SPIDER_MIDDLEWARES", "scrapy_robots_plus.PurposeMiddleware")


def leave_stored_requests_alone(settings: BaseSettings, spider: object) -> None:
    """A trial, as by `scrapy parse`, would take a job's requests and export none of their items."""
    if settings["JOBDIR"] and spider:  # Callbacks may use the state that a job gives its spider.
        vars(spider).setdefault("state", {})
    changes: dict[str, Any] = {"JOBDIR": None}
    if uses_scrapy_redis(settings):
        changes[FLEET_SCHEDULER] = settings["SCHEDULER"]
        changes["SCHEDULER"] = default_settings.SCHEDULER
        changes["DUPEFILTER_CLASS"] = default_settings.DUPEFILTER_CLASS
    for name, value in changes.items():
        settings.set(name, value, settings.maxpriority())


# What the middleware calls, before Scrapy's engine exists and once it does


def prepare(middleware: Any, crawler: Crawler, has_our_queue: bool) -> None:
    """Open all that can fail on a bad setting, so that the crawl does not start."""
    config, signer = config_of(crawler), _signer_of(crawler)
    if crawler.settings["JOBDIR"]:
        from ..features.jobs.job_lock import open_job

        open_job(crawler, has_our_queue)
    Summary.of(crawler)
    # A trial would overwrite a crawl's report, and leave a run unsealed in its trail.
    if config.report and not hooks.is_debug_command(crawler):
        from ..features.audit.paths import report_paths
        from ..features.audit.trail import Trail

        observers_of(crawler).append(Trail(crawler, report_paths(crawler, config), config, signer))
    stores = CrawlStores(crawler, open_stores(config, crawler.settings))
    hooks.shared_by(crawler)[CrawlStores] = stores
    if config.purposes:  # Only a crawl with a purpose pays for a call on each response.
        from ..features.purposes.enforcement import Enforcement

        middleware.process_response = Enforcement.of(crawler).watch_early_downloads()


def flow_of(crawler: Crawler) -> Flow:
    flow = _build(crawler)[1]
    assert flow
    return flow


# What the queues call


def dispatcher_of(crawler: Crawler) -> Dispatcher:
    return _build(crawler)[0]


def storage_on_disk(crawler: Crawler) -> QueueStorage:
    from ..features.jobs.job_ledger import JobLedger

    return JobLedger(crawler, dispatcher_of(crawler).capacity)


@hooks.once_per_crawl
def _build(crawler: Crawler) -> tuple[Dispatcher, Flow | None]:
    """Without the middleware a crawl obeys nothing, and a queue only respects download slots."""
    engine, config = hooks.engine_of(crawler), config_of(crawler)
    _check_seams(crawler, config)
    if hooks.is_interactive(crawler):
        longest = min(config.max_pause, config.max_delay)
        config = replace(config, interactive=True, backoff=False, max_pause=longest)
    wakeups, backlog = Wakeups(crawler), Backlog()
    sites = Sites(config, wakeups.wake, _policy_for(config), _limits_for(crawler))
    capacity = Capacity(crawler, sites, wakeups)
    stopping = Stopping(crawler, capacity, Scraping(crawler, wakeups))
    dispatcher = Dispatcher(crawler, backlog, capacity, stopping.scraping)
    patches.before_closing(engine, stopping.begin)
    if stores := hooks.shared_by(crawler).get(CrawlStores):
        sharing = Sharing(sites, stores.files, stores.pace, wakeups)
        return dispatcher, _build_flow(crawler, sharing, dispatcher, stopping)
    patches.around_fetch(engine, capacity.begin, stopping.end_unchecked)
    return dispatcher, None


def _check_seams(crawler: Crawler, config: Config) -> None:
    seams.require(crawler, seams.SENDING)
    seams.require(crawler, seams.CLOSING)
    seams.is_present(crawler, seams.WAKING)
    # These features drop or keep an item on account of its page.
    if config.purposes or crawler.settings["JOBDIR"] or uses_scrapy_redis(crawler.settings):
        seams.require(crawler, seams.SCRAPING)


def _build_flow(
    crawler: Crawler, sharing: Sharing, dispatcher: Dispatcher, stopping: Stopping
) -> Flow:
    engine, sites = hooks.engine_of(crawler), sharing.sites
    backlog, capacity, scraping = dispatcher.backlog, stopping.capacity, stopping.scraping
    wakeups, config, cache = capacity.wakeups, sites.config, HttpCache.of(crawler)

    fetcher = Fetcher(crawler, config, wakeups, partial(_prepare_fetch, crawler.settings))
    lookups = Lookups(crawler, sharing, wakeups, fetcher, backlog.count)
    replies = Replies(sharing, backlog.count)
    checks = HealthChecks(sharing, replies, wakeups, backlog, fetcher)
    retries, progress = Retries(crawler), Progress(crawler, sites, wakeups)
    outcomes = Outcomes(crawler, replies, retries, checks, fetcher.resolver)
    waits = Waits(sharing, States(crawler, sharing, retries), stopping, lookups, progress, cache)
    others = OtherClients(sharing, waits, outcomes)
    handlers = Handlers(crawler, fetcher, _SendFeatures(crawler, sharing, waits, outcomes).wrap)
    check, send = Check(waits, others, scraping, cache), Send(sharing, waits, handlers, outcomes)
    flow = Flow(config, capacity, check, send, Settle(waits, others, retries, stopping))
    crawler.signals.connect(send.note_headers, signals.headers_received)
    dispatcher.obey(lookups, progress)
    lookups.on_moved, lookups.on_found = backlog.regroup, partial(_heed_visit_time, crawler)
    stopping.on_closed, stopping.on_scheduler_closing = fetcher.cancel, SiteRows.of(crawler).close

    patches.around_fetch(engine, flow.begin, flow.end)
    patches.around_slot(engine, flow.before_slot)
    patches.around_transfer(engine, flow.before_transfer)
    patches.before_process_response(engine, others.responded, others.raised)
    patches.around_cache_wait(cache.middleware, waits.in_cache)
    scraping.follow_pages()

    for observer in observers_of(crawler):
        sharing.on_forgotten.append(observer.forgotten)
        sharing.on_widened.append(observer.paused)
    wakeups.spawn(sharing.follow)
    wakeups.spawn(Idle(crawler, replies, capacity, backlog, progress, checks).watch)
    if config.sites:
        from ..features.budgets.draining import deny_if_spent
        from ..features.terms.edits import follow_edits

        dispatcher.denies_at_once = partial(deny_if_spent, crawler, backlog)
        wakeups.spawn(partial(follow_edits, crawler, sites, wakeups))
        sharing.store_of_budgets = _store_of_the_job(crawler) if config.store else None

    def spider_opened(middleware: type) -> None:
        handlers.warn_of_unknown_handlers()
        SiteRows.of(crawler).open(backlog, capacity)
        if crawler.settings["JOBDIR"] and not uses_scrapy_redis(crawler.settings):
            from ..features.jobs.queued_sites import note_queued_sites

            note_queued_sites(SiteRows.of(crawler), _store_of_the_job(crawler), backlog)
            if backlog.scheduler_queues:
                from ..features.jobs.unpicklable import start_those_in_memory

                stopping.on_time_for_pages = partial(start_those_in_memory, crawler, dispatcher)
        Backout(crawler, backlog, capacity, scraping).install()
        mark_media_requests(engine)
        patches.count_only_pages(crawler, lambda request: HOP not in request.meta)
        backlog.may_be_answered_ahead = hooks.may_be_answered_ahead_of(engine, middleware)
        hooks.have_sitemap_spider_fetch_robots_txt(crawler.spider)
        # Our queues say which requests are the scheduler's. Any other scheduler is watched.
        if not (backlog.scheduler_queues and hooks.has_usual_scheduler(engine)):
            patches.after_next_request(engine, capacity.downloads.scheduler_gave)

    flow.spider_opened = spider_opened
    return flow


def _policy_for(config: Config) -> Policy | None:
    if not config.purposes:
        return None
    from ..features.purposes.policy import PurposePolicy

    return PurposePolicy(config.purposes)


def _limits_for(crawler: Crawler) -> Limits | None:
    if not (config_of(crawler).sites and CrawlStores in hooks.shared_by(crawler)):
        return None
    from ..features.budgets.crawls import limits_of

    return limits_of(crawler, _store_of_the_job(crawler))


@hooks.once_per_crawl
def _store_of_the_job(crawler: Crawler) -> StoreCalls | None:
    """The store of the job or the fleet, even if ROBOTS_PLUS_STORE names another for the rules."""
    config, settings = config_of(crawler), crawler.settings
    stores: CrawlStores = hooks.shared_by(crawler)[CrawlStores]
    if not (settings["JOBDIR"] or uses_scrapy_redis(settings)) or settings[FLEET_SCHEDULER]:
        return None
    if config.store is None:
        return stores.files
    return stores.add(open_store(replace(config, store=None), settings))


def _heed_visit_time(crawler: Crawler, origin: Origin) -> None:
    if origin.visit_time:
        _watch_visit_times(crawler)


@hooks.once_per_crawl
def _watch_visit_times(crawler: Crawler) -> None:
    from ..features.budgets.crawls import VisitTimeWatcher

    observers_of(crawler).append(VisitTimeWatcher())


@hooks.once_per_crawl
def _signer_of(crawler: Crawler) -> "Signs | None":
    config = config_of(crawler)
    if not (config.signing_key or config.signature_agent):
        return None
    from ..features.signing.loading import new_signer

    return new_signer(config)


def _prepare_fetch(settings: BaseSettings, fetch: Request, page: Request) -> None:
    if page.meta.get("playwright"):
        from ..features.browser.proxies import use_browsers_proxy

        use_browsers_proxy(settings, fetch, page)
    if settings.getbool("ZYTE_API_TRANSPARENT_MODE") or not _ZYTE_KEYS.isdisjoint(page.meta):
        from ..features.vendors.zyte import route_like_page

        route_like_page(settings, fetch, page)


class _SendFeatures:
    """Wraps the transfer of a request in whichever features apply to it."""

    def __init__(
        self, crawler: Crawler, sharing: Sharing, waits: Waits, outcomes: Outcomes
    ) -> None:
        self._crawler, self._signer = crawler, _signer_of(crawler)
        self._sharing, self._waits, self._outcomes = sharing, waits, outcomes

    def wrap(self, send: hooks.Send, request: Request, state: RequestState | None) -> hooks.Send:
        meta = request.meta
        is_rendered = meta.get("playwright") and HOP not in meta and is_asyncio_available()
        if self._signer and not is_rendered:  # In a browser, the guard signs each request.
            from ..features.signing.sending import send_signed

            send = partial(send_signed, self._signer, send)
        if meta.get("impersonate") and HOP in meta:
            from ..features.vendors.impersonate import send_fetch

            send = partial(send_fetch, send, config_of(self._crawler).max_size)
        if "zyte_api" in sys.modules and state and (state.delay or state.origin.host.backoff):
            from ..features.vendors.zyte import send_with_paced_retries

            send = partial(send_with_paced_retries, self._crawler, send, state)
        return partial(self._guard.transfer, send, state=state) if is_rendered else send

    @cached_property
    def _guard(self) -> "Guard":
        from ..features.browser.guard import Guard
        from ..features.browser.permits import Permits

        wakeups, lookups = self._waits.capacity.wakeups, self._waits.lookups
        permits = Permits(self._crawler, self._sharing, wakeups, lookups, self._outcomes)
        return Guard(self._crawler, permits, self._signer)
