"""The pace of a site that names none is learned from its refusals."""

import random
import re
from itertools import chain

import pytest

from ..lab import RESET, Answer, links, page, redirect
from ..lab.answers import DOWN, RULES, down_until, paced, pause
from ..lab.limiters import FixedWindow, TokenBucket, ratelimit_header
from ..lab.simulation import EPOCH
from .common import add_to, lasted

REFUSAL = Answer(status=429)


def limited(sim, limiter, pages, **settings):
    """The time against the least possible, once every page has arrived."""
    site = sim.site(RULES, {"*": limiter})
    crawl = sim.crawl(site.urls(pages), **settings)
    assert len(crawl.pages) == pages
    assert crawl.errors == []
    return (site.visits[-1].at - site.visits[0].at) / limiter.least_seconds(pages)


@pytest.mark.parametrize(
    ("limiter", "slowest"),
    [
        (lambda: TokenBucket(2, 1), 1.2),
        (lambda: TokenBucket(10, 10, status=503, after=0.4), 1.2),
        (lambda: FixedWindow(20, 60), 1.5),
    ],
    ids=["bucket", "slow bucket", "window"],
)
@pytest.mark.usefixtures("few_looks_at_the_store")
def test_a_limiter_is_found(either_sim, limiter, slowest):
    assert limited(either_sim, limiter := limiter(), 1000) < slowest
    assert limiter.refused < 100


@pytest.mark.parametrize(
    "announce",
    [
        ratelimit_header,
        lambda left, seconds: {"RateLimit": f"limit=20, remaining={left}, reset={seconds}"},
        lambda left, seconds: {"RateLimit-Remaining": left, "RateLimit-Reset": seconds},
    ],
)
def test_an_announced_quota_is_not_overrun(either_sim, announce):
    assert limited(either_sim, limiter := FixedWindow(20, 10, announce, after=0.3), 100) < 1.2
    assert limiter.refused <= 1  # The first used-up quota is tested.


def test_a_reset_may_be_a_date(sim):
    def announce(left, seconds):
        return {"X-RateLimit-Remaining": left, "X-RateLimit-Reset": EPOCH + sim.now + seconds}

    assert limited(sim, limiter := FixedWindow(20, 10, announce), 100) < 1.2
    assert limiter.refused <= 1  # The first used-up quota is tested.


@pytest.mark.parametrize("value", ["", "-1", "nan", "1e999", "9" * 5000, "é", ",,", '"a";r=-1;t=x'])
def test_a_header_that_makes_no_sense_is_ignored(sim, value):
    headers = {"RateLimit": value, "X-RateLimit-Remaining": 0, "X-RateLimit-Reset": value}
    site = sim.site(RULES, {"*": Answer(headers=headers)})
    crawl = sim.crawl(site.urls(30))
    assert len(crawl.pages) == 30
    assert lasted(crawl) < 1


def test_retry_after_0_is_a_bare_refusal(sim):
    assert limited(sim, limiter := TokenBucket(5, 3, headers={"Retry-After": 0}), 200) < 1.3
    assert limiter.refused < 30


@pytest.mark.parametrize("failure", [RESET, DOWN, REFUSAL], ids=["reset", "503", "429"])
def test_the_pace_is_back_within_ten_successes_of_an_outage(either_sim, failure):
    site = either_sim.site(RULES, {"*": down_until(either_sim, 100, failure, page())})
    assert len(either_sim.crawl(site.urls(200)).pages) == 200
    served = [visit.at for visit in site.visits][-200:]
    assert len(site.visits) < 225
    assert served[-1] - served[10] < 0.3


def test_broken_pages_get_the_usual_tries_and_slow_nothing(either_sim):
    site = either_sim.site(RULES, {f"/page{number}": DOWN for number in (20, 50, 80)})
    crawl = either_sim.crawl(site.urls(100))
    assert len(site.paths) == 106
    assert crawl.reasons == ["HttpError"] * 3
    assert "robots_plus/refusals" not in crawl.stats


@pytest.mark.parametrize(("failure", "seconds"), [(DOWN, 14), (REFUSAL, 110)], ids=["503", "429"])
def test_a_next_page_chain_outlasts_a_short_outage(either_sim, failure, seconds):
    last = down_until(either_sim, seconds, failure, page())
    site = either_sim.site(RULES, {"/": [page(links("/next")), last], "/next": last})
    assert len(either_sim.crawl([site.url()], spider={"follow": True}).pages) == 2


@pytest.mark.parametrize(
    ("failure", "reason"), [(REFUSAL, "overloaded"), (pause(5), "delay_too_long")]
)
def test_one_url_that_says_not_now_holds_a_crawl_for_two_minutes(either_sim, failure, reason):
    site = either_sim.site(RULES, {"/": page(links("/next")), "/next": failure})
    crawl = either_sim.crawl([site.url()], spider={"follow": True})
    assert crawl.reasons == [reason]
    assert 60 < lasted(crawl) < 123


def test_a_url_that_times_out_gets_one_try_more_than_in_stock(sim):
    site = sim.site(RULES, {"/": page(links("/next")), "/next": Answer(after=999)})
    sim.crawl([site.url()], spider={"follow": True})
    assert site.paths.count("/next") == 4


def test_a_refusal_is_retried_only_where_scrapy_would(sim):
    site = sim.site(RULES, {"*": [REFUSAL, page()]})
    crawl = sim.crawl([{"url": site.url(), "meta": {"dont_retry": True}}])
    assert site.paths == ["/"]
    assert crawl.reasons == ["HttpError"]


def test_a_retry_gets_past_the_cached_refusal(sim):
    cache = {"HTTPCACHE_ENABLED": True, "HTTPCACHE_DIR": str(sim.folder)}
    assert limited(sim, TokenBucket(5, 3), 40, **cache) < 2


def test_errors_through_several_proxies_do_not_count(sim):
    site = sim.site(RULES, {"*": RESET})
    proxied = [{"url": url, "meta": {"proxy": f"http://{url[-1]}.test"}} for url in site.urls(9)]
    crawl = sim.crawl(proxied)
    assert len(site.visits) == 27
    assert "robots_plus/refusals" not in crawl.stats


@pytest.mark.parametrize("setting", ["ROBOTS_PLUS_BACKOFF", "ROBOTS_PLUS_OBEY_CRAWL_DELAY"])
def test_it_can_be_turned_off(sim, setting):
    site = sim.site(RULES, {"*": REFUSAL})
    crawl = sim.crawl(site.urls(10), **{setting: False})
    assert len(site.visits) == 30
    assert lasted(crawl) < 1


def test_a_learned_delay_never_undercuts_the_crawl_delay(either_sim):
    site = either_sim.site(paced(1), {"*": TokenBucket(0.4, 1)})
    assert len(either_sim.crawl(site.urls(60)).pages) == 60
    assert min(site.gaps) >= 1


@pytest.mark.parametrize("seed", range(4))
def test_workers_on_a_store_learn_together(sim, seed):
    random.seed(seed)
    site = sim.site(RULES, {"*": (limiter := TokenBucket(2, 3))})
    store = {"ROBOTS_PLUS_STORE": f"sqlite:///{sim.folder}/db"}
    workers = [sim.start(site.urls(100, f"/{name}"), **store) for name in "abc"]
    assert [len(worker.finish().pages) for worker in workers] == [100] * 3
    assert limiter.refused < 45
    assert lasted(max(workers, key=lasted)) < 1.3 * limiter.least_seconds(300)


def test_what_was_learned_is_shown(either_sim):
    report = either_sim.folder / "report.html"
    limited(either_sim, limiter := TokenBucket(1, 3), 200, ROBOTS_PLUS_REPORT=str(report))
    assert either_sim.log.count("Slowing down for site0.test, which gave HTTP 429") == 1
    assert "1 slowed; slowest site0.test: learned delay" in either_sim.log
    refusals = int(re.search(r"(\d+)  site0.test  refusals; learned delay", either_sim.log)[1])
    assert 0 <= limiter.refused - refusals <= 15  # It takes some failures to confirm a limit.
    assert f"refusals: {refusals}" in report.read_text()


def test_the_length_of_our_own_outage_is_not_learned_as_a_pace(sim):
    began_at = sim.now

    def new_site():
        first = iter([Answer(status=429)])
        return sim.site(
            RULES, {"*": lambda one: RESET if 0.5 < one.at - began_at < 20 else next(first, page())}
        )

    urls = [url for _ in range(100) for url in new_site().urls(12)]
    crawl = sim.crawl(urls, CONCURRENT_REQUESTS=100, CONCURRENT_REQUESTS_PER_DOMAIN=1)
    assert crawl.errors == []
    assert crawl.closed_at - began_at < 40


def quota(remaining, seconds):
    return {"X-RateLimit-Remaining": remaining, "X-RateLimit-Reset": seconds}


def test_one_error_does_not_make_a_constant_quota_hold_for_good(sim):
    served = Answer(headers=quota(0, 60))
    site = sim.site(RULES, {"*": served, "/page20": [Answer("", 503, quota(0, 60)), served]})
    crawl = sim.crawl(site.urls(200))
    assert len(crawl.pages) == 200
    assert lasted(crawl) < 200


def test_a_quota_of_one_request_in_minutes_is_not_learned_anew_for_each_page(sim):
    site = sim.site(RULES, {"*": (limiter := FixedWindow(1, 300, quota))})
    crawl = sim.crawl(site.urls(12), CONCURRENT_REQUESTS_PER_DOMAIN=1)
    assert limiter.refused < len(crawl.pages)


def test_pauses_between_served_pages_do_not_add_up(sim):
    site = sim.site(RULES, {"*": FixedWindow(1, 10, quota)})
    assert len(sim.crawl(site.urls(100), ROBOTS_PLUS_MAX_PAUSE=200).pages) == 100


def behind_redirects(sim, site, hops=1):
    """Another site of the same host, whose server redirects each page towards this one."""
    front = sim.site(RULES, {"*": lambda one: redirect(site.url(one.path), 301)}, host="shop.test")
    return front if hops == 1 else behind_redirects(sim, front, hops - 1)


@pytest.mark.parametrize("hops", [1, 2])
@pytest.mark.parametrize(("rate", "size"), [(1, 1), (2, 1), (2, 5), (10, 5)])
def test_redirects_in_front_of_a_limiter_do_not_hide_it(sim, hops, rate, size):
    limiter = TokenBucket(rate, size, status=503)
    www = sim.site(RULES, {"*": limiter}, host="www.shop.test")
    assert len(sim.crawl(behind_redirects(sim, www, hops).urls(200)).pages) == 200


def test_redirects_lead_past_a_section_that_says_not_now(sim):
    refusing = dict.fromkeys((f"/page{number}" for number in range(50, 125)), Answer(status=429))
    www = sim.site(RULES, refusing, host="www.shop.test")
    assert len(sim.crawl(behind_redirects(sim, www).urls(300)).pages) == 225


@pytest.mark.parametrize("latency", [0.01, 0.05])
@pytest.mark.parametrize(("rate", "size"), [(0.5, 1), (1, 1), (2, 5), (10, 5)])
def test_nor_do_files_that_it_spares(either_sim, rate, size, latency):
    sim, files = either_sim, [f"/file{number}" for number in range(100)]
    sim.latency, limiter = latency, TokenBucket(rate, size, status=503)
    site = sim.site(RULES, {"*": limiter, **dict.fromkeys(files, page())})
    urls = chain.from_iterable(zip(site.urls(100), map(site.url, files), strict=True))
    assert len(sim.crawl(list(urls)).pages) == 200


def test_looking_for_such_a_limiter_costs_broken_urls_one_short_rest(sim):
    broken = [f"/page{number}" for number in range(5, 400, 20)]
    site, other = sim.site(RULES, dict.fromkeys(broken, DOWN)), sim.site(RULES)
    crawl = sim.start(site.urls(400))
    sim.run(10, until=lambda: site.visits and sim.now > site.visits[-1].at + 0.5)
    add_to(crawl, other.urls(50))
    assert len(crawl.finish().pages) == 430
    assert [round(gap) for gap in site.gaps if gap > 0.9] == [1]
    assert other.visits[-1].at < site.visits[-1].at
    assert max(map(site.paths.count, broken)) <= 4


@pytest.mark.parametrize("seed", range(3))
def test_a_flaky_site_is_not_taken_for_such_a_limiter(sim, seed):
    dice = random.Random(seed)
    site = sim.site(RULES, {"*": lambda _: DOWN if dice.random() < 0.2 else page()})
    sim.latency = 0.05
    assert lasted(sim.crawl(site.urls(400), RETRY_TIMES=1)) < 15
