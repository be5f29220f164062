"""The files of Scrapy's own disk queues, which is how a stopped job is kept.

Scrapy's classes change a file as they read it, and give up on one that a crash left behind. So
its own formats are read here, and another class is given a copy of its files.
"""

import json
import marshal
import os
import pickle
import re
import shutil
import sqlite3
from collections.abc import Iterable, Iterator
from contextlib import closing, suppress
from itertools import pairwise
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import IO, Any

from queuelib.queue import FifoDiskQueue, LifoDiskQueue
from scrapy import Request, squeues
from scrapy.crawler import Crawler
from scrapy.utils.misc import build_from_crawler, load_object
from scrapy.utils.request import request_from_dict

from ...crawl.queue.site_queue import Priority
from .job_file import JobError
from .unbuilt import Saved, is_request, outline_of

CRASHED_NAME_LENGTH = 8

_QUEUE_NAME = re.compile(r"-?\d+s?").fullmatch
_SIZE_BYTES = 4
_PICKLING = {squeues.PickleFifoDiskQueue: FifoDiskQueue, squeues.PickleLifoDiskQueue: LifoDiskQueue}
_SQLITE_HEADER = b"SQLite format 3"


class ScrapyFiles:
    def __init__(self, crawler: Crawler, directory: Path) -> None:
        self.directory, self._crawler = directory, crawler
        usual, start = (crawler.settings[f"SCHEDULER{kind}_DISK_QUEUE"] for kind in ("", "_START"))
        self.has_start_queues = bool(start)
        self._classes = load_object(usual), load_object(start or usual)
        self.is_lifo = list(map(self._gives_last_first, self._classes))
        # The number of lost requests in each damaged file, as far as is known.
        self.unreadable: dict[Path, int] = {}

    def _gives_last_first(self, cls: type) -> bool:
        if cls in _PICKLING:
            return _PICKLING[cls] is LifoDiskQueue
        with TemporaryDirectory() as folder:
            queue: Any = build_from_crawler(cls, self._crawler, str(Path(folder, "0")))
            with closing(queue):
                queue.push(Request("data:,first"))
                queue.push(Request("data:,last"))
                return [queue.pop().url, queue.pop().url] == ["data:,last", "data:,first"]

    def paths(self) -> list[Path]:
        """active.json is no guide: a job that was killed has an old one, or none."""
        entries = list(self.directory.iterdir()) if self.directory.is_dir() else []
        paths: list[Path] = []
        for entry in entries:
            is_named_as_a_queue = _QUEUE_NAME(entry.name)
            # A crashed request's folder has a random name, which can be all digits.
            may_hold_queues = not is_named_as_a_queue or len(entry.name) == CRASHED_NAME_LENGTH
            inside = entry.iterdir() if may_hold_queues and entry.is_dir() else ()
            if queues := [path for path in inside if _QUEUE_NAME(path.name)]:
                paths += queues
            elif is_named_as_a_queue:
                paths.append(entry)
        return paths

    def read(self, path: Path) -> Iterator[tuple[Saved, bytes | None]]:
        """Yield a file's requests in the order of their pushes, each with its pickle if any."""
        listed, count, found = [0], 0, 0
        try:
            for data in self._entries(path, listed):
                found += 1
                if request := _loads(data):
                    count += 1
                    yield request
        except JobError:
            raise
        except Exception:  # Unpickling can raise anything.
            found += 1
        if lost := max(listed[0], found) - count:
            self.unreadable[path] = lost

    def _entries(self, path: Path, listed: list[int]) -> Iterator[bytes | Saved]:
        cls = self._classes[path.name.endswith("s")]
        if cls.__module__ != squeues.__name__:
            return self._drain(path)
        if path.is_dir():
            return _read_fifo(path, listed)
        with path.open("rb") as file:
            is_sqlite = file.read(len(_SQLITE_HEADER)) == _SQLITE_HEADER
        return _read_sqlite(path) if is_sqlite else _read_lifo(path, listed)

    def write(self, folder: Path, priority: Priority, pickles: Iterable[bytes]) -> None:
        path = folder / f"{priority.rank}{'s' if priority.is_start else ''}"
        path.parent.mkdir(parents=True, exist_ok=True)
        cls, spider = self._classes[priority.is_start], self._crawler.spider
        plain: Any = _PICKLING.get(cls)
        queue = plain(str(path)) if plain else build_from_crawler(cls, self._crawler, str(path))
        with closing(queue):
            for data in pickles:
                queue.push(data if plain else request_from_dict(pickle.loads(data), spider=spider))

    def _drain(self, path: Path) -> Iterator[Saved]:
        is_start = path.name.endswith("s")
        with TemporaryDirectory() as folder:
            copy = Path(folder, path.name)
            shutil.copytree(path, copy) if path.is_dir() else shutil.copy(path, copy)
            queue = build_from_crawler(self._classes[is_start], self._crawler, str(copy))
            with closing(queue):
                try:
                    requests = [queue.pop() for _ in range(len(queue))]
                except (ImportError, AttributeError, ValueError) as error:
                    raise JobError(
                        f"a request cannot be rebuilt ({error}). Mend the code"
                    ) from None
        saved = [request.to_dict(spider=self._crawler.spider) for request in requests]
        yield from saved[:: -1 if self.is_lifo[is_start] else 1]


def _loads(data: bytes | Saved) -> tuple[Saved, bytes | None] | None:
    """A pickle is kept as it is, so that reading it needs none of the user's classes."""
    if isinstance(data, bytes) and data.startswith(pickle.PROTO):
        outline = outline_of(data)
        return (outline, data) if outline else None
    with suppress(ValueError, EOFError, TypeError):
        saved: Saved = data if isinstance(data, dict) else marshal.loads(data)
        return (saved, None) if is_request(saved) else None
    return None


def _read_sqlite(path: Path) -> Iterator[bytes]:
    with closing(sqlite3.connect(path)) as db:
        yield from (item for (item,) in db.execute("SELECT item FROM queue ORDER BY id"))


def _read_lifo(path: Path, listed: list[int]) -> Iterator[bytes | Saved]:
    """The number of requests, then each request followed by its size."""
    with path.open("rb") as file:
        listed[0], ends = _number(file), [file.seek(0, os.SEEK_END)]
        while ends[-1] > 2 * _SIZE_BYTES:
            file.seek(ends[-1] - _SIZE_BYTES)
            ends.append(ends[-1] - _SIZE_BYTES - _number(file))
        file.seek(_SIZE_BYTES)
        if ends[-1] == _SIZE_BYTES:
            yield from (
                file.read(end - start)[:-_SIZE_BYTES] for start, end in pairwise(ends[::-1])
            )
        # The file's end is cut off, so read it from the start, one request at a time.
        while first := file.peek(1)[:1]:
            yield pickle.load(file) if first == pickle.PROTO else marshal.load(file)
            file.read(_SIZE_BYTES)


def _read_fifo(path: Path, listed: list[int]) -> Iterator[bytes | Saved]:
    """Numbered files, in which each request follows its size. info.json says where to start."""
    first_chunk = offset = 0
    with suppress(OSError, ValueError, LookupError):
        info = json.loads((path / "info.json").read_bytes())
        listed[0], (first_chunk, _, offset) = info["size"], info["tail"]
    for chunk in sorted(path.glob("q*")):
        with chunk.open("rb") as file:
            file.seek(offset if int(chunk.name[1:]) == first_chunk else 0)
            while size := _number(file):
                yield file.read(size)


def _number(file: IO[bytes]) -> int:
    return int.from_bytes(file.read(_SIZE_BYTES), "big")
