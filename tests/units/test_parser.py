"""Verdicts and values. `rfc` tests follow RFC 9309; `lenient` ones go beyond it."""

import subprocess
import sys
from datetime import time

import pytest

from scrapy_robots_plus import RobotsTxt, RobotsTxtParser, Verdict


def allowed(rules, path):
    return RobotsTxt.parse(f"User-agent: *\n{rules}").can_fetch(f"https://h.test{path}", "bot")


@pytest.mark.parametrize(
    ("rules", "path", "expected"),
    [
        ("Disallow: /a", "/ab", False),
        ("Disallow: /a", "/A", True),
        ("Disallow:", "/a", True),
        ("Disallow: /", "", False),
        ("Disallow: /?q", "?q=1", False),
        ("Disallow: /", "/robots.txt", True),
        ("Disallow: /", "/robots.txt.bak", False),
        ("Disallow: *", "/a", False),
        ("Disallow: /a\nAllow: /a", "/a", True),
        ("Disallow: /a*\nAllow: /*b", "/ab", True),
        ("Allow: /a*\nDisallow: /*b", "/ab", True),
        ("Allow: /a\nDisallow: /a/b\nAllow: /a/b/c", "/a/b/d", False),
        ("Allow: /ab\nDisallow: /a**", "/ab", False),
        ("Disallow: /*.pdf$", "/a.pdf#top", False),
        ("Disallow: /*.pdf$", "/a.pdf?x", True),
        ("Disallow: /ab*bc$", "/abc", True),
        ("Disallow: /*x*y*z", "/z/y/x", True),
        ("Disallow: /a$b", "/a$b", False),
        ("Disallow: /\nAllow: /$", "/$", False),
        ("Disallow: /%7euser", "/~user", False),
        ("Disallow: /ü", "/%c3%bc", False),
        ("Disallow: /a b", "/a%20b", False),
        ("Disallow: /a%2fb", "/a/b", True),
        ("Disallow: /a/b", "/a%2Fb", True),
        ("Disallow: /a%2Ab", "/axb", True),
        ("Disallow: /a%2Ab", "/a*b", False),
        ("Disallow: /5%off", "/5%25off", False),
        ("Disallow: /a%2F", "/a%252F", True),
        ("Disallow: /?to=a/b", "/?to=a%2Fb", False),
        ("Disallow: /*?to=a%2Fb", "/x?to=a/b", False),
        ("Disallow: /*/b", "/?to=a%2Fb", True),
    ],
)
def test_rfc_paths(rules, path, expected):
    assert allowed(rules, path) is expected


@pytest.mark.parametrize(
    ("rules", "path", "expected"),
    [
        ("  DISALLOW\t :  /a  # why", "/a", False),
        ("Disallow /a", "/a", False),
        ("Dissalow: /a", "/a", False),
        ("\u200bDisallow:\xa0/a", "/a", False),
        ("\ufeffDisallow: /a", "/a", True),
        ("Disallow /a: because", "/a", True),
        ("Disallow: a", "/a", True),
        ("# one line\x0c\x85\u2028Disallow: /a", "/a", True),
        ("Disallow: /*%", "/a%20b", False),
        ("Disallow: /a$", "/a$b", False),
        ("Disallow: /\nAllow: /d/index.html", "/d/", True),
        ("Disallow: /\ud800", "/\ud800", False),
    ],
)
def test_lenient_lines(rules, path, expected):
    assert allowed(rules, path) is expected


@pytest.mark.parametrize(
    ("names", "user_agent", "expected"),
    [
        (["foo"], "FooBar/1", None),
        (["bar"], "foo-bar", None),
        (["foo"], "foo_bar", None),
        (["foo", "*"], "Foo-News/2", "foo"),
        (["foo", "foo-news"], "Foo-News/2", "foo-news"),
        (["FOO/3.1"], "foo", "foo"),
        (["foo 3.1"], "foo/2", "foo"),
        (["* (all)"], "foo", "*"),
        (["foo*"], "foo", "foo"),
        (["r2 d2"], "R2 D2/1.0", "r2 d2"),
        (["r2 d2", "*"], "R2", "*"),
        (["example", "bot"], "Mine/1 (+https://example.com/bot; bot@example.com)", None),
        (["Mozilla", "me"], "Mozilla/5.0 (compatible; Me/1)", "me"),
        (["Mozilla", "*"], "Mozilla/5.0 (compatible; Me/1)", "mozilla"),
        (["Mozilla/4.0 (compatible; Old)", "*"], "Mozilla/5.0 (compatible; Me/1)", "*"),
        (["", "*"], "", "*"),
    ],
)
def test_which_group_covers_an_agent(names, user_agent, expected):
    robots = RobotsTxt.parse("".join(f"User-agent: {name}\nDisallow: /\n" for name in names))
    assert robots.explain("/", user_agent).group == expected


GROUPS = RobotsTxt.parse(
    """# Shop
Disallow: /ignored
User-agent: slow # for them
Crawl-delay: 60
Sitemap: https://h.test/1.xml

User-agent: a
Unknown: field
User-agent: b
Crawl-delay: 2
Request-rate: 1/5s 0100-0200
Visit-time: 0400-0845
Disallow: /x/
Allow: /x/y/z
Host: h.test
License: https://h.test/license.xml

User-agent: a
Crawl-delay: 1
Disallow: /*.gif$
"""
)


def test_rfc_groups_merge_and_only_rules_end_one():
    assert GROUPS.explain("/a.gif", "a") == Verdict(False, "a", "Disallow: /*.gif$", 20)
    assert GROUPS.explain("/x/", "slow") == Verdict(False, "slow", "Disallow: /x/", 13)
    assert str(GROUPS.explain("/x/y/z", "a")) == "Allow: /x/y/z (line 14, group a)"
    assert str(GROUPS.explain("/a.gif", "b")) == "no rule applies (group b)"
    assert str(GROUPS.explain("/ignored", "c")) == "no group covers this agent"
    assert not GROUPS.explain("/x/", "a")


def test_records_belong_to_the_agents_directly_above():
    assert [GROUPS.crawl_delay(name) for name in ("slow", "a", "b", "c")] == [60, 2, 2, None]
    assert GROUPS.request_rate("b") == (1, 5, time(1), time(2))
    assert GROUPS.visit_time("a") == (time(4), time(8, 45))
    assert GROUPS.group("a").records.delay_seconds == 5


def test_as_dict_and_site_wide_lines():
    shared = {"allow": ["/x/y/z"], "disallow": ["/x/"]}
    assert GROUPS.as_dict() == {
        "comments": ["Shop", "for them"],
        "agents": {"slow": shared, "a": {**shared, "disallow": ["/x/", "/*.gif$"]}, "b": shared},
        "sitemaps": ["https://h.test/1.xml"],
    }
    assert GROUPS.preferred_host == "h.test"
    assert list(GROUPS.licenses) == ["https://h.test/license.xml"]


def test_rule_depth():
    depths = [GROUPS.rule_depth(kind, "/x/y/z/w", "a") for kind in ("allow", "disallow")]
    assert depths == [3, 1]
    assert GROUPS.rule_depth("allow", "/x/q", "a") == GROUPS.rule_depth("disallow", "/x/", "c") == 0
    with pytest.raises(ValueError, match="allow"):
        GROUPS.rule_depth("deny", "/", "a")


@pytest.mark.parametrize(
    ("value", "seconds"),
    {
        "1.5": 1.5,
        "1,5": 1.5,
        ".5": 0.5,
        "1e1": 10,
        "0": 0,
        "3 Seconds": 3,
        "500ms": 0.5,
        "2 min": 120,
        "1h": 3600,
        **dict.fromkeys(["", "-1", "nan", "inf", "1e999", "9" * 5000, "soon", "1 2"]),
    }.items(),
    ids=lambda value: str(value)[:10],
)
def test_delay_spellings(value, seconds):
    assert RobotsTxt.parse(f"User-agent: *\nCrawl-delay: {value}").crawl_delay("a") == seconds


@pytest.mark.parametrize("value", ["0/5", "1/0", "1", "a/b", "9" * 5000 + "/1", "2500-0100"])
def test_unusable_rates_and_times(value):
    robots = RobotsTxt.parse(f"User-agent: *\nRequest-rate: {value}\nVisit-time: {value}")
    assert robots.request_rate("a") is robots.visit_time("a") is None


@pytest.mark.parametrize("value", ["1/10m", "1/10 m", "1 / 10 minutes", "1/600"])
def test_rate_spellings(value):
    assert RobotsTxt(f"User-agent: *\nRequest-rate: {value}").request_rate("a")[:2] == (1, 600)


TEXT = "User-agent: *\nDisallow: /café\n"


@pytest.mark.parametrize(
    ("content", "charset"),
    [
        (TEXT.encode("utf-8-sig"), "iso-8859-1"),
        (TEXT.encode("utf-16"), "utf-8"),
        (TEXT.encode("utf-32"), None),
        (TEXT.encode("utf-16-le"), "utf-16le"),
        (TEXT.encode("cp1252"), "iso-8859-1"),
        (b"\xef\xbb\xbf\xef\xbb\xbf" + TEXT.encode(), None),
        (b"\xef\xbb" + TEXT.encode(), None),
        (b"# \xff\r" + TEXT.encode(), None),
        *((TEXT.encode(), wrong) for wrong in ("cp1251", "utf-16", "hex", "idna", "iso-2022-kr")),
    ],
)
def test_encodings_and_wrong_labels(content, charset):
    robots = RobotsTxt.parse(content, charset)
    assert not robots.can_fetch("https://h.test/caf%C3%A9", "a")
    assert robots.explain("/café", "a").line in (2, 3)
    assert robots.can_fetch("https://h.test/cafe", "a")


def test_a_rule_matches_the_files_own_bytes_too():
    assert not RobotsTxt.parse(TEXT.encode("cp1252")).can_fetch("/caf%E9", "a")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
def test_a_cut_line_is_dropped(encoding):
    content = "User-agent: *\nDisallow: /a\nAllow: /a/and-more".encode(encoding)[:-9]
    robots = RobotsTxt.parse(content, truncated=True)
    assert robots.as_dict()["agents"] == {"*": {"allow": [], "disallow": ["/a"]}}


def test_a_long_url_is_checked_against_many_wildcards_or_clearly_refused():
    url = "/" + "ab" * 10000
    unlike = "".join(f"Disallow: /*x{number}\n" for number in range(20000))
    assert allowed(unlike, url)
    assert not allowed(unlike + "Disallow: /*baba", url)
    alike = "".join(
        f"Allow: /{number:b}\n".replace("0", "*a").replace("1", "*b") for number in range(9000)
    )
    verdict = RobotsTxt.parse(f"User-agent: *\n{alike}").explain(url, "a")
    assert not verdict.allowed
    assert "too long to check" in str(verdict)


def test_only_text_and_bytes_parse():
    with pytest.raises(TypeError, match="NoneType"):
        RobotsTxt.parse(None)


def test_scrapys_parser_interface():
    parser = RobotsTxtParser.from_crawler(None, b"User-agent: a\nCrawl-delay: 3\nDisallow: /x")
    assert not parser.allowed(b"https://h.test/x", b"A/1 \xff")
    assert parser.crawl_delay("a") == 3


def test_the_parser_client_and_commands_do_not_import_scrapy():
    code = """if True:
        import sys, scrapy_robots_plus as plus, scrapy_robots_plus.cli.check
        plus.RobotsTxt, plus.RobotsClient
        assert not hasattr(plus, "missing")
        sys.exit("scrapy" in sys.modules)
    """
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


def test_answers_stay_right_when_every_request_has_a_new_agent():
    robots = RobotsTxt("".join(f"User-agent: bot{n}\nDisallow: /{n}$\n" for n in range(100)))
    for number in [*range(100)] * 2:
        assert robots.explain(f"/{number}", f"Bot{number}/1").line == 2 * number + 2
        assert robots.can_fetch(f"/{number + 1}", f"Bot{number}/2")


def test_a_huge_rule_is_cut_in_messages():
    verdict = RobotsTxt("User-agent: *\nDisallow: /" + "*" * 100_000).explain("/", "a")
    assert str(verdict).endswith("*... (line 2, group *)")
    assert len(str(verdict)) < 400


@pytest.mark.parametrize(
    ("agent", "group"),
    [
        ("AcmeBot/1.0 (like Googlebot)", "acmebot"),
        ("Other/1.0 (a spider; like Googlebot)", "*"),
        ("Other/1.0 like Googlebot", "*"),
        ("Other/1.0 (compatible; AcmeBot/2; like Googlebot)", "acmebot"),
        ("Mozilla/5.0 (X11; AcmeBot) Chrome/1", "acmebot"),
        ("Mozilla/5.0 (KHTML, like Gecko; compatible; Googlebot/2.1) Chrome/1", "googlebot"),
        ("Mozilla/5.0 (KHTML, like Gecko, AcmeBot/1.0) Chrome/1", "acmebot"),
        ("AcmeBot/1.0 (Linux (x64); like Gecko; Googlebot)", "acmebot"),
        ("Second/1.0", "second"),
        ("AcmeBot/1.0+http://googlebot.test", "acmebot"),
        ("AcmeBot/http://a.test", "acmebot"),
        ("Mozilla/5.0 (AcmeBot) URL:http://a.test +contact", "acmebot"),
        ("AcmeBot/1.0-googlebot@a.test", "acmebot"),
        ("AcmeBot: http://a.test", "acmebot"),
        ("AcmeBot+(+http://a.test)", "acmebot"),
        ("Mozilla/5.0+(compatible;+AcmeBot/1.0;++http://a.test)", "acmebot"),
    ],
)
def test_which_words_name_the_crawler(agent, group):
    names = ["Googlebot", "spider", "AcmeBot (prices, stock), Second", "*"]
    robots = RobotsTxt.parse("".join(f"User-agent: {name}\nDisallow: /\n" for name in names))
    assert robots.explain("/", agent).group == group


@pytest.mark.parametrize(
    "text",
    [
        "<html><head></head><body><pre style='a'>User-agent: *\nDisallow: /a?b&amp;copy</pre>",
        "User-agent: *<br>\r\nDisallow: /a?b&copy<br />\r\n",
        "<html><body>Useragent: *<br>Disallow: /a?b&copy",
        "<p>USER-AGENT: *<br>Disallow: /a?b&copy",
        "User agent: *<br>Disallow: /a?b&copy",
        "# robots<br>User-agent: *</br>Disallow: /a?b&copy",
        "<b>User-agent:</b> *<br>\nDisallow: /a?b&copy",
        "<style>p {}</style>User-agent: *<br>Disallow: /a?b&copy",
        "<p>User-agent: *</p><p><b>Disallow:</b>&nbsp;/a?b&#38;copy</p>",
        "User-agent: *\nDisallow: /a?b&copy<!-- cached -->",
        "User-agent: *\nDisallow: /a?b&copy<!DOCTYPE html>\n<html>",
    ],
)
def test_rules_inside_html_are_read_as_its_text(text):
    assert RobotsTxt.parse(text).explain("/a?b&copy", "bot").rule == "Disallow: /a?b&copy"


def test_a_comment_within_a_rule_opens_nothing_more():
    assert not RobotsTxt("User-agent: *\nDisallow: /\nAllow: /<!--x-->public").can_fetch(
        "/b", "bot"
    )


def test_a_plain_file_with_angle_brackets_is_untouched():
    robots = RobotsTxt.parse("# <html><br>\nUser-agent: *\nDisallow: /<b>&amp;\nCrawldelay: 7")
    assert robots.explain("/<b>&amp;", "bot").rule == "Disallow: /<b>&amp;"
    assert robots.crawl_delay("bot") == 7


@pytest.mark.parametrize(
    ("encoding", "word", "other"),
    [
        ("cp1251", "вход", "выход"),
        ("gbk", "登录", "新闻"),
        ("cp932", "表示", "検索"),
        ("cp1250", "příliš", "pole"),
    ],
)
def test_a_rule_in_a_legacy_encoding_without_a_charset(encoding, word, other):
    text = f"User-agent: *\nDisallow: /{word}\nAllow: /{word}/{other}\n"
    robots = RobotsTxt.parse(text.encode(encoding))
    for path, is_allowed in (word, False), (other, True), (f"{word}/{other}", True):
        assert robots.can_fetch(f"http://a.test/{path}", "Bot") is is_allowed
        assert robots.explain(f"http://a.test/{path}", "Bot").allowed is is_allowed
