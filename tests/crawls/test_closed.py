"""Rules that exist are found, secrets stay where they belong, and a broken hook is loud."""

import subprocess
import sys
from itertools import pairwise

import pytest

from ..lab import RESET, Answer, redirect
from ..lab.answers import RULES, paced
from ..lab.crawl import local_environment
from .common import INTERFERING, both_paths, interfere


def test_a_cookie_gate_is_passed(either):
    gate = Answer(status=307, headers={"Location": "/robots.txt", "Set-Cookie": ["a=1", "b=2"]})
    site = either.site(lambda at: RULES if at.headers.get("cookie") == "a=1; b=2" else gate)
    either.crawl(both_paths(site))
    assert site.paths == ["/a"]
    assert site.visits[0].headers["cookie"] == "a=1; b=2"  # So it is in stock Scrapy.


def test_the_fetch_sends_only_this_sites_cookies_and_the_newest_of_each(lab):
    gate = Answer(status=307, headers={"Location": "/robots.txt", "Set-Cookie": "id=new"})
    site = lab.site([gate, RULES])
    cookies = [{"name": "id", "value": "old"}, {"name": "tls", "value": "1", "secure": True}]
    cookies.append({"name": "bank", "value": "1", "domain": "bank.test"})
    lab.crawl([{"url": site.url(), "cookies": cookies}])
    assert [fetch.headers["cookie"] for fetch in site.fetches] == ["id=old", "id=new"]


def test_a_proxys_password_goes_to_that_proxy_alone(either):
    target = either.site(RULES)
    site = either.site("", {"/": redirect(target.url("/a"))})
    port = either.web.port
    proxies = {site.host: f"http://me:pw@one.test:{port}", target.host: f"http://two.test:{port}"}
    middlewares = {"tests.lab.components.ProxyByHost": 600}
    either.crawl([site.url()], spider={"proxies": proxies}, DOWNLOADER_MIDDLEWARES=middlewares)
    assert ["proxy-authorization" in one.headers for one in site.log + target.log] == [1, 1, 0, 0]


def test_an_open_door_that_may_hide_rules_is_logged(lab):
    challenge = Answer(status=403, headers={"cf-mitigated": "challenge"})
    sites = [lab.site(answer) for answer in (challenge, Answer(status=401), RULES + "#" * 2000)]
    crawl = lab.crawl(both_paths(*sites), ROBOTS_PLUS_MAX_SIZE=1000, ROBOTS_PLUS_MAX_PAUSE=1)
    log = crawl.log
    assert not sites[0].paths
    levels = [
        [line.split()[3] for line in log.splitlines() if site.url("/robots.txt") in line]
        for site in sites
    ]
    assert levels == [["WARNING:", "ERROR:"], ["INFO:"], ["WARNING:"]]


def test_an_offline_replay_fetches_no_robots_txt(either):
    known, unknown = either.site(RULES), either.site(RULES)
    cache = {"HTTPCACHE_ENABLED": True, "HTTPCACHE_DIR": str(either.folder / "cache")}
    either.crawl([unknown.url("/a")], setup={}, **cache)
    either.crawl(both_paths(known), **cache)
    cache |= {"HTTPCACHE_IGNORE_MISSING": True, "ROBOTS_PLUS_CACHE_TTL": 0.01}
    replay = either.crawl(both_paths(known, unknown), **cache)
    assert replay.urls("page") == [known.url("/a"), unknown.url("/a")]
    assert len(known.log) == 2
    assert len(unknown.log) == 1


def test_answers_that_a_middleware_makes_are_paced(either):
    site = either.site(paced(0.2))
    requests = [interfere(url, "answer") for url in site.urls(4)]
    crawl = either.crawl(requests, DOWNLOADER_MIDDLEWARES={INTERFERING: 700})
    times = [note["at"] for note in crawl.notes("answered")]
    assert [later - earlier >= 0.2 for earlier, later in pairwise(times)] == [True] * 3


def test_such_a_middleware_may_download_from_the_same_site(either):
    site = either.site(paced(0.1))
    requests = [interfere(url, "log in and answer", f"{url}/login") for url in site.urls(4)]
    requests[0] = interfere(site.url(), "answer")
    crawl = either.crawl(requests, DOWNLOADER_MIDDLEWARES={INTERFERING: 700})
    assert len(crawl.notes("page")) == 4
    assert min(site.gaps) >= 0.1


@pytest.mark.parametrize(
    ("downloader", "cause"),
    [("OwnTransfer", "went past handlers"), ("Renamed", "has no downloader._enqueue_request")],
)
def test_a_hook_that_does_not_hold_stops_the_crawl(either, downloader, cause):
    site = either.site(paced(1))
    settings = {"DOWNLOADER": f"tests.lab.components.{downloader}", "MISSING": "_enqueue_request"}
    log = either.start(site.urls(3), **settings).finish(clean=False).log
    assert not site.paths
    assert cause in log
    assert "It is tested with Scrapy 2.14" in log


def test_without_download_slots_it_warns_and_goes_on(lab):
    site = lab.site(paced(0.1))
    crawl = lab.crawl(site.urls(3), DOWNLOADER="tests.lab.components.Renamed", MISSING="_get_slot")
    assert len(site.paths) == 3
    assert min(site.gaps) >= 0.1
    assert crawl.log.count("has no downloader._get_slot") == 1


def test_a_wrapped_handler_resends_nothing_early(lab):
    site = lab.site(paced(0.3), {"/page1": [RESET, "text"]})
    crawl = lab.crawl(site.urls(3), DOWNLOAD_HANDLERS={"http": "tests.lab.components.Wrapping"})
    assert len(site.paths) == 4
    assert min(site.gaps) >= 0.3
    assert "WARNING" not in crawl.log


def test_a_handler_with_a_client_of_its_own_is_named_at_start(lab):
    crawl = lab.crawl(DOWNLOAD_HANDLERS={"https": "tests.lab.components.OwnClient"})
    assert "WARNING: The download handler tests.lab.components.OwnClient has" in crawl.log


def test_processes_share_a_pace_unasked(lab):
    site = lab.site(Answer(paced(0.2), after=2))
    crawls = [lab.start(site.urls(5, f"/{job}"), JOBDIR=job) for job in (None, "a", "b")]
    assert [len(crawl.finish().notes("page")) for crawl in crawls] == [5] * 3
    assert len(site.fetches) == 3
    assert min(site.gaps) >= 0.2
    assert (lab.folder / "home/scrapy-robots-plus/pace.sqlite3").stat().st_mode & 0o77 == 0


def test_scrapy_robots_treats_certificates_as_the_crawl_does(lab):
    site = lab.web.secure_site(RULES, host="127.0.0.1")

    def verdict(*options):
        command = [sys.executable, "-m", "scrapy", "robots", *options, site.url("/private")]
        done = subprocess.run(command, capture_output=True, text=True, env=local_environment())
        return done.stdout.split()[0], done.stderr

    assert verdict() == ("disallowed", "")
    assert verdict("-s", "DOWNLOAD_VERIFY_CERTIFICATES=1")[0] == "unreachable"
