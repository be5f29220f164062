"""The queue and the middleware as a crawl wires them, judged by the sites' logs."""

from itertools import pairwise

import pytest
import scrapy
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, rule
from scrapy import Request, signals
from scrapy.http import Response
from scrapy.utils.defer import deferred_from_coro
from twisted.internet.defer import CancelledError

from scrapy_robots_plus.core.pacing.answers import Wait
from scrapy_robots_plus.crawl.common.round_robin import RoundRobin
from scrapy_robots_plus.crawl.wiring import dispatcher_of

from ..lab import ADDON, MIDDLEWARE, Answer, page, redirect
from ..lab.answers import RULES, paced, pause
from ..lab.simulation import Simulation
from .common import stay_open

DELAYS = [0, 2, 5]
ROOMY = {"RETRY_TIMES": 99, "CONCURRENT_REQUESTS": 50, "CONCURRENT_REQUESTS_PER_DOMAIN": 50}


class Answering:
    def process_request(self, request):
        return Response(request.url) if "interfere" in request.meta else None


class Crawling(RuleBasedStateMachine):
    sites = st.sampled_from(range(len(DELAYS)))

    @initialize(setup=st.sampled_from([ADDON, ADDON, MIDDLEWARE]), cache=st.sampled_from([1, 9]))
    def start(self, setup, cache):
        self.sim = Simulation(None, setup).__enter__()
        self.web = [self.sim.site(paced(delay), {"*": self.answer}) for delay in DELAYS]
        self.next_answers, self.pauses, self.asked_at, self.outside = [], {}, {}, []
        self.forbidden, self.downloads, self.cancelled = 0, {}, set()
        self.other, middlewares = self.sim.site(), {Answering: 700}
        self.crawl = self.sim.start(
            ROBOTS_PLUS_CACHE_SIZE=cache, DOWNLOADER_MIDDLEWARES=middlewares, **ROOMY
        )
        self.crawl.crawler.signals.connect(stay_open, signals.spider_idle)

    def answer(self, arrival):
        seconds, pause = self.next_answers.pop() if self.next_answers else (0, 0)
        self.pauses[id(arrival)] = pause
        return Answer("", 429 if pause else 200, {"Retry-After": pause}, after=seconds)

    @rule(site=sites, slot=st.sampled_from([None, "a", "b"]), scheduled=st.booleans())
    def ask(self, site, slot, scheduled):
        url = self.web[site].url(f"/{len(self.asked_at)}")
        self.asked_at[url] = self.sim.now
        request = self.crawl.request({"url": url, "meta": {"download_slot": slot}})
        engine = self.crawl.crawler.engine
        if scheduled:
            engine.crawl(request)
        else:
            download = deferred_from_coro(engine.download_async(request))
            self.downloads[url] = download.addCallback(self.outside.append)

    @rule(index=st.integers(0, 9))
    def cancel_a_download(self, index):
        if waiting := [url for url, download in self.downloads.items() if not download.called]:
            self.cancelled.add(url := waiting[index % len(waiting)])
            self.downloads[url].addErrback(lambda failure: failure.trap(CancelledError)).cancel()

    @rule()
    def let_a_middleware_answer(self):
        """From then on, turns are taken before the middlewares."""
        request = Request(self.other.url(), meta={"interfere": ["answer"]})
        deferred_from_coro(self.crawl.crawler.engine.download_async(request))

    @rule(site=sites)
    def ask_for_a_forbidden_page(self, site):
        self.forbidden += 1
        url = self.web[site].url(f"/private{self.forbidden}")
        self.crawl.crawler.engine.crawl(self.crawl.request(url))

    @rule(seconds=st.sampled_from([0, 3]), pause=st.sampled_from([0, 1, 9]))
    def plan_an_answer(self, seconds, pause):
        self.next_answers.append((seconds, pause))

    @rule(seconds=st.sampled_from([0.001, 0.5, 2, 6]))
    def wait(self, seconds):
        self.sim.run(seconds)

    def teardown(self):
        if not hasattr(self, "sim"):
            return
        self.sim.run(2000, until=self.is_done)
        self.sim.run(100)
        left_behind = self.left_behind()
        self.sim.__exit__(None)
        assert left_behind == {}
        delivered = self.crawl.pages + [response.url for response in self.outside]
        assert sorted(delivered) == sorted(self.asked_at.keys() - self.cancelled)
        assert self.crawl.reasons == ["disallowed"] * self.forbidden
        for site, delay in zip(self.web, DELAYS, strict=True):
            assert len(site.fetches) <= 1
            self.judge(site, delay)

    def is_done(self):
        done = len(self.crawl.pages) + len(self.outside) + len(self.crawl.errors)
        return done == len(self.asked_at) + self.forbidden - len(self.cancelled)

    def left_behind(self):
        dispatcher = dispatcher_of(self.crawl.crawler)
        parts = dispatcher.capacity
        found = {
            "downloads": parts.downloads,
            "uncounted": parts.uncounted,
            "fetches": parts.fetches,
            "media": dispatcher._scraping.downloads,
        }
        for host in parts.sites.hosts.values():
            names = ("turn", "reservation", "in_flight", "alone")
            found[f"{host.name} waiting"] = host.gate.line.size
            found |= {f"{host.name} {name}": getattr(host.gate, name) for name in names}
        return {name: value for name, value in found.items() if value}

    def judge(self, site, delay):
        for index, visit in enumerate(site.visits):
            earlier = [one for one in site.visits[:index] if delay or one.answered_at < visit.at]
            ends = [one.answered_at + max(delay, self.pauses[id(one)]) for one in earlier]
            assert visit.at >= max(ends, default=0), "early"
            if self.sim.setup is ADDON and not (any(self.pauses.values()) or self.cancelled):
                assert visit.at < max([*ends, self.asked_at[site.url(visit.path)]]) + 0.1, "late"


TestCrawling = Crawling.TestCase
TestCrawling.settings = settings(max_examples=80, stateful_step_count=40)


def test_a_cancelled_download_gives_up_its_place_in_the_line(either_sim):
    site, other = either_sim.site(paced(5)), either_sim.site()
    crawl = either_sim.start([site.url()], DOWNLOADER_MIDDLEWARES={Answering: 700})
    crawl.crawler.signals.connect(stay_open, signals.spider_idle)

    def download(request):
        started = deferred_from_coro(crawl.crawler.engine.download_async(request))
        either_sim.run(1)
        return started

    download(Request(other.url(), meta={"interfere": "answer"}))
    download(Request(site.url("/cancelled"))).addErrback(lambda _: None).cancel()
    download(Request(site.url("/next")))
    either_sim.run(10)
    assert site.paths == ["/", "/next"]


def test_waking_costs_one_look_however_many_queues_wait():
    round_robin, looks = RoundRobin(lambda at: None), []
    for queue in range(1000):
        round_robin.add(queue)
    round_robin.take(lambda *_: Wait("", "slot"), 0)
    round_robin.wake("slot")
    assert round_robin.take(lambda queue, _: looks.append(queue), 0) == 0
    assert round_robin.take(lambda queue, _: looks.append(queue) or Wait("", "slot"), 0) is None
    assert looks == [0, 1]


def test_every_paced_site_goes_the_moment_that_it_may(sim):
    sites = [sim.site(paced(10 + number)) for number in range(40)]
    sim.crawl([url for site in sites for url in site.urls(4)], CONCURRENT_REQUESTS=4)
    for number, site in enumerate(sites):
        waits = [later.at - earlier.answered_at for earlier, later in pairwise(site.visits)]
        assert [round(wait, 1) for wait in waits] == [10 + number] * 3


@pytest.mark.skipif(scrapy.version_info < (2, 15), reason="Scrapy 2.14 sends nothing at 0")
def test_no_limit_on_concurrency_is_never_a_full_downloader(either_sim):
    site = either_sim.site(Answer(paced(1), after=1), {"*": page()})
    assert len(either_sim.crawl(site.urls(20), CONCURRENT_REQUESTS=0).pages) == 20
    assert "WARNING" not in either_sim.log


def test_a_request_that_waits_for_new_rules_keeps_no_turn_from_their_fetch(sim):
    www = sim.site(paced(5), host="www.shop.test")
    bare = sim.site(redirect(www.url("/robots.txt")), host="shop.test")
    crawl = sim.start([www.url(), *bare.urls(5)], setup=MIDDLEWARE, ROBOTS_PLUS_CACHE_TTL=7)
    assert len(crawl.finish(600).pages) == 6


def test_an_unpaced_origin_is_not_parked_behind_a_paced_one_of_its_host(sim):
    slow = sim.site(paced(86400), host="shop.test")
    fast = sim.site("", {"/page3": [pause(5), page()]}, host="shop.test")
    crawl = sim.start(slow.urls(2) + fast.urls(30)).finish(600)
    assert len(crawl.pages) == 31


def test_one_request_that_is_downloaded_twice_at_once_keeps_the_delay(sim):
    site = sim.site(paced(5))
    crawl, request = sim.start([site.url("/first")]), Request(site.url())
    for _ in range(2):
        deferred_from_coro(crawl.crawler.engine.download_async(request)).addErrback(lambda _: None)
    crawl.finish(600)
    assert len(site.visits) == 3
    assert min(site.gaps) >= 5


def test_forbidden_pages_take_none_of_a_sites_time(sim):
    """Scrapy 2.14 holds each denied request for 0.1 s, which must not hold up its site's queue."""
    site = sim.site(paced(2))
    sim.crawl([site.url("/first"), *site.urls(10, "/private"), site.url("/last")])
    assert [visit.path for visit in site.visits] == ["/first", "/last"]
    assert site.visits[1].at - site.visits[0].answered_at == pytest.approx(2, abs=0.01)


def test_redirects_over_three_sites_of_one_host_come_to_an_end(sim):
    """Ports stand in for the schemes of http://shop, https://shop and https://www.shop."""
    plain, secure = sim.site(host="shop.test"), sim.site(host="shop.test")
    www = sim.site(host="www.shop.test")
    plain.answers["*"] = lambda arrival: redirect(secure.url(arrival.path), 301)
    secure.answers["*"] = lambda arrival: redirect(www.url(arrival.path), 301)
    crawl = sim.start(plain.urls(40))
    sim.run(600, until=lambda: crawl.reason)
    assert (crawl.reason, len(crawl.pages)) == ("finished", 40)


@pytest.mark.parametrize("has_a_job", [False, True])
@pytest.mark.parametrize("link", ["whatsapp://send?text=", "mailto://", "http://a.test:0/"])
def test_links_without_a_site_fail_as_in_stock_and_hold_up_nothing(sim, link, has_a_job):
    site, job = sim.site(RULES), str(sim.folder / "job") if has_a_job else None
    urls = [f"{link}{number}" for number in range(20)] + site.urls(3)
    crawl = sim.start(urls, CONCURRENT_REQUESTS_PER_DOMAIN=1, JOBDIR=job).finish(60)
    assert (len(crawl.pages), len(crawl.errors)) == (3, 20)
