"""What the core can say to a request, apart from a `Denial`.

To add a wait that a site asks for, add a member of `WaitKind`, and its condition in
`Host.wait_for_turn` and `Host.is_plain`. The event that ends it calls `Gate.changed`. A request
that makes it does not count against CONCURRENT_REQUESTS, unless `Capacity` says so.

A "not now" can be too long to wait for. It needs a member of `NotNow`, its condition in
`RequestState.suspension` and `Host.is_plain`, its words in `denial_for`, and its end in
core/patience.py. A time of day must first be turned into the core's time.

A limit of the crawl's own is a member of `OwnLimit`, returned from `Dispatcher.wait_of`.
"""

import math
from collections.abc import Callable, Hashable
from enum import Enum, auto
from typing import NamedTuple

from ..rules.outages import Outage
from ..rules.rules import Denial
from .pauses import Pause

LASTING_SECONDS = 5.0


class Step(Enum):
    SEND = auto()
    TAKE_TURN = auto()  # The request may be sent once its budget, its gate and the store admit it.
    FETCH_RULES = auto()


class WaitKind(Enum):
    """The ordinary waits. Each value completes "Requests wait because", for the log."""

    LOOKUP = "its rules are being read"
    DELAY = "that is its delay"
    LEARNED_DELAY = "that is the delay learned from its refusals"
    QUOTA = "its quota is used up"
    PROBE = "one request is testing whether it works"
    CHECK = "its robots.txt is being asked for again, to test whether it works"
    FIRST_AFTER_PAUSE = "one request is asking whether its pause is over"


class NotNow(Enum):
    """The waits that may be too long to make. Their values are for the log too."""

    OUTAGE = "its robots.txt keeps failing"
    PAUSE = "it asked for a pause"
    REFUSALS = "its pages keep failing"
    LONG_DELAY = "its delay is that long"
    CLOSED = "it is outside its hours"
    STORE = "the store is away"
    SENT_TOO_OFTEN = "they have been sent too often for one run"


class Wait(NamedTuple):
    """Ask again at `until`, or when `subject` is woken. A crawl adds kinds for its own limits."""

    kind: Enum
    subject: Hashable
    until: float = math.inf

    @property
    def is_suspension(self) -> bool:
        """Whether the site has said "not now". patience.py says how long that is waited for."""
        return type(self.kind) is NotNow


class Suspension(NamedTuple):
    """A site's "not now"."""

    kind: NotNow
    until: float
    outage: Outage | None = None
    waited: float = 0  # The seconds spent on times that the site named before this one.
    pause: Pause | None = None
    detail: str = ""  # Why the site is closed.

    def is_lasting(self, now: float) -> bool:
        """Whether this is longer than the wait after a limiter's refusal or one failure."""
        began_at = self.outage.began_at if self.outage else now
        return max(self.until, now) - began_at >= LASTING_SECONDS


Wake = Callable[[Hashable], None]  # Called with the subject of a `Wait` that may be over.
Answer = Step | Wait | Denial
SEND, TAKE_TURN, FETCH_RULES = Step
MAY_GO = SEND, TAKE_TURN
