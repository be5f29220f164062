"""What both clients do, as coroutines that either runtime can run."""

import math
from collections.abc import Awaitable, Callable, Mapping
from enum import Enum, auto
from functools import partial
from typing import Any, Protocol

from ..politeness.answers import Wait
from ..politeness.backoff.tries import Role
from ..politeness.denials import pause_advice
from ..politeness.engine import Politeness
from ..politeness.failures import FetchFailure
from ..politeness.fetching import Attempt, Outcome
from ..politeness.headers import by_name
from ..politeness.lookup import Lookup, ending_lookup
from ..politeness.outages import Outage
from ..politeness.patience import for_a_lone_request, for_a_verdict
from ..politeness.pauses import LONGEST_FOR_HOST, path_of
from ..politeness.protocols import Clock, Store, StoreCalls, T
from ..politeness.replies import NOTABLE_HEADERS, NOTABLE_STATUSES, Judged, Replies, Sent
from ..politeness.rules import Denial, Rules
from ..politeness.sharing import NOTICE_SECONDS, Sharing
from ..politeness.state import FetchVisit, Host, Visit
from ..politeness.waiting import Sleepers, Waiter, wait_until_allowed
from ..settings import Config
from ..stores import Stores
from ..urls import Site, is_dns_name, require_site, resolves
from .decisions import Decision, RobotsRefused, explain
from .download import Downloader

# It makes one attempt at a file of rules, for an agent and within a timeout.
Download = Callable[[Attempt, str, float], Awaitable[Outcome]]
# It says how far a response has been read: None once the program has dropped it.
Progress = Callable[[], int | None]

LONGEST_UNREAD = 30.0  # After this, a response that nobody reads or closes frees its site.


class Runtime(Clock, Protocol):
    """What the core needs of the program that it runs in: threads, or an event loop."""

    sleepers: Sleepers

    def calls_to(self, store: Store) -> StoreCalls: ...

    async def wait(self, wait: Wait) -> None:
        """Return at `wait.until`, or when its subject is woken."""

    async def blocking(self, function: Callable[[], T]) -> T:
        """Call a function that may block, while others use the engine."""

    async def see_through(self, work: Callable[[], Awaitable[None]]) -> None:
        """Do or start work that others wait for too, so that no cancelling cuts it short."""

    def keep_running(self, work: Callable[[], Awaitable[None]]) -> None:
        """Start the background work, unless it is running."""

    def call_soon(self, function: Callable[[], None]) -> None:
        """Use the engine from outside a coroutine of the core's."""

    def caller(self) -> object:
        """The current thread or task."""


class OwnLimit(Enum):
    ROOM = auto()


class Core:
    def __init__(
        self, config: Config, stores: Stores, runtime: Runtime, downloader: Downloader
    ) -> None:
        self.config, self.runtime, self.downloader = config, runtime, downloader
        calls = {store: runtime.calls_to(store) for store in stores.all}
        self.politeness = Politeness(config, runtime.sleepers.wake)
        paces = [calls[store] for store in stores.paces]
        self.sharing = Sharing(self.politeness, calls[stores.files], paces, runtime)
        self.replies = Replies(self.sharing, is_crawl=False)
        self.is_closed = False
        self.turns: dict[Visit, object] = {}  # Each has the thread or task that is inside `turn`.
        self.unread: dict[Visit, Progress] = {}
        self._last_read: dict[Visit, tuple[int | None, float]] = {}
        self._resolved_name: str | None = None

    def visit(self, site: Site, agent: str, url: str, **details: Any) -> Visit:
        if not (isinstance(agent, str) and agent.isprintable()):
            raise ValueError(f"not a valid User-Agent: {agent!r}")
        if self.config.sites and self.config.sites.path:
            self.runtime.keep_running(self._watch)
        return self.politeness.visit(site, agent, url, **details)

    def end(self, visit: Visit) -> None:
        """End a visit. Ending the same one again does no harm."""
        self.turns.pop(visit, None)
        self.unread.pop(visit, None)
        self.sharing.end(visit)
        self.runtime.sleepers.wake_first(room_at(visit.origin.host))

    def end_unread(self) -> None:
        """The client is closing, so the responses that are still open free their sites."""
        for visit in list(self.unread):
            self.end(visit)

    async def rules(self, site: Site, agent: str) -> Rules | Outage | None:
        """A site's rules or its outage, or None if its terms exclude all of it."""
        visit = self.visit(site, agent, site.robots_url, is_patient=False)
        try:
            await wait_until_allowed(self.sharing, visit, _InClient(self), needs_turn=False)
            return visit.origin.outage or visit.rules
        finally:
            self.end(visit)

    async def check(self, url: str, agent: str) -> Decision:
        site = require_site(url)
        rules = None if self.config.ignores(site) else await self.rules(site, agent)
        return self.with_pause(explain(url, agent, rules, self.config), site)

    def with_pause(self, decision: Decision, site: Site) -> Decision:
        host = self.politeness.sites.hosts.get(self.config.pace_name(site))
        pause = host.pause_of(path_of(decision.url)) if host else None
        if not (decision and host and pause and (left := pause.until - self.runtime.now()) > 0):
            return decision
        note = f"The site is paused for {left:.0f} more seconds: {pause_advice(host, pause)}"
        return decision._replace(detail=f"{decision.detail}. {note}")

    async def enter_turn(self, url: str, agent: str) -> tuple[Visit | None, Decision]:
        """Take a turn for a client's `turn`. The caller must end the visit."""
        if self.config.ignores(site := require_site(url)):
            if not (decision := await self.check(url, agent)):
                raise RobotsRefused(decision)
            return None, decision
        visit = self.visit(site, agent, url)
        await self.sharing.read(visit.origin)
        await self.take_turn(visit)
        self.turns[visit] = self.runtime.caller()
        return visit, self._explain(visit)

    async def take_turn(
        self,
        visit: Visit,
        download: Download | None = None,
        most_in_flight: float = math.inf,
        proxy: str | None = None,
    ) -> None:
        """Unless this raises, as with RobotsRefused, the caller must end the visit."""
        self.runtime.keep_running(self._watch)
        politeness, host = self.politeness, visit.origin.host
        if host.turn and self.turns.get(host.turn) == self.runtime.caller():
            raise RuntimeError(f"this thread or task already has the turn for {host.name}")
        waiter = _InClient(self, download, most_in_flight)
        try:
            while answer := await wait_until_allowed(self.sharing, visit, waiter, needs_turn=True):
                if isinstance(answer, Denial):
                    refused = self._explain(visit)._replace(allowed=False, **answer._asdict())
                    raise RobotsRefused(refused)
                politeness.give_up([visit])
        except BaseException:
            self.end(visit)
            raise
        politeness.started(visit, self.runtime.now(), proxy)
        if waiter.has_waited and host.in_flight < most_in_flight:
            self.runtime.sleepers.wake_first(room_at(host))

    def answered(
        self, visit: Visit, sent: Sent, status: int, headers: Mapping[str, str]
    ) -> Judged | None:
        has_notable_header = not NOTABLE_HEADERS.isdisjoint(map(str.lower, headers))
        is_notable = status in NOTABLE_STATUSES or has_notable_header or sent.is_block_page
        if not is_notable and self.replies.served_plainly(visit, status):
            return None
        return self.replies.answered(visit, sent, status, by_name(headers.items()))

    def answered_in_turn(self, url: str, status: int, headers: Mapping[str, str]) -> bool:
        site, caller = require_site(str(url)), self.runtime.caller()
        if self.config.ignores(site):
            return False
        visits = [one for one in self.turns if one.origin.site == site]
        if not visits:
            raise RuntimeError(f"call answered() within a turn for {site.origin}")
        visit = max(visits, key=lambda one: (self.turns[one] == caller, one.url == str(url)))
        judged = self.answered(visit, Sent(), status, headers)
        return judged is not None and (judged.is_refusal or bool(judged.failure.retry_after))

    async def look_up(self, visit: Visit, download: Download | None) -> None:
        async def run() -> None:
            with ending_lookup(self.politeness, visit.origin, self.runtime):
                fetch = partial(self._fetch, visit, download or self._download)
                await Lookup(self.sharing, visit, fetch).run()

        self.politeness.lookup_began(visit.origin, self.runtime.now())
        await self.runtime.see_through(run)

    async def send_control(self, host: Host) -> None:
        control = self.politeness.control_begins(host)
        await self.runtime.see_through(partial(control.page, control))

    def _explain(self, visit: Visit) -> Decision:
        return explain(visit.url, visit.agent, visit.origin.outage or visit.rules, self.config)

    async def _fetch(
        self, visit: Visit, download: Download, new_attempt: Callable[[], Attempt], timeout: float
    ) -> Outcome:
        attempt, site = new_attempt(), visit.origin.site
        own = FetchVisit(visit.origin, visit.agent, attempt.url)
        try:
            if not attempt.is_for_robots_txt:
                await self.take_turn(own, download)
            outcome = await download(attempt, visit.agent, timeout)
        except RobotsRefused as refused:
            return FetchFailure(refused.decision.detail, was_put_off=True)
        finally:
            self.end(own)
        attempt.log_doubts(outcome, self.config.disallow_statuses)
        if isinstance(outcome, FetchFailure) and outcome.unresolved and self._resolved_name:
            works = await self.runtime.blocking(partial(resolves, self._resolved_name))
            return outcome._replace(resolver_works=works)
        if outcome.status and is_dns_name(site.host):
            self._resolved_name = site.host
        return outcome

    async def _download(self, attempt: Attempt, agent: str, timeout: float) -> Outcome:
        return await self.runtime.blocking(partial(self.downloader.fetch, attempt, agent, timeout))

    async def _watch(self) -> None:
        """Keeps up with other processes, with edits of the terms, and with forgotten responses."""
        sites, runtime = self.config.sites, self.runtime
        while True:
            await runtime.sleep(NOTICE_SECONDS)
            if self.is_closed:
                return
            await self.sharing.catch_up()
            self._end_abandoned(now := runtime.now())
            if sites and sites.path:
                is_edited = await runtime.blocking(partial(sites.reload_if_edited, now))
                if is_edited:
                    self.politeness.terms_changed(runtime.now())

    def _end_abandoned(self, now: float) -> None:
        earlier, self._last_read = self._last_read, {}
        for visit, read in list(self.unread.items()):
            amount = read()
            amount_before, read_at = earlier.get(visit, (None, now))
            self._last_read[visit] = amount, read_at if amount == amount_before else now
            if amount is None or now >= self._last_read[visit][1] + LONGEST_UNREAD:
                self.end(visit)


def room_at(host: Host) -> tuple[Host, OwnLimit]:
    return host, OwnLimit.ROOM


class _InClient(Waiter):
    def __init__(
        self, core: Core, download: Download | None = None, most_in_flight: float = math.inf
    ) -> None:
        self.has_waited = False
        self._core, self._download, self._most_in_flight = core, download, most_in_flight

    async def sleep(self, visit: Visit, wait: Wait) -> None:
        host, runtime = visit.origin.host, self._core.runtime
        has_room = host.in_flight < self._most_in_flight
        if has_room and self.has_waited:
            runtime.sleepers.wake_first(
                room_at(host)
            )  # It may have been woken for room that it cannot use.
        self.has_waited |= wait.kind is OwnLimit.ROOM
        await runtime.wait(wait)

    async def look_up(self, visit: Visit) -> None:
        await self._core.look_up(visit, self._download)

    async def send_control(self, visit: Visit) -> None:
        await self._core.send_control(visit.origin.host)

    def gives_up_at(self, visit: Visit, wait: Wait, now: float) -> float:
        if visit.role is Role.CONTROL and visit.pause.until > now + LONGEST_FOR_HOST:
            return now
        if visit.is_patient:
            return for_a_lone_request(self._core.replies, visit, wait, now)
        return for_a_verdict(visit, wait, now)

    def own_wait(self, visit: Visit) -> Wait | None:
        host = visit.origin.host
        is_full = host.in_flight >= self._most_in_flight
        return Wait(OwnLimit.ROOM, room_at(host)) if is_full else None
