"""PoliteRedisQueue beside plain scrapy-redis, on a real server."""

import asyncio
import time
from contextlib import contextmanager
from statistics import median

from scrapy.utils.reactor import install_reactor

from tests.lab import ADDON, STOCK, Answer, RedisServer, eventually
from tests.lab.answers import RULES, paced
from tests.lab.redis_server import SCRAPY_REDIS

from .costs import PAGES, single_site
from .queue import POPS, learn_rules, open_engine, push_and_pop
from .tools import heading, new_lab, row

SUBJECTS = {
    "scrapy-redis": STOCK,
    "plugin, scrapy-redis's queue": {
        **ADDON,
        "SCHEDULER_QUEUE_CLASS": "scrapy_redis.queue.PriorityQueue",
    },
    "plugin": ADDON,
}
PAIR = {name: SUBJECTS[name] for name in ("scrapy-redis", "plugin")}


@contextmanager
def fleet_lab():
    with new_lab() as lab:
        server = RedisServer(lab.folder)
        try:
            yield lab, server.client, {**SCRAPY_REDIS, "REDIS_URL": server.url}
        finally:
            server.stop()


def fast_site_seconds(setup, slow_sites):
    with fleet_lab() as (lab, _, fleet):
        slow = [lab.site(paced(2)) for _ in range(slow_sites)]
        fast = lab.site(RULES, {"*": Answer(after=0.05)})
        requests = [{"url": url, "priority": 1} for site in slow for url in site.urls(15)]
        lab.start(requests + fast.urls(600), setup, **fleet)
        eventually(lambda: len(fast.paths) == 600, 300)
    return fast.log[-1].at - min(site.log[0].at for site in (*slow, fast))


def run_fast_beside_slow():
    heading("With", "A fast site alone", "Beside 5 paced sites")
    for name, setup in SUBJECTS.items():
        alone, beside = fast_site_seconds(setup, 0), fast_site_seconds(setup, 5)
        row(name, f"{alone:.1f} s", f"{beside:.1f} s ({beside / alone:.2f}x)")


def run_paced():
    heading("Three workers, 200 paced sites", "robots.txt fetches", "Early", "Time / least")
    for name, setup in PAIR.items():
        with fleet_lab() as (lab, _, fleet):
            sites = [lab.site(paced(3)) for _ in range(200)]
            urls = [url for site in sites for url in site.urls(11)]
            for worker in [lab.start(urls[n::3], setup, **fleet) for n in range(3)]:
                worker.finish(300)
        took = max(site.log[-1].at for site in sites) - min(site.log[0].at for site in sites)
        early = sum(gap < 3 for site in sites for gap in site.gaps)
        row(name, sum(len(site.fetches) for site in sites), early, f"{took / 30:.2f}x")


def redis_seconds(client):
    used = client.info("cpu")
    return used["used_cpu_user"] + used["used_cpu_sys"]


def costs_of(setup):
    with fleet_lab() as (lab, client, fleet):
        before = redis_seconds(client)
        cpu = single_site(lab, setup, **fleet).finish(300).end["cpu"]
        return cpu / PAGES, (redis_seconds(client) - before) / PAGES


def run_costs():
    heading(
        "One site without a delay", "Worker's CPU per page", "Redis's", "Pages a second per Redis"
    )
    rounds = [[costs_of(setup) for setup in PAIR.values()] for _ in range(3)]
    for name, runs in zip(PAIR, zip(*rounds, strict=True), strict=True):
        worker, server = map(median, zip(*runs, strict=True))
        row(name, f"{worker * 1e6:.0f} µs", f"{server * 1e6:.0f} µs", f"{1 / server:,.0f}")


async def growth():
    install_reactor("twisted.internet.asyncioreactor.AsyncioSelectorReactor")
    heading("Queue", "Hosts", "Push plus pop", "Redis's memory per request")
    for name, setup in PAIR.items():
        for hosts in (1000, 100_000):
            with fleet_lab() as (_, client, fleet):
                async with open_engine(**setup, **fleet) as engine:
                    if setup is ADDON:
                        learn_rules(engine.crawler, hosts)
                    before = client.info("memory")["used_memory"]
                    seconds = sum(push_and_pop(engine, hosts, POPS // 2, time.perf_counter))
                    used = client.info("memory")["used_memory"] - before
            size = used / (2 * hosts - POPS // 2)
            row(name, f"{hosts:,}", f"{seconds * 1e6:.0f} µs", f"{size:.0f} bytes")


def run():
    run_fast_beside_slow()
    run_paced()
    run_costs()
    asyncio.run(growth())
