"""scrapy crawl browser: a real Chromium loads a page, but nothing that robots.txt forbids."""

import shutil
from collections.abc import AsyncIterator

from scrapy import Request, Spider
from scrapy.http import Response
from twisted.python.failure import Failure

from example.site import Site
from scrapy_robots_plus import get_blocked

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")
PAGES = {
    "/": '<img src="/logo.png"><img src="/private/counter.gif">',
    "/members": '<script>location = "/private/members"</script>',
}


class BrowserSpider(Spider):
    name = "browser"
    # Only scrapy-playwright is set up here. The plugin needs no setting for it.
    custom_settings = {
        "DOWNLOAD_HANDLERS": {"http": "scrapy_playwright.handler.ScrapyPlaywrightDownloadHandler"},
        "PLAYWRIGHT_LAUNCH_OPTIONS": {"executable_path": CHROMIUM},
    }

    async def start(self) -> AsyncIterator[Request]:
        self.site = Site("User-agent: *\nDisallow: /private/\n", PAGES)
        if not CHROMIUM:
            print("This example needs chromium on PATH.")
            return
        for path in PAGES:
            yield Request(self.site.url + path, errback=self.failed, meta={"playwright": True})

    def parse(self, response: Response) -> None:
        print(f"rendered {response.url}")
        for blocked in get_blocked(response):
            print(f"blocked  {blocked.url}  {blocked.rule}")

    def failed(self, failure: Failure) -> None:
        print(f"dropped  {failure.request.url}  {failure.value}")

    def closed(self, reason: str) -> None:
        print(f"The site saw {', '.join(sorted(self.site.paths))}")
