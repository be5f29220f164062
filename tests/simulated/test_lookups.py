"""When robots.txt is asked for again."""

from itertools import pairwise

import pytest

from scrapy_robots_plus import RobotsTxt

from ..crawls.common import RULES, paced
from ..lab import RESET, Answer


def intervals(site):
    return [round(later.at - earlier.at) for earlier, later in pairwise(site.fetches)]


def test_failures_are_retried_and_then_denied(either_sim):
    sites = [either_sim.site(answer) for answer in (Answer(status=429), Answer(status=500), RESET)]
    crawl = either_sim.crawl([*(site.url() for site in sites), "http://nowhere.invalid/"])
    assert crawl.reasons == ["unreachable"] * 4
    assert [(intervals(site), site.paths) for site in sites] == [([1, 4, 15], [])] * 3
    messages = {failure.request.url: str(failure.value) for failure in crawl.errors}
    assert messages["http://nowhere.invalid/"].endswith("after 2 attempts")
    assert messages[sites[1].url()].endswith("gave HTTP 500, after 4 attempts")
    assert crawl.stats["robots_plus/sites/unreachable"] == 4


@pytest.mark.parametrize(("max_age", "lifetime"), [(None, 900), (0, 300), (400, 400), (10**9, 900)])
def test_expiry(either_sim, max_age, lifetime):
    site = either_sim.site(Answer(paced(10), headers={"Cache-Control": f"max-age={max_age}"}))
    either_sim.crawl(site.urls(100), ROBOTS_PLUS_CACHE_TTL=900)
    assert lifetime <= intervals(site)[0] <= lifetime + 10


def test_an_old_file_stands_in_for_a_minute_even_across_eviction(either_sim):
    site, other = either_sim.site([paced(1), RESET]), either_sim.site(paced(1))
    urls = [url for pair in zip(site.urls(150), other.urls(150), strict=True) for url in pair]
    either_sim.crawl(urls, ROBOTS_PLUS_CACHE_TTL=10, ROBOTS_PLUS_CACHE_SIZE=1)
    assert len(site.paths) == 150
    assert [interval // 10 for interval in intervals(site)] == [1, 6, 6]


def test_only_a_changed_file_is_parsed_again(sim, monkeypatch):
    parsed = []
    monkeypatch.setattr(RobotsTxt, "parse", lambda *a, **_: parsed.append(a[0]) or RobotsTxt(a[0]))
    site = sim.site([paced(10), paced(10), paced(11)])
    sim.crawl(site.urls(5), ROBOTS_PLUS_CACHE_TTL=5)
    assert (len(site.fetches), parsed) == (6, [paced(10).encode(), paced(11).encode()])


def test_rules_that_expire_at_once_hold_no_request_for_ever(either_sim):
    site = either_sim.site(RULES)
    crawl = either_sim.crawl(site.urls(3), ROBOTS_PLUS_CACHE_TTL=0.1, DOWNLOAD_DELAY=2)
    assert len(crawl.pages) == 3


def test_a_turn_is_held_past_its_lease(sim):
    site = sim.site(paced(1), {"/slow": Answer(after=100)})
    store = f"sqlite:///{sim.folder}/db"
    sim.start([site.url("/slow")], ROBOTS_PLUS_STORE=store)
    sim.run(1)
    sim.crawl(site.urls(1), ROBOTS_PLUS_STORE=store)
    assert 101 <= site.gaps[0] < 103
