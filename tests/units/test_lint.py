import pytest

from scrapy_robots_plus.robotstxt.lint import lint

CLEAN = """\ufeff# A file with nothing wrong
User-agent: MJ12bot
User-agent: Two Words
Crawl-delay: 5 # seconds
Disallow: /caf

User-agent: *
Disallow : /café
Allow: *.css$
Content-Signal: search=yes
Sitemap: https://example.com/map.xml
User-agent: last
Disallow: /c
User-agent: *
Crawl-delay: 1
"""


def found(text, **options):
    return [finding[:2] for finding in lint(text.encode(), **options)]


@pytest.mark.parametrize("line_end", ["\n", "\r\n", "\r"])
def test_a_clean_file_has_no_findings(line_end):
    assert found(CLEAN.replace("\n", line_end)) == []


@pytest.mark.parametrize(
    ("line", "code"),
    [
        ("Dissallow: /a", "misspelt-field"),
        ("Disallwo: /a", "misspelt-field"),
        ("Noindex: /a", "unknown-field"),
        ("Disallow /a", "missing-colon"),
        ("Sitemap https://a.test/", "missing-colon"),
        ("/a", "invalid-line"),
        ("Disallow: admin", "no-leading-slash"),
        ("Disallow: https://a.test/admin", "no-leading-slash"),
        ("Disallow: /a /b", "space-in-path"),
        ("Crawl-delay: slow", "bad-delay"),
        ("Request-rate: 0/1", "bad-delay"),
        ("Visit-time: night", "bad-visit-time"),
        ("Sitemap: /map.xml", "relative-url"),
        ("User-agent:", "bad-agent"),
        ("User-agent: a/1.0", "bad-agent"),
        ("\ufeffUser-agent: a", "stray-characters"),
        ("\ufeffDisallow: /", "stray-characters"),
    ],
)
def test_line_findings(line, code):
    assert found(f"User-agent: *\n{line}\n") == [(2, code)]


def test_an_invisible_character_is_not_called_a_space():
    (finding,) = lint("User-agent: *\nDisallow: /a\u200b".encode())
    assert "invisible" in finding.message


def test_file_findings():
    assert found("Disallow: /\nCrawl-delay: 1") == [(1, "outside-group"), (2, "outside-group")]
    assert found("User-agent: a\nCrawl-delay: 1\nUser-agent: b\nDisallow: /") == [
        (2, "falls-through")
    ]
    assert found("\n<!DOCTYPE html>\n<p>a\n<p>b") == [(1, "html")]
    assert found("User-agent: *\nDisallow: /\nDis", truncated=True) == [(3, "oversize")]
    assert [finding.code for finding in lint(CLEAN[1:].encode("utf-16"))] == ["not-utf-8"]
    assert len(found("x\n" * 5000)) == 1000


@pytest.mark.parametrize(
    ("everyone", "named", "is_flagged"),
    [
        ("/admin/", "Disallow: /tmp", True),
        ("/admin/", "Allow: /", True),
        ("/*.pdf$", "Disallow:", True),
        ("/admin/", "Disallow: /admin", False),
        ("/admin/", "Allow: /admin/", False),
        ("/", "Disallow:", False),
        ("/", "Allow: /", False),
    ],
)
def test_a_named_group_that_opens_what_star_closes(everyone, named, is_flagged):
    content = f"User-agent: *\nDisallow: {everyone}\n\nUser-agent: bot\n{named}".encode()
    assert [finding[:2] for finding in lint(content)] == [(4, "no-inheritance")] * is_flagged
