"""Whether a host's failures are more than its noise explains. This is a CUSUM test.

Noise is the share of requests that fail at any pace. Each answer adds to the score the logarithm
of how much likelier it is from a refusing host than from one with that noise. Noise is learned from
what slowing down does: a limiter grants as many pages a second as before, and a noisy host fewer.
"""

import math
from dataclasses import dataclass

from .pace import Backoff

# These are tuned for `dev.py bench floor`.
ALARM = 5.0
FIRST_NOISE, LEAST_NOISE, MOST_NOISE = 0.04, 0.001, 0.25
NOISE_KEPT = 1 - 1 / 800  # A raised noise decays by this factor with each page that is served.
LONG_RUN = 6  # Noise seldom gives this many failures together.
MOST_WAITS = 3  # More refusals in a row mean a window or an outage, which says nothing about noise.
LEAST_PAGES, MANY_PAGES = 4, 16
SLOWER = 1.4
FIRST_RUN, LONGEST_RUN = 3, 24  # A probe follows this many failures in a row.
MOST_WAITS_IN_VAIN = 2


@dataclass(slots=True)
class Evidence:
    score: float = 0
    noise: float = FIRST_NOISE
    has_shown_noise: bool = False
    failures: int = 0  # The failures that neither noise nor a served probe has explained.
    measured_since: float | None = None
    pages: int = 0  # The pages that were served since `measured_since`.
    best: float = math.inf  # The best pace seen between two refusals, in seconds for each page.
    run: int = 0  # The number of failures in a row.
    run_needed: int = FIRST_RUN
    waits_in_vain: int = 0  # The waits after which the retry of the last failed page failed again.
    is_conclusive: bool = False  # The latest failure has shown that the host is failing.

    @property
    def shows_broken_sections(self) -> bool:
        """Whether probes have been served lately, in the middle of runs of failures."""
        return self.run_needed > FIRST_RUN

    @property
    def shows_a_limiter(self) -> bool:
        """Whether the host has no noise to speak of, so that a single failure is a refusal."""
        return math.log(self._share_if_refusing / self.noise) >= ALARM

    @property
    def _share_if_refusing(self) -> float:
        return min(2 * self.noise + 0.4, 0.9)

    def failed(self, says_so: bool, is_test: bool, got_past_limiter: bool) -> None:
        """Weigh a failure. A test is a probe, or a retry with no page served since it failed."""
        # Believe a host that says "not now", until slowing down has proved not to help.
        is_believed = says_so and self.noise <= FIRST_NOISE
        self.run += 1
        if is_test:
            self.failures += 1
            self.score += math.log(0.95 / self.noise)
        elif got_past_limiter:
            self.pages += 1
        else:
            self.failures += 1
            if is_believed:
                self.score += ALARM
            elif says_so or self.run == 1:
                # Only the first error of a run counts, since the rest may be one broken section.
                self.score += math.log(self._share_if_refusing / self.noise)
        # A broken section counts once, so a score of twice the alarm must be the host's own.
        is_overwhelming = not says_so and self.score >= 2 * ALARM
        may_be_a_section = self.shows_broken_sections and not is_overwhelming
        is_overruled = may_be_a_section and not (is_test or is_believed)
        self.is_conclusive = self.score >= ALARM and not is_overruled

    def calls_for_a_probe(self) -> bool:
        return self.score >= ALARM or self.run >= self.run_needed

    def refused(self) -> None:
        """A request has failed while the host is suspended."""
        self.run += 1

    def granted(self, is_cured: bool) -> None:
        """Count any page that was served, whether or not it is weighed."""
        self.pages += 1
        if is_cured:
            self.waits_in_vain = 0

    def others_have_sent(self) -> None:
        """This process gets only a share of the pages, so their rate says nothing about noise."""
        self.measured_since = None

    def late_page_served(self, is_host_failing: bool) -> None:
        """A page from before the suspension was served, so the failures were not in a row."""
        self.run -= is_host_failing

    def served(self, is_probe: bool) -> None:
        self.run = 0
        if is_probe:
            self.score /= 2  # A limiter lets a single request through now and then.
            self.failures, self.run_needed = 0, min(2 * self.run_needed, LONGEST_RUN)
            return
        self.run_needed = max(self.run_needed - 1, FIRST_RUN)
        self.score += math.log((1 - self._share_if_refusing) / (1 - self.noise))
        if self.score <= 0:
            self.score = self.failures = 0
        if self.noise > FIRST_NOISE:
            self.noise *= NOISE_KEPT

    def limiter_found(self) -> None:
        """What seemed to be noise was a limiter, whose rate is yet to be measured."""
        self.noise, self.has_shown_noise, self.run_needed = LEAST_NOISE, False, FIRST_RUN
        self.measured_since, self.best = None, math.inf

    def start_anew(self) -> None:
        self.score = self.failures = self.run = 0

    def waited_in_vain(self) -> bool:
        """Count a wait that did not help. True once the pages, and not the host, seem at fault."""
        self.waits_in_vain, self.noise = self.waits_in_vain + 1, max(self.noise, FIRST_NOISE)
        if self.waits_in_vain < MOST_WAITS_IN_VAIN:
            return False
        self.run_needed = min(2 * self.run_needed, LONGEST_RUN)
        self._raise_noise()
        return True

    def _raise_noise(self) -> None:
        self.has_shown_noise = True
        self.noise = min(1.5 * self.noise + 0.1, MOST_NOISE)

    def recovered(self, backoff: Backoff) -> bool:
        """Learn from a run of refusals that has just ended. True if they were only noise."""
        # A limiter has nothing saved up when it refuses, so its rate shows between two refusals.
        now = backoff.refused_at
        if self.run > LONG_RUN:
            self.noise = LEAST_NOISE if self.noise <= FIRST_NOISE else self.noise / 3
        if self.measured_since is None or backoff.refusals > MOST_WAITS:
            # After an outage the host may have a lower limit, so measure anew.
            self.measured_since, self.pages, self.best = now, 0, 2 * self.best
            return False
        # No limiter refuses a pace that is slower than one that it has kept up.
        was_slow_enough = backoff.too_short > SLOWER * self.best
        pages, best = self.pages, self.best
        seconds = (now - self.measured_since) / max(pages, 1)
        if pages < LEAST_PAGES and not was_slow_enough:
            # A pace from so few pages may be twice as quick as the real limit.
            self.best = min(2 * seconds, best)
            return False
        self.measured_since, self.pages, self.best = now, 0, min(seconds, best)
        if backoff.pace and seconds > SLOWER * best:
            self._raise_noise()
            self.best = min(seconds, 2 * best)  # The host may also have lowered its limit.
            return True
        if pages >= MANY_PAGES and not self.has_shown_noise:
            self.noise = LEAST_NOISE
        return False
