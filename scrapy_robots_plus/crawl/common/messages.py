"""Scrapy's requests and responses in the core's terms."""

import logging
import math
import re
import time
from contextlib import suppress
from dataclasses import replace
from functools import lru_cache, partial
from pathlib import Path
from typing import Any
from weakref import WeakKeyDictionary

from scrapy import Request
from scrapy.crawler import Crawler
from scrapy.http import Headers, Response, TextResponse
from scrapy.responsetypes import responsetypes
from scrapy.settings import BaseSettings

from ...core.request import RequestState
from ...core.rules.bodies import Reply, bounded_reply, decoded
from ...core.rules.headers import by_name
from ...settings import Config, StockPace, obeys_robots_txt, uses_scrapy_redis
from ...urls import Site, site_of
from ..compat import hooks

logger = logging.getLogger(__name__)

HOP = "robots_plus_fetch"  # This meta key marks our own requests.
PAUSED_PATHS = "robots_plus_paused"  # A request with this key has a queue apart from its site's.
OWN_DONT_FILTER = "robots_plus_dont_filter"
COUNTED = "robots_plus_counted"  # A retry has this key if a budget has counted its request.
MAX_PROXIES = 4  # A failing robots.txt is tried through up to this many different proxies.
_PASSING_FTP_ERROR = re.compile(rb"\D*42\d")

# A state is not kept in meta, which spiders copy to other requests and JOBDIR pickles.
request_states: WeakKeyDictionary[Request, RequestState] = WeakKeyDictionary()


@hooks.once_per_crawl
def config_of(crawler: Crawler) -> Config:
    settings = crawler.settings
    return replace(
        Config.from_settings(settings),
        waives_robots_txt=not obeys_robots_txt(settings),
        download_timeout=settings.getfloat("DOWNLOAD_TIMEOUT"),
        stock_pace=lru_cache(maxsize=1024)(partial(_stock_pace, settings)),
        closes_at=time.monotonic() + _seconds_before_loss(settings, "CLOSESPIDER_TIMEOUT"),
        longest_without_item=_seconds_before_loss(settings, "CLOSESPIDER_TIMEOUT_NO_ITEM"),
    )


def _seconds_before_loss(settings: BaseSettings, limit: str) -> float:
    """The time after which a limit closes the crawl, unless a job would keep its requests."""
    is_kept_in_redis = uses_scrapy_redis(settings) and settings.getbool("SCHEDULER_PERSIST")
    return (
        math.inf if settings["JOBDIR"] or is_kept_in_redis else settings.getfloat(limit) or math.inf
    )


def _stock_pace(settings: BaseSettings, site: Site) -> StockPace:
    slot = settings.getdict("DOWNLOAD_SLOTS").get(site.host, {})
    is_throttled = settings.getbool("AUTOTHROTTLE_ENABLED")
    return StockPace(
        delay=slot.get("delay", settings.getfloat("DOWNLOAD_DELAY")),
        first_delay=settings.getfloat("AUTOTHROTTLE_START_DELAY") if is_throttled else 0,
        concurrency=slot.get("concurrency", settings.getint("CONCURRENT_REQUESTS_PER_DOMAIN")) or 1,
        tries=1 + settings.getint("RETRY_TIMES") if settings.getbool("RETRY_ENABLED") else 1,
        retried_statuses=frozenset(map(int, settings.getlist("RETRY_HTTP_CODES"))),
    )


def site_to_obey(request: Request, config: Config) -> Site | None:
    site = site_of(request.url)
    return None if site is None or bypass_of(request, site, config) else site


def bypass_of(request: Request, site: Site, config: Config) -> str | None:
    """What exempts a request from its site's rules."""
    if request.meta.get("dont_obey_robotstxt"):
        return "dont_obey_robotstxt"
    return "ROBOTS_PLUS_IGNORE_HOSTS" if config.ignore_hosts and config.ignores(site) else None


def copy_for_scheduler(request: Request) -> Request:
    let_past_filter_once(copy := request.copy())
    return copy


def let_past_filter_once(request: Request) -> None:
    """The request passes the duplicate filter, and gets its dont_filter back when it is checked."""
    request.meta.setdefault(OWN_DONT_FILTER, request.dont_filter)
    request.dont_filter = True


def is_new_start_request(request: Request) -> bool:
    """A retry has its request's meta, but start() did not yield it."""
    return bool(request.meta.get("is_start_request")) and "retry_times" not in request.meta


def proxy_of(request: Request) -> str:
    return str(request.meta.get("proxy"))


def plain_headers(headers: Headers) -> dict[str, str]:
    return by_name(
        (name.decode("latin-1"), value.decode("latin-1"))
        for name, values in headers.items()
        for value in values
    )


def body_of(response: Response) -> bytes:
    """A response's body, which is empty if the meta key body_file sent it to disk."""
    return getattr(response, "body", b"")


def size_of(response: Response) -> int:
    path = getattr(response, "body_file", None)
    return Path(path).stat().st_size if path else len(response.body)


def remove_body_file(response: Response) -> None:
    if path := getattr(response, "body_file", None):
        with suppress(OSError):  # The callback may have moved the file.
            Path(path).unlink()


def reply_of(response: Response, max_size: int) -> Reply:
    # Scrapy turns each FTP error but 550 into a 503, with the server's reply as its body.
    is_ftp_error = response.status == 503 and response.url.startswith("ftp:")
    if is_ftp_error and not _PASSING_FTP_ERROR.match(response.body):
        return Reply(403, {})
    return bounded_reply(response.status, plain_headers(response.headers), response.body, max_size)


def decompressed(response: Response, max_size: int) -> Response:
    """A response with its body decompressed.

    Scrapy's own middleware does this only after the response is cached, and for no redirect.
    """
    encodings = plain_headers(response.headers).get("content-encoding")
    if encodings and body_of(response):
        with suppress(ValueError):  # HttpCompressionMiddleware will report a bad body.
            body, _ = decoded(response.body, encodings, max_size)
            headers = response.headers.copy()
            del headers["Content-Encoding"]
            cls = responsetypes.from_args(headers, response.url, body=body)
            return cls(response.url, response.status, headers, body)
    return response


def robots_txt_for_sitemap_spider(request: Request, state: RequestState) -> Response | None:
    """The file that has just been read, so that the site need not serve it twice."""
    rules, is_for_the_file = state.rules, request.url == state.origin.site.robots_url
    if not (rules and is_for_the_file and hooks.is_a_sitemap_spiders(request)):
        return None
    if rules.is_done_without or rules.file.truncated:
        return None
    url = rules.file.url if rules.file.url.endswith("/robots.txt") else request.url
    return TextResponse(url, rules.file.status, body=rules.file.body, flags=["cached"])


def sent_agent(headers: Headers) -> str:
    values = headers.getlist(b"User-Agent")
    return values[-1].decode(errors="replace") if values else ""


def default_agent(settings: BaseSettings, spider: object = None) -> str:
    """The User-Agent that Scrapy's own middlewares give a request that has none."""
    from_headers = sent_agent(Headers(settings.getdict("DEFAULT_REQUEST_HEADERS")))
    return from_headers or _as_sent(getattr(spider, "user_agent", settings["USER_AGENT"]))


def fixed_agent(settings: BaseSettings) -> str:
    return _as_sent(settings["ROBOTSTXT_USER_AGENT"])


def _as_sent(agent: Any) -> str:
    """Scrapy takes bytes too, and some projects keep a list of agents in the setting."""
    return sent_agent(Headers({"User-Agent": agent}))


class Agents(hooks.OnePerCrawl):
    """The name by which robots.txt is read for a request."""

    def __init__(self, crawler: Crawler) -> None:
        self._fixed = fixed_agent(crawler.settings)
        self._default = default_agent(crawler.settings, crawler.spider)
        self._has_said_unnamed = False

    def expected(self, request: Request) -> str:
        """The name to go by before the middlewares that set the header have run."""
        # Most requests have no headers yet.
        own = sent_agent(request.headers) if request.headers else ""
        return self._fixed or own or self._default

    def final(self, request: Request) -> str:
        return self._fixed or sent_agent(request.headers)

    def note_unnamed(self) -> None:
        if not self._has_said_unnamed:
            self._has_said_unnamed = True
            logger.info(
                "Requests have no User-Agent here, so only the rules for * apply. If the download "
                "handler supplies one, name your crawler in ROBOTSTXT_USER_AGENT."
            )
