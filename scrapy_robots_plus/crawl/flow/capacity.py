"""Our own limits, where the core has the sites'. This one is CONCURRENT_REQUESTS.

Scrapy counts a request against it from the first middleware on. Here robots.txt fetches never
count, and neither do waiting requests whose number is bounded by something else: those from
download_async, those that one of our queues handed out, and up to MAX_HELD whose site said "not
now". Any other waiting request counts, or Scrapy would empty its scheduler into the middleware.
"""

import logging
from collections import OrderedDict
from collections.abc import Callable
from typing import Any

from scrapy import Request
from scrapy.core.scheduler import Scheduler
from scrapy.crawler import Crawler

from ...core.pacing.answers import Wait, WaitKind
from ...core.request import RequestState
from ...core.sites import Sites
from ...settings import uses_scrapy_redis
from ..common.wakeups import OwnLimit, Wakeups
from ..compat import hooks
from ..compat.response_limit import ResponseLimit
from .download import Download, Downloads, Source, Waiting
from .slots import Slots

logger = logging.getLogger(__name__)

MAX_HELD = 10_000


class Capacity:
    def __init__(self, crawler: Crawler, sites: Sites, wakeups: Wakeups) -> None:
        self.sites, self.wakeups = sites, wakeups
        self.downloads, self.slots = Downloads(), Slots(crawler, wakeups)
        # Called with a download that has left, and its result.
        self.on_left: Callable[[Download, Any], None] | None = None
        # Called when a wait that does not count has begun.
        self.on_wait: Callable[[], None] = lambda: None
        self.uncounted: set[Download] = set()  # The downloads that wait as UNCOUNTED or HELD.
        # The downloads that wait for a site, counted or not.
        self.waiting_for_sites: set[Download] = set()
        self.fetches = self._waiting_fetches = 0
        self.in_slots = 0  # The downloads that wait in their slot, or are being transferred.
        self._crawler, self._engine = crawler, hooks.engine_of(crawler)
        self._responses = ResponseLimit.of(crawler)
        self._limit = crawler.settings.getint("CONCURRENT_REQUESTS")
        self._counts = dict.fromkeys(Waiting, 0)
        self._wanting_room: OrderedDict[Download, None] = OrderedDict()
        self._has_advised = False

    @property
    def is_full(self) -> bool:
        return self._counts[Waiting.HELD] >= MAX_HELD

    @property
    def not_counted(self) -> int:
        """How many of the downloader's requests do not count.

        A fetch that waits is counted once.
        """
        return len(self.uncounted) + self.fetches - self._waiting_fetches

    def begin(self, request: Request) -> Download:
        """The request has entered the downloader."""
        download = self.downloads.begin(request)
        if dispatch := download.dispatch:
            self.slots.dispatched(download, dispatch.slot)
            if dispatch.queued:
                download.reservation = dispatch.queued.dispatched()
        elif download.source is Source.FETCH:
            self.fetches += 1
            self._responses.exempt(download.request)
        return download

    def release_queue(self, download: Download) -> None:
        """The request no longer keeps its queue from handing out the next one."""
        reservation, download.reservation = download.reservation, None
        self.slots.leave(download)
        if reservation:
            reservation.gate.release(reservation)

    def enters_slot(self, download: Download, state: RequestState) -> None:
        """The request enters its download slot.

        A wait there counts as in Scrapy, but for media requests and the pages behind them.
        """
        self.in_slots += 1
        if download.source is not Source.SCHEDULER:
            is_uncounted = self.slots.must_wait(download.request)
        else:
            may_be_behind_media = bool(self.uncounted) and download.dispatch is not None
            is_uncounted = may_be_behind_media and self.slots.is_behind_others(
                download.request, state.origin.site.host, self.downloads.is_from_outside
            )
        if is_uncounted:
            self.waits(download)

    def waits(self, download: Download, wait: Wait | None = None) -> None:
        """The request waits for its site, or without a `wait` in its slot, until `wait_ended`."""
        if wait:
            self.waiting_for_sites.add(download)
        if wait is None or wait.kind is not OwnLimit.ROOM:
            self._stop_wanting_room(download)
        if download.waiting is not Waiting.HELD:
            self._set(download, self._how_it_waits(download, wait))
        if download.waiting is Waiting.COUNTED:
            self._advise_if_filled()
            # If this request came back from its slot, nothing may be sending now.
            self._wake_next_for_room()
        elif download.waiting and download.state:
            # A redirect has the slot of the request that led to it, and must not block that slot.
            if download.slot not in (None, download.state.origin.site.host):
                self.slots.leave(download)
            self.on_wait()
            hooks.wake(self._engine)
            if wait is None or wait.kind is not OwnLimit.ROOM:
                # This request no longer counts against the limit, so a held one may fit now.
                self._wake_next_for_room()

    def wait_ended(self, download: Download) -> None:
        self.waiting_for_sites.discard(download)
        if download.waiting is not Waiting.HELD:
            self._set(download, None)

    def ask_for_room(self, download: Download) -> Wait | None:
        """Let a held request go, or say what it waits for. Thousands must not set out at once."""
        if download.waiting is not Waiting.HELD:
            return None
        self._wanting_room.setdefault(download)
        is_next = next(iter(self._wanting_room)) is download
        # Ignore the limit while nothing is sending, since all that count may be waiting behind this
        # one.
        is_at_limit = (
            self.in_slots > 0 and 0 < self._limit <= len(self.downloads) - self.not_counted
        )
        if is_at_limit or not is_next:
            return Wait(OwnLimit.ROOM, download)
        self._set(download, None)
        self._stop_wanting_room(download)
        return None

    def left(self, download: Download, result: Any) -> None:
        if self.on_left:
            self.on_left(download, result)
        self.downloads.pop(download.request, None)
        self.waiting_for_sites.discard(download)
        self.fetches -= download.source is Source.FETCH
        if download.waiting:
            self._set(download, None)
        if self._wanting_room:
            self._wanting_room.pop(download, None)
            self._wake_next_for_room()
        self.release_queue(download)

    def _how_it_waits(self, download: Download, wait: Wait | None) -> Waiting | None:
        if download.source is not Source.SCHEDULER:
            return Waiting.UNCOUNTED
        kind = wait.kind if wait else None
        if wait and (wait.is_suspension or kind not in (WaitKind.LOOKUP, WaitKind.DELAY)):
            return Waiting.HELD
        is_paced = download.state is not None and download.state.origin.delay > 0
        may_take_long = download.dispatch and (is_paced or download.dispatch.lacks_rules)
        is_brief = kind is WaitKind.LOOKUP and not may_take_long
        if is_brief:
            return None
        return Waiting.UNCOUNTED if download.dispatch else Waiting.COUNTED

    def _set(self, download: Download, waiting: Waiting | None) -> None:
        if download.waiting:
            self._counts[download.waiting] -= 1
        if waiting:
            self._counts[waiting] += 1
        if download.source is Source.FETCH:
            self._waiting_fetches += bool(waiting) - bool(download.waiting)
        download.waiting = waiting
        if waiting in (Waiting.UNCOUNTED, Waiting.HELD):
            self.uncounted.add(download)
        else:
            self.uncounted.discard(download)

    def _stop_wanting_room(self, download: Download) -> None:
        if download in self._wanting_room:
            del self._wanting_room[download]
            self._wake_next_for_room()

    def _wake_next_for_room(self) -> None:
        if self._wanting_room:
            self.wakeups.wake(next(iter(self._wanting_room)))

    def _advise_if_filled(self) -> None:
        is_filled = self._counts[Waiting.COUNTED] == self._limit
        if self._has_advised or self.wakeups.stops_at or not is_filled:
            return
        self._has_advised = True
        advice = 'Add SCHEDULER_PRIORITY_QUEUE = "scrapy_robots_plus.PoliteQueue" to your settings'
        # isinstance would accept any class with a scheduler's methods.
        if Scheduler not in type(hooks.scheduler_of(self._engine)).__mro__:
            advice = "This scheduler cannot use PoliteQueue, so raise CONCURRENT_REQUESTS"
        if uses_scrapy_redis(self._crawler.settings):
            advice = 'Set SCHEDULER_QUEUE_CLASS = "scrapy_robots_plus.PoliteRedisQueue"'
        logger.warning(
            "Requests that wait for their site have filled the downloader, so other sites must "
            "wait too. %(advice)s.",
            {"advice": advice},
            extra={"spider": self._crawler.spider},
        )
