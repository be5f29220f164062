"""One site's rules never slow the crawl of another.

The slow sites here ask for longer than a test may take, so no test needs a stopwatch.
"""

import time
from itertools import pairwise

import pytest

from ..lab import Answer, eventually, links, page
from ..lab.answers import RULES, paced
from .common import EVENT_LOOPS, most_at_once, with_files


def all_urls(sites, count):
    return [url for site in sites for url in site.urls(count)]


@pytest.mark.parametrize("loop", EVENT_LOOPS)
def test_slow_silent_and_failing_sites_leave_a_fast_one_alone(lab, loop):
    answers = [paced(200), Answer(after=200), Answer(status=503, headers={"Retry-After": 200})]
    others = [lab.site(answer, host=lab.web.own_server()) for answer in answers for _ in range(40)]
    fast = lab.site(RULES)
    crawl = lab.start(all_urls(others, 3) + fast.urls(40), ROBOTS_PLUS_FETCH_TIMEOUT=200, **loop)
    eventually(lambda: len(fast.paths) == 40 and all(site.paths for site in others[:40]))
    crawl.interrupt()
    assert [len(site.paths) for site in others] == [1] * 40 + [0] * 80
    assert not crawl.reasons


@pytest.mark.parametrize(
    "slow_part",
    [{"ROBOTS_PLUS_MAX_DELAY": None}, {"DOWNLOAD_SLOTS": {"site0.test": {"delay": 200}}}],
    ids=["crawl-delay", "slot-delay"],
)
def test_waiting_media_requests_do_not_fill_the_downloader(lab, slow_part):
    media, shop = lab.site(paced(200)), lab.site(RULES)
    fast = lab.site(RULES, {"*": Answer(after=0.02)})
    item = {"url": shop.url(), "meta": {"file_urls": media.urls(40, "/file")}}
    lab.start([item, *fast.urls(60)], CONCURRENT_REQUESTS=4, **slow_part, **with_files(lab))
    eventually(lambda: len(fast.paths) == 60)
    assert len(media.fetches) == 1
    assert len(media.paths) <= 1


def test_pages_and_media_of_one_site_both_get_turns(lab):
    site = lab.site(paced(0.1))
    first = {"url": site.url(), "meta": {"file_urls": site.urls(6, "/file")}, "priority": 1}
    lab.crawl([first, *site.urls(3)], **with_files(lab))
    assert len(site.paths) == 10
    assert min(site.gaps) >= 0.1


def test_a_slot_delay_does_not_fill_the_downloader(lab):
    slow, fast = [lab.site() for _ in range(10)], lab.site()
    slots = {site.host: {"delay": 200} for site in slow}
    crawl = lab.start(
        all_urls(slow, 3) + fast.urls(20), DOWNLOAD_SLOTS=slots, CONCURRENT_REQUESTS=2
    )
    eventually(lambda: len(fast.paths) == 20)
    crawl.interrupt()
    assert not any(site.paths for site in slow)  # robots.txt counts against a slot's delay


@pytest.mark.parametrize("obey", [True, False])
def test_scrapys_own_limits_hold(lab, obey):
    sites = [lab.site(RULES, {"*": Answer(after=0.15)}) for _ in range(4)]
    spaced = lab.site(RULES)
    lab.crawl(
        all_urls([*sites, spaced], 6),
        ROBOTSTXT_OBEY=obey,
        CONCURRENT_REQUESTS=5,
        CONCURRENT_REQUESTS_PER_DOMAIN=2,
        DOWNLOAD_SLOTS={spaced.host: {"delay": 1}},
    )
    assert max(most_at_once(site.visits) for site in sites) == 2
    assert most_at_once([visit for site in sites for visit in site.visits]) <= 5
    assert len(spaced.paths) == 6
    assert sum(spaced.gaps) >= 5 * 0.5  # jitter may halve each


def test_sites_take_turns(lab):
    sites = [lab.site() for _ in range(3)]
    hub = lab.site("", {"/": page(links(*all_urls(sites, 8)))})
    lab.crawl([hub.url()], spider={"follow": True}, ROBOTSTXT_OBEY=False, CONCURRENT_REQUESTS=1)
    order = [host for _, host in sorted((v.at, site.host) for site in sites for v in site.visits)]
    assert len(order) == 24
    assert (
        sum(earlier == later for earlier, later in pairwise(order)) <= 8
    )  # while links trickle in


@pytest.mark.parametrize("on_disk", [False, True])
def test_priority_and_start_order_hold_within_a_site(lab, on_disk):
    site = lab.site(Answer(paced(0.02), after=1))
    priorities = [0, 0, 5, -1, 0, 5]
    requests = [{"url": u, "priority": p} for u, p in zip(site.urls(6), priorities, strict=True)]
    lab.crawl(requests, JOBDIR="job" if on_disk else None)
    assert site.paths == [f"/page{number}" for number in (0, 2, 5, 1, 4, 3)]


def test_a_tiny_cache_refetches_nothing(either):
    sites = [either.site(paced(0.1)) for _ in range(12)]
    either.crawl(all_urls(sites, 3) + [s.url("/private") for s in sites], ROBOTS_PLUS_CACHE_SIZE=1)
    assert [(len(site.fetches), len(site.paths)) for site in sites] == [(1, 3)] * 12
    assert min(gap for site in sites for gap in site.gaps) >= 0.1


def test_parked_sites_hold_no_files_and_are_not_polled(lab):
    sites = [lab.site(paced(200)) for _ in range(40)]
    crawl = lab.start(
        all_urls(sites, 3), JOBDIR="job", EXTENSIONS={"tests.lab.components.IdleProbe": 1}
    )
    eventually(lambda: len(crawl.notes("item")) == 40)
    time.sleep(1)
    polls = len(crawl.notes("empty"))
    time.sleep(2)
    assert len(crawl.notes("empty")) - polls <= 1  # the engine's own heartbeat
    assert crawl.notes("empty")[-1]["files"] == 0


def test_progress_names_the_slowest_site(either):
    slow, slower = either.site(paced(50)), either.site(paced(100))
    down = either.site(Answer(status=503, headers={"Retry-After": 200}))
    crawl = either.start(slow.urls(3) + slower.urls(4) + down.urls(1), LOGSTATS_INTERVAL=0.2)
    line = f"2 paced, 1 unreachable; slowest {slower.host}: delay 100 s, 3 queued, at least 0:05:00"
    eventually(lambda: line in crawl.log and slower.paths)
    assert len(slower.paths) == 1


@pytest.mark.parametrize(
    "settings",
    [
        {"DOWNLOADER_MIDDLEWARES": {"tests.lab.components.OneSlot": 700}},
        {"ROBOTS_PLUS_CACHE_SIZE": 1, "JOBDIR": "job"},
    ],
    ids=["slot-set-later", "evictions"],
)
def test_concurrent_requests_holds(lab, settings):
    sites = [lab.site(RULES, {"*": Answer(after=0.1)}) for _ in range(30)]
    lab.crawl(
        all_urls(sites, 3), CONCURRENT_REQUESTS=6, CONCURRENT_REQUESTS_PER_DOMAIN=2, **settings
    )
    assert most_at_once([visit for site in sites for visit in site.visits]) <= 6


def test_a_redirect_that_waits_does_not_block_the_site_it_came_from(lab):
    slow = lab.site(paced(200))
    fast = lab.site(RULES, {"/go": Answer(status=302, headers={"Location": slow.url()}, after=1)})
    requests = [{"url": lab.site().url(), "meta": {"file_urls": slow.urls(3)}}, fast.url("/go")]
    lab.start(requests + fast.urls(5), CONCURRENT_REQUESTS_PER_DOMAIN=1, **with_files(lab))
    eventually(lambda: len(fast.paths) == 6 and slow.paths)
    assert len(slow.paths) == 1


def test_fetching_ahead_does_not_swamp_a_slow_resolver(lab):
    sites = [lab.site(RULES) for _ in range(200)]
    crawl = lab.crawl(all_urls(sites, 1), EXTENSIONS={"tests.lab.components.SlowNames": 1})
    assert len(crawl.notes("page")) == 200
    assert "robots_plus/fetch_failures" not in crawl.stats
