import json

import pytest
import scrapy

from ..lab import eventually

INTERFERING = "tests.lab.components.Interfering"
since_2_20 = pytest.mark.skipif(scrapy.version_info < (2, 20), reason="new in Scrapy 2.20")

EVENT_LOOPS = [
    pytest.param({}, id="asyncio"),
    pytest.param({"TWISTED_REACTOR": "twisted.internet.selectreactor.SelectReactor"}, id="select"),
    pytest.param(
        {"TWISTED_REACTOR_ENABLED": False},
        id="reactorless",
        marks=pytest.mark.skipif(scrapy.version_info < (2, 15), reason="new in Scrapy 2.15"),
    ),
]


def interfere(url, *action):
    return {"url": url, "meta": {"interfere": action}}


def with_files(lab):
    return {
        "ITEM_PIPELINES": {"scrapy.pipelines.files.FilesPipeline": 1},
        "FILES_STORE": str(lab.folder / "files"),
    }


def both_paths(*sites):
    return [site.url(path) for site in sites for path in ("/private", "/a")]


def failures_in(crawl):
    """Why each site's first fetch failed. Its retries are tested on a supplied clock."""
    path = crawl.folder / "trail.jsonl"
    events = map(json.loads, path.read_text().split("\n")[:-1] if path.exists() else [])
    return {event["url"]: event["error"] for event in reversed(list(events)) if "error" in event}


def first_failures(lab, urls, count, **settings):
    crawl = lab.start(urls, ROBOTS_PLUS_REPORT="trail.jsonl", **settings)
    eventually(lambda: len(failures_in(crawl)) == count)
    assert not crawl.interrupt().notes("page")
    return failures_in(crawl)


def most_at_once(visits):
    return max(sum(other.at <= one.at < other.answered_at for other in visits) for one in visits)
