"""What is known of each request in Scrapy's downloader. flow.py says what happens to it."""

import math
from dataclasses import dataclass
from enum import Enum, auto
from typing import NamedTuple

from scrapy import Request
from scrapy.http import Headers

from ...core.health.attempts import Probe
from ...core.origin import Origin
from ...core.pacing.gate import Reservation
from ...core.replies import Failed
from ...core.request import QueueHead, RequestState
from ...core.rules.failures import ErrorSnapshot
from ..common.history import HISTORY
from ..common.messages import COUNTED, HOP
from ..fetch.requests import Hop, live_hop_of


class Source(Enum):
    SCHEDULER = auto()
    OUTSIDE = auto()  # The request came from download_async, as a media pipeline's do.
    FETCH = auto()  # The request is our own, for a file of rules. No rules apply to it.


class Phase(Enum):
    """A request only moves down this list, but for going back from its slot to take a turn."""

    CHECKING = auto()  # The request is in our process_request, or has not got there yet.
    IN_MIDDLEWARES = auto()  # The URL is allowed, and the later middlewares have the request.
    TAKING_TURN = auto()
    IN_SLOT = auto()  # The request has been let go, and may wait for Scrapy's delay or concurrency.
    SENT = auto()  # The request has gone to the site, or a middleware has answered it.


class Waiting(Enum):
    """How a request that waits bears on CONCURRENT_REQUESTS."""

    COUNTED = auto()  # The request counts against the limit, and so holds up other sites.
    UNCOUNTED = auto()
    HELD = auto()  # The request is uncounted, and stays so until there is room to send it.


class Dispatch(NamedTuple):
    """What one of our queues knew of a request when it handed it out."""

    slot: str
    queued: QueueHead | None
    probe: Probe | None
    lacks_rules: bool  # The site's rules are not known yet.
    is_given_up: bool  # The queue has handed the request out only to have it denied.


class Media(NamedTuple):
    """A download from outside the scheduler: the page that waits for it, and its own site."""

    page: object
    origin: Origin


@dataclass(eq=False, slots=True)
class Download:
    request: Request
    source: Source
    dispatch: Dispatch | None = None
    phase: Phase = Phase.CHECKING
    checked_at: float = -math.inf
    state: RequestState | None = None  # None if the request bypasses its site's rules.
    failed: Failed | None = None
    # The state under which the request was sent. `state` may be that of a handler's redirect.
    sent: RequestState | None = None
    network_error: ErrorSnapshot | None = (
        None  # The request is denied since its host gave this error.
    )
    retry_after_headers: Headers | None = None  # The answer's headers, if they have Retry-After.
    hop: Hop | None = None  # This keeps a fetch's hop alive.
    free_tries: int = 0  # The meta key retry_times includes this many for now.
    is_counted: bool = False  # A budget has counted the request, under an earlier state or try.
    # `Capacity` sets `waiting` and `reservation`, `Slots` sets `slot`, and `Scraping` sets `media`.
    waiting: Waiting | None = None
    reservation: Reservation | None = None
    slot: str | None = None
    media: Media | None = None

    def started(self, state: RequestState, at: float, proxy: str | None = None) -> None:
        self.sent = state
        state.started(at, proxy)
        # Spiders and redirects copy meta, and only a retry may inherit the history.
        if state.history:
            self.request.meta.pop(HISTORY, None)

    def show_free_tries(self, sends: int) -> None:
        """Middlewares may take another route for a retry, so process_request sees every try."""
        counted = self.request.meta.get("retry_times", 0)
        self.free_tries = max(sends - counted, 0)
        self.request.meta["retry_times"] = counted + self.free_tries

    def hide_free_tries(self, request: Request) -> None:
        """The request, or one that a middleware gave in its place, has left process_request."""
        if self.free_tries:
            meta = request.meta
            meta["retry_times"] = max(meta.get("retry_times", 0) - self.free_tries, 0)
            self.free_tries = 0


class Downloads(dict[Request, Download]):
    """The downloads that are under way, by their requests."""

    def __init__(self) -> None:
        self.unstorable: set[Request] = set()  # The scheduled requests that a stop waits for.
        self._scheduled: Request | None = None
        self._dispatch: Dispatch | None = None

    def handed_out(self, request: Request, dispatch: Dispatch) -> None:
        """Our queue gave a request. It counts only from `begin`, since it may yet be dropped."""
        self._scheduled, self._dispatch = request, dispatch

    def handed_out_for_the_stop(self, request: Request) -> None:
        """The request has not waited in its queue, so it has no dispatch, and waits here."""
        self._scheduled, self._dispatch = request, None
        self.unstorable.add(request)

    def scheduler_gave(self, request: Request | None) -> None:
        """Note a custom scheduler's request. A dispatch stays only if it is of this same one."""
        if request is not self._scheduled:
            self._scheduled, self._dispatch = request, None

    def begin(self, request: Request) -> Download:
        is_scheduled = request is self._scheduled
        hop = live_hop_of(request) if HOP in request.meta else None
        if request in self:  # The same object is being downloaded twice at once.
            request = request.copy()
        if is_scheduled:
            download = Download(request, Source.SCHEDULER, self._dispatch, hop=hop)
            self._scheduled = self._dispatch = None
        else:
            download = Download(request, Source.FETCH if hop else Source.OUTSIDE, hop=hop)
        download.is_counted = request.meta.pop(COUNTED, False)
        self[request] = download
        return download

    def is_from_outside(self, request: Request) -> bool:
        download = self.get(request)
        return download is None or download.source is not Source.SCHEDULER
