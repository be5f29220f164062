"""The three points at which a request is put to the engine.

In process_request, so that a forbidden request reaches no later middleware. After the last
middleware, when the User-Agent is final, to take the host's turn. And after the wait in the
download slot, since the site may have asked for a pause or changed its rules meanwhile.
"""

from functools import partial
from typing import cast
from weakref import ref

from scrapy import Request
from scrapy.crawler import Crawler
from scrapy.http import Response

from ..politeness.engine import Step, Wait
from ..politeness.rules import Denial
from ..politeness.sharing import Sharing
from ..politeness.state import Visit
from . import hooks
from .capacity import Capacity
from .denials import Denials
from .fetcher import Fetcher
from .hooks import Download
from .lookups import Lookups
from .messages import Agents, given_up, site_to_obey, visits
from .retries import OWN_DONT_CACHE
from .transfers import Transfers
from .wakeups import Closing, Wakeups

OWN_DONT_FILTER = "robots_plus_dont_filter"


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
    ) -> None:
        self._sharing, self._politeness = sharing, sharing.politeness
        self._wakeups, self._capacity = wakeups, capacity
        self._fetcher, self._lookups, self._transfers = fetcher, lookups, transfers
        self._agents, self._denials = Agents(crawler), Denials.of(crawler)
        self._clients = hooks.HttpClients(crawler)
        self._admitted: dict[Request, Visit] = {}
        self._downloader = hooks.engine_of(crawler).downloader
        hooks.around_slot(self._downloader, self._before_slot)
        hooks.around_transfer(self._downloader, self._before_transfer)

    async def before_middlewares(self, request: Request) -> Request | None:
        if OWN_DONT_FILTER in request.meta:
            request.dont_filter = request.meta.pop(OWN_DONT_FILTER)
        if OWN_DONT_CACHE in request.meta:
            del request.meta[OWN_DONT_CACHE], request.meta["dont_cache"]
        if visit := self._new_visit(request, self._agents.expected(request)):
            try:
                await self._wait_until_sendable(request, visit, needs_turn=False)
            except Closing:
                self._capacity.is_done(request)
                return self._send_back(request, visit)
        return None

    def end_waits_in_slots(self) -> None:
        for request, fail in hooks.waiting_in_slots(self._downloader):
            resumable = request in self._admitted and self._capacity.was_scheduled(request)
            if resumable or self._fetcher.owns(request):
                fail(Closing())

    async def _before_slot(self, download: Download, request: Request) -> Response | Request:
        visit, agent = visits.get(request), self._agents.final(request)
        if not (visit and visit.url == request.url and visit.agent == agent):
            visit = self._new_visit(request, agent)
        if visit is None:
            self._fetcher.note_admitted(request)
            return await download(request)
        while True:
            try:
                await self._wait_until_sendable(request, visit, needs_turn=True)
                self._admitted[request] = visit
                self._capacity.enters_slot(request, visit.origin.site.host)
                return await download(request)
            except _AskAgain:
                continue
            except Closing:
                return self._send_back(request, visit)
            finally:
                self._admitted.pop(request, None)
                self._capacity.is_done(request)
                self._sharing.end(visit)

    async def _before_transfer(self, send: Download, request: Request) -> Response | Request:
        if (visit := self._admitted.get(request)) is None:
            return await self._transfer_unadmitted(send, request)
        self._capacity.goes_on(request)
        rules, now = visit.rules, self._wakeups.now()
        if self._politeness.decide(visit, now) is not Step.SEND or visit.rules is not rules:
            raise _AskAgain
        self._clients.prepare(
            request, may_resend=not (visit.delay or visit.origin.host.learned_delay)
        )
        return await self._transfers.send(send, request, visit)

    async def _transfer_unadmitted(self, send: Download, request: Request) -> Response | Request:
        if site_to_obey(request, self._politeness.config):
            # It set out before the hooks were in place, as from a pipeline's open_spider.
            transfer = cast(Download, partial(self._before_transfer, send))
            return await self._before_slot(transfer, request)
        self._clients.prepare(request, may_resend=True)
        if self._fetcher.owns(request):
            return await self._fetcher.transfer(send, request)
        return await send(request)

    def _new_visit(self, request: Request, agent: str) -> Visit | None:
        if (site := site_to_obey(request, self._politeness.config)) is None:
            return None
        visit = visits[request] = self._politeness.visit(site, agent, request.url, ref(request))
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
                raise self._denials.deny(visit.origin.site, request.url, answer)
            elif isinstance(answer, Wait):
                await self._sleep(request, visit, answer)
            else:
                self._lookups.start(visit, [request])

    async def _sleep(self, request: Request, visit: Visit, wait: Wait) -> None:
        if wait.subject is not request:  # which is a wait for room, and none of the engine's
            self._politeness.waits(visit, wait)
        self._capacity.waits(request, visit.origin.site.host, wait)
        self._wakeups.note(visit, wait)
        try:
            await self._wakeups.sleep(wait.until - self._wakeups.now(), wait.subject)
        finally:
            self._capacity.goes_on(request)

    def _send_back(self, request: Request, visit: Visit) -> Request:
        """Return a waiting request to the scheduler, past the duplicate filter."""
        if not self._capacity.was_scheduled(request):  # download_async would only send it again
            denial = Denial("shutdown", "it was waiting for its site, and cannot be resumed")
            raise self._denials.deny(visit.origin.site, request.url, denial)
        meta = {**request.meta, OWN_DONT_FILTER: request.dont_filter}
        return request.replace(dont_filter=True, meta=meta)
