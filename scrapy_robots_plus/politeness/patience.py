"""How long a "not now" is waited for, once there is nothing else to do."""

import math
from collections import Counter
from collections.abc import Mapping

from .answers import NotNow, Setback, Wait
from .backoff.tries import Role
from .failures import REJECTIONS
from .outages import LATER_RETRY, LEAST_ATTEMPTS, Outage
from .pauses import LONGEST_FOR_HOST, Pause
from .replies import Replies
from .state import Asker, Origin, Visit

LEAST_FOR_ROBOTS_TXT = 20.0
LEAST_FOR_PAGES = 120.0
LONGEST_FOR_ONE_REQUEST = 120.0
LAST_TRIES_SECONDS = 5.0  # A single page's last tries come within its two minutes.
LONGEST_IN_A_BROWSER = 15.0  # Playwright gives a navigation 30 seconds.
LONGEST_FOR_A_DEAD_HOST = 5.0
LONGEST_FOR_A_VERDICT = 5.0
LONGEST_ACROSS_RUNS = 7 * 86400.0


class Review:
    """One look at the requests that are set back. Building it changes nothing.

    `backlog` says how many requests each asker stands for, and `ends` until when each is worth
    waiting for. A failing site's time is not up until `make_last_tries` has had it tried once more.
    """

    def __init__(
        self,
        replies: Replies,
        backlog: Mapping[Asker, int],
        now: float,
        idle_since: float = -math.inf,
        keeps_crawl_open: bool = True,
    ) -> None:
        self._replies, self._politeness = replies, replies.politeness
        self._config, self._now, self._idle_since = replies.politeness.config, now, idle_since
        self._due: dict[Outage, Origin] = {}
        # The sites that count as one are kept under None.
        self._requests: Counter[Outage | Pause | None] = Counter()
        self._began_at: dict[Outage | None, float] = {}
        setbacks = {
            asker: setback for asker in backlog if (setback := self._politeness.setback(asker, now))
        }
        for asker, setback in setbacks.items():
            if setback.pause:
                self._requests[setback.pause] += backlog[asker]
            elif outage := setback.outage:
                group = self._group_of(outage)
                self._requests[group] += backlog[asker]
                self._began_at[group] = min(self._began_at.get(group, math.inf), outage.began_at)
        self.ends = {asker: self._end(asker, setback) for asker, setback in setbacks.items()}
        if keeps_crawl_open and self._config.max_pause < math.inf:
            self._limit_pauses_of_one_request(setbacks)

    @property
    def overdue(self) -> list[Asker]:
        return [asker for asker, end in self.ends.items() if end <= self._now]

    def make_last_tries(self) -> None:
        for outage, origin in self._due.items():
            requests = max(self._requests[self._group_of(outage)], len(origin.host.waiting))
            self._replies.make_last_try(origin, outage, requests)

    def _limit_pauses_of_one_request(self, setbacks: Mapping[Asker, Setback]) -> None:
        """Such a request is still kept for as long as the crawl stays open for others."""
        too_long = {
            asker
            for asker, setback in setbacks.items()
            if setback.pause
            and self._requests[setback.pause] == 1
            and self._seconds_paused(setback) > LONGEST_FOR_ONE_REQUEST
        }
        others = (end for asker, end in self.ends.items() if asker not in too_long)
        latest = max(others, default=-math.inf)
        for asker in too_long:
            # Through the host's own minute, the user can still clear a pause that is wrong.
            host = asker.origin.host
            minute_ends = -math.inf if setbacks[asker].pause is host.pause else host.pause.until
            self.ends[asker] = min(self.ends[asker], max(latest, minute_ends))

    def _seconds_paused(self, setback: Setback) -> float:
        """The time that is left of a pause, and the idle time that earlier ones took."""
        waited = min(setback.waited, self._now - self._idle_since)
        return waited + max(setback.until - self._now, 0)

    def _group_of(self, outage: Outage) -> Outage | None:
        return None if self._politeness.unanswered.counts_with_others(outage) else outage

    def _end(self, asker: Asker, setback: Setback) -> float:
        outage, now = setback.outage, self._now
        if setback.kind is NotNow.LONG_DELAY:
            return -math.inf
        if setback.kind is NotNow.STORE:
            return now - setback.waited + self._config.max_pause
        if outage and self._config.interactive:
            attempts_for_a_person = 2 if outage.unresolved else 4
            if outage.attempts >= attempts_for_a_person:
                return -math.inf
        if outage is None or outage.asked_for:
            is_worth_it = self._seconds_paused(setback) <= self._config.max_pause
            return max(setback.until, now + 1) if is_worth_it else -math.inf
        if outage is asker.origin.host.outage:
            return self._end_for_pages(asker.origin, outage)
        return self._end_for_rules(asker.origin, outage)

    def _end_for_pages(self, origin: Origin, outage: Outage) -> float:
        # A limiter's window may be as long as an outage that it has come back from.
        least = max(LEAST_FOR_PAGES, 2 * origin.host.longest_outage)
        if self._requests[self._group_of(outage)] == 1:
            least = LONGEST_FOR_ONE_REQUEST - LAST_TRIES_SECONDS
        return self._end_after(least, origin, outage)

    def _end_for_rules(self, origin: Origin, outage: Outage) -> float:
        is_on_its_own = self._group_of(outage) is not None
        is_dead_link = is_on_its_own and self._politeness.has_served and not origin.has_answered
        ends_by_attempts = is_dead_link or outage.is_of_tdmrep or origin.terms.does_without_rules
        if ends_by_attempts and outage.attempts < LEAST_ATTEMPTS:
            return self._now + 1
        if outage.times_missing == 1:  # One more attempt shows whether the name exists.
            self._due[outage] = origin
            return self._now + 1
        end = self._end_after(0 if is_dead_link else LEAST_FOR_ROBOTS_TXT, origin, outage)
        is_minute_over = self._now >= outage.tried_at + LATER_RETRY - 1
        if is_on_its_own and is_minute_over and end > self._now:
            self._due[outage] = origin
        return end

    def _end_after(self, least: float, origin: Origin, outage: Outage) -> float:
        """Each waiting request adds a second."""
        group = self._group_of(outage)
        end = self._began_at[group] + min(max(least, self._requests[group]), self._config.max_pause)
        if outage.tried_at >= end or outage.had_last_round:
            return min(end, self._now)
        if self._now >= end:
            self._due[outage] = origin
        return max(end, self._now + 1)


def for_a_lone_request(replies: Replies, visit: Visit, wait: Wait, now: float) -> float:
    """Until when a request waits that has no crawl to watch over it. It has a last try made."""
    if not wait.is_set_aside:
        return math.inf
    if _has_had_usual_tries(visit.origin, wait):
        return now
    review = Review(replies, {visit: 1}, now, keeps_crawl_open=False)
    review.make_last_tries()
    return review.ends[visit]


def _has_had_usual_tries(origin: Origin, wait: Wait) -> bool:
    """A program waits out a failing robots.txt only if the site has named a time or said 429."""
    outage = origin.outage
    if not (outage and outage.last) or wait.until == math.inf:
        return False
    may_be_done_without = outage.is_of_tdmrep or origin.terms.does_without_rules
    if may_be_done_without or outage.asked_for or outage.last.status in REJECTIONS:
        return False
    first_try_at = min(outage.began_at, outage.tried_at)
    is_dead = not origin.has_answered and wait.until >= first_try_at + LONGEST_FOR_A_DEAD_HOST
    return outage.last.is_bad_certificate or is_dead or outage.attempts >= LEAST_ATTEMPTS


def is_control_held_too_long(visit: Visit, now: float) -> bool:
    """A control sits out no long pause, since its host's other requests wait for it."""
    return visit.role is Role.CONTROL and visit.pause.until > now + LONGEST_FOR_HOST


def for_a_verdict(visit: Visit, wait: Wait, now: float) -> float:
    """Until when a caller waits that wants only the rules, and no turn."""
    outage = visit.origin.outage
    is_being_read = wait.subject is visit.origin and wait.until == math.inf
    may_end = outage is not None and (outage.is_of_tdmrep or visit.terms.does_without_rules)
    is_unsettled = outage is not None and may_end and outage.attempts < LEAST_ATTEMPTS
    is_retried_soon = is_unsettled and wait.until <= now + LONGEST_FOR_A_VERDICT
    return math.inf if is_being_read or is_retried_soon else now


def for_a_browser(wait: Wait, now: float, latest: float) -> float:
    """Until when a page's own request waits, if the page can wait no longer than `latest`."""
    is_long_setback = wait.is_set_aside and wait.until > now + LONGEST_IN_A_BROWSER
    is_known_to_be_late = latest < wait.until < math.inf
    if wait.kind is NotNow.OUTAGE or is_long_setback or is_known_to_be_late:
        return -math.inf
    return latest


def has_failed_too_long(setback: Setback, origin: Origin, now: float, max_pause: float) -> bool:
    """Whether a host that never served a page is no longer worth keeping beside other work."""
    outage = setback.outage
    if outage is None or outage.asked_for or origin.host.has_served:
        return False
    return now >= outage.began_at + max_pause
