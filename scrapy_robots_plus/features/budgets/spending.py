"""What each host has had of its budget. A job or a fleet keeps that in its store too."""

import time
from collections.abc import Callable
from functools import partial

from ...core.interfaces import Document, Store, StoreCalls, T
from ...core.rules.rules import Denial
from ...robotstxt.text import printable
from ...terms import Terms
from ...urls import Site, without_www

PREFIX = "budget:"
SECONDS_KEPT = 365 * 86400


class Spending:
    """The `Budget` of a crawl or a client. While its store is away, it counts on from memory.

    `fleet` tells the fleets of one store apart. `fetched_before` says how many pages a site had
    before an edit of the terms gave it a budget.
    """

    def __init__(
        self,
        store: StoreCalls | None = None,
        fleet: str = "",
        fetched_before: Callable[[Site], int] = lambda site: 0,
    ) -> None:
        self._store, self._fleet, self._fetched_before = store, fleet, fetched_before
        self.on_bytes_limited: Callable[[], None] = lambda: None
        self._spent: dict[str, Document] = {}

    def denial(self, site: Site, terms: Terms, forgotten_at: float) -> Denial | None:
        spent = self._spent.get(host := without_www(site.host))
        if not (spent and spent["since"] >= forgotten_at and (rule := _rule_met(spent, terms))):
            return None
        command = f"robots-plus forget {host} {self._store.store.name if self._store else ''}"
        advice = f"For later requests, raise it or run `{printable(command.strip(), 500)}`"
        return Denial("budget", f"{printable(host)} has had its {rule}. {advice}", rule)

    async def count(self, site: Site, terms: Terms, forgotten_at: float) -> Denial | None:
        host = without_www(site.host)
        if terms.max_bytes is not None:
            self.on_bytes_limited()
        pages = 0 if forgotten_at else self._fetched_before(site)
        known = self._spent.get(host) or {"pages": pages, "bytes": 0}
        spend = partial(_spend, terms, forgotten_at, known)
        stored = await self._store.ask(host, self._update(host, spend)) if self._store else None
        is_counted, self._spent[host] = stored or spend({}, time.time())
        return None if is_counted else self.denial(site, terms, forgotten_at)

    def received(self, site: Site, size: int) -> None:
        def add(spent: Document, now: float) -> None:
            if spent:
                spent["bytes"] += size

        add(self._spent.get(host := without_www(site.host), {}), 0)
        if self._store:
            self._store.tell(host, self._update(host, add))

    def clear(self) -> None:
        """The fleet's queue has been emptied, so its next crawl starts afresh."""
        if self._store:
            self._store.tell("", partial(clear, is_chosen=lambda _, fleet: fleet == self._fleet))

    def _update(self, host: str, change: Callable[[Document, float], T]) -> Callable[[Store], T]:
        key = f"{PREFIX}{host} {self._fleet}".rstrip()
        return lambda store: store.update(key, change)


def clear(store: Store, is_chosen: Callable[[str, str], bool]) -> bool:
    """Clear the budgets whose host and fleet are chosen. True if there were any."""
    names = {key: key.removeprefix(PREFIX).partition(" ") for key in store.documents(PREFIX)}
    chosen = [key for key, (host, _, fleet) in names.items() if is_chosen(host, fleet)]
    for key in chosen:
        store.update(key, lambda spent, now: spent.clear())
    return bool(chosen)


def _spend(
    terms: Terms, forgotten_at: float, known: Document, spent: Document, now: float
) -> tuple[bool, Document]:
    """Count a request, unless the budget is spent. This process has `known` in memory."""
    if not spent:  # Another worker may have emptied the store as it closed.
        spent.update({"since": max(now, forgotten_at)} | known)
    if spent["since"] < forgotten_at:
        spent.update(pages=0, bytes=0, since=max(now, forgotten_at))
    has_room = _rule_met(spent, terms) is None
    spent.update(pages=spent["pages"] + has_room, expires_at=now + SECONDS_KEPT)
    return has_room, spent


def _rule_met(spent: Document, terms: Terms) -> str | None:
    for unit, most in ("pages", terms.max_pages), ("bytes", terms.max_bytes):
        if most is not None and spent[unit] >= most:
            return f"max_{unit} {most} in ROBOTS_PLUS_SITES"
    return None
