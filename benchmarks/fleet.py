"""How closely three workers keep one delay, and what a slow site costs under scrapy-redis."""

from contextlib import contextmanager

from tests.crawls.test_fleet import SCRAPY_REDIS
from tests.lab import Answer, RedisServer, eventually

from .tools import RULES, heading, new_lab, paced, row


@contextmanager
def lab_with_redis():
    with new_lab() as lab:
        server = RedisServer(lab.folder)
        try:
            yield lab, server.url
        finally:
            server.stop()


def shared_delay(store):
    with lab_with_redis() as (lab, redis_url):
        url = redis_url if store == "Redis" else f"sqlite:///{lab.folder}/robots.db"
        site = lab.site(Answer(paced(0.3), after=2))
        for worker in [lab.start(site.urls(15, f"/{n}"), ROBOTS_PLUS_STORE=url) for n in "abc"]:
            worker.finish()
    early = sum(gap < 0.3 for gap in site.gaps)
    row(store, len(site.fetches), early, f"{sum(site.gaps) / (0.3 * len(site.gaps)):.2f}x")


def hold_up(name, concurrency, **settings):
    with lab_with_redis() as (lab, redis_url):
        slow, fast = lab.site(paced(1)), lab.site(RULES)
        requests = [{"url": url, "priority": 1} for url in slow.urls(60)] + fast.urls(200)
        lab.start(requests, REDIS_URL=redis_url, CONCURRENT_REQUESTS=concurrency, **settings)
        eventually(lambda: len(fast.paths) == 200, 300)
    row(name, concurrency, f"{fast.log[-1].at - slow.log[0].at:.1f} s")


def run():
    heading("Store", "robots.txt fetches", "Early", "Time / least")
    shared_delay("SQLite")
    shared_delay("Redis")
    heading("Scheduler", "CONCURRENT_REQUESTS", "Fast site done")
    hold_up("Scrapy's, with PoliteQueue", 16)
    for concurrency in (16, 32, 128):
        hold_up("scrapy-redis", concurrency, **SCRAPY_REDIS)
