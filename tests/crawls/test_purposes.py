"""What a site says about the use of its pages."""

import json

import pytest

from ..lab import MIDDLEWARE, links, page
from .common import since_2_20

ROBOTS = """User-agent: *
Content-Signal: /members/ search=no
Content-Usage: /art/ train-ai=n
Sitemap: https://example.com/map.xml
"""
PAGES = {
    "/header": page(links("/followed"), X_Robots_Tag=["otherbot: nofollow", "noindex"]),
    "/none": page('<META content="None" NAME="TestBot">' + links("/hidden")),
    "/quoted": page(
        '<!-- <meta name="robots" content="none"> -->'
        '<script>x = \'<meta name="robots" content="none">\'</script>'
        '<meta name="otherbot" content="none"><meta name="robots"><meta>'
    ),
    "/file": page("%PDF", Content_Type="application/pdf", X_Robots_Tag="noindex, noai"),
    "/json": page('{"a": 1}'),
    "/tdm": page('<html><p>early</html><html><meta name="tdm-reservation" content="1">'),
    "/members/1": page(""),
    "/art/1": page("\0<<<"),
}


def crawl_all(lab, spider="plain", **settings):
    site = lab.site(ROBOTS, PAGES)
    urls = [site.url(path) for path in PAGES]
    crawl = lab.crawl(urls, command=["crawl", spider], spider={"follow": True}, **settings)
    return site, crawl, {url.removeprefix(site.origin) for url in crawl.urls("item")}


@pytest.mark.parametrize("spider", ["plain", "async"])
def test_an_indexer(lab, spider):
    site, crawl, items = crawl_all(lab, spider, ROBOTS_PLUS_PURPOSES=["search"])
    assert items == {"/followed", "/quoted", "/json", "/tdm", "/art/1"}
    assert not {"/hidden", "/members/1"} & set(site.paths)
    assert crawl.reasons == ["purpose"]
    assert crawl.stats["robots_plus/dropped/item"] == 3
    assert crawl.stats["robots_plus/dropped/nofollow"] == 1
    assert crawl.log.count("INFO: Dropped an item") == 1
    assert "nofollow (testbot meta tag)" in crawl.log


def test_a_training_crawl(lab):
    _, _, items = crawl_all(lab, ROBOTS_PLUS_PURPOSES="ai-train")
    assert items == {"/header", "/followed", "/none", "/quoted", "/json", "/members/1"}


@pytest.mark.parametrize(
    "settings", [{}, {"ROBOTS_PLUS_PURPOSES": ["search"], "ROBOTS_PLUS_IGNORE_HOSTS": "site0.test"}]
)
def test_nothing_is_dropped_without_a_purpose_or_on_your_own_site(lab, settings):
    _, _, items = crawl_all(lab, **settings)
    assert items == {*PAGES, "/followed", "/hidden"}


def test_callbacks_can_ask_without_a_purpose_or_a_second_fetch(lab):
    site = lab.site(ROBOTS, PAGES)
    exempt = {"url": site.url("/file"), "meta": {"dont_obey_robotstxt": True}}
    crawl = lab.crawl([site.url("/none"), site.url("/art/1"), exempt], command=["crawl", "asking"])
    answers = {note["url"].removeprefix(site.origin): note for note in crawl.notes("answer")}
    assert answers["/none"]["refusals"] == [
        ["search", False, "testbot meta tag", "noindex", None],
        None,
    ]
    assert answers["/art/1"]["refusals"][1][2:] == [
        "robots.txt",
        "Content-usage: /art/ train-ai=n",
        3,
    ]
    assert answers["/art/1"]["sitemaps"] == ["https://example.com/map.xml"]
    assert answers["/file"]["sitemaps"] is None
    assert all(answers["/file"]["refusals"])
    assert all(answer["same"] for answer in answers.values())
    assert len(site.fetches) == 1


def test_a_purpose_without_the_spider_middleware_draws_a_warning(lab):
    crawl = lab.crawl([], MIDDLEWARE, ROBOTS_PLUS_PURPOSES=["search"])
    assert '"scrapy_robots_plus.PurposeMiddleware": 100' in crawl.log


@pytest.mark.parametrize("in_a_file", [False, pytest.param(True, marks=since_2_20)])
def test_a_meta_tag_counts_whatever_type_its_page_is_served_as(lab, in_a_file):
    tagged = '<?xml version="1.0"?><html><head><meta name="robots" content="noai"/></head></html>'
    pages = {
        "/xml": page(tagged, Content_Type="application/xml"),
        "/twice": page(tagged, Content_Type="text/html, text/html"),
        "/json": page(json.dumps([tagged.replace('"', "'")]), Content_Type="application/json"),
    }
    site = lab.site(ROBOTS, pages)
    requests = [
        {"url": site.url(path), "meta": {"body_file": path[1:]} if in_a_file else {}}
        for path in pages
    ]
    crawl = lab.crawl(requests, ROBOTS_PLUS_PURPOSES=["ai-train"])
    assert crawl.urls("item") == [site.url("/json")]
    assert crawl.stats["robots_plus/dropped/item"] == 2
