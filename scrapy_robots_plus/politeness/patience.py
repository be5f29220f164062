"""How long a "not now" is waited for, once there is nothing else to do."""

import math
from collections import Counter
from collections.abc import Mapping

from .answers import NotNow, Setback, Wait
from .outages import LATER_RETRY, LEAST_ATTEMPTS, Outage
from .refusals import LONGEST_FOR_ONE_URL
from .replies import Replies
from .state import Host, Origin, Visit

LEAST_FOR_ROBOTS_TXT = 20.0
LEAST_FOR_PAGES = 120.0
LEAST_SAMPLES, LEAST_SAMPLES_OF_A_WORKING_HOST = 8, 40
MOST_SAMPLES = 1000
LONGEST_IN_A_BROWSER = 15.0  # Playwright gives a navigation 30 seconds.
LONGEST_FOR_A_VERDICT = 5.0
LONGEST_ACROSS_RUNS = 7 * 86400.0


class Review:
    """One look at the requests that are set back. Building it changes nothing.

    `backlog` says how many requests each visit stands for, and `ends` until when each is worth
    waiting for. A failing site's time is not up until `make_last_tries` has had it tried once more.
    """

    def __init__(
        self,
        replies: Replies,
        backlog: Mapping[Visit, int],
        now: float,
        idle_since: float = -math.inf,
    ) -> None:
        self._replies, self._politeness = replies, replies.politeness
        self._config, self._now, self._idle_since = replies.politeness.config, now, idle_since
        self._due: dict[Outage, Origin] = {}
        self._lone_pages: list[Origin] = []
        # The sites that count as one are kept under None.
        self._requests: Counter[Outage | None] = Counter()
        self._began_at: dict[Outage | None, float] = {}
        setbacks = {
            visit: setback for visit in backlog if (setback := self._politeness.setback(visit, now))
        }
        for visit, setback in setbacks.items():
            if outage := setback.outage:
                group = self._group_of(outage)
                self._requests[group] += backlog[visit]
                self._began_at[group] = min(self._began_at.get(group, math.inf), outage.began_at)
        self.ends = {visit: self._end(visit, setback) for visit, setback in setbacks.items()}

    @property
    def overdue(self) -> list[Visit]:
        return [visit for visit, end in self.ends.items() if end <= self._now]

    def make_last_tries(self) -> None:
        for outage, origin in self._due.items():
            self._replies.retry_now(origin, outage)
        for origin in self._lone_pages:
            self._replies.blame_lone_page(origin.host)

    def _group_of(self, outage: Outage) -> Outage | None:
        return None if self._politeness.unanswered.counts_with_others(outage) else outage

    def _end(self, visit: Visit, setback: Setback) -> float:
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
            left = max(setback.until - now, 0)
            waited = min(setback.waited, now - self._idle_since)
            return now + max(left, 1) if waited + left <= self._config.max_pause else -math.inf
        return self._end_of_outage(visit.origin, outage)

    def _end_of_outage(self, origin: Origin, outage: Outage) -> float:
        now, group, host = self._now, self._group_of(outage), origin.host
        requests, is_of_pages = self._requests[group], outage is host.outage
        is_dead_link = group and self._politeness.has_served and not origin.has_answered
        least = LEAST_FOR_PAGES if is_of_pages else LEAST_FOR_ROBOTS_TXT
        if is_of_pages and host.failures and host.failures.is_limiter:
            least = max(least, 2 * host.failures.longest_outage)  # Its window may be that long.
        is_dead_link = is_dead_link and not is_of_pages
        ends_by_attempts = is_dead_link or outage.is_of_tdmrep or origin.terms.does_without_rules
        if ends_by_attempts and not is_of_pages and outage.attempts < LEAST_ATTEMPTS:
            return now + 1
        if outage.times_missing == 1:  # One more attempt shows whether the name exists.
            self._due[outage] = origin
            return now + 1
        least = 0 if is_dead_link else least
        end = self._began_at[group] + min(max(least, requests), self._config.max_pause)
        is_lone_page = (
            is_of_pages and requests == 1 and host.failures and len(host.failures.run) == 1
        )
        if is_lone_page and now >= min(end, outage.began_at + LONGEST_FOR_ONE_URL):
            self._lone_pages.append(origin)
            return now + 1
        least_samples = LEAST_SAMPLES_OF_A_WORKING_HOST if host.has_served else LEAST_SAMPLES
        is_sampled = is_of_pages and group is not None
        lacks_samples = is_sampled and _lacks_samples(host, outage, requests, least_samples)
        if outage.tried_at >= end and not lacks_samples:
            return end
        is_minute_over = group and now >= outage.tried_at + LATER_RETRY - 1
        # The time that is left anyway is used to look for sound pages among broken ones.
        is_searched = is_sampled and host.failures and host.failures.may_hide_sound_pages
        is_search_due = is_searched and _lacks_samples(host, outage, requests, MOST_SAMPLES)
        if now >= end or is_minute_over or is_search_due:
            self._due[outage] = origin
        return max(end, now + 1)


def _lacks_samples(host: Host, outage: Outage, requests: int, most: int) -> bool:
    """A small backlog is sampled until each of its pages has failed, since draws can repeat."""
    have_all_failed = host.failures is not None and len(host.failures.run) >= requests
    return outage.samples < min(most, requests if have_all_failed else 2 * requests)


def for_a_lone_request(replies: Replies, visit: Visit, wait: Wait, now: float) -> float:
    """Until when a request waits that has no crawl to watch over it. It has a last try made."""
    if not wait.is_set_aside:
        return math.inf
    review = Review(replies, {visit: 1}, now)
    review.make_last_tries()
    return review.ends[visit]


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
    lacks_samples = outage is origin.host.outage and outage.samples < LEAST_SAMPLES
    return now >= outage.began_at + max_pause and not lacks_samples
