"""A host's failed pages: which of them seem broken, and whether retries have been helping."""

from collections import Counter

from .attempts import Attempt, Failure, History
from .evidence import LONG_RUN
from .neighbours import Neighbours

MOST_REMEMBERED = 100_000
MOST_FAILED_RUNS = 3
LEAST_CURED, PAGES_PER_CURE = 3, 50
FEW_FAILED, EARLY_PAGES_PER_CURE = 20, 10
MOST_NOT_CURED = 30  # After this many failed retries in a row, retries have stopped helping.
ENOUGH_NOT_CURED = 3
ENOUGH_FAILED_ALONE = 3
ENOUGH_FAILED_ONCE = 3


class FailedPages:
    """A page is cured if a retry of it is served.

    A limiter refuses with one status, so an error with another has got past it. Those errors are
    judged apart, or each page that waiting has cured would earn a broken URL more tries.
    """

    def __init__(self, last_served_at: float) -> None:
        self.last_served_at = last_served_at  # The start of the latest attempt that was served.
        # For each request that awaits a retry: when it first failed, and its last status.
        self._failed: dict[str, tuple[float, int]] = {}
        self._refusals: Counter[int] = Counter()  # The statuses that came during suspensions.
        self._refuses_with: int | None = None
        # The served retries, by the status of their last failure.
        self._cured: Counter[int] = Counter()
        # The failed retries since one was last served, by status.
        self._not_cured: Counter[int] = Counter()
        self.served_count = self._failed_alone = 0
        # The retries in a row that were served straight after a first try had failed.
        self._failed_once, self._has_new_failure, self._last_status = 0, False, 0
        self._neighbours: dict[int, Neighbours] = {}  # The other names at this address, by status.
        # Whether retries were helping those names at this host's latest failure.
        self._do_retries_help_others = False

    @property
    def count(self) -> int:
        return len(self._failed)

    @property
    def last_try_goes_alone(self) -> bool:
        """A connection limit rejects only concurrent requests, so the last retry is sent alone."""
        return self._failed_alone < ENOUGH_FAILED_ALONE

    @property
    def fail_only_once(self) -> bool:
        """Whether each first try fails and each retry is served, as behind a cold cache."""
        return self._failed_once >= ENOUGH_FAILED_ONCE

    def is_unlike_refusals(self, attempt: Attempt) -> bool:
        return attempt.failure is Failure.ERROR and self._refuses_with not in (None, attempt.status)

    def retries_help(self, shows_a_limiter: bool) -> bool:
        """Whether retries help against the limiter's status, or without a limiter against any."""
        status = self._refuses_with
        cured = self._cured.total()
        not_cured = self._not_cured.total() if status is None else self._not_cured[status]
        # Early in a crawl, a limiter can use up a page's tries before several others are cured.
        have_few_failed = self.count < FEW_FAILED
        is_good_start = have_few_failed and cured * EARLY_PAGES_PER_CURE > self.served_count
        is_enough = cured >= self._enough_cured or is_good_start or (shows_a_limiter and cured > 0)
        goes_by_others = self._do_retries_help_others and self.served_count < PAGES_PER_CURE
        return (is_enough or goes_by_others) and not_cured < MOST_NOT_CURED

    def may_hide_a_limiter(self, history: History, shows_a_limiter: bool) -> bool:
        """Whether a limiter that no host knows of yet may be what refuses the retries."""
        retries_in_vain = self._not_cured.total()
        # A flaky host would serve a retry by chance, so several retries must have failed first.
        seem_broken = retries_in_vain >= ENOUGH_NOT_CURED and not self.retries_help(shows_a_limiter)
        is_more_than_noise = max(history.sends, retries_in_vain) >= LONG_RUN and not shows_a_limiter
        return (seem_broken or is_more_than_noise) and not self._do_retries_help_others

    def seems_broken(self, attempt: Attempt, shows_a_limiter: bool) -> bool:
        # Another worker may have seen the first failure.
        failed_at, _ = self._failed.get(attempt.history.id, (attempt.history.failed_at, 0))
        if failed_at >= self.last_served_at or attempt.failure is Failure.BAN:
            return False
        if self._refuses_with is not None and self.is_unlike_refusals(attempt):
            cured = self._cured.total() - self._cured[self._refuses_with]
            return cured < self._enough_cured or self._not_cured[attempt.status] >= MOST_NOT_CURED
        return not self.retries_help(shows_a_limiter)

    def count_broken(self, shows_a_limiter: bool) -> int:
        if self.retries_help(shows_a_limiter):
            return 0
        return sum(failed_at < self.last_served_at for failed_at, _ in self._failed.values())

    def failed(self, attempt: Attempt) -> None:
        history = attempt.history
        failed_at, _ = self._failed.get(history.id, (min(history.failed_at, attempt.started_at), 0))
        was_tried_in_vain = failed_at < self.last_served_at and not attempt.was_suspended
        self._not_cured[attempt.status] += was_tried_in_vain
        self._failed_alone += attempt.went_alone
        self._has_new_failure = not history.has_failed_in_this_run
        if history.has_failed_in_this_run or attempt.status != self._last_status:
            self._failed_once = 0
        self._last_status = attempt.status
        self._do_retries_help_others = False
        if neighbours := attempt.neighbours:
            self._neighbours[attempt.status] = neighbours
            self._do_retries_help_others = neighbours.retries_help_others(self, attempt.started_at)
        if self.count >= MOST_REMEMBERED:
            # Little is lost, since each request's history still has its latest failure.
            self._failed.clear()
        self._failed[history.id] = failed_at, attempt.status
        history.note_failure(attempt.started_at)

    def refused(self, attempt: Attempt) -> None:
        """The failure has begun a suspension, or has come during one."""
        self._refusals[attempt.status] += 1
        if attempt.failure is Failure.TOO_MANY:
            self._refuses_with = attempt.status

    def served(self, started_at: float, history: History | None) -> None:
        self.served_count += 1
        self.last_served_at = max(self.last_served_at, started_at)
        if history and history.has_failed_in_this_run:
            _, status = self._failed.pop(history.id, (0, -1))
            self._cured[status] += 1
            self._failed_once += self._has_new_failure
            if neighbours := self._neighbours.get(status):
                neighbours.cured(self, started_at)
            self._not_cured.clear()
            self._refuses_with = max(self._refusals, key=self._refusals.__getitem__, default=None)
        else:
            self._failed_once = 0
        self._has_new_failure = False

    def forget(self, history: History) -> None:
        """The request will not be sent again."""
        self._failed.pop(history.id, None)

    @property
    def _enough_cured(self) -> float:
        return max(LEAST_CURED, self.served_count / PAGES_PER_CURE)
