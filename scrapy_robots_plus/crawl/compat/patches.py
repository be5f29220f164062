"""Every patch, with the crawls that get it and why nothing public would do.

Each wrapper is given the original first.
"""

import inspect
import logging
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from copy import copy
from functools import partial
from typing import Any

from scrapy import Request, signals
from scrapy.core.engine import ExecutionEngine
from scrapy.crawler import Crawler
from scrapy.dupefilters import RFPDupeFilter
from scrapy.utils.defer import ensure_awaitable
from twisted.internet.defer import maybeDeferred

from .hooks import DOWNLOADER_LIMITS_RESPONSES, TESTED_RELEASES, scheduler_of

logger = logging.getLogger(__name__)

Wrapper = Callable[..., Any]
Context = Callable[[], AbstractContextManager[None]]


def _around(owner: object, method: str, wrapper: Wrapper) -> None:
    setattr(owner, method, partial(wrapper, getattr(owner, method)))


# In every crawl


def around_fetch(engine: ExecutionEngine, begin: Callable[[Request], Any]) -> None:
    """Every request passes here, even one that a middleware answers, replaces or drops."""

    def fetch(original: Wrapper, request: Request, *args: Any) -> Any:
        download = begin(request)
        return maybeDeferred(original, download.request, *args).addBoth(download.end)

    _around(engine.downloader, "fetch", fetch)


def before_closing(engine: ExecutionEngine, callback: Callable[[str, bool], None]) -> None:
    """spider_closed comes only after the last waiting request, too late to release them.

    The callback is told the reason, and whether the stop is fast, as after a second Ctrl-C.
    """

    def close(original: Wrapper, *args: Any, **kwargs: Any) -> Any:
        callback(str(kwargs.get("reason")), kwargs.get("mode") == "fast")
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
    methods = engine.downloader.middleware.methods
    methods["process_response"].appendleft(method)
    # Scrapy 2.20 goes from a place in one list to the same place in the other.
    methods["process_exception"].appendleft(_pass_exception_on)


def _pass_exception_on(request: Request, exception: Exception) -> None:
    return None


def around_media_limit(engine: ExecutionEngine, wrapper: Wrapper) -> None:
    """Scrapy 2.20 holds download_async back for all sites, while its responses are too large."""
    if DOWNLOADER_LIMITS_RESPONSES:
        _around(engine.downloader, "_unscheduled_size_exceeded", wrapper)


def around_cache_wait(
    cache: Any, waiting: Callable[[Request], AbstractContextManager[None]]
) -> None:
    """Scrapy 2.20's HTTP cache has a request wait for an equal one, which may wait for its site."""

    async def wait_for_download(original: Wrapper, request: Request) -> Any:
        has_to_wait = cache._fingerprinter.fingerprint(request) in cache._downloading
        with waiting(request) if has_to_wait else nullcontext():
            return await original(request)

    if hasattr(cache, "_wait_for_download"):
        _around(cache, "_wait_for_download", wait_for_download)


def around_signals(crawler: Crawler, wrapper: Wrapper) -> Callable[[], None]:
    """Any handler can stop any download, and none can overrule it. Returns what undoes this."""
    fields = vars(crawler.signals)
    earlier = {name: fields[name] for name in fields.keys() & {"send_catch_log"}}
    _around(crawler.signals, "send_catch_log", wrapper)

    def undo() -> None:
        del fields["send_catch_log"]
        fields.update(earlier)

    return undo


def around_media_download(pipeline: object, wrapper: Wrapper) -> None:
    """Nothing else tells its requests from awaited ones."""
    _around(pipeline, "media_to_download", wrapper)


def around_scrape(engine: ExecutionEngine, wrapper: Wrapper) -> None:
    """No signal comes in the context in which a page's callback and pipelines run."""
    _around(engine.scraper, "enqueue_scrape", wrapper)


def around_item(engine: ExecutionEngine, wrapper: Wrapper) -> None:
    """Neither a pipeline nor a feed is told which page an item came from."""
    _around(engine.scraper, "start_itemproc_async", wrapper)


class BackoutPatch:
    """Nothing else keeps what waits for one site from counting against a limit for all sites.

    There is one for the limit on requests, and one for the limit on the size of responses.
    """

    def __init__(self, engine: ExecutionEngine, wrapper: Wrapper) -> None:
        self._engine, self._wrapper = engine, wrapper
        self._owner: str | None = None
        self._is_settled = False  # It has been seen to fire, or the user has been told.

    def put_on_requests(self) -> None:
        self._owner = "downloader"
        _around(self._engine.downloader, "needs_backout", self._fire)

    def put_on_responses(self) -> None:
        self._owner = "limit on responses"
        if DOWNLOADER_LIMITS_RESPONSES:
            _around(self._engine.downloader, "_exceeds_max_active_size", self._fire)
        else:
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


# With the middleware, but neither of our queues


def after_next_request(engine: ExecutionEngine, callback: Callable[[Request | None], None]) -> None:
    """Nothing else tells a scheduled request from one that download_async was given."""

    def next_request(original: Callable[[], Request | None]) -> Request | None:
        callback(request := original())
        return request

    _around(scheduler_of(engine), "next_request", next_request)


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


def after_new_batch(exporter: object, callback: Callable[[Any], None]) -> None:
    """No signal comes between the start of a feed's next batch and its first item."""

    def start_new_batch(original: Wrapper, *args: Any, **kwargs: Any) -> Any:
        callback(slot := original(*args, **kwargs))
        return slot

    _around(exporter, "_start_new_batch", start_new_batch)


def around_export(slot: Any, starting: Context, exporting: Context, finishing: Context) -> None:
    """No signal says whether an item could be written. The exporter is built at the first."""
    # Each of these steps may be a coroutine since Scrapy 2.20.
    within = _await_within if inspect.iscoroutinefunction(slot.start_exporting) else _call_within

    @contextmanager
    def starting_and_patching() -> Iterator[None]:
        had_exporter = slot.exporter is not None
        try:
            with starting():
                yield
        finally:
            if slot.exporter is not None and not had_exporter:
                _around(slot.exporter, "export_item", partial(within, exporting))

    _around(slot, "start_exporting", partial(within, starting_and_patching))
    _around(slot, "finish_exporting", partial(within, finishing))


def _call_within(context: Context, original: Wrapper, *args: Any) -> None:
    with context():
        original(*args)


async def _await_within(context: Context, original: Wrapper, *args: Any) -> None:
    with context():
        await ensure_awaitable(original(*args))


def around_open(storage: object, wrapper: Wrapper) -> None:
    """Scrapy's buffered file would keep items back, and write a part of one if the disk fills."""
    _around(storage, "open", wrapper)


def after_store(storage: object, callback: Callable[[], None]) -> None:
    """feed_slot_closed is sent whether or not the batch could be stored."""

    async def store(original: Wrapper, file: object) -> None:
        await ensure_awaitable(original(file))
        callback()

    _around(storage, "store", store)


def take_over_seen(engine: ExecutionEngine, wrap_file: Callable[[Any], Any]) -> Any:
    """Scrapy's duplicate filters would note requests before the job has them.

    Returns what to commit after the job: the wrapped file, DiskDupeFilter's database, or None.
    """
    dupefilter: Any = getattr(scheduler_of(engine), "df", None)
    fields = vars(dupefilter) if isinstance(dupefilter, RFPDupeFilter) else {}
    if fields.get("file"):
        fields["file"] = wrap_file(fields["file"])
        return fields["file"]
    if "_sync_every" in fields:
        fields["_sync_every"] = 0
        return fields["_db"]
    return None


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
