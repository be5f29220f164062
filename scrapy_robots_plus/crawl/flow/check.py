"""The first step: a request's URL is checked in our middleware, before later ones see it."""

from scrapy import Request
from scrapy.exceptions import IgnoreRequest
from scrapy.http import Response

from ...core.pacing.answers import SEND
from ...core.request import RequestState
from ..common.httpcache import OWN_DONT_CACHE, HttpCache
from ..common.messages import OWN_DONT_FILTER, PAUSED_PATHS, robots_txt_for_sitemap_spider
from ..common.wakeups import Closing
from .download import Download, Phase, Source
from .other_clients import OtherClients
from .scraping import Scraping
from .wait import Waits


class Check:
    def __init__(
        self, waits: Waits, others: OtherClients, scraping: Scraping, cache: HttpCache
    ) -> None:
        self._waits, self._others, self._scraping, self._cache = waits, others, scraping, cache
        self._states, self._capacity, self._now = waits.states, waits.capacity, waits.now

    async def run(self, download: Download) -> Request | Response | None:
        """Raise RobotsDenied if the URL is forbidden. A request that is returned is rescheduled."""
        request, meta, waits = download.request, download.request.meta, self._waits
        if OWN_DONT_FILTER in meta:
            request.dont_filter = meta.pop(OWN_DONT_FILTER)
        if meta.pop(OWN_DONT_CACHE, False):
            meta.pop("dont_cache", None)
        meta.pop(PAUSED_PATHS, None)
        if self._others.middlewares_answer:
            self._others.release_outer_turn()
        state = self._states.begin(download, self._states.agents.expected(request), request.url)
        if state is None:
            return None
        if download.source is Source.OUTSIDE:
            self._scraping.download_began(download, state.origin)
        try:
            answer = state.decide(self._now(), needs_turn=False)
            if answer is not SEND:
                await waits.for_rules(download, state, answer)
            is_for_robots_txt = request.url.endswith("/robots.txt")
            if is_for_robots_txt and (copy := robots_txt_for_sitemap_spider(request, state)):
                return copy
            if state.origin.host.gate.pauses.of_paths and self._waits_in_a_queue(download, state):
                return waits.send_back(download, state)
            # A later middleware may visit the site, so a request is denied before it gets there.
            is_too_long = state.given_up and self._now() < state.pause.until
            if self._others.middlewares_answer or (
                is_too_long and not self._cache.answers(request)
            ):
                await self._others.take_turn(download, state)
        except Closing:
            return waits.send_back(download, state)
        except IgnoreRequest:
            # Scrapy 2.14 ends a denied request only 0.1 s later.
            self._capacity.release_queue(download)
            raise
        if state.history:
            download.show_free_tries(state.history.sends)
        download.phase, download.checked_at = Phase.IN_MIDDLEWARES, self._now()
        return None

    def _waits_in_a_queue(self, download: Download, state: RequestState) -> bool:
        """Whether a request whose path is paused goes back to the queue for those paths.

        One that has just come from there waits here, or it would be handed out again at once.
        """
        dispatch, paths = download.dispatch, self._waits.paused_paths(state)
        if not (dispatch and paths) or state.given_up:
            return False
        has_come_from_it = dispatch.queued is not None and dispatch.queued.paused_paths == paths
        return not (has_come_from_it or self._cache.is_sure_to_answer(download.request))
