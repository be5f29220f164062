"""The calls into the package for a plain request. Each resumption of a coroutine is one too."""

import sys
from pathlib import Path

from scrapy import signals

import scrapy_robots_plus
from tests.lab import ADDON
from tests.lab.answers import RULES

from .tools import SPIDERS, heading, new_lab, row

FEW, MANY = 500, 2500
PACKAGE = str(Path(scrapy_robots_plus.__file__).parent)


class CountCalls:
    @classmethod
    def from_crawler(cls, crawler):
        counter = cls()
        counter.stats, counter.calls = crawler.stats, 0
        crawler.signals.connect(counter.closed, signals.spider_idle)
        sys.setprofile(counter.count)
        return counter

    def count(self, frame, event, argument):
        self.calls += event == "call" and frame.f_code.co_filename.startswith(PACKAGE)

    def closed(self):
        self.stats.set_value("calls", self.calls)


def calls_for(pages):
    with new_lab() as lab:
        spider = {"template": lab.site(RULES).url("/{}"), "count": pages}
        spider |= {"selects": False, "is_lazy": False}
        settings = {**SPIDERS, "EXTENSIONS": {f"{__name__}.CountCalls": 1}}
        return lab.crawl([], ADDON, ["crawl", "counting"], spider, **settings).stats["calls"]


def run():
    heading("Calls for each request")
    row(f"{(calls_for(MANY) - calls_for(FEW)) / (MANY - FEW):.0f}")
