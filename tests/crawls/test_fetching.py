"""How robots.txt is obtained, and what each outcome means for a crawl."""

import base64
import gzip
import time
import zlib

import pytest

from ..lab import RESET, Answer, links, page, redirect
from ..lab.answers import RULES
from ..lab.redis_server import free_port
from .common import EVENT_LOOPS, both_paths, first_failures

DOWN = Answer(status=503, headers={"Retry-After": 1})


def chain(length, seconds):
    """Slow pages that each lead to the next and to a forbidden one."""
    pages = {f"/{n}": page(links(f"/{n + 1}", f"/private{n}")) for n in range(length)}
    for answer in pages.values():
        answer.after = seconds
    return pages


def test_an_errback_finds_the_error_that_stock_gives_for_a_dead_host(lab):
    silent, resetting = (lab.site(one, {"*": one}) for one in (Answer(after=60), RESET))
    without_tls = lab.site().url().replace("http:", "https:")
    refusing = f"http://127.0.0.1:{free_port()}/"
    urls = [silent.url(), resetting.url(), without_tls, refusing, "http://gone.invalid/"]
    settings = {"DOWNLOAD_TIMEOUT": 0.5, "ROBOTS_PLUS_FETCH_TIMEOUT": 0.5, "RETRY_TIMES": 0}
    stock = lab.start(urls, setup={}, **settings)
    crawl = lab.crawl(urls, ROBOTS_PLUS_MAX_PAUSE=0, **settings)
    classes = {note["url"]: note["names"] for note in crawl.notes("classes")}
    assert stock.finish().urls("classes") == crawl.urls("classes") == sorted(urls)
    for note in stock.notes("classes"):
        assert {*note["names"], "RobotsDenied"} <= set(classes[note["url"]])


def test_no_file_allows_everything_unless_its_status_is_listed(lab):
    answers = [Answer(RULES, 403), Answer(RULES, 404), redirect("/robots.txt"), Answer(status=401)]
    *open_sites, closed = map(lab.site, answers)
    crawl = lab.crawl(both_paths(*open_sites, closed), ROBOTS_PLUS_DISALLOW_STATUSES=[401])
    assert [len(site.paths) for site in (*open_sites, closed)] == [2, 2, 2, 0]
    assert "answered HTTP 401" in crawl.notes("error")[0]["message"]


def test_failures_of_every_kind_keep_the_crawler_out(either):
    cut_short = Answer("User-agent: *\n", headers={"Content-Length": 99, "Connection": "close"})
    bad_gzip = Answer(RULES, headers={"Content-Encoding": "gzip"})
    answers = [Answer(status=429), Answer(status=500), RESET, Answer(after=99), cut_short, bad_gzip]
    sites = [either.site(answer) for answer in answers]
    urls = [*both_paths(*sites), "http://nowhere.invalid/"]
    settings = {"ROBOTS_PLUS_FETCH_TIMEOUT": 2, "DOWNLOAD_FAIL_ON_DATALOSS": False}
    assert first_failures(either, urls, 7, **settings)[sites[1].url("/robots.txt")] == "HTTP 500"
    assert not any(site.paths for site in sites)


def test_a_short_outage_loses_nothing(either):
    site = either.site([Answer(status=503, headers={"Retry-After": 2}), RULES])
    either.crawl(both_paths(site))
    assert site.paths == ["/a"]
    assert site.fetches[1].at - site.fetches[0].at >= 2


def test_redirects_leave_the_site_without_its_credentials(lab):
    hops = {f"/{n}": redirect(f"/{n + 1}", 301) for n in range(6)}
    store = lab.site("", {**hops, "/6": RULES})
    site = lab.site(redirect(store.url("/0")))
    secrets = {"Authorization": "Bearer x", "Cookie": "a=b", "X-Api-Key": "k"}
    lab.crawl(
        both_paths(site),
        spider={"allowed_domains": [site.host], "handle_httpstatus_list": [301, 302]},
        DEFAULT_REQUEST_HEADERS=secrets,
        COOKIES_ENABLED=False,
    )
    assert site.paths == ["/a"]
    assert len(store.log) == 7
    assert not any({"authorization", "cookie", "x-api-key"} & set(hop.headers) for hop in store.log)


def test_a_redirect_from_a_public_name_to_this_machine_is_not_followed(lab):
    inside = lab.site(host="127.0.0.1")
    site = lab.site(redirect(inside.url("/robots.txt")))
    assert "private address" in first_failures(lab, [site.url()], 1)[site.url("/robots.txt")]
    assert not inside.log


def test_the_fetch_takes_the_pages_proxy_and_headers(either):
    site = either.site(Answer(RULES, headers={"Set-Cookie": "from=robots"}))
    request = {
        "url": site.url("/a"),
        "headers": {"User-Agent": "Named/1", "X-Token": "secret", "Range": "bytes=0-1"},
        "cookies": {"session": "1"},
        "meta": {"proxy": f"http://me:pw@127.0.0.1:{either.web.port}"},
    }
    either.crawl([request], DEFAULT_REQUEST_HEADERS={"Accept": "application/json"})
    headers = site.fetches[0].headers
    assert headers["user-agent"] == "Named/1"
    assert headers["proxied"] == "yes"
    assert headers["proxy-authorization"] == f"Basic {base64.b64encode(b'me:pw').decode()}"
    assert headers["x-token"] == "secret"
    assert headers["cookie"] == "session=1"
    assert not {"range", "accept"} & set(headers)
    assert headers["accept-encoding"] == site.visits[0].headers["accept-encoding"]
    assert site.visits[0].headers["cookie"] == "from=robots; session=1"  # As in stock Scrapy.


def test_proxy_credentials_survive_a_redirected_page(either):
    target = either.site(RULES)
    site = either.site("", {"/": redirect(target.url("/a"))})
    either.crawl(
        [{"url": site.url(), "meta": {"proxy": f"http://me:pw@127.0.0.1:{either.web.port}"}}]
    )
    assert "proxy-authorization" in target.fetches[0].headers


@pytest.mark.parametrize("loop", EVENT_LOOPS)
def test_what_fits_of_a_huge_file_is_obeyed(lab, loop):
    bomb = RULES.encode() + b"#" * 50_000_000
    cut_inside_a_rule = RULES + "#" * (1000 - len(RULES) - len("\nDisallow: /")) + "\nDisallow: /z"
    sites = [
        lab.site(Answer(RULES, endless=True)),
        lab.site(Answer(gzip.compress(bomb), headers={"Content-Encoding": "gzip"})),
        lab.site(Answer(zlib.compress(bomb), headers={"Content-Encoding": "deflate"})),
        lab.site(cut_inside_a_rule + "zz"),
    ]
    lab.crawl(both_paths(*sites), ROBOTS_PLUS_MAX_SIZE=1000, DOWNLOAD_MAXSIZE=500, **loop)
    assert [site.paths for site in sites] == [["/a"]] * 4


def test_an_expired_file_is_revalidated_and_outlives_an_outage(either):
    answers = [Answer(RULES, headers={"ETag": '"1"'}), Answer(status=304), Answer(status=500)]
    site = either.site(answers, chain(8, 0.3))
    either.crawl([site.url("/0")], spider={"follow": True}, ROBOTS_PLUS_CACHE_TTL=0.5)
    assert site.paths == [f"/{n}" for n in range(9)]
    assert [fetch.headers.get("if-none-match") for fetch in site.fetches] == [None, '"1"', '"1"']


def test_new_rules_bind_requests_that_were_already_waiting(either):
    site = either.site(["User-agent: *\nCrawl-delay: 1.5\n", "User-agent: *\nDisallow: /\n"])
    crawl = either.crawl(site.urls(4), ROBOTS_PLUS_CACHE_TTL=1.4)
    assert len(site.paths) == 1
    assert crawl.reasons == ["disallowed"] * 3


def test_a_longer_delay_counts_from_the_moment_it_is_learnt(either):
    site = either.site([RULES, f"{RULES}Crawl-delay: 1\n"], chain(2, 0.7))
    either.crawl([site.url("/0")], spider={"follow": True}, ROBOTS_PLUS_CACHE_TTL=0.6)
    assert site.visits[1].at - site.visits[0].answered_at >= 1


def test_a_cached_crawl_replays_offline_at_any_age(either):
    site = either.site([redirect("/moved"), RESET], {"/moved": f"{RULES}Crawl-delay: 200\n"})
    cache = {"HTTPCACHE_ENABLED": True, "HTTPCACHE_DIR": str(either.folder / "cache")}
    either.crawl(both_paths(site), **cache)
    fresh = either.crawl(both_paths(site), **cache)
    assert len(site.fetches) == 1
    time.sleep(0.2)
    stale = either.crawl(both_paths(site), ROBOTS_PLUS_CACHE_TTL=0.1, **cache)
    assert len(site.fetches) == 2
    assert fresh.urls("page") == stale.urls("page") == [site.url("/a")]
    assert fresh.reasons == stale.reasons == ["disallowed"]


def test_a_cached_failure_is_not_believed(lab):
    site = lab.site([DOWN, RULES])
    cache = {"HTTPCACHE_ENABLED": True, "HTTPCACHE_DIR": str(lab.folder / "cache")}
    lab.crawl([site.url("/robots.txt")], setup={}, RETRY_ENABLED=False, **cache)
    lab.crawl(both_paths(site), **cache)
    lab.crawl(both_paths(site), **cache)
    assert site.paths == ["/a"]
    assert len(site.fetches) == 2


def test_a_middleware_that_waits_for_the_same_site_cannot_hang_the_crawl(lab):
    site = lab.site(RULES)
    middlewares = {"tests.lab.components.LogIn": 700}
    settings = {"DOWNLOADER_MIDDLEWARES": middlewares, "ROBOTS_PLUS_FETCH_TIMEOUT": 0.3}
    settings["DOWNLOAD_TIMEOUT"] = 0.3
    (cause,) = first_failures(lab, site.urls(1), 1, ROBOTS_PLUS_MAX_PAUSE=1, **settings).values()
    assert "give that one dont_obey_robotstxt" in cause


def test_one_dead_proxy_does_not_close_a_site(either):
    site = either.site(RULES)
    dead, live = "http://proxy.invalid:1", f"http://127.0.0.1:{either.web.port}"
    proxies = zip(site.urls(4), [dead, live, live, dead], strict=True)
    either.crawl([{"url": url, "meta": {"proxy": proxy}} for url, proxy in proxies])
    assert sorted(site.paths) == ["/page1", "/page2"]
