"""Ends the waits of requests that a running start() may itself be waiting for.

A start() that limits its open requests yields no more until some have ended. One that reads an
outside queue looks the same, and there a wait costs nothing, so it is ended later than usual.
"""

import math

from ...core.health.patience import ONE_WAIT
from ...core.patience import Review
from ...core.request import RequestState
from ...core.sites import Sites

SECONDS_FOR_AN_ERROR = 5.0


class SilentStart:
    def __init__(self, sites: Sites) -> None:
        self._sites, self._waiting, self._silent_since = sites, 0, math.inf

    def overdue(self, backlog: dict[RequestState, int], now: float) -> list[RequestState]:
        """`backlog` is empty if the crawl has other work."""
        if (waiting := sum(backlog.values())) != self._waiting:
            self._waiting, self._silent_since = waiting, now
        due = {
            state: count
            for state, count in backlog.items()
            if now >= self._silent_since + _least_silence_for(state)
        }
        review = Review(self._sites, due, now, self._silent_since)
        review.make_last_tries()
        return review.overdue


def _least_silence_for(state: RequestState) -> float:
    """A request that stock Scrapy would fail too is given up sooner than one told "not now"."""
    outage = state.origin.outage
    has_no_answer = outage is not None and outage.last is not None and outage.last.status is None
    return SECONDS_FOR_AN_ERROR if has_no_answer or state.origin.host.is_guessing else ONE_WAIT
