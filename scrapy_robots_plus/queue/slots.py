"""Holds lanes back for Scrapy's own limits: concurrency and delay per download slot."""

from collections.abc import Callable, Hashable

from scrapy import Request, signals
from scrapy.crawler import Crawler

from .. import compat
from ..pacing import Hold
from .lanes import Lane, Route


class SlotHolds:
    def __init__(self, crawler: Crawler, wake: Callable[[Hashable], None]) -> None:
        self._crawler, self._wake = crawler, wake
        self._downloader = compat.engine_of(crawler).downloader
        downloader = self._downloader
        self._usual_concurrency = downloader.ip_concurrency or downloader.domain_concurrency
        self._handed_out: dict[str, set[Request]] = {}
        self._watching = False

    def hold(self, lane: Lane) -> Hold | None:
        name = lane.route.slot
        slot, handed_out = self._downloader.slots.get(name), self._handed_out.get(name, ())
        if len(handed_out) >= (slot.concurrency if slot else self._usual_concurrency):
            return Hold(("slot", name))
        if slot is None or not slot.delay:
            return None
        if handed_out and (slot.queue or not slot.active.issuperset(handed_out)):
            return Hold(("slot", name))  # the delay runs from when that one starts
        if slot.queue:
            return None  # media requests have a backlog there, and a page joins it
        if lane.jitter is None:
            lane.jitter = slot.download_delay() / slot.delay
        seconds = slot.lastseen + slot.delay * lane.jitter - compat.slot_clock()
        return Hold(("slot", name), seconds) if seconds > 0 else None

    def enter(self, lane: Lane, request: Request) -> None:
        self._handed_out.setdefault(lane.route.slot, set()).add(request)
        slot = compat.slot_for(self._downloader, request)
        if lane.jitter is not None and not slot.queue:
            compat.count_delay_as_served(slot)
        lane.jitter = None
        if slot.delay and not self._watching:  # signals cost, so crawls without a delay go without
            self._watching = True
            self._crawler.signals.connect(self._reached_slot, signals.request_reached_downloader)

    def leave(self, route: Route, request: Request) -> None:
        if handed_out := self._handed_out.get(route.slot):
            handed_out.discard(request)
            if not handed_out:
                del self._handed_out[route.slot]
        self._wake(("slot", route.slot))

    def _reached_slot(self, request: Request) -> None:
        self._wake(("slot", request.meta["download_slot"]))
