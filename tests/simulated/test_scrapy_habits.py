"""A lazy start(), media pipelines and stops work as well as with Scrapy's own queue."""

import pickle
from itertools import count

import pytest
from scrapy import Request, signals
from scrapy.core.engine import ExecutionEngine
from scrapy.exceptions import CloseSpider
from twisted.internet.error import ConnectionLost

from scrapy_robots_plus import RobotsDenied
from scrapy_robots_plus.crawl.compat import hooks
from scrapy_robots_plus.crawl.queue import lazy_start

from ..crawls.common import since_2_20, with_files
from ..lab import ADDON, RESET, STOCK, Answer, page
from ..lab.answers import DOWN, RULES, down_until, paced, pause
from ..lab.simulation import Awaiting, Simulated
from ..lab.webs import OfAnyForm, SlowPipeline
from .common import add_to, lasted


class Lazy(Simulated):
    async def start(self):
        for self.taken, url in enumerate(self.requests):  # noqa: B020
            if self.crawler.engine.needs_backout():
                await self.crawler.signals.wait_for(signals.scheduler_empty)
            yield self.request(url)


def endless(site):
    return (site.url(f"/{number}") for number in count())


def test_an_endless_start_runs_about_1000_requests_ahead(sim):
    site = sim.site(RULES, {"*": Answer(after=0.2)})
    crawl = sim.start(endless(site), spidercls=Lazy)
    sim.run(30)
    assert len(crawl.pages) > 1100
    assert crawl.taken - len(crawl.pages) < 1100


def test_it_looks_past_requests_that_are_set_aside(sim):
    paused, other = sim.site(RULES, {"*": pause(900)}), sim.site(RULES)
    sim.start(paused.urls(3000) + other.urls(10), spidercls=Lazy)
    sim.run(10)
    assert len(other.paths) == 10


def test_it_looks_past_requests_that_wait_for_a_crawl_delay(sim):
    slow, other = sim.site(paced(2)), sim.site(RULES)
    sim.start(slow.urls(1200) + other.urls(10), spidercls=Lazy)
    sim.run(10)
    assert len(other.paths) == 10


def test_a_slow_pipeline_fills_the_scraper_as_in_stock(sim):
    site, pipeline = sim.site(RULES, {"*": page("x" * 200_000)}), {SlowPipeline: 1}
    requests = [{"url": url, "meta": {"file_urls": ["an item"]}} for url in site.urls(100)]
    crawl = sim.start(requests, ITEM_PIPELINES=pipeline)
    sim.run(0.9)
    assert len(crawl.pages) > 25  # Scrapy's limit of 5 MB holds that many.


def test_batches_on_spider_idle_do_not_wait_for_a_site_that_is_paused(either_sim):
    paused, other = either_sim.site(RULES, {"*": pause(900)}), either_sim.site(RULES)
    urls, spider = paused.urls(1) + other.urls(179), {"form": "batches"}
    either_sim.start(urls, spider=spider, spidercls=OfAnyForm)
    either_sim.run(10)
    assert len(other.paths) == 179


def test_a_start_that_waits_on_the_queue_is_no_other_work(sim, monkeypatch):
    monkeypatch.setattr(lazy_start, "MOST_AHEAD", 2000)
    site = sim.site(RULES, {"*": pause(86400)})
    crawl = sim.crawl(endless(site), spidercls=Lazy, JOBDIR=str(sim.folder / "job"))
    assert crawl.reason == "robots_deferred"
    assert crawl.taken < 2100
    assert lasted(crawl) < 10


def with_media(shop, media, number):
    urls = zip(shop.urls(number), media.urls(number), strict=True)
    return [{"url": url, "meta": {"file_urls": [file]}} for url, file in urls]


def test_items_that_wait_for_media_stall_no_other_site(sim):
    shop, media = sim.site(RULES, {"*": page("x" * 150_000)}), sim.site(paced(2))
    other = sim.site(RULES, {"*": Answer(after=0.1)})
    crawl = sim.start(with_media(shop, media, 80) + other.urls(400), **with_files(sim))
    sim.run(10)
    assert len(other.paths) == 400
    assert [len(item["files"]) for item in crawl.finish().items] == [1] * 80


def test_nor_do_the_items_of_many_shops(sim):
    media, other = sim.site(paced(2)), sim.site(RULES, {"*": Answer(after=0.1)})
    shops = [sim.site(RULES, {"*": page("x" * 150_000)}) for _ in range(60)]
    requests = [
        {"url": one.url(), "meta": {"file_urls": [media.url(f"/{one.host}")]}} for one in shops
    ]
    sim.start(requests + other.urls(400), **with_files(sim))
    sim.run(10)
    assert len(other.paths) == 400


def test_a_stop_does_not_wait_for_ever_for_a_download_delay(sim):
    shop, media = sim.site(RULES), sim.site(RULES)
    request = {"url": shop.url(), "meta": {"file_urls": media.urls(100)}}
    crawl = sim.start([request], DOWNLOAD_SLOTS={media.host: {"delay": 5}}, **with_files(sim))
    sim.run(1)
    assert lasted(crawl.interrupt()) < 305


def test_a_stop_lets_the_media_of_scraped_items_finish(either_sim):
    shop, media = either_sim.site(RULES), either_sim.site(Answer(paced(3), after=2))
    crawl = either_sim.start(with_media(shop, media, 10), **with_files(either_sim))
    either_sim.run(1)
    assert [len(item["files"]) for item in crawl.interrupt().items] == [1] * 10
    assert min(media.gaps) >= 3
    assert "Stopping in about 27 s, once 9 downloads" in either_sim.log


def test_media_that_would_take_too_long_are_denied_at_a_stop(either_sim):
    shop, media = either_sim.site(RULES), either_sim.site(paced(200))
    crawl = either_sim.start(with_media(shop, media, 5), **with_files(either_sim))
    either_sim.run(1)
    assert crawl.interrupt().stats["robots_plus/denied/shutdown"] == 3
    assert len(media.paths) == 2
    assert lasted(crawl) < 202
    assert "WARNING: Dropped, since the crawl is stopping" in either_sim.log


@since_2_20  # Before, the simulation's reactor did not tell a callback's page.
@pytest.mark.parametrize(("method", "items"), [("GET", 10), ("POST", 3)])
def test_a_job_keeps_the_pages_whose_downloads_a_stop_has_denied(either_sim, method, items):
    shop, api = either_sim.site(RULES), either_sim.site(paced(140))
    rows = zip(shop.urls(10), api.urls(10), strict=True)
    requests = [{"url": url, "method": method, "meta": {"awaits": [one]}} for url, one in rows]
    job = {"spidercls": Awaiting, "JOBDIR": str(either_sim.folder / "job")}
    crawl = either_sim.start(requests, CONCURRENT_REQUESTS_PER_DOMAIN=10, **job)
    either_sim.run(1)
    assert len(crawl.interrupt().items + either_sim.crawl(**job).items) == items


def test_a_page_is_kept_once_however_many_of_its_files_are_denied(sim):
    shop, media = sim.site(RULES), sim.site(paced(200))
    job = {"JOBDIR": str(sim.folder / "job"), **with_files(sim)}
    crawl = sim.start([{"url": shop.url(), "meta": {"file_urls": media.urls(5)}}], **job)
    sim.run(1)
    crawl.interrupt()
    assert [len(item["files"]) for item in sim.crawl(**job).items] == [5]


class OutOfProxies:
    def process_request(self, request):
        raise CloseSpider("no_proxies")


@since_2_20
def test_a_middleware_may_close_the_spider_when_it_sees_robots_txt(either_sim):
    urls = either_sim.site(RULES).urls(3)
    crawl = either_sim.crawl(urls, DOWNLOADER_MIDDLEWARES={OutOfProxies: 500})
    assert (crawl.reason, crawl.errors) == ("no_proxies", [])


@since_2_20
@pytest.mark.parametrize(
    ("second", "reason"), [("/a", "finished"), ("/private", "robotstxt_denied")]
)
def test_a_crawl_whose_every_start_is_forbidden_says_so(either_sim, second, reason):
    site = either_sim.site(RULES)
    assert either_sim.crawl([site.url("/private1"), site.url(second)]).reason == reason


def test_nor_does_one_say_so_while_an_allowed_start_waits(either_sim):
    site = either_sim.site(RULES, {"/a": [pause(50), page()]})
    crawl = either_sim.crawl([site.url("/private"), site.url("/a")])
    assert (crawl.pages, crawl.reason) == ([site.url("/a")], "finished")
    assert "Stopping the crawl" not in either_sim.log


def test_an_error_in_a_spider_idle_handler_is_logged(sim):
    def fail():
        raise ValueError("the next batch is missing")

    crawl = sim.start(sim.site(RULES, {"*": [pause(30), page()]}).urls(1))
    crawl.crawler.signals.connect(fail, signals.spider_idle)
    sim.run(10)
    crawl.crawler.signals.disconnect(fail, signals.spider_idle)
    errors = [one.exc_info[1] for one in sim.records if one.exc_info]
    sim.records.clear()
    assert "the next batch is missing" in map(str, errors)


@pytest.mark.parametrize("is_asked", [True, False])
def test_a_backout_patch_that_never_fires_is_noticed(sim, monkeypatch, is_asked):
    def without_limits(engine):
        return not engine.running or not engine._slot

    if not is_asked:
        monkeypatch.setattr(ExecutionEngine, "needs_backout", without_limits)
    site = sim.site(paced(1))
    sim.crawl([{"url": site.url(), "meta": {"file_urls": site.urls(2)}}], **with_files(sim))
    assert ("no longer asks its downloader" in sim.log) is not is_asked


@pytest.mark.parametrize("limit", [{"CLOSESPIDER_ITEMCOUNT": 3}, {"CLOSESPIDER_PAGECOUNT": 60}])
def test_without_a_job_a_limit_cuts_off_no_media_that_wait_only_for_scrapy(sim, limit):
    shop, media = sim.site(RULES), sim.site(RULES)
    requests = [
        {"url": url, "meta": {"file_urls": media.urls(10, f"/{n}-")}}
        for n, url in enumerate(shop.urls(60))
    ]
    crawl = sim.crawl(requests, DOWNLOAD_DELAY=1, **with_files(sim), **limit)
    assert {len(item["files"]) for item in crawl.items} == {10}
    assert lasted(crawl) < 250  # Stock Scrapy takes about 200 seconds.


@pytest.mark.parametrize(
    ("robots", "answer"), [(RULES, pause(1800)), (pause(1800), page()), (paced(30), page())]
)
def test_a_few_files_on_another_host_do_not_hold_up_their_site(sim, robots, answer):
    shop, other = sim.site(RULES), sim.site(robots, {"*": answer})
    requests = [{"url": shop.url(), "meta": {"file_urls": other.urls(12)}}, *shop.urls(200)]
    sim.start(requests, DOWNLOAD_DELAY=1, CONCURRENT_REQUESTS_PER_DOMAIN=1, **with_files(sim))
    sim.run(250)
    assert len(shop.paths) == 201


@pytest.mark.parametrize("has_cache", [False, True])
def test_requests_that_cannot_be_copied_are_sent(sim, has_cache):
    class WithToken(Request):
        def __init__(self, *arguments, **options):
            super().__init__(*arguments, headers={"X-Token": options.pop("token")}, **options)

    class Sending(Simulated):
        def request(self, url):
            return WithToken(url, token="secret")

    cache = {"HTTPCACHE_ENABLED": has_cache, "HTTPCACHE_DIR": str(sim.folder)}
    site = sim.site(paced(1), {"/page0": pause(5)})
    assert len(sim.crawl(site.urls(10), spidercls=Sending, RETRY_TIMES=0, **cache).pages) == 9


def test_pages_do_not_run_far_ahead_of_media_that_are_merely_slow(sim):
    shop, media = sim.site(RULES), sim.site(RULES, {"*": Answer(after=2)})
    requests = [
        {"url": url, "meta": {"file_urls": media.urls(5, f"/{n}-")}}
        for n, url in enumerate(shop.urls(100))
    ]
    settings = {"CLOSESPIDER_TIMEOUT": 60, "CONCURRENT_REQUESTS_PER_DOMAIN": 1}
    seconds = []
    for number, setup in enumerate([STOCK, ADDON]):
        began_at, files = sim.now, with_files(sim) | {"FILES_STORE": str(sim.folder / str(number))}
        seconds.append(sim.crawl(requests, setup, **settings, **files).closed_at - began_at)
    assert seconds[1] <= seconds[0]


def test_a_dead_host_of_media_holds_up_no_page(sim):
    shop, media = sim.site(RULES), sim.site(RESET)
    requests = [
        {"url": url, "meta": {"file_urls": media.urls(3, f"/{n}-")}}
        for n, url in enumerate(shop.urls(60))
    ]
    sim.crawl(requests, DOWNLOAD_DELAY=1, **with_files(sim))
    assert max(shop.gaps) < 3


class TwoAtATime(Simulated):
    """Its start() yields a request only while fewer than two are open."""

    async def start(self):
        for started, url in enumerate(self.requests):
            while started - len({*self.pages} & {*self.requests}) - len(self.errors) >= 2:
                await self.simulation.sleep(0.1)
            yield self.request(url)


@pytest.mark.parametrize(
    ("robots", "answer", "seconds"),
    [
        (RESET, RESET, 30),
        (RULES, Answer(status=500), 60),
        (DOWN, DOWN, 150),
        (paced(86400), page(), 2000),
        (pause(86400), page(), 2000),
    ],
    ids=["dead", "broken", "down", "slow", "paused"],
)
@pytest.mark.usefixtures("few_looks_at_the_store")
def test_a_start_that_waits_for_its_own_requests_gets_past_bad_ones(
    either_sim, robots, answer, seconds
):
    sound, bad = either_sim.site(RULES), either_sim.site(robots, {"*": answer, "/": page()})
    urls = [sound.url(), bad.url(), *bad.urls(2), *sound.urls(2)]
    crawl = either_sim.start(urls, spidercls=TwoAtATime).finish(2 * seconds)
    assert set(sound.urls(2)) <= set(crawl.pages)
    assert len(crawl.pages) + len(crawl.errors) == len(urls)


def test_nor_does_a_keep_alive_hold_it_up(sim):
    sound, down = sim.site(RULES), sim.site(DOWN)
    crawl = sim.start([*down.urls(2), sound.url("/last")], spidercls=TwoAtATime)
    for url in sound.urls(3):
        add_to(crawl, [url])
        sim.run(60)
    assert "/last" in sound.paths


class Listening(Simulated):
    """Its start() stays open, like one that reads an outside queue."""

    async def start(self):
        for url in self.requests:
            yield self.request(url)
        await self.simulation.sleep(1000)


@pytest.mark.parametrize(
    ("failure", "seconds", "has_a_job"),
    [(DOWN, 90, False), (pause(900), 900, False), (RESET, 600, True)],
    ids=["down", "paused", "job"],
)
def test_a_start_that_stays_open_keeps_requests_for_a_site(sim, failure, seconds, has_a_job):
    site = sim.site(down_until(sim, seconds, failure))
    job = str(sim.folder / "job") if has_a_job else None
    assert len(sim.crawl(site.urls(2), spidercls=Listening, JOBDIR=job).pages) == 2


class Steady(Simulated):
    async def start(self):
        for url in self.requests:
            yield self.request(url)
            await self.simulation.sleep(1.7)


@pytest.mark.parametrize(("failure", "seconds"), [(RESET, 30), (DOWN, 200)], ids=["dead", "down"])
def test_so_does_one_that_keeps_yielding(sim, failure, seconds):
    failing, sound = sim.site(down_until(sim, seconds, failure)), sim.site(RULES)
    assert sim.crawl(failing.urls(3) + sound.urls(200), spidercls=Steady).errors == []


@pytest.mark.parametrize("pages_served", [0, 1])
def test_a_denial_for_a_host_that_has_died_is_its_error_too_but_is_not_retried(sim, pages_served):
    site = sim.site([RULES] * pages_served + [RESET], {"*": [page()] * pages_served + [RESET]})
    crawl = sim.crawl(site.urls(30), CONCURRENT_REQUESTS=1)
    assert all(failure.check(ConnectionLost) for failure in crawl.errors)
    denied = [failure.value for failure in crawl.errors if failure.check(RobotsDenied)]
    assert crawl.stats[f"robots_plus/denied/{denied[0].reason}"] == len(denied)
    assert pickle.loads(pickle.dumps(denied[0])).reason == denied[0].reason


def test_a_spider_that_exec_has_built(sim):
    exec("async def start(self): yield self.request(self.requests[0])", built := {})
    spidercls = type("Built", (Simulated,), {"start": built["start"]})
    assert sim.crawl([sim.site().url()], spidercls=spidercls).pages


class Emptying(Simulated):
    """Ends its crawl as a well-known recipe does."""

    def parse(self, response):
        scheduler = hooks.scheduler_of(self.crawler.engine)
        for _ in range(200_000):  # The recipe's loop has no limit.
            if not scheduler.has_pending_requests():
                break
            scheduler.next_request()


@pytest.mark.parametrize("has_a_job", [False, True])
def test_a_loop_can_empty_the_scheduler_while_sites_wait(sim, has_a_job):
    sites = [sim.site(paced(10)), sim.site(paced(10)), sim.site(DOWN)]
    job = {"JOBDIR": str(sim.folder / "job")} if has_a_job else {}
    urls = [url for site in sites for url in site.urls(50)]
    crawl = sim.crawl(urls, spidercls=Emptying, **job)
    assert crawl.reason == "finished"
    assert (
        1 <= sum(len(site.paths) for site in sites) <= 2
    )  # The second site's first page may be under way.
    assert not sim.crawl(**job).pages
