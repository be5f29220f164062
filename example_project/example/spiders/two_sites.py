"""scrapy crawl two_sites: a fast site finishes while a slow one has hardly begun."""

import time
from collections import Counter
from collections.abc import AsyncIterator

from scrapy import Request, Spider
from scrapy.http import Response

from example.site import Site

PAGES = {"slow": 20, "fast": 100}


class TwoSitesSpider(Spider):
    name = "two_sites"

    async def start(self) -> AsyncIterator[Request]:
        self.started_at, self.fetched = time.monotonic(), Counter[str]()
        # Two names for this machine, since turns go by host name.
        sites = {
            "slow": Site("User-agent: *\nCrawl-delay: 0.3\n", {}),
            "fast": Site("", {}, host="localhost"),
        }
        for name, site in sites.items():
            for number in range(PAGES[name]):
                yield Request(f"{site.url}/{number}", cb_kwargs={"name": name})

    def parse(self, response: Response, name: str) -> None:
        self.fetched[name] += 1
        if self.fetched[name] == PAGES[name]:
            seconds = time.monotonic() - self.started_at
            print(f"{name} site done after {seconds:.1f} s; pages so far: {dict(self.fetched)}")
