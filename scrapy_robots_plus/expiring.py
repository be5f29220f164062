"""A dictionary for per-site state that must not outlive its use."""

import heapq
import math
from typing import Generic, TypeVar

T = TypeVar("T")


class Expiring(Generic[T]):
    """Each value has a time after which it is gone. Writes sweep out those that are past it."""

    def __init__(self) -> None:
        self._entries: dict[str, tuple[float, T]] = {}
        self._deadlines: list[tuple[float, str]] = []

    def __len__(self) -> int:
        return len(self._entries)

    def get(self, key: str, now: float) -> T | None:
        entry = self._entries.get(key)
        return entry[1] if entry and now < entry[0] else None

    def set(self, key: str, value: T, until: float, now: float) -> None:
        self._entries[key] = (until, value)
        if until < math.inf:
            heapq.heappush(self._deadlines, (until, key))
        while self._deadlines and self._deadlines[0][0] <= now:
            _, due = heapq.heappop(self._deadlines)
            if self.get(due, now) is None:
                self.discard(due)

    def discard(self, key: str) -> None:
        self._entries.pop(key, None)

    def values(self, now: float) -> list[T]:
        return [value for until, value in self._entries.values() if now < until]
