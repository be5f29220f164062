"""Whether the fault may be ours: the one place that knows if our network or our store is down.

Sites count as one, and take turns at being tried, if they have failed only since the last answer
from anywhere, or while no name is known to resolve.
"""

import math
from typing import Any, Protocol

from .rules.failures import FetchFailure
from .rules.outages import Outage

FEW_SITES = 3
LONGEST_BETWEEN_PROBES = 10.0


class Owner(Protocol):
    """The origin or the host that has an outage."""

    def changed(self) -> None: ...


class Network:
    def __init__(self) -> None:
        # The outages without any answer, in order of first failure.
        self.silent: dict[Outage, Owner] = {}
        self.has_served = False  # Some host has served a page.
        self.last_to_answer: Any = None  # The origin that answered last.
        self.store_lost_at: float | None = None  # Since when other workers' turns are unknown.
        self.store_retry_at = -math.inf
        # For each status, when a robots.txt that had failed with it last came back.
        self.recovered_at: dict[int | None, float] = {}
        self._unresolved: dict[Outage, Owner] = {}
        self._next_probe_at, self._probes = -math.inf, 0

    def counts_with_others(self, outage: Outage) -> bool:
        is_one_of_several_silent = outage in self.silent and len(self.silent) > 1
        return is_one_of_several_silent or outage in self._unresolved

    def failed(
        self, outage: Outage, owner: Owner, failure: FetchFailure, started_at: float, now: float
    ) -> None:
        outage.add(failure, started_at, now)
        if failure.status is None:
            self._got_no_answer(outage, owner, now)
        else:
            self.reached(outage)
            self._release_silent(started_at)

    def answered(self, origin: Owner, started_at: float) -> None:
        self.last_to_answer = origin
        if self.silent:
            self._release_silent(started_at)

    def page_served(self) -> None:
        self.has_served = True

    def reached(self, outage: Outage) -> None:
        """The site can be reached, whatever it answers."""
        if outage in self._unresolved:
            self._release_unresolved()
        self.silent.pop(outage, None)
        outage.set_probe_time(-math.inf)

    def robots_txt_recovered(self, outage: Outage, now: float) -> None:
        if outage.last and outage.last.status:
            self.recovered_at[outage.last.status] = now

    def store_lost(self, now: float) -> None:
        self.store_lost_at, self.store_retry_at = self.store_lost_at or now, now + 1

    def store_is_back(self) -> None:
        self.store_lost_at = None

    def _got_no_answer(self, outage: Outage, owner: Owner, now: float) -> None:
        if outage.is_users_no:
            self.silent.pop(outage, None)
            self._unresolved.pop(outage, None)
        elif outage.times_missing:
            self._release_unresolved()
            self.silent.pop(outage, None)
        elif outage.unresolved:
            self._unresolved[outage] = owner
        elif outage.attempts == 1:
            self.silent[outage] = owner
        is_among_them = outage in self.silent or outage in self._unresolved
        if is_among_them and len(self.silent) + len(self._unresolved) > FEW_SITES:
            self._probes += 1
            gap = min(self._probes / 2, LONGEST_BETWEEN_PROBES)
            self._next_probe_at = max(self._next_probe_at, now) + gap
            outage.set_probe_time(self._next_probe_at)

    def _release_silent(self, started_at: float) -> None:
        """A request that started then got an answer, so failures before it were not our fault."""
        while self.silent and (outage := next(iter(self.silent))).began_at <= started_at:
            self._release(outage, self.silent.pop(outage))

    def _release_unresolved(self) -> None:
        while self._unresolved:
            self._release(*self._unresolved.popitem())

    def _release(self, outage: Outage, owner: Owner) -> None:
        self._next_probe_at, self._probes = -math.inf, 0
        outage.set_probe_time(-math.inf)
        owner.changed()
