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

from ...politeness.sharing import Sharing
from ...politeness.state import Visit
from ...robotstxt.text import printable
from ..common.messages import HOP, Agents, visits
from ..common.wakeups import Closing
from .admission import Admission
from .downloads import Downloads
from .records import Phase, Record, Source
from .transfers import Transfers

logger = logging.getLogger(__name__)

# This is the request on whose behalf a middleware is downloading another.
_outer: ContextVar[Record | None] = ContextVar("outer", default=None)


class OtherClients:
    def __init__(
        self,
        crawler: Crawler,
        sharing: Sharing,
        downloads: Downloads,
        admission: Admission,
        transfers: Transfers,
    ) -> None:
        self.middlewares_answer = False
        self._sharing, self._records, self._admission = sharing, downloads.records, admission
        self._transfers, self._agents = transfers, Agents.of(crawler)

    async def take_turn(self, record: Record, visit: Visit) -> None:
        await self._admission.wait(record, visit, needs_turn=True)
        _outer.set(record)

    def release_outer_turn(self) -> None:
        """If a middleware downloads for a request that has the turn, neither could go on."""
        outer = _outer.get()
        if outer and outer.visit and outer.phase is Phase.IN_MIDDLEWARES:
            self._sharing.give_back_turn(outer.visit)

    def ended_in_middlewares(self, record: Record, result: object) -> None:
        """The request left the downloader without having reached its slot or got a response."""
        if record.visit and _shows_an_error(result, record.request):
            self._transfers.made_elsewhere(record, record.visit, None)

    def responded(self, request: Request, response: Response) -> Response | Awaitable[Any]:
        if (record := self._records.get(request)) is None:
            return response
        if record.phase is not Phase.SENT:
            self._answered_by_middleware(record, response)
        if response.url != request.url:
            return self._check_final_url(record, response)
        return response

    def _answered_by_middleware(self, record: Record, response: Response) -> None:
        is_visit = "cached" not in response.flags
        if record.source is Source.FETCH:
            self.middlewares_answer |= is_visit and not record.request.meta[HOP].passed_middlewares
        elif record.phase is Phase.IN_MIDDLEWARES and (visit := record.visit):
            record.phase = Phase.SENT
            if is_visit:
                if visit.delay and not self.middlewares_answer:
                    self._warn_of_early_requests(visit)
                self.middlewares_answer = True
                self._transfers.made_elsewhere(record, visit, response)
            self._admission.end_visit(record)

    def _warn_of_early_requests(self, first: Visit) -> None:
        records = self._records.values()
        others = (one.visit for one in records if one.phase is Phase.IN_MIDDLEWARES and one.visit)
        if early := sum(one.origin.host is first.origin.host for one in others):
            logger.warning(
                "A downloader middleware answers requests by itself, and took %d for %s before "
                "that was known. Later ones wait for their turn. With PoliteQueue, all would.",
                early + 1,
                printable(first.origin.host.name),
            )

    async def _check_final_url(self, record: Record, response: Response) -> Response | Request:
        """It is too late to keep off the site, but not to keep the page from its callback."""
        first = visits.get(record.request)
        if first and first.url == response.url.partition("#")[0]:
            return response  # The browser's guard has checked this URL.
        agent = first.agent if first else self._agents.expected(record.request)
        if (visit := self._admission.begin_visit(record, agent, response.url)) is None:
            return response
        try:
            await self._admission.wait(record, visit, needs_turn=False)
        except Closing:
            return self._admission.send_back(record, visit)
        if visit.delay and "cached" not in response.flags:
            self._sharing.space(visit.origin, visit.delay)
        return response


def _shows_an_error(result: object, request: Request) -> bool:
    if isinstance(result, Request):
        return bool(result.meta.get("retry_times", 0) > request.meta.get("retry_times", 0))
    return isinstance(result, Failure) and not isinstance(result.value, IgnoreRequest)
