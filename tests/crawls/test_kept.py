"""A job or a fleet loses nothing: no item, and no request to a missing class or a crash."""

import gzip
import json
import pickle
import shutil
from contextlib import suppress

import pytest

from scrapy_robots_plus.features.fleet.redis_queue import RedisQueue
from scrapy_robots_plus.features.redis_store.connection import Connection

from ..lab import Answer, eventually
from ..lab.answers import RULES, paced


@pytest.fixture(params=["job", "fleet"])
def kept(request, tmp_path):
    """The settings of a crawl that keeps its requests."""
    if request.param == "job":
        return {"JOBDIR": str(tmp_path / "job")}
    return request.getfixturevalue("fleet")


def queue_of(fleet):
    return RedisQueue(Connection.from_url(fleet["REDIS_URL"]), "plain:requests")


def let_the_dead_expire(settings):
    if "REDIS_URL" in settings:
        queue = queue_of(settings)
        for worker in queue.connection.client.hkeys(queue.keys["workers"]):
            queue.connection.client.hset(queue.keys["workers"], worker, "0 0")
        queue.connection.client.close()


def kill_halfway(lab, site, settings):
    first = lab.start(site.urls(40), **settings)
    eventually(lambda: len(first.notes("item")) > 22)
    first.kill()
    let_the_dead_expire(settings)


def test_a_kill_loses_no_item_and_leaves_no_torn_line(lab, kept):
    site, feed = lab.site(paced(0.05)), lab.folder / "items.jsonl"
    settings = {**kept, "FEEDS": {str(feed): {"format": "jsonlines"}}}
    kill_halfway(lab, site, settings)
    with feed.open("a") as file:
        file.write('{"url": "cut sh')
    lab.crawl(**settings)
    assert {json.loads(line)["url"] for line in feed.read_text().splitlines()} == {*site.urls(40)}


def test_a_job_that_resumes_after_a_stop_follows_its_batches(lab):
    site, options = lab.site(paced(0.05)), {"format": "json", "batch_item_count": 4}
    job = {"JOBDIR": str(lab.folder / "job"), "FEEDS": {"%(batch_time)s.json": options}}
    lab.crawl(site.urls(12), CLOSESPIDER_ITEMCOUNT=6, **job)
    assert lab.crawl(**job).end["reason"] == "finished"
    assert len(site.paths) == 12


def test_a_request_stays_until_its_batch_is_stored(lab, kept):
    site = lab.site(paced(0.05))
    options = {
        "format": "jsonlines",
        "batch_item_count": 15,
        "postprocessing": ["scrapy.extensions.postprocessing.GzipPlugin"],
    }
    settings = {**kept, "FEEDS": {f"{lab.folder}/%(batch_time)s.gz": options}}
    kill_halfway(lab, site, settings)
    assert lab.crawl(**settings).end["reason"] == "finished"
    urls = []
    for batch in lab.folder.glob("*.gz"):
        with suppress(EOFError):
            urls += [
                json.loads(line)["url"] for line in gzip.decompress(batch.read_bytes()).splitlines()
            ]
    assert set(urls) == set(site.urls(40))
    assert not lab.crawl(**settings).notes("page")


def test_workers_with_open_batches_do_not_wait_for_each_other(lab, fleet, redis_server):
    site = lab.site(paced(0.1))
    feeds = {"%(batch_time)s.json": {"format": "json", "batch_item_count": 1000}}
    for worker in [lab.start(site.urls(30), FEEDS=feeds, **fleet) for _ in range(2)]:
        worker.finish()
    assert len(site.paths) == 30
    assert not redis_server.client.keys("robots_plus:queue:*")


def test_a_page_that_crashes_the_process_is_set_aside_and_can_be_put_back(lab, kept):
    site = lab.site(RULES, {"/crash": Answer(after=0.3), "*": Answer(after=0.1)})
    urls = site.urls(40)
    start = [*urls[:10], site.url("/crash"), *urls[10:]]
    runs = [lab.start(start, **kept).finish(clean=False)]
    while runs[-1].process.exitcode:
        assert len(runs) <= 4
        let_the_dead_expire(kept)
        runs.append(lab.start(start, **kept).finish(clean=False))
    assert {url for run in runs for url in run.urls("page")} == set(urls)
    assert f"while it handled {site.url('/crash')}" in runs[-1].log
    if "JOBDIR" in kept:
        (folder,) = (lab.folder / "job" / "requests.crashed").iterdir()
        shutil.move(folder, lab.folder / "job" / "requests.queue")
    else:
        queue = queue_of(kept)
        queue.connection.client.rename(queue.keys["crashed"], "plain:requests")
        queue.connection.client.close()
    assert lab.start(**kept).finish(clean=False).process.exitcode == 1


def test_a_second_crawl_is_refused_before_the_first_has_queued_anything(lab):
    site, job = lab.site(Answer(after=600)), str(lab.folder / "job")
    lab.start(
        site.urls(1), JOBDIR=job, SCHEDULER_PRIORITY_QUEUE="scrapy.pqueues.ScrapyPriorityQueue"
    )
    eventually(lambda: site.log)
    assert "another crawl is using it" in lab.refused(JOBDIR=job)


@pytest.mark.parametrize(
    "command", [["fetch"], ["shell", "-c", "response"], ["parse", "--spider=plain"]]
)
def test_a_look_at_one_page_leaves_the_job_alone(lab, kept, command):
    slow, other = lab.site(paced(200)), lab.site(RULES)
    first = lab.start(slow.urls(5), **kept)
    eventually(lambda: first.notes("page"))
    first.interrupt()
    hurry = {"ROBOTS_PLUS_OBEY_CRAWL_DELAY": False, **kept}
    lab.crawl(command=[*command, other.url()], **hurry)
    assert len(slow.paths) == 1
    assert len(other.paths) == 1
    assert len(lab.crawl(**hurry).notes("page")) == 4


def test_contracts_are_checked_without_the_job_or_the_report(lab):
    site, job, report = lab.site(RULES), lab.folder / "job", lab.folder / "report.html"
    settings = {"JOBDIR": str(job), "ROBOTS_PLUS_REPORT": str(report)}
    spiders = ["tests.lab.contract_spiders"]
    crawl = lab.crawl([site.url()], command=["check"], SPIDER_MODULES=spiders, **settings)
    assert crawl.urls("page") == [site.url()] * 2
    assert not job.exists()
    assert not report.exists()


def test_a_fleet_keeps_a_request_whose_class_is_missing(lab, fleet, redis_server):
    site = lab.site(RULES)
    saved = {"url": site.url(), "meta": {"thing": Answer}, "priority": 0}
    data = pickle.dumps(saved).replace(b"Answer", b"Absent")
    redis_server.client.zadd("plain:requests", {data: 0})
    crawl = lab.crawl(site.urls(3), **fleet)
    assert crawl.end["reason"] == "robots_deferred"
    assert len(site.paths) == 3
    assert "Absent" in crawl.log
    (entry,) = redis_server.client.zrange(queue_of(fleet).keys["requests"], 0, -1)
    assert entry.endswith(data)


def test_evicted_keys_are_rebuilt(lab, fleet, redis_server):
    sites = [lab.site(paced(0.5)) for _ in range(3)]
    redis_server.client.config_set("maxmemory-policy", "allkeys-lru")
    crawl = lab.start([url for site in sites for url in site.urls(5)], **fleet)
    eventually(lambda: crawl.notes("page"))
    keys = queue_of(fleet).keys
    redis_server.client.delete(keys["ready"], keys["counter"], keys["workers"])
    assert len(crawl.finish().notes("page")) == 15
    assert "maxmemory-policy allkeys-lru" in crawl.log
