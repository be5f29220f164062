"""Scrapy's HTTP cache as a source of robots.txt files, so that a crawl can be replayed offline.

Its middleware would replay a 503 for ever and a file at any age, so fetches go around it, and
only answers worth keeping are put in its storage.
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

from ...core.rules.fetching import Attempt, FetchedFile
from ...core.rules.headers import http_date
from ...urls import Site
from ..common.messages import reply_of
from ..compat import hooks

logger = logging.getLogger(__name__)

WITHHELD_SINCE = "X-Robots-Plus-Withheld-Since"


class HttpCache:
    def __init__(self, crawler: Crawler, middleware: HttpCacheMiddleware, max_size: int) -> None:
        self._spider, self._storage, self._max_size = crawler.spider, middleware.storage, max_size
        self.is_offline, self._policy = middleware.ignore_missing, middleware.policy
        # A middleware ahead of the cache may visit sites by itself, unless the user replays.
        has_rival = hooks.may_be_answered_ahead_of(hooks.engine_of(crawler), HttpCacheMiddleware)
        self.is_asked_first = self.is_offline or not has_rival

    def answers(self, page: Request) -> bool:
        """Whether the cache will answer or drop a page's request, so that its site is not asked."""
        page = page.copy()  # A policy remembers a request's headers, which middlewares add to.
        with suppress(Exception):  # Scrapy's middleware will report the storage's error.
            if not page.meta.get("dont_cache") and self._policy.should_cache_request(page):
                if (copy := self._storage.retrieve_response(self._spider, page)) is None:
                    return bool(self.is_offline)
                return bool(self._policy.is_cached_response_fresh(copy, page))
        return False

    def load(self, site: Site) -> tuple[FetchedFile | None, bool]:
        """A site's file, and whether the cache's policy would have it revalidated."""
        attempt, outcome, stored_at, is_stale = Attempt(site), None, time.time(), False
        try:
            while outcome is None:
                request = Request(attempt.url)
                if (response := self._storage.retrieve_response(self._spider, request)) is None:
                    return None, False
                is_stale |= not self._policy.is_cached_response_fresh(response, request)
                reply = reply_of(response, self._max_size)
                stored_at = min(stored_at, http_date(reply.headers.get("date", "")) or 0)
                outcome = attempt.receive(reply, stored_at)
        except Exception as error:  # Storage backends raise what they like.
            logger.debug("Cannot read %s from the HTTP cache: %r", attempt.url, error)
        if not isinstance(outcome, FetchedFile):
            return None, False
        since = http_date(reply.headers.get(WITHHELD_SINCE.lower(), ""))
        return replace(outcome, withheld_since=since), is_stale

    def save(self, site: Site, file: FetchedFile) -> None:
        """Store a file as the direct answer to the site's robots.txt, dated by our own clock."""
        headers = {
            "Date": formatdate(file.fetched_at, usegmt=True),
            "Content-Type": f"text/plain; charset={file.charset}" if file.charset else "text/plain",
        }
        if file.states_lifetime:
            headers["Cache-Control"] = f"max-age={file.max_age}"
        if file.etag and file.url == site.robots_url:
            headers["ETag"] = file.etag
        if file.withheld_since:
            headers[WITHHELD_SINCE] = formatdate(file.withheld_since, usegmt=True)
        response = Response(site.robots_url, file.status, headers, file.body)
        try:
            self._storage.store_response(self._spider, Request(site.robots_url), response)
        except Exception as error:
            logger.warning("Cannot put %s in the HTTP cache: %r", site.robots_url, error)
