"""A control tells a broken URL from a host that refuses."""

import gzip
from collections import Counter
from itertools import pairwise

import pytest
from scrapy.downloadermiddlewares.retry import get_retry_request
from scrapy.exceptions import IgnoreRequest

from scrapy_robots_plus.cli import main

from ..crawls.common import with_files
from ..lab import RESET, Answer, links, page, redirect
from ..lab.answers import DOWN, RULES, down_until, paced, pause
from ..lab.limiters import TokenBucket
from ..lab.site_kinds import LONG_AGO, Made, behind_a_cache
from .common import lasted

FORBIDDEN = Answer(status=403)
STATIC = page(Last_Modified=LONG_AGO)
IN_ORDER = {"CONCURRENT_REQUESTS": 1}


def down_after(sim, pages, seconds, failure, answer=None):
    """A site that serves that many requests, and then fails each for a while."""

    def answer_of(arrival):
        visits = site.visits
        is_down = len(visits) > pages and arrival.at < visits[pages].at + seconds
        return failure if is_down else answer or page()

    site = sim.site(RULES, {"*": answer_of})
    return site


def then_broken(sim, first=None, broken=DOWN):
    """A site whose first page leads to a broken one."""
    first = first or page()
    first.body = links("/next")
    return sim.site(RULES, {"/": first, "/next": broken})


def follow(sim, site, request=None, **settings):
    return sim.crawl([{"url": site.url(), **(request or {})}], spider={"follow": True}, **settings)


def test_a_healthy_site_gets_no_control(either_sim):
    site = either_sim.site(RULES, {"/page3": Answer(status=404), "/page5": [DOWN, page()]})
    either_sim.crawl(site.urls(100))
    assert site.controls == []


@pytest.mark.parametrize("failure", [DOWN, RESET, Answer(status=500), pause(5)])
def test_a_broken_last_page_costs_no_wait(either_sim, failure):
    site = then_broken(either_sim, broken=failure)
    crawl = follow(either_sim, site)
    assert crawl.pages == [site.url()]
    assert crawl.reasons == ["ConnectionLost" if failure is RESET else "HttpError"]
    assert site.paths.count("/next") <= 4
    assert crawl.stats["retry/max_reached"] == 1
    assert crawl.stats["robots_plus/controls"] == len(site.controls) <= 5
    assert lasted(crawl) < (25 if failure == pause(5) else 2)


def test_a_control_goes_as_its_page_did_and_is_in_the_trail(either_sim):
    site = then_broken(either_sim, page(Set_Cookie="visit=1"))
    site.answers["/"] = [site.answers["/"], page(Set_Cookie="visit=2"), redirect("/elsewhere")]
    headers = {"Accept": "application/json", "X-Key": "k", "If-None-Match": '"1"'}
    request = {"headers": headers, "meta": {"proxy": "http://p.test", "item": object()}}
    trail = str(either_sim.folder / "trail.jsonl")
    cache = {"HTTPCACHE_ENABLED": True, "HTTPCACHE_DIR": str(either_sim.folder)}
    follow(either_sim, site, request, ROBOTS_PLUS_REPORT=trail, **cache)
    first, second, *_ = (one.headers for one in site.controls)
    assert (first["accept"], first["x-key"], first["via"]) == (
        "application/json",
        "k",
        "http://p.test",
    )
    assert "if-none-match" not in first
    assert (first["cookie"], second["cookie"]) == ("visit=1", "visit=2")
    assert "/elsewhere" not in [one.path for one in site.log]
    assert main(["verify", trail]) == 0
    assert '"control": true' in (either_sim.folder / "trail.jsonl").read_text()


@pytest.mark.parametrize(
    "request_",
    [
        {"method": "POST"},
        {"body": "a"},
        {"meta": {"dont_retry": True}},
        {"meta": {"playwright": 1}},
    ],
)
def test_a_request_that_may_have_an_effect_is_never_repeated(sim, request_):
    site = then_broken(sim)
    follow(sim, site, request_)
    assert [one.path for one in site.visits].count("/") == 1


class NoControls:
    def process_request(self, request):
        if request.headers.get("Cache-Control"):
            raise IgnoreRequest


def test_a_control_that_cannot_be_sent_is_none(either_sim):
    site = then_broken(either_sim)
    crawl = follow(either_sim, site, DOWNLOADER_MIDDLEWARES={NoControls: 500})
    assert crawl.reasons == ["HttpError"]
    assert site.controls == []


def test_a_control_that_new_rules_forbid_is_not_sent(either_sim):
    site = then_broken(either_sim, broken=Answer(status=503, after=2))
    site.answers["/robots.txt"] = [RULES, "User-agent: *\nDisallow: /$"]
    crawl = follow(either_sim, site, ROBOTS_PLUS_CACHE_TTL=1)
    assert site.controls == []
    assert crawl.reasons == ["HttpError"]
    assert "robots_plus/denied/disallowed" not in crawl.stats


def test_controls_are_paced_and_few(either_sim):
    site = either_sim.site(paced(2), {f"/page{number}": DOWN for number in range(10, 60)})
    assert len(either_sim.crawl(site.urls(60)).pages) == 10
    assert min(site.gaps) >= 2
    assert 0 < len(site.controls) <= len(site.paths) / 10 + 5


@pytest.mark.parametrize("has_job", [False, True])
def test_the_far_end_stands_in_for_a_control(either_sim, has_job):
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


def test_a_ban_loses_no_media(either_sim):
    site = down_after(either_sim, 10, 10, FORBIDDEN)
    request = {"url": either_sim.site(RULES).url(), "meta": {"file_urls": site.urls(60)}}
    assert len(either_sim.crawl([request], **with_files(either_sim)).items[0]["files"]) == 60


def test_a_cached_control_does_not_end_a_chain(either_sim):
    site = then_broken(either_sim, broken=down_until(either_sim, 60, DOWN, page()))
    site.answers["/"] = [site.answers["/"], page(X_Cache="HIT")]
    assert len(follow(either_sim, site).pages) == 2


@pytest.mark.parametrize("first", [STATIC, redirect("/next")], ids=["static", "never served"])
def test_without_a_live_control_a_403_still_fails_at_once(either_sim, first):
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


def test_a_middleware_sees_a_403_before_it_is_held(either_sim):
    site = then_broken(
        either_sim, broken=lambda one: page() if "token" in one.headers else FORBIDDEN
    )
    assert len(follow(either_sim, site, DOWNLOADER_MIDDLEWARES={LogsIn: 50}).pages) == 2
    assert site.controls == []


def test_a_403_that_lasts_reaches_the_spider_and_its_login_goes_next(either_sim):
    site = down_after(either_sim, 20, 9999, FORBIDDEN)

    def log_in(arrival):
        site.answers["*"] = page()
        return page()

    site.answers["/login"] = log_in
    crawl = either_sim.start(site.urls(100))
    either_sim.run(100, until=lambda: crawl.errors)
    assert 30 <= either_sim.now - site.visits[20].at < 31
    crawl.crawler.engine.crawl(crawl.request(site.url("/login")))
    assert len(crawl.finish().pages) == 100
    assert crawl.reasons == ["HttpError"]


def test_a_4xx_earns_a_longer_silence_than_a_5xx(sim):
    def longest_gap(status):
        site = down_after(sim, 5, 9999, Answer(status=status))
        sim.crawl(site.urls(3000), ROBOTS_PLUS_MAX_PAUSE=3000, CLOSESPIDER_TIMEOUT=2900)
        return round(max(site.gaps))

    assert (longest_gap(429), longest_gap(503)) == (900, 60)


def test_a_stop_keeps_held_pages_in_the_job(either_sim):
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
    assert "No site is paused, slowed or failing" in capsys.readouterr().out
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
    def process_response(self, request, response, spider):
        is_failure = response.status == 429
        return (is_failure and get_retry_request(request, spider=spider)) or response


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


def test_a_learned_delay_that_cures_nothing_goes(sim):
    site = sim.site(RULES, {"*": TokenBucket(0.5, 1)} | {f"/old{n}": DOWN for n in range(100)})
    crawl = sim.start(site.urls(60) + site.urls(100, "/old"))
    sim.run(999, until=lambda: "/old0" in site.paths)
    site.answers["*"] = page()
    crawl.finish()
    tries = [one.at for one in site.visits if one.path.startswith("/old")]
    assert sum(later - earlier > 1 for earlier, later in pairwise(tries)) < 20


@pytest.mark.parametrize("other", [DOWN, pause(5)])
def test_a_lasting_429_beside_a_broken_page_ends_the_crawl(either_sim, other):
    site = either_sim.site(RULES, {"/bad0": Answer(status=429), "/bad1": other})
    crawl = either_sim.start(site.urls(5) + site.urls(2, "/bad"), ROBOTS_PLUS_MAX_PAUSE=300)
    assert len(crawl.finish(500).errors) == 2
    assert len(site.visits) < 60


def test_a_held_403_does_not_keep_the_crawl_open(either_sim):
    site = either_sim.site(RULES, {"*": STATIC, "/bad0": pause(5), "/bad1": FORBIDDEN})
    assert lasted(either_sim.crawl(site.urls(5) + site.urls(2, "/bad"))) < 300


def test_without_a_control_403s_fail_as_in_stock(either_sim):
    site = either_sim.site(RULES, {f"/page{n}": FORBIDDEN for n in range(50, 100)})
    crawl = either_sim.crawl([{"url": url, "method": "POST"} for url in site.urls(100)])
    assert crawl.reasons == ["HttpError"] * 50
    assert lasted(crawl) < 30


def test_a_url_that_works_only_once_is_no_ban(either_sim):
    site = either_sim.site(RULES, {f"/page{n}": [page(), FORBIDDEN] for n in range(19)})
    site.answers["/page19"] = Answer(status=500)
    crawl = either_sim.crawl(site.urls(20))
    assert crawl.reasons == ["HttpError"]
    assert lasted(crawl) < 10


def test_pauses_between_errors_do_not_start_the_wait_anew(either_sim):
    site = either_sim.site(RULES, {"*": [pause(5), DOWN] * 500, "/": STATIC})
    assert len(either_sim.start([site.url(), *site.urls(3)]).finish(1000).errors) == 3


def test_a_ban_that_lifts_only_after_a_silence_loses_no_page(either_sim):
    def answer(arrival):
        gaps = site.gaps[29:]
        is_banned = len(site.visits) > 30 and max(gaps) < 13
        return FORBIDDEN if is_banned else page()

    site = either_sim.site(RULES, {"*": answer})
    assert len(either_sim.crawl(site.urls(80)).pages) == 80
