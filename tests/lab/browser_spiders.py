from scrapy_playwright.page import PageMethod

from scrapy_robots_plus import get_blocked, get_robots_txt
from scrapy_robots_plus.features.browser import guard

from . import spiders
from .spiders import note


def is_a_font(request):
    return request.url.endswith(".woff")


async def note_page(page, request):
    note("callback", url=request.url)


async def go_to_private(page, request):
    await page.goto(f"{request.url}private")


async def read_the_heading(page):
    assert await page.query_selector("h1")


async def close_the_browser(page):
    if not close_the_browser.__dict__.setdefault("done", False):
        close_the_browser.done = True
        await page.context.browser.close()


class Rendering(spiders.Plain):
    name = "plain"
    has_devtools = True

    def request(self, url, **arguments):
        if not self.has_devtools:  # as with Firefox and WebKit
            guard.has_devtools = lambda context: False
        methods = arguments.get("meta", {}).pop("methods", ())
        steps = [PageMethod(globals().get(name, name), *rest) for name, *rest in methods]
        request = super().request(url, **arguments)
        request.meta["playwright_page_methods"] = steps
        return request

    async def parse(self, response):
        self.seen(response)
        if page := response.meta.get("playwright_page"):
            for url in response.meta["go_on_to"]:
                try:
                    await page.goto(url)
                except Exception as error:
                    note("refused", url=url, message=str(error))
                    await page.wait_for_url("chrome-error://**")
            await page.close()
        yield {"url": response.url}
        robots = get_robots_txt(response)
        note("blocked", urls=get_blocked(response), sitemaps=robots and list(robots.sitemaps))
