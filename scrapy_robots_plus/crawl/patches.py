"""Every patch, with the crawls that get it and why nothing public would do.

Each wrapper is given the original first.
"""

import logging
from collections import deque
from collections.abc import Callable
from copy import copy
from functools import partial
from typing import Any, TypeVar

from scrapy import Request, signals
from scrapy.core.engine import ExecutionEngine
from scrapy.dupefilters import RFPDupeFilter
from scrapy.utils.defer import ensure_awaitable

from .hooks import TESTED_RELEASES, scheduler_of

logger = logging.getLogger(__name__)

T = TypeVar("T")
Wrapper = Callable[..., Any]


def _around(owner: object, method: str, wrapper: Wrapper) -> None:
    setattr(owner, method, partial(wrapper, getattr(owner, method)))


# In every crawl


def around_fetch(engine: ExecutionEngine, begin: Callable[[Request], Any]) -> None:
    """Every request passes here, even one that a middleware answers, replaces or drops."""

    def fetch(original: Wrapper, request: Request, *args: Any) -> Any:
        download = begin(request)
        return original(download.request, *args).addBoth(download.end)

    _around(engine.downloader, "fetch", fetch)


def before_closing(engine: ExecutionEngine, callback: Callable[[], None]) -> None:
    """spider_closed comes only after the last waiting request, too late to release them."""

    def close(original: Wrapper, *args: Any, **kwargs: Any) -> Any:
        callback()
        return original(*args, **kwargs)

    _around(engine, "close_spider_async", close)


# With the middleware


def around_slot(engine: ExecutionEngine, wrapper: Wrapper) -> None:
    """Wrap what follows the last process_request: the wait in a slot, then the transfer.

    No middleware can stand there. One that takes a turn earlier leaks it when a later one
    answers, and deadlocks when a later one downloads from the same host.
    """
    _around(engine.downloader, "_enqueue_request", wrapper)


def around_transfer(engine: ExecutionEngine, wrapper: Wrapper) -> None:
    """No signal marks the start of a transfer, and none can stop it."""
    _around(engine.downloader.handlers, "download_request_async", wrapper)


def before_process_response(engine: ExecutionEngine, method: Wrapper) -> None:
    """Our own position would see a response only after it has become a retry or a redirect."""
    engine.downloader.middleware.methods["process_response"].appendleft(method)


class BackoutPatch:
    """Nothing else keeps what waits for one site from counting against a limit for all sites.

    The downloader gets one, and the scraper one from the first download outside the scheduler on.
    """

    def __init__(self, engine: ExecutionEngine, wrapper: Wrapper) -> None:
        self._engine, self._wrapper = engine, wrapper
        self._owner: str | None = None
        self._is_settled = False  # It has been seen to fire, or the user has been told.

    def put_on_downloader(self) -> None:
        self._owner = "downloader"
        _around(self._engine.downloader, "needs_backout", self._fire)

    def put_on_scraper(self) -> None:
        if self._engine.scraper.slot and not self._owner:  # It has none until the spider opens.
            self._owner = "scraper"
            _around(self._engine.scraper.slot, "needs_backout", self._fire)

    def warn_if_dead(self) -> None:
        """An engine that finds no reason to back out must have asked it."""
        if self._is_settled or not self._owner or type(self._engine).needs_backout(self._engine):
            return
        if not self._is_settled:
            self._is_settled = True
            logger.warning(
                "This Scrapy no longer asks its %s whether to back out. robots.txt is obeyed all "
                "the same, but a slow site can hold up others. It is tested with Scrapy %s.",
                self._owner,
                TESTED_RELEASES,
            )

    def _fire(self, original: Callable[[], bool]) -> Any:
        self._is_settled = True
        return self._wrapper(original)


# From the first 403 that awaits a verdict on


def after_process_response(engine: ExecutionEngine, method: Wrapper) -> None:
    """Any middleware may come after ours. Responses that are under way keep the old list."""
    methods = engine.downloader.middleware.methods
    methods["process_response"] = deque([*methods["process_response"], method])


# With the middleware, but neither of our queues


def after_next_request(engine: ExecutionEngine, callback: Callable[[Request | None], None]) -> None:
    """Nothing else tells a scheduled request from one that download_async was given."""

    def next_request(original: Callable[[], Request | None]) -> Request | None:
        callback(request := original())
        return request

    _around(scheduler_of(engine), "next_request", next_request)


# With item pipelines, or from the first download outside the scheduler on


def around_scrape(engine: ExecutionEngine, wrapper: Wrapper) -> None:
    """No signal comes in the context in which a page's callback and pipelines run."""
    _around(engine.scraper, "enqueue_scrape", wrapper)


def around_item(engine: ExecutionEngine, wrapper: Wrapper) -> None:
    """A pipeline is not told which page an item came from."""
    _around(engine.scraper, "start_itemproc_async", wrapper)


# With either queue, for a lazy start()


def around_start(engine: ExecutionEngine, wrapper: Callable[[Any], Any]) -> None:
    """A spider middleware would do, but a queue that is set up by hand has none."""
    engine._start = engine._start and wrapper(engine._start)


def around_engine_backout(engine: ExecutionEngine, wrapper: Wrapper) -> None:
    """Scrapy's recipe asks this, and the engine asks only its downloader and its scraper."""
    _around(engine, "needs_backout", wrapper)


def around_dispatch(engine: ExecutionEngine, wrapper: Wrapper) -> None:
    """Wrap the loop in which the engine takes requests from its scheduler."""
    assert engine._slot
    _around(engine._slot.nextcall, "_func", wrapper)


def withhold_scheduler_empty(engine: ExecutionEngine, is_withheld: Callable[[], bool]) -> None:
    """The engine sends it whenever it gets no request, even from a queue that holds many."""
    send, empty = engine.signals.send_catch_log, signals.scheduler_empty

    def send_catch_log(signal: object, **arguments: Any) -> Any:
        return [] if signal is empty and is_withheld() else send(signal, **arguments)

    engine.signals = copy(engine.signals)  # Only the engine gets this one. It has the same sender.
    vars(engine.signals)["send_catch_log"] = send_catch_log


# With a job or a fleet


def when_finished(engine: ExecutionEngine, callback: Callable[[Request], None]) -> None:
    """No signal says that a request's outcome is scheduled and its items are through."""

    def remove_request(original: Callable[[Request], None], request: Request) -> None:
        callback(request)
        original(request)

    _around(engine._slot, "remove_request", remove_request)


def around_export(
    slot: Any, around_start: Wrapper, around_item: Wrapper, around_finish: Wrapper
) -> None:
    """No signal says whether an item could be written. The exporter is built at the first."""

    def start_exporting(original: Wrapper) -> None:
        had_exporter = slot.exporter is not None
        try:
            around_start(original)
        finally:
            if slot.exporter is not None and not had_exporter:
                _around(slot.exporter, "export_item", around_item)

    _around(slot, "start_exporting", start_exporting)
    _around(slot, "finish_exporting", around_finish)


def around_open(storage: object, wrapper: Wrapper) -> None:
    """Scrapy's buffered file would keep items back, and write a part of one if the disk fills."""
    _around(storage, "open", wrapper)


def after_store(storage: object, callback: Callable[[], None]) -> None:
    """feed_slot_closed is sent whether or not the batch could be stored."""

    async def store(original: Wrapper, file: object) -> None:
        await ensure_awaitable(original(file))
        callback()

    _around(storage, "store", store)


def replace_seen_file(engine: ExecutionEngine, replacement: Callable[[Any], T]) -> T | None:
    """Scrapy's duplicate filter, if it is in use, would note requests before the job has them."""
    dupefilter: Any = getattr(scheduler_of(engine), "df", None)
    if not (isinstance(dupefilter, RFPDupeFilter) and dupefilter.file):
        return None
    vars(dupefilter)["file"] = replaced = replacement(dupefilter.file)
    return replaced


# With a fleet


def around_enqueue(engine: ExecutionEngine, wrapper: Wrapper) -> None:
    """scrapy-redis would lose a request whenever Redis is away."""
    _around(scheduler_of(engine), "enqueue_request", wrapper)


def around_scheduler_close(engine: ExecutionEngine, wrapper: Wrapper) -> None:
    """scrapy-redis tells its queue nothing when it closes."""
    _around(scheduler_of(engine), "close", wrapper)


def replace_request_seen(dupefilter: object, has_seen: Callable[[Request], bool]) -> None:
    """scrapy-redis's own notes a request before it is queued, and a kill may come between."""
    vars(dupefilter)["request_seen"] = has_seen


# With a purpose


def around_download(engine: ExecutionEngine, wrapper: Wrapper) -> None:
    """No spider middleware sees what download_async returns."""
    _around(engine, "download_async", wrapper)


def around_media_requests(pipeline: object, wrapper: Wrapper) -> None:
    """The user's own ImagesPipeline would otherwise have to derive from one of ours."""
    _around(pipeline, "get_media_requests", wrapper)
