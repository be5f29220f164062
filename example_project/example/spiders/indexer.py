"""scrapy crawl indexer: a search crawl that honours noindex, nofollow and Content-Signal."""

from collections.abc import AsyncIterator, Iterator
from typing import Any

from scrapy import Request, Spider, signals
from scrapy.http import Response

from example.site import Site, links
from scrapy_robots_plus import get_directives

ROBOTS = "User-agent: *\nContent-Signal: /members/ search=no\nAllow: /\n"
PAGES = {
    "/": links("/article", "/draft", "/comments", "/members/list"),
    "/draft": '<meta name="robots" content="noindex">',
    "/comments": '<meta name="robots" content="nofollow">' + links("/spam"),
}


class IndexerSpider(Spider):
    name = "indexer"
    custom_settings = {"ROBOTS_PLUS_PURPOSES": ["search"]}

    async def start(self) -> AsyncIterator[Request]:
        self.crawler.signals.connect(self.indexed, signals.item_scraped)
        yield Request(f"{Site(ROBOTS, PAGES).url}/")

    def parse(self, response: Response) -> Iterator[Any]:
        if refusal := get_directives(response).refusal("search"):
            print(f"refused  {response.url}  {refusal}")
        yield {"url": response.url}  # the plugin drops it where the page refuses
        yield from response.follow_all(css="a")

    def indexed(self, item: dict[str, str]) -> None:
        print(f"indexed  {item['url']}")

    def closed(self, reason: str) -> None:
        for name, value in sorted(self.crawler.stats.get_stats().items()):
            if name.startswith("robots_plus/"):
                print(f"{name}: {value}")
