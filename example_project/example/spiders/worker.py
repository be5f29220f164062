"""One worker of the fleet that example/fleet.py starts."""

from collections.abc import AsyncIterator

from scrapy import Request, Spider
from scrapy.http import Response

from example.fleet import FAST_PAGES, SLOW_PAGES


class WorkerSpider(Spider):
    name = "worker"
    # Only scrapy-redis is set up here. The plugin finds its server by itself.
    custom_settings = {
        "SCHEDULER": "scrapy_redis.scheduler.Scheduler",
        "DUPEFILTER_CLASS": "scrapy_redis.dupefilter.RFPDupeFilter",
        "SCHEDULER_PERSIST": True,
        "ROBOTS_PLUS_STORE": None,
        "LOG_LEVEL": "ERROR",
    }
    slow: str
    fast: str

    async def start(self) -> AsyncIterator[Request]:
        for number in range(SLOW_PAGES):
            yield Request(f"{self.slow}/slow/{number}", priority=1)
        for number in range(FAST_PAGES):
            yield Request(f"{self.fast}/fast/{number}")

    def parse(self, response: Response) -> None:
        pass
