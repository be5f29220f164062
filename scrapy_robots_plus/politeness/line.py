"""The requests that wait for a host's turn: by priority, and then in order of arrival."""

from bisect import insort
from collections import OrderedDict
from collections.abc import Iterator
from typing import Generic, Protocol, TypeVar

from ..core.health.attempts import History, Probe


class InLine(Protocol):
    priority: int
    number: int  # Requests that were made later have higher ones.
    history: History | None


Request = TypeVar("Request", bound=InLine)


class Line(Generic[Request]):
    __slots__ = ("_by_priority", "_priorities", "first", "size")

    def __init__(self) -> None:
        self.first: Request | None = None
        self.size = 0
        self._by_priority: dict[int, OrderedDict[Request, None]] = {}
        self._priorities: list[int] = []  # They are sorted, so the highest is last.

    def __contains__(self, request: Request) -> bool:
        return request in self._by_priority.get(request.priority, ())

    def __iter__(self) -> Iterator[Request]:
        for priority in reversed(self._priorities):
            yield from self._by_priority[priority]

    def is_next(self, request: Request) -> bool:
        return self.first in (None, request) or request.priority > self._priorities[-1]

    def add(self, request: Request, goes_ahead: bool = False) -> None:
        """With `goes_ahead`, it passes the others of its priority."""
        is_first = self.is_next(request) or (
            goes_ahead and request.priority >= self._priorities[-1]
        )
        if request.priority not in self._by_priority:
            self._by_priority[request.priority] = OrderedDict()
            insort(self._priorities, request.priority)
        peers = self._by_priority[request.priority]
        self.size += request not in peers
        peers[request] = None
        if goes_ahead:
            peers.move_to_end(request, last=False)
        if is_first:
            self.first = request

    def discard(self, request: Request) -> None:
        if request not in self:
            return
        peers = self._by_priority[request.priority]
        del peers[request]
        self.size -= 1
        if not peers:
            del self._by_priority[request.priority]
            self._priorities.remove(request.priority)
        if request is self.first:
            self.first = next(iter(self), None)

    def choose(self, probe: Probe) -> Request | None:
        """Make the request that fits a probe the first, if there is one."""
        untried = [one for one in self if not (one.history and one.history.has_failed_in_this_run)]
        highest = untried[0].priority if untried else None
        if probe.position is None:
            chosen = self._last_failed(highest)
        else:
            fits = highest is not None and highest >= probe.lowest_priority
            candidates = untried if fits else list(self)
            peers = [one for one in candidates if one.priority == candidates[0].priority]
            peers.sort(key=lambda one: one.number)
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
