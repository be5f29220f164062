"""Makes one attempt at a robots.txt through Scrapy's engine."""

import logging
import time
from asyncio import CancelledError
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from scrapy import Request, signals
from scrapy.crawler import Crawler
from scrapy.downloadermiddlewares.httpcache import HttpCacheMiddleware
from scrapy.exceptions import IgnoreRequest, StopDownload
from scrapy.http import Response
from scrapy.http.request import NO_CALLBACK
from scrapy.utils.defer import deferred_from_coro, maybe_deferred_to_future
from twisted.internet.defer import Deferred
from twisted.python.failure import Failure

from ..politeness.fetching import Attempt, FetchedFile, FetchFailure, Outcome, Reply
from ..settings import Config
from ..urls import Site
from . import events, hooks
from .capacity import Capacity
from .httpcache import HttpCache
from .messages import reply_of
from .resolver import Resolver
from .wakeups import Closing, Wakeups

logger = logging.getLogger(__name__)

HOP = "robots_plus_fetch"

# The policy decides on redirects, retries, caching and size, so Scrapy's middlewares must not.
_META = {
    "dont_obey_robotstxt": True,
    "allow_offsite": True,
    "dont_redirect": True,
    "dont_retry": True,
    "dont_cache": True,
    "dont_merge_cookies": True,
    "download_maxsize": 0,
    "download_warnsize": 0,
    "download_fail_on_dataloss": True,
}


@dataclass(slots=True)
class _Hop:
    """One request of an attempt."""

    leaves_the_site: bool
    bytes_received: int = 0
    seconds: float = 0
    passed_middlewares: bool = False
    via_proxy: bool = False
    reply: Reply | None = None
    result: Response | Failure | None = None


class Fetcher:
    def __init__(
        self,
        crawler: Crawler,
        config: Config,
        capacity: Capacity,
        wakeups: Wakeups,
        resolver: Resolver,
    ) -> None:
        self._crawler, self._config, self._capacity = crawler, config, capacity
        self._stats = hooks.stats_of(crawler)
        self._transfers: set[Deferred[Response]] = set()
        self._wakeups, self._resolver = wakeups, resolver

    @cached_property
    def http_cache(self) -> HttpCache | None:
        middleware = self._crawler.get_downloader_middleware(HttpCacheMiddleware)
        return HttpCache(self._crawler, middleware, self._config.max_size) if middleware else None

    async def fetch(
        self, site: Site, waiting: Request, earlier: FetchedFile | None, timeout: float
    ) -> Outcome:
        if self._wakeups.closing:
            raise Closing
        outcome = await self._attempt(site, waiting, earlier, timeout)
        self._crawler.signals.send_catch_log(events.fetched, site=site, outcome=outcome)
        if isinstance(outcome, FetchFailure):
            self._stats.inc_value("robots_plus/fetch_failures")
            logger.debug("%s gave %s", site.robots_url, outcome.cause)
        elif self.http_cache:
            self.http_cache.save(site, outcome)
        return outcome

    async def _attempt(
        self, site: Site, waiting: Request, earlier: FetchedFile | None, timeout: float
    ) -> Outcome:
        self._stats.inc_value("robotstxt/request_count")
        attempt, outcome, seconds_left = Attempt(site, earlier), None, timeout
        try:
            while outcome is None:
                hop = _Hop(attempt.has_left_the_site)
                reply = await self._download(
                    request := self._request(attempt, waiting, hop, seconds_left)
                )
                if not hop.leaves_the_site:
                    self._resolver.answered(request, site.host)
                outcome = attempt.receive(reply, time.time())
                seconds_left = max(seconds_left - hop.seconds, 0.1)
        except Exception as error:
            if self._wakeups.closing:
                raise Closing from None
            if not isinstance(error, IgnoreRequest):
                self._stats.inc_value(f"robotstxt/exception_count/{type(error)}")
            failure = FetchFailure.from_error(error)
            if isinstance(error, hooks.NAME_ERRORS) and not (hop.via_proxy or hop.leaves_the_site):
                return failure._replace(
                    unresolved=True, resolver_works=await self._resolver.works()
                )
            return failure
        self._stats.inc_value("robotstxt/response_count")
        self._stats.inc_value(f"robotstxt/response_status_count/{reply.status}")
        return outcome

    def owns(self, request: Request) -> bool:
        return HOP in request.meta

    def note_admitted(self, request: Request) -> None:
        if hop := request.meta.get(HOP):
            hop.passed_middlewares, hop.via_proxy = True, bool(request.meta.get("proxy"))
            if self._wakeups.closing:
                raise Closing

    async def transfer(self, send: hooks.Download, request: Request) -> Response:
        """Send a request of ours, in a way that can be cut short by size or by `cancel`."""
        hop: _Hop = request.meta[HOP]
        self.note_admitted(request)
        if hop.leaves_the_site:  # settings may add these to every request
            request.headers.pop("Authorization", None)
            request.headers.pop("Cookie", None)
        if not self._transfers:  # only for now, since it is called for every chunk of every page
            self._crawler.signals.connect(self._count_bytes, signals.bytes_received)
        started_at = time.monotonic()
        self._transfers.add(transfer := deferred_from_coro(send(request)))
        try:
            response = await maybe_deferred_to_future(transfer)
        except CancelledError:  # not an Exception, so the slot would never hear of it
            raise Closing from None
        finally:
            hop.seconds = time.monotonic() - started_at
            self._transfers.remove(transfer)
            if not self._transfers:
                self._crawler.signals.disconnect(self._count_bytes, signals.bytes_received)
        if "download_stopped" in response.flags:
            if response.status < 300 and hop.bytes_received <= self._config.max_size:
                raise ValueError(f"a signal handler stopped it; skip requests with meta[{HOP!r}]")
            # Stopped on its last chunk, a connection is back in the pool while it closes.
            await self._wakeups.sleep(seconds=0.05)
        # Decompressed here, because Scrapy's middleware would give all of the body or none.
        hop.reply = reply_of(response, self._config.max_size)
        if response.headers.pop("Content-Encoding", None):
            return response.replace(body=hop.reply.body)
        return response

    def cancel(self) -> None:
        for transfer in list(self._transfers):
            transfer.cancel()

    def _request(self, attempt: Attempt, waiting: Request, hop: _Hop, timeout: float) -> Request:
        meta = {key: waiting.meta[key] for key in self._config.copy_meta if key in waiting.meta}
        headers: dict[str, Any] = {
            name: value.encode("latin-1") for name, value in attempt.headers.items()
        }
        for name in ("User-Agent", "Proxy-Authorization") if meta.get("proxy") else ("User-Agent",):
            if name in waiting.headers:
                headers[name] = waiting.headers.getlist(name)
        meta |= {**_META, "download_timeout": timeout, HOP: hop}
        return Request(attempt.url, NO_CALLBACK, headers=headers, meta=meta, priority=1000)

    async def _download(self, request: Request) -> Reply:
        hop: _Hop = request.meta[HOP]
        self._capacity.fetches.add(request)
        download = hooks.engine_of(self._crawler).download_async(request)
        deferred_from_coro(download).addBoth(self._downloaded, request, hop)
        while (response := hop.result) is None:
            await self._wakeups.sleep(self._config.fetch_timeout, request)
            if hop.result is None and not hop.passed_middlewares:  # Scrapy times only the transfer
                raise TimeoutError(
                    "a downloader middleware held it past ROBOTS_PLUS_FETCH_TIMEOUT. If it waits "
                    "for a request to the same site, give that one dont_obey_robotstxt"
                )
        if isinstance(response, Failure):
            response.raiseException()
        # A middleware may have answered in the site's place, or changed the answer.
        reply = reply_of(response, self._config.max_size)
        return reply._replace(truncated=reply.truncated or bool(hop.reply and hop.reply.truncated))

    def _downloaded(self, result: Response | Failure, request: Request, hop: _Hop) -> None:
        hop.result = result
        self._capacity.fetches.remove(request)
        self._wakeups.wake(request)

    def _count_bytes(self, data: bytes, request: Request) -> None:
        if hop := request.meta.get(HOP):
            hop.bytes_received += len(data)
            if hop.bytes_received > self._config.max_size:
                raise StopDownload(fail=False)
