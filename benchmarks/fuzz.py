"""Mutates all that the plugin reads, and stops at the first input that raises or stalls."""

import gzip
import io
import json
import os
import random
import time
import warnings
from argparse import ArgumentParser
from contextlib import redirect_stderr, redirect_stdout, suppress
from hashlib import sha256
from pathlib import Path
from tempfile import TemporaryDirectory

from scrapy_robots_plus import RobotsTxt, cli
from scrapy_robots_plus.core.pacing.pauses import Pause, covers, widened
from scrapy_robots_plus.core.rules.bodies import Reply, bounded_reply
from scrapy_robots_plus.core.rules.fetching import Attempt, FetchedFile
from scrapy_robots_plus.core.rules.quotas import announced_quota
from scrapy_robots_plus.core.rules.rules import Rules
from scrapy_robots_plus.features.purposes.directives import HEADERS, read_directives
from scrapy_robots_plus.features.purposes.policy import preferences
from scrapy_robots_plus.features.purposes.tdmrep import TdmRep
from scrapy_robots_plus.features.purposes.usage import robots_preferences
from scrapy_robots_plus.features.signing.keys import new_pem
from scrapy_robots_plus.robotstxt.lint import lint
from scrapy_robots_plus.urls import site_of
from tests.lab.crawl import private_home

FILE = """User-agent: bot/1 (+http://a.test)
User-agent: *
Disallow: /a*b$ # note
Allow: /é/index.html
Disallow: /?q=%2F*
Crawl-delay: 1.5s
Request-rate: 1/5m 0100-0200
Visit-time: 0100-0200
Content-Usage: /a train-ai=n;a=1, search=y
Content-Signal: search=no
Sitemap: http://a.test/
""".encode()
TAGS = [
    b"bot: noindex, unavailable_after: Friday, 25-Jun-10 15:00:00 PST, max-snippet: 5",
    b"unavailable_after: 2010-06-25T15:00:00.5+02:00",
    b'train-ai=n;a=:YQ==:, b=(1 2.5 "c"), d=@1, e=%"x", f=?1',
    b"Fri, 25 Jun 2010 15:00:00 GMT",
    b'"a";r=0;t=30, "b";r=5;t=1.5',
    b"limit=10, remaining=0, reset=1700000000",
    b"id=1; Domain=a.test; Max-Age=5; Expires=Fri, 25 Jun 2010 15:00:00 GMT",
    b"17",
    b"2026-12-31T10:00:00Z",
]
URLS = [b"http://a.test/a/../xb?q=%2Fa", b"//me:pw@[::1]:80/%C3%A9/", "https://é.test/é/".encode()]
TDMREP = b'[{"location": "/a*b$", "tdm-reservation": 1}, {"location": "/", "tdm-reservation": "0"}]'
LISTS = [
    b'title,url\n"a, b",https://a.test/a\n;;\n',
    b"https://a.test/a;b c\nme:pw@a.test/b;d\n",
    b'[\n{"url": "https://a.test/a", "n": 1},\n{"url": "/b"}\n]',
]
TERMS = b"""["*.a.test"]
allow = ["/a*b$"]
disallow = "/%2f"
delay = 1.5
licensed = ["search"]
["http://a.test:80"]
if_unreachable = "allow"
note = 2026-12-01
"""
SITEMAP = (
    b'<?xml version="1.0"?><urlset xmlns="a"><url><loc>http://a.test/&amp;</loc></url></urlset>'
)
KEYS = [new_pem(), b'{"kty": "OKP", "crv": "Ed25519", "d": "%b"}' % (b"A" * 43)]
RUN = {"obey": True, "obey_crawl_delay": True, "pace_by": "host"}
RUN |= dict.fromkeys(["purposes", "also_obey", "disallow_statuses", "ignore_hosts"], ())
ABOUT = {"url": "http://a.test/", "sha256": sha256(FILE).hexdigest(), "agent": "bot"}
EVENTS = [
    {"event": "run", "spider": "a", **RUN},
    {"event": "rules", "status": 200, "charset": None, "truncated": False, "text": FILE.decode()},
    {"event": "pause", "started": 1, "seconds": 2},
    {"event": "pause", "started": 1, "seconds": 90, "paths": "/a/*"},
    *({"event": "request", "started": at, "ended": at + 1, "delay": 1.5} for at in (2, 9)),
    {"event": "refusal", "cause": "HTTP 429", "learned_delay": 0.25},
    {"event": "terms", "number": 0, "terms": {"allow": ["/a"], "delay": 1}},
    {"event": "denial", "reason": "disallowed", "detail": "a", "rule": "b", "line": 3, "terms": 0},
]
TRAIL = "".join(
    json.dumps({"time": "1", "run": "a", **ABOUT, **one}) + "\n" for one in EVENTS
).encode()
PIECES = [bytes([byte]) for byte in b"\0\r\n\t *$%/?#:=,;()[]@.+-019eZ\xff"]
PIECES += [text.encode() for text in ("\ufeff", "İ", "٣", "²", "\u2028", "\xa0", "9" * 30, "%2f")]
CHARSETS = [None, None, None, "utf-16", "shift_jis", "cp1251", "utf-7", "idna"]


def mutate(rng, seed):
    data = bytearray(seed)
    for _ in range(rng.randrange(8)):
        at, start = rng.randrange(len(data) + 1), rng.randrange(len(seed))
        piece = rng.choice([rng.choice(PIECES), rng.randbytes(1), seed[start : start + 12], b""])
        data[at : at + rng.randrange(4)] = piece * (5000 if rng.random() < 0.002 else 1)
    return bytes(data)


def exercise(content, charset, tag, url):
    robots = RobotsTxt.parse(content, charset)
    for agent in ("bot", tag):
        assert robots.explain(url, agent).allowed == robots.can_fetch(url, agent)
        robots.rule_depth("allow", url, agent)
        said = robots_preferences(robots, url, agent)
    robots.as_dict()
    lint(content, charset)
    rules = Rules(FetchedFile("", 200, 0, content, charset))
    rules.denial(url, "bot")
    preferences(rules, url, "bot")
    read_directives([(name, tag) for name in HEADERS], [("robots", tag)], "bot", 0, said)
    names = "retry-after date cache-control expires age content-type set-cookie ratelimit"
    headers = dict.fromkeys([*names.split(), "x-ratelimit-remaining", "x-ratelimit-reset"], tag)
    announced_quota(headers, 0)
    pauses = [Pause(f"/{tag}"), Pause(f"/{tag}/a"), Pause(f"/{url}")]
    assert covers(widened(pauses[-1], pauses), f"/{url}")
    for status in (200, 302, 503):
        attempt = Attempt(site_of("http://a.test"))
        attempt.receive(Reply(status, {**headers, "location": url}), 0)
        assert isinstance(attempt.headers, dict)


def exercise_files(folder, url, tdmrep, packed, urls, trail):
    TdmRep(tdmrep).preferences(url)
    with suppress(ValueError):
        bounded_reply(200, {"content-encoding": "gzip"}, packed, 1000)
    for name, content in {"robots": FILE, "urls.csv": urls, "trail": trail}.items():
        (folder / name).write_bytes(content)
    with redirect_stdout(io.StringIO()), redirect_stderr(io.StringIO()):
        assert cli.main(["check", "--file", f"{folder}/robots", f"{folder}/urls.csv"]) in (0, 1, 2)
        assert cli.main(["verify", f"{folder}/trail"]) in (0, 1, 2)
        assert cli.main(["verify", f"{folder}/trail", "--site", "a.test"]) in (0, 1, 2)
        assert cli.main(["report", f"{folder}/trail", "-o", f"{folder}/page.html"]) in (0, 1, 2)
        assert cli.main(["plan", "--file", f"{folder}/robots", f"{folder}/urls.csv"]) in (0, 2)


def exercise_users_files(folder, terms, sitemap, key):
    for name, content in {"sites.toml": terms, "map.xml": sitemap, "key": key}.items():
        (folder / name).write_bytes(content)
    check = ["check", "--file", f"{folder}/robots"]
    with redirect_stdout(io.StringIO()), redirect_stderr(io.StringIO()):
        assert cli.main([*check, "--sites", f"{folder}/sites.toml", "a.test/a"]) in (0, 1, 2)
        assert cli.main([*check, f"{folder}/map.xml"]) in (0, 1, 2)
        assert cli.main(["directory", f"{folder}/key", "https://a.test"]) in (0, 2)


def main(folder):
    parser = ArgumentParser("fuzz", description=__doc__)
    parser.add_argument("--seconds", type=float, default=180)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    os.environ.update(private_home(folder))
    warnings.simplefilter("error")
    warnings.filterwarnings("ignore", "http.cookiejar bug")  # its own, for a bare Max-Age
    rng, deadline, runs = random.Random(options.seed), time.monotonic() + options.seconds, 0
    while time.monotonic() < deadline:
        tag, url = (
            mutate(rng, rng.choice(seeds)).decode(rng.choice(["latin-1", "utf-8"]), "replace")
            for seeds in (TAGS, URLS)
        )
        case = mutate(rng, FILE), rng.choice(CHARSETS), tag, url
        files = [
            mutate(rng, seed) for seed in (TDMREP, gzip.compress(FILE), rng.choice(LISTS), TRAIL)
        ]
        sitemap = rng.choice([SITEMAP, gzip.compress(SITEMAP)])
        files += [mutate(rng, seed) for seed in (TERMS, sitemap, rng.choice(KEYS))]
        began = time.process_time()
        try:
            exercise(*case)
            exercise_files(folder, url, *files[:4])
            exercise_users_files(folder, *files[4:])
            assert time.process_time() - began < 0.5, "too slow"
        except Exception:
            print(f"Input {runs} failed: {case!r} {files!r}")
            raise
        runs += 1
    print(f"{runs} inputs, no finding")


if __name__ == "__main__":
    with TemporaryDirectory() as scratch:
        main(Path(scratch))
