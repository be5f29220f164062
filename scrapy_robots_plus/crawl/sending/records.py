"""All that a crawl knows about one request, for as long as Scrapy's downloader has it."""

import math
from dataclasses import dataclass
from enum import Enum, auto
from typing import NamedTuple

from scrapy import Request

from ...politeness.replies import Judged, Sent
from ...politeness.state import Origin, Visit


class Source(Enum):
    SCHEDULER = auto()
    OUTSIDE = auto()  # It came from download_async, as a media pipeline's requests do.
    FETCH = auto()  # It is our own, for a robots.txt or a tdmrep.json.


class Phase(Enum):
    """A request only moves down this list, but for going back from its slot to wait again."""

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
    queued: Visit | None  # This visit stands for the site's queue.
    is_from_far_end: bool


class Media(NamedTuple):
    """A download from outside the scheduler: the page that waits for it, and its own site."""

    page: object
    origin: Origin


class Failed(NamedTuple):
    """A failure, and the tries that its request had spent before it."""

    judged: Judged
    sent: Sent


@dataclass(eq=False, slots=True)
class Record:
    request: Request
    source: Source
    dispatch: Dispatch | None = None
    phase: Phase = Phase.CHECKING
    waiting: Waiting | None = None  # Only `Capacity` changes this, since it keeps the counts.
    visit: Visit | None = None  # There is none if the request bypasses its site's rules.
    reservation: Visit | None = None  # It keeps the queue from handing out the site's next request.
    is_given_up: bool = False  # The queue handed it out only to have it denied.
    slot: str | None = None  # It counts against this download slot.
    checked_at: float = -math.inf
    media: Media | None = None
    failed: Failed | None = None
