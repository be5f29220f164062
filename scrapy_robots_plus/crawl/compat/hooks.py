"""What is read from Scrapy's engine, downloader and requests, and how its releases differ."""

import asyncio
import logging
import time
import traceback
from collections.abc import Awaitable, Callable, Coroutine, Iterator, Mapping, Sequence, Sized
from contextlib import suppress
from functools import partial
from itertools import takewhile
from pathlib import Path
from typing import Any, TypeVar, cast

import scrapy.core.downloader
import scrapy.exceptions
from scrapy import Request, signals
from scrapy.core.downloader import Downloader, Slot
from scrapy.core.engine import ExecutionEngine
from scrapy.core.scheduler import BaseScheduler
from scrapy.crawler import Crawler
from scrapy.downloadermiddlewares.httpcache import HttpCacheMiddleware
from scrapy.http import Response
from scrapy.settings import BaseSettings, default_settings
from scrapy.spiders import SitemapSpider
from scrapy.statscollectors import StatsCollector
from scrapy.utils.asyncio import is_asyncio_available
from scrapy.utils.defer import deferred_from_coro
from scrapy.utils.misc import load_object
from scrapy.utils.reactor import is_reactor_installed
from twisted.internet.defer import CancelledError, Deferred
from twisted.internet.error import DNSLookupError
from twisted.internet.error import TimeoutError as TwistedTimeoutError
from twisted.python.failure import Failure

from ...urls import without_credentials

logger = logging.getLogger(__name__)

T = TypeVar("T")
Send = Callable[[Request], Awaitable[Response]]

# New in Scrapy 2.18.
robots_parsed: object | None = getattr(signals, "robots_parsed", None)
# Scrapy 2.14 lets Twisted's own exception through.
NAME_ERRORS = (DNSLookupError, getattr(scrapy.exceptions, "CannotResolveHostError", DNSLookupError))
TIMEOUT_ERROR: Any = getattr(scrapy.exceptions, "DownloadTimeoutError", TwistedTimeoutError)
NETWORK_ERRORS = tuple(map(load_object, default_settings.RETRY_EXCEPTIONS))
# The clock behind Slot.lastseen. Older releases use the wall clock.
slot_clock: Callable[[], float] = getattr(scrapy.core.downloader, "monotonic", time.time)
# Before Scrapy 2.18 a request holds its place in the slot for a tenth of a second after each error.
SLOT_SLEEPS_AFTER_ERRORS = scrapy.version_info < (2, 18)
# Scrapy 2.20 brought the meta key delay, and crawls that close with an error.
_HAS_DELAYS = HAS_FAILED_CRAWLS = scrapy.version_info >= (2, 20)
_CANCELLATIONS = (
    CancelledError,
    asyncio.CancelledError,
    getattr(scrapy.exceptions, "DownloadCancelledError", CancelledError),
)

# Without `_auth_origin`, a login would follow a redirect to another site.
LOGIN_META = ("http_user", "http_pass", "http_auth_domain", "_auth_origin")
# Without these an FTP server answers nothing, so even a check of its health takes them.
FTP_META = ("ftp_user", "ftp_password", "ftp_passive")


def close(engine: ExecutionEngine, reason: str, has_failed: bool) -> Coroutine[Any, Any, None]:
    """Close the spider. If it `has_failed`, `scrapy crawl` exits with 1, where Scrapy allows."""
    flag: dict[str, Any] = {"error": True} if has_failed and HAS_FAILED_CRAWLS else {}
    return engine.close_spider_async(reason=reason, **flag)


def close_if_asked(engine: ExecutionEngine, error: object) -> None:
    """A downloader middleware can raise CloseSpider since Scrapy 2.20."""
    if HAS_FAILED_CRAWLS and isinstance(error, scrapy.exceptions.CloseSpider):
        spawn(engine.close_spider_async(reason=error.reason, error=error.error))


def close_spider(engine: ExecutionEngine, reason: str, has_failed: bool = False) -> None:
    """Begin to close the spider, unless it is closing already."""
    if engine._slot and not engine._slot.closing:
        spawn(close(engine, reason, has_failed))


def verifies_certificates(settings: BaseSettings) -> bool:
    """Whether the crawl verifies certificates. Before 2.15 only a context factory could."""
    # Later releases have no class in that setting.
    with suppress(ValueError, NameError, TypeError):
        verifying = load_object("scrapy.core.downloader.contextfactory.BrowserLikeContextFactory")
        if issubclass(load_object(settings["DOWNLOADER_CLIENTCONTEXTFACTORY"]), verifying):
            return True
    return settings.getbool("DOWNLOAD_VERIFY_CERTIFICATES")


def bind_proxy_password(meta: dict[str, Any], source: dict[str, Any]) -> None:
    """Tie a Proxy-Authorization header to its proxy.

    HttpProxyMiddleware takes the header off on a change of proxy only if this key is there.
    """
    proxy = source.get("_auth_proxy") or without_credentials(source["proxy"])
    meta["_auth_proxy"] = proxy.rstrip("/")


def has_automatic_proxy(request: Request) -> bool:
    """Whether the environment or scrapy-rotating-proxies chooses a new proxy for each request."""
    return bool(request.meta.get("_scheme_proxy") or request.meta.get("_rotating_proxy"))


def spellings_of_feed(uri: object) -> list[str]:
    """What a key of FEEDS may become. Scrapy 2.14 turns a Path into a URI, and 2.20 into a path."""
    return [str(uri.absolute()), uri.absolute().as_uri()] if isinstance(uri, Path) else [str(uri)]


def engine_of(crawler: Crawler) -> ExecutionEngine:
    """Older releases type the engine, and the stats, as optional."""
    assert crawler.engine
    return crawler.engine


def stats_of(crawler: Crawler) -> StatsCollector:
    assert crawler.stats
    return crawler.stats


def shared_by(crawler: Crawler) -> dict[object, Any]:
    """Where a crawl's components find each other: a queue is built long after a middleware."""
    shared: dict[object, Any] = vars(crawler).setdefault("robots_plus", {})
    return shared


def once_per_crawl(build: Callable[[Crawler], T]) -> Callable[[Crawler], T]:
    def built(crawler: Crawler) -> T:
        if build not in (shared := shared_by(crawler)):
            shared[build] = build(crawler)
        return cast(T, shared[build])

    return built


class OnePerCrawl:
    @classmethod
    def of(cls: Callable[[Crawler], T], crawler: Crawler) -> T:
        return once_per_crawl(cls)(crawler)


def spawn(coroutine: Coroutine[Any, Any, None]) -> None:
    """Run a coroutine in the background, on any reactor or none."""
    deferred_from_coro(coroutine)


def thread_safe_caller() -> Callable[..., object]:
    """A function by which another thread has the event loop call something."""
    if is_asyncio_available():
        return asyncio.get_event_loop().call_soon_threadsafe
    # The reactor is installed by now, since asyncio is not in use.
    from twisted.internet import reactor

    caller: Callable[..., object] = reactor.callFromThread
    return caller


def wake(engine: ExecutionEngine) -> None:
    """Have the engine ask its scheduler again. Left alone it would after five seconds."""
    if engine._slot and not engine._slot.closing and hasattr(engine._slot, "nextcall"):
        engine._slot.nextcall.schedule()


def scheduler_of(engine: ExecutionEngine) -> BaseScheduler:
    """The scheduler is public only since Scrapy 2.19."""
    assert engine._slot
    return engine._slot.scheduler


def count_scheduled(crawler: Crawler) -> int:
    """The scheduler's length, or 0 if it cannot say."""
    scheduler = scheduler_of(engine_of(crawler))
    with suppress(Exception):  # The scheduler may have no length, or its server may be away.
        return len(cast(Sized, scheduler))
    return 0


def count_in_memory(crawler: Crawler) -> int:
    """With JOBDIR, these are the scheduled requests that could not be pickled."""
    return len(getattr(scheduler_of(engine_of(crawler)), "mqs", None) or ())


def is_persistent(crawler: Crawler) -> bool:
    """Whether the scheduler keeps its requests: under JOBDIR, or with SCHEDULER_PERSIST."""
    scheduler = scheduler_of(engine_of(crawler))
    return bool(getattr(scheduler, "dqdir", None) or getattr(scheduler, "persist", False))


def is_interactive(crawler: Crawler) -> bool:
    """Whether this is `scrapy shell`, which never closes, or `fetch`, which replaces start()."""
    slot, start = engine_of(crawler)._slot, getattr(crawler.spider, "start", None)
    return bool(slot and not slot.close_if_idle) or start.__module__ == "scrapy.commands.fetch"


def is_debug_command(crawler: Crawler) -> bool:
    """Whether this is `scrapy shell`, or a command that replaces start(): fetch, parse or check."""
    callers = {frame.f_globals.get("__name__") for frame, _ in traceback.walk_stack(None)}
    home_of_start = crawler.spidercls.start.__module__ or ""  # `exec` may give it no module.
    return "scrapy.commands.shell" in callers or home_of_start.startswith("scrapy.commands.")


def has_start(engine: ExecutionEngine) -> bool:
    return getattr(engine, "_start", None) is not None


def is_starting(engine: ExecutionEngine) -> bool:
    """Whether start() is still running. In the shell it never does."""
    return (
        has_start(engine) and engine.running and bool(engine._slot and engine._slot.close_if_idle)
    )


def is_scraping(engine: ExecutionEngine) -> bool:
    return not (engine.scraper.slot is None or engine.scraper.slot.is_idle())


def in_progress(engine: ExecutionEngine) -> set[Request]:
    """The requests that are being downloaded or scraped."""
    return engine._slot.inprogress if engine._slot else set()


def was_dropped_by_fast_stop(engine: ExecutionEngine, result: object) -> bool:
    """Whether a fast stop cancelled a download. The engine would forget it, and tell no errback."""
    is_cancelled = isinstance(result, Failure) and isinstance(result.value, _CANCELLATIONS)
    return is_cancelled and getattr(engine, "_stop_mode", None) == "fast"


def own_delay_left(request: Request) -> float:
    """The seconds for which the meta key delay still holds a request."""
    if not _HAS_DELAYS:
        return 0
    scrapy.core.downloader._start_delay_countdown(request)
    delay, deadline = request.meta.get("_delay_deadline", (0, 0))
    return float(delay and max(min(deadline - time.time(), delay), 0))


def chosen_slot(meta: Mapping[str, Any]) -> str | None:
    """The download slot that a request asks for. Scrapy 2.20 marks one that it gave by itself."""
    slot: str | None = meta.get("download_slot")
    return None if slot == meta.get("_download_slot_stamp") else slot


def have_sitemap_spider_fetch_robots_txt(spider: object) -> None:
    """SitemapSpider would wait for robots_parsed, which never comes if no rules are read."""
    if isinstance(spider, SitemapSpider):
        spider._obey_robotstxt = False


def pipelines(engine: ExecutionEngine) -> Sequence[Any]:
    """The item pipelines. An ITEM_PROCESSOR of the user's own may have none."""
    return getattr(engine.scraper.itemproc, "middlewares", ())


def has_usual_scheduler(engine: ExecutionEngine) -> bool:
    """Whether all the scheduler's requests come from its queues, as in Scrapy and scrapy-redis."""
    module = type(scheduler_of(engine)).next_request.__module__
    return module in ("scrapy.core.scheduler", "scrapy_redis.scheduler")


def queued_in(slot: Slot) -> Iterator[Request]:
    return (entry[0] for entry in slot.queue)


def address_of(name: str) -> Deferred[str]:
    """Ask Scrapy's resolver where there is one, so that the download finds the name cached."""
    if is_reactor_installed():
        from twisted.internet import reactor

        return cast(Deferred[str], cast(Any, reactor).resolve(name))
    asking = asyncio.ensure_future(asyncio.get_event_loop().getaddrinfo(name, None))
    return Deferred.fromFuture(asking).addCallback(lambda found: str(min(a[4][0] for a in found)))


def slot_for(downloader: Downloader, request: Request) -> Slot:
    """A request's download slot, which Scrapy would create only after the middlewares."""
    return downloader._get_slot(request)[1]


def count_delay_as_served(slot: Slot) -> None:
    """Let the next request straight through. The slot would draw its jitter again, and hold it."""
    slot.close()
    slot.lastseen = slot_clock() - 2 * slot.delay


def waiting_in_slots(downloader: Downloader) -> list[tuple[Request, Callable[[Exception], None]]]:
    """Each request that waits in a slot, and a function that ends its wait with an error."""

    def fail(slot: Slot, entry: Any, error: Exception) -> None:
        slot.queue.remove(entry)
        entry[1].errback(error)

    slots = downloader.slots.values()
    return [(entry[0], partial(fail, slot, entry)) for slot in slots for entry in slot.queue]


def may_be_answered_ahead_of(engine: ExecutionEngine, cls: type) -> bool:
    """Whether a downloader middleware that may answer a request stands ahead of this one."""
    middlewares = getattr(engine.downloader.middleware, "middlewares", ())
    for one in takewhile(lambda one: not isinstance(one, cls), middlewares):
        is_known = type(one).__module__.startswith(("scrapy.", "scrapy_robots_plus."))
        is_unknown = hasattr(one, "process_request") and not is_known
        if is_unknown or isinstance(one, HttpCacheMiddleware):
            return True
    return False


def id_of(request: Request | None) -> int | None:
    """Since Scrapy 2.20 each request has an id, and `follow` notes that of its page's request."""
    return getattr(request, "id", None)


def parent_id_of(request: Request) -> int | None:
    return getattr(request, "parent_id", None)


def is_made_from(page: Response, request: Request) -> bool:
    return parent_id_of(request) is not None and parent_id_of(request) == id_of(page.request)


def is_a_sitemap_spiders(request: Request) -> bool:
    """Whether a request's response will only be searched for more sitemaps or pages."""
    spider = getattr(request.callback, "__self__", None)
    return isinstance(spider, SitemapSpider) and request.callback == spider._parse_sitemap
