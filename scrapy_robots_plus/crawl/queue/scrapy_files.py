"""The files of Scrapy's own disk queues, which is how a stopped job is kept.

Scrapy's classes change a file as they read it, and give up on one that a crash left behind. So
its two usual formats are read here, and only another class's files go through that class.
"""

import json
import marshal
import pickle
import re
from collections.abc import Iterable, Iterator
from contextlib import closing, suppress
from pathlib import Path
from typing import Any

from queuelib.queue import FifoDiskQueue, LifoDiskQueue
from scrapy import squeues
from scrapy.crawler import Crawler
from scrapy.utils.misc import build_from_crawler, load_object
from scrapy.utils.request import request_from_dict

from .site_queue import Priority

_QUEUE_NAME = re.compile(r"-?\d+s?").fullmatch
_SIZE_BYTES = 4
_PICKLING = {squeues.PickleFifoDiskQueue: FifoDiskQueue, squeues.PickleLifoDiskQueue: LifoDiskQueue}
_USUAL = {*_PICKLING, squeues.MarshalFifoDiskQueue, squeues.MarshalLifoDiskQueue}

Saved = dict[str, Any]


class ScrapyFiles:
    def __init__(self, crawler: Crawler, directory: Path) -> None:
        self.directory, self._crawler = directory, crawler
        usual, start = (crawler.settings[f"SCHEDULER{kind}_DISK_QUEUE"] for kind in ("", "_START"))
        self.has_start_queues = bool(start)
        self._classes = load_object(usual), load_object(start or usual)
        self.is_lifo = [
            not any("Fifo" in base.__name__ for base in cls.__mro__) for cls in self._classes
        ]
        self.unreadable: dict[Path, int] = {}  # how many requests, where a file says

    def paths(self) -> list[Path]:
        """active.json is no guide: a job that was killed has an old one, or none."""
        entries = list(self.directory.iterdir()) if self.directory.is_dir() else []
        slots = [entry for entry in entries if entry.is_dir() and not _QUEUE_NAME(entry.name)]
        entries += [entry for slot in slots for entry in slot.iterdir()]
        return [entry for entry in entries if _QUEUE_NAME(entry.name)]

    def read(self, path: Path) -> Iterator[Saved]:
        """Its requests in the order in which they were pushed, as far as they can be read."""
        cls, listed, count = self._classes[path.name.endswith("s")], [0], 0
        try:
            if cls not in _USUAL:
                requests = self._drain(path)
            else:
                requests = _read_fifo(path, listed) if path.is_dir() else _read_lifo(path, listed)
            for saved in requests:
                if not (isinstance(saved["url"], str) and isinstance(saved["meta"], dict)):
                    raise TypeError
                count += 1
                yield saved
        except Exception:  # unpickling can raise anything
            listed[0] = max(listed[0], count + 1)
        if count < listed[0]:
            self.unreadable[path] = listed[0] - count

    def write(self, folder: str, priority: Priority, pickles: Iterable[bytes]) -> None:
        path = self.directory / folder / f"{priority.rank}{'s' if priority.is_start else ''}"
        path.parent.mkdir(parents=True, exist_ok=True)
        cls, spider = self._classes[priority.is_start], self._crawler.spider
        plain: Any = _PICKLING.get(cls)
        queue = plain(str(path)) if plain else build_from_crawler(cls, self._crawler, str(path))
        with closing(queue):
            for data in pickles:
                queue.push(data if plain else request_from_dict(pickle.loads(data), spider=spider))

    def _drain(self, path: Path) -> Iterator[Saved]:
        is_start = path.name.endswith("s")
        with closing(
            build_from_crawler(self._classes[is_start], self._crawler, str(path))
        ) as queue:
            saved = [queue.pop().to_dict(spider=self._crawler.spider) for _ in range(len(queue))]
        yield from saved[:: -1 if self.is_lifo[is_start] else 1]


def _read_lifo(path: Path, listed: list[int]) -> Iterator[Saved]:
    """The number of requests, then each request followed by its size."""
    with path.open("rb") as file:
        listed[0] = int.from_bytes(file.read(_SIZE_BYTES), "big")
        while first := file.peek(1)[:1]:
            yield pickle.load(file) if first == pickle.PROTO else marshal.load(file)
            file.read(_SIZE_BYTES)


def _read_fifo(path: Path, listed: list[int]) -> Iterator[Saved]:
    """Numbered files, in which each request follows its size. info.json says where to start."""
    first_chunk = offset = 0
    with suppress(OSError, ValueError, LookupError):
        info = json.loads((path / "info.json").read_bytes())
        listed[0], (first_chunk, _, offset) = info["size"], info["tail"]
    for chunk in sorted(path.glob("q*")):
        with chunk.open("rb") as file:
            file.seek(offset if int(chunk.name[1:]) == first_chunk else 0)
            while size := file.read(_SIZE_BYTES):
                data = file.read(int.from_bytes(size, "big"))
                yield pickle.loads(data) if data[:1] == pickle.PROTO else marshal.loads(data)
