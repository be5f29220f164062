"""The promise over HTTPS on each of Scrapy's download handlers, and on other people's."""

import base64
import json
from importlib.util import find_spec

import pytest

from ..lab import Answer, eventually, redirect
from ..lab.answers import RULES, paced
from ..lab.signatures import assert_signed, signing
from .common import both_paths, first_failures


def handler(name, path, **extras):
    is_there = find_spec(path.rpartition(".")[0])
    settings = {"DOWNLOAD_HANDLERS": {"https": path}, **extras}
    return pytest.param(settings, id=name, marks=pytest.mark.skipif(not is_there, reason="newer"))


OWN = "scrapy.core.downloader.handlers"
handlers = pytest.mark.parametrize(
    "settings",
    [
        handler("http11", f"{OWN}.http11.HTTP11DownloadHandler"),
        handler("http2", f"{OWN}.http2.H2DownloadHandler"),
        handler("httpx", f"{OWN}._httpx.HttpxDownloadHandler"),
        handler("aiohttp", f"{OWN}._aiohttp.AiohttpDownloadHandler"),
    ],
)
IMPERSONATE = {"DOWNLOAD_HANDLERS": {"http": "scrapy_impersonate.ImpersonateDownloadHandler"}}


@handlers
def test_nothing_forbidden_or_early(lab, settings):
    site, huge = lab.web.secure_site(paced(0.2)), lab.web.secure_site(RULES + "#" * 3000)
    lab.crawl(both_paths(site, huge) + site.urls(3), ROBOTS_PLUS_MAX_SIZE=1000, **settings)
    assert len(site.paths) == 4
    assert "/private" not in site.paths
    assert huge.paths == ["/a"]
    assert min(site.gaps) >= 0.2


@handlers
@pytest.mark.parametrize(
    "limit",
    [
        {"ROBOTS_PLUS_MAX_SIZE": 10**5},
        {"ROBOTS_PLUS_MAX_SIZE": 10**9, "ROBOTS_PLUS_FETCH_TIMEOUT": 1},
    ],
    ids=["size", "time"],
)
def test_an_endless_file_ends(lab, settings, limit):
    site = lab.web.secure_site(Answer(RULES, endless=True))
    limit = {"ROBOTS_PLUS_FETCH_TIMEOUT": 200, **limit}
    lab.start(both_paths(site), **settings, **limit)
    eventually(lambda: site.paths or len(site.fetches) > 1)
    assert "/private" not in site.paths


@handlers
def test_silent_sites_leave_a_healthy_one_alone(lab, settings):
    silent = [lab.web.secure_site(Answer(after=200), host=lab.web.own_server()) for _ in range(40)]
    healthy = lab.web.secure_site(RULES)
    urls = [site.url() for site in silent] + healthy.urls(20)
    crawl = lab.start(urls, ROBOTS_PLUS_FETCH_TIMEOUT=200, **settings)
    eventually(lambda: len(healthy.paths) == 20)
    assert not crawl.interrupt().reasons


def impersonating(urls):
    """curl resolves names by itself, so these tests use an address."""
    meta = {"impersonate": "chrome"}
    return [{"url": url, "meta": meta} for url in urls]


def test_scrapy_impersonate(lab):
    robots = paced(0.2)
    site = lab.site(
        lambda at: robots if "Chrome" in at.headers["user-agent"] else Answer(status=403),
        host="127.0.0.1",
    )
    crawl = lab.crawl(
        impersonating(both_paths(site) + site.urls(2)), USER_AGENT=None, **IMPERSONATE
    )
    assert len(site.paths) == 3
    assert crawl.reasons == ["disallowed"]
    assert min(site.gaps) >= 0.2
    assert crawl.log.count("name your crawler in ROBOTSTXT_USER_AGENT") == 1


def test_robots_txt_takes_the_route_in_a_pages_impersonate_args(lab):
    site = lab.web.secure_site(RULES, host="127.0.0.1")
    meta = {"impersonate": "chrome", "impersonate_args": {"verify": False, "params": {"a": 1}}}
    handlers = {"https": IMPERSONATE["DOWNLOAD_HANDLERS"]["http"]}
    lab.crawl([{"url": url, "meta": meta} for url in both_paths(site)], DOWNLOAD_HANDLERS=handlers)
    assert [one.path for one in site.log] == ["/robots.txt", "/a?a=1"]


@pytest.mark.parametrize("is_stopped", [False, True], ids=["cut", "stopped"])
def test_a_time_is_kept_although_its_answers_body_never_arrives(lab, is_stopped):
    headers = {"Retry-After": 1, "Content-Length": 99, "Connection": "close"}
    moved = Answer("", 302, {"Location": "/next", "Retry-After": 0})
    site = lab.site(RULES, {"*": [moved, Answer("no", 429, headers), Answer()]})
    extensions = {"tests.lab.components.FailEverything": 1} if is_stopped else {}
    settings = {"CONCURRENT_REQUESTS": 1, "ROBOTS_PLUS_BACKOFF": False}
    lab.crawl(site.urls(3), EXTENSIONS=extensions, **settings)
    assert site.visits[2].at - site.visits[1].answered_at >= 1


@pytest.mark.parametrize("has_shown_it", [False, True])
def test_a_time_on_a_page_that_breaks_off_costs_no_request(lab, has_shown_it):
    whole = Answer(headers={"Retry-After": 3600})
    cut = Answer("no", 200, {**whole.headers, "Content-Length": 99, "Connection": "close"})
    site = lab.site(RULES, {"*": [whole] * has_shown_it + [cut, whole]})
    crawl = lab.crawl(site.urls(3), CONCURRENT_REQUESTS=1, ROBOTS_PLUS_MAX_PAUSE=10)
    assert len(crawl.urls("page")) == 3
    assert ("robots_plus/pauses" in crawl.stats) != has_shown_it


def test_a_client_certificate_in_impersonate_args_goes_to_no_other_site(lab):
    """The certificate's file is missing, so a request that has it fails."""
    other = lab.web.secure_site(RULES, host="127.0.0.1")
    site = lab.site(redirect(other.url("/robots.txt")), host="localhost")
    meta = {"impersonate": "chrome", "impersonate_args": {"verify": False, "cert": "missing.pem"}}
    handlers = dict.fromkeys(["http", "https"], IMPERSONATE["DOWNLOAD_HANDLERS"]["http"])
    crawl = lab.crawl([{"url": site.url("/private"), "meta": meta}], DOWNLOAD_HANDLERS=handlers)
    assert crawl.reasons == ["disallowed"]


def test_scrapy_impersonate_has_a_size_cap(lab):
    site = lab.site(Answer(RULES, endless=True), host="127.0.0.1")
    limits = {"ROBOTS_PLUS_MAX_SIZE": 10**5, "ROBOTS_PLUS_FETCH_TIMEOUT": 200}
    (cause,) = first_failures(lab, impersonating([site.url()]), 1, **limits, **IMPERSONATE).values()
    assert "size" in cause


@pytest.mark.parametrize(
    ("settings", "meta"),
    [
        ({"ZYTE_API_AUTOMAP_PARAMS": {"browserHtml": True}}, {}),
        ({"ZYTE_API_SESSION_ENABLED": True}, {}),
        ({"ZYTE_API_TRANSPARENT_MODE": False}, {"zyte_api": {"browserHtml": True}}),
    ],
    ids=["rendering", "sessions", "raw"],
)
def test_scrapy_zyte_api(lab, settings, meta):
    asked = []

    def extract(arrival):
        asked.append(query := json.loads(arrival.body))
        text = RULES if query["url"].endswith("/robots.txt") else "<p>text"
        answer = {"url": query["url"], "statusCode": 200, "session": query.get("session")}
        if query.get("browserHtml"):
            answer["browserHtml"] = "<p>rendered"
        else:
            answer["httpResponseBody"] = base64.b64encode(text.encode()).decode()
            answer["httpResponseHeaders"] = [{"name": "Content-Type", "value": "text/plain"}]
        return Answer(json.dumps(answer), headers={"Content-Type": "application/json"})

    api, site = lab.site(pages={"/extract": extract}, host="127.0.0.1"), lab.site()
    crawl = lab.crawl(
        [{"url": url, "meta": meta} for url in both_paths(site)],
        ADDONS={"scrapy_zyte_api.Addon": 500},
        ZYTE_API_URL=api.url(),
        ZYTE_API_KEY="a" * 32,
        DEFAULT_USER_AGENT=True,
        **settings,
    )
    assert crawl.urls("page") == [site.url("/a")]
    assert crawl.reasons == ["disallowed"]
    assert site.log == []
    assert asked[0]["httpResponseBody"]
    assert not [line for line in crawl.log.splitlines() if "WARNING" in line and "header" in line]


def test_zytes_client_retries_a_ban_no_sooner_than_the_crawl_delay(lab):
    asked = []

    def extract(arrival):
        url = json.loads(arrival.body)["url"]
        if not (is_robots_txt := url.endswith("/robots.txt")):
            asked.append(arrival.at)
        if len(asked) == 1:
            return Answer(json.dumps({"type": "/download/temporary-error"}), 520)
        body = base64.b64encode((paced(1) if is_robots_txt else "<p>text").encode()).decode()
        answer = {
            "url": url,
            "statusCode": 200,
            "httpResponseBody": body,
            "httpResponseHeaders": [],
        }
        return Answer(json.dumps(answer), headers={"Content-Type": "application/json"})

    api, site = lab.site(pages={"/extract": extract}, host="127.0.0.1"), lab.site()
    crawl = lab.crawl(
        [site.url()],
        ADDONS={"scrapy_zyte_api.Addon": 500},
        ZYTE_API_URL=api.url(),
        ZYTE_API_KEY="a" * 32,
        ZYTE_API_RETRY_POLICY="tests.lab.zyte.AT_ONCE",
        DEFAULT_USER_AGENT=True,
    )
    assert crawl.urls("page") == [site.url()]
    assert asked[1] - asked[0] >= 1


@handlers
@pytest.mark.parametrize("form", ["string", "dictionary"])
def test_signatures_arrive(lab, settings, form):
    site = lab.web.secure_site(RULES)
    lab.crawl(site.urls(2), **settings, **signing(lab.folder, form))
    assert_signed(lab.folder, site, form)


def test_signatures_arrive_through_impersonate(lab):
    site = lab.site(RULES, host="127.0.0.1")
    request = {"url": site.url(), "meta": {"impersonate": "chrome"}}
    lab.crawl([request], **IMPERSONATE, **signing(lab.folder))
    assert_signed(lab.folder, site)
