"""The engine's questions. `decide` says what a request may do now, and `setback` what is "not now".

One paced request is in flight per host, and the next starts a full delay after it ended. Times are
seconds on a clock that never goes back. No question changes what another would be told: `decide`
only notes on the asker which rules allowed its URL, so that it is matched once.
"""

import math
from collections.abc import Hashable

from ...settings import Config
from ..health.health import Health
from ..interfaces import Policy
from ..rules.failures import LONGEST_PAUSE
from ..rules.rules import Denial, delay_in_force, exclusion
from .answers import FETCH_RULES, SEND, Answer, NotNow, Setback, Wait, WaitKind
from .denials import denial_for, unreachable
from .state import Asker, Host, HostState, Origin, QueueHead, Visit

LONGEST_ALONE = 10.0  # A request that hangs has the host to itself for no longer than this.
GATHERING_SECONDS = 0.02  # Requests get this long to join a line, before its far end is chosen.


class Questions:
    def __init__(self, config: Config, policy: Policy | None) -> None:
        self.config, self.policy = config, policy
        self.lookups: dict[Origin, float] = {}  # Those that are under way, and when they began.
        self.store_lost_at: float | None = None  # Other workers' turns are unknown since then.
        self._store_retry_at = -math.inf

    def decide(self, asker: Asker, now: float, needs_turn: bool = True) -> Answer:
        """What a request may do now. Without `needs_turn`, SEND only says that it is allowed."""
        if answer := self._by_rules(asker, now):
            return answer
        host = asker.origin.host
        is_a_retry = isinstance(asker, Visit) and asker.history is not None
        if needs_turn and (asker.delay or is_a_retry or host.state is not HostState.PLAIN):
            return self._by_setback(asker, host, now) or self._by_turn(asker, host, now)
        return SEND

    def may_skip_turn(self, visit: Visit, now: float) -> bool:
        """Whether a request that was allowed still is, and needs no turn. It is cheap to ask."""
        origin = visit.origin
        has_same_rules = visit.allowed and visit.rules is origin.rules()
        is_current = has_same_rules and visit.terms is origin.terms and now < origin.valid_until
        is_plain = origin.host.state is HostState.PLAIN
        return is_current and is_plain and not (visit.delay or visit.history)

    def setback(self, asker: Asker, now: float) -> Setback | None:
        """Why the site's requests are not work that the crawl can get on with."""
        origin, host = asker.origin, asker.origin.host
        if (outage := origin.outage) and not outage.is_final:
            return Setback(NotNow.OUTAGE, outage.due_at, outage, outage.waited)
        if isinstance(asker, Visit) and asker.history and asker.history.waits_for_next_run:
            return Setback(NotNow.SENT_TOO_OFTEN, math.inf)
        if now < (pause := asker.pause).until:
            return Setback(NotNow.PAUSE, pause.until, waited=pause.waited, pause=pause)
        if host.outage and host.health and not asker.skips_health:
            until = max(host.health.next_start, host.outage.probe_at)
            return Setback(NotNow.REFUSALS, until, host.outage, host.pause.waited)
        is_paced = origin.delay or asker.delay
        if is_paced and now < host.free_at and host.delay > self.longest_delay(origin):
            return Setback(NotNow.LONG_DELAY, host.free_at)
        if is_paced and self.store_lost_at is not None:
            return Setback(NotNow.STORE, self._store_retry_at, waited=now - self.store_lost_at)
        return None

    def denial(self, asker: Asker, setback: Setback, now: float) -> Denial:
        """What a request is told if it is not kept for its setback."""
        return denial_for(asker, setback, self.config, now)

    def must_leave_turn_to_probe(self, visit: Visit) -> bool:
        """Whether the host wants a probe that may be another request of its line."""
        host = visit.origin.host
        if (probe := host.next_probe) is None or visit.probe == probe or visit.skips_health:
            return False
        return not visit.is_from_queue or host.waiting.size > (visit in host.waiting)

    def must_wait_long(self, asker: Asker, now: float) -> bool:
        setback = self.setback(asker, now)
        return setback is not None and (now < setback.until or asker.given_up)

    def longest_delay(self, origin: Origin) -> float:
        """The longest delay that a crawl stays open for. The user's own is never too long."""
        return max(self.config.max_delay, origin.terms.own_delay)

    def _by_rules(self, asker: Asker, now: float) -> Answer | None:
        """The answer that the rules give, or None if they are known and allow the request."""
        origin, terms = asker.origin, asker.origin.terms
        visit = asker if isinstance(asker, Visit) else None
        if visit and visit.terms is not terms:
            visit.allowed = False
        asker.terms = terms
        if terms.disallow and not (visit and visit.allowed) and (denial := _exclusion(asker)):
            asker.delay = 0
            return denial
        if visit and visit.is_exempt:
            visit.delay = origin.delay
            return None
        if now >= origin.valid_until and not asker.accepts_expired:
            return self._without_rules(asker, now)
        if visit is None:
            asker.delay = origin.delay
        elif (rules := origin.rules()) is None:
            return self._without_rules(visit, now)
        elif rules is not visit.rules or not visit.allowed:
            visit.rules, visit.allowed = rules, False
            if denial := rules.denial(visit.url, visit.agent, terms):
                return denial
            if self.policy and (denial := self.policy.denial(rules, visit.url, visit.agent, terms)):
                return denial
            asked = rules.delay_seconds(visit.agent)
            visit.allowed, visit.delay = True, delay_in_force(asked, terms, self.config)
        return self._by_extra_file(asker, self.policy, now) if self.policy else None

    def _by_extra_file(self, asker: Asker, policy: Policy, now: float) -> Answer | None:
        origin, rules = asker.origin, asker.origin.rules()
        is_unread = rules is not None and rules.extra_file is None
        if not (is_unread and policy.extra_file(origin.terms)):
            return None
        if isinstance(asker, Visit):
            asker.allowed = False
        if origin.outage:
            return self._without_rules(asker, now)
        if origin in self.lookups:
            return Wait(WaitKind.LOOKUP, origin)
        # The file is fetched in the host's turn, so whatever holds pages up holds it up too.
        if (setback := self.setback(asker, now)) and asker.given_up:
            return self.denial(asker, setback, now)
        if setback and now < setback.until:
            return Wait(setback.kind, origin, setback.until)
        return FETCH_RULES

    def _without_rules(self, asker: Asker, now: float) -> Answer:
        origin, outage = asker.origin, asker.origin.outage
        is_being_fetched = origin in self.lookups
        if outage and outage.is_final:
            may_try_again = now >= outage.due_at and not asker.given_up
            if not may_try_again:
                return unreachable(origin.site, outage)
        is_put_off = origin.valid_until == -math.inf and now < origin.no_fetch_until
        is_held_up = outage or (is_put_off and asker.is_patient and not is_being_fetched)
        if is_held_up and (setback := self.setback(asker, now)):
            if asker.given_up:
                return self.denial(asker, setback, now)
            if is_being_fetched or now < setback.until:
                return Wait(setback.kind, origin, math.inf if is_being_fetched else setback.until)
        return Wait(WaitKind.LOOKUP, origin) if is_being_fetched else FETCH_RULES

    def _by_setback(self, asker: Asker, host: Host, now: float) -> Answer | None:
        setback = self.setback(asker, now)
        if setback is None:
            return None
        if setback.kind in (NotNow.LONG_DELAY, NotNow.STORE) and not asker.delay:
            return None  # Those two are for paced requests, and this agent has no delay.
        if asker.given_up:
            return self.denial(asker, setback, now)
        if setback.pause in host.path_pauses:
            return Wait(setback.kind, setback.pause, setback.until)
        if setback.kind is NotNow.SENT_TOO_OFTEN:
            return Wait(setback.kind, asker)
        if not host.is_next(asker):
            return Wait(setback.kind, asker)
        return Wait(setback.kind, _subject(asker), setback.until) if now < setback.until else None

    def _by_turn(self, asker: Asker, host: Host, now: float) -> Answer:
        is_queue, subject = isinstance(asker, QueueHead), _subject(asker)
        if host.quota and host.in_flight >= host.quota.room(now):
            return Wait(WaitKind.QUOTA, subject)
        must_go_singly = host.pause.length >= LONGEST_PAUSE or (
            host.pause.length and host.path_pauses
        )
        if must_go_singly and host.in_flight:
            return Wait(WaitKind.FIRST_AFTER_PAUSE, subject)
        health = None if asker.skips_health else host.health
        if health and (wait := self._by_health(asker, health, now)):
            return wait
        if not (asker.delay or (health and host.spaces_starts)):
            return SEND
        kind = WaitKind.LEARNED_DELAY if host.learned_delay else WaitKind.PROBE
        kind = WaitKind.DELAY if asker.delay else kind
        if is_queue and host.reservation:
            return Wait(kind, subject)
        if is_queue and host.waiting.first:
            return SEND  # It must wait with them, or media could keep pages out for good.
        if not host.is_next(asker) or host.turn not in (None, asker):
            return Wait(kind, subject)
        if asker.delay and now < host.free_at:
            return Wait(WaitKind.DELAY, subject, host.free_at)
        if health and now < health.next_start:
            return Wait(WaitKind.LEARNED_DELAY, subject, health.next_start)
        return SEND

    def _by_health(self, asker: Asker, health: Health, now: float) -> Wait | None:
        """The wait while robots.txt is checked, or while a request needs the host to itself."""
        host = asker.origin.host
        if health.checks.is_running:
            return Wait(WaitKind.CHECK, _subject(asker))
        is_gathering = now < (gathered_at := health.probe_wanted_at + GATHERING_SECONDS)
        if is_gathering and isinstance(asker, Visit) and not asker.is_from_queue:
            return Wait(WaitKind.PROBE, asker, gathered_at)
        is_last_try = isinstance(asker, Visit) and asker.is_last_try
        must_be_alone = host.alone or health.waits_to_go_alone(is_last_try)
        if not (host.in_flight and must_be_alone and host.is_next(asker)):
            return None
        suspension = health.suspension
        awaits_last_answers = suspension and suspension.is_time_up and not suspension.is_sampling
        until = math.inf if awaits_last_answers else host.last_started_at + LONGEST_ALONE
        return Wait(WaitKind.PROBE, _subject(asker), until) if now < until else None


def unpaced_queues_of(host: Host) -> Hashable:
    """A subject of their own, since a host's unpaced queues may go when its paced ones may not."""
    return host, "unpaced"


def _exclusion(asker: Asker) -> Denial | None:
    """A whole queue, or a file of rules, is excluded only with the whole site."""
    if isinstance(asker, Visit) and asker.is_patient and not asker.is_exempt:
        return exclusion(asker.terms, asker.url)
    return exclusion(asker.terms, "/") if asker.terms.excludes_everything else None


def _subject(asker: Asker) -> Hashable:
    host = asker.origin.host
    if isinstance(asker, Visit):
        # A request that skips the line is not woken with it.
        return host if asker.skips_health else asker
    return host if asker.delay else unpaced_queues_of(host)
