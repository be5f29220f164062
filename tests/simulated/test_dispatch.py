"""The queue and the middleware as a crawl wires them, judged by the sites' logs."""

from itertools import pairwise

import pytest
import scrapy
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, rule
from scrapy import signals
from scrapy.utils.defer import deferred_from_coro

from scrapy_robots_plus.crawl.round_robin import RoundRobin
from scrapy_robots_plus.politeness.engine import Wait

from ..lab import ADDON, MIDDLEWARE, Answer, page
from ..lab.answers import paced
from ..lab.simulation import Simulation
from .common import stay_open

DELAYS = [0, 2, 5]
ROOMY = {"RETRY_TIMES": 99, "CONCURRENT_REQUESTS": 50, "CONCURRENT_REQUESTS_PER_DOMAIN": 50}


class Crawling(RuleBasedStateMachine):
    sites = st.sampled_from(range(len(DELAYS)))

    @initialize(setup=st.sampled_from([ADDON, ADDON, MIDDLEWARE]), cache=st.sampled_from([1, 9]))
    def start(self, setup, cache):
        self.sim = Simulation(None, setup).__enter__()
        self.web = [self.sim.site(paced(delay), {"*": self.answer}) for delay in DELAYS]
        self.next_answers, self.pauses, self.asked_at, self.outside = [], {}, {}, []
        self.forbidden = 0
        self.crawl = self.sim.start(ROBOTS_PLUS_CACHE_SIZE=cache, **ROOMY)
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
            deferred_from_coro(engine.download_async(request)).addCallback(self.outside.append)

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
        self.sim.__exit__(None)
        assert sorted(self.crawl.pages + [r.url for r in self.outside]) == sorted(self.asked_at)
        assert self.crawl.reasons == ["disallowed"] * self.forbidden
        for site, delay in zip(self.web, DELAYS, strict=True):
            assert len(site.fetches) <= 1
            self.judge(site, delay)

    def is_done(self):
        done = len(self.crawl.pages) + len(self.outside) + len(self.crawl.errors)
        return done == len(self.asked_at) + self.forbidden

    def judge(self, site, delay):
        for index, visit in enumerate(site.visits):
            earlier = [one for one in site.visits[:index] if delay or one.answered_at < visit.at]
            ends = [one.answered_at + max(delay, self.pauses[id(one)]) for one in earlier]
            assert visit.at >= max(ends, default=0), "early"
            if self.sim.setup is ADDON and not any(self.pauses.values()):
                assert visit.at < max([*ends, self.asked_at[site.url(visit.path)]]) + 0.1, "late"


TestCrawling = Crawling.TestCase
TestCrawling.settings = settings(max_examples=80, stateful_step_count=40)


def test_waking_costs_one_look_however_many_queues_wait():
    round_robin, looks = RoundRobin(), []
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
