"""The queue as Scrapy's scheduler sees it."""

from itertools import count
from pathlib import Path
from typing import Any

from scrapy import Request
from scrapy.crawler import Crawler
from scrapy.utils.misc import load_object

from .. import compat
from . import jobdir
from .dispatcher import Dispatcher
from .lanes import Lane, Route
from .shelves import Shelves


class PoliteQueue:
    """A SCHEDULER_PRIORITY_QUEUE that takes sites in turn and skips those that must wait.

    With JOBDIR the scheduler builds two, one in memory and one on disk under `key`.
    """

    def __init__(
        self,
        crawler: Crawler,
        downstream_queue_cls: Any,
        key: str,
        startprios: Any = (),
        *,
        start_queue_cls: Any = None,
    ) -> None:
        self._key = key
        self._shelves = Shelves(crawler, downstream_queue_cls, start_queue_cls, on_disk=bool(key))
        self._lanes: dict[Route, Lane] = {}
        self._numbers = count()
        self._size = 0
        saved = compat.shared_by(crawler).pop(Path(key), None)
        if saved is None:
            saved = jobdir.inspect(Path(key), startprios, self._shelves)
        self._dispatcher = Dispatcher.of(crawler)
        self._rota = self._dispatcher.new_rota()
        self._resume(saved)

    @classmethod
    def from_crawler(cls, crawler: Crawler, *args: Any, **kwargs: Any) -> "PoliteQueue":
        return cls(crawler, *args, **kwargs)

    def __len__(self) -> int:
        return self._size

    def push(self, request: Request) -> None:
        lane = self._lane_for(request)
        before = lane.size
        lane.push(request, self._shelves)  # on disk, ValueError sends the request to memory
        self._grew(lane, before)

    def pop(self) -> Request | None:
        if (lane := self._dispatcher.next_lane(self._rota)) is None:
            self._shelves.close_files(
                keep=(lane.folder for lane in self._dispatcher.under_way.values())
            )
            return None
        before = lane.size
        try:
            request = lane.pop(self._shelves)
        finally:
            self._size += lane.size - before
            if lane.size:
                self._rota.add(lane)
            else:
                del self._lanes[lane.route]
                self._dispatcher.forget(lane)
        if request:
            self._dispatcher.hand_out(lane, request)
        return request

    def close(self) -> dict[str, list[int]]:
        """The state of Scrapy's default queue, which can therefore resume the job."""
        self._shelves.close_files()
        return {route.name: lane.priorities for route, lane in self._lanes.items()}

    def _lane_for(self, request: Request) -> Lane:
        route = Route.of(request)
        if lane := self._lanes.get(route):
            return lane
        name = compat.queue_folder(route.name) if self._key else next(self._numbers)
        return Lane(route, f"{self._key}/{name}", request)

    def _grew(self, lane: Lane, before: int) -> None:
        self._size += lane.size - before
        if not before:
            self._lanes[lane.route] = lane
            self._dispatcher.lanes.add(lane)
            self._rota.add(lane)

    def _resume(self, saved: list[jobdir.SavedShelf]) -> None:
        for shelf in saved:
            if shelf.is_ours:
                lane = self._lane_for(shelf.sample)
                before = lane.size
                lane.count(shelf.level, shelf.size)
                self._grew(lane, before)
        for shelf in saved:
            if not shelf.is_ours:
                for request in jobdir.take_out(shelf, self._shelves):
                    self.push(request)


def check_jobdir(crawler: Crawler) -> None:
    """Refuse a damaged job before the engine exists, since closing one writes to JOBDIR."""
    settings = crawler.settings
    queue_cls = load_object(settings["SCHEDULER_PRIORITY_QUEUE"])
    if not settings["JOBDIR"] or PoliteQueue not in getattr(queue_cls, "__mro__", ()):
        return
    paths = settings["SCHEDULER_DISK_QUEUE"], settings["SCHEDULER_START_DISK_QUEUE"]
    disk_cls, start_cls = (path and load_object(path) for path in paths)
    directory = Path(settings["JOBDIR"], "requests.queue")
    shelves = Shelves(crawler, disk_cls, start_cls, on_disk=True)
    saved = jobdir.inspect(directory, jobdir.read_state(directory), shelves)
    compat.shared_by(crawler)[directory] = saved  # for the queue, which need not read it again
