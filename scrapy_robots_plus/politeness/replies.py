"""What the reply to a page teaches about its host: a pause, a quota, a refusal or a recovery."""

import logging
from collections.abc import Mapping
from functools import partial
from typing import NamedTuple

from .backoff.control import Control, is_live_answer
from .backoff.judge import Judge, State
from .backoff.pace import FIRST_WAIT_IN_A_BAN, LAPSE, LONGEST_DELAY, LONGEST_SILENCE, Backoff
from .backoff.tries import Failure, Fate, Role, Try
from .failures import (
    CHALLENGE_HEADERS,
    LONGEST_PAUSE,
    MAY_NAME_A_TIME,
    REJECTIONS,
    STATUSES,
    Cause,
    FetchFailure,
)
from .headers import Headers
from .outages import REMEMBERED, Outage
from .pauses import LONGEST_FOR_HOST, bare_path_of, covers
from .quotas import HEADERS as QUOTA_HEADERS
from .quotas import Quota, announced_quota
from .sharing import Sharing
from .state import Host, HostState, Origin, Visit

logger = logging.getLogger(__name__)

IDEMPOTENT_METHODS = frozenset({"GET", "HEAD", "OPTIONS", "TRACE", "PUT", "DELETE"})
FAILURES_IN_A_CRAWL = frozenset({403, 500})  # A script may have to log in again.
NOTABLE_STATUSES = STATUSES | MAY_NAME_A_TIME | FAILURES_IN_A_CRAWL
NOTABLE_HEADERS = frozenset({*QUOTA_HEADERS, *CHALLENGE_HEADERS})


class Sent(NamedTuple):
    """What the sender knows of a request, beyond its visit."""

    method: str = "GET"
    retries: int = 0  # The tries that it has spent.
    retries_allowed: int = 0  # It is 0 if this failure may not be sent again.
    is_proxied: bool = False
    retries_403: bool = False
    is_block_page: bool = False  # The user's test of refusals says so.


class Judged(NamedTuple):
    failure: FetchFailure
    tried: Try
    is_refusal: bool
    pauses: Mapping[str, float]  # These are the seconds for each of the paths that it paused.


class Replies:
    """Call one of `answered` and `failed` before the visit has ended."""

    def __init__(self, sharing: Sharing, is_crawl: bool) -> None:
        self.politeness, self._sharing, self._is_crawl = sharing.politeness, sharing, is_crawl
        self._config, self._clock = sharing.politeness.config, sharing.clock
        self._silent_hosts: set[str] = set()  # Up to two, on a first try since the last answer.
        self._has_test_raised = False

    def is_block_page(self, response: object) -> bool:
        """Put a response to the user's test of refusals."""
        try:
            return bool(self._config.is_refusal and self._config.is_refusal(response))
        except Exception:
            if not self._has_test_raised:
                logger.exception("ROBOTS_PLUS_IS_REFUSAL raised an error. Such responses pass.")
            self._has_test_raised = True
            return False

    def answered(self, visit: Visit, sent: Sent, status: int, headers: Headers) -> Judged | None:
        """Learn from an answer, and judge it if it is a failure.

        Only notable `headers` count, except in the answer to a control.
        """
        host, url = visit.origin.host, visit.url
        visit.status, visit.is_judged = status, True
        self._silent_hosts.clear()
        self.politeness.site_answered(visit.origin, visit.started_at)
        if not self._config.obey_crawl_delay:
            return None
        failure = FetchFailure.from_answer(url, status, headers, self._clock.date())
        if self._config.backoff and (headers or host.quota):
            failure = self._follow_quota(visit, sent, failure, headers)
        if sent.is_block_page:
            failure = failure._replace(cause="a block page", status=503, is_challenge=True)
        has_worked = host.has_served or (host.judge is not None and host.judge.is_refusing)
        counts_here = self._is_crawl and has_worked and status in FAILURES_IN_A_CRAWL
        # A signed URL may work only once. Its 403 shows that the other errors are not the host's.
        tests_errors = visit.role is Role.CONTROL and host.judge and host.judge.tests_errors
        if failure.is_pages_failure or (counts_here and not (tests_errors and status == 403)):
            return self.failed(visit, sent, failure)
        self._served(visit, status, headers)
        return None

    def served_plainly(self, visit: Visit, status: int) -> bool:
        """A cheap `answered`, for an answer with no notable status or header.

        False if the host has a history, so that `answered` is needed after all.
        """
        host, visit.status = visit.origin.host, status
        has_history = host.judge or host.has_failed_before or host.outage
        if (
            has_history
            or self._silent_hosts
            or not (host.has_served and host.state is HostState.PLAIN)
        ):
            return False
        self.politeness.site_answered(visit.origin, visit.started_at)
        return True

    def may_be_repeated(self, visit: Visit, control: Control) -> None:
        """The visit was a plain GET that answered 200, so it is the host's control from now on."""
        visit.origin.host.control = control

    def failed(self, visit: Visit, sent: Sent, failure: FetchFailure) -> Judged | None:
        host, now, visit.is_judged = visit.origin.host, self._clock.now(), True
        if not self._config.obey_crawl_delay:
            return None
        host.site, seconds, cause = visit.origin.site, failure.retry_after, failure.named_by
        pauses = self._sharing.pause_for_page(visit, seconds, cause) if seconds else {}
        is_silence_of_a_proxy = failure.status is None and sent.is_proxied
        if not self._config.backoff or (is_silence_of_a_proxy and len(host.proxies) > 1):
            visit.is_judged = False
            return Judged(failure, _try_of(visit, sent, failure, False), False, pauses)
        host.judge = judge = host.judge or Judge()
        judge.needs_proof = not self._is_crawl
        may_be_ours = self._is_crawl and self._may_be_ours(host, sent, failure)
        tried = _try_of(visit, sent, failure, judge.evidence.shows_a_limiter)
        if may_be_ours and sent.retries:
            tried.failure = Failure.NOT_NOW
        elif tried.failure is Failure.TOO_MANY and len(host.proxies) > 1:
            tried.failure = Failure.ERROR  # One of the proxies may be banned, which a test shows.
        if is_refusal := judge.failed(tried, now):
            host.is_backoff_private |= is_silence_of_a_proxy
            self._refused(visit, judge, failure, may_be_ours)
        elif judge.delay_cures_nothing(tried) and host.learned_delay:
            self._sharing.change_backoff(host, Backoff.forget_pace)
        if tried.failure is Failure.LONG_PAUSE and host.backoff:
            self._sharing.change_backoff(host, Backoff.forget_recovery)
        self.politeness.pass_on_verdicts(host)
        return Judged(failure, tried, is_refusal, pauses)

    def release(self, host: Host, held: Try, fate: Fate) -> None:
        """A page cannot wait for its verdict any longer."""
        if held.fate is Fate.HELD:
            held.fate = fate
            self.politeness.pass_on_verdicts(host)

    def release_for_long_pause(self, host: Host) -> None:
        if host.judge:
            host.judge.pages.release_for_long_pause()
            self.politeness.pass_on_verdicts(host)

    def judge_without_control(self, host: Host) -> None:
        if host.judge:
            host.judge.cannot_test(host.has_served)
            self.politeness.pass_on_verdicts(host)

    def make_last_try(self, origin: Origin, outage: Outage, requests: int) -> None:
        """Have a failing site tried now, unless a try is under way."""
        host = origin.host
        outage.retry_now()
        if outage is origin.outage:
            self.politeness.changed(origin)
        elif host.judge and not (host.in_flight or host.turn):
            host.judge.time_is_up(requests, host.control is not None, self._clock.now())
            if host.judge.is_refusing:
                self._sharing.change_backoff(host, Backoff.retry_now)
            else:
                self._begin_last_round(host, host.judge)

    def _begin_last_round(self, host: Host, judge: Judge) -> None:
        """The outage goes on, so that the next refusal finds its time up."""
        if judge.state is State.LAST_TRY:
            self.politeness.end_outage(host)
        elif host.outage:
            host.outage.had_last_round = True
        self._sharing.change_backoff(host, Backoff.forget_refusals)
        self.politeness.pass_on_verdicts(host)

    def _may_be_ours(self, host: Host, sent: Sent, failure: FetchFailure) -> bool:
        """Whether other hosts are silent too."""
        if failure.status is not None:
            return False
        if not sent.retries and len(self._silent_hosts) < 2:
            self._silent_hosts.add(host.name)
        return len(self._silent_hosts) == 2

    def _refused(
        self, visit: Visit, judge: Judge, failure: FetchFailure, may_be_ours: bool
    ) -> None:
        host, now = visit.origin.host, self._clock.now()
        if host.outage:
            last_active_at = max(host.last_ended_at, host.outage.began_at, host.pause.until)
            if visit.started_at > last_active_at + REMEMBERED + host.learned_delay:
                self.politeness.end_outage(host)
        host.outage = outage = host.outage or Outage(failure.cause, now)
        self.politeness.failed(outage, host, failure, max(visit.started_at, outage.tried_at), now)
        host.refusals += 1
        is_about_us = failure.status is not None and 400 <= failure.status < 500
        refused = partial(
            Backoff.refused,
            seconds_in_flight=now - visit.started_at,
            is_limit=is_about_us,
            named=bool(failure.retry_after),
            failed_before=max(judge.evidence.failures - 1, 0),
            noise=judge.evidence.noise,
            least_wait=FIRST_WAIT_IN_A_BAN if _kind_of(failure) is Failure.FORBIDDEN else 0,
            longest_wait=LONGEST_SILENCE if is_about_us else LONGEST_DELAY,
        )
        cause = failure.named_by or Cause.of(visit.url, failure.status)
        self._sharing.change_backoff(host, refused, cause)
        if may_be_ours and host.backoff and host.backoff.recovered_at is not None:
            self._sharing.change_backoff(host, Backoff.forget_recovery)
        self.politeness.sites.keep(host, now + LAPSE + host.learned_delay, now)

    def _served(self, visit: Visit, status: int, headers: Headers) -> None:
        host, judge, self.politeness.has_served = visit.origin.host, visit.origin.host.judge, True
        host.has_served |= status < 300
        self._end_pauses(visit)
        if host.has_failed_before:
            self._sharing.forget_failure(host)
        if judge is None:
            return
        tried = Try(visit.page, visit.started_at, visit.role, is_retry=visit.is_retry)
        if self._is_crawl and visit.role is Role.CONTROL and (control := host.control):
            tried.is_live = control.is_live_after(judge.last_failure)
            if tried.is_live and not is_live_answer(headers, judge.last_failure):
                host.control = control._replace(answer_headers=lambda: headers)
                return  # It has shown nothing, so another test is still due.
        was_refusing, run = judge.is_refusing, judge.run
        if judge.served(tried, self._clock.now()):
            self._recovered(visit, judge, run)
        elif was_refusing and not judge.is_refusing:
            self._begin_last_round(host, judge)
        if judge.state is State.WORKING:
            self.politeness.end_outage(host)
        self.politeness.pass_on_verdicts(host)

    def _recovered(self, visit: Visit, judge: Judge, run: int) -> None:
        host, now = visit.origin.host, self._clock.now()
        if host.outage and judge.evidence.shows_a_limiter:
            host.longest_outage = max(host.longest_outage, now - host.outage.began_at)
        if backoff := host.backoff:
            was_noise = judge.evidence.recovered(backoff, run)
            served = partial(Backoff.served, seconds_in_flight=now - visit.started_at)
            self._sharing.change_backoff(host, served)
            if was_noise:
                self._sharing.change_backoff(host, Backoff.forget_pace)

    def _end_pauses(self, served: Visit) -> None:
        host, path = served.origin.host, bare_path_of(served.url)
        for pause in (host.pause, *host.path_pauses):
            is_over = served.started_at >= pause.until
            is_stale = served.started_at >= pause.until + REMEMBERED
            if pause.length and (is_stale or (is_over and covers(pause.paths, path))):
                self.politeness.end_pause(host, pause)
            else:
                pause.note_served(path, served.started_at)

    def _follow_quota(
        self, visit: Visit, sent: Sent, answer: FetchFailure, headers: Headers
    ) -> FetchFailure:
        """Take in an answer's quota. Returns the answer, with the time that a quota names."""
        host, now, url = visit.origin.host, self._clock.now(), visit.url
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
                    self._sharing.pause_for_page(visit, seconds, cause, is_forecast=True)
        elif quota and now >= quota.resets_at:
            host.quota = None
        elif quota and quota.remaining and not host.quotas_hold:
            # If the quota is one route's, the answers of other routes use it up and disprove it.
            quota.remaining, quota.reported_at = quota.remaining - 1, now
        self.politeness.changed(host)
        return answer


def _kind_of(failure: FetchFailure) -> Failure:
    if failure.retry_after:
        return Failure.LONG_PAUSE if failure.retry_after > LONGEST_FOR_HOST else Failure.NOT_NOW
    if failure.status in REJECTIONS:
        return Failure.TOO_MANY
    is_bare_403 = failure.status == 403 and not failure.is_challenge
    return Failure.FORBIDDEN if is_bare_403 else Failure.ERROR


def _role_of(visit: Visit, failure: Failure) -> Role:
    """A 403 counts only in a control, or in a stand-in where a cache answers the controls."""
    control = visit.origin.host.control
    is_cached = control is not None and not control.is_live_after(Failure.FORBIDDEN)
    is_no_test = visit.role is Role.STAND_IN and failure is Failure.FORBIDDEN and not is_cached
    return Role.PAGE if is_no_test else visit.role


def _try_of(visit: Visit, sent: Sent, failure: FetchFailure, is_limiter: bool) -> Try:
    kind = _kind_of(failure)
    usual_retries = (
        0 if kind is Failure.FORBIDDEN and not sent.retries_403 else sent.retries_allowed
    )
    had_no_effect = failure.had_no_effect or (is_limiter and failure.status == 503)
    may_repeat = sent.method in IDEMPOTENT_METHODS or had_no_effect
    return Try(
        visit.page,
        visit.started_at,
        _role_of(visit, kind),
        tries_left=usual_retries - sent.retries,
        is_retry=visit.is_retry,
        went_alone=visit.goes_alone,
        failure=kind,
        status=failure.status or 0,
        may_be_resent=may_repeat and sent.retries_allowed > 0,
        is_free=kind is Failure.LONG_PAUSE and not visit.pause.waited,
        subject=visit,
    )
