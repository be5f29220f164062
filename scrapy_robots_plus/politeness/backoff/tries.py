"""One request for a page, as far as it is evidence about its host."""

import math
from collections.abc import Hashable
from dataclasses import dataclass
from enum import Enum, auto


class Role(Enum):
    PAGE = auto()
    CONTROL = auto()
    STAND_IN = auto()  # It is an untried request from the far end, in place of a control.


class Failure(Enum):
    ERROR = auto()
    FORBIDDEN = auto()  # It is a bare 403.
    TOO_MANY = auto()  # It is a bare 420, 429 or 430.
    NOT_NOW = auto()  # It names a time of up to a minute, or our own network may be down.
    LONG_PAUSE = auto()  # The pause keeps requests back, so the pace need not.


class Fate(Enum):
    """What becomes of a page that has failed."""

    AS_USUAL = auto()  # It is retried if it has tries left, and fails if not.
    FREE_TRY = auto()  # It is sent again, and this try is not counted.
    SPARE_TRY = auto()  # It is sent again, although its tries are used up.
    HELD = auto()  # It awaits a verdict, which is one of the others.


@dataclass(eq=False, slots=True)
class Try:
    page: str  # This is its URL, and what tells its body from others.
    started_at: float
    role: Role = Role.PAGE
    tries_left: int = 0  # It is below 0 from the first spare try on.
    is_retry: bool = False
    is_live: bool = True  # Only a control may not be.
    went_alone: bool = False
    failure: Failure | None = None
    status: int = 0  # It is 0 for a network error.
    may_be_resent: bool = True
    is_free: bool = False  # It began a long pause, which a sound page meets at a quota's end.
    subject: Hashable = None  # It is woken when a held page gets its verdict.
    # These three are set when it has failed.
    fate: Fate = Fate.AS_USUAL
    failed_at: float = math.inf
    rounds: int = 0  # This many times, the host worked between two of its page's failures.
