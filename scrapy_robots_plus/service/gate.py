"""The three checks between a request and a site.

`screen` runs in process_request, so that a forbidden request reaches no later middleware.
`admit` runs after the last middleware, when the User-Agent is final, and takes the host's turn.
`transfer` runs after the wait in the download slot, and sends the request back to `admit` if the
site has asked for a pause or changed its rules since.
"""

import time
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, cast

from scrapy import Request
from scrapy.crawler import Crawler
from scrapy.http import Response

from .. import compat
from ..compat import Download
from ..errors import Closing
from ..policy import Denial, Outage, Rules
from ..urls import Site, site_of
from .clearances import Clearance, clearances
from .denials import Denials
from .fetcher import Fetcher
from .turns import Turn

if TYPE_CHECKING:
    from .service import Service

OWN_DONT_FILTER = "robots_plus_dont_filter"


class _Overtaken(Exception):
    """What a request was admitted on no longer holds."""


@dataclass(slots=True)
class _Admission:
    clearance: Clearance
    turn: Turn | None = None
    slot_wait: ExitStack | None = None


class Gate:
    def __init__(self, crawler: Crawler, service: "Service", fetcher: Fetcher) -> None:
        self._config, self._agents, self._places = service.config, service.agents, service.places
        self._book, self._turns = service.book, service.turns
        self._fetcher, self._denials = fetcher, Denials.of(crawler)
        self._clients = compat.HttpClients(crawler)
        self._admissions: dict[Request, _Admission] = {}

    async def screen(self, request: Request) -> Request | None:
        if OWN_DONT_FILTER in request.meta:
            request.dont_filter = request.meta.pop(OWN_DONT_FILTER)
        if site := self._site_to_obey(request):
            try:
                rules = self._book.current(site) or await self._book.get(site, request)
            except Closing:
                return self._send_back(request, site)
            self._clear(request, site, rules, self._agents.expected(request))
        return None

    async def admit(self, download: Download, request: Request) -> Response | Request:
        clearance = clearances.get(request)
        if clearance and clearance.url == request.url:
            site: Site | None = clearance.site
        else:
            site, clearance = self._site_to_obey(request), None
        if site is None:
            self._fetcher.note_admitted(request)
            return await download(request)
        agent = self._agents.final(request)
        while True:
            admission = None
            try:
                if not (clearance and clearance.holds_for(agent, time.time())):
                    clearance = await self._clear_anew(request, site, agent)
                admission = self._admissions[request] = _Admission(clearance)
                if self._turns.may_have_to_wait(clearance):
                    await self._wait_for_turn(request, admission)
                if self._places.finds_a_backlog(request, site.host):
                    admission.slot_wait = ExitStack()
                    admission.slot_wait.enter_context(self._places.waiting(request))
                return await download(request)
            except _Overtaken:
                continue
            except Closing:
                return self._send_back(request, site)
            finally:
                if admission:
                    self._dismiss(request, admission)

    async def transfer(self, send: Download, request: Request) -> Response | Request:
        if (admission := self._admissions.get(request)) is None:
            return await self._transfer_unadmitted(send, request)
        site, turn = admission.clearance.site, admission.turn
        if admission.slot_wait:
            admission.slot_wait.close()
        if admission.clearance.rules.superseded or self._turns.is_paused(site):
            raise _Overtaken
        self._clients.prepare(request, may_resend=turn is None)
        if turn:
            turn.started_at = time.monotonic()
        try:
            response = await send(request)
            if response.status >= 400:
                self._turns.heed(site, response)
            return response
        finally:
            if turn:
                self._turns.end(turn)

    def can_send_back(self, request: Request) -> bool:
        return request in self._admissions and self._places.was_scheduled(request)

    async def _transfer_unadmitted(self, send: Download, request: Request) -> Response | Request:
        if self._site_to_obey(request):
            # It set out before the hooks were in place, as from a pipeline's open_spider.
            return await self.admit(cast(Download, partial(self.transfer, send)), request)
        self._clients.prepare(request, may_resend=True)
        if self._fetcher.owns(request):
            return await self._fetcher.transfer(send, request)
        return await send(request)

    def _site_to_obey(self, request: Request) -> Site | None:
        if request.meta.get("dont_obey_robotstxt"):
            return None
        site = site_of(request.url)
        return None if site is None or self._config.ignores(site) else site

    def _clear(self, request: Request, site: Site, rules: Rules | Outage, agent: str) -> Clearance:
        if isinstance(rules, Outage):
            raise self._denials.deny(site, request.url, Denial("unreachable", rules.describe(site)))
        if denial := rules.denial(request.url, agent, self._config.purposes):
            raise self._denials.deny(site, request.url, denial)
        delay = rules.delay_seconds(agent)
        clearance = clearances[request] = Clearance(request.url, site, agent, rules, delay)
        return clearance

    async def _clear_anew(self, request: Request, site: Site, agent: str) -> Clearance:
        return self._clear(request, site, await self._book.get(site, request), agent)

    async def _wait_for_turn(self, request: Request, admission: _Admission) -> None:
        url, site, agent, _, delay = clearance = admission.clearance
        taken = await self._turns.take(request, clearance)
        if isinstance(taken, Denial):
            raise self._denials.deny(site, url, taken)
        admission.turn = taken
        if not clearance.holds_for(agent, time.time()):  # the wait outlasted the copy
            admission.clearance = await self._clear_anew(request, site, agent)
            if admission.clearance.delay != delay:
                raise _Overtaken

    def _dismiss(self, request: Request, admission: _Admission) -> None:
        self._admissions.pop(request, None)
        if admission.turn:
            self._turns.end(admission.turn)
        if admission.slot_wait:
            admission.slot_wait.close()

    def _send_back(self, request: Request, site: Site) -> Request:
        """Return a waiting request to the scheduler, past the duplicate filter."""
        if not self._places.was_scheduled(request):  # download_async would only send it again
            denial = Denial("shutdown", "it was waiting for its site, and cannot be resumed")
            raise self._denials.deny(site, request.url, denial)
        meta = {**request.meta, OWN_DONT_FILTER: request.dont_filter}
        return request.replace(dont_filter=True, meta=meta)
