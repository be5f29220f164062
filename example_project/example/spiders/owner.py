"""scrapy crawl owner: an owner permits one path, then asks for a slower pace, then to stop."""

from collections.abc import AsyncIterator
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from scrapy import Request, Spider
from scrapy.crawler import Crawler
from scrapy.http import Response

from example.site import Site

PERMISSION = 'allow = ["/api/"]\ndelay = 0.2\nnote = "Agreed by e-mail"'
# What you would type into the file, after this many pages.
EDITS = {3: PERMISSION + "\nmin_delay = 1", 12: 'disallow = ["/"]\nnote = "Asked us to stop"'}


class OwnerSpider(Spider):
    name = "owner"

    @classmethod
    def from_crawler(cls, crawler: Crawler, *args: Any, **kwargs: Any) -> "OwnerSpider":
        spider = super().from_crawler(crawler, *args, **kwargs)
        spider.folder, spider.pages = TemporaryDirectory(), 0
        spider.file = Path(spider.folder.name, "sites.toml")
        spider.save(PERMISSION)
        crawler.settings.set("ROBOTS_PLUS_SITES", str(spider.file), "spider")
        return spider

    def save(self, terms: str) -> None:
        print(f"sites.toml now says: {'; '.join(terms.splitlines())}")
        self.file.write_text(f'["127.0.0.1"]\n{terms}\n')

    async def start(self) -> AsyncIterator[Request]:
        self.site = Site("User-agent: *\nDisallow: /api/\nCrawl-delay: 10\n", {})
        for number in range(50):
            yield Request(f"{self.site.url}/api/{number}")

    def parse(self, response: Response) -> None:
        self.pages += 1
        if self.pages in EDITS:
            self.save(EDITS[self.pages])

    def closed(self, reason: str) -> None:
        self.folder.cleanup()
        excluded = self.crawler.stats.get_value("robots_plus/denied/excluded")
        print(f"{excluded} requests were excluded. {self.site.report()}")
