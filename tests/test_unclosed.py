"""What is built and then dropped closes its own files."""

import subprocess
import sys

import pytest

from .lab.answers import paced
from .lab.crawl import local_environment

CRAWLER = """
from scrapy import Spider
from scrapy.utils.test import get_crawler
from scrapy.utils.reactor import install_reactor
from scrapy.core.downloader.middleware import DownloaderMiddlewareManager

install_reactor("twisted.internet.asyncioreactor.AsyncioSelectorReactor")
settings = {"ADDONS": {"scrapy_robots_plus.Addon": 100}, **%r}
DownloaderMiddlewareManager.from_crawler(get_crawler(Spider, settings))
"""
CLIENT = """
from scrapy_robots_plus import RobotsClient

RobotsClient().check(%r)
"""


def resource_warnings(code, folder):
    command = [
        sys.executable,
        "-W",
        "always::ResourceWarning",
        "-c",
        code + "import gc; gc.collect()",
    ]
    done = subprocess.run(
        command, cwd=folder, env=local_environment(), capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    return [line for line in done.stderr.splitlines() if "ResourceWarning: unclosed" in line]


@pytest.mark.parametrize("settings", [{}, {"JOBDIR": "job"}, {"ROBOTS_PLUS_REPORT": "trail.jsonl"}])
def test_a_crawl_that_never_starts_leaves_no_file_open(settings, tmp_path):
    assert not resource_warnings(CRAWLER % settings, tmp_path)


def test_a_client_that_is_never_closed_leaves_no_file_open(lab, tmp_path):
    assert not resource_warnings(CLIENT % lab.site(paced(1), host="127.0.0.2").url(), tmp_path)
