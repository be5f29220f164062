"""What the reply to a page teaches about its host: a pause, a quota, a refusal or a recovery."""

import math
from functools import partial
from typing import NamedTuple

from .backoff import LAPSE, Backoff
from .failed_pages import Try
from .failures import (
    CHALLENGE_HEADERS,
    LONGEST_PAUSE,
    MAY_NAME_A_TIME,
    STATUSES,
    Cause,
    FetchFailure,
)
from .headers import Headers
from .outages import REMEMBERED, Outage
from .quotas import HEADERS as QUOTA_HEADERS
from .quotas import Quota, announced_quota
from .refusals import Failures, Verdict
from .sharing import Sharing
from .state import Host, Origin, Visit

IDEMPOTENT_METHODS = frozenset({"GET", "HEAD", "OPTIONS", "TRACE", "PUT", "DELETE"})
NOTABLE_STATUSES = STATUSES | MAY_NAME_A_TIME
NOTABLE_HEADERS = frozenset({*QUOTA_HEADERS, *CHALLENGE_HEADERS})


class Sent(NamedTuple):
    """What the sender knows of a request, beyond its visit."""

    method: str = "GET"
    retries: int = 0  # The tries that it has spent.
    retries_allowed: int = 0
    is_proxied: bool = False


class Judged(NamedTuple):
    failure: FetchFailure
    is_refusal: bool = False
    is_free: bool = False  # Sending it again spends none of its tries.
    is_first_refusal: bool = False


class Replies:
    """Call one of `answered` and `failed` before the visit has ended."""

    def __init__(self, sharing: Sharing) -> None:
        self.politeness, self._sharing = sharing.politeness, sharing
        self._config, self._clock = sharing.politeness.config, sharing.clock
        self._silent_hosts: set[str] = set()  # Up to two, on a first try since the last answer.

    def answered(self, visit: Visit, sent: Sent, status: int, headers: Headers) -> Judged | None:
        """Learn from an answer, and judge it if it is a failure. Only notable `headers` count."""
        host, url = visit.origin.host, visit.url or ""
        visit.status = status
        self._silent_hosts.clear()
        self.politeness.site_answered(visit.origin, visit.started_at)
        if not self._config.obey_crawl_delay:
            return None
        failure = FetchFailure.from_answer(url, status, headers, self._clock.date())
        if self._config.backoff and (headers or host.quota):
            failure = self._follow_quota(visit, sent, failure, headers)
        if failure.is_pages_failure:
            return self.failed(visit, sent, failure)
        self._served(visit, sent)
        return None

    def served_plainly(self, visit: Visit, status: int) -> bool:
        """A cheap `answered`, for an answer with no notable status or header.

        False if the host has a history, so that `answered` is needed after all.
        """
        host, visit.status = visit.origin.host, status
        has_history = host.failures or host.has_failed_before or host.outage
        if has_history or self._silent_hosts or not (host.has_served and host.is_plain):
            return False
        self.politeness.site_answered(visit.origin, visit.started_at)
        return True

    def failed(self, visit: Visit, sent: Sent, failure: FetchFailure) -> Judged | None:
        host, now = visit.origin.host, self._clock.now()
        if not self._config.obey_crawl_delay:
            return None
        self._sharing.pause_if_named(host, failure)
        may_be_the_proxys = failure.status is None and sent.is_proxied
        if not self._config.backoff or may_be_the_proxys:
            return Judged(failure)
        host.failures = failures = host.failures or Failures(host.has_served)
        if host.backoff and host.backoff.pace and not failures.confirmations:
            failures.confirmations = 2  # Another process has found the limit.
        one = _try_of(visit, sent, failure.status)
        may_be_ours = self._may_be_ours(host, sent, failure)
        if failures.shows_false_alarm(one, now) and not (may_be_ours or failure.retry_after):
            failures.end_run()
            self._forget_refusals(host)
        is_first_429 = failure.status == 429 and not (sent.is_proxied or failures.has_said_429)
        is_within_refusals = host.backoff is not None and (
            host.outage is not None
            or host.backoff.refusals > 0
            or visit.started_at < host.backoff.refused_at
        )
        is_believed = bool(failure.retry_after or is_first_429 or is_within_refusals) or (
            may_be_ours and sent.retries > 0
        )
        failures.has_said_429 |= is_first_429
        is_first_refusal = one.page not in failures.pages.times_refused
        verdict = failures.failed(one, now, is_believed)
        if verdict is Verdict.REFUSAL:
            self._refused(visit, failures, failure, may_be_ours)
        elif verdict is Verdict.UNDECIDED and failures.noise.is_slow(one.spacing):
            self._sharing.change_backoff(host, Backoff.fade_sooner)
        is_limiters_503 = failure.status == 503 and failures.is_limiter
        may_repeat = sent.method in IDEMPOTENT_METHODS or failure.had_no_effect
        if verdict is Verdict.REFUSAL:
            return Judged(failure, True, may_repeat or is_limiters_503, is_first_refusal)
        is_free = may_repeat and one.is_last and failures.earns_spare_try(one.page, verdict)
        return Judged(failure, is_free=is_free)

    def retry_now(self, origin: Origin, outage: Outage) -> None:
        """Have a failing site tried now, unless a try is under way."""
        outage.retry_now()
        if outage is origin.outage:
            self.politeness.changed(origin)
        elif not (origin.host.in_flight or origin.host.turn):
            self._sharing.change_backoff(origin.host, Backoff.retry_now)

    def blame_lone_page(self, host: Host) -> None:
        """The one page that kept failing is broken, so it fails as it would in stock Scrapy."""
        assert host.failures
        host.failures.blame_lone_page()
        self._forget_refusals(host)

    def _forget_refusals(self, host: Host) -> None:
        was_refusing = host.backoff is not None and (host.backoff.refusals or host.outage)
        self._end_outage(host)
        if was_refusing:
            self._sharing.change_backoff(host, Backoff.forget_refusals)
        self.politeness.changed(host)

    def _may_be_ours(self, host: Host, sent: Sent, failure: FetchFailure) -> bool:
        """Whether other hosts are silent too."""
        if failure.status is not None:
            return False
        if not sent.retries and len(self._silent_hosts) < 2:
            self._silent_hosts.add(host.name)
        return len(self._silent_hosts) == 2

    def _refused(
        self, visit: Visit, failures: Failures, failure: FetchFailure, may_be_ours: bool
    ) -> None:
        host, now = visit.origin.host, self._clock.now()
        if host.outage:
            last_active_at = max(host.outage.tried_at, host.outage.retry_at, host.paused_until)
            if visit.started_at > last_active_at + REMEMBERED:
                self._end_outage(host)
        host.outage = outage = host.outage or Outage(failure.cause, now)
        self.politeness.failed(outage, host, failure, max(visit.started_at, outage.tried_at), now)
        outage.samples += visit.is_sample
        host.refusals += 1
        refused = partial(
            Backoff.refused,
            seconds_in_flight=now - visit.started_at,
            is_limit=failure.status == 429,
            named=bool(failure.retry_after),
            failed_before=failures.take_undecided(),
            noise=failures.noise_share,
        )
        cause = failure.named_by or Cause.of(visit.url or "", failure.status)
        self._sharing.change_backoff(host, refused, cause)
        if may_be_ours and host.backoff and host.backoff.recovered_at is not None:
            self._sharing.change_backoff(host, Backoff.forget_recovery)
        self.politeness.sites.keep(host, now + LAPSE, now)

    def _served(self, visit: Visit, sent: Sent) -> None:
        host, failures = visit.origin.host, visit.origin.host.failures
        host.has_served = self.politeness.has_served = True
        if host.pause_length and visit.started_at >= host.paused_until:
            host.paused_before = host.pause_length = 0
            self.politeness.changed(host)
        if host.has_failed_before:
            self._sharing.forget_failure(host)
        backoff = host.backoff
        if backoff is None or visit.started_at >= backoff.refused_at:
            if failures and host.outage:
                lasted = self._clock.now() - host.outage.began_at
                failures.longest_outage = max(failures.longest_outage, lasted)
            self._end_outage(host)
            if backoff and backoff.refusals:
                bounds = (
                    failures.take_pace_bounds(backoff.refusals, self._clock.now())
                    if failures
                    else (0, math.inf)
                )
                seconds = self._clock.now() - visit.started_at
                served = partial(Backoff.served, seconds_in_flight=seconds, pace_bounds=bounds)
                self._sharing.change_backoff(host, served)
        if failures:
            was_sampling = host.is_sampling
            failures.served(_try_of(visit, sent))
            if was_sampling:
                self.politeness.changed(host)

    def _end_outage(self, host: Host) -> None:
        if host.outage:
            self.politeness.recovered(host.outage)
            host.outage = None

    def _follow_quota(
        self, visit: Visit, sent: Sent, answer: FetchFailure, headers: Headers
    ) -> FetchFailure:
        """Take in an answer's quota. Returns the answer, with the time that a quota names."""
        host, now, url = visit.origin.host, self._clock.now(), visit.url or ""
        quota, announced = host.quota, announced_quota(headers, self._clock.date())
        is_test = quota is not None and quota.is_tested_by(visit.started_at)
        is_used_up = announced.remaining == 0 if announced else is_test
        is_refused = answer.status in MAY_NAME_A_TIME and is_used_up
        may_be_the_proxys = sent.is_proxied and not (announced or answer.retry_after)
        if is_refused and may_be_the_proxys and quota and not quota.was_refused_once:
            quota.was_refused_once, quota.reported_at = True, now
            answer = answer.naming(1, quota.header, url)  # Its retry is the second test.
        elif is_refused:
            host.quotas_hold, host.quota = True, None
            if quota and not announced and "retry-after" not in headers:
                answer = answer.naming(max(quota.resets_at - now, 1), quota.header, url)
            if answer.retry_after and (known := announced or quota):
                host.quota = Quota(0, now + answer.retry_after, now, known.header)
        elif is_test and is_used_up and not answer.is_pages_failure:
            host.quotas_hold, host.quota = False, None
        elif announced and host.quotas_hold is not False:
            if quota is None or quota.gives_way_to(announced.remaining, visit.started_at):
                seconds = min(announced.seconds, LONGEST_PAUSE)
                host.quota = Quota(announced.remaining, now + seconds, now, announced.header)
                if is_used_up and host.quotas_hold:
                    cause = Cause.of(url, answer.status, announced.header)
                    self.politeness.pause(host, seconds, seconds, now, cause)
        elif quota and now >= quota.resets_at:
            host.quota = None
        elif quota and quota.remaining and not host.quotas_hold:
            # If the quota is one route's, the answers of other routes use it up and disprove it.
            quota.remaining, quota.reported_at = quota.remaining - 1, now
        self.politeness.changed(host)
        return answer


def _try_of(visit: Visit, sent: Sent, status: int | None = None) -> Try:
    return Try(
        visit.page,
        sent.retries,
        visit.started_at,
        visit.spacing,
        visit.is_sample,
        status,
        is_proxied=sent.is_proxied,
        is_last=0 < sent.retries_allowed <= sent.retries,
    )
