"""Requests that someone else makes for us: a middleware that answers, a handler that redirects.

Once a later middleware has answered a request by itself, it may be a browser that visits sites.
From then on the turn is taken before the middlewares, and its answers count as visits.
"""

import logging
from collections.abc import Awaitable
from contextvars import ContextVar
from typing import Any

from scrapy import Request
from scrapy.exceptions import IgnoreRequest
from scrapy.http import Response
from twisted.python.failure import Failure

from ...core.request import RequestState
from ...core.sharing import Sharing
from ...robotstxt.text import printable
from ..common.messages import remove_body_file, request_states
from ..common.wakeups import Closing
from ..fetch.requests import hop_of
from .download import Download, Phase, Source
from .outcomes import Outcomes
from .wait import Waits

logger = logging.getLogger(__name__)

# The request on whose behalf a middleware is downloading another.
_outer: ContextVar[Download | None] = ContextVar("outer", default=None)


class OtherClients:
    def __init__(self, sharing: Sharing, waits: Waits, outcomes: Outcomes) -> None:
        self.middlewares_answer = False
        self._sharing, self._waits, self._outcomes = sharing, waits, outcomes
        self._states, self._downloads = waits.states, waits.capacity.downloads

    async def take_turn(self, download: Download, state: RequestState) -> None:
        await self._waits.for_turn(download, state)
        _outer.set(download)

    def release_outer_turn(self) -> None:
        """Free the turn of a request for which a middleware downloads, or neither could go on."""
        outer = _outer.get()
        if outer and outer.state and outer.phase is Phase.IN_MIDDLEWARES:
            self._sharing.end(outer.state)

    def ended_in_middlewares(self, download: Download, result: object) -> None:
        """The request left the downloader without having reached its slot or got a response."""
        if download.state and _shows_an_error(result, download.request):
            self._made_elsewhere(download, download.state, None)
        elif download.state and isinstance(result, Request):
            self._states.space_if_sent_elsewhere(download.state, result.url)

    def responded(self, request: Request, response: Response) -> Response | Awaitable[Any]:
        if (download := self._downloads.get(request)) is None:
            return response
        if download.phase is not Phase.SENT:
            self._answered_by_middleware(download, response)
        # Scrapy's own handlers leave the fragment out.
        if response.url not in (request.url, request.url.partition("#")[0]):
            return self._check_final_url(download, response)
        return response

    def raised(self, request: Request, exception: Exception) -> None:
        if download := self._downloads.get(request):
            download.hide_free_tries(request)

    def _answered_by_middleware(self, download: Download, response: Response) -> None:
        reached_site = "cached" not in response.flags
        if download.source is Source.FETCH:
            self.middlewares_answer |= (
                reached_site and not hop_of(download.request).passed_middlewares
            )
        elif download.phase is Phase.IN_MIDDLEWARES and (state := download.state):
            download.phase = Phase.SENT
            download.hide_free_tries(download.request)
            if reached_site:
                if state.delay and not self.middlewares_answer:
                    self._warn_of_early_requests(state)
                self.middlewares_answer = True
                self._made_elsewhere(download, state, response)
            else:
                self._outcomes.answered_by_cache(state)
            self._states.end(download)

    def _made_elsewhere(
        self, download: Download, state: RequestState, response: Response | None
    ) -> None:
        """A middleware answered the request, or failed to, and may have visited the site."""
        had_turn = state.origin.host.gate.turn is state
        download.started(state, download.checked_at)
        if response:
            self._outcomes.responded(download, state, response)
        if download.failed:
            self._outcomes.retries.prepare(download.request, download.failed)
        self._outcomes.ended(state)
        if state.delay and not had_turn:
            self._sharing.space(state.origin, state.delay)

    def _warn_of_early_requests(self, first: RequestState) -> None:
        downloads = self._downloads.values()
        others = (one.state for one in downloads if one.phase is Phase.IN_MIDDLEWARES and one.state)
        if early := sum(one.origin.host is first.origin.host for one in others):
            logger.warning(
                "A downloader middleware answers requests by itself, and took %d for %s before "
                "that was known. Later ones wait for their turn. With PoliteQueue, all would.",
                early + 1,
                printable(first.origin.host.name),
            )

    async def _check_final_url(self, download: Download, response: Response) -> Response | Request:
        """Check a URL that a handler redirected to by itself, before the callback gets it."""
        first = request_states.get(download.request)
        if first and first.url == response.url.partition("#")[0]:
            return response  # The browser's guard has checked this URL.
        agent = first.agent if first else self._states.agents.expected(download.request)
        if (state := self._states.begin(download, agent, response.url)) is None:
            return response
        try:
            answer = state.decide(self._waits.now(), needs_turn=False)
            await self._waits.for_rules(download, state, answer)
        except Closing:
            return self._waits.send_back(download, state)
        except IgnoreRequest:
            remove_body_file(response)
            raise
        if state.delay and "cached" not in response.flags:
            self._sharing.space(state.origin, state.delay)
        return response


def _shows_an_error(result: object, request: Request) -> bool:
    if isinstance(result, Request):
        return bool(result.meta.get("retry_times", 0) > request.meta.get("retry_times", 0))
    return isinstance(result, Failure) and not isinstance(result.value, IgnoreRequest)
