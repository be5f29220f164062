"""What a response says about its use, for callbacks and for the purpose middleware."""

import mimetypes
import re
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from weakref import WeakKeyDictionary

from parsel import Selector
from scrapy.http import HtmlResponse, Response, TextResponse
from w3lib.html import remove_comments

from ...core.rules.bodies import decoded
from ...crawl.common.messages import body_of, request_states, sent_agent
from ...crawl.compat import hooks
from ...robotstxt import RobotsTxt
from ...robotstxt.text import decode
from .directives import HEADERS, Directives, metas_of, of_an_image, read_directives
from .policy import preferences

_HEADERS = {name.encode(): name for name in HEADERS}
_DECLARATIONS = r"(?:<[?!][^>]*>\s*)*"
_SITEMAP_START = re.compile(rf"[^<]*{_DECLARATIONS}<(?:\w+:)?(?:urlset|sitemapindex)\b")
_HTML_START = re.compile(rf"\s*{_DECLARATIONS}<(?:html|head|meta)\b", re.IGNORECASE)
_START_BYTES, _MOST_READ_OF_A_FILE = 4000, 1_000_000
_read: WeakKeyDictionary[Response, tuple[str, Directives]] = WeakKeyDictionary()


def get_robots_txt(response: Response) -> RobotsTxt | None:
    """The robots.txt that let a response through, or None if its request was not checked."""
    state = request_states.get(response.request) if response.request else None
    return state.rules.robots if state and state.rules and not state.rules.is_done_without else None


def get_directives(response: Response, user_agent: str | None = None) -> Directives:
    """What robots.txt, the headers and the meta tags say about the use of a page.

    `user_agent` defaults to the name under which the page was requested.
    """
    request = response.request
    state = request_states.get(request) if request else None
    if user_agent is None:
        in_header = sent_agent(request.headers) if request else ""
        user_agent = state.agent if state else in_header
    if (known := _read.get(response)) and known[0] == user_agent:
        return known[1]
    said = preferences(state.rules, response.url, user_agent) if state and state.rules else ()
    directives = read_directives(
        _headers(response), _metas(response), user_agent, time.time(), said
    )
    if directives.flags and is_image(response):
        directives = of_an_image(directives)
    _read[response] = (user_agent, directives)
    return directives


def header_directives(response: Response, user_agent: str) -> Directives:
    return read_directives(_headers(response), (), user_agent, time.time())


def is_for_crawlers(response: Response) -> bool:
    """Whether it is a sitemap or a robots.txt, whose URLs are there to be followed."""
    if response.request and hooks.is_a_sitemap_spiders(response.request):
        return True
    if _SITEMAP_START.match(_start_of(body_of(response))) or response.url.endswith("/robots.txt"):
        return True
    robots = None if isinstance(response, HtmlResponse) else get_robots_txt(response)
    return robots is not None and response.url in robots.sitemaps


def _start_of(body: bytes) -> str:
    with suppress(ValueError):  # Most bodies are not compressed.
        body, _ = decoded(body, "gzip", _START_BYTES)
    return remove_comments(decode(body[:_START_BYTES])[0])


def is_image(response: Response) -> bool:
    declared = (response.headers.get("Content-Type") or b"").decode("latin-1").strip().lower()
    if not declared or "octet-stream" in declared:
        declared = mimetypes.guess_type(response.url.partition("?")[0])[0] or ""
    return declared.startswith("image/")


def _headers(response: Response) -> Iterator[tuple[str, str]]:
    for spelt in response.headers:
        if name := _HEADERS.get(spelt.lower()):
            for value in response.headers.getlist(spelt):
                yield name, value.decode("latin-1")


def _metas(response: Response) -> Iterator[tuple[str, str]]:
    # Walking the tree that the callback's selectors share costs far less than a query of our own.
    if isinstance(response, HtmlResponse) and response.selector.type == "html":
        yield from metas_of(response.selector.root)
    elif b"<" in (body := _text_body(response))[:20] and _HTML_START.match(_start_of(body)):
        yield from metas_of(Selector(decode(body)[0], type="html").root)


def _text_body(response: Response) -> bytes:
    """A page may have another Content-Type than HTML's, or be in a `body_file`."""
    if path := getattr(response, "body_file", None):
        with suppress(OSError), Path(path).open("rb") as file:  # A callback may have moved it.
            return file.read(_MOST_READ_OF_A_FILE).lstrip()
    return response.body.lstrip() if isinstance(response, TextResponse) else b""
