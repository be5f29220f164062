"""The second step: a request waits for its site's rules, for its turn, or for its own delay.

It never gives up by itself. idle.py does that, since it sees the whole crawl.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from scrapy import Request

from ...core.pacing.answers import FETCH_RULES, Answer, NotNow, Wait, WaitKind
from ...core.request import RequestState
from ...core.rules.rules import Denial
from ...core.sharing import Sharing
from ...core.waiting import Waiter, wait_until_allowed
from ..common.httpcache import HttpCache
from ..common.messages import PAUSED_PATHS, copy_for_scheduler
from ..common.wakeups import Closing, OwnLimit
from ..fetch.lookups import Lookups
from ..reports.progress import Progress
from .download import Download, Phase, Source
from .states import States
from .stopping import Stopping


class Waits:
    """Each wait raises RobotsDenied if the request may not go, and Closing if the crawl stops."""

    def __init__(
        self,
        sharing: Sharing,
        states: States,
        stopping: Stopping,
        lookups: Lookups,
        progress: Progress,
        cache: HttpCache,
    ) -> None:
        self.states, self.capacity, self.lookups = states, stopping.capacity, lookups
        self._sharing, self._cache, self.now = sharing, cache, sharing.clock.now
        self._wakeups, self._stopping, self._progress = self.capacity.wakeups, stopping, progress

    async def for_rules(self, download: Download, state: RequestState, answer: Answer) -> None:
        """`answer` is what the state has just decided, without a turn."""
        # An HTTP cache that is replayed without this robots.txt answers the request, or drops it.
        is_offline = answer is FETCH_RULES and self._cache.is_replayed_without(state.origin.site)
        if not is_offline:
            await self._until_allowed(download, state, needs_turn=False)

    async def for_turn(self, download: Download, state: RequestState) -> None:
        await self._until_allowed(download, state, needs_turn=True)

    async def for_own_delay(self, download: Download, state: RequestState, seconds: float) -> None:
        due_at = self.now() + seconds
        while self.now() < due_at:
            await self.sleep(download, state, Wait(OwnLimit.OWN_DELAY, download, due_at))

    async def for_check(self, download: Download, state: RequestState) -> None:
        """Hold a 403 until robots.txt has shown whether it is a ban."""
        host = state.origin.host
        self.capacity.release_queue(download)
        self.capacity.waits(download, Wait(WaitKind.CHECK, host.gate))
        while host.health and host.health.checks.is_running and not state.given_up:
            await self._wakeups.sleep(subject=host.gate)

    @contextmanager
    def in_cache(self, request: Request) -> Iterator[None]:
        """The HTTP cache holds a request until an equal one has its answer."""
        if download := self.capacity.downloads.get(request):
            self.capacity.release_queue(download)
            self.capacity.waits(download, Wait(OwnLimit.EQUAL_REQUEST, download))
        try:
            yield
        finally:
            if download:
                self.capacity.wait_ended(download)

    async def sleep(self, download: Download, state: RequestState, wait: Wait) -> None:
        if self._wakeups.stops_at and not self._stopping.lets_wait(download, state, wait):
            raise Closing
        is_out_of_line = wait.kind in (NotNow.SENT_TOO_OFTEN, NotNow.OUTAGE, NotNow.CLOSED)
        if is_out_of_line or self.paused_paths(state):
            self.capacity.release_queue(download)
        self.capacity.waits(download, wait)
        self._progress.wait_began(state, wait)
        try:
            await self._wakeups.sleep(wait.until - self.now(), wait.subject)
        finally:
            self.capacity.wait_ended(download)

    def send_back(self, download: Download, state: RequestState) -> Request:
        """Return a waiting request to the scheduler, past the duplicate filter."""
        self.states.end(download)
        if download.source is Source.FETCH:
            raise Closing
        # download_async would send a returned request again, so deny it.
        if download.source is Source.OUTSIDE:
            self._stopping.keep_page_of(download)
            denial = Denial("shutdown", "its turn is further off than a stop waits")
            raise self.states.deny(download, state, denial)
        request = copy_for_scheduler(download.request)
        if paths := self.paused_paths(state):
            request.meta[PAUSED_PATHS] = paths
        return request

    def paused_paths(self, state: RequestState) -> str | None:
        """The paths of the pause that holds a request, unless that is the whole host's."""
        pause = state.pause
        is_of_paths = pause is not state.origin.host.gate.pauses.of_host
        return pause.paths if is_of_paths and self.now() < pause.until else None

    async def _until_allowed(
        self, download: Download, state: RequestState, needs_turn: bool
    ) -> None:
        waiter = _InDownloader(self, download, counts_later=download.phase is Phase.TAKING_TURN)
        if answer := await wait_until_allowed(self._sharing, state, waiter, needs_turn):
            assert isinstance(answer, Denial)
            if answer.reason == "delay_too_long":
                self._stopping.keep_page_if_its_hours_are_over(download)
            raise self.states.deny(download, state, answer)


@dataclass(slots=True)
class _InDownloader(Waiter):
    waits: Waits
    download: Download
    counts_later: bool

    async def sleep(self, state: RequestState, wait: Wait) -> None:
        await self.waits.sleep(self.download, state, wait)

    async def look_up(self, state: RequestState) -> None:
        self.waits.lookups.start(state, [self.download.request])

    def own_wait(self, state: RequestState) -> Wait | None:
        return self.waits.capacity.ask_for_room(self.download) if self.download.waiting else None
