"""The examples in the docs run, and the reference leaves nothing out."""

import doctest
import json
import re
import shlex
import subprocess
import sys
from dataclasses import fields

import pytest

import scrapy_robots_plus
from scrapy_robots_plus.settings import Config

from .lab import links, page
from .lab.crawl import ROOT

PAGES = {
    path.name: path.read_text("utf-8") for path in [ROOT / "README.md", *ROOT.glob("docs/*.md")]
}
ITEMS = {
    "indexer": ["/about", "/art"],
    "corpus": ["/", "/about", "/draft", "/sponsor"],
    "daily": ["/about"],
    "careful": ["/shop/cart"],
}


def examples(language):
    pattern = re.compile(rf"^```{language}\n(.*?)^```", re.DOTALL | re.MULTILINE)
    return [
        pytest.param(code, id=name)
        for name in sorted(PAGES)
        for code in pattern.findall(PAGES[name])
    ]


@pytest.fixture
def site(lab):
    home = links("/about", "/draft", "/art", "/shop/cart") + '<a rel="nofollow" href="/sponsor">'
    pages = {
        "/": page(home),
        "/draft": page(X_Robots_Tag="noindex"),
        "/art": page(X_Robots_Tag="noai"),
    }
    return lab.site("User-agent: *\nDisallow: /shop/\nCrawl-delay: 2\n", pages, host="127.0.0.1")


@pytest.mark.parametrize("code", examples("pycon"))
def test_sessions(code, site):
    code = code.replace("https://example.com", site.origin)
    results = doctest.DocTestRunner().run(doctest.DocTestParser().get_doctest(code, {}, "", "", 0))
    assert results.attempted > results.failed == 0


@pytest.mark.parametrize("code", examples("python"))
def test_spiders_and_settings(code, site, lab):
    if name := re.search(r'name = "(\w+)"', code):
        (lab.folder / "spider.py").write_text(code.replace("https://example.com", site.origin))
        crawl = lab.crawl(command=["runspider", "../spider.py", "-o", "-:json"])
        assert sorted(item["url"] for item in json.loads(crawl.out)) == list(
            map(site.url, ITEMS[name[1]])
        )
    elif "client.turn" in code:
        exec(code.replace("https://example.com", site.origin), {})
        assert site.paths == ["/", "/about"]
        assert site.gaps[0] >= 2
    else:
        exec(code, {}, settings := {})
        urls = [site.url(path) for path in ("/shop/cart", "/about", "/draft")]
        if "SPIDER_MIDDLEWARES" in settings:
            crawl = lab.crawl(urls[1:], settings, ROBOTS_PLUS_PURPOSES=["search"])
            assert crawl.urls("item") == [site.url("/about")]
        elif "ROBOTSTXT_PARSER" in settings:
            site.answers["/robots.txt"] = "User-agent: *\nDisallow: /shop/\n".encode("utf-16")
            lab.crawl(urls[:2], settings, ROBOTSTXT_OBEY=True, CONCURRENT_REQUESTS=1)
            assert site.paths == ["/about"]
        else:
            assert lab.crawl(urls, settings).reasons == ["disallowed"]
            assert site.gaps[0] >= 2


@pytest.mark.parametrize("code", examples("console"))
def test_commands(code, site):
    command, output = re.sub(r"(https://)?example\.com", site.origin, code).split("\n", 1)
    arguments = [sys.executable, "-m", "scrapy_robots_plus", *shlex.split(command)[2:]]
    assert subprocess.run(arguments, capture_output=True, text=True).stdout == output


def test_every_name_setting_and_stat_is_in_the_reference():
    source = "".join(path.read_text("utf-8") for path in ROOT.glob("scrapy_robots_plus/**/*.py"))
    for name in scrapy_robots_plus.__all__:
        assert getattr(getattr(scrapy_robots_plus, name), "__name__", name) == name
        assert f"`{name}" in PAGES["api.md"]
    for name in {field.name for field in fields(Config)} - {"interactive"}:
        assert f"| `ROBOTS_PLUS_{name.upper()}`" in PAGES["settings.md"]
    for stat in re.findall(r'inc_value\(f?"([\w/]+)', source):
        assert f"| `{stat}" in PAGES["settings.md"]
