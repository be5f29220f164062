"""Scrapy's own FIFO and LIFO queues, one per lane and priority, laid out as its default does."""

from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from scrapy import Request
from scrapy.crawler import Crawler
from scrapy.pqueues import QueueProtocol
from scrapy.utils.misc import build_from_crawler

MAX_OPEN = 16


class Level(NamedTuple):
    """Sorts first what goes first: higher priorities, and start requests after the others."""

    rank: int
    is_start: bool

    def path(self, folder: str | Path) -> str:
        return f"{folder}/{self.rank}{'s' if self.is_start else ''}"


class Shelves:
    """On disk only the latest few are open, so no number of sites can run out of files."""

    def __init__(self, crawler: Crawler, queue_cls: Any, start_cls: Any, on_disk: bool) -> None:
        self.on_disk = on_disk
        self._crawler, self._queue_cls, self._start_cls = crawler, queue_cls, start_cls
        self._open: dict[tuple[str, Level], QueueProtocol] = {}

    def level_of(self, request: Request) -> Level:
        is_start = bool(self._start_cls and request.meta.get("is_start_request"))
        return Level(-request.priority, is_start)

    def build(self, folder: str | Path, level: Level) -> QueueProtocol:
        """A queue that the caller must close."""
        cls = self._start_cls if level.is_start else self._queue_cls
        shelf: QueueProtocol = build_from_crawler(cls, self._crawler, level.path(folder))
        return shelf

    def open(self, folder: str, level: Level) -> QueueProtocol:
        if (shelf := self._open.get((folder, level))) is None:
            if self.on_disk and len(self._open) >= MAX_OPEN:
                self._open.pop(next(iter(self._open))).close()
            shelf = self._open[folder, level] = self.build(folder, level)
        return shelf

    def drop_if_empty(self, folder: str, level: Level) -> None:
        if not len(self._open[folder, level]):
            self._open.pop((folder, level)).close()
            if self.on_disk:
                with suppress(OSError):  # other levels remain
                    Path(folder).rmdir()

    def close_files(self, keep: Iterable[str] = ()) -> None:
        if self.on_disk:
            kept = set(keep)
            for key in [key for key in self._open if key[0] not in kept]:
                self._open.pop(key).close()
