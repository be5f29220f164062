"""Keeps a request in its job or fleet until its items are safe in the feeds."""

import json
import logging
import mmap
from collections import defaultdict
from collections.abc import Callable
from enum import Enum, auto
from pathlib import Path
from typing import Any

from scrapy import Request, signals
from scrapy.crawler import Crawler
from scrapy.exporters import JsonItemExporter, JsonLinesItemExporter, XmlItemExporter
from scrapy.extensions.feedexport import (
    FeedExporter,
    FeedSlot,
    FileFeedStorage,
    StdoutFeedStorage,
)

from ...urls import without_credentials
from .. import hooks

logger = logging.getLogger(__name__)


class Safety(Enum):
    """When an item of a feed would survive a kill."""

    FLUSHED = auto()
    STORED = auto()
    NEVER = auto()


class Feeds:
    """A batch is one of Scrapy's feed slots: the part of a feed that goes into one file."""

    def __init__(self, crawler: Crawler, release: Callable[[Request], None]) -> None:
        self._crawler, self._release = crawler, release
        self._exporter: Any = crawler.get_extension(FeedExporter)
        self._safety: dict[str, Safety] = {}
        self._item_counts: dict[FeedSlot, int] = {}
        self._requests: defaultdict[FeedSlot, set[Request]] = defaultdict(set)
        self._unstored: dict[Request, set[FeedSlot]] = {}
        self._held: set[Request] = set()
        self._failures = 0
        if self._exporter:
            # The exporter connected first, so each of these comes after its own.
            crawler.signals.connect(self._opened, signals.spider_opened)
            crawler.signals.connect(self._exported, signals.item_scraped)
            crawler.signals.connect(self._batch_closed, signals.feed_slot_closed)

    def holds(self, request: Request) -> bool:
        """Whether a finished request must stay. If so, it is released once its items are stored."""
        if request in self._unstored:
            self._held.add(request)
        return request in self._held

    def _opened(self) -> None:
        self._item_counts = dict.fromkeys(self._exporter.slots, 0)
        if not hooks.is_persistent(self._crawler):
            self._safety = {batch.uri_template: Safety.NEVER for batch in self._item_counts}
            return
        for batch in self._item_counts:
            safety = self._safety[batch.uri_template] = _safety_of(batch)
            if safety is Safety.NEVER:
                _warn_of_loss(batch)
            elif safety is Safety.FLUSHED and isinstance(batch.storage, FileFeedStorage):
                _mend_last_line(batch, Path(batch.storage.path))

    def _exported(self, response: Any) -> None:
        for batch, count in self._item_counts.items():
            safety = self._safety[batch.uri_template] if batch.itemcount > count else None
            if safety is Safety.FLUSHED and batch.file and not batch.file.closed:
                batch.file.flush()
            elif safety is Safety.STORED and response is not None:
                self._wait_for(batch, getattr(response, "request", None))
        self._item_counts = {batch: batch.itemcount for batch in self._exporter.slots}

    def _wait_for(self, batch: FeedSlot, request: Request | None) -> None:
        if _is_stored_already(batch):
            return
        in_progress = hooks.in_progress(hooks.engine_of(self._crawler))
        # A middleware may have given the response another request, so it could be any of them.
        for source in [request] if request and request in in_progress else in_progress:
            self._unstored.setdefault(source, set()).add(batch)
            self._requests[batch].add(source)

    def _batch_closed(self, slot: FeedSlot) -> None:
        stats = hooks.stats_of(self._crawler).get_stats()
        failures = sum(n for name, n in stats.items() if name.startswith("feedexport/failed_"))
        has_failed, self._failures = failures > self._failures, failures
        if has_failed:  # The signal does not say, and its requests must then be fetched again.
            return
        vars(slot)["robots_plus_stored"] = True
        for request in self._requests.pop(slot, ()):
            self._unstored[request].remove(slot)
            if not self._unstored[request]:
                del self._unstored[request]
                if request in self._held:
                    self._held.remove(request)
                    self._release(request)


def _is_stored_already(batch: FeedSlot) -> bool:
    """On Twisted's own reactors, a full batch is stored before we hear of its last item."""
    return "robots_plus_stored" in vars(batch)


def _safety_of(batch: FeedSlot) -> Safety:
    options, exporter = batch.feed_options, batch.exporters[batch.format]
    has_a_new_name = "%(batch_time)s" in batch.uri_template or "%(time)s" in batch.uri_template
    is_local = isinstance(batch.storage, (FileFeedStorage, StdoutFeedStorage))
    is_one_document = issubclass(exporter, (JsonItemExporter, XmlItemExporter))
    if is_local and not is_one_document and not options.get("postprocessing"):
        is_overwritten = options.get("overwrite") and isinstance(batch.storage, FileFeedStorage)
        return Safety.NEVER if is_overwritten and not has_a_new_name else Safety.FLUSHED
    return Safety.STORED if options["batch_item_count"] and has_a_new_name else Safety.NEVER


def _warn_of_loss(batch: FeedSlot) -> None:
    logger.warning(
        "The feed %s would lose items if this crawl were killed and resumed. Append to a plain "
        "JSON Lines or CSV file (-o, not -O), or set FEED_EXPORT_BATCH_ITEM_COUNT (the feed option "
        "batch_item_count) and put %%(batch_time)s in the feed's name.",
        without_credentials(batch.uri_template),
    )


def _mend_last_line(batch: FeedSlot, path: Path) -> None:
    """A kill may have cut a line short, and the next item would be joined to it."""
    is_json = issubclass(batch.exporters[batch.format], JsonLinesItemExporter)
    is_wide = str(batch.feed_options["encoding"]).lower().replace("-", "")[:5] in ("utf16", "utf32")
    if not (is_json or batch.format == "csv") or is_wide:
        return
    if not (path.is_file() and path.stat().st_size):
        return
    with path.open("r+b") as file:
        with mmap.mmap(file.fileno(), 0) as content:
            start = content.rfind(b"\n") + 1
            last_line = content[start:]
        if last_line and is_json and not _is_json(last_line):
            file.truncate(start)
        elif last_line:  # A row of CSV does not show whether it is whole, so it is not cut.
            file.seek(start + len(last_line))
            file.write(b"\n")


def _is_json(line: bytes) -> bool:
    try:
        json.loads(line)
    except ValueError:
        return False
    return True
