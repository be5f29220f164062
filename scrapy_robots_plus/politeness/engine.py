"""`decide` says what a request may do now. The other methods are the events that change its answer.

One paced request is in flight per host, and the next starts a full delay after it ended. Whatever
a `Wait` waits for, `wake` is called with its subject once the answer may differ. Times are seconds
on a clock that never goes back.
"""

import math
import weakref
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from enum import Enum, auto
from typing import Any

from ..robotstxt.text import printable
from ..settings import Config
from ..urls import Site
from .fetching import FetchFailure
from .rules import Denial, Rules
from .state import REMEMBERED, Host, Origin, Sites, Visit, after_failure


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
    """A wait that is worth making only while the crawl has other work."""


Answer = Step | Wait | Denial
SEND, FETCH_RULES = Step


class Politeness:
    def __init__(self, config: Config, wake: Callable[[Hashable], None]) -> None:
        self.config, self._wake = config, wake
        self.sites = Sites(config.cache_size)
        self.lookups: dict[Origin, float] = {}  # those under way, and when they began

    def visit(self, site: Site, agent: str, *request: Any) -> Visit:
        return Visit(self.sites.origin(site), agent, *request)

    def decide(self, visit: Visit, now: float, *, needs_turn: bool = True) -> Answer:
        origin = visit.origin
        if now >= origin.valid_until and not visit.accepts_expired:
            return self._without_rules(visit, now)
        if visit.url is None:
            visit.delay, visit.given_up = origin.delay, False
        elif (rules := origin.rules()) is None:
            return self._without_rules(visit, now)
        elif rules is not visit.rules or not visit.allowed:
            visit.rules = rules
            if denial := rules.denial(visit.url, visit.agent, self.config.purposes):
                return denial
            visit.allowed, visit.delay = True, self._delay(rules, visit.agent)
            origin.delay = max(origin.delay, visit.delay)
        if needs_turn and (visit.delay or now < origin.host.paused_until):
            return self._in_turn(visit, origin.host, now)
        return SEND

    def _without_rules(self, visit: Visit, now: float) -> Answer:
        origin, outage, queued = visit.origin, visit.origin.outage, visit.url is None
        if outage is None:
            return Wait("lookup", origin) if origin in self.lookups else FETCH_RULES
        unreachable = Denial("unreachable", outage.describe(origin.site))
        if outage.lasting and queued:  # such requests cost nothing to keep
            if visit.given_up or now >= outage.queue_gives_up_at:
                return unreachable
            if origin in self.lookups:
                return SetAside("lookup", origin)
            until = min(outage.queue_retry_at, outage.queue_gives_up_at)
            return SetAside("outage", origin, until) if now < until else FETCH_RULES
        if origin in self.lookups:
            return Wait("lookup", origin)
        if now >= outage.retry_at:
            return FETCH_RULES
        return unreachable if outage.lasting else Wait("outage", origin, outage.retry_at)

    def _in_turn(self, visit: Visit, host: Host, now: float) -> Answer:
        queued = visit.url is None
        subject = host if queued else visit
        if now < host.paused_until:
            if host.pause_length > self.config.max_delay:
                return self._too_long(visit, host.pause_length)
            return Wait("pause", subject, host.paused_until)
        if now < host.free_at and host.delay > self.config.max_delay:
            return self._too_long(visit, host.delay)
        if queued and host.dispatched:
            return Wait("turn", subject)
        if queued and host.waiting:
            return SEND  # to wait with them, or media requests could keep pages out for good
        if host.turn is not visit and (host.turn or next(iter(host.waiting), visit) is not visit):
            return Wait("turn", subject)
        return Wait("delay", subject, host.free_at) if now < host.free_at else SEND

    def _too_long(self, visit: Visit, seconds: float) -> Denial:
        detail = (
            f"asks for {seconds:g} s, more than ROBOTS_PLUS_MAX_DELAY "
            f"({self.config.max_delay:g} s). Raise that setting, or set it to None, to wait"
        )
        line = visit.rules and visit.rules.robots.group(visit.agent).records.delay_line
        if line and seconds == visit.delay:
            detail = f"{printable(str(line))} (line {line.number}) {detail}"
            return Denial("delay_too_long", detail, str(line), line.number)
        return Denial("delay_too_long", f"the site {detail}")

    def _delay(self, rules: Rules, agent: str) -> float:
        return rules.delay_seconds(agent) if self.config.obey_crawl_delay else 0

    # What happens to a request

    def dispatched(self, queued: Visit) -> Visit | None:
        """A queue handed out a request. If it is paced, no other follows until this has `ended`.

        That is not yet the turn, since a middleware may first download from the same host.
        """
        queued.accepts_expired = False
        if not queued.delay:
            return None
        visit = queued.origin.host.dispatched = Visit(queued.origin, queued.agent)
        return visit

    def waits(self, visit: Visit, answer: Answer) -> None:
        visit.accepts_expired = False
        if answer is FETCH_RULES or (isinstance(answer, Wait) and answer.subject is visit.origin):
            visit.origin.waiting[visit] = None
        elif visit.url and visit.delay:
            visit.origin.host.waiting.setdefault(visit)

    def admitted(self, visit: Visit) -> None:
        """It was told to send. If paced, it has the turn until it has `ended`."""
        visit.accepts_expired = True
        if visit.delay:
            visit.origin.host.turn = visit
            visit.origin.host.waiting.pop(visit, None)

    def turn_was_taken(self, visit: Visit, seconds_left: float, delay: float, now: float) -> None:
        """Another process was first, so `visit` waits again, ahead of the others."""
        host = visit.origin.host
        host.turn, host.free_at, host.delay = None, now + seconds_left, delay
        host.waiting[visit] = None
        host.waiting.move_to_end(visit, last=False)

    def started(self, visit: Visit, now: float) -> None:
        visit.started_at = now

    def ended(self, visit: Visit, now: float) -> None:
        """It was answered, it failed, or it was never sent."""
        host = visit.origin.host
        visit.origin.waiting.pop(visit, None)
        if host.turn is visit:
            host.turn = None
            if visit.started_at is not None:
                self.space(host, visit.delay, now)
        elif host.dispatched is visit:
            host.dispatched = None
        elif visit in host.waiting:
            del host.waiting[visit]
        else:
            return
        self._wake_host(host)

    def give_up(self, visit: Visit) -> None:
        """The crawl has no other work, so a queue need no longer keep what it has set aside."""
        visit.given_up = True
        self._wake(visit.origin)

    # What happens to a site

    def space(self, host: Host, delay: float, now: float) -> None:
        """Let no paced request start within `delay`."""
        if now + delay > host.free_at:
            host.free_at, host.delay = now + delay, delay
            self.sites.keep(host, host.free_at, now)

    def pause(self, host: Host, seconds_left: float, length: float, now: float) -> None:
        if now + seconds_left > host.paused_until:
            host.paused_until, host.pause_length = now + seconds_left, length
            self.sites.keep(host, host.paused_until, now)
            self._wake_host(host)

    def lookup_began(self, origin: Origin, now: float) -> None:
        self.lookups[origin] = now

    def rules_found(self, origin: Origin, rules: Rules, agent: str, valid_until: float) -> None:
        if rules is not origin.rules():
            origin.rules, origin.delay = weakref.ref(rules), self._delay(rules, agent)
        origin.valid_until, origin.outage = valid_until, None
        self.sites.cache(origin, rules)
        for visit in origin.waiting:  # so that no eviction comes between
            visit.rules, visit.allowed = rules if visit.url else None, False
            visit.accepts_expired = True
        origin.waiting.clear()

    def fetch_failed(self, origin: Origin, failure: FetchFailure, now: float) -> None:
        """There is no earlier file to go by."""
        origin.outage = outage = after_failure(failure, origin.outage, now, self.config.max_delay)
        self.sites.keep(origin, max(outage.retry_at, outage.queue_retry_at) + REMEMBERED, now)

    def put_off_fetch(self, origin: Origin, until: float, now: float) -> None:
        origin.no_fetch_until = until
        self.sites.keep(origin, until, now)

    def lookup_ended(self, origin: Origin) -> None:
        del self.lookups[origin]
        self._wake(origin)

    def _wake_host(self, host: Host) -> None:
        self._wake(host)
        if host.waiting:
            self._wake(next(iter(host.waiting)))
