"""A long pause binds its host for a minute, and then only the paths that asked for it."""

import json
import shutil

import pytest

from scrapy_robots_plus.cli import main
from scrapy_robots_plus.core.pacing.pauses import Pause, covers, widened
from scrapy_robots_plus.crawl.flow import capacity

from ..crawls.common import with_files
from ..lab import Answer, page
from ..lab.answers import RULES, down_until, paced, pause
from .common import busy, lasted

IN_ORDER = {"CONCURRENT_REQUESTS": 1}


@pytest.mark.parametrize(
    ("paths", "path", "is_covered"),
    [("/a", "/a", True), ("/a", "/ab", False), ("/a/", "/a/b", False), ("/a/*", "/a/b/c", True)],
)
def test_what_paths_cover(paths, path, is_covered):
    assert covers(paths, path) is is_covered


@pytest.mark.parametrize(
    ("served", "refused", "paths"),
    [
        (None, ["/api/search/b"], None),
        (None, ["/api/search/b", "/api/search/c"], "/api/search/*"),
        (None, ["/api/search/b", "/api/sea"], "/api/*"),
        (None, ["/api/search/b", "/shop"], "/*"),
        (None, ["/api/users/*"], "/api/*"),
        ("/shop", ["/api/items", "/api/users"], "/api/*"),
        ("/api/users", ["/api/items", "/api/more"], None),
        ("/api/users", ["/api/search/b", "/api/search/c"], "/api/search/*"),
    ],
)
def test_three_paths_widen_a_pause_unless_their_folder_has_served(served, refused, paths):
    pauses = [Pause(path, refused_at=1) for path in ("/api/search/a", *refused)]
    pauses[0].note_served("/api/search/d", 0)
    if served:
        pauses[0].note_served(served, 2)
    assert widened(pauses[-1], pauses) == paths


@pytest.mark.parametrize("after", [0.01, 1], ids=["refused first", "served first"])
@pytest.mark.parametrize("refused", [(20, 22), (20, 21, 22)])
def test_urls_that_are_refused_among_served_ones_close_no_site(either_sim, refused, after):
    later = Answer(status=503, headers={"Retry-After": 86400}, after=after)
    site = either_sim.site(RULES, {"*": Answer(after=0.5)} | {f"/page{n}": later for n in refused})
    assert len(either_sim.crawl(site.urls(60)).pages) == 60 - len(refused)
    assert len(either_sim.crawl(site.urls(5, "/other")).pages) == 5


def with_used_up_route(sim, seconds=1800):
    site = sim.site(RULES, {"/search": down_until(sim, seconds, pause(seconds), page())})
    return site, site.urls(20, "/search?q=") + site.urls(40)


def assert_only_the_route_waited(site, crawl):
    assert len(crawl.pages) == 60
    began_at = site.visits[0].at
    searches = [one.at - began_at for one in site.visits if one.path == "/search"]
    others = [one.at - began_at for one in site.visits if one.path != "/search"]
    assert not [at for at in searches if 1 < at < 1800]
    assert not [at for at in others if 1 < at < 60 or at > 70]


@pytest.mark.parametrize("has_job", [False, True])
@pytest.mark.usefixtures("few_looks_at_the_store")
def test_other_paths_go_on_after_a_minute(either_sim, has_job):
    site, urls = with_used_up_route(either_sim)
    crawl = either_sim.crawl(urls, JOBDIR=str(either_sim.folder) if has_job else None)
    assert_only_the_route_waited(site, crawl)


def test_they_do_in_a_fleet_too(sim, fleet):
    site, urls = with_used_up_route(sim)
    crawl = sim.start(urls, **fleet)
    sim.run(70)
    assert len(crawl.pages) == 40
    assert site.paths.count("/search") <= 8


def test_the_paused_requests_wait_in_the_queue(sim, monkeypatch):
    monkeypatch.setattr(capacity, "MAX_HELD", 10)
    site, urls = with_used_up_route(sim)
    assert_only_the_route_waited(site, sim.crawl(urls))


def test_they_go_one_at_a_time_until_one_is_served(either_sim):
    site = either_sim.site(RULES, {"/search": pause(9999), "*": Answer(after=1)})
    crawl = either_sim.start([site.url("/search")])
    either_sim.run(0.1)
    for url in site.urls(20):
        crawl.crawler.engine.crawl(crawl.request(url))
    crawl.finish()
    assert [round(gap) for gap in site.gaps[:3]] == [60, 1, 0]


def test_a_third_refusal_pauses_the_folder_or_the_host(either_sim):
    site = either_sim.site(RULES, {"*": down_until(either_sim, 1800, pause(1800), page())})
    assert len(either_sim.crawl(site.urls(30), **IN_ORDER).pages) == 30
    assert [round(gap) for gap in site.gaps[:4]] == [60, 60, 1800, 0]


def test_a_refusal_within_a_pauses_paths_does_not_stop_the_host_again(sim):
    site = sim.site(RULES + "Crawl-delay: 5", {"/search": pause(100)})
    requests = [{"url": url, "priority": 9} for url in site.urls(2, "/search?q=")]
    sim.crawl(requests + site.urls(60))
    assert site.paths.count("/search") > 2
    assert sum(gap >= 60 for gap in site.gaps[:60]) == 1


@pytest.mark.parametrize(("seconds", "is_waited_for"), [(100, True), (600, False)])
def test_a_single_request_keeps_a_crawl_open_for_two_minutes(either_sim, seconds, is_waited_for):
    site = either_sim.site(RULES, {"/page3": [pause(seconds), page()]})
    crawl = either_sim.crawl(site.urls(100))
    assert crawl.reasons == ([] if is_waited_for else ["delay_too_long"])
    assert lasted(crawl) < 120
    assert is_waited_for or "Only /page3 is paused" in str(crawl.errors[0].value)


@pytest.mark.parametrize("has_other_work", [True, False])
def test_it_waits_on_beside_other_work_or_without_a_limit(sim, has_other_work):
    site = sim.site(RULES, {"/": [pause(600), page()]})
    others, limit = (busy(sim, 700), 3600) if has_other_work else ([], None)
    assert sim.crawl([site.url(), *others], ROBOTS_PLUS_MAX_PAUSE=limit).errors == []


def test_stores_and_commands_know_the_paths(sim, capsys):
    site, job = sim.site(RULES, {"/search": [pause(9000), page()]}), str(sim.folder / "job")
    trail = sim.folder / "trail.jsonl"
    settings = {"JOBDIR": job, "ROBOTS_PLUS_REPORT": str(trail)}
    assert sim.crawl([site.url("/search?q=1"), *site.urls(3)], **settings, **IN_ORDER).errors == []
    shutil.rmtree(sim.home / "home")  # The job moves to another machine.
    assert sim.crawl([site.url("/later")], **settings).pages == [site.url("/later")]
    assert site.paths.count("/search") == 1
    assert main(["status", job]) == main(["verify", str(trail)]) == 0
    assert "/search paused, 2:2" in capsys.readouterr().out
    assert main(["forget", site.host, job]) == 0
    assert sim.crawl(**settings).pages == [site.url("/search?q=1")]


def test_verify_finds_a_request_within_a_pause_of_its_path(sim, capsys):
    site, trail = sim.site(RULES, {"/search": pause(9000)}), sim.folder / "trail.jsonl"
    sim.crawl([site.url("/search"), site.url("/a")], ROBOTS_PLUS_REPORT=str(trail), **IN_ORDER)
    events = [json.loads(line) for line in trail.read_text().splitlines()][:-1]
    lines = (json.dumps(one | {"paths": "/a"} if "paths" in one else one) for one in events)
    trail.write_text("\n".join(lines))
    assert main(["verify", str(trail)]) == 1
    assert "/a was sent within a pause of 9000 s" in capsys.readouterr().out


def test_a_page_whose_path_is_paused_while_it_is_in_line_lets_the_others_go(sim):
    """A media request gets the pause, after the queue has handed out a page of that path."""
    site = sim.site(paced(1), {"/api": pause(72000)})
    files = [site.url("/file"), site.url("/api?id=1")]
    first = {"url": site.url("/list"), "meta": {"file_urls": files}}
    requests = [first, site.url("/api?id=2"), *site.urls(10), *busy(sim, 100)]
    crawl = sim.start(requests, **with_files(sim))
    sim.run(3600, until=lambda: crawl.reason)
    assert crawl.reason == "finished"
    assert set(site.urls(10)) <= set(crawl.pages)
