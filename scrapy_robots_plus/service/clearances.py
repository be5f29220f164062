"""Under which name, and by which rules, each request was let through."""

from typing import NamedTuple
from weakref import WeakKeyDictionary

from scrapy import Request
from scrapy.crawler import Crawler
from scrapy.http import Headers
from scrapy.settings import BaseSettings

from ..policy import Rules
from ..urls import Site


class Clearance(NamedTuple):
    url: str
    site: Site
    agent: str
    rules: Rules
    delay: float

    def holds_for(self, agent: str, now: float) -> bool:
        return agent == self.agent and now < self.rules.until


# Not in meta, which spiders copy to other requests and JOBDIR pickles.
clearances: WeakKeyDictionary[Request, Clearance] = WeakKeyDictionary()


def clearance_of(request: Request | None) -> Clearance | None:
    return clearances.get(request) if request else None


def sent_agent(headers: Headers) -> str:
    values = dict.get(headers, b"User-Agent")  # past Headers.get, which is slow to miss
    return values[-1].decode(errors="replace") if values else ""


def default_agent(settings: BaseSettings, spider: object = None) -> str:
    """The User-Agent that Scrapy's own middlewares give a request that has none."""
    from_headers = sent_agent(Headers(settings.getdict("DEFAULT_REQUEST_HEADERS")))
    return from_headers or getattr(spider, "user_agent", settings["USER_AGENT"]) or ""


class Agents:
    """The name by which robots.txt is read for a request."""

    def __init__(self, crawler: Crawler) -> None:
        self._fixed: str | None = crawler.settings["ROBOTSTXT_USER_AGENT"]
        self._default = default_agent(crawler.settings, crawler.spider)

    def expected(self, request: Request) -> str:
        """Before the middlewares that set the header."""
        return self.final(request) or self._default

    def final(self, request: Request) -> str:
        return self._fixed or sent_agent(request.headers)
