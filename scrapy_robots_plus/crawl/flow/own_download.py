"""A request of the plugin's own: one for a robots.txt or a tdmrep.json.

No rules apply to a fetch, and none of these is ever rescheduled or reported as denied.
"""

from collections.abc import Awaitable
from weakref import ref

from scrapy import Request
from scrapy.exceptions import IgnoreRequest
from scrapy.http import Response

from ...core.pacing.answers import Wait
from ...core.pacing.state import FetchVisit, Visit
from ...core.rules.rules import Denial
from ...urls import site_of, without_query
from ..common.messages import HOP, visits
from ..common.wakeups import Closing
from ..compat import hooks
from ..fetch.requests import PutOff
from .download import Download


class OwnDownload(Download):
    def refuse_if_excluded(self, url: str) -> None:
        site, config = site_of(url), self.parts.politeness.config
        if site and config.sites and config.terms_of(site).excludes_fetch(url):
            raise IgnoreRequest(f"ROBOTS_PLUS_SITES excludes {without_query(url)}")

    async def take_turn(self, pass_slot: hooks.Send) -> Response | Request:
        async def pass_when_server_has_room(request: Request) -> Response:
            hop = request.meta[HOP]
            async with self.parts.fetcher.servers.room_for(request, hop.is_retry, hop.timeout):
                response = await pass_slot(request)
            if hop.seconds is None:
                self.parts.stop_unguarded(None)
                raise Closing
            return response

        self.parts.fetcher.note_admitted(self.request)
        return await super().take_turn(pass_when_server_has_room)

    def final_visit(self, agent: str) -> Visit | None:
        self.visit = self._visit_for(self.request, agent)
        if self.visit:
            visits[self.request] = self.visit
        return self.visit

    def _visit_for(self, request: Request, agent: str) -> Visit | None:
        """A request of a fetch takes the turn only of a site whose delay is known."""
        politeness, hop, site = self.parts.politeness, request.meta[HOP], site_of(request.url)
        known = politeness.sites.origins.get(site) if site and hop.takes_a_turn else None
        if known is None:
            return None
        host = known.host
        if host.turn and host.turn.is_render and host.turn.request() is hop.page:
            return None  # That page waits for this file, which is then a part of its visit.
        is_paced = known.delay or self.parts.wakeups.now() < host.pause.until
        if request.url.endswith("/robots.txt") and not is_paced:
            return None
        return FetchVisit(known, agent, request.url, ref(request))

    def transfer_unchecked(self, send: hooks.Send) -> Awaitable[Response]:
        return self.parts.handlers.send(send, self.request, None)

    def error_for(self, visit: Visit, answer: Denial | Wait) -> Exception:
        return PutOff(answer.detail if isinstance(answer, Denial) else answer.kind.value)

    def send_back(self, visit: Visit) -> Request:
        self.end_visit()
        raise Closing
