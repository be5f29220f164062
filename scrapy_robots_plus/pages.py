"""What a callback can ask about its response."""

import time
from collections.abc import Iterator
from weakref import WeakKeyDictionary

from scrapy.http import HtmlResponse, Response

from .directives import Directives, read_directives, robots_preferences
from .directives.page import HEADERS
from .robotstxt import RobotsTxt
from .service import clearance_of
from .service.clearances import sent_agent

_HEADERS = {name.title().encode(): name for name in HEADERS}
_read: WeakKeyDictionary[Response, tuple[str, Directives]] = WeakKeyDictionary()


def get_robots_txt(response: Response) -> RobotsTxt | None:
    """The robots.txt that let a response through, or None if its request was not checked."""
    clearance = clearance_of(response.request)
    return clearance.rules.robots if clearance else None


def get_directives(response: Response, user_agent: str | None = None) -> Directives:
    """What robots.txt, the headers and the meta tags say about the use of a page.

    `user_agent` defaults to the name under which the page was requested.
    """
    clearance = clearance_of(response.request)
    if user_agent is None:
        sent = sent_agent(response.request.headers) if response.request else ""
        user_agent = clearance.agent if clearance else sent
    if (known := _read.get(response)) and known[0] == user_agent:
        return known[1]
    said = robots_preferences(clearance.rules.robots, response.url, user_agent) if clearance else ()
    directives = read_directives(
        _headers(response), _metas(response), user_agent, time.time(), said
    )
    _read[response] = (user_agent, directives)
    return directives


def _headers(response: Response) -> Iterator[tuple[str, str]]:
    for name in response.headers.keys() & _HEADERS:
        for value in response.headers.getlist(name):
            yield _HEADERS[name], value.decode("latin-1")


def _metas(response: Response) -> Iterator[tuple[str, str]]:
    # Walking the tree that the callback's selectors share costs far less than a query of our own.
    if isinstance(response, HtmlResponse) and response.selector.type == "html":
        root = response.selector.root
        for top in (root, *root.itersiblings()):  # what follows an early </html> is a sibling
            for meta in top.iter("meta"):
                if name := meta.get("name"):
                    yield name, meta.get("content", "")
