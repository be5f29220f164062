"""The files that a job's feeds have created. Later runs append to them, whatever FEED_MODE says."""

import json
import os
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import IO, Any

from scrapy.extensions.feedexport import FeedSlot, FileFeedStorage
from scrapy.settings import BaseSettings

from ...crawl.compat import hooks
from . import patches

FILE_NAME = "robots_plus.feeds"


class OwnFeeds:
    def __init__(self, settings: BaseSettings) -> None:
        self._record = Path(settings["JOBDIR"], FILE_NAME) if settings["JOBDIR"] else None
        self._lines: set[str] = set()
        # The feeds that the user wants overwritten, as with -O.
        self._overwritten = {
            spelling
            for uri, options in settings.getdict("FEEDS").items()
            if options.get("overwrite") or options.get("mode") == "overwrite"
            for spelling in hooks.spellings_of_feed(uri)
        }
        if self._record:
            with suppress(FileNotFoundError):
                self._lines.update(self._record.read_text(errors="replace").splitlines())

    def may_append_to(self, slot: FeedSlot) -> bool:
        is_local = isinstance(slot.storage, FileFeedStorage)
        return bool(self._record) and is_local and slot.uri_template not in self._overwritten

    def watch(self, slot: FeedSlot) -> None:
        """Append to a file that this job has created, and note a new one once it is open."""
        storage: Any = slot.storage
        if self.may_append_to(slot):
            if self._lines & self._lines_for(storage):
                storage.write_mode = "ab"
            patches.after_open(storage, partial(self._note_opened, storage))

    def _note_opened(self, storage: FileFeedStorage, opened: IO[bytes]) -> IO[bytes]:
        if self._record and (new := self._lines_for(storage) - self._lines):
            self._lines |= new
            with self._record.open("a") as file:
                # A kill may have cut the line before these short.
                file.writelines(f"\n{line}" for line in sorted(new))
        return opened

    def _lines_for(self, storage: FileFeedStorage) -> set[str]:
        """The path relative to JOBDIR counts too, since a job may move with its feed."""
        assert self._record
        paths = [path := str(Path(storage.path).resolve())]
        with suppress(ValueError):  # On Windows, no relative path leads to another drive.
            paths.append(os.path.relpath(path, self._record.resolve().parent))
        return set(map(json.dumps, paths))


def would_be_refused(slot: FeedSlot) -> bool:
    """Whether a feed's mode is "create", and its file exists."""
    storage = slot.storage
    is_to_be_created = isinstance(storage, FileFeedStorage) and storage.write_mode == "xb"
    return is_to_be_created and Path(getattr(storage, "path", "")).exists()
