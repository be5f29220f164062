"""Ends the waits of requests that a running start() may itself be waiting for.

A start() that limits its open requests yields no more until some have ended. One that reads an
outside queue looks the same, and there a wait costs nothing, so it is ended later than usual.
"""

import math

from scrapy import Request

from ...core.health.patience import ONE_WAIT
from ...core.pacing.answers import NotNow
from ...core.patience import Review
from ...core.request import RequestState
from ...core.sharing import Sharing
from ..common.messages import is_new_start_request

SECONDS_FOR_AN_ERROR = 5.0


class SilentStart:
    def __init__(self, sharing: Sharing) -> None:
        self._sites, self._now = sharing.sites, sharing.clock.now
        self._silent_since = self._now()

    def request_scheduled(self, request: Request) -> None:
        if is_new_start_request(request):
            self._silent_since = self._now()

    def overdue(self, backlog: dict[RequestState, int], now: float) -> list[RequestState]:
        silence = now - self._silent_since
        due = {one: backlog[one] for one in backlog if silence >= _least_silence_for(one, now)}
        review = Review(self._sites, due, now, self._silent_since, keeps_crawl_open=False)
        review.make_last_tries()
        return review.overdue


def _least_silence_for(state: RequestState, now: float) -> float:
    """The surer it is that a wait will end well, the later it is cut short."""
    origin, suspension = state.origin, state.suspension(now)
    if suspension is None or suspension.kind is NotNow.CLOSED:
        return math.inf
    if suspension.kind in (NotNow.PAUSE, NotNow.LONG_DELAY):
        return origin.config.max_pause
    has_no_answer = origin.outage and origin.outage.last and origin.outage.last.status is None
    return SECONDS_FOR_AN_ERROR if has_no_answer or origin.host.is_guessing else ONE_WAIT
