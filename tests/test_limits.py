"""Budgets and hours in the clients and the commands."""

import asyncio
import json
import socket
import time
from functools import partial
from unittest.mock import patch

import httpx
import pytest
import requests

from scrapy_robots_plus import AsyncRobotsClient, RobotsClient, RobotsRefused
from scrapy_robots_plus.cli import main
from scrapy_robots_plus.settings import SettingError

from .lab import Answer, page, redirect
from .lab.answers import RULES, paced


def as_loopback(getaddrinfo, name, *arguments):
    return getaddrinfo("127.0.0.1", *arguments)


def closed_hours():
    hour = time.gmtime().tm_hour
    return f"{(hour + 5) % 24}:00-{(hour + 7) % 24}:00"


@pytest.mark.parametrize("library", [requests.Session, httpx.Client])
@pytest.mark.parametrize("terms", [{"max_pages": 3}, {"max_bytes": 2500}])
def test_a_client_has_a_budget(lab, library, terms):
    pages = {"/page1": [Answer(status=500), "x" * 1000], "*": "x" * 1000}
    site = lab.site(RULES, pages, host="127.0.0.1")
    with RobotsClient(sites={"*": terms}) as client, client.protect(library()) as http:
        assert [len(http.get(url).text) for url in site.urls(3)] == [1000] * 3
        with pytest.raises(RobotsRefused) as refused:
            http.get(site.url())
        assert refused.value.decision.reason == client.check(site.url()).reason == "budget"


def test_streams_spend_bytes_as_they_are_read(lab):
    site, terms = lab.site(RULES, {"*": "x" * 1000}, host="127.0.0.1"), {"*": {"max_bytes": 500}}

    async def fetch():
        async with AsyncRobotsClient(sites=terms) as client:
            async with client.protect(httpx.AsyncClient()) as http:
                await http.get(site.url())
            return await client.check(site.url())

    assert asyncio.run(fetch()).reason == "budget"
    with RobotsClient(sites=terms) as client, client.protect(requests.Session()) as http:
        assert len(http.get(site.url(), stream=True).content) == 1000
        assert client.check(site.url()).reason == "budget"


def test_an_async_clients_budget_outlasts_an_event_loop(lab):
    site, client = (
        lab.site(RULES, host="127.0.0.1"),
        AsyncRobotsClient(sites={"*": {"max_pages": 1}}),
    )

    async def fetch():
        async with client.protect(httpx.AsyncClient()) as http:
            await http.get(site.url())

    asyncio.run(fetch())
    with pytest.raises(RobotsRefused, match="max_pages"):
        asyncio.run(fetch())
    asyncio.run(client.aclose())


def test_and_the_block_that_it_was_spent_in(lab):
    site, client = (
        lab.site(RULES, host="127.0.0.1"),
        AsyncRobotsClient(sites={"*": {"max_pages": 1}}),
    )

    async def fetch():
        async with client, client.protect(httpx.AsyncClient()) as http:
            await http.get(site.url())

    asyncio.run(fetch())
    with pytest.raises(RobotsRefused, match="max_pages"):
        asyncio.run(fetch())


def test_a_304_spends_no_bytes(lab):
    site = lab.site(RULES, host="127.0.0.1")
    with RobotsClient(sites={"*": {"max_bytes": 500}}) as client:
        with client.turn(site.url()):
            client.answered(site.url(), 304, {"Content-Length": "1000"})
        assert client.check(site.url())


def test_a_client_sends_nothing_outside_the_hours(lab):
    site = lab.site(RULES, host="127.0.0.1")
    with RobotsClient(sites={"*": {"hours": closed_hours()}}) as client:
        assert client.check(site.url()).reason == "delay_too_long"
        with pytest.raises(RobotsRefused, match="outside its hours"):
            client.protect(requests.Session()).get(site.url())
    assert site.log == []


def test_a_client_that_breaks_a_visit_time_is_warned_once(lab, caplog):
    hours = "-".join(f"{(time.gmtime().tm_hour + ahead) % 24:02}00" for ahead in (5, 7))
    site = lab.site(f"User-agent: *\nVisit-time: {hours}", host="127.0.0.1")
    with RobotsClient() as client, client.protect(requests.Session()) as http:
        assert client.check(site.url())
        assert not caplog.text
        assert all(http.get(url).ok for url in site.urls(2))
    assert caplog.text.count('give the site hours = "visit-time"') == 1


def test_a_client_follows_no_redirect_to_a_site_outside_its_hours(lab):
    closed = lab.site(RULES, host="127.0.0.1")
    site = lab.site(redirect(closed.url("/robots.txt")), host="127.0.0.1")
    with RobotsClient(sites={closed.origin: {"hours": closed_hours()}}) as client:
        assert client.check(site.url()).reason == "unreachable"
    assert closed.log == []


def test_a_clients_names_on_one_address_share_a_pace(lab):
    one, other = lab.site(paced(0.3)), lab.site(paced(0.3))
    with (
        patch.object(socket, "getaddrinfo", partial(as_loopback, socket.getaddrinfo)),
        RobotsClient(pace_by="address") as client,
        client.protect(requests.Session()) as http,
    ):
        for url in one.url(), other.url(), one.url():
            http.get(url)
    assert one.visits[0].at + 0.3 <= other.visits[0].at <= one.visits[1].at - 0.3


def test_plan_allows_a_budget_and_its_sitemaps_spend_none(lab, tmp_path, capsys):
    site = lab.site(RULES + "\nVisit-time: 0100-0200", {"*": page()}, host="127.0.0.1")
    site.answers["/sitemap.xml"] = "\n".join(site.urls(9))
    terms = tmp_path / "sites.toml"
    for budget in 0, 4:
        terms.write_text(f'["*"]\nmax_pages = {budget}')
        main(["plan", site.url(), "--sites", str(terms), "--json"])
        (plan,) = json.loads(capsys.readouterr().out)
        assert (plan["urls"], plan["allowed"]) == (9, budget)
    for command in "plan", "check":
        main([command, site.url()])
        assert "Visit-time: 01:00-02:00 UTC" in capsys.readouterr().out


@pytest.mark.parametrize("term", ["max_pages", "max_bytes"])
def test_check_and_plan_allow_nothing_under_a_budget_of_nothing(lab, tmp_path, capsys, term):
    site, terms = lab.site(RULES, host="127.0.0.1"), tmp_path / "sites.toml"
    site.answers["/sitemap.xml"] = site.url("/a")
    terms.write_text(f'["*"]\n{term} = 0')
    assert main(["check", site.url(), "--sites", str(terms)]) == 1
    assert capsys.readouterr().out.startswith("budget ")
    main(["plan", site.url(), "--sites", str(terms), "--json"])
    assert json.loads(capsys.readouterr().out)[0]["denied"] == {"budget": 1}


def test_a_plan_outside_the_hours_says_that_it_read_no_rules(lab, tmp_path, capsys):
    site, terms, urls = lab.site(RULES, host="127.0.0.1"), tmp_path / "s.toml", tmp_path / "u.txt"
    terms.write_text(f'["*"]\nhours = "{closed_hours()}"')
    urls.write_text(site.url())
    main(["plan", str(urls), "--sites", str(terms), "--json"])
    out, err = capsys.readouterr()
    assert (json.loads(out)[0]["complete"], site.log) == (False, [])
    assert "rules are not read outside a site's hours" in err


def test_check_says_when_a_sites_own_hours_begin(lab):
    hours = "-".join(f"{(time.gmtime().tm_hour + ahead) % 24:02}00" for ahead in (5, 7))
    site = lab.site(f"User-agent: *\nVisit-time: {hours}", host="127.0.0.1")
    with RobotsClient(sites={"*": {"hours": "visit-time"}}) as client:
        assert "outside its Visit-time" in client.check(site.url()).detail


@pytest.mark.parametrize(
    ("terms", "fix"),
    [
        ({"max_pages": 0.5}, "a whole number"),
        ({"max_pages": True}, "a whole number"),
        ({"max_bytes": float("inf")}, "a whole number"),
        ({"max_bytes": "5 MB"}, "without quotes"),
        ({"hours": "22-06"}, 'like "22:00-06:00"'),
        ({"hours": "22:00-25:00"}, 'like "22:00-06:00"'),
        ({"hours": "08:00-08:00"}, "00:00-24:00"),
        ({"hours": "22:00-06:00 Berlin"}, "such as Europe/Berlin"),
        ({"hours": "22:00-06:00 ../x"}, "such as Europe/Berlin"),
    ],
)
def test_a_bad_value_is_refused_with_its_fix(terms, fix):
    with pytest.raises(SettingError, match=fix):
        RobotsClient(sites={"*": terms})


def test_a_crawl_counts_the_bytes_of_answers_that_it_cuts_off(lab):
    cut_off = Answer("x" * 300_000, headers={"Content-Length": 400_000, "Connection": "close"})
    site, terms = lab.site(RULES, {"*": cut_off}), {"*": {"max_bytes": 100_000}}
    settings = {"CONCURRENT_REQUESTS": 1, "RETRY_ENABLED": False, "DOWNLOAD_TIMEOUT": 2}
    crawl = lab.crawl(site.urls(4), ROBOTS_PLUS_SITES=terms, **settings)
    assert (len(site.paths), crawl.reasons.count("budget")) == (1, 3)


def test_a_turn_counts_the_size_that_an_answer_states(lab):
    site = lab.site(RULES, host="127.0.0.1")
    with RobotsClient(sites={"*": {"max_bytes": 500}}) as client:
        with client.turn(site.url()):
            client.answered(site.url(), 200, {"Content-Length": "1000"})
        assert client.check(site.url()).reason == "budget"
