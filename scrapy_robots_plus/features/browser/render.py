"""One request's use of a page, and what was blocked on it."""

import asyncio
from collections.abc import Hashable
from dataclasses import dataclass, field
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

from scrapy import Request
from scrapy.http import Response

from ...core.request import RequestState
from ...core.rules.rules import Reason
from ...urls import Site
from ..signing import HEADERS, Signs


class Blocked(NamedTuple):
    """A request that a page made and the browser did not send."""

    url: str
    reason: Reason
    rule: str | None
    line: int | None


blocked_by_request: WeakKeyDictionary[Request, list[Blocked]] = WeakKeyDictionary()


def get_blocked(response: Response) -> list[Blocked]:
    """What the rendered page asked for and did not get. Empty for any other response."""
    return list(blocked_by_request.get(response.request, ())) if response.request else []


@dataclass(eq=False)
class Render:
    """A render lasts as long as its page, which a callback may keep."""

    request: Request
    agent: str
    state: RequestState | None  # The state of the page that is showing.
    # This future gets a redirect or an error if a navigation ends the download early.
    ending: "asyncio.Future[Response]"
    page: Any = None
    opened_its_page: bool = False  # False if the request came with a page that a callback kept.
    has_navigated: bool = False
    is_in_first_navigation: bool = True  # The first navigation includes its redirects.
    looked_up: set[Site] = field(default_factory=set)
    # The URLs that Playwright has reported for this page.
    urls: set[str] = field(default_factory=set)
    # The subjects that the page's requests have waited for.
    waits: set[Hashable] = field(default_factory=set)
    # The turns that the page's own navigations took.
    turns: list[RequestState] = field(default_factory=list)
    # The response headers of each navigation, by its URL. The latest is last.
    headers: dict[str, list[tuple[str, str]]] = field(default_factory=dict)
    # The site's answer to the request, without its body, while the page shows that failure.
    failure: Response | None = None
    has_posted: bool = False  # The page has sent a form, which must not be sent again.
    has_loaded: bool = False
    is_closed: bool = False

    @property
    def is_exempt(self) -> bool:
        return bool(self.request.meta.get("dont_obey_robotstxt"))

    def end(self, result: Response | Exception) -> None:
        """End the download early, unless it has ended."""
        if not self.ending.done():
            if isinstance(result, Exception):
                self.ending.set_exception(result)
            else:
                self.ending.set_result(result)


class Asked(NamedTuple):
    url: str
    kind: str = "subresource"  # The other kinds are "navigation" and "pop-up".
    method: str = "GET"
    is_redirect: bool = False


def signed(signer: Signs | None, url: str, headers: dict[str, str]) -> dict[str, str] | None:
    """A browser request's headers with a signature. None if they are to stay as they are."""
    added = signer.headers_for(url, headers) if signer else {}
    return {**headers, **{name: added[name] for name in HEADERS}} if added else None
