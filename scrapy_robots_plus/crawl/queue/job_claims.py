"""Follows each request from a job's file until it is done, and commits the file as it goes."""

from typing import Any

from scrapy import Request, signals
from scrapy.crawler import Crawler

from .. import hooks
from ..components import Components
from .feeds import Feeds
from .job import Job
from .seen import HeldBack
from .site_queue import SiteQueue
from .suspects import Suspects
from .unbuilt import Unbuilt

COMMIT_SECONDS = 0.2
COMMIT_REQUESTS = 1000  # A long start() or callback keeps timers from running.


class JobClaims:
    def __init__(self, crawler: Crawler) -> None:
        self.job = hooks.one_per_crawl(crawler, Job)
        self.claims: dict[Request, int] = {}
        self.suspects = Suspects(crawler, self)
        self._crawler, self._wakeups = crawler, Components.of(crawler).wakeups
        self._feeds = Feeds(crawler, self._release, self.job.was_killed)
        self._unbuilt = Unbuilt(crawler)
        self._held: dict[Request, int] = {}  # These wait for a feed.
        self._struck: dict[Request, bytes] = {}
        self._timer: Any = None
        self._is_closed = self._has_claimed = False
        self._seen = hooks.replace_seen_file(engine := hooks.engine_of(crawler), HeldBack)
        hooks.when_finished(engine, self._finished)

    def push(self, request: Request) -> SiteQueue:
        queue = self.job.push(request)
        if len(self.job.file.added) == COMMIT_REQUESTS:
            self._commit()
        self._commit_soon()
        return queue

    def claim(self, id: int) -> Request | None:
        """Rebuild a request and follow it from now on, or return None if it cannot go now."""
        try:
            request = self.job.load(id)
        except Exception as error:  # Unpickling can raise anything.
            if self.job.keep_if_sound(id):
                self._unbuilt.note(error)
            return None
        self.claims[request] = id
        if not self._has_claimed:  # The file must exist, or a crash now would go unnoticed.
            self._has_claimed = True
            self._commit()
        # A mark costs a commit for each request, so only a job that has crashed pays for it.
        if self.job.was_killed:
            if strikes := self.job.strikes.get(self._fingerprint(request)):
                self.suspects.add(request, strikes)
                return None
            self.note_strikes(request, 1)
        return request

    def note_strikes(self, request: Request, strikes: int) -> None:
        self._struck[request] = fingerprint = self._fingerprint(request)
        self.job.file.strikes[fingerprint] = strikes
        self._commit()

    def set_aside(self, request: Request) -> str:
        return str(self.job.set_aside(self.claims.pop(request)))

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
        if self._held:  # Scrapy closes its feeds after its scheduler.
            self._crawler.signals.connect(self._feeds_closed, signals.feed_exporter_closed)
        else:
            self.job.close(keeps_file=False)
        return state

    def _feeds_closed(self) -> None:
        self.job.close(keeps_file=bool(self._held))

    def _fingerprint(self, request: Request) -> bytes:
        """A start request is queued anew by each run, so its id would not do."""
        assert self._crawler.request_fingerprinter
        return self._crawler.request_fingerprinter.fingerprint(request)

    def _finished(self, request: Request) -> None:
        if (id := self.claims.pop(request, None)) is None:
            return
        if self.job.was_killed:
            self.job.acquit(self._struck.pop(request))
            self.suspects.finished(request)
        if self._feeds.holds(request):
            self._held[request] = id
        else:
            self.job.file.remove(id)
        self._commit_soon()

    def _release(self, request: Request) -> None:
        self.job.file.remove(self._held.pop(request))
        self._commit_soon()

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
            self._seen.commit()
