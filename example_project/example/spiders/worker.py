"""One worker of the fleet that example/fleet.py starts."""

import os
from collections.abc import AsyncIterator

from scrapy import Request, Spider
from scrapy.http import Response


class WorkerSpider(Spider):
    name = "worker"
    # Only scrapy-redis is set up here. The plugin finds its server by itself.
    custom_settings = {
        "SCHEDULER": "scrapy_redis.scheduler.Scheduler",
        "DUPEFILTER_CLASS": "scrapy_redis.dupefilter.RFPDupeFilter",
        "SCHEDULER_PERSIST": True,
        "ROBOTS_PLUS_STORE": None,
        "CONCURRENT_REQUESTS": 2,  # or the first worker would take this whole small job
        "LOG_LEVEL": "ERROR",
    }
    url: str

    async def start(self) -> AsyncIterator[Request]:
        for number in range(10):
            yield Request(f"{self.url}/{number}")

    def parse(self, response: Response) -> None:
        print(f"worker {os.getpid()} fetched {response.url}", flush=True)
