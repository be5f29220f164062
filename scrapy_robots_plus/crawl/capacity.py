"""Our own limits, where the engine has the sites': concurrency, slots, servers and lookups.

Scrapy counts a request against CONCURRENT_REQUESTS from the first middleware on. Here robots.txt
fetches never count, and neither do waiting requests whose number is bounded by something else:
those from download_async, those that PoliteQueue handed out, and up to MAX_HELD whose site said
"not now". Any other waiting request counts, or Scrapy would empty the whole scheduler into the
middleware.
"""

import logging
import math
from collections import OrderedDict
from collections.abc import Callable
from itertools import islice
from typing import Any

from scrapy import Request
from scrapy.core.scheduler import Scheduler
from scrapy.crawler import Crawler

from ..politeness.engine import SetAside, Wait
from ..politeness.state import Origin
from ..stores import uses_scrapy_redis
from . import hooks
from .servers import Servers
from .slots import slots_of
from .wakeups import Wakeups

logger = logging.getLogger(__name__)

ANY_LOOKUP = object()  # woken when one ends
# Lookups at once. One that is slow stops counting, so silent sites do not hold up the others.
LOOKUP_ALLOWANCE = 32
SLOW_LOOKUP_SECONDS = 0.5
MAX_LOOKUPS = 4096  # most of which then wait for room on one server
MAX_HELD = 10_000


class Capacity:
    def __init__(self, crawler: Crawler, wakeups: Wakeups) -> None:
        self.fetches: set[Request] = set()
        self._crawler, self._wakeups = crawler, wakeups
        self._engine = hooks.engine_of(crawler)
        self._downloader = downloader = self._engine.downloader
        self._total = crawler.settings.getint("CONCURRENT_REQUESTS")
        self.slots, self.servers = slots_of(crawler, wakeups), Servers(crawler, wakeups)
        self.scheduled: set[Request] = set()  # those in the downloader that the scheduler gave
        self._dispatched: dict[Request, str] = {}  # by PoliteQueue, each with its slot
        self.uncounted: set[Request] = set()
        self._counted: set[Request] = set()  # although they wait for their site
        self.held: set[Request] = set()  # uncounted until there is room to send them
        self._wanting_room: OrderedDict[Request, None] = OrderedDict()
        self._advised = False
        hooks.around(downloader, "needs_backout", self._needs_backout)
        hooks.around(hooks.scheduler_of(self._engine), "next_request", self._next_request)

    def wait_for_lookups(self, began: dict[Any, float], now: float) -> Wait | None:
        """What a queue must wait for before it starts a lookup beside those under way."""
        allowance = max(LOOKUP_ALLOWANCE, self._total)
        if len(began) < allowance:
            return None
        if len(began) >= max(MAX_LOOKUPS, allowance):
            until = math.inf
        elif self.servers.is_full or hooks.names_wait_to_be_resolved():  # then others would wait
            until = now + SLOW_LOOKUP_SECONDS
        else:
            oldest_that_counts = next(islice(reversed(began.values()), allowance - 1, None))
            until = oldest_that_counts + SLOW_LOOKUP_SECONDS
        return Wait("other lookups", ANY_LOOKUP, until) if now < until else None

    def is_full(self) -> bool:
        return len(self.held) >= MAX_HELD

    def wait_for_room(self, request: Request, sending: bool) -> Wait | None:
        """What a held request must wait for, so that thousands do not set out at once."""
        self._wanting_room.setdefault(request)
        is_next = next(iter(self._wanting_room)) is request
        # With none sending, those that count may all be waiting behind this one.
        if is_next and not (sending and 0 < self._total <= self._counted_requests()):
            self.held.remove(request)
            self.goes_on(request)
            return None
        return Wait("room", request)

    def dispatched(self, request: Request, name: str) -> None:
        self._dispatched[request] = name
        self.slots.dispatched(request, name)

    def passed_middlewares(self, request: Request) -> None:
        """One that was moved to another slot, as by a proxy rotator, leaves room in its own."""
        slot = self._dispatched.get(request)
        if slot is not None and request.meta.get("download_slot") not in (None, slot):
            self.slots.moved(request)

    def left(self, request: Request) -> None:
        """It is out of the downloader."""
        self.scheduled.discard(request)
        self._dispatched.pop(request, None)
        self.slots.leave(request)

    def waits(self, request: Request, origin: Origin, wait: Wait | None = None) -> None:
        """It waits for its site, or in its slot, until it `goes_on`."""
        slot, reason = self._dispatched.get(request), wait and wait.reason
        for_long = reason != "lookup" or (slot is not None and bool(origin.delay))
        is_scheduled, host = request in self.scheduled, origin.site.host
        if reason != "room":
            self._stop_wanting_room(request)
        if is_scheduled and (
            isinstance(wait, SetAside) or reason in ("learned delay", "quota", "samples")
        ):
            self.held.add(request)
        if (slot is not None and for_long) or not is_scheduled or request in self.held:
            self.uncounted.add(request)
            if slot not in (None, host):  # a redirect keeps its source's slot, and would block it
                self.slots.leave(request)
            hooks.wake(self._engine)
        elif for_long:
            self._counted.add(request)
            if len(self._counted) == self._total and not self._advised:
                self._advise()

    def enters_slot(self, request: Request, origin: Origin) -> None:
        """A wait there counts as in Scrapy, but for media requests and the pages behind them."""
        if request not in self.scheduled:
            if self.slots.must_wait(request):
                self.waits(request, origin)
        elif request in self._dispatched and self.slots.is_behind_others(
            request, origin.site.host, self.scheduled
        ):
            self.waits(request, origin)

    def goes_on(self, request: Request) -> None:
        if request not in self.held:
            self.uncounted.discard(request)
            self._counted.discard(request)
            self._stop_wanting_room(request)

    def is_done(self, request: Request) -> None:
        """It was answered, denied or sent back."""
        if request in self.uncounted or request in self._counted:
            self.held.discard(request)
            self.goes_on(request)
        if self._wanting_room:
            self._wakeups.wake(next(iter(self._wanting_room)))

    def _stop_wanting_room(self, request: Request) -> None:
        if request in self._wanting_room:
            del self._wanting_room[request]
            if self._wanting_room:
                self._wakeups.wake(next(iter(self._wanting_room)))

    def _needs_backout(self, original: Callable[[], bool]) -> bool:
        if not original():
            return len(self.held) >= MAX_HELD
        counted = self._counted_requests()
        return counted >= self._total or counted == len(self._downloader.active) or self.is_full()

    def _counted_requests(self) -> int:
        active = self._downloader.active
        return len(active) - len(self.uncounted) - len((self.fetches & active) - self.uncounted)

    def _next_request(self, original: Callable[[], Request | None]) -> Request | None:
        if request := original():
            self.scheduled.add(request)
        return request

    def _advise(self) -> None:
        self._advised = True
        advice = 'Add SCHEDULER_PRIORITY_QUEUE = "scrapy_robots_plus.PoliteQueue" to your settings'
        if Scheduler not in type(hooks.scheduler_of(self._engine)).__mro__:  # isinstance says yes
            advice = "This scheduler cannot use PoliteQueue, so raise CONCURRENT_REQUESTS"
        if uses_scrapy_redis(self._crawler.settings):
            advice = 'Set SCHEDULER_QUEUE_CLASS = "scrapy_robots_plus.PoliteRedisQueue"'
        logger.warning(
            "Requests that wait for their site have filled the downloader, so other sites must "
            "wait too. %(advice)s.",
            {"advice": advice},
            extra={"spider": self._crawler.spider},
        )
