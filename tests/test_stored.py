"""What earlier releases stored opens whole. stored/README.md says what is in it."""

import shutil
from contextlib import closing
from itertools import product
from pathlib import Path

import pytest
import scrapy

from scrapy_robots_plus import RobotsClient, RobotsRefused
from scrapy_robots_plus.cli import main

from .lab import Answer
from .lab.answers import DOWN, paced
from .lab.redis_server import SCRAPY_REDIS

SLOW_SITES_PAGES = ["/urgent", "/b", "/a", "/page0", "/page1"]


@pytest.fixture
def stored(request, tmp_path):
    source = Path(__file__).with_name("stored") / request.param
    # Scrapy 2.14 cannot read that file of a later Scrapy's.
    ignore = shutil.ignore_patterns("requests.seen") if scrapy.version_info < (2, 15) else None
    return shutil.copytree(source, tmp_path, ignore=ignore, dirs_exist_ok=True)


@pytest.mark.parametrize(
    ("stored", "kind"),
    [*product(["a87db8d", "393c044"], ["sqlite", "redis"]), ("52557b1", "sqlite")],
    indirect=["stored"],
)
def test_a_store(stored, kind, request, monkeypatch):
    monkeypatch.setattr("scrapy_robots_plus.client.download.Downloader.send", None)
    url = f"sqlite:///{stored}/store.sqlite3"
    if kind == "redis":
        url = request.getfixturevalue("redis_server").url
    with closing(RobotsClient(store=url, max_delay=1, max_pause=1)) as client:
        decision = client.check("http://site0.test:18080/café")
        assert decision.rule == "Disallow: /café"
        assert decision.delay == 200
        assert not client.can_crawl("http://site1.test:18080/private")
        assert client.check("http://site2.test:18080/").status == 404
        for host, wait in ("site0.test", "200 s"), ("site1.test", "100 s"):
            with pytest.raises(RobotsRefused, match=wait), client.turn(f"http://{host}:18080/"):
                pass


@pytest.mark.parametrize(
    ("stored", "written_at"),
    [("a87db8d", 3_798_689_300), ("9eaee94", 3_798_695_065)],
    indirect=["stored"],
)
def test_a_job(stored, written_at, sim):
    slow, busy = sim.site(None), sim.site(None)
    sim.epoch = written_at - sim.now
    crawl = sim.crawl(JOBDIR=str(stored / "job"))
    assert slow.paths == SLOW_SITES_PAGES
    assert busy.paths == ["/", "/page0", "/page1"]
    assert crawl.reasons == ["disallowed"]
    assert slow.log[0].at > 1150
    assert busy.log[0].at > 1050


@pytest.mark.parametrize("stored", ["680fe40"], indirect=True)
def test_a_job_with_strikes(stored, sim):
    slow, busy = sim.site(None), sim.site(None, {"*": Answer(after=1)})
    sim.epoch = 3_798_695_165 - sim.now
    assert sim.crawl(JOBDIR=str(stored / "job")).reasons == ["disallowed"]
    assert slow.paths == SLOW_SITES_PAGES
    assert busy.paths == ["/", "/page0", "/page1"]
    assert min(busy.gaps) >= 1  # Suspects go one at a time.


@pytest.mark.parametrize("stored", ["1c1e035"], indirect=True)
@pytest.mark.parametrize("is_handed_back", [False, True])
def test_a_fleets_queue(stored, is_handed_back, redis_server, sim):
    slow, busy = sim.site(None), sim.site(None)
    if is_handed_back:
        assert main(["hand-back", redis_server.url]) == 0
        assert redis_server.client.zcard("plain:requests") == 9
    fleet = {**SCRAPY_REDIS, "REDIS_URL": redis_server.url, "ROBOTS_PLUS_OBEY_CRAWL_DELAY": False}
    assert sim.crawl(**fleet).reasons == ["disallowed"]
    assert slow.paths[0] == "/urgent"
    assert sorted(slow.paths) == sorted(SLOW_SITES_PAGES)
    assert sorted(busy.paths) == ["/", "/page0", "/page1"]


@pytest.mark.parametrize("stored", ["52557b1"], indirect=True)
@pytest.mark.parametrize("kind", ["job", "fleet"])
def test_what_0_3_0_left_queued(stored, kind, request, sim):
    slow, busy = sim.site(None), sim.site(None)
    sim.epoch = 3_798_700_010 - sim.now
    settings = {"JOBDIR": str(stored / "job")}
    if kind == "fleet":  # Redis is on another clock, so its turns would never end.
        settings = request.getfixturevalue("fleet") | {"ROBOTS_PLUS_OBEY_CRAWL_DELAY": False}
    assert sim.crawl(**settings).reasons == ["disallowed"]
    assert sorted(slow.paths) == ["/page1", "/page2"]
    assert sorted(busy.paths) == ["/page0", "/page1", "/page2"]
    assert kind == "fleet" or busy.log[0].at > 1085  # Its long pause still binds the whole host.


@pytest.mark.parametrize("stored", ["34a8b7e"], indirect=True)
@pytest.mark.parametrize("kind", ["job", "fleet"])
def test_what_0_4_0_left_queued_for_sites_that_failed(stored, kind, request, sim):
    sites = [sim.site() for _ in range(3)]
    sim.epoch = 3_798_710_025 - sim.now
    settings = {"JOBDIR": str(stored / "job"), "ROBOTS_PLUS_MAX_PAUSE": None}
    settings["ROBOTS_PLUS_STORE"] = f"sqlite:///{stored}/store.sqlite3"
    if kind == "fleet":  # Redis is on another clock, so its pauses would never end.
        settings = request.getfixturevalue("fleet") | {"ROBOTS_PLUS_OBEY_CRAWL_DELAY": False}
    assert sim.crawl(**settings).errors == []
    assert [sorted(site.paths) for site in sites] == [["/page1", "/page2", "/page3"]] * 3
    assert kind == "fleet" or sites[2].visits[-1].at > 1970


@pytest.mark.parametrize("stored", ["1175f5d"], indirect=True)
@pytest.mark.parametrize("kind", ["job", "fleet"])
def test_what_0_5_0_left_of_retries_and_a_budget(stored, kind, request, sim):
    *failed, with_budget = [sim.site() for _ in range(3)]
    sim.epoch = 3_798_720_025 - sim.now
    settings = {"JOBDIR": str(stored / "job")}
    settings["ROBOTS_PLUS_SITES"] = {with_budget.host: {"max_pages": 3}}
    if kind == "fleet":  # Redis is on another clock, by which its budget expires.
        settings = request.getfixturevalue("fleet") | {"ROBOTS_PLUS_OBEY_CRAWL_DELAY": False}
    crawl = sim.crawl(**settings)
    assert [sorted(site.paths) for site in failed] == [["/page1", "/page2", "/page3"]] * 2
    assert (len(with_budget.paths), crawl.reasons) == (
        (1, ["budget"]) if kind == "job" else (3, [])
    )


@pytest.mark.parametrize("stored", ["bfc2244"], indirect=True)
def test_a_fleets_queue_that_knows_a_dead_workers_last_push(stored, fleet, sim):
    site = sim.site()
    assert sim.crawl(**fleet, ROBOTS_PLUS_OBEY_CRAWL_DELAY=False).errors == []
    assert len(set(site.paths)) == len(site.paths) == 3


@pytest.mark.parametrize("stored", ["52557b1", "34a8b7e", "1175f5d"], indirect=True)
def test_a_trail(stored):
    assert main(["verify", str(stored / "trail.jsonl")]) == 0


@pytest.mark.parametrize("stored", ["c28e5f2"], indirect=True)
def test_a_trail_that_says_what_was_left(stored):
    trail, page = str(stored / "trail.jsonl"), stored / "report.html"
    assert main(["verify", trail]) == main(["report", trail, "-o", str(page)]) == 0
    assert "paced, 3 left" in page.read_text()
    assert "unreachable, 4 left" in page.read_text()


@pytest.mark.parametrize("stored", ["54677e2"], indirect=True)
def test_a_trail_whose_names_share_an_address(stored, capsys):
    assert main(["verify", str(stored / "trail.jsonl")]) == 0
    assert "requests: 4, denials: 0, gaps: 3" in capsys.readouterr().out


@pytest.mark.parametrize("stored", ["1985944"], indirect=True)
def test_a_store_that_paces_a_name_by_its_address(stored, sim):
    site, began_at = sim.site(), sim.now
    sim.epoch, sim.addresses = 3_798_730_010 - sim.now, {site.host: "192.0.2.2"}
    store = f"sqlite:///{stored}/store.sqlite3"
    sim.crawl([site.url()], ROBOTS_PLUS_PACE_BY="address", ROBOTS_PLUS_STORE=store)
    assert began_at + 40 <= site.visits[0].at < began_at + 60


@pytest.mark.parametrize("stored", ["902d5a9"], indirect=True)
def test_a_store_with_a_passed_delay_and_a_file_behind_a_gate(stored, sim):
    slow, gated, began_at = sim.site(paced(1)), sim.site(DOWN), sim.now
    sim.epoch = 3_798_740_010 - sim.now
    settings = {"ROBOTS_PLUS_STORE": f"sqlite:///{stored}/store.sqlite3"}
    urls = slow.url(), gated.url(), gated.url("/private")
    assert sim.crawl(urls, ROBOTS_PLUS_MAX_DELAY=None, **settings).reasons == ["disallowed"]
    assert slow.visits[0].at >= began_at + 990
    assert [arrival.path for arrival in gated.log] == ["/robots.txt", "/"]


@pytest.mark.parametrize("stored", ["902d5a9"], indirect=True)
def test_a_trail_with_the_terms_of_a_site_that_stayed_closed(stored):
    trail, page = str(stored / "trail.jsonl"), stored / "report.html"
    assert main(["verify", trail]) == main(["report", trail, "-o", str(page)]) == 0
    assert "hours 03:00-03:30" in page.read_text()


@pytest.mark.parametrize("stored", ["2be4f48"], indirect=True)
@pytest.mark.parametrize(("path", "status"), [("/yes", 0), ("/no", 1)])
def test_a_trail_with_cached_pages_and_an_opt_out(stored, path, status):
    (feed := stored / "items.txt").write_text(f"http://site0.test:18080{path}\n")
    assert main(["verify", str(stored / "trail.jsonl"), "--items", str(feed)]) == status


@pytest.mark.parametrize("stored", ["0cacccd"], indirect=True)
def test_a_job_that_noted_its_queues_and_was_killed(stored, sim, capsys):
    site, job = sim.site(paced(15)), str(stored / "job")
    sim.epoch = 3_798_701_030 - sim.now
    assert main(["status", job, "--json"]) == 0
    status = capsys.readouterr().out
    assert '"unclosed": true' in status
    assert '"queued": 3' in status
    sim.crawl(JOBDIR=job)
    assert site.paths == ["/page2", "/page3", "/page4"]
