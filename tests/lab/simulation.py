"""Whole Scrapy crawls in this process, on a supplied clock, so that hours pass in a moment.

Everything is real but the time, the download handler and the store's threads.
"""

import logging
import math
import os
import sys
import time
import warnings
from concurrent.futures import Future
from contextlib import ExitStack, suppress
from itertools import count
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest.mock import patch
from urllib.parse import urlsplit

import scrapy.core.downloader
import twisted.internet
from scrapy import Request, Spider, signals
from scrapy.crawler import Crawler
from scrapy.downloadermiddlewares import cookies
from scrapy.exceptions import IgnoreRequest
from scrapy.extensions import httpcache
from scrapy.http import HtmlResponse
from scrapy.utils.defer import deferred_from_coro
from tldextract import TLDExtract
from twisted.internet import error
from twisted.internet.base import DelayedCall
from twisted.internet.defer import CancelledError, succeed
from twisted.internet.selectreactor import SelectReactor
from twisted.internet.task import deferLater

from scrapy_robots_plus.core.stores import calls
from scrapy_robots_plus.crawl.compat import hooks
from scrapy_robots_plus.crawl.fetch import resolver
from scrapy_robots_plus.urls import without_credentials

from .crawl import ADDON, STOCK, private_home, with_setup
from .web import RESET, Arrival, Site, page

EPOCH = 1_800_000_000
SETTINGS = {
    "USER_AGENT": "TestBot/2.0",
    "TWISTED_REACTOR": None,
    "TELNETCONSOLE_ENABLED": False,
    "REMOTE_CONTROL_ENABLED": False,
    "MEMUSAGE_ENABLED": False,
    "LOG_VERSIONS": [],  # Finding them takes a tenth of a short crawl's time.
    "EVENT_LOOP_LAG_THRESHOLD": 0,
    "DOWNLOAD_HANDLERS_BASE": {"http": f"{__name__}.Handler"},
}


class Handler:
    lazy = True

    @classmethod
    def from_crawler(cls, crawler):
        handler = cls()
        handler.simulation = crawler.spider.simulation
        return handler

    async def download_request(self, request):
        url, simulation = urlsplit(without_credentials(request.url)), self.simulation
        if url.netloc not in simulation.sites or not simulation.dns_works:
            simulation.failed_lookups += 1
            await simulation.sleep(0.01)
            raise error.DNSLookupError(url.hostname)
        sent = request.headers.items()
        headers = {name.decode().lower(): b",".join(values).decode() for name, values in sent}
        headers["via"] = request.meta.get("proxy")
        simulation.now += 1e-8  # As on a real clock, no two requests start at the same time.
        arrival = Arrival(simulation.now, url.path, headers)
        answer = simulation.sites[url.netloc].answer(arrival)
        seconds, timeout = 0 if answer is RESET else answer.after, request.meta["download_timeout"]
        await simulation.sleep(min(seconds or simulation.latency, timeout))
        if answer is RESET or seconds > timeout:
            raise error.ConnectionLost if answer is RESET else error.TimeoutError
        arrival.answered_at = simulation.now
        request.meta["download_latency"] = arrival.answered_at - arrival.at
        headers = {name: str(value) for name, value in answer.headers.items()}
        address = simulation.addresses.get(url.hostname)
        answered = request.url.partition("#")[0]  # Scrapy's handlers leave the fragment out.
        return HtmlResponse(
            answered, answer.status, headers, answer.body, encoding="utf-8", ip_address=address
        )

    async def close(self):
        pass


class Inline:
    """In place of a thread."""

    def __init__(self, *arguments):
        self.shutdown = lambda wait: None

    def submit(self, function, *arguments):
        future = Future()
        future.set_result(function(*arguments))
        return future


class Simulated(Spider):
    """Notes its outcomes, and is the handle on its crawl."""

    name = "plain"
    follow = False
    reason = closed_at = None

    def __init__(self, **attributes):
        super().__init__(**attributes)
        self.pages, self.errors, self.items = [], [], []

    async def start(self):
        self.crawler.signals.connect(self.scraped, signals.item_scraped)
        for one in self.requests:
            yield self.request(one)

    def request(self, one):
        return Request(errback=self.failed, **({"url": one} if isinstance(one, str) else one))

    def parse(self, response):
        self.pages.append(response.url)
        if (files := response.meta.get("file_urls")) or "dont_obey_robotstxt" in response.meta:
            yield {"file_urls": files}
        if getattr(self, "yields_urls", False):
            yield {"url": response.url}
        if self.follow:
            yield from response.follow_all(css="a", errback=self.failed)

    def scraped(self, item):
        self.items.append(item)

    def failed(self, failure):
        self.errors.append(failure)

    def closed(self, reason):
        self.reason, self.closed_at = reason, self.simulation.now

    @property
    def reasons(self):
        return sorted(str(getattr(e.value, "reason", e.type.__name__)) for e in self.errors)

    @property
    def stats(self):
        return self.crawler.stats.get_stats()

    def finish(self, seconds=86400):
        self.simulation.run(seconds, until=lambda: self.reason)
        assert self.reason, "it is still running"
        self.simulation.run(0.1)
        return self

    def interrupt(self):
        self.simulation.run(0.01)
        deferred_from_coro(self.crawler.stop_async())
        return self.finish()


class Awaiting(Simulated):
    """Has an item for a page once it has each URL in the page's meta key `awaits`."""

    async def parse(self, response):
        download = self.crawler.engine.download_async
        with suppress(IgnoreRequest):
            answers = [await download(Request(url)) for url in response.meta.get("awaits", ())]
            yield {"url": response.url, "answers": len(answers)}


class InOrder(DelayedCall):
    """On a real clock the earlier of two equal timers is due first. Here their times are equal."""

    numbers = count()

    def __init__(self, *arguments, **options):
        super().__init__(*arguments, **options)
        self.number = next(self.numbers)

    def __lt__(self, other):
        return (self.time, self.number) < (other.time, other.number)


def ends_start(record):
    """On Twisted's own reactors, Scrapy logs the cancelling of a start() that waits."""
    return "reading start items" in record.getMessage() and record.exc_info[0] is CancelledError


class Simulation(logging.Handler):
    def __init__(self, folder, setup=ADDON):
        super().__init__(logging.INFO)
        self.folder, self.setup = folder, setup
        self.now, self.epoch, self.latency = 1000.0, EPOCH, 0.01
        self.sites, self.records, self._crawls = {}, [], []
        self.dns_works, self.failed_lookups, self.addresses = True, 0, {}
        self.reactor = SelectReactor()
        self.reactor.seconds = lambda: self.now

    def __enter__(self):
        self._patches = ExitStack()
        self.home = Path(self._patches.enter_context(TemporaryDirectory()))
        for one in (
            patch.dict(os.environ, private_home(self.home)),
            patch.object(twisted.internet, "reactor", self.reactor, create=True),
            patch("twisted.internet.base.DelayedCall", InOrder),
            patch.object(time, "monotonic", self.reactor.seconds),
            patch.object(time, "time", lambda: self.epoch + self.now),
            patch.object(httpcache, "time", lambda: self.epoch + self.now),
            patch.object(hooks, "slot_clock", self.reactor.seconds),
            patch.object(calls, "ThreadPoolExecutor", Inline),
            patch.object(resolver, "resolves", lambda name: self.dns_works),
            patch.object(hooks, "address_of", lambda name: succeed(self.addresses.get(name, name))),
            # Scrapy would find this out anew for each timer, which is slow.
            patch("scrapy.utils.asyncio.is_asyncio_available", lambda: False),
            patch("scrapy.utils.defer.is_asyncio_available", lambda: False),
            # Scrapy would try to download the list of public suffixes.
            patch.object(cookies, "_split_domain", TLDExtract(None, suffix_list_urls=())),
            patch.object(logging.root, "handlers", [self]),
            patch.multiple(scrapy.core.downloader, **self._downloader_clocks()),
            warnings.catch_warnings(),
        ):
            self._patches.enter_context(one)
        warnings.filterwarnings("ignore", "Using a Twisted reactor other than")
        sys.modules["twisted.internet.reactor"] = self.reactor
        self._patches.callback(sys.modules.pop, "twisted.internet.reactor")
        self._patches.callback(logging.root.setLevel, logging.root.level)
        logging.root.setLevel(logging.INFO)
        return self

    def _downloader_clocks(self):
        """Scrapy 2.14's slots go by the wall clock."""
        if not hasattr(scrapy.core.downloader, "monotonic"):
            return {"time": self.reactor.seconds}
        wall = {"time": lambda: self.epoch + self.now} if scrapy.version_info >= (2, 20) else {}
        return {"monotonic": self.reactor.seconds, **wall}

    def __exit__(self, kind, *exception):
        with self._patches:
            for crawl in self._crawls:
                if not (kind or crawl.reason):
                    crawl.interrupt()
            self.reactor.waker.connectionLost(None)
        ours = [one for one in self.records if "pipelines" not in one.name]  # those log lost files
        tracebacks = [self.format(one) for one in ours if one.exc_info and not ends_start(one)]
        assert not tracebacks or self.setup is STOCK, tracebacks[0]

    def emit(self, record):
        self.records.append(record)

    @property
    def log(self):
        return "\n".join(f"{one.levelname}: {one.getMessage()}" for one in self.records)

    def site(self, robots="", pages=None, host=None):
        number = len(self.sites)
        answers = {"/robots.txt": robots, "*": page(), **(pages or {})}
        site = Site(host or f"site{number}.test", 18080 + (number if host else 0), answers)
        self.sites[site.origin.removeprefix("http://")] = site
        return site

    def start(self, requests=(), setup=None, spider=None, spidercls=Simulated, **settings):
        settings = with_setup(settings, self.setup if setup is None else setup)
        crawler = Crawler(spidercls, {**SETTINGS, **settings})
        failures = []
        started = crawler.crawl(simulation=self, requests=requests, **(spider or {}))
        started.addErrback(failures.append)
        self.run(1, until=lambda: failures or crawler.engine.running)
        if failures:
            failures[0].raiseException()
        self._crawls.append(crawler.spider)
        return crawler.spider

    def crawl(self, *args, **kwargs):
        return self.start(*args, **kwargs).finish()

    def sleep(self, seconds):
        return deferLater(self.reactor, seconds, lambda: None)

    def run(self, seconds, until=lambda: False):
        end = self.now + seconds
        while self.now < end and not until():
            self.reactor.runUntilCurrent()
            step = 0 if self.reactor.threadCallQueue else self.reactor.timeout()
            self.now += max(min(math.inf if step is None else step, end - self.now), 1e-6)
