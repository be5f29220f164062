"""A project's own middlewares, processors and spiders work as they do in stock Scrapy."""

import copy
import gc
import gzip
import json
import logging
import pickle
from contextlib import suppress
from functools import partial
from itertools import count, pairwise

import pytest
from scrapy import Request, signals
from scrapy.core.downloader import Downloader
from scrapy.exceptions import IgnoreRequest
from scrapy.http import HtmlResponse
from scrapy.spiders import SitemapSpider
from scrapy.utils.defer import deferred_from_coro, maybe_deferred_to_future

from ..crawls.common import both_paths, since_2_20, with_files
from ..lab import RESET, STOCK, Answer, links, page, redirect
from ..lab.answers import DOWN, RULES, down_until, paced, pause
from ..lab.simulation import Awaiting, Handler, Simulated
from .common import add_to, busy, lasted

SITEMAP = '<?xml version="1.0"?><!-- made --><urlset><url><loc>{}</loc></url></urlset>'


class OnlyHtml:
    def process_response(self, request, response):
        if b"html" not in response.headers.get("Content-Type", b""):
            raise IgnoreRequest
        return response


class ReadsAHeader:
    def process_response(self, request, response):
        response.headers["Content-Type"].decode()
        return response


@pytest.mark.parametrize("middleware", [OnlyHtml, ReadsAHeader])
def test_a_robots_txt_that_a_middleware_drops_is_obeyed(either_sim, middleware):
    site = either_sim.site(RULES)
    crawl = either_sim.crawl(both_paths(site), DOWNLOADER_MIDDLEWARES={middleware: 543})
    assert (crawl.pages, crawl.reasons) == ([site.url("/a")], ["disallowed"])


class NeedsAShop:
    def process_request(self, request):
        request.headers["X-Shop"] = request.meta["shop"]


@pytest.mark.parametrize("has_job", [False, True])
def test_a_middlewares_own_error_is_shown_once_with_a_fix_that_works(either_sim, has_job):
    requests = [{"url": either_sim.site(RULES).url(), "meta": {"shop": "a"}} for _ in range(3)]
    settings = {"DOWNLOADER_MIDDLEWARES": {NeedsAShop: 543}}
    began_at, job = either_sim.now, str(either_sim.folder / "job") if has_job else None
    crawl = either_sim.crawl(requests, JOBDIR=job, **settings)
    assert crawl.reasons == ["unreachable"] * 3
    assert crawl.closed_at - began_at < 1
    (logged,) = [one for one in either_sim.records if one.exc_info]
    either_sim.records.remove(logged)
    assert logged.exc_info[0] is KeyError
    assert "ROBOTS_PLUS_COPY_META" in logged.getMessage()
    assert len(either_sim.crawl(requests, ROBOTS_PLUS_COPY_META=["shop"], **settings).pages) == 3


def test_a_middlewares_missing_file_is_no_outage(sim):
    class ReadsProxies:
        def process_request(self, request):
            (sim.folder / "proxies.txt").read_text()

    began_at = sim.now
    crawl = sim.crawl(sim.site(RULES).urls(50), DOWNLOADER_MIDDLEWARES={ReadsProxies: 543})
    (logged,) = [one for one in sim.records if one.exc_info]
    sim.records.remove(logged)
    assert logged.exc_info[0] is FileNotFoundError
    assert crawl.closed_at < began_at + 1


@pytest.mark.parametrize(("sites", "gap"), [(1, 12), (60, 5)])
def test_a_middleware_that_throttles_makes_no_site_unreachable(either_sim, sites, gap):
    class Throttle:
        free_at = 0

        async def process_request(self, request):
            self.free_at = max(self.free_at, either_sim.now) + gap
            await either_sim.sleep(self.free_at - either_sim.now)

    web = [either_sim.site(RULES) for _ in range(sites)]
    crawl = either_sim.crawl([site.url() for site in web], DOWNLOADER_MIDDLEWARES={Throttle: 543})
    assert len(crawl.pages) == sum(len(site.fetches) for site in web) == sites


@pytest.mark.parametrize("serialise", [json.dumps, pickle.dumps, copy.deepcopy])
def test_a_middleware_may_serialise_the_meta_of_each_request(sim, serialise):
    class Tracing:
        def process_request(self, request):
            serialise(request.meta)

    assert sim.crawl([sim.site(RULES).url()], DOWNLOADER_MIDDLEWARES={Tracing: 543}).pages


def test_a_middleware_may_send_a_copy_of_a_fetch_later(sim):
    site, mirror, copies = sim.site(RULES), sim.site(RULES), []

    class Mirroring:
        def process_request(self, request):
            if site.origin in request.url:
                copies.append(request.replace(url=mirror.url("/mirrored")))

    crawl = sim.start([site.url(), *busy(sim, 20)], DOWNLOADER_MIDDLEWARES={Mirroring: 543})
    sim.run(5)
    gc.collect()
    deferred_from_coro(crawl.crawler.engine.download_async(copies[0]))
    sim.run(1)
    assert mirror.paths == ["/mirrored"]


def test_a_middleware_that_renews_a_login_on_each_401_cannot_flood_robots_txt(sim):
    def behind_a_login(arrival):
        return page("<html>An app") if "authorization" in arrival.headers else Answer(status=401)

    class Renewing:
        def process_request(self, request):
            request.headers["Authorization"] = "Bearer 1"

        def process_response(self, request, response):
            return request.replace(dont_filter=True) if response.status == 401 else response

    site = sim.site(behind_a_login, {"*": behind_a_login})
    crawl = sim.start(site.urls(3), DOWNLOADER_MIDDLEWARES={Renewing: 543}).finish(20)
    assert len(crawl.pages) == 3
    assert len(site.fetches) <= 4


def test_the_cookie_that_a_middleware_sets_gets_the_rules(sim):
    class Consenting:
        def process_request(self, request):
            request.cookies = {"consent": "1"}

    site = sim.site(lambda arrival: RULES if "cookie" in arrival.headers else page("<p>Agree"))
    sim.crawl(both_paths(site), DOWNLOADER_MIDDLEWARES={Consenting: 543})
    assert site.paths == ["/a"]


@pytest.mark.parametrize("is_set_elsewhere", [False, True])
def test_pages_have_the_cookie_of_a_gate_that_robots_txt_has_passed(either_sim, is_set_elsewhere):
    def gate(answer, arrival):
        if arrival.headers.get("cookie") == "seen=1":
            return answer
        back = {"Location": site.url(arrival.path), "Set-Cookie": "seen=1; Domain=shop.test"}
        doorman.answers["/gate"] = Answer(status=302, headers=back)
        return redirect(doorman.url("/gate")) if is_set_elsewhere else doorman.answers["/gate"]

    site = either_sim.site(partial(gate, RULES), {"*": partial(gate, page())}, "shop.test")
    doorman = either_sim.site(host="door.shop.test")
    store = f"sqlite:///{either_sim.folder}/store"
    for setup in STOCK, None, None:  # The last run could take the file from the store.
        assert len(either_sim.crawl(site.urls(5), setup, ROBOTS_PLUS_STORE=store).pages) == 5
    assert len(site.visits) == 15


@pytest.mark.parametrize("suffix", ["co.uk", "github.io"])
def test_robots_txt_sets_no_cookie_for_a_public_suffix(sim, suffix):
    one = sim.site(page(RULES, Set_Cookie=f"id=1; Domain={suffix}"), host=f"one.{suffix}")
    other = sim.site(RULES, host=f"other.{suffix}")
    one.answers["/"] = page(links(other.url()))
    sim.crawl([one.url()], spider={"follow": True})
    assert ["cookie" in arrival.headers for arrival in other.log] == [False, False]


def test_a_redirect_of_another_sites_robots_txt_replaces_no_login(sim):
    pages = {"/login": page(Set_Cookie="sid=user")}
    www = sim.site([RULES, page(RULES, Set_Cookie="sid=guest")], pages, "www.shop.test")
    bare = sim.site(redirect(www.url("/robots.txt")), {"/": page(links(www.url()))}, "shop.test")
    pages["/login"].body = links(bare.url())
    sim.crawl([www.url("/login")], spider={"follow": True})
    assert (len(www.fetches), www.paths) == (2, ["/login", "/"])
    assert www.visits[-1].headers["cookie"] == "sid=user"


def test_a_first_fetch_over_http_replaces_no_secure_login(sim):
    site = sim.site([RULES, page(RULES, Set_Cookie="sid=guest; Path=/")])
    secure = site.origin.replace("http:", "https:")
    site.answers["/login"] = page(
        links(site.url("/private"), f"{secure}/slow"), Set_Cookie="sid=user; Path=/; Secure"
    )
    site.answers["/slow"] = Answer(links(f"{secure}/last"), after=1)
    handlers = {"DOWNLOAD_HANDLERS_BASE": {"http": Handler, "https": Handler}}
    sim.crawl([f"{secure}/login"], spider={"follow": True}, **handlers)
    assert (len(site.fetches), site.visits[-1].headers["cookie"]) == (2, "sid=user")


def test_a_first_fetch_adds_no_guest_cookie_to_a_pages_own_login(sim):
    guest = page(RULES, Set_Cookie="sid=guest; Domain=example.com; Path=/")
    site = sim.site(guest, host="www.example.com")
    sim.crawl([{"url": site.url(), "cookies": {"sid": "user"}, "meta": {"cookiejar": 1}}])
    assert site.visits[0].headers["cookie"] == "sid=user"


@pytest.mark.usefixtures("few_looks_at_the_store")
def test_a_refresh_takes_the_login_to_a_page_that_is_no_login_form(sim):
    site = sim.site(redirect("/home"), {"/home": page("<p>Welcome", Cache_Control="no-cache")})
    requests = [{"url": url, "headers": {"Authorization": "Bearer b"}} for url in site.urls(8)]
    sim.crawl(requests, DOWNLOAD_DELAY=100, CONCURRENT_REQUESTS_PER_DOMAIN=1)
    assert sum("authorization" in one.headers for one in site.visits if one.path == "/home") > 1


@pytest.mark.usefixtures("few_looks_at_the_store")
def test_a_refresh_takes_no_session_to_a_login_form(sim):
    form = page('<input type="password">', Set_Cookie="sid=guest", Cache_Control="no-store")
    site = sim.site(redirect("/login"), {"/login": form, "/page0": page(Set_Cookie="sid=user")})
    sim.crawl(site.urls(8), DOWNLOAD_DELAY=100, CONCURRENT_REQUESTS_PER_DOMAIN=1)
    assert site.paths.count("/login") > 1
    assert {one.headers.get("cookie") for one in site.visits if one.path == "/login"} == {None}
    assert site.visits[-1].headers["cookie"] == "sid=user"


def test_a_session_that_each_answer_renews_outlasts_a_refresh_of_the_rules(sim):
    issued = ["session=0"]

    def renewing(body, arrival):
        if arrival.headers.get("cookie") != issued[-1]:
            return Answer(status=401)
        issued.append(f"session={len(issued)}")
        return page(body, Set_Cookie=issued[-1], Cache_Control="no-cache")

    rules = [page(paced(100), Cache_Control="no-cache"), partial(renewing, paced(100))]
    site = sim.site(rules, {"*": partial(renewing, "")})
    requests = [{"url": site.url(), "cookies": {"session": "0"}}, *site.urls(7)]
    assert len(sim.crawl(requests).pages) == 8
    assert len(issued) == len(site.log) > 9  # The site took each cookie, and the refresh's too.


def test_a_single_use_header_is_left_to_its_page(sim):
    site = sim.site(RULES)
    sim.crawl([{"url": site.url(), "method": "POST", "headers": {"X-CSRF-Token": "1"}}])
    assert ["x-csrf-token" in arrival.headers for arrival in site.log] == [False, True]


@pytest.mark.parametrize(
    ("name", "value"),
    [("referer", "http://a.test/"), ("origin", "http://a.test"), ("sec-fetch-site", "cross-site")],
)
def test_hotlink_protection_does_not_hide_the_rules(sim, name, value):
    site = sim.site(lambda one: Answer("GIF89a") if name in one.headers else RULES)
    linked = [{"url": site.url(path), "headers": {name: value}} for path in ("/private", "/")]
    assert sim.crawl(linked).reasons == ["disallowed"]
    assert [arrival.headers[name] for arrival in site.visits] == [value]


def test_nor_does_a_site_that_wants_its_own_referer(sim):
    site = sim.site(lambda one: RULES if "referer" in one.headers else Answer(status=403))
    linked = {"url": site.url("/private"), "headers": {"Referer": site.url()}}
    assert sim.crawl([linked]).reasons == ["disallowed"]


@pytest.mark.parametrize("has_a_job", [False, True])
@pytest.mark.parametrize("failure", [Answer(status=500), Answer(status=429), RESET])
def test_a_first_page_whose_own_header_fails_costs_no_other(either_sim, failure, has_a_job):
    def unless_bad(answer):
        return lambda arrival: failure if "x-token" in arrival.headers else answer

    site = either_sim.site(unless_bad(RULES), {"*": unless_bad(page())})
    requests = [{"url": site.url(), "headers": {"X-Token": "None"}}, *site.urls(3)]
    job = str(either_sim.folder / "job") if has_a_job else None
    assert sorted(either_sim.crawl(requests, JOBDIR=job).pages) == site.urls(3)


def test_the_first_pages_login_still_reaches_a_robots_txt_that_failed_once(either_sim):
    site = either_sim.site(
        [DOWN, lambda one: RULES if "x-token" in one.headers else Answer(status=401)]
    )
    member = [{"url": site.url(path), "headers": {"X-Token": "1"}} for path in ("/a", "/private")]
    assert either_sim.crawl([*member, site.url()]).reasons == ["disallowed"]


class ThroughAnApi:
    def process_request(self, request):
        if "/page" in request.url and "api.test" not in request.url:
            return request.replace(url=f"http://api.test:18081/?url={request.url}")
        return None


class ThroughAnApiInPlace:
    def process_request(self, request):
        if "/page" in request.url and "api.test" not in request.url:
            request._set_url(f"http://api.test:18081/?url={request.url}")


@pytest.mark.parametrize("middleware", [ThroughAnApi, ThroughAnApiInPlace])
def test_pages_that_go_through_an_api_are_handed_to_it_at_their_sites_pace(sim, middleware):
    site, api = sim.site(paced(10)), sim.site(host="api.test")
    sim.crawl(site.urls(4), DOWNLOADER_MIDDLEWARES={middleware: 725})
    assert len(api.visits) == 4
    assert min(api.gaps) >= 9.9


class ToMobile:
    def process_request(self, request):
        if "//shop.test:18080/page" in request.url:
            return request.replace(url=request.url.replace("shop.test:18080", "m.test:18081"))
        return None


def test_a_rewrite_within_one_pace_waits_only_once(sim):
    shop, mobile = sim.site(paced(10), host="shop.test"), sim.site(paced(10), host="m.test")
    sim.addresses = {shop.host: "192.0.2.1", mobile.host: "192.0.2.1"}
    sim.crawl(shop.urls(4), DOWNLOADER_MIDDLEWARES={ToMobile: 725}, ROBOTS_PLUS_PACE_BY="address")
    assert [round(gap) for gap in mobile.gaps] == [10] * 3


def catching_all(placeholder):
    class CatchAll:
        def process_response(self, request, response):
            return placeholder(request.url) if response.status != 200 else response

        def process_exception(self, request, exception):
            return None if isinstance(exception, IgnoreRequest) else placeholder(request.url)

    return {"DOWNLOADER_MIDDLEWARES": {CatchAll: 543}}


@pytest.mark.parametrize(
    "failure",
    [DOWN, RESET, Answer(status=403, headers={"cf-mitigated": "challenge"}), Answer(status=202)],
    ids=["503", "reset", "challenge", "202"],
)
@pytest.mark.parametrize(
    ("placeholder", "failures"),
    [
        (HtmlResponse, 3),
        (lambda url: HtmlResponse("error", body=b"!"), 3),
        (partial(HtmlResponse, body=b"<html></html>"), 2),
        (partial(HtmlResponse, status=404), 2),
    ],
    ids=["empty", "no-url", "page", "404"],
)
def test_a_middlewares_placeholder_is_no_robots_txt(sim, failure, placeholder, failures):
    site = sim.site([failure] * failures + [RULES])
    sim.crawl([site.url("/private"), site.url()], **catching_all(placeholder))
    assert site.paths == ["/"]


def test_a_middleware_that_knows_a_403_for_a_ban_is_believed_at_once(sim):
    site = sim.site([Answer(status=403), RULES])
    crawl = sim.crawl([site.url("/private")], **catching_all(partial(HtmlResponse, status=503)))
    assert crawl.reasons == ["disallowed"]


def test_a_middleware_that_finds_no_file_another_way_is_believed_in_the_end(sim):
    site = sim.site(DOWN)
    sim.crawl([site.url()], **catching_all(partial(HtmlResponse, status=404)))
    assert site.paths == ["/"]


class OwnClient:
    def __init__(self, crawler):
        self.crawler = crawler

    @classmethod
    def from_crawler(cls, crawler):
        return cls(crawler)

    async def process_request(self, request):
        return await Handler.from_crawler(self.crawler).download_request(request)


class Redirecting(Handler):
    async def download_request(self, request):
        return (await super().download_request(request)).replace(url=f"{request.url}?moved")


OTHER_WAYS = pytest.mark.parametrize(
    ("fragment", "settings"),
    [
        ("#top", {}),
        ("", {"DOWNLOADER_MIDDLEWARES": {OwnClient: 800}}),
        ("", {"DOWNLOAD_HANDLERS": {"http": Redirecting}}),
    ],
    ids=["fragment", "own-client", "redirecting-handler"],
)


@OTHER_WAYS
def test_broken_pages_hold_up_nothing_however_they_are_answered(sim, fragment, settings):
    site = sim.site(RULES, {f"/page{number}": DOWN for number in range(5, 100, 10)})
    crawl = sim.crawl([url + fragment for url in site.urls(100)], **settings)
    assert (len(crawl.pages), crawl.reasons) == (90, ["HttpError"] * 10)
    assert lasted(crawl) < 20


@OTHER_WAYS
def test_nor_are_pages_lost_while_a_site_says_not_now(sim, fragment, settings):
    site = sim.site(RULES, {"*": [page()] * 9 + [down_until(sim, 60, Answer(status=429), page())]})
    assert len(sim.crawl([url + fragment for url in site.urls(15)], **settings).pages) == 15


class ProxyOnRetry:
    def process_request(self, request):
        if request.meta.get("retry_times", 0) >= 2:
            request.meta["proxy"] = "http://proxy.test:1"


@pytest.mark.parametrize("refused", ["*", "/robots.txt"])
def test_a_middleware_that_takes_another_route_for_retries_sees_each_try(sim, refused):
    def only_by_proxy(arrival):
        return page(RULES) if arrival.headers["via"] else Answer(status=429)

    site = sim.site(RULES, {refused: only_by_proxy})
    assert len(sim.crawl(site.urls(10), DOWNLOADER_MIDDLEWARES={ProxyOnRetry: 543}).pages) == 10


def test_the_users_retry_of_a_403_gets_the_rules(sim):
    site = sim.site([*[Answer(status=403)] * 4, RULES])
    sim.crawl(both_paths(site), RETRY_HTTP_CODES=[403], RETRY_TIMES=5)
    assert site.paths == ["/a"]


def test_but_a_refresh_is_not_sent_again_at_once(sim):
    site = sim.site([page(paced(100), Cache_Control="no-cache"), Answer(status=403)])
    sim.crawl(site.urls(6), RETRY_HTTP_CODES=[403])
    assert min(later.at - one.at for one, later in pairwise(site.fetches)) > 10


def test_a_refresh_of_the_rules_puts_no_guests_cookie_in_place_of_a_login(sim):
    rules = [page(paced(100), Cache_Control="no-cache"), page(paced(100), Set_Cookie="sid=guest")]
    site = sim.site(rules, {"/app/0": page(Set_Cookie="sid=user; Path=/app")})
    sim.crawl(site.urls(8, "/app/"))
    assert len(site.fetches) == 2
    assert site.visits[-1].headers["cookie"] == "sid=user"


def test_nor_in_place_of_one_that_came_while_it_was_under_way(sim):
    guest, user = {"Set-Cookie": "sid=guest"}, {"Set-Cookie": "sid=user"}
    pages = {"/": Answer(headers=guest), "/login": Answer(headers=user, after=8)}
    site = sim.site([RULES, Answer(RULES, headers=guest, after=5)], pages)
    crawl = sim.start([site.url(), *busy(sim, 30)], ROBOTS_PLUS_CACHE_TTL=5)
    for path, seconds_after in ("/login", 1), ("/account", 5):
        sim.run(seconds_after)
        add_to(crawl, [site.url(path)])
    crawl.finish()
    assert [one.headers.get("cookie") for one in site.fetches] == [None, "sid=guest"]
    assert site.visits[-1].headers["cookie"] == "sid=user"


def test_a_nonce_that_a_middleware_makes_for_robots_txt_is_sent(sim):
    class Signing:
        def process_request(self, request):
            request.headers["X-Nonce"] = str(sim.now)

    site = sim.site(lambda arrival: RULES if "x-nonce" in arrival.headers else Answer(status=401))
    sim.crawl(both_paths(site), DOWNLOADER_MIDDLEWARES={Signing: 543})
    assert site.paths == ["/a"]


def test_free_tries_stay_free_when_a_middleware_fails(sim):
    site, calls = sim.site(RULES, {"/": [pause(5), pause(5), page()]}), count()

    class Flaky:
        def process_request(self, request):
            if request.url == site.url() and next(calls) == 2:
                raise ConnectionError

    assert sim.crawl([site.url()], DOWNLOADER_MIDDLEWARES={Flaky: 543}).pages == [site.url()]


def test_rules_that_are_fetched_ahead_are_no_pages_to_closespider(sim):
    # Scrapy 2.14 scrapes 0.1 s late, so faster pages would close even a stock crawl.
    urls = [sim.site(RULES, {"/": Answer(after=0.3)}).url() for _ in range(60)]
    crawl = sim.crawl(urls, spider={"yields_urls": True}, CLOSESPIDER_PAGECOUNT_NO_ITEM=30)
    assert (len(crawl.items), crawl.reason) == (60, "finished")
    assert sim.crawl(urls, CLOSESPIDER_PAGECOUNT=5).reason == "closespider_pagecount"


def test_a_request_that_cannot_be_copied_gets_its_520(sim):
    class Tagged(Request):
        def __init__(self, url, tag, **options):
            super().__init__(url, **options)

    class Tagging(Simulated):
        def request(self, url):
            return Tagged(url, "tag", errback=self.failed)

    site = sim.site(RULES, {"/": Answer(status=520)})
    assert sim.crawl([site.url()], spidercls=Tagging).reasons == ["HttpError"]


class Archive:
    def process_request(self, request):
        return HtmlResponse(request.url) if "/old" in request.url else None


@pytest.mark.parametrize("has_job", [False, True])
def test_what_a_middleware_ahead_answers_needs_no_robots_txt(sim, has_job):
    site, job = sim.site(DOWN), str(sim.folder) if has_job else None
    crawl = sim.crawl(site.urls(40, "/old"), JOBDIR=job, DOWNLOADER_MIDDLEWARES={Archive: 50})
    assert (len(crawl.pages), site.log) == (40, [])


def test_nor_does_it_wait_behind_requests_that_do(sim):
    site = sim.site(DOWN)
    job = {"JOBDIR": str(sim.folder), "DOWNLOADER_MIDDLEWARES": {Archive: 50}}
    crawl = sim.crawl(site.urls(40) + site.urls(40, "/old"), **job)
    assert (len(crawl.pages), crawl.reason) == (40, "robots_deferred")
    site.answers["/robots.txt"] = paced(1)
    assert len(sim.crawl(**job).pages) == 40
    assert min(site.gaps) >= 1


def test_with_such_a_middleware_silent_sites_still_hold_up_no_other(sim):
    silent, fast = [sim.site(Answer(after=999)) for _ in range(40)], sim.site(RULES)
    urls = [url for site in silent for url in site.urls(3)] + fast.urls(50)
    crawl = sim.start(urls, DOWNLOADER_MIDDLEWARES={Archive: 50})
    sim.run(3)
    assert len(crawl.pages) == 50


class Counting(Simulated):
    async def start(self):
        self.received = []
        self.crawler.signals.connect(self.note, signals.response_received)
        async for request in super().start():
            yield request

    def note(self, response):
        self.received.append(response.url)


def test_a_signal_handler_misses_no_response(either_sim):
    site = either_sim.site(RULES)
    assert either_sim.crawl(site.urls(3), spidercls=Counting).received[1:] == site.urls(3)


class Processor:
    @classmethod
    def from_crawler(cls, crawler):
        return cls()

    async def open_spider_async(self):
        pass

    async def close_spider_async(self):
        pass

    async def process_item_async(self, item):
        return item


@pytest.mark.parametrize("purposes", [[], ["search"]])
def test_an_item_processor_of_ones_own(sim, purposes):
    settings = {"ITEM_PROCESSOR": Processor, "ROBOTS_PLUS_PURPOSES": purposes}
    assert sim.crawl(sim.site(RULES).urls(1), spider={"yields_urls": True}, **settings).items


class AsyncDownloader(Downloader):
    async def fetch(self, request):
        return await maybe_deferred_to_future(super().fetch(request))


def test_a_downloader_whose_fetch_is_async(either_sim):
    site = either_sim.site(paced(1))
    crawl = either_sim.crawl([*site.urls(3), site.url("/private")], DOWNLOADER=AsyncDownloader)
    assert (len(crawl.pages), crawl.reasons) == (3, ["disallowed"])
    assert min(site.gaps) >= 1


class Maps(Simulated, SitemapSpider):
    start = SitemapSpider.start


def with_sitemap(sim, **headers):
    site = sim.site()
    site.answers["/robots.txt"] = Answer(f"{RULES}\nSitemap: /map.xml", headers=headers)
    site.answers["/map.xml"] = Answer(SITEMAP.format(site.url("/a")), headers=headers)
    return site


class ExtendedMaps(Maps):
    def _parse_sitemap(self, response):
        yield from super()._parse_sitemap(response)


@pytest.mark.parametrize("spidercls", [Maps, ExtendedMaps])
def test_a_sitemap_spider_gets_the_robots_txt_that_was_read(either_sim, spidercls):
    site = with_sitemap(either_sim)
    crawl = either_sim.crawl(
        spidercls=spidercls, spider={"sitemap_urls": [site.url("/robots.txt")]}
    )
    assert (crawl.pages, len(site.fetches)) == ([site.url("/a")], 1)


class OwnMaps(Simulated):
    def parse(self, response):
        self.pages.append(response.url)
        yield from map(Request, response.selector.re("<loc>(.*)</loc>"))


@pytest.mark.parametrize("spidercls", [Maps, OwnMaps])
def test_nofollow_on_a_sitemap_drops_nothing(sim, spidercls):
    site = with_sitemap(sim, **{"X-Robots-Tag": "noindex, nofollow"})
    spider = {"sitemap_urls": [site.url("/robots.txt")]}
    settings = {"ROBOTS_PLUS_PURPOSES": ["search"]}
    sim.crawl([site.url("/map.xml")], spidercls=spidercls, spider=spider, **settings)
    assert "/a" in site.paths


@pytest.mark.parametrize(
    "body",
    [gzip.compress(b"<urlset>" + b" " * 9000), "<urlset>".encode("utf-16"), "<!-- > --><urlset>"],
    ids=["gzip", "utf-16", "comment"],
)
def test_nor_on_one_that_is_saved_in_another_way(sim, body):
    site = sim.site(RULES, {"/map": page(body, X_Robots_Tag="nofollow")})

    class Reader(Simulated):
        def parse(self, response):
            yield Request(site.url("/a"))

    sim.crawl([site.url("/map")], spidercls=Reader, ROBOTS_PLUS_PURPOSES=["search"])
    assert site.paths == ["/map", "/a"]


def test_a_page_that_only_mentions_a_sitemap_keeps_its_nofollow(sim):
    site = sim.site(RULES, {"/": page(f"<p><urlset>{links('/a')}", X_Robots_Tag="nofollow")})
    sim.crawl([site.url()], spider={"follow": True}, ROBOTS_PLUS_PURPOSES=["search"])
    assert site.paths == ["/"]


def awaiting(site, *urls):
    return [{"url": site.url(), "meta": {"awaits": urls}}]


@pytest.mark.parametrize(("tag", "items"), [("noindex", 0), ("noarchive", 1)])
def test_an_awaited_pages_meta_tags_count(either_sim, tag, items):
    site = either_sim.site(RULES, {"/a": page(f'<meta name="robots" content="{tag}">')})
    settings = {"ROBOTS_PLUS_PURPOSES": ["search"]}
    settings["SPIDER_MIDDLEWARES"] = {"scrapy_robots_plus.PurposeMiddleware": 100}
    crawl = either_sim.crawl(awaiting(site, site.url("/a")), spidercls=Awaiting, **settings)
    assert len(crawl.items) == items


class Inline(Simulated):
    handle_httpstatus_list = [430]

    async def parse(self, response):
        self.pages.append((await response.follow("/odd")).status)


@since_2_20
def test_an_awaited_status_that_the_spider_handles_gets_no_extra_try(either_sim):
    site = either_sim.site(RULES, {"/odd": Answer(status=430)})
    crawl = either_sim.crawl([site.url()], spidercls=Inline)
    assert (crawl.pages, site.paths) == ([430], ["/", "/odd"])


class Following(Simulated):
    async def parse(self, response):
        with suppress(IgnoreRequest):
            second = await response.follow("/second")
            yield second.follow("/yielded", callback=lambda response: None)
            await second.follow("/awaited")


@since_2_20
@pytest.mark.parametrize(("tagged", "paths"), [("/", ["/"]), ("/second", ["/", "/second"])])
def test_nofollow_binds_awaited_requests_and_their_links(sim, tagged, paths):
    site = sim.site(RULES, {tagged: page('<meta name="robots" content="nofollow">')})
    sim.crawl([site.url()], spidercls=Following, ROBOTS_PLUS_PURPOSES=["search"])
    assert site.paths == paths


def test_a_media_pipeline_handles_no_status(either_sim):
    site = either_sim.site(RULES, {"/a": [Answer(status=430), page()]})
    request = {"url": site.url(), "meta": {"file_urls": [site.url("/a")]}}
    assert either_sim.crawl([request], **with_files(either_sim)).items[0]["files"]


@pytest.mark.parametrize("kind", ["awaits", "file_urls"])
def test_after_a_closespider_limit_downloads_get_30_seconds_and_their_page_stays(sim, kind):
    site, slow = sim.site(RULES), sim.site(paced(10))
    request = {"url": site.url(), "meta": {kind: slow.urls(20)}}
    settings = {"JOBDIR": str(sim.folder / "job"), **with_files(sim)}
    settings["spidercls"] = Awaiting if kind == "awaits" else Simulated
    assert lasted(sim.crawl([request], CLOSESPIDER_TIMEOUT=5, **settings)) < 36
    assert sim.crawl(**settings).items
    assert site.paths == ["/", "/"]


@since_2_20
def test_a_crawl_whose_every_start_is_forbidden_logs_stocks_error(either_sim):
    either_sim.crawl([either_sim.site(RULES).url("/private")])
    assert "ERROR: Stopping the crawl: no start request could be crawled" in either_sim.log


def test_the_log_counts_only_the_usual_tries_as_retries(sim):
    sim.setLevel(logging.DEBUG)
    logging.root.setLevel(logging.DEBUG)
    sim.crawl([sim.site(RULES, {"/": RESET}).url()])
    assert sim.log.count("Retrying") == 2
    assert "again, without counting this try" in sim.log


@since_2_20
def test_a_fleets_retry_draws_no_warning_and_keeps_its_filter(sim, fleet, recwarn):
    class Noting(Simulated):
        def parse(self, response):
            self.pages.append(response.request.dont_filter)

    site = sim.site(RULES, {"/": [DOWN, page()]})
    assert sim.crawl([site.url()], spidercls=Noting, **fleet).pages == [False]
    assert len(site.visits) == 2
    assert not [one for one in recwarn if "skip_dupefilter_once" in str(one.message)]
