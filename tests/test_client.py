"""The client, against loopback sites."""

import asyncio
import gzip
import socket
import sqlite3
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress

import pytest
import requests

from scrapy_robots_plus import (
    AsyncRobotsClient,
    RobotsClient,
    RobotsRefused,
    RobotsUnreachable,
    can_crawl,
    fetch,
)
from scrapy_robots_plus.client import event_loop
from scrapy_robots_plus.features.terms import source
from scrapy_robots_plus.urls import require_site

from .lab import RESET, Answer, eventually, redirect
from .lab.answers import RESERVED, RULES, TDMREP, paced, pause
from .lab.limiters import TokenBucket


@pytest.fixture
def site(lab):
    return lambda *answers: lab.site(*answers, host="127.0.0.1")


def visit(client, url):
    with client.turn(url):
        requests.get(url)


def test_the_plain_functions(site):
    served = site(paced(3))
    assert fetch(served.url("/x")).crawl_delay("a") == 3
    assert can_crawl(served.url("/a"), "Mine/1")
    assert not can_crawl(served.url("/private"), "Mine/1")
    assert [one.headers["user-agent"] for one in served.fetches] == ["RobotsPlus", "Mine/1"]


def test_a_redirect_that_uses_up_a_limit_does_not_close_the_site(site):
    limiter = TokenBucket(2, 1, status=503)
    served = site(limiter.before(redirect("/rules")), {"/rules": limiter.before(RULES)})
    with RobotsClient() as client, client.protect(requests.Session()) as session:
        assert session.get(served.url()).ok
        assert client.check(served.url("/private")).reason == "disallowed"


def test_each_redirect_of_tdmrep_json_takes_a_turn(site):
    served = site(paced(0.2), {TDMREP: redirect("/moved"), "/moved": RESERVED})
    with RobotsClient(purposes=["ai-train"]) as client:
        visit(client, served.url("/a"))
    assert served.paths == [TDMREP, "/moved", "/a"]
    assert min(served.gaps) >= 0.2


@pytest.mark.parametrize("ask", [RobotsClient.check, visit])
def test_a_redirect_of_robots_txt_takes_its_targets_turn(site, ask):
    target = site(paced(0.3))
    alias = site(redirect(target.url("/home")))
    with RobotsClient() as client:
        visit(client, target.url("/a"))
        ask(client, alias.url())
        visit(client, target.url("/b"))
    assert target.paths == ["/a", "/home", "/b"]
    assert min(target.gaps) >= 0.3


def test_a_check_neither_waits_for_the_pause_of_a_redirects_target_nor_breaks_it(lab, site):
    target = site(RULES, {"/a": pause(50)})
    alias = lab.site(redirect(target.url("/home")), host="127.0.0.2")
    with RobotsClient() as client:
        with client.turn(url := target.url("/a")):
            client.answered(url, 503, requests.get(url).headers)
        assert client.check(alias.url()).reason == "unreachable"
    assert target.paths == ["/a"]


def test_a_turn_does_not_wait_for_ever_for_a_file_that_waits_for_it(site):
    first, second = site(paced(0.05)), site(paced(0.05), {TDMREP: RESERVED})

    async def check_within_a_turn():
        async with AsyncRobotsClient(purposes=["ai-train"]) as client, client.turn(first.url()):
            return await asyncio.wait_for(client.check(second.url("/papers/1")), 20)

    assert asyncio.run(check_within_a_turn()).reason == "purpose"
    with RobotsClient(purposes=["ai-train"], store="private") as client, client.turn(first.url()):
        assert client.check(second.url("/papers/1")).reason == "purpose"


@pytest.mark.parametrize("robots", [paced(0.05), RULES], ids=["delay", "quota"])
@pytest.mark.parametrize("is_same_client", [True, False])
def test_nor_for_a_redirect_to_its_own_site(site, robots, is_same_client):
    target = site(robots)
    alias = site(redirect(target.url("/home")))
    quota = {"X-RateLimit-Remaining": "1", "X-RateLimit-Reset": "100"}
    with RobotsClient() as client, RobotsClient() as other:
        asked = client if is_same_client else other
        asked.check(target.url())
        with client.turn(target.url()):
            client.answered(target.url(), 200, quota)
        with client.turn(target.url()):
            assert asked.can_crawl(alias.url())


def test_fetches_within_a_turn_keep_its_sites_delay_and_pause(site):
    target = site(paced(0.2))
    *aliases, soon, late = [site(redirect(target.url("/home"))) for _ in range(4)]

    async def check_within_a_turn():
        async with AsyncRobotsClient() as client, client.turn(url := target.url()):
            requests.get(url)
            await asyncio.gather(*(client.check(alias.url()) for alias in aliases))
            client.answered(url, 429, {"Retry-After": "1"})
            await client.check(soon.url())
            client.answered(url, 429, {"Retry-After": "50"})
            await client.check(late.url())

    asyncio.run(check_within_a_turn())
    assert target.paths == ["/", "/home", "/home", "/home"]
    assert target.gaps[-1] >= 1
    assert min(target.gaps) >= 0.15  # The delay runs from a start here, which a thread may hold up.


def test_nor_for_one_that_another_thread_has_asked_for(site):
    target = site(paced(0.05))
    alias = site(redirect(target.url("/home")))
    with (
        RobotsClient(fetch_timeout=0.5) as client,
        ThreadPoolExecutor() as pool,
        client.turn(target.url()),
    ):
        assert pool.submit(client.check, alias.url()).result(20).reason == "unreachable"
        assert target.paths == []


def test_a_pause_does_not_hold_up_a_site_that_redirects_to_its_known_robots_txt(lab, site):
    target = site(RULES)
    alias = lab.site(redirect(target.url("/robots.txt")), host="127.0.0.2")
    with RobotsClient(max_pause=0) as client:
        with client.turn(target.url()):
            client.answered(target.url(), 503, {"Retry-After": "50"})
        visit(client, alias.url())
    assert (alias.paths, len(target.fetches)) == (["/"], 1)


def test_a_failure_after_a_redirect_names_the_url_that_failed(site):
    served = site(redirect("/rules"), {"/rules": RESET})
    with RobotsClient() as client:
        assert f" at {served.url('/rules')}" in client.check(served.url()).detail


def test_threads_share_one_fetch_per_site_even_with_a_tiny_cache(site):
    sites = [site(Answer(RULES, after=0.2)) for _ in range(3)]
    urls = [one.url(path) for path in ("/a", "/private") * 10 for one in sites]
    with RobotsClient(cache_size=1) as client, ThreadPoolExecutor(12) as pool:
        assert list(pool.map(client.can_crawl, urls)) == ["/a" in url for url in urls]
    assert [len(one.fetches) for one in sites] == [1] * 3


@pytest.mark.parametrize(
    "answer",
    [
        redirect("/moved"),
        Answer(RULES, endless=True),
        Answer(status=302, headers={"Location": "/moved"}, endless=True),
        Answer(gzip.compress(RULES.encode() + b"#" * 10**7), headers={"Content-Encoding": "gzip"}),
    ],
    ids=["redirect", "endless", "endless-redirect", "bomb"],
)
def test_rules_are_found(site, answer):
    with RobotsClient() as client:
        assert client.check(site(answer, {"/moved": RULES}).url("/private")).line == 2


@pytest.mark.parametrize(
    "answer",
    [
        Answer(status=503),
        RESET,
        Answer(after=99),
        Answer("User-agent: *", headers={"Content-Length": 99, "Connection": "close"}),
    ],
)
def test_a_failing_site_is_closed_and_not_asked_again_at_once(site, answer):
    failing = site(answer)
    with RobotsClient(fetch_timeout=1) as client:
        assert client.check(failing.url()).reason == "unreachable"
        with pytest.raises(RobotsUnreachable, match=r"robots\.txt gave"):
            client.fetch(failing.url())
    assert len(failing.fetches) == 1


def test_a_bad_agent_is_the_callers_error_and_a_loop_is_named(site):
    looping = site(redirect("/robots.txt"))
    with RobotsClient() as client:
        with pytest.raises(ValueError, match="User-Agent"):
            client.check(looping.url(), "two\nlines")
        assert "redirects that lead nowhere" in client.check(looping.url()).detail


def test_statuses_and_ignored_hosts(site):
    missing, closed, mine = site(Answer(RULES, 404)), site(Answer(status=403)), site(RULES)
    with RobotsClient(disallow_statuses=[403], ignore_hosts=[mine.origin]) as client:
        decisions = [client.check(one.url("/private")) for one in (missing, closed, mine)]
    assert [(bool(one), one.status) for one in decisions] == [
        (True, 404),
        (False, 403),
        (True, None),
    ]


def test_an_expired_file_is_revalidated_and_outlives_an_outage(site):
    served = site([Answer(RULES, headers={"ETag": "1"}), Answer(status=304), Answer(status=500)])
    with RobotsClient(cache_ttl=0.05) as client:
        for _ in range(4):
            assert client.check(served.url("/private")).reason == "disallowed"
            time.sleep(0.06)
    assert [one.headers.get("if-none-match") for one in served.fetches] == [None, "1", "1"]


def test_it_reads_a_crawls_store(lab, site, store_url):
    served = site(RULES)
    lab.crawl([served.url()], ROBOTS_PLUS_STORE=store_url)
    with RobotsClient(store=store_url) as client:
        assert not client.can_crawl(served.url("/private"))
    assert len(served.fetches) == 1


def test_it_outlives_its_store(lab, site, caplog):
    with RobotsClient(store=f"sqlite:///{lab.folder}/db") as client:
        with closing(sqlite3.connect(lab.folder / "db")) as db:
            db.execute("DROP TABLE copies")
        assert not client.can_crawl(site(RULES).url("/private"))
    assert caplog.text.count("Going on from memory") == 1


def test_clients_on_one_store_fetch_once(site, store_url):
    served = site(Answer(RULES, after=1))

    def ask(_):
        with RobotsClient(store=store_url) as client:
            return client.can_crawl(served.url("/private"))

    with ThreadPoolExecutor(4) as pool:
        assert not any(pool.map(ask, range(4)))
    assert len(served.fetches) == 1


def test_turns_keep_the_delay_across_threads_and_beside_a_crawl(lab, site, store_url):
    served = site(paced(0.1), {"*": Answer(after=0.05)})
    crawl = lab.start(served.urls(10), ROBOTS_PLUS_STORE=store_url)
    eventually(lambda: served.paths)
    with RobotsClient(store=store_url) as client, ThreadPoolExecutor(3) as pool:
        list(pool.map(visit, [client] * 9, served.urls(9, "/script")))
    crawl.finish()
    assert len(served.fetches) == 1
    assert len(served.paths) == 19
    assert min(served.gaps) >= 0.15


def test_each_answer_in_one_turn_names_its_own_time(site):
    url = site(RULES).url()
    with RobotsClient(max_pause=0) as client, client.turn(url):
        client.answered(url, 429, {"Retry-After": "50"})
        client.core.sites.host_of(require_site(url)).gate.pauses.clear()  # That time has passed.
        client.answered(url, 429, {"Retry-After": "50"})
        assert "paused" in client.check(url).detail


def test_a_turn_is_refused_with_the_reason(site):
    served, mine = site(paced(3600)), site(RULES)
    with RobotsClient(ignore_hosts=[mine.origin]) as client:
        visit(client, mine.url("/private"))
        with pytest.raises(RobotsRefused, match=r"/private: Disallow: /private \(line 2"):
            visit(client, served.url("/private"))
        visit(client, served.url("/a"))
        with pytest.raises(RobotsRefused) as refused:
            visit(client, served.url("/b"))
    assert refused.value.decision.reason == "delay_too_long"
    assert refused.value.decision.line == 3
    assert served.paths == ["/a"]


def test_a_turn_ends_with_an_error_and_cannot_be_nested(site):
    served = site(paced(0.05))
    with RobotsClient() as client:
        with pytest.raises(RuntimeError, match="already has the turn"), client.turn(served.url()):
            visit(client, served.url("/inner"))
        visit(client, served.url("/after"))
    assert served.paths == ["/after"]


def test_a_turn_waits_out_a_short_outage(site):
    served = site([Answer(status=503), RULES])
    with RobotsClient() as client:
        visit(client, served.url("/a"))
    assert served.paths == ["/a"]


@pytest.mark.parametrize("head", [b"HTTP/1.1 200 OK\r\nX: ", b"HTTP/1.1 200 OK\r\n\r\n"])
def test_a_server_that_trickles_leaves_no_thread_behind(head):
    def trickle():
        with server.accept()[0] as connection, suppress(OSError):
            connection.send(head)
            for _ in range(200):
                connection.send(b"#")
                time.sleep(0.05)

    with (
        socket.create_server(("127.0.0.1", 0)) as server,
        RobotsClient(fetch_timeout=0.5) as client,
    ):
        threading.Thread(target=trickle, daemon=True).start()
        before = set(threading.enumerate())
        assert client.check(f"http://127.0.0.1:{server.getsockname()[1]}/").reason == "unreachable"
        assert set(threading.enumerate()) <= before


@pytest.mark.parametrize(("status", "reason"), [(429, "unreachable"), (500, None)])
def test_check_asks_three_times_for_a_tdmrep_file(lab, status, reason, monkeypatch):
    monkeypatch.setattr("scrapy_robots_plus.core.rules.outages.FIRST_RETRIES", (0.01, 0.01, 99, 99))
    site = lab.site(RULES, {"/.well-known/tdmrep.json": Answer(status=status)}, host="127.0.0.1")
    with RobotsClient(purposes=["ai-train"]) as client:
        assert client.check(site.url()).reason == reason
    assert len(site.visits) == 3


def test_a_wait_for_a_thread_uses_none_of_a_fetchs_time(lab, monkeypatch):
    monkeypatch.setattr(event_loop, "MOST_THREADS", 1)
    moved = lab.site(
        redirect("/moved.txt"), {"/moved.txt": Answer(RULES, after=0.05)}, host="127.0.0.1"
    )
    silent = lab.site(Answer(after=60), host="127.0.0.1")

    async def check_both():
        async with AsyncRobotsClient(fetch_timeout=2) as client:
            return await asyncio.gather(client.check(moved.url()), client.check(silent.url()))

    assert [decision.reason for decision in asyncio.run(check_both())] == [None, "unreachable"]


@pytest.mark.parametrize("loop", ["is blocked", "has ended"])
def test_an_edit_holds_although_the_loop_missed_a_look_at_the_terms(
    site, tmp_path, monkeypatch, loop
):
    url, path = site(RULES).url(), tmp_path / "sites.toml"
    path.write_text('["*"]')
    client, reload = AsyncRobotsClient(sites=str(path)), source.SiteTerms.reload_if_edited
    has_begun, may_go_on, has_ended = threading.Event(), threading.Event(), threading.Event()

    def held_in_background(terms, now):
        if threading.current_thread() is threading.main_thread():
            return reload(terms, now)
        has_begun.set()
        may_go_on.wait(30)
        try:
            return reload(terms, now)
        finally:
            has_ended.set()

    def end_the_look():
        may_go_on.set()
        assert has_ended.wait(30)

    async def is_refused():
        async with client:
            with suppress(RobotsRefused):
                async with client.turn(url):
                    return False
            return True

    async def edit_during_a_look():
        assert await client.can_crawl(url)
        await asyncio.to_thread(has_begun.wait, 30)
        if loop == "is blocked":
            end_the_look()
        path.write_text('["*"]\ndisallow = ["/"]')
        return loop == "is blocked" and await is_refused()

    monkeypatch.setattr(source.SiteTerms, "reload_if_edited", held_in_background)
    monkeypatch.setattr(source, "SETTLE_SECONDS", 0)
    monkeypatch.setattr(source, "LONGEST_UNWATCHED", 0)
    was_refused = asyncio.run(edit_during_a_look())
    if loop == "has ended":
        end_the_look()
        was_refused = asyncio.run(is_refused())
    assert was_refused
