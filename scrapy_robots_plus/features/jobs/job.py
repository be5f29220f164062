"""The requests under JOBDIR. A resume moves them into the job's file, and a clean stop back out."""

import logging
import pickle
import shutil
import sqlite3
from collections import defaultdict, deque
from collections.abc import Iterator
from contextlib import suppress
from itertools import chain, count, islice
from pathlib import Path
from uuid import uuid4

from scrapy import Request
from scrapy.crawler import Crawler
from scrapy.utils.request import request_from_dict

from ...crawl.common.messages import MAX_PROXIES
from ...crawl.compat import hooks
from ...crawl.queue.site_queue import Priority, QueueKey, SiteQueue, shared_priority
from ...urls import site_of
from .earlier_starts import EarlierStarts
from .job_file import LARGEST_RANK, UNREADABLE, JobError, JobFile, Row, move_aside
from .patches import queue_folder
from .scrapy_files import CRASHED_NAME_LENGTH, ScrapyFiles
from .unbuilt import Saved, outline_of

logger = logging.getLogger(__name__)

CRASHED = "requests.crashed"
MAX_FOLDERS = 200  # Scrapy's queue holds files open in each folder.


class FifoIds(deque[int]):
    __slots__ = ()
    push = deque.append
    pop = deque.popleft

    def close(self) -> None:
        pass


class LifoIds(list[int]):
    __slots__ = ()
    push = list.append

    def close(self) -> None:
        pass


class StoredQueue(SiteQueue):
    """A site's queue under JOBDIR, which holds only the ids of its requests."""

    __slots__ = ("_job",)
    is_persistent = True

    def __init__(self, key: QueueKey, job: "Job") -> None:
        super().__init__(key)
        self._job = job

    def examples(self) -> list[Request]:
        ids = (id for ids in self.by_priority.values() for id in ids)
        stored = list(filter(None, map(self._load, islice(ids, MAX_PROXIES))))
        return [*stored[:1], *super().examples(), *stored[1:]]

    def peek(self) -> Request | None:
        return self._load(super().peek())

    def _load(self, id: int) -> Request | None:
        with suppress(Exception):  # Unpickling can raise anything.
            return self._job.load(id)
        return None


class Job(hooks.OnePerCrawl):
    """A job is built before the engine, because closing an engine writes to JOBDIR."""

    def __init__(self, crawler: Crawler) -> None:
        self._spider, self._jobdir = crawler.spider, Path(crawler.settings["JOBDIR"])
        self._files = ScrapyFiles(crawler, self._jobdir / "requests.queue")
        self.file = JobFile(self._jobdir)
        self.queues: dict[QueueKey, SiteQueue] = {}
        self._ids = count(1)
        self.strikes: dict[bytes, int] = {}  # The strikes from earlier runs, by fingerprint.
        self._kept: list[int] = []  # The ids of the requests that are left for the next run.
        self._earlier_starts = EarlierStarts(self.file.read)
        self._is_handed_over = False
        self.was_killed = self.file.path.exists()
        try:
            self._resume()
        except (JobError, sqlite3.Error, OSError) as error:
            if self.was_killed or self.queues:
                self.file.close()
            else:
                self.file.delete()
            if isinstance(error, JobError):
                raise
            advice = "Free some space, or stop the other crawl that uses it"
            raise JobError(f"{self.file.path} cannot be written ({error}). {advice}") from None

    def push(self, request: Request) -> SiteQueue | None:
        """Store a request. ValueError if it cannot be serialised: the scheduler then keeps it.

        A start request is left out if the very same one is still queued from an earlier run.
        """
        if self._earlier_starts.take_twin_of(saved := request.to_dict(spider=self._spider)):
            return None
        row, key = self._row(saved)
        self.file.added[row.id] = row
        return self._enqueue(row.id, key, row.rank, row.is_start, request)

    def load(self, id: int) -> Request:
        return request_from_dict(pickle.loads(self.file.read(id)), spider=self._spider)

    def claim(self, id: int) -> Request:
        """Load a request that has left its queue."""
        request = self.load(id)
        self._earlier_starts.left_queue(id, request.url, request.body)
        return request

    def keep(self, id: int) -> None:
        self._kept.append(id)

    def keep_if_sound(self, id: int) -> bool:
        """Keep a request that could not be rebuilt. Only a damaged one leaves the job."""
        with suppress(sqlite3.DatabaseError):
            if outline_of(self.file.read(id)):
                self.keep(id)
                return True
        self.file.remove(id)
        logger.warning("A request in JOBDIR cannot be read, and is skipped.")
        return False

    def acquit(self, fingerprint: bytes) -> None:
        self.strikes.pop(fingerprint, None)
        self.file.strikes[fingerprint] = 0

    def quarantine(self, id: int) -> Path:
        """Move a request to a folder, which the user can move back into requests.queue."""
        row, folder = self.file.row(id), self._jobdir / CRASHED / uuid4().hex[:CRASHED_NAME_LENGTH]
        self._files.write(folder, Priority(row.rank, bool(row.is_start)), [row.data])
        self.file.remove(id)
        return folder

    def commit(self) -> bool:
        """Whether the file is now up to date."""
        if (is_committed := self.file.commit()) and self.file.copies:
            self._drop_copies()
            with suppress(sqlite3.Error):
                self.file.write(())
        return is_committed

    def write_in_scrapys_format(self) -> dict[str, list[int]]:
        """The state with which Scrapy's default queue can resume the job."""
        for row in map(self.file.row, self._kept):
            self._enqueue(row.id, QueueKey(None, row.slot), row.rank, bool(row.is_start))
        slots: defaultdict[str, defaultdict[Priority, list[int]]]
        slots = defaultdict(lambda: defaultdict(list))
        for number, queue in enumerate(self.queues.values()):
            for priority, ids in queue.by_priority.items():
                slots[f"robots_plus@{number % MAX_FOLDERS}"][priority] += ids
        folders = {slot: queue_folder(slot) for slot in slots}
        try:
            if slots and not self.commit():
                raise OSError("the disk is full")
            self._drop_copies()
            if slots:
                self.file.write((), copies=folders.values())
            for slot, by_priority in slots.items():
                for priority, ids in by_priority.items():
                    folder = self._files.directory / folders[slot]
                    self._files.write(folder, priority, map(self.file.read, ids))
        except Exception as error:
            # Whatever a queue class raises, the job's file still has the requests.
            self._delete([] if self.file.copies else list(folders.values()))
            logger.warning(
                "Cannot write the job in Scrapy's own format: %s. Only PoliteQueue can resume it.",
                error,
            )
            return {}
        self._is_handed_over = True
        return {slot: sorted({one.rank for one in slots[slot]}) for slot in slots}

    def close(self, keeps_file: bool) -> None:
        if self._is_handed_over and not keeps_file:
            self.file.delete()
            return
        # Write the removal of requests whose batches were stored at the very end.
        with suppress(sqlite3.Error):
            self.file.write((), self.file.column("copies"))
        self.file.close()

    def _resume(self) -> None:
        if self.was_killed:
            self.file.repair()
            if not all(hasattr(self._spider, name) for name in self.file.column("methods")):
                self._check_methods(self._methods_in_use())
            self._delete(self.file.column("copies"))
            self.strikes = self.file.earlier_strikes()
            (last,) = self.file.db.execute("SELECT max(id) FROM requests").fetchone()
            self._ids = count((last or 0) + 1)
        paths = self._files.paths()
        copies = [str(path.relative_to(self._files.directory)) for path in paths]
        try:
            if paths:
                self.file.write(self._saved_rows(paths), copies)
        except sqlite3.OperationalError:
            # The disk has no room for a second copy, so the requests stay in memory.
            self.file.added = {row.id: row for row in self._saved_rows(paths)}
        has_file = self.was_killed or (paths and not self.file.added)
        in_file = self.file.index() if has_file else ()
        in_memory = (row[:5] for row in self.file.added.values())
        for id, origin, slot, rank, is_start in chain(in_file, in_memory):
            self._enqueue(id, QueueKey(site_of(origin or ""), slot), rank, bool(is_start))
            if is_start and self.was_killed and (saved := outline_of(self.file.read(id))):
                self._earlier_starts.add(id, saved)
        self.file.copies = copies
        if not self.file.added:
            self.commit()
        # Scrapy reads active.json before it builds the queue, and a full disk may have left it
        # empty.
        (self._files.directory / "active.json").unlink(missing_ok=True)

    def _saved_rows(self, paths: list[Path]) -> Iterator[Row]:
        self._earlier_starts = EarlierStarts(self.file.read)
        for saved, data in chain.from_iterable(map(self._files.read, paths)):
            row, _ = self._row(saved, data)
            self._earlier_starts.add(row.id, saved)
            yield row
        self._check_methods(list(self.file.methods))

    def _methods_in_use(self) -> list[str]:
        names = set()
        for id, *_ in list(self.file.index()):
            if saved := outline_of(self.file.read(id)):
                names |= {saved["callback"], saved["errback"]}
        return list(filter(None, names))

    def _check_methods(self, names: list[str]) -> None:
        if missing := [name for name in names if not hasattr(self._spider, name)]:
            raise JobError(
                f"it is another spider's, whose requests need the method {missing[0]}. Resume it "
                "with that spider, or set JOBDIR to a new folder"
            )

    def _drop_copies(self) -> None:
        self._warn_of_unreadable()
        self._delete(self.file.copies)
        self.file.copies = []

    def _warn_of_unreadable(self) -> None:
        unreadable, self._files.unreadable = self._files.unreadable, {}
        if unreadable:
            for path in filter(Path.exists, unreadable):
                move_aside(path, self._jobdir)
            logger.warning(
                "%d requests in JOBDIR cannot be read. Their files are now in %s, and the job "
                "goes on with the others.",
                sum(unreadable.values()),
                self._jobdir / UNREADABLE,
            )

    def _row(self, saved: Saved, data: bytes | None = None) -> tuple[Row, QueueKey]:
        try:
            data = data or pickle.dumps(saved, protocol=4)
        except (pickle.PicklingError, AttributeError, TypeError) as error:
            raise ValueError(str(error)) from error
        self.file.methods.update(filter(None, (saved.get("callback"), saved.get("errback"))))
        key = QueueKey.of(saved["url"], saved["meta"])
        is_start = self._files.has_start_queues and bool(saved["meta"].get("is_start_request"))
        origin = key.site.origin if key.site else None
        rank = min(max(-saved["priority"], -LARGEST_RANK), LARGEST_RANK)
        return Row(next(self._ids), origin, str(key.slot), rank, is_start, data), key

    def _enqueue(
        self, id: int, key: QueueKey, rank: int, is_start: bool, request: Request | None = None
    ) -> SiteQueue:
        queue = self.queues.get(key) or self.queues.setdefault(key, StoredQueue(key, self))
        queue.push(id, shared_priority(rank, is_start), self._new_ids, request)
        return queue

    def _new_ids(self, priority: Priority) -> FifoIds | LifoIds:
        return LifoIds() if self._files.is_lifo[priority.is_start] else FifoIds()

    def _delete(self, names: list[str]) -> None:
        for path in (self._files.directory / name for name in names):
            if path.is_dir():
                shutil.rmtree(path)
            else:
                path.unlink(missing_ok=True)
            if path.parent != self._files.directory:
                with suppress(OSError):  # The folder stays if it has other priorities.
                    path.parent.rmdir()
