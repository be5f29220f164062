"""Enforces what pages say about their use, for the purposes that a crawl declares."""

from collections.abc import AsyncIterator, Callable, Iterable, Iterator
from functools import partial
from typing import Any

from scrapy import Request
from scrapy.crawler import Crawler
from scrapy.exceptions import NotConfigured
from scrapy.http import Response

from .config import Config
from .directives import first_refusal
from .pages import get_directives
from .policy import Denial
from .printable import printable
from .service import Agents, Denials
from .urls import Site, site_of

Filter = Callable[[Any], bool]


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
