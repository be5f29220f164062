"""Processes on one store behave as one crawler, and outlive the store's faults."""

import signal
import sqlite3
import time
from contextlib import closing
from functools import partial

import pytest

from scrapy_robots_plus.core.pacing import host_documents
from scrapy_robots_plus.core.stores.sqlite import SqliteStore

from ..lab import Answer, eventually
from ..lab.answers import RULES, paced
from ..lab.redis_server import SCRAPY_REDIS
from .common import EVENT_LOOPS


def test_workers_share_one_fetch_and_one_delay_and_all_get_turns(lab, store_url):
    site = lab.site(Answer(paced(0.2), after=5))
    workers = [
        lab.start([*site.urls(6, f"/{name}"), site.url("/private")], ROBOTS_PLUS_STORE=store_url)
        for name in "abc"
    ]
    assert [worker.finish().reasons for worker in workers] == [["disallowed"]] * 3
    assert len(site.fetches) == 1
    assert len(site.paths) == 18
    assert min(site.gaps) >= 0.2
    assert {path[1] for path in site.paths[:9]} == set("abc")
    assert all("s3cret" not in worker.log for worker in workers)


@pytest.mark.parametrize("loop", EVENT_LOOPS)
def test_a_restart_remembers_the_rules_and_the_last_visit(lab, store_url, loop):
    site = lab.site(paced(4))
    lab.crawl([site.url("/a")], ROBOTS_PLUS_STORE=store_url, **loop)
    again = lab.crawl([site.url("/b"), site.url("/private")], ROBOTS_PLUS_STORE=store_url, **loop)
    assert len(site.fetches) == 1
    assert site.paths == ["/a", "/b"]
    assert site.gaps[0] >= 4
    assert again.stats["robots_plus/copies_reused"] == 1


def test_a_job_keeps_its_last_good_file_and_long_delay(lab):
    site, slow = lab.site([RULES, Answer(status=500)]), lab.site(paced(3600))
    job = {"JOBDIR": str(lab.folder / "job"), "ROBOTS_PLUS_CACHE_TTL": 0.5}
    lab.crawl([site.url("/a"), slow.url("/a")], **job)
    time.sleep(0.5)
    again = lab.crawl([site.url("/b"), site.url("/private"), slow.url("/b")], **job)
    assert site.paths == ["/a", "/b"]
    assert slow.paths == ["/a"]
    assert again.reasons == ["disallowed"]
    assert again.end["reason"] == "robots_deferred"


def test_a_pause_reaches_other_workers(lab, store_url):
    site = lab.site(RULES, {"/busy": Answer(status=429, headers={"Retry-After": 5})})
    site.answers["*"] = Answer(after=0.2)
    running = lab.start(site.urls(200), ROBOTS_PLUS_STORE=store_url, CONCURRENT_REQUESTS=1)
    eventually(lambda: site.paths)
    lab.crawl([site.url("/busy")], ROBOTS_PLUS_STORE=store_url, RETRY_ENABLED=False)
    asked_at = site.visits[site.paths.index("/busy")].at
    eventually(lambda: site.visits[-1].at > asked_at + 5)
    running.interrupt()
    assert not [visit for visit in site.visits if 1.5 < visit.at - asked_at < 5]


def test_a_killed_worker_frees_its_turn(lab, redis_server):
    site = lab.site(paced(0.2), {"/hang": Answer(after=200)})
    holder = lab.start([site.url("/hang")], ROBOTS_PLUS_STORE=redis_server.url)
    eventually(lambda: site.paths)
    holder.kill()
    lab.crawl(site.urls(2), ROBOTS_PLUS_STORE=redis_server.url)
    assert site.paths == ["/hang", "/page0", "/page1"]


def test_unpaced_pages_cost_no_round_trip_each(lab, redis_server):
    site = lab.site(RULES)
    crawl = lab.crawl(site.urls(300), ROBOTS_PLUS_STORE=redis_server.url)
    reads = redis_server.client.info("commandstats")["cmdstat_get"]["calls"]
    assert len(site.paths) == 300
    assert reads <= 10 + 4 * crawl.end["seconds"]
    keys = redis_server.client.keys()
    assert all(key.startswith(b"robots_plus:") for key in keys)
    assert all(redis_server.client.pttl(key) != -1 for key in keys)


@pytest.mark.parametrize("fault", ["stopped", "frozen", "restarted"])
def test_a_redis_fault_loses_no_page(lab, redis_server, fault):
    site = lab.site(paced(0.3))
    crawl = lab.start([*site.urls(25), site.url("/private")], ROBOTS_PLUS_STORE=redis_server.url)
    eventually(lambda: len(site.paths) >= 3)
    if fault == "frozen":
        redis_server.process.send_signal(signal.SIGSTOP)
    else:
        redis_server.stop()
    if fault == "restarted":
        eventually(lambda: "Going on from memory" in crawl.log)
        redis_server.start()
        eventually(lambda: redis_server.client.exists(f"robots_plus:turn:{site.host}"))
    crawl.finish()
    assert len(site.paths) == 25
    assert len(site.fetches) == 1
    assert min(site.gaps) >= 0.3
    assert crawl.log.count("Going on from memory") == 1
    assert "s3cret" not in crawl.log


def test_a_locked_file_loses_no_page_and_never_blocks_the_loop(lab):
    site, path = lab.site(paced(0.3)), lab.folder / "robots.db"
    crawl = lab.start(site.urls(15), ROBOTS_PLUS_STORE=f"sqlite:///{path}", LOGSTATS_INTERVAL=0.1)
    eventually(lambda: len(site.paths) >= 2)
    with closing(sqlite3.connect(path)) as other:
        other.execute("BEGIN EXCLUSIVE")
        ticks = crawl.log.count("Crawled ")
        eventually(lambda: "database is locked" in crawl.log)
        assert crawl.log.count("Crawled ") - ticks >= 5  # timers ran while the store waited
        crawl.finish()
    assert len(site.paths) == 15
    assert min(site.gaps) >= 0.3


def test_a_full_disk_loses_no_page(lab):
    sites = [lab.site(paced(0.1) + "# padding\n" * 20000) for _ in range(5)]
    crawl = lab.crawl(
        [url for site in sites for url in (*site.urls(2), site.url("/private"))],
        ROBOTS_PLUS_STORE="sqlite:///robots.db",
        EXTENSIONS={"tests.lab.components.SmallDisk": 1},
    )
    assert [len(site.paths) for site in sites] == [2] * 5
    assert crawl.log.count("Going on from memory") == 1


def test_a_store_that_cannot_be_opened_stops_the_crawl(lab, redis_server):
    (path := lab.folder / "robots.db").write_text("not a database " * 100)
    assert "file is not a database" in lab.refused(ROBOTS_PLUS_STORE=f"sqlite:///{path}")
    assert path.read_text() == "not a database " * 100
    crawl = lab.start(ROBOTS_PLUS_STORE=redis_server.url.replace("word", "typo")).finish(
        clean=False
    )
    assert "point ROBOTS_PLUS_STORE at another store" in crawl.log
    assert "s3cret" not in crawl.log


def test_scrapy_redis_workers_share_its_server_unasked(lab, redis_server):
    site = lab.site(Answer(paced(0.3), after=2))
    settings = {**SCRAPY_REDIS, "REDIS_URL": redis_server.url, "CONCURRENT_REQUESTS": 2}
    workers = [lab.start([*site.urls(15), site.url("/private")], **settings) for _ in range(3)]
    assert sum(bool(worker.finish().notes("page")) for worker in workers) > 1
    assert sorted(site.paths) == sorted(f"/page{number}" for number in range(15))
    assert len(site.fetches) == 1
    assert min(site.gaps) >= 0.3


def test_no_worker_slips_in_between_a_short_delay_and_a_pause(lab, store_url):
    busy = Answer(status=429, headers={"Retry-After": 1})
    site = lab.site(Answer(paced(0.05), after=3), {"*": ["ok", "ok", busy] * 4 + ["ok"]})
    for worker in [
        lab.start(site.urls(8, f"/{name}"), ROBOTS_PLUS_STORE=store_url) for name in "ab"
    ]:
        worker.finish()
    assert min(site.gaps[2:12:3]) >= 1


def test_a_store_counts_no_start_that_another_store_holds_back(lab):
    """Otherwise two stores whose learned delays are out of step can block each other for ever."""

    def learn(pace, backoff, now):
        backoff.pace, backoff.span, backoff.next_start = pace, 1000, now

    site, key = lab.site(RULES), "host:site0.test"
    named, users = lab.folder / "named.db", lab.folder / "home/scrapy-robots-plus/pace.sqlite3"
    users.parent.mkdir(parents=True, exist_ok=True)
    for path, pace in (named, 0.2), (users, 0.5):
        with closing(SqliteStore(str(path))) as store:
            store.open()
            store.update(key, partial(host_documents.change, event=partial(learn, pace)))
    lab.crawl(site.urls(4), ROBOTS_PLUS_STORE=f"sqlite:///{named}")
    with closing(SqliteStore(str(named))) as store:
        store.open()
        assert store.update(key, host_documents.read).backoff.granted == len(site.paths) == 4


def test_a_delay_that_grew_between_runs_counts(lab):
    site = lab.site([paced(0.1), paced(5)])
    settings = {"ROBOTS_PLUS_STORE": f"sqlite:///{lab.folder}/db", "ROBOTS_PLUS_CACHE_TTL": 0.2}
    lab.crawl([site.url("/a")], **settings)
    time.sleep(settings["ROBOTS_PLUS_CACHE_TTL"])  # so that the stored file has expired
    lab.crawl([site.url("/b")], **settings)
    assert site.gaps[0] >= 5


def test_workers_that_have_met_hold_a_paced_site_while_redis_is_frozen(lab, redis_server):
    site, store = lab.site(paced(0.3)), {"ROBOTS_PLUS_STORE": redis_server.url}
    workers = [lab.start(site.urls(15, f"/{name}"), **store) for name in "ab"]
    eventually(lambda: min(sum(p.startswith(f"/{n}") for p in site.paths) for n in "ab") >= 2)
    redis_server.process.send_signal(signal.SIGSTOP)
    eventually(lambda: all("Going on from memory" in worker.log for worker in workers))
    seen = len(site.paths)
    time.sleep(2)
    assert len(site.paths) == seen
    redis_server.process.send_signal(signal.SIGCONT)
    assert [len(worker.finish().notes("page")) for worker in workers] == [15, 15]
    assert min(site.gaps) >= 0.3


def test_a_store_that_comes_back_empty_costs_no_delay_its_gap(lab, redis_server):
    site, store = lab.site(paced(1)), {"ROBOTS_PLUS_STORE": redis_server.url}
    workers = [lab.start(site.urls(4, f"/{name}"), **store) for name in "ab"]
    eventually(lambda: len({path[1] for path in site.paths}) == 2)
    redis_server.client.flushall()
    assert [len(worker.finish().notes("page")) for worker in workers] == [4, 4]
    assert min(site.gaps) >= 1


def test_options_in_the_url_cannot_break_the_store(lab, redis_server):
    site, url = lab.site(paced(0.1)), f"{redis_server.url}?decode_responses=true"
    for _ in range(2):
        assert "WARNING" not in lab.crawl(site.urls(2), ROBOTS_PLUS_STORE=url).log
    assert len(site.fetches) == 1
