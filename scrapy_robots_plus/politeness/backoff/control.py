"""The control: a host's last page that answered 200, which is asked for again as a test."""

import re
from collections.abc import Callable
from typing import Any, NamedTuple

from ..headers import Headers, age
from .tries import Failure

# Squid says TCP_HIT, and a cache that is stale or updating has not asked the application either.
_HIT = re.compile(r"(?<![a-z])(?:hit|stale|updating)(?![a-z=-])", re.IGNORECASE)

NO_CACHE = {"Cache-Control": "no-cache"}


class Control(NamedTuple):
    url: str
    page: Any  # The crawl or the client makes the request from this.
    answer_headers: Callable[[], Headers]  # Few controls are ever used, so these are read late.

    def is_live_after(self, failure: Failure | None) -> bool:
        return is_live_answer(self.answer_headers(), failure)


def suits_a_control(name: str) -> bool:
    """A page's conditions and range would keep the application from answering in full."""
    return not name.lower().startswith(("if-", "range"))


def is_live_answer(headers: Headers, failure: Failure | None) -> bool:
    """Whether it comes from the part of the site that gave the `failure`.

    A static file or a cache's copy may be served while the application is down.
    """
    if "last-modified" in headers:  # A server that bans a client keeps its files from it too.
        return failure is Failure.FORBIDDEN
    is_a_hit = any("cache" in name and _HIT.search(value) for name, value in headers.items())
    return not (is_a_hit or age(headers))
