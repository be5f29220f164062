"""Mutates robots.txt files, tags and URLs, and stops at the first input that raises or stalls."""

import random
import time
import warnings
from argparse import ArgumentParser

from scrapy_robots_plus import RobotsTxt
from scrapy_robots_plus.directives import read_directives, robots_preferences
from scrapy_robots_plus.directives.page import HEADERS
from scrapy_robots_plus.politeness.bodies import Reply
from scrapy_robots_plus.politeness.fetching import Attempt, FetchedFile
from scrapy_robots_plus.politeness.rules import Rules
from scrapy_robots_plus.robotstxt.lint import lint
from scrapy_robots_plus.urls import site_of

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
]
URLS = [b"http://a.test/a/../xb?q=%2Fa", b"//me:pw@[::1]:80/%C3%A9/", "https://é.test/é/".encode()]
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
    Rules(FetchedFile("", 200, 0, content, charset)).denial(url, "bot", ["search"])
    read_directives([(name, tag) for name in HEADERS], [("robots", tag)], "bot", 0, said)
    headers = dict.fromkeys(["retry-after", "date", "cache-control", "content-type"], tag)
    for status in (200, 302, 503):
        Attempt(site_of("http://a.test")).receive(Reply(status, {**headers, "location": url}), 0)


def main():
    parser = ArgumentParser("fuzz", description=__doc__)
    parser.add_argument("--seconds", type=float, default=180)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    warnings.simplefilter("error")
    rng, deadline, runs = random.Random(options.seed), time.monotonic() + options.seconds, 0
    while time.monotonic() < deadline:
        tag, url = (
            mutate(rng, rng.choice(seeds)).decode(rng.choice(["latin-1", "utf-8"]), "replace")
            for seeds in (TAGS, URLS)
        )
        case = mutate(rng, FILE), rng.choice(CHARSETS), tag, url
        began = time.process_time()
        try:
            exercise(*case)
            assert time.process_time() - began < 0.5, "too slow"
        except Exception:
            print(f"Input {runs} failed: {case!r}")
            raise
        runs += 1
    print(f"{runs} inputs, no finding")


if __name__ == "__main__":
    main()
