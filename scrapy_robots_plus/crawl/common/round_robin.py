"""Takes queues in turn, and leaves alone those that must wait.

A queue is either ready or parked under the one subject that it waits for. Waking a subject releases
only its first queue, which wakes the next unless it must wait there again. So `take` costs
O(log queues) even when every queue waits for the same thing.
"""

import heapq
import math
from collections import deque
from collections.abc import Callable, Hashable
from itertools import count
from typing import Generic, TypeVar

from ...core.pacing.answers import Wait

Queue = TypeVar("Queue")


class RoundRobin(Generic[Queue]):
    """When no queue is ready, `ask_again_at` is told when the next may be."""

    def __init__(self, ask_again_at: Callable[[float], None]) -> None:
        self._ask_again_at = ask_again_at
        # The ready queues, each with the subject that it had waited for.
        self._ready: deque[tuple[Queue, Hashable]] = deque()
        self.parked: dict[Hashable, deque[Queue]] = {}
        self._released: set[Hashable] = set()  # These subjects have a queue among the ready.
        self._alarm_at: dict[Hashable, float] = {}
        self._alarms: list[tuple[float, int, Hashable]] = []
        self._order = count()

    def add(self, queue: Queue) -> None:
        self._ready.append((queue, None))

    def take(self, wait_of: Callable[[Queue, float], Wait | None], now: float) -> Queue | None:
        """Remove and return the next queue that need not wait."""
        while self._alarms and self._alarms[0][0] <= now:
            due, _, subject = heapq.heappop(self._alarms)
            if self._alarm_at.get(subject) == due:
                del self._alarm_at[subject]
                self.wake(subject)
        while self._ready:
            queue, waited_for = self._ready.popleft()
            self._released.discard(waited_for)
            wait = wait_of(queue, now)
            stays = wait is not None and wait.subject == waited_for
            if waited_for is not None and not stays:
                self.wake(waited_for)
            if wait is None:
                return queue
            parked = self.parked.setdefault(wait.subject, deque())
            parked.insert(0 if stays else len(parked), queue)
            if wait.until < self._alarm_at.get(wait.subject, math.inf):
                self._alarm_at[wait.subject] = wait.until
                heapq.heappush(self._alarms, (wait.until, next(self._order), wait.subject))
        if self._alarms:
            self._ask_again_at(self._alarms[0][0])
        return None

    def take_any(self) -> Queue | None:
        """Remove and return a queue, even if it must wait."""
        self.wake(next(iter(self.parked), None))
        return self.take(lambda queue, now: None, -math.inf)

    def wake(self, subject: Hashable) -> None:
        """Release a subject's first queue. Two at once would swap places if they had to go back."""
        if subject not in self._released and (parked := self.parked.get(subject)):
            self._released.add(subject)
            self._ready.append((parked.popleft(), subject))
            if not parked:
                del self.parked[subject]
