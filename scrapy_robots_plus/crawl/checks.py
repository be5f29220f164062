"""The three points at which a request is put to the engine.

In process_request, so that a forbidden request reaches no later middleware. After the last
middleware, when the User-Agent is final, to take the host's turn. And after the wait in the
download slot, since the site may have asked for a pause or changed its rules meanwhile.

Once a later middleware has answered a request by itself, it may be a browser that visits sites.
From then on the turn is taken at the first point.
"""

import logging
import math
from collections.abc import Awaitable
from contextvars import ContextVar
from functools import partial
from typing import Any, cast
from weakref import ref

from scrapy import Request
from scrapy.crawler import Crawler
from scrapy.exceptions import IgnoreRequest
from scrapy.http import Response
from scrapy.utils.asyncio import is_asyncio_available
from twisted.python.failure import Failure

from ..politeness.engine import Step, Wait
from ..politeness.rules import Denial
from ..politeness.sharing import Sharing
from ..politeness.state import Visit
from ..urls import site_of
from . import hooks
from .browser.guard import Guard
from .capacity import Capacity
from .denials import Denials
from .fetch_requests import HOP, PutOff
from .fetcher import Fetcher
from .hooks import Download
from .lookups import Lookups
from .messages import Agents, given_up, site_to_obey, visits
from .retries import OWN_DONT_CACHE
from .scraping import Scraping
from .transfers import Transfers
from .wakeups import Closing, Wakeups

logger = logging.getLogger(__name__)

OWN_DONT_FILTER = "robots_plus_dont_filter"

# The request on whose behalf a middleware is downloading another.
_outer: ContextVar[Request | None] = ContextVar("outer", default=None)


class _AskAgain(Exception):
    """What a request was admitted on no longer holds."""


class Checks:
    def __init__(
        self,
        crawler: Crawler,
        sharing: Sharing,
        wakeups: Wakeups,
        capacity: Capacity,
        fetcher: Fetcher,
        lookups: Lookups,
        transfers: Transfers,
        scraping: Scraping,
        guard: Guard,
    ) -> None:
        self._crawler, self._sharing, self._politeness = crawler, sharing, sharing.politeness
        self._guard = guard
        self._wakeups, self._capacity, self._scraping = wakeups, capacity, scraping
        self._fetcher, self._lookups, self._transfers = fetcher, lookups, transfers
        self._agents, self._denials = Agents(crawler), Denials.of(crawler)
        self._clients = hooks.HttpClients(crawler)
        self._admitted: dict[Request, Visit] = {}
        self._in_middlewares: dict[Request, tuple[Visit, float]] = {}  # and since when
        self._middlewares_answer = self._said_unnamed = False
        self._downloader = hooks.engine_of(crawler).downloader
        hooks.around_slot(self._downloader, self._before_slot)
        hooks.around_transfer(self._downloader, self._before_transfer)
        hooks.before_process_response(self._downloader, self._responded)
        hooks.after_fetch(self._downloader, self._left)

    async def before_middlewares(self, request: Request) -> Request | None:
        if OWN_DONT_FILTER in request.meta:
            request.dont_filter = request.meta.pop(OWN_DONT_FILTER)
        if OWN_DONT_CACHE in request.meta:
            del request.meta[OWN_DONT_CACHE], request.meta["dont_cache"]
        if self._middlewares_answer and (outer := _outer.get()) in self._in_middlewares:
            self._sharing.end(self._in_middlewares[outer][0])  # or each would wait for the other
        if visit := self._new_visit(request, self._agents.expected(request)):
            if (
                not self._capacity.was_scheduled(request)
                and request not in self._scraping.downloads
            ):
                self._scraping.download_began(request, visit.origin)
            try:
                await self._wait_until_sendable(request, visit, needs_turn=False)
                if self._middlewares_answer:
                    await self._wait_until_sendable(request, visit, needs_turn=True)
                    _outer.set(request)
            except Closing:
                self._sharing.end(visit)
                self._capacity.is_done(request)
                return self._send_back(request, visit)
            self._in_middlewares[request] = visit, self._wakeups.now()
        return None

    def end_waits_in_slots(self) -> None:
        for request, fail in self._capacity.slots.waiting():
            resumable = request in self._admitted and self._capacity.was_scheduled(request)
            if resumable or (self._wakeups.closing and HOP in request.meta):
                fail(Closing())

    async def _before_slot(self, download: Download, request: Request) -> Response | Request:
        earlier, _ = self._in_middlewares.pop(request, (None, 0))
        self._capacity.passed_middlewares(request)
        if (visit := self._final_visit(request, earlier)) is None:
            return await self._download_unpaced(download, request)
        while True:
            try:
                await self._wait_until_sendable(request, visit, needs_turn=True)
                self._admitted[request] = visit
                self._capacity.enters_slot(request, visit.origin)
                response = await download(request)
            except _AskAgain:
                continue
            except Closing:
                return self._send_back(request, visit)
            else:
                if visit.started_at == -math.inf:
                    self._stop_unguarded(visit)
                return response
            finally:
                self._admitted.pop(request, None)
                self._capacity.is_done(request)
                self._sharing.end(visit)

    def _final_visit(self, request: Request, earlier: Visit | None) -> Visit | None:
        agent = self._agents.final(request)
        if not agent and earlier and not self._said_unnamed:
            self._said_unnamed = True
            logger.info(
                "Requests have no User-Agent here, so only the rules for * apply. If the download "
                "handler supplies one, name your crawler in ROBOTSTXT_USER_AGENT."
            )
        if earlier and earlier.url == request.url and earlier.agent == agent:
            return earlier
        if earlier:
            self._sharing.end(earlier)
        if hop := request.meta.get(HOP):
            self._fetcher.note_admitted(request)
            return self._hop_visit(request, agent) if hop.takes_a_turn else None
        return self._new_visit(request, agent)

    def _hop_visit(self, request: Request, agent: str) -> Visit | None:
        """It takes the turn of a site whose delay is known."""
        origin = (
            self._politeness.sites.origins.get(site) if (site := site_of(request.url)) else None
        )
        if not (origin and (origin.delay or not request.url.endswith("/robots.txt"))):
            return None
        visits[request] = Visit(origin, agent, request.url, ref(request), is_exempt=True)
        return visits[request]

    async def _download_unpaced(self, download: Download, request: Request) -> Response:
        if (hop := request.meta.get(HOP)) is None:
            return await download(request)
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

    async def _before_transfer(self, send: Download, request: Request) -> Response | Request:
        visit = self._admitted.get(request)
        if visit is None and site_to_obey(request, self._politeness.config):
            # It set out before the hooks were in place, as from a pipeline's open_spider.
            transfer = cast(Download, partial(self._before_transfer, send))
            return await self._before_slot(transfer, request)
        if HOP in request.meta:
            send = partial(self._fetcher.transfer, send)
        elif request.meta.get("playwright") and is_asyncio_available():
            send = partial(self._guard.transfer, send, self._agents.final(request), visit)
        if visit is None:
            self._clients.prepare(request, may_resend=True)
            return await self._transfers.send_unchecked(send, request)
        self._capacity.goes_on(request)
        rules, now = visit.rules, self._wakeups.now()
        if self._politeness.decide(visit, now) is not Step.SEND or visit.rules is not rules:
            raise _AskAgain
        self._clients.prepare(
            request, may_resend=not (visit.delay or visit.origin.host.learned_delay)
        )
        return await self._transfers.send(send, request, visit)

    def _responded(self, request: Request, response: Response) -> Response | Awaitable[Any]:
        """A response that a later middleware made counts as a visit, unless it is from a cache."""
        visit, since = self._in_middlewares.pop(request, (None, 0))
        if "cached" not in response.flags:
            if visit:
                self._middlewares_answer = True
                self._transfers.made_elsewhere(request, visit, since, response)
            elif (hop := request.meta.get(HOP)) and not hop.passed_middlewares:
                self._middlewares_answer = True
        if visit:
            self._sharing.end(visit)
        if response.url != request.url and request not in self._guard.checked:
            return self._check_final_url(request, response)
        return response

    async def _check_final_url(self, request: Request, response: Response) -> Response | Request:
        """The handler followed redirects by itself. It is too late to keep off, but not to drop."""
        first = visits.get(request)
        agent = first.agent if first else self._agents.expected(request)
        if (visit := self._new_visit(request, agent, response.url)) is None:
            return response
        try:
            await self._wait_until_sendable(request, visit, needs_turn=False)
        except Closing:
            return self._send_back(request, visit)
        finally:
            self._capacity.is_done(request)
        if visit.delay and "cached" not in response.flags:
            self._sharing.space(visit.origin, visit.delay)
        return response

    def _left(self, result: Any, request: Request) -> Any:
        if request in self._scraping.downloads:
            self._scraping.download_ended(request)
        visit, since = self._in_middlewares.pop(request, (None, 0))
        if visit:
            if _shows_an_error(result, request):
                self._transfers.made_elsewhere(request, visit, since, None)
            self._sharing.end(visit)
        return result

    def _new_visit(self, request: Request, agent: str, url: str | None = None) -> Visit | None:
        if (site := site_to_obey(request, self._politeness.config, url)) is None:
            return None
        url = url or request.url
        visit = visits[request] = self._politeness.visit(site, agent, url, ref(request))
        if given_up:
            visit.given_up = request in given_up
        return visit

    async def _wait_until_sendable(self, request: Request, visit: Visit, needs_turn: bool) -> None:
        while True:
            answer = self._politeness.decide(visit, self._wakeups.now(), needs_turn=needs_turn)
            if answer is Step.SEND:
                answer = self._capacity.wait_for_room(request, bool(self._admitted)) or answer
            if answer is Step.SEND:
                if not needs_turn or await self._sharing.admit(visit):
                    return
            elif isinstance(answer, Denial):
                self._sharing.end(visit)
                self._capacity.is_done(request)
                if visit.is_exempt:
                    raise PutOff(answer.detail)
                raise self._denials.deny(request, visit.origin.site, answer, visit)
            elif isinstance(answer, Wait):
                await self._sleep(request, visit, answer)
            elif not needs_turn and self._lookups.is_offline(visit.origin.site):
                return  # the cache answers it or drops it
            else:
                self._lookups.start(visit, [request])

    async def _sleep(self, request: Request, visit: Visit, wait: Wait) -> None:
        stops_at = self._wakeups.stops_at
        if stops_at and (self._capacity.was_scheduled(request) or stops_at < wait.until < math.inf):
            raise Closing
        if wait.subject is not request:  # which is a wait for room, and none of the engine's
            self._politeness.waits(visit, wait)
        self._capacity.waits(request, visit.origin, wait)
        self._wakeups.note(visit, wait)
        try:
            await self._wakeups.sleep(wait.until - self._wakeups.now(), wait.subject)
        finally:
            self._capacity.goes_on(request)

    def _send_back(self, request: Request, visit: Visit) -> Request:
        """Return a waiting request to the scheduler, past the duplicate filter."""
        if visit.is_exempt:
            raise Closing
        if not self._capacity.was_scheduled(request):  # download_async would only send it again
            denial = Denial("shutdown", "its turn is further off than ROBOTS_PLUS_MAX_DELAY")
            raise self._denials.deny(request, visit.origin.site, denial, visit)
        meta = {**request.meta, OWN_DONT_FILTER: request.dont_filter}
        return request.replace(dont_filter=True, meta=meta)


def _shows_an_error(result: object, request: Request) -> bool:
    if isinstance(result, Request):
        return bool(result.meta.get("retry_times", 0) > request.meta.get("retry_times", 0))
    return isinstance(result, Failure) and not isinstance(result.value, IgnoreRequest)
