"""Reads the headers in which a host announces a quota."""

import math
import re
from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

import http_sf

from .headers import Headers, age, seconds_until

_PREFIXES = ("RateLimit", "X-RateLimit", "X-Rate-Limit")
HEADERS = ("ratelimit", *(f"{prefix.lower()}-remaining" for prefix in _PREFIXES))

_LONGEST_HEADER = 2000
_NUMBER = re.compile(r"\d{1,15}(?:\.\d{1,9})?", re.ASCII).fullmatch


class Announced(NamedTuple):
    remaining: int
    seconds: float  # The time until the quota is reset.
    header: str


def announced_quota(headers: Headers, date: float) -> Announced | None:
    """The tightest quota that an answer names."""
    if age(headers):
        return None
    quotas = []
    for remaining, reset, header in _announcements(headers):
        seconds = seconds_until(reset, headers, date)
        if _NUMBER(remaining.strip()) and seconds is not None:
            quotas.append(Announced(math.floor(float(remaining)), max(seconds, 1), header))
    return min(quotas, key=lambda quota: (quota.remaining, -quota.seconds), default=None)


def _announcements(headers: Headers) -> Iterator[tuple[str, str, str]]:
    for prefix in _PREFIXES:
        remaining, reset = (
            headers.get(f"{prefix.lower()}-{name}", "")[:_LONGEST_HEADER]
            for name in ("remaining", "reset")
        )
        # A server with several windows lists a value for each, but an HTTP date has a comma too.
        resets = [reset] if reset.strip()[:1].isalpha() else reset.split(",")
        for pair in zip(remaining.split(","), resets, strict=False):
            yield *pair, f"{prefix}-Reset"
    if field := headers.get("ratelimit", "")[:_LONGEST_HEADER].encode("ascii", "replace"):
        with suppress(ValueError, OverflowError):
            policies: list[tuple[object, dict[str, object]]] = http_sf.parse(field, tltype="list")  # type: ignore[assignment]
            for _, about in policies:
                # From draft 12 on, `r` and `t` are named `a` and `w`.
                left, window = about.get("r", about.get("a")), about.get("t", about.get("w"))
                yield str(left), str(window), "RateLimit"
        with suppress(ValueError, OverflowError, KeyError):  # Earlier drafts have this form.
            members: dict[str, tuple[object, ...]] = http_sf.parse(field, tltype="dictionary")  # type: ignore[assignment]
            yield str(members["remaining"][0]), str(members["reset"][0]), "RateLimit"
