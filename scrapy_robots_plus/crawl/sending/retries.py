"""Gives every failure Scrapy's tries, and a refused request one that costs none of them."""

from typing import Any

from scrapy import Request
from scrapy.crawler import Crawler
from scrapy.downloadermiddlewares.retry import get_retry_request
from scrapy.http import Response
from scrapy.http.request import NO_CALLBACK
from scrapy.settings import default_settings
from scrapy.utils.misc import load_object

from ...politeness.replies import Judged, Sent
from .. import hooks
from .records import Failed, Record

OWN_DONT_CACHE = "robots_plus_dont_cache"


class Retries:
    def __init__(self, crawler: Crawler) -> None:
        self.network_errors = _classes(default_settings.RETRY_EXCEPTIONS)
        self._crawler, settings = crawler, crawler.settings
        self._times = settings.getint("RETRY_TIMES")
        self._priority_adjust = settings.getint("RETRY_PRIORITY_ADJUST")
        self._caches = settings.getbool("HTTPCACHE_ENABLED")
        # A user's own retry middleware seldom derives from Scrapy's, but is named after it.
        middlewares = hooks.downloader_middlewares(crawler)
        names = (base.__name__ for one in middlewares for base in type(one).__mro__)
        self._are_on = settings.getbool("RETRY_ENABLED") and any("Retry" in name for name in names)
        self._statuses = set(map(int, settings.getlist("RETRY_HTTP_CODES")))
        self._errors = _classes(settings.getlist("RETRY_EXCEPTIONS"))
        self._allowed_codes = list(map(int, settings.getlist("HTTPERROR_ALLOWED_CODES")))
        self._allows_all = settings.getbool("HTTPERROR_ALLOW_ALL")

    def describe(self, request: Request) -> Sent:
        meta = request.meta
        times = meta.get("max_retry_times")
        allowed = self._times if times is None else times
        return Sent(
            request.method,
            meta.get("retry_times", 0),
            allowed if self._are_on and not meta.get("dont_retry") else 0,
            bool(meta.get("proxy")),
        )

    def prepare(self, record: Record, outcome: int | Exception, judged: Judged) -> None:
        """Get a failed request ready for the middleware that will retry it, if one will."""
        request = record.request
        meta, sent = request.meta, self.describe(request)
        if isinstance(outcome, int):
            is_retried = outcome in self._statuses or self._is_added(request, outcome)
        else:
            is_retried = isinstance(outcome, self._errors)
        if not (is_retried and sent.retries_allowed):
            return
        record.failed = Failed(judged, sent.retries, request.priority)
        if judged.is_free:
            meta["retry_times"] = sent.retries - 1
        if judged.is_free and judged.is_refusal and not judged.failure.retry_after:
            # Left for last, refused pages that are broken after all would look like an outage.
            request.priority -= self._priority_adjust
            if judged.is_first_refusal:
                request.priority += 1 - sent.retries * self._priority_adjust
        if self._caches and not meta.get("dont_cache"):
            meta["dont_cache"] = meta[OWN_DONT_CACHE] = True  # The cache now holds this failure.

    def finish(self, record: Record, result: Any) -> Any:
        """Retry a failure that Scrapy does not know as one, if no middleware has handled it."""
        assert record.failed
        request, (judged, retries, priority) = record.request, record.failed
        is_unhandled = isinstance(result, Response) and result.status == judged.failure.status
        if is_unhandled and self._is_added(request, result.status) and self._crawler.spider:
            cause = judged.failure.cause
            result = get_retry_request(request, spider=self._crawler.spider, reason=cause) or result
        # `prepare` is undone, also in a copy that a middleware made without counting a retry.
        request.meta["retry_times"], request.priority = retries, priority
        if isinstance(result, Request) and result.meta.get("retry_times", retries) < retries:
            result.meta["retry_times"] = retries
        return result

    def _is_added(self, request: Request, status: int) -> bool:
        is_scrapys = status in self._statuses or status in default_settings.RETRY_HTTP_CODES
        return not (is_scrapys or self._spider_handles(request, status))

    def _spider_handles(self, request: Request, status: int) -> bool:
        """Follow HttpErrorMiddleware. A media pipeline takes any status, but handles none."""
        listed = request.meta.get("handle_httpstatus_list")
        if request.callback is NO_CALLBACK:
            return isinstance(listed, (list, tuple, set)) and status in listed
        if request.meta.get("handle_httpstatus_all"):
            return True
        if listed is not None:
            return status in listed
        listed = getattr(self._crawler.spider, "handle_httpstatus_list", self._allowed_codes)
        return self._allows_all or status in listed


def _classes(paths: list[Any]) -> tuple[type[Exception], ...]:
    return tuple(map(load_object, paths))
