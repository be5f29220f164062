"""The same questions to both parsers, and each place where they differ on purpose."""

import inspect
from collections.abc import Iterator
from itertools import product

import pytest
from protego import Protego

from scrapy_robots_plus import RobotsTxt

FILES = [
    "",
    "<html><body>Not here</body></html>",
    "Disallow: /shop\nSitemap: https://h.test/a.xml\nHost: one.test\nHost: two.test",
    "User-agent: *\nDisallow: /\nAllow: /shop/index.html\nAllow: /$",
    "User-agent: *\nDisallow: /shop\nAllow: /shop/cart\nDisallow: /*.pdf$\nDisallow: /*?sort=",
    "user agent mybot\ndisalow /shop\ncrawl delay 2.5\nsite-map: https://h.test/b.xml",
    "User-agent: mybot\r\nUser-agent: other\rDisallow: /caf%c3%a9\r\nUser-agent: *\r\nDisallow: *",
    "User-agent: MyBot\nDisallow: /shop\nUser-agent: *\nAllow: /\nUser-agent: mybot\nDisallow: /a",
    "User-agent: mybot-news\nDisallow: /a\nUser-agent: my*bot\nDisallow: /café # note",
    "User-agent: *\nRequest-rate: 3/2m 0900-1730\nVisit-time: 130 0600\nCrawl-delay: never",
    "User-agent: *\nDisallow: /a$\nDisallow: /a%2Fb\nDisallow: http://h.test/shop\nDisallow: shop",
]
AGENTS = ["mybot", "MyBot-News/1.0", "Mozilla/5.0 (compatible; Other/2)", "stranger", "*"]
PATHS = "/ /a /a$ /a/b /a%2fb /shop/ /shop/cart?sort=1 /café /x.pdf /x.pdf?1 /robots.txt".split()  # noqa: SIM905


def ask(parser, content, member, *arguments):
    answer = getattr(parser.parse(content), member)
    answer = answer(*arguments) if callable(answer) else answer
    return list(answer) if isinstance(answer, Iterator) else answer


@pytest.mark.parametrize("content", FILES)
def test_both_give_the_same_answers(content):
    questions = [
        ("sitemaps",),
        ("preferred_host",),
        *product(["crawl_delay", "request_rate", "visit_time"], AGENTS),
        *product(["can_fetch"], [f"https://h.test{path}" for path in PATHS], AGENTS),
    ]
    for question in questions:
        assert ask(RobotsTxt, content, *question) == ask(Protego, content, *question), question


@pytest.mark.parametrize("member", ["can_fetch", "crawl_delay", "request_rate", "visit_time"])
def test_the_same_signatures(member):
    ours, theirs = (inspect.signature(getattr(cls, member)) for cls in (RobotsTxt, Protego))
    assert list(ours.parameters) == list(theirs.parameters)


ALL = "User-agent: *\n"
# The reason: the file, the question, our answer and Protego's.
DIFFERENCES = {
    "only a rule ends a run of agent lines (RFC 9309 section 2.2.4)": (
        "User-agent: a\nCrawl-delay: 1\nUser-agent: b\nDisallow: /",
        ("can_fetch", "/x", "a"),
        (False, True),
    ),
    "a name matches a whole token (section 2.2.1)": (
        "User-agent: foo\nDisallow: /",
        ("can_fetch", "/x", "foobar"),
        (True, False),
    ),
    "a version is no part of a name": (
        "User-agent: foo/2\nDisallow: /",
        ("can_fetch", "/x", "foo/3"),
        (False, True),
    ),
    "a star with a remark is a star, as for Google": (
        "User-agent: * (all)\nDisallow: /",
        ("can_fetch", "/x", "a"),
        (False, True),
    ),
    "a contact URL is no name": (
        "User-agent: example\nDisallow: /",
        ("can_fetch", "/x", "Bot (+https://example.com)"),
        (True, False),
    ),
    "a crawler's own name beats a browser's": (
        "User-agent: mozilla\nAllow: /\nUser-agent: me\nDisallow: /",
        ("can_fetch", "/x", "Mozilla/5.0 (compatible; Me)"),
        (False, True),
    ),
    "only CR and LF end a line (section 2.2)": (
        ALL + "# note\x0cDisallow: /",
        ("can_fetch", "/x", "a"),
        (True, False),
    ),
    "a BOM does not hide the first group": (
        "\ufeff" + ALL + "Disallow: /",
        ("can_fetch", "/x", "a"),
        (False, True),
    ),
    "an escaped slash in a query is a slash (figure 4)": (
        ALL + "Disallow: /?to=a/b",
        ("can_fetch", "/?to=a%2Fb", "a"),
        (False, True),
    ),
    "? and & count as one octet each when rules are ranked (section 2.2.2)": (
        ALL + "Allow: /*?\nDisallow: /page",
        ("can_fetch", "/page?x", "a"),
        (False, True),
    ),
    "the $ that ends an Allow rule is never a dollar sign (section 2.2.3)": (
        ALL + "Disallow: /\nAllow: /$",
        ("can_fetch", "/$x", "a"),
        (False, True),
    ),
    "the longest delay breaks none of them": (
        ALL + "Crawl-delay: 9\nCrawl-delay: 2",
        ("crawl_delay", "a"),
        (9, 2),
    ),
    "a delay with a unit is still a delay": (
        ALL + "Crawl-delay: 10s",
        ("crawl_delay", "a"),
        (10, None),
    ),
}


@pytest.mark.parametrize("reason", DIFFERENCES)
def test_deliberate_differences(reason):
    content, question, answers = DIFFERENCES[reason]
    assert (ask(RobotsTxt, content, *question), ask(Protego, content, *question)) == answers


def test_bytes_are_accepted_so_that_the_charset_rules_can_apply():
    assert RobotsTxt.parse(b"Host: a").preferred_host == "a"
    with pytest.raises(TypeError):
        Protego.parse(b"Host: a")
