"""Requests that someone else makes for us: a middleware that answers, a handler that redirects.

Once a later middleware has answered a request by itself, it may be a browser that visits sites.
From then on the turn is taken before the middlewares, and its answers count as visits.
"""

import logging
from collections.abc import Awaitable
from contextvars import ContextVar
from typing import Any

from scrapy import Request
from scrapy.crawler import Crawler
from scrapy.exceptions import IgnoreRequest
from scrapy.http import Response
from twisted.python.failure import Failure

from ..politeness.sharing import Sharing
from ..politeness.state import Visit
from ..robotstxt.text import printable
from . import hooks
from .admission import Admission
from .fetch.requests import HOP
from .messages import Agents, visits
from .transfers import Transfers
from .wakeups import Closing

logger = logging.getLogger(__name__)

# The request on whose behalf a middleware is downloading another.
_outer: ContextVar[Request | None] = ContextVar("outer", default=None)


class OtherClients:
    def __init__(
        self,
        crawler: Crawler,
        sharing: Sharing,
        admission: Admission,
        transfers: Transfers,
    ) -> None:
        self.middlewares_answer = False
        self.in_middlewares: dict[Request, Visit] = {}
        self._sharing, self._admission = sharing, admission
        self._transfers, self._agents = transfers, Agents(crawler)
        hooks.before_process_response(hooks.engine_of(crawler).downloader, self._responded)

    async def take_turn(self, request: Request, visit: Visit) -> None:
        await self._admission.wait(request, visit, needs_turn=True)
        _outer.set(request)

    def make_way(self) -> None:
        """If a middleware downloads for a request that has the turn, neither could go on."""
        if (outer := _outer.get()) in self.in_middlewares:
            self._sharing.end(self.in_middlewares[outer])

    def left(self, request: Request, result: object) -> None:
        """It is out of the downloader, without having reached its slot or got a response."""
        visit = self.in_middlewares.pop(request)
        if _shows_an_error(result, request):
            self._transfers.made_elsewhere(request, visit, None)
        self._sharing.end(visit)

    def _responded(self, request: Request, response: Response) -> Response | Awaitable[Any]:
        if visit := self.in_middlewares.pop(request, None):
            if "cached" not in response.flags:
                if visit.delay and not self.middlewares_answer:
                    self._warn_of_early_requests(visit)
                self.middlewares_answer = True
                self._transfers.made_elsewhere(request, visit, response)
            self._sharing.end(visit)
        elif (hop := request.meta.get(HOP)) and not hop.passed_middlewares:
            self.middlewares_answer |= "cached" not in response.flags
        if response.url != request.url:
            return self._check_final_url(request, response)
        return response

    def _warn_of_early_requests(self, first: Visit) -> None:
        if early := sum(
            one.origin.host is first.origin.host for one in self.in_middlewares.values()
        ):
            logger.warning(
                "A downloader middleware answers requests by itself, and took %d for %s before "
                "that was known. Later ones wait for their turn. With PoliteQueue, all would.",
                early + 1,
                printable(first.origin.host.name),
            )

    async def _check_final_url(self, request: Request, response: Response) -> Response | Request:
        """It is too late to keep off the site, but not to keep the page from its callback."""
        if (first := visits.get(request)) and first.url == response.url.partition("#")[0]:
            return response  # as the browser's guard has seen
        agent = first.agent if first else self._agents.expected(request)
        if (visit := self._admission.new_visit(request, agent, response.url)) is None:
            return response
        try:
            await self._admission.wait(request, visit, needs_turn=False)
        except Closing:
            return self._admission.send_back(request, visit)
        self._admission.end(request, visit)
        if visit.delay and "cached" not in response.flags:
            self._sharing.space(visit.origin, visit.delay)
        return response


def _shows_an_error(result: object, request: Request) -> bool:
    if isinstance(result, Request):
        return bool(result.meta.get("retry_times", 0) > request.meta.get("retry_times", 0))
    return isinstance(result, Failure) and not isinstance(result.value, IgnoreRequest)
