"""Sends a page that may go, and tells the engine and the reports how that went."""

from scrapy import Request
from scrapy.crawler import Crawler
from scrapy.http import Response

from ..politeness import failures, quotas
from ..politeness.failures import FetchFailure
from ..politeness.headers import Headers
from ..politeness.replies import Judged, Replies, Sent
from ..politeness.sharing import Sharing
from ..politeness.state import Visit
from ..urls import site_of
from . import events, hooks
from .fetch.requests import HOP
from .messages import bypass_of, plain_headers
from .resolver import Resolver
from .retries import Retries
from .trail import Trail

_NOTABLE_STATUSES = failures.STATUSES | failures.MAY_NAME_A_TIME
_NOTABLE_HEADERS = frozenset(
    name.title().encode() for name in (*quotas.HEADERS, *failures.CHALLENGE_HEADERS)
)


class Transfers:
    def __init__(
        self, crawler: Crawler, sharing: Sharing, replies: Replies, resolver: Resolver
    ) -> None:
        self._signals, self._stats = crawler.signals, hooks.stats_of(crawler)
        self._sharing, self._replies, self._resolver = sharing, replies, resolver
        self.retries, self._now = Retries(crawler), sharing.clock.now
        self._trail, self._clients = Trail.of(crawler), hooks.HttpClients(crawler)

    async def send(self, send: hooks.Download, request: Request, visit: Visit) -> Response:
        self._clients.prepare(request, not (visit.delay or visit.origin.host.backoff))
        self._sharing.politeness.started(visit, self._now())
        try:
            response = await send(request)
        except self.retries.network_errors as error:
            sent, failure = self.retries.describe(request), FetchFailure.from_error(error)
            if judged := self._replies.failed(visit, sent, failure):
                self._failed(request, visit, error, judged)
            raise
        else:
            if visit.in_flight:  # or a browser has gone on to another page, and has told us
                self._answered(request, visit, response)
            return response
        finally:
            self.ended(visit)

    async def send_unchecked(self, send: hooks.Download, request: Request) -> Response:
        self._clients.prepare(request, may_resend=True)
        started_at, config = self._now(), self._sharing.politeness.config
        try:
            return await send(request)
        finally:
            if HOP not in request.meta and (site := site_of(request.url)):
                self._trail.bypassed(request.url, started_at, bypass_of(request, site, config))

    def made_elsewhere(self, request: Request, visit: Visit, response: Response | None) -> None:
        """A middleware answered it, or failed to, and may have visited the site for that."""
        had_turn = visit.origin.host.turn is visit
        self._sharing.politeness.started(visit, visit.checked_at)
        if response:
            self._answered(request, visit, response)
        self.ended(visit)
        if visit.delay and not had_turn:
            self._sharing.space(visit.origin, visit.delay)

    def answered_in_browser(self, visit: Visit, status: int, headers: Headers) -> None:
        self._learn(None, visit, status, headers)

    def ended(self, visit: Visit) -> None:
        if not visit.in_flight:  # a page may have moved on from it
            return
        ended_at = self._now()  # not later than the moment from which the delay runs
        self._sharing.end(visit)
        self._trail.sent(visit, ended_at)
        if visit.delay:
            self._stats.inc_value("robots_plus/paced_requests")
            self._signals.send_catch_log(events.visited, visit=visit, ended_at=ended_at)

    def _answered(self, request: Request, visit: Visit, response: Response) -> None:
        host, status = visit.origin.host, response.status
        if not host.has_served:
            self._resolver.answered(request, visit.origin.site.host)
        is_about_pace = status in _NOTABLE_STATUSES or not _NOTABLE_HEADERS.isdisjoint(
            response.headers
        )
        headers = plain_headers(response) if is_about_pace else {}
        self._learn(request, visit, status, headers)

    def _learn(self, request: Request | None, visit: Visit, status: int, headers: Headers) -> None:
        host, sent = visit.origin.host, self.retries.describe(request) if request else Sent()
        was_failing = host.outage
        if judged := self._replies.answered(visit, sent, status, headers):
            self._failed(request, visit, status, judged)
        elif was_failing and not host.outage:
            self._signals.send_catch_log(events.recovered, visit=visit)

    def _failed(
        self, request: Request | None, visit: Visit, outcome: int | Exception, judged: Judged
    ) -> None:
        if request:
            self.retries.prepare(request, outcome, judged)
        if seconds := judged.failure.retry_after:
            self._stats.inc_value("robots_plus/pauses")
            self._trail.paused(visit.origin.site, self._now() + seconds, seconds)
        if judged.is_refusal:
            self._stats.inc_value("robots_plus/refusals")
            self._signals.send_catch_log(events.refused, visit=visit, cause=judged.failure.cause)
