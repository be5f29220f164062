"""Requests, httpx and asyncio get the whole promise."""

import asyncio
import copy
import subprocess
import sys
from contextlib import contextmanager
from functools import partial

import httpx
import httpx2
import pytest
import requests

from scrapy_robots_plus import (
    AsyncPoliteTransport,
    AsyncRobotsClient,
    PoliteAdapter,
    PoliteTransport,
    RobotsClient,
    RobotsRefused,
    get_directives,
)

from .lab import RESET, Answer, page, redirect
from .lab.answers import DOWN, RULES, paced
from .lab.signatures import assert_signed, parameters_if_sound, signing


@pytest.fixture
def site(lab):
    return lambda *answers: lab.site(*answers, host="127.0.0.1")


def with_adapter(client):
    session = requests.Session()
    session.mount("http://", PoliteAdapter(client))
    return session


def with_transport(client):
    return httpx.Client(transport=PoliteTransport(client), follow_redirects=True)


@contextmanager
def with_requests(build=lambda client: client.protect(requests.Session()), **options):
    with RobotsClient("Mine/1", **options) as client, build(client) as session:
        yield lambda method, url, content=None, **more: session.request(
            method, url, data=content, **more
        )


@contextmanager
def with_httpx(build=with_transport, **options):
    with RobotsClient("Mine/1", **options) as client, build(client) as http:
        yield http.request


@contextmanager
def with_async_httpx(library=None, **options):
    loop, client = asyncio.new_event_loop(), AsyncRobotsClient("Mine/1", **options)
    if library:
        http = client.protect(library.AsyncClient(follow_redirects=True))
    else:
        http = httpx.AsyncClient(transport=AsyncPoliteTransport(client), follow_redirects=True)
    try:
        yield lambda *arguments, **more: loop.run_until_complete(http.request(*arguments, **more))
    finally:
        for closing in http.aclose, client.aclose, loop.shutdown_asyncgens:
            loop.run_until_complete(closing())
        loop.close()


LIBRARIES = {
    "session": with_requests,
    "adapter": partial(with_requests, with_adapter),
    "transport": with_httpx,
    "httpx2": partial(with_httpx, lambda one: one.protect(httpx2.Client(follow_redirects=True))),
    "async transport": with_async_httpx,
    "async httpx2": partial(with_async_httpx, httpx2),
}
each_library = pytest.mark.parametrize("library", LIBRARIES.values(), ids=LIBRARIES)


@each_library
def test_each_hop_is_checked_paced_and_signed(library, site, tmp_path):
    served = site(paced(0.3), {"/go": redirect("/private"), "/moved": redirect("/a")})
    with library(settings=signing(tmp_path)) as request:
        assert request("GET", served.url("/moved"), timeout=3).status_code == 200
        with pytest.raises(RobotsRefused, match="Disallow: /private"):
            request("GET", served.url("/go"))
    assert served.paths == ["/moved", "/a", "/go"]
    assert min(served.gaps) >= 0.3
    assert {one.headers["user-agent"] for one in served.log} == {"Mine/1"}
    assert_signed(tmp_path, served)


@each_library
def test_another_agent_is_checked_under_its_own_name_and_terms_hold(library, site):
    served = site("User-agent: Other\nDisallow: /")
    with library(sites={"*": {"disallow": ["/mine"]}}) as request:
        assert request("GET", served.url()).status_code == 200
        for path, agent, reason in ("/", "Other/2", "disallowed"), ("/mine", "A", "excluded"):
            with pytest.raises(RobotsRefused) as refused:
                request("GET", served.url(path), headers={"User-Agent": agent})
            assert refused.value.decision.reason == reason


@each_library
@pytest.mark.parametrize(
    ("method", "answers", "statuses"),
    [
        ("GET", [Answer("last", status=500)], [500] * 3),
        ("GET", [RESET, page()], [None, 200]),
        ("POST", [Answer(status=502), page()], [502]),
        ("POST", [Answer(status=429, headers={"Retry-After": 1}), page()], [429, 200]),
        ("GET", [Answer("last", status=429, headers={"Retry-After": 9999})], [429]),
    ],
)
def test_resends(library, site, method, answers, statuses):
    served = site(RULES, {"/": list(answers)})
    with library() as request:
        response = request(method, served.url(), content=b"a" if method == "POST" else None)
    assert len(served.paths) == len(statuses)
    assert response.status_code == statuses[-1]
    assert response.text == answers[min(len(answers), len(statuses)) - 1].body
    assert statuses != [429, 200] or served.gaps[0] >= 1


def test_requests_asks_again_for_a_body_that_breaks_off(site):
    cut = Answer("wh", headers={"Content-Length": 5, "Connection": "close"})
    served = site(paced(0.1), {"/": [cut, Answer("whole")]})
    with with_requests() as request:
        assert request("GET", served.url(), timeout=1).text == "whole"
    assert served.gaps[0] >= 0.1


def test_a_body_that_always_breaks_off_gets_only_its_usual_tries(site):
    served = site(RULES, {"/cut": Answer("wh", headers={"Content-Length": 5})})
    with with_requests() as request:
        assert request("GET", served.url()).ok
        with pytest.raises(requests.RequestException):
            request("GET", served.url("/cut"), timeout=0.3)
    assert served.paths.count("/cut") == 3


@pytest.mark.parametrize("library", [with_requests, with_httpx])
def test_a_stream_is_sent_once(library, site):
    served = site(RULES, {"/": Answer(status=429)})
    with library() as request:
        assert request("PUT", served.url(), content=iter([b"a"])).status_code == 429
    assert len(served.paths) == 1


@each_library
def test_directives(library, site):
    tagged = page('<meta name="robots" content="nofollow">', X_Robots_Tag=["other: none", "noai"])
    served = site("User-agent: *\nContent-Signal: search=no", {"/": tagged})
    with library() as request:
        said = get_directives(request("GET", served.url()))
    assert said.nofollow is True
    assert "noindex" not in said.flags
    assert all(map(said.refusal, ("search", "ai-train")))


def test_an_open_stream_holds_up_nothing(site):
    served = site(paced(0.05), {"*": Answer(endless=True)})
    with with_requests() as request:
        responses = [request("GET", url, stream=True) for url in served.urls(4)]
    for response in responses:
        response.close()
    assert 0.05 <= min(served.gaps) <= max(served.gaps) < 25


def test_at_most_eight_requests_are_in_flight(site):
    served = site(RULES, {"*": Answer(after=0.1)})

    async def fetch_all():
        async with (
            AsyncRobotsClient() as client,
            httpx.AsyncClient(transport=AsyncPoliteTransport(client)) as http,
        ):
            await asyncio.gather(*map(http.get, served.urls(40)))

    asyncio.run(fetch_all())
    open_at = [sum(a.at <= b.at < a.answered_at for a in served.visits) for b in served.visits]
    assert len(open_at) == 40
    assert 1 < max(open_at) <= 8


def test_a_cancelled_task_gives_its_place_up_and_answered_pauses(site):
    served = site(Answer(paced(0.01), after=0.2))

    async def take_turn(client, status):
        async with client.turn(served.url()):
            return client.answered(served.url(), status, {"Retry-After": "500"})

    async def run():
        async with AsyncRobotsClient(max_pause=10) as client:
            tasks = [asyncio.create_task(take_turn(client, status)) for status in (200, 200, 429)]
            while not served.fetches:
                await asyncio.sleep(0.01)
            tasks[0].cancel()
            assert await asyncio.gather(*tasks[1:]) == [False, True]
            assert "is paused for" in (await client.check(served.url())).detail
            assert (await client.fetch(served.url())).crawl_delay("a") == 0.01
        with RobotsClient(max_pause=10) as other, pytest.raises(RobotsRefused, match="500 s"):
            other.turn(served.url()).__enter__()

    asyncio.run(run())


def test_none_of_it_imports_scrapy():
    names = "AsyncPoliteTransport, PoliteAdapter, get_directives, client"
    code = f"from scrapy_robots_plus import {names}; import sys; assert 'scrapy' not in sys.modules"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


@each_library
def test_the_environments_proxy_carries_robots_txt_and_pages(library, lab, monkeypatch):
    served = lab.site(RULES)  # Only the proxy knows its name.
    monkeypatch.setenv("HTTP_PROXY", f"http://127.0.0.1:{lab.web.port}")
    with library() as request:
        assert request("GET", served.url()).status_code == 200
    assert len(served.fetches) == 1
    assert len(served.visits) == 1


@each_library
def test_an_endless_error_is_cut_short(library, site):
    served = site(RULES, {"/": [Answer(status=500, endless=True), page()]})
    with library() as request:
        assert request("GET", served.url()).status_code == 200


def test_a_url_without_a_site_is_not_sent():
    sent = []
    with RobotsClient() as client, pytest.raises(httpx.UnsupportedProtocol):
        PoliteTransport(client, httpx.MockTransport(sent.append)).handle_request(
            httpx.Request("GET", "http://127.0.0.1:0/")
        )
    assert not sent


def test_no_use_of_a_session_deadlocks(site):
    served = site(paced(0.01))
    with RobotsClient() as client, requests.Session() as original:
        original.mount("http://", PoliteAdapter(client))
        with copy.deepcopy(original) as session:
            with client.turn(served.url()), pytest.raises(RuntimeError, match="already has"):
                session.get(served.url())
            assert session.get(served.url()).ok


@each_library
def test_a_broken_url_gets_its_usual_tries_and_nothing_else_is_sent(library, site):
    served = site(RULES, {"/bad": Answer("last", status=502)})
    with library() as request:
        request("GET", served.url("/good"))
        assert request("GET", served.url("/bad")).text == "last"
    assert [one.path for one in served.log] == ["/robots.txt", "/good", *["/bad"] * 3]


@each_library
def test_a_call_waits_out_a_429(library, site):
    served = site(RULES, {"*": [page(), *[Answer(status=429)] * 3, page("back")]})
    with library() as request:
        request("GET", served.url("/good"))
        assert request("GET", served.url("/next")).text == "back"
    assert served.gaps[-1] > 0.25


@each_library
def test_a_polled_url_that_dies_closes_no_host(library, site):
    served = site(RULES, {"/poll": [page(), DOWN]})
    with library() as request:
        polled = [request("GET", served.url("/poll")).status_code for _ in range(5)]
        assert polled == [200, *[503] * 4]
        assert {request("GET", url).status_code for url in served.urls(20)} == {200}


@each_library
def test_the_body_of_an_error_arrives_whole(library, site):
    served = site(RULES, {"/": Answer("x" * 3_000_000, status=500)})
    with library() as request:
        assert len(request("GET", served.url()).content) == 3_000_000


@each_library
def test_is_refusal_gets_the_librarys_response(library, site):
    served = site(RULES, {"/": [page("unusual traffic"), page("text")]})
    with library(is_refusal=lambda response: "unusual" in response.text) as request:
        assert request("POST", served.url(), content=b"a").text == "text"


@each_library
def test_broken_urls_get_only_their_usual_tries(library, site):
    served = site(RULES, {"*": DOWN})
    with library(max_pause=0) as request:
        assert [request("GET", url).status_code for url in served.urls(6)] == [503] * 6
    assert len(served.paths) == 18


@each_library
def test_a_trailing_dot_is_signed_as_it_is_sent(library, lab, monkeypatch):
    served = lab.site(RULES)
    lab.web._sites[dotted := f"{served.host}.:{lab.web.port}"] = served
    monkeypatch.setenv("HTTP_PROXY", f"http://127.0.0.1:{lab.web.port}")
    with library(settings=signing(lab.folder)) as request:
        request("GET", f"http://{dotted}/")
    assert served.visits[0].headers["host"] == dotted
    assert parameters_if_sound(lab.folder, served.visits[0].headers, dotted)


def test_a_transport_serves_one_event_loop_after_another(site):
    served, transport = site(RULES), AsyncPoliteTransport(AsyncRobotsClient())

    async def get():
        async with httpx.AsyncClient(transport=transport) as http:
            return (await http.get(served.url())).status_code

    assert [asyncio.run(get()) for _ in range(4)] == [200] * 4
