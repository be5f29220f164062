"""A crawl that seems slow, or gets nothing, explains itself, and says only what is known."""

import json
import shutil

import pytest
from parsel import Selector

from scrapy_robots_plus import get_sites
from scrapy_robots_plus.cli import main
from scrapy_robots_plus.crawl.reports import sites

from ..lab import ADDON, Answer, links, page
from ..lab.answers import CHALLENGE, DOWN, RULES, paced, pause
from ..lab.limiters import FixedWindow, TokenBucket


def test_status_lists_the_sites_that_are_paced(sim, capsys):
    sim.start(sim.site(paced(30)).urls(3) + sim.site(RULES).urls(3))
    sim.run(10)
    main(["status"])
    assert capsys.readouterr().out.splitlines()[1:] == ["site0.test: paced, delay 30 s"]


@pytest.mark.parametrize(("is_down", "lines"), [(False, 0), (True, 1)])
def test_only_a_lasting_wait_is_announced(sim, is_down, lines):
    sim.crawl(sim.site(RULES, {"*": DOWN if is_down else FixedWindow(20, 6)}).urls(120))
    assert sim.log.count('sites that said "not now" are left') == lines


def test_a_chain_of_pages_shows_no_time_left(sim):
    site = sim.site(paced(0.4), {f"/{n}": page(links(f"/{n + 1}")) for n in range(20)})
    sim.crawl([site.url("/0")], spider={"follow": True}, LOGSTATS_INTERVAL=2)
    assert "1 queued" in sim.log
    assert " left" not in sim.log


@pytest.mark.parametrize(
    ("tag", "has_another_page", "lost"),
    [("noindex", False, "items"), ("nofollow", False, "links"), ("none", True, None)],
)
def test_a_purpose_that_drops_everything_draws_a_warning(sim, tag, has_another_page, lost):
    site = sim.site(RULES, {"/": page(links("/"), X_Robots_Tag=tag), "/other": page(links("/a"))})
    urls = [site.url(), *[site.url("/other")] * has_another_page]
    sim.crawl(urls, spider={"follow": True, "yields_urls": True}, ROBOTS_PLUS_PURPOSES=["search"])
    warning = f"left this crawl no {lost}. The first refusal was from {site.origin}: {tag}"
    assert warning in sim.log if lost else "left this crawl no" not in sim.log


def test_the_rows_the_stats_and_the_log_agree(sim):
    answers = {"paced": (paced(30), page()), "done": (RULES, page()), "unreachable": (DOWN, page())}
    answers |= {"paused": (RULES, pause(55)), "failing": (RULES, DOWN), "closed": (RULES, page())}
    sites = {state: sim.site(robots, {"*": answer}) for state, (robots, answer) in answers.items()}
    urls = [url for site in sites.values() for url in site.urls(20)]
    terms = {sites["closed"].host: {"hours": "20:00-20:01"}}
    urls.append(sites["done"].url("/private"))
    crawl = sim.start(urls, ROBOTS_PLUS_SITES=terms, LOGSTATS_INTERVAL=20)
    sim.run(21)
    rows = {row.state: row for row in get_sites(crawl.crawler)}
    assert {state: row.site for state, row in rows.items()} == {
        state: site.origin for state, site in sites.items()
    }
    assert rows["done"][1:4] == (20, 1, 0)
    assert rows["paced"][1:6] == (1, 0, 19, 30, 570)
    assert [crawl.stats[f"robots_plus/now/{state}"] for state in sites] == [1] * 6
    assert crawl.stats["robots_plus/now/queued"] == 99
    assert "Sites: 1 paced, 1 unreachable, 1 paused, 1 failing, 1 closed" in sim.log
    crawl.interrupt()
    assert "sites unreachable: 1" in sim.log


def figures_of(path):
    page = Selector(path.read_text())
    return dict(zip(*(page.css(f"{tag}::text").getall() for tag in ("dt", "dd")), strict=True))


def test_the_report_agrees_with_the_summary_and_says_what_is_left(sim, capsys):
    slow, down, stale = sim.site(paced(30)), sim.site(DOWN), sim.site(RULES)
    page, later, trail = (sim.folder / name for name in ("a.html", "b.html", "trail.jsonl"))
    job = {"JOBDIR": str(sim.folder / "job"), "ROBOTS_PLUS_REPORT": [str(page), str(trail)]}
    sim.crawl([stale.url("/earlier")], **job)
    sim.run(100)
    stale.answers["/robots.txt"] = DOWN  # Its earlier file is used, so it is not unreachable.
    crawl = sim.start([*slow.urls(20), *down.urls(3), *stale.urls(3)], **job)
    sim.run(10)
    crawl.interrupt()
    assert "sites unreachable: 1" in sim.log
    assert crawl.stats["robots_plus/left"] == 22
    assert main(["report", str(trail), "-o", str(later)]) == 0
    for path in page, later:
        assert (figures_of(path)["Unreachable"], figures_of(path)["Left"]) == ("1", "22")
        assert "paced, 19 left" in path.read_text()
    assert main(["verify", str(trail), "--site", slow.host]) == 0
    assert f"19 requests left for {slow.origin}, which was paced" in capsys.readouterr().out

    down.answers["/robots.txt"] = RULES
    sim.crawl(**job)
    assert main(["report", str(trail), "-o", str(later)]) == 0
    assert (figures_of(later)["Unreachable"], figures_of(later)["Left"]) == ("0", "0")
    assert "at the end" not in later.read_text()


def test_a_site_that_a_later_run_has_read_is_no_longer_unreachable(sim):
    site, trail, page = sim.site(DOWN), str(sim.folder / "trail.jsonl"), sim.folder / "a.html"
    for robots, count in (DOWN, "1"), (RULES, "0"):
        site.answers["/robots.txt"] = robots
        sim.crawl([site.url()], ROBOTS_PLUS_REPORT=trail)
        assert main(["report", trail, "-o", str(page)]) == 0
        assert figures_of(page)["Unreachable"] == count


def test_names_that_share_a_pace_share_the_time_left(sim):
    names = [sim.site(paced(10)) for _ in range(3)]
    sim.addresses = dict.fromkeys([one.host for one in names], "192.0.2.1")
    crawl = sim.start([url for one in names for url in one.urls(10)], ROBOTS_PLUS_PACE_BY="address")
    sim.run(5)
    assert crawl.stats["robots_plus/now/seconds_left"] == 290


def test_but_names_without_a_delay_take_no_turn_from_one_that_has_it(sim):
    names = [sim.site(paced(10)), sim.site(RULES), sim.site(RULES)]
    sim.addresses = dict.fromkeys([one.host for one in names], "192.0.2.1")
    urls = [url for one in names for url in one.urls(10)]
    crawl = sim.start(urls, ROBOTS_PLUS_PACE_BY="address", DOWNLOAD_DELAY=2)
    sim.run(5)
    assert 80 <= crawl.stats["robots_plus/now/seconds_left"] <= 100


def test_among_many_sites_the_time_left_is_that_of_the_largest(sim, monkeypatch):
    monkeypatch.setattr(sites, "MOST_LOOKED_AT", 5)
    urls = [url for size in (*[5] * 10, 100) for url in sim.site(RULES).urls(size)]
    crawl = sim.start(urls, DOWNLOAD_DELAY=30)
    sim.run(5)
    assert crawl.stats["robots_plus/now/seconds_left"] >= 99 * 30


def test_among_many_sites_the_stats_still_count_each(sim, monkeypatch):
    monkeypatch.setattr(sites, "MOST_LOOKED_AT", 5)
    monkeypatch.setattr(sites, "DONE_KEPT", 5)
    done, slow = [sim.site(RULES) for _ in range(30)], [sim.site(paced(60)) for _ in range(8)]
    crawl = sim.start([one.url() for one in done] + [url for one in slow for url in one.urls(2)])
    sim.run(10)
    assert [crawl.stats[f"robots_plus/now/{state}"] for state in ("done", "paced")] == [30, 8]
    assert len(get_sites(crawl.crawler)) < 30


@pytest.mark.parametrize("has_a_job", [False, True])
def test_a_stop_says_what_it_left(either_sim, has_a_job, capsys):
    site, folder = either_sim.site(paced(10)), str(either_sim.folder / "job")
    crawl = either_sim.start(site.urls(50), JOBDIR=folder if has_a_job else None)
    either_sim.run(15)
    assert crawl.interrupt().stats["robots_plus/left"] == 48
    end = "They stay in the job" if has_a_job else "A job would have kept them"
    assert f"WARNING: 48 requests were not sent. {end}" in either_sim.log
    if has_a_job:
        main(["status", folder, "--json"])
        (entry,) = json.loads(capsys.readouterr().out)
        known = [{"site": site.origin, "queued": 48}] if either_sim.setup is ADDON else None
        assert entry.get("queued_sites") == known


def test_status_gives_no_earlier_runs_queue_for_that_of_a_running_job(sim, capsys):
    site, folder = sim.site(paced(10)), str(sim.folder / "job")
    sim.crawl([site.url()], JOBDIR=folder)
    sim.start(site.urls(5), JOBDIR=folder)
    sim.run(1)
    main(["status", folder, "--json"])
    assert "queued_sites" not in capsys.readouterr().out


def test_only_20_sites_have_a_denial_at_info(sim):
    sim.crawl([sim.site(RULES).url("/private") for _ in range(30)])
    assert sim.log.count("Forbidden by robots.txt") == 20


def test_a_fleets_rows_need_no_redis_once_it_has_closed(sim, fleet, redis_server):
    crawl = sim.start(sim.site(paced(60)).urls(5), **fleet)
    sim.run(5)
    crawl.interrupt()
    redis_server.stop()
    assert [row.queued for row in get_sites(crawl.crawler)] == [4]
    assert "Cannot use" not in sim.log


def test_the_gaps_between_probes_forecast_no_time(sim):
    crawl = sim.start(sim.site(RULES, {"*": Answer(status=429)}).urls(200))
    sim.run(60)
    assert [(row.state, row.seconds_left) for row in get_sites(crawl.crawler)] == [("failing", 0)]


@pytest.mark.parametrize("count", [1, 5])
def test_many_slowed_sites_draw_advice_on_a_shared_server(sim, count):
    limiter = TokenBucket(5, 3)
    sim.crawl([url for _ in range(count) for url in sim.site(RULES, {"*": limiter}).urls(10)])
    assert ('ROBOTS_PLUS_PACE_BY = "address"' in sim.log) is (count > 1)


def test_sites_that_are_cached_or_unchecked_have_rows_too(either_sim):
    cached, ignored, waived = (either_sim.site(RULES) for _ in range(3))
    cache = {"HTTPCACHE_ENABLED": True, "HTTPCACHE_DIR": str(either_sim.folder / "cache")}
    either_sim.crawl([cached.url()], **cache)
    unchecked = {"url": waived.url(), "meta": {"dont_obey_robotstxt": True}}
    requests = [cached.url(), *ignored.urls(2), unchecked]
    crawl = either_sim.crawl(requests, ROBOTS_PLUS_IGNORE_HOSTS=[ignored.host], **cache)
    fetched = {row.site: row.fetched for row in get_sites(crawl.crawler)}
    assert fetched == {cached.origin: 0, ignored.origin: 2, waived.origin: 1}
    assert crawl.stats["robots_plus/now/done"] == 3


def test_a_row_shows_a_pause_of_all_the_paths_that_are_left(sim):
    site = sim.site(RULES, {"*": lambda one: pause(1800) if "/api" in one.path else page()})
    crawl = sim.start(site.urls(50, "/api/") + site.urls(20))
    sim.run(300)
    (row,) = get_sites(crawl.crawler)
    assert (row.state, row.fetched, row.queued) == ("paused", 20, 50)
    assert row.seconds_left > 1400


def test_the_time_left_ends_with_the_budget(sim):
    site = sim.site(paced(10))
    crawl = sim.start(site.urls(900), ROBOTS_PLUS_SITES={"*": {"max_pages": 10}})
    sim.run(25)
    assert [row.seconds_left for row in get_sites(crawl.crawler)] == [70]


@pytest.mark.parametrize("failure", [CHALLENGE, Answer(status=408)], ids=["challenge", "408"])
def test_a_failure_does_not_count_as_fetched(sim, failure):
    site = sim.site(RULES, {"*": failure, "/page0": page(), "/page1": Answer(status=403)})
    (row,) = get_sites(sim.crawl(site.urls(20)).crawler)
    assert row.fetched == 2


@pytest.mark.parametrize("is_killed", [False, True])
def test_status_says_when_a_jobs_queues_are_not_final(sim, capsys, is_killed):
    job = sim.folder / "job"
    crawl = sim.start(sim.site(paced(60)).urls(5), JOBDIR=str(job))
    sim.run(10)
    if is_killed:
        job = shutil.copytree(job, sim.folder / "killed")
    crawl.interrupt()
    main(["status", str(job)])
    assert ("has not closed" in capsys.readouterr().out) == is_killed
    main(["status", str(job), "--json"])
    (entry,) = json.loads(capsys.readouterr().out)
    assert (entry["queued_sites"][0]["queued"], entry["unclosed"]) == (4, is_killed)
