"""Pauses, outages and long delays lose nothing, and keep no crawl open for ever."""

from collections import Counter
from itertools import pairwise

import pytest
import scrapy
from scrapy import signals

from scrapy_robots_plus.crawl.flow import capacity

from ..crawls.common import with_files
from ..lab import RESET, Answer, links, page
from ..lab.answers import DOWN, RULES, down_until, paced, pause
from ..lab.simulation import Simulated
from .common import add_to, busy, lasted, stay_open


def slack(denials):
    """Scrapy 2.14 sleeps for a tenth of a second after each error, eight at a time."""
    return 3 + (denials / 80 if scrapy.version_info < (2, 15) else 0)


TEMPLATE = {"DOWNLOAD_DELAY": 1, "CONCURRENT_REQUESTS_PER_DOMAIN": 1}


@pytest.mark.parametrize(
    ("settings", "failure", "begins", "ends"),
    [
        (TEMPLATE, DOWN, 0, 200),
        (TEMPLATE, DOWN, 5, 200),
        (TEMPLATE, Answer(status=429), 5, 200),
        ({"AUTOTHROTTLE_ENABLED": True}, DOWN, 0, 400),
        ({}, Answer(status=504, after=30), 1, 400),
        ({"DOWNLOAD_SLOTS": {"site0.test": {"delay": 1}}}, DOWN, 5, 200),
        ({**TEMPLATE, "RETRY_HTTP_CODES": [430]}, Answer(status=430), 5, 200),
    ],
)
def test_an_outage_that_stock_scrapy_would_ride_out_loses_no_page(
    sim, settings, failure, begins, ends
):
    def unless_down(answer, began_at=sim.now):
        return lambda arrival: failure if begins <= arrival.at - began_at < ends else answer

    site = sim.site(unless_down(RULES), {"*": unless_down(Answer(after=0.3))})
    assert len(sim.crawl(site.urls(100), **settings).pages) == 100


@pytest.mark.parametrize(
    ("settings", "failure"),
    [
        ({"AUTOTHROTTLE_ENABLED": True}, DOWN),
        (TEMPLATE, Answer(status=403, headers={"cf-mitigated": "challenge"})),
    ],
)
def test_a_site_that_stays_down_is_not_waited_for_much_longer_than_in_stock(sim, settings, failure):
    def until_down(answer, began_at=sim.now):
        return lambda arrival: failure if arrival.at > began_at + 20 else answer

    site = sim.site(until_down(RULES), {"*": until_down(Answer(after=0.1))})
    assert lasted(sim.crawl(site.urls(200), **settings)) < 300


def test_a_maintenance_pause_is_waited_for(either_sim):
    site = either_sim.site(RULES, {"*": [page()] * 16 + [pause(600)] * 8 + [page()]})
    crawl = either_sim.crawl(site.urls(300))
    assert len(crawl.pages) == 300
    assert crawl.reason == "finished"
    assert crawl.errors == []
    assert round(max(site.gaps)) == 600
    assert lasted(crawl) < 605
    assert either_sim.log.count("Requests to site0.test wait until") == 1


@pytest.mark.usefixtures("few_looks_at_the_store")
def test_a_longer_pause_is_denied_and_the_advice_works(either_sim):
    site = either_sim.site(RULES, {"*": [page()] * 8 + [pause(7200)] * 8 + [page()]})
    crawl = either_sim.crawl(site.urls(100))
    assert set(crawl.reasons) == {"delay_too_long"}
    assert len(crawl.pages) + len(crawl.errors) == 100
    assert lasted(crawl) < 5
    assert "ROBOTS_PLUS_MAX_PAUSE (3600 s)" in str(crawl.errors[0].value)
    assert "Set JOBDIR" in either_sim.log.rpartition("WARNING: robots.txt summary")[2]
    assert len(either_sim.crawl(site.urls(100), ROBOTS_PLUS_MAX_PAUSE=None).pages) == 100


def test_only_the_time_left_of_a_pause_counts(sim):
    site = sim.site(RULES, {"*": [pause(4000)] * 8 + [page()]})
    assert not sim.crawl(site.urls(50) + busy(sim, 500)).errors


@pytest.mark.usefixtures("few_looks_at_the_store")
def test_pauses_with_no_success_between_them_add_up(either_sim):
    site = either_sim.site(RULES, {"*": pause(1000)})
    crawl = either_sim.crawl(site.urls(20))
    assert crawl.reasons == ["delay_too_long"] * 20
    assert 3000 <= lasted(crawl) < 3010


def test_they_also_add_up_across_moments_of_other_work(either_sim):
    site, other = either_sim.site(RULES, {"*": pause(30)}), either_sim.site(RULES)
    other.answers["*"] = Answer(after=2)
    crawl = either_sim.start(site.urls(3), ROBOTS_PLUS_MAX_PAUSE=200)
    crawl.crawler.signals.connect(stay_open, signals.spider_idle)
    for url in other.urls(6):
        either_sim.run(50)
        crawl.crawler.engine.crawl(crawl.request(url))
    assert crawl.reasons == ["delay_too_long"] * 3


@pytest.mark.usefixtures("few_looks_at_the_store")
def test_pauses_with_successes_between_them_do_not(either_sim):
    site = either_sim.site(RULES, {"*": [pause(3000), page()] * 3})
    assert len(either_sim.crawl(site.urls(6, "/?page="), CONCURRENT_REQUESTS=1).pages) == 6


def test_a_long_delay_gets_its_turns_while_there_is_other_work(sim):
    site = sim.site(paced(400))
    crawl = sim.crawl(site.urls(10) + busy(sim, 1000))
    assert len(site.paths) == 3
    assert crawl.reasons == ["delay_too_long"] * 7
    assert min(site.gaps) >= 400


@pytest.mark.parametrize(
    ("robots", "answer", "advice"),
    [
        (paced(600), page(), "asks for 600 s"),
        (RULES, pause(86400), "asks for 86400 s"),
        (DOWN, page(), "once the site is back"),
        (RULES, DOWN, "once the site is back"),
    ],
    ids=["delay", "pause", "outage", "refusals"],
)
def test_a_job_keeps_what_must_wait(either_sim, robots, answer, advice):
    sim, job = either_sim, {"JOBDIR": str(either_sim.folder / "job")}
    site, other = sim.site(robots, {"*": answer}), sim.site(RULES)
    first = sim.crawl(site.urls(30) + other.urls(5), **job)
    assert first.reason == "robots_deferred"
    assert first.errors == []
    assert first.stats["robots_plus/deferred"] == 35 - len(first.pages)
    assert advice in sim.log.rpartition("requests stay in the job")[2]
    site.answers.update({"/robots.txt": RULES, "*": page()})
    sim.now += 86401
    second = sim.crawl(**job)
    assert second.reason == "finished"
    assert sorted(first.pages + second.pages) == sorted(site.urls(30) + other.urls(5))


def test_a_resumed_job_still_keeps_the_pause(sim):
    site, job = sim.site(RULES, {"*": [pause(86400), page()]}), {"JOBDIR": str(sim.folder / "job")}
    sim.crawl(site.urls(30), **job)
    seen = len(site.visits)
    assert sim.crawl(**job).reason == "robots_deferred"
    assert len(site.visits) == seen


def test_a_site_that_has_failed_for_a_week_is_denied(sim):
    site, job = sim.site(DOWN), {"JOBDIR": str(sim.folder / "job")}
    assert sim.crawl(site.urls(3), **job).reason == "robots_deferred"
    sim.now += 6 * 86400
    assert sim.crawl(**job).reason == "robots_deferred"
    sim.now += 86400
    last = sim.crawl(**job)
    assert last.reason == "finished"
    assert last.reasons == ["unreachable"] * 3


def test_a_new_job_has_a_week_of_its_own_in_a_store_that_jobs_share(sim):
    site, store = sim.site(DOWN), {"ROBOTS_PLUS_STORE": f"sqlite:///{sim.folder}/robots.db"}
    old, new = ({"JOBDIR": str(sim.folder / name), **store} for name in ("old", "new"))
    sim.crawl(site.urls(3), **old)
    sim.now += 30 * 86400
    assert sim.crawl(site.urls(3), **new).reason == "robots_deferred"
    assert sim.crawl(**new).reason == "robots_deferred"
    sim.now += 7 * 86400
    assert sim.crawl(**new).reasons == ["unreachable"] * 3


def test_a_spider_that_stays_open_goes_on_waiting(sim):
    site = sim.site(paced(600))
    crawl = sim.start(site.urls(3), JOBDIR=str(sim.folder / "job"))
    crawl.crawler.signals.connect(stay_open, signals.spider_idle)
    sim.run(1210)
    assert len(crawl.pages) == 3
    assert crawl.reason is None


def test_a_request_that_a_job_cannot_keep_reaches_its_errback(either_sim):
    site = either_sim.site(DOWN)
    requests = [site.url("/kept"), {"url": site.url(), "callback": lambda response: None}]
    crawl = either_sim.crawl(requests, JOBDIR=str(either_sim.folder / "job"))
    assert [failure.request.url for failure in crawl.errors] == [site.url()]
    assert crawl.reason == "robots_deferred"


@pytest.mark.parametrize(("requests", "seconds"), [(1, 20), (200, 200), (500, 300)])
def test_an_outage_is_waited_for_a_second_per_request(either_sim, requests, seconds):
    site = either_sim.site(DOWN)
    crawl = either_sim.crawl(site.urls(requests), ROBOTS_PLUS_MAX_PAUSE=300)
    assert crawl.reasons == ["unreachable"] * requests
    assert seconds <= site.log[-1].at - site.log[0].at <= lasted(crawl) < seconds + slack(requests)
    assert max(b.at - a.at for a, b in pairwise(site.log)) <= 60.5
    assert "No page was fetched, because of robots.txt" in either_sim.log


@pytest.mark.usefixtures("few_looks_at_the_store")
def test_a_failing_site_is_retried_for_as_long_as_there_is_other_work(either_sim):
    site, job = either_sim.site(down_until(either_sim, 4000, DOWN)), str(either_sim.folder)
    assert not either_sim.crawl(site.urls(2) + busy(either_sim, 5000), JOBDIR=job).errors


def test_without_a_job_a_host_that_never_served_is_given_up_after_max_pause(either_sim):
    site = either_sim.site(DOWN)
    crawl = either_sim.start(site.urls(2) + busy(either_sim, 1000), ROBOTS_PLUS_MAX_PAUSE=300)
    either_sim.run(295)
    assert crawl.errors == []
    either_sim.run(15)
    assert crawl.reasons == ["unreachable"] * 2
    assert either_sim.log.count("ERROR: Dropped") == 1


@pytest.mark.parametrize(("requests", "seconds"), [(20, 120), (300, 300)])
def test_refused_pages_are_denied_as_overloaded(either_sim, requests, seconds):
    site = either_sim.site(RULES, {"*": Answer(status=429)})
    crawl = either_sim.crawl(site.urls(requests))
    assert crawl.reasons == ["overloaded"] * requests
    assert seconds <= lasted(crawl) < seconds + slack(requests)
    assert len(site.visits) < 30 + 20


@pytest.mark.parametrize(("requests", "seconds"), [(3, 45), (20, 120), (1500, 150)])
def test_pages_that_merely_fail_go_on_as_in_stock(either_sim, requests, seconds):
    site = either_sim.site(RULES, {"*": DOWN})
    crawl = either_sim.crawl(site.urls(requests))
    assert crawl.reasons == ["HttpError"] * requests
    assert sum(one.at < site.log[0].at + seconds for one in site.visits) < 30
    assert seconds <= lasted(crawl) < seconds + 10
    assert min(Counter(site.paths).values()) >= 3


def test_a_minute_without_dns_loses_nothing(either_sim):
    sites = [either_sim.site(RULES) for _ in range(300)]
    crawl = either_sim.start([site.url() for site in sites])
    either_sim.run(9, until=lambda: len(crawl.pages) > 20)
    either_sim.dns_works = False
    either_sim.run(60)
    either_sim.dns_works = True
    assert len(crawl.finish().pages) == 300
    assert crawl.errors == []
    assert lasted(crawl) < 80
    assert either_sim.failed_lookups < 450


def test_names_that_do_not_exist_keep_no_job_open(either_sim):
    dead = [f"http://gone{number}.invalid/" for number in range(100)]
    requests = [either_sim.site(RULES).url(), *dead]
    crawl = either_sim.crawl(requests, JOBDIR=str(either_sim.folder / "job"))
    assert crawl.reason == "finished"
    assert crawl.reasons == ["unreachable"] * 100
    assert lasted(crawl) < 10


def test_a_fetch_that_timed_out_gets_longer(either_sim):
    site = either_sim.site(Answer(RULES, after=25))
    assert len(either_sim.crawl(site.urls(2)).pages) == len(site.fetches) == 2


def test_media_wait_only_their_own_time(either_sim):
    shop, media = either_sim.site(RULES), either_sim.site(DOWN)
    request = {"url": shop.url(), "meta": {"file_urls": media.urls(2)}}
    crawl = either_sim.start([request, *busy(either_sim, 100)], **with_files(either_sim))
    either_sim.run(25)
    assert [item["files"] for item in crawl.items] == [[]]
    assert crawl.finish().stats["robots_plus/denied/unreachable"] == 2


def test_requests_that_are_kept_hold_up_no_other_site(either_sim):
    paused, other = (
        either_sim.site(RULES, {"*": [pause(900)] * 4 + [page()]}),
        either_sim.site(RULES),
    )
    slow = either_sim.site(RULES, {"*": Answer(after=1)})
    requests = paused.urls(500) + other.urls(100) + slow.urls(1)
    crawl = either_sim.start(requests, CONCURRENT_REQUESTS=4, CONCURRENT_REQUESTS_PER_DOMAIN=99)
    either_sim.run(10)
    assert len(other.paths) == 100
    assert len(crawl.finish().pages) == 601
    at_once = (sum(b.at <= a.at < b.answered_at for b in paused.visits) for a in paused.visits)
    assert max(at_once) <= 4


def test_a_full_middleware_counts_as_nothing_else_left(either_sim, monkeypatch):
    monkeypatch.setattr(capacity, "MAX_HELD", 50)
    site, other = either_sim.site(paced(600)), either_sim.site(RULES)
    crawl = either_sim.crawl(site.urls(200) + other.urls(5))
    assert len(other.paths) == 5
    assert crawl.reasons == ["delay_too_long"] * 199


def test_a_clock_that_is_set_back_lengthens_no_wait(either_sim):
    site = either_sim.site(paced(5), {"*": [pause(100), page()]})
    crawl = either_sim.start(site.urls(3), JOBDIR=str(either_sim.folder / "job"))
    either_sim.run(10)
    either_sim.epoch -= 7200
    assert len(crawl.finish().pages) == 3
    assert lasted(crawl) < 250


def test_a_start_that_is_still_running_is_other_work(sim):
    class Slow(Simulated):
        async def start(self):
            yield self.request(site.url())
            await sim.sleep(200)

    site = sim.site(down_until(sim, 100, DOWN))
    assert sim.crawl(spidercls=Slow).pages == [site.url()]


def test_short_pauses_add_up_by_the_time_that_has_passed(either_sim):
    site = either_sim.site(RULES, {"*": Answer(status=429, headers={"Retry-After": 1})})
    assert lasted(either_sim.crawl(site.urls(3), ROBOTS_PLUS_MAX_PAUSE=300)) < 370


def test_a_pause_sets_aside_those_that_were_waiting_for_an_ordinary_turn(either_sim):
    site = either_sim.site([DOWN, paced(2)], {"*": [page(), page(), pause(86400)]})
    hub = either_sim.site(RULES, {"/": Answer(after=20)})
    crawl = either_sim.start([*site.urls(60), hub.url()], ROBOTS_PLUS_MAX_PAUSE=30)
    either_sim.run(10)
    crawl.crawler.engine.crawl(crawl.request(hub.url("/later")))
    assert lasted(crawl.finish()) < 30
    assert len(hub.paths) == 2


def test_no_new_run_fetches_robots_txt_within_a_wait_that_the_site_named(either_sim):
    sites = either_sim.site(pause(86400)), either_sim.site(RULES, {"*": pause(86400)})
    for _ in range(2):
        crawl = either_sim.crawl([sites[0].url(), *sites[1].urls(3)])
        assert crawl.reasons == ["delay_too_long"] * 3 + ["unreachable"]
    assert [len(site.fetches) for site in sites] == [1, 1]


def test_an_outage_of_our_own_network_breaks_no_url(either_sim):
    lost, began_at = down_until(either_sim, 200, RESET, page()), either_sim.now + 0.005

    def robots(arrival):  # the first few get through
        return RULES if arrival.at < began_at else lost(arrival)

    sites = [either_sim.site(robots, {"*": lost}) for _ in range(300)]
    assert not either_sim.crawl([site.url() for site in sites]).errors


def test_a_proxys_cache_does_not_hide_that_outage(either_sim):
    def through_a_cache(arrival):
        return lost(arrival) if "cache-control" in arrival.headers else RULES

    lost = down_until(either_sim, 100, RESET, RULES)
    crawl = either_sim.start([either_sim.site(through_a_cache).url()])
    crawl.crawler.signals.connect(stay_open, signals.spider_idle)
    either_sim.run(1)
    add_to(crawl, [either_sim.site(lost).url() for _ in range(200)])
    crawl.crawler.signals.disconnect(stay_open, signals.spider_idle)
    assert len(crawl.finish().pages) == 201


def test_nor_does_it_use_up_the_last_try_of_one(sim):
    sites = [sim.site(RULES, {"*": down_until(sim, 30, RESET, page())}) for _ in range(5)]
    last_tries = [{"url": site.url("/b"), "meta": {"retry_times": 2}} for site in sites]
    crawl = sim.start([site.url("/a") for site in sites])
    sim.run(0.05)
    for request in last_tries:
        crawl.crawler.engine.crawl(crawl.request(request))
    assert crawl.finish().errors == []
    assert len(crawl.pages) == 10


@pytest.mark.parametrize("kind", ["priority", "post"])
def test_the_request_that_always_goes_first_is_not_taken_for_broken(sim, kind):
    site = sim.site(RULES, {"*": down_until(sim, 200, Answer(status=429), page())})
    requests = [{"url": site.url(), "priority": 100}, *site.urls(300)]
    if kind == "post":
        requests = [{"url": site.url(), "method": "POST", "body": str(n)} for n in range(300)]
    assert not sim.crawl(requests, CONCURRENT_REQUESTS_PER_DOMAIN=1).errors


def test_a_chain_is_kept_while_there_is_other_work(sim):
    down = down_until(sim, 300, DOWN, page())
    site = sim.site(RULES, {"/": [page(links("/next")), down], "/next": down})
    assert not sim.crawl([site.url(), *busy(sim, 500)], spider={"follow": True}).errors
