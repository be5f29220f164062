"""Which requests count against CONCURRENT_REQUESTS.

Scrapy counts every request from the first middleware on, waiting or not. Here robots.txt fetches
never count, and neither do waiting requests whose number is bounded by something else: those
from download_async, and those that PoliteQueue handed out. Any other waiting request keeps its
place, or the engine would empty the whole scheduler into the middleware.
"""

import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from weakref import WeakSet

from scrapy import Request
from scrapy.core.engine import ExecutionEngine
from scrapy.core.scheduler import Scheduler
from scrapy.crawler import Crawler

from .. import compat

logger = logging.getLogger(__name__)


class Places:
    def __init__(self, crawler: Crawler) -> None:
        self.has_polite_queue = False
        self.fetches: set[Request] = set()
        self._crawler = crawler
        self._total = crawler.settings.getint("CONCURRENT_REQUESTS")
        self._scheduled: WeakSet[Request] = WeakSet()
        self._excused = 0
        self._idle = 0
        self._advised = False

    def attach(self, engine: ExecutionEngine) -> None:
        self._engine = engine
        compat.around(engine.downloader, "needs_backout", self._needs_backout)
        compat.around(compat.scheduler_of(engine), "next_request", self._next_request)

    def was_scheduled(self, request: Request) -> bool:
        return request in self._scheduled

    def has_pages_under_way(self) -> bool:
        return not self._engine.downloader.active <= self.fetches

    def finds_a_backlog(self, request: Request) -> bool:
        """Whether a request that need not hold a place is about to wait in its download slot."""
        if not self._may_be_excused(request):
            return False
        slot = compat.slot_for(self._engine.downloader, request)
        if slot.queue or slot.free_transfer_slots() <= 0:
            return True
        return bool(slot.delay) and not self.was_scheduled(request)

    @contextmanager
    def waiting(self, request: Request, for_long: bool = True) -> Iterator[None]:
        excused = self._may_be_excused(request)
        idle = for_long and not excused
        self._excused += excused
        self._idle += idle
        if excused:
            compat.wake(self._engine)
        elif self._idle == self._total and not self._advised:
            self._advise()
        try:
            yield
        finally:
            self._excused -= excused
            self._idle -= idle

    def _may_be_excused(self, request: Request) -> bool:
        return self.has_polite_queue or not self.was_scheduled(request)

    def _needs_backout(self, original: Callable[[], bool]) -> bool:
        if not original():
            return False
        active = self._engine.downloader.active
        excused = self._excused + len(self.fetches & active)
        return not excused or len(active) - excused >= self._total

    def _next_request(self, original: Callable[[], Request | None]) -> Request | None:
        if request := original():
            self._scheduled.add(request)
        return request

    def _advise(self) -> None:
        self._advised = True
        advice = 'Add SCHEDULER_PRIORITY_QUEUE = "scrapy_robots_plus.PoliteQueue" to your settings'
        if Scheduler not in type(compat.scheduler_of(self._engine)).__mro__:  # isinstance says yes
            advice = "This scheduler cannot use PoliteQueue, so raise CONCURRENT_REQUESTS"
        logger.warning(
            "Requests that wait for their site have filled the downloader, so other sites must "
            "wait too. %(advice)s.",
            {"advice": advice},
            extra={"spider": self._crawler.spider},
        )
