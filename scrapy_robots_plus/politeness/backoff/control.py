"""The control: a host's last page that answered 200, which is asked for again as a test."""

import re
from collections.abc import Callable
from typing import Any, NamedTuple

from ..headers import Headers, age

# Squid says TCP_HIT, and a cache that is stale or updating has not asked the application either.
_HIT = re.compile(r"(?<![a-z])(?:hit|stale|updating)(?![a-z=-])", re.IGNORECASE)

NO_CACHE = {"Cache-Control": "no-cache"}


class Control(NamedTuple):
    url: str
    page: Any  # The crawl or the client makes the request from this.
    answer_headers: Callable[[], Headers]  # Few controls are ever used, so these are read late.

    @property
    def is_live(self) -> bool:
        return has_reached_the_application(self.answer_headers())


def suits_a_control(name: str) -> bool:
    """A page's conditions and range would keep the application from answering in full."""
    return not name.lower().startswith(("if-", "range"))


def has_reached_the_application(headers: Headers) -> bool:
    """A static file or a cache's copy may be served while the application is down."""
    is_a_hit = any("cache" in name and _HIT.search(value) for name, value in headers.items())
    return not (is_a_hit or "last-modified" in headers or age(headers))
