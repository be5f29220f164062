"""What the reply to a page teaches about its host: a pause, a quota, a refusal or a recovery."""

import logging
from collections.abc import Callable, Mapping
from typing import NamedTuple
from weakref import WeakValueDictionary

from .health.attempts import Attempt, Failure, Retry
from .health.checks import CheckResult
from .health.neighbours import Neighbours
from .health.pace import Backoff
from .host import Host
from .pacing.pauses import LONGEST_FOR_HOST
from .request import RequestState
from .rules.failures import (
    CHALLENGE_HEADERS,
    MAY_NAME_A_TIME,
    REJECTIONS,
    STATUSES,
    Cause,
    FetchFailure,
)
from .rules.headers import Headers
from .rules.quotas import HEADERS as QUOTA_HEADERS
from .rules.quotas import announced_quota
from .sharing import Sharing

logger = logging.getLogger(__name__)

IDEMPOTENT_METHODS = frozenset({"GET", "HEAD", "OPTIONS", "TRACE", "PUT", "DELETE"})
NOTABLE_STATUSES = STATUSES | MAY_NAME_A_TIME | {500}
NOTABLE_HEADERS = frozenset({*QUOTA_HEADERS, *CHALLENGE_HEADERS})
NOTABLE_RAW_HEADERS = frozenset(name.encode() for name in NOTABLE_HEADERS)


class Sent(NamedTuple):
    """What the sender knows of a request, beyond its state."""

    method: str = "GET"
    retries: int = 0  # The retries that the request has had.
    retries_allowed: int = 0  # 0 if this failure may not be sent again.
    is_proxied: bool = False
    is_listed: bool = False  # RETRY_HTTP_CODES or RETRY_EXCEPTIONS has this failure.
    is_handled: bool = False  # The spider handles this status, so it gets no extra try.
    can_stay_in_job: bool = False
    address: object = None  # The answer came from this IP address, if that is known.


class Failed(NamedTuple):
    """A failed attempt, and the decision on its retry."""

    failure: FetchFailure
    sent: Sent
    retry: Retry
    retries_left: int = 0  # The retries that the request would still get in stock Scrapy.
    is_refusal: bool = False
    pauses: Mapping[str, float] = {}  # The paths that the failure paused, with the seconds.

    @property
    def is_free(self) -> bool:
        """Whether the request is sent again without counting against RETRY_TIMES."""
        return self.retry in (Retry.FREE, Retry.NEXT_RUN)

    @property
    def is_retried(self) -> bool:
        return self.is_free or (self.retry is Retry.USUAL and self.retries_left > 0)


class Replies:
    """Call one of `answered` and `failed` before the request has ended.

    `count_queued` counts a host's requests that a queue still holds.
    """

    def __init__(self, sharing: Sharing, count_queued: Callable[[Host], int] = lambda _: 0) -> None:
        self.sharing = sharing
        self._is_crawl, self._count_queued = not sharing.sites.config.is_script, count_queued
        self._config, self._clock = sharing.sites.config, sharing.clock
        self._has_test_raised = False
        self._neighbours: WeakValueDictionary[object, Neighbours] = WeakValueDictionary()

    def is_block_page(self, response: object) -> bool:
        """Put a response to the user's test of refusals."""
        try:
            return bool(self._config.is_refusal and self._config.is_refusal(response))
        except Exception:
            if not self._has_test_raised:
                logger.exception("ROBOTS_PLUS_IS_REFUSAL raised an error. Such responses pass.")
            self._has_test_raised = True
            return False

    def answered(
        self,
        state: RequestState,
        status: int,
        headers: Headers,
        describe: Callable[[], Sent],
        is_block_page: bool = False,
    ) -> Failed | None:
        """Learn from an answer, which may be a failure.

        `headers` may be empty if none of them is notable, and the status is not either.
        """
        host, url = state.origin.host, state.url
        state.answered(status)
        if not self._config.obey_crawl_delay:
            return None
        if not (status in NOTABLE_STATUSES or headers or is_block_page or host.gate.quotas.current):
            self._served(state, status)
            return None
        sent = describe()
        failure = FetchFailure.from_answer(url, status, headers, self._clock.date())
        if self._config.backoff and (headers or host.gate.quotas.current):
            failure = self._follow_quota(state, sent, failure, headers)
        if is_block_page:
            failure = failure._replace(cause="a block page", status=503, is_challenge=True)
        is_known_to_fail = host.outage is not None or host.has_failed_before
        has_worked = self._is_crawl and (host.has_served or is_known_to_fail)
        is_listed = status == 500 or (status == 403 and sent.is_listed)
        if failure.is_pages_failure or (has_worked and is_listed):
            return self.failed(state, sent, failure)
        # Note the failure, so that this page seems broken once another is served.
        if is_listed and self._is_crawl:
            state.ensure_history(sent.retries).note_failure(state.started_at)
            return None
        if status == 403 and has_worked and self._config.backoff and not state.is_exempt:
            checks = host.ensure_health().checks
            if checks.is_banned(state.started_at):
                return self.failed(state, sent, failure)
            if checks.holds_403(self._clock.now()):
                return Failed(failure, sent, Retry.AFTER_CHECK)
        self._served(state, status)
        return None

    def after_check(self, state: RequestState, sent: Sent, failure: FetchFailure) -> Failed | None:
        """Settle a 403 that has waited for a check of robots.txt."""
        if state.origin.host.ensure_health().checks.is_banned(state.started_at):
            return self.failed(state, sent, failure)
        self._served(state, 403)
        return None

    def failed(self, state: RequestState, sent: Sent, failure: FetchFailure) -> Failed | None:
        host, now = state.origin.host, self._clock.now()
        if not self._config.obey_crawl_delay:
            return None
        host.note_failing_site(state.origin.site)
        pauses = self.pause(state, failure)
        self.sharing.widen_pause(host)
        may_be_the_proxy = failure.status is None and sent.is_proxied and len(host.proxies) > 1
        # Scrapy gives the status 503 to nearly any FTP error, such as a wrong login.
        says_nothing_of_host = may_be_the_proxy or state.origin.site.is_ftp
        if says_nothing_of_host or state.skips_health or not self._config.backoff:
            retries_left = _retries_left(sent, failure, self._kind_of(state, sent, failure))
            return Failed(failure, sent, Retry.USUAL, retries_left, pauses=pauses)
        attempt, health = self._attempt_of(state, sent, failure), host.ensure_health()
        retry = health.failed(attempt, self._count_waiting(host), now)
        is_refusal = health.probing is not None and attempt.failure is not Failure.LONG_PAUSE
        if is_refusal:
            host.refused(failure, state.started_at, now)
        self.sharing.health_changed(host, failure.named_by or Cause.of(state.url, failure.status))
        return Failed(failure, sent, retry, attempt.retries_left, is_refusal, pauses)

    def pause(self, state: RequestState, failure: FetchFailure) -> dict[str, float]:
        """Begin the pause that an answer names, unless its headers have already begun it."""
        seconds = failure.retry_after or 0
        if seconds <= state.paused_seconds or not self._config.obey_crawl_delay:
            return {}
        state.began_pause(seconds)
        return self.sharing.pause_for_page(state, seconds, failure.named_by)

    def review(self, host: Host, can_check: bool) -> bool:
        """Follow the time of a suspended host. True if its robots.txt must be checked."""
        health, now = host.health, self._clock.now()
        if not (health and (probing := health.probing)) or now < host.gate.pauses.of_host.until:
            return False
        before = probing.is_sampling, probing.is_time_up
        is_asking = not self._is_crawl  # The call that asks may not be in the line yet.
        if not (waiting := max(self._count_waiting(host), is_asking)):
            return False
        seconds_each = max(host.seconds_in_stock(host.outage), 1) if host.outage else 1
        needs_check = health.review(waiting, seconds_each, host.gate.in_flight, can_check, now)
        if probing.is_sampling and host.outage:
            host.outage.retry_now()
        if not health.probing or before != (probing.is_sampling, probing.is_time_up):
            self.sharing.health_changed(host)
        return needs_check

    def check_began(self, host: Host) -> None:
        host.ensure_health().checks.began()
        self.sharing.health_changed(host)

    def check_ended(self, host: Host, result: CheckResult, has_answered: bool) -> None:
        health, now = host.ensure_health(), self._clock.now()
        health.checks.ended(result, now)
        if not has_answered:  # Our own network may be down, so this wait shows no pace.
            health.pace.change(Backoff.forget_recovery, now)
        self.sharing.health_changed(host)

    def stop_waiting(self, host: Host) -> None:
        """A host that is suspended on a guess is crawled as in stock Scrapy from now on."""
        if host.health and host.is_guessing:
            host.health.stop_waiting(self._clock.now())
            self.sharing.health_changed(host)

    def _count_waiting(self, host: Host) -> int:
        return self._count_queued(host) + host.gate.line.size + host.gate.in_flight

    def _attempt_of(self, state: RequestState, sent: Sent, failure: FetchFailure) -> Attempt:
        host, kind = state.origin.host, self._kind_of(state, sent, failure)
        is_limiters = failure.status == 503 and host.health and host.health.has_a_limiter
        had_no_effect = failure.had_no_effect or kind is Failure.BAN or bool(is_limiters)
        may_repeat = sent.method in IDEMPOTENT_METHODS or had_no_effect
        is_worth_waiting = self._is_crawl or kind is not Failure.ERROR
        may_get_more = sent.retries_allowed > 0 and not sent.is_handled
        # Behind a proxy, all answers have the proxy's address.
        may_be_shared = sent.address and not (sent.is_proxied or failure.retry_after)
        key = sent.address, failure.status
        return Attempt(
            state.ensure_history(sent.retries),
            state.started_at,
            kind,
            failure.status or 0,
            state.probe,
            went_alone=state.is_last_try and host.gate.alone is state and not host.outage,
            retries_allowed=sent.retries_allowed,
            retries_left=_retries_left(sent, failure, kind),
            may_be_free=may_get_more and may_repeat and is_worth_waiting,
            can_stay_in_job=sent.can_stay_in_job,
            paused_until=host.gate.pauses.of_host.until,
            neighbours=self._neighbours.setdefault(key, Neighbours()) if may_be_shared else None,
        )

    def _kind_of(self, state: RequestState, sent: Sent, failure: FetchFailure) -> Failure:
        host = state.origin.host
        if failure.retry_after:
            return Failure.LONG_PAUSE if failure.retry_after > LONGEST_FOR_HOST else Failure.PAUSE
        if failure.status in REJECTIONS:  # Of several proxies, only one may be banned.
            return Failure.TOO_MANY if len(host.proxies) < 2 else Failure.ERROR
        if failure.is_challenge:  # A script waits only for a named time or a 429.
            return Failure.BLOCKED if self._is_crawl else Failure.ERROR
        is_banned = host.health is not None and host.health.checks.is_banned(state.started_at)
        return Failure.BAN if failure.status == 403 and is_banned else Failure.ERROR

    def _served(self, state: RequestState, status: int) -> None:
        if state.is_exempt:  # A file of rules says nothing about the host's pages.
            return
        (host := state.origin.host).served(state.url, state.started_at, status)
        if (pauses := host.gate.pauses).of_host.length or pauses.of_paths:
            if pauses.served(state.url, state.started_at):
                host.changed()
            self.sharing.widen_pause(host)
        if host.has_failed_before:
            self.sharing.forget_failure(host)
        if host.health:
            host.health.served(state.probe, state.history, state.started_at, self._clock.now())
            self.sharing.health_changed(host)

    def _follow_quota(
        self, state: RequestState, sent: Sent, answer: FetchFailure, headers: Headers
    ) -> FetchFailure:
        """Take in an answer's quota. Returns the answer, with the time that a quota names."""
        answer, used_up = state.origin.host.gate.quotas.follow(
            answer,
            announced_quota(headers, self._clock.date()),
            state.url,
            state.started_at,
            self._clock.now(),
            sent.is_proxied,
            has_retry_after="retry-after" in headers,
        )
        if used_up:
            cause = Cause.of(state.url, answer.status, used_up.header)
            self.sharing.pause_for_page(state, used_up.seconds, cause, is_forecast=True)
            if not answer.is_pages_failure:
                state.origin.host.gate.pauses.start_count_anew()
        state.origin.host.changed()
        return answer


def _retries_left(sent: Sent, failure: FetchFailure, kind: Failure) -> int:
    """A failure that stock Scrapy would not retry gets retries only if they can do no harm."""
    is_harmless = sent.method in IDEMPOTENT_METHODS or failure.had_no_effect
    is_retried = sent.is_listed or (is_harmless and kind is not Failure.BAN)
    return sent.retries_allowed - sent.retries if is_retried else 0
