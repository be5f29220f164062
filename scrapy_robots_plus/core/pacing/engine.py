"""The engine: the questions in questions.py, and the events that change their answers.

Nothing outside this package changes a `Host`, an `Origin`, an `Outage` or a `RequestState`. Within
it, the events here and in replies.py do, and `decide` notes its verdict on the state. Whatever a
`Wait` waits for, `wake` is called with its subject once the answer may differ.
"""

import math
import weakref
from collections.abc import Callable, Hashable, Iterable
from typing import Any

from ...settings import Config
from ...urls import Site
from ..health.health import Health
from ..interfaces import Policy
from ..rules.failures import Cause, FetchFailure
from ..rules.outages import REMEMBERED, Outage, Unanswered
from ..rules.rules import ExtraFile, Rules, delay_in_force
from .answers import FETCH_RULES, Answer, NotNow, Wait
from .pauses import WHOLE_HOST, Pause, covers
from .questions import Questions, unpaced_queues_of
from .state import (
    Host,
    HostState,
    Origin,
    QueueHead,
    RequestState,
    Reservation,
    Sites,
)


class Politeness(Questions):
    def __init__(
        self,
        config: Config,
        wake: Callable[[Hashable], None],
        policy: Policy | None = None,
        is_script: bool = False,
    ) -> None:
        super().__init__(config, policy)
        self._wake, self.is_script = wake, is_script
        self.suspended: weakref.WeakKeyDictionary[Host, None] = weakref.WeakKeyDictionary()
        self.sites = Sites(config)
        self.unanswered: Unanswered[Origin | Host] = Unanswered(self.changed)
        self.has_served = False  # Some host has served a page.
        self.last_to_answer: Origin | None = None

    def new_state(self, site: Site, agent: str, url: str, **details: Any) -> RequestState:
        return RequestState(self.sites.origin(site), agent, url, **details)

    # What happens to a request

    def dispatched(self, queued: QueueHead) -> Reservation | None:
        """A queue handed out a request. If it is paced, no other follows until `release`.

        That is not yet the turn, since a middleware may first download from the same host.
        """
        host, queued.accepts_expired = queued.origin.host, False
        is_paced = queued.delay or (host.state is not HostState.PLAIN and host.spaces_starts)
        if queued.given_up or not is_paced:
            return None
        host.reservation = Reservation(host, queued.delay)
        return host.reservation

    def release(self, reservation: Reservation) -> None:
        if (host := reservation.host).reservation is reservation:
            host.reservation = None
            self.changed(host)

    def waits(self, state: RequestState, answer: Answer) -> None:
        origin, state.accepts_expired = state.origin, False
        origin.delay = max(origin.delay, state.delay)
        subject = answer.subject if isinstance(answer, Wait) else None
        if waits_for_rules := answer is FETCH_RULES or subject is origin:
            origin.waiting[state] = None
        if state.is_queue:
            return
        state.waits_for_turn = isinstance(answer, Wait) and not answer.is_suspension
        # A fetch may need a turn itself, and requests for other paths go past a pause.
        is_spent = isinstance(answer, Wait) and answer.kind is NotNow.SENT_TOO_OFTEN
        if waits_for_rules or isinstance(subject, Pause) or is_spent or state.skips_health:
            self._leave_line(state)
        else:
            origin.host.waiting.add(state)
            origin.host.update_state()

    def may_send_again(self, queued: QueueHead) -> None:
        """A queue's site has no suspension any more, so the queue is no longer given up."""
        queued.given_up = queued.skips_health

    def admitted(self, state: RequestState, now: float) -> bool:
        """The request was told to send. False if another goes in its place.

        It has the turn until it ends or, without a Crawl-delay, until it starts.
        """
        host = state.origin.host
        state.origin.delay = max(state.origin.delay, state.delay)
        if host.health and host.backoff and host.backoff.has_lapsed(now):
            host.health.forget_lapsed_pace(now)
            self.health_changed(host, now)
        if (probe := host.next_probe) and self.must_leave_turn_to_probe(state):
            host.waiting.add(state)
            chosen = host.waiting.choose(probe) or state
            chosen.probe = probe
            if chosen is not state:
                self._wake(chosen)
                return False
        state.accepts_expired = True
        if state.delay or (host.spaces_starts and not state.skips_health):
            host.turn = state
        if state in host.waiting:
            host.waiting.discard(state)
            self.changed(host)
        return True

    def must_wait_again(self, state: RequestState) -> None:
        """The request was let go, but may not start after all."""
        host = state.origin.host
        host.turn = None if host.turn is state else host.turn
        host.waiting.add(state)
        self.changed(host)  # A request that skips the line may be waiting for the turn.

    def started(self, state: RequestState, now: float, proxy: str | None = None) -> None:
        host = state.origin.host
        state.started_at, state.in_flight = now, True
        host.in_flight, host.last_started_at = host.in_flight + 1, now
        if proxy not in host.proxies:
            host.proxies = (*host.proxies[:1], proxy)
        if state.history:
            state.history.sends += 1
        if (health := host.health) and not state.skips_health:
            if health.goes_alone(state.probe, state.is_last_try):
                host.alone = state
            health.started(state.probe, state.history, now)
            host.update_state()
        if host.turn is state and not state.delay:
            host.turn = None
            if host.reservation and not host.reservation.delay:
                host.reservation = None
            self.changed(host)

    def shares_turn(self, state: RequestState) -> None:
        """The request loads others while it is in flight, and its turn covers them too."""
        state.loads_others = True

    def ended(self, state: RequestState, now: float) -> None:
        """The request was answered, or it failed, or it was never sent."""
        host = state.origin.host
        state.origin.waiting.pop(state, None)
        if state.in_flight:
            state.in_flight, host.in_flight = False, host.in_flight - 1
            host.alone = None if host.alone is state else host.alone
            if state.delay:
                self.space(host, state.delay, now)
        if host.turn is state or host.waiting.first:
            self._leave_line(state)
        if host.quota or host.pause.length or host.health:
            self.changed(host)

    def _leave_line(self, state: RequestState) -> None:
        host = state.origin.host
        if host.turn is state or state in host.waiting:
            host.turn = None if host.turn is state else host.turn
            host.waiting.discard(state)
            self.changed(host)

    def give_up(self, states: Iterable[RequestState]) -> None:
        """The wait has timed out. Deny these requests until their site recovers.

        Those whose host is suspended on a guess are sent instead, as in stock Scrapy.
        """
        origins = set()
        for state in states:
            state.given_up = True
            origins.add(state.origin)
            self._wake(state)
        for origin in origins:
            health = origin.host.health
            if health and health.probing and not health.is_guessing:
                health.probing.requests_denied()
            for pause in origin.host.path_pauses:
                self._wake(pause)
            self.changed(origin)
            self.changed(origin.host)

    def health_of(self, host: Host) -> Health:
        if host.health is None:
            host.health = Health(self.config.max_pause, self.is_script, host.last_served[0])
        return host.health

    def health_changed(self, host: Host, now: float) -> None:
        if not (host.health and host.health.probing):
            self.suspended.pop(host, None)
            self.end_outage(host)
        elif host not in self.suspended:
            self.suspended[host] = None
            host.outage = host.outage or Outage("refusals to another process", now, retry_at=now)
            self._wake_all(host)
        self.changed(host)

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
        self,
        host: Host,
        seconds_left: float,
        length: float,
        now: float,
        cause: Cause | None = None,
        paths: str = WHOLE_HOST,
        refused_at: float | None = None,
    ) -> None:
        pause = next((one for one in (host.pause, *host.path_pauses) if one.paths == paths), None)
        pause = pause or Pause(paths)
        if now + seconds_left <= pause.until:
            return
        if now >= pause.until:
            # Back-off may have kept the site waiting for longer than it asked.
            extra = min(now - pause.until, host.learned_delay) if pause.length else 0
            pause.waited += pause.length + extra
            self._wake_all(host)
        pause.until, pause.length, pause.cause = now + seconds_left, length, cause
        pause.refused_at, pause.served_folder = now if refused_at is None else refused_at, ""
        if pause is not host.pause and pause not in host.path_pauses:
            host.path_pauses += (pause,)
        for other in host.path_pauses:
            is_narrower = other is not pause and covers(paths, other.paths)
            if is_narrower and other.until <= pause.until:
                self.end_pause(host, other)
        self.sites.keep(host, pause.until + REMEMBERED, now)
        self.changed(host)

    def end_pause(self, host: Host, pause: Pause) -> None:
        host.pause = Pause() if pause is host.pause else host.pause
        host.path_pauses = tuple(one for one in host.path_pauses if one is not pause)
        self._wake(pause)
        self.changed(host)

    def terms_changed(self, now: float) -> list[Origin]:
        """Returns the origins whose delay is another now."""
        delay_changed = []
        for origin in list(self.sites.origins.values()):
            if (terms := self.config.terms_of(origin.site)) == origin.terms:
                continue
            earlier, origin.terms = origin.terms, terms
            if (delay := delay_in_force(origin.asked_delay, terms, self.config)) != origin.delay:
                self._change_delay(origin, delay, now)
                delay_changed.append(origin)
            if earlier.does_without_rules and not terms.does_without_rules:
                origin.valid_until = min(origin.valid_until, now)
            if terms.does_without_rules and origin.outage and not origin.outage.asked_for:
                origin.outage.retry_now()
            self._ask_all_again(origin.host, [origin])
        return delay_changed

    def _change_delay(self, origin: Origin, delay: float, now: float) -> None:
        """The wait that is under way becomes one of the new length."""
        host, earlier, origin.delay = origin.host, origin.delay, delay
        if host.turn and host.turn.in_flight and host.turn.origin is origin:
            host.turn.delay = delay or host.turn.delay
        if earlier and host.delay == earlier:
            host.free_at, host.delay = host.free_at - earlier + delay, delay
            self.sites.keep(host, host.free_at, now)
        elif delay > earlier and origin.has_answered:
            self.space(host, delay, now)

    def forget(self, host: Host, date: float) -> None:
        """The user has cleared all that was learned of a host, and its files of rules."""
        host.forgotten_at = date
        for pause in (host.pause, *host.path_pauses):
            self.end_pause(host, pause)
        host.health = host.quota = host.quotas_hold = None
        self.suspended.pop(host, None)
        origins = [one for one in self.sites.origins.values() if one.host is host]
        self.end_outage(host)
        for origin in origins:
            self.end_outage(origin)
            origin.valid_until = origin.no_fetch_until = -math.inf
        self._ask_all_again(host, origins)

    def _ask_all_again(self, host: Host, origins: list[Origin]) -> None:
        for state in host.waiting:
            self._wake(state)
        self.changed(host)
        for origin in origins:
            self.changed(origin)

    def store_lost(self, now: float) -> None:
        self.store_lost_at, self._store_retry_at = self.store_lost_at or now, now + 1

    def store_is_back(self) -> None:
        self.store_lost_at = None

    def lookup_began(self, origin: Origin, now: float) -> None:
        self.lookups[origin] = now

    def rules_found(self, origin: Origin, rules: Rules, agent: str, valid_until: float) -> None:
        was_evicted = origin.rules() is None and origin.valid_until > -math.inf
        if rules is not origin.rules():
            origin.rules, origin.asked_delay = weakref.ref(rules), rules.delay_seconds(agent)
            origin.delay = delay_in_force(origin.asked_delay, origin.terms, self.config)
        if origin.outage and not origin.outage.is_of_extra_file:
            self.end_outage(origin)
        origin.valid_until = valid_until
        self.sites.cache(origin, rules, was_evicted)
        for state in origin.waiting:
            state.accepts_expired, state.given_up = True, state.given_up and bool(origin.outage)
            if not state.is_queue:  # It gets the rules now, so no eviction comes between.
                state.rules, state.allowed = rules, False
        origin.waiting.clear()

    def extra_file_found(
        self, origin: Origin, rules: Rules, file: ExtraFile, valid_until: float
    ) -> None:
        rules.extra_file, origin.valid_until = file, min(origin.valid_until, valid_until)
        if origin.outage and origin.outage.is_of_extra_file:
            self.end_outage(origin)

    def fetch_failed(
        self, origin: Origin, failure: FetchFailure, now: float, path: str = "/robots.txt"
    ) -> None:
        """A fetch has failed, and there is no earlier file to go by."""
        origin.outage = outage = origin.outage or Outage(failure.cause, now)
        outage.path = path
        self.failed(outage, origin, failure, self.lookups.get(origin, now), now)
        self.sites.keep(origin, outage.retry_at + REMEMBERED, now)

    def failed(
        self,
        outage: Outage,
        owner: Origin | Host,
        failure: FetchFailure,
        started_at: float,
        now: float,
    ) -> None:
        outage.add(failure, started_at, now)
        if failure.status is None:
            self.unanswered.failed(outage, owner, now)
        else:
            self._reached(outage)
            self.unanswered.answered(started_at)
            if isinstance(owner, Origin):
                owner.has_answered = True

    def site_answered(self, origin: Origin, started_at: float) -> None:
        origin.has_answered, self.last_to_answer = True, origin
        if self.unanswered.silent:
            self.unanswered.answered(started_at)

    def note_login(self, origin: Origin, had_login: bool) -> None:
        origin.had_login = had_login

    def retry_now(self, owner: Origin | Host, outage: Outage) -> None:
        outage.retry_now()
        self.changed(owner)

    def end_outage(self, owner: Origin | Host) -> None:
        if owner.outage:
            self._reached(owner.outage)
            owner.outage = None

    def _reached(self, outage: Outage) -> None:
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
        """Requests that wait for an ordinary turn must learn that their site is suspended."""
        for state in host.waiting:
            if state.waits_for_turn:
                self._wake(state)

    def changed(self, owner: Origin | Host) -> None:
        self._wake(owner)
        if isinstance(owner, Host):
            owner.update_state()
            self._wake(unpaced_queues_of(owner))
            if owner.waiting.first:
                self._wake(owner.waiting.first)
