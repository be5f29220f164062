"""scrapy crawl trap: a calendar whose every day links to the next, and a budget that ends it."""

from collections.abc import AsyncIterator, Iterator

from scrapy import Request, Spider
from scrapy.http import TextResponse

from example.site import Site, links
from scrapy_robots_plus import get_sites


class TrapSpider(Spider):
    name = "trap"
    custom_settings = {"ROBOTS_PLUS_SITES": {"*": {"max_pages": 25}}}

    async def start(self) -> AsyncIterator[Request]:
        calendar = {f"/day/{day}": links(f"/day/{day + 1}") for day in range(100_000)}
        self.site = Site("", calendar)
        yield Request(f"{self.site.url}/day/0")

    def parse(self, response: TextResponse) -> Iterator[Request]:
        yield from response.follow_all(css="a")

    def closed(self, reason: str) -> None:
        for row in get_sites(self.crawler):
            print(f"{row.site} is {row.state}: {row.fetched} fetched, {row.denied} denied")
