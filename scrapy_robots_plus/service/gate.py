"""The three checks between a request and a site.

`screen` runs in process_request, so that a forbidden request reaches no later middleware.
`admit` runs after the last middleware, when the User-Agent is final, and takes the host's turn.
`transfer` runs after the wait in the download slot, and sends the request back to `admit` if the
site has asked for a pause or changed its rules since.
"""

import time
from contextlib import ExitStack
from dataclasses import dataclass
from typing import TYPE_CHECKING

from scrapy import Request
from scrapy.crawler import Crawler
from scrapy.http import Response

from .. import compat
from ..compat import Download
from ..errors import Closing
from ..policy import Denial, Outage, Rules
from ..printable import printable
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
    site: Site
    rules: Rules
    turn: Turn | None
    slot_wait: ExitStack | None = None


class Gate:
    def __init__(self, crawler: Crawler, service: "Service", fetcher: Fetcher) -> None:
        self._crawler = crawler
        self._config, self._agents, self._places = service.config, service.agents, service.places
        self._book, self._turns = service.book, service.turns
        self._fetcher, self._denials = fetcher, Denials.of(crawler)
        self._admissions: dict[Request, _Admission] = {}

    def site_to_obey(self, request: Request) -> Site | None:
        if request.meta.get("dont_obey_robotstxt"):
            return None
        site = site_of(request.url)
        return None if site is None or self._config.ignores(site) else site

    async def screen(self, request: Request) -> Request | None:
        if OWN_DONT_FILTER in request.meta:
            request.dont_filter = request.meta.pop(OWN_DONT_FILTER)
        if site := self.site_to_obey(request):
            try:
                await self._clear(request, site, self._agents.expected(request))
            except Closing:
                return self._send_back(request, site)
        return None

    async def admit(self, download: Download, request: Request) -> Response | Request:
        if (site := self.site_to_obey(request)) is None:
            return await download(request)
        while True:
            try:
                return await self._download_in_turn(download, request, site)
            except _Overtaken:
                continue
            except Closing:
                return self._send_back(request, site)

    async def transfer(self, send: Download, request: Request) -> Response | Request:
        admission = self._admissions.get(request)
        downloader = compat.engine_of(self._crawler).downloader
        compat.prepare_client(downloader, request, may_resend=not (admission and admission.turn))
        if admission is None:
            if self._fetcher.owns(request):
                return await self._fetcher.transfer(send, request)
            if self.site_to_obey(request) is None:
                return await send(request)
            # It set out before the hooks were in place, as from a pipeline's open_spider.
            return await self.admit(lambda same: self.transfer(send, same), request)  # type: ignore[arg-type, return-value]
        if admission.slot_wait:
            admission.slot_wait.close()
        if admission.rules.superseded or self._turns.is_paused(admission.site):
            raise _Overtaken
        if turn := admission.turn:
            turn.started_at = time.monotonic()
        try:
            response = await send(request)
            self._turns.heed(admission.site, response)
            return response
        finally:
            self._turns.end(turn)

    async def _download_in_turn(self, download: Download, request: Request, site: Site) -> Response:
        agent = self._agents.final(request)
        rules = await self._clear(request, site, agent)
        turn = None
        if self._config.obey_crawl_delay:
            taken = await self._turns.take(request, site, rules.delay_seconds(agent))
            if isinstance(taken, Denial):
                raise self._denials.deny(site, request.url, _with_delay_line(taken, rules, agent))
            turn = taken
        admission = self._admissions[request] = _Admission(site, rules, turn)
        try:
            if time.time() >= rules.until:  # the wait outlasted the copy
                latest = await self._clear(request, site, agent)
                if not latest.copy.says_the_same_as(rules.copy):
                    raise _Overtaken
                admission.rules = latest
            if self._places.finds_a_backlog(request):
                admission.slot_wait = ExitStack()
                admission.slot_wait.enter_context(self._places.waiting(request))
            return await download(request)
        finally:
            self._admissions.pop(request, None)
            self._turns.end(turn)
            if admission.slot_wait:
                admission.slot_wait.close()

    async def _clear(self, request: Request, site: Site, agent: str) -> Rules:
        """The site's rules, if they allow the request."""
        known = clearances.get(request)
        if known and known[:2] == (request.url, agent) and time.time() < known.rules.until:
            return known.rules
        rules = self._book.current(site) or await self._book.get(site, request)
        if isinstance(rules, Outage):
            raise self._denials.deny(site, request.url, Denial("unreachable", rules.describe(site)))
        if denial := rules.denial(request.url, agent, self._config.purposes):
            raise self._denials.deny(site, request.url, denial)
        clearances[request] = Clearance(request.url, agent, rules)
        return rules

    def _send_back(self, request: Request, site: Site) -> Request:
        """Return a waiting request to the scheduler, past the duplicate filter."""
        if not self._places.was_scheduled(request):  # download_async would only send it again
            denial = Denial("shutdown", "it was waiting for its site, and cannot be resumed")
            raise self._denials.deny(site, request.url, denial)
        meta = {**request.meta, OWN_DONT_FILTER: request.dont_filter}
        return request.replace(dont_filter=True, meta=meta)


def _with_delay_line(denial: Denial, rules: Rules, agent: str) -> Denial:
    line = rules.robots.group(agent).records.delay_line
    if denial.rule or line is None:
        return denial
    detail = f"{printable(str(line))} (line {line.number}) {denial.detail}"
    return Denial(denial.reason, detail, str(line), line.number)
