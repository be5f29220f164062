"""The requests that have left a job's or a fleet's queue, and stay stored until they are done.

A claim ends only once all that came of its request is stored, its items included.
"""

from abc import ABC, abstractmethod
from typing import Generic, TypeVar

from scrapy import Request
from scrapy.crawler import Crawler

from .. import hooks
from .feeds import Feeds
from .suspects import Suspects
from .unbuilt import Unbuilt

Id = TypeVar("Id")


class Ledger(ABC, Generic[Id]):
    """A subclass writes each change to where its requests are stored."""

    def __init__(self, crawler: Crawler, follows_a_kill: bool) -> None:
        self.claims: dict[Request, Id] = {}
        self.held: dict[Request, Id] = {}  # These are finished, but wait for a feed.
        self.suspects, self.unbuilt = Suspects(crawler, self), Unbuilt(crawler)
        self._feeds = Feeds(crawler, self._items_stored, follows_a_kill)
        self._struck: set[Request] = set()
        hooks.when_finished(hooks.engine_of(crawler), self._finished)

    def note_strikes(self, request: Request, strikes: int) -> None:
        self._struck.add(request)
        self.write_strikes(request, strikes)

    def _finished(self, request: Request) -> None:
        if request not in self.claims:
            return
        if request in self._struck:
            self._struck.remove(request)
            self.write_strikes(request, 0)
        id = self.claims.pop(request)
        self.suspects.finished(request)
        if self._feeds.holds(request):
            self.held[request] = id
            self.write_held(id)
        else:
            self.write_done(id, was_held=False)

    def _items_stored(self, request: Request) -> None:
        self.write_done(self.held.pop(request), was_held=True)

    @abstractmethod
    def write_strikes(self, request: Request, strikes: int) -> None: ...

    @abstractmethod
    def write_held(self, id: Id) -> None: ...

    @abstractmethod
    def write_done(self, id: Id, was_held: bool) -> None: ...

    @abstractmethod
    def set_aside(self, request: Request) -> str:
        """End the claim of a request that kills its process, and say where the user finds it."""
