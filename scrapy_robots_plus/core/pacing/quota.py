"""How many more requests a host says that it will take, and until when.

A quota is only a forecast, since it may be one route's or a cache's. So a used-up one lets one
request go, and the answer to that request says whether the host's quotas are to be believed.
"""

from dataclasses import dataclass

from ..rules.failures import LONGEST_PAUSE, MAY_NAME_A_TIME, FetchFailure
from ..rules.quotas import Announced


@dataclass(slots=True)
class Quota:
    remaining: int
    resets_at: float
    reported_at: float
    header: str
    # A test was refused through a proxy, which may itself be banned.
    was_refused_once: bool = False

    def room(self, now: float) -> int:
        """Requests that may be in flight. With none left, or after a reset, one goes alone."""
        return max(self.remaining, 1) if now < self.resets_at else 1

    def is_tested_by(self, started_at: float) -> bool:
        """Whether a request that started then was sent although the quota was used up."""
        return not self.remaining and self.reported_at <= started_at < self.resets_at

    def gives_way_to(self, remaining: int, started_at: float) -> bool:
        """Answers overtake each other, so a higher figure counts only from a later request."""
        return remaining <= self.remaining or started_at >= self.reported_at


@dataclass(slots=True)
class Quotas:
    current: Quota | None = None
    are_believed: bool | None = None  # None until a used-up quota has been tested.
    _used_up_in_a_row: int = 0
    _test_again_after: int = 2

    def follow(
        self,
        answer: FetchFailure,
        announced: Announced | None,
        url: str,
        started_at: float,
        now: float,
        is_proxied: bool,
        has_retry_after: bool,
    ) -> tuple[FetchFailure, Announced | None]:
        """Returns the answer, with any time that a quota names, and a quota to pause for."""
        quota = self.current
        is_test = quota is not None and quota.is_tested_by(started_at)
        is_used_up = announced.remaining == 0 if announced else is_test
        is_refused = answer.status in MAY_NAME_A_TIME and is_used_up
        may_be_the_proxys = is_proxied and not (announced or answer.retry_after)
        if is_refused and may_be_the_proxys and quota and not quota.was_refused_once:
            quota.was_refused_once, quota.reported_at = True, now
            # The request's retry tests the quota a second time.
            answer = answer.naming(1, quota.header, url)
        elif is_refused:
            self.are_believed, self.current = True, None
            if quota and not announced and not has_retry_after:
                answer = answer.naming(max(quota.resets_at - now, 1), quota.header, url)
            if answer.retry_after and (known := announced or quota):
                self.current = Quota(0, now + answer.retry_after, now, known.header)
        elif is_test and is_used_up and not answer.is_pages_failure:
            self.are_believed, self.current = False, None
        elif announced and self.are_believed is not False:
            if quota is None or quota.gives_way_to(announced.remaining, started_at):
                seconds = min(announced.seconds, LONGEST_PAUSE)
                self.current = Quota(announced.remaining, now + seconds, now, announced.header)
                self._used_up_in_a_row = self._used_up_in_a_row + 1 if is_used_up else 0
                if self.are_believed and self._used_up_in_a_row >= self._test_again_after:
                    # A quota that never has any requests left may be a constant.
                    self.are_believed, self._test_again_after = None, 4 * self._test_again_after
                if is_used_up and self.are_believed:
                    return answer, announced._replace(seconds=seconds)
        elif quota and now >= quota.resets_at:
            self.current = None
        elif quota and quota.remaining and not self.are_believed:
            # If the quota is one route's, the answers of other routes use it up and disprove it.
            quota.remaining, quota.reported_at = quota.remaining - 1, now
        return answer, None
