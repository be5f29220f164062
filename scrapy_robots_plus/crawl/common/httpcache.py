"""All that is asked of Scrapy's HTTP cache. Without HTTPCACHE_ENABLED it has and keeps nothing.

It is a source of robots.txt files too, so that a crawl can be replayed offline. Its middleware
would replay a 503 for ever and a file at any age, so fetches go around it, and only answers worth
keeping are put in its storage.
"""

import logging
import time
from contextlib import suppress
from dataclasses import replace
from email.utils import formatdate

from scrapy import Request
from scrapy.crawler import Crawler
from scrapy.downloadermiddlewares.httpcache import HttpCacheMiddleware
from scrapy.http import Response

from ...core.rules.failures import FetchFailure
from ...core.rules.fetching import WITHHOLDING_STATUSES, Attempt, FetchedFile
from ...core.rules.headers import http_date
from ...urls import Site
from ..compat import hooks
from .messages import config_of, reply_of

logger = logging.getLogger(__name__)

WITHHELD_SINCE = "X-Robots-Plus-Withheld-Since"
OWN_DONT_CACHE = "robots_plus_dont_cache"  # A retry has this key if we have set its dont_cache.


class HttpCache(hooks.OnePerCrawl):
    def __init__(self, crawler: Crawler) -> None:
        self.middleware = crawler.get_downloader_middleware(HttpCacheMiddleware)
        self.is_offline = bool(self.middleware and self.middleware.ignore_missing)
        self._spider, self._max_size = crawler.spider, config_of(crawler).max_size
        # A middleware ahead of the cache may visit sites by itself, unless the user replays.
        has_rival = hooks.may_be_answered_ahead_of(hooks.engine_of(crawler), HttpCacheMiddleware)
        self.is_asked_first = self.middleware is not None and (self.is_offline or not has_rival)

    # Pages

    def answers(self, page: Request) -> bool:
        """Whether the cache will answer or drop a page's request, if that gets as far as it."""
        if not (cache := self.middleware) or page.meta.get("dont_cache"):
            return False
        # Some subclasses of Request cannot be copied, and Scrapy will report a storage's error.
        with suppress(Exception):
            page = page.copy()  # A policy remembers a request's headers, which middlewares add to.
            if cache.policy.should_cache_request(page):
                if (copy := cache.storage.retrieve_response(self._spider, page)) is None:
                    return self.is_offline
                return bool(cache.policy.is_cached_response_fresh(copy, page))
        return False

    def is_sure_to_answer(self, page: Request) -> bool:
        return self.is_asked_first and self.answers(page)

    def gives_stale_copy(self, page: Request, failure: FetchFailure) -> bool:
        """Whether the cache answers this failure with the copy that it was to revalidate."""
        if not (self.middleware and (copy := page.meta.get("cached_response"))):
            return False
        if failure.status is None:
            return True
        answer = Response(page.url, failure.status)
        return bool(self.middleware.policy.is_cached_response_valid(copy, answer, page))

    def skip_for_retry(self, page: Request, failure: FetchFailure) -> None:
        """A retry must not be answered with the failure that came before it."""
        may_be_cached = self.middleware and not page.meta.get("dont_cache")
        if may_be_cached and not self.gives_stale_copy(page, failure):
            page.meta["dont_cache"] = page.meta[OWN_DONT_CACHE] = True

    def store_if_skipped(self, page: Request, failed: Response) -> None:
        """The failure is not retried after all, so cache it as stock Scrapy would."""
        if self.middleware and page.meta.pop(OWN_DONT_CACHE, False):
            page.meta.pop("dont_cache", None)
            self.middleware.process_response(page, failed)

    # Files of rules

    def is_replayed_without(self, site: Site) -> bool:
        """Whether the crawl is offline, and the cache has no answer that a lookup would go by."""
        if not self.is_offline:
            return False
        file, _ = self.load(Attempt(site))
        return file is None or file.status in WITHHOLDING_STATUSES

    def load(self, attempt: Attempt) -> tuple[FetchedFile | None, bool]:
        """The attempt's file, and whether the cache's policy would have it revalidated."""
        if not (cache := self.middleware):
            return None, False
        outcome, stored_at, is_stale = None, time.time(), False
        try:
            while outcome is None:
                request = Request(attempt.url)
                if (response := cache.storage.retrieve_response(self._spider, request)) is None:
                    return None, False
                is_stale |= not cache.policy.is_cached_response_fresh(response, request)
                reply = reply_of(response, self._max_size)
                stored_at = min(stored_at, http_date(reply.headers.get("date", "")) or 0)
                outcome = attempt.receive(reply, stored_at)
        except Exception as error:  # Storage backends raise what they like.
            logger.debug("Cannot read %s from the HTTP cache: %r", attempt.url, error)
        if not isinstance(outcome, FetchedFile):
            return None, False
        since = http_date(reply.headers.get(WITHHELD_SINCE.lower(), ""))
        return replace(outcome, withheld_since=since), is_stale

    def save(self, url: str, file: FetchedFile) -> None:
        """Store a file as the direct answer to this URL, dated by our own clock."""
        if not self.middleware:
            return
        kind = "application/json" if url.endswith(".json") else "text/plain"
        headers = {
            "Date": formatdate(file.fetched_at, usegmt=True),
            "Content-Type": f"{kind}; charset={file.charset}" if file.charset else kind,
        }
        if file.states_lifetime:
            headers["Cache-Control"] = f"max-age={file.max_age}"
        if file.etag and file.url == url:
            headers["ETag"] = file.etag
        if file.withheld_since:
            headers[WITHHELD_SINCE] = formatdate(file.withheld_since, usegmt=True)
        response = Response(url, file.status, headers, file.body)
        try:
            self.middleware.storage.store_response(self._spider, Request(url), response)
        except Exception as error:
            logger.warning("Cannot put %s in the HTTP cache: %r", url, error)
