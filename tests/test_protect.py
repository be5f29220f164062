"""A protected session does all that it did before, and obeys too."""

import asyncio
import copy
import multiprocessing
import pickle
import socket
import time
import warnings
from base64 import b64encode
from contextlib import closing, suppress
from dataclasses import replace
from email.utils import formatdate
from functools import partial
from multiprocessing.pool import ThreadPool
from threading import Thread
from unittest.mock import patch

import cachecontrol
import hishel.httpx
import hishel.requests
import httpx
import httpx2
import pytest
import requests
import requests_cache
from cachecontrol.heuristics import BaseHeuristic
from requests.adapters import BaseAdapter, HTTPAdapter
from requests.auth import HTTPDigestAuth
from urllib3 import Retry

from scrapy_robots_plus import (
    AsyncRobotsClient,
    PoliteAdapter,
    RobotsClient,
    RobotsRefused,
    get_directives,
)
from scrapy_robots_plus.cli import main
from scrapy_robots_plus.stores import open_stores

from .lab import RESET, Answer, eventually, page, redirect
from .lab.answers import RULES, paced, pause
from .lab.signatures import assert_signed, signing

BASIC = "Basic " + b64encode(b"user:secret").decode()


@pytest.fixture
def site(lab):
    return lambda *answers: lab.site(*answers, host="127.0.0.1")


@pytest.fixture
def client():
    with RobotsClient("Mine/1") as client:
        yield client


@pytest.fixture
def closed_port():
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        yield f"http://127.0.0.1:{unused.getsockname()[1]}"


class Library:
    def __init__(self, module):
        self.module, is_requests = module, module is requests
        self.error = requests.RequestException if is_requests else module.HTTPError
        self.connection_error = requests.ConnectionError if is_requests else module.ConnectError
        self.digest = HTTPDigestAuth if is_requests else module.DigestAuth

    def session(self, proxy=None, headers=(), **options):
        if self.module is not requests:
            return self.module.Client(
                proxy=proxy, headers=headers, follow_redirects=True, **options
            )
        session = requests.Session()
        session.headers.update(headers)
        vars(session).update(options, proxies={"http": proxy} if proxy else {})
        return session


@pytest.fixture(params=[requests, httpx, httpx2], ids=lambda module: module.__name__)
def library(request):
    return Library(request.param)


def behind(header, start, challenge=None):
    def answer(arrival):
        is_let_in = arrival.headers.get(header, "").startswith(start)
        return RULES if is_let_in else Answer(status=401, headers=challenge or {})

    return answer


def test_a_pause_that_came_before_the_first_request_is_kept(library, site):
    served = site(RULES, {"/limit": pause(50)})
    with RobotsClient(max_pause=0) as client, RobotsClient(max_pause=0) as other:
        assert client.can_crawl(served.url())
        with other.protect(library.session()) as http:
            http.get(served.url("/limit"))
        with client.protect(library.session()) as http, pytest.raises(RobotsRefused):
            http.get(served.url())
    assert served.paths == ["/limit"]


def test_hotlink_protection_does_not_hide_the_rules(library, client, site):
    served = site(lambda one: Answer(status=403) if "referer" in one.headers else RULES)
    with client.protect(library.session()) as http, pytest.raises(RobotsRefused):
        http.get(served.url("/private"), headers={"Referer": "http://other.test/"})


def test_the_site_gets_what_the_bare_library_sends(library, client, site):
    def seen(protect):
        served = site(RULES, {"/in": Answer(status=302, headers=moved)})
        options = {"auth": ("user", "secret"), "headers": {"User-Agent": "Own/1"}}
        with protect(library.session(**options)) as http:
            response = http.post(served.url("/in"), json={"a": 1})
        visits = [(one.path, one.body, one.headers | {"host": ""}) for one in served.visits]
        return visits, pickle.loads(pickle.dumps(response)).text, len(response.history)

    moved = {"Location": "/next", "Set-Cookie": "s=1"}
    assert seen(client.protect) == seen(lambda http: http)


@pytest.mark.parametrize("login", ["basic", "header", "digest"])
def test_robots_txt_gets_the_login_and_no_other_site_does(library, client, site, login):
    challenge = {"WWW-Authenticate": 'Digest realm="r", nonce="n", qop="auth"'}
    options, robots = {
        "basic": ({"auth": ("user", "secret")}, behind("authorization", BASIC)),
        "header": ({"headers": {"X-Key": "k"}}, behind("x-key", "k")),
        "digest": ({"auth": library.digest("a", "b")}, behind("authorization", "Dig", challenge)),
    }[login]
    other = site(RULES)
    with client.protect(library.session(**options)) as http:
        for served in site(robots), site(redirect(other.url("/robots.txt"))):
            with pytest.raises(library.error, match="Disallow: /private") as refused:
                http.get(served.url("/private"))
            assert served.visits == []
    assert pickle.loads(pickle.dumps(refused.value)).decision == refused.value.decision
    assert not {"authorization", "x-key"} & other.log[0].headers.keys()


def test_a_robots_txt_that_gives_401_does_not_spend_a_cookie_that_rotates(library, client, site):
    issued = []

    def renew(arrival, status):
        if issued and arrival.headers.get("cookie") != f"id={len(issued)}":
            return Answer(status=401)
        issued.append(arrival)
        return Answer(status=status, headers={"Set-Cookie": f"id={len(issued)}"})

    def robots(arrival):
        return renew(arrival, 401) if "cookie" in arrival.headers else Answer(status=401)

    served = site(robots, {"*": partial(renew, status=200)})
    with client.protect(library.session()) as http:
        assert [http.get(url).status_code for url in served.urls(3)] == [200] * 3


def test_an_expired_login_does_not_hide_a_public_robots_txt(library, client, site):
    served = site(lambda one: Answer(status=401) if "authorization" in one.headers else RULES)
    with client.protect(library.session(auth=("user", "expired"))) as http:
        with pytest.raises(library.error, match="Disallow: /private"):
            http.get(served.url("/private"))
        assert served.visits == []


def test_a_digest_login_takes_a_turn_for_its_second_request(library, client, site):
    challenge = {"WWW-Authenticate": 'Digest realm="r", nonce="n", qop="auth"'}
    served = site(paced(0.3), {"/": behind("authorization", "Digest", challenge)})
    with client.protect(library.session(auth=library.digest("a", "b"))) as http:
        assert http.get(served.url()).status_code == 200
    assert served.gaps[0] >= 0.3


def test_a_login_in_a_url_is_used_for_its_robots_txt(site, capsys):
    served = site(behind("authorization", BASIC))
    assert main(["check", served.url("/private").replace("//", "//user:secret@")]) == 1
    assert "secret" not in capsys.readouterr().out


def test_a_credential_of_the_clients_goes_only_to_its_first_site(site):
    first, second = site(RULES), site(RULES)
    with RobotsClient(headers={"X-Token": "t", "From": "me@example.test"}) as client:
        for served in first, second:
            client.check(served.url())
    assert [one.log[0].headers.get("x-token") for one in (first, second)] == ["t", None]
    assert "from" in second.log[0].headers


@pytest.mark.parametrize("source", ["option", "environment", "untrusted"])
def test_robots_txt_and_pages_take_the_sessions_proxy(library, client, lab, monkeypatch, source):
    served, proxy = lab.site(RULES, host="127.0.0.1"), f"http://127.0.0.1:{lab.web.port}"
    if source != "option":
        monkeypatch.setenv("HTTP_PROXY", proxy)
    options = {"proxy": proxy} if source == "option" else {"trust_env": source != "untrusted"}
    with client.protect(library.session(**options)) as http:
        http.get(served.url())
        with pytest.raises(RobotsRefused):
            http.get(served.url("/private"))
    assert ["proxied" in one.headers for one in served.log] == [source != "untrusted"] * 2


def test_each_hop_of_robots_txt_gets_its_own_proxy(library, client, lab, monkeypatch):
    direct = lab.site(RULES, host="127.0.0.2")
    served = lab.site(redirect(direct.url("/robots.txt")), host="127.0.0.1")
    monkeypatch.setenv("HTTP_PROXY", f"http://127.0.0.1:{lab.web.port}")
    monkeypatch.setenv("NO_PROXY", "127.0.0.2")
    with client.protect(library.session()) as http:
        http.get(served.url())
    assert ["proxied" in one.log[0].headers for one in (served, direct)] == [True, False]


def test_a_silent_proxy_does_not_close_the_site_to_other_routes(library, lab, site):
    served, working = site(RULES), f"http://127.0.0.1:{lab.web.port}"
    with RobotsClient(fetch_timeout=0.3) as client, socket.create_server(("127.0.0.1", 0)) as mute:
        silent = f"http://127.0.0.1:{mute.getsockname()[1]}"
        with client.protect(library.session(silent)) as http, pytest.raises(RobotsRefused):
            http.get(served.url())
        with client.protect(library.session(working)) as http:
            assert http.get(served.url()).status_code == 200
    assert len(served.fetches) == 1


@pytest.mark.parametrize(("choice", "most"), [("wait", 6), ("allow", 1)])
def test_many_proxies_do_not_hurry_a_silent_site(lab, site, choice, most):
    served = site(Answer(after=60))
    options = {"fetch_timeout": 0.1, "max_pause": 0, "sites": {"*": {"if_unreachable": choice}}}
    with RobotsClient(**options) as client, client.protect(requests.Session()) as http:
        for number in range(12):
            proxy = f"http://user{number}:secret@127.0.0.1:{lab.web.port}"
            with suppress(RobotsRefused):
                http.get(served.url("/private"), proxies={"http": proxy})
    early = [one for one in served.log if one.at < served.log[0].at + 0.7]
    assert len(served.fetches) <= 6
    assert len(early) <= most


def test_a_dead_proxy_is_not_held_against_the_site(library, client, site, closed_port):
    served = site(RULES)
    for _ in "robots.txt", "page":
        with client.protect(library.session(closed_port)) as http:
            with pytest.raises(library.connection_error) as raised:
                http.get(served.url())
            assert not isinstance(raised.value, RobotsRefused)
        assert client.can_crawl(served.url())


def test_a_session_has_the_name_of_the_client_that_protected_it_last(library, client, site):
    shop = site(RULES)
    with RobotsClient("Other/1") as other, library.session() as session:
        other.protect(client.protect(session)).get(shop.url())
    assert {arrival.headers["user-agent"] for arrival in shop.log} == {"Other/1"}


def test_a_retry_has_the_cookie_that_its_failure_has_set(library, client, site):
    def gate(arrival):
        is_known = sorted(arrival.headers["cookie"].split("; ")) == ["gate=new", "own=1"]
        cookies = ["gate=new", "own=2; Path=/elsewhere", "tls=1; Secure"]
        return page() if is_known else Answer(status=503, headers={"Set-Cookie": cookies})

    with client.protect(library.session(headers={"Cookie": "own=1; gate=old"})) as session:
        assert session.get(site(RULES, {"/": gate}).url()).status_code == 200


def test_robots_txt_waits_for_a_busy_pool_as_long_as_its_page_would(site):
    busy, new, limits = site(RULES, {"*": Answer(after=1.5)}), site(RULES), {"max_connections": 1}
    with (
        RobotsClient(fetch_timeout=1) as client,
        client.protect(httpx.Client(limits=httpx.Limits(**limits), timeout=30)) as http,
    ):
        (thread := Thread(target=http.get, args=[busy.url()])).start()
        eventually(lambda: busy.paths)
        assert http.get(new.url()).status_code == 200
        thread.join()


def test_a_session_that_outlives_its_clients_block_hears_of_pauses(site):
    shop = site(RULES, {"/busy": pause(50)})
    with RobotsClient(max_pause=0) as client:
        (session := client.protect(requests.Session())).get(shop.url())
    with RobotsClient(max_pause=0) as other, other.protect(requests.Session()) as second:
        second.get(shop.url("/busy"))

    def is_refused():
        with suppress(RobotsRefused):
            return not session.get(shop.url())
        return True

    with client, session:
        eventually(is_refused, seconds=10)


def test_closing_an_async_client_that_others_use_keeps_their_delay(site):
    shop, client = site(paced(0.2)), AsyncRobotsClient(store="private")

    async def fetch(count):
        async with client, client.protect(httpx.AsyncClient()) as http:
            for url in shop.urls(count):
                await http.get(url)

    async def fetch_outside_a_block():
        async with client.protect(httpx.AsyncClient()) as http:
            await http.get(shop.url())

    async def main():
        await asyncio.wait_for(asyncio.gather(fetch_outside_a_block(), *map(fetch, (1, 3, 3))), 20)

    asyncio.run(main())
    assert (len(shop.paths), len(shop.fetches)) == (8, 1)
    assert min(shop.gaps) >= 0.2


def test_an_async_client_closes_once_its_cancelled_tasks_have_ended(site):
    shop = site(paced(50))

    async def main():
        async with AsyncRobotsClient() as client, client.protect(httpx.AsyncClient()) as http:
            gets = [asyncio.ensure_future(http.get(url)) for url in shop.urls(3)]
            for get in (await asyncio.wait(gets, return_when=asyncio.FIRST_COMPLETED))[1]:
                get.cancel()
        others = asyncio.all_tasks() - {asyncio.current_task()}
        return (await asyncio.wait([*others, *gets], timeout=20))[1]

    assert not asyncio.run(main())


def test_a_full_pool_is_not_held_against_the_site(client, site):
    served = site(RULES, {"/long": Answer(endless=True)})
    limited = httpx.Client(limits=httpx.Limits(max_connections=1), timeout=httpx.Timeout(9, pool=0))
    with client.protect(limited) as http, http.stream("GET", served.url("/long")):
        for _ in range(4):
            with pytest.raises(httpx.PoolTimeout):
                http.get(served.url())
    assert client.core.sites.hosts["127.0.0.1"].health is None


def test_requests_that_wait_for_a_bad_certificate_fail_together(lab, site):
    moved = redirect(lab.web.secure_site(RULES, host="127.0.0.2").url("/robots.txt"))
    served = site(replace(moved, after=0.3))

    async def last_in_line(http):
        """Requests behind this one would get the rules that it reads, and be served."""
        await asyncio.to_thread(eventually, lambda: served.fetches)
        return await http.get(served.url())

    async def main():
        async with (
            AsyncRobotsClient() as client,
            client.protect(httpx.AsyncClient()) as strict,
            client.protect(httpx.AsyncClient(verify=False)) as lax,
        ):
            gets = [*map(strict.get, served.urls(10)), last_in_line(lax)]
            return await asyncio.gather(*gets, return_exceptions=True)

    *errors, response = asyncio.run(main())
    assert all(isinstance(error, httpx.ConnectError) for error in errors)
    assert len(served.fetches) == 2
    assert response.status_code == 200


def test_calls_that_refuse_a_certificate_keep_out_none_that_accepts_it(lab):
    served = lab.web.secure_site(RULES, host="127.0.0.2")

    async def main():
        async with (
            AsyncRobotsClient() as client,
            client.protect(httpx.AsyncClient()) as strict,
            client.protect(httpx.AsyncClient(verify=False)) as lax,
        ):
            await asyncio.gather(strict.get(served.url()), return_exceptions=True)
            accepting = asyncio.create_task(lax.get(served.url()))
            for _ in range(50):
                await asyncio.gather(strict.get(served.url()), return_exceptions=True)
            has_ended = accepting.done()
            await accepting
            return has_ended

    assert asyncio.run(main())


def test_a_redirect_to_a_bad_certificate_gets_one_try(library, client, lab, site):
    served = site(redirect(lab.web.secure_site(host="127.0.0.2").url("/robots.txt")))
    with (
        client.protect(library.session()) as http,
        pytest.raises(library.connection_error, match="certificate") as raised,
    ):
        http.get(served.url())
    assert len(served.fetches) == 1
    assert hasattr(raised.value, "response") is (library.module is requests)


def test_a_closed_port_gets_two_tries(library, client, closed_port):
    with (
        client.protect(library.session()) as http,
        pytest.raises(library.connection_error, match="after 2 attempts") as raised,
    ):
        http.get(closed_port)
    assert isinstance(pickle.loads(pickle.dumps(raised.value)), library.connection_error)


@pytest.mark.filterwarnings("ignore:Unverified HTTPS")
def test_a_bad_certificate_raises_the_librarys_own_error_and_verify_false_gets_past_it(
    library, client, lab
):
    served = lab.web.secure_site(RULES, host="127.0.0.2")
    with library.session() as bare, pytest.raises(library.error) as expected:
        bare.get(served.url())
    with client.protect(library.session()) as http, pytest.raises(expected.type) as raised:
        http.get(served.url())
    assert isinstance(raised.value, RobotsRefused)
    assert not client.check(served.url())
    with client.protect(library.session(verify=False, trust_env=False)) as http:
        assert http.get(served.url()).status_code == 200
        with pytest.raises(RobotsRefused):
            http.get(served.url("/private"))


def test_a_long_wait_logs_a_warning(client, site, caplog, monkeypatch):
    monkeypatch.setattr("scrapy_robots_plus.client.core.WORTH_A_WARNING_SECONDS", 0.5)
    with client.protect(requests.Session()) as session:
        assert session.get(site(RULES, {"/": [pause(1), page()]}).url()).ok
    assert caplog.text.count("it asked for a pause") == 1


@pytest.mark.parametrize("kind", [HTTPAdapter, PoliteAdapter])
@pytest.mark.parametrize("failure", [Answer(status=500), RESET])
def test_urllib3s_retries_each_take_a_turn(client, site, kind, failure):
    served, retry = site(paced(0.2), {"/": failure}), Retry(3, status_forcelist=[500])
    adapter = kind(*[client][: kind is PoliteAdapter], max_retries=retry)
    with client.protect(requests.Session()) as session:
        session.mount("http://", adapter)
        with pytest.raises(requests.RequestException):
            session.get(served.url())
    assert len(served.visits) == 4
    assert min(served.gaps) >= 0.2
    assert pickle.loads(pickle.dumps(adapter.max_retries)).total == 3


def test_a_pause_in_the_last_of_urllib3s_tries_binds(client, site):
    served = site(RULES, {"/": [Answer(status=500), pause(500)]})
    with client.protect(requests.Session()) as session:
        session.get_adapter(served.url()).max_retries = Retry(1, status_forcelist=[429, 500, 503])
        with pytest.raises(requests.exceptions.RetryError):
            session.get(served.url())
    assert "is paused for" in client.check(served.url()).detail


def test_an_adapter_of_the_users_carries_robots_txt(client, site):
    class Tagging(HTTPAdapter):
        def add_headers(self, request, **options):
            request.headers["X-Tag"] = "mine"

    served = site(RULES)
    with client.protect(requests.Session()) as session:
        session.mount(served.origin, Tagging())
        session.get(served.url())
    assert [one.headers["x-tag"] for one in served.log] == ["mine"] * 2


def hishel_session():
    session = requests.Session()
    session.mount("http://", hishel.requests.CacheAdapter())
    return session


class FreshForADay(BaseHeuristic):
    def update_headers(self, response):
        return {"date": formatdate(usegmt=True), "cache-control": "max-age=86400"}


each_cache = pytest.mark.parametrize(
    "new",
    [
        lambda: requests_cache.CachedSession(backend="memory"),
        hishel_session,
        hishel.httpx.CacheClient,
        lambda: cachecontrol.CacheControl(requests.Session(), heuristic=FreshForADay()),
    ],
    ids=["requests-cache", "hishel for requests", "hishel for httpx", "CacheControl"],
)


@each_cache
def test_a_cached_page_has_the_opt_outs_of_robots_txt(new, client, site, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    rules = "User-agent: Mine\nContent-Signal: ai-train=no"
    served = site(rules, {"/": page(X_Robots_Tag="noindex")})
    with client.protect(new()) as http:
        _, cached = [get_directives(http.get(served.url())) for _ in "ab"]
    assert served.paths == ["/"]
    assert (cached.allows("ai-train"), cached.noindex) == (False, True)


@each_cache
def test_a_cached_page_allows_nothing_until_robots_txt_is_read(
    new, client, site, tmp_path, monkeypatch, caplog
):
    monkeypatch.chdir(tmp_path)
    served = site("User-agent: *\nContent-Signal: ai-train=no")
    with new() as http:
        http.get(served.url())
        cached = client.protect(http).get(served.url())
    assert served.paths == ["/"]
    assert not get_directives(cached).allows("ai-train")
    assert "Call client.check(url)" in caplog.text
    client.check(served.url())
    assert list(map(get_directives(cached).allows, ["ai-train", "search"])) == [False, True]


@each_cache
def test_a_cached_page_takes_no_turn_and_robots_txt_is_not_cached(new, site, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    served = site([paced(100), "User-agent: *\nDisallow: /"])
    with new() as http:
        with RobotsClient(max_delay=1) as client:
            assert [client.protect(http).get(served.url()).text for _ in "abc"] == ["<p>text"] * 3
        with RobotsClient(max_delay=1) as client, pytest.raises(RobotsRefused, match="Disallow"):
            client.protect(http).get(served.url("/new"))
    assert served.paths == ["/"]


@pytest.mark.parametrize("change", ["send", "subclass", "client"])
def test_a_cache_that_the_program_has_changed_is_checked_as_a_whole(client, site, change):
    class Skipping(cachecontrol.CacheControlAdapter):
        def send(self, request, **options):
            return HTTPAdapter.send(self, request, **options)

    adapter = Skipping() if change == "subclass" else cachecontrol.CacheControlAdapter()
    setattr(adapter, change, partial(adapter.send, timeout=30))
    with client.protect(requests.Session()) as http:
        http.mount("http://", adapter)
        with pytest.raises(RobotsRefused):
            http.get(site(RULES).url("/private"))


def test_a_pause_repeats_nothing_that_a_transport_of_the_programs_has_sent(client, site):
    class Polling(httpx.HTTPTransport):
        def handle_request(self, request):
            if request.method == "POST":
                super().handle_request(request).close()
                client.answered(served.url(), 429, {"Retry-After": "1"})
                request = httpx.Request("GET", request.url, extensions=request.extensions)
            return super().handle_request(request)

    served, slow = site(RULES), site(RULES, {"*": Answer(after=0.5)})
    with client.protect(httpx.Client(transport=Polling())) as http, client.turn(served.url()):
        (thread := Thread(target=http.get, args=[slow.url()])).start()
        eventually(lambda: slow.paths)
        http.post(served.url(), content="order")
        thread.join()
    assert [one.body for one in served.visits] == [b"order", b""]


def test_a_cached_block_page_is_still_one(site, monkeypatch):
    monkeypatch.setattr("scrapy_robots_plus.client.exchange.RETRY_TIMES", 0)
    served = site(RULES)
    cached = cachecontrol.CacheControl(requests.Session(), heuristic=FreshForADay())
    with RobotsClient(is_refusal=lambda response: "text" in response.text) as client:
        assert [client.protect(cached).get(served.url()).status_code for _ in "ab"] == [503, 503]


@each_cache
def test_a_cache_loses_no_cookie_of_a_failure(new, client, site, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    served = site(RULES, {"/": [Answer(status=502, headers={"Set-Cookie": "a=1"}), page()]})
    with client.protect(new()) as http:
        http.get(served.url())
        assert dict(http.cookies) == {"a": "1"}


@pytest.mark.parametrize("module", [httpx, httpx2])
@pytest.mark.parametrize("is_async", [False, True])
def test_a_pause_holds_for_requests_that_wait_in_a_pool(client, site, module, is_async):
    served = site(RULES, {"*": [Answer("", 429, {"Retry-After": 1}, after=0.3), page()]})
    busy, events = site(RULES, {"*": Answer(after=0.3)}), []
    options = {"limits": module.Limits(max_connections=1)}

    async def note(event, details):
        events.append(event)

    async def in_tasks():
        async with AsyncRobotsClient() as own, own.protect(module.AsyncClient(**options)) as http:
            await asyncio.gather(own.check(served.url()), own.check(busy.url()))
            await asyncio.gather(*(http.get(url, extensions={"trace": note}) for url in urls))

    def in_thread(http, url):
        time.sleep(0.05 * urls.index(url))
        http.get(url, extensions={"trace": lambda event, details: events.append(event)})

    urls = [served.url(), busy.url(), served.url()]
    if is_async:
        asyncio.run(in_tasks())
    else:
        assert all(map(client.check, urls))
        with client.protect(module.Client(**options)) as http, ThreadPool(3) as pool:
            pool.map(partial(in_thread, http), urls)
    refused, *later = served.visits
    assert [one.at - refused.answered_at >= 1 for one in later] == [True, True]
    assert events.count("http11.send_request_headers.complete") == 4


def test_an_interrupt_just_after_a_turn_has_begun_ends_that_turn(client, site):
    class Interrupted(requests.PreparedRequest):
        def __hash__(self):
            raise KeyboardInterrupt

    served = site(paced(0.01))
    (request := Interrupted()).prepare("GET", served.url())
    with client.protect(requests.Session()) as http:
        with pytest.raises(KeyboardInterrupt):
            http.send(request)
        Thread(target=http.get, args=[served.url()], daemon=True).start()
        eventually(lambda: served.paths)


def test_a_signals_handler_can_close_a_client_in_the_middle_of_a_call(client, monkeypatch):
    monkeypatch.setattr("scrapy_robots_plus.client.SECONDS_TO_CLOSE", 0.01, raising=False)
    (thread := Thread(target=client.runtime.call, args=[client.close], daemon=True)).start()
    eventually(lambda: not thread.is_alive())


def test_a_signed_request_keeps_its_content(site, tmp_path):
    echo = httpx.MockTransport(lambda request: httpx.Response(200))
    echo.handle_request = lambda request: httpx.Response(200, content=request.content)
    with RobotsClient(settings=signing(tmp_path)) as client:
        http = client.protect(httpx.Client(transport=echo))
        assert http.post(site().url(), content="a").text == "a"


def test_each_of_urllib3s_retries_is_signed_as_it_leaves(site, tmp_path):
    served = site(RULES, {"/": [pause(1), page()]})
    with RobotsClient(settings=signing(tmp_path)) as client, requests.Session() as session:
        session.mount("http://", HTTPAdapter(max_retries=1))
        client.protect(session).get(served.url())
    assert len({one.headers["signature"] for one in served.visits}) == 2
    assert_signed(tmp_path, served)


def test_a_layer_that_retries_takes_a_turn_for_each_try(client, site):
    class Twice(httpx.BaseTransport):
        def __init__(self):
            self.inner, self.if_async = httpx.HTTPTransport(), httpx.AsyncHTTPTransport()

        def handle_request(self, request):
            self.inner.handle_request(request).close()
            return self.inner.handle_request(request)

    served = site(paced(0.3))
    with client.protect(httpx.Client(mounts={"http://": Twice()})) as http:
        http.get(served.url())
    assert served.gaps[0] >= 0.3


@pytest.mark.parametrize(
    "again", [copy.copy, copy.deepcopy, lambda one: pickle.loads(pickle.dumps(one))]
)
def test_a_copy_of_a_session_is_protected(client, site, again):
    with again(client.protect(requests.Session())) as session, pytest.raises(RobotsRefused):
        session.get(site(RULES).url("/private"))


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_process_that_is_forked_during_a_request_waits_only_for_its_turn(client, site):
    served = site(paced(0.2), {"/slow": Answer(after=1)})
    with client.protect(requests.Session()) as session:
        (thread := Thread(target=session.get, args=[served.url("/slow")])).start()
        eventually(lambda: served.visits)
        context = multiprocessing.get_context("fork")
        (child := context.Process(target=session.get, args=[served.url()], daemon=True)).start()
        thread.join()
        child.join(30)
    assert child.exitcode == 0
    assert served.gaps[0] >= 1.2


def in_a_fork(work):
    (child := multiprocessing.get_context("fork").Process(target=work, daemon=True)).start()
    child.join(30)
    child.kill()
    return child.exitcode


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_the_threads_of_a_forked_process_take_turns(site):
    served = site(paced(0.1))

    def open_slowly(*arguments):
        time.sleep(0.2)
        return open_stores(*arguments)

    def work():
        with patch("scrapy_robots_plus.client.open_stores", open_slowly), ThreadPool(8) as threads:
            assert all(threads.map(session.get, served.urls(8), chunksize=1))

    with RobotsClient(store="private") as client, client.protect(requests.Session()) as session:
        assert in_a_fork(work) == 0
    assert len(served.fetches) == 1
    assert min(served.gaps) >= 0.1


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_an_async_client_works_in_a_forked_process(site):
    client, served = AsyncRobotsClient(), site(paced(0.2))

    async def get():
        async with client.protect(httpx.AsyncClient()) as http:
            await http.get(served.url())

    asyncio.run(get())
    assert in_a_fork(lambda: asyncio.run(get())) == 0
    assert served.gaps[0] >= 0.2


def test_each_agent_of_a_pickled_client_keeps_its_own_copy(client, site):
    served, first = site("User-agent: Other\nDisallow: /"), pickle.dumps(client)
    client.user_agent = "Other/1"
    pickles = [first, pickle.dumps(client)] * 2
    assert [pickle.loads(one).can_crawl(served.url()) for one in pickles] == [True, False] * 2
    assert len(served.fetches) == 2


def test_a_session_that_is_unpickled_for_each_task_fetches_robots_txt_once(client, site):
    served, pickled = site(RULES), pickle.dumps(client.protect(requests.Session()))
    for url in served.urls(3):
        with pickle.loads(pickled) as session:
            assert session.get(url).ok
    assert len(served.fetches) == 1


def test_nothing_global_changes_and_no_option_is_ignored(client):
    filters = list(warnings.filters)
    with closing(RobotsClient(verify=False)):
        assert warnings.filters == filters
    with pytest.raises(ValueError, match="report applies only to a Scrapy crawl"):
        RobotsClient(report="trail.jsonl")
    with pytest.raises(TypeError, match="not AsyncClient"):
        client.protect(httpx.AsyncClient())


def test_an_unsupported_httpx_or_event_loop_is_named(client, site, monkeypatch):
    waiting, url = AsyncRobotsClient(), site(RULES).url()
    with pytest.raises(RuntimeError, match="only with asyncio"):
        waiting.check(url).send(None)
    assert all(asyncio.run(waiting.can_crawl(url)) for _ in range(2))
    monkeypatch.delattr(httpx.Client, "_transport_for_url")
    with pytest.raises(TypeError, match="cannot be protected"):
        client.protect(httpx.Client())


def test_a_mock_that_is_put_into_httpx_later_is_used(client, site, monkeypatch):
    served, mock = (
        site(RULES),
        httpx.MockTransport(lambda request: httpx.Response(200, text="mock")),
    )
    with client.protect(httpx.Client()) as http:
        monkeypatch.setattr(httpx.Client, "_transport_for_url", lambda self, url: mock)
        assert http.get(served.url()).text == "mock"
    assert served.log == []


def test_a_request_that_is_made_within_another_borrows_its_turn(library, client, site):
    def body():
        lent_at.append(time.monotonic())
        yield http.get(served.url("/source")).content

    served, lent_at = site(paced(0.2)), []
    with client.protect(library.session()) as http:
        name = "data" if library.module is requests else "content"
        assert http.put(served.url(), headers={"Content-Length": "7"}, **{name: body()}).text
    assert sorted(served.paths) == ["/", "/source"]
    assert served.visits[served.paths.index("/source")].at - lent_at[-1] >= 0.2


@pytest.mark.parametrize("habit", ["remount", "wrap", "delegate"])
def test_what_programs_do_with_their_adapters(client, site, habit):
    class Delegating(BaseAdapter):
        def __init__(self, inner):
            self.inner, self.send, self.close = inner, inner.send, inner.close

    served = site(paced(0.2), {"/": [RESET, page()]})
    with client.protect(requests.Session()) as session:
        session.mount("http://", own := HTTPAdapter(max_retries=2))
        given = session.get_adapter(served.url())
        if habit == "wrap":
            given.send = partial(given.send, timeout=30)
        else:
            session.mount("http://", given if habit == "remount" else Delegating(own))
        assert session.get(served.url()).ok
    assert len(served.gaps) == 1
    assert served.gaps[0] >= 0.2


def test_a_mock_that_comes_later_gets_the_requests(client, site, monkeypatch):
    class Mock(BaseAdapter):
        def send(self, request, **options):
            response = requests.Response()
            response.status_code, response._content = 500 if request.body else 200, b"mock"
            return response

    served, session = site(RULES), client.protect(requests.Session())
    monkeypatch.setattr(requests.Session, "get_adapter", lambda self, url: Mock())
    assert session.put(served.url(), "a").text == "mock"
    assert served.log == []


@pytest.mark.parametrize("target", [b"/private", b"/a/../private", "/private"])
def test_the_target_that_httpx_sends_is_checked(client, site, target):
    served = site(RULES)
    with client.protect(httpx.Client()) as http:
        with pytest.raises(RobotsRefused):
            http.get(served.url("/open"), extensions={"target": target})
        http.get(served.url("/private"), extensions={"target": b"/open"})
    assert served.paths == ["/open"]


def test_a_transport_with_a_fallback_is_checked_as_a_whole(client, site):
    transport = type("WithFallback", (httpx.HTTPTransport,), {})()
    transport.fallback = httpx.HTTPTransport()
    with client.protect(httpx.Client(transport=transport)) as http, pytest.raises(RobotsRefused):
        http.get(site(RULES).url("/private"))


def test_a_failure_loses_no_cookie_and_a_long_pause_no_body(library, client, site):
    long = Answer("x" * 2_000_000, 503, {"Retry-After": 99999})
    served = site(RULES, {"/": [Answer(status=503, headers={"Set-Cookie": "s=1"}), long]})
    with client.protect(library.session()) as http:
        assert len(http.get(served.url()).content) == 2_000_000
        assert http.cookies["s"] == "1"


def test_a_client_that_was_idle_follows_an_edit_at_once(library, site, tmp_path, monkeypatch):
    served, path = site(RULES), tmp_path / "sites.toml"
    path.write_text('["*"]')
    with RobotsClient(sites=str(path)) as client, client.protect(library.session()) as http:
        path.write_text('["*"]\ndisallow = ["/"]')
        monkeypatch.setattr(time, "time", partial(float, time.time() + 10))
        with pytest.raises(RobotsRefused):
            http.get(served.url())
    assert served.log == []


def test_one_calls_missing_certificate_file_keeps_out_no_other(client, lab):
    served = lab.web.secure_site(RULES, host="127.0.0.1")
    with client.protect(requests.Session()) as http, warnings.catch_warnings():
        warnings.simplefilter("ignore")
        with pytest.raises(OSError, match="missing") as raised:
            http.get(served.url(), verify="missing.pem")
        assert not isinstance(raised.value, RobotsRefused)
        assert http.get(served.url(), verify=False).ok


def test_a_pickled_response_has_its_opt_outs(client, site):
    with client.protect(requests.Session()) as http:
        response = http.get(site(RULES, {"/": page(X_Robots_Tag="noindex")}).url())
    assert get_directives(pickle.loads(pickle.dumps(response))).noindex
