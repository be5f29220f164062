"""`decide` says what a request may do now. The other methods are the events that change its answer.

One paced request is in flight per host, and the next starts a full delay after it ended. Whatever
a `Wait` waits for, `wake` is called with its subject once the answer may differ. Times are seconds
on a clock that never goes back.
"""

import math
import weakref
from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass
from enum import Enum, auto
from typing import Any, NamedTuple

from ..robotstxt.text import printable
from ..settings import Config
from ..urls import Site
from .backoff import LONGEST_DELAY
from .failures import LONGEST_PAUSE, Cause, FetchFailure
from .outages import REMEMBERED, Outage, Unanswered
from .rules import Denial, Rules
from .samples import FEW, place_of_sample
from .state import Host, Origin, Sites, Visit

LASTING_SECONDS = 5.0
GATHER_SECONDS = 0.05  # for requests from outside our queues to line up, before one is drawn


class Step(Enum):
    SEND = auto()
    FETCH_RULES = auto()


@dataclass(frozen=True, slots=True)
class Wait:
    """Ask again at `until`, or when `subject` is woken."""

    reason: str
    subject: Hashable
    until: float = math.inf


class SetAside(Wait):
    """A wait for a setback. With nothing else to do, patience.py says how long to make it."""


class Setback(NamedTuple):
    """A "not now": an "outage" of robots.txt, a "pause", a long "delay", "refusals" or "store"."""

    reason: str
    until: float
    outage: Outage | None = None
    waited: float = 0  # for times that the site named before this one

    def is_lasting(self, now: float) -> bool:
        """Whether it is more than the short wait that a limiter or a single failure leads to."""
        began_at = self.outage.began_at if self.outage else now
        return max(self.until, now) - began_at >= LASTING_SECONDS


Answer = Step | Wait | Denial
SEND, FETCH_RULES = Step


class Politeness:
    def __init__(self, config: Config, wake: Callable[[Hashable], None]) -> None:
        self.config, self._wake = config, wake
        self.sites = Sites(config)
        self.lookups: dict[Origin, float] = {}  # those under way, and when they began
        self.unanswered: Unanswered[Origin | Host] = Unanswered(self.changed)
        self.store_lost_at: float | None = None  # while other workers' turns cannot be known
        self._store_retry_at = -math.inf
        self.has_served = False  # any host, a page
        self.last_to_answer: Origin | None = None

    def visit(self, site: Site, agent: str, *request: Any) -> Visit:
        return Visit(self.sites.origin(site), agent, *request)

    def decide(self, visit: Visit, now: float, needs_turn: bool = True) -> Answer:
        origin, host = visit.origin, visit.origin.host
        if now >= origin.valid_until and not (visit.accepts_expired or visit.is_exempt):
            return self._without_rules(visit, now)
        if visit.url is None or visit.is_exempt:
            visit.delay = origin.delay
        elif (rules := origin.rules()) is None:
            return self._without_rules(visit, now)
        elif rules is not visit.rules or not visit.allowed:
            visit.rules = rules
            if denial := rules.denial(visit.url, visit.agent, self.config.purposes):
                return denial
            visit.allowed, visit.delay = True, self._delay(rules, visit.agent)
            origin.delay = max(origin.delay, visit.delay)
        if self.config.reads_tdmrep and not visit.is_exempt and self.lacks_tdmrep(origin):
            visit.allowed = False
            if origin in self.lookups:
                return Wait("lookup", origin)
            if not self.must_wait_long(visit, now):
                return FETCH_RULES
        is_plain = not (visit.delay or host.backoff or host.quota or host.pause_length)
        if needs_turn and (not is_plain or host.is_sampling):
            return self._in_turn(visit, host, now)
        return SEND

    def setback(self, visit: Visit, now: float) -> Setback | None:
        """Why the site's requests are not work that the crawl can get on with."""
        host = visit.origin.host
        if (outage := visit.origin.outage) and not outage.is_final:
            return Setback("outage", outage.due_at, outage, outage.waited)
        if now < host.paused_until:
            return Setback("pause", host.paused_until, waited=host.paused_before)
        if host.outage and host.backoff and host.backoff.refusals:
            until = max(host.backoff.next_start, host.outage.probe_at)
            return Setback("refusals", until, host.outage, host.paused_before)
        if visit.origin.delay and now < host.free_at and host.delay > self.config.max_delay:
            return Setback("delay", host.free_at)
        if visit.origin.delay and self.store_lost_at is not None:
            return Setback("store", self._store_retry_at, waited=now - self.store_lost_at)
        return None

    def lacks_tdmrep(self, origin: Origin) -> bool:
        return (rules := origin.rules()) is not None and rules.tdmrep is None

    def must_wait_long(self, visit: Visit, now: float) -> bool:
        setback = self.setback(visit, now)
        return setback is not None and (now < setback.until or visit.given_up)

    def _without_rules(self, visit: Visit, now: float) -> Answer:
        origin, outage = visit.origin, visit.origin.outage
        if outage is None:
            if origin in self.lookups:
                return Wait("lookup", origin)
            is_put_off = origin.valid_until == -math.inf and now < origin.no_fetch_until
            if is_put_off and visit.is_patient and (setback := self.setback(visit, now)):
                wait = SetAside(setback.reason, origin, setback.until)
                return self.denial(visit, setback, now) if visit.given_up else wait
            return FETCH_RULES
        is_due = now >= outage.due_at
        if visit.given_up or (outage.is_final and not is_due):
            return Denial("unreachable", outage.describe(origin.site))
        if origin in self.lookups:
            return SetAside("outage", origin)
        return FETCH_RULES if is_due else SetAside("outage", origin, outage.due_at)

    def _in_turn(self, visit: Visit, host: Host, now: float) -> Answer:
        queued = visit.url is None
        subject = host if queued else visit
        is_next = queued or host.turn is visit or next(iter(host.waiting), visit) is visit
        is_next = is_next or (visit not in host.waiting and _goes_first(visit))
        if host.backoff and host.backoff.has_lapsed(now):
            host.backoff = None
        setback = self.setback(visit, now)
        if setback and (visit.delay or setback.reason not in ("delay", "store")):
            if visit.given_up:
                return self.denial(visit, setback, now)
            if now < setback.until or not is_next:
                return SetAside(setback.reason, subject, setback.until if is_next else math.inf)
        if host.quota and host.in_flight >= host.quota.room(now):
            return Wait("quota", subject, host.quota.resets_at if not host.in_flight else math.inf)
        if host.pause_length >= LONGEST_PAUSE and host.in_flight:
            return Wait("quota", subject)  # the site asked for longer, so one request asks again
        if not (visit.delay or host.spaces_starts):
            return SEND
        kind = "delay" if visit.delay else "learned delay"
        if host.failures and (tested_since := host.failures.samples.since) is not None:
            if host.samples_in_flight >= FEW:
                return Wait("samples", subject)
            if not (queued or visit.is_from_queue) and now < tested_since + GATHER_SECONDS:
                return Wait("samples", subject, tested_since + GATHER_SECONDS)
            kind = "samples"
        if queued and host.dispatched:
            return Wait(kind, subject)
        if queued and host.waiting:
            return SEND  # to wait with them, or media requests could keep pages out for good
        if not is_next or host.turn not in (None, visit):
            return Wait(kind, subject)
        if visit.delay and now < host.free_at:
            return Wait("delay", subject, host.free_at)
        if host.backoff and now < host.backoff.next_start:
            return Wait("learned delay", subject, host.backoff.next_start)
        return SEND

    def denial(self, visit: Visit, setback: Setback, now: float) -> Denial:
        """What a request is told if it is not kept for its setback."""
        host, config = visit.origin.host, self.config
        advice = "Raise that setting, or set it to None, to wait"
        if setback.reason == "outage" and setback.outage:
            return Denial("unreachable", setback.outage.describe(visit.origin.site))
        if setback.outage:
            seconds = now - setback.outage.began_at
            return Denial("overloaded", f"pages gave {setback.outage.cause} for {seconds:.0f} s")
        if setback.reason == "store":
            detail = f"the store that holds the workers' turns is away for {setback.waited:.0f} s"
            return Denial("unreachable", detail)
        if setback.reason == "pause":
            earlier = f" after {setback.waited:.0f} s of pauses" if setback.waited else ""
            limit = f"more than ROBOTS_PLUS_MAX_PAUSE ({config.max_pause:g} s)"
            detail = f"the site asks for {host.pause_length:g} s{earlier}, {limit}. {advice}"
            return Denial("delay_too_long", f"{detail}. {self.pause_advice(host)}")
        limit = f"more than ROBOTS_PLUS_MAX_DELAY ({config.max_delay:g} s)"
        detail = f"asks for {host.delay:g} s, {limit}. {advice}"
        line = visit.rules and visit.rules.robots.group(visit.agent).records.delay_line
        if line and host.delay == visit.delay:
            detail = f"{printable(str(line))} (line {line.number}) {detail}"
            return Denial("delay_too_long", detail, str(line), line.number)
        return Denial("delay_too_long", f"the site {detail}")

    def pause_advice(self, host: Host) -> str:
        unknown = f"To clear it, run `robots-plus forget {printable(host.site.host)}`"
        return host.pause_cause.advice(host.site) if host.pause_cause else unknown

    def sample_place(self, visit: Visit) -> float | None:
        """Where a queue should take its next request from, if not from the front."""
        host = visit.origin.host
        if visit.given_up or not host.is_sampling:
            return None
        return place_of_sample(
            host.backoff.refusals if host.backoff else 0,
            bool(host.failures and host.failures.has_broken_pages),
        )

    def _delay(self, rules: Rules, agent: str) -> float:
        return rules.delay_seconds(agent) if self.config.obey_crawl_delay else 0

    # What happens to a request

    def dispatched(self, queued: Visit) -> Visit | None:
        """A queue handed out a request. If it is paced, no other follows until this has `ended`.

        That is not yet the turn, since a middleware may first download from the same host.
        """
        host, queued.accepts_expired = queued.origin.host, False
        if queued.given_up or not (queued.delay or host.spaces_starts):
            return None
        host.dispatched = Visit(queued.origin, queued.agent, delay=queued.delay)
        return host.dispatched

    def waits(self, visit: Visit, answer: Answer) -> None:
        visit.accepts_expired, visit.waits_for_turn = False, type(answer) is Wait
        if answer is FETCH_RULES or (isinstance(answer, Wait) and answer.subject is visit.origin):
            visit.origin.waiting[visit] = None
        elif visit.url and visit not in (host := visit.origin.host).waiting:
            host.waiting[visit] = None
            if _goes_first(visit):
                host.waiting.move_to_end(visit, last=False)

    def admitted(self, visit: Visit) -> bool:
        """The visit was told to send. False if a sample goes in its place.

        It has the turn until it ends or, without a Crawl-delay, until it starts.
        """
        host = visit.origin.host
        is_chosen = visit.is_from_queue or visit.is_sample or visit.is_exempt
        if not is_chosen and (place := self.sample_place(visit)) is not None:
            host.waiting.setdefault(visit)
            # A page that has failed before would show little.
            line = [one for one in host.waiting if not one.is_retry] or list(host.waiting)
            line.sort(key=lambda one: one.number)
            sample = line[int(place * len(line))]
            sample.is_sample = True
            if sample is not visit:
                host.waiting.move_to_end(sample, last=False)
                self._wake(sample)
                return False
        visit.accepts_expired = True
        if visit.delay or host.spaces_starts:
            host.turn = visit
        if visit in host.waiting:
            del host.waiting[visit]
            self.changed(host)
        return True

    def must_wait_again(self, visit: Visit) -> None:
        """Another process was first, so it gives up the turn and waits ahead of the others."""
        host = visit.origin.host
        host.turn, host.waiting[visit] = None, None
        host.waiting.move_to_end(visit, last=False)

    def started(self, visit: Visit, now: float) -> None:
        host = visit.origin.host
        visit.started_at, visit.in_flight = now, True
        host.in_flight += 1
        host.samples_in_flight += visit.is_sample
        if host.backoff:
            visit.spacing = 0 if host.backoff.refusals else host.backoff.delay
            host.backoff.started(now)
        if host.turn is visit and not visit.delay:
            host.turn = None
            if host.dispatched and not host.dispatched.delay:
                host.dispatched = None
            self.changed(host)

    def ended(self, visit: Visit, now: float) -> None:
        """It was answered, it failed, or it was never sent."""
        host = visit.origin.host
        visit.origin.waiting.pop(visit, None)
        if visit.in_flight:
            visit.in_flight, host.in_flight = False, host.in_flight - 1
            host.samples_in_flight -= visit.is_sample
            if visit.delay:
                self.space(host, visit.delay, now)
        if host.turn is visit:
            host.turn = None
        elif host.dispatched is visit:
            host.dispatched = None
        elif visit in host.waiting:
            del host.waiting[visit]
        elif not (host.quota or host.pause_length or visit.is_sample):
            return
        self.changed(host)

    def give_up(self, visits: Iterable[Visit]) -> None:
        """Their setback has been waited for long enough, so they are denied while it lasts."""
        origins = set()
        for visit in visits:
            visit.given_up = True
            origins.add(visit.origin)
            self._wake(visit)
        for origin in origins:
            if origin.host.outage:
                origin.host.outage.samples = 0  # Requests that come later are sampled anew.
            self.changed(origin)
            self.changed(origin.host)

    # What happens to a site

    def space(
        self, host: Host, delay: float, now: float, seconds_left: float | None = None
    ) -> None:
        """Let no paced request start until a delay is over."""
        until = now + (delay if seconds_left is None else seconds_left)
        if until > host.free_at:
            host.free_at, host.delay = until, delay
            self.sites.keep(host, until, now)
            if delay > self.config.max_delay:
                self._wake_all(host)

    def pause(
        self, host: Host, seconds_left: float, length: float, now: float, cause: Cause | None = None
    ) -> None:
        if now + seconds_left > host.paused_until:
            if now >= host.paused_until:
                # Back-off may have kept the site waiting for longer than it asked.
                extra = min(now - host.paused_until, LONGEST_DELAY) if host.pause_length else 0
                host.paused_before += host.pause_length + extra
                self._wake_all(host)
            host.paused_until, host.pause_length = now + seconds_left, length
            host.pause_cause = cause
            self.sites.keep(host, host.paused_until + REMEMBERED, now)
            self.changed(host)

    def store_lost(self, now: float) -> None:
        self.store_lost_at, self._store_retry_at = self.store_lost_at or now, now + 1

    def store_is_back(self) -> None:
        self.store_lost_at = None

    def lookup_began(self, origin: Origin, now: float) -> None:
        self.lookups[origin] = now

    def rules_found(self, origin: Origin, rules: Rules, agent: str, valid_until: float) -> None:
        was_evicted = origin.rules() is None and origin.valid_until > -math.inf
        if rules is not origin.rules():
            origin.rules, origin.delay = weakref.ref(rules), self._delay(rules, agent)
        if origin.outage:
            self.recovered(origin.outage)
        origin.valid_until, origin.outage = valid_until, None
        self.sites.cache(origin, rules, was_evicted)
        for visit in origin.waiting:  # so that no eviction comes between
            visit.rules, visit.allowed = rules if visit.url else None, False
            visit.accepts_expired, visit.given_up = True, False
        origin.waiting.clear()

    def fetch_failed(self, origin: Origin, failure: FetchFailure, now: float) -> None:
        """There is no earlier file to go by."""
        origin.outage = outage = origin.outage or Outage(failure.cause, now)
        self.failed(outage, origin, failure, self.lookups.get(origin, now), now)
        self.sites.keep(origin, outage.retry_at + REMEMBERED, now)

    def failed(
        self,
        outage: Outage,
        state: Origin | Host,
        failure: FetchFailure,
        started_at: float,
        now: float,
    ) -> None:
        outage.add(failure, started_at, now)
        if isinstance(state, Host) and outage.attempts == 1:
            self._wake_all(state)
        if failure.status is None:
            self.unanswered.failed(outage, state, now)
        else:
            self.recovered(outage)
            self.unanswered.answered(started_at)
            if isinstance(state, Origin):
                state.has_answered = True

    def site_answered(self, origin: Origin, started_at: float) -> None:
        origin.has_answered, self.last_to_answer = True, origin
        if self.unanswered.silent:
            self.unanswered.answered(started_at)

    def recovered(self, outage: Outage) -> None:
        """The site can be reached, whatever it answers."""
        if outage in self.unanswered.unresolved:
            self.unanswered.names_resolve()
        self.unanswered.discard(outage)
        outage.probe_at = -math.inf

    def put_off_fetch(self, origin: Origin, until: float, now: float) -> None:
        origin.no_fetch_until = until
        self.sites.keep(origin, until, now)

    def lookup_ended(self, origin: Origin) -> None:
        del self.lookups[origin]
        self._wake(origin)

    def _wake_all(self, host: Host) -> None:
        """Those that wait for an ordinary turn must learn that they are now set aside."""
        for visit in host.waiting:
            if visit.waits_for_turn:
                self._wake(visit)

    def changed(self, state: Origin | Host) -> None:
        self._wake(state)
        if isinstance(state, Host) and state.waiting:
            self._wake(next(iter(state.waiting)))


def _goes_first(visit: Visit) -> bool:
    """A refused page keeps its place at the front, as it does in a queue."""
    failures = visit.origin.host.failures
    if failures is None or not visit.is_retry or visit.origin.host.pause_length:
        return False
    return visit.page in failures.pages.times_refused
