"""Where a feature plugs into a crawl. core/interfaces.py has the places that clients share."""

from collections.abc import Iterable
from typing import Any, Protocol

from scrapy import Request
from scrapy.crawler import Crawler

from ..core.host import Host
from ..core.origin import Origin
from ..core.request import RequestState
from ..core.rules.fetching import Outcome
from ..core.rules.rules import Denial, Rules
from ..urls import Site
from .compat import hooks
from .queue.site_queue import QueueKey, SiteQueue


class Observer:
    """Is told what a crawl does. Times are those of `time.monotonic`."""

    def fetched(self, site: Site, outcome: Outcome) -> None:
        """An attempt at a robots.txt has ended."""

    def rules_found(self, site: Site, rules: Rules) -> None:
        """A lookup has ended with these in force, from the site or from a store."""

    def sent(self, state: RequestState, ended_at: float) -> None:
        """A request that was checked has been answered, or has failed."""

    def sent_within_page(self, state: RequestState) -> None:
        """A request that was checked goes in the turn of the page that loads it."""

    def bypassed(
        self, url: str, started_at: float, bypass: str | None, status: int | None = None
    ) -> None:
        """A request was sent unchecked, because of the meta key or setting named `bypass`."""

    def denied(
        self, kind: str, site: Site, url: str, denial: Denial, state: RequestState | None
    ) -> None:
        """`kind` is the reason if a request was denied, and otherwise names what was dropped."""

    def opted_out(self, state: RequestState, denial: Denial) -> None:
        """A page that was served may not be used, whether or not anything is then dropped."""

    def paused(self, site: Site, paths: str, seconds: float) -> None:
        """A pause begins now."""

    def refused(self, state: RequestState, cause: str) -> None:
        """A request has failed, and its host is suspended."""

    def recovered(self, state: RequestState) -> None:
        """A request was served, and has ended its host's suspension."""

    def forgotten(self, host: Host) -> None:
        """The user has cleared all that was learned of a host."""

    def terms_changed(self, origins: list[Origin]) -> None:
        """The user has edited the terms, which gives these origins another delay."""

    def warnings(self) -> Iterable[str]:
        """Lines for the summary at the end of the crawl."""
        return ()


@hooks.once_per_crawl
def observers_of(crawler: Crawler) -> list[Observer]:
    return []


class SendWrapper(Protocol):
    def __call__(
        self, send: hooks.Send, request: Request, state: RequestState | None
    ) -> hooks.Send:
        """What to call in place of `send`, after the request's last wait.

        A request that was not checked has no `state`.
        """


class FetchPreparer(Protocol):
    def __call__(self, fetch: Request, page: Request) -> None:
        """Make a request for robots.txt take the route that `page` would."""


class QueueStorage(Protocol):
    """Holds the requests of a PoliteQueue. An entry of a site's queue stands for one of them."""

    queues: dict[QueueKey, SiteQueue]

    @property
    def held_apart(self) -> int:
        """How many requests it holds outside those queues."""

    def push(self, request: Request) -> SiteQueue | None:
        """The queue that has taken the request, or None if it was stored already."""

    def pop_own(self) -> tuple[Request | None, bool]:
        """A request that is held apart and goes now, and whether the queues must wait."""

    def claim(self, entry: Any) -> Request | None:
        """The request for an entry that has left its queue, or None if it cannot go now."""

    def finished(self, request: Request) -> None:
        """A request that was claimed has been dropped, without reaching the engine."""

    def close(self) -> dict[str, list[int]]:
        """Returns the state that Scrapy's scheduler stores."""
