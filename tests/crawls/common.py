import pytest
import scrapy

RULES = "User-agent: *\nDisallow: /private\n"
INTERFERING = "tests.lab.components.Interfering"

EVENT_LOOPS = [
    pytest.param({}, id="asyncio"),
    pytest.param({"TWISTED_REACTOR": "twisted.internet.selectreactor.SelectReactor"}, id="select"),
    pytest.param(
        {"TWISTED_REACTOR_ENABLED": False},
        id="reactorless",
        marks=pytest.mark.skipif(scrapy.version_info < (2, 15), reason="new in Scrapy 2.15"),
    ),
]


def paced(seconds):
    return f"{RULES}Crawl-delay: {seconds}\n"


def interfere(url, *action):
    return {"url": url, "meta": {"interfere": action}}


def with_files(lab):
    return {
        "ITEM_PIPELINES": {"scrapy.pipelines.files.FilesPipeline": 1},
        "FILES_STORE": str(lab.folder / "files"),
    }
