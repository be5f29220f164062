"""All that is known about sites: rules by origin, pace by host, and each request's progress.

A state lives while a request refers to it, its rules are cached or it has a wait left to serve. So
forgetting a site never shortens a wait, and never brings a fetch forward.
"""

import heapq
import math
from collections import OrderedDict
from collections.abc import Callable
from dataclasses import dataclass, field
from itertools import count
from typing import Any, NamedTuple
from weakref import WeakValueDictionary

from ..robotstxt.text import printable
from ..urls import Site
from .fetching import FetchFailure
from .rules import Rules

MAX_CACHED_BYTES = 100_000_000
FIRST_RETRIES = (1.0, 4.0, 15.0)
LATER_RETRY = 60.0
LONGEST_OUTAGE = 3600.0
REMEMBERED = 600.0


class Outage(NamedTuple):
    """A site with no robots.txt to go by.

    Until the outage is `lasting`, requests wait for the next attempt. After that they are denied,
    except those in a queue, which cost nothing to keep and are retried at doubling intervals.
    """

    cause: str
    attempts: int
    began_at: float
    lasting: bool
    retry_at: float
    queue_retry_at: float

    def describe(self, site: Site) -> str:
        tries = f", after {self.attempts} attempts" if self.attempts > 1 else ""
        return f"{printable(site.robots_url)} gave {self.cause}{tries}"

    @property
    def queue_gives_up_at(self) -> float:
        return self.began_at + LONGEST_OUTAGE


def after_failure(
    failure: FetchFailure, earlier: Outage | None, now: float, max_delay: float
) -> Outage:
    attempts = earlier.attempts + 1 if earlier else 1
    began_at = earlier.began_at if earlier else now
    retries = 1 if failure.unresolved else len(FIRST_RETRIES)
    asked = failure.retry_after or 0.0
    if attempts <= retries and asked <= max_delay and not (earlier and earlier.lasting):
        retry_at = now + (max(asked, 1.0) if asked else FIRST_RETRIES[attempts - 1])
        return Outage(failure.cause, attempts, began_at, False, retry_at, retry_at)
    doubled = FIRST_RETRIES[-1] * 2 ** min(max(attempts - retries, 1), 7)
    retry_at, queue_retry_at = now + max(asked, LATER_RETRY), now + max(asked, doubled)
    return Outage(failure.cause, attempts, began_at, True, retry_at, queue_retry_at)


@dataclass(eq=False)
class Host:
    name: str
    turn: "Visit | None" = None  # the paced request in flight
    free_at: float = -math.inf  # when the delay after the last one ends
    delay: float = 0
    paused_until: float = -math.inf
    pause_length: float = 0
    dispatched: "Visit | None" = None  # the paced request that a queue has handed out
    waiting: "OrderedDict[Visit, None]" = field(default_factory=OrderedDict)  # in order of arrival


@dataclass(eq=False)
class Origin:
    site: Site
    host: Host
    rules: Callable[[], Rules | None] = lambda: None  # weak, so that the cache can evict them
    valid_until: float = -math.inf
    delay: float = 0  # the longest that they ask of our agents, which outlasts an eviction
    outage: Outage | None = None
    no_fetch_until: float = -math.inf  # till then an expired file stands in
    waiting: "dict[Visit, None]" = field(default_factory=dict)  # for the rules


@dataclass(eq=False, slots=True)
class Visit:
    """One request to a site. Without a `url` it stands for whichever a queue would give next."""

    origin: Origin
    agent: str
    url: str | None = None
    request: Callable[[], Any] = lambda: None  # the caller's own, whose proxy a fetch may need
    rules: Rules | None = None
    allowed: bool = False  # by `rules`
    accepts_expired: bool = False  # or rules that expire quickly could hold it for ever
    delay: float = 0
    started_at: float | None = None
    given_up: bool = False


class Sites:
    def __init__(self, cache_size: int) -> None:
        self.origins: WeakValueDictionary[Site, Origin] = WeakValueDictionary()
        self.hosts: WeakValueDictionary[str, Host] = WeakValueDictionary()
        self._cache_size, self._cached_bytes = cache_size, 0
        self._cached: OrderedDict[Origin, Rules] = OrderedDict()
        self._kept: list[tuple[float, int, Origin | Host]] = []  # a heap
        self._order = count()

    def origin(self, site: Site) -> Origin:
        if (origin := self.origins.get(site)) is None:
            origin = self.origins[site] = Origin(site, self.host(site.host))
        elif origin in self._cached:
            self._cached.move_to_end(origin)
        return origin

    def host(self, name: str) -> Host:
        return self.hosts.get(name) or self.hosts.setdefault(name, Host(name))

    def keep(self, state: Origin | Host, until: float, now: float) -> None:
        heapq.heappush(self._kept, (until, next(self._order), state))
        while self._kept and self._kept[0][0] <= now:
            heapq.heappop(self._kept)

    def cache(self, origin: Origin, rules: Rules) -> None:
        """Hold on to parsed rules, in place of the least recently used. The store has those."""
        self._evict(origin)
        while len(self._cached) >= self._cache_size or self._cached_bytes > MAX_CACHED_BYTES:
            self._evict(next(iter(self._cached)))
        self._cached[origin] = rules
        self._cached_bytes += len(rules.file.body)

    def _evict(self, origin: Origin) -> None:
        if rules := self._cached.pop(origin, None):
            self._cached_bytes -= len(rules.file.body)
