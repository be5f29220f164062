"""Spiders that note nothing per page, so that a crawl's CPU time is Scrapy's and the plugin's."""

from scrapy import Request, Spider, signals

from scrapy_robots_plus.stores.sqlite import SqliteStore
from tests.lab.components import Component
from tests.lab.spiders import Noting


class Counting(Noting, Spider):
    """Requests `template` with each number below `count`, keeping the scheduler short."""

    name = "counting"
    selects = False

    async def start(self):
        for number in range(self.count):
            if number % 200 == 199:
                await self.crawler.signals.wait_for(signals.scheduler_empty)
            yield Request(self.template.format(number), dont_filter=True)

    def parse(self, response):
        if self.selects:
            yield {"title": response.css("title::text").get()}


class WithoutStore(Component):
    """Takes the default store out, to measure what it costs."""

    def connect(self, manager):
        SqliteStore.load = SqliteStore.save = lambda *arguments: None
