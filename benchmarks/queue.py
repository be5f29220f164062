"""What a push and a pop cost as the queued hosts grow, in time and memory. No socket is opened."""

import asyncio
import gc
import math
import time
import tracemalloc
from contextlib import asynccontextmanager

from scrapy import Request, Spider
from scrapy.core.engine import ExecutionEngine
from scrapy.crawler import Crawler
from scrapy.utils.reactor import install_reactor
from twisted.internet.defer import succeed

from scrapy_robots_plus.core.rules.fetching import FetchedFile
from scrapy_robots_plus.core.rules.rules import Rules
from scrapy_robots_plus.crawl.wiring import dispatcher_of
from scrapy_robots_plus.urls import site_of
from tests.lab import ADDON, STOCK
from tests.lab.answers import RULES

from .tools import SPIDERS, heading, new_lab, row

SUBJECTS = {"PoliteQueue": ADDON, "Scrapy's default": STOCK}
POPS, TRAPPED = 1000, 100_000


@asynccontextmanager
async def open_engine(**settings):
    """A real engine that is not running, and whose downloader answers at once."""
    private = {"ROBOTS_PLUS_STORE": "sqlite:///:memory:", "ROBOTS_PLUS_CACHE_SIZE": 10**7}
    quiet = {
        "TELNETCONSOLE_ENABLED": False,
        "DUPEFILTER_CLASS": "scrapy.dupefilters.BaseDupeFilter",
    }
    crawler = Crawler(Spider, {**private, **quiet, **settings})
    crawler.spider = crawler._create_spider(name="queue")
    crawler._apply_settings()
    crawler.engine = engine = ExecutionEngine(crawler)
    engine.downloader.fetch = succeed
    await engine.open_spider_async(close_if_idle=False)
    yield engine
    await engine.close_spider_async()


def requests_for(hosts, each=2):
    return (Request(f"http://h{n % hosts}.test/{n}") for n in range(each * hosts))


def learn_rules(crawler, hosts):
    sites, agent = dispatcher_of(crawler).capacity.sites, crawler.settings["USER_AGENT"]
    for number in range(hosts):
        origin = sites.origin(site_of(f"http://h{number}.test"))
        rules = Rules(FetchedFile("", 200, time.time(), RULES.encode()))
        origin.rules_found(rules, agent, math.inf)


def push_and_pop(engine, hosts, pops=POPS, clock=time.process_time):
    """Seconds for each, with a pop for one request of each of the first hosts."""
    scheduler, requests = engine._slot.scheduler, list(requests_for(hosts))
    gc.collect()
    began = clock()
    for request in requests:
        scheduler.enqueue_request(request)
    pushed = clock()
    for _ in range(pops):
        engine.downloader.fetch(request := scheduler.next_request())
        engine._slot.add_request(request)
        engine._slot.remove_request(request)
    return (pushed - began) / len(requests), (clock() - pushed) / pops


async def seconds_each(setup, hosts):
    async with open_engine(**setup) as engine:
        if setup is ADDON:
            learn_rules(engine.crawler, POPS)
        # The default queue looks at every host for each pop.
        return push_and_pop(engine, hosts, POPS if setup is ADDON else 10**6 // hosts + 1)


async def bytes_each(setup, hosts):
    async with open_engine(**setup) as engine:
        tracemalloc.start()
        for request in requests_for(hosts, each=1):
            engine._slot.scheduler.enqueue_request(request)
        engine._slot.scheduler.next_request()
        size = tracemalloc.get_traced_memory()[0]
        tracemalloc.stop()
        return size / hosts


async def measure():
    install_reactor("twisted.internet.asyncioreactor.AsyncioSelectorReactor")
    heading("Queue", "Hosts", "Push", "Pop", "Both, against 1,000 hosts")
    for name, setup in SUBJECTS.items():
        smallest = None
        for hosts in (1000, 100_000, 1_000_000):
            runs = [await seconds_each(setup, hosts) for _ in range(5 if hosts == 1000 else 1)]
            push, pop = min(runs, key=sum)
            smallest = smallest or push + pop
            growth = f"{(push + pop) / smallest:.2f}x"
            row(name, f"{hosts:,}", f"{push * 1e6:.1f} µs", f"{pop * 1e6:.1f} µs", growth)
    heading("Queue", "Memory for each of 1,000,000 hosts, with its request")
    for name, setup in SUBJECTS.items():
        row(name, f"{await bytes_each(setup, 1_000_000):,.0f} bytes")


def run():
    asyncio.run(measure())


def seconds_to_drain(setup, has_errback, **settings):
    with new_lab() as lab:
        spider = {"template": lab.site(RULES).url("/{}"), "count": TRAPPED}
        spider["has_errback"] = has_errback
        crawl = lab.start([], setup, ["crawl", "trapped"], spider, **SPIDERS, **settings)
        return crawl.finish(300).end["cpu"] - crawl.notes("filled")[0]["cpu"]


def run_trap():
    heading("Rule", "For each request past a budget", "Against a middleware that drops it")
    dropping = {"benchmarks.spiders.DropEverything": 1}
    for name, has_errback in ("Without an errback", False), ("With one", True):
        ours = seconds_to_drain(ADDON, has_errback, ROBOTS_PLUS_SITES={"*": {"max_pages": 10}})
        stock = seconds_to_drain({}, has_errback, DOWNLOADER_MIDDLEWARES=dropping)
        row(name, f"{ours / TRAPPED * 1e6:.0f} µs", f"{ours / stock:.2f}x")
