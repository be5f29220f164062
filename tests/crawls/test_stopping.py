"""Stops are prompt, and a resumed job fetches each remaining page exactly once."""

import shutil

import pytest

from ..lab import ADDON, Answer, eventually, links, page, redirect
from .common import EVENT_LOOPS, RULES, paced, with_files

PLAIN_QUEUE = {"SCHEDULER_PRIORITY_QUEUE": "scrapy.pqueues.ScrapyPriorityQueue"}
HURRY = {"ROBOTS_PLUS_OBEY_CRAWL_DELAY": False}


def contents(folder):
    return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}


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


def test_closespider_ends_waits_and_denies_waiting_media(either):
    site = either.site(paced(200))
    first = {"url": site.url(), "meta": {"file_urls": site.urls(2, "/file")}}
    crawl = either.start([first, *site.urls(2)], CLOSESPIDER_TIMEOUT=3, **with_files(either))
    crawl.finish(30, clean=False)  # the pipeline logs failed files
    assert crawl.end["reason"] == "closespider_timeout"
    assert crawl.stats["robots_plus/denied/shutdown"] == 2
    assert site.paths == ["/"]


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


def cut_chunk(queue):
    chunk = next(queue.glob("*/0s/q00000"))
    chunk.write_bytes(chunk.read_bytes()[:-40])


def rename_errback(queue):
    chunk = next(queue.glob("*/0s/q00000"))
    chunk.write_bytes(chunk.read_bytes().replace(b"failed", b"theirs"))


@pytest.mark.parametrize(
    "damage",
    [
        lambda queue: (queue / "active.json").write_text('{"a": [0'),
        lambda queue: (queue / "active.json").write_text('{"version": 7}'),
        lambda queue: next(queue.glob("*/0s/q00000")).write_bytes(b""),
        cut_chunk,
        rename_errback,
    ],
    ids=["cut-state", "foreign-state", "emptied-queue", "cut-queue", "another-spider"],
)
def test_a_damaged_job_is_refused_and_left_untouched(lab, damage):
    site, job = lab.site(paced(200)), lab.folder / "job"
    lab.crawl(site.urls(4), JOBDIR=str(job), CLOSESPIDER_TIMEOUT=2)
    damage(job / "requests.queue")
    before = contents(job)
    assert "Cannot resume the job in JOBDIR" in lab.refused(JOBDIR=str(job))
    assert contents(job) == before


def test_a_stop_does_not_wait_for_a_download_slots_delay(either):
    moved, plain = either.site(redirect("/moved"), {"/moved": RULES}), either.site(RULES)
    job = {"JOBDIR": str(either.folder / "job")}
    either.start(
        moved.urls(2) + plain.urls(2), DOWNLOAD_DELAY=200, CLOSESPIDER_TIMEOUT=2, **job
    ).finish(30)
    assert not moved.paths + plain.paths
    assert len(either.crawl(**job).notes("page")) == 4


def test_a_job_resumes_without_a_queue_file_that_is_gone(lab):
    sites, job = [lab.site(paced(200)) for _ in range(2)], lab.folder / "job"
    lab.crawl(
        [url for site in sites for url in site.urls(3)], JOBDIR=str(job), CLOSESPIDER_TIMEOUT=3
    )
    shutil.rmtree(next(job.glob(f"requests.queue/{sites[0].host}*")))
    assert "which is gone" in lab.crawl(JOBDIR=str(job), **HURRY).log
    assert len(sites[1].paths) == 3
