"""Scrapy's retries: whether a failure gets them, and how it gets one more."""

import logging
from contextlib import suppress
from typing import Any
from weakref import WeakSet

from scrapy import Request
from scrapy.crawler import Crawler
from scrapy.downloadermiddlewares.retry import RetryMiddleware, get_retry_request
from scrapy.http import Response
from scrapy.settings import default_settings
from scrapy.utils.misc import load_object

from ...core.health.attempts import Retry
from ...core.replies import Failed, Sent
from ..common.httpcache import HttpCache
from ..common.media import MEDIA
from ..compat import hooks
from .download import Download, Source

_free: WeakSet[Request] = WeakSet()  # The requests whose latest try does not count.


class Retries:
    def __init__(self, crawler: Crawler) -> None:
        logging.getLogger(RetryMiddleware.__module__).addFilter(_reword_free_try)
        self._crawler, settings = crawler, crawler.settings
        self._times = settings.getint("RETRY_TIMES")
        self._cache = HttpCache.of(crawler)
        # A retry middleware that does not derive from Scrapy's is known by its first retry.
        self._are_on = crawler.get_downloader_middleware(RetryMiddleware) is not None
        self._may_be_on = settings.getbool("RETRY_ENABLED")
        self._statuses = set(map(int, settings.getlist("RETRY_HTTP_CODES")))
        self._errors = tuple(map(load_object, settings.getlist("RETRY_EXCEPTIONS")))
        self._allowed_codes = settings.getlist("HTTPERROR_ALLOWED_CODES")
        self._allows_all = settings.getbool("HTTPERROR_ALLOW_ALL")

    def describe(self, download: Download, outcome: Response | Exception) -> Sent:
        request, is_scheduled = download.request, download.source is Source.SCHEDULER
        if isinstance(outcome, Response):
            is_listed = outcome.status in self._statuses
            is_retried = is_listed or self._is_added(request, outcome.status)
            is_handled, address = self._spider_handles(request, outcome.status), outcome.ip_address
        else:
            is_listed = is_retried = isinstance(outcome, self._errors)
            is_handled, address = False, None
        return Sent(
            request.method,
            request.meta.get("retry_times", 0),
            self._allowed(request) if is_retried else 0,
            is_proxied=bool(request.meta.get("proxy")),
            is_listed=is_listed,
            is_handled=is_handled,
            can_stay_in_job=is_scheduled and hooks.is_persistent(self._crawler),
            address=address,
        )

    def is_last_try(self, request: Request) -> bool:
        return 0 < self._allowed(request) <= request.meta.get("retry_times", 0)

    def prepare(self, request: Request, failed: Failed) -> None:
        """Get a failed request ready for the middleware that will retry it, if one will."""
        meta, sent = request.meta, failed.sent
        if failed.is_free:
            meta["retry_times"] = min(sent.retries, sent.retries_allowed) - 1
            _free.add(request)
        elif failed.retry is Retry.NEVER:
            meta["retry_times"] = max(sent.retries, sent.retries_allowed)
        if failed.is_retried:
            self._cache.skip_for_retry(request, failed.failure)

    def finish(self, request: Request, failed: Failed, result: Any) -> Any:
        """Retry a failure that Scrapy does not know as one, and leave a free try uncounted."""
        failure, is_free = failed.failure, failed.is_free
        is_unhandled = isinstance(result, Response) and result.status == failure.status
        if is_unhandled and failed.is_retried and self._is_added(request, result.status):
            assert self._crawler.spider
            spider = self._crawler.spider
            with suppress(TypeError):  # Some subclasses of Request cannot be copied.
                result = get_retry_request(request, spider=spider, reason=failure.cause) or result
        if isinstance(result, Request) and result.url == request.url:
            is_counted = result.meta.get("retry_times", 0) > request.meta.get("retry_times", 0)
            self._are_on |= is_counted and self._may_be_on
            if is_free:
                result.meta["retry_times"] = failed.sent.retries
        elif is_unhandled:
            self._cache.store_if_skipped(request, result)
        if is_free:
            _free.discard(request)
            request.meta["retry_times"] = failed.sent.retries
        return result

    def _allowed(self, request: Request) -> int:
        if not self._are_on or request.meta.get("dont_retry"):
            return 0
        times: int | None = request.meta.get("max_retry_times")
        return self._times if times is None else times

    def _is_added(self, request: Request, status: int) -> bool:
        is_scrapys = status in self._statuses or status in default_settings.RETRY_HTTP_CODES
        return not (is_scrapys or self._spider_handles(request, status))

    def _spider_handles(self, request: Request, status: int) -> bool:
        """Follow HttpErrorMiddleware. A media pipeline takes any status, but handles none."""
        listed = request.meta.get("handle_httpstatus_list")
        if MEDIA in request.meta:
            return isinstance(listed, (list, tuple, set)) and status in listed
        if request.meta.get("handle_httpstatus_all"):
            return True
        if listed is not None:
            return status in listed
        listed = getattr(self._crawler.spider, "handle_httpstatus_list", self._allowed_codes)
        return self._allows_all or status in listed


def _reword_free_try(record: logging.LogRecord) -> bool:
    """Reword Scrapy's log line for a free try, whose count of failures would never grow."""
    if isinstance(record.args, dict) and record.args.get("request") in _free:
        record.msg = "Sending %(request)s again, without counting this try: %(reason)s"
    return True
