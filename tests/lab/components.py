"""Other people's components, as the plugin may meet them in a crawl."""

import asyncio
import resource
import socket
import sys
import time
from functools import partial
from pathlib import Path
from urllib.parse import urljoin, urlsplit

from scrapy import Request, signals
from scrapy.core.downloader import Downloader
from scrapy.core.downloader.handlers.http11 import HTTP11DownloadHandler
from scrapy.exceptions import IgnoreRequest, StopDownload
from scrapy.http import Response

from .spiders import note


class Component:
    @classmethod
    def from_crawler(cls, crawler):
        component = cls()
        component.crawler = crawler
        component.connect(crawler.signals)
        return component

    def connect(self, manager):
        pass


class Interfering(Component):
    """A downloader middleware that does what meta["interfere"] says."""

    async def process_request(self, request):
        match request.meta.get("interfere"):
            case ["drop"]:
                raise IgnoreRequest
            case ["answer", *flags]:
                note("answered", at=time.monotonic())
                return Response(request.url, flags=flags)
            case ["log in and answer", url]:
                await self.crawler.engine.download_async(Request(url))
                return Response(request.url)
            case ["ask the handler"]:
                return await self.crawler.engine.downloader.handlers._get_handler(
                    "http"
                ).download_request(request)
            case ["end at", url]:
                return Response(url)
            case ["rename", agent]:
                request.headers["User-Agent"] = agent
            case ["download", url]:
                await self.crawler.engine.download_async(Request(url))
        return None


class EarlyPipeline(Component):
    """Downloads the spider's `early_urls` before the spider has opened."""

    async def open_spider(self):
        for url in self.crawler.spider.early_urls:
            try:  # Scrapy 2.14's offsite check cannot run this early
                await self.crawler.engine.download_async(Request(url, meta={"allow_offsite": True}))
            except IgnoreRequest as error:
                note("error", url=url, reason=error.reason)

    def process_item(self, item):
        return item


class ParsedListener(Component):
    def connect(self, manager):
        manager.connect(self.parsed, signals.robots_parsed)

    def parsed(self, robotparser, request, response):
        delay, sitemaps = robotparser.crawl_delay(b"TestBot"), robotparser.sitemaps()
        note("parsed", url=request.url, delay=delay, sitemaps=sitemaps, text=response.text)


class SlotDelayHandler(Component):
    """The usual do-it-yourself answer to Crawl-delay, for the benchmarks to compare with."""

    def connect(self, manager):
        manager.connect(self.parsed, signals.robots_parsed)

    def parsed(self, robotparser, request):
        slot = self.crawler.engine.downloader._get_slot(request)[1]
        slot.delay = robotparser.crawl_delay("TestBot") or 0
        slot.jitter = 0


class IdleProbe(Component):
    """Notes each time that the scheduler had nothing to give, with the queue's open files."""

    def connect(self, manager):
        manager.connect(self.empty, signals.scheduler_empty)

    def empty(self):
        descriptors = Path("/proc/self/fd").glob("*")
        files = sum("requests.queue" in str(one.resolve()) for one in descriptors)
        note("empty", files=files)


class MemoryProbe(Component):
    """A pipeline that notes the size of the responses that are alive once the crawl is idle."""

    def connect(self, manager):
        manager.connect(self.idle, signals.spider_idle)

    def process_item(self, item):
        return item

    def idle(self):
        note("idle", size=self.crawler.engine.response_active_size)


class SmallDisk(Component):
    """No file of this process can grow past 300 kB."""

    def connect(self, manager):
        resource.setrlimit(resource.RLIMIT_FSIZE, (300_000, resource.RLIM_INFINITY))


class OneSlot(Component):
    """Puts every request in one download slot, as proxy plugins do."""

    def process_request(self, request):
        request.meta["download_slot"] = "proxy"


class AllToFiles(Component):
    def process_request(self, request):
        request.meta.setdefault("body_file", "body")


class LogIn(Component):
    """Holds every request until it has fetched /login from the same site."""

    async def process_request(self, request):
        if not request.url.endswith("/login"):
            await self.crawler.engine.download_async(Request(urljoin(request.url, "/login")))


class StopEverything(Component):
    def connect(self, manager):
        manager.connect(self.stop, signals.headers_received)

    def stop(self):
        raise StopDownload(fail=False)


class FailEverything(StopEverything):
    def stop(self):
        raise StopDownload


class SlowNames(Component):
    """Each name takes a second to resolve."""

    def connect(self, manager):
        for name in ("gethostbyname", "getaddrinfo"):
            setattr(socket, name, partial(self.resolve, getattr(socket, name)))

    def resolve(self, resolve, *arguments, **options):
        time.sleep(1)
        return resolve(*arguments, **options)


class ProxyByHost(Component):
    def process_request(self, request):
        request.meta["proxy"] = self.crawler.spider.proxies[urlsplit(request.url).hostname]


class OwnTransfer(Downloader):
    """Keeps the transfer from before any hook was put on it."""

    def __init__(self, crawler):
        super().__init__(crawler)
        self.transfer = self.handlers.download_request_async

    async def _download(self, slot, request):
        return await self.transfer(request)


class Renamed(Downloader):
    """As a later Scrapy might be, it lacks the name in the setting MISSING."""

    def __getattribute__(self, name):
        is_ours = "scrapy_robots_plus" in sys._getframe(1).f_globals["__name__"]
        if is_ours and name == super().__getattribute__("settings")["MISSING"]:
            raise AttributeError(name)
        return super().__getattribute__(name)


class Wrapping(Component):
    """Keeps Scrapy's download handler under a name of its own, and waits before it sends."""

    lazy = False

    def connect(self, manager):
        self.handlers = {"inner": HTTP11DownloadHandler.from_crawler(self.crawler)}

    async def download_request(self, request):
        await asyncio.sleep(0.01)
        return await self.handlers["inner"].download_request(request)

    async def close(self):
        await self.handlers["inner"].close()


class OwnClient(Component):
    lazy = True

    async def download_request(self, request):
        return Response(request.url)

    async def close(self):
        pass


class Paused(Component):
    """The crawl only queues its start requests."""

    def connect(self, manager):
        manager.connect(self.opened, signals.spider_opened)

    def opened(self):
        self.crawler.engine.downloader.needs_backout = lambda: True
