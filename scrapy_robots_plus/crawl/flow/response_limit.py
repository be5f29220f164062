"""Keeps what waits for one site from filling Scrapy's limit on responses, which is for all sites.

Scrapy sends nothing while its responses are above RESPONSE_MAX_ACTIVE_SIZE, which was
SCRAPER_SLOT_MAX_ACTIVE_SIZE. Any of them may be kept by a request that waits, or by a callback that
waits for one. So while something waits, only the pages that are being worked on count.
"""

from collections.abc import Callable

from scrapy.core.engine import ExecutionEngine

from ..compat import hooks, patches
from .backlog import Backlog
from .capacity import Capacity
from .scraping import Scraping

MOST_TIMES_THE_LIMIT = 50  # At this multiple every response counts, or memory would have no bound.


class ResponseLimit:
    def __init__(
        self, engine: ExecutionEngine, backlog: Backlog, capacity: Capacity, scraping: Scraping
    ) -> None:
        self._engine, self._backlog = engine, backlog
        self._capacity, self._scraping = capacity, scraping
        self.backout = patches.BackoutPatch(self._engine, self._holds_pages_back)

    def install(self) -> None:
        self.backout.put_on_responses()
        self._scraping.on_download = self.backout.warn_if_dead
        patches.around_media_limit(self._engine, self._holds_media_back)

    def _holds_pages_back(self, is_reached: Callable[[], bool]) -> bool:
        if not is_reached():
            return False
        capacity, scraping = self._capacity, self._scraping
        is_any_waiting = self._waits_for_a_site or capacity.fetches or scraping.downloads
        if not is_any_waiting or self._is_far_over:
            return True
        return scraping.size - scraping.waiting_size >= hooks.response_limit(self._engine)

    def _holds_media_back(self, is_reached: Callable[[], bool]) -> bool:
        return is_reached() and (not self._waits_for_a_site or self._is_far_over)

    @property
    def _waits_for_a_site(self) -> bool:
        return bool(self._capacity.waiting_for_sites or self._backlog.held_by_site)

    @property
    def _is_far_over(self) -> bool:
        most = MOST_TIMES_THE_LIMIT * hooks.response_limit(self._engine)
        return hooks.size_of_responses(self._engine) > most
