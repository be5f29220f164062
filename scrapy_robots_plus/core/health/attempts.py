"""One attempt at a page, the history of its request, and what becomes of it if it fails."""

import math
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import NamedTuple
from uuid import uuid4

from .neighbours import Neighbours


class Failure(Enum):
    """The kinds of failure. With each but ERROR, the site says "not now"."""

    ERROR = auto()  # A 5xx or a network error.
    TOO_MANY = auto()  # A 420, 429 or 430 that names no time.
    BLOCKED = auto()  # A bot challenge or a block page.
    BAN = auto()  # A 403 that robots.txt gets too.
    PAUSE = auto()  # The answer names a time of up to a minute.
    LONG_PAUSE = auto()  # The pause alone holds requests back, so the pace learns nothing.


class Retry(Enum):
    """The retry decision for a failed request."""

    USUAL = auto()  # The request is retried if it has tries left, as in stock Scrapy.
    FREE = auto()  # The request is retried, and this try does not count against RETRY_TIMES.
    NEXT_RUN = auto()  # The request has been sent too often, and stays in the job.
    NEVER = auto()  # The request has had its tries in earlier runs.
    AFTER_CHECK = auto()  # The request got a bare 403, and waits while robots.txt is asked for.


class Probe(NamedTuple):
    """Which of a host's waiting requests goes next. If none fits, the usual one goes.

    No probe may go ahead of an untried request of a higher priority.
    """

    # The place among the untried requests, from 0 for the next to 1 for the last.
    # If none is untried, it is the place among the retries. None stands for the last to fail.
    position: float | None
    lowest_priority: float = -math.inf


LAST_FAILED = Probe(None)


@dataclass(eq=False, slots=True)
class History:
    """What has happened to a request that has failed. Its retries carry this along."""

    priority: int  # The request's first priority, which Scrapy lowers for each retry.
    sends: int = 0  # How often it has been sent in this run.
    failed_runs: int = 0
    failed_at: float = math.inf  # When its latest failed attempt in this run started.
    suits_a_probe: bool = False
    waits_for_next_run: bool = False
    id: str = field(default_factory=lambda: uuid4().hex[:16])

    @property
    def has_failed_in_this_run(self) -> bool:
        return self.failed_at < math.inf

    def note_failure(self, started_at: float) -> None:
        self.failed_runs += not self.has_failed_in_this_run
        self.failed_at = started_at


@dataclass(slots=True)
class Attempt:
    """An attempt that has failed."""

    history: History
    started_at: float
    failure: Failure
    status: int = 0  # 0 stands for a network error.
    probe: Probe | None = None
    went_alone: bool = False
    retries_allowed: int = 0
    retries_left: int = 0
    may_be_free: bool = False  # Whether the request may get tries beyond the usual ones.
    can_stay_in_job: bool = False
    paused_until: float = -math.inf  # The end of the pause that binds the whole host.
    # All names at this address that failed with this status share one object.
    neighbours: Neighbours | None = None
