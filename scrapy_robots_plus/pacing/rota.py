"""Takes lanes in turn, and leaves alone those that cannot go yet.

A lane is either in the ready list or in the line for the one thing that it waits for. Waking a
line releases only its first lane, which wakes the next unless it must wait there again. So
`take` costs O(log lanes) even when every lane waits for the same thing.
"""

import heapq
import math
from collections import deque
from collections.abc import Callable, Hashable
from itertools import count
from typing import Generic, NamedTuple, TypeVar

Lane = TypeVar("Lane")


class Hold(NamedTuple):
    """Wait until `key` is woken, or for `seconds` at most."""

    key: Hashable
    seconds: float = math.inf


class Rota(Generic[Lane]):
    def __init__(self) -> None:
        self._ready: deque[tuple[Lane, Hashable]] = deque()  # each with the line that it came from
        self._lines: dict[Hashable, deque[Lane]] = {}
        self._alarm_at: dict[Hashable, float] = {}
        self._alarms: list[tuple[float, int, Hashable]] = []
        self._order = count()

    @property
    def next_alarm(self) -> float:
        return self._alarms[0][0] if self._alarms else math.inf

    def add(self, lane: Lane) -> None:
        self._ready.append((lane, None))

    def take(self, hold_of: Callable[[Lane], Hold | None], now: float) -> Lane | None:
        """Remove and return the next lane that nothing holds."""
        while self._alarms and self._alarms[0][0] <= now:
            due, _, key = heapq.heappop(self._alarms)
            if self._alarm_at.get(key) == due:
                del self._alarm_at[key]
                self.wake(key)
        while self._ready:
            lane, came_from = self._ready.popleft()
            hold = hold_of(lane)
            stays = hold is not None and hold.key == came_from
            if came_from is not None and not stays:
                self.wake(came_from)
            if hold is None:
                return lane
            line = self._lines.setdefault(hold.key, deque())
            line.insert(0 if stays else len(line), lane)
            if (due := now + hold.seconds) < self._alarm_at.get(hold.key, math.inf):
                self._alarm_at[hold.key] = due
                heapq.heappush(self._alarms, (due, next(self._order), hold.key))
        return None

    def wake(self, key: Hashable) -> None:
        if line := self._lines.get(key):
            self._ready.append((line.popleft(), key))
            if not line:
                del self._lines[key]

    def wake_all(self, key: Hashable) -> list[Lane]:
        lanes = list(self._lines.pop(key, ()))
        self._ready.extend((lane, None) for lane in lanes)
        return lanes
