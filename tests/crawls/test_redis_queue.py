"""A scrapy-redis fleet keeps the whole promise, on real servers."""

import json
import signal
import subprocess
import sys
import time
from threading import Lock

import pytest
import scrapy
from scrapy import Request
from scrapy_redis.spiders import RedisSpider

from scrapy_robots_plus.features.redis_store.connection import Connection

from ..lab import Answer, RedisServer, eventually, links, page
from ..lab.answers import RULES, paced
from ..lab.redis_server import SCRAPY_REDIS, free_port
from ..lab.simulation import Simulated
from .common import INTERFERING, interfere, with_files

HURRY = {"ROBOTS_PLUS_OBEY_CRAWL_DELAY": False}


@pytest.fixture
def new_server(redis_server, tmp_path):
    servers = []

    def start(*options):
        servers.append(RedisServer(tmp_path / f"redis{len(servers)}", options=options))
        return servers[-1]

    yield start
    for server in servers:
        server.stop()


def command(*arguments):
    done = subprocess.run(
        [sys.executable, "-m", "scrapy_robots_plus", *arguments], capture_output=True, text=True
    )
    return done.returncode, done.stdout + done.stderr


def delivered(*crawls):
    return {note["url"] for crawl in crawls for note in crawl.notes("page")}


def tree(lab, size, after=0.05):
    pages = {f"/{n}": page(links(f"/{2 * n + 1}", f"/{2 * n + 2}")) for n in range(size // 2)}
    return lab.site(RULES, {**pages, "*": Answer(after=after)})


@pytest.mark.parametrize(("persists", "pages"), [(True, 30), (False, 35)])
def test_a_fleet_has_one_budget_for_as_long_as_its_queue(lab, fleet, persists, pages):
    site = tree(lab, 200)
    settings = {**fleet, "ROBOTS_PLUS_SITES": {"*": {"max_pages": 30}}}
    settings["SCHEDULER_PERSIST"] = persists
    starts = ["/1", "/2"] if persists else ["/0"]
    for crawl in [
        lab.start([site.url(one)], spider={"follow": True}, **settings) for one in starts
    ]:
        crawl.finish()
    lab.crawl(site.urls(5, "/later"), **settings)
    assert len(site.paths) == pages


def test_a_worker_keeps_to_it_although_another_has_cleared_it(lab, fleet, redis_server):
    def endless(arrival):
        if len(site.paths) == 4:  # A worker that closes does this, without SCHEDULER_PERSIST.
            cleared.append(redis_server.client.delete(*redis_server.client.keys("*budget:*")))
        return page(links(f"{arrival.path}a"))

    site, cleared = lab.site(RULES, {"*": endless}), []
    settings = {**fleet, "ROBOTS_PLUS_SITES": {"*": {"max_pages": 6}}}
    lab.crawl([site.url()], spider={"follow": True}, **settings)
    assert (cleared, len(site.paths)) == ([1], 6)


def test_a_frozen_redis_gives_no_worker_a_budget_of_its_own(lab, fleet, redis_server):
    def freeze(arrival):
        redis_server.process.send_signal(signal.SIGSTOP)
        return page()

    images, site = lab.site(RULES), lab.site(RULES, {"*": freeze})
    settings = {**fleet, **with_files(lab), "ROBOTS_PLUS_SITES": {images.host: {"max_pages": 5}}}
    settings |= {"DOWNLOAD_DELAY": 0.3, "RANDOMIZE_DOWNLOAD_DELAY": False}
    lab.crawl(images.urls(2, "/earlier"), **settings)
    worker = lab.start([{"url": site.url(), "meta": {"file_urls": images.urls(5)}}], **settings)
    eventually(lambda: len(images.fetches) > 1 and "Cannot use the queue" in worker.log)
    redis_server.process.send_signal(signal.SIGCONT)
    # Scrapy 2.14 logs a traceback for each file that is denied.
    assert worker.finish(clean=scrapy.version_info >= (2, 20)).process.exitcode == 0
    assert len(images.paths) == 5
    assert min(images.gaps) > 0.1  # Those that waited for Redis did not go together.


def test_a_worker_that_stops_names_the_sites_that_are_left(lab, fleet):
    site = lab.site(paced(200))
    crawl = lab.start(site.urls(9), **fleet)
    eventually(lambda: crawl.notes("page"))
    assert f"Most are for {site.origin} (8, paced)" in crawl.interrupt().log
    assert crawl.stats["robots_plus/now/seconds_left"] == 1600


def test_slow_sites_hold_up_no_worker_and_status_names_them(lab, fleet):
    slow, fast = [lab.site(paced(200)) for _ in range(30)], lab.site(RULES)
    requests = [{"url": url, "priority": 1} for site in slow for url in site.urls(3)]
    lab.start(requests + fast.urls(100), **fleet)
    eventually(lambda: len(fast.paths) == 100 and all(site.paths for site in slow))
    assert [len(site.paths) for site in slow] == [1] * 30
    (state,) = json.loads(command("status", fleet["REDIS_URL"], "--json")[1])
    assert state["workers"] == 1
    assert state["queued"] == 60
    assert [site["queued"] for site in state["queued_sites"]] == [2] * 30
    assert state["slowest"][0]["seconds_left"] == 400
    assert "delay 200 s, 2 queued, 0:06:40 at that pace" in command("status", fleet["REDIS_URL"])[1]


def test_priorities_hold_and_nothing_is_left_behind(lab, fleet, redis_server):
    site, priorities = lab.site(Answer(paced(0.02), after=1)), [0, 0, 5, -1, 0, 5]
    lab.crawl(
        [{"url": site.url(f"/{n}"), "priority": p} for n, p in enumerate(priorities)], **fleet
    )
    assert site.paths == ["/0", "/2", "/5", "/1", "/4", "/3"]
    assert not redis_server.client.keys("robots_plus:queue:*")


def test_download_delay_holds_across_workers(lab, fleet):
    site = lab.site(Answer(RULES, after=2))
    delay = {"DOWNLOAD_SLOTS": {site.host: {"delay": 0.5, "randomize_delay": False}}}
    for worker in [lab.start(site.urls(8), **delay, **fleet) for _ in range(2)]:
        worker.finish()
    assert len(site.paths) == 8
    assert site.visits[-1].at - site.fetches[0].answered_at > 0.45 * 7


def test_it_also_holds_for_a_next_page(lab, fleet):
    site = lab.site(RULES, {f"/{n}": page(links(f"/{n + 1}")) for n in range(6)})
    delay = {"DOWNLOAD_SLOTS": {site.host: {"delay": 1, "randomize_delay": False}}}
    for worker in [
        lab.start([site.url("/0")], spider={"follow": True}, **delay, **fleet) for _ in "abc"
    ]:
        worker.finish()
    # This delay runs from start to start, so a request that arrives late shortens the next gap.
    first, *others = site.visits
    assert len(others) == 6
    assert all(one.at - first.answered_at > 0.9 * n for n, one in enumerate(others))


def test_a_denied_request_costs_its_site_no_delay(lab, fleet):
    site = lab.site(paced(600))
    lab.crawl([*site.urls(3, "/private"), site.url()], **fleet)
    assert site.paths == ["/"]


def test_a_request_is_seen_only_once_it_is_queued(lab, fleet, redis_server):
    site, client = lab.site(), redis_server.client
    worker = lab.start(site.urls(20_000), EXTENSIONS={"tests.lab.components.Paused": 1}, **fleet)
    eventually(lambda: client.scard("plain:dupefilter"))
    for _ in range(200):
        both = client.pipeline().scard("plain:dupefilter")
        seen, queued = both.zcard("robots_plus:queue:1:{plain:requests}:requests").execute()
        assert seen == queued
    assert not worker.notes("page")


def test_a_killed_workers_request_is_fetched_again_by_one_that_waited_for_it(lab, fleet):
    site = lab.site(RULES, {"/": [Answer(after=600), page(links("/found"))]})
    victim = lab.start([site.url()], **fleet)
    eventually(lambda: site.paths)
    victim.kill()
    lab.crawl(spider={"follow": True}, **fleet)
    assert site.paths == ["/", "/", "/found"]


@pytest.mark.parametrize(
    ("robots", "answer"),
    [(paced(600), page()), (RULES, Answer(status=429, headers={"Retry-After": 86400}))],
    ids=["delay", "pause"],
)
def test_a_fleet_defers_and_resumes(lab, fleet, robots, answer):
    site = lab.site(robots, {"*": answer})
    workers = [lab.start(site.urls(40), **fleet) for _ in range(2)]
    assert "robots_deferred" in [worker.finish().end["reason"] for worker in workers]
    assert lab.crawl(**fleet).end["reason"] == "robots_deferred"
    site.answers["*"] = page()
    assert len(delivered(*workers, lab.crawl(**fleet, **HURRY))) == 40


@pytest.mark.parametrize("action", ["nothing", "ask the handler"])
def test_a_paced_site_that_pauses_is_deferred_before_its_next_turn(lab, fleet, action):
    site = lab.site(paced(290), {"*": Answer(status=429, headers={"Retry-After": 86400})})
    settings = {"ROBOTS_PLUS_MAX_PAUSE": 30, "DOWNLOADER_MIDDLEWARES": {INTERFERING: 800}}
    crawl = lab.crawl([interfere(url, action) for url in site.urls(3)], **settings, **fleet)
    assert crawl.end["reason"] == "robots_deferred"
    assert len(site.visits) == 1


def test_without_persistence_what_must_wait_reaches_its_errback(lab, fleet):
    crawl = lab.crawl(lab.site(paced(600)).urls(4), **{**fleet, "SCHEDULER_PERSIST": False})
    assert crawl.reasons == ["delay_too_long"] * 3


@pytest.mark.parametrize("theirs", ["PriorityQueue", "FifoQueue"])
def test_the_way_in_and_back(lab, fleet, redis_server, theirs):
    site, client = lab.site(paced(600)), redis_server.client
    requests = [{"url": url, "priority": n - 5} for n, url in enumerate(site.urls(10))]
    paused = {"EXTENSIONS": {"tests.lab.components.Paused": 1}}
    their_queue = {"SCHEDULER_QUEUE_CLASS": f"scrapy_redis.queue.{theirs}"}
    first = lab.start(requests, {}, **their_queue, **paused, **fleet)
    eventually(lambda: first.notes("started"))
    first.interrupt()
    if theirs == "FifoQueue":
        client.lpush("plain:requests", "junk")
    else:
        client.zadd("plain:requests", {"junk": 0})
    assert "cannot be decoded" in lab.crawl(**fleet).log
    assert client.lrange("robots_plus:queue:1:{plain:requests}:unreadable", 0, -1) == [b"junk"]
    assert command("hand-back", fleet["REDIS_URL"]) == (0, "Moved 9 requests to plain:requests\n")
    lab.crawl(setup={}, CONCURRENT_REQUESTS=1, **fleet)
    assert site.paths == [f"/page{number}" for number in reversed(range(10))]


def test_waiting_sites_do_not_starve_a_redis_spider(lab, fleet, redis_server):
    slow, fast = lab.site(paced(200)), lab.site(RULES)
    entries = [json.dumps({"url": url}) for url in slow.urls(100) + fast.urls(5)]
    redis_server.client.rpush("from_redis:start_urls", *entries)
    lab.start(command=["crawl", "from_redis"], SPIDER_MODULES=["tests.lab.redis_spiders"], **fleet)
    eventually(lambda: len(fast.paths) == 5)


def test_a_busy_redis_spider_leaves_its_start_urls_in_their_list(lab, fleet, redis_server):
    site = lab.site(RULES, {"*": Answer(after=0.1)})
    entries = [json.dumps({"url": url}) for url in site.urls(2000)]
    redis_server.client.rpush("from_redis:start_urls", *entries)
    lab.start(command=["crawl", "from_redis"], SPIDER_MODULES=["tests.lab.redis_spiders"], **fleet)
    eventually(lambda: len(site.paths) > 100)
    assert redis_server.client.llen("from_redis:start_urls") > 1700


def test_a_stalled_redis_neither_stops_a_start_nor_doubles_a_retry(lab, fleet, redis_server):
    def fails_once(arrival):
        if len(site.paths) > 1:
            return page()
        redis_server.process.send_signal(signal.SIGSTOP)
        return Answer(status=500)

    site = lab.site(RULES, {"/": fails_once})
    redis_server.client.client_pause(3500)
    worker = lab.start([site.url()], **fleet)
    eventually(lambda: "Cannot" in worker.log)
    redis_server.process.send_signal(signal.SIGCONT)
    assert len(worker.finish().notes("page")) == 1
    assert site.paths == ["/", "/"]


def test_a_redis_spiders_idle_time_runs_from_its_last_start_url(sim, fleet, redis_server):
    class Fed(RedisSpider, Simulated):
        start = RedisSpider.start

    site = sim.site(paced(0.01), {"*": Answer(after=8)})
    crawl = sim.start(spidercls=Fed, MAX_IDLE_TIME_BEFORE_CLOSE=30, **fleet)
    for url in site.urls(8):
        redis_server.client.rpush("plain:start_urls", json.dumps({"url": url}))
        sim.run(6)
    last_start_url_at = sim.now - 6
    assert crawl.finish().closed_at >= last_start_url_at + 29


def test_a_restart_of_redis_loses_nothing(lab, new_server):
    site, server = tree(lab, 201), new_server("--appendonly", "yes", "--appendfsync", "always")
    crawl = lab.start(
        [site.url("/0")], spider={"follow": True}, REDIS_URL=server.url, **SCRAPY_REDIS
    )
    eventually(lambda: len(site.paths) > 30)
    server.stop()
    eventually(lambda: "Waiting for it" in crawl.log)
    server.start()
    assert len(delivered(crawl.finish())) == 201


def test_an_unpicklable_request_fails_at_once_while_redis_is_away(sim, new_server):
    """Kept for later, it would raise in the task that reconnects, and the worker would hang."""
    site, server = sim.site(paced(5)), new_server("--appendonly", "yes", "--appendfsync", "always")
    crawl = sim.start(site.urls(3), REDIS_URL=server.url, **SCRAPY_REDIS)
    sim.run(60, until=lambda: crawl.pages)
    server.stop()
    sim.run(60, until=lambda: "Waiting for it" in sim.log)
    with pytest.raises(TypeError, match="cannot pickle"):
        crawl.crawler.engine.crawl(Request(site.url("/odd"), meta={"lock": Lock()}))
    server.start()
    assert sorted(crawl.finish().pages) == site.urls(3)
    assert crawl.reason == "finished"


def test_a_failover_is_followed(lab, new_server):
    site, primary = tree(lab, 401, after=0.2), new_server("--repl-diskless-sync-delay", "0")
    replica = new_server("--replicaof", "127.0.0.1", str(primary.port))
    eventually(lambda: replica.client.info("replication")["master_link_status"] == "up")
    crawl = lab.start(
        [site.url("/0")], spider={"follow": True}, REDIS_URL=primary.url, **SCRAPY_REDIS
    )
    eventually(lambda: len(site.paths) > 30)
    primary.client.execute_command("FAILOVER")
    assert len(delivered(crawl.finish())) == 401
    assert replica.client.scard("plain:dupefilter") == 401


def test_a_cluster(lab, new_server):
    buses = [free_port(), free_port()]
    nodes = [new_server("--cluster-enabled", "yes", "--cluster-port", str(bus)) for bus in buses]
    for node, slots in zip(nodes, (range(8192), range(8192, 16384)), strict=True):
        node.client.execute_command("CLUSTER ADDSLOTS", *slots)
    nodes[0].client.execute_command("CLUSTER MEET", "127.0.0.1", nodes[1].port, buses[1])
    eventually(lambda: all(one.client.cluster("info")["cluster_state"] == "ok" for one in nodes))
    sites = [lab.site(paced(0.2)) for _ in range(6)]
    cluster = {"REDIS_URL": nodes[0].url, "REDIS_PARAMS": {"redis_cls": "redis.RedisCluster"}}
    urls = [url for site in sites for url in site.urls(4)]
    workers = [lab.start(urls, **cluster, **SCRAPY_REDIS) for _ in range(2)]
    workers.append(lab.start(sites[0].urls(2, "/other"), ROBOTS_PLUS_STORE=nodes[1].url))
    assert len(delivered(*(worker.finish() for worker in workers))) == 26
    assert min(gap for site in sites for gap in site.gaps) >= 0.2
    assert not any("Cannot use" in worker.log for worker in workers)
    assert command("status", nodes[0].url)[0] == 0
    emptied = {**SCRAPY_REDIS, "SCHEDULER_PERSIST": False}
    assert len(delivered(lab.crawl(sites[0].urls(2, "/last"), **cluster, **emptied))) == 2


@pytest.mark.parametrize("missing", ["xadd", "lrem", "eval"])
def test_a_missing_permission_is_named_at_start(lab, redis_server, missing):
    rights = ["on", ">pw", "~*", "+@all", f"-{missing}"]
    redis_server.client.execute_command("ACL SETUSER", "crawler", *rights)
    site, url = lab.site(), f"redis://crawler:pw@127.0.0.1:{redis_server.port}/0"
    log = lab.start([site.url()], REDIS_URL=url, **SCRAPY_REDIS).finish(clean=False).log
    assert f"+{missing}" in log
    assert site.log == []


def test_an_idle_worker_makes_few_calls_and_wakes_for_work(lab, fleet, redis_server):
    site, client = lab.site(RULES), redis_server.client
    spiders = {"SPIDER_MODULES": ["tests.lab.redis_spiders"]}
    lab.start(command=["crawl", "from_redis"], SCHEDULER_QUEUE_KEY="shared", **spiders, **fleet)
    eventually(lambda: client.keys("*:workers"))
    time.sleep(1)
    before, began = client.info("stats")["total_commands_processed"], time.monotonic()
    time.sleep(6)
    calls = client.info("stats")["total_commands_processed"] - before
    assert calls <= 10 * (time.monotonic() - began)
    paused = {"EXTENSIONS": {"tests.lab.components.Paused": 1}}
    lab.start(site.urls(3), SCHEDULER_QUEUE_KEY="shared", **paused, **fleet)
    eventually(lambda: len(site.paths) == 3)


def test_one_endpoint_that_checks_hash_slots(lab, new_server):
    node = new_server("--cluster-enabled", "yes", "--cluster-port", str(free_port()))
    node.client.execute_command("CLUSTER ADDSLOTS", *range(16384))
    eventually(lambda: node.client.cluster("info")["cluster_state"] == "ok")
    site = lab.site(RULES)
    lab.crawl(site.urls(3) * 2, REDIS_URL=node.url, **SCRAPY_REDIS)
    assert len(site.paths) == 3


def test_the_configured_server_is_asked_again_when_its_primary_is_gone(new_server):
    first = new_server()
    configured = new_server("--replicaof", "127.0.0.1", str(first.port))
    connection = Connection.from_url(configured.url)
    connection.reconnect()
    assert connection.client.info()["tcp_port"] == first.port
    first.stop()
    configured.client.execute_command("REPLICAOF NO ONE")
    connection.reconnect()
    assert connection.client.info()["tcp_port"] == configured.port
    connection.client.close()


def test_a_worker_knows_the_hours_of_a_site_that_another_has_suspended(lab, fleet):
    closed, slow, file = lab.site(RULES), lab.site(paced(200)), lab.folder / "sites.toml"
    hour = time.gmtime().tm_hour
    file.write_text(f'["{closed.host}"]\nhours = "{(hour + 5) % 24}:00-{(hour + 7) % 24}:00"')
    settings = {"ROBOTS_PLUS_SITES": str(file), **fleet}
    first = lab.start([*closed.urls(3), *slow.urls(5)], **settings)
    eventually(lambda: slow.paths and "suspended: 1" in command("status", fleet["REDIS_URL"])[1])
    first.interrupt()

    other = lab.site(RULES)
    second, third = (lab.start([other.url(f"/{name}")], **settings) for name in "ab")
    eventually(lambda: len(other.paths) == 2)
    assert f"{closed.origin} (3, closed)" in second.interrupt().log
    file.write_text('["*"]')
    eventually(lambda: len(closed.paths) == 3)
    assert third.interrupt().stats["robots_plus/left"] == 4


def test_a_fleet_follows_edits_of_its_terms_and_a_forgotten_pause(lab, fleet):
    slow, file = lab.site(paced(250)), lab.folder / "sites.toml"
    busy = lab.site(RULES, {"/": [Answer(status=429, headers={"Retry-After": 3000}), page()]})
    file.write_text("")
    requests = [*slow.urls(50), busy.url()]
    workers = [lab.start(requests, ROBOTS_PLUS_SITES=str(file), **fleet) for _ in range(2)]
    eventually(lambda: slow.paths and "Retry-After" in command("status", fleet["REDIS_URL"])[1])
    assert command("forget", busy.host, fleet["REDIS_URL"])[0] == 0
    file.write_text(f'["{slow.host}"]\ndelay = 0.5')
    eventually(lambda: len(slow.paths) > 3)
    file.write_text(f'["{slow.host}"]\ndisallow = ["/"]')
    excluded = sum(worker.finish(40).reasons.count("excluded") for worker in workers)
    assert excluded + len(slow.paths) == 50
    assert excluded > 0
    assert min(slow.gaps) >= 0.5
    assert busy.paths == ["/", "/"]
