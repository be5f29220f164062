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
        self.on_excused: Callable[[Request], None] = lambda request: None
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

    def finds_a_backlog(self, request: Request, host: str) -> bool:
        """Whether a request that need not hold a place is about to wait in its download slot."""
        downloader = self._engine.downloader
        if not self.was_scheduled(request):
            slot = compat.slot_for(downloader, request)
            return bool(slot.delay) or slot.free_transfer_slots() <= 0
        # A page is excused only behind media requests, in the slot that the queue keeps short.
        own = downloader.slots.get(host) if self.has_polite_queue else None
        if own is None or not own.queue or own is not compat.slot_for(downloader, request):
            return False
        return not all(self.was_scheduled(other) for other, _ in own.queue)

    @contextmanager
    def waiting(self, request: Request, for_long: bool = True) -> Iterator[None]:
        excused = not self.was_scheduled(request) or (self.has_polite_queue and for_long)
        idle = for_long and not excused
        self._excused += excused
        self._idle += idle
        if excused:
            self.on_excused(request)
            compat.wake(self._engine)
        elif self._idle == self._total and not self._advised:
            self._advise()
        try:
            yield
        finally:
            self._excused -= excused
            self._idle -= idle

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
