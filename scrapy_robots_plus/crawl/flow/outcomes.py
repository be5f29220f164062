"""Tells the core and the reports how a request went."""

import sys
from collections.abc import Callable, Mapping
from functools import partial
from weakref import WeakSet

from scrapy import Request
from scrapy.crawler import Crawler
from scrapy.http import Response

from ...core.health.attempts import MOST_SENDS, Retry
from ...core.host import Host
from ...core.pacing.pauses import LONGEST_FOR_HOST
from ...core.replies import NOTABLE_RAW_HEADERS, NOTABLE_STATUSES, Failed, Replies, Sent
from ...core.request import RequestState
from ...core.rules.failures import STATUSES, FetchFailure
from ...core.rules.headers import Headers
from ...urls import site_of
from ..common.messages import bypass_of, decompressed, plain_headers, size_of
from ..fetch.resolver import Resolver
from ..interfaces import observers_of
from ..reports.sites import SiteRows
from ..reports.summary import Summary
from .download import Download
from .health_checks import HealthChecks
from .retries import Retries

_NOT_SERVED = STATUSES | {408, 500, None}


class Outcomes:
    def __init__(
        self,
        crawler: Crawler,
        replies: Replies,
        retries: Retries,
        checks: HealthChecks,
        resolver: Resolver,
    ) -> None:
        self._summary, self._observers = Summary.of(crawler), observers_of(crawler)
        self._rows = SiteRows.of(crawler)
        self._replies, self.retries, self._checks = replies, retries, checks
        self._sharing, self._resolver = replies.sharing, resolver
        self._knows_block_pages = replies.sharing.sites.config.is_refusal is not None
        # These hosts' Retry-After may mean nothing.
        self._send_retry_after_with_200: WeakSet[Host] = WeakSet()
        self._largest_body = crawler.settings.getint("DOWNLOAD_MAXSIZE") or sys.maxsize // 2

    def responded(self, download: Download, state: RequestState, response: Response) -> Response:
        """Returns the response, which has the status 503 if it is a block page."""
        request, status = download.request, response.status
        if download.retry_after_headers and status == 200:
            self._send_retry_after_with_200.add(state.origin.host)
        if state.origin.budget:
            state.received(size_of(response))
        is_block_page = self._knows_block_pages and self._is_block_page(request, response)
        has_notable_header = not NOTABLE_RAW_HEADERS.isdisjoint(map(bytes.lower, response.headers))
        is_notable = status in NOTABLE_STATUSES or has_notable_header
        headers = plain_headers(response.headers) if is_notable else {}
        if not state.origin.host.has_served:
            self._resolver.answered(request, state.origin.site.host)
        response = response.replace(status=503) if is_block_page else response
        describe = partial(self.retries.describe, download, response)
        download.failed = self.answered(state, status, headers, describe, is_block_page)
        return response

    def answered(
        self,
        state: RequestState,
        status: int,
        headers: Headers,
        describe: Callable[[], Sent] = Sent,
        is_block_page: bool = False,
    ) -> Failed | None:
        was_failing = state.origin.host.outage is not None
        failed = self._replies.answered(state, status, headers, describe, is_block_page)
        if failed and failed.retry is Retry.AFTER_CHECK and (page := state.request()):
            self._checks.start(state.origin, page)
        elif state.in_flight and not (failed or status in _NOT_SERVED or state.is_exempt):
            self._rows.count_fetched(state.origin.site)
        return self._report(state, failed, was_failing) if failed or was_failing else None

    def pause_from_headers(self, state: RequestState, failure: FetchFailure) -> None:
        """An answer's headers have come, and its response may come much later, or never."""
        self._report_pauses(state, self._replies.pause(state, failure))

    def stopped(self, state: RequestState, response: Response | None) -> None:
        """One of the user's signal handlers has turned this answer into an error."""
        if response is not None:
            headers, date = plain_headers(response.headers), self._sharing.clock.date()
            answer = FetchFailure.from_answer(state.url, response.status, headers, date)
            self.pause_from_headers(state, answer)

    def failed(self, download: Download, state: RequestState, error: Exception) -> None:
        if (
            download.retry_after_headers
            and state.origin.host not in self._send_retry_after_with_200
        ):
            headers, date = plain_headers(download.retry_after_headers), self._sharing.clock.date()
            # Such a pause is a guess, so even several must not get the host's requests denied.
            longest = min(LONGEST_FOR_HOST, self._sharing.sites.config.max_pause / MOST_SENDS)
            answer = FetchFailure.from_cut_answer(state.url, headers, date, longest)
            self.pause_from_headers(state, answer)
        sent = self.retries.describe(download, error)
        failed = self._replies.failed(state, sent, FetchFailure.from_error(error))
        download.failed = self._report(state, failed, was_failing=False)

    def checked(self, download: Download, state: RequestState) -> None:
        """The check of robots.txt for which a 403 was held has ended."""
        held = download.failed
        assert held
        was_failing = state.origin.host.outage is not None
        if (failed := self._replies.after_check(state, held.sent, held.failure)) is None:
            self._rows.count_fetched(state.origin.site)
        download.failed = self._report(state, failed, was_failing)

    def check_cut_short(self, download: Download) -> None:
        """The crawl stops while a 403 is held. It may be a ban, so a job keeps the request."""
        held, download.failed = download.failed, None
        if held and held.sent.can_stay_in_job and held.sent.retries_allowed:
            download.failed = held._replace(retry=Retry.FREE)

    def ended(self, state: RequestState) -> None:
        # A browser may have ended this request already, when its page navigated.
        if not state.in_flight:
            return
        ended_at = self._sharing.clock.now()  # The next delay runs from no earlier than this.
        self._sharing.end(state)
        for observer in self._observers:
            observer.sent(state, ended_at)
        if state.delay:
            self._summary.paced(state)

    def ended_unchecked(self, request: Request, started_at: float, status: int | None) -> None:
        if site := site_of(request.url):
            self._rows.counts_of(site).fetched_unchecked += status not in _NOT_SERVED
            bypass = bypass_of(request, site, self._sharing.sites.config)
            for observer in self._observers:
                observer.bypassed(request.url, started_at, bypass, status)

    def answered_by_cache(self, state: RequestState) -> None:
        self._rows.counts_of(state.origin.site)

    def _is_block_page(self, request: Request, response: Response) -> bool:
        plain = decompressed(response, self._largest_body)
        return self._replies.is_block_page(plain.replace(request=request))

    def _report(
        self, state: RequestState, failed: Failed | None, was_failing: bool
    ) -> Failed | None:
        if failed:
            self._report_pauses(state, failed.pauses)
        for observer in *self._observers, self._summary:
            if failed and failed.is_refusal:
                observer.refused(state, failed.failure.cause)
            elif not failed and was_failing and not state.origin.host.outage:
                observer.recovered(state)
        return failed

    def _report_pauses(self, state: RequestState, pauses: Mapping[str, float]) -> None:
        if pauses:
            self._summary.count_pause()
        for observer in *self._observers, self._summary:
            for paths, seconds in pauses.items():
                observer.paused(state.origin.site, paths, seconds)
