"""An origin: its rules, how long they hold, and its failures to serve them."""

import math
import weakref
from collections.abc import Callable
from typing import Any

from ..robotstxt import VisitTime
from ..settings import Config
from ..urls import Site, is_address
from .host import Host
from .interfaces import Budget, Closure, Limits, Policy
from .memory import Memory
from .network import Network
from .rules.failures import FetchFailure
from .rules.fetching import Attempt, FetchedFile, Outcome
from .rules.outages import REMEMBERED, Outage
from .rules.rules import ExtraFile, Rules, delay_in_force

SLOW_FACTOR = 3
LONGEST_REDIRECT_GAP = 9.0
TURNS_FOR_EACH_EXTRA_FETCH = 10


class Origin:
    """A scheme, host and port. It is the subject on which requests wait for its rules."""

    def __init__(
        self,
        site: Site,
        host: Host,
        config: Config,
        policy: Policy | None,
        limits: Limits | None,
        network: Network,
        memory: Memory,
    ) -> None:
        self.site, self.host, self.terms = site, host, config.terms_of(site)
        self.config, self.policy, self.network, self._memory = config, policy, network, memory
        self._limits, self.budget = limits, self._budget_under(limits)
        # The rules' Visit-time, which outlasts their eviction.
        self.visit_time: VisitTime | None = None
        # An origin moves to its address's host only before it has rules, while no request is at its
        # gate.
        self.needs_address = config.pace_by == "address" and not is_address(site.host)
        # The reference to the rules is weak, so that the cache can evict them.
        self.rules: Callable[[], Rules | None] = _no_rules
        self.valid_until = -math.inf
        self.no_fetch_until = -math.inf  # A stale copy is used until this time.
        self.extra_file: ExtraFile | None = None  # It outlasts a change of the rules.
        self.next_extra_fetch_at = -math.inf
        self.delay = 0.0  # The longest delay for any of our agents. It outlasts an eviction.
        self.outage: Outage | None = None
        self.lookup_began_at: float | None = None  # None unless a lookup is under way.
        self.failed_fetches = self.failures_in_a_row = 0
        self.redirect_gap = 0.0  # A fetch waits this long before it follows a redirect.
        self.has_answered = self.has_been_looked_up = False
        self.fetch_timeout = config.fetch_timeout  # It grows with each fetch that times out.
        # Whether this run's latest fetch had a login. An anonymous one counts only if it is served.
        self.had_login: bool | None = None
        self.is_public = False  # A fetch without a login has got the file, or a 404.
        self.waiting: dict[Any, None] = {}  # The requests that wait for the rules, in order.
        self._asked_delay = 0.0  # The delay that robots.txt asks for, before the terms apply.
        # The latest agent and its delay, as a cache.
        self._known_delay: tuple[str, float] | None = None

    @property
    def longest_delay(self) -> float:
        """The longest delay that a crawl stays open for. The user's own is never too long."""
        return max(self.config.max_delay, self.terms.own_delay)

    @property
    def has_had_rules(self) -> bool:
        return self.rules is not _no_rules

    @property
    def may_do_without_file(self) -> bool:
        """Whether the file that is failing is skipped once it has had its attempts."""
        return bool(self.outage and (self.outage.is_of_extra_file or self.terms.does_without_rules))

    @property
    def closure(self) -> Closure | None:
        hours = self.terms.hours
        return self._limits.schedule(hours, self.visit_time) if hours and self._limits else None

    def delay_for(self, agent: str, rules: Rules) -> float:
        if self._known_delay is None or self._known_delay[0] != agent:
            delay = delay_in_force(rules.delay_seconds(agent), self.terms, self.config)
            self._known_delay = agent, delay
        return self._known_delay[1]

    def note_delay(self, delay: float) -> None:
        """One of our agents has this delay, so a queue must allow for it."""
        self.delay = max(self.delay, delay)

    def answered(self, started_at: float) -> None:
        self.has_answered = True
        self.network.answered(self, started_at)

    def changed(self) -> None:
        self.host.gate.wake(self)

    # The steps of a lookup

    def lookup_began(self, now: float) -> None:
        self.lookup_began_at = now

    def move_to(self, host: Host) -> None:
        self.host, self.needs_address = host, False

    def lookup_ended(self) -> None:
        self.lookup_began_at, self.has_been_looked_up = None, True
        self.changed()

    def fetch_ended(self, has_failed: bool, has_timed_out: bool) -> None:
        self.failed_fetches += has_failed
        self.failures_in_a_row = self.failures_in_a_row + 1 if has_failed else 0
        if has_timed_out and not (config := self.config).interactive:
            # A site that is slow to answer gets as long as its pages would.
            longest = max(SLOW_FACTOR * config.fetch_timeout, config.download_timeout)
            self.fetch_timeout = min(SLOW_FACTOR * self.fetch_timeout, longest)

    def attempt_ended(self, attempt: Attempt, outcome: Outcome) -> None:
        self.has_answered |= attempt.was_redirected
        is_served = isinstance(outcome, FetchedFile) and outcome.status < 300
        self.is_public |= attempt.is_anonymous and (is_served or outcome.status == 404)
        if attempt.is_for_robots_txt and (is_served or not attempt.is_anonymous):
            self.had_login = attempt.had_login
        if isinstance(outcome, FetchedFile):
            # Only an attempt that has got past a redirect shows that the gap is not needed.
            self.redirect_gap = 0 if attempt.was_redirected else self.redirect_gap
        elif outcome.says_not_now and (attempt.was_redirected or self.redirect_gap):
            # The redirect may have used up what a rate limiter allows, and would do so each time.
            gap = max(3 * self.redirect_gap, outcome.retry_after or 0, 1)
            self.redirect_gap = min(gap, LONGEST_REDIRECT_GAP)

    def rules_found(self, rules: Rules, agent: str, valid_until: float) -> None:
        was_evicted = self.rules() is None and self.valid_until > -math.inf
        if rules is not self.rules():
            self.rules, self._asked_delay = weakref.ref(rules), rules.delay_seconds(agent)
            self._known_delay, self.visit_time = None, rules.robots.visit_time(agent)
            self.delay, self.needs_address = self.delay_for(agent, rules), False
        if self.outage and not self.outage.is_of_extra_file:
            self._end_outage()
        self.valid_until = valid_until
        self._memory.cache(self, rules, was_evicted)
        for request in self.waiting:
            request.rules_found(rules)
        self.waiting.clear()

    def extra_file_found(self, rules: Rules, file: ExtraFile, valid_until: float) -> None:
        rules.extra_file = self.extra_file = file
        self.valid_until = min(self.valid_until, valid_until)
        if self.outage and self.outage.is_of_extra_file:
            self._end_outage()

    def extra_fetch_ended(self, has_failed: bool, now: float) -> None:
        """Such a fetch takes a turn, so it must leave most turns to the pages."""
        self.next_extra_fetch_at = now + TURNS_FOR_EACH_EXTRA_FETCH * self.delay
        self.failures_in_a_row = self.failures_in_a_row + 1 if has_failed else 0

    def fetch_failed(self, failure: FetchFailure, now: float, path: str = "/robots.txt") -> None:
        """A fetch has failed, and there is no earlier file to go by."""
        self.outage = outage = self.outage or Outage(failure.cause, now)
        outage.path = path
        started_at = now if self.lookup_began_at is None else self.lookup_began_at
        self.network.failed(outage, self, failure, started_at, now)
        self.has_answered |= failure.status is not None
        self._memory.keep(self, outage.retry_at + REMEMBERED, now)

    def put_off_fetch(self, until: float, now: float) -> None:
        self.no_fetch_until = until
        self._memory.keep(self, until, now)

    # What the user does

    def follow_terms(self, now: float) -> bool:
        """Take on edited terms. True if that has changed the delay."""
        earlier, self.terms = self.terms, self.config.terms_of(self.site)
        if (terms := self.terms) == earlier:
            self.terms = earlier
            return False
        delay, self._known_delay = delay_in_force(self._asked_delay, terms, self.config), None
        self.budget = self._budget_under(self._limits)
        if has_new_delay := delay != self.delay:
            self._change_delay(delay, now)
        if earlier.does_without_rules and not terms.does_without_rules:
            self.valid_until = min(self.valid_until, now)
        if terms.does_without_rules and self.outage and not self.outage.asked_for:
            self.outage.retry_now()
        self.host.gate.wake_all()
        self.changed()
        return has_new_delay

    def forget(self) -> None:
        self._end_outage()
        self.valid_until = self.no_fetch_until = self.next_extra_fetch_at = -math.inf
        self.changed()

    def _budget_under(self, limits: Limits | None) -> Budget | None:
        return limits.budget if limits and self.terms.has_a_budget else None

    def _change_delay(self, delay: float, now: float) -> None:
        host, turn, earlier, self.delay = self.host, self.host.gate.turn, self.delay, delay
        if turn and turn.in_flight and turn.origin is self and delay:
            turn.take_on_delay(delay)
        if earlier and host.gate.delay == earlier:
            host.replace_delay(delay, now)
        elif delay > earlier and self.has_answered:
            host.space(delay, now)

    def _end_outage(self) -> None:
        if self.outage:
            self.network.reached(self.outage)
            self.outage = None


def _no_rules() -> None:
    return None
