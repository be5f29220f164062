"""What a request may say of itself in Scrapy works as in stock, and bends no rule."""

import base64
from ast import literal_eval

import pytest
from scrapy.http import JsonResponse

from ..crawls.common import since_2_20
from ..lab import Answer, page, redirect
from ..lab.answers import RULES, TRAINING, paced, pause
from ..lab.simulation import Handler
from .common import lasted

SPELLINGS = pytest.mark.parametrize("spelt", [str.lower, str.upper, str.title])
LOGIN = "Basic " + base64.b64encode(b"user:p@ss").decode()


@SPELLINGS
def test_the_user_agent_counts_however_its_header_is_spelt(either_sim, spelt):
    store = either_sim.site("User-agent: Named\nDisallow: /private\n")
    site = either_sim.site(redirect(store.url("/robots.txt")))
    headers = {spelt("user-agent"): "Named"}
    either_sim.crawl([{"url": site.url(path), "headers": headers} for path in ("/private", "/a")])
    assert site.paths == ["/a"]
    assert store.fetches[0].headers["user-agent"] == "Named"


@SPELLINGS
def test_so_does_a_pages_opt_out(sim, spelt):
    site = sim.site(RULES, {"/page1": Answer(headers={spelt("x-robots-tag"): "noai"})})
    crawl = sim.crawl(site.urls(2), spider={"yields_urls": True}, **TRAINING)
    assert crawl.items == [{"url": site.url("/page0")}]


@since_2_20
@pytest.mark.parametrize(
    ("robots", "settings"), [(paced(1), {}), (RULES, {"DOWNLOAD_DELAY": 0.5})], ids=["site", "user"]
)
def test_a_request_with_a_delay_holds_up_no_other(either_sim, robots, settings):
    site, began_at = either_sim.site(robots), either_sim.now
    late = {"url": site.url("/late"), "meta": {"delay": 20}, "priority": 1}
    either_sim.crawl([late, *site.urls(5)], CONCURRENT_REQUESTS_PER_DOMAIN=1, **settings)
    assert site.paths[-1] == "/late"
    assert site.visits[-2].at < began_at + 8
    assert site.visits[-1].at - began_at == pytest.approx(20, abs=0.1)
    assert min(site.gaps) >= (0.25 if settings else 1)


@since_2_20
def test_a_stop_keeps_a_request_that_waits_out_its_delay(either_sim):
    site, job = either_sim.site(RULES), {"JOBDIR": str(either_sim.folder / "job")}
    began_at = either_sim.now
    crawl = either_sim.start([{"url": site.url(), "meta": {"delay": 600}}], **job)
    either_sim.run(5)
    assert lasted(crawl.interrupt()) < 6
    either_sim.crawl(**job)
    assert site.visits[0].at - began_at == pytest.approx(600, abs=0.1)


@since_2_20
def test_a_redirect_waits_for_the_slot_of_its_own_site(sim):
    other = sim.site(RULES)
    moved = sim.site(RULES, {"/moved": redirect(other.url("/here"))})
    requests = [{"url": moved.url("/moved"), "priority": 1}, *moved.urls(2)]
    sim.crawl(requests, DOWNLOAD_SLOTS={moved.host: {"delay": 20}})
    assert other.visits[0].at < moved.visits[0].at + 1


@since_2_20
def test_a_login_does_not_follow_a_redirect_to_another_sites_robots_txt(either_sim):
    other = either_sim.site(RULES)
    site = either_sim.site(RULES, {"*": redirect(other.url())})
    either_sim.crawl([{"url": site.url(), "meta": {"http_user": "user", "http_pass": "p@ss"}}])
    assert [one.headers.get("authorization") for one in site.log] == [LOGIN] * 2
    assert [one.headers.get("authorization") for one in other.log] == [None] * 2


@since_2_20
def test_a_login_in_the_url_opens_robots_txt_too(either_sim):
    site = either_sim.site(
        lambda arrival: RULES if arrival.headers.get("authorization") == LOGIN else Answer("", 401)
    )
    urls = [site.url(path).replace("//", "//user:p%40ss@") for path in ("/private", "/a")]
    either_sim.crawl(urls)
    assert site.paths == ["/a"]


class Labelling(Handler):
    async def download_request(self, request):
        response = await super().download_request(request)
        is_json = request.url.endswith("/robots.txt")
        return response.replace(cls=JsonResponse) if is_json else response


@since_2_20
def test_a_robots_txt_that_is_labelled_as_json_is_read_all_the_same(sim):
    site, handlers = sim.site(RULES), {"http": Labelling}
    urls = [site.url("/private"), site.url("/a")]
    sim.crawl(urls, JSONVALIDATION_ENABLED=True, DOWNLOAD_HANDLERS=handlers)
    assert site.paths == ["/a"]


class Validating:
    def process_response(self, request, response):
        if not request.url.endswith("/robots.txt"):
            literal_eval(response.text)
        return response


@since_2_20
def test_an_error_in_process_response_reaches_the_very_next_middleware(either_sim):
    site = either_sim.site(RULES, {"*": [page("{"), page("{}")]})
    crawl = either_sim.crawl(
        site.urls(1),
        DOWNLOADER_MIDDLEWARES={Validating: 551},
        DOWNLOADER_MIDDLEWARE_RESPONSE_EXCEPTIONS=True,
        RETRY_EXCEPTIONS=[SyntaxError],
    )
    assert crawl.pages == site.urls(1)


def test_a_stop_is_prompt_while_the_http_cache_has_one_request_wait_for_another(either_sim):
    site, cache = either_sim.site(paced(100)), str(either_sim.folder / "cache")
    same = [{"url": site.url("/same"), "dont_filter": True}] * 3
    crawl = either_sim.start([site.url(), *same], HTTPCACHE_ENABLED=True, HTTPCACHE_DIR=cache)
    either_sim.run(5)
    stopped_at = either_sim.now
    assert crawl.interrupt().closed_at < stopped_at + 1


def test_requests_that_wait_in_the_http_cache_hold_up_no_other_site(either_sim):
    paused = either_sim.site(RULES, {"*": pause(50)})
    other, cache = either_sim.site(RULES, {"*": Answer(after=0.1)}), str(either_sim.folder)
    same = [{"url": paused.url(), "dont_filter": True}] * 40
    either_sim.start(same + other.urls(200), HTTPCACHE_ENABLED=True, HTTPCACHE_DIR=cache)
    either_sim.run(5)
    assert len(other.paths) == 200


@pytest.mark.parametrize(
    "settings",
    [
        {"USER_AGENT": b"Mine/1"},
        {"USER_AGENT": ["Mine/1", "Mine/2"]},
        {"ROBOTSTXT_USER_AGENT": b"Mine"},
        {"USER_AGENT": "Mine/1", "HTTPERROR_ALLOWED_CODES": "*"},
    ],
)
def test_odd_settings_that_stock_scrapy_takes(sim, settings):
    site, trail = sim.site("User-agent: mine\nDisallow: /no"), str(sim.folder / "trail.jsonl")
    crawl = sim.crawl([site.url(), site.url("/no")], ROBOTS_PLUS_REPORT=trail, **settings)
    assert (site.paths, crawl.reasons) == (["/"], ["disallowed"])
