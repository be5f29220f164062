"""A site that asked for nothing costs no page and little time, and no header locks a site out."""

import random
from collections import Counter
from dataclasses import replace
from functools import partial
from itertools import pairwise
from statistics import median

import pytest
from scrapy.exceptions import IgnoreRequest

from scrapy_robots_plus.crawl.compat import hooks

from ..crawls.common import with_files
from ..lab import ADDON, MIDDLEWARE, RESET, Answer, links, page
from ..lab.answers import CHALLENGE, DOWN, RULES, TDMREP, TRAINING, down_until, paced, pause
from ..lab.limiters import FixedWindow, TokenBucket
from ..lab.site_kinds import Made, behind_a_cache, layered, two_faults, with_broken
from ..lab.webs import NEW_PROJECT, ONE_WAIT, Web, compare, simulate
from .common import lasted

# These webs of `dev.py bench floor` once lost pages, or took far too long.
FOUND = (30, 2030, 2092, 2112, 2130, 2206, 2420, 2456, 2484, 2672, 2713, 5869)
FOUND_LATER = (86, 114, 252, 298, 424, 427, 461, 558, 750, 752, 163214)
# In these, a limiter's pages were taken for broken ones.
GIVEN_UP = (5032, 5353, 5738)
USED_UP = {"X-RateLimit-Remaining": 0, "X-RateLimit-Reset": 3000}


@pytest.mark.parametrize("seed", [*range(24), *FOUND])
def test_a_mixed_web_goes_as_well_as_in_stock(seed):
    comparison = compare(Web.of_first_kinds(seed))
    assert comparison.lost == 0, comparison.web
    assert comparison.time_used <= 1, comparison.web


@pytest.mark.parametrize("seed", [*range(12), *FOUND_LATER])
def test_so_does_one_with_links_caches_and_bans(seed):
    comparison = compare(Web.mixed(seed))
    assert (comparison.lost, comparison.excess_requests) == (0, 0), comparison.web
    assert comparison.time_used <= 1, comparison.web


@pytest.mark.parametrize(("form", "settings"), [("plain", {}), ("media", NEW_PROJECT)])
def test_a_section_that_always_answers_429_teaches_no_delay(form, settings):
    def section(dice, pages, latency):
        return with_broken(range(100, 190), dice, 0.05, errors=[429])

    comparison = compare(Web(0, [section], 300, form, settings))
    assert (comparison.lost, comparison.time_used <= 1) == (0, True)


@pytest.mark.parametrize("seed", range(6))
def test_a_limiter_whose_answers_come_unevenly_draws_few_refusals(seed):
    def uneven(dice, pages, latency):
        limiter = TokenBucket(5, 3, status=503)

        def answer(arrival):
            return replace(limiter(arrival), after=dice.expovariate(1 / 0.04))

        return behind_a_cache(Made(answer, limiter=limiter))

    # Scrapy 2.14 lets a burst exceed the limit for a domain, which is 8.
    run = simulate(Web(seed, [uneven], 200, settings={"CONCURRENT_REQUESTS": 8}), MIDDLEWARE)
    assert len(run.delivered[0]) == 200
    assert run.made[0].limiter.refused <= 40


def test_a_short_crawl_behind_short_windows_takes_little_more_than_the_least():
    def windows(dice, pages, latency):
        limiter = FixedWindow(20, 4, after=0.005)
        return Made(limiter, limiter=limiter)

    runs = [simulate(Web(seed, [windows], 200), ADDON) for seed in range(7)]
    assert {len(run.delivered[0]) for run in runs} == {200}
    assert median(run.seconds for run in runs) <= 1.3 * runs[0].made[0].limiter.least_seconds(200)


@pytest.mark.parametrize("broken", [range(5, 60, 10), range(40, 60)], ids=["some", "the last"])
@pytest.mark.parametrize(("refusal", "error"), [(429, 502), (503, 502), (503, 503)])
def test_broken_pages_behind_a_limiter_cost_no_page_and_are_given_up(refusal, error, broken):
    def limiter(dice, pages, latency):
        return Made(TokenBucket(2, 1, status=refusal, after=0.05))

    def application(dice, pages, latency):
        return with_broken(broken, dice, 0.05, errors=[error])

    run = simulate(Web(0, [partial(layered, front=limiter, back=application)], 60), ADDON)
    assert run.delivered[0].keys() == set(range(60)) - set(broken)
    assert len(run.requests[0]) < 3 * 60 + 25 * len(broken)


@pytest.mark.parametrize("seed", range(3))
def test_a_limiter_that_never_serves_two_in_a_row_does_not_keep_a_crawl_open(seed):
    def limiter(dice, pages, latency):
        return Made(TokenBucket(10, 1, headers={"Retry-After": 1}, after=0.01))

    def application(dice, pages, latency):
        return with_broken(dice.sample(range(1, pages), 3), dice, 0.01, errors=[502])

    run = simulate(Web(seed, [partial(layered, front=limiter, back=application)], 40), ADDON)
    assert len(run.delivered[0]) == 37
    assert len(run.requests[0]) < 200


@pytest.mark.parametrize("seed", range(8))
def test_a_limiter_that_says_503_costs_none_of_the_first_links(sim, seed):
    limiter, dice = TokenBucket(2, 5, status=503), random.Random(seed)

    def answer(arrival):
        if (given := limiter(arrival)).status != 200:
            return replace(given, after=dice.uniform(0.05, 0.15))
        first = 3 * int(arrival.path[1:]) + 1
        below = links(*(f"/{n}" for n in range(first, min(first + 3, 40))))
        return replace(page(below), after=dice.uniform(0.1, 0.3))

    site = sim.site(RULES, {"*": answer})
    assert len(sim.crawl([site.url("/0")], spider={"follow": True}).pages) == 40


def test_one_urls_long_pause_is_not_learned_as_its_hosts_pace(sim):
    site = sim.site(RULES, {"*": TokenBucket(10, 5), "/page12": [pause(90), page()]})
    crawl = sim.crawl(site.urls(100))
    assert len(crawl.pages) == 100
    assert crawl.stats["robots_plus/learned_delay/max"] < 1


@pytest.mark.parametrize("seed", [*range(3, 9), 287])
def test_a_site_with_two_faults_is_not_crawled_for_ever(seed):
    """In 287, broken pages behind a cache used up each window of a quota."""
    web = replace(Web.mixed(seed), kinds=[two_faults])
    assert len(simulate(web, web.setup).requests[0]) < 10 * web.pages


def test_an_outage_whose_status_changes_does_not_end_a_chain(either_sim):
    def answer(arrival):
        if len(site.visits) > 1 and arrival.at < site.visits[1].at + 14:
            return Answer(status=502 if len(site.visits) % 2 else 504)
        return page(links("/next"))

    site = either_sim.site(RULES, {"*": answer})
    assert len(either_sim.crawl([site.url()], spider={"follow": True}).errors) == 0


@pytest.mark.parametrize("seed", GIVEN_UP)
def test_a_limiter_in_a_mixed_web_loses_no_page(seed):
    assert compare(Web.of_first_kinds(seed)).given_up == 0


def test_a_flaky_limiter_behind_a_banned_proxy_costs_few_of_its_60_pages():
    """A page that meets the ban on its last try fails, as in stock Scrapy."""
    assert compare(Web.of_first_kinds(6035)).given_up < 10


def test_a_broken_page_whose_status_changes_is_not_tried_for_long(either_sim):
    site = either_sim.site(RULES, {"/page3": [Answer(status=502), DOWN] * 50})
    crawl = either_sim.crawl(site.urls(30))
    assert crawl.reasons == ["HttpError"]
    assert site.paths.count("/page3") <= 5
    assert lasted(crawl) < 2


def test_many_such_pages_cost_one_wait_at_most(either_sim):
    broken = {f"/page{number}": [Answer(status=502), DOWN] * 500 for number in range(3, 200, 10)}
    crawl = either_sim.crawl(either_sim.site(RULES, broken).urls(200))
    assert len(crawl.pages) == 180
    assert lasted(crawl) < 1.1 * ONE_WAIT


def test_sound_pages_among_many_that_always_answer_429_are_not_lost():
    """They come late, since a host that says 429 is not searched faster than it backs off."""
    assert compare(Web.of_first_kinds(2557)).lost == 0


@pytest.mark.parametrize("status", [502, 429])
def test_random_errors_slow_nothing_for_long(either_sim, status):
    luck = random.Random(1).random
    site = either_sim.site(RULES, {"*": lambda _: Answer(status=status if luck() < 0.2 else 200)})
    crawl = either_sim.crawl(site.urls(400))
    assert len(crawl.pages) == 400
    assert lasted(crawl) < 30


def with_broken_section(sim):
    site = sim.site(RULES, {f"/old{number}": DOWN for number in range(30)})
    return site, site.urls(20) + site.urls(30, "/old") + site.urls(300, "/new")


@pytest.mark.parametrize("has_job", [False, True])
def test_a_broken_section_gets_its_usual_tries_and_costs_no_wait(either_sim, has_job):
    site, urls = with_broken_section(either_sim)
    crawl = either_sim.crawl(urls, JOBDIR=str(either_sim.folder) if has_job else None)
    assert len(crawl.pages) == 320
    assert crawl.reasons == ["HttpError"] * 30
    assert {count for path, count in Counter(site.paths).items() if "old" in path} == {3}
    assert lasted(crawl) < 2


def test_a_broken_section_of_media_costs_no_wait(either_sim):
    _, urls = with_broken_section(either_sim)
    request = {"url": either_sim.site(RULES).url(), "meta": {"file_urls": urls}}
    crawl = either_sim.crawl([request], **with_files(either_sim))
    assert len(crawl.items[0]["files"]) == 320
    assert lasted(crawl) < 15  # That is the wait for a single request.


def test_a_broken_section_in_a_fleet_costs_no_wait(sim, fleet):
    _, urls = with_broken_section(sim)
    crawl = sim.crawl(urls, **fleet)
    assert len(crawl.pages) == 320
    assert lasted(crawl) < 30


def test_one_sound_page_among_many_broken_ones_is_found(either_sim):
    random.seed(2)
    site = either_sim.site(RULES, {f"/old{number}": DOWN for number in range(200) if number != 150})
    old = site.urls(200, "/old")
    crawl = either_sim.crawl(site.urls(5) + old + site.urls(20, "/new"))
    assert old[150] in crawl.pages
    assert lasted(crawl) < 500


def fails_later(sim, answer):
    """A site whose broken section comes long before all of its pages begin to fail."""
    site = sim.site(RULES, {"*": [page()] * 150 + [answer]} | {f"/old{n}": DOWN for n in range(30)})
    return site, site.urls(20) + site.urls(30, "/old") + site.urls(300, "/new")


def test_earlier_broken_pages_take_nothing_from_the_back_off_for_a_limit(sim):
    site, urls = fails_later(sim, Answer(status=429))
    sim.start(urls)
    sim.run(120)
    assert len(site.visits) < 150 + 3 * 30 + 30


@pytest.mark.parametrize("answer", [DOWN, RESET])
def test_the_search_for_sound_pages_ends_with_the_wait(sim, answer):
    _, urls = fails_later(sim, answer)
    assert lasted(sim.crawl(urls, ROBOTS_PLUS_MAX_PAUSE=60)) < 90


def test_one_passing_429_earns_broken_urls_no_wait(sim):
    broken = {f"/page{number}": DOWN for number in range(5, 100, 10)}
    site = sim.site(RULES, broken | {"/page3": [Answer(status=429), page()]})
    assert lasted(sim.crawl(site.urls(100))) < 10


def test_a_quota_that_is_refused_behind_a_proxy_loses_no_page(sim):
    resets_at = sim.now + 3000
    site = sim.site(RULES, {"*": lambda _: Answer(status=403) if sim.now < resets_at else page()})
    site.answers["/page0"] = [Answer(headers=USED_UP), site.answers["*"]]
    requests = [{"url": url, "meta": {"proxy": "http://proxy.test"}} for url in site.urls(5)]
    assert len(sim.crawl(requests, CONCURRENT_REQUESTS=1).pages) == 5
    assert len(site.paths) <= 5 + 2 * 3  # Two refusals pause a path, and three paths the host.


def test_a_request_that_waits_in_its_slot_hears_of_another_crawls_refusals(sim):
    store, fails_at = {"ROBOTS_PLUS_STORE": f"sqlite:///{sim.folder}/db"}, sim.now + 12
    site = sim.site(RULES, {"*": lambda _: Answer(status=429) if sim.now > fails_at else page()})
    site.answers["/slow0"] = [Answer(status=429), page()]
    steady = {"DOWNLOAD_DELAY": 5, "RANDOMIZE_DOWNLOAD_DELAY": False}
    sim.start(site.urls(40, "/slow"), MIDDLEWARE, **steady, **store)
    sim.run(11)
    sim.start(site.urls(40, "/fast"), **steady | {"DOWNLOAD_DELAY": 0.3}, **store)
    sim.run(60)
    refused = [visit.at for visit in site.visits if visit.at > fails_at + 10]
    assert min(later - earlier for earlier, later in pairwise(refused)) > 3


def test_probes_reach_a_few_sound_pages_at_the_far_end(either_sim):
    site = either_sim.site(RULES, {"*": DOWN} | {f"/good{number}": page() for number in range(3)})
    urgent = [{"url": url, "priority": 5} for url in site.urls(20)]
    assert len(either_sim.crawl(urgent + site.urls(100, "/old") + site.urls(3, "/good")).pages) == 3


@pytest.mark.parametrize("has_fifo", [False, True])
def test_the_retries_of_an_outage_are_not_denied_with_a_refused_section(either_sim, has_fifo):
    section = {f"/page{number}": Answer(status=429) for number in range(16, 28)}
    others = down_until(either_sim, 40, Answer(status=502), page())
    site = either_sim.site(RULES, {"*": others, **section})
    queue = {"SCHEDULER_MEMORY_QUEUE": "scrapy.squeues.FifoMemoryQueue"} if has_fifo else {}
    assert len(either_sim.crawl(site.urls(30), **NEW_PROJECT, **queue).pages) == 18


def test_requests_that_come_after_a_site_was_given_up_are_tried(either_sim):
    site = either_sim.site(RULES, {"*": DOWN, "/late": page()})
    crawl = either_sim.start(site.urls(10))
    either_sim.run(200, until=lambda: len(crawl.errors) == 10)
    crawl.crawler.engine.crawl(crawl.request(site.url("/late")))
    assert crawl.finish().pages == [site.url("/late")]


def test_a_limiter_with_random_errors_loses_no_page(sim):
    limiter, luck = TokenBucket(5, 3), random.Random(1).random
    site = sim.site(RULES, {"*": lambda one: Answer(status=502) if luck() < 0.1 else limiter(one)})
    crawl = sim.crawl(site.urls(500))
    assert len(crawl.pages) == 500
    assert lasted(crawl) < 2 * limiter.least_seconds(500)


@pytest.mark.parametrize(
    ("meta", "settings", "tries"),
    [
        ({}, {"ROBOTS_PLUS_MAX_PAUSE": 0}, 3),
        ({}, {"ROBOTS_PLUS_BACKOFF": False}, 3),
        ({"dont_retry": True}, {}, 1),
        ({"handle_httpstatus_list": [521]}, {}, 1),
        ({}, {"HTTPERROR_ALLOWED_CODES": [521]}, 1),
        ({}, {"RETRY_ENABLED": False}, 1),
    ],
)
def test_a_status_that_scrapy_lacks_gets_the_usual_tries(sim, meta, settings, tries):
    site = sim.site(RULES, {"*": Answer(status=521)})
    sim.crawl([{"url": site.url(), "meta": meta}], **settings)
    assert len(site.visits) == tries


@pytest.mark.parametrize(("status", "delivered"), [(504, 0), (429, 3)])
def test_a_post_is_sent_more_often_only_if_it_had_no_effect(sim, status, delivered):
    site = sim.site(RULES, {"*": down_until(sim, 60, Answer(status=status), page())})
    crawl = sim.crawl([{"url": url, "method": "POST"} for url in site.urls(3)])
    assert len(crawl.pages) == delivered
    assert delivered or len(site.visits) == 9


def test_without_a_retry_middleware_no_try_is_taken_back(sim):
    site = sim.site(RULES, {"*": Answer(status=429)})
    off = {"scrapy.downloadermiddlewares.retry.RetryMiddleware": None}
    crawl = sim.crawl([site.url()], DOWNLOADER_MIDDLEWARES=off)
    assert crawl.errors[0].request.meta.get("retry_times", 0) == 0


def test_dead_links_get_three_attempts_and_one_error_each(either_sim):
    hub = either_sim.site(RULES)
    dead = [either_sim.site(RESET) for _ in range(50)]
    hub.answers["/"] = page(links(*(url for site in dead for url in site.urls(2))))
    crawl = either_sim.crawl([hub.url()], spider={"follow": True})
    assert crawl.reasons == ["unreachable"] * 100
    assert {len(site.log) for site in dead} == {3}
    assert either_sim.log.count("ERROR: Dropped, since robots.txt is unreachable") == 50
    # The second shows that the network is up. Where errors come late, some come after that test.
    assert 2 <= len(hub.fetches) <= (3 if hooks.SLOT_SLEEPS_AFTER_ERRORS else 2)
    assert lasted(crawl) < 10


class Blocklist:
    def process_request(self, request):
        raise IgnoreRequest("not this site")


def test_a_middlewares_no_to_robots_txt_denies_at_once(either_sim):
    site, began_at = either_sim.site(RULES), either_sim.now
    crawl = either_sim.crawl(site.urls(30), DOWNLOADER_MIDDLEWARES={Blocklist: 500})
    assert crawl.reasons == ["unreachable"] * 30
    assert "not this site" in str(crawl.errors[0].value)
    assert crawl.closed_at - began_at < 1
    assert "ERROR" not in either_sim.log


@pytest.mark.parametrize("remaining", [0, 1])
def test_one_routes_quota_holds_no_other(either_sim, remaining):
    site = either_sim.site(RULES, {"*": Answer(after=1)})
    site.answers["/login"] = page(links(*site.urls(40)))
    site.answers["/login"].headers |= USED_UP | {"X-RateLimit-Remaining": remaining}
    crawl = either_sim.crawl([site.url("/login")], spider={"follow": True})
    assert len(crawl.pages) == 41
    assert lasted(crawl) < 9


def test_a_bare_403_after_a_used_up_quota_names_its_reset(sim):
    site = sim.site(RULES, {"*": [Answer(headers=USED_UP), Answer(status=403), page()]})
    assert len(sim.crawl(site.urls(3, "/?page="), CONCURRENT_REQUESTS=1).pages) == 3
    assert [round(gap) for gap in site.gaps] == [0, 3000, 0]


def test_a_forecast_is_not_shared_even_once_it_is_believed(sim):
    refusal = Answer(status=429, headers=USED_UP | {"X-RateLimit-Reset": 1})
    site = sim.site(RULES, {"*": [refusal, Answer(headers=USED_UP)]})
    sim.crawl([site.url()])
    assert sim.crawl([site.url()]).closed_at - site.log[0].at < 10


def test_a_pause_counts_for_a_day_and_then_one_request_asks_again(either_sim):
    site = either_sim.site(RULES, {"*": [pause(10**8)] * 8 + [Answer(after=1)]})
    crawl = either_sim.start(site.urls(20), ROBOTS_PLUS_MAX_PAUSE=None)
    either_sim.run(5)
    either_sim.now += 86390
    assert len(crawl.finish().pages) == 20
    assert [round(gap) for gap in site.gaps[7:10]] == [86400, 1, 0]
    assert "answered 503 with Retry-After. If that is wrong, run `robots-plus" in either_sim.log


def test_a_time_named_for_robots_txt_pauses_pages_too(either_sim):
    site = either_sim.site([paced(1), pause(100), paced(1)])
    either_sim.crawl(site.urls(10), ROBOTS_PLUS_CACHE_TTL=3)
    asked_at = site.fetches[1].at
    assert [one for one in site.log if asked_at + 0.1 < one.at < asked_at + 100] == []


def test_a_name_that_failed_before_any_resolved_does_not_keep_a_job_open(sim):
    site = sim.site(Answer(RULES, after=2))
    crawl = sim.crawl(["http://gone.test/", site.url()], JOBDIR=str(sim.folder / "job"))
    assert crawl.reason == "finished"
    assert crawl.reasons == ["unreachable"]


def test_a_limiters_503_shows_that_a_post_had_no_effect(sim):
    site = sim.site(RULES, {"*": FixedWindow(20, 60, status=503)})
    crawl = sim.crawl([{"url": url, "method": "POST"} for url in site.urls(42)])
    assert crawl.errors == []


def test_a_banned_proxys_429s_do_not_slow_the_others(sim):
    def answer(arrival):
        return Answer(status=429) if arrival.headers["via"].endswith("0.test") else page()

    site = sim.site(RULES, {"*": answer})
    requests = [
        {"url": url, "meta": {"proxy": f"http://p{number % 10}.test", "dont_retry": True}}
        for number, url in enumerate(site.urls(200))
    ]
    assert "robots_plus/refusals" not in sim.crawl(requests[1:], CONCURRENT_REQUESTS=1).stats


@pytest.mark.parametrize("refusal", [CHALLENGE, Answer(status=429)], ids=["challenge", "429"])
def test_a_refused_section_costs_no_page_of_a_lower_priority(either_sim, refusal):
    site = either_sim.site(RULES, {f"/cart{number}": refusal for number in range(100)})
    tiers = [site.url()], site.urls(100, "/cart"), site.urls(200), [site.url("/logout")]
    requests = [{"url": url, "priority": -5 * n} for n, urls in enumerate(tiers) for url in urls]
    assert len(either_sim.crawl(requests, CONCURRENT_REQUESTS=1).pages) == 202
    assert site.paths[-1] == "/logout"


def test_but_many_priorities_do_not_keep_a_site_that_refuses_all_from_being_left(sim):
    site = sim.site(RULES, {"*": Answer(status=429), "/page0": page()})
    crawl = sim.crawl([{"url": url, "priority": -n} for n, url in enumerate(site.urls(300))])
    assert crawl.reasons == ["overloaded"] * 299
    assert len(site.visits) < 120


@pytest.mark.parametrize("path", ["/robots.txt", TDMREP])
def test_a_refresh_that_always_asks_for_a_pause_leaves_time_for_the_pages(sim, path):
    refusal = Answer(status=429, headers={"Retry-After": 60})
    site = sim.site(page(RULES, Cache_Control="no-cache"), {TDMREP: "[]"})
    site.answers[path] = [page(RULES, Cache_Control="no-cache"), refusal]
    crawl = sim.crawl(site.urls(600), **NEW_PROJECT, **TRAINING)
    assert len(crawl.pages) == 600
    assert lasted(crawl) < 1000


@pytest.mark.parametrize("has_job", [False, True])
@pytest.mark.parametrize(("seconds", "errors"), [(30, []), (9999, ["unreachable"] * 20)])
def test_a_name_counts_as_missing_only_once_stock_would_give_up(sim, seconds, errors, has_job):
    other, site = sim.site(RULES), sim.site(RULES)
    name, job = site.origin.removeprefix("http://"), has_job and str(sim.folder / "job")
    sim.reactor.callLater(seconds, sim.sites.__setitem__, name, sim.sites.pop(name))
    began_at = sim.now
    crawl = sim.crawl(other.urls(5) + site.urls(20), JOBDIR=job or None, **NEW_PROJECT)
    assert (crawl.reason, crawl.reasons) == ("finished", errors)
    assert crawl.closed_at - began_at < 100


def test_a_challenge_for_a_check_without_the_pages_cookie_denies_nothing(sim):
    def cleared(answer):
        return lambda arrival: answer if "cookie" in arrival.headers else CHALLENGE

    broken = {f"/old{number}": Answer(status=500) for number in range(160)}
    site = sim.site(cleared(RULES), {"*": cleared(page()), **broken})
    old = site.urls(160, "/old")
    urls = site.urls(20) + old[:60] + site.urls(100, "/new") + old[60:]
    crawl = sim.crawl([{"url": url, "cookies": {"cleared": "1"}} for url in urls], **NEW_PROJECT)
    assert (len(crawl.pages), set(crawl.reasons)) == (120, {"HttpError"})


@pytest.mark.parametrize(("settings", "seconds"), [({}, 40), (NEW_PROJECT, 400)])
def test_pages_that_each_fail_once_are_no_rate_limit(sim, settings, seconds):
    cold = {f"/page{number}": [Answer(status=504), page()] for number in range(100)}
    crawl = sim.crawl(sim.site(RULES, cold).urls(100), **settings)
    assert len(crawl.pages) == 100
    assert lasted(crawl) < seconds


def test_a_429_for_robots_txt_says_not_now_although_the_pages_have_a_cookie(sim):
    robots = [RULES, down_until(sim, 200, Answer(status=429))]
    site = sim.site(robots, {"*": [page()] * 5 + [down_until(sim, 200, DOWN, page())]})
    requests = [{"url": url, "cookies": {"lang": "en"}} for url in site.urls(300)]
    assert len(sim.crawl(requests).pages) == 300
