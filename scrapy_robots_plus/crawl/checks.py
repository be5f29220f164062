"""The three points at which a request is put to the engine.

In process_request, so that a forbidden request reaches no later middleware. After the last
middleware, when the User-Agent is final, to take the host's turn. And after the wait in the
download slot, since the site may have asked for a pause or changed its rules meanwhile.
"""

import logging
import math
from collections.abc import Awaitable
from functools import partial
from typing import Any, cast
from weakref import ref

from scrapy import Request
from scrapy.crawler import Crawler
from scrapy.http import Response
from scrapy.utils.asyncio import is_asyncio_available

from ..politeness.engine import SEND
from ..politeness.sharing import Sharing
from ..politeness.state import Visit
from ..urls import site_of
from . import hooks
from .admission import OWN_DONT_FILTER, Admission
from .browser.guard import Guard
from .capacity import Capacity
from .fetch.fetcher import Fetcher
from .fetch.requests import HOP
from .hooks import Download
from .messages import Agents, site_to_obey, visits
from .other_clients import OtherClients
from .retries import OWN_DONT_CACHE
from .scraping import Scraping
from .transfers import Transfers
from .wakeups import Closing, Wakeups

logger = logging.getLogger(__name__)


class _AskAgain(Exception):
    """What a request was admitted on no longer holds."""


class Checks:
    def __init__(
        self,
        crawler: Crawler,
        sharing: Sharing,
        wakeups: Wakeups,
        capacity: Capacity,
        admission: Admission,
        fetcher: Fetcher,
        transfers: Transfers,
        scraping: Scraping,
        guard: Guard,
    ) -> None:
        self._crawler, self._sharing, self._politeness = crawler, sharing, sharing.politeness
        self._wakeups, self._capacity, self._admission = wakeups, capacity, admission
        self._fetcher, self._transfers, self._scraping = fetcher, transfers, scraping
        self._guard, self._agents, self._said_unnamed = guard, Agents(crawler), False
        self._others = OtherClients(crawler, sharing, admission, transfers)
        downloader = hooks.engine_of(crawler).downloader
        hooks.around_slot(downloader, self._before_slot)
        hooks.around_transfer(downloader, self._before_transfer)

    async def before_middlewares(self, request: Request) -> Request | None:
        meta, others = request.meta, self._others
        if OWN_DONT_FILTER in meta:
            request.dont_filter = meta.pop(OWN_DONT_FILTER)
        if OWN_DONT_CACHE in meta:
            del meta[OWN_DONT_CACHE], meta["dont_cache"]
        if others.middlewares_answer:
            others.make_way()
        if (visit := self._admission.new_visit(request, self._agents.expected(request))) is None:
            return None
        if request not in self._capacity.scheduled:
            self._scraping.download_began(request, visit.origin)
        try:
            await self._admission.wait(request, visit, False)
            if others.middlewares_answer:
                await others.take_turn(request, visit)
        except Closing:
            return self._admission.send_back(request, visit)
        others.in_middlewares[request], visit.checked_at = visit, self._wakeups.now()
        return None

    def after_middlewares(self, request: Request, response: Response) -> Request | Response:
        return self._transfers.retries.retry_if_added(request, response) or response

    def left(self, request: Request, result: object) -> None:
        """It is out of the downloader."""
        self._transfers.retries.left(request, result)
        if request in self._scraping.downloads:
            self._scraping.download_ended(request)
        if request in self._others.in_middlewares:
            self._others.left(request, result)

    def end_waits_in_slots(self) -> None:
        for request, fail in self._capacity.slots.waiting():
            is_ours = request in self._admission.admitted or HOP in request.meta
            if is_ours and (self._wakeups.closing or request in self._capacity.scheduled):
                fail(Closing())

    async def _before_slot(self, download: Download, request: Request) -> Response | Request:
        admission = self._admission
        self._capacity.passed_middlewares(request)
        if HOP in request.meta:
            download = partial(self._download_hop, download)
        if (visit := self._final_visit(request)) is None:
            return await download(request)
        while True:
            try:
                await admission.wait(request, visit, True)
                admission.admitted[request] = visit
                self._capacity.enters_slot(request, visit.origin)
                response = await download(request)
            except _AskAgain:
                continue
            except Closing:
                return admission.send_back(request, visit)
            else:
                if visit.started_at == -math.inf:
                    self._stop_unguarded(visit)
                return response
            finally:
                admission.admitted.pop(request, None)
                admission.end(request, visit)

    def _final_visit(self, request: Request) -> Visit | None:
        agent = self._agents.final(request)
        if earlier := self._others.in_middlewares.pop(request, None):
            if not (agent or self._said_unnamed):
                self._say_unnamed()
            if earlier.agent == agent and earlier.url == request.url:
                return earlier
            self._sharing.end(earlier)
        if hop := request.meta.get(HOP):
            self._fetcher.note_admitted(request)
            return self._hop_visit(request, agent) if hop.takes_a_turn else None
        return self._admission.new_visit(request, agent)

    def _say_unnamed(self) -> None:
        self._said_unnamed = True
        logger.info(
            "Requests have no User-Agent here, so only the rules for * apply. If the download "
            "handler supplies one, name your crawler in ROBOTSTXT_USER_AGENT."
        )

    def _hop_visit(self, request: Request, agent: str) -> Visit | None:
        """It takes the turn of a site whose delay is known."""
        site = site_of(request.url)
        origin = self._politeness.sites.origins.get(site) if site else None
        if origin is None:
            return None
        host = origin.host
        if host.turn and host.turn.is_render and host.turn.request() is request.meta[HOP].page:
            return None  # that page waits for this file, which is then a part of its visit
        is_paced = origin.delay or self._wakeups.now() < host.paused_until
        if request.url.endswith("/robots.txt") and not is_paced:
            return None
        visits[request] = Visit(origin, agent, request.url, ref(request), is_exempt=True)
        return visits[request]

    async def _download_hop(self, download: Download, request: Request) -> Response:
        hop = request.meta[HOP]
        async with self._capacity.servers.room_for(request, hop.is_retry, hop.timeout):
            response = await download(request)
        if hop.seconds is None:
            self._stop_unguarded(None)
            raise Closing
        return response

    def _stop_unguarded(self, visit: Visit | None) -> None:
        if visit and visit.delay:
            self._sharing.space(visit.origin, visit.delay)
        if not self._wakeups.closing:
            self._wakeups.close()
            problem = "a download went past handlers.download_request_async"
            hooks.stop(self._crawler, hooks.HookError(self._crawler, problem))

    def _before_transfer(self, send: Download, request: Request) -> Awaitable[Any]:
        visit, meta = self._admission.admitted.get(request), request.meta
        if visit is None and site_to_obey(request, self._politeness.config):
            # It set out before the hooks were in place, as from a pipeline's open_spider.
            return self._before_slot(cast(Download, partial(self._before_transfer, send)), request)
        if HOP in meta:
            send = partial(self._fetcher.transfer, send)
        elif meta.get("playwright") and is_asyncio_available():
            send = partial(self._guard.transfer, send, self._agents.final(request), visit)
        if visit is None:
            return self._transfers.send_unchecked(send, request)
        if request in self._capacity.uncounted:
            self._capacity.goes_on(request)
        rules, now = visit.rules, self._wakeups.now()
        if self._politeness.decide(visit, now) is not SEND or visit.rules is not rules:
            raise _AskAgain
        return self._transfers.send(send, request, visit)
