"""The verdict on a page that has used up its tries: it is broken only if its host worked."""

import math
from dataclasses import dataclass, field

from .tries import Failure, Fate, Role, Try

MAX_REMEMBERED = 10_000
MOST_SPARE_TRIES = 7
LEAST_CURED, PAGES_PER_CURE = 3, 50
MOST_NOT_CURED = 30  # After this many, retries have stopped helping.
ENOUGH_FAILED_ALONE = 3
SERVED_FOR_A_VERDICT = 2  # A limiter lets a single request through now and then.


@dataclass(slots=True)
class Pages:
    worked_at: float = -math.inf  # The latest new page or live control that was served began then.
    first_failed_at: dict[str, float] = field(default_factory=dict)
    held: list[Try] = field(default_factory=list)  # They are in the order of their failures.
    served_in_a_row: int = 0
    served: int = 0
    cured: int = 0  # These were served on a retry.
    not_cured: int = 0  # This many retries have failed since the last of those.
    failed_alone: int = 0
    has_banned: bool = False  # A control has failed with 403.

    @property
    def are_often_cured(self) -> bool:
        return self.cured >= max(LEAST_CURED, self.served / PAGES_PER_CURE)

    @property
    def last_try_goes_alone(self) -> bool:
        """A limit on connections refuses only in company."""
        return self.failed_alone < ENOUGH_FAILED_ALONE

    def note_failure(self, one: Try, now: float) -> None:
        self.served_in_a_row, one.failed_at = 0, now
        self.failed_alone += one.went_alone
        self.has_banned |= one.role is Role.CONTROL and one.failure is Failure.FORBIDDEN
        if one.role is Role.CONTROL:
            return
        # A retry that is not remembered failed long ago, or in another process.
        first = self.first_failed_at.setdefault(one.page, -math.inf if one.is_retry else now)
        one.failed_around_work = first < self.worked_at
        if len(self.first_failed_at) > MAX_REMEMBERED:
            del self.first_failed_at[next(iter(self.first_failed_at))]

    def is_kept(self, one: Try) -> bool:
        """Whether its tries are used up, with nothing to show that it is broken."""
        if not one.may_be_resent:
            return False
        if one.failure is Failure.TOO_MANY:
            return one.tries_left <= 0
        return one.tries_left < 0 and not one.failed_around_work

    def fate_of(self, one: Try, retries_help: bool) -> Fate:
        """What becomes of a page that failed while its host was not refusing."""
        if one.tries_left > 0:
            return Fate.AS_USUAL
        if self.is_kept(one):
            return Fate.FREE_TRY
        may_be_sound = retries_help and self.not_cured < MOST_NOT_CURED
        has_spare_try = may_be_sound and one.tries_left > -MOST_SPARE_TRIES
        return Fate.SPARE_TRY if has_spare_try and not self._fails_once(one) else Fate.HELD

    def note_served(self, one: Try) -> None:
        self.served_in_a_row += 1
        if one.is_live:
            self.worked_at = max(self.worked_at, one.started_at)
        if one.role is not Role.CONTROL:
            self.first_failed_at.pop(one.page, None)
            self.served, self.cured = self.served + 1, self.cured + one.is_retry
            self.not_cured = 0 if one.is_retry else self.not_cured

    def give_verdicts(self, served: Try, has_proof: bool) -> None:
        """Judge the pages that had failed when a request began which was then served."""
        is_enough = self.served_in_a_row >= SERVED_FOR_A_VERDICT
        for one in self.held:
            if one.failed_at <= served.started_at and (is_enough or self._fails_once(one)):
                self.give_verdict(one, has_proof)

    def give_verdict(self, one: Try, has_proof: bool) -> None:
        """Without proof that the host works now, the page is kept."""
        if not has_proof and one.failure is not Failure.FORBIDDEN:
            self.first_failed_at[one.page], one.failed_around_work = one.failed_at, False
        is_broken = one.failed_around_work or self._fails_once(one)
        one.fate = Fate.AS_USUAL if is_broken else Fate.SPARE_TRY

    def take_judged(self) -> list[Try]:
        judged = [one for one in self.held if one.fate is not Fate.HELD]
        self.held = [one for one in self.held if one.fate is Fate.HELD]
        return judged

    def _fails_once(self, one: Try) -> bool:
        """Stock Scrapy retries no 403."""
        return one.failure is Failure.FORBIDDEN and not self.has_banned
