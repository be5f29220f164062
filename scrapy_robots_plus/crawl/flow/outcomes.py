"""Tells the core and the reports how a request went."""

import sys

from scrapy import Request
from scrapy.crawler import Crawler
from scrapy.http import Response

from ...core.health.attempts import Retry
from ...core.pacing.replies import NOTABLE_HEADERS, NOTABLE_STATUSES, Judged, Replies, Sent
from ...core.pacing.state import Visit
from ...core.rules.failures import FetchFailure
from ...core.rules.headers import Headers
from ..common.messages import decompressed, plain_headers
from ..fetch.resolver import Resolver
from ..interfaces import observers_of
from ..reports.summary import Summary
from .download import Download, Source
from .health_checks import HealthChecks
from .retries import Failed, Retries

_NOTABLE_HEADERS = frozenset(name.encode() for name in NOTABLE_HEADERS)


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
        self._replies, self.retries, self._checks = replies, retries, checks
        self._sharing, self._resolver = replies.sharing, resolver
        self._knows_block_pages = replies.politeness.config.is_refusal is not None
        self._largest_body = crawler.settings.getint("DOWNLOAD_MAXSIZE") or sys.maxsize // 2

    def responded(self, download: Download, visit: Visit, response: Response) -> Response:
        """Returns the response, which has the status 503 if it is a block page."""
        request, status = download.request, response.status
        is_block_page = self._knows_block_pages and self._is_block_page(request, response)
        has_notable_header = not _NOTABLE_HEADERS.isdisjoint(map(bytes.lower, response.headers))
        is_notable = status in NOTABLE_STATUSES or has_notable_header or is_block_page
        if not is_notable and self._replies.served_plainly(visit, status):
            return response
        if not visit.origin.host.has_served:
            self._resolver.answered(request, visit.origin.site.host)
        response = response.replace(status=503) if is_block_page else response
        sent = self._describe(download, response.status, is_block_page)
        headers = plain_headers(response.headers) if is_notable else {}
        download.failed = self.answered(visit, sent, status, headers)
        return response

    def answered(self, visit: Visit, sent: Sent, status: int, headers: Headers) -> Failed | None:
        was_failing = visit.origin.host.outage is not None
        judged = self._replies.answered(visit, sent, status, headers)
        if judged and judged.retry is Retry.AFTER_CHECK and (page := visit.request()):
            self._checks.start(visit.origin, page)
        return self._report(visit, judged, sent, was_failing)

    def failed(self, download: Download, visit: Visit, error: Exception) -> None:
        sent = self._describe(download, error)
        judged = self._replies.failed(visit, sent, FetchFailure.from_error(error))
        download.failed = self._report(visit, judged, sent, was_failing=False)

    def checked(self, download: Download, visit: Visit) -> None:
        """The check of robots.txt for which a 403 was held has ended."""
        held = download.failed
        assert held
        was_failing = visit.origin.host.outage is not None
        judged = self._replies.after_check(visit, held.sent, held.judged.failure)
        download.failed = self._report(visit, judged, held.sent, was_failing)

    def check_cut_short(self, download: Download) -> None:
        """The crawl stops while a 403 is held. It may be a ban, so a job keeps the request."""
        held, download.failed = download.failed, None
        if held and held.sent.can_stay_in_job and held.sent.retries_allowed:
            download.failed = held._replace(judged=held.judged._replace(retry=Retry.FREE))

    def ended(self, visit: Visit) -> None:
        if not visit.in_flight:  # A browser's page may have moved on from it.
            return
        ended_at = self._sharing.clock.now()  # The next delay runs from no earlier than this.
        self._sharing.end(visit)
        for observer in self._observers:
            observer.sent(visit, ended_at)
        if visit.delay:
            self._summary.paced(visit)

    def _is_block_page(self, request: Request, response: Response) -> bool:
        plain = decompressed(response, self._largest_body)
        return self._replies.is_block_page(plain.replace(request=request))

    def _describe(
        self, download: Download, outcome: int | Exception, is_block_page: bool = False
    ) -> Sent:
        is_scheduled = download.source is Source.SCHEDULER
        return self.retries.describe(download.request, outcome, is_scheduled, is_block_page)

    def _report(
        self, visit: Visit, judged: Judged | None, sent: Sent, was_failing: bool
    ) -> Failed | None:
        if judged and judged.pauses:
            self._summary.count_pause()
        for observer in *self._observers, self._summary:
            if judged:
                for paths, seconds in judged.pauses.items():
                    observer.paused(visit.origin.site, paths, seconds)
                if judged.is_refusal:
                    observer.refused(visit, judged.failure.cause)
            elif was_failing and not visit.origin.host.outage:
                observer.recovered(visit)
        return Failed(judged, sent) if judged else None
