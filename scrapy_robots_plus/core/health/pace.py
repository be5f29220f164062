"""The delay that is learned from a host's refusals. It spaces the starts of requests.

While a host refuses, the delay doubles until a request gets through. The pace that it allows then
lies between two figures: the delay at which it began to refuse, and the time between two recoveries
divided by the requests granted in it. The delay starts from there and shrinks, slowly at first,
until the host refuses again or it is gone.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, fields, replace

LONGEST_DELAY = 60.0
LONGEST_SILENCE = 600.0  # Some bans lift only after a silence.
SHORTEST_DELAY = 0.002
LAPSE = 600.0
RARE = 200  # Errors that are this many requests apart are no rate limit.
# These are tuned for `dev.py bench limits`.
FIRST_WAIT = 0.28
MARGIN = 1.01
FIRST_SPAN, LONGEST_SPAN = 21.0, 250.0
FIRST_WAIT_IN_A_BAN = 4.0  # A common ban lifts only after ten silent seconds.
SLACK = 0.82  # An estimate this far below the pace shows that the pace was too slow.


@dataclass(slots=True)
class Backoff:
    pace: float = 0  # The estimate that is in use, in seconds for each request.
    span: float = FIRST_SPAN  # After this many requests the delay is half the pace.
    estimate: float = 0  # The latest estimate, whether it is used or not.
    caution: float = 0  # A delay that follows a recovery, and is gone within ten requests.
    granted: int = 0  # The requests that started since `recovered_at` and were not refused.
    refusals: int = 0  # The refusals in a row. Those that were in flight together count once.
    wait: float = 0  # The delay while the host refuses.
    ceiling: float = LONGEST_DELAY  # The upper limit for the next estimate.
    too_short: float = 0  # The host began to refuse at this delay.
    is_limit: bool = False  # The host said 429.
    recovered_at: float | None = None
    refused_at: float = -LAPSE
    next_start: float = 0

    @property
    def delay(self) -> float:
        if self.refusals:
            return self.wait
        halvings = (max(self.granted, 0) / self.span) ** 2.5
        steady = self.pace * MARGIN * 0.5**halvings if halvings < 9 else 0
        delay = max(steady, self.caution * 0.5**self.granted if 0 <= self.granted < 9 else 0)
        return min(delay, LONGEST_DELAY) if delay >= SHORTEST_DELAY else 0

    def has_lapsed(self, now: float) -> bool:
        return now > self.next_start + max(LAPSE - self.delay, LONGEST_DELAY)

    def started(self, now: float) -> None:
        self.granted += 1
        self.next_start = now + self.delay

    def refused(
        self,
        now: float,
        seconds_in_flight: float,
        is_limit: bool,
        named: bool,
        failed_before: int = 0,
        noise: float = 0,
        least_wait: float = 0,
        longest_wait: float = LONGEST_DELAY,
        jitter: float = 1,
    ) -> None:
        """`failed_before` counts the failures that it took to confirm this refusal."""
        self.granted -= 1
        if now - seconds_in_flight < self.refused_at:
            return
        if not self.refusals:
            # A pause that the host imposes says little about the pace that it allows.
            self.ceiling = 1.5 * self.delay if named and self.pace and self.delay else LONGEST_DELAY
            self.too_short = self.delay
            self.wait = max(1.25 * self.delay, self.pace) if self.delay else FIRST_WAIT
            self.granted -= min(failed_before, max(self.granted, 0))
        else:
            self.wait *= max(2 - 3 * noise, 1.2)  # By chance, a noisy host fails for longer.
        self.wait = min(max(self.wait, least_wait), longest_wait) * jitter
        self.refusals, self.is_limit = self.refusals + 1, is_limit
        self.refused_at, self.next_start = now, now + self.wait

    def served(self, now: float, seconds_in_flight: float) -> None:
        if not self.refusals or now - seconds_in_flight < self.refused_at:
            return
        # With slow answers, others have started since this one, and are counted as granted.
        last_start = min(max(self.next_start - self.wait, now - seconds_in_flight), now)
        if self.recovered_at is not None:
            self._learn((last_start - self.recovered_at) / max(self.granted, 1))
        self.caution = 0 if self.pace else min(self.wait, FIRST_WAIT)
        self.refusals, self.granted, self.recovered_at = 0, 0, last_start
        self.next_start = last_start + self.delay

    def become(self, now: float, other: "Backoff") -> None:
        """Take on all of `other`, whose times are on a clock that is at 0 now."""
        shifted = other.shifted(now)
        for field in fields(self):
            setattr(self, field.name, getattr(shifted, field.name))

    def forget_recovery(self, now: float) -> None:
        """Learn no pace from the time since the last recovery, as after a long pause."""
        self.recovered_at = None

    def forget_pace(self, now: float) -> None:
        """Drop the learned pace, since going slowly has not helped."""
        self.pace = self.estimate = self.caution = 0
        self.span, self.next_start = FIRST_SPAN, now

    def forget_refusals(self, now: float) -> None:
        """Drop the refusals, which were those of broken URLs and not the host's."""
        self.refusals = self.caution = 0
        self.recovered_at, self.next_start = None, now
        # Otherwise requests that are still in flight would count as refused too.
        self.refused_at = now - LAPSE

    def shifted(self, seconds: float) -> "Backoff":
        """A copy for a clock that is `seconds` ahead."""
        return replace(
            self,
            recovered_at=None if self.recovered_at is None else self.recovered_at + seconds,
            refused_at=self.refused_at + seconds,
            next_start=self.next_start + seconds,
        )

    def _learn(self, estimate: float) -> None:
        repeats = bool(self.estimate and estimate) and abs(math.log2(estimate / self.estimate)) < 1
        is_frequent = self.granted < RARE
        is_second_guess = self.is_limit and self.estimate and not (self.pace or repeats)
        # Doubling waits overshoot one window and fall short of the next, so average the two.
        if is_second_guess and is_frequent:
            estimate, repeats = (estimate + self.estimate) / 2, True
        # One long run of refusals is an outage, after which the earlier pace holds again.
        was_an_outage = self.refusals > 2 and not repeats
        if (self.is_limit or is_frequent) and not was_an_outage:
            had_slack = not self.pace or estimate < SLACK * self.pace
            lowest = min(max(self.too_short or estimate, estimate / 3), estimate)
            self.pace = min(lowest if had_slack else 0.6 * estimate + 0.4 * lowest, self.ceiling)
            is_settled = repeats and not had_slack
            self.span = min(3 * self.span, LONGEST_SPAN) if is_settled else FIRST_SPAN
            limits_by_windows = self.refusals > 2
            if limits_by_windows:  # The pace must last for all of the next window.
                self.span = min(max(self.span, 1.5 * self.granted), LONGEST_SPAN)
        elif self.granted >= 2 * self.span:
            # The delay had shrunk to nothing before these refusals, so the old pace is void.
            self.pace = 0
        self.estimate = estimate


# A change is made to this process's pace, and again to the one in each store.
PaceChange = Callable[[Backoff, float], None]
