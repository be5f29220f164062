"""What is known of each request in Scrapy's downloader. flow.py says what happens to it."""

import math
from dataclasses import dataclass
from enum import Enum, auto
from typing import NamedTuple

from scrapy import Request

from ...core.health.attempts import Probe
from ...core.origin import Origin
from ...core.pacing.gate import Reservation
from ...core.replies import Failed
from ...core.request import QueueHead, RequestState
from ..common.messages import COUNTED, HOP


class Source(Enum):
    SCHEDULER = auto()
    OUTSIDE = auto()  # It came from download_async, as a media pipeline's requests do.
    FETCH = auto()  # It is our own request for a file of rules, to which no rules apply.


class Phase(Enum):
    """A request only moves down this list, but for going back from its slot to take a turn."""

    CHECKING = auto()  # It is in our process_request, or has not got there yet.
    IN_MIDDLEWARES = auto()  # Its URL is allowed, and the later middlewares have it.
    TAKING_TURN = auto()
    IN_SLOT = auto()  # It has been let go, and may wait for Scrapy's delay or concurrency.
    SENT = auto()  # The site, or a middleware in its place, has it or has answered.


class Waiting(Enum):
    """How a request that waits bears on CONCURRENT_REQUESTS."""

    COUNTED = auto()  # It takes up one of them, and so holds up other sites.
    UNCOUNTED = auto()
    HELD = auto()  # It is uncounted, and stays so until there is room to send it.


class Dispatch(NamedTuple):
    """What one of our queues knew of a request when it handed it out."""

    slot: str
    queued: QueueHead | None
    probe: Probe | None
    lacks_rules: bool  # Its site's rules are not known yet.
    is_given_up: bool  # The queue has handed it out only to have it denied.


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
    state: RequestState | None = None  # There is none if the request bypasses its site's rules.
    failed: Failed | None = None
    is_counted: bool = False  # A budget has counted it, under an earlier state or try.
    # `Capacity` keeps the next two, `Slots` the third and `Scraping` the last.
    waiting: Waiting | None = None
    reservation: Reservation | None = None
    slot: str | None = None
    media: Media | None = None


class Downloads(dict[Request, Download]):
    """The downloads that are under way, by their requests."""

    _scheduled: Request | None = None
    _dispatch: Dispatch | None = None

    def handed_out(self, request: Request, dispatch: Dispatch) -> None:
        """Our queue gave a request. It counts only from `begin`, since it may yet be dropped."""
        self._scheduled, self._dispatch = request, dispatch

    def scheduler_gave(self, request: Request | None) -> None:
        """Note a custom scheduler's request. A dispatch stays only if it is of this same one."""
        if request is not self._scheduled:
            self._scheduled, self._dispatch = request, None

    def begin(self, request: Request) -> Download:
        is_scheduled = request is self._scheduled
        if request in self:  # The same object is being downloaded twice at once.
            request = request.copy()
        if is_scheduled:
            download = Download(request, Source.SCHEDULER, self._dispatch)
            self._scheduled = self._dispatch = None
        else:
            download = Download(request, Source.FETCH if HOP in request.meta else Source.OUTSIDE)
        download.is_counted = request.meta.pop(COUNTED, False)
        self[request] = download
        return download

    def is_from_outside(self, request: Request) -> bool:
        download = self.get(request)
        return download is None or download.source is not Source.SCHEDULER
