"""Stops are prompt, and a resumed job fetches each remaining page exactly once."""

import os
import random
import signal

import pytest

from ..lab import ADDON, Answer, eventually, links, page, redirect
from ..lab.answers import RULES, paced
from .common import EVENT_LOOPS, most_at_once, with_files

PLAIN_QUEUE = {"SCHEDULER_PRIORITY_QUEUE": "scrapy.pqueues.ScrapyPriorityQueue"}
HURRY = {"ROBOTS_PLUS_OBEY_CRAWL_DELAY": False}


@pytest.mark.parametrize("loop", EVENT_LOOPS)
def test_ctrl_c_ends_every_kind_of_wait(either, loop):
    sites = [
        either.site(paced(200)),
        either.site([Answer(after=200), RULES]),
        either.site([Answer(status=503, headers={"Retry-After": 200}), RULES]),
    ]
    job = {"JOBDIR": str(either.folder / "job"), "ROBOTS_PLUS_FETCH_TIMEOUT": 200, **loop}
    crawl = either.start([url for site in sites for url in site.urls(3)], **job)
    eventually(lambda: crawl.notes("item") and all(site.log for site in sites))
    assert not crawl.interrupt().reasons
    resumed = either.crawl(**job, **HURRY)
    assert [sorted(site.paths) for site in sites] == [["/page0", "/page1", "/page2"]] * 3
    assert [note["dont_filter"] for note in resumed.notes("page")] == [False] * 8


@pytest.mark.parametrize("loop", EVENT_LOOPS)
def test_a_second_ctrl_c_waits_for_nothing_and_loses_no_request(lab, loop):
    slow = lab.site(RULES, {"*": [*[Answer(after=200)] * 3, page()]})
    shop, media = lab.site(RULES), lab.site(paced(25))
    job = {"JOBDIR": str(lab.folder / "job"), **with_files(lab), **loop}
    item = {"url": shop.url(), "meta": {"file_urls": media.urls(3)}}
    crawl = lab.start([*slow.urls(3), item], **job)
    eventually(lambda: len(slow.paths) == 3 and media.paths)
    eventually(lambda: any((lab.folder / "job").glob("*.sqlite3")))
    os.kill(crawl.process.pid, signal.SIGINT)
    eventually(lambda: "Stopping in about" in crawl.log)
    crawl.interrupt(clean=False)
    assert len(media.paths) == 1
    resumed = lab.crawl(**job, **HURRY)
    assert resumed.urls("page") == [*slow.urls(3), shop.url()]
    assert sum(note["files"] for note in resumed.notes("item")) == 3


@pytest.mark.parametrize(
    ("first", "second"),
    [({}, ADDON), (PLAIN_QUEUE, ADDON), (ADDON, {}), (ADDON, ADDON)],
    ids=["default-to-ours", "plain-to-ours", "ours-to-default", "ours-to-ours"],
)
def test_a_job_moves_between_queues(lab, first, second):
    sites = [lab.site(RULES, {"*": Answer(after=0.1)}) for _ in range(3)]
    hub = lab.site("", {"/": page(links(*(url for site in sites for url in site.urls(6))))})
    starts = [{"url": url, "priority": -1} for url in sites[0].urls(6, "/start")]
    job = {"JOBDIR": str(lab.folder / "job"), "CONCURRENT_REQUESTS": 1}
    lab.crawl([hub.url(), *starts], first, spider={"follow": True}, CLOSESPIDER_ITEMCOUNT=8, **job)
    assert sum(len(site.paths) for site in sites) < 18
    lab.crawl([], second, **job)
    assert [len(site.paths) for site in sites] == [12, 6, 6]
    assert all(len(set(site.paths)) == len(site.paths) for site in sites)
    assert [path for path in sites[0].paths if "start" in path] == [f"/start{n}" for n in range(6)]


def test_unserialisable_requests_stay_in_memory_and_share_the_sites_turn(lab):
    site = lab.site(paced(0.1))
    requests = [{"url": url, "unserialisable": n % 2} for n, url in enumerate(site.urls(6))]
    crawl = lab.crawl(requests, JOBDIR="job")
    assert len(site.paths) == 6
    assert min(site.gaps) >= 0.1
    assert crawl.stats["scheduler/unserializable"] == 3
    assert [path.name for path in (crawl.folder / "job/requests.queue").iterdir()] == [
        "active.json"
    ]


def test_a_stop_sends_the_unserialisable_requests_that_wait_for_their_turn(lab):
    site = lab.site(paced(0.3))
    requests = [{"url": url, "unserialisable": True} for url in site.urls(5)]
    crawl = lab.crawl(requests, JOBDIR="job", CLOSESPIDER_ITEMCOUNT=1)
    assert crawl.end["reason"] == "closespider_itemcount"
    assert len(site.paths) == 5
    assert min(site.gaps) >= 0.3


def test_a_stop_does_not_wait_for_a_download_slots_delay(either):
    moved, plain = either.site(redirect("/moved"), {"/moved": RULES}), either.site(RULES)
    job = {"JOBDIR": str(either.folder / "job")}
    either.start(
        moved.urls(2) + plain.urls(2), DOWNLOAD_DELAY=200, CLOSESPIDER_TIMEOUT=2, **job
    ).finish(30)
    assert not moved.paths + plain.paths
    assert len(either.crawl(**job).notes("page")) == 4


@pytest.mark.parametrize("seed", range(3))
def test_a_job_that_is_killed_again_and_again_loses_nothing(lab, seed):
    pages = {f"/{n}": page(links(*(f"/{3 * n + k}" for k in (1, 2, 3)))) for n in range(133)}
    site, luck = lab.site(RULES, {**pages, "*": Answer(after=0.1)}), random.Random(seed)
    job = {"spider": {"follow": True}, "JOBDIR": str(lab.folder / "job")}
    for kill_at in sorted(luck.sample(range(1, 300), 3)):
        crawl = lab.start([site.url("/0")], **job)
        eventually(lambda count=kill_at: len(site.paths) >= count)
        crawl.kill()
    lab.crawl([site.url("/0")], **job)
    assert set(site.paths) == {f"/{n}" for n in range(400)}


def test_a_full_disk_neither_hangs_nor_damages_a_job(lab):
    site, job = lab.site(RULES), {"JOBDIR": str(lab.folder / "job")}
    requests = [{"url": url, "meta": {"padding": "x" * 5000}} for url in site.urls(300)]
    small = {"EXTENSIONS": {"tests.lab.components.SmallDisk": 1}, "DOWNLOAD_DELAY": 0.005}
    crawl = lab.crawl(requests, **small, **job)
    assert "robots_plus.queue.sqlite3" in crawl.log
    assert len(crawl.notes("page")) == 300
    assert lab.crawl(requests, **job).end["reason"] == "finished"


def test_a_job_resumes_without_room_for_a_second_copy(lab):
    site, job = lab.site(paced(600)), {"JOBDIR": str(lab.folder / "job")}
    lab.crawl([{"url": url, "meta": {"padding": "x" * 5000}} for url in site.urls(200)], **job)
    lab.crawl(EXTENSIONS={"tests.lab.components.SmallDisk": 1}, **HURRY, **job)
    lab.crawl(**HURRY, **job)
    assert len(site.paths) == 200


def test_scrapy_rotating_proxies_are_all_used(lab):
    site = lab.site(RULES, {"*": Answer("text", after=0.5)})
    lab.crawl(
        site.urls(24),
        CONCURRENT_REQUESTS_PER_DOMAIN=1,
        ROTATING_PROXY_LIST=[f"proxy{n}.test:{lab.web.port}" for n in range(6)],
        DOWNLOADER_MIDDLEWARES={
            "rotating_proxies.middlewares.RotatingProxyMiddleware": 610,
            "rotating_proxies.middlewares.BanDetectionMiddleware": 620,
        },
    )
    assert len(site.paths) == 24
    assert most_at_once(site.visits) >= 3
