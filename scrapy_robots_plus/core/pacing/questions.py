"""The engine's questions. `decide` says what a request may do now, and `suspension` why not.

One paced request is in flight per host, and the next starts a full delay after it ended. Times are
seconds on a clock that never goes back. No question changes what another would be told: `decide`
only notes on the request's state which rules allowed its URL, so that it is matched once.
"""

import math
from collections.abc import Hashable

from ...settings import Config
from ..health.health import Health
from ..interfaces import Policy
from ..rules.failures import LONGEST_PAUSE
from ..rules.rules import Denial, delay_in_force, exclusion
from .answers import FETCH_RULES, SEND, Answer, NotNow, Suspension, Wait, WaitKind
from .denials import denial_for, unreachable
from .state import Host, HostState, Origin, RequestState

LONGEST_ALONE = 10.0  # A request that hangs has the host to itself for no longer than this.
GATHERING_SECONDS = 0.02  # Requests get this long to join a line, before its far end is chosen.


class Questions:
    def __init__(self, config: Config, policy: Policy | None) -> None:
        self.config, self.policy = config, policy
        self.lookups: dict[Origin, float] = {}  # Those that are under way, and when they began.
        self.store_lost_at: float | None = None  # Other workers' turns are unknown since then.
        self._store_retry_at = -math.inf

    def decide(self, state: RequestState, now: float, needs_turn: bool = True) -> Answer:
        """What a request may do now. Without `needs_turn`, SEND only says that it is allowed."""
        if answer := self._by_rules(state, now):
            return answer
        host = state.origin.host
        if needs_turn and (state.delay or state.history or host.state is not HostState.PLAIN):
            return self._by_suspension(state, host, now) or self._by_turn(state, host, now)
        return SEND

    def may_skip_turn(self, state: RequestState, now: float) -> bool:
        """Whether a request that was allowed still is, and needs no turn. It is cheap to ask."""
        origin = state.origin
        has_same_rules = state.allowed and state.rules is origin.rules()
        is_current = has_same_rules and state.terms is origin.terms and now < origin.valid_until
        is_plain = origin.host.state is HostState.PLAIN
        return is_current and is_plain and not (state.delay or state.history)

    def suspension(self, state: RequestState, now: float) -> Suspension | None:
        """Why the site's requests are not work that the crawl can get on with."""
        origin, host = state.origin, state.origin.host
        if (outage := origin.outage) and not outage.is_final:
            return Suspension(NotNow.OUTAGE, outage.due_at, outage, outage.waited)
        if state.history and state.history.waits_for_next_run:
            return Suspension(NotNow.SENT_TOO_OFTEN, math.inf)
        if now < (pause := state.pause).until:
            return Suspension(NotNow.PAUSE, pause.until, waited=pause.waited, pause=pause)
        if host.outage and host.health and not state.skips_health:
            until = max(host.health.next_start, host.outage.probe_at)
            return Suspension(NotNow.REFUSALS, until, host.outage, host.pause.waited)
        is_paced = origin.delay or state.delay
        if is_paced and now < host.free_at and host.delay > self.longest_delay(origin):
            return Suspension(NotNow.LONG_DELAY, host.free_at)
        if is_paced and self.store_lost_at is not None:
            return Suspension(NotNow.STORE, self._store_retry_at, waited=now - self.store_lost_at)
        return None

    def denial(self, state: RequestState, suspension: Suspension, now: float) -> Denial:
        """What a request is told if it is not kept for its suspension."""
        return denial_for(state, suspension, self.config, now)

    def must_leave_turn_to_probe(self, state: RequestState) -> bool:
        """Whether the host wants a probe that may be another request of its line."""
        host = state.origin.host
        if (probe := host.next_probe) is None or state.probe == probe or state.skips_health:
            return False
        return not state.is_from_queue or host.waiting.size > (state in host.waiting)

    def must_wait_long(self, state: RequestState, now: float) -> bool:
        suspension = self.suspension(state, now)
        return suspension is not None and (now < suspension.until or state.given_up)

    def longest_delay(self, origin: Origin) -> float:
        """The longest delay that a crawl stays open for. The user's own is never too long."""
        return max(self.config.max_delay, origin.terms.own_delay)

    def _by_rules(self, state: RequestState, now: float) -> Answer | None:
        """The answer that the rules give, or None if they are known and allow the request."""
        origin, terms = state.origin, state.origin.terms
        if state.terms is not terms:
            state.terms, state.allowed = terms, False
        if terms.disallow and not state.allowed and (denial := _exclusion(state)):
            state.delay = 0
            return denial
        if state.is_exempt:
            state.delay = origin.delay
            return None
        if now >= origin.valid_until and not state.accepts_expired:
            return self._without_rules(state, now)
        if state.is_queue:
            state.delay = origin.delay
        elif (rules := origin.rules()) is None:
            return self._without_rules(state, now)
        elif rules is not state.rules or not state.allowed:
            state.rules, state.allowed = rules, False
            if denial := rules.denial(state.url, state.agent, terms):
                return denial
            if self.policy and (denial := self.policy.denial(rules, state.url, state.agent, terms)):
                return denial
            asked = rules.delay_seconds(state.agent)
            state.allowed, state.delay = True, delay_in_force(asked, terms, self.config)
        return self._by_extra_file(state, self.policy, now) if self.policy else None

    def _by_extra_file(self, state: RequestState, policy: Policy, now: float) -> Answer | None:
        origin, rules = state.origin, state.origin.rules()
        is_unread = rules is not None and rules.extra_file is None
        if not (is_unread and policy.extra_file(origin.terms)):
            return None
        state.allowed = False
        if origin.outage:
            return self._without_rules(state, now)
        if origin in self.lookups:
            return Wait(WaitKind.LOOKUP, origin)
        # The file is fetched in the host's turn, so whatever holds pages up holds it up too.
        if (suspension := self.suspension(state, now)) and state.given_up:
            return self.denial(state, suspension, now)
        if suspension and now < suspension.until:
            return Wait(suspension.kind, origin, suspension.until)
        return FETCH_RULES

    def _without_rules(self, state: RequestState, now: float) -> Answer:
        origin, outage = state.origin, state.origin.outage
        is_being_fetched = origin in self.lookups
        if outage and outage.is_final:
            may_try_again = now >= outage.due_at and not state.given_up
            if not may_try_again:
                return unreachable(origin.site, outage)
        is_put_off = origin.valid_until == -math.inf and now < origin.no_fetch_until
        is_held_up = outage or (is_put_off and state.is_patient and not is_being_fetched)
        if is_held_up and (suspension := self.suspension(state, now)):
            if state.given_up:
                return self.denial(state, suspension, now)
            if is_being_fetched or now < suspension.until:
                return Wait(
                    suspension.kind, origin, math.inf if is_being_fetched else suspension.until
                )
        return Wait(WaitKind.LOOKUP, origin) if is_being_fetched else FETCH_RULES

    def _by_suspension(self, state: RequestState, host: Host, now: float) -> Answer | None:
        suspension = self.suspension(state, now)
        if suspension is None:
            return None
        if suspension.kind in (NotNow.LONG_DELAY, NotNow.STORE) and not state.delay:
            return None  # Those two are for paced requests, and this agent has no delay.
        if state.given_up:
            return self.denial(state, suspension, now)
        if suspension.pause in host.path_pauses:
            return Wait(suspension.kind, suspension.pause, suspension.until)
        if suspension.kind is NotNow.SENT_TOO_OFTEN:
            return Wait(suspension.kind, state)
        if not host.is_next(state):
            return Wait(suspension.kind, state)
        return (
            Wait(suspension.kind, _subject(state), suspension.until)
            if now < suspension.until
            else None
        )

    def _by_turn(self, state: RequestState, host: Host, now: float) -> Answer:
        is_queue, subject = state.is_queue, _subject(state)
        if host.quota and host.in_flight >= host.quota.room(now):
            return Wait(WaitKind.QUOTA, subject)
        must_go_singly = host.pause.length >= LONGEST_PAUSE or (
            host.pause.length and host.path_pauses
        )
        if must_go_singly and host.in_flight:
            return Wait(WaitKind.FIRST_AFTER_PAUSE, subject)
        health = None if state.skips_health else host.health
        if health and (wait := self._by_health(state, health, now)):
            return wait
        if not (state.delay or (health and host.spaces_starts)):
            return SEND
        kind = WaitKind.LEARNED_DELAY if host.learned_delay else WaitKind.PROBE
        kind = WaitKind.DELAY if state.delay else kind
        if is_queue and host.reservation:
            return Wait(kind, subject)
        if is_queue and host.waiting.first:
            return SEND  # It must wait with them, or media could keep pages out for good.
        if not host.is_next(state) or host.turn not in (None, state):
            return Wait(kind, subject)
        if state.delay and now < host.free_at:
            return Wait(WaitKind.DELAY, subject, host.free_at)
        if health and now < health.next_start:
            return Wait(WaitKind.LEARNED_DELAY, subject, health.next_start)
        return SEND

    def _by_health(self, state: RequestState, health: Health, now: float) -> Wait | None:
        """The wait while robots.txt is checked, or while a request needs the host to itself."""
        host = state.origin.host
        if health.checks.is_running:
            return Wait(WaitKind.CHECK, _subject(state))
        is_gathering = now < (gathered_at := health.probe_wanted_at + GATHERING_SECONDS)
        if is_gathering and not state.is_queue and not state.is_from_queue:
            return Wait(WaitKind.PROBE, state, gathered_at)
        must_be_alone = host.alone or health.waits_to_go_alone(state.is_last_try)
        if not (host.in_flight and must_be_alone and host.is_next(state)):
            return None
        probing = health.probing
        awaits_last_answers = probing and probing.is_time_up and not probing.is_sampling
        until = math.inf if awaits_last_answers else host.last_started_at + LONGEST_ALONE
        return Wait(WaitKind.PROBE, _subject(state), until) if now < until else None


def unpaced_queues_of(host: Host) -> Hashable:
    """A subject of their own, since a host's unpaced queues may go when its paced ones may not."""
    return host, "unpaced"


def _exclusion(state: RequestState) -> Denial | None:
    """A whole queue, or a file of rules, is excluded only with the whole site."""
    if not state.is_queue and state.is_patient and not state.is_exempt:
        return exclusion(state.terms, state.url)
    return exclusion(state.terms, "/") if state.terms.excludes_everything else None


def _subject(state: RequestState) -> Hashable:
    host = state.origin.host
    if not state.is_queue:
        # A request that skips the line is not woken with it.
        return host if state.skips_health else state
    return host if state.delay else unpaced_queues_of(host)
