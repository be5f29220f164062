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
        self._spent: dict[str, Document] = {}

    def denial(self, site: Site, terms: Terms, forgotten_at: float) -> Denial | None:
        spent = self._spent.get(host := without_www(site.host))
        return _denial(spent, host, terms) if spent and spent["since"] >= forgotten_at else None

    async def count(self, site: Site, terms: Terms, forgotten_at: float) -> Denial | None:
        host = without_www(site.host)
        spend = partial(_spend, host, terms, forgotten_at, self._fetched_before(site))
        if self._store and (answer := await self._store.ask(host, self._update(host, spend))):
            denial, self._spent[host] = answer
            return denial
        return spend(self._spent.setdefault(host, {}), time.time())[0]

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
    host: str, terms: Terms, forgotten_at: float, fetched_before: int, spent: Document, now: float
) -> tuple[Denial | None, Document]:
    if not spent or spent["since"] < forgotten_at:
        pages = 0 if spent or forgotten_at else fetched_before
        spent.update(pages=pages, bytes=0, since=max(now, forgotten_at))
    if not (denial := _denial(spent, host, terms)):
        spent["pages"] += 1
    spent["expires_at"] = now + SECONDS_KEPT
    return denial, spent


def _denial(spent: Document, host: str, terms: Terms) -> Denial | None:
    for unit, most in ("pages", terms.max_pages), ("bytes", terms.max_bytes):
        if most is not None and spent[unit] >= most:
            rule, name = f"max_{unit} {most} in ROBOTS_PLUS_SITES", printable(host)
            advice = f"Raise it, or run `robots-plus forget {name}` to count from 0 again"
            return Denial("budget", f"{name} has had its {rule}. {advice}", rule)
    return None
