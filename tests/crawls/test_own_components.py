"""Signal handlers, commands and limits of Scrapy's own, in real processes."""

import subprocess
import sys

import pytest

from ..lab import Answer, eventually, page, redirect
from ..lab.answers import RULES
from ..lab.crawl import local_environment
from ..lab.redis_server import free_port
from .common import both_paths, since_2_20

HANDLERS = "scrapy.core.downloader.handlers"
START = """
import asyncio, sys, scrapy
from scrapy.crawler import AsyncCrawlerRunner
from scrapy.exceptions import CloseSpider
from scrapy.utils.log import configure_logging

SETTINGS = {"ADDONS": {"scrapy_robots_plus.Addon": 100}, "TWISTED_REACTOR_ENABLED": False}
SETTINGS["LOG_LEVEL"] = "ERROR"
configure_logging(SETTINGS)

class Plain(scrapy.Spider):
    name, start_urls = "plain", sys.argv[1:]

    def parse(self, response):
        print("page")
"""
CANCELLED = """
async def main():
    crawler = AsyncCrawlerRunner(SETTINGS).create_crawler(Plain)
    has_page = asyncio.Event()
    def note_page(response):
        response.url.endswith("/page0") and has_page.set()
    crawler.signals.connect(note_page, scrapy.signals.response_received)
    crawl = asyncio.create_task(crawler.crawl_async())
    await has_page.wait()
    crawl.cancel()
    await asyncio.gather(crawl, return_exceptions=True)

asyncio.run(main())
"""
CLOSED_EARLY = """
class Closes:
    def open_spider(self):
        raise CloseSpider("early")

async def main():
    job = {**SETTINGS, "JOBDIR": "job"}
    first = AsyncCrawlerRunner({**job, "ITEM_PIPELINES": {Closes: 1}}).create_crawler(Plain)
    await first.crawl_async()
    await AsyncCrawlerRunner(job).crawl(Plain)

asyncio.run(main())
"""


def run_script(lab, code, urls):
    command = [sys.executable, "-W", "ignore", "-c", START + code, *urls]
    options = {"cwd": lab.folder, "env": local_environment(), "timeout": 90}
    return subprocess.run(command, capture_output=True, text=True, **options)


@since_2_20
def test_cancelling_a_crawl_without_a_reactor_logs_nothing(lab):
    site = lab.site("User-agent: *\nCrawl-delay: 100", host="127.0.0.1")
    silent = lab.site(Answer(after=99), host="127.0.0.2")
    done = run_script(lab, CANCELLED, [*site.urls(3), silent.url()])
    assert (done.returncode, done.stderr) == (0, "")


@since_2_20
def test_a_spider_that_closes_before_the_engine_starts_frees_its_job(lab):
    done = run_script(lab, CLOSED_EARLY, lab.site(RULES, host="127.0.0.1").urls(1))
    assert (done.returncode, done.stdout) == (0, "page\n"), done.stderr


def test_a_signal_handler_cannot_stop_robots_txt(lab):
    site = lab.site("# A long comment\n" * 20_000 + RULES)
    lab.crawl(both_paths(site), EXTENSIONS={"tests.lab.components.StopEverything": 1})
    assert site.paths == ["/a"]


def test_a_redirect_takes_no_header_to_another_spelling_of_a_host(lab):
    other = lab.site(RULES, host="127.0.0.9")
    site = lab.site(
        redirect(other.url("/robots.txt").replace("http://127.0.0.", "//127.")), host="127.0.0.1"
    )
    lab.web._sites[other.origin.replace("http://127.0.0.", "127.")] = (
        other  # An old w3lib keeps it.
    )
    lab.crawl(both_paths(site), DEFAULT_REQUEST_HEADERS={"X-Api-Key": "secret"})
    assert ["x-api-key" in one.headers for one in other.log] == [False]
    assert site.paths == ["/a"]


def test_the_shell_fails_on_a_dead_host(lab):
    command = ["shell", f"http://127.0.0.1:{free_port()}/", "-c", "response"]
    crawl = lab.start(command=command).finish(clean=False)
    assert crawl.process.exitcode == 1
    assert "after 3 attempts" in crawl.log


@since_2_20
@pytest.mark.parametrize(
    "handler", ["_aiohttp.AiohttpDownloadHandler", "_httpx.HttpxDownloadHandler"]
)
def test_silent_sites_leave_pages_their_connections(lab, handler):
    silent = [lab.site(Answer(after=99), host=lab.web.own_server()) for _ in range(30)]
    healthy = lab.site(RULES, host=lab.web.own_server())
    settings = {"CONCURRENT_CONNECTIONS_PER_HANDLER": 16, "ROBOTS_PLUS_FETCH_TIMEOUT": 90}
    settings["DOWNLOAD_HANDLERS"] = {"http": f"{HANDLERS}.{handler}"}
    crawl = lab.start([site.url() for site in silent] + healthy.urls(20), **settings)
    eventually(lambda: len(healthy.visits) == 20)
    crawl.kill()


@since_2_20
@pytest.mark.parametrize("refused", ["/", "/second"])
def test_a_refused_body_file_does_not_stay_on_disk(lab, refused):
    site = lab.site(RULES, {refused: page(X_Robots_Tag="noindex")})
    request = {"url": site.url(), "meta": {"body_file": "first"}}
    crawl = lab.start([request], command=["crawl", "files"], ROBOTS_PLUS_PURPOSES=["search"])
    folder = crawl.finish(clean=False).folder
    kept = [name for name in ("first", "second") if (folder / name).exists()]
    assert kept == (["second"] if refused == "/" else ["first"])
