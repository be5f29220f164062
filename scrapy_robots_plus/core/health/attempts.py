"""One attempt at a page, the history of its request, and what becomes of it if it fails."""

import math
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import NamedTuple
from uuid import uuid4

from .neighbours import Neighbours

MOST_SENDS, MOST_SENDS_ON_A_GUESS = 20, 10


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
    # If none is untried, the oldest retry goes instead, since it may be from an earlier outage.
    takes_oldest_retry: bool = False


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
    """An attempt that has failed: what its sender knows, and then what its host's health finds."""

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

    is_news: bool = False  # The attempt started after the host's state last changed.
    was_suspended: bool = False
    is_repeated: bool = False  # No page has been served since this request last failed.
    is_from_far_end: bool = False  # An untried request went out of order, as a probe.
    is_lone: bool = False  # No other request takes turns with this one at probing the host.
    seems_broken: bool = False
    is_worn_out: bool = False  # The request has failed in several runs.
    is_at_stake: bool = False  # The request is one of those that the host is waited for.

    @property
    def is_a_guess(self) -> bool:
        return self.failure is Failure.ERROR or self.seems_broken

    @property
    def suits_a_probe(self) -> bool:
        has_tries_to_spare = self.may_be_free or self.retries_left > 1
        return has_tries_to_spare and not (self.seems_broken or self.is_worn_out)

    def decide(self, rests_on_a_guess: bool, is_kept_by_a_job: bool) -> Retry:
        if self.is_worn_out and self.history.failed_runs > self.retries_allowed:
            return Retry.NEVER
        if not (self.may_be_free and self._earns_a_free_try):
            return Retry.USUAL
        most = MOST_SENDS_ON_A_GUESS if rests_on_a_guess and self.is_lone else MOST_SENDS
        retries_left = max(self.retries_left, 0)
        if self.history.sends + retries_left < most:
            return Retry.FREE
        stays_in_job = is_kept_by_a_job and self.can_stay_in_job and not retries_left
        return Retry.NEXT_RUN if stays_in_job else Retry.USUAL

    @property
    def _earns_a_free_try(self) -> bool:
        is_last_try, was_a_probe = self.retries_left <= 0, self.probe is LAST_FAILED
        if not self.is_at_stake:
            # We chose when to send this last try, so it must not end the request.
            return is_last_try and was_a_probe
        is_paused = self.failure is Failure.LONG_PAUSE
        return self.was_suspended or is_last_try or was_a_probe or is_paused
