"""Begins and ends the record of each request in Scrapy's downloader."""

from collections.abc import Callable
from typing import Any

from scrapy import Request

from ...politeness.engine import Politeness
from ..common.messages import HOP
from ..common.wakeups import Wakeups
from .capacity import Capacity
from .records import Dispatch, Record, Source
from .slots import NoSlots

Ending = Callable[[Record, Any], Any]


class Downloads:
    def __init__(
        self, politeness: Politeness, wakeups: Wakeups, capacity: Capacity, slots: NoSlots
    ) -> None:
        self.records: dict[Request, Record] = {}
        # Each is given a record and what came of its request, and returns what is to come of it.
        self.endings: list[Ending] = []
        self._politeness, self._wakeups = politeness, wakeups
        self._capacity, self._slots = capacity, slots
        self._scheduled: Request | None = None
        self._dispatch: Dispatch | None = None

    def handed_out(self, request: Request, dispatch: Dispatch) -> None:
        """Our queue gave a request. It counts only in `begin`, since it may yet be dropped."""
        self._scheduled, self._dispatch = request, dispatch

    def scheduler_gave(self, request: Request | None) -> None:
        """A custom scheduler's request may be the one that our queue has just handed out."""
        if request is not self._scheduled:
            self._scheduled, self._dispatch = request, None

    def is_from_outside(self, request: Request) -> bool:
        record = self.records.get(request)
        return record is None or record.source is not Source.SCHEDULER

    def begin(self, request: Request) -> Record:
        if request is self._scheduled:
            record = Record(request, Source.SCHEDULER, self._dispatch)
            self._scheduled = self._dispatch = None
        else:
            record = Record(request, Source.FETCH if HOP in request.meta else Source.OUTSIDE)
            self._capacity.entered(record)
        if request in self.records:  # The same object is being downloaded twice at once.
            record.request = request.copy()
        self.records[record.request] = record
        if dispatch := record.dispatch:
            self._slots.dispatched(record, dispatch.slot)
            if queued := dispatch.queued:
                record.is_given_up = queued.given_up
                record.reservation = self._politeness.dispatched(queued)
        return record

    def end(self, result: Any, record: Record) -> Any:
        """Every record ends here, once: answered, failed, denied, sent back or cancelled."""
        try:
            for ending in self.endings:
                result = ending(record, result)
        finally:
            self.records.pop(record.request, None)
            self._capacity.left(record)
            self.release_queue(record)
        return result

    def release_queue(self, record: Record) -> None:
        """The request no longer keeps its queue from handing out the next one."""
        reservation, record.reservation = record.reservation, None
        self._slots.leave(record)
        if reservation:
            self._politeness.ended(reservation, self._wakeups.now())
