"""scrapy crawl demo [-a url=https://your.site/]"""

from collections.abc import AsyncIterator, Iterator
from typing import Any

from scrapy import Request, Spider
from scrapy.http import HtmlResponse, Response
from scrapy.linkextractors import LinkExtractor
from scrapy.utils.httpobj import urlparse_cached
from twisted.python.failure import Failure

from example.site import Site, links
from scrapy_robots_plus import RobotsDenied

# It starts with a BOM, and the two groups for * must be merged.
ROBOTS = """\ufeffUser-agent: *
Disallow: /admin/
Crawl-delay: 0.5

User-agent: OtherBot
Disallow: /

User-agent: *
Disallow: /*?sort=
Allow: /admin/help
"""
HOME = links("/books", "/books?sort=price", "/about", "/admin/users", "/admin/help", "/contact")


class DemoSpider(Spider):
    name = "demo"
    custom_settings = {"CLOSESPIDER_PAGECOUNT": 20}  # enough of a real site
    url: str | None = None
    site: Site | None = None

    async def start(self) -> AsyncIterator[Request]:
        if not self.url:
            self.site = Site(ROBOTS, {"/": HOME})
            self.url = f"{self.site.url}/"
        yield Request(self.url if "://" in self.url else f"http://{self.url}", errback=self.failed)

    def parse(self, response: Response) -> Iterator[Any]:
        print(f"fetched  {response.url}")
        if isinstance(response, HtmlResponse):
            same_site = LinkExtractor(allow_domains=urlparse_cached(response).netloc)
            yield from response.follow_all(same_site.extract_links(response), errback=self.failed)

    def failed(self, failure: Failure) -> None:
        if isinstance(failure.value, RobotsDenied):
            print(f"dropped  {failure.request.url}  {failure.value}")
        else:
            print(f"failed   {failure.request.url}  {failure.value!r}")

    def closed(self, reason: str) -> None:
        if self.site:
            print(self.site.report())
