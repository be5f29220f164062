"""The downloader middleware."""

import logging
from functools import cached_property

from scrapy import Request, signals
from scrapy.crawler import Crawler
from scrapy.downloadermiddlewares.robotstxt import RobotsTxtMiddleware
from scrapy.http import Response

from ..features.purposes.middleware import PurposeMiddleware
from .common.messages import config_of, signer_of
from .common.threads import CrawlStores
from .compat import hooks
from .components import Components
from .reports import start_reports

logger = logging.getLogger(__name__)


class RobotsPlusMiddleware:
    """Sends no request that robots.txt forbids, and none sooner than the site asked."""

    def __init__(self, crawler: Crawler) -> None:
        config = config_of(crawler)
        signer_of(crawler)  # A bad key must stop the crawl before it starts.
        if crawler.settings["JOBDIR"]:
            from ..features.jobs.job_lock import open_job

            open_job(crawler)
        start_reports(crawler, config)
        self._crawler, self._config = crawler, config
        CrawlStores.of(crawler)
        if config.purposes:  # Other crawls are spared a call for each response.
            from ..features.purposes.enforcement import Enforcement

            self.process_response = Enforcement.of(crawler).check_early_download
            crawler.signals.connect(Enforcement.of(crawler).spider_opened, signals.spider_opened)
        crawler.signals.connect(self._opened, signals.spider_opened)

    @classmethod
    def from_crawler(cls, crawler: Crawler) -> "RobotsPlusMiddleware":
        return cls(crawler)

    async def process_request(self, request: Request) -> Request | Response | None:
        return await self._parts.active.before_middlewares(request)

    @cached_property
    def _parts(self) -> Components:
        return Components.of(self._crawler)

    def _opened(self) -> None:
        config = self._config
        try:
            self._parts.spider_opened(type(self))  # This puts the hooks in, before any request.
        except hooks.HookError as error:
            hooks.stop(self._crawler, error)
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
        if config.purposes and not self._crawler.get_spider_middleware(PurposeMiddleware):
            logger.warning(
                "ROBOTS_PLUS_PURPOSES is set, but nothing enforces what pages say. Use the add-on, "
                "or add this line to SPIDER_MIDDLEWARES: "
                '"scrapy_robots_plus.PurposeMiddleware": 100'
            )
