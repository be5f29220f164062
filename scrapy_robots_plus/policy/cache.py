"""What is known about each origin right now: its rules, or its outage.

Only parsed files are evicted, and a store can give those back. Times to ask again are kept apart,
so eviction never brings a fetch forward.
"""

from collections import OrderedDict
from collections.abc import Collection

from ..expiring import Expiring
from .outages import LATER_RETRY, Outage, after_failure
from .outcomes import Copy, Failure
from .rules import Rules

SHORTEST_MAX_AGE = 300
LONGEST_KEPT = 30 * 86400  # RFC 9309 section 2.3.1.4
MAX_CACHED_BYTES = 100_000_000
_OUTAGE_REMEMBERED = 600


class RuleCache:
    def __init__(
        self, size: int, ttl: float, max_delay: float, disallow_statuses: Collection[int]
    ) -> None:
        self._size, self._ttl, self._max_delay = size, ttl, max_delay
        self._disallow_statuses = disallow_statuses
        self._rules: OrderedDict[str, Rules] = OrderedDict()
        self._bytes = 0
        self._outages: Expiring[Outage] = Expiring()
        self._extensions: Expiring[float] = Expiring()

    def current(self, origin: str, now: float) -> Rules | None:
        rules = self._rules.get(origin)
        if rules is None or now >= rules.until:
            return None
        self._rules.move_to_end(origin)
        return rules

    def latest(self, origin: str) -> Rules | None:
        """The rules in memory, however old."""
        return self._rules.get(origin)

    def newest_copy(self, origin: str, *others: Copy | None) -> Copy | None:
        held = self.latest(origin)
        copies = filter(None, (held.copy if held else None, *others))
        return max(copies, key=lambda copy: copy.fetched_at, default=None)

    def outage(self, origin: str, now: float) -> Outage | None:
        return self._outages.get(origin, now)

    def outage_count(self, now: float) -> int:
        return len(self._outages.values(now))

    def good_until(self, origin: str, copy: Copy, now: float) -> float:
        lifetime = self._ttl
        if copy.max_age is not None:
            lifetime = min(lifetime, max(copy.max_age, SHORTEST_MAX_AGE))
        return max(min(copy.fetched_at, now) + lifetime, self._extensions.get(origin, now) or 0)

    def seconds_kept(self) -> float:
        """How long a store should keep a copy, to stand in during an outage."""
        return max(self._ttl, LONGEST_KEPT)

    def extend(self, origin: str, seconds: float, now: float) -> None:
        """Put off the next fetch, and go by the old copy until then."""
        self._extensions.set(origin, now + seconds, now + seconds, now)

    def adopt(self, origin: str, copy: Copy, now: float) -> Rules:
        held = self._evict(origin)
        if held and held.copy.says_the_same_as(copy):
            rules, rules.copy = held, copy
        else:
            rules = Rules(copy, closed=copy.status in self._disallow_statuses)
            if held:
                held.superseded, held.until = True, 0
        rules.until = self.good_until(origin, copy, now)
        self._outages.discard(origin)
        while self._rules and (len(self._rules) >= self._size or self._bytes > MAX_CACHED_BYTES):
            self._evict(next(iter(self._rules)))
        self._rules[origin] = rules
        self._bytes += len(copy.body)
        return rules

    def settle(
        self, origin: str, outcome: Copy | Failure, earlier: Copy | None, now: float
    ) -> Rules | Outage:
        """Take in the outcome of an attempt."""
        if isinstance(outcome, Copy):
            return self.adopt(origin, outcome, now)
        if earlier:
            self.extend(origin, max(LATER_RETRY, outcome.retry_after or 0), now)
            return self.adopt(origin, earlier, now)
        outage = after_failure(outcome, self.outage(origin, now), now, self._max_delay)
        forget_at = max(outage.retry_at, outage.queue_retry_at) + _OUTAGE_REMEMBERED
        self._outages.set(origin, outage, forget_at, now)
        return outage

    def _evict(self, origin: str) -> Rules | None:
        if rules := self._rules.pop(origin, None):
            self._bytes -= len(rules.copy.body)
        return rules
