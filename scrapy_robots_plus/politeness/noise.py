"""The failures that slowing down does not cure, and the trial that measures them.

A limiter that has just refused has nothing saved up. So it cannot refuse a pace below the one at
which it has served pages since then, and whatever fails at such a pace is noise.
"""

import math
from collections import deque
from dataclasses import dataclass, field

# These are tuned for `dev.py bench floor`.
USUAL_NOISE, MOST_NOISE = 0.3, 0.7
SLOW, LONGEST, TRIAL = 1.1, 1.25, 1.5  # These delays are multiples of the sustained one.
PAGES_MEASURED, LEAST_PAGES_MEASURED = 24, 8
MEMORY = 200  # A share of failures is taken over this many requests.
MOST_IN_A_ROW, MOST_SLOW_IN_A_ROW = 10, 3  # A longer run is an outage or a window, and no noise.


@dataclass(slots=True)
class Share:
    """The share of failures among recent requests."""

    failures: float = 0
    requests: float = 0

    def add(self, has_failed: bool) -> None:
        self.keep(1 - 1 / MEMORY)
        self.failures, self.requests = self.failures + has_failed, self.requests + 1

    def keep(self, part: float) -> None:
        self.failures, self.requests = part * self.failures, part * self.requests

    @property
    def value(self) -> float:
        return self.failures / (self.requests + 2)


@dataclass(slots=True)
class Noise:
    sustained: float = math.inf  # The seconds per page that the host has been seen to keep up.
    is_trial_due: bool = False
    overall: Share = field(default_factory=Share)
    while_slow: Share = field(default_factory=Share)
    slow_in_a_row: int = 0
    failed_at: deque[float] = field(default_factory=lambda: deque(maxlen=MEMORY))
    served_at: deque[float] = field(default_factory=lambda: deque(maxlen=PAGES_MEASURED))

    def share(self, is_proven: bool) -> float:
        """The share of requests that fail at any pace. `is_proven` says that some do."""
        uncured = self.while_slow.value
        # Few requests go slowly enough to count, so their share is rounded up.
        rounded_up = USUAL_NOISE if is_proven else min(2 * uncured, USUAL_NOISE)
        return min(max(uncured, rounded_up), self.overall.value, MOST_NOISE)

    def is_slow(self, spacing: float) -> bool:
        """Whether a learned delay is long enough to cure a limiter."""
        return spacing >= SLOW * self.sustained

    def served(self, started_at: float, spacing: float) -> None:
        self.served_at.append(started_at)
        self.overall.add(False)
        for _ in range(min(self.slow_in_a_row, MOST_SLOW_IN_A_ROW)):
            self.while_slow.add(True)
        self.slow_in_a_row = 0
        if self.is_slow(spacing):
            self.while_slow.add(False)

    def failed(self, now: float, spacing: float, in_a_row: int) -> None:
        self.slow_in_a_row += self.is_slow(spacing)
        if in_a_row <= MOST_IN_A_ROW:
            self.overall.add(True)
            self.failed_at.append(now)

    def lower_sustained(self, now: float) -> None:
        self.sustained = min(self.sustained, self._seconds_per_page(now))

    def begin_trial(self, now: float) -> None:
        """Measure the host's pace anew, since it may have changed, and go more slowly than that."""
        self.slow_in_a_row = 0
        if (measured := self._seconds_per_page(now)) < math.inf:
            self.sustained, self.is_trial_due = measured, True
            self.while_slow.keep(0.7)

    def forget_burst(self, now: float) -> None:
        """A long run of refusals shows that the burst before it was no pace to go by."""
        self.slow_in_a_row, self.is_trial_due = 0, False
        if (measured := self._seconds_per_page(now)) < math.inf:
            self.sustained = max(self.sustained, measured)

    def take_pace_bounds(self) -> tuple[float, float]:
        """The least and the most that the learned delay may be after a recovery."""
        is_trial, self.is_trial_due = self.is_trial_due, False
        if is_trial:
            return TRIAL * self.sustained, TRIAL * self.sustained
        return 0, LONGEST * self.sustained

    def _seconds_per_page(self, now: float) -> float:
        """The pace since the first failure among the latest pages, if there are enough of them."""
        oldest = self.served_at[0] if len(self.served_at) == PAGES_MEASURED else -math.inf
        since = next((at for at in self.failed_at if at >= oldest), now)
        pages = sum(at >= since for at in self.served_at)
        return (now - since) / (pages - 1) if pages >= LEAST_PAGES_MEASURED else math.inf
