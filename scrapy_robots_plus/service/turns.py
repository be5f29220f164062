"""Makes requests wait for their host's turn, first come first served.

The local pacer always decides first. A shared store can only add to a wait, so losing the store
leaves this process as polite as it would be alone.
"""

import math
import time
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass

from scrapy import Request
from scrapy.crawler import Crawler
from scrapy.http import Response

from .. import compat, events
from ..config import Config
from ..pacing import Pacer, Wait
from ..policy import Denial, pause_asked
from ..printable import printable
from ..urls import Site
from .clearances import Clearance
from .places import Places
from .replies import plain_headers
from .storage import Lease, Storage
from .waits import Waits

# Other workers' pauses are read at most this often, rather than once per request.
PAUSE_CHECK_SECONDS = 0.25


@dataclass(slots=True, eq=False)
class Turn:
    site: Site
    delay: float
    lease: Lease | None
    started_at: float | None = None
    ended: bool = False


class Turns:
    def __init__(
        self, crawler: Crawler, config: Config, storage: Storage, waits: Waits, places: Places
    ) -> None:
        self._crawler, self._config, self._storage = crawler, config, storage
        self._waits, self._places = waits, places
        self._pacer = Pacer()
        self._lines: dict[str, deque[Turn]] = {}
        self._pauses_read_at = -math.inf
        self._reading_pauses = False

    def wait(self, site: Site, paced: bool) -> Wait | None:
        return self._pacer.wait(site.host, paced, time.monotonic())

    def is_paused(self, site: Site) -> bool:
        return self._pacer.has_pauses and self.wait(site, paced=False) is not None

    def has_waiters(self, site: Site) -> bool:
        return site.host in self._lines

    def backlog(self) -> Iterator[tuple[Site, int, float]]:
        """Each site with waiting requests, their number and its delay."""
        return ((line[0].site, len(line), line[0].delay) for line in self._lines.values())

    def may_have_to_wait(self, clearance: Clearance) -> bool:
        if not self._config.obey_crawl_delay:
            return False
        return bool(clearance.delay) or self._storage.shared or self._pacer.has_pauses

    async def take(self, request: Request, clearance: Clearance) -> Turn | Denial | None:
        """Wait until a request may go. Only a paced request gets a turn, and must end it."""
        if clearance.delay:
            return await self._take_in_line(request, clearance)
        while True:
            if self._storage.shared:
                await self._read_pauses()
            if (wait := self.wait(clearance.site, paced=False)) is None:
                return None
            if wait.length > self._config.max_delay:
                return self._too_long(wait, clearance)
            with self._places.waiting(request):
                await self._waits.sleep(seconds=wait.seconds)

    def end(self, turn: Turn) -> None:
        if turn.ended:
            return
        turn.ended = True
        now = time.monotonic()
        delay = 0 if turn.started_at is None else turn.delay
        self._pacer.end(turn.site.host, delay, now)
        if turn.lease:
            # Others read pauses only now and then, so the turn itself must outlast one.
            pause = self.wait(turn.site, paced=False)
            turn.lease.release(max(delay, pause.seconds if pause else 0))
        self._wake_first(turn.site.host)
        if delay:
            compat.stats_of(self._crawler).inc_value("robots_plus/paced_requests")
            self._crawler.signals.send_catch_log(
                events.visited,
                site=turn.site,
                delay=delay,
                started_at=turn.started_at,
                ended_at=now,
            )

    def heed(self, site: Site, response: Response) -> None:
        """Pause a host whose answer asks for it."""
        if not self._config.obey_crawl_delay:
            return
        if seconds := pause_asked(response.status, plain_headers(response), time.time()):
            compat.stats_of(self._crawler).inc_value("robots_plus/pauses")
            self.pause(site, seconds)

    def pause(self, site: Site, seconds: float) -> None:
        self._pacer.pause(site.host, seconds, seconds, time.monotonic())
        self._storage.add_pause(site.host, seconds)
        self._wake_first(site.host)

    async def _take_in_line(self, request: Request, clearance: Clearance) -> Turn | Denial:
        site, delay = clearance.site, clearance.delay
        turn = Turn(site, delay, self._storage.lease("turn", site.host, delay))
        line = self._lines.setdefault(site.host, deque())
        line.append(turn)
        try:
            while True:
                wait = await self._try(turn) if line[0] is turn else Wait(math.inf, 0)
                if wait is None:
                    return turn
                if wait.length > self._config.max_delay:
                    return self._too_long(wait, clearance)
                with self._places.waiting(request):
                    await self._waits.sleep(turn, wait.seconds)
        finally:
            line.remove(turn)
            if not line:
                del self._lines[site.host]
            self._wake_first(site.host)

    async def _try(self, turn: Turn) -> Wait | None:
        """Begin the turn, or say what to wait for. Only the first in a host's line gets here."""
        wait = self.wait(turn.site, paced=True)
        if wait is None and turn.lease:
            await self._read_pauses()
            wait = self.wait(turn.site, paced=True) or await turn.lease.take(self._config.max_delay)
        if wait is None:
            self._pacer.begin(turn.site.host, time.monotonic())
        return wait

    async def _read_pauses(self) -> None:
        if time.monotonic() < self._pauses_read_at + PAUSE_CHECK_SECONDS:
            return
        if self._reading_pauses:
            await self._waits.sleep(self)
            return
        self._reading_pauses = True
        try:
            pauses = await self._storage.pauses()
            self._pauses_read_at = now = time.monotonic()
            for host, pause in pauses.items():
                self._pacer.pause(host, pause.seconds, pause.length, now)
        finally:
            self._reading_pauses = False
            self._waits.wake(self)

    def _wake_first(self, host: str) -> None:
        if line := self._lines.get(host):
            self._waits.wake(line[0])

    def _too_long(self, wait: Wait, clearance: Clearance) -> Denial:
        detail = (
            f"asks for {wait.length:g} s, more than ROBOTS_PLUS_MAX_DELAY "
            f"({self._config.max_delay:g} s). Raise that setting, or set it to None, to wait"
        )
        line = clearance.rules.robots.group(clearance.agent).records.delay_line
        if line and wait.length == clearance.delay:
            detail = f"{printable(str(line))} (line {line.number}) {detail}"
            return Denial("delay_too_long", detail, str(line), line.number)
        return Denial("delay_too_long", f"the site {detail}")
