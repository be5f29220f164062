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
from typing import Any
from weakref import WeakValueDictionary

from ..settings import Config
from ..terms import NO_TERMS, Terms
from ..urls import Site
from .backoff import Backoff
from .failures import Cause
from .outages import Outage
from .quotas import Quota
from .refusals import Failures
from .rules import Rules
from .samples import FEW

BEST_SAMPLE = 2
MAX_CACHED_BYTES = 100_000_000
REREAD_BYTES_PER_SECOND = 700_000  # Parsing that much takes about a tenth of the time.


@dataclass(eq=False)
class Host:
    name: str  # This is `Config.pace_name` of its sites.
    site: Site  # This is the first of its sites that was asked for.
    turn: "Visit | None" = None  # This paced request is in flight.
    free_at: float = -math.inf  # The delay after the last request ends then.
    delay: float = 0
    dispatched: "Visit | None" = None  # A queue has handed out this paced request.
    # They are in order of arrival.
    waiting: "OrderedDict[Visit, None]" = field(default_factory=OrderedDict)
    in_flight: int = 0

    paused_until: float = -math.inf
    pause_length: float = 0
    paused_before: float = 0  # Earlier pauses took this long, with no page served since.
    pause_cause: Cause | None = None
    quota: Quota | None = None
    quotas_hold: bool | None = None  # It is None until a used-up quota has been tested.

    forgotten_at: float = 0  # This is the date of the last `robots-plus forget`.
    has_served: bool = False
    has_failed_before: bool = False  # It was failing when an earlier run ended.
    failures: Failures | None = None
    samples_in_flight: int = 0
    outage: Outage | None = None
    refusals: int = 0
    backoff: Backoff | None = None
    # Our own are counted, so that an older state from the store undoes none.
    backoff_changes: int = 0
    unshared_starts: int = 0

    @property
    def learned_delay(self) -> float:
        return self.backoff.delay if self.backoff else 0

    @property
    def is_plain(self) -> bool:
        """Whether it has shown nothing that could hold a request up, apart from its rules."""
        is_tested = self.failures is not None and self.failures.samples.since is not None
        return not (self.backoff or self.quota or self.pause_length or is_tested)

    @property
    def has_broken_pages(self) -> bool:
        return self.failures is not None and self.failures.has_broken_pages

    @property
    def is_sampling(self) -> bool:
        """Whether its next request should come from a random place among those that wait."""
        failures, refusals = self.failures, self.backoff.refusals if self.backoff else 0
        if failures is None:
            return refusals >= FEW  # Another process was refused.
        if not refusals:
            return failures.samples.since is not None
        is_in_doubt = failures.confirmations > 0 and not failures.is_limiter
        return is_in_doubt or max(refusals, failures.in_a_row) >= FEW

    @property
    def spaces_starts(self) -> bool:
        """Whether its requests start one by one, although they may overlap."""
        return bool(self.backoff or self.failures) and (self.learned_delay > 0 or self.is_sampling)

    def is_next(self, visit: "Visit") -> bool:
        """Whether no other request waits ahead of this one. A queue's own are not in the line."""
        if visit.stands_for_queue or self.turn is visit or not self.waiting:
            return True
        if visit in self.waiting:
            return next(iter(self.waiting)) is visit
        return self.lets_go_first(visit)

    def lets_go_first(self, visit: "Visit") -> bool:
        """A refused page keeps its place at the front, as it does in a queue."""
        if self.failures is None or not visit.is_retry or self.pause_length:
            return False
        return visit.page in self.failures.pages.times_refused

    def worth_as_sample(self, page: str, is_retry: bool) -> int:
        """A page that has failed before would show little, and least if it has failed just now."""
        if self.failures and page in self.failures.run:
            return 0
        return 1 if is_retry else BEST_SAMPLE

    def seconds_for(self, requests: int, delay: float, now: float) -> float:
        """How long that many requests would take, if the rules ask for `delay`."""
        return requests * max(delay, self.learned_delay) + max(self.paused_until - now, 0)


@dataclass(eq=False)
class Origin:
    site: Site
    host: Host
    terms: Terms = NO_TERMS
    # The reference is weak, so that the cache can evict them.
    rules: Callable[[], Rules | None] = lambda: None
    valid_until: float = -math.inf
    delay: float = 0  # This is the longest for any of our agents, and it outlasts an eviction.
    asked_delay: float = 0  # The rules alone ask this, of the agent that they were read for.
    outage: Outage | None = None
    failed_fetches: int = 0
    has_answered: bool = False
    is_slow: bool = False  # A fetch has timed out.
    no_fetch_until: float = -math.inf  # Till then an expired file stands in.
    waiting: "dict[Visit, None]" = field(default_factory=dict)  # These wait for the rules.


@dataclass(eq=False, slots=True)
class Visit:
    """One request to a site. Without a `url` it stands for whichever a queue would give next."""

    origin: Origin
    agent: str
    url: str | None = None
    # This gives the caller's own request, whose proxy a fetch may need.
    request: Callable[[], Any] = lambda: None
    body: bytes = b""
    rules: Rules | None = None
    terms: Terms = NO_TERMS
    allowed: bool = False  # Its `rules` and `terms` allow it.
    is_exempt: bool = False  # The rules do not apply to it, though their delay does.
    accepts_expired: bool = False  # Without this, rules that expire quickly could hold it for ever.
    delay: float = 0
    started_at: float = -math.inf
    status: int | None = None
    in_flight: bool = False
    is_render: bool = False  # It is a page in a browser, with all that it loads.
    is_patient: bool = True  # If not, it wants the rules even during a pause, as `check` does.
    waits_for_turn: bool = False
    given_up: bool = False
    is_from_queue: bool = False  # The queue has then chosen whether it is a sample.
    is_sample: bool = False
    is_retry: bool = False
    spacing: float = 0  # It started under this learned delay.
    number: int = field(default_factory=count().__next__)  # Later visits have higher ones.

    @property
    def stands_for_queue(self) -> bool:
        return self.url is None

    @property
    def has_started(self) -> bool:
        return self.started_at > -math.inf

    @property
    def page(self) -> str:
        """What tells it from other requests, also from those to the same URL."""
        return page_name(self.url, self.body)


def page_name(url: str | None, body: bytes) -> str:
    return f"{url} {hash(body)}"


class Sites:
    def __init__(self, config: Config) -> None:
        self.origins: WeakValueDictionary[Site, Origin] = WeakValueDictionary()
        self.hosts: WeakValueDictionary[str, Host] = WeakValueDictionary()
        self._config, self._cached_bytes = config, 0
        self._cached: OrderedDict[Origin, Rules] = OrderedDict()
        self._kept: list[tuple[float, int, Origin | Host]] = []  # This is a heap.
        self._order = count()
        self._sharers: dict[object, int] = {}
        self._next_reading_at = -math.inf

    def origin(self, site: Site) -> Origin:
        if (origin := self.origins.get(site)) is None:
            origin = self.origins[site] = Origin(
                site, self._host(site), self._config.terms_of(site)
            )
        elif origin in self._cached:
            self._cached.move_to_end(origin)
        return origin

    def _host(self, site: Site) -> Host:
        name = self._config.pace_name(site)
        return self.hosts.get(name) or self.hosts.setdefault(name, Host(name, site))

    def keep(self, state: Origin | Host, until: float, now: float) -> None:
        heapq.heappush(self._kept, (until, next(self._order), state))
        while self._kept and self._kept[0][0] <= now:
            heapq.heappop(self._kept)

    def cache(self, origin: Origin, rules: Rules, was_evicted: bool) -> None:
        """Hold on to parsed rules, in place of the least recently used. The store has those."""
        self._evict(origin)
        while len(self._cached) >= self._config.cache_size or self._cached_bytes > MAX_CACHED_BYTES:
            self._evict(next(iter(self._cached)))
        self._cached[origin] = rules
        # Sites come round in turn. If each pushed out the next, none would ever be found here.
        self._cached.move_to_end(origin, last=not was_evicted)
        self._count_bytes(rules, 1)

    def book_reading(self, size: int, now: float) -> float:
        """When a paced site's evicted file may be parsed again, so that few others are held up."""
        at = max(self._next_reading_at, now)
        self._next_reading_at = at + size / REREAD_BYTES_PER_SECOND
        return at

    def _evict(self, origin: Origin) -> None:
        if rules := self._cached.pop(origin, None):
            self._count_bytes(rules, -1)

    def _count_bytes(self, rules: Rules, change: int) -> None:
        before = self._sharers.pop(rules.parsed, 0)
        if before + change:
            self._sharers[rules.parsed] = before + change
        if not (before and before + change):
            self._cached_bytes += change * len(rules.parsed.body)
