"""Keeps a second crawl out of a JOBDIR. The system frees the lock when a process dies."""

from contextlib import suppress
from pathlib import Path

from filelock import FileLock, Timeout
from scrapy import signals
from scrapy.core.scheduler import Scheduler
from scrapy.crawler import Crawler
from scrapy.utils.misc import load_object

from ...crawl.compat import hooks
from .job import Job
from .job_file import JobError


class JobLock(hooks.OnePerCrawl):
    def __init__(self, crawler: Crawler) -> None:
        self._lock = FileLock(Path(crawler.settings["JOBDIR"], "robots_plus.lock"), timeout=1)
        # A disk without locks is no reason to refuse a job that Scrapy would run.
        with suppress(OSError, NotImplementedError):
            try:
                self._lock.acquire()
            except Timeout:
                problem = "another crawl is using it. Stop that one, or set JOBDIR to a new folder"
                raise JobError(problem) from None
        self._signals = crawler.signals
        self._signals.connect(self.release, signals.engine_stopped)
        # An engine that never starts sends no engine_stopped.
        self._signals.connect(self.release, signals.spider_closed)
        self._signals.connect(self._hold_until_stopped, signals.engine_started)

    def _hold_until_stopped(self) -> None:
        self._signals.disconnect(self.release, signals.spider_closed)

    def release(self) -> None:
        self._lock.release()


def open_job(crawler: Crawler, has_our_queue: bool) -> None:
    """Lock and check a job before the engine exists, since closing one writes to JOBDIR."""
    scheduler = load_object(crawler.settings["SCHEDULER"])
    lock = JobLock.of(crawler)
    try:
        if has_our_queue and Scheduler in scheduler.__mro__:
            Job.of(crawler)
    except BaseException:
        lock.release()
        raise
