"""Tells the engine and the reports how a visit went: a download's, or one of a browser's page."""

import sys

from scrapy import Request
from scrapy.crawler import Crawler
from scrapy.http import Response

from ...core.health.attempts import Retry
from ...core.pacing.replies import Judged, Replies, Sent
from ...core.pacing.sharing import Sharing
from ...core.pacing.state import Visit
from ...core.rules.failures import FetchFailure
from ...core.rules.headers import Headers
from ..common.messages import decompressed
from ..compat import hooks
from ..reports import trail_of
from ..reports.summary import Summary
from .health_checks import HealthChecks
from .retries import Failed


class Outcomes:
    def __init__(
        self, crawler: Crawler, sharing: Sharing, replies: Replies, checks: HealthChecks
    ) -> None:
        self._summary, self._stats = Summary.of(crawler), hooks.stats_of(crawler)
        self._sharing, self._replies, self._now = sharing, replies, sharing.clock.now
        self._trail, self._checks = trail_of(crawler), checks
        self._largest_body = crawler.settings.getint("DOWNLOAD_MAXSIZE") or sys.maxsize // 2

    def is_block_page(self, request: Request, response: Response) -> bool:
        plain = decompressed(response, self._largest_body)
        return self._replies.is_block_page(plain.replace(request=request))

    def answered(self, visit: Visit, sent: Sent, status: int, headers: Headers) -> Failed | None:
        was_failing = visit.origin.host.outage is not None
        judged = self._replies.answered(visit, sent, status, headers)
        if judged and judged.retry is Retry.AFTER_CHECK and (page := visit.request()):
            self._checks.start(visit.origin, page)
        return self._report_answer(visit, judged, sent, was_failing)

    def after_check(self, visit: Visit, held: Failed) -> Failed | None:
        was_failing = visit.origin.host.outage is not None
        judged = self._replies.after_check(visit, held.sent, held.judged.failure)
        return self._report_answer(visit, judged, held.sent, was_failing)

    def _report_answer(
        self, visit: Visit, judged: Judged | None, sent: Sent, was_failing: bool
    ) -> Failed | None:
        if judged:
            return self._report(visit, judged, sent)
        if was_failing and not visit.origin.host.outage:
            self._summary.recovered(visit)
            if self._trail:
                self._trail.recovered(visit)
        return None

    def failed(self, visit: Visit, sent: Sent, failure: FetchFailure) -> Failed | None:
        judged = self._replies.failed(visit, sent, failure)
        return self._report(visit, judged, sent) if judged else None

    def ended(self, visit: Visit) -> None:
        if not visit.in_flight:  # A page may have moved on from it.
            return
        ended_at = self._now()  # This is not later than the moment from which the delay runs.
        self._sharing.end(visit)
        if self._trail:
            self._trail.sent(visit, visit.started_at, ended_at, visit.status)
        if visit.delay:
            self._stats.inc_value("robots_plus/paced_requests")
            self._summary.visited(visit)

    def _report(self, visit: Visit, judged: Judged, sent: Sent) -> Failed:
        if judged.pauses:
            self._stats.inc_value("robots_plus/pauses")
        if self._trail:
            for paths, seconds in judged.pauses.items():
                self._trail.paused(visit.origin.site, paths, self._now(), seconds)
            if judged.is_refusal:
                self._trail.refused(visit, judged.failure.cause)
        if judged.is_refusal:
            self._stats.inc_value("robots_plus/refusals")
            self._summary.refused(visit, judged.failure.cause)
        return Failed(judged, sent)
