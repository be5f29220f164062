"""Spiders that follow plan.json, and note what they get in notes.jsonl."""

import gc
import json
import os
import resource
import time
from pathlib import Path

from scrapy import Request, Spider, signals
from scrapy.linkextractors import LinkExtractor
from scrapy.spiders import CrawlSpider, Rule, SitemapSpider

from .settings import plan

_notes = Path("notes.jsonl").open("a", buffering=1)  # noqa: SIM115


def note(kind, **details):
    _notes.write(json.dumps({"kind": kind, **details}, default=str) + "\n")


class Collecting:
    """The garbage collector's runs, by generation, and the CPU time that they take."""

    def __init__(self):
        self.counts, self.seconds = [0, 0, 0], 0

    def __call__(self, phase, about):
        self.counts[about["generation"]] += phase == "start"
        self.seconds += time.process_time() * (1 if phase == "stop" else -1)


class Noting:
    def __init__(self):
        vars(self).update(plan["spider"])
        super().__init__()

    def _set_crawler(self, crawler):
        super()._set_crawler(crawler)
        crawler.signals.connect(self.opened, signals.spider_opened)

    def opened(self):
        self.began = time.monotonic(), time.process_time()
        self.collecting = Collecting()
        gc.callbacks.append(self.collecting)

    def seen(self, response):
        note("page", url=response.url, dont_filter=response.request.dont_filter)

    def failed(self, failure):
        error = failure.value
        reason = getattr(error, "reason", type(error).__name__)
        line = getattr(error, "line", None)
        names = [one.__name__ for one in failure.type.__mro__] + list(vars(error))
        note("classes", url=failure.request.url, names=names)
        note("error", url=failure.request.url, reason=str(reason), message=str(error), line=line)

    def closed(self, reason):
        note(
            "end",
            reason=reason,
            stats=self.crawler.stats.get_stats(),
            seconds=time.monotonic() - self.began[0],
            cpu=time.process_time() - self.began[1],
            collections=self.collecting.counts,
            gc=round(self.collecting.seconds, 3),
            peak_kib=resource.getrusage(resource.RUSAGE_SELF).ru_maxrss,
        )


class Plain(Noting, Spider):
    name = "plain"
    follow = False

    async def start(self):
        self.crawler.signals.connect(self.scraped, signals.item_scraped)
        for arguments in self.requests:
            yield self.request(**arguments)
        note("started")

    def request(self, url, unserialisable=False, **arguments):
        callback = (lambda response: self.parse(response)) if unserialisable else None
        return Request(url, callback, errback=self.failed, **arguments)

    def parse(self, response):
        if response.url.endswith("/crash"):
            os._exit(1)
        self.seen(response)
        yield {"url": response.url, "file_urls": response.meta.get("file_urls", [])}
        if self.follow and b"<a " in response.body:
            yield from response.follow_all(css="a", errback=self.failed)

    def scraped(self, item):
        note("item", url=item["url"], files=len(item.get("files", ())))


class ToFiles(Plain):
    """Downloads a second file while it handles the first."""

    name = "files"

    async def parse(self, response):
        second = await Request(response.urljoin("/second"), meta={"body_file": "second"})
        note("page", url=response.url, size=Path(second.body_file).stat().st_size)


class Async(Plain):
    name = "async"

    async def parse(self, response):
        for output in super().parse(response):
            yield output


class Asking(Plain):
    """Notes what the calls for callbacks say."""

    name = "asking"

    def parse(self, response):
        from scrapy_robots_plus import get_directives, get_robots_txt

        directives, robots = get_directives(response), get_robots_txt(response)
        note(
            "answer",
            url=response.url,
            refusals=[directives.refusal(purpose) for purpose in ("search", "ai-train")],
            nofollow=directives.nofollow,
            sitemaps=robots and list(robots.sitemaps),
            same=get_directives(response) is directives,
        )


class Links(Noting, CrawlSpider):
    name = "links"
    rules = [Rule(LinkExtractor(), callback="seen", errback="failed", follow=True)]


class Sitemaps(Noting, SitemapSpider):
    name = "sitemaps"

    def parse(self, response):
        self.seen(response)
