"""No request reaches a site sooner than it asked."""

from itertools import pairwise

import pytest

from ..lab import MIDDLEWARE, RESET, Answer, redirect
from ..lab.answers import RULES, paced
from .common import EVENT_LOOPS, INTERFERING, interfere

# Without a delay, Scrapy's slot lets a burst of requests through whatever its concurrency.
ONE_AT_A_TIME = {"CONCURRENT_REQUESTS_PER_DOMAIN": 1, "DOWNLOAD_DELAY": 0.1}


def busy(seconds, status=429):
    return Answer(status=status, headers={"Retry-After": seconds})


@pytest.mark.parametrize(
    "settings",
    [{}, {"DOWNLOAD_DELAY": 0.2}, {"AUTOTHROTTLE_ENABLED": True, "AUTOTHROTTLE_START_DELAY": 0.2}],
    ids=["plain", "jitter", "autothrottle"],
)
def test_the_delay_runs_from_the_end_of_each_page(either, settings):
    site = either.site(paced(0.2), {"*": Answer(after=0.1)})
    crawl = either.crawl(site.urls(6), **settings)
    assert crawl.stats["robots_plus/paced_requests"] == len(site.paths) == 6
    assert min(b.at - a.answered_at for a, b in pairwise(site.visits)) >= 0.2


@pytest.mark.parametrize("position", [1, 560, 999])
def test_retries_and_redirects_count_at_any_position(lab, position):
    site = lab.site(
        "User-agent: *\nRequest-rate: 10/1s\n", {"/bad": Answer(status=500), "/go": redirect("/to")}
    )
    positions = {"scrapy_robots_plus.RobotsPlusMiddleware": position}
    lab.crawl([site.url("/bad"), site.url("/go")], MIDDLEWARE, DOWNLOADER_MIDDLEWARES=positions)
    assert sorted(site.paths) in (["/bad"] * tries + ["/go", "/to"] for tries in (3, 4))
    assert min(site.gaps) >= 0.1


@pytest.mark.parametrize("loop", EVENT_LOOPS)
def test_a_dropped_connection_is_not_retried_at_once_by_the_client(lab, loop):
    site = lab.site(paced(0.2), {"*": ["ok", RESET, "ok"]})
    assert len(lab.crawl(site.urls(3), **loop).notes("page")) == 3
    assert len(site.paths) == 4
    assert min(site.gaps) >= 0.2


def test_ports_and_slots_of_one_host_share_its_turn(either):
    first = either.site(paced(0.2))
    second = either.site(paced(0.2), host=first.host)
    urls = first.urls(3) + second.urls(3)
    either.crawl([{"url": url, "meta": {"download_slot": url}} for url in urls])
    times = sorted(visit.at for visit in first.visits + second.visits)
    assert len(times) == 6
    assert min(later - earlier for earlier, later in pairwise(times)) >= 0.2


@pytest.mark.parametrize("position", [10, 700])
def test_other_middlewares_neither_leak_nor_block_a_turn(either, position):
    site = either.site(paced(0.1))
    actions = [["drop"], ["answer"], ["download", site.url("/login")], ["nothing"]]
    requests = [interfere(url, *action) for url, action in zip(site.urls(4), actions, strict=True)]
    either.crawl(requests, DOWNLOADER_MIDDLEWARES={INTERFERING: position})
    assert sorted(site.paths) == ["/login", "/page2", "/page3"]
    assert min(site.gaps) >= 0.1


def test_a_delay_above_the_limit_is_neither_shortened_nor_awaited(either):
    site = either.site(paced(3600))
    crawl = either.crawl(site.urls(4))
    assert len(site.paths) == 1
    assert crawl.reasons == ["delay_too_long"] * 3
    assert "Crawl-delay: 3600 (line 3)" in crawl.notes("error")[0]["message"]
    assert crawl.log.count("ROBOTS_PLUS_MAX_DELAY") == 1


def test_pacing_can_be_turned_off_while_the_rules_stay(either):
    site = either.site(paced(200), {"/page0": busy(200)})
    urls = [*site.urls(3), site.url("/private")]
    either.crawl(urls, ROBOTS_PLUS_OBEY_CRAWL_DELAY=False, RETRY_ENABLED=False)
    assert sorted(site.paths) == ["/page0", "/page1", "/page2"]


@pytest.mark.parametrize("robots", [RULES, paced(0.05)], ids=["unpaced", "paced"])
def test_retry_after_holds_requests_already_in_the_slot(either, robots):
    slow_refusal = busy(1, 503)
    slow_refusal.after = 0.5
    site = either.site(robots, {"*": [slow_refusal, "ok"]})
    crawl = either.crawl(site.urls(5), **ONE_AT_A_TIME)
    assert len(crawl.notes("page")) == 5
    assert site.visits[1].at - site.visits[0].answered_at >= 1
    assert crawl.stats["robots_plus/pauses"] == 1


def test_a_pause_also_puts_off_the_next_robots_txt_fetch(either):
    site = either.site(RULES, {"*": [busy(2), "ok"]})
    site.answers["*"][0].after = 0.6
    either.crawl(site.urls(1), ROBOTS_PLUS_CACHE_TTL=0.5)
    assert site.log[2].at - site.log[1].answered_at >= 2


def test_a_pause_above_the_limit_denies(either):
    site = either.site(RULES, {"*": busy(86400)})
    crawl = either.crawl(site.urls(3), ROBOTS_PLUS_MAX_PAUSE=30, **ONE_AT_A_TIME)
    assert len(site.paths) == 1
    assert crawl.reasons == ["delay_too_long"] * 3


def test_a_full_downloader_draws_advice_once_and_only_without_the_queue(lab):
    site = lab.site(paced(0.1))
    alone = lab.crawl(site.urls(8), MIDDLEWARE, CONCURRENT_REQUESTS=2)
    assert alone.log.count('"scrapy_robots_plus.PoliteQueue" to your settings') == 1
    assert "WARNING" not in lab.crawl(site.urls(8), CONCURRENT_REQUESTS=2).log
