"""How many more requests a host says that it will take, and until when."""

import math
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass

import http_sf

from .headers import http_date

HEADERS = ("ratelimit", "ratelimit-remaining", "x-ratelimit-remaining")
LONGEST_RESET = 86400.0

_LONGEST_HEADER = 2000
_NUMBER = re.compile(r"\d{1,15}(?:\.\d{1,9})?", re.ASCII).fullmatch
_EPOCH_SECONDS, _EPOCH_MILLISECONDS = 1e9, 1e12


@dataclass(slots=True)
class Quota:
    remaining: int
    resets_at: float
    reported_at: float

    def room(self, now: float) -> int:
        """Requests that may be in flight. After a reset, one goes alone to learn the new quota."""
        return self.remaining if now < self.resets_at else 1

    def gives_way_to(self, remaining: int, started_at: float) -> bool:
        """Answers overtake each other, so a higher figure counts only from a later request."""
        return remaining <= self.remaining or started_at >= self.reported_at


def announced_quota(headers: Mapping[str, str], date: float) -> tuple[int, float] | None:
    """The tightest quota's remaining requests, and the seconds until its reset."""
    quotas = []
    for announced in _announcements(headers):
        remaining, reset = (str(value).strip() for value in announced)
        if _NUMBER(remaining) and _NUMBER(reset):
            seconds = float(reset)
            if seconds >= _EPOCH_SECONDS:
                seconds /= 1000 if seconds >= _EPOCH_MILLISECONDS else 1
                seconds -= http_date(headers.get("date", "")) or date
            if seconds <= LONGEST_RESET:
                quotas.append((math.floor(float(remaining)), max(seconds, 1)))
    return min(quotas, key=lambda quota: (quota[0], -quota[1]), default=None)


def _announcements(headers: Mapping[str, str]) -> Iterator[tuple[object, object]]:
    for prefix in ("ratelimit", "x-ratelimit"):
        # A server with several windows lists a value for each.
        values = (headers.get(f"{prefix}-{name}", "") for name in ("remaining", "reset"))
        yield from zip(*(value[:_LONGEST_HEADER].split(",") for value in values), strict=False)
    if field := headers.get("ratelimit", "")[:_LONGEST_HEADER].encode("ascii", "replace"):
        with suppress(ValueError, OverflowError):
            policies: list[tuple[object, dict[str, object]]] = http_sf.parse(field, tltype="list")  # type: ignore[assignment]
            yield from ((about.get("r"), about.get("t")) for _, about in policies)
        with suppress(ValueError, OverflowError, KeyError):  # the form of earlier drafts
            members: dict[str, tuple[object, ...]] = http_sf.parse(field, tltype="dictionary")  # type: ignore[assignment]
            yield members["remaining"][0], members["reset"][0]
