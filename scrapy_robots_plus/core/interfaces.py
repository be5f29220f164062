"""What a crawl, a client or a feature supplies to the core."""

from collections.abc import Awaitable, Callable
from typing import Any, NamedTuple, Protocol, TypeVar

from ..robotstxt import VisitTime
from ..terms import Terms
from ..urls import Site
from .pacing.answers import Wait
from .rules.fetching import FetchedFile
from .rules.rules import Denial, Rules

T = TypeVar("T")
Document = dict[str, Any]


class Policy(Protocol):
    """Has a say on each URL that robots.txt allows."""

    def extra_file(self, terms: Terms) -> str | None:
        """The path of a file that must be read from the site first, as `Rules.extra_file`."""

    def denial(self, rules: Rules, url: str, agent: str, terms: Terms) -> Denial | None: ...


class Closure(NamedTuple):
    """The user has closed a site for now."""

    seconds_left: float
    detail: str
    covers_robots_txt: bool


class Schedule(Protocol):
    def __call__(self, hours: str, asked: VisitTime | None) -> Closure | None:
        """Whether a site is closed now, given its term `hours` and its own Visit-time."""


class Budget(Protocol):
    """Limits how much a site is asked for. `forgotten_at` is the user's latest `forget`."""

    def denial(self, site: Site, terms: Terms, forgotten_at: float) -> Denial | None:
        """The denial for a request, if the budget is known to be spent."""

    def pages_left(self, site: Site, terms: Terms, forgotten_at: float) -> float: ...

    async def count(self, site: Site, terms: Terms, forgotten_at: float) -> Denial | Wait | None:
        """Count a request that is about to go, deny it, or have it ask again later."""

    def received(self, site: Site, size: int) -> None: ...


class Limits(NamedTuple):
    """The hours and the budget, for the sites whose terms call for them."""

    schedule: Schedule
    budget: Budget | None


class Store(Protocol):
    """Every method may block, is safe to call from any thread, and raises only StoreError."""

    name: str  # Logs show the name, so it has no password.
    shared: bool  # Other processes, or later ones, see this store.
    tells_ports_apart: bool  # Each port of loopback has a pace of its own.
    threads: int  # This many calls are worth making at once.

    def open(self) -> None:
        """Connect, or connect again, and check the format version."""

    def load(self, origin: str) -> FetchedFile | None: ...

    def save(self, origin: str, file: FetchedFile, seconds_kept: float) -> None: ...

    def update(self, key: str, change: Callable[[Document, float], T]) -> T:
        """Let `change` edit a document, atomically and given the store's time.

        A document that is missing, or past its "expires_at", comes as an empty one. `change` may
        be called more than once.
        """

    def documents(self, prefix: str) -> list[str]:
        """The keys that start with `prefix`."""

    def delete_files(self, is_chosen: Callable[[str], bool]) -> int:
        """Delete the files whose URLs are chosen, and return how many there were."""

    def add_notice(self, host: str) -> None:
        """Tell other processes that a host's document has changed."""

    def notices(self, cursor: str | None) -> tuple[str | None, set[str]]:
        """The next cursor, and the hosts of the notices after this one."""

    def close(self) -> None: ...


class StoreCalls(Protocol):
    """Calls about one subject are made in order. While the store is down they give None."""

    store: Store  # Callers may read its attributes, but must not call it.

    def ask(self, subject: str, call: Callable[[Store], T]) -> Awaitable[T | None]:
        """Make a call. If calls run on other threads, it starts before it is awaited."""

    def tell(self, subject: str, call: Callable[[Store], object]) -> None: ...


class Clock(Protocol):
    now: Callable[[], float]  # The core's time, which never goes back.
    date: Callable[[], float]  # The seconds since the epoch.

    def call_later(self, seconds: float, call: Callable[[], None]) -> Any:
        """Returns something with `cancel`."""

    async def sleep(self, seconds: float) -> None: ...
