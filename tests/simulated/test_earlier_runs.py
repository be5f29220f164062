"""Nothing that an earlier run left makes this one send a forbidden or an early request."""

import json
import os
import shutil
import sqlite3
from contextlib import closing
from itertools import pairwise

import pytest
from scrapy.http import HtmlResponse

from scrapy_robots_plus.cli import main
from scrapy_robots_plus.core.stores.user import user_file

from ..lab import RESET, Answer, page
from ..lab.answers import RESERVED, RULES, TRAINING, paced, pause
from ..lab.limiters import TokenBucket
from ..lab.simulation import Simulated
from .common import add_to, busy, lasted

CLOSED = "User-agent: *\nDisallow: /"
FORBIDDEN = Answer(status=403)
TDMREP = "/.well-known/tdmrep.json"
REVALIDATING = {"HTTPCACHE_POLICY": "scrapy.extensions.httpcache.RFC2616Policy"}


@pytest.fixture
def store(sim):
    return {"ROBOTS_PLUS_STORE": f"sqlite:///{sim.folder}/robots.db"}


@pytest.fixture
def cache(sim):
    return {"HTTPCACHE_ENABLED": True, "HTTPCACHE_DIR": str(sim.folder / "cache")}


@pytest.fixture(params=["store", "job", "cache"])
def kept(request, sim):
    """Each of the ways in which a robots.txt outlives its run."""
    if request.param == "job":
        return {"JOBDIR": str(sim.folder / "job")}
    return request.getfixturevalue(request.param)


def later(sim, seconds, site, robots, path, **settings):
    sim.run(seconds)
    site.answers["/robots.txt"] = robots
    return sim.crawl([site.url(path)], **settings)


@pytest.mark.parametrize(
    ("age", "ttl", "is_asked"), [(30, None, False), (70, None, True), (70, 86400, False)]
)
def test_an_old_file_is_revalidated_unless_a_ttl_is_set(sim, kept, age, ttl, is_asked):
    site, settings = sim.site(RULES), kept | ({"ROBOTS_PLUS_CACHE_TTL": ttl} if ttl else {})
    sim.crawl([site.url("/a")], **settings)
    later(sim, age, site, CLOSED, "/b", **settings)
    assert site.paths == (["/a"] if is_asked else ["/a", "/b"])


def test_an_old_file_stands_in_if_it_cannot_be_revalidated(sim, kept):
    site = sim.site(RULES)
    sim.crawl([site.url("/a")], **kept)
    assert later(sim, 70, site, Answer(status=503), "/private", **kept).reasons == ["disallowed"]
    assert later(sim, 0, site, Answer(status=503), "/b", **kept).pages == [site.url("/b")]


@pytest.mark.parametrize(
    ("headers", "fetches"), [({}, 2), ({"Age": 5}, 2), ({"Cache-Control": "max-age=900"}, 1)]
)
def test_a_cache_policy_that_revalidates_outranks_the_ttl(sim, cache, store, headers, fetches):
    site = sim.site(Answer(RULES, headers={"ETag": '"1"', **headers}))
    for path in "/a", "/b":
        sim.crawl([site.url(path)], ROBOTS_PLUS_CACHE_TTL=3600, **cache, **store, **REVALIDATING)
    assert len(site.fetches) == fetches


@pytest.mark.parametrize("status", [401, 403])
def test_a_ban_replaces_no_rules_until_it_has_lasted_a_day(sim, kept, status):
    site, ban = sim.site(RULES), Answer(status=status)
    sim.crawl([site.url("/a")], **kept)
    for number, seconds in enumerate([70, 86000, 500]):
        later(sim, seconds, site, ban, f"/private{number}", **kept)
    assert site.paths == ["/a", "/private2"]
    assert "so its earlier rules hold for now" in sim.log


@pytest.mark.parametrize("gone", [Answer(status=404), Answer(status=410), Answer("")])
def test_a_file_that_is_gone_for_a_moment_stays_in_force(either_sim, gone):
    site = either_sim.site([paced(100), gone, paced(100)])
    crawl = either_sim.crawl(site.urls(12), ROBOTS_PLUS_CACHE_TTL=1000)
    assert (len(crawl.pages), len(site.fetches)) == (12, 3)
    assert min(site.gaps) >= 100


def test_a_file_that_stays_gone_ends_within_the_run_and_at_once_in_the_next(sim, kept):
    site = sim.site([paced(100), Answer(status=404)])
    assert 1600 <= lasted(sim.crawl(site.urls(100), ROBOTS_PLUS_CACHE_TTL=1000)) < 1900
    other = sim.site(RULES)
    sim.crawl([other.url("/a")], **kept)
    later(sim, 70, other, Answer(status=404), "/private", **kept)
    assert other.paths == ["/a", "/private"]


def test_a_file_that_is_served_again_starts_that_day_anew(sim, kept):
    site = sim.site(Answer(RULES, headers={"ETag": '"1"'}))
    sim.crawl([site.url("/a")], **kept)
    for seconds, robots in (70, FORBIDDEN), (70, Answer(status=304)), (86400, FORBIDDEN):
        assert later(sim, seconds, site, robots, f"/private{sim.now}", **kept).pages == []


@pytest.mark.parametrize("closing", [[], [403]])
def test_a_later_run_asks_again_after_a_403(sim, kept, closing):
    site = sim.site(FORBIDDEN)
    settings = {**kept, "ROBOTS_PLUS_CACHE_TTL": 86400, "ROBOTS_PLUS_DISALLOW_STATUSES": closing}
    sim.crawl([site.url("/a")], **settings)
    site.answers["/robots.txt"] = RULES
    assert sim.crawl([site.url("/b"), site.url("/private")], **settings).pages == [site.url("/b")]


def test_a_closing_status_leaves_the_earlier_rules_to_other_crawls(sim, store):
    site, strict = sim.site(RULES), {"ROBOTS_PLUS_DISALLOW_STATUSES": [403]}
    sim.crawl([site.url("/a")], **store)
    later(sim, 70, site, FORBIDDEN, "/b", **store, **strict)
    later(sim, 0, site, FORBIDDEN, "/private", **store)
    assert site.paths == ["/a"]


@pytest.mark.parametrize("closing", [[], [403]])
def test_an_earlier_runs_403_does_not_stand_in(sim, kept, closing):
    site, settings = sim.site(FORBIDDEN), {**kept, "ROBOTS_PLUS_DISALLOW_STATUSES": closing}
    sim.crawl([site.url("/a")], **settings)
    site.answers["/robots.txt"] = [Answer(status=503), RULES]
    assert sim.crawl([site.url("/b"), site.url("/private")], **settings).pages == [site.url("/b")]


def test_a_closed_site_is_not_opened_by_a_failure(sim, kept):
    site, settings = sim.site(RULES), {**kept, "ROBOTS_PLUS_DISALLOW_STATUSES": [403]}
    for number, robots in enumerate([RULES, FORBIDDEN, [Answer(status=503), FORBIDDEN]]):
        later(sim, 70, site, robots, f"/{number}", **settings)
    assert site.paths == ["/0"]


def test_a_long_crawl_that_began_during_a_ban_gets_the_rules(sim):
    site = sim.site([FORBIDDEN, CLOSED])
    crawl = sim.crawl(site.urls(20), DOWNLOAD_DELAY=100, RANDOMIZE_DOWNLOAD_DELAY=False)
    assert 0 < len(crawl.pages) < 9


@pytest.mark.parametrize("first", [Answer(status=404), FORBIDDEN])
def test_a_tdmrep_is_revalidated_and_outlasts_a_ban(sim, store, first):
    reserved = json.dumps([{"location": "/", "tdm-reservation": 1}])
    site = sim.site(RULES, {TDMREP: [first, reserved, FORBIDDEN]})
    for path in "/a", "/b", "/c":
        later(sim, 70, site, RULES, path, ROBOTS_PLUS_PURPOSES=["ai-train"], **store)
    assert [path for path in site.paths if path != TDMREP] == ["/a"]


def test_crawls_share_turns_whichever_sqlite_store_each_has(sim, store):
    site, other = sim.site(paced(5)), {"ROBOTS_PLUS_STORE": f"sqlite:///{sim.folder}/other.db"}
    crawls = [
        sim.start(site.urls(6, f"/{number}/"), **settings)
        for number, settings in enumerate([store, store, other, {}])
    ]
    assert sum(len(crawl.finish().pages) for crawl in crawls) == 24
    assert min(site.gaps) >= 5
    assert max(map(lasted, crawls)) < 24 * 5 * 1.3


def test_users_with_one_store_share_turns(sim, store, monkeypatch):
    site = sim.site(paced(5))
    first = sim.start(site.urls(6, "/a"), **store)
    monkeypatch.setenv("XDG_CACHE_HOME", str(sim.folder / "another"))
    sim.crawl(site.urls(6, "/b"), **store)
    first.finish()
    assert min(site.gaps) >= 5


@pytest.mark.parametrize("is_first", [True, False])
def test_a_pause_reaches_a_crawl_with_another_store(sim, store, is_first):
    site = sim.site(RULES, {"/busy": pause(50)})
    sim.crawl([site.url("/busy")], ROBOTS_PLUS_MAX_PAUSE=0, **(store if is_first else {}))
    sim.crawl([site.url("/a")], **({} if is_first else store))
    assert site.visits[-1].at - site.visits[0].at >= 50


@pytest.mark.parametrize("robots", [RULES, paced(50)])
def test_a_job_takes_its_waits_to_another_machine(sim, monkeypatch, robots):
    site = sim.site(robots, {"/first": pause(50) if robots is RULES else page()})
    job = {"JOBDIR": str(sim.folder / "job")}
    first = sim.start([site.url("/first"), site.url("/second")], CONCURRENT_REQUESTS=1, **job)
    sim.run(5)
    first.interrupt()
    monkeypatch.setenv("XDG_CACHE_HOME", str(sim.folder / "another"))
    site.answers["/first"] = page()
    assert site.url("/second") in sim.crawl(**job).pages
    assert site.gaps[0] >= 50


def test_a_resumed_job_goes_on_when_its_own_store_fails(sim):
    """The earlier run is no other worker, whose turns would be unknown without the store."""
    site, job = sim.site(paced(5)), sim.folder / "job"
    sim.crawl([site.url("/earlier")], JOBDIR=str(job))
    crawl = sim.start(site.urls(10), JOBDIR=str(job))
    sim.run(12)
    with closing(sqlite3.connect(job / "robots_plus.sqlite3")) as db:
        db.execute("DROP TABLE documents")
    assert len(crawl.finish().pages) == 10
    assert min(site.gaps) >= 5
    assert lasted(crawl) < 60


@pytest.mark.parametrize("setting", ["JOBDIR", "ROBOTS_PLUS_STORE"])
def test_crawls_share_a_learned_pace_although_each_has_a_store(sim, setting):
    site, crawls = sim.site(RULES, {"*": TokenBucket(0.5, 1)}), []
    for name in "abc":
        own = f"{'sqlite:///' * (setting != 'JOBDIR')}{sim.folder / name}"
        crawls.append(sim.start(site.urls(30, f"/{name}"), **{setting: own}))
        sim.run(20)
    assert sum(len(crawl.finish().pages) for crawl in crawls) == 90
    assert site.visits[-1].at - site.visits[0].at < 2 * 90 / 0.5


@pytest.mark.parametrize("forgets_first", [True, False])
def test_a_forget_in_your_own_file_ends_no_pause_in_a_teams_store(
    sim, store, monkeypatch, forgets_first
):
    site, ours = sim.site(RULES, {"/busy": pause(50)}), os.environ["XDG_CACHE_HOME"]
    sim.crawl([site.url("/earlier")])
    if forgets_first:
        assert main(["forget", site.host]) == 0
    monkeypatch.setenv("XDG_CACHE_HOME", str(sim.folder / "another"))
    sim.crawl([site.url("/busy")], ROBOTS_PLUS_MAX_PAUSE=0, **store)
    monkeypatch.setenv("XDG_CACHE_HOME", ours)
    if not forgets_first:
        assert main(["forget", site.host]) == 0
    sim.crawl([site.url("/later")], **store)
    assert site.paths[-2:] == ["/busy", "/later"]
    assert site.gaps[-1] >= 50


def test_your_own_file_may_be_named_as_the_store(sim):
    site = sim.site(paced(5))
    crawls = [
        sim.start(site.urls(5, "/named"), ROBOTS_PLUS_STORE=f"sqlite:///{user_file()}"),
        sim.start(site.urls(5)),
    ]
    assert [len(crawl.finish().pages) for crawl in crawls] == [5, 5]
    assert min(site.gaps) >= 5
    assert "Cannot use" not in sim.log


def fill_disk(database):
    with closing(sqlite3.connect(database)) as db:
        db.execute("CREATE TRIGGER t BEFORE INSERT ON documents BEGIN SELECT RAISE(FAIL, ''); END")


def test_a_job_on_a_full_disk_keeps_to_its_learned_pace(sim):
    site = sim.site(RULES, {"*": TokenBucket(0.5, 1)})
    crawl = sim.start(site.urls(40), JOBDIR=str(sim.folder / "job"))
    sim.run(20)
    fill_disk(sim.folder / "job/robots_plus.sqlite3")
    assert len(crawl.finish(200).pages) == 40


def test_a_turn_stays_held_in_a_teams_store_if_your_own_file_fails(sim, store, monkeypatch):
    site = sim.site(paced(5), {"/slow": Answer(after=40)}, host="no-own-file.test")
    sim.start([site.url("/slow")], **store)
    sim.run(2)
    fill_disk(user_file())
    monkeypatch.setenv("XDG_CACHE_HOME", str(sim.folder / "another"))
    sim.crawl([site.url("/next")], **store)
    assert site.gaps[0] >= 45


def test_a_pause_that_you_forget_does_not_come_back_from_a_store(sim, store):
    site = sim.site(RULES, {"/busy": pause(50)})
    for settings in {}, store:
        sim.crawl([site.url("/busy")], ROBOTS_PLUS_MAX_PAUSE=0, **settings)
    assert main(["forget", site.host]) == 0
    sim.crawl([site.url("/later")], **store)
    assert site.paths == ["/busy", "/later"]
    assert site.gaps[0] < 10


def test_a_pause_holds_if_the_clock_was_set_back_after_a_forget(sim):
    site, job = sim.site(RULES, {"/busy": pause(50)}), {"JOBDIR": str(sim.folder / "job")}
    sim.crawl([site.url("/earlier")], **job)
    assert main(["forget", site.host, job["JOBDIR"]]) == 0
    sim.epoch -= 3600
    sim.crawl([site.url("/busy")], ROBOTS_PLUS_MAX_PAUSE=0, RETRY_ENABLED=False, **job)
    sim.crawl([site.url("/later")], **job)
    assert site.gaps[-1] >= 50


def test_a_job_that_moves_takes_on_the_address_of_the_crawls_there(sim):
    site, job = sim.site(paced(5)), {"JOBDIR": str(sim.folder / "job")}
    sim.addresses[site.host] = "10.0.0.1"
    sim.crawl([site.url("/earlier")], ROBOTS_PLUS_PACE_BY="address", **job)
    shutil.rmtree(sim.home / "home")
    sim.run(10)
    sim.addresses[site.host] = "10.0.0.2"
    other = sim.start(site.urls(10, "/other"), ROBOTS_PLUS_PACE_BY="address")
    sim.run(7)
    sim.crawl(site.urls(3), ROBOTS_PLUS_PACE_BY="address", **job)
    assert len(other.finish().pages) == 10
    assert min(site.gaps) >= 5


def test_status_shows_a_jobs_pause_that_came_after_a_forget(sim, monkeypatch, capsys):
    site, job = sim.site(RULES, {"/busy": pause(50)}), str(sim.folder / "job")
    sim.crawl([site.url("/earlier")])
    assert main(["forget", site.host]) == 0
    with monkeypatch.context() as elsewhere:
        elsewhere.setenv("XDG_CACHE_HOME", str(sim.folder / "another"))
        sim.crawl([site.url("/busy")], ROBOTS_PLUS_MAX_PAUSE=0, JOBDIR=job)
    assert main(["status", job]) == 0
    assert f"{site.host}: paused" in capsys.readouterr().out


def test_a_job_that_moves_paces_a_name_by_the_same_address(sim):
    site, job = sim.site(paced(200)), {"JOBDIR": str(sim.folder / "job")}
    for address in "10.0.0.1", "10.0.0.2":
        sim.addresses[site.host] = address
        sim.crawl([site.url(f"/{address}")], ROBOTS_PLUS_PACE_BY="address", **job)
        shutil.rmtree(sim.home / "home")
    assert site.gaps[0] >= 200


def test_a_crawl_with_a_store_takes_turns_with_those_that_use_only_one_of_its_files(
    sim, store, monkeypatch
):
    site = sim.site(paced(5))
    crawls = [sim.start(site.urls(10, "/both"), **store), sim.start(site.urls(10, "/user"))]
    monkeypatch.setenv("XDG_CACHE_HOME", str(sim.folder / "another"))
    crawls.append(sim.start(site.urls(10, "/team"), **store))
    assert [len(crawl.finish().pages) for crawl in crawls] == [10, 10, 10]
    for earlier, later in pairwise(site.visits):
        share_no_file = {earlier.path[:5], later.path[:5]} == {"/user", "/team"}
        assert share_no_file or later.at - earlier.at >= 5
    assert site.visits[-1].at - site.visits[0].at < 30 * 5 * 1.1


def test_a_private_store_reads_and_leaves_nothing(sim, store):
    site, private = sim.site(RULES, {"/busy": pause(50)}), {"ROBOTS_PLUS_STORE": "private"}
    sim.crawl([site.url("/busy")], ROBOTS_PLUS_MAX_PAUSE=0, **private)
    assert list(sim.home.iterdir()) == []
    sim.crawl([site.url("/busy")], ROBOTS_PLUS_MAX_PAUSE=0)
    assert lasted(sim.crawl([site.url("/a")], **private)) < 10


def test_verify_checks_the_gaps_between_runs_that_shared_nothing(sim, store, capsys):
    site, trails = sim.site(paced(5), host="127.0.0.1"), [f"{sim.folder}/{n}.jsonl" for n in "ab"]
    sim.crawl([site.url("/a")], ROBOTS_PLUS_REPORT=trails[0], **store)
    sim.crawl([site.url("/b")], ROBOTS_PLUS_REPORT=trails[1], ROBOTS_PLUS_STORE="private")
    assert main(["verify", *trails]) == 1
    assert "with a delay of 5 s" in capsys.readouterr().out


def test_status_and_history_tell_the_ports_of_loopback_apart(sim, capsys):
    calm = sim.site(RULES, host="127.0.0.1")
    busy = sim.site(RULES, {"*": Answer(status=429, headers={"Retry-After": 50})}, "127.0.0.1")
    trail, requests = (
        str(sim.folder / "trail.jsonl"),
        [{"url": calm.url(), "priority": 1}, busy.url()],
    )
    sim.crawl(requests, ROBOTS_PLUS_MAX_PAUSE=0, ROBOTS_PLUS_REPORT=trail)
    main(["status", "--json"])
    (state,) = json.loads(capsys.readouterr().out)
    assert [f"http://{one['site']}" for one in state["waiting_sites"]] == [busy.origin]
    main(["verify", trail, "--site", calm.origin.removeprefix("http://")])
    history = capsys.readouterr().out
    assert calm.origin in history
    assert busy.origin not in history


def test_a_trail_holds_after_one_of_a_hosts_origins_has_its_delay_edited(sim):
    edited = sim.site(paced(30), {"*": Answer(after=5)}, "shop.test")
    other, file = sim.site(paced(30), {"*": page()}, "shop.test"), sim.folder / "sites.toml"
    file.write_text('["*"]')
    trail, requests = str(sim.folder / "trail.jsonl"), [edited.url(), other.url()]
    crawl = sim.start(requests, ROBOTS_PLUS_SITES=str(file), ROBOTS_PLUS_REPORT=trail)
    sim.run(1)
    file.write_text(f'["{edited.origin}"]\ndelay = 1')
    assert lasted(crawl.finish()) < 10
    assert main(["verify", trail]) == 0


def test_terms_that_are_rewritten_five_times_a_second_are_read(sim):
    site, file = sim.site(paced(1)), sim.folder / "sites.toml"
    file.write_text('["*"]')
    crawl = sim.start(site.urls(20), ROBOTS_PLUS_SITES=str(file))
    for number in range(75):
        file.write_text(f'["*"]\ndisallow = "/"\nnote = "{"." * number}"')
        sim.run(0.2)
    assert len(crawl.pages) < 5


@pytest.mark.parametrize(("text", "is_lifted"), [("", False), ("# Terms", False), ('["*"]', True)])
def test_terms_that_become_empty_are_a_bad_edit(sim, text, is_lifted):
    site, file = sim.site(paced(5)), sim.folder / "sites.toml"
    file.write_text('["*"]\ndisallow = "/last"')
    requests = [*site.urls(3), {"url": site.url("/last"), "priority": -1}]
    crawl = sim.start(requests, ROBOTS_PLUS_SITES=str(file))
    file.write_text(text)
    assert (site.url("/last") in crawl.finish().pages) == is_lifted
    assert ("has become empty" in sim.log) != is_lifted


@pytest.mark.parametrize("failure", [Answer(status=503), RESET])
def test_stale_pages_are_served_while_their_site_is_down(either_sim, cache, failure):
    site = either_sim.site(RULES, {"*": page(Cache_Control="max-age=10")})
    either_sim.crawl(site.urls(30), **cache, **REVALIDATING)
    either_sim.run(100)
    site.answers.update({"*": failure, "/robots.txt": failure})
    crawl = either_sim.crawl(site.urls(30), **cache, **REVALIDATING)
    assert (len(crawl.pages), crawl.reasons) == (30, [])


@pytest.mark.parametrize("is_replay", [False, True])
@pytest.mark.parametrize("robots", [RULES, paced(5)])
def test_cached_pages_wait_for_no_pause(sim, cache, robots, is_replay):
    site = sim.site(robots, {"/busy": pause(50)})
    sim.crawl(site.urls(20), **cache)
    sim.crawl([site.url("/busy")], RETRY_ENABLED=False)
    began_at = sim.now
    again = sim.crawl(site.urls(20), HTTPCACHE_IGNORE_MISSING=is_replay, **cache)
    assert len(again.pages) == 20
    assert again.closed_at < began_at + 10


@pytest.mark.parametrize("status", [401, 403, 404])
def test_a_site_without_a_robots_txt_is_replayed(either_sim, cache, status):
    site = either_sim.site(Answer(status=status))
    either_sim.crawl(site.urls(5), **cache)
    seen = len(site.log)
    again = either_sim.crawl(site.urls(5), HTTPCACHE_IGNORE_MISSING=True, **cache)
    assert (len(again.pages), len(site.log)) == (5, seen)


@pytest.mark.parametrize("is_replay", [False, True])
def test_nor_for_a_pause_of_one_path(sim, cache, is_replay):
    site = sim.site(RULES, {"/api": [page(), pause(5000)]})
    sim.crawl([site.url("/api?id=1")], **cache)
    sim.crawl([site.url("/api?id=2")], RETRY_ENABLED=False)
    again = sim.crawl([site.url("/api?id=1")], HTTPCACHE_IGNORE_MISSING=is_replay, **cache)
    assert again.pages == [site.url("/api?id=1")]


@pytest.mark.parametrize("robots", [RULES, paced(1)])
def test_pages_that_the_cache_lacks_keep_the_pause_and_hold_up_no_other_site(sim, cache, robots):
    site, other = sim.site(robots, {"/busy": pause(50)}), sim.site(RULES)
    sim.crawl(site.urls(10), **cache)
    sim.crawl([site.url("/busy")], RETRY_ENABLED=False)
    paused_at = site.visits[-1].at
    again = sim.crawl(site.urls(40) + other.urls(40), **cache)
    assert len(again.pages) == 80
    assert len(site.visits) == 41
    assert other.visits[-1].at < paused_at + 10
    assert paused_at + 50 <= site.visits[11].at < paused_at + 55


def test_cached_pages_of_a_job_pass_a_pause_that_began_in_this_run(sim, cache):
    site, job = sim.site(RULES, {"/busy": pause(50)}), str(sim.folder / "job")
    sim.crawl(site.urls(20), **cache)
    refused = {"url": site.url("/busy"), "meta": {"dont_retry": True}}
    crawl = sim.start([refused, *busy(sim, 20)], JOBDIR=job, **cache)
    sim.run(3)
    add_to(crawl, site.urls(20))
    sim.run(3)
    assert set(site.urls(20)) < set(crawl.pages)


def test_a_pause_does_not_hide_the_users_cache_control_from_the_cache(sim, cache):
    site = sim.site(RULES, {"/busy": pause(50), "*": page(Cache_Control="max-age=9999")})
    sim.crawl(site.urls(5), **cache, **REVALIDATING)
    sim.crawl([site.url("/busy")], RETRY_ENABLED=False)
    anew = {"DEFAULT_REQUEST_HEADERS": {"Cache-Control": "no-cache"}}
    sim.crawl(site.urls(5), **anew, **cache, **REVALIDATING)
    assert len(site.paths) == 11
    assert site.visits[6].at >= site.visits[5].at + 50


def test_priorities_hold_after_a_pause_in_a_crawl_with_a_cache(sim, cache):
    site = sim.site(RULES, {"/busy": pause(50)})
    sim.crawl([site.url("/busy")], RETRY_ENABLED=False, **cache)
    crawl = sim.start(busy(sim, 20), **cache)
    add_to(crawl, [site.url("/first"), *site.urls(20, "/low")])
    sim.run(10)
    add_to(crawl, [{"url": url, "priority": 1} for url in site.urls(20, "/high")])
    crawl.finish()
    assert all(path.startswith("/high") for path in site.paths[1:21])


@pytest.mark.parametrize(("seconds", "has_cache"), [(50, True), (5000, False)])
def test_a_middleware_that_downloads_by_itself_gets_nothing_in_a_pause(
    sim, cache, seconds, has_cache
):
    site, settings = sim.site(RULES, {"/api": [page(), pause(seconds)]}), cache if has_cache else {}
    sim.crawl([site.url("/api?id=0")], **settings)
    sim.crawl([site.url("/api")], RETRY_ENABLED=False, **settings)
    paused_at, rendered_at = site.visits[-1].at, []

    class Browser:
        def process_request(self, request):
            if "?id=" in request.url:
                rendered_at.append(sim.now)
                return HtmlResponse(request.url)
            return None

    crawl = sim.crawl(site.urls(5, "/api?id="), DOWNLOADER_MIDDLEWARES={Browser: 800}, **settings)
    assert len(rendered_at) + crawl.reasons.count("delay_too_long") == 5
    assert [at for at in rendered_at if at < paused_at + seconds] == []


def test_a_copy_that_must_be_revalidated_is_not_replaced_by_a_failure(sim, cache):
    failure = Answer(status=503, headers={"Cache-Control": "max-age=60", "Retry-After": "5"})
    first = page(Cache_Control="max-age=10, must-revalidate")
    site = sim.site(RULES, {"/": [first, failure, page()]})
    for _ in range(2):
        assert sim.crawl([site.url()], **cache, **REVALIDATING).pages == [site.url()]
        sim.run(100)
    assert len(site.paths) == 3


def test_a_very_long_delay_binds_only_the_crawls_that_it_is_asked_of(sim):
    site = sim.site(f"User-agent: slow\nCrawl-delay: 3600\nAllow: /\n\n{paced(2)}")
    assert len(sim.crawl([site.url("/first")], USER_AGENT="slow").pages) == 1
    assert len(sim.crawl(site.urls(5)).pages) == 5
    assert min(site.gaps) >= 2
    sim.run(3000)
    assert sim.crawl([site.url("/early")], USER_AGENT="slow").reasons == ["delay_too_long"]
    sim.run(600)
    assert len(sim.crawl([site.url("/in-time")], USER_AGENT="slow").pages) == 1


def test_nor_does_one_that_the_site_has_lowered(sim):
    site = sim.site([paced(86400), paced(2)])
    sim.crawl([site.url()])
    assert len(sim.crawl(site.urls(5)).pages) == 5
    assert min(site.gaps) >= 2


def test_a_second_long_delay_does_not_clear_the_first(sim):
    groups = "User-agent: slow\nCrawl-delay: 86400\nAllow: /\nUser-agent: mid\nCrawl-delay: 900"
    site = sim.site(f"{groups}\nAllow: /\n{paced(2)}")
    for agent, longest in ("slow", 300), ("fast", 300), ("mid", 1000), ("fast", 300):
        assert sim.crawl([site.url()], USER_AGENT=agent, ROBOTS_PLUS_MAX_DELAY=longest).pages
    sim.run(1000)
    assert sim.crawl([site.url()], USER_AGENT="slow").reasons == ["delay_too_long"]


@pytest.mark.parametrize("status", [403, 503])
def test_a_file_behind_a_cookie_gate_is_kept_for_an_outage(sim, store, status):
    gate = Answer(status=302, headers={"Location": "/robots.txt", "Set-Cookie": "seen=1"})
    site = sim.site([gate, RULES, Answer(status=status)])
    sim.crawl([site.url()], **store)
    assert sim.crawl([site.url("/a"), site.url("/private")], **store).pages == [site.url("/a")]


def test_a_replay_obeys_the_tdmrep_of_the_last_crawl(sim, cache):
    site = sim.site(RULES, {TDMREP: RESERVED})
    urls = [site.url("/papers/1"), site.url("/news")]
    sim.crawl(urls, **cache)
    sim.crawl(urls, **cache, **TRAINING)
    sim.run(3 * 86400)
    seen = len(site.log)
    replay = sim.crawl(urls, HTTPCACHE_IGNORE_MISSING=True, **cache, **TRAINING)
    assert (replay.pages, replay.reasons, len(site.log)) == (urls[1:], ["purpose"], seen)
    assert "states nothing" not in sim.log


def test_a_replay_without_a_tdmrep_says_so_and_so_does_verify(sim, cache, capsys):
    site, trail = sim.site(RULES, {TDMREP: RESERVED}), str(sim.folder / "trail.jsonl")
    sim.crawl([site.url()], **cache)
    replay = {"HTTPCACHE_IGNORE_MISSING": True, "ROBOTS_PLUS_REPORT": trail}
    sim.crawl([site.url()], **replay, **cache, **TRAINING)
    assert f"WARNING: {site.url(TDMREP)} gave HTTPCACHE_IGNORE_MISSING" in sim.log
    main(["verify", trail])
    assert "A tdmrep.json was not read" in capsys.readouterr().out


@pytest.mark.parametrize(("status", "days"), [(403, 3), (404, 40)])
def test_a_tdmrep_that_the_cache_found_missing_is_waited_for(sim, cache, status, days):
    site = sim.site(RULES, {TDMREP: [Answer(status=status), Answer(status=503), RESERVED]})
    sim.crawl([site.url()], **cache, **TRAINING)
    sim.run(days * 86400)
    assert sim.crawl([site.url("/papers/1")], **cache, **TRAINING).reasons == ["purpose"]


def test_a_recent_404_for_tdmrep_stands_in_during_an_outage(sim, cache):
    site = sim.site(RULES, {TDMREP: [Answer(status=404), Answer(status=503)]})
    sim.crawl([site.url()], **cache, **TRAINING)
    sim.run(3 * 86400)
    assert sim.crawl([site.url()], **cache, **TRAINING).pages == [site.url()]


def test_a_replay_goes_by_a_tdmrep_that_was_missing(sim, cache):
    site = sim.site(RULES, {TDMREP: Answer(status=404)})
    sim.crawl([site.url()], **cache, **TRAINING)
    sim.run(40 * 86400)
    assert sim.crawl([site.url()], HTTPCACHE_IGNORE_MISSING=True, **cache, **TRAINING).pages
    assert "states nothing" not in sim.log


def test_a_spider_that_asks_for_tdmrep_gets_json_from_the_cache(sim, cache):
    class Reading(Simulated):
        def parse(self, response):
            yield {"type": response.headers["Content-Type"]}

    site = sim.site(RULES, {TDMREP: Answer(RESERVED, headers={"Content-Type": "application/json"})})
    crawl = sim.crawl([site.url(TDMREP)], spidercls=Reading, **cache, **TRAINING)
    assert crawl.items == [{"type": b"application/json"}]
