"""All that is known about sites, which is rules by origin and pace by host, and about requests.

A state lives while a request refers to it, its rules are cached or it has a wait left to serve. So
forgetting a site never shortens a wait, and never brings a fetch forward.
"""

import heapq
import math
from collections import OrderedDict
from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass, field
from enum import Enum, auto
from itertools import count
from typing import Any, ClassVar
from weakref import WeakValueDictionary

from ...settings import Config
from ...terms import NO_TERMS, Terms
from ...urls import Site
from ..health.attempts import History, Probe
from ..health.health import Health
from ..health.pace import Backoff
from ..rules.outages import Outage
from ..rules.quotas import Quota
from ..rules.rules import Rules
from .line import Line
from .pauses import Pause, bare_path_of, covers

MAX_CACHED_BYTES = 100_000_000
REREAD_BYTES_PER_SECOND = 700_000  # Parsing that much takes about a tenth of the time.


class HostState(Enum):
    """What holds a host's requests up, beyond its rules. docs/development.md has the diagram."""

    PLAIN = auto()  # Nothing does.
    LIMITED = auto()  # A pause, a quota or a refusal is on record, so each request asks first.
    SLOWED = auto()  # Its requests start one by one, a learned delay apart.
    FAILING = auto()  # They start one by one, in the order that its health needs.


@dataclass(eq=False)
class Host:
    name: str  # This is `Config.pace_name` of its sites.
    site: Site  # This is the last of its sites to fail, or else the first that was asked for.
    state: HostState = HostState.PLAIN
    turn: "RequestState | None" = None  # This paced request is in flight.
    free_at: float = -math.inf  # The delay after the last request ends then.
    delay: float = 0
    reservation: "Reservation | None" = None
    waiting: "Line[RequestState]" = field(default_factory=Line)
    in_flight: int = 0
    last_started_at: float = -math.inf
    proxies: tuple[str | None, ...] = ()  # It has been asked through these. Two are enough to know.

    pause: Pause = field(default_factory=Pause)  # This one binds the whole host.
    path_pauses: tuple[Pause, ...] = ()
    may_widen: Pause | None = None  # This pause of a path waits for the answers still under way.
    last_served: tuple[float, str] = (-math.inf, "")  # The start and the URL of a served request.
    quota: Quota | None = None
    quotas_hold: bool | None = None  # It is None until a used-up quota has been tested.

    forgotten_at: float = 0  # This is the date of the last `robots-plus forget`.
    has_served: bool = False  # It has answered a page with a 2xx status.
    has_failed_before: bool = False  # It was failing when an earlier run ended.
    health: Health | None = None  # There is one from its first failure on.
    alone: "RequestState | None" = None  # This request is in flight, and has the host to itself.
    outage: Outage | None = None  # There is one while its health has it suspended.
    refusals: int = 0
    # Our own are counted, so that an older state from the store undoes none.
    backoff_changes: int = 0
    unshared_starts: int = 0

    @property
    def backoff(self) -> Backoff | None:
        return self.health.backoff if self.health else None

    @property
    def is_guessing(self) -> bool:
        return self.health is not None and self.health.is_guessing

    @property
    def next_probe(self) -> Probe | None:
        return self.health.next_probe if self.health else None

    @property
    def learned_delay(self) -> float:
        return self.backoff.delay if self.backoff else 0

    @property
    def spaces_starts(self) -> bool:
        """Whether its requests start one by one, although they may overlap."""
        return self.state in (HostState.SLOWED, HostState.FAILING)

    def update_state(self) -> None:
        """Each event of the engine's that bears on the state ends with this."""
        if self.health and (self.health.orders_requests or self.alone or self.waiting.first):
            self.state = HostState.FAILING
        elif self.learned_delay:
            self.state = HostState.SLOWED
        elif self.backoff or self.quota or self.pause.length or self.path_pauses:
            self.state = HostState.LIMITED
        else:
            self.state = HostState.PLAIN

    def pause_of(self, path: str | None) -> Pause:
        """The pause that binds a path for longest, or else the whole host's."""
        own = (one for one in self.path_pauses if path and covers(one.paths, path))
        return max((self.pause, *own), key=lambda one: one.until)

    def is_next(self, state: "RequestState") -> bool:
        """Whether no request waits ahead of this one. A queue's own are not in the line."""
        if state.is_queue or self.turn is state or state.skips_health:
            return True
        return self.waiting.is_next(state)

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
    had_login: bool | None = None  # Whether this run's latest fetch of robots.txt was logged in.
    no_fetch_until: float = -math.inf  # Till then a stale copy is used.
    waiting: "dict[RequestState, None]" = field(default_factory=dict)  # These wait for the rules.


@dataclass(eq=False, slots=True)
class Reservation:
    """It keeps a queue from handing out a paced host's next request before this one has ended."""

    host: Host
    delay: float


@dataclass(eq=False, slots=True)
class RequestState:
    """All that the core knows of one request to a site."""

    is_exempt: ClassVar[bool] = False
    is_queue: ClassVar[bool] = False

    origin: Origin
    agent: str
    url: str = ""
    # This gives the caller's own request, whose proxy a fetch may need.
    request: Callable[[], Any] = lambda: None
    _: KW_ONLY
    terms: Terms = NO_TERMS
    delay: float = 0
    accepts_expired: bool = False  # Without this, rules that expire quickly could hold it for ever.
    is_patient: bool = True  # If not, it wants the rules even during a pause, as `check` does.
    given_up: bool = False
    rules: Rules | None = None
    allowed: bool = False  # Its `rules` and `terms` allow it.
    waits_for_turn: bool = False
    started_at: float = -math.inf
    in_flight: bool = False
    status: int | None = None
    loads_others: bool = False  # Its turn covers them too, as for a page in a browser.

    priority: int = 0  # A retry counts with its first priority.
    history: History | None = None  # There is one once the request has failed.
    probe: Probe | None = None  # It was chosen as this probe.
    is_from_queue: bool = False  # A queue chooses probes among its own requests.
    is_last_try: bool = False
    number: int = field(default_factory=count().__next__)  # Later requests have higher ones.

    @property
    def has_started(self) -> bool:
        return self.started_at > -math.inf

    @property
    def skips_health(self) -> bool:
        """A request that has waited long enough on a guess goes on as in stock Scrapy."""
        return self.is_exempt or (self.given_up and self.origin.host.is_guessing)

    @property
    def pause(self) -> Pause:
        host = self.origin.host
        return host.pause_of(bare_path_of(self.url)) if host.path_pauses else host.pause


@dataclass(eq=False, slots=True)
class QueueHead(RequestState):
    """It stands for whichever request a site's queue would give next, and so has no URL."""

    is_queue: ClassVar[bool] = True

    paused_paths: str | None = None  # Its queue has the requests that this pause has held up.

    @property
    def pause(self) -> Pause:
        return self.origin.host.pause_of(self.paused_paths)


class FetchState(RequestState):
    """A request for a file of rules. The rules do not apply to it, though their delay does."""

    is_exempt = True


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
