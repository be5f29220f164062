"""Two spiders with contracts, which count their pages in a job's state."""

from scrapy import Spider

from .settings import plan
from .spiders import note


class First(Spider):
    name = "first"

    def parse(self, response):
        self.state["pages"] = self.state.get("pages", 0) + 1
        note("page", url=response.url)

    parse.__doc__ = f"@url {plan['spider']['requests'][0]['url']}"


class Second(First):
    name = "second"
