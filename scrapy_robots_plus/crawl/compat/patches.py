"""The patches that need no feature, with the crawls that get it and why nothing public would do.

Each wrapper is given the original first.
"""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from copy import copy
from functools import partial
from typing import Any

from scrapy import Request, signals
from scrapy.core.engine import ExecutionEngine
from scrapy.crawler import Crawler
from scrapy.extensions.closespider import CloseSpider
from twisted.internet.defer import maybeDeferred

from .hooks import scheduler_of, shared_by

Wrapper = Callable[..., Any]
Undo = Callable[[], None]
_page_received = object()


def around(owner: object, method: str, wrapper: Wrapper) -> Undo:
    """Wrap an object's method. Undoing does nothing if another patch has been put around this."""
    fields = vars(owner)
    earlier = {name: fields[name] for name in fields.keys() & {method}}
    fields[method] = patch = partial(wrapper, getattr(owner, method))

    def undo() -> None:
        if fields.get(method) is patch:
            del fields[method]
            fields.update(earlier)

    return undo


# In every crawl


def around_fetch(engine: ExecutionEngine, begin: Callable[[Request], Any], end: Wrapper) -> None:
    """Every request passes here, even one that a middleware answers, replaces or drops."""

    def fetch(original: Wrapper, request: Request, *args: Any) -> Any:
        download = begin(request)
        return maybeDeferred(original, download.request, *args).addBoth(end, download)

    around(engine.downloader, "fetch", fetch)


def before_closing(engine: ExecutionEngine, callback: Callable[[str, bool], None]) -> None:
    """spider_closed comes only after the last waiting request, too late to release them.

    The callback is told the reason, and whether the stop is fast, as after a second Ctrl-C.
    """

    def close(original: Wrapper, *args: Any, **kwargs: Any) -> Any:
        callback(str(kwargs.get("reason")), kwargs.get("mode") == "fast")
        return original(*args, **kwargs)

    around(engine, "close_spider_async", close)


def before_scheduler_closes(engine: ExecutionEngine, callback: Callable[[str], None]) -> None:
    """A spider's own `closed` gets spider_closed first, and may want the final stats."""

    def close(original: Wrapper, reason: str) -> Any:
        callback(reason)
        return original(reason)

    if hasattr(scheduler := scheduler_of(engine), "close"):
        around(scheduler, "close", close)


# With the middleware


def around_slot(engine: ExecutionEngine, wrapper: Wrapper) -> None:
    """Wrap what follows the last process_request: the wait in a slot, then the transfer.

    No middleware can stand there. One that takes a turn earlier leaks it when a later one
    answers, and deadlocks when a later one downloads from the same host.
    """
    around(engine.downloader, "_enqueue_request", wrapper)


def around_transfer(engine: ExecutionEngine, wrapper: Wrapper) -> None:
    """No signal marks the start of a transfer, and none can stop it."""
    around(engine.downloader.handlers, "download_request_async", wrapper)


def before_process_response(
    engine: ExecutionEngine, on_response: Wrapper, on_error: Wrapper
) -> None:
    """Run first on each outcome. Our own position sees it only after retries and redirects."""
    methods = engine.downloader.middleware.methods
    methods["process_response"].appendleft(on_response)
    methods["process_exception"].appendleft(on_error)


def around_backout(engine: ExecutionEngine, wrapper: Wrapper) -> None:
    """Nothing else keeps what waits for one site from counting against a limit for all sites."""
    around(engine.downloader, "needs_backout", wrapper)


def around_cache_wait(
    cache: Any, waiting: Callable[[Request], AbstractContextManager[None]]
) -> None:
    """Scrapy 2.20's HTTP cache has a request wait for an equal one, which may wait for its site."""

    async def wait_for_download(original: Wrapper, request: Request) -> Any:
        has_to_wait = cache.crawler.request_fingerprinter.fingerprint(request) in cache._downloading
        with waiting(request) if has_to_wait else nullcontext():
            return await original(request)

    if hasattr(cache, "_wait_for_download"):
        around(cache, "_wait_for_download", wait_for_download)


def around_signals(crawler: Crawler, wrapper: Wrapper) -> Undo:
    """Any receiver of a signal can stop any download, and no other receiver can overrule it."""
    return around(crawler.signals, "send_catch_log", wrapper)


def count_only_pages(crawler: Crawler, is_a_page: Callable[[Request], bool]) -> None:
    """CloseSpider counts each response as a page, and a broad crawl fetches many rules ahead."""
    limits = "CLOSESPIDER_PAGECOUNT", "CLOSESPIDER_PAGECOUNT_NO_ITEM"
    if not (
        any(map(crawler.settings.getint, limits)) and (owner := crawler.get_extension(CloseSpider))
    ):
        return

    def count(response: object, request: Request, spider: object) -> None:
        if is_a_page(request):
            crawler.signals.send_catch_log(
                _page_received, response=response, request=request, spider=spider
            )

    crawler.signals.disconnect(owner.page_count, signals.response_received)
    crawler.signals.connect(owner.page_count, _page_received)
    crawler.signals.connect(count, signals.response_received)
    shared_by(crawler)[count_only_pages] = count  # A signal holds its receivers only weakly.


def around_media_download(pipeline: object, wrapper: Wrapper) -> None:
    """Nothing else tells a media pipeline's requests from awaited ones."""
    around(pipeline, "media_to_download", wrapper)


def around_scrape(engine: ExecutionEngine, wrapper: Wrapper) -> None:
    """No signal comes in the context in which a page's callback and pipelines run."""
    around(engine.scraper, "enqueue_scrape", wrapper)


def around_output(engine: ExecutionEngine, wrapper: Wrapper) -> None:
    """Without asyncio, a callback that yields runs on in tasks that take no context along."""
    around(engine.scraper, "handle_spider_output_async", wrapper)


def around_item(engine: ExecutionEngine, wrapper: Wrapper) -> None:
    """No pipeline or exporter is told which page an item came from."""
    around(engine.scraper, "start_itemproc_async", wrapper)


# With the middleware, but neither of our queues


def after_next_request(engine: ExecutionEngine, callback: Callable[[Request | None], None]) -> None:
    """Nothing else tells a scheduled request from one that download_async was given."""

    def next_request(original: Callable[[], Request | None]) -> Request | None:
        callback(request := original())
        return request

    around(scheduler_of(engine), "next_request", next_request)


# With either queue, for a lazy start()


def around_start(engine: ExecutionEngine, wrapper: Callable[[Any], Any]) -> None:
    """A spider middleware would do, but a queue that is set up by hand has none."""
    engine._start = engine._start and wrapper(engine._start)


def around_engine_backout(engine: ExecutionEngine, wrapper: Wrapper) -> Undo:
    """Scrapy's recipe for a lazy start() asks this, and nothing public changes the answer."""
    return around(engine, "needs_backout", wrapper)


def around_dispatch(engine: ExecutionEngine, wrapper: Wrapper) -> Undo:
    """Wrap the loop in which the engine takes requests from its scheduler."""
    assert engine._slot
    return around(engine._slot.nextcall, "_func", wrapper)


def withhold_scheduler_empty(engine: ExecutionEngine, is_withheld: Callable[[], bool]) -> None:
    """The engine sends this signal whenever it gets no request, even from a queue with many."""
    send, empty = engine.signals.send_catch_log, signals.scheduler_empty

    def send_catch_log(signal: object, **arguments: Any) -> Any:
        return [] if signal is empty and is_withheld() else send(signal, **arguments)

    # Only the engine gets this copy, which sends as the original does.
    engine.signals = copy(engine.signals)
    vars(engine.signals)["send_catch_log"] = send_catch_log
