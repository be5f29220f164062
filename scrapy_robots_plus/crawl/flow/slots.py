"""Scrapy's download slots, so that a queue hands out no request that would only wait in one."""

from collections.abc import Callable

from scrapy import Request, signals
from scrapy.core.downloader import Slot
from scrapy.crawler import Crawler

from ...core.pacing.answers import Wait
from ..common.wakeups import OwnLimit, Wakeups
from ..compat import hooks, seams
from .download import Download

_OF_A_SLOT = seams.Seam(
    ("queue", "active", "lastseen", "download_delay", "free_transfer_slots", "close"),
    seams.SLOTS.cost,
)


class Slots:
    """If Scrapy's slots cannot be seen, there seem to be none. Requests then wait as in stock."""

    def __init__(self, crawler: Crawler, wakeups: Wakeups) -> None:
        self._crawler, self._wakeups = crawler, wakeups
        self._downloader = hooks.engine_of(crawler).downloader
        self._can_be_seen = _can_be_seen(crawler)
        self._requests: dict[str, set[Request]] = {}
        self._jitter: dict[str, float] = {}  # The random factor of each slot's next delay.
        self._next_jitter: dict[str, float] = {}  # The factor of the delay after that.
        self._watches = self._are_moved = False

    def wait_for(self, name: str, now: float) -> Wait | None:
        """What a queue must wait for before it hands out a request for this slot."""
        if not self._can_be_seen:
            return None
        downloader = self._downloader
        slot, ours = downloader.slots.get(name), self._requests.get(name, ())
        of_a_new_slot = downloader.ip_concurrency or downloader.domain_concurrency
        if len(ours) >= (slot.concurrency if slot else of_a_new_slot):
            return Wait(OwnLimit.SLOT_CONCURRENCY, name)
        if slot is None or not slot.delay:
            return None
        if ours and (slot.queue or not slot.active.issuperset(ours)):
            return Wait(OwnLimit.SLOT_DELAY, name)  # The delay runs from when that request starts.
        if slot.queue:
            return None  # Media requests have a backlog in this slot, and a page joins it.
        if name not in self._jitter:
            self._jitter[name] = slot.download_delay() / slot.delay
        seconds = slot.lastseen + slot.delay * self._jitter[name] - hooks.slot_clock()
        return Wait(OwnLimit.SLOT_DELAY, name, now + seconds) if seconds > 0 else None

    def dispatched(self, download: Download, name: str) -> None:
        """The request counts against this slot from now on."""
        if not self._can_be_seen:
            return
        request, download.slot = download.request, name
        self._requests.setdefault(name, set()).add(request)
        slot = self._downloader.slots.get(name) or hooks.slot_for(self._downloader, request)
        if self._jitter and self._jitter.pop(name, None) is not None and not slot.queue:
            hooks.count_delay_as_served(slot)
        if self._next_jitter and (jitter := self._next_jitter.pop(name, None)) is not None:
            self._jitter[name] = jitter
        # A receiver costs time for each request, so only crawls with a delay get one.
        if slot.delay and not self._watches:
            self._watches = True
            self._crawler.signals.connect(self._reached, signals.request_reached_downloader)

    def leave(self, download: Download) -> None:
        """The request no longer counts against the slot that it was handed out for."""
        name, download.slot = download.slot, None
        if name is None:
            name = download.request.meta.get("download_slot", "")
        if ours := self._requests.get(name):
            ours.discard(download.request)
            if not ours:
                del self._requests[name]
        self._wakeups.wake(name)

    def moved(self, download: Download) -> None:
        """A middleware has given the request another slot."""
        self._are_moved = True
        self.leave(download)

    def next_delay(self, name: str) -> float:
        """The delay that will follow the request that is about to be handed out for this slot."""
        slot = self.of(name) or self._slot_for(Request("data:,", meta={"download_slot": name}))
        if self._are_moved or slot is None or not slot.delay:
            return 0
        return slot.delay * self._next_jitter.setdefault(name, slot.download_delay() / slot.delay)

    def of(self, name: str) -> Slot | None:
        return self._downloader.slots.get(name) if self._can_be_seen else None

    def has_a_delay(self, request: Request) -> bool:
        slot = self._slot_for(request)
        return bool(slot and slot.delay)

    def must_wait(self, request: Request) -> bool:
        slot = self._slot_for(request)
        return bool(slot and (slot.delay or slot.free_transfer_slots() <= 0))

    def is_behind_others(
        self, request: Request, host: str, is_outside: Callable[[Request], bool]
    ) -> bool:
        """Whether requests from outside the scheduler wait in its host's slot."""
        own = self.of(host)
        return bool(
            own
            and own.queue
            and any(map(is_outside, hooks.queued_in(own)))
            and own is self._slot_for(request)
        )

    def waiting(self) -> list[tuple[Request, Callable[[Exception], None]]]:
        return hooks.waiting_in_slots(self._downloader) if self._can_be_seen else []

    def _slot_for(self, request: Request) -> Slot | None:
        return hooks.slot_for(self._downloader, request) if self._can_be_seen else None

    def _reached(self, request: Request) -> None:
        self._wakeups.wake(request.meta["download_slot"])


def _can_be_seen(crawler: Crawler) -> bool:
    if not seams.is_present(crawler, seams.SLOTS):
        return False
    downloader = hooks.engine_of(crawler).downloader
    slot = hooks.slot_for(downloader, Request("data:,", meta={"download_slot": __name__}))
    del downloader.slots[__name__]
    return seams.is_present(crawler, _OF_A_SLOT, slot)
