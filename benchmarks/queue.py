"""The cost of a push and a pop as the number of queued hosts grows. No sockets are opened."""

import asyncio
import gc
import math
import time
from types import SimpleNamespace

from scrapy import Request, Spider
from scrapy.crawler import Crawler
from scrapy.pqueues import DownloaderAwarePriorityQueue
from scrapy.squeues import LifoMemoryQueue
from scrapy.utils.reactor import install_reactor
from twisted.internet.defer import succeed

from scrapy_robots_plus import PoliteQueue
from scrapy_robots_plus.crawl.components import Components
from scrapy_robots_plus.politeness.fetching import FetchedFile
from scrapy_robots_plus.politeness.rules import Rules
from scrapy_robots_plus.urls import site_of
from tests.lab import ADDON

from .tools import heading, paced, row

POPS = 1000  # at most, for the default queue, whose every pop looks at every host


def engine_for(hosts):
    """A real engine whose downloader answers at once, and which knows every site's rules."""
    settings = {**ADDON, "ROBOTS_PLUS_CACHE_SIZE": hosts, "TELNETCONSOLE_ENABLED": False}
    crawler = Crawler(Spider, settings)
    crawler.spider = crawler._create_spider(name="queue")
    crawler._apply_settings()
    crawler.engine = crawler._create_engine()
    crawler.engine.downloader.fetch = succeed
    crawler.engine._slot = SimpleNamespace(
        scheduler=SimpleNamespace(next_request=None), closing=True
    )
    politeness, agent = Components.of(crawler).politeness, crawler.settings["USER_AGENT"]
    for number in range(hosts):
        origin = politeness.sites.origin(site_of(f"http://h{number}.test"))
        rules = Rules(FetchedFile("", 200, time.time(), paced(1).encode()))
        politeness.rules_found(origin, rules, agent, math.inf)
    return crawler


def microseconds(queue_cls, hosts):
    crawler = engine_for(hosts)
    queue = queue_cls.from_crawler(crawler, LifoMemoryQueue, "")
    requests = [Request(f"http://h{n % hosts}.test/{n}") for n in range(2 * hosts)]
    pops = len(requests) if queue_cls is PoliteQueue else POPS
    gc.collect()
    began = time.process_time()
    for request in requests:
        queue.push(request)
    pushed = time.process_time()
    for _ in range(pops):
        crawler.engine.downloader.fetch(queue.pop())
    assert len(queue) == len(requests) - pops
    return 1e6 * (pushed - began) / len(requests), 1e6 * (time.process_time() - pushed) / pops


async def measure():
    install_reactor("twisted.internet.asyncioreactor.AsyncioSelectorReactor")
    heading("Queue", "Hosts", "Push", "Pop", "Both, against 1,000 hosts")
    for queue_cls in (PoliteQueue, DownloaderAwarePriorityQueue):
        smallest = None
        for hosts in (1000, 10_000, 100_000):
            push, pop = min((microseconds(queue_cls, hosts) for _ in range(3)), key=sum)
            smallest = smallest or push + pop
            growth = f"{(push + pop) / smallest:.2f}x"
            row(queue_cls.__name__, f"{hosts:,}", f"{push:.1f} µs", f"{pop:.1f} µs", growth)


def run():
    asyncio.run(measure())
