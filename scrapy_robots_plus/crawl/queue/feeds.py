"""Keeps a request in its job or fleet until its items are safe in the feeds."""

import logging
from collections import defaultdict
from collections.abc import Callable
from enum import Enum, auto
from functools import partial
from pathlib import Path
from typing import Any
from weakref import WeakSet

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
from .torn_lines import mend_csv, mend_json_lines

logger = logging.getLogger(__name__)


class Safety(Enum):
    """When an item of a feed would survive a kill."""

    FLUSHED = auto()
    STORED = auto()
    NEVER = auto()


class Feeds:
    """A batch is one of Scrapy's feed slots: the part of a feed that goes into one file."""

    def __init__(
        self, crawler: Crawler, release: Callable[[Request], None], follows_a_kill: bool
    ) -> None:
        self._crawler, self._release, self._follows_a_kill = crawler, release, follows_a_kill
        self._exporter: Any = crawler.get_extension(FeedExporter)
        self._safety: dict[str, Safety] = {}
        self._has_batches = False
        self._item_counts: dict[FeedSlot, int] = {}
        self._requests: defaultdict[FeedSlot, set[Request]] = defaultdict(set)
        self._unstored: dict[Request, set[FeedSlot]] = {}
        self._held: set[Request] = set()
        self._stored: WeakSet[FeedSlot] = WeakSet()
        if self._exporter:
            # The exporter connected first, so each of these comes after its own.
            crawler.signals.connect(self._opened, signals.spider_opened)
            crawler.signals.connect(self._exported, signals.item_scraped)

    def holds(self, request: Request) -> bool:
        """Whether a finished request must stay. If so, it is released once its items are stored."""
        if request in self._unstored:
            self._held.add(request)
        return request in self._held

    def _opened(self) -> None:
        is_persistent = hooks.is_persistent(self._crawler)
        for batch in self._exporter.slots:
            safety = _safety_of(batch) if is_persistent else Safety.NEVER
            self._safety[batch.uri_template] = safety
            if is_persistent and safety is Safety.NEVER:
                _warn_of_loss(batch)
        self._has_batches = any(
            one.feed_options["batch_item_count"] for one in self._exporter.slots
        )
        self._note_batches()

    def _note_batches(self) -> None:
        for batch in self._exporter.slots:
            safety = None if batch in self._item_counts else self._safety[batch.uri_template]
            if safety is Safety.STORED:
                hooks.after_store(batch.storage, partial(self._batch_stored, batch))
            elif safety is Safety.FLUSHED:
                self._mend_last_line(batch)
        self._item_counts = {batch: batch.itemcount for batch in self._exporter.slots}

    def _mend_last_line(self, batch: FeedSlot) -> None:
        encoding = str(batch.feed_options["encoding"]).lower().replace("-", "")
        if not isinstance(batch.storage, FileFeedStorage) or encoding[:5] in ("utf16", "utf32"):
            return
        if issubclass(batch.exporters[batch.format], JsonLinesItemExporter):
            mend_json_lines(Path(batch.storage.path))
        elif batch.format == "csv":
            mend_csv(Path(batch.storage.path), self._follows_a_kill)

    def _exported(self, response: Any) -> None:
        for batch, count in self._item_counts.items():
            safety = self._safety[batch.uri_template]
            is_unwritten = safety is Safety.FLUSHED and not self._flush(batch)
            is_unstored = safety is Safety.STORED and batch.itemcount > count
            # On Twisted's own reactors, a full batch is stored before we hear of its last item.
            is_unsafe = (is_unwritten or is_unstored) and batch not in self._stored
            if is_unsafe and response is not None:
                self._wait_for(batch, getattr(response, "request", None))
        if self._has_batches:
            self._note_batches()

    def _flush(self, batch: FeedSlot) -> bool:
        try:
            if batch.file and not batch.file.closed:
                batch.file.flush()
        except OSError as error:
            if batch not in self._requests:
                name = without_credentials(batch.uri)
                logger.error("Cannot write %s: %s. The next run fetches those pages.", name, error)
            return False
        return True

    def _wait_for(self, batch: FeedSlot, request: Request | None) -> None:
        in_progress = hooks.in_progress(hooks.engine_of(self._crawler))
        # A middleware may have given the response another request, so it could be any of them.
        for source in [request] if request and request in in_progress else in_progress:
            self._unstored.setdefault(source, set()).add(batch)
            self._requests[batch].add(source)

    def _batch_stored(self, batch: FeedSlot) -> None:
        self._stored.add(batch)
        for request in self._requests.pop(batch, ()):
            self._unstored[request].remove(batch)
            if not self._unstored[request]:
                del self._unstored[request]
                if request in self._held:
                    self._held.remove(request)
                    self._release(request)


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
