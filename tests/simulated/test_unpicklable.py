"""A job cannot store these requests, so a stop sends some of them first."""

import pytest
from scrapy.core.scheduler import Scheduler
from scrapy.exceptions import CloseSpider
from scrapy.utils.defer import deferred_from_coro

from ..crawls.common import since_2_20, with_files
from ..lab import Answer
from ..lab.answers import RESET, RULES, paced, pause
from ..lab.simulation import Simulated


def unpicklable(urls, **more):
    return [{"url": url, "meta": {"loader": lambda: None}, **more} for url in urls]


@pytest.fixture
def job(sim):
    return {"JOBDIR": str(sim.folder / "job")}


@pytest.mark.parametrize(("rules", "delay"), [(paced(5), 0), (RULES, 5)], ids=["site's", "user's"])
def test_a_stop_sends_them_in_their_turns_and_keeps_the_others(sim, job, rules, delay):
    site = sim.site(rules)
    urls = site.urls(10)
    job |= {"DOWNLOAD_DELAY": delay, "RANDOMIZE_DOWNLOAD_DELAY": False}
    crawl = sim.start([*unpicklable(urls[:6]), *urls[6:]], **job)
    sim.run(7)
    assert set(crawl.interrupt().pages) >= set(urls[:6])
    assert len(crawl.pages) <= 7
    assert min(site.gaps) >= 4.99
    assert sorted(crawl.pages + sim.crawl(**job).pages) == urls


def test_a_stored_request_of_higher_priority_does_not_hold_them_back(sim, job):
    urls = sim.site(paced(5)).urls(8)
    crawl = sim.start([*urls[:4], *unpicklable(urls[4:], priority=-1)], **job)
    sim.run(1)
    assert set(crawl.interrupt().pages) >= set(urls[4:])
    assert sorted(crawl.pages + sim.crawl(**job).pages) == urls


def test_a_stop_sends_no_more_than_fit_into_the_downloader(sim, job):
    crawl = sim.start(unpicklable(sim.site(paced(5)).urls(10)), CONCURRENT_REQUESTS=3, **job)
    sim.run(1)
    before = len(crawl.pages)
    assert len(crawl.interrupt().pages) == before + 3
    assert "filled the downloader" not in sim.log


def test_a_stop_counts_those_whose_turn_is_too_far_off(sim, job):
    site = sim.site(paced(25))
    kept, *others = site.urls(6)
    crawl = sim.start([*unpicklable(others), kept], ROBOTS_PLUS_MAX_DELAY=60, **job)
    sim.run(1)
    assert len(crawl.interrupt().pages) == 3
    assert "3 requests were not sent. Of those, 2 cannot be pickled and are lost" in sim.log


def test_a_stop_sends_none_that_is_forbidden_or_paused(sim, job):
    ruled = sim.site("User-agent: *\nDisallow: /page2\nCrawl-delay: 120")
    paused = sim.site(RULES, {"*": Answer(status=429, headers={"Retry-After": 400})})
    urls = [*ruled.urls(4), *paused.urls(4)]
    crawl = sim.start(unpicklable(urls), CONCURRENT_REQUESTS_PER_DOMAIN=1, **job)
    sim.run(150)
    before_the_stop = paused.paths
    crawl.interrupt()
    assert sorted(ruled.paths) == ["/page0", "/page1", "/page3"]
    assert paused.paths == before_the_stop
    assert len(paused.paths) < 4


@pytest.mark.parametrize("seconds", [0.1, 3, 10])
@pytest.mark.parametrize(
    ("rules", "answer"),
    [(RESET, RESET), (RULES, RESET), (RULES, Answer(status=503)), (RULES, pause(40))],
    ids=["dead", "resets", "fails", "pauses"],
)
def test_a_stop_does_not_wait_for_a_site_that_is_away(sim, job, rules, answer, seconds):
    crawl = sim.start(unpicklable(sim.site(rules, {"*": answer}).urls(40)), **job)
    sim.run(seconds)
    stopped_at = sim.now
    crawl.interrupt()
    assert sim.now - stopped_at < 15


def test_a_broken_page_does_not_cost_the_others(sim, job):
    site = sim.site(paced(5), {"/page5": Answer(status=503)})
    crawl = sim.start(unpicklable(site.urls(10)), **job)
    sim.run(1)
    assert len(crawl.interrupt().pages) == 9


@pytest.mark.parametrize(("rules", "delay"), [(paced(5), 0), (RULES, 4)], ids=["site's", "user's"])
def test_they_do_not_take_the_turns_of_an_items_files(sim, job, rules, delay):
    site = sim.site(rules)
    with_media = {"url": site.url(), "priority": 1, "meta": {"file_urls": site.urls(4, "/file")}}
    job |= {**with_files(sim), "DOWNLOAD_DELAY": delay, "CLOSESPIDER_PAGECOUNT": 1}
    crawl = sim.crawl([with_media, *unpicklable(site.urls(20))], **job)
    assert sum(len(item.get("files", ())) for item in crawl.items) == 4


def test_a_spider_that_closes_itself_sends_none(sim, job):
    class GivesUp(Simulated):
        def parse(self, response):
            raise CloseSpider("bad_login")

    site = sim.site(paced(5))
    assert sim.crawl(unpicklable(site.urls(5)), spidercls=GivesUp, **job).reason == "bad_login"
    assert len(site.paths) == 1


def test_a_paused_engine_sends_none(sim, job):
    crawl = sim.start(unpicklable(sim.site(paced(5)).urls(5)), **job)
    sim.run(1)
    crawl.crawler.engine.pause()
    assert len(crawl.interrupt().pages) == 1


def test_a_scheduler_that_raises_does_not_prevent_the_stop(sim, job):
    class Failing(Scheduler):
        def next_request(self):
            if self.crawler.crawling:
                return super().next_request()
            raise ConnectionError

    crawl = sim.start(unpicklable(sim.site(paced(5)).urls(5)), SCHEDULER=Failing, **job)
    sim.run(1)
    assert crawl.interrupt().reason == "shutdown"
    assert "Those requests could not be started" in sim.log
    sim.records.clear()  # Its traceback was expected.


@since_2_20
def test_a_fast_stop_waits_for_none(sim, job):
    crawl = sim.start(unpicklable(sim.site(paced(5)).urls(6)), **job)
    sim.run(1)
    deferred_from_coro(crawl.crawler.stop_async(mode="fast"))
    assert len(crawl.finish().pages) == 1
