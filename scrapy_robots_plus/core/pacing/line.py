"""The requests that wait for a host's turn: by priority, and then the oldest first."""

import math
from bisect import bisect_left, insort
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import count
from typing import ClassVar, Generic, TypeVar

from ..health.attempts import History, Probe


@dataclass(eq=False, slots=True, kw_only=True)
class InLine:
    """A request, as its host sees it."""

    # The rules and the host's health do not apply to the request.
    is_exempt: ClassVar[bool] = False
    is_queue: ClassVar[bool] = False

    delay: float = 0
    priority: int = 0  # A retry counts with its first priority.
    number: int = field(default_factory=count().__next__)  # Later requests have higher numbers.
    history: History | None = None  # None until the request has failed.
    probe: Probe | None = None  # The probe that the request was chosen as.
    is_from_queue: bool = False  # A queue chooses probes among its own requests.
    is_last_try: bool = False
    given_up: bool = False  # The request's wait has timed out.
    # The request sleeps until an ordinary turn, and knows of no suspension.
    waits_for_turn: bool = False
    started_at: float = -math.inf
    in_flight: bool = False

    def chosen_as(self, probe: Probe) -> None:
        self.probe = probe


Request = TypeVar("Request", bound=InLine)


@dataclass(eq=False, slots=True)
class Line(Generic[Request]):
    # A request that was chosen as a probe, or else the first in order.
    first: Request | None = None
    _members: set[Request] = field(default_factory=set)
    # The first in order stands last, where it is cheap to take.
    _sorted: list[Request] = field(default_factory=list)

    @property
    def size(self) -> int:
        return len(self._sorted)

    def __contains__(self, request: Request) -> bool:
        return request in self._members

    def __iter__(self) -> Iterator[Request]:
        return reversed(self._sorted)

    def is_next(self, request: Request) -> bool:
        return self.first in (None, request) or _rank(request) > _rank(self._sorted[-1])

    def add(self, request: Request) -> None:
        if request not in self._members:
            self.first = request if self.is_next(request) else self.first
            self._members.add(request)
            insort(self._sorted, request, key=_rank)

    def discard(self, request: Request) -> None:
        if request in self._members:
            self._members.remove(request)
            del self._sorted[bisect_left(self._sorted, _rank(request), key=_rank)]
            self.first = next(iter(self), None) if request is self.first else self.first

    def choose(self, probe: Probe) -> Request | None:
        """Make the request that fits a probe the first, if there is one."""
        untried = [one for one in self if not (one.history and one.history.has_failed_in_this_run)]
        highest = untried[0].priority if untried else None
        if probe.position is None:
            chosen = self._last_failed(highest)
        elif probe.takes_oldest_retry and not untried:
            chosen = min(self, key=lambda one: one.history.failed_at if one.history else 0)
        else:
            fits = highest is not None and highest >= probe.lowest_priority
            candidates = untried if fits else list(self)
            peers = [one for one in candidates if one.priority == candidates[0].priority]
            chosen = peers[round(probe.position * (len(peers) - 1))]
        self.first = chosen or self.first
        return chosen

    def _last_failed(self, lowest_priority: int | None) -> Request | None:
        suitable = {
            one.history.failed_at: one
            for one in self
            if one.history and one.history.suits_a_probe
            if lowest_priority is None or one.priority >= lowest_priority
        }
        return suitable[max(suitable)] if suitable else None


def _rank(request: InLine) -> tuple[int, int]:
    return request.priority, -request.number
