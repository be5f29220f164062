"""Who shares one pace, with no store set."""

import shutil
from itertools import pairwise
from unittest.mock import Mock

import pytest
from twisted.internet.task import deferLater

from scrapy_robots_plus.crawl.common import threads

from ..lab import RESET, Answer, page, redirect
from ..lab.answers import RULES, paced, pause


def shortest_gap(*sites):
    times = sorted(visit.at for site in sites for visit in site.visits)
    return min(later - earlier for earlier, later in pairwise(times))


@pytest.mark.parametrize(
    ("hosts", "pace_by", "shared"),
    [
        (["shop.test", "www.shop.test"], "host", True),
        (["a.shop.test", "b.shop.test"], "host", False),
        (["a.shop.test", "b.shop.test"], "domain", True),
        (["a.shop.co.uk", "shop.co.uk"], "domain", True),
        (["one.co.uk", "two.co.uk"], "domain", False),
        (["10.0.0.1", "11.0.0.1"], "domain", False),
    ],
)
def test_names_that_share_a_pace(either_sim, hosts, pace_by, shared):
    one, other = (either_sim.site(paced(5), host=host) for host in hosts)
    either_sim.crawl(one.urls(2) + other.urls(2), ROBOTS_PLUS_PACE_BY=pace_by)
    assert (shortest_gap(one, other) >= 5) == shared


def test_a_wait_left_by_another_run_says_so_and_names_the_file(sim):
    site = sim.site(paced(100))
    sim.crawl(site.urls(1))
    sim.crawl(site.urls(1))
    assert len(site.fetches) == 2
    assert site.gaps[0] >= 100
    assert f"another run began. It is kept in sqlite:///{sim.home}" in sim.log


def test_loopback_ports_do_not_affect_each_other_across_runs(sim):
    one, other = (sim.site(paced(100), host="127.0.0.1") for _ in range(2))
    sim.crawl(one.urls(1))
    sim.crawl(other.urls(1))
    assert shortest_gap(one, other) < 1


@pytest.mark.parametrize(("robots", "answer"), [(paced(200), page()), (RULES, pause(200))])
def test_a_job_takes_its_waits_to_another_machine(sim, robots, answer):
    site, job = sim.site(robots, {"*": [answer, page()]}), {"JOBDIR": str(sim.folder / "job")}
    sim.crawl(site.urls(1), RETRY_ENABLED=False, **job)
    shutil.rmtree(sim.home / "home")
    sim.crawl(site.urls(2, "/page0?"), **job)
    assert site.gaps[0] >= 200


def test_crawls_of_one_process_share_a_pace_without_the_file(sim):
    (sim.home / "home").write_text("not a folder")
    site = sim.site(paced(5), host="no-file.test")
    for crawl in [sim.start(site.urls(20, f"/{name}")) for name in "ab"]:
        crawl.finish()
    assert len(site.paths) == 40
    assert min(site.gaps) >= 5
    assert sim.log.count("not jointly with other processes") == 2


def test_a_redirect_of_robots_txt_takes_its_targets_turn(either_sim):
    target = either_sim.site(paced(5), {"/rules": RULES})
    site = either_sim.site(
        Answer(status=302, headers=redirect(target.url("/rules")).headers, after=1)
    )
    assert len(either_sim.crawl(target.urls(2) + site.urls(1)).pages) == 3
    assert "/rules" in target.paths
    assert min(target.gaps) >= 5


def test_a_dead_proxy_does_not_keep_old_rules_in_force(either_sim):
    def robots(arrival):
        if len(site.fetches) == 1:
            return paced(10)
        return RESET if arrival.headers["x-via"] == "dead" else "User-agent: *\nDisallow: /"

    site = either_sim.site(robots)
    requests = [
        {"url": url, "meta": {"proxy": f"http://{name}.test"}, "headers": {"X-Via": name}}
        for url, name in zip(site.urls(10), ["dead", "live"] * 5, strict=True)
    ]
    either_sim.crawl(requests, ROBOTS_PLUS_CACHE_TTL=15)
    assert len(site.paths) == 2


def test_a_user_without_a_home_folder_can_crawl(sim, monkeypatch):
    monkeypatch.setattr(
        "scrapy_robots_plus.core.stores.user.user_cache_path", Mock(side_effect=RuntimeError)
    )
    assert len(sim.crawl(sim.site(paced(1), host="no-home.test").urls(2)).pages) == 2
    assert "there is no cache folder" in sim.log


def test_pauses_of_many_hosts_reach_a_busy_crawl_together(sim, monkeypatch):
    def answering_late(future):
        return deferLater(sim.reactor, 0.05, lambda result: result, future.result())

    monkeypatch.setattr(threads, "awaitable_of", answering_late)
    settings = {"ROBOTS_PLUS_STORE": f"sqlite:///{sim.folder}/db", "CONCURRENT_REQUESTS": 100}
    sites = [sim.site(RULES, {"/stop": pause(100), "*": Answer(after=0.5)}) for _ in range(40)]
    busy_urls = [url for site in sites for url in site.urls(20)]
    sim.start(busy_urls, CONCURRENT_REQUESTS_PER_DOMAIN=1, **settings)
    sim.run(2)
    sim.start([site.url("/stop") for site in sites], **settings)
    sim.run(10)
    for site in sites:
        (paused_at,) = (visit.at for visit in site.visits if visit.path == "/stop")
        assert site.visits[-1].at < paused_at + 1
