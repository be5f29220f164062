"""Enforces what responses say about the crawl's purposes, on every route that they can take."""

from collections.abc import AsyncIterator, Callable, Iterable, Iterator
from functools import partial
from typing import Any
from weakref import WeakSet

from scrapy import Request, signals
from scrapy.crawler import Crawler
from scrapy.exceptions import NotConfigured
from scrapy.http import Response
from scrapy.pipelines.images import ImagesPipeline
from scrapy.utils.misc import arg_to_iter

from ..directives import Preference, first_refusal
from ..politeness.rules import Denial
from ..robotstxt.text import printable
from ..settings import Config
from ..urls import Site, site_of
from . import hooks
from .denials import Denials
from .fetch.requests import HOP
from .messages import Agents, visits
from .pages import current_page, get_directives, header_directives, is_image, process_item_of_page

Filter = Callable[[Any], bool]


class PurposeMiddleware:
    """Drops the items of a page that refuses a purpose, and the requests of a nofollow page."""

    def __init__(self, crawler: Crawler) -> None:
        self._config = Config.from_settings(crawler.settings)
        if not self._config.purposes:
            raise NotConfigured
        self._agents, self._denials = Agents(crawler), Denials.of(crawler)
        self._downloads = Downloads(crawler, self._config)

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
            drops["item"] = _denial(refusal)
        if directives.nofollow:
            rule = f"nofollow ({printable(directives.flags['nofollow'])})"
            drops["nofollow"] = Denial("purpose", rule, rule)
        if drops and (site := _site_that_counts(response, self._config)):
            return partial(self._keeps, site, response, drops)
        return None

    def _keeps(self, site: Site, page: Response, drops: dict[str, Denial], output: Any) -> bool:
        kind = "nofollow" if isinstance(output, Request) else "item"
        if output is None or kind not in drops:
            return True
        visit = visits.get(page.request) if page.request else None
        self._denials.drop(kind, site, page.url, drops[kind], visit)
        return False


class Downloads:
    """Media pipelines and download_async, whose responses no spider middleware sees."""

    def __init__(self, crawler: Crawler, config: Config) -> None:
        self._crawler, self._config = crawler, config
        self._agents, self._denials = Agents(crawler), Denials.of(crawler)
        self._images: WeakSet[Request] = WeakSet()
        crawler.signals.connect(self._opened, signals.spider_opened)

    def _opened(self) -> None:
        engine = hooks.engine_of(self._crawler)
        hooks.around(engine, "download_async", self._download)
        pipelines = engine.scraper.itemproc.middlewares
        if images := [one for one in pipelines if isinstance(one, ImagesPipeline)]:
            hooks.around(engine.scraper, "start_itemproc_async", process_item_of_page)
            for pipeline in images:
                hooks.around(pipeline, "get_media_requests", self._image_requests)

    async def _download(self, download: hooks.Download, request: Request) -> Response:
        response = await download(request)
        if HOP in request.meta or not (site := _site_that_counts(response, self._config)):
            return response
        directives = header_directives(response, self._agents.expected(request))
        said = directives.preferences
        if request in self._images or is_image(response):
            said += directives.image_preferences
        if refusal := first_refusal(said, self._config.purposes):
            raise self._denials.deny(request, site, _denial(refusal))
        return response

    def _image_requests(self, original: Callable[..., Any], *arguments: Any) -> list[Request]:
        requests, page = list(arg_to_iter(original(*arguments))), current_page.get()
        if requests and isinstance(page, Response) and page.request:
            said = get_directives(page, self._agents.expected(page.request)).image_preferences
            refusal = first_refusal(said, self._config.purposes)
            if refusal and (site := _site_that_counts(page, self._config)):
                for _ in requests:
                    self._denials.drop(
                        "image", site, page.url, _denial(refusal), visits.get(page.request)
                    )
                return []
        self._images.update(requests)
        return requests


def _site_that_counts(response: Response, config: Config) -> Site | None:
    site = site_of(response.url)
    return None if site is None or config.ignores(site) else site


def _denial(refusal: Preference) -> Denial:
    return Denial("purpose", str(refusal), f"{refusal.text} ({refusal.source})", refusal.line)
