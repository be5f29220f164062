"""Sends a request that may go, and tells the engine and the reports how that went."""

from collections.abc import Awaitable, Callable
from functools import partial

from scrapy import Request
from scrapy.crawler import Crawler
from scrapy.http import Response
from scrapy.utils.asyncio import is_asyncio_available

from ...politeness.failures import FetchFailure
from ...politeness.headers import Headers
from ...politeness.replies import NOTABLE_HEADERS, NOTABLE_STATUSES, Judged, Replies, Sent
from ...politeness.sharing import Sharing
from ...politeness.state import Visit
from ...urls import site_of
from .. import hooks
from ..common import events
from ..common.messages import HOP, bypass_of, plain_headers, signer_of
from ..fetch.fetcher import Fetcher
from ..reports.trail import Trail
from .records import Record
from .resends import Resends
from .retries import Retries
from .signatures import send_signed

_NOTABLE_HEADERS = frozenset(name.title().encode() for name in NOTABLE_HEADERS)

Render = Callable[[hooks.Download, Request, Visit | None], Awaitable[Response]]


class Transfers:
    """`render` sends a request of scrapy-playwright's, under the browser's guard."""

    def __init__(
        self, crawler: Crawler, sharing: Sharing, replies: Replies, fetcher: Fetcher, render: Render
    ) -> None:
        self.retries = Retries(crawler)
        self._signals, self._stats = crawler.signals, hooks.stats_of(crawler)
        self._sharing, self._politeness, self._replies = sharing, sharing.politeness, replies
        self._fetcher, self._render, self._now = fetcher, render, sharing.clock.now
        self._trail, self.resends = Trail.of(crawler), Resends(crawler)
        self._signer = signer_of(crawler)

    async def send(self, send: hooks.Download, record: Record, visit: Visit) -> Response:
        request = record.request
        self._politeness.started(visit, self._now())
        try:
            response = await self._hand_to_handler(send, request, visit)
        except self.retries.network_errors as error:
            sent, failure = self.retries.describe(request), FetchFailure.from_error(error)
            if judged := self._replies.failed(visit, sent, failure):
                self._failed(record, visit, error, judged)
            raise
        else:
            if visit.in_flight:  # Otherwise a browser has gone on to another page, and has told us.
                self._answered(record, visit, response)
            return response
        finally:
            self.ended(visit)

    async def send_unchecked(self, send: hooks.Download, request: Request) -> Response:
        started_at, status = self._now(), None
        try:
            response = await self._hand_to_handler(send, request, None)
            status = response.status
            return response
        finally:
            if HOP not in request.meta and (site := site_of(request.url)):
                bypass = bypass_of(request, site, self._politeness.config)
                self._trail.bypassed(request.url, started_at, bypass, status)

    def made_elsewhere(self, record: Record, visit: Visit, response: Response | None) -> None:
        """A middleware answered the request, or failed to, and may have visited the site."""
        had_turn = visit.origin.host.turn is visit
        self._politeness.started(visit, record.checked_at)
        if response:
            self._answered(record, visit, response)
        self.ended(visit)
        if visit.delay and not had_turn:
            self._sharing.space(visit.origin, visit.delay)

    def answered_in_browser(self, visit: Visit, status: int, headers: Headers) -> None:
        self._learn(None, visit, status, headers)

    def ended(self, visit: Visit) -> None:
        if not visit.in_flight:  # A page may have moved on from it.
            return
        ended_at = self._now()  # This is not later than the moment from which the delay runs.
        self._sharing.end(visit)
        if self._trail.is_on:
            self._trail.sent(visit, visit.started_at, ended_at, visit.status)
        if visit.delay:
            self._stats.inc_value("robots_plus/paced_requests")
            self._signals.send_catch_log(events.visited, visit=visit, ended_at=ended_at)

    def _hand_to_handler(
        self, send: hooks.Download, request: Request, visit: Visit | None
    ) -> Awaitable[Response]:
        """Every request leaves from here, after its last wait."""
        meta = request.meta
        is_rendered = meta.get("playwright") and HOP not in meta and is_asyncio_available()
        if self._signer and not is_rendered:  # The guard signs each request of a browser.
            send = partial(send_signed, self._signer, send)
        if visit and (visit.delay or visit.origin.host.backoff):
            delay = max(visit.delay, visit.origin.host.learned_delay)
            send = partial(self.resends.send_paced, send, delay=delay)
        else:
            self.resends.allow(request)
        if HOP in meta:
            return self._fetcher.transfer(send, request)
        if is_rendered:
            return self._render(send, request, visit)
        return send(request)

    def _answered(self, record: Record, visit: Visit, response: Response) -> None:
        status = response.status
        is_notable = status in NOTABLE_STATUSES or not _NOTABLE_HEADERS.isdisjoint(response.headers)
        if not is_notable and self._replies.served_plainly(visit, status):
            return
        if not visit.origin.host.has_served:
            self._fetcher.resolver.answered(record.request, visit.origin.site.host)
        self._learn(record, visit, status, plain_headers(response) if is_notable else {})

    def _learn(self, record: Record | None, visit: Visit, status: int, headers: Headers) -> None:
        host, sent = visit.origin.host, self.retries.describe(record.request) if record else Sent()
        was_failing = host.outage
        if judged := self._replies.answered(visit, sent, status, headers):
            self._failed(record, visit, status, judged)
        elif was_failing and not host.outage:
            self._signals.send_catch_log(events.recovered, visit=visit)

    def _failed(
        self, record: Record | None, visit: Visit, outcome: int | Exception, judged: Judged
    ) -> None:
        if record:
            self.retries.prepare(record, outcome, judged)
        if seconds := judged.failure.retry_after:
            self._stats.inc_value("robots_plus/pauses")
            self._trail.paused(visit.origin.site, self._now() + seconds, seconds)
        if judged.is_refusal:
            self._stats.inc_value("robots_plus/refusals")
            self._signals.send_catch_log(events.refused, visit=visit, cause=judged.failure.cause)
