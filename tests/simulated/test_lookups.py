"""When robots.txt is asked for again."""

import gc
from itertools import pairwise

import pytest

from scrapy_robots_plus import RobotsTxt
from scrapy_robots_plus.core import memory

from ..lab import RESET, Answer, links, page, redirect
from ..lab.answers import RESERVED, RULES, TDMREP, TRAINING, paced, pause
from ..lab.limiters import TokenBucket
from .common import add_to, busy


def intervals(site):
    return [round(later.at - earlier.at) for earlier, later in pairwise(site.fetches)]


def test_failures_are_retried_and_then_denied(either_sim):
    sites = [either_sim.site(answer) for answer in (Answer(status=429), Answer(status=500), RESET)]
    crawl = either_sim.crawl([*(site.url() for site in sites), "http://nowhere.invalid/"])
    assert crawl.reasons == ["unreachable"] * 4
    assert [site.paths for site in sites] == [[]] * 3
    assert [intervals(site)[:2] for site in sites] == [pytest.approx([1, 4], abs=1)] * 3
    waited = [site.log[-1].at - site.log[0].at for site in sites]
    assert waited == pytest.approx([120, 20, 20], abs=1)
    messages = {failure.request.url: str(failure.value) for failure in crawl.errors}
    assert messages["http://nowhere.invalid/"].endswith("after 2 attempts")
    assert messages[sites[1].url()].endswith(
        f"HTTP 500, after {len(sites[1].log)} attempts. To go on without it, give the site "
        'if_unreachable = "allow" in ROBOTS_PLUS_SITES'
    )
    assert crawl.stats["robots_plus/sites/unreachable"] == 4


@pytest.mark.parametrize(("max_age", "lifetime"), [(None, 900), (0, 300), (400, 400), (10**9, 900)])
@pytest.mark.usefixtures("few_looks_at_the_store")
def test_expiry(either_sim, max_age, lifetime):
    site = either_sim.site(Answer(paced(10), headers={"Cache-Control": f"max-age={max_age}"}))
    either_sim.crawl(site.urls(100), ROBOTS_PLUS_CACHE_TTL=900)
    assert lifetime <= intervals(site)[0] <= lifetime + 10


def test_an_old_file_stands_in_for_a_minute_even_across_eviction(either_sim):
    site, other = either_sim.site([paced(1), RESET]), either_sim.site(paced(1))
    urls = [url for pair in zip(site.urls(150), other.urls(150), strict=True) for url in pair]
    either_sim.crawl(urls, ROBOTS_PLUS_CACHE_TTL=10, ROBOTS_PLUS_CACHE_SIZE=1)
    assert len(site.paths) == 150
    assert [interval // 10 for interval in intervals(site)] == [1, 6, 6]


def test_only_a_changed_file_is_parsed_again(sim, parsed):
    # The comment tells these from files that another test's crawl may still hold parsed.
    first, second = (f"{paced(delay)}# parsed once" for delay in (10, 11))
    site = sim.site([first, first, second])
    sim.crawl(site.urls(5), ROBOTS_PLUS_CACHE_TTL=5)
    assert len(site.fetches) == 6
    assert parsed == [first.encode(), second.encode()]


def test_rules_that_expire_at_once_hold_no_request_for_ever(either_sim):
    site = either_sim.site(RULES)
    crawl = either_sim.crawl(site.urls(3), ROBOTS_PLUS_CACHE_TTL=0.1, DOWNLOAD_DELAY=2)
    assert len(crawl.pages) == 3


def test_a_turn_is_held_past_its_lease(sim):
    site = sim.site(paced(1), {"/slow": Answer(after=100)})
    store = f"sqlite:///{sim.folder}/db"
    sim.start([site.url("/slow")], ROBOTS_PLUS_STORE=store)
    sim.run(1)
    sim.crawl(site.urls(1), ROBOTS_PLUS_STORE=store)
    assert 101 <= site.gaps[0] < 103


@pytest.fixture
def parsed(monkeypatch):
    parsed = []
    monkeypatch.setattr(RobotsTxt, "parse", lambda *a, **_: parsed.append(a[0]) or RobotsTxt(a[0]))
    return parsed


def test_sites_with_the_same_file_share_one_parsed_copy(sim, parsed):
    sim.crawl([sim.site(f"{RULES}# shared").url() for _ in range(50)])
    assert len(parsed) == 1


def test_files_that_do_not_all_fit_are_not_all_parsed_again(sim, parsed, monkeypatch):
    monkeypatch.setattr(memory, "MAX_CACHED_BYTES", 20 * 1000)
    sites = [sim.site(f"{paced(10)}# {number}".ljust(1000)) for number in range(26)]
    assert len(sim.crawl([url for site in sites for url in site.urls(10)]).pages) == 260
    assert len(parsed) < 100


def test_files_that_are_read_again_displace_those_of_finished_sites(sim, parsed):
    lasting = [sim.site(f"{paced(10)}# lasting {number}") for number in range(5)]
    brief = [sim.site(f"{RULES}# brief {number}") for number in range(20)]
    crawl = sim.start(
        [url for site in lasting for url in site.urls(100)], ROBOTS_PLUS_CACHE_SIZE=10
    )
    sim.run(1)
    add_to(crawl, [site.url() for site in brief])
    assert len(crawl.finish().pages) == 520
    assert len(parsed) < 100


def test_the_size_of_the_cache_bounds_the_files_of_sites_that_are_queued(sim):
    def count_files():
        gc.collect()
        return sum(type(one) is RobotsTxt for one in gc.get_objects())

    before, sites = (
        count_files(),
        [sim.site(f"{paced(60)}# queued {number}") for number in range(60)],
    )
    sim.start([url for site in sites for url in site.urls(2)], ROBOTS_PLUS_CACHE_SIZE=10)
    sim.run(30)
    assert count_files() - before < 20


def most_open(fetches):
    return max(sum(b.at <= a.at < b.answered_at for b in fetches) for a in fetches)


def test_one_server_is_not_flooded_and_holds_up_no_other(sim):
    blogs, other = [sim.site(Answer(RULES, after=2)) for _ in range(400)], sim.site(RULES)
    sim.addresses = {blog.host: "10.0.0.1" for blog in blogs}
    assert len(sim.crawl([site.url() for site in (*blogs, other)]).pages) == 401
    assert most_open([blog.fetches[0] for blog in blogs]) == 16
    assert other.visits[0].at < blogs[0].log[0].at + 8


def test_tdmrep_files_count_against_their_server_too(sim):
    blogs = [sim.site(RULES, {"/.well-known/tdmrep.json": Answer(after=2)}) for _ in range(100)]
    sim.addresses = {blog.host: "10.0.0.1" for blog in blogs}
    sim.crawl([blog.url() for blog in blogs], ROBOTS_PLUS_PURPOSES="ai-train")
    assert most_open([blog.visits[0] for blog in blogs]) == 16


def test_retries_take_half_of_a_server_at_most(sim):
    blogs = [sim.site(Answer(status=500, after=2)) for _ in range(40)]
    sim.addresses = {blog.host: "10.0.0.1" for blog in blogs}
    sim.crawl([blog.url() for blog in blogs])
    assert (
        most_open([fetch for blog in blogs for fetch in blog.fetches[1:] if fetch.answered_at]) == 8
    )


def test_fewer_than_256_fetches_are_open(sim):
    sites = [sim.site(Answer(RULES, after=9)) for _ in range(600)]
    sim.crawl([site.url() for site in sites])
    assert 200 < most_open([site.fetches[0] for site in sites]) < 256


def test_an_old_file_gives_way_to_the_new_one_that_another_worker_got(either_sim):
    site = either_sim.site([paced(1), RESET, "User-agent: *\nDisallow: /"])
    settings = {
        "ROBOTS_PLUS_STORE": f"sqlite:///{either_sim.folder}/db",
        "ROBOTS_PLUS_CACHE_TTL": 10,
    }
    first = either_sim.start(site.urls(50), **settings)
    either_sim.run(15)
    assert either_sim.crawl([site.url()], **settings).reasons == ["disallowed"]
    first.finish()
    assert site.visits[-1].at < site.fetches[2].at + 2.1


@pytest.mark.parametrize(
    "refusal", [Answer(status=401), Answer(status=400), page(), redirect("/login?next=/robots.txt")]
)
def test_an_expired_login_does_not_hide_a_public_file(either_sim, refusal):
    site = either_sim.site(lambda one: refusal if "authorization" in one.headers else RULES)
    api = {"url": site.url("/api"), "headers": {"Authorization": "Bearer expired"}}
    assert either_sim.crawl([api, site.url("/private")]).reasons == ["disallowed"]
    assert "everything is allowed" not in either_sim.log


@pytest.mark.parametrize("without_login", [Answer(status=401), Answer(status=503), RESET])
def test_a_refusal_stands_if_no_file_is_served_without_the_login(sim, without_login):
    site = sim.site([Answer(status=403), without_login])
    assert sim.crawl([{"url": site.url(), "headers": {"X-Key": "k"}}]).pages == [site.url()]
    assert ["x-key" in one.headers for one in site.fetches] == [True, False]


@pytest.mark.parametrize("is_job", [False, True])
@pytest.mark.parametrize("has_own_proxies", [False, True])
def test_dead_proxies_of_the_first_requests_drop_no_others(sim, has_own_proxies, is_job):
    def unless_dead(answer):
        return lambda one: RESET if "dead" in (one.headers["via"] or "") else answer

    def via(name, urls):
        proxies = (f"http://{name}{number}.test:1" for number in range(len(urls)))
        return [{"url": url, "meta": {"proxy": next(proxies)}} for url in urls]

    site = sim.site(unless_dead(RULES), {"*": unless_dead(page())})
    sound = via("sound", site.urls(10)) if has_own_proxies else site.urls(10)
    job = {"JOBDIR": str(sim.folder / "job")} if is_job else {}
    crawl = sim.crawl([*via("dead", site.urls(5, "/abroad")), *sound], **job)
    assert sorted(crawl.pages) == sorted(site.urls(10))


def test_a_site_that_has_redirected_is_waited_for_longer_than_a_dead_link(sim):
    back_at = sim.now + 12
    target = sim.site(lambda _: RESET if sim.now < back_at else RULES)
    alias = sim.site(redirect(target.url("/robots.txt")))
    assert alias.url() in sim.crawl([sim.site(RULES).url(), alias.url()]).pages


@pytest.mark.parametrize("rate", [10, 1, 0.4, 1 / 6])
@pytest.mark.parametrize("hops", [1, 2])
@pytest.mark.parametrize(
    "refusal", [{"status": 503}, {"status": 429}, {"status": 429, "headers": {"Retry-After": 1}}]
)
def test_a_redirect_that_uses_up_a_limit_does_not_close_the_site(either_sim, refusal, hops, rate):
    limiter = TokenBucket(rate, 1, **refusal)
    site = either_sim.site(limiter.before(RULES))
    for _ in range(hops):
        site = either_sim.site(limiter.before(redirect(site.url("/robots.txt"))))
    crawl = either_sim.crawl([site.url(), site.url("/private")])
    assert (crawl.pages, crawl.reasons) == ([site.url()], ["disallowed"])


def test_nor_does_one_of_tdmrep_json(sim):
    limiter = TokenBucket(2, 1, status=503)
    answers = {TDMREP: limiter.before(redirect("/tdm")), "/tdm": limiter.before(RESERVED)}
    site = sim.site(RULES, answers)
    crawl = sim.crawl([site.url(), site.url("/papers/1")], **TRAINING)
    assert (crawl.pages, crawl.reasons) == ([site.url()], ["purpose"])


@pytest.mark.parametrize("settings", [{}, TRAINING], ids=["alone", "beside-tdmrep"])
def test_nor_does_it_hide_new_rules(sim, settings):
    limiter = TokenBucket(2, 1, status=503)
    moved = limiter.before(redirect("/rules"))
    site = sim.site(["", moved], {"/rules": limiter.before(RULES)})
    crawl = sim.start([site.url(), *busy(sim, 300)], ROBOTS_PLUS_CACHE_TTL=30, **settings)
    for path in "/a", "/private":
        sim.run(100)
        add_to(crawl, [site.url(path)])
    assert crawl.finish().reasons == ["disallowed"]


@pytest.mark.parametrize("failure", [Answer(status=503), RESET])
def test_a_failure_after_a_redirect_names_the_url_that_failed(sim, failure):
    target = sim.site(failure)
    site = sim.site(redirect(target.url("/robots.txt?token=secret")))
    (error,) = sim.crawl([site.url()]).errors
    assert f" at {target.url('/robots.txt')}, after " in str(error.value)


def test_a_fetch_in_its_slot_waits_for_a_pause_that_began_meanwhile(sim):
    plain = sim.site([pause(50), RULES], host="shop.test")
    secure = sim.site(RULES, host="shop.test")
    settings = {"DOWNLOAD_DELAY": 1, "CONCURRENT_REQUESTS_PER_DOMAIN": 1}
    assert len(sim.crawl([plain.url(), secure.url()], **settings).pages) == 2
    assert secure.log[0].at >= plain.log[0].at + 50


def test_a_failing_file_is_not_tried_again_during_its_hosts_pause(sim):
    failing = sim.site([Answer(status=500), RULES], host="shop.test")
    paused = sim.site(RULES, {"*": [pause(50), page()]}, host="shop.test")
    assert len(sim.crawl([failing.url(), paused.url()]).pages) == 2
    assert failing.fetches[1].at >= paused.visits[0].at + 50


@pytest.mark.parametrize("is_known", [False, True])
def test_a_pause_binds_the_target_of_a_redirect_that_named_it(sim, is_known):
    target = sim.site([RULES] * is_known + [pause(50), RULES])
    moved = sim.site(redirect(target.url("/robots.txt")))
    crawl = sim.start([*busy(sim, 10), *target.urls(is_known)])
    for url in moved.url(), target.url("/late"):
        sim.run(2)
        add_to(crawl, [url])
    crawl.finish()
    assert (
        target.log[target.log.index(refused := target.fetches[is_known]) + 1].at >= refused.at + 50
    )
    assert "/late" in target.paths


def through(api, seen):
    """Settings for a middleware that sends requests to an API. It stops after 50, to end a loop."""

    class ThroughApi:
        def process_request(self, request):
            seen.append(request.url)
            if len(seen) < 50 and not request.url.startswith(api.origin):
                return request.replace(url=api.url(f"/v1?url={request.url}"))
            return None

    return {"DOWNLOADER_MIDDLEWARES": {ThroughApi: 350}}


def test_a_fetch_that_a_middleware_sends_to_a_paused_api_does_not_spin(sim):
    api, site, seen = sim.site([pause(50), RULES]), sim.site(), []
    crawl = sim.start([api.url("/v1")], **through(api, seen))
    sim.run(2)
    add_to(crawl, [site.url()])
    assert len(crawl.finish().pages) == 2
    assert len(seen) < 50


def test_nor_one_that_it_sends_to_an_api_outside_its_hours(sim):
    api, site, seen = sim.site(), sim.site(), []
    sim.epoch = 1_800_000_000 - sim.now  # That is 08:00 UTC.
    terms = {api.host: {"hours": "20:00-21:00 UTC"}}
    crawl = sim.crawl([site.url()], ROBOTS_PLUS_SITES=terms, **through(api, seen))
    assert (crawl.reasons, api.log) == (["unreachable"], [])
    assert len(seen) < 50


def test_after_one_pause_a_refresh_goes_ahead_of_the_pages(sim):
    closed = "User-agent: *\nDisallow: /"
    site = sim.site([page(paced(10), Cache_Control="no-cache"), pause(300), closed])
    sim.crawl(site.urls(100))
    assert site.visits[-1].at < site.fetches[1].at < site.fetches[2].at


@pytest.mark.parametrize("blip", [page("<html>Back soon"), Answer(status=406)], ids=["page", "406"])
def test_one_answer_without_rules_does_not_remove_them(sim, blip):
    site = sim.site([page(paced(100), Cache_Control="no-cache"), blip, paced(100)])
    urls = [url for two in zip(site.urls(9), site.urls(9, "/private"), strict=True) for url in two]
    assert sim.crawl(urls).reasons == ["disallowed"] * 9
    assert (len(site.fetches), min(site.gaps) >= 100) == (3, True)


@pytest.mark.usefixtures("few_looks_at_the_store")
def test_a_refresh_that_keeps_asking_for_long_pauses_loses_no_page(sim):
    site = sim.site([page(paced(10), Cache_Control="no-cache"), pause(3000)])
    assert len(sim.crawl(site.urls(60)).pages) == 60


def test_a_page_that_stands_in_for_robots_txt_is_asked_for_ever_more_seldom(sim):
    first = page(paced(30), Cache_Control="no-cache")
    site = sim.site([first, redirect("/home")], {"/home": page("<html>Welcome")})
    assert len(sim.crawl(site.urls(100)).pages) == 100
    assert 1 < site.paths.count("/home") < 10


def test_a_redirect_to_a_paced_sites_file_waits_for_no_turn_if_that_is_known(sim):
    www = sim.site(paced(600))
    others = [sim.site(redirect(www.url("/robots.txt"))) for _ in range(5)]
    www.answers["/"] = page(links(*(one.url(path) for one in others for path in ("/", "/private"))))
    crawl = sim.crawl([www.url()], spider={"follow": True})
    assert (len(crawl.pages), crawl.reasons) == (6, ["disallowed"] * 5)
    assert len(www.fetches) == 1


def test_dead_links_take_no_turns_of_a_paced_site(sim):
    def with_dead_links(arrival):
        return page(links(*(sim.site(RESET).url() for _ in range(2))))

    site = sim.site(paced(10), {"*": with_dead_links})
    sim.crawl(site.urls(20), spider={"follow": True})
    assert max(site.gaps) < 11
