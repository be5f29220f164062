"""What can be read of a job is resumed, and only another spider's job is refused."""

import shutil
from enum import IntEnum

import pytest
from scrapy import squeues
from scrapy.core.scheduler import Scheduler
from scrapy.dupefilters import RFPDupeFilter

from scrapy_robots_plus.crawl.wiring import dispatcher_of

from ..crawls.common import since_2_20
from ..lab import MIDDLEWARE, Answer, links, page
from ..lab.answers import RULES, paced, pause
from ..lab.simulation import Simulated

HURRY = {"ROBOTS_PLUS_OBEY_CRAWL_DELAY": False}


@pytest.fixture
def job(sim):
    """A stopped job with ten requests in a FIFO file and ten in a LIFO file."""
    site = sim.site(paced(600), {"/": page(links(*(f"/link{n}" for n in range(10))))})
    sim.crawl([site.url(), *site.urls(10)], spider={"follow": True}, JOBDIR=str(sim.folder / "job"))
    return sim.folder / "job"


def cut(pattern):
    def damage(queue):
        path = next(queue.glob(pattern))
        path.write_bytes(path.read_bytes()[:-40])

    return damage


def spoil(pattern, part):
    def damage(queue):
        path = next(queue.glob(pattern))
        path.write_bytes(path.read_bytes().replace(part, b"\xff" * len(part)))

    return damage


@pytest.mark.parametrize(
    ("damage", "lost"),
    [
        (lambda queue: (queue / "active.json").write_text('{"a": [0'), 0),
        (lambda queue: (queue / "active.json").unlink(), 0),
        (lambda queue: next(queue.glob("*/0s/info.json")).unlink(), 0),
        (lambda queue: next(queue.glob("*/0s/q00000")).write_bytes(b""), 10),
        (cut("*/0s/q00000"), 1),
        (cut("*/0"), 1),
        (spoil("*/0s/q00000", b"/page2"), 1),
        (spoil("*/0", b"/link2"), 1),
    ],
)
def test_a_damaged_job_is_resumed_as_far_as_it_can_be_read(sim, job, damage, lost):
    damage(job / "requests.queue")
    assert len(sim.crawl(JOBDIR=str(job), **HURRY).pages) == 20 - lost
    assert (f"WARNING: {lost} requests in JOBDIR cannot be read" in sim.log) == bool(lost)
    assert len(list(job.glob("requests.unreadable/*"))) == bool(lost)


@pytest.mark.parametrize("name", ["0a1b2c3d", "01234567"])
def test_a_folder_that_is_moved_into_the_queue_is_read_whatever_its_name(sim, job, name):
    """The folder of a request that crashed has a random name, which may look like a priority."""
    queue = job / "requests.queue"
    next(queue.glob("*/0")).parent.rename(queue / name)
    assert len(sim.crawl(JOBDIR=str(job), **HURRY).pages) == 20


def test_another_spiders_job_is_refused_and_left_untouched(sim, job):
    def contents():
        return {path: path.read_bytes() for path in job.rglob("*") if path.is_file()}

    class Other(Simulated):
        failed = property()

    before = contents()
    with pytest.raises(ValueError, match="another spider's, whose requests need the method failed"):
        sim.start(spidercls=Other, JOBDIR=str(job))
    assert contents() == before


@pytest.mark.parametrize("is_cut", [False, True])
def test_a_damaged_queue_file_is_read_as_far_as_it_goes(sim, is_cut):
    site, job, killed = sim.site(paced(100)), sim.folder / "job", sim.folder / "killed"
    crawl = sim.start(site.urls(600), JOBDIR=str(job))
    sim.run(1)
    crawl.crawler.engine._slot.scheduler.dqs._storage.job.file.db.execute("PRAGMA wal_checkpoint")
    killed.mkdir()
    with shutil.copy(job / "robots_plus.queue.sqlite3", killed / "robots_plus.queue.sqlite3").open(
        "r+b"
    ) as file:
        file.seek(-4096 * (1 if is_cut else 20), 2)
        file.truncate() if is_cut else file.write(b"\xff" * 4096)
    assert 580 < len(sim.crawl(JOBDIR=str(killed), **HURRY).pages) < 599
    assert "JOBDIR's queue is damaged" in sim.log


@pytest.mark.parametrize("queue", ["PickleFifoDiskQueue", "MarshalLifoDiskQueue"])
def test_the_order_of_the_chosen_disk_queue_holds_across_a_stop(sim, queue):
    site = sim.site(paced(600), {"/": page(links("/a", "/b", "/c"))})
    job = {"JOBDIR": str(sim.folder / "job"), "SCHEDULER_DISK_QUEUE": f"scrapy.squeues.{queue}"}
    sim.crawl([site.url()], spider={"follow": True}, **job)
    sim.crawl(ROBOTS_PLUS_MAX_DELAY=None, **job)
    assert site.paths[1:] == sorted(["/a", "/b", "/c"], reverse="Lifo" in queue)


def test_many_sites_move_to_scrapys_queue_in_few_files(sim):
    sites, job = [sim.site(RULES) for _ in range(500)], sim.folder / "job"
    crawl = sim.start([site.url() for site in sites], JOBDIR=str(job)).interrupt()
    assert len(list(job.glob("requests.queue/*/0s"))) == 200
    assert len(crawl.pages + sim.crawl(setup={}, JOBDIR=str(job)).pages) == 500


class Flushing(RFPDupeFilter):
    def request_seen(self, request):
        self.file.flush()
        return super().request_seen(request)


def test_a_duplicate_filter_may_flush_its_file(sim):
    job = {"JOBDIR": str(sim.folder / "job"), "DUPEFILTER_CLASS": Flushing}
    assert len(sim.crawl(sim.site(RULES).urls(3) * 2, **job).pages) == 3


class Thing:
    pass


def test_a_request_outlasts_a_run_without_its_class(sim, monkeypatch):
    site, job = sim.site(paced(600)), str(sim.folder / "job")
    sim.crawl([{"url": url, "meta": {"thing": Thing()}} for url in site.urls(10)], JOBDIR=job)
    with monkeypatch.context() as patch:
        patch.delitem(globals(), "Thing")
        assert sim.crawl(JOBDIR=job, **HURRY).reason == "robots_deferred"
    assert sim.log.count("Can't get attribute 'Thing'") == 1
    sim.crawl(JOBDIR=job, **HURRY)
    assert sorted(site.paths) == [f"/page{number}" for number in range(10)]


@pytest.mark.skipif(not hasattr(squeues, "PickleLifoSQLiteQueue"), reason="new in Scrapy 2.19")
def test_reading_a_job_in_sqlite_queues_keeps_it_and_its_order(sim):
    class Other(Simulated):
        failed = property()

    site, lifo = sim.site(paced(600)), "scrapy.squeues.PickleLifoSQLiteQueue"
    job = {"JOBDIR": str(sim.folder / "job"), "SCHEDULER_START_DISK_QUEUE": lifo}
    sim.crawl(site.urls(5), **job)
    with pytest.raises(ValueError, match="another spider's"):
        sim.start(spidercls=Other, **job)
    sim.crawl(**job, **HURRY)
    assert len(site.paths) == 5
    assert site.paths[1:] == sorted(site.paths[1:], reverse=True)


def test_a_background_task_that_raises_stops_the_crawl(sim):
    async def fail():
        raise RuntimeError("a fault")

    crawl = sim.start(sim.site(paced(100)).urls(3))
    sim.sleep(1)
    dispatcher_of(crawl.crawler).capacity.wakeups.spawn(fail)
    assert crawl.finish().reason == "robots_error"
    assert "A background task failed" in sim.log
    sim.records.clear()  # Its traceback was expected.


class Rank(IntEnum):
    HIGH = 5


def test_a_priority_of_a_class_of_the_users(sim):
    site, job = sim.site(paced(600)), str(sim.folder / "job")
    sim.crawl([{"url": url, "priority": Rank.HIGH} for url in site.urls(3)], JOBDIR=job)
    assert len(sim.crawl(JOBDIR=job, **HURRY).pages) == 2


def test_priorities_of_any_size_are_kept_in_order(sim):
    site, job = sim.site(paced(600)), str(sim.folder / "job")
    priorities = {"/first": 10**30, "/low": -(2**63), "/usual": 0, "/high": 2**63 + 1}
    requests = [{"url": site.url(path), "priority": one} for path, one in priorities.items()]
    sim.crawl(requests, JOBDIR=job)
    sim.crawl(JOBDIR=job, **HURRY)
    assert site.paths == ["/first", "/high", "/usual", "/low"]


class OwnQueue(squeues.PickleFifoDiskQueue):
    pass


def test_a_queue_class_of_the_users_keeps_its_file_while_a_class_is_missing(sim, monkeypatch):
    site = sim.site(paced(600))
    job = {"JOBDIR": str(sim.folder / "job"), "SCHEDULER_START_DISK_QUEUE": OwnQueue}
    sim.crawl([{"url": url, "meta": {"thing": Thing()}} for url in site.urls(5)], **job)
    with monkeypatch.context() as patch:
        patch.delitem(globals(), "Thing")
        with pytest.raises(ValueError, match=r"cannot be rebuilt.*Thing"):
            sim.start(**job)
    assert len(sim.crawl(**job, **HURRY).pages) == 4


def test_the_jobs_file_exists_before_its_first_request_is_sent(sim):
    def answer(arrival):
        found.append((sim.folder / "job" / "robots_plus.queue.sqlite3").exists())
        return page()

    found = []
    sim.crawl([sim.site(RULES, {"/": answer}).url()], JOBDIR=str(sim.folder / "job"))
    assert found == [True]


@since_2_20
def test_a_filter_on_disk_is_neither_ahead_of_the_job_nor_behind_it(sim):
    site = sim.site(paced(10), {"/": page(links("/a", "/b")), "/b": page(links("/"))})
    job = {"DUPEFILTER_CLASS": "scrapy.dupefilters.DiskDupeFilter", "JOBDIR_SYNC_EVERY": 1}
    job |= {"spider": {"follow": True}}
    crawl = sim.start([site.url()], JOBDIR=str(sim.folder / "job"), **job)
    sim.run(1, until=lambda: crawl.stats.get("scheduler/enqueued") == 3)
    early = shutil.copytree(sim.folder / "job", sim.folder / "early")
    sim.run(1)
    late = shutil.copytree(sim.folder / "job", sim.folder / "late")
    crawl.interrupt()
    assert len(sim.crawl(JOBDIR=str(late), **job).pages) == 2
    assert {site.url("/a"), site.url("/b")} <= set(sim.crawl(JOBDIR=str(early), **job).pages)


def test_priorities_hold_between_requests_in_memory_and_on_disk(sim):
    site = sim.site(paced(1))
    in_memory = [
        {"url": site.url(f"/{rank}"), "priority": -rank, "meta": {"unpicklable": lambda: 0}}
        for rank in (1, 3)
    ]
    on_disk = [{"url": site.url(f"/{rank}"), "priority": -rank} for rank in (0, 2, 4)]
    sim.crawl(in_memory + on_disk, JOBDIR=str(sim.folder / "job"))
    assert site.paths == ["/0", "/1", "/2", "/3", "/4"]


def test_a_stop_ends_the_background_tasks_before_the_engine(either_sim):
    """The last answer comes at many moments between two of their runs."""
    for number in range(40):
        slow = either_sim.site(RULES, {"*": Answer(after=3 + number * 0.0137)})
        paused = either_sim.site(RULES, {"*": pause(50)})
        jobdir = str(either_sim.folder / str(number))
        crawl = either_sim.start([slow.url(), *paused.urls(2)], JOBDIR=jobdir)
        either_sim.run(1)
        crawl.interrupt()
    assert "background task" not in either_sim.log


def test_a_first_request_in_memory_and_higher_priorities_on_disk_do_not_wait_for_each_other(sim):
    site = sim.site(RULES)
    login = {"url": site.url("/login"), "callback": lambda response: None}
    urgent = [{"url": url, "priority": 1} for url in site.urls(2)]
    crawl = sim.start([login, *urgent], JOBDIR=str(sim.folder / "job"))
    sim.run(600, until=lambda: crawl.reason)
    assert (crawl.reason, len(site.paths)) == ("finished", 3)


def test_runs_that_defer_a_site_add_no_copies_of_its_start_urls(sim):
    site, job = sim.site(Answer(status=503)), {"JOBDIR": str(sim.folder / "job")}
    twice = [{"url": url, "dont_filter": True} for url in site.urls(5) * 2]
    for run in range(3):
        site.answers["/robots.txt"] = RULES if run == 2 else Answer(status=503)
        differing = {"url": site.url(), "dont_filter": True, "meta": {"run": run}}
        sim.crawl([*twice, differing], **job)
    assert sorted(site.paths) == sorted(["/"] * 3 + [f"/page{n}" for n in range(5)] * 2)


@pytest.mark.parametrize("is_killed", [False, True])
def test_nor_of_those_that_have_failed_or_outlived_a_kill(sim, is_killed):
    site, job = sim.site(RULES, {"*": Answer(status=429)}), sim.folder / "job"
    starts = [{"url": url, "dont_filter": True} for url in site.urls(5)]
    crawl = sim.start(starts, JOBDIR=str(job))
    sim.run(30)
    if is_killed:
        job = shutil.copytree(job, sim.folder / "killed")
    crawl.interrupt()
    site.answers["*"] = page()
    assert sorted(sim.crawl(starts, JOBDIR=str(job)).pages) == site.urls(5)


def test_a_start_request_that_is_sent_back_is_not_taken_for_its_own_copy(sim):
    site, other = sim.site(RULES, {"/": pause(1800)}), sim.site(RULES)
    job = {"JOBDIR": str(sim.folder / "job")}
    for url in site.url(), *other.urls(3):
        sim.crawl([{"url": url, "dont_filter": True}], **job)
        sim.run(100)
    site.answers["/"] = page()
    sim.run(2000)
    assert sim.crawl(**job).pages == [site.url()]


def test_a_job_keeps_no_request_whose_scheme_has_no_handler(sim):
    crawl = sim.crawl(["ftp://files.test/a"], JOBDIR=str(sim.folder / "job"))
    assert (crawl.reason, len(crawl.errors)) == ("finished", 1)


def test_a_scheduler_without_a_queue_in_memory_saves_its_job(sim):
    class OnlyOnDisk(Scheduler):
        def _mq(self):
            return None

        def __len__(self):
            return len(self.dqs)

        def next_request(self):
            return self._dqpop()

    site, settings = sim.site(paced(10)), {"JOBDIR": str(sim.folder / "job")}
    crawl = sim.start(site.urls(5), MIDDLEWARE, SCHEDULER=OnlyOnDisk, **settings)
    sim.run(5)
    crawl.interrupt()
    sim.crawl([], MIDDLEWARE, SCHEDULER=OnlyOnDisk, **settings)
    assert len(site.paths) == 5
