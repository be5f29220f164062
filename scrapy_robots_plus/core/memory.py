"""What keeps a site's state in memory once no request refers to it.

A state lives while its rules are cached or it has a wait left to serve. So forgetting a site never
shortens a wait, and never brings a fetch forward.
"""

import heapq
import math
import random
from collections import OrderedDict
from itertools import count

from .rules.rules import Rules

MAX_CACHED_BYTES = 100_000_000
SHARE_OF_REREAD_FILES_KEPT = 1 / 8
REREAD_BYTES_PER_SECOND = 700_000  # Parsing that much takes about a tenth of the time.


class Memory:
    def __init__(self, cache_size: int) -> None:
        self._cache_size, self._cached_bytes = cache_size, 0
        self._cached: OrderedDict[object, Rules] = OrderedDict()
        # A heap of states, by when each may be forgotten.
        self._kept: list[tuple[float, int, object]] = []
        self._order = count()
        self._sharers: dict[object, int] = {}  # The number of origins that share each parsed file.
        self._next_reading_at = -math.inf

    def keep(self, state: object, until: float, now: float) -> None:
        heapq.heappush(self._kept, (until, next(self._order), state))
        while self._kept and self._kept[0][0] <= now:
            heapq.heappop(self._kept)

    def cache(self, origin: object, rules: Rules, was_evicted: bool) -> None:
        """Keep parsed rules, and evict the least recently used.

        Those can be read from the store.
        """
        self._evict(origin)
        while len(self._cached) >= self._cache_size or self._cached_bytes > MAX_CACHED_BYTES:
            self._evict(next(iter(self._cached)))
        self._cached[origin] = rules
        # Sites are crawled in turn, so if each re-read file stayed it would evict the next site's.
        # Some must stay, or the files of finished sites would never leave.
        stays = not was_evicted or random.random() < SHARE_OF_REREAD_FILES_KEPT
        self._cached.move_to_end(origin, last=stays)
        self._count_bytes(rules, 1)

    def note_use(self, origin: object) -> None:
        if origin in self._cached:
            self._cached.move_to_end(origin)

    def book_reading(self, size: int, now: float) -> float:
        """When a paced site's evicted file may be parsed again, so that few others are held up."""
        at = max(self._next_reading_at, now)
        self._next_reading_at = at + size / REREAD_BYTES_PER_SECOND
        return at

    def _evict(self, origin: object) -> None:
        if rules := self._cached.pop(origin, None):
            self._count_bytes(rules, -1)

    def _count_bytes(self, rules: Rules, change: int) -> None:
        before = self._sharers.pop(rules.parsed, 0)
        if before + change:
            self._sharers[rules.parsed] = before + change
        if not (before and before + change):
            self._cached_bytes += change * len(rules.parsed.body)
