"""Enforces what pages say about their use, for the purposes that a crawl declares."""

from typing import Any
from weakref import ref

from scrapy import Request
from scrapy.crawler import Crawler
from scrapy.exceptions import NotConfigured
from scrapy.http import Response
from scrapy.spidermiddlewares.base import BaseSpiderMiddleware

from .config import Config
from .directives import Directives, first_refusal
from .pages import get_directives
from .policy import Denial
from .printable import printable
from .service import Agents, Denials
from .urls import Site, site_of


class PurposeMiddleware(BaseSpiderMiddleware):
    """Drops the items of a page that refuses a purpose, and the requests of a nofollow page."""

    def __init__(self, crawler: Crawler) -> None:
        super().__init__(crawler)
        self._config = Config.from_settings(crawler.settings)
        if not self._config.purposes:
            raise NotConfigured
        self._agents, self._denials = Agents(crawler), Denials.of(crawler)
        self._latest: tuple[ref[Response], tuple[Site, Directives] | None] | None = None

    def get_processed_request(self, request: Request, response: Response | None) -> Request | None:
        if response and (page := self._read(response)) and page[1].nofollow:
            site, directives = page
            detail = f"nofollow ({printable(directives.flags['nofollow'])})"
            self._denials.drop(
                "nofollow", site, response.url, Denial("purpose", detail, "nofollow")
            )
            return None
        return request

    def get_processed_item(self, item: Any, response: Response | None) -> Any:
        if item is not None and response and (page := self._read(response)):
            site, directives = page
            if refusal := first_refusal(directives.preferences, self._config.purposes):
                rule = f"{refusal.text} ({refusal.source})"
                denial = Denial("purpose", str(refusal), rule, refusal.line)
                self._denials.drop("item", site, response.url, denial)
                return None
        return item

    def _read(self, response: Response) -> tuple[Site, Directives] | None:
        """Asked for each of a page's links and items, which mostly come in a row."""
        if self._latest is None or self._latest[0]() is not response:
            site, page = site_of(response.url), None
            if site and not self._config.ignores(site):
                agent = self._agents.expected(response.request) if response.request else None
                page = site, get_directives(response, agent)
            self._latest = ref(response), page
        return self._latest[1]
