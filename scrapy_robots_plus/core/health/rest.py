"""A rest is a gap without requests, after which a retry shows whether a limiter was refusing.

Without one, a limiter looks like broken URLs or noise in two cases. It may have just granted its
only request to a probe, or it may spare some URLs, such as redirects or images.
"""

import math

from .attempts import History

LEAST_PAGES = 3  # Fewer failed pages are not worth a rest before their last tries.
LARGE_SHARE = 0.2  # Much is at stake with more failed pages than this for each served one.
SHORT_RESTS, LONG_RESTS = (1.0,), (3.0, 3.0)


class Rest:
    def __init__(self) -> None:
        self.until = -math.inf  # No request starts before this time.
        self.awaits_a_last_try = False
        self._page: str | None = None  # The id of the first retry after a rest before last tries.
        self._rests_in_vain = 0

    def begin(self, until: float) -> None:
        self.until = max(self.until, until)

    def begin_before_last_tries(
        self, failed_pages: int, served_pages: int, last_start: float
    ) -> bool:
        """False if no rest is due. Rests that show no limiter are soon used up."""
        rests = LONG_RESTS if failed_pages > LARGE_SHARE * served_pages else SHORT_RESTS
        is_used_up = self._rests_in_vain >= len(rests)
        if self.awaits_a_last_try or failed_pages < LEAST_PAGES or is_used_up:
            return False
        self.begin(last_start + rests[self._rests_in_vain])
        self.awaits_a_last_try, self._rests_in_vain = True, self._rests_in_vain + 1
        return True

    def started(self, history: History | None) -> None:
        if history and self.awaits_a_last_try:
            self._page, self.awaits_a_last_try = history.id, False

    def served(self, history: History | None) -> bool:
        """True if this page shows a limiter that spares other URLs."""
        if shows_a_limiter := history is not None and history.id == self._page:
            self._page, self._rests_in_vain = None, 0
        return shows_a_limiter
