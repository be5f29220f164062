"""Scrapy's limit on the size of responses holds, and nothing that waits for a site fills it."""

import gc

import pytest
from scrapy import Request
from scrapy.utils.defer import deferred_from_coro
from twisted.internet.defer import gatherResults

from ..crawls.common import since_2_20, with_files
from ..lab import ADDON, MIDDLEWARE, STOCK, Answer, page
from ..lab.answers import RULES, paced, pause
from ..lab.simulation import Awaiting, Simulated
from ..lab.webs import SlowPipeline
from .common import add_to, lasted

LARGE = "x" * 400_000


@pytest.fixture
def without_gc():
    gc.disable()
    yield
    gc.enable()


def assert_holds_up_no_other_site(crawl):
    other = crawl.simulation.site(RULES, {"*": Answer(after=0.1)})
    add_to(crawl, other.urls(200))
    crawl.simulation.run(5)
    assert len(other.paths) == 200


def test_requests_that_wait_for_a_pause_do_not_fill_it(sim):
    paused, other = sim.site(RULES, {"*": pause(50)}), sim.site(RULES, {"*": Answer(after=0.1)})
    sim.start(paused.urls(300) + other.urls(200), MIDDLEWARE)
    sim.run(5)
    assert len(other.paths) == 200


def test_it_holds_while_requests_wait(sim):
    paused, site = sim.site(RULES, {"*": pause(50)}), sim.site(RULES, {"*": page(LARGE)})
    requests = [{"url": url, "meta": {"file_urls": ["an item"]}} for url in site.urls(100)]
    crawl = sim.start(paused.urls(30) + requests, MIDDLEWARE, ITEM_PIPELINES={SlowPipeline: 1})
    sim.run(0.9)
    assert 12 < len(crawl.pages) < 30  # 5 MB are 13 pages, and 16 more may be under way.


@pytest.mark.parametrize("status", [403, 502])
def test_failures_that_wait_do_not_fill_it(either_sim, status):
    answers, robots = [page(), Answer(LARGE, status)], [RULES, Answer(status=status, after=8)]
    banning = [either_sim.site(list(robots), {"*": list(answers)}) for _ in range(20)]
    crawl = either_sim.start([url for site in banning for url in site.urls(3)])
    either_sim.run(5)
    assert_holds_up_no_other_site(crawl)


@since_2_20
@pytest.mark.usefixtures("without_gc")
def test_no_response_outlives_its_request(either_sim):
    flaky = {"/page3": Answer(LARGE, 502), "/page4": Answer(LARGE, 403), "*": page(LARGE)}
    sites = [either_sim.site(paced(0.1) + "#" + LARGE, flaky) for _ in range(3)]
    crawl = either_sim.crawl(
        [url for site in sites for url in (site.url("/private"), *site.urls(5))],
        spider={"failed": lambda failure: None},
        ITEM_PIPELINES={SlowPipeline: 1},
    )
    assert all(len(site.fetches) > 1 for site in sites)  # Each 403 was held for a check.
    assert crawl.crawler.engine.response_active_size == 0


class Keeping(Simulated):
    def parse(self, response):
        self.pages.append(response)


def test_responses_that_a_spider_keeps_do_not_tie_a_site_to_anothers_pause(sim):
    paused, site = sim.site(RULES, {"*": pause(50)}), sim.site(RULES, {"*": page(LARGE)})
    crawl = sim.start(paused.urls(2) + site.urls(40), MIDDLEWARE, spidercls=Keeping)
    sim.run(30)
    assert len(crawl.pages) == 40


class Carrying(Simulated):
    def parse(self, response, listing=None):
        if detail := response.meta.get("detail"):
            yield Request(detail, cb_kwargs={"listing": response})


def test_nor_do_those_that_its_queued_requests_carry(sim):
    shop, slow = sim.site(paced(0.05), {"*": page(LARGE)}), sim.site(paced(20))
    pairs = zip(shop.urls(20), slow.urls(20), strict=True)
    crawl = sim.start(
        [{"url": url, "meta": {"detail": one}} for url, one in pairs], spidercls=Carrying
    )
    sim.run(2)
    assert_holds_up_no_other_site(crawl)


def test_pages_whose_media_wait_for_a_download_delay_do_not_fill_it(sim):
    shops, media = [sim.site(RULES, {"*": page(LARGE)}) for _ in range(20)], sim.site(RULES)
    rows = zip(shops, media.urls(20), strict=True)
    requests = [{"url": shop.url(), "meta": {"file_urls": [file]}} for shop, file in rows]
    crawl = sim.start(requests, DOWNLOAD_SLOTS={media.host: {"delay": 10}}, **with_files(sim))
    sim.run(1)
    assert_holds_up_no_other_site(crawl)


class KeepingAwaited(Simulated):
    async def parse(self, response):
        await gatherResults([deferred_from_coro(self.keep(url)) for url in response.meta["awaits"]])

    async def keep(self, url):
        self.pages.append(await Request(url))


@since_2_20
@pytest.mark.parametrize("spidercls", [Keeping, KeepingAwaited])
def test_while_nothing_waits_it_is_as_strict_as_in_stock(sim, spidercls):
    def pages_after_a_while(setup):
        site = sim.site(RULES, {"*": page(LARGE)})
        first = {"url": site.url(), "meta": {"awaits": site.urls(60)}}
        requests = site.urls(60) if spidercls is Keeping else [first]
        crawl = sim.start(requests, setup, spidercls=spidercls)
        sim.run(3)
        pages = len(crawl.pages)
        while not crawl.reason:  # The crawl can end only if the spider lets go of its pages.
            crawl.pages.clear()
            gc.collect()
            sim.run(2)
        return pages

    gc.freeze()  # Each collection would otherwise scan all that earlier tests have left.
    assert pages_after_a_while(ADDON) <= pages_after_a_while(STOCK) < 60


@since_2_20
def test_memory_has_a_bound_all_the_same(sim):
    site, limit = sim.site(RULES, {"*": page(LARGE)}), {"RESPONSE_MAX_ACTIVE_SIZE": len(LARGE)}
    crawl = sim.start(sim.site(paced(60)).urls(3) + site.urls(200), spidercls=Keeping, **limit)
    sim.run(4)
    assert 50 < len(crawl.pages) < 70


@since_2_20
@pytest.mark.parametrize(("delay", "seconds"), [(0, 1), (0.5, 21)])
def test_callbacks_may_keep_one_answer_while_they_await_the_next(either_sim, delay, seconds):
    shop, large = either_sim.site(RULES), either_sim.site(RULES, {"*": page(LARGE)})
    rows = zip(shop.urls(40), large.urls(40), either_sim.site(paced(delay)).urls(40), strict=True)
    requests = [{"url": url, "meta": {"awaits": awaited}} for url, *awaited in rows]
    crawl = either_sim.start(requests, spidercls=Awaiting)
    either_sim.run(1)
    assert len(large.paths) == 40
    assert len(crawl.finish().items) == 40
    assert lasted(crawl) < seconds


@since_2_20
def test_requests_that_wait_are_no_backout_in_the_stats(sim, monkeypatch):
    monkeypatch.setattr("scrapy.core.downloader.perf_counter", lambda: sim.now)
    crawl = sim.crawl(sim.site(RULES, {"*": [pause(50), page()]}).urls(30), MIDDLEWARE)
    assert crawl.stats["request_backout_seconds/concurrency"] < 5
