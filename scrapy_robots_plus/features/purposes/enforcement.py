"""Enforces purposes on what callbacks yield, on media pipelines and on download_async."""

import logging
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any, NamedTuple
from weakref import WeakSet

from scrapy import Request, signals
from scrapy.crawler import Crawler
from scrapy.http import Response
from scrapy.pipelines.images import ImagesPipeline
from scrapy.utils.misc import arg_to_iter

from ...core.rules.rules import Denial
from ...crawl.common.media import MEDIA
from ...crawl.common.messages import HOP, Agents, config_of, remove_body_file, request_states
from ...crawl.common.pages import current_page, follow_items
from ...crawl.compat import hooks
from ...crawl.compat.patches import around
from ...crawl.interfaces import observers_of
from ...crawl.reports.denials import Denials, RobotsDenied
from ...robotstxt.text import printable
from ...urls import Site, site_of
from .directives import Directives, of_an_image
from .labels import Preference, first_refusal
from .pages import get_directives, header_directives, is_for_crawlers, is_image
from .warnings import EmptyCrawlWarnings

logger = logging.getLogger(__name__)

_HEADINGS = {
    "item": "Dropped an item of a page that refuses",
    "image": "Kept the images of a page that refuses from ImagesPipeline",
    "nofollow": "Dropped a request from a nofollow page",
}


class _Nofollow(NamedTuple):
    site: Site
    url: str
    denial: Denial


class Enforcement(hooks.OnePerCrawl):
    def __init__(self, crawler: Crawler) -> None:
        self._crawler, self._config = crawler, config_of(crawler)
        self._agents, self._denials = Agents.of(crawler), Denials.of(crawler)
        self._images: WeakSet[Request] = WeakSet()
        self._awaited_nofollow: dict[int | None, _Nofollow] = {}  # The keys are ids of requests.
        self._is_early, self.has_middleware = True, False
        observers_of(crawler).append(EmptyCrawlWarnings(crawler))

    def filter_for(self, response: object) -> Callable[[Any], bool] | None:
        """The filter for a response's output, or None if all of that may stay."""
        if not isinstance(response, Response) or response.request is None:
            return None
        if not (site := self._site_that_counts(response)):
            return None
        directives, drops = self._directives(response), {}
        if denial := self._denial(response, directives.preferences):
            drops["item"] = denial
            self._note_opt_out(response.request, denial)
        if denial := _denial_of_links(response, directives):
            drops["nofollow"] = denial
        return partial(self._keeps, site, response, drops) if drops else None

    def _site_that_counts(self, page: Response) -> Site | None:
        """A page's site, unless that is ignored or has licensed every purpose."""
        site = site_of(page.url)
        counts = site and not self._config.ignores(site) and self._config.purposes_at(page.url)
        return site if counts else None

    def _directives(self, page: Any) -> Directives:
        return get_directives(page, self._agents.expected(page.request))

    def _denial(self, page: Response, said: Iterable[Preference]) -> Denial | None:
        if (refusal := first_refusal(said, self._config.purposes_at(page.url))) is None:
            return None
        return Denial("purpose", str(refusal), f"{refusal.text} ({refusal.source})", refusal.line)

    def _note_opt_out(self, request: Request, denial: Denial) -> None:
        if state := request_states.get(request):
            for observer in observers_of(self._crawler):
                observer.opted_out(state, denial)

    def _keeps(self, site: Site, page: Response, drops: dict[str, Denial], output: Any) -> bool:
        kind = "nofollow" if isinstance(output, Request) else "item"
        if output is None or kind not in drops:
            return True
        self._drop(kind, site, page, drops[kind])
        return False

    def _drop(self, kind: str, site: Site, page: Response, denial: Denial) -> None:
        state = request_states.get(page.request) if page.request else None
        self._denials.drop(kind, _HEADINGS[kind], site, page.url, denial, state)

    def watch_early_downloads(self) -> Callable[[Request, Response], Response]:
        """Returns a process_response, for what a pipeline downloads before `install` is called."""
        self._crawler.signals.connect(self._spider_opened, signals.spider_opened)
        return self._check_early_download

    def _check_early_download(self, request: Request, response: Response) -> Response:
        return self._check(request, response) if self._is_early else response

    def _spider_opened(self) -> None:
        self._is_early = False
        if not self.has_middleware:
            logger.warning(
                "ROBOTS_PLUS_PURPOSES is set, but nothing enforces what pages say. Use the add-on, "
                "or add this line to SPIDER_MIDDLEWARES: "
                '"scrapy_robots_plus.PurposeMiddleware": 100'
            )

    def install(self) -> None:
        engine = hooks.engine_of(self._crawler)
        if not hooks.is_interactive(self._crawler):  # The shell is there to look at any page.
            # No spider middleware sees what download_async returns.
            around(engine, "download_async", self._download)
            self._crawler.signals.connect(self._refuse_link_of_awaited, signals.request_scheduled)
        pipelines = hooks.pipelines(engine)
        if images := [one for one in pipelines if isinstance(one, ImagesPipeline)]:
            follow_items(self._crawler)
            for pipeline in images:  # The user's own would otherwise have to derive from ours.
                around(pipeline, "get_media_requests", self._image_requests)

    async def _download(self, download: hooks.Send, request: Request) -> Response:
        page, is_a_page = current_page(), MEDIA not in request.meta and HOP not in request.meta
        is_a_link = isinstance(page, Response) and hooks.is_made_from(page, request)
        if is_a_page and is_a_link and (nofollow := self._nofollow_of(page)):
            self._refuse(nofollow)
        self._refuse_link_of_awaited(request)
        response = self._check(request, await download(request))
        id = hooks.id_of(response.request)
        if is_a_page and id is not None and (nofollow := self._nofollow_of(response)):
            self._awaited_nofollow[id] = nofollow
        return response

    def _refuse_link_of_awaited(self, request: Request) -> None:
        if nofollow := self._awaited_nofollow.get(hooks.parent_id_of(request)):
            self._refuse(nofollow)

    def _nofollow_of(self, page: Any) -> _Nofollow | None:
        site = self._site_that_counts(page)
        if site and (denial := _denial_of_links(page, self._directives(page))):
            return _Nofollow(site, page.url, denial)
        return None

    def _refuse(self, nofollow: _Nofollow) -> None:
        self._denials.drop("nofollow", _HEADINGS["nofollow"], *nofollow)
        raise RobotsDenied(
            "purpose", f"Not followed: {nofollow.denial.detail}", nofollow.denial.rule
        )

    def _check(self, request: Request, response: Response) -> Response:
        if HOP in request.meta or not (site := self._site_that_counts(response)):
            return response
        agent, is_media = self._agents.expected(request), MEDIA in request.meta
        directives = (header_directives if is_media else get_directives)(response, agent)
        if request in self._images or (is_media and is_image(response)):
            directives = of_an_image(directives)
        if denial := self._denial(response, directives.preferences):
            remove_body_file(response)
            self._note_opt_out(response.request or request, denial)
            raise self._denials.deny(request, site, denial)
        return response

    def remove_file_if_refused(self, response: object) -> None:
        """Delete the body_file of a page that refuses a purpose, now that its callback has run."""
        if isinstance(response, Response) and response.request and hasattr(response, "body_file"):
            is_refused = self._denial(response, self._directives(response).preferences)
            if is_refused and self._site_that_counts(response):
                remove_body_file(response)

    def _image_requests(self, original: Callable[..., Any], *arguments: Any) -> list[Request]:
        requests, page = list(arg_to_iter(original(*arguments))), current_page()
        if requests and isinstance(page, Response) and page.request:
            denial = self._denial(page, self._directives(page).image_preferences)
            if denial and (site := self._site_that_counts(page)):
                for _ in requests:
                    self._drop("image", site, page, denial)
                return []
        self._images.update(requests)
        return requests


def _denial_of_links(page: Response, directives: Directives) -> Denial | None:
    if not directives.nofollow or is_for_crawlers(page):
        return None
    rule = f"nofollow ({printable(directives.flags['nofollow'])})"
    return Denial("purpose", rule, rule)
