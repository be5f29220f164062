"""Finds a rate limiter that spares some URLs, such as redirects or images.

The pages that it refuses fail while others are served, so they look broken or unlucky.
"""

import math

from .attempts import History

LEAST_PAGES = 3  # Fewer failed pages are not worth a rest.
LARGE_SHARE = 0.2  # Much is at stake with more failed pages than this for each served one.
SHORT_RESTS, LONG_RESTS = (1.0,), (3.0, 3.0)


class QuietRetry:
    """Before failed pages have their last tries, their host gets a rest from all requests.

    If the next retry is served, a limiter was refusing. Rests that show none are soon used up.
    """

    def __init__(self) -> None:
        self.until = -math.inf  # No request starts before this time.
        self.awaits_a_retry = False
        self._page: str | None = None  # The id of the first retry after the latest rest.
        self._rests = 0

    def begin_if_due(self, failed_pages: int, served_pages: int, last_start: float) -> bool:
        rests = LONG_RESTS if failed_pages > LARGE_SHARE * served_pages else SHORT_RESTS
        if self.awaits_a_retry or failed_pages < LEAST_PAGES or self._rests >= len(rests):
            return False
        self.until, self.awaits_a_retry = last_start + rests[self._rests], True
        self._rests += 1
        return True

    def started(self, history: History | None) -> None:
        if history and self.awaits_a_retry:
            self._page, self.awaits_a_retry = history.id, False

    def served(self, history: History | None) -> bool:
        """True if this page shows a limiter."""
        if shows_a_limiter := history is not None and history.id == self._page:
            self._page, self._rests = None, 0
        return shows_a_limiter
