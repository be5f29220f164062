"""Broken URLs, outages and bans, one case at a time. test_guarantees.py has random ones."""

import gzip
from collections import Counter
from itertools import pairwise

import pytest
from scrapy.downloadermiddlewares.retry import get_retry_request

from scrapy_robots_plus.cli import main

from ..crawls.common import with_files
from ..lab import RESET, Answer, links, page, redirect
from ..lab.answers import DOWN, RULES, paced, pause
from ..lab.limiters import TokenBucket
from ..lab.simulation import Awaiting, Simulated
from ..lab.site_kinds import LONG_AGO, Made, behind_a_cache
from .common import lasted

FORBIDDEN = Answer(status=403)
STATIC = page(Last_Modified=LONG_AGO)
IN_ORDER = {"CONCURRENT_REQUESTS": 1}


def down_after(sim, pages, seconds, failure, answer=None):
    """A site that serves that many requests, and then fails each for a while.

    With 403 that is a firewall's ban, which robots.txt gets too.
    """

    def answer_of(arrival):
        visits = site.visits
        is_down = len(visits) > pages and arrival.at < visits[pages].at + seconds
        return failure if is_down else answer or page()

    def robots(arrival):
        is_banned = failure is FORBIDDEN and answer_of(arrival) is FORBIDDEN
        return FORBIDDEN if is_banned else RULES

    site = sim.site(robots, {"*": answer_of})
    return site


def then_broken(sim, first=None, broken=DOWN):
    """A site whose first page leads to a broken one."""
    first = first or page()
    first.body = links("/next")
    return sim.site(RULES, {"/": first, "/next": broken})


def follow(sim, site, request=None, **settings):
    return sim.crawl([{"url": site.url(), **(request or {})}], spider={"follow": True}, **settings)


def test_a_passing_error_draws_no_check_of_robots_txt(either_sim):
    site = either_sim.site(RULES, {"/page3": Answer(status=404), "/page5": [DOWN, page()]})
    either_sim.crawl(site.urls(100))
    assert (len(site.fetches), len(site.visits)) == (1, 101)


@pytest.mark.parametrize("has_job", [False, True])
@pytest.mark.parametrize("failure", [DOWN, RESET, Answer(status=500)])
def test_a_broken_last_page_costs_15_seconds_and_fails_as_in_stock(either_sim, failure, has_job):
    site = then_broken(either_sim, broken=failure)
    crawl = follow(either_sim, site, JOBDIR=str(either_sim.folder) if has_job else None)
    assert (crawl.pages, crawl.reason) == ([site.url()], "finished")
    assert crawl.reasons == ["ConnectionLost" if failure is RESET else "HttpError"]
    assert site.paths.count("/") == 1
    assert site.paths.count("/next") <= 10
    assert crawl.stats["retry/max_reached"] == 1
    assert 15 <= lasted(crawl) < 18
    assert [round(one.at - site.log[0].at) for one in site.fetches] in ([0, 5, 15], [0, 6, 16])


def test_a_check_has_no_login_passes_caches_and_replaces_no_rules(either_sim):
    site = then_broken(either_sim, page(Set_Cookie="visit=1"))
    site.answers["/robots.txt"] = [paced(1), "User-agent: *\nDisallow: /"]
    cache = {"HTTPCACHE_ENABLED": True, "HTTPCACHE_DIR": str(either_sim.folder)}
    headers = {"X-Key": "k", "Authorization": "Bearer b", "Accept-Language": "nl"}
    trail = str(either_sim.folder / "trail.jsonl")
    crawl = follow(
        either_sim, site, DEFAULT_REQUEST_HEADERS=headers, ROBOTS_PLUS_REPORT=trail, **cache
    )
    first, *checks = (one.headers for one in site.fetches)
    assert (first["x-key"], len(checks)) == ("k", 2)
    for check in checks:
        assert not {"x-key", "authorization", "cookie"} & check.keys()
        assert (check["cache-control"], check["accept-language"]) == ("no-cache", "nl")
    assert crawl.reasons == ["HttpError"]
    assert min(later.at - earlier.at for earlier, later in pairwise(site.log[1:])) >= 1
    assert main(["verify", trail]) == 0


def test_no_check_is_made_where_robots_txt_is_not_read(either_sim):
    site = either_sim.site(RULES, {"/": page(), "/page0": FORBIDDEN, "/page1": DOWN})
    crawl = either_sim.crawl([site.url(), *site.urls(2)], ROBOTSTXT_OBEY=False, **IN_ORDER)
    assert (site.fetches, crawl.reasons) == ([], ["HttpError"] * 2)


def test_a_site_whose_robots_txt_fails_too_has_said_not_now(either_sim):
    site = either_sim.site([RULES, DOWN], {"/": page(links("/next")), "/next": DOWN})
    crawl = follow(either_sim, site)
    assert crawl.reasons == ["overloaded"]
    assert 120 <= lasted(crawl) < 125


def test_probes_are_paced(either_sim):
    site = either_sim.site(paced(2), {f"/page{number}": DOWN for number in range(10, 60)})
    assert len(either_sim.crawl(site.urls(60)).pages) == 10
    assert min(site.gaps) >= 2


@pytest.mark.parametrize("has_job", [False, True])
def test_a_probe_from_the_far_end_finds_sound_pages(either_sim, has_job):
    site = either_sim.site(RULES, {f"/old{number}": DOWN for number in range(200)})
    job = str(either_sim.folder) if has_job else None
    crawl = either_sim.crawl(site.urls(200, "/old") + site.urls(100), JOBDIR=job)
    assert len(crawl.pages) == 100
    assert lasted(crawl) < 15


def test_a_fleets_far_end_is_its_last_untried_request(sim, fleet):
    site = sim.site(RULES, {f"/old{number}": DOWN for number in range(100)})
    crawl = sim.crawl(site.urls(100, "/old") + site.urls(20), **fleet)
    assert len(crawl.pages) == 20
    assert site.paths.index("/page19") < 20


@pytest.mark.parametrize("failure", [Answer(status=500), FORBIDDEN, DOWN, RESET])
@pytest.mark.parametrize("answer", [None, STATIC], ids=["live", "static"])
def test_an_outage_or_a_ban_loses_no_page(either_sim, failure, answer):
    site = down_after(either_sim, 30, 10, failure, answer)
    crawl = either_sim.crawl(site.urls(200))
    assert len(crawl.pages) == 200
    assert crawl.errors == []
    assert len(site.visits) < 240


def test_a_limit_that_follows_a_long_outage_gets_its_own_two_minutes(either_sim):
    def answer(arrival):
        seconds = arrival.at - site.log[0].at
        return DOWN if seconds < 100 else Answer(status=429) if seconds < 170 else page()

    site = either_sim.site(RULES, {"*": answer})
    assert len(either_sim.crawl(site.urls(30)).pages) == 30


def test_a_ban_behind_a_cache_loses_no_page(either_sim):
    site = down_after(either_sim, 30, 10, FORBIDDEN)
    site.answers["*"] = behind_a_cache(Made(site.answers["*"])).answer
    assert len(either_sim.crawl(site.urls(200)).pages) == 200


@pytest.mark.parametrize("cached", [{}, {"X_Cache": "Hit from a CDN"}], ids=["direct", "cached"])
def test_a_static_site_that_says_403_for_missing_files_costs_no_wait(either_sim, cached):
    site = either_sim.site(RULES, {"/": page(Last_Modified=LONG_AGO, **cached), "*": FORBIDDEN})
    crawl = either_sim.crawl([site.url(), *site.urls(50)], **IN_ORDER)
    assert crawl.reasons == ["HttpError"] * 50
    assert lasted(crawl) < 5


def test_checks_of_403s_draw_no_ban_for_repeating_one_url(either_sim):
    site = either_sim.site(RULES, {f"/page{number}": FORBIDDEN for number in range(5, 200, 10)})
    assert len(either_sim.crawl(site.urls(200)).pages) == 180
    assert max(Counter(int(one.at) for one in site.fetches).values()) <= 3


def test_a_ban_loses_no_media(either_sim):
    site = down_after(either_sim, 10, 10, FORBIDDEN)
    request = {"url": either_sim.site(RULES).url(), "meta": {"file_urls": site.urls(60)}}
    assert len(either_sim.crawl([request], **with_files(either_sim)).items[0]["files"]) == 60


@pytest.mark.parametrize("first", [STATIC, redirect("/next")], ids=["static", "never served"])
def test_a_403_that_robots_txt_does_not_get_fails_at_once(either_sim, first):
    site = either_sim.site(RULES, {"/": first, "*": FORBIDDEN})
    crawl = either_sim.crawl([site.url(), *site.urls(20)], **IN_ORDER)
    assert set(Counter(site.paths).values()) == {1}
    assert set(crawl.reasons) == {"HttpError"}
    assert lasted(crawl) < 5


def test_a_500_from_a_host_that_never_served_fails_as_in_stock(either_sim):
    site = either_sim.site(RULES, {"*": Answer(status=500)})
    crawl = either_sim.crawl(site.urls(20))
    assert crawl.reasons == ["HttpError"] * 20
    assert len(site.visits) == 60
    assert lasted(crawl) < 5


class LogsIn:
    def process_response(self, request, response):
        if response.status == 403 and "robots_plus_fetch" not in request.meta:
            return request.replace(headers={"Token": "new"}, dont_filter=True)
        return response


def test_a_middleware_can_log_in_again_after_a_403(either_sim):
    site = then_broken(
        either_sim, broken=lambda one: page() if "token" in one.headers else FORBIDDEN
    )
    assert len(follow(either_sim, site, DOWNLOADER_MIDDLEWARES={LogsIn: 50}).pages) == 2
    assert site.paths == ["/", "/next", "/next"]


def test_only_the_1st_2nd_4th_and_8th_403_are_checked(either_sim):
    site = either_sim.site(RULES, {"/": page(), "*": Answer(status=403, after=0.5)})
    crawl = either_sim.crawl([site.url(), *site.urls(10)], **IN_ORDER)
    assert crawl.reasons == ["HttpError"] * 10
    checked = [a.path for a, b in pairwise(site.log) if b.path == "/robots.txt"]
    assert checked == ["/page0", "/page1", "/page3", "/page7"]
    assert lasted(crawl) < 10 * 0.5 + 2


@pytest.mark.parametrize("is_stored", [False, True])
def test_a_robots_txt_that_needs_the_login_shows_no_ban(either_sim, is_stored):
    site = either_sim.site(lambda one: RULES if "x-key" in one.headers else FORBIDDEN)
    site.answers |= {"/": page(), "*": FORBIDDEN}
    settings = {"DEFAULT_REQUEST_HEADERS": {"X-Key": "k"}, **IN_ORDER}
    settings["ROBOTS_PLUS_STORE"] = f"sqlite:///{either_sim.folder}/db"
    if is_stored:
        either_sim.crawl([site.url()], **settings)
    crawl = either_sim.crawl([site.url(), *site.urls(5)], **settings)
    assert crawl.reasons == ["HttpError"] * 5
    assert lasted(crawl) < 2


def test_a_ban_that_robots_txt_does_not_show_can_be_listed_for_retries(either_sim):
    site = down_after(either_sim, 30, 10, Answer(status=403))
    assert len(either_sim.crawl(site.urls(100), RETRY_HTTP_CODES=[403]).pages) == 100


def test_a_stop_keeps_a_403_that_waits_for_its_check(either_sim):
    ban = Answer(status=403, after=5)
    site = either_sim.site([RULES, ban, RULES], {"/page3": [FORBIDDEN, page()]})
    job = {"JOBDIR": str(either_sim.folder / "job"), **IN_ORDER}
    first = either_sim.start(site.urls(6), **job)
    either_sim.run(2)
    assert first.interrupt().errors == []
    assert len(first.pages + either_sim.crawl(**job).pages) == 6


def with_dead_end(sim, sound, broken):
    site = sim.site(RULES, {f"/old{number}": DOWN for number in range(broken)})
    return site, site.urls(sound) + site.urls(broken, "/old")


@pytest.mark.parametrize(("broken", "runs"), [(9, 1), (10, 3), (25, 3)])
def test_a_job_keeps_ten_broken_pages_for_three_runs(either_sim, broken, runs):
    _, urls = with_dead_end(either_sim, 20, broken)
    job = {"JOBDIR": str(either_sim.folder / "job"), **IN_ORDER}
    crawls = [either_sim.crawl(urls if run == 0 else [], **job) for run in range(runs)]
    assert [one.reason for one in crawls] == ["robots_deferred"] * (runs - 1) + ["finished"]
    assert crawls[-1].reasons == ["HttpError"] * broken


@pytest.mark.parametrize("robots", [RULES, Answer(status=404)], ids=["rules", "none"])
@pytest.mark.parametrize("failure", [Answer(status=500), FORBIDDEN], ids=["500", "ban"])
@pytest.mark.parametrize("later", [5, 120, 90_000])
def test_a_job_that_resumes_while_its_site_still_fails_loses_no_page(
    either_sim, failure, robots, later
):
    def is_down():
        return len(site.visits) > 10 and len(crawls) < 2

    site, crawls = either_sim.site(), []
    site.answers["/robots.txt"] = lambda _: (
        failure if is_down() and failure is FORBIDDEN else robots
    )
    site.answers["*"] = lambda _: failure if is_down() else page()
    job = {"JOBDIR": str(either_sim.folder / "job"), **IN_ORDER}
    for urls in site.urls(60), [], []:
        crawls.append(either_sim.crawl(urls, **job))
        either_sim.now += later
    assert [one.reason for one in crawls] == ["robots_deferred", "robots_deferred", "finished"]
    assert sum(len(one.pages) for one in crawls) == 60


@pytest.mark.parametrize(("other_pages", "runs"), [(0, 5), (3, 3)])
def test_one_url_that_always_names_a_time_does_not_keep_a_job_for_ever(
    either_sim, other_pages, runs
):
    site, reasons = either_sim.site(RULES, {"/odd": pause(3600)}), []
    job = {"JOBDIR": str(either_sim.folder / "job"), **IN_ORDER}
    for run in range(runs):
        others = [{"url": url, "priority": 1} for url in site.urls(other_pages, f"/{run}-")]
        reasons.append(either_sim.crawl([*others, site.url("/odd")], **job).reason)
        either_sim.now += 2 * 86400
    assert reasons == ["robots_deferred"] * (runs - 1) + ["finished"]


@pytest.mark.parametrize("odd", [pause(20), Answer(status=429)], ids=["pause", "429"])
@pytest.mark.parametrize("place", [12, 25, 39])
@pytest.mark.usefixtures("few_looks_at_the_store")
def test_one_not_now_among_broken_urls_earns_them_no_new_wait(either_sim, odd, place):
    broken = {f"/page{number}": Answer(status=502) for number in range(10, 40)}
    site = either_sim.site(RULES, broken | {f"/page{place}": odd})
    either_sim.crawl(site.urls(40), DOWNLOAD_DELAY=1, CONCURRENT_REQUESTS_PER_DOMAIN=1)
    assert len(site.log) <= 1.5 * (10 + 3 * 30) + 15


def test_one_dropped_check_denies_nothing(either_sim):
    site = either_sim.site([RULES, RULES, RESET, RULES], {"*": DOWN, "/page51": page()})
    crawl = either_sim.crawl(site.urls(100), **IN_ORDER)
    assert (len(crawl.pages), set(crawl.reasons)) == (1, {"HttpError"})


def test_a_fleet_keeps_them_too(sim, fleet):
    _, urls = with_dead_end(sim, 20, 12)
    crawl = sim.crawl(urls, **fleet | {"SCHEDULER_PERSIST": True}, **IN_ORDER)
    assert (crawl.reason, crawl.errors) == ("robots_deferred", [])


def test_after_a_week_all_fail_as_in_stock(either_sim):
    _, urls = with_dead_end(either_sim, 0, 200)
    job = {"JOBDIR": str(either_sim.folder / "job")}
    assert either_sim.crawl(urls, **job).reason == "robots_deferred"
    either_sim.now += 7 * 86400
    assert either_sim.crawl(**job).reasons == ["HttpError"] * 200


def test_media_go_on_as_in_stock_while_a_job_keeps_their_hosts_pages(either_sim):
    site, urls = with_dead_end(either_sim, 0, 40)
    shop = {"url": either_sim.site(RULES).url(), "meta": {"file_urls": urls[:2]}}
    job = {"JOBDIR": str(either_sim.folder / "job")}
    crawl = either_sim.crawl([shop, *urls[2:]], **job, **with_files(either_sim))
    assert (crawl.reason, crawl.errors) == ("robots_deferred", [])
    assert [item["files"] for item in crawl.items] == [[]]
    assert min(site.paths.count("/old0"), site.paths.count("/old1")) >= 3


@pytest.mark.parametrize("has_job", [False, True])
@pytest.mark.usefixtures("few_looks_at_the_store")
def test_no_request_is_sent_over_20_times(either_sim, has_job):
    site = either_sim.site(RULES, {"*": Answer(status=429, headers={"Retry-After": 1})})
    settings = {"JOBDIR": str(either_sim.folder) if has_job else None}
    crawl = either_sim.crawl(site.urls(2), ROBOTS_PLUS_MAX_PAUSE=None, **settings)
    assert Counter(site.paths) == {"/page0": 20, "/page1": 20}
    assert crawl.reasons == ([] if has_job else ["HttpError"] * 2)
    site.answers["*"] = page()
    assert not has_job or len(either_sim.crawl(**settings).pages) == 2


@pytest.mark.parametrize("robots", [RULES, DOWN], ids=["served", "failing"])
@pytest.mark.parametrize("failure", [DOWN, Answer(status=429)], ids=["503", "429"])
@pytest.mark.usefixtures("few_looks_at_the_store")
def test_a_site_that_stays_down_beside_other_work_is_left_alone(either_sim, robots, failure):
    site = either_sim.site([RULES, robots], {"*": [page()] * 10 + [failure]})
    either_sim.start(site.urls(100) + either_sim.site(paced(200)).urls(40), LOGSTATS_INTERVAL=0)
    either_sim.run(7200)
    late = [one.at for one in site.log if one.at > site.log[0].at + 1200]
    assert len(site.log) < 80
    assert min(later - earlier for earlier, later in pairwise(late)) >= 600


def test_a_status_that_the_spider_handles_gets_no_extra_try(either_sim):
    site = either_sim.site(RULES, {"*": Answer(status=429)})
    requests = [{"url": url, "meta": {"handle_httpstatus_list": [429]}} for url in site.urls(2)]
    assert len(either_sim.crawl(requests).pages) == 2
    assert len(site.visits) == 6


def test_a_history_reaches_no_callback_and_no_redirect(either_sim):
    class Noting(Simulated):
        def parse(self, response):
            self.pages.append([key for key in response.meta if key.startswith("robots_plus")])

    site = either_sim.site(RULES, {"/": [DOWN, redirect("/next")], "/next": [DOWN, page()]})
    assert either_sim.crawl([site.url()], spidercls=Noting).pages == [[]]


@pytest.mark.parametrize("queue", ["memory", "job", "fleet"])
def test_the_first_start_request_goes_first(sim, request, queue):
    site, settings = sim.site(RULES), {"JOBDIR": str(sim.folder)} if queue == "job" else {}
    settings |= request.getfixturevalue("fleet") if queue == "fleet" else {}
    urgent = [{"url": url, "priority": 1} for url in site.urls(4)]
    sim.crawl([site.url("/login"), *urgent], **settings, **IN_ORDER)
    assert site.paths[0] == "/login"


@pytest.mark.parametrize("has_job", [False, True])
def test_priorities_hold_across_the_sites_of_a_host(sim, has_job):
    low, high = (sim.site(paced(1), host="one.test") for _ in range(2))
    urgent = [{"url": url, "priority": 1} for url in high.urls(6)]
    sim.crawl(low.urls(6) + urgent, JOBDIR=str(sim.folder) if has_job else None)
    assert high.visits[-1].at < low.visits[1].at


def test_awaited_requests_go_as_in_stock_once_the_wait_is_over(either_sim):
    site = either_sim.site(RULES, {"*": DOWN})
    page = {"url": either_sim.site(RULES).url(), "meta": {"awaits": site.urls(40)}}
    assert lasted(either_sim.crawl([page], spidercls=Awaiting)) < 20


def test_a_first_page_that_answers_500_costs_no_wait(either_sim):
    site = either_sim.site(paced(1), {"/page0": Answer(status=500)})
    either_sim.crawl(site.urls(3))
    assert site.paths.count("/page0") == 3


def test_names_on_one_server_do_not_retry_robots_txt_together(either_sim):
    limiter = TokenBucket(5, 3)
    sites = [either_sim.site(limiter, {"*": limiter}) for _ in range(40)]
    crawl = either_sim.crawl([url for site in sites for url in site.urls(3)])
    assert len(crawl.pages) == 120


def test_a_4xx_earns_a_longer_silence_than_a_5xx(sim):
    def longest_gap(status):
        site = down_after(sim, 5, 9999, Answer(status=status))
        crawl = sim.start(site.urls(3000), ROBOTS_PLUS_MAX_PAUSE=3000)
        sim.run(2900, until=lambda: len(site.visits) > 20)
        crawl.interrupt()
        return max(site.gaps[:20])

    assert longest_gap(429) > 200
    assert 55 < longest_gap(503) < 65


def test_a_stop_keeps_banned_pages_in_the_job(either_sim):
    site, job = down_after(either_sim, 5, 20, FORBIDDEN), {"JOBDIR": str(either_sim.folder / "job")}
    first = either_sim.start(site.urls(30), **job)
    either_sim.run(5)
    assert first.interrupt().errors == []
    either_sim.run(30)
    assert len(first.pages + either_sim.crawl(**job).pages) == 30


def test_when_the_time_is_up_each_request_gets_a_try(either_sim):
    site = either_sim.site(RULES, {"*": DOWN, "/": STATIC, "/page50": page()})
    crawl = either_sim.crawl([site.url(), *site.urls(100)], **IN_ORDER)
    assert crawl.pages == [site.url(), site.url("/page50")]
    assert len(set(site.paths)) == 101


def test_a_last_try_has_the_host_to_itself_until_some_have_failed_so(either_sim):
    site = either_sim.site(RULES, {"*": Answer(after=1)})
    site.answers |= {f"/page{number}": Answer(status=503, after=1) for number in range(5, 200, 10)}
    either_sim.crawl(site.urls(200))
    last_tries = {one.path: one for one in site.visits if site.paths.count(one.path) > 2}.values()
    company = [
        sum(b.at < a.answered_at and a.at < b.answered_at for b in site.visits) for a in last_tries
    ]
    assert 3 <= company.count(1) < 8


def test_a_request_that_hangs_has_the_host_to_itself_only_briefly(sim):
    site = sim.site(RULES, {f"/page{number}": Answer(after=999) for number in range(5, 60, 10)})
    assert lasted(sim.crawl(site.urls(60))) < 3 * 180 + 6 * 10 + 5


@pytest.mark.parametrize(("proxies", "delivered"), [(1, 100), (2, 10)])
def test_network_errors_count_behind_a_single_proxy(sim, capsys, proxies, delivered):
    site = down_after(sim, 10, 10, RESET)
    requests = [
        {"url": url, "meta": {"proxy": f"http://p{number % proxies}.test"}}
        for number, url in enumerate(site.urls(100))
    ]
    crawl = sim.start(requests)
    sim.run(5)
    assert main(["status"]) == 0
    assert "No pause or learned delay is stored" in capsys.readouterr().out
    assert len(crawl.finish().pages) == delivered


def is_wall(response):
    return "unusual traffic" in response.text or b"captcha" in response.headers.get("Location", b"")


@pytest.mark.parametrize(
    "wall",
    [
        Answer(gzip.compress(b"<p>unusual traffic"), headers={"Content-Encoding": "gzip"}),
        redirect("/captcha"),
    ],
    ids=["compressed", "redirect"],
)
def test_the_user_says_what_a_refusal_is(either_sim, wall):
    site = down_after(either_sim, 10, 10, wall)
    requests = [*site.urls(40), {"url": site.url("/form"), "method": "POST"}]
    cache = {"HTTPCACHE_ENABLED": True, "HTTPCACHE_DIR": str(either_sim.folder)}
    crawl = either_sim.crawl(requests, ROBOTS_PLUS_IS_REFUSAL=f"{__name__}.is_wall", **cache)
    assert sorted(crawl.pages) == sorted([*site.urls(40), site.url("/form")])
    assert lasted(crawl) > 10
    assert "/captcha" not in site.paths


@pytest.mark.parametrize("method", ["POST", "PATCH"])
@pytest.mark.parametrize(("status", "sends"), [(509, 1), (520, 1), (502, 3)])
def test_an_order_that_may_have_had_its_effect_is_sent_as_in_stock(sim, method, status, sends):
    site = sim.site(RULES, {"/order": Answer(status=status)})
    crawl = sim.crawl([{"url": site.url("/order"), "method": method}])
    assert (len(site.paths), crawl.reasons) == (sends, ["HttpError"])


def test_a_ban_is_waited_out_in_a_crawl_that_only_revalidates(sim):
    site = down_after(sim, 20, 60, FORBIDDEN, Answer(status=304))
    crawl = sim.crawl(site.urls(100), HTTPERROR_ALLOWED_CODES=[304])
    assert len(crawl.pages) == 100


def test_a_ban_is_known_by_an_earlier_check_although_the_pages_have_a_cookie(sim):
    site = down_after(sim, 20, 40, FORBIDDEN)
    site.answers["/page5"] = FORBIDDEN
    crawl = sim.crawl([{"url": url, "cookies": {"a": "1"}} for url in site.urls(60)], **IN_ORDER)
    assert len(crawl.pages) == 59


@pytest.mark.parametrize("later_pages", [3, 7])
def test_a_lone_page_that_answers_429_beside_sound_ones_fails_as_in_stock(sim, later_pages):
    site = sim.site(RULES, {"/busy": Answer(status=429)})
    crawl = sim.crawl([site.url("/a"), site.url("/busy"), *site.urls(later_pages)])
    assert crawl.reasons == ["HttpError"]
    assert lasted(crawl) < 30


def test_a_site_that_takes_40_seconds_for_each_answer_is_crawled(either_sim):
    either_sim.latency = 40
    assert len(either_sim.crawl(either_sim.site(RULES).urls(3)).pages) == 3


def test_a_silent_site_keeps_a_crawl_open_for_three_fetches(either_sim):
    site = either_sim.site(Answer(after=9999))
    crawl = either_sim.crawl(site.urls(3))
    assert (len(site.fetches), crawl.reasons) == (3, ["unreachable"] * 3)
    assert lasted(crawl) < 150


def test_a_test_of_refusals_that_raises_is_logged_once(sim):
    crawl = sim.crawl(sim.site(RULES).urls(5), ROBOTS_PLUS_IS_REFUSAL=lambda response: 1 / 0)
    assert len(crawl.pages) == 5
    (logged,) = [one for one in sim.records if one.exc_info]
    sim.records.remove(logged)
    assert "ROBOTS_PLUS_IS_REFUSAL" in logged.getMessage()


def test_a_page_that_is_broken_for_good_is_cached_as_in_stock(sim):
    site = sim.site(RULES, {"/page5": FORBIDDEN, "/page7": DOWN})
    cache = {"HTTPCACHE_ENABLED": True, "HTTPCACHE_DIR": str(sim.folder)}
    sim.crawl(site.urls(20), **cache, **IN_ORDER)
    seen = len(site.visits)
    assert sim.crawl(site.urls(20), **cache).reasons == ["HttpError"] * 2
    assert len(site.visits) == seen


class Again:
    def __init__(self, crawler):
        self.crawler = crawler

    @classmethod
    def from_crawler(cls, crawler):
        return cls(crawler)

    def process_response(self, request, response):
        is_failure = response.status == 429
        return (is_failure and get_retry_request(request, spider=self.crawler.spider)) or response


class RetryStatistics:
    def process_response(self, request, response):
        return response


@pytest.mark.parametrize(("middleware", "is_resent"), [(Again, True), (RetryStatistics, False)])
def test_a_retry_middleware_is_known_by_what_it_does(sim, middleware, is_resent):
    site = sim.site(RULES, {"*": TokenBucket(1, 2), "/odd": Answer(status=521)})
    own = {"scrapy.downloadermiddlewares.retry.RetryMiddleware": None, middleware: 550}
    crawl = sim.crawl([*site.urls(30), site.url("/odd")], DOWNLOADER_MIDDLEWARES=own)
    assert (len(crawl.pages) == 30) is is_resent
    assert (site.paths.count("/odd") > 1) is is_resent


@pytest.mark.parametrize("other", [DOWN, pause(5)])
def test_a_lasting_429_beside_a_broken_page_ends_the_crawl(either_sim, other):
    site = either_sim.site(RULES, {"/bad0": Answer(status=429), "/bad1": other})
    crawl = either_sim.start(site.urls(5) + site.urls(2, "/bad"), ROBOTS_PLUS_MAX_PAUSE=300)
    assert len(crawl.finish(500).errors) == 2
    assert len(site.visits) < 60


def test_a_held_403_does_not_keep_the_crawl_open(either_sim):
    site = either_sim.site(RULES, {"*": STATIC, "/bad0": pause(5), "/bad1": FORBIDDEN})
    assert lasted(either_sim.crawl(site.urls(5) + site.urls(2, "/bad"))) < 300


def test_the_403s_of_posts_fail_as_in_stock(either_sim):
    site = either_sim.site(RULES, {f"/page{n}": FORBIDDEN for n in range(50, 100)})
    crawl = either_sim.crawl([{"url": url, "method": "POST"} for url in site.urls(100)])
    assert crawl.reasons == ["HttpError"] * 50
    assert lasted(crawl) < 30


def test_pauses_between_errors_do_not_start_the_wait_anew(either_sim):
    site = either_sim.site(RULES, {"*": [pause(5), DOWN] * 500, "/": STATIC})
    assert len(either_sim.start([site.url(), *site.urls(3)]).finish(1000).errors) == 3


def test_a_ban_that_lifts_only_after_a_silence_loses_no_page(either_sim):
    def answer(arrival):
        gaps = site.gaps[29:]
        is_banned = len(site.visits) > 30 and max(gaps, default=0) < 13
        return FORBIDDEN if is_banned else page()

    site = either_sim.site(lambda one: RULES if answer(one) is not FORBIDDEN else FORBIDDEN)
    site.answers["*"] = answer
    assert len(either_sim.crawl(site.urls(80)).pages) == 80
