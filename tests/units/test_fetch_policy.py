"""The outcome table and retries, with a supplied clock."""

import gzip
import zlib
from functools import reduce

import brotli
import pytest
from w3lib.url import safe_url_string

from scrapy_robots_plus import robots_url
from scrapy_robots_plus.core.rules.bodies import Reply, bounded_reply, zstd
from scrapy_robots_plus.core.rules.failures import FetchFailure
from scrapy_robots_plus.core.rules.fetching import Attempt, FetchedFile
from scrapy_robots_plus.core.rules.headers import by_name, freshness
from scrapy_robots_plus.core.rules.outages import Outage
from scrapy_robots_plus.core.rules.quotas import announced_quota
from scrapy_robots_plus.core.rules.rules import Rules
from scrapy_robots_plus.urls import is_private, site_of

SITE = site_of("https://example.com/")
NOW = 1_000_000_000.0  # Sun, 09 Sep 2001 01:46:40 GMT


def quota(remaining, reset):
    return {"x-ratelimit-remaining": str(remaining), "x-ratelimit-reset": str(reset)}


def fetched(body=b"", at=NOW, **more):
    return FetchedFile(SITE.robots_url, 200, at, body, **more)


def moved(attempt, location):
    return attempt.receive(Reply(301, {"location": location}), NOW)


@pytest.mark.parametrize("status", [200, 204, 206, 400, 401, 403, 404, 410, 451, 499])
def test_statuses_that_give_a_file(status):
    outcome = Attempt(SITE).receive(Reply(status, {}, b"body"), NOW)
    assert outcome.status == status
    assert outcome.body == (b"body" if status < 300 else b"")


@pytest.mark.parametrize("status", [100, 304, 407, 408, 420, 429, 500, 503, 599, 999])
def test_statuses_that_fail(status):
    assert Attempt(SITE).receive(Reply(status, {}), NOW) == FetchFailure(f"HTTP {status}", status)


def test_validators_go_only_to_the_url_that_gave_them():
    earlier = FetchedFile("https://example.com/real", 200, 0, b"rules", etag='"1"', max_age=600)
    attempt = Attempt(SITE, earlier)
    assert "If-None-Match" not in attempt.headers
    assert moved(attempt, "/real") is None
    assert attempt.headers["If-None-Match"] == '"1"'
    kept = attempt.receive(Reply(304, {}), NOW)
    assert kept.body == b"rules"
    assert kept.fetched_at == NOW
    assert kept.max_age == 600


@pytest.mark.parametrize("location", ["", "file:///etc/passwd", "http://[", "http://a:x/"])
def test_a_redirect_that_leads_nowhere_counts_as_404(location):
    assert moved(Attempt(SITE), location).status == 404


def test_ten_redirects_are_followed():
    attempt = Attempt(SITE)
    assert [moved(attempt, f"//me:pw@other.com/{n}") for n in range(10)] == [None] * 10
    assert attempt.url == "https://other.com/9"
    assert attempt.has_left_the_site is True
    assert moved(attempt, "/10").status == 404


@pytest.mark.parametrize(
    "host",
    ["localhost", "a.localhost.", "127.1", "0x7f000001", "10.1.2.3", "[::1]", "[::ffff:10.0.0.1]"],
)
def test_only_a_private_site_may_redirect_to_a_private_address(host):
    assert "private address" in moved(Attempt(SITE), f"http://{host}/").cause
    assert moved(Attempt(site_of("http://localhost:81")), f"http://{host}/") is None
    assert not is_private("8.8.8.8")


@pytest.mark.parametrize(
    ("status", "headers", "seconds"),
    [
        (429, {"retry-after": " 7 "}, 7),
        (503, {"retry-after": "Sun, 09 Sep 2001 01:47:00 GMT"}, 20),
        (503, {"retry-after": "1 Jan 1990 00:01 GMT", "date": "1 Jan 1990 00:00 GMT"}, 60),
        (503, {"retry-after": "1 Jan 1990 00:01 GMT"}, None),
        (429, {"retry-after": "9" * 400}, 86400),
        (429, {"retry-after": "500000"}, 86400),
        (429, {"retry-after": "1000000030"}, 30),
        (429, {"retry-after": "1000000030000"}, 30),
        (403, {"retry-after": "7"}, 7),
        (430, quota(0, 40), 40),
        (429, quota(0, "2001-09-09T01:47:00.000Z"), 20),
        (429, quota(0, "Sun, 09 Sep 2001 01:47:00 GMT"), 20),
        (429, {"x-rate-limit-remaining": "0", "x-rate-limit-reset": "9"}, 9),
        (429, quota(0, 40) | {"age": "3"}, None),
        (429, quota(5, 40), None),
        (502, quota(0, 40), None),
        (429, quota(0, 7200) | {"retry-after": "1"}, 1),
        (429, quota(0, 60) | {"retry-after": "60000"}, 60000),
        (503, quota(5, 600) | {"retry-after": "601"}, None),
        (429, quota(5, 600) | {"retry-after": "601"}, 601),
        (503, quota(5, 600) | {"retry-after": "30"}, 30),
        (429, {"retry-after": "1 Jan 99999999999 00:00 GMT"}, None),
        (429, {"retry-after": "-1"}, None),
        (429, {}, None),
        (500, {"retry-after": "7"}, None),
    ],
)
def test_retry_after(status, headers, seconds):
    assert FetchFailure.from_answer("", status, headers, NOW).retry_after == seconds


@pytest.mark.parametrize(
    "location", ["//127.9/", "//%31%32%37.0.0.1/", "//0x7f.1/", "//２１３０７０６４３３/"]
)
def test_another_spelling_of_a_private_address_is_not_followed(location):
    attempt = Attempt(SITE)
    outcome = moved(attempt, location.encode().decode("latin-1"))
    assert outcome or not is_private(site_of(safe_url_string(attempt.url)).host)


def test_a_body_may_be_compressed_four_times_over():
    def stacked(count):
        body = reduce(lambda data, _: gzip.compress(data), range(count), b"rules")
        return bounded_reply(200, {"content-encoding": ",".join(["gzip"] * count)}, body, 9999)

    assert stacked(4).body == b"rules"
    with pytest.raises(ValueError, match="more than 4 times"):
        stacked(5)


def test_bodies_are_bounded():
    packed = {"content-encoding": "gzip"}
    assert bounded_reply(200, {}, b"x" * 50, 50)[2:] == (b"x" * 50, False)
    assert bounded_reply(200, packed, gzip.compress(b"x" * 10**6)[:99], 500)[2:] == (
        b"x" * 501,
        True,
    )
    assert bounded_reply(404, packed, b"not gzip", 50).body == b""
    assert bounded_reply(200, {"content-encoding": "utf-8"}, b"x", 50).body == b"x"
    with pytest.raises(ValueError, match="no decoder"):
        bounded_reply(200, {"content-encoding": "compress"}, b"x", 50)


@pytest.mark.parametrize(
    ("encoding", "compress"),
    [
        ("gzip", gzip.compress),
        ("gzip", lambda body: gzip.compress(body[:9]) + gzip.compress(body[9:])),
        ("deflate", zlib.compress),
        ("deflate", lambda body: zlib.compress(body)[2:-4]),
        ("br", brotli.compress),
        ("zstd", zstd.compress),
        ("gzip, br", lambda body: brotli.compress(gzip.compress(body))),
    ],
)
def test_a_compressed_stream_counts_only_if_it_is_whole(encoding, compress):
    body, headers = repr(list(range(9000))).encode(), {"content-encoding": encoding}
    packed = compress(body)
    assert bounded_reply(200, headers, packed, 10**6)[2:] == (body, False)
    assert bounded_reply(200, headers, packed, 30_000)[2:] == (body[:30_001], True)
    with pytest.raises(ValueError, match="ends early"):
        bounded_reply(200, headers, packed[: len(packed) // 2], 10**6)


@pytest.mark.parametrize(
    ("lines", "seconds"),
    [
        ([], None),
        (["Cache-Control: no-store", "Cache-Control: max-age=900"], 0),
        (["Cache-Control: max-age=900", "Cache-Control: public"], 900),
        (['Cache-Control: no-cache="set-cookie", max-age=900', "Age: 100"], 800),
        (["Expires: Sun, 09 Sep 2001 02:46:40 GMT"], 3600),
        (["Expires: -1", "Expires: Sun, 09 Sep 2001 02:46:40 GMT"], 0),
        (["Age: 86000"], 400),
    ],
)
def test_freshness(lines, seconds):
    assert freshness(by_name(line.split(": ") for line in lines), NOW) == seconds


def schedule(failure, attempts):
    outage = Outage("", 0)
    for _ in range(attempts):
        outage.add(failure, 0, 0)
        yield outage.retry_at


@pytest.mark.parametrize(
    ("failure", "expected"),
    [
        (FetchFailure(""), [1, 4, 15, 30, 60, 120, 240, 480]),
        (FetchFailure("", retry_after=90), [90] * 9),
        (FetchFailure("", retry_after=0.1), [1, 1, 1, 1, 1, 2, 3]),
        (FetchFailure("", unresolved=True), [1, 4, 15]),
        (FetchFailure("", unresolved=True, resolver_works=True), [1, 60, 60]),
    ],
)
def test_retries(failure, expected):
    assert list(schedule(failure, len(expected))) == pytest.approx(expected, rel=0.25)


def test_retries_have_jitter_but_keep_a_named_time():
    for failure, least in (FetchFailure(""), 0.75), (FetchFailure("", retry_after=90), 90):
        firsts = {next(schedule(failure, 1)) for _ in range(20)}
        assert (len(firsts), min(firsts) >= least) == (20, True)


@pytest.mark.parametrize(
    ("rule", "path"),
    [
        *(("/*.pdf$", f"/a.pdf{end}") for end in (";", "?", ";?", ";#top")),
        ("/a?q", "/a;?q"),
        ("/a/no", "/a//../no"),
        ("/no", "/a//../no"),
        ("/a//no", "/b/../a//no"),
    ],
)
def test_a_url_is_denied_if_it_may_arrive_as_a_forbidden_one(rule, path):
    rules = Rules(FetchedFile("", 200, 0, f"User-agent: *\nDisallow: {rule}".encode()))
    assert rules.denial(f"http://h{path}", "a").rule == f"Disallow: {rule}"
    assert rules.denial("http://h/a.pdf;b", "a") is rules.denial("http://h/a.pdf%3B", "a") is None


@pytest.mark.parametrize("path", ["/a/../no", "/a/%2e%2E/no?x", "/./no", "/no/../yes"])
def test_dot_segments_are_no_way_round_a_rule(path):
    rules = Rules(fetched(b"User-agent: *\nDisallow: /no"))
    assert rules.denial(f"http://h{path}", "a").line == 2
    assert rules.denial("http://h/.no/a/../b", "a") is None


@pytest.mark.parametrize(
    ("url", "expected"),
    [
        ("HTTP://me:pw@Example.COM.:80/a?b", "http://example.com/robots.txt"),
        pytest.param(f"http://me:{'x' * 9999}@a.com", "http://a.com/robots.txt", id="long"),
        ("https://example.com:80", "https://example.com:80/robots.txt"),
        ("https://Bücher.example/", "https://xn--bcher-kva.example/robots.txt"),
        ("http://[::1]:8/", "http://[::1]:8/robots.txt"),
    ],
)
def test_robots_url(url, expected):
    assert robots_url(url) == expected


@pytest.mark.parametrize(
    "url", ["", "a.com", "ftp://a/", "http://", "http://a:99999", "http://a b"]
)
def test_urls_without_a_site(url):
    with pytest.raises(ValueError, match="not a valid"):
        robots_url(url)


@pytest.mark.parametrize("field", ['"day";r=5;t=30', '"day";a=5;w=30'])
def test_each_draft_of_ratelimit_is_read(field):
    assert announced_quota({"ratelimit": field}, 0) == (5, 30, "RateLimit")
