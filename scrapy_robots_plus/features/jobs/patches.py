"""The patches of Scrapy that only a job or a fleet gets, and why nothing public would do."""

import inspect
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from functools import partial
from typing import Any

from scrapy import Request
from scrapy.core.engine import ExecutionEngine
from scrapy.dupefilters import RFPDupeFilter
from scrapy.pqueues import _path_safe
from scrapy.utils.defer import ensure_awaitable

from ...crawl.compat.hooks import scheduler_of
from ...crawl.compat.patches import Wrapper, around

Context = Callable[[], AbstractContextManager[None]]


def when_finished(engine: ExecutionEngine, callback: Callable[[Request], None]) -> None:
    """No signal says that a request's outcome is scheduled and its items are through."""

    def remove_request(original: Callable[[Request], None], request: Request) -> None:
        callback(request)
        original(request)

    around(engine._slot, "remove_request", remove_request)


def start_next_request(engine: ExecutionEngine) -> None:
    """An engine that is about to close does not ask its scheduler again by itself."""
    engine._start_scheduled_request()


def after_new_batch(exporter: object, callback: Callable[[Any], None]) -> None:
    """No signal comes between the start of a feed's next batch and its first item."""

    def start_new_batch(original: Wrapper, *args: Any, **kwargs: Any) -> Any:
        callback(slot := original(*args, **kwargs))
        return slot

    around(exporter, "_start_new_batch", start_new_batch)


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
                around(slot.exporter, "export_item", partial(within, exporting))

    around(slot, "start_exporting", partial(within, starting_and_patching))
    around(slot, "finish_exporting", partial(within, finishing))


def _call_within(context: Context, original: Wrapper, *args: Any) -> None:
    with context():
        original(*args)


async def _await_within(context: Context, original: Wrapper, *args: Any) -> None:
    with context():
        await ensure_awaitable(original(*args))


def after_open(storage: object, wrap_file: Callable[[Any], Any]) -> None:
    """Scrapy's buffered file would keep items back, and write a part of one if the disk fills."""
    around(storage, "open", lambda original, spider: wrap_file(original(spider)))


def after_store(storage: object, callback: Callable[[], None]) -> None:
    """feed_slot_closed is sent whether or not the batch could be stored."""

    async def store(original: Wrapper, file: object) -> None:
        await ensure_awaitable(original(file))
        callback()

    around(storage, "store", store)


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


def queue_folder(slot: str) -> str:
    """The default queue's name for a slot's folder. Jobs move between queues by sharing it."""
    return _path_safe(slot)
