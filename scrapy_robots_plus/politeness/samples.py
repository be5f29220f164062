"""The test of a run of failures: whether pages from elsewhere in the host's backlog fail too."""

import math
import random
from dataclasses import dataclass

FEW = 3  # It takes this many failures to raise a suspicion, and this many samples to confirm it.
SERVED_TO_CLEAR = 2  # A limiter lets a single request through now and then.
LONGEST_RUN_UNSAMPLED = 96
MOST_FAILED = 12  # A limiter that serves every other request would keep a test going for ever.
FRONT, FAR_END = 0.0, math.nextafter(1, 0)


@dataclass(slots=True)
class Samples:
    run_needed: int = FEW  # It takes this many failures in a row to begin a test.
    since: float | None = None  # When the test that is under way began.
    balance: int = 0  # Its failed samples, less those that were served.
    failed: int = 0
    served_at_once: int = 0  # Those of all tests count here.

    def begin(self, now: float) -> None:
        self.since, self.balance, self.failed = now, 0, 0

    def confirms(self, margin: int) -> bool:
        """Take in a failed sample, and say whether the host is now known to refuse."""
        self.balance, self.failed = self.balance + 1, self.failed + 1
        return self.balance >= margin or self.failed >= MOST_FAILED

    def served(self) -> None:
        self.balance, self.served_at_once = self.balance - 1, self.served_at_once + 1
        if self.balance <= -SERVED_TO_CLEAR:
            self.since = None
            self.test_less_often()

    def test_less_often(self) -> None:
        """The crawl goes on through the broken pages, with a test now and then."""
        self.run_needed = min(2 * self.run_needed, LONGEST_RUN_UNSAMPLED)


def place_of_sample(waits: int, has_broken_pages: bool) -> float:
    """Where among a host's waiting requests the next sample is, from 0 to just under 1.

    Once the samples have to wait, the two ends get turns too. A few sound pages behind many broken
    ones are seldom hit by chance. The refused pages at the front show if they were broken at all.
    """
    if has_broken_pages and waits:
        # A fixed order leaves no room for a long run of unlucky draws, with ever longer waits.
        return (random.random(), FRONT, FAR_END, random.random(), FRONT)[waits % 5]
    return FAR_END if waits % 5 in (2, 3) else random.random()
