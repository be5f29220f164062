"""A job's ledger, which commits the job's file as it goes."""

import os
import sqlite3
from contextlib import suppress
from typing import IO, Any

from scrapy import Request, signals
from scrapy.crawler import Crawler

from ...crawl.compat import hooks
from ...crawl.flow.capacity import Capacity
from ...crawl.queue.site_queue import SiteQueue
from . import patches
from .job import Job
from .ledger import Ledger

COMMIT_SECONDS = 0.2
# Commit by count too, since a long start() or callback keeps timers from running.
COMMIT_REQUESTS = 1000


class JobLedger(Ledger[int]):
    def __init__(self, crawler: Crawler, capacity: Capacity) -> None:
        self.job = Job.of(crawler)
        self.queues = self.job.queues
        super().__init__(crawler, capacity, self.job.was_killed)
        self._crawler, self._wakeups = crawler, capacity.wakeups
        # Fingerprints are kept, since middlewares may change a request.
        self._fingerprints: dict[Request, bytes] = {}
        self._timer: Any = None
        self._is_closed = self._has_claimed = False
        self._seen = patches.take_over_seen(hooks.engine_of(crawler), _SeenFile)

    @property
    def held_apart(self) -> int:
        return len(self.suspects.waiting)

    def pop_own(self) -> tuple[Request | None, bool]:
        if not self.job.was_killed:
            return None, False
        return self.suspects.take(), self.suspects.hold_the_queue

    def push(self, request: Request) -> SiteQueue | None:
        queue = self.job.push(request)
        if len(self.job.file.added) == COMMIT_REQUESTS:
            self._commit()
        self._commit_soon()
        return queue

    def claim(self, id: int) -> Request | None:
        """Rebuild a request and follow it from now on, or return None if it cannot go now."""
        try:
            request = self.job.claim(id)
        except Exception as error:  # Unpickling can raise anything.
            if self.job.keep_if_sound(id):
                self.unbuilt.note(error)
            return None
        self.claims[request] = id
        if not self._has_claimed:  # The file must exist, or a crash now would go unnoticed.
            self._has_claimed = True
            self._commit()
        # A strike costs a commit for each request, so only a job that has crashed writes them.
        if self.job.was_killed:
            if strikes := self.job.strikes.get(self._fingerprint(request)):
                self.suspects.add(request, strikes)
                return None
            self.note_strikes(request, 1)
        return request

    def write_strikes(self, request: Request, strikes: int) -> None:
        if strikes:
            self._fingerprints[request] = fingerprint = self._fingerprint(request)
            self.job.file.strikes[fingerprint] = strikes
            self._commit()
        else:
            self.job.acquit(self._fingerprints.pop(request))

    def write_held(self, id: int) -> None:
        self._commit_soon()

    def write_done(self, id: int, was_held: bool) -> None:
        self.job.file.remove(id)
        self._commit_soon()

    def quarantine(self, request: Request) -> str:
        return str(self.job.quarantine(self.claims.pop(request)))

    def close(self) -> dict[str, list[int]]:
        for request, _ in self.suspects.waiting:
            self.job.keep(self.claims.pop(request))
        for id in self.claims.values():
            self.job.file.remove(id)
        self._commit()
        self._is_closed = True
        if self._timer:
            self._timer.cancel()
        state = self.job.write_in_scrapys_format()
        if self.held:  # Scrapy closes its feeds after its scheduler.
            self._crawler.signals.connect(self._feeds_closed, signals.feed_exporter_closed)
        else:
            self.job.close(keeps_file=False)
        return state

    def _feeds_closed(self) -> None:
        self.job.close(keeps_file=bool(self.held))

    def _fingerprint(self, request: Request) -> bytes:
        """A start request is queued anew by each run, so its id would not do."""
        assert self._crawler.request_fingerprinter
        return self._crawler.request_fingerprinter.fingerprint(request)

    def _commit_soon(self) -> None:
        if not (self._timer or self._is_closed):
            self._timer = self._wakeups.call_later(COMMIT_SECONDS, self._on_timer)

    def _on_timer(self) -> None:
        self._timer = None
        self._commit()

    def _commit(self) -> None:
        if not self.job.commit():
            self._commit_soon()
        elif self._seen:
            with suppress(OSError, sqlite3.Error):  # On a full disk, the next commit tries again.
                self._seen.commit()


class _SeenFile:
    """Keeps requests.seen from getting ahead of the queue, or a crash would lose those between."""

    def __init__(self, file: IO[Any]) -> None:
        self._file = file
        self._unwritten = bytearray()

    def write(self, data: bytes | str) -> None:
        self._unwritten += data.encode() if isinstance(data, str) else data

    def commit(self) -> None:
        if self._unwritten:
            descriptor = self._file.fileno()
            size = os.fstat(descriptor).st_size
            if os.write(descriptor, self._unwritten) == len(self._unwritten):
                self._unwritten.clear()
            else:
                os.ftruncate(descriptor, size)

    def flush(self) -> None:
        """Nothing is written before the next commit."""

    def __getattr__(self, name: str) -> Any:
        return getattr(self._file, name)
