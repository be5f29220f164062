"""The spider middleware, which enforces what pages say about the crawl's purposes."""

from collections.abc import AsyncIterator, Callable, Iterable, Iterator
from functools import partial
from typing import Any

from scrapy import Request, signals
from scrapy.crawler import Crawler
from scrapy.exceptions import NotConfigured
from scrapy.http import Response

from ...directives import first_refusal
from ...politeness.rules import Denial
from ...robotstxt.text import printable
from ...urls import Site
from ..common.messages import Agents, config_of, visits
from ..reports.denials import Denials
from .downloads import MediaPurposes, denial_for, site_that_counts
from .pages import get_directives

Filter = Callable[[Any], bool]


class PurposeMiddleware:
    """Drops the items of a page that refuses a purpose, and the requests of a nofollow page."""

    def __init__(self, crawler: Crawler) -> None:
        self._config = config_of(crawler)
        if not self._config.purposes:
            raise NotConfigured
        self._agents, self._denials = Agents.of(crawler), Denials.of(crawler)
        crawler.signals.connect(MediaPurposes.of(crawler).install, signals.spider_opened)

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
        """The filter for a response's output, or None if all of that may stay."""
        if not isinstance(response, Response) or response.request is None:
            return None
        if not (purposes := self._config.purposes_at(response.url)):
            return None
        directives = get_directives(response, self._agents.expected(response.request))
        drops = {}
        if refusal := first_refusal(directives.preferences, purposes):
            drops["item"] = denial_for(refusal)
        if directives.nofollow:
            rule = f"nofollow ({printable(directives.flags['nofollow'])})"
            drops["nofollow"] = Denial("purpose", rule, rule)
        if drops and (site := site_that_counts(response, self._config)):
            return partial(self._keeps, site, response, drops)
        return None

    def _keeps(self, site: Site, page: Response, drops: dict[str, Denial], output: Any) -> bool:
        kind = "nofollow" if isinstance(output, Request) else "item"
        if output is None or kind not in drops:
            return True
        visit = visits.get(page.request) if page.request else None
        self._denials.drop(kind, site, page.url, drops[kind], visit)
        return False
