"""A part of Scrapy that only buys speed may be missing: the crawl warns, and keeps its promise."""

import sys
from itertools import pairwise

import pytest
from scrapy.core import engine
from scrapy.core.downloader import Downloader, Slot
from scrapy.core.downloader.middleware import DownloaderMiddlewareManager
from scrapy.core.scraper import Scraper

from ..crawls.common import since_2_20, with_files
from ..lab import page
from ..lab.answers import paced, pause


def hide(monkeypatch, cls, name):
    """Scrapy still finds the attribute, but the plugin does not, as if it had been renamed."""

    def get(owner, asked):
        if asked == name and sys._getframe(1).f_globals["__name__"].startswith("scrapy_robots"):
            raise AttributeError(asked)
        return object.__getattribute__(owner, asked)

    monkeypatch.setattr(cls, "__getattribute__", get, raising=False)


@pytest.mark.parametrize(
    ("cls", "name"),
    [
        (engine._Slot, "nextcall"),
        (engine.ExecutionEngine, "_start"),
        (Downloader, "needs_backout"),
        (Downloader, "total_concurrency"),
        (Downloader, "_get_slot"),
        (Slot, "lastseen"),
        (Scraper, "enqueue_scrape"),
        pytest.param(DownloaderMiddlewareManager, "_max_active_size", marks=since_2_20),
        pytest.param(DownloaderMiddlewareManager, "_unscheduled_requests", marks=since_2_20),
    ],
)
def test_the_crawl_goes_on_without_it(either_sim, monkeypatch, cls, name):
    hide(monkeypatch, cls, name)
    site = either_sim.site(paced(2), {"/page1": [pause(30), page()]})
    with_a_file = {"url": site.url(), "meta": {"file_urls": [site.url("/file")]}}
    requests = [with_a_file, site.url("/private"), *site.urls(3)]
    crawl = either_sim.crawl(requests, **with_files(either_sim))
    assert (len(crawl.pages), crawl.reasons) == (4, ["disallowed"])
    assert "/file" in site.paths
    assert all(later.at - earlier.at >= 2 for earlier, later in pairwise(site.visits))
    is_only_for_the_queue = name == "_start" and "SCHEDULER_PRIORITY_QUEUE" not in either_sim.log
    assert (f"{name}. robots.txt is obeyed all the same" in either_sim.log) != is_only_for_the_queue
