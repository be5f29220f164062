"""scrapy crawl limited: every page arrives from a site that refuses all but ten a second.

Add -s ROBOTS_PLUS_BACKOFF=False to see what is lost otherwise.
"""

from collections.abc import AsyncIterator

from scrapy import Request, Spider
from scrapy.http import Response

from example.site import Site

PAGES = 60


class LimitedSpider(Spider):
    name = "limited"
    fetched = 0

    async def start(self) -> AsyncIterator[Request]:
        self.site = Site("", {}, per_second=10)
        for number in range(PAGES):
            yield Request(f"{self.site.url}/{number}")

    def parse(self, response: Response) -> None:
        self.fetched += 1
        print(f"fetched  {response.url}")

    def closed(self, reason: str) -> None:
        print(f"{self.fetched} of {PAGES} pages arrived, after {self.site.refusals} refusals.")
