"""Keeps the core in step with other processes, through a store.

This process always decides first, and a store can only add to a wait. So a process that is alone
goes on without the store, and one that has seen others there holds its paced sites. A crawl and
the client each supply the `Clock` and the `StoreCalls`.
"""

import logging
import math
from collections.abc import Awaitable, Callable
from dataclasses import replace
from functools import partial
from operator import methodcaller
from typing import Any, NamedTuple
from uuid import uuid4

from ..robotstxt.text import printable
from ..urls import Site, has_proxy_in_environment, is_loopback, site_of, without_www
from .denials import pause_advice
from .health.pace import Backoff
from .host import Host
from .interfaces import Clock, Document, Store, StoreCalls, T
from .lease import Lease
from .origin import Origin
from .pacing import host_documents, leases
from .pacing.answers import MAY_GO
from .pacing.host_documents import Snapshot
from .pacing.leases import TimeLeft
from .pacing.pauses import WHOLE_HOST, Pause, bare_path_of, covers
from .request import RequestState
from .rules.failures import Cause, FetchFailure
from .sites import Sites

logger = logging.getLogger(__name__)

NOTICE_SECONDS = 1 / 3
OTHERS_SECONDS = 600.0  # Once seen, other workers are taken to be there for this long.
_SAME_TIME_SECONDS = 0.05  # A time that we stored comes back slightly later, and is then no news.


class _Reading(NamedTuple):
    """A call for a host's document, and what this process knew of the host when it made it."""

    answer: Awaitable[Snapshot | None]
    is_main: bool  # False for another port of loopback, whose document can only lengthen a wait.
    backoff_changes: int
    forgotten_at: float


class Sharing:
    """The core's events that other processes must hear of."""

    def __init__(self, sites: Sites, files: StoreCalls, pace: StoreCalls, clock: Clock) -> None:
        self.sites, self.files, self._pace, self.clock = sites, files, pace, clock
        self.began_on = clock.date()
        # If so, only one worker fetches each file.
        self.shares_files = files is pace and files.store.shared
        # A job's or a fleet's store that holds only budgets. A `forget` may be made there too.
        self.store_of_budgets: StoreCalls | None = None
        self._cursors: dict[StoreCalls, str | None] = {}  # Each store's latest notice.
        self._shares_pace = sites.config.obey_crawl_delay
        self._leases: dict[RequestState, Lease] = {}
        self.id, self._others_until = uuid4().hex[:12], -math.inf
        self._store_id: str | None = None
        self.on_forgotten: list[Callable[[Host], None]] = []
        self.on_widened: list[Callable[[Site, str, float], None]] = []

    async def admit(self, state: RequestState) -> bool:
        """Let go a request that was told to send, unless another process's news makes it wait."""
        host = state.origin.host
        if not state.admit(self.clock.now()):
            return False
        if not (host.gate.turn is state and (self._shares_pace or state.delay)):
            if host.health:
                host.health.pace.count_unshared_start()
            return True
        delay = state.delay
        if delay and not await self._take_turn(state):
            host.gate.send_back(state)
            return False
        counts_start = self._shares_pace and not (_has_own_pace(host) or state.skips_health)
        change = host_documents.start if counts_start else host_documents.read
        await self._take_in(host, self._begin_reading(state.origin, change), counts_start)
        if state.decide(self.clock.now()) in MAY_GO and self.has_turn_for(state, delay):
            return True
        self._release(state, 0)
        host.gate.send_back(state)
        return False

    def has_turn_for(self, state: RequestState, earlier_delay: float) -> bool:
        """Whether the request's turn, taken under `earlier_delay` or not needed then, still holds.

        The site's delay may have grown since, or the process may have stalled past its lease.
        """
        lease = self._leases.get(state)
        return state.delay <= earlier_delay and not (lease and lease.may_have_lapsed)

    async def _take_turn(self, state: RequestState) -> bool:
        origin, host = state.origin, state.origin.host
        if (lease := self._leases.get(state)) is None:
            key = _key(self._pace, "turn", host, origin.site)
            lease = self._leases[state] = Lease(self._pace, self.clock, self.id, key, host.name)
        taken = await self._wait_after_loss(state) or await lease.take(
            state.delay, origin.longest_delay, is_agreed=state.terms.delay is not None
        )
        now = self.clock.now()
        if taken:
            lease.release(0)
            if taken.length and host.gate.free_at == -math.inf:
                self._log_wait(host, taken)
            host.space(taken.length, now, taken.seconds)
        if lease.has_met_others:
            self._others_until = max(self._others_until, now + OTHERS_SECONDS + state.delay)
        if not (taken or lease.reached_store) and now < self._others_until:
            self._others_until = now + OTHERS_SECONDS
            self._release(state, 0)
            self.sites.network.store_lost(now)
            return False
        self.sites.network.store_is_back()
        return not taken

    def _release(self, state: RequestState, delay: float) -> None:
        if lease := self._leases.pop(state, None):
            lease.release(delay)

    async def _wait_after_loss(self, state: RequestState) -> TimeLeft | None:
        """Wait out a full delay if the store came back empty, and so forgot each last visit."""
        if not self.shares_files:
            return None
        change = partial(leases.age_of_store, known=self._store_id, new=self.id)
        found = await self._pace.ask(state.origin.host.name, _update("store", change))
        if found is None:
            return None
        self._store_id, age = found
        return TimeLeft(state.delay - age, state.delay) if age < state.delay else None

    async def place(
        self, origin: Origin, proxy: str | None, resolve: Callable[[str], Awaitable[str | None]]
    ) -> None:
        """Have an origin that `needs_address` share the pace of all others at its address.

        Behind a proxy a name may mean another server, so it is not looked up.
        """
        if proxy or has_proxy_in_environment(origin.site):
            return
        name, resolved = without_www(origin.site.host), await resolve(origin.site.host)
        agree = partial(host_documents.agree_on_address, resolved=resolved)
        if address := await self._pace.ask(name, _update(f"address:{name}", agree)) or resolved:
            self.sites.place_at(origin, address)

    def end(self, state: RequestState) -> None:
        delay = state.delay if state.in_flight else 0
        state.ended(self.clock.now())
        if self._leases:
            self._release(state, delay)

    def space(self, origin: Origin, delay: float) -> None:
        (host := origin.host).space(delay, self.clock.now())
        release = partial(leases.release, token="", delay=delay)
        if self._shares_pace:
            key = _key(self._pace, "turn", host, origin.site)
            self._pace.tell(host.name, _update(key, release))

    def pause_if_named(self, failure: FetchFailure) -> None:
        """Pause a whole host, if it named a time in answer to a request for a file of rules."""
        seconds, cause = failure.retry_after, failure.named_by
        site = site_of(cause.url) if cause else None
        if seconds and site:
            host = self.sites.origin(site).host
            host.note_failing_site(site)
            now = self.clock.now()
            self._pause(host, Pause(WHOLE_HOST, now + seconds, seconds, cause, refused_at=now))

    def pause_for_page(
        self, state: RequestState, seconds: float, cause: Cause | None, is_forecast: bool = False
    ) -> dict[str, float]:
        """Pause what a page's answer binds, and return the seconds for each of those paths."""
        host, path = state.origin.host, bare_path_of(state.url)
        pauses, now = host.gate.pauses, self.clock.now()
        host.note_failing_site(state.origin.site)
        had_its_own = any(covers(one.paths, path) for one in pauses.of_paths)
        for paths, length in (reach := pauses.reach_of(path, seconds)).items():
            pause = Pause(paths, now + length, length, cause, refused_at=state.started_at)
            self._pause(host, pause, is_forecast)
        if not had_its_own:
            served_at, served_url = host.last_served
            pauses.consider_widening(path, served_url, served_at)
        return reach

    def widen_pause(self, host: Host) -> None:
        """Pause a folder if that is due, once the answers that could refute it are in."""
        if host.gate.in_flight <= 1 and (pause := host.gate.pauses.take_widened()):
            seconds = pause.until - self.clock.now()
            self._pause(host, replace(pause, length=seconds))
            for callback in self.on_widened:
                callback(host.site, pause.paths, seconds)

    def _pause(self, host: Host, pause: Pause, is_forecast: bool = False) -> None:
        if self._shares_pace:
            host.pause(pause, self.clock.now())
        if not is_forecast:
            details: Any = {"seconds": pause.length, "cause": pause.cause, "paths": pause.paths}
            self._announce(host, partial(host_documents.pause, **details))

    def put_off_fetch(self, origin: Origin, seconds: float) -> None:
        change = partial(host_documents.put_off_fetch, origin=origin.site.origin, seconds=seconds)
        origin.host.note_failing_site(origin.site)
        self._announce(origin.host, change)

    def health_changed(self, host: Host, cause: Cause | None = None) -> None:
        """Follow an event of the host's health, and share a pace that the site has asked for."""
        for event, starts in host.health.pace.take_changes() if host.health else ():
            if not _has_own_pace(host):
                change = partial(host_documents.change, event=event, starts=starts, cause=cause)
                self._announce(host, change)
        host.health_changed(self.clock.now())

    async def note_failure(self, host: Host, is_new_job: bool) -> float:
        """For how long runs have been ending with this host failing."""
        if not self._shares_pace:  # Nothing would clear the note when the host came back.
            return 0
        key = _key(self._pace, "host", host, host.site)
        failed = partial(host_documents.failed, is_new_job=is_new_job)
        return await self._pace.ask(host.name, _update(key, failed)) or 0

    def forget_failure(self, host: Host) -> None:
        host.note_earlier_runs(was_failing=False)
        self._announce(host, host_documents.served)

    async def read(self, origin: Origin) -> Snapshot | None:
        """Take in what other processes have learned about an origin's host."""
        host, is_by_domain = origin.host, self.sites.config.pace_by == "domain"
        is_subdomain = is_by_domain and host.name != without_www(origin.site.host)
        read = host_documents.read_for_subdomain if is_subdomain else host_documents.read
        if store := self.store_of_budgets:
            key = _key(store, "host", host, origin.site)
            if known := await store.ask(host.name, _update(key, read)):
                self._forget_if_due(host, known.forgotten_at)
        return await self._take_in(host, self._begin_reading(origin, read))

    def _begin_reading(
        self, origin: Origin, change: Callable[[Document, float], Snapshot]
    ) -> _Reading:
        key = _key(self._pace, "host", host := origin.host, origin.site)
        return _Reading(
            self._pace.ask(host.name, _update(key, change)),
            is_main=key == _key(self._pace, "host", host, host.site),
            backoff_changes=_changes_of(host),
            forgotten_at=host.forgotten_at,
        )

    async def _take_in(
        self, host: Host, reading: _Reading, is_for_a_start: bool = False
    ) -> Snapshot | None:
        if (known := await reading.answer) is None:
            return None
        was_forgotten_since = host.forgotten_at > max(reading.forgotten_at, known.forgotten_at)
        if was_forgotten_since:
            return None
        is_up_to_date = reading.backoff_changes == _changes_of(host)
        if reading.is_main:
            host.note_earlier_runs(known.has_failed)
        self._forget_if_due(host, known.forgotten_at)
        if not self._shares_pace:
            return None
        if known.pause:
            self._take_in_pause(host, WHOLE_HOST, known.pause, known.pause_cause)
        for paths, (left, cause) in known.path_pauses.items():
            self._take_in_pause(host, paths, left, cause)
        if known.backoff and self.sites.config.backoff and is_up_to_date:
            stored, ours = known.backoff.shifted(now := self.clock.now()), host.backoff
            waits_longer = not ours or stored.next_start > ours.next_start + _SAME_TIME_SECONDS
            is_news = is_for_a_start or not _only_repeats_own_start(stored, host)
            # Only a refusal that is newer than ours replaces our own guess.
            if ours and _has_own_pace(host):
                is_news = stored.refused_at > ours.refused_at + _SAME_TIME_SECONDS
            if is_news and (reading.is_main or waits_longer):
                host.ensure_health().adopt(stored, now)
                host.health_changed(now)
        return known

    def _forget_if_due(self, host: Host, forgotten_at: float) -> None:
        if forgotten_at > host.forgotten_at:
            self.sites.forget(host, forgotten_at)
            for callback in self.on_forgotten:
                callback(host)

    def _take_in_pause(self, host: Host, paths: str, left: TimeLeft, cause: Cause | None) -> None:
        now, pauses = self.clock.now(), host.gate.pauses
        ours = pauses.of_host if paths == WHOLE_HOST else pauses.binding(paths)
        if now + left.seconds > ours.until + _SAME_TIME_SECONDS:
            is_news = not ours.length or ours.paths != paths
            host.pause(Pause(paths, now + left.seconds, left.length, cause, refused_at=now), now)
            if is_news:
                self._log_wait(host, left, f". {pause_advice(host, pauses.binding(paths))}.")

    async def follow(self) -> None:
        """Keep up with other processes, without a call for each request or each host."""
        while True:
            await self.clock.sleep(NOTICE_SECONDS)
            await self.catch_up()

    async def catch_up(self) -> None:
        if self.store_of_budgets:
            for origin in await self._noticed_in(self.store_of_budgets) or ():
                await self.read(origin)
        if (origins := await self._noticed_in(self._pace)) is None:
            return
        self.sites.network.store_is_back()
        # Start all reads at once. One after another on a busy event loop, a pause would come late.
        readings = {one: self._begin_reading(one, host_documents.read) for one in origins}
        for origin, reading in readings.items():
            await self._take_in(origin.host, reading)

    async def _noticed_in(self, store: StoreCalls) -> list[Origin] | None:
        """The origins whose host's document has changed, or None if the store is away."""
        if not (notices := await store.ask("", methodcaller("notices", self._cursors.get(store)))):
            return None
        self._cursors[store], names = notices
        sites = self.sites
        if store.store.tells_ports_apart and any(map(is_loopback, names)):
            return [one for one in sites.origins.values() if one.host.name in names]
        return [sites.origin(host.site) for name in names if (host := sites.hosts.get(name))]

    def _announce(self, host: Host, change: Callable[[Document, float], None]) -> None:
        def change_and_mark(document: Document, now: float) -> None:
            change(document, now)
            if self.sites.config.pace_by == "domain":
                host_documents.mark_as_domain(document, now)
            else:  # This news is of one host, so no `forget` of a subdomain may clear it.
                document.pop("is_domain", None)

        def announce(key: str, store: Store) -> None:
            store.update(key, change_and_mark)
            store.add_notice(host.name)

        # The change is ordered with the host's turn, so that the next holder sees it.
        if self._shares_pace:
            key = _key(self._pace, "host", host, host.site)
            self._pace.tell(host.name, partial(announce, key))

    def _log_wait(self, host: Host, left: TimeLeft, advice: str = "") -> None:
        logger.info(
            "Requests to %s wait %.1f more seconds, of a delay or pause that another run began. "
            "It is kept in %s%s",
            printable(host.name),
            left.seconds,
            self._pace.store.name,
            advice,
        )


def _key(pace: StoreCalls, kind: str, host: Host, site: Site) -> str:
    if pace.store.tells_ports_apart and is_loopback(host.name):
        return f"{kind}:{host.name} {site.port}"
    return f"{kind}:{host.name}"


def _update(key: str, change: Callable[[Document, float], T]) -> Callable[[Store], T]:
    return lambda store: store.update(key, change)


def _changes_of(host: Host) -> int:
    return host.health.pace.changes_made if host.health else 0


def _has_own_pace(host: Host) -> bool:
    return host.health is not None and not host.health.pace.is_shared


def _only_repeats_own_start(stored: Backoff, host: Host) -> bool:
    """The store has counted the start of a request that was let go, which must not hold it up."""
    is_about_to_send = host.gate.turn is not None and not host.gate.turn.in_flight
    if not (is_about_to_send and host.backoff):
        return False
    return stored.refused_at <= host.backoff.refused_at + _SAME_TIME_SECONDS
