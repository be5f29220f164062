"""A host's gate: its turn, the requests that wait for it, its pauses and its quota.

One paced request is in flight at a time, and the next starts a full delay after it ended. Times
are seconds on a clock that never goes back. Each event wakes whoever it may concern.
"""

import math
from collections.abc import Hashable
from dataclasses import dataclass
from typing import Any

from ..rules.failures import LONGEST_PAUSE
from .answers import WaitKind, Wake
from .line import InLine, Line
from .pauses import Pauses
from .quota import Quotas


@dataclass(eq=False, slots=True)
class Reservation:
    """Keeps a queue from handing out a paced host's next request before this one has ended.

    That is not yet the turn, since a middleware may first download from the same host.
    """

    gate: "Gate"
    delay: float


class Gate:
    def __init__(self, wake: Wake) -> None:
        self.wake = wake
        self.turn: Any = None  # The request that has been let go. Paced requests wait for it.
        self.alone: Any = None  # The request in flight that has the host to itself.
        self.line: Line[Any] = Line()
        self.reservation: Reservation | None = None
        # The delay after the last request, and when it ends.
        self.delay, self.free_at = 0.0, -math.inf
        self.in_flight, self.last_started_at = 0, -math.inf
        self.pauses, self.quotas = Pauses(wake), Quotas()

    def limit_on_overlap(self, now: float) -> WaitKind | None:
        """Why no further request may be in flight, if a quota or a long pause says so."""
        quota, pause = self.quotas.current, self.pauses.of_host
        if quota and self.in_flight >= quota.room(now):
            return WaitKind.QUOTA
        must_go_singly = pause.length >= LONGEST_PAUSE or (pause.length and self.pauses.of_paths)
        return WaitKind.FIRST_AFTER_PAUSE if must_go_singly and self.in_flight else None

    def is_next(self, request: InLine) -> bool:
        """Whether no request waits ahead of this one. A queue's head never waits in the line."""
        return request.is_queue or self.turn is request or self.line.is_next(request)

    def subject_for(self, request: InLine, skips_line: bool) -> Hashable:
        """What a request sleeps on. Unpaced queues may go when a host's paced ones may not."""
        if request.is_queue:
            return self if request.delay else (self, "unpaced")
        return self if skips_line else request

    def reserve(self, delay: float) -> Reservation:
        self.reservation = Reservation(self, delay)
        return self.reservation

    def release(self, reservation: Reservation) -> None:
        if self.reservation is reservation:
            self.reservation = None
            self.changed()

    def join(self, request: InLine) -> None:
        self.line.add(request)

    def leave(self, request: InLine) -> None:
        """The request gives up its place in the line, or its turn."""
        if self.turn is request or request in self.line:
            self.turn = None if self.turn is request else self.turn
            self.line.discard(request)
            self.changed()

    def admit(self, request: InLine, takes_turn: bool) -> None:
        """A turn lasts until its request ends or, without a Crawl-delay, until it starts."""
        self.turn = request if takes_turn else self.turn
        if request in self.line:
            self.line.discard(request)
            self.changed()

    def send_back(self, request: InLine) -> None:
        """The request was admitted, but may not start after all."""
        self.turn = None if self.turn is request else self.turn
        self.line.add(request)
        self.changed()  # A request that skips the line may be waiting for the turn.

    def started(self, request: InLine, now: float, goes_alone: bool) -> None:
        self.in_flight, self.last_started_at = self.in_flight + 1, now
        self.alone = request if goes_alone else self.alone
        if self.turn is request and not request.delay:
            self.turn = None
            if self.reservation and not self.reservation.delay:
                self.reservation = None
            self.changed()

    def ended(self, request: InLine, was_in_flight: bool) -> None:
        self.in_flight -= was_in_flight
        self.alone = None if self.alone is request else self.alone
        if self.turn is request or self.line.first:
            self.leave(request)
        if self.quotas.current or self.pauses.of_host.length or self.pauses.of_paths:
            self.changed()  # A quota or a pause may have let only this request be in flight.

    def set_delay(self, delay: float, free_at: float) -> None:
        self.delay, self.free_at = delay, free_at

    def forget(self) -> None:
        self.pauses.clear()
        self.quotas = Quotas()

    def changed(self) -> None:
        self.wake(self)
        self.wake((self, "unpaced"))
        if self.line.first:
            self.wake(self.line.first)

    def tell_of_suspension(self) -> None:
        """Requests that wait for an ordinary turn must learn that their site is suspended."""
        for request in self.line:
            if request.waits_for_turn:
                self.wake(request)

    def wake_all(self) -> None:
        for request in self.line:
            self.wake(request)
        self.changed()
