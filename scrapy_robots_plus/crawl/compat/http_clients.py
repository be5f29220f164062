"""Scrapy's download handlers, and the HTTP clients within them."""

from collections.abc import Iterator
from copy import copy
from typing import Any

import scrapy
from scrapy import Request
from scrapy.crawler import Crawler
from scrapy.utils.misc import build_from_crawler

from .hooks import engine_of

_HTTP11, _HTTP2 = "HTTP11DownloadHandler", "H2DownloadHandler"
_HTTPX, _AIOHTTP = "HttpxDownloadHandler", "AiohttpDownloadHandler"
_STREAMING = "BaseStreamingDownloadHandler"
_HAS_NAMED_HANDLERS = _HAS_CONNECTIONS_SETTING = scrapy.version_info >= (2, 20)
_MANY_CONNECTIONS = 10_000


def handler_name(request: Request) -> str:
    """The name that a request's download handler has in the settings, which is mostly a scheme."""
    named = request.meta.get("download_handler") if _HAS_NAMED_HANDLERS else None
    return named or request.url.partition(":")[0].lower()


def handler_for(crawler: Crawler, name: str) -> Any:
    return engine_of(crawler).downloader.handlers._get_handler(name)


def inner_handlers(handler: object, depth: int = 3) -> Iterator[Any]:
    """A download handler, and those that it keeps under any name, as tracing handlers do."""
    yield handler
    for value in getattr(handler, "__dict__", {}).values() if depth else ():
        values: Any = [value]
        if type(value) in (dict, list):
            values = value.values() if type(value) is dict else value
        for inner in values:
            if inner is not handler and hasattr(type(inner), "download_request"):
                yield from inner_handlers(inner, depth - 1)


def is_scrapys_http_handler(handler: object) -> bool:
    return _is_one_of(handler, _HTTP11, _HTTP2, _HTTPX, _AIOHTTP)


def signals_each_chunk(handler: object) -> bool:
    """Whether a handler is known to send bytes_received. HTTP/2's does since Scrapy 2.18."""
    since_2_18 = [_HTTP2] if scrapy.version_info >= (2, 18) else []
    return _is_one_of(handler, _HTTP11, _HTTPX, _STREAMING, *since_2_18)


def set_resending(handler: Any, may_resend: bool) -> None:
    """Twisted's and aiohttp's clients resend a request at once if its connection drops."""
    if hasattr(getattr(handler, "_pool", None), "retryAutomatically"):
        handler._pool.retryAutomatically = may_resend
    elif hasattr(getattr(handler, "_session", None), "_retry_connection"):
        handler._session._retry_connection = may_resend


def has_few_connections(crawler: Crawler, handler: object) -> bool:
    """Whether a few silent robots.txt files could keep a handler's pages waiting.

    aiohttp's and httpx's have CONCURRENT_REQUESTS connections in all before Scrapy 2.20. Since
    then they have twice as many as we may have fetches, unless the user sets their number.
    """
    is_set = bool(int(crawler.settings["CONCURRENT_CONNECTIONS_PER_HANDLER"] or 0))
    return _is_one_of(handler, _HTTPX, _AIOHTTP) and (is_set or not _HAS_CONNECTIONS_SETTING)


def twin_with_many_connections(crawler: Crawler, handler: object) -> Any:
    """Another handler of the same class. The caller must close it."""
    view = copy(crawler)
    view.settings = crawler.settings.copy()
    view.settings.frozen = False
    for name in "CONCURRENT_REQUESTS", "CONCURRENT_CONNECTIONS_PER_HANDLER":
        view.settings.set(name, _MANY_CONNECTIONS, view.settings.maxpriority())
    return build_from_crawler(type(handler), view)


def _is_one_of(handler: object, *names: str) -> bool:
    """Classes go by name, since their modules may need a package that is not installed."""
    return any(
        cls.__name__ in names and cls.__module__.startswith("scrapy.")
        for cls in type(handler).__mro__
    )
