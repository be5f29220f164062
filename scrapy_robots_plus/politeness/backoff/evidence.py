"""Whether a host's failures are more than its noise explains. This is a CUSUM test.

Noise is the share of requests that fail at any pace. Each answer adds to the score the logarithm
of how much likelier it is from a refusing host than from one with that noise. Noise is learned from
what slowing down does: a limiter grants as many pages a second as before, and a noisy host fewer.
"""

import math
from dataclasses import dataclass

from .pace import Backoff
from .tries import Role, Try

# These are tuned for `dev.py bench floor`.
ALARM = 5.0
FIRST_NOISE, LEAST_NOISE, MOST_NOISE = 0.04, 0.001, 0.25
NOISE_KEPT = 1 - 1 / 800  # Each page that is served leaves this much of a raised noise.
LONG_RUN = 6  # Noise seldom gives this many failures together.
MOST_WAITS = 3  # More are a window or an outage, whose length says nothing about noise.
LEAST_PAGES, MANY_PAGES = 4, 16
SLOWER = 1.4


@dataclass(slots=True)
class Evidence:
    score: float = 0
    noise: float = FIRST_NOISE
    has_shown_noise: bool = False
    failures: int = 0  # Neither noise nor a test that was served has explained these.
    measured_since: float | None = None
    pages: int = 0  # These were granted since then.
    best: float = math.inf  # These are the fewest seconds for each page between two refusals.
    recoveries: int = 0  # Since the first of these, no page was served and no control failed.

    @property
    def shows_refusals(self) -> bool:
        return self.score >= ALARM

    @property
    def shows_a_limiter(self) -> bool:
        """Whether the host has no noise to speak of, so that a single failure is a refusal."""
        return math.log(self._share_if_refusing / self.noise) >= ALARM

    @property
    def _share_if_refusing(self) -> float:
        return min(2 * self.noise + 0.4, 0.9)

    def count(self, one: Try) -> None:
        """Take in any answer, whether or not it is weighed."""
        is_served = one.failure is None
        self.pages += is_served and one.role is not Role.CONTROL
        # A stand-in that fails may be broken, so only a control's failure speaks of the host.
        if one.role is (Role.PAGE if is_served else Role.CONTROL):
            self.recoveries = 0

    def page_got_past_limit(self) -> None:
        """It failed in a way of its own, so any limiter has granted it."""
        self.pages += 1

    def page_failed(self, says_so: bool) -> None:
        """A host that `says_so` is believed, until slowing down has proved to be no cure."""
        is_believed = says_so and self.noise <= FIRST_NOISE
        self.score += ALARM if is_believed else math.log(self._share_if_refusing / self.noise)

    def run_ended_untested(self, run: int) -> None:
        """Only its first failure has been weighed."""
        for _ in range(min(run - 1, LONG_RUN)):
            self.page_failed(says_so=False)

    def test_failed(self) -> None:
        self.score += math.log(0.95 / self.noise)

    def test_served(self) -> None:
        self.score /= 2  # A limiter lets a single request through now and then.
        self.failures = 0

    def page_served(self) -> None:
        self.score += math.log((1 - self._share_if_refusing) / (1 - self.noise))
        if self.score <= 0:
            self.clear()
        if self.noise > FIRST_NOISE:
            self.noise *= NOISE_KEPT

    def clear(self) -> None:
        self.score = self.failures = 0

    def recovered(self, backoff: Backoff, run: int) -> bool:
        """Learn from a run of refusals that has just ended. True if they were only noise."""
        self.recoveries += 1
        if self.recoveries > LONG_RUN:  # No limiter tells tests from pages so well.
            return True
        # A limiter has nothing saved up when it refuses, so its rate shows between two refusals.
        now = backoff.refused_at
        if run >= LONG_RUN:
            self.noise = LEAST_NOISE if self.noise <= FIRST_NOISE else self.noise / 3
        if self.measured_since is None or backoff.refusals > MOST_WAITS:
            # It may come back with a lower limit.
            self.measured_since, self.pages, self.best = now, 0, 2 * self.best
            return False
        if not self.pages:  # Only controls are being served, so the pages may well be broken.
            self.noise = max(self.noise, FIRST_NOISE)
        # No limiter refuses a pace that is slower than one that it has kept up.
        was_slow_enough = backoff.too_short > SLOWER * self.best
        pages, best = self.pages, self.best
        seconds = (now - self.measured_since) / max(pages, 1)
        if pages < LEAST_PAGES and not was_slow_enough:
            self.best = min(2 * seconds, best)  # So few pages may be twice as quick as the limit.
            return False
        self.measured_since, self.pages, self.best = now, 0, min(seconds, best)
        if backoff.pace and seconds > SLOWER * best:
            self.has_shown_noise = True
            self.noise = min(1.5 * self.noise + 0.1, MOST_NOISE)
            self.best = min(seconds, 2 * best)  # The host may also have lowered its limit.
            return True
        if pages >= MANY_PAGES and not self.has_shown_noise:
            self.noise = LEAST_NOISE
        return False
