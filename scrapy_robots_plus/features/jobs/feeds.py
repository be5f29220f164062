"""Keeps a request in its job or fleet until its items are known to be safe in the feeds."""

import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from enum import Enum, auto
from functools import partial
from pathlib import Path
from typing import Any
from weakref import WeakKeyDictionary

from scrapy import Request, signals
from scrapy.crawler import Crawler
from scrapy.exporters import CsvItemExporter, JsonLinesItemExporter
from scrapy.extensions.feedexport import FeedExporter, FeedSlot, FileFeedStorage

from ...crawl.common.pages import current_page, follow_items
from ...crawl.compat import hooks
from ...crawl.flow.idle import FINISH_REASON
from ...robotstxt.text import printable
from ...urls import without_credentials
from . import patches
from .feed_modes import OwnFeeds, would_be_refused
from .line_files import LineFile, line_end_of_csv, remove_torn_csv_row, remove_torn_json_line

logger = logging.getLogger(__name__)

_EXISTS = (
    'it exists, and its mode is "create". Remove it, give the feed another name, or set '
    'FEED_MODE = "append"'
)


class Safety(Enum):
    """From when an item of a feed would survive a kill."""

    WRITTEN = auto()
    STORED = auto()
    NEVER = auto()


@dataclass(eq=False)
class Batch:
    """One of Scrapy's feed slots: the part of a feed that goes into one file."""

    name: str
    template: str
    safety: Safety
    # The requests that wait for this batch to be stored.
    requests: set[Request] = field(default_factory=set)
    has_failed: bool = False
    is_stored: bool = False

    @property
    def holds_requests(self) -> bool:
        return self.has_failed or (self.safety is Safety.STORED and not self.is_stored)


class Feeds:
    def __init__(
        self, crawler: Crawler, release: Callable[[Request], None], follows_a_kill: bool
    ) -> None:
        self._crawler, self._release, self._follows_a_kill = crawler, release, follows_a_kill
        self._exporter: Any = crawler.get_extension(FeedExporter)
        self._batches: WeakKeyDictionary[FeedSlot, Batch] = WeakKeyDictionary()
        self._unstored: dict[Request, set[Batch]] = {}
        self._opened: set[str] = set()  # The templates of the feeds that have worked.
        self._has_failed = False
        if self._exporter:
            self._own = OwnFeeds(crawler.settings)
            # Scrapy may rename a resumed job's feeds while the spider opens.
            crawler.signals.connect(self._started, signals.engine_started)

    def holds(self, request: Request) -> bool:
        """Whether a finished request must stay. If so, it is released once its items are stored."""
        return request in self._unstored

    def _started(self) -> None:
        if not hooks.is_persistent(self._crawler):
            return
        for slot in self._exporter.slots:
            if (safety := self._safety_of(slot)) is Safety.NEVER:
                _warn_of_loss(slot)
            elif safety is Safety.WRITTEN and self._follows_a_kill:
                _remove_torn_record(slot)
            self._watch(slot)
            if would_be_refused(slot):
                # Otherwise Scrapy would fail on this feed again as it closes.
                slot.store_empty = False
                self._fail(self._batches[slot], _EXISTS)
        patches.after_new_batch(self._exporter, self._watch)
        follow_items(self._crawler)
        self._crawler.signals.connect(self._slot_closed, signals.feed_slot_closed)
        self._crawler.signals.connect(self._closed, signals.feed_exporter_closed)

    def _watch(self, slot: FeedSlot) -> None:
        self._batches[slot] = batch = Batch(
            without_credentials(slot.uri), slot.uri_template, self._safety_of(slot)
        )
        steps = self._starting, self._exporting, self._writing
        patches.around_export(slot, *(partial(step, batch) for step in steps))
        patches.after_store(slot.storage, partial(self._stored, batch))
        self._own.watch(slot)
        if batch.safety is Safety.WRITTEN:
            on_error = partial(self._fail, batch)
            patches.after_open(slot.storage, lambda file: LineFile(file, _line_end(slot), on_error))

    def _safety_of(self, slot: FeedSlot) -> Safety:
        """A subclass may do anything with its file, so only Scrapy's own classes count as plain."""
        options = slot.feed_options
        has_a_new_name = "%(batch_time)s" in slot.uri_template or "%(time)s" in slot.uri_template
        writes_lines = slot.exporters[slot.format] in (JsonLinesItemExporter, CsvItemExporter)
        is_plain_file = type(slot.storage) is FileFeedStorage and not options.get("postprocessing")
        if writes_lines and is_plain_file:
            is_overwritten = options.get("overwrite") and not self._own.may_append_to(slot)
            return Safety.NEVER if is_overwritten and not has_a_new_name else Safety.WRITTEN
        return Safety.STORED if options["batch_item_count"] and has_a_new_name else Safety.NEVER

    @contextmanager
    def _starting(self, batch: Batch) -> Iterator[None]:
        """Wrap the start of exporting, which Scrapy calls before each item."""
        if batch.is_stored:  # Scrapy keeps a full batch if another feed cannot be opened.
            self._fail(batch, "it was given an item after it had been stored")
        try:
            yield
        except Exception as error:
            self._fail(batch, _EXISTS if isinstance(error, FileExistsError) else error)
            self._hold_page_if_needed(batch)
            # On FileExistsError, Scrapy would skip the feed's later items silently.
            if isinstance(error, FileExistsError):
                raise OSError(str(error)) from error
            raise
        self._opened.add(batch.template)

    @contextmanager
    def _exporting(self, batch: Batch) -> Iterator[None]:
        with self._writing(batch):
            yield
        self._hold_page_if_needed(batch)

    @contextmanager
    def _writing(self, batch: Batch) -> Iterator[None]:
        """No error is raised, since Scrapy would then leave its other feeds half updated."""
        try:
            yield
        except Exception as error:
            is_unknown_encoding = type(error) is LookupError
            if isinstance(error, OSError) or is_unknown_encoding:
                self._fail(batch, error)
            else:
                logger.exception("An item cannot be serialised for the feed %s.", batch.name)

    def _hold_page_if_needed(self, batch: Batch) -> None:
        if not batch.holds_requests or (page := current_page()) is None:
            return
        request = getattr(page, "request", None)
        in_progress = hooks.in_progress(hooks.engine_of(self._crawler))
        # If a middleware gave the response another request, its source could be any in progress.
        for source in [request] if request and request in in_progress else in_progress:
            self._unstored.setdefault(source, set()).add(batch)
            batch.requests.add(source)

    def _stored(self, batch: Batch) -> None:
        batch.is_stored = True
        while batch.requests and not batch.has_failed:
            self._unstored[request := batch.requests.pop()].remove(batch)
            if not self._unstored[request]:
                del self._unstored[request]
                self._release(request)

    def _slot_closed(self, slot: FeedSlot) -> None:
        if (batch := self._batches.get(slot)) and not batch.is_stored:
            self._fail(batch, "it could not be stored")

    def _closed(self) -> None:
        """The last batches are stored only after the spider has been told why it closes."""
        for batch in {batch for batches in self._unstored.values() for batch in batches}:
            self._fail(batch, "it could not be finished")
        stats = hooks.stats_of(self._crawler)
        if self._has_failed and stats.get_value("finish_reason") == "finished":
            stats.set_value("finish_reason", FINISH_REASON)

    def _fail(self, batch: Batch, cause: object) -> None:
        batch.has_failed = True
        if not self._has_failed:
            self._has_failed = True
            logger.error(
                "Cannot write the feed %s: %s. The crawl stops. Once that is mended, start it "
                "again, and it fetches the pages whose items could not be written.",
                batch.name,
                printable(str(cause)),
            )
            # A script that runs a deferred job again would never end if no run can write.
            is_at_start = batch.template not in self._opened
            reason = "robots_error" if is_at_start else FINISH_REASON
            hooks.close_spider(hooks.engine_of(self._crawler), reason, has_failed=is_at_start)


def _line_end(slot: FeedSlot) -> bytes | None:
    """A feed's line end. None in an encoding such as UTF-16, where no one byte shows it."""
    if not "\n\n".encode(slot.feed_options["encoding"] or "utf-8").endswith(b"\n\n"):
        return None
    if slot.exporters[slot.format] is JsonLinesItemExporter:
        return b"\n"
    return line_end_of_csv(slot.feed_options["item_export_kwargs"])


def _remove_torn_record(slot: FeedSlot) -> None:
    assert isinstance(slot.storage, FileFeedStorage)
    # The first item will show what is wrong with the file, or with the feed's options.
    with suppress(OSError, LookupError, TypeError, ValueError):
        path, line_end = Path(slot.storage.path), _line_end(slot)
        if line_end and slot.exporters[slot.format] is JsonLinesItemExporter:
            remove_torn_json_line(path)
        elif line_end:
            remove_torn_csv_row(path, slot.feed_options["item_export_kwargs"])


def _warn_of_loss(slot: FeedSlot) -> None:
    logger.warning(
        "The feed %s would lose items if this crawl were killed and resumed. Append to a local "
        "file (-o, not -O) with Scrapy's own JSON Lines or CSV exporter, or set "
        "FEED_EXPORT_BATCH_ITEM_COUNT (the feed option batch_item_count) and put "
        "%%(batch_time)s in the feed's name.",
        without_credentials(slot.uri_template),
    )
