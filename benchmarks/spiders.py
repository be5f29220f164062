"""Spiders that note nothing per page, so that a crawl's CPU time is Scrapy's and the plugin's."""

import time

from scrapy import Request, Spider, signals
from scrapy.exceptions import IgnoreRequest
from scrapy.link import Link
from scrapy.spiders import CrawlSpider, Rule

from scrapy_robots_plus.core.stores.sqlite import SqliteStore
from tests.lab.components import Component
from tests.lab.spiders import Noting, note


class Counting(Noting, Spider):
    """Requests `template` with each number below `count`. If lazy, it keeps the queue short."""

    name = "counting"
    selects = is_lazy = yields = False

    async def start(self):
        for number in range(self.count):
            request = Request(self.template.format(number), dont_filter=True)
            if not (self.is_lazy or self.yields):  # Nothing is downloaded until all are queued.
                self.crawler.engine.crawl(request)
                continue
            if self.is_lazy and number % 200 == 199:
                await self.crawler.signals.wait_for(signals.scheduler_empty)
            yield request

    def parse(self, response):
        if self.selects:
            yield {"title": response.css("title::text").get()}


class Filling(Noting, Spider):
    """Requests `template` with each number below `count`, and with half of that number."""

    name = "filling"

    async def start(self):
        for number in range(self.count):
            yield Request(self.template.format(number, number // 2))
        note("filled", cpu=time.process_time() - self.began[1])

    def parse(self, response):
        pass


class Trapped(Noting, CrawlSpider):
    """Queues `count` links of one site as its rule would. With `has_errback`, that has one."""

    name = "trapped"

    @property
    def rules(self):
        return [Rule(errback=self.denied if self.has_errback else None)]

    async def start(self):
        for number in range(self.count):
            self.crawler.engine.crawl(self._build_request(0, Link(self.template.format(number))))
        note("filled", cpu=time.process_time() - self.began[1])
        yield None

    def denied(self, failure):
        pass


class FirstRequest(Component):
    def connect(self, manager):
        manager.connect(self.reached, signals.request_reached_downloader)

    def reached(self, request):
        if not request.url.endswith("/robots.txt"):
            note("first", cpu=time.process_time())


class DropEverything(Component):
    def process_request(self, request):
        raise IgnoreRequest


class WithoutStore(Component):
    """Takes the default store out, to measure what it costs."""

    def connect(self, manager):
        SqliteStore.load = SqliteStore.save = lambda *arguments: None
