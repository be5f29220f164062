"""What both clients do, as coroutines that either runtime can run."""

import logging
import math
from collections.abc import Awaitable, Mapping
from dataclasses import replace
from enum import Enum, auto
from functools import partial
from typing import Any
from weakref import WeakKeyDictionary, WeakSet

from ..core.denials import pause_advice
from ..core.host import Host
from ..core.interfaces import Budget, Limits
from ..core.lookup import Lookup, ending_lookup
from ..core.pacing.answers import SEND, NotNow, Wait
from ..core.patience import for_a_lone_request, for_a_verdict
from ..core.replies import Replies, Sent
from ..core.request import RequestState, give_up
from ..core.rules.headers import by_name
from ..core.rules.outages import Outage
from ..core.rules.rules import Denial, Rules
from ..core.sharing import NOTICE_SECONDS, Sharing
from ..core.sites import Sites
from ..core.waiting import Waiter, wait_until_allowed
from ..features.budgets.schedule import closure
from ..features.budgets.visit_times import VisitTimes
from ..features.purposes.policy import PurposePolicy
from ..robotstxt.text import printable
from ..settings import Config
from ..stores import Stores
from ..urls import Site, address_of, require_site
from .blocks import enter_block
from .decisions import CertificateRefused, Decision, RobotsRefused, explain
from .download import Answer, Downloader, OwnFault, Timeout, Transport, login_in
from .fetcher import Fetcher, route_of
from .runtime import Runtime

logger = logging.getLogger(__name__)

WORTH_A_WARNING_SECONDS = 10.0
MOST_ROUTES_TRIED = 4


class OwnLimit(Enum):
    ROOM = auto()


class Core:
    def __init__(
        self,
        config: Config,
        stores: Stores,
        runtime: Runtime,
        downloader: Downloader,
        budget: Budget,
    ) -> None:
        self.config, self.runtime, self.downloader = config, runtime, downloader
        calls = {store: runtime.calls_to(store) for store in stores.all}
        policy = PurposePolicy(config.purposes) if config.purposes else None
        limits = Limits(closure, budget) if config.sites else None
        self.sites = Sites(replace(config, is_script=True), runtime.sleepers.wake, policy, limits)
        self.sharing = Sharing(self.sites, calls[stores.files], calls[stores.pace], runtime)
        self.replies = Replies(self.sharing)
        self.is_closed = False
        # The thread or task that is inside each `turn` block.
        self.turns: dict[RequestState, object] = {}
        self.exchanges: dict[object, Any] = {}  # The exchange that each thread or task is in.
        self._warned_of: WeakKeyDictionary[Host, object] = WeakKeyDictionary()
        # The hosts whose state `_watch` has kept up to date, and when it last did so.
        self._watched: WeakSet[Host] = WeakSet()
        self._watched_at = -math.inf
        self._applied_terms = config.sites.table if config.sites else None
        self._fetcher = Fetcher(self.sites, runtime, downloader, self.take_turn, self.end)
        self._visit_times = VisitTimes()

    @property
    def is_in_use(self) -> bool:
        return bool(self.exchanges or self.turns or self.runtime.sleepers.by_subject)

    def new_state(self, site: Site, agent: str, url: str) -> RequestState:
        if not isinstance(agent, str) or "\r" in agent or "\n" in agent or "\0" in agent:
            raise ValueError(f"not a valid User-Agent: {agent!r}")
        self.downloader.first_site = self.downloader.first_site or site
        if (terms := self.config.sites) and terms.path:
            self.runtime.keep_running(self._watch)
            if terms.is_unwatched(now := self.runtime.now()):
                terms.reload_if_edited(now)
            self._apply_edits()
        return RequestState(self.sites.origin(site), agent, url)

    def end(self, state: RequestState) -> None:
        """End a request. Ending the same one again does no harm."""
        self.turns.pop(state, None)
        if state.origin.visit_time and state.in_flight:
            self._visit_times.warn_if_broken(state.origin)
        self.sharing.end(state)
        if self.runtime.sleepers.by_subject:
            self.runtime.sleepers.wake_first(room_at(state.origin.host))

    async def rules(self, url: str, agent: str) -> Rules | Outage | None:
        """A site's rules or its outage, or None if its terms allow no request for them."""
        state = self.new_state(site := require_site(url), agent, site.robots_url)
        state = replace(state, is_patient=False)
        waiter = _InClient(self, _Direct(self, url))
        try:
            await wait_until_allowed(self.sharing, state, waiter, needs_turn=False)
            return state.origin.outage or state.rules
        finally:
            self.end(state)

    async def check(self, url: str, agent: str) -> Decision:
        site = require_site(url)
        rules = None if self.config.ignores(site) else await self.rules(url, agent)
        decision = self.with_wait(explain(url, agent, rules, self.config), site)
        budget, host = self.sites.limits and self.sites.limits.budget, self.sites.host_of(site)
        if decision and rules and budget and host:
            spent = budget.denial(site, self.config.terms_of(site), host.forgotten_at)
            return decision._replace(allowed=False, **spent._asdict()) if spent else decision
        return decision

    def leave_budgets_alone(self) -> None:
        """Call this before any request, if none of them is a page."""
        self.sites.limits = self.sites.limits and self.sites.limits._replace(budget=None)

    def with_wait(self, decision: Decision, site: Site) -> Decision:
        """Say so if an allowed URL must wait for its site's hours or for a pause."""
        if not (decision and (origin := self.sites.origins.get(site))):
            return decision
        closed = origin.closure
        note = f"But {closed.detail}" if closed else self.note_on_pause(site, decision.url)
        return decision._replace(detail=f"{decision.detail}. {note}") if note else decision

    def note_on_pause(self, site: Site, url: str) -> str | None:
        origin, now = self.sites.origins.get(site), self.runtime.now()
        if origin is None or now >= (pause := RequestState(origin, "", url).pause).until:
            return None
        advice = pause_advice(origin.host, pause)
        return f"The site is paused for {pause.until - now:.0f} more seconds: {advice}"

    async def enter_turn(self, url: str, agent: str) -> tuple[RequestState | None, Decision]:
        """Take a turn for a client's `turn`. The caller must end the request."""
        if self.config.ignores(site := require_site(url)):
            if not (decision := await self.check(url, agent)):
                raise RobotsRefused(decision)
            return None, decision
        state = self.new_state(site, agent, url)
        self._watched.discard(state.origin.host)  # A block starts from the store's latest state.
        await self.take_turn(state, _Direct(self, url))
        self.turns[state] = self.runtime.caller()
        enter_block(state)
        return state, self._explain(state)

    async def take_turn(
        self, state: RequestState, transport: Transport, most_in_flight: float = math.inf
    ) -> None:
        """Unless this raises, as with RobotsRefused, the caller must end the request."""
        self.runtime.keep_running(self._watch)
        host = state.origin.host
        if (now := self.runtime.now()) > self._watched_at + 2 * NOTICE_SECONDS:
            self._watched_at, self._watched = now, WeakSet()
        if host not in self._watched:  # Another process may have paused it while nobody watched.
            await self.sharing.read(state.origin)
            self._watched.add(host)
        is_nested = host.gate.turn and self.turns.get(host.gate.turn) == self.runtime.caller()
        if is_nested and not state.is_exempt:
            raise RuntimeError(f"this thread or task already has the turn for {host.name}")
        if state.decide(now := self.runtime.now()) is SEND and host.gate.in_flight < most_in_flight:
            state.started(now, transport.proxy)
        else:
            await self._wait_and_start(state, transport, most_in_flight)

    async def _wait_and_start(
        self, state: RequestState, transport: Transport, most_in_flight: float
    ) -> None:
        waiter = _InClient(self, transport, most_in_flight)
        try:
            while answer := await wait_until_allowed(self.sharing, state, waiter, needs_turn=True):
                if isinstance(answer, Denial):
                    raise self._refusal(state, answer)
                if not answer.is_suspension and state.is_exempt:
                    detail = "no turn, since a `turn` block holds its host"
                    raise self._refusal(state, Denial("delay_too_long", detail))
                give_up([state])
        except BaseException:
            self.end(state)
            raise
        state.started(self.runtime.now(), transport.proxy)
        if waiter.has_waited and state.origin.host.gate.in_flight < most_in_flight:
            self.runtime.sleepers.wake_first(room_at(state.origin.host))

    def answered_in_turn(self, url: str, status: int, headers: Mapping[str, str]) -> bool:
        site, caller = require_site(str(url)), self.runtime.caller()
        if self.config.ignores(site):
            return False
        if not (states := [one for one in self.turns if one.origin.site == site]):
            raise RuntimeError(f"call answered() within a turn for {site.origin}")
        state = max(states, key=lambda one: (self.turns[one] == caller, one.url == str(url)))
        state.received(stated_size(status, headers))
        failed = self.replies.answered(state, status, by_name(headers.items()), Sent)
        return failed is not None and failed.failure.had_no_effect

    async def look_up(
        self, state: RequestState, transport: Transport, faults: list[OwnFault]
    ) -> None:
        """A fault of the caller's own is added to `faults`, and is not held against the site."""

        async def run() -> None:
            with ending_lookup(self.sites, state.origin, self.runtime):
                if state.origin.needs_address:
                    await self.sharing.place(state.origin, transport.proxy, self._address_of)
                fetch = partial(self._fetcher.fetch, state, transport)
                try:
                    await Lookup(self.sharing, state, fetch).run()
                except OwnFault as fault:
                    faults.extend([] if fault.is_passing else [fault])

        self.sites.lookup_began(state.origin, self.runtime.now())
        await self.runtime.see_through(run)

    def _address_of(self, name: str) -> Awaitable[str | None]:
        return self.runtime.blocking(partial(address_of, name))

    def warn_of_wait(self, state: RequestState, wait: Wait) -> None:
        """Say once why a program stands still."""
        host, now = state.origin.host, self.runtime.now()
        outage = state.origin.outage or host.outage
        seconds = wait.until - (outage.began_at if outage else now)
        cause = state.pause.until if now < state.pause.until else outage or wait.kind
        if WORTH_A_WARNING_SECONDS < seconds < math.inf and self._warned_of.get(host) != cause:
            self._warned_of[host] = cause
            name, left = printable(host.name), wait.until - now
            logger.warning("Requests to %s wait for %.0f s: %s.", name, left, wait.kind.value)

    def _explain(self, state: RequestState) -> Decision:
        return explain(state.url, state.agent, state.origin.outage or state.rules, self.config)

    def _refusal(self, state: RequestState, denial: Denial) -> RobotsRefused:
        outage = state.origin.outage
        is_for_certificate = outage and outage.last and outage.last.is_bad_certificate
        kind = CertificateRefused if is_for_certificate else RobotsRefused
        return kind(self._explain(state)._replace(allowed=False, **denial._asdict()))

    async def _watch(self) -> None:
        """Keeps up with other processes, and with edits of the terms."""
        sites, runtime = self.config.sites, self.runtime
        while True:
            await runtime.sleep(NOTICE_SECONDS)
            if self.is_closed:
                return
            await self.sharing.catch_up()
            self._watched_at = runtime.now()
            if sites and sites.path:
                await runtime.blocking(partial(sites.reload_if_edited, runtime.now()))
                self._apply_edits()

    def _apply_edits(self) -> None:
        """A thread may have loaded an edit for a task that has since ended with its loop."""
        if (terms := self.config.sites) and terms.table is not self._applied_terms:
            self._applied_terms = terms.table
            self.sites.terms_changed(self.runtime.now())


def stated_size(status: int, headers: Mapping[str, str]) -> int:
    if status in (204, 304):  # Such an answer has no body, whatever length it states.
        return 0
    length = by_name(headers.items()).get("content-length", "").strip()
    return int(length) if length.isdecimal() and len(length) < 20 else 0


def room_at(host: Host) -> tuple[Host, str]:
    return host, "room"


class _Direct:
    """The transport of a URL that the client is only asked about."""

    proxy: str | None = None
    trust = None

    def __init__(self, core: Core, url: str) -> None:
        self._core, self.site = core, require_site(url)
        self.headers: Mapping[str, str] = login_in(url)

    async def get(self, url: str, headers: dict[str, str], timeout: Timeout) -> Answer:
        get = partial(self._core.downloader.get, url, headers, timeout)
        return await self._core.runtime.blocking(get)


class _InClient(Waiter):
    def __init__(self, core: Core, transport: Transport, most_in_flight: float = math.inf) -> None:
        self.has_waited, self._began_at = False, core.runtime.now()
        self._core, self._transport, self._most_in_flight = core, transport, most_in_flight
        self._faults: list[OwnFault] = []

    async def sleep(self, state: RequestState, wait: Wait) -> None:
        if outage := self._outage_to_retry(state, wait):
            outage.retry_now()
            return  # Any sleep would let another caller make this retry.
        host, runtime = state.origin.host, self._core.runtime
        has_room = host.gate.in_flight < self._most_in_flight
        if has_room and self.has_waited:
            # This request may have been woken for room that it cannot use, so wake the next.
            runtime.sleepers.wake_first(room_at(host))
        self.has_waited |= wait.kind is OwnLimit.ROOM
        await runtime.wait(wait)

    async def look_up(self, state: RequestState) -> None:
        if self._faults:
            raise self._faults[0].error
        await self._core.look_up(state, self._transport, self._faults)

    def gives_up_at(self, state: RequestState, wait: Wait, now: float) -> float:
        if self._outage_to_retry(state, wait):
            return math.inf
        if state.is_exempt and not wait.is_suspension:
            latest = self._end_of_wait_for_turn(state, now)
        elif state.is_patient:
            latest = for_a_lone_request(self._core.replies, state, wait, now)
        else:
            return for_a_verdict(state, wait, now)
        if latest > now:
            self._core.warn_of_wait(state, wait)
        return latest

    def own_wait(self, state: RequestState) -> Wait | None:
        host = state.origin.host
        is_full = host.gate.in_flight >= self._most_in_flight
        return Wait(OwnLimit.ROOM, room_at(host)) if is_full else None

    def _end_of_wait_for_turn(self, fetch: RequestState, now: float) -> float:
        """A `turn` block may be waiting for this very file, which another caller has asked for."""
        host, seconds = fetch.origin.host, self._core.config.fetch_timeout
        began = [one.started_at for one in self._core.turns if one.origin.host is host]
        return max(min(began, default=now), self._began_at) + seconds

    def _outage_to_retry(self, state: RequestState, wait: Wait) -> Outage | None:
        """An outage that this request may get past, through another proxy or `verify`."""
        outage = state.origin.outage if wait.kind is NotNow.OUTAGE else None
        if not (outage and outage.last and outage.last.route):
            return None
        # Attempts in quick succession must not use up the patience with a file that may be skipped.
        has_tried_enough = state.origin.may_do_without_file or outage.attempts > MOST_ROUTES_TRIED
        if has_tried_enough and not outage.last.is_bad_certificate:
            return None
        is_being_retried = state.origin.lookup_began_at is not None or outage.due_at == -math.inf
        would_fail_alike = outage.last.route == route_of(self._transport, outage.last)
        return None if is_being_retried or would_fail_alike else outage
