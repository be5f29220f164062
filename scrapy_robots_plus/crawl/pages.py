"""What pages say about their use: callbacks can ask, and the spider middleware enforces it."""

import time
from collections.abc import AsyncIterator, Callable, Iterable, Iterator
from functools import partial
from typing import Any
from weakref import WeakKeyDictionary

from scrapy import Request
from scrapy.crawler import Crawler
from scrapy.exceptions import NotConfigured
from scrapy.http import HtmlResponse, Response

from ..directives import Directives, first_refusal, read_directives, robots_preferences
from ..directives.page import HEADERS
from ..politeness.rules import Denial
from ..robotstxt import RobotsTxt
from ..robotstxt.text import printable
from ..settings import Config
from ..urls import Site, site_of
from .denials import Denials
from .messages import Agents, sent_agent, visits

Filter = Callable[[Any], bool]

_HEADERS = {name.title().encode(): name for name in HEADERS}
_read: WeakKeyDictionary[Response, tuple[str, Directives]] = WeakKeyDictionary()


def get_robots_txt(response: Response) -> RobotsTxt | None:
    """The robots.txt that let a response through, or None if its request was not checked."""
    visit = visits.get(response.request) if response.request else None
    return visit.rules.robots if visit and visit.rules else None


def get_directives(response: Response, user_agent: str | None = None) -> Directives:
    """What robots.txt, the headers and the meta tags say about the use of a page.

    `user_agent` defaults to the name under which the page was requested.
    """
    if user_agent is None:
        request = response.request
        visit = visits.get(request) if request else None
        user_agent = visit.agent if visit else sent_agent(request.headers) if request else ""
    if (known := _read.get(response)) and known[0] == user_agent:
        return known[1]
    robots = get_robots_txt(response)
    said = robots_preferences(robots, response.url, user_agent) if robots else ()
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


class PurposeMiddleware:
    """Drops the items of a page that refuses a purpose, and the requests of a nofollow page."""

    def __init__(self, crawler: Crawler) -> None:
        self._config = Config.from_settings(crawler.settings)
        if not self._config.purposes:
            raise NotConfigured
        self._agents, self._denials = Agents(crawler), Denials.of(crawler)

    @classmethod
    def from_crawler(cls, crawler: Crawler) -> "PurposeMiddleware":
        return cls(crawler)

    def process_spider_output(self, response: Response, result: Iterable[Any]) -> Iterator[Any]:
        keeps = self._filter_for(response)
        yield from filter(keeps, result) if keeps else result

    async def process_spider_output_async(
        self, response: Response, result: AsyncIterator[Any]
    ) -> AsyncIterator[Any]:
        keeps = self._filter_for(response)
        async for output in result:
            if keeps is None or keeps(output):
                yield output

    def _filter_for(self, response: object) -> Filter | None:
        """None if all that comes from this response may stay."""
        if not isinstance(response, Response) or response.request is None:
            return None
        directives = get_directives(response, self._agents.expected(response.request))
        drops = {}
        if refusal := first_refusal(directives.preferences, self._config.purposes):
            rule = f"{refusal.text} ({refusal.source})"
            drops["item"] = Denial("purpose", str(refusal), rule, refusal.line)
        if directives.nofollow:
            rule = f"nofollow ({printable(directives.flags['nofollow'])})"
            drops["nofollow"] = Denial("purpose", rule, rule)
        if drops and (site := site_of(response.url)) and not self._config.ignores(site):
            return partial(self._keeps, site, response.url, drops)
        return None

    def _keeps(self, site: Site, url: str, drops: dict[str, Denial], output: Any) -> bool:
        kind = "nofollow" if isinstance(output, Request) else "item"
        if output is None or kind not in drops:
            return True
        self._denials.drop(kind, site, url, drops[kind])
        return False
