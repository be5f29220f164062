"""The example project, run as its README says."""

import re
import subprocess
import sys

from .lab import links, page
from .lab.answers import RULES
from .lab.crawl import ROOT


def run(*arguments):
    command = [sys.executable, "-m", *arguments]
    done = subprocess.run(command, cwd=ROOT / "example_project", capture_output=True, text=True)
    assert (done.returncode, "Traceback" in done.stderr) == (0, False), done.stderr
    return done.stdout


def gaps(output):
    return [float(gap) for gap in re.findall(r"\d+\.\d+", output.partition("gaps of")[2])]


def test_demo():
    output = run("scrapy", "crawl", "demo")
    assert output.count("fetched ") == 5
    assert "Disallow: /admin/ (line 2, group *)" in output
    assert "Disallow: /*?sort= (line 9, group *)" in output
    assert min(gaps(output)) >= 0.5


def test_demo_on_another_site(lab):
    site = lab.site(RULES, {"/": page(links("/a", "/private"))}, host="127.0.0.1")
    assert "dropped " in run("scrapy", "crawl", "demo", "-a", f"url={site.url()}")
    assert site.paths == ["/", "/a"]


def test_two_sites():
    assert run("scrapy", "crawl", "two_sites").startswith("fast site done")


def test_limited():
    assert re.search("60 of 60 pages arrived, after [1-9]", run("scrapy", "crawl", "limited"))


def test_indexer():
    output = run("scrapy", "crawl", "indexer")
    assert output.count("indexed ") == 3
    for stat in ("denied/purpose", "dropped/item", "dropped/nofollow"):
        assert f"robots_plus/{stat}: 1" in output


def test_browser(chromium):
    output, _, seen = run("scrapy", "crawl", "browser").partition("The site saw")
    assert [output.count(word) for word in ("rendered", "blocked", "dropped")] == [1, 1, 1]
    assert "/logo.png" in seen
    assert "private" not in seen


def test_fleet(redis_server):
    output = run("example.fleet")
    assert "112 of 112 pages were fetched" in output
    assert "1 robots.txt fetch" in output
    assert min(gaps(output)) >= 0.5


def test_owner():
    output = run("scrapy", "crawl", "owner")
    assert re.search(r"3\d requests were excluded", output)
    assert 0.2 <= gaps(output)[0] < 10
    assert gaps(output)[-1] >= 1


def test_trap():
    assert "is done: 25 fetched, 1 denied" in run("scrapy", "crawl", "trap")


def test_plan():
    assert "1,200 of 1,204 URLs are allowed. The crawl takes at least 0:39:58" in run(
        "example.plan"
    )
