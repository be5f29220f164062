"""The verdict on a page that has used up its tries: it is broken only if its host worked."""

import math
from dataclasses import dataclass, field

from .tries import Failure, Fate, Role, Try

MAX_REMEMBERED = 10_000
MOST_SPARE_TRIES = 7
USUAL_ROUNDS, MOST_ROUNDS = 3, 10
LEAST_CURED, PAGES_PER_CURE = 3, 50
MOST_NOT_CURED = 30  # After this many, retries have stopped helping.
ENOUGH_FAILED_ALONE = 3
SERVED_FOR_A_VERDICT = 2  # A limiter lets a single request through now and then.


@dataclass(slots=True)
class Pages:
    worked_at: float = -math.inf  # The latest new page or live control that was served began then.
    # Each has the time of its latest failure, and its `Try.rounds`.
    failing: dict[str, tuple[float, int]] = field(default_factory=dict)
    held: list[Try] = field(default_factory=list)  # They are in the order of their failures.
    served_in_a_row: int = 0
    served: int = 0
    cured: int = 0  # These were served on a retry.
    not_cured: int = 0  # This many retries have failed since the last of those.
    failed_alone: int = 0
    has_banned: bool = False  # A control has failed with 403.
    control_failed_at: float = -math.inf
    refuses_with: int | None = None  # The last failed control or bare 429 had this status.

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
        if one.role is Role.CONTROL or one.failure is Failure.TOO_MANY:
            self.refuses_with = one.status
        if one.role is Role.CONTROL:
            self.control_failed_at = now
            return
        # A retry that is not remembered failed long ago, or in another process.
        failed_at, rounds = self.failing.get(one.page, (-math.inf if one.is_retry else now, 0))
        one.rounds = rounds + (failed_at < self.worked_at)
        self.failing[one.page] = now, one.rounds
        if len(self.failing) > MAX_REMEMBERED:
            del self.failing[next(iter(self.failing))]

    def is_like_refusals(self, one: Try) -> bool:
        return one.status == self.refuses_with

    def is_unlike_refusals(self, one: Try) -> bool:
        """Whether its host's refusals do not explain it, as a limiter's 429s explain no 502."""
        return one.failure is Failure.ERROR and self._has_another_status(one)

    def has_failed_too_often(self, one: Try) -> bool:
        """Free tries count here, or a limiter's refusals would keep a broken page for ever."""
        may_be_sound = self.are_often_cured or not self._has_another_status(one)
        most = MOST_ROUNDS if may_be_sound else USUAL_ROUNDS
        return one.rounds >= most and one.failure is not Failure.TOO_MANY

    def is_kept(self, one: Try) -> bool:
        """Whether its tries are used up, with nothing to show that it is broken."""
        if not one.may_be_resent:
            return False
        if one.failure is Failure.TOO_MANY:
            return one.tries_left <= 0
        return one.tries_left < 0 and not one.rounds

    def fate_of(self, one: Try, retries_help: bool) -> Fate:
        """What becomes of a page that failed while its host was not refusing."""
        if one.tries_left > 0:
            return Fate.AS_USUAL
        if self.is_kept(one):
            return Fate.FREE_TRY
        return Fate.SPARE_TRY if retries_help and self._has_spare_try(one) else Fate.HELD

    def note_served(self, one: Try) -> None:
        self.served_in_a_row += 1
        if one.is_live:
            self.worked_at = max(self.worked_at, one.started_at)
        if one.role is not Role.CONTROL:
            self.failing.pop(one.page, None)
            self.served, self.cured = self.served + 1, self.cured + one.is_retry
            self.not_cured = 0 if one.is_retry else self.not_cured

    def give_verdicts(self, served: Try, has_proof: bool) -> None:
        """Judge the pages that had failed when a request began which was then served."""
        is_enough = self.served_in_a_row >= SERVED_FOR_A_VERDICT
        for one in self.held:
            is_no_refusal = self._fails_once(one) or self.is_unlike_refusals(one)
            if one.failed_at <= served.started_at and (is_enough or is_no_refusal):
                self.give_verdict(one, has_proof)
            elif one.failed_at < self.control_failed_at <= served.started_at:
                one.fate = Fate.SPARE_TRY  # A strict limiter never serves two controls in a row.

    def give_verdict(self, one: Try, has_proof: bool) -> None:
        """Without proof that the host works now, the page is kept."""
        if not has_proof and one.failure is not Failure.FORBIDDEN:
            self.failing[one.page], one.rounds = (one.failed_at, 0), 0
        is_broken = one.rounds or self._fails_once(one)
        # The request that was served may be a retry, which shows that retries help again.
        may_be_sound = self.are_often_cured and self._has_spare_try(one)
        one.fate = Fate.AS_USUAL if is_broken and not may_be_sound else Fate.SPARE_TRY

    def release_for_long_pause(self) -> None:
        """With a free try, a broken page could use up each of a host's quotas for ever."""
        for one in self.held:
            one.fate = Fate.AS_USUAL if one.rounds else Fate.SPARE_TRY

    def take_judged(self) -> list[Try]:
        judged = [one for one in self.held if one.fate is not Fate.HELD]
        self.held = [one for one in self.held if one.fate is Fate.HELD]
        return judged

    def _has_another_status(self, one: Try) -> bool:
        return self.refuses_with is not None and not self.is_like_refusals(one)

    def _has_spare_try(self, one: Try) -> bool:
        has_some_left = one.tries_left > -MOST_SPARE_TRIES and not self._fails_once(one)
        return has_some_left and self.not_cured < MOST_NOT_CURED

    def _fails_once(self, one: Try) -> bool:
        """Stock Scrapy retries no 403."""
        return one.failure is Failure.FORBIDDEN and not self.has_banned
