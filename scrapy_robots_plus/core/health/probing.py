"""The wait for a host that fails: which request probes it next, and when its time is up."""

import math

from .attempts import LAST_FAILED, Attempt, Failure, Probe
from .pace import LONGEST_DELAY, LONGEST_SILENCE

SAMPLE_SIZE = 20
MOST_PRIORITIES_SAMPLED = 3


class Probing:
    """Probes go one at a time. When the time is up, a sample of the queue gets one try each."""

    def __init__(self, now: float) -> None:
        self.began_at = now
        self.deadline = math.inf  # The deadline moves with the number of requests at stake.
        self.is_time_up = False
        self.is_overdue = False  # The time is up, and the sample has failed too.
        # The kind of the latest failure, apart from pages that seem broken.
        self.failure = Failure.ERROR
        self.has_a_retry = False  # One of the requests that failed can go again as a probe.
        # False if the latest failure has another status than the host's limiter gives.
        self.is_for_refusals = True
        # The seconds into the wait at which a page first said "not now".
        self.said_not_now_after: float | None = None
        self._probes = self._denials = 0
        self._lowest_failed = math.inf  # The lowest priority among the requests that have failed.
        self.lowest_denied = -math.inf  # Requests below this priority are not denied yet.
        self._last_failed_at = now
        self.has_had_an_answer = False  # False while all failures were network errors.
        self._paused_until, self._paused_seconds = now, 0.0
        self._sample_budget = SAMPLE_SIZE
        self._sample: list[Probe] = []  # The sample's probes, with the next one last.
        self._sampled_from = 0  # This many requests were waiting for the latest sample.

    @property
    def is_sampling(self) -> bool:
        return bool(self._sample)

    @property
    def next_of_sample(self) -> Probe | None:
        return self._sample[-1] if self._sample else None

    def seconds(self, now: float) -> float:
        """How long the host has been waited for, beyond the pauses that it named."""
        return max(now, self._paused_until) - self.began_at - self._paused_seconds

    def note_failure(self, attempt: Attempt, now: float) -> None:
        self._last_failed_at = now
        self._lowest_failed = min(self._lowest_failed, attempt.history.priority)
        self.has_had_an_answer |= attempt.status > 0
        self._paused_seconds += max(attempt.paused_until - max(self._paused_until, now), 0)
        self._paused_until = max(self._paused_until, attempt.paused_until)

    def set_failure(self, failure: Failure, now: float) -> None:
        """A host's first "not now" gets its own time, however long a guess has taken."""
        self.failure = failure
        if failure not in (Failure.ERROR, Failure.PAUSE) and self.said_not_now_after is None:
            self.said_not_now_after, self.is_time_up = self.seconds(now), False
            self._sample, self._sample_budget, self._sampled_from = [], SAMPLE_SIZE, 0

    def choose_probe(self, lowest_priority: float) -> Probe:
        """Probes alternate: the next in order, the queue's far end, and the last to fail."""
        in_order, far_end = Probe(0, lowest_priority), Probe(1, lowest_priority)
        self._probes += 1
        return (LAST_FAILED, in_order, far_end)[self._probes % 3]

    def limits_of_wait(self, is_about_us: bool, now: float) -> tuple[float, float]:
        """The shortest and the longest wait before the next probe."""
        if self.failure is Failure.PAUSE:
            return 0, LONGEST_DELAY
        if self.seconds(now) >= LONGEST_SILENCE:
            return LONGEST_SILENCE, LONGEST_SILENCE
        return 0, LONGEST_SILENCE if is_about_us else LONGEST_DELAY

    def set_patience(self, seconds: float, now: float) -> None:
        self.deadline = self.began_at + self._paused_seconds + seconds
        self.is_time_up, self.is_overdue = now >= self.deadline, False

    def sample_or_end(self, waiting: int, tried: int, size: int) -> None:
        """Start a sample, or else become overdue. `tried` of the `waiting` requests have failed."""
        has_new_requests = size > 1 and waiting > max(tried, self._sampled_from)
        needs_last_probe = self._last_failed_at < self.deadline
        if self._sample_budget and (has_new_requests or needs_last_probe):
            count = min(size, waiting, self._sample_budget)
            positions = (step / count for step in range(count, 0, -1))
            # After a guess every retry is sent anyway, but after a "not now" it may be denied.
            says_not_now = self.failure is not Failure.ERROR
            self._sample = [Probe(one, takes_oldest_retry=says_not_now) for one in positions]
            self._sampled_from = waiting
        else:
            self.is_overdue = True

    def probe_started(self, has_just_failed: bool) -> None:
        if self._sample:
            self._sample_budget -= 1
            # The sample ends once it comes round to a request that has just failed.
            self._sample = [] if has_just_failed else self._sample[:-1]

    def requests_denied(self) -> None:
        """Requests that come later get a sample of their own.

        So do those of a lower priority, which no sample could reach before.
        """
        self._denials += 1
        may_sample_more = self._denials < MOST_PRIORITIES_SAMPLED and self.is_overdue
        self.lowest_denied = self._lowest_failed if may_sample_more else -math.inf
        self.is_overdue, self._last_failed_at = False, -math.inf
        self._sample_budget, self._sampled_from = SAMPLE_SIZE, 0
