"""The downloader middleware."""

import logging
from functools import cached_property

from scrapy import Request, signals
from scrapy.crawler import Crawler
from scrapy.downloadermiddlewares.robotstxt import RobotsTxtMiddleware
from scrapy.http import Response
from scrapy.utils.misc import load_object

from . import wiring
from .common.messages import config_of
from .compat import seams
from .flow.flow import Flow
from .queue.polite_queue import PoliteQueue

logger = logging.getLogger(__name__)


class RobotsPlusMiddleware:
    """Sends no request that robots.txt forbids, and none sooner than the site asked."""

    def __init__(self, crawler: Crawler) -> None:
        self._crawler, self._config = crawler, config_of(crawler)
        queue = load_object(crawler.settings["SCHEDULER_PRIORITY_QUEUE"])
        wiring.prepare(self, crawler, has_our_queue=PoliteQueue in getattr(queue, "__mro__", ()))
        crawler.signals.connect(self._opened, signals.spider_opened)

    @classmethod
    def from_crawler(cls, crawler: Crawler) -> "RobotsPlusMiddleware":
        return cls(crawler)

    async def process_request(self, request: Request) -> Request | Response | None:
        return await self._flow.before_middlewares(request)

    @cached_property
    def _flow(self) -> Flow:
        return wiring.flow_of(self._crawler)

    def _opened(self) -> None:
        config = self._config
        try:
            self._flow.spider_opened(type(self))  # This puts the hooks in, before any request.
        except seams.HookError as error:
            seams.stop(self._crawler, error)
            return
        if config.waives_robots_txt:
            logger.info(
                "ROBOTSTXT_OBEY is off, so no robots.txt is read. Pauses, back-off and "
                "ROBOTS_PLUS_SITES still hold."
            )
        if config.ignore_hosts:
            hosts = ", ".join(sorted(config.ignore_hosts))
            logger.info("Neither checking nor pacing ROBOTS_PLUS_IGNORE_HOSTS: %s", hosts)
        if self._crawler.get_downloader_middleware(RobotsTxtMiddleware):
            logger.warning(
                "Scrapy's own RobotsTxtMiddleware is on too, so robots.txt is fetched and applied "
                "twice. Turn it off by adding this line to DOWNLOADER_MIDDLEWARES: "
                '"scrapy.downloadermiddlewares.robotstxt.RobotsTxtMiddleware": None'
            )
