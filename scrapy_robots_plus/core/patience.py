"""How long a "not now" is waited for, once there is nothing else to do."""

import math
from collections import Counter
from collections.abc import Mapping

from .health.health import Health
from .health.patience import ONE_WAIT
from .host import Host
from .origin import Origin
from .pacing.answers import NotNow, Suspension, Wait
from .pacing.pauses import Pause
from .replies import Replies
from .request import RequestState
from .rules.failures import REJECTIONS
from .rules.outages import LATER_RETRY, LEAST_ATTEMPTS, LONGEST_RETRY, Outage
from .sites import Sites

LEAST_FOR_ROBOTS_TXT = 20.0
LONGEST_FOR_ONE_REQUEST = 120.0
LONGEST_FOR_A_DEAD_HOST = 3.0
A_MOMENT = 0.01
LONGEST_FOR_A_VERDICT = 5.0
LONGEST_FOR_A_LAST_TRY = 15.0
LONGEST_ACROSS_RUNS = 7 * 86400.0


class Review:
    """One look at the requests of suspended sites. Building a review changes nothing.

    `backlog` says how many requests each state stands for, and `ends` until when each is worth
    waiting for. A failing robots.txt has time until `make_last_tries` has had it fetched again.
    """

    def __init__(
        self,
        sites: Sites,
        backlog: Mapping[RequestState, int],
        now: float,
        idle_since: float = -math.inf,
        keeps_crawl_open: bool = True,
    ) -> None:
        self._network, self._config = sites.network, sites.config
        self._now, self._idle_since = now, idle_since
        self._due: dict[Outage, Origin | Host] = {}
        # Sites that may be failing because our own network is down share the key None.
        self._requests: Counter[Outage | Pause | Host | None] = Counter()
        self._began_at: dict[Outage | None, float] = {}
        suspensions = {
            state: suspension for state in backlog if (suspension := state.suspension(now))
        }
        for state, suspension in suspensions.items():
            if suspension.pause:
                self._requests[_paused_together(state, suspension.pause)] += backlog[state]
            elif outage := suspension.outage:
                group = self._group_of(outage)
                self._requests[group] += backlog[state]
                self._began_at[group] = min(self._began_at.get(group, math.inf), outage.began_at)
        self.ends = {
            state: self._end(state, suspension) for state, suspension in suspensions.items()
        }
        if keeps_crawl_open and self._config.max_pause < math.inf:
            self._limit_pauses_of_one_request(suspensions)

    @property
    def overdue(self) -> list[RequestState]:
        return [state for state, end in self.ends.items() if end <= self._now]

    def make_last_tries(self) -> None:
        for outage, owner in self._due.items():
            outage.retry_now()
            owner.changed()

    def _limit_pauses_of_one_request(self, suspensions: Mapping[RequestState, Suspension]) -> None:
        """Cut short a long pause that holds only one request, once no other site is waited for."""
        too_long = {
            state
            for state, suspension in suspensions.items()
            if (named := _named_wait(state, suspension))
            and self._requests[named] == 1
            and self._seconds_paused(suspension) > LONGEST_FOR_ONE_REQUEST
        }
        others = (end for state, end in self.ends.items() if state not in too_long)
        latest = max(others, default=-math.inf)
        for state in too_long:
            # Wait at least for the host's own short pause, during which the user can run `forget`.
            host = state.origin.host
            minute_ends = (
                host.gate.pauses.of_host.until
                if suspensions[state].pause in host.gate.pauses.of_paths
                else -math.inf
            )
            self.ends[state] = min(self.ends[state], max(latest, minute_ends))

    def _seconds_paused(self, suspension: Suspension) -> float:
        """The time that is left of a pause, and the idle time that earlier ones took."""
        waited = min(suspension.waited, self._now - self._idle_since)
        return waited + max(suspension.until - self._now, 0)

    def _group_of(self, outage: Outage) -> Outage | None:
        return None if self._network.counts_with_others(outage) else outage

    def _end(self, state: RequestState, suspension: Suspension) -> float:
        outage, now = suspension.outage, self._now
        if suspension.kind in (NotNow.LONG_DELAY, NotNow.SENT_TOO_OFTEN):
            return -math.inf
        if suspension.kind is NotNow.STORE:
            return now - suspension.waited + self._config.max_pause
        if outage and self._config.interactive:
            attempts_for_a_person = 2 if outage.unresolved else LEAST_ATTEMPTS
            if outage.attempts >= attempts_for_a_person:
                return -math.inf
        health = state.origin.host.health
        if suspension.kind is NotNow.REFUSALS and health and not health.names_times:
            return self._end_for_pages(state.origin, health, outage)
        if outage is None or outage.asked_for or suspension.kind is NotNow.REFUSALS:
            is_worth_it = self._seconds_paused(suspension) <= self._config.max_pause
            return max(suspension.until, now + 1) if is_worth_it else -math.inf
        return self._end_for_rules(state.origin, outage)

    def _end_for_pages(self, origin: Origin, health: Health, outage: Outage | None) -> float:
        assert health.probing
        if not health.probing.is_overdue:
            deadline = health.probing.deadline
            return max(deadline, self._now + 1) if deadline < math.inf else self._now + 1
        if health.is_guessing or outage is None or self._group_of(outage):
            return self._now
        # Our own network may be down, so the requests of all silent sites count.
        end = self._began_at[None] + min(self._requests[None], self._config.max_pause)
        # The sites take turns at being tried, so this one may not have seen the network come back.
        if outage.tried_at < end <= self._now < end + LONGEST_FOR_A_LAST_TRY:
            self._due[outage] = origin.host
            return self._now + 1
        return end

    def _end_for_rules(self, origin: Origin, outage: Outage) -> float:
        is_on_its_own = self._group_of(outage) is not None
        is_dead_link = is_on_its_own and self._network.has_served and not origin.has_answered
        ends_by_attempts = is_dead_link or origin.may_do_without_file
        if ends_by_attempts and outage.attempts < LEAST_ATTEMPTS:
            return self._now + 1
        if outage.times_missing == 1:  # One more attempt shows whether the name exists.
            self._due[outage] = origin
            return self._now + 1
        least = 0 if is_dead_link else LEAST_FOR_ROBOTS_TXT
        status = outage.last.status if outage.last else None
        least = ONE_WAIT if status in REJECTIONS else least
        group = self._group_of(outage)
        began_at = self._began_at[group]
        # Stock Scrapy would try several sites side by side, so their requests add a second each.
        seconds_each = max(origin.host.seconds_in_stock(outage), 1) if is_on_its_own else 1
        end = began_at + max(least, self._requests[group] * seconds_each)
        # Names behind one limiter come back a few at a time, so an idle crawl waits on while any
        # do. A busy crawl does not, since some file there has always just come back.
        recovered_at = self._network.recovered_at.get(status)
        if recovered_at is not None and self._idle_since > -math.inf:
            end = max(end, recovered_at + least * outage.jitter)
        end = min(end, began_at + self._config.max_pause)
        is_minute_over = self._now >= outage.failed_at + LATER_RETRY - 1
        is_recent = self._now < outage.began_at + LONGEST_RETRY
        is_worth_another_look = is_on_its_own and is_minute_over and is_recent
        if outage.tried_at >= end and not is_worth_another_look:
            return min(end, self._now)
        if self._now >= end or is_worth_another_look:
            self._due[outage] = origin
        return max(end, self._now + 1)


def _paused_together(state: RequestState, pause: Pause) -> Pause | Host:
    """What a paused request is counted under.

    Until its host serves another page, a pause of one path may be the whole host's.
    """
    return pause if pause.served_folder else state.origin.host


def _named_wait(state: RequestState, suspension: Suspension) -> Pause | Host | Outage | None:
    """What a request is counted under, if it waits for a time that a page named."""
    if suspension.pause:
        return _paused_together(state, suspension.pause)
    outage = suspension.outage if suspension.kind is NotNow.REFUSALS else None
    return outage if outage and outage.asked_for else None


def for_a_lone_request(replies: Replies, state: RequestState, wait: Wait, now: float) -> float:
    """Until when a client's request waits. A failing robots.txt gets a last try first."""
    host = state.origin.host
    if host.health and (probing := host.health.probing) and not state.is_exempt:
        was_sampling = probing.is_sampling
        replies.review(host, can_check=False)
        if not host.health.probing or probing.is_sampling != was_sampling:
            return now + A_MOMENT  # The wait may be over, so the request must ask again.
        if host.is_guessing and wait.kind is not NotNow.PAUSE:
            return max(probing.deadline, now + A_MOMENT)
    if not wait.is_suspension:
        return math.inf
    if _has_had_usual_tries(state.origin, wait):
        return now
    review = Review(replies.sharing.sites, {state: 1}, now, keeps_crawl_open=False)
    review.make_last_tries()
    return review.ends[state]


def _has_had_usual_tries(origin: Origin, wait: Wait) -> bool:
    """Whether a client stops asking for a failing robots.txt.

    It goes on if the site has named a time or said 429, or if the file can be done without.
    """
    outage = origin.outage
    if not (outage and outage.last) or wait.until == math.inf:
        return False
    if origin.may_do_without_file or outage.asked_for or outage.last.status in REJECTIONS:
        return False
    first_try_at = min(outage.began_at, outage.tried_at)
    is_dead = not origin.has_answered and wait.until >= first_try_at + LONGEST_FOR_A_DEAD_HOST
    return outage.last.is_bad_certificate or is_dead or outage.attempts >= LEAST_ATTEMPTS


def for_a_verdict(state: RequestState, wait: Wait, now: float) -> float:
    """Until when a caller waits that wants only the rules, and no turn."""
    outage = state.origin.outage
    if wait.kind is NotNow.CLOSED:
        return now
    is_being_read = wait.subject is state.origin and wait.until == math.inf
    may_end = state.origin.may_do_without_file
    is_unsettled = outage is not None and may_end and outage.attempts < LEAST_ATTEMPTS
    is_retried_soon = is_unsettled and wait.until <= now + LONGEST_FOR_A_VERDICT
    return math.inf if is_being_read or is_retried_soon else now


def has_failed_too_long(
    suspension: Suspension, origin: Origin, now: float, max_pause: float
) -> bool:
    """Whether a host that never served a page is no longer worth keeping beside other work."""
    outage = suspension.outage
    if outage is None or outage.asked_for or origin.host.has_served:
        return False
    # A site that was not asked lately, as outside its hours, may have been back for long.
    was_tried_lately = now < outage.tried_at + LONGEST_RETRY + LATER_RETRY
    return was_tried_lately and now >= outage.began_at + max_pause
