"""A site that keeps failing, and when it is tried again."""

import math
import random
from dataclasses import dataclass

from ...robotstxt.text import printable
from ...urls import Site
from .failures import FetchFailure

FIRST_RETRIES = (1.0, 4.0, 15.0, 30.0)
LATER_RETRY = 60.0
LONGEST_RETRY = 600.0  # Once a site has failed for this long, its retries are this far apart.
JITTER = 0.25  # Without jitter, all names on one server would be retried together.
REMEMBERED = 600.0
LEAST_ATTEMPTS = 3


@dataclass(eq=False, slots=True)
class Outage:
    """A run of failures, of an origin's robots.txt or of a host's pages."""

    cause: str
    began_at: float
    attempts: int = 0
    tried_at: float = -math.inf  # When the latest attempt started.
    failed_at: float = -math.inf  # When it ended.
    retry_at: float = -math.inf
    probe_at: float = -math.inf  # The site's turn to be tried, while our own network may be down.
    asked_for: float = 0  # The site asked for this many seconds, if it named a time.
    waited: float = 0  # The sum of the waits that the site asked for before `asked_for`.
    excused: float = 0  # The part of `waited` that is yet to be taken off the outage's age.
    unresolved: bool = False
    # The attempts in a row at which the name did not resolve, while other names did.
    times_missing: int = 0
    is_users_no: bool = False
    last: FetchFailure | None = None
    path: str = "/robots.txt"  # The file that could not be read. It means nothing if pages failed.
    other_failures: int = 0  # The failures that did not say "not now".
    jitter: float = 1  # The random factor of the latest early retry.

    @property
    def is_final(self) -> bool:
        """Whether it is a "no": the user's own, or a name that does not exist.

        One attempt is no proof of the latter, since the resolver may be only just back.
        """
        return self.times_missing >= 2 or self.is_users_no

    @property
    def is_of_extra_file(self) -> bool:
        return self.path != "/robots.txt"

    @property
    def due_at(self) -> float:
        return max(self.retry_at, self.probe_at)

    def describe(self, site: Site) -> str:
        tries = f", after {self.attempts} attempts" if self.attempts > 1 else ""
        named_by = self.last and self.last.named_by
        pause = f". {named_by.advice(site)}" if named_by else ""
        return f"{printable(site.origin + self.path)} gave {self.cause}{tries}{pause}"

    def retry_now(self) -> None:
        self.retry_at = self.probe_at = -math.inf

    def set_probe_time(self, probe_at: float) -> None:
        self.probe_at = probe_at

    def add(self, failure: FetchFailure, started_at: float, now: float) -> None:
        # Time that the site asked for does not count towards the outage's age.
        self.excused += self.asked_for
        if self.excused and not failure.retry_after:
            self.began_at, self.excused = min(self.began_at + self.excused, now), 0
        self.cause, self.tried_at, self.attempts = failure.cause, started_at, self.attempts + 1
        self.other_failures += not failure.says_not_now
        self.waited += self.asked_for
        self.asked_for = failure.retry_after or 0
        self.unresolved, self.is_users_no = failure.unresolved, failure.is_users_no
        self.last, self.failed_at = failure, now
        self.times_missing = self.times_missing + 1 if failure.resolver_works else 0
        if self.asked_for:
            self.asked_for = max(self.asked_for, 1, min(self.attempts - 4, LATER_RETRY))
            seconds = self.asked_for + min(self.asked_for, LATER_RETRY) * random.uniform(0, JITTER)
        elif self.is_final:
            seconds = LATER_RETRY
        elif (later := self.attempts - len(FIRST_RETRIES) - 1) < 0:
            self.jitter = random.uniform(1 - JITTER, 1 + JITTER)
            seconds = FIRST_RETRIES[self.attempts - 1] * self.jitter
        elif now < self.began_at + LONGEST_RETRY:
            seconds = LATER_RETRY * 2 ** min(later, 3) * random.uniform(1 - JITTER, 1)
        else:
            seconds = LONGEST_RETRY + random.uniform(0, LATER_RETRY)
        self.retry_at = now + seconds
