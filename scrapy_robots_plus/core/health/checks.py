"""When robots.txt is asked for again as a test of a host's health, and what its answers show.

A firewall that bans a client keeps robots.txt from it too, and an expired login does not. An
application that is down often leaves robots.txt up, and so do broken URLs.
"""

import math
from enum import Enum, auto

FIRST_CHECK_AFTER = 5.0
# More than two checks in this time would make a firewall such as mod_evasive ban us.
SECONDS_FOR_TWO = 1.0


class CheckResult(Enum):
    SERVED = auto()  # A check that cannot be made counts as this too.
    FAILED = auto()
    BANNED = auto()  # robots.txt gets 403, where the same request got another answer before.


class RobotsChecks:
    def __init__(self) -> None:
        self.is_running = False
        self._is_unconfirmed = False  # A single failure may be chance, so another check follows.
        self.result = CheckResult.SERVED
        self._checked_at = self._checked_before_at = self._ban_ended_at = -math.inf
        self._forbidden, self._next_checked_403 = 0, 1

    def is_banned(self, started_at: float) -> bool:
        """Whether a ban explains the 403 of an attempt that started then."""
        return self.result is CheckResult.BANNED or started_at < self._ban_ended_at

    def holds_403(self, now: float) -> bool:
        """Count a bare 403. The 1st, 2nd, 4th, 8th… wait for a check, as all do while one runs."""
        self._forbidden += 1
        is_too_soon = now < self._checked_before_at + SECONDS_FOR_TWO
        is_due = self._forbidden >= self._next_checked_403 and not is_too_soon
        if is_due:
            self._next_checked_403 = 2 * self._forbidden
        return is_due or self.is_running

    def is_due(self, failing_since: float, deadline: float, is_time_up: bool, now: float) -> bool:
        if self._is_unconfirmed:
            return True
        if self._checked_at < failing_since - FIRST_CHECK_AFTER:
            return is_time_up or now >= failing_since + FIRST_CHECK_AFTER
        if self.result is not CheckResult.SERVED and self._checked_at < deadline:
            # Check again at the deadline, so that no request is denied on an old answer.
            return is_time_up
        # The gap doubles, so that a deadline which keeps moving draws few checks.
        gap = max(self._checked_at - failing_since, FIRST_CHECK_AFTER)
        return is_time_up and now >= self._checked_at + gap

    def began(self) -> None:
        self.is_running = True

    def ended(self, result: CheckResult, now: float) -> None:
        is_first_failure = result is CheckResult.FAILED and self.result is CheckResult.SERVED
        self._is_unconfirmed = is_first_failure and not self._is_unconfirmed
        self.is_running, self._checked_before_at, self._checked_at = False, self._checked_at, now
        self.result = self.result if self._is_unconfirmed else result

    def page_served(self, started_at: float) -> None:
        if started_at < self._checked_at:
            return
        if self.result is CheckResult.BANNED:
            self._ban_ended_at, self._forbidden, self._next_checked_403 = started_at, 0, 1
        self.result, self._is_unconfirmed = CheckResult.SERVED, False
