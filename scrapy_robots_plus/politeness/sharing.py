"""Keeps the engine in step with other processes, through a store.

The engine always decides first, and a store can only add to a wait. So losing the store leaves this
process as polite as it would be alone. A crawl and the client each supply the `Clock` and the
`StoreCalls`.
"""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, Protocol, TypeVar
from uuid import uuid4

from . import leases
from .engine import Politeness
from .fetching import FetchedFile, pause_asked
from .leases import Document, TimeLeft
from .state import Host, Visit

PAUSE_CHECK_SECONDS = 0.25  # in a crawl, rather than once per request

T = TypeVar("T")


class Store(Protocol):
    """Every method may block, is safe to call from any thread, and raises only StoreError."""

    name: str  # for logs
    shared: bool  # whether other processes, or later ones, see it
    threads: int  # how many calls are worth making at once

    def open(self) -> None:
        """Connect, or connect again, and check the format version."""

    def load(self, origin: str) -> FetchedFile | None: ...

    def save(self, origin: str, file: FetchedFile, seconds_kept: float) -> None: ...

    def update(self, key: str, change: Callable[[Document, float], T]) -> T:
        """Let `change` edit a document, atomically and given the store's time.

        A document that is missing, or past its "expires_at", comes as an empty one. `change` may
        be called more than once.
        """

    def close(self) -> None: ...


class StoreCalls(Protocol):
    """Calls about one subject are made in order. While the store is down they give None."""

    shared: bool

    async def ask(self, subject: str, call: Callable[[Store], T]) -> T | None: ...

    def tell(self, subject: str, call: Callable[[Store], object]) -> None: ...


class Clock(Protocol):
    def now(self) -> float:
        """The engine's time, which never goes back."""

    def date(self) -> float:
        """Seconds since the epoch."""

    def call_later(self, seconds: float, call: Callable[[], None]) -> Any:
        """Returns something with `cancel`."""

    async def sleep(self, seconds: float) -> None: ...


class Lease:
    """One claim on a shared turn, renewed for as long as it is held."""

    def __init__(self, store: StoreCalls, clock: Clock, kind: str, subject: str) -> None:
        self._store, self._clock = store, clock
        self._subject, self._key, self._token = subject, f"{kind}:{subject}", uuid4().hex
        self._renewal: Any = None

    async def take(self, delay: float, max_delay: float) -> TimeLeft | None:
        take = self._change(leases.take, delay=delay, max_delay=max_delay)
        if (taken := await self._store.ask(self._subject, take)) is None:
            self._renewal = self._clock.call_later(leases.RENEWAL, partial(self._renew, delay))
        return taken

    def release(self, delay: float) -> None:
        if renewal := self._renewal:
            self._renewal = None
            renewal.cancel()
            self._store.tell(self._subject, self._change(leases.release, delay=delay))

    def _renew(self, delay: float) -> None:
        if self._renewal:
            self._renewal = self._clock.call_later(leases.RENEWAL, partial(self._renew, delay))
            self._store.tell(self._subject, self._change(leases.renew, delay=delay))

    def _change(self, change: Callable[..., T], **details: float) -> Callable[[Store], T]:
        return lambda store: store.update(self._key, partial(change, token=self._token, **details))


class Sharing:
    """The engine's events that other processes must hear of."""

    def __init__(self, politeness: Politeness, store: StoreCalls, clock: Clock) -> None:
        self.politeness, self.store, self.clock = politeness, store, clock
        self._shares_pace = store.shared and politeness.config.obey_crawl_delay
        self.has_read_pauses = False
        self._leases: dict[Visit, Lease] = {}

    async def admit(self, visit: Visit) -> bool:
        """For a request that was told to send. False if another process has the turn."""
        self.politeness.admitted(visit)
        if not (visit.delay and self.store.shared):
            return True
        if visit not in self._leases:
            self._leases[visit] = Lease(self.store, self.clock, "turn", visit.origin.host.name)
        if taken := await self._leases[visit].take(visit.delay, self.politeness.config.max_delay):
            self.politeness.turn_was_taken(visit, *taken, self.clock.now())
        return not taken

    def end(self, visit: Visit) -> None:
        now = self.clock.now()
        self.politeness.ended(visit, now)
        if lease := self._leases.pop(visit, None):
            # Others read pauses only now and then, so the turn itself must outlast one.
            host = visit.origin.host
            lease.release(
                max(0 if visit.started_at is None else visit.delay, host.paused_until - now)
            )

    def answered(self, visit: Visit, status: int, headers: Mapping[str, str]) -> bool:
        """Pause the host if its answer asks for that, and say so."""
        seconds = pause_asked(status, headers, self.clock.date())
        if not (seconds and self.politeness.config.obey_crawl_delay):
            return False
        host = visit.origin.host
        self.politeness.pause(host, seconds, seconds, self.clock.now())
        self._tell(host, "pauses", partial(leases.add_pause, host=host.name, seconds=seconds))
        return True

    def space(self, host: Host, delay: float) -> None:
        self.politeness.space(host, delay, self.clock.now())
        self._tell(host, f"turn:{host.name}", partial(leases.release, token="", delay=delay))

    async def follow_pauses(self) -> None:
        while self._shares_pace:
            await self.clock.sleep(PAUSE_CHECK_SECONDS)
            await self.read_pauses()

    async def read_pauses(self) -> None:
        if not self._shares_pace:
            return
        pauses = await self.store.ask("", lambda store: store.update("pauses", leases.pauses))
        self.has_read_pauses = True
        for name, pause in (pauses or {}).items():
            self.politeness.pause(self.politeness.sites.host(name), *pause, self.clock.now())

    def _tell(self, host: Host, key: str, change: Callable[[Document, float], None]) -> None:
        if self.store.shared:  # in order with the host's turn, so its next holder misses nothing
            self.store.tell(host.name, lambda store: store.update(key, change))
