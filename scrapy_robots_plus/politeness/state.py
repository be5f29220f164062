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
from .backoff.control import Control
from .backoff.judge import Judge, State
from .backoff.pace import Backoff
from .backoff.tries import Role
from .outages import Outage
from .pauses import Pause, covers, path_of
from .quotas import Quota
from .rules import Rules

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
    last_started_at: float = -math.inf
    last_ended_at: float = -math.inf
    proxies: tuple[str | None, ...] = ()  # It has been asked through these. Two are enough to know.

    pause: Pause = field(default_factory=Pause)  # This one binds the whole host.
    path_pauses: tuple[Pause, ...] = ()
    quota: Quota | None = None
    quotas_hold: bool | None = None  # It is None until a used-up quota has been tested.

    forgotten_at: float = 0  # This is the date of the last `robots-plus forget`.
    has_served: bool = False  # It has answered a page with a 2xx status.
    has_failed_before: bool = False  # It was failing when an earlier run ended.
    judge: Judge | None = None  # There is one from its first failure on.
    control: Control | None = None
    is_control_coming: bool = False  # It has been asked for, and has not started yet.
    test: "Visit | None" = None  # This control or stand-in is in flight.
    alone: "Visit | None" = None  # This request is in flight, and has the host to itself.
    outage: Outage | None = None
    longest_outage: float = 0  # Only those from which it came back count.
    refusals: int = 0
    backoff: Backoff | None = None
    # Our own are counted, so that an older state from the store undoes none.
    backoff_changes: int = 0
    unshared_starts: int = 0
    is_backoff_private: bool = False  # Our own proxy may be at fault.

    @property
    def learned_delay(self) -> float:
        return self.backoff.delay if self.backoff else 0

    @property
    def is_plain(self) -> bool:
        """Whether it has shown nothing that could hold a request up, apart from its rules."""
        is_paused = self.pause.length or self.path_pauses
        return not (self.backoff or self.quota or is_paused or self._chooses_order)

    @property
    def spaces_starts(self) -> bool:
        """Whether its requests start one by one, although they may overlap."""
        return self.learned_delay > 0 or self._chooses_order

    @property
    def _chooses_order(self) -> bool:
        if self.judge is None:
            return False
        is_one_ahead = bool(self.is_control_coming or self.alone or self.waiting)
        return is_one_ahead or self.judge.state is not State.WORKING

    @property
    def wants_untried(self) -> bool:
        """Whether its next request should be an untried one, from the far end of its queue."""
        if self.judge is None or self.judge.state is State.WORKING:
            return False
        is_being_tested = self.test or self.is_control_coming
        return not (self.judge.state is State.TESTING and is_being_tested)

    def last_untried(self) -> "Visit | None":
        untried = (one for one in self.waiting if one.may_stand_in)
        return max(untried, key=lambda one: one.number, default=None)

    def pause_of(self, path: str | None) -> Pause:
        """The pause that binds a path for longest, or else the whole host's."""
        own = (one for one in self.path_pauses if path and covers(one.paths, path))
        return max((self.pause, *own), key=lambda one: one.until)

    def is_next(self, visit: "Visit") -> bool:
        """Whether no other request waits ahead of this one. A queue's own are not in the line."""
        if visit.stands_for_queue or self.turn is visit or not self.waiting:
            return True
        return visit.role is Role.CONTROL or next(iter(self.waiting)) is visit

    def seconds_for(self, requests: int, delay: float, now: float) -> float:
        """How long that many requests would take, if the rules ask for `delay`."""
        return requests * max(delay, self.learned_delay) + max(self.pause.until - now, 0)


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
    paused_paths: str | None = None  # It stands for a queue of requests that these have held up.
    is_from_queue: bool = False  # The queue has then chosen whether it stands in for a control.
    role: Role = Role.PAGE
    is_retry: bool = False
    is_last_try: bool = False
    is_judged: bool = False  # Its answer, or its network error, has been taken in.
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
        return f"{self.url} {hash(self.body)}"

    @property
    def may_stand_in(self) -> bool:
        return not (self.is_retry or self.is_exempt or self.role is Role.CONTROL)

    @property
    def goes_alone(self) -> bool:
        judge = self.origin.host.judge
        return self.is_last_try and judge is not None and judge.pages.last_try_goes_alone

    @property
    def pause(self) -> Pause:
        host = self.origin.host
        if not host.path_pauses:
            return host.pause
        return host.pause_of(path_of(self.url) if self.url else self.paused_paths)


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
