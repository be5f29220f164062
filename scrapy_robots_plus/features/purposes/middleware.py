"""The spider middleware, which enforces what pages say about the crawl's purposes."""

from collections.abc import AsyncIterator, Callable, Iterable, Iterator
from typing import Any
from weakref import WeakSet

from scrapy import signals
from scrapy.crawler import Crawler
from scrapy.exceptions import NotConfigured
from scrapy.http import Response

from ...crawl.common.messages import config_of
from .enforcement import Enforcement


class PurposeMiddleware:
    """Drops the items of a page that refuses a purpose, and the requests of a nofollow page."""

    def __init__(self, crawler: Crawler) -> None:
        if not config_of(crawler).purposes:
            raise NotConfigured
        self._enforcement = Enforcement.of(crawler)
        self._enforcement.has_middleware = True
        self._handled_errors: WeakSet[Response] = WeakSet()
        crawler.signals.connect(self._enforcement.install, signals.spider_opened)

    @classmethod
    def from_crawler(cls, crawler: Crawler) -> "PurposeMiddleware":
        return cls(crawler)

    def process_spider_input(self, response: Response) -> None:
        if response.status >= 300:  # HttpErrorMiddleware has let it pass.
            self._handled_errors.add(response)

    def _filter_for(self, response: Response) -> Callable[[Any], bool] | None:
        """An error page's tags say nothing of what an errback yields in its place."""
        is_error = isinstance(response, Response) and response.status >= 300
        is_for_errback = is_error and response not in self._handled_errors
        return None if is_for_errback else self._enforcement.filter_for(response)

    def process_spider_output(self, response: Response, result: Iterable[Any]) -> Iterator[Any]:
        keeps = self._filter_for(response)
        try:
            yield from filter(keeps, result) if keeps else result
        finally:
            self._enforcement.remove_file_if_refused(response)

    async def process_spider_output_async(
        self, response: Response, result: AsyncIterator[Any]
    ) -> AsyncIterator[Any]:
        keeps = self._filter_for(response)
        try:
            async for output in result:
                if keeps is None or keeps(output):
                    yield output
        finally:
            self._enforcement.remove_file_if_refused(response)

    def process_spider_exception(self, response: Response, exception: Exception) -> None:
        self._enforcement.remove_file_if_refused(response)
