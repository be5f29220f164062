"""What each host has had of its budget. A job or a fleet keeps that in its store too."""

import math
import time
from collections.abc import Callable, Mapping
from functools import partial

from ...core.interfaces import Document, Store, StoreCalls, T
from ...core.pacing.answers import NotNow, Wait
from ...core.rules.rules import Denial
from ...robotstxt.text import printable
from ...terms import Terms
from ...urls import Site, without_www

PREFIX = "budget:"
SECONDS_KEPT = 365 * 86400
RETRY_SECONDS = 0.5


class Spending:
    """The `Budget` of a crawl or a client. `fleet` tells the fleets of one store apart.

    While the store is away a job counts on from memory. A fleet's worker waits, since it cannot
    know what the others have spent.
    """

    def __init__(self, store: StoreCalls | None = None, fleet: str = "") -> None:
        self.on_bytes_limited: Callable[[], None] = lambda: None
        # The pages that each host has had in this run, for a budget that an edit has added since.
        self.fetched_before_edit: Mapping[str, int] = {}
        self._store, self._fleet = store, fleet
        # Each host's count, with the date of the latest `forget` that was known when it was read.
        self._spent: dict[str, tuple[Document, float]] = {}
        self._began_on = time.time()

    def denial(self, site: Site, terms: Terms, forgotten_at: float) -> Denial | None:
        spent = self._known(host := without_www(site.host), forgotten_at)
        if not (spent and (rule := _rule_met(spent, terms))):
            return None
        command = f"robots-plus forget {host} {self._store.store.name if self._store else ''}"
        advice = f"For later requests, raise it or run `{printable(command.strip(), 500)}`"
        return Denial("budget", f"{printable(host)} has had its {rule}. {advice}", rule)

    def pages_left(self, site: Site, terms: Terms, forgotten_at: float) -> float:
        pages = self._known(without_www(site.host), forgotten_at).get("pages", 0)
        return math.inf if terms.max_pages is None else max(terms.max_pages - int(pages), 0)

    async def count(self, site: Site, terms: Terms, forgotten_at: float) -> Denial | Wait | None:
        host = without_www(site.host)
        if terms.max_bytes is not None:
            self.on_bytes_limited()
        least_pages = 0 if forgotten_at > self._began_on else self.fetched_before_edit.get(host, 0)
        spend = partial(_spend, terms, self._known(host, forgotten_at), least_pages)
        stored = await self._store.ask(host, self._update(host, spend)) if self._store else None
        if self._fleet and not stored:
            return Wait(NotNow.STORE, self, time.monotonic() + RETRY_SECONDS)
        is_counted, spent = stored or spend({}, time.time())
        self._spent[host] = spent, forgotten_at
        return None if is_counted else self.denial(site, terms, forgotten_at)

    def received(self, site: Site, size: int) -> None:
        def add(spent: Document, now: float) -> None:
            if spent:
                spent["bytes"] += size

        add(self._known(host := without_www(site.host)), 0)
        if self._store:
            self._store.tell(host, self._update(host, add))

    def clear(self) -> None:
        """The fleet's queue has been emptied, so its next crawl starts afresh."""
        if self._store:
            self._store.tell("", partial(_clear, fleet=self._fleet))

    def _known(self, host: str, forgotten_at: float = 0) -> Document:
        """A `forget` voids only what is in memory, since it may have been meant for another job."""
        spent, read_under = self._spent.get(host, ({}, 0))
        return spent if read_under >= forgotten_at else {}

    def _update(self, host: str, change: Callable[[Document, float], T]) -> Callable[[Store], T]:
        key = f"{PREFIX}{host} {self._fleet}".rstrip()
        return lambda store: store.update(key, change)


def reset(store: Store, host: str) -> bool:
    """Have a host's budgets count from 0 again. True if there were any."""
    keys = [key for key in store.documents(PREFIX) if key.partition(" ")[0] == PREFIX + host]
    for key in keys:
        store.update(key, lambda spent, now: spent.update(_nothing(now)))
    return bool(keys)


def _clear(store: Store, fleet: str) -> None:
    for key in store.documents(PREFIX):
        if key.partition(" ")[2] == fleet:
            store.update(key, lambda spent, now: spent.clear())


def _nothing(now: float) -> Document:
    return {"pages": 0, "bytes": 0, "since": now}


def _spend(
    terms: Terms, in_memory: Document, least_pages: int, spent: Document, now: float
) -> tuple[bool, Document]:
    """Count a request, unless the budget is spent."""
    if not spent:
        # A worker that closes may empty the store, and the others then count on from memory.
        spent.update(in_memory or _nothing(now))
    if in_memory.get("since") == spent["since"]:  # The store may have missed some pages.
        least_pages = max(least_pages, in_memory["pages"])
    spent["pages"] = max(spent["pages"], least_pages)
    has_room = _rule_met(spent, terms) is None
    spent.update(pages=spent["pages"] + has_room, expires_at=now + SECONDS_KEPT)
    return has_room, spent


def _rule_met(spent: Document, terms: Terms) -> str | None:
    for unit, most in ("pages", terms.max_pages), ("bytes", terms.max_bytes):
        if most is not None and spent[unit] >= most:
            return f"max_{unit} {most} in ROBOTS_PLUS_SITES"
    return None
