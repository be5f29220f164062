"""Enforces purposes on what callbacks yield, on media pipelines and on download_async."""

from collections.abc import Callable
from functools import partial
from typing import Any
from weakref import WeakSet

from scrapy import Request
from scrapy.crawler import Crawler
from scrapy.http import Response
from scrapy.pipelines.images import ImagesPipeline
from scrapy.utils.misc import arg_to_iter

from ...directives.labels import Preference, first_refusal
from ...directives.page import of_an_image
from ...politeness.rules import Denial
from ...robotstxt.text import printable
from ...settings import Config
from ...urls import Site, site_of
from .. import hooks, patches
from ..common.messages import HOP, Agents, config_of, visits
from ..common.pages import current_page, follow_items
from ..reports.denials import Denials
from .pages import get_directives, header_directives, is_image


class Enforcement(hooks.OnePerCrawl):
    def __init__(self, crawler: Crawler) -> None:
        self._crawler, self._config = crawler, config_of(crawler)
        self._agents, self._denials = Agents.of(crawler), Denials.of(crawler)
        self._images: WeakSet[Request] = WeakSet()
        self._is_early = True

    def filter_for(self, response: object) -> Callable[[Any], bool] | None:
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

    def check_early_download(self, request: Request, response: Response) -> Response:
        """A pipeline's open_spider can download before `install` has been called."""
        return self._check(request, response) if self._is_early else response

    def spider_opened(self) -> None:
        self._is_early = False

    def install(self) -> None:
        engine = hooks.engine_of(self._crawler)
        if not hooks.is_interactive(self._crawler):  # The shell is there to look at any page.
            patches.around_download(engine, self._download)
        pipelines = hooks.pipelines(engine)
        if images := [one for one in pipelines if isinstance(one, ImagesPipeline)]:
            follow_items(self._crawler)
            for pipeline in images:
                patches.around_media_requests(pipeline, self._image_requests)

    async def _download(self, download: hooks.Send, request: Request) -> Response:
        return self._check(request, await download(request))

    def _check(self, request: Request, response: Response) -> Response:
        if HOP in request.meta or not (site := site_that_counts(response, self._config)):
            return response
        directives = header_directives(response, self._agents.expected(request))
        if request in self._images or is_image(response):
            directives = of_an_image(directives)
        if refusal := first_refusal(directives.preferences, self._config.purposes_at(response.url)):
            raise self._denials.deny(request, site, denial_for(refusal))
        return response

    def _image_requests(self, original: Callable[..., Any], *arguments: Any) -> list[Request]:
        requests, page = list(arg_to_iter(original(*arguments))), current_page()
        if requests and isinstance(page, Response) and page.request:
            said = get_directives(page, self._agents.expected(page.request)).image_preferences
            refusal = first_refusal(said, self._config.purposes_at(page.url))
            if refusal and (site := site_that_counts(page, self._config)):
                for _ in requests:
                    self._denials.drop(
                        "image", site, page.url, denial_for(refusal), visits.get(page.request)
                    )
                return []
        self._images.update(requests)
        return requests


def site_that_counts(response: Response, config: Config) -> Site | None:
    site = site_of(response.url)
    return None if site is None or config.ignores(site) else site


def denial_for(refusal: Preference) -> Denial:
    return Denial("purpose", str(refusal), f"{refusal.text} ({refusal.source})", refusal.line)
