"""A site gets no more than its budget, and nothing outside its hours."""

import gc
import json
from datetime import datetime
from itertools import pairwise

import pytest
from scrapy import Request, signals
from scrapy.exceptions import IgnoreRequest
from scrapy.spiders import CrawlSpider, Rule

from scrapy_robots_plus.cli import main
from scrapy_robots_plus.core.stores.base import StoreError
from scrapy_robots_plus.core.stores.sqlite import SqliteStore

from ..crawls.common import since_2_20, with_files
from ..lab import RESET, Answer, links, page, redirect
from ..lab.answers import DOWN, RULES, down_until, paced, pause
from ..lab.simulation import Simulated
from .common import add_to, busy

VISIT_TIME = "User-agent: *\nVisit-time: 2200-0600\n"


def for_all(**terms):
    return {"ROBOTS_PLUS_SITES": {"*": terms}}


def trap(sim, robots=RULES):
    return sim.site(robots, {"*": lambda one: page(links(f"{one.path}a", f"{one.path}b"))})


def set_clock(sim, date):
    sim.epoch = datetime.fromisoformat(date).timestamp() - sim.now


def seconds_after(sim, date, arrival):
    return sim.epoch + arrival.at - datetime.fromisoformat(date).timestamp()


@pytest.fixture
def job(sim):
    return {"JOBDIR": str(sim.folder / "job")}


def test_a_trap_ends_at_its_budget_and_its_denials_wait_for_no_turn(either_sim):
    endless, small = trap(either_sim, paced(10)), either_sim.site(RULES)
    urls = [endless.url(), *small.urls(5)]
    crawl = either_sim.crawl(urls, spider={"follow": True}, **for_all(max_pages=20))
    assert (len(endless.paths), len(small.paths)) == (20, 5)
    assert crawl.reasons == ["budget"] * 21
    assert crawl.closed_at < endless.visits[-1].at + 5
    assert either_sim.log.count("run `robots-plus forget site0.test`") == 1


@pytest.mark.parametrize("failure", [RESET, Answer(status=500), Answer(status=429)])
def test_a_request_that_was_counted_gets_its_retries(either_sim, failure):
    site = either_sim.site(RULES, {"/page0": [failure, failure, page()]})
    urls = [site.url("/private"), *site.urls(5)]
    crawl = either_sim.crawl(urls, CONCURRENT_REQUESTS=1, **for_all(max_pages=3))
    assert sorted(crawl.pages) == site.urls(3)


class WithoutErrbacks(Simulated):
    def request(self, url):
        return Request(url)


@pytest.mark.parametrize("has_a_job", [False, True])
def test_requests_without_errbacks_are_counted_and_leave_the_job(sim, job, has_a_job):
    site = sim.site(RULES, {"/page0": [RESET, page()]})
    settings = {**for_all(max_pages=2), **(job if has_a_job else {})}
    crawl = sim.crawl(site.urls(500), spidercls=WithoutErrbacks, **settings)
    assert (len(crawl.pages), crawl.stats["robots_plus/denied/budget"]) == (2, 498)
    assert crawl.stats["downloader/exception_count"] < 20
    assert sim.crawl(JOBDIR=settings.get("JOBDIR")).pages == []


@pytest.mark.parametrize("errback", [None, "failed"])
def test_so_are_a_crawl_spiders_unless_a_rule_has_an_errback(sim, errback):
    class Following(CrawlSpider, Simulated):
        rules = [Rule(errback=errback)]

    site = sim.site(RULES, {"/": page(links(*(f"/{n}" for n in range(500))))})
    crawl = sim.crawl([site.url()], spidercls=Following, **for_all(max_pages=2))
    assert crawl.stats["robots_plus/denied/budget"] == 499
    assert len(crawl.errors) == (499 if errback else 0)
    assert errback or crawl.stats["downloader/exception_count"] < 20


def test_redirects_spend_the_budget(either_sim):
    site = either_sim.site(RULES, {"*": lambda one: redirect(f"{one.path}a")})
    assert either_sim.crawl([site.url()], **for_all(max_pages=4)).reasons == ["budget"]
    assert len(site.paths) == 4


def test_so_do_redirects_to_the_same_url(either_sim):
    site = either_sim.site(RULES, {"*": lambda one: redirect(one.path)})
    either_sim.crawl([{"url": site.url(), "dont_filter": True}], **for_all(max_pages=3))
    assert len(site.paths) == 3


def test_a_request_that_is_not_checked_spends_none(either_sim):
    site = either_sim.site(RULES, {"/login": page(links(*"abc"))})
    login = {"url": site.url("/login"), "meta": {"dont_obey_robotstxt": True}}
    either_sim.crawl([login], spider={"follow": True}, **for_all(max_pages=2))
    assert len(site.paths) == 3


@since_2_20
def test_a_budget_binds_while_a_handler_still_has_the_rules(sim):
    async def slow_handler():
        await sim.sleep(10)

    site = sim.site(RULES)
    crawl = sim.start(busy(sim, 30), ROBOTS_PLUS_SITES={site.host: {"max_pages": 0}})
    crawl.crawler.signals.connect(slow_handler, signals.robots_parsed)
    add_to(crawl, [site.url()])
    sim.run(2)
    add_to(crawl, [{"url": site.url("/later"), "meta": {"download_slot": "another"}}])
    assert (crawl.finish().reasons, site.paths) == (["budget"] * 2, [])


def test_the_smallest_budget_counts(sim):
    site = sim.site(RULES)
    sim.crawl(site.urls(9), ROBOTS_PLUS_SITES={"*": {"max_pages": 3}, site.host: {"max_pages": 6}})
    assert len(site.paths) == 3


def test_a_budget_of_bytes(either_sim):
    site = either_sim.site(RULES, {"*": "x" * 1000})
    either_sim.crawl(site.urls(20), CONCURRENT_REQUESTS=1, **for_all(max_bytes=4500))
    assert len(site.paths) == 5


def test_it_binds_media_that_wait_in_their_slot(either_sim):
    site, images = either_sim.site(RULES), either_sim.site(RULES, {"*": "x" * 1000})
    request = {"url": site.url(), "meta": {"file_urls": images.urls(50)}}
    settings = {**with_files(either_sim), "CONCURRENT_REQUESTS_PER_DOMAIN": 1}
    either_sim.crawl([request], ROBOTS_PLUS_SITES={images.host: {"max_bytes": 4500}}, **settings)
    assert len(images.paths) == 5


def test_media_that_never_left_their_slot_spend_none(sim, job):
    set_clock(sim, "2027-01-10T05:59:50+00:00")
    site, settings = sim.site(RULES), {**job, **with_files(sim), "DOWNLOAD_DELAY": 1}
    settings |= for_all(hours="22:00-06:00", max_pages=65)
    sim.crawl([{"url": site.url(), "meta": {"file_urls": site.urls(50, "/image")}}], **settings)
    sim.epoch += 17 * 3600
    assert [len(item["files"]) for item in sim.crawl(**settings).items] == [50]


def test_a_budget_is_one_runs_although_runs_share_a_store(sim):
    site, store = sim.site(RULES), f"sqlite:///{sim.folder}/robots.db"
    for _ in range(2):
        sim.crawl(site.urls(5), ROBOTS_PLUS_STORE=store, **for_all(max_pages=3))
    assert len(site.paths) == 6


@pytest.mark.parametrize("store", [None, "private"])
def test_a_job_has_one_budget_until_it_is_forgotten(sim, job, store, capsys):
    site, settings = sim.site(RULES), {"ROBOTS_PLUS_STORE": store, **job, **for_all(max_pages=3)}
    for run in "ab":
        sim.crawl(site.urls(2, f"/{run}"), **settings)
    assert len(site.paths) == 3
    main(["forget", site.host, job["JOBDIR"]])
    assert "Its budget counts from 0 again" in capsys.readouterr().out
    for run in "cd":
        sim.crawl(site.urls(2, f"/{run}"), **settings)
    assert len(site.paths) == 6


def test_a_job_counts_what_was_sent_while_its_store_was_away(sim, job, monkeypatch):
    def fail(*arguments):
        raise StoreError("database is locked")

    site, settings = sim.site(RULES), {**job, **for_all(max_pages=10), "DOWNLOAD_DELAY": 5}
    crawl = sim.start(site.urls(20), **settings)
    sim.run(10)
    with monkeypatch.context() as patch:
        patch.setattr(SqliteStore, "update", fail)
        sim.run(15)
    crawl.finish()
    assert len(site.paths) == 10


def test_forget_leaves_the_budgets_of_other_jobs_alone(sim):
    site, settings = sim.site(RULES), for_all(max_pages=3)
    one, other = str(sim.folder / "one"), str(sim.folder / "other")
    for folder in one, other:
        sim.crawl(site.urls(3), JOBDIR=folder, **settings)
    main(["forget", site.host, one])
    main(["forget", site.host])
    assert sim.crawl(site.urls(3, "/new"), JOBDIR=other, **settings).reasons == ["budget"] * 3
    assert len(sim.crawl(site.urls(5, "/new"), JOBDIR=one, **settings).pages) == 3


def test_a_running_crawl_takes_up_a_budget(either_sim):
    site, file = trap(either_sim, paced(1)), either_sim.folder / "sites.toml"
    file.write_text("")
    either_sim.crawl([either_sim.site(paced(1)).url()])
    main(["forget", site.host])  # What was forgotten before the run takes nothing off its count.
    either_sim.run(1)
    crawl = either_sim.start([site.url()], spider={"follow": True}, ROBOTS_PLUS_SITES=file)
    either_sim.run(10)
    file.write_text('["*"]\nmax_pages = 30')
    crawl.finish()
    assert len(site.paths) == 30


@pytest.mark.parametrize("edits", [[None, 30], [30, None, 30]])
def test_an_edit_counts_all_that_its_host_has_had(sim, edits):
    bare, www = (sim.site(paced(1), host=name) for name in ("shop.test", "www.shop.test"))
    first, *later = (f'["*"]\nmax_pages = {most}' if most else '["*"]' for most in edits)
    (file := sim.folder / "sites.toml").write_text(first)
    crawl = sim.start(bare.urls(50) + www.urls(50), ROBOTS_PLUS_SITES=file)
    for text in later:
        sim.run(10)
        file.write_text(text)
    crawl.finish()
    assert len(bare.paths + www.paths) == 30


def test_verify_accepts_what_was_counted_before_an_edit_lowered_the_budget(either_sim):
    site, trail = either_sim.site(RULES), str(either_sim.folder / "trail.jsonl")
    (file := either_sim.folder / "sites.toml").write_text('["*"]\nmax_pages = 1000')
    settings = {"ROBOTS_PLUS_SITES": file, "ROBOTS_PLUS_REPORT": trail, "DOWNLOAD_DELAY": 2}
    crawl = either_sim.start(site.urls(100), **settings)
    either_sim.run(30)
    file.write_text('["*"]\nmax_pages = 5')
    assert "budget" in crawl.finish().reasons
    assert main(["verify", trail]) == 0


@pytest.mark.parametrize(
    ("pace_by", "store"), [("host", None), ("address", None), ("host", "private")]
)
@pytest.mark.parametrize("other_sites", [0, 20], ids=["in memory", "evicted"])
def test_forget_gives_a_running_job_its_budget_back(sim, job, pace_by, store, other_sites):
    site, settings = sim.site(RULES), {"ROBOTS_PLUS_PACE_BY": pace_by, "ROBOTS_PLUS_CACHE_SIZE": 5}
    sim.addresses, terms = {site.host: "192.0.2.1"}, {site.host: {"max_pages": 3}}
    settings |= {"ROBOTS_PLUS_STORE": store, **job}
    crawl = sim.start(busy(sim, 100), ROBOTS_PLUS_SITES=terms, **settings)
    for urls in site.urls(5), [sim.site(RULES).url() for _ in range(other_sites)]:
        for url in urls:
            crawl.crawler.engine.crawl(Request(url))  # An errback's failure would keep the site.
        sim.run(10)
    gc.collect()
    main(["forget", site.host, job["JOBDIR"]])
    sim.run(10)
    add_to(crawl, site.urls(5, "/later"))
    crawl.finish()
    assert len(site.paths) == 6


@pytest.mark.parametrize(
    ("now", "hours", "opens"),
    [
        ("2027-01-10T21:30+00:00", "22:00-06:00", "2027-01-10T22:00+00:00"),
        ("2027-01-11T01:00+00:00", "22:00-06:00", "2027-01-11T01:00+00:00"),
        ("2027-01-10T23:30+00:00", "0:00-06:00", "2027-01-11T00:00+00:00"),
        ("2027-03-28T01:50+01:00", "04:00-05:00 Europe/Berlin", "2027-03-28T04:00+02:00"),
        ("2027-10-31T02:50+02:00", "04:00-05:00 Europe/Berlin", "2027-10-31T04:00+01:00"),
        ("2027-10-31T02:45+02:00", "02:00-02:30 Europe/Berlin", "2027-10-31T02:00+01:00"),
        ("2027-10-31T02:45+02:00", "22:00-02:30 Europe/Berlin", "2027-10-31T02:00+01:00"),
        ("2027-03-28T01:10+01:00", "02:30-05:00 Europe/Berlin", "2027-03-28T03:00+02:00"),
    ],
)
@pytest.mark.usefixtures("few_looks_at_the_store")
def test_a_site_gets_nothing_before_its_hours(either_sim, now, hours, opens):
    set_clock(either_sim, now)
    site = either_sim.site(RULES)
    crawl = either_sim.crawl(site.urls(3), ROBOTS_PLUS_MAX_PAUSE=None, **for_all(hours=hours))
    assert len(crawl.pages) == 3
    assert 0 <= seconds_after(either_sim, opens, site.log[0]) < 2


@pytest.mark.parametrize("answer", [page(), DOWN])
def test_nor_anything_after_them(either_sim, answer):
    set_clock(either_sim, "2027-01-10T05:59:55+00:00")
    site, other = either_sim.site(paced(1), {"*": answer}), either_sim.site(RULES)
    terms = {site.host: {"hours": "22:00-06:00"}}
    crawl = either_sim.crawl(site.urls(30) + other.urls(3), ROBOTS_PLUS_SITES=terms)
    assert -2 < seconds_after(either_sim, "2027-01-10T06:00+00:00", site.log[-1]) < 0
    assert set(crawl.reasons) == {"delay_too_long"}
    assert len(other.paths) == 3


def test_the_report_names_the_hours_that_dropped_a_request(sim):
    set_clock(sim, "2027-01-10T12:00+00:00")
    report = sim.folder / "report.html"
    sim.crawl(
        sim.site(RULES).urls(2), ROBOTS_PLUS_REPORT=str(report), **for_all(hours="22:00-06:00")
    )
    assert "hours 22:00-06:00 in ROBOTS_PLUS_SITES" in report.read_text()
    assert "delay too long" not in report.read_text()


def test_nor_a_redirect_of_another_sites_robots_txt(either_sim):
    set_clock(either_sim, "2027-01-10T12:00+00:00")
    closed = either_sim.site(RULES)
    site, other = either_sim.site(redirect(closed.url("/robots.txt"))), either_sim.site(RULES)
    terms = {closed.host: {"hours": "22:00-06:00"}}
    crawl = either_sim.crawl([site.url(), other.url()], ROBOTS_PLUS_SITES=terms)
    assert closed.log == []
    assert (crawl.pages, crawl.reasons) == ([other.url()], ["unreachable"])


@pytest.mark.usefixtures("few_looks_at_the_store")
def test_a_redirect_may_read_the_robots_txt_that_the_hours_come_from(either_sim):
    set_clock(either_sim, "2027-01-10T20:00+00:00")
    www = either_sim.site(VISIT_TIME, host="www.shop.test")
    bare = either_sim.site(redirect(www.url("/robots.txt")), host="shop.test")
    crawl = either_sim.start(
        www.urls(3) + either_sim.site(paced(200)).urls(40), **for_all(hours="visit-time")
    )
    either_sim.run(5)
    add_to(crawl, bare.urls(3))
    assert (crawl.finish().reasons, len(bare.paths), len(bare.fetches)) == ([], 3, 1)


@pytest.mark.parametrize("held_by", ["its slot", "its server"])
@pytest.mark.usefixtures("few_looks_at_the_store")
def test_nor_a_fetch_that_waited_until_they_were_over(either_sim, held_by):
    set_clock(either_sim, "2027-01-10T05:59:55+00:00")
    if held_by == "its slot":
        sites, settings = [either_sim.site([DOWN, RULES])], {"DOWNLOAD_DELAY": 20}
    else:
        sites, settings = [either_sim.site(Answer(RULES, after=3)) for _ in range(60)], {}
    either_sim.addresses = {site.host: "192.0.2.1" for site in sites}
    urls = [site.url() for site in sites]
    crawl = either_sim.crawl(urls, **settings, **for_all(hours="06:05-06:00"))
    seconds = [
        seconds_after(either_sim, "2027-01-10T06:00+00:00", one)
        for site in sites
        for one in site.log
    ]
    assert not [one for one in seconds if 0 < one < 300]
    assert len(crawl.pages) == len(sites)


def test_a_failure_at_closing_time_does_not_last_until_the_site_opens(sim):
    set_clock(sim, "2027-01-10T05:59:58+00:00")
    site = sim.site(down_until(sim, 10, DOWN, Answer(RULES, after=6)))
    terms = {site.host: {"hours": "06:15-06:00"}}
    urls = site.urls(20) + busy(sim, 1000)
    assert sim.crawl(urls, ROBOTS_PLUS_SITES=terms, ROBOTS_PLUS_MAX_PAUSE=300).reasons == []


@pytest.mark.parametrize("reason", ["hours", "a pause", "a long delay"])
@pytest.mark.usefixtures("few_looks_at_the_store")
def test_a_brief_wait_for_another_site_does_not_drop_a_site(either_sim, reason):
    set_clock(either_sim, "2027-01-10T21:50+00:00")
    pages = {"/page0": [pause(600), page()]} if reason == "a pause" else {}
    site = either_sim.site(paced(400) if reason == "a long delay" else RULES, pages)
    other = either_sim.site(paced(30), {"/page1": [pause(50), page()]})
    terms = {site.host: {"hours": "22:00-06:00"}} if reason == "hours" else None
    urls = site.urls(2) + other.urls(25)
    assert either_sim.crawl(urls, ROBOTS_PLUS_SITES=terms, ROBOTS_PLUS_MAX_PAUSE=200).reasons == []


def test_a_name_that_closes_does_not_hold_up_the_others_on_its_address(sim):
    set_clock(sim, "2027-01-10T05:59:30+00:00")
    night, other = sim.site(paced(60)), sim.site(paced(60))
    sim.addresses = dict.fromkeys([night.host, other.host], "192.0.2.1")
    terms = {night.host: {"hours": "06:10-06:00"}}
    settings = {"ROBOTS_PLUS_SITES": terms, "ROBOTS_PLUS_PACE_BY": "address"}
    sim.crawl([night.url("/earlier")], **settings)  # The next run waits out this one's delay.
    crawl = sim.start([night.url()], **settings)
    sim.run(5)
    add_to(crawl, [other.url()])
    sim.run(200)
    assert other.paths == ["/"]


def test_a_stop_says_how_long_media_wait_for_the_hours(sim):
    set_clock(sim, "2027-01-10T21:59+00:00")
    site, images = sim.site(RULES), sim.site(RULES)
    request = {"url": site.url(), "meta": {"file_urls": [images.url()]}}
    terms = {images.host: {"hours": "22:00-06:00"}}
    crawl = sim.start([request], ROBOTS_PLUS_SITES=terms, **with_files(sim))
    sim.run(10)
    crawl.interrupt()
    assert "Stopping in about 50 s" in sim.log


@pytest.mark.parametrize("has_a_job", [False, True])
def test_a_retry_whose_path_is_paused_waits_quietly_past_the_budget(sim, job, has_a_job):
    site, scheduled = sim.site(RULES, {"/page2": [pause(100), page()]}), []

    def note(request):
        scheduled.append(request)
        if len(scheduled) > 20:  # The simulated clock would stand still for ever.
            raise IgnoreRequest

    settings = {**(job if has_a_job else {}), **for_all(max_pages=3)}
    crawl = sim.start(site.urls(5), CONCURRENT_REQUESTS_PER_DOMAIN=1, **settings)
    crawl.crawler.signals.connect(note, signals.request_scheduled)
    assert len(crawl.finish().pages) == 3
    assert crawl.reasons == ["budget"] * 2
    assert len(scheduled) < 10


def test_the_report_says_why_a_site_stayed_closed(sim, job):
    set_clock(sim, "2027-01-10T12:00+00:00")
    site, report = sim.site(), sim.folder / "report.html"
    sim.crawl(site.urls(3), ROBOTS_PLUS_REPORT=str(report), **job, **for_all(hours="22:00-06:00"))
    assert site.log == []
    assert "hours 22:00-06:00" in report.read_text()


def test_a_job_keeps_what_is_outside_its_hours(sim, job):
    set_clock(sim, "2027-01-10T12:00+00:00")
    site, settings = sim.site(VISIT_TIME), {**job, **for_all(hours="visit-time")}
    assert sim.crawl(site.urls(3), **settings).reason == "robots_deferred"
    assert site.paths == []
    sim.epoch += 11 * 3600
    assert len(sim.crawl(**settings).pages) == 3


def test_a_job_keeps_a_page_whose_media_the_end_of_the_hours_cut_off(sim, job):
    set_clock(sim, "2027-01-10T05:59:55+00:00")
    site, settings = sim.site(paced(2)), {**job, **with_files(sim), **for_all(hours="22:00-06:00")}
    request = {"url": site.url(), "meta": {"file_urls": site.urls(5, "/image")}}
    assert sim.crawl([request], **settings).reason == "robots_deferred"
    sim.epoch += 17 * 3600
    assert [len(item["files"]) for item in sim.crawl(**settings).items] == [5]


@pytest.mark.usefixtures("few_looks_at_the_store")
def test_that_page_gets_its_media_if_the_site_opens_within_the_run(sim, job):
    set_clock(sim, "2027-01-10T05:59:55+00:00")
    site, other = sim.site(paced(2)), sim.site(paced(250))
    request = {"url": site.url(), "meta": {"file_urls": site.urls(5, "/image")}}
    terms = {"ROBOTS_PLUS_SITES": {site.host: {"hours": "08:00-06:00"}}}
    crawl = sim.crawl([request, *other.urls(35)], **job, **with_files(sim), **terms)
    assert len(crawl.items[-1]["files"]) == 5


def test_but_not_if_only_the_site_of_the_media_is_closed(sim, job):
    set_clock(sim, "2027-01-10T12:00+00:00")
    site, images = sim.site(RULES), sim.site(RULES)
    terms = {"ROBOTS_PLUS_SITES": {images.host: {"hours": "22:00-06:00"}}}
    request = {"url": site.url(), "meta": {"file_urls": [images.url()]}}
    assert sim.crawl([request], **job, **with_files(sim), **terms).reason == "finished"
    assert (site.paths, images.log) == (["/"], [])


@pytest.mark.parametrize(("now", "warnings"), [("12:00", 1), ("23:00", 0)])
def test_breaking_a_visit_time_draws_one_warning(either_sim, now, warnings):
    set_clock(either_sim, f"2027-01-10T{now}+00:00")
    assert len(either_sim.crawl(either_sim.site(VISIT_TIME).urls(3)).pages) == 3
    assert either_sim.log.count('give the site hours = "visit-time"') == warnings


@pytest.mark.parametrize(
    ("stricter", "problem"),
    [
        ({}, None),
        ({"max_pages": 2}, "past max_pages 2"),
        ({"max_bytes": 10}, "past max_bytes 10"),
        ({"hours": "01:00-02:00"}, "outside its hours"),
    ],
)
def test_verify_checks_them(sim, capsys, stricter, problem):
    set_clock(sim, "2027-01-10T12:00+00:00")
    site = sim.site(paced(5), {"/page1": [Answer(status=500), "x" * 99], "*": "x" * 99})
    trail, terms = sim.folder / "trail.jsonl", for_all(max_pages=4, hours="11:00-13:00")
    sim.crawl(site.urls(9), ROBOTS_PLUS_REPORT=str(trail), **terms)
    if stricter:
        events = list(map(json.loads, trail.read_text().splitlines()))
        next(one for one in events if one["event"] == "terms")["terms"] |= stricter
        trail.write_text("".join(f"{json.dumps(one)}\n" for one in events))
    status = main(["verify", str(trail)])
    assert problem in capsys.readouterr().out if problem else status == 0


@pytest.mark.parametrize("has_a_proxy", [False, True])
def test_names_on_one_address_share_a_pace_unless_a_proxy_hides_it(either_sim, has_a_proxy):
    sites, apart = [either_sim.site(paced(5)) for _ in range(3)], either_sim.site(paced(5))
    either_sim.addresses = {site.host: "192.0.2.1" for site in sites} | {apart.host: "192.0.2.2"}
    meta = {"proxy": "http://proxy.test:1"} if has_a_proxy else {}
    requests = [{"url": url, "meta": meta} for site in (*sites, apart) for url in site.urls(3)]
    assert len(either_sim.crawl(requests, ROBOTS_PLUS_PACE_BY="address").pages) == 12
    times = sorted(one.at for site in sites for one in site.visits)
    assert (times[-1] - times[0] >= 40) != has_a_proxy
    assert apart.visits[-1].at < times[0] + 12


def test_a_denial_says_so_if_the_delay_is_another_names(sim):
    slow, quick = sim.site(paced(3600)), sim.site(Answer(paced(1), after=1))
    sim.addresses = dict.fromkeys([slow.host, quick.host], "192.0.2.1")
    (error,) = sim.crawl([slow.url(), quick.url()], ROBOTS_PLUS_PACE_BY="address").errors
    assert "a site that shares its pace asks for 3600 s" in str(error.value)


def test_a_pause_of_an_address_binds_its_names_until_one_is_forgotten(either_sim):
    asking, other = either_sim.site(RULES, {"*": [pause(50), page()]}), either_sim.site(RULES)
    either_sim.addresses = dict.fromkeys([asking.host, other.host], "192.0.2.1")
    crawl = either_sim.start([asking.url()], ROBOTS_PLUS_PACE_BY="address")
    either_sim.run(1)
    add_to(crawl, [other.url()])
    either_sim.run(10)
    assert other.log == []
    main(["forget", asking.host])
    either_sim.run(10)
    assert len(crawl.pages) == 2


def test_hosts_that_share_a_pace_are_forgotten_together(sim, capsys):
    asking = sim.site(RULES, {"*": [pause(50), page()]}, host="a.example.com")
    spent, trail = sim.site(RULES, host="b.example.com"), str(sim.folder / "trail.jsonl")
    settings = {"ROBOTS_PLUS_PACE_BY": "domain", "ROBOTS_PLUS_REPORT": trail}
    terms = {spent.host: {"max_pages": 3}}
    crawl = sim.start(spent.urls(5) + busy(sim, 30), ROBOTS_PLUS_SITES=terms, **settings)
    sim.run(5)
    add_to(crawl, [asking.url()])
    sim.run(5)
    main(["forget", asking.host])
    assert "Its budget counts from 0 again, if it has one" in capsys.readouterr().out
    sim.run(5)
    add_to(crawl, spent.urls(5, "/later"))
    crawl.finish()
    assert (len(spent.paths), main(["verify", trail])) == (6, 0)


@pytest.mark.parametrize(("store", "status"), [(None, 0), ("private", 1)])
def test_verify_checks_the_gaps_between_names_on_one_address(sim, store, status):
    sites, trail = [sim.site(paced(10)) for _ in range(2)], str(sim.folder / "trail.jsonl")
    sim.addresses = {site.host: "192.0.2.1" for site in sites}
    settings = {"ROBOTS_PLUS_PACE_BY": "address", "ROBOTS_PLUS_REPORT": trail}
    for site in sites:
        sim.crawl(site.urls(2), ROBOTS_PLUS_STORE=store, **settings)
    assert main(["verify", trail]) == status


def test_verify_counts_the_denials_of_a_budget(sim, capsys):
    trail = str(sim.folder / "trail.jsonl")
    sim.crawl(sim.site(RULES).urls(5), ROBOTS_PLUS_REPORT=trail, **for_all(max_pages=3))
    main(["verify", trail])
    assert "requests: 3, denials: 2," in capsys.readouterr().out


def test_www_and_its_bare_name_keep_one_delay_on_two_addresses(sim):
    bare, www = (sim.site(paced(10), host=name) for name in ("shop.test", "www.shop.test"))
    sim.addresses = {bare.host: "192.0.2.1", www.host: "192.0.2.2"}
    sim.crawl(bare.urls(3) + www.urls(3), ROBOTS_PLUS_PACE_BY="address")
    times = sorted(one.at for one in bare.visits + www.visits)
    assert min(later - earlier for earlier, later in pairwise(times)) >= 10


def test_so_do_crawls_that_are_given_different_addresses_for_a_name(sim):
    site = sim.site(paced(10))
    for address in "192.0.2.1", "192.0.2.2":
        sim.addresses = {site.host: address}
        sim.start(site.urls(20), ROBOTS_PLUS_PACE_BY="address")
        sim.run(1)
    sim.run(100)
    assert min(site.gaps) >= 10


@pytest.mark.parametrize("later_address", ["192.0.2.2", None])
def test_and_a_pause_holds_in_the_next_run(sim, later_address):
    site = sim.site(RULES, {"*": [pause(5000), page()]})
    for address in "192.0.2.1", later_address:
        sim.addresses = {site.host: address}
        sim.crawl([site.url()], ROBOTS_PLUS_PACE_BY="address")
    assert len(site.paths) == 1


@pytest.mark.parametrize("names", ["ab", "abc", "abcdefghij"])
def test_names_on_one_address_get_its_turns_in_rotation(sim, names):
    sites = [sim.site(paced(10), host=f"{name}.test") for name in names]
    sim.addresses = {site.host: "192.0.2.1" for site in sites}
    urls = [url for site in sites for url in site.urls(40)]
    sim.crawl(urls, ROBOTS_PLUS_PACE_BY="address", CLOSESPIDER_TIMEOUT=400)
    # The first name may go twice, while the others still wait for their rules.
    visits = sorted((visit.at, site.host) for site in sites for visit in site.visits)
    order = [host for _, host in visits[1:]]
    assert len(set(order[: len(names)])) == len(names)
    assert order[len(names) :] == order[: -len(names)]


def test_verify_accepts_a_redirect_to_a_robots_txt_that_is_on_its_way(sim):
    www = sim.site(Answer(paced(1), after=0.2), host="www.shop.test")
    bare = sim.site(Answer(status=301, headers={"Location": www.url("/robots.txt")}, after=0.1))
    trail = str(sim.folder / "trail.jsonl")
    sim.crawl([bare.url(), www.url()], ROBOTS_PLUS_REPORT=trail, **for_all(hours="00:00-24:00"))
    assert len(www.fetches) == 2
    assert main(["verify", trail]) == 0


def test_verify_accepts_what_was_under_way_when_an_edit_raised_the_budget(sim):
    site = sim.site(RULES, {"*": lambda one: Answer(after=20 if "slow" in one.path else 1)})
    terms, trail = sim.folder / "sites.toml", str(sim.folder / "trail.jsonl")
    terms.write_text('["*"]\nmax_pages = 15')
    settings = {"ROBOTS_PLUS_SITES": str(terms), "CONCURRENT_REQUESTS_PER_DOMAIN": 4}
    crawl = sim.start(site.urls(2, "/slow") + site.urls(40), ROBOTS_PLUS_REPORT=trail, **settings)
    sim.run(1)
    terms.write_text('["*"]\nmax_pages = 100')
    assert len(crawl.finish().pages) == 42
    assert main(["verify", trail]) == 0
