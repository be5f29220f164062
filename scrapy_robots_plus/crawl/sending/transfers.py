"""Sends a request that may go, and tells the engine and the reports how that went."""

import sys
from collections.abc import Awaitable, Callable
from functools import partial

from scrapy import Request
from scrapy.crawler import Crawler
from scrapy.http import Response
from scrapy.utils.asyncio import is_asyncio_available

from ...politeness.backoff.tries import Role
from ...politeness.failures import FetchFailure
from ...politeness.headers import Headers
from ...politeness.replies import NOTABLE_HEADERS, NOTABLE_STATUSES, Replies, Sent
from ...politeness.sharing import Sharing
from ...politeness.state import Visit
from ...urls import site_of
from .. import hooks
from ..common import events
from ..common.messages import HOP, bypass_of, decompressed, plain_headers, signer_of
from ..fetch.fetcher import Fetcher
from ..reports.trail import Trail
from .records import Failed, Record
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
        self.retries = Retries.of(crawler)
        self._signals, self._stats = crawler.signals, hooks.stats_of(crawler)
        self._sharing, self._politeness, self._replies = sharing, sharing.politeness, replies
        self._fetcher, self._render, self._now = fetcher, render, sharing.clock.now
        self._trail, self.resends = Trail.of(crawler), Resends(crawler)
        self._signer = signer_of(crawler)
        self._largest_body = crawler.settings.getint("DOWNLOAD_MAXSIZE") or sys.maxsize // 2

    async def send(self, send: hooks.Download, record: Record, visit: Visit) -> Response:
        request = record.request
        self._politeness.started(visit, self._now(), request.meta.get("proxy"))
        if visit.role is Role.CONTROL:
            self._stats.inc_value("robots_plus/controls")
        try:
            response = await self._hand_to_handler(send, request, visit)
        except self.retries.network_errors as error:
            sent, failure = self.retries.describe(request, error), FetchFailure.from_error(error)
            if judged := self._replies.failed(visit, sent, failure):
                self._failed(record, visit, Failed(judged, sent))
            raise
        else:
            if visit.in_flight:  # Otherwise a browser has gone on to another page, and has told us.
                response = self._answered(record, visit, response)
            if control := self._fetcher.requests.control_for(request, response):
                self._replies.may_be_repeated(visit, control)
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
        self._learn(None, visit, Sent(), status, headers)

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

    def _answered(self, record: Record, visit: Visit, response: Response) -> Response:
        """Returns the response, which has the status 503 if it is a block page."""
        request, status = record.request, response.status
        is_block_page = bool(self._politeness.config.is_refusal) and self._replies.is_block_page(
            decompressed(response, self._largest_body).replace(request=request)
        )
        is_notable = status in NOTABLE_STATUSES or not _NOTABLE_HEADERS.isdisjoint(response.headers)
        is_notable = is_notable or is_block_page or visit.role is Role.CONTROL
        if not is_notable and self._replies.served_plainly(visit, status):
            return response
        if not visit.origin.host.has_served:
            self._fetcher.resolver.answered(request, visit.origin.site.host)
        response = response.replace(status=503) if is_block_page else response
        sent = self.retries.describe(request, response.status)._replace(is_block_page=is_block_page)
        headers = plain_headers(response.headers) if is_notable else {}
        self._learn(record, visit, sent, status, headers)
        return response

    def _learn(
        self, record: Record | None, visit: Visit, sent: Sent, status: int, headers: Headers
    ) -> None:
        host = visit.origin.host
        was_failing = host.outage
        if judged := self._replies.answered(visit, sent, status, headers):
            self._failed(record, visit, Failed(judged, sent))
        elif was_failing and not host.outage:
            self._signals.send_catch_log(events.recovered, visit=visit)

    def _failed(self, record: Record | None, visit: Visit, failed: Failed) -> None:
        judged = failed.judged
        if record:
            record.failed = failed
        if judged.pauses:
            self._stats.inc_value("robots_plus/pauses")
        for paths, seconds in judged.pauses.items():
            self._trail.paused(visit.origin.site, paths, self._now(), seconds)
        if judged.is_refusal:
            self._stats.inc_value("robots_plus/refusals")
            self._signals.send_catch_log(events.refused, visit=visit, cause=judged.failure.cause)
