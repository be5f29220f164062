"""What the adapter and the transports cost, and how close to the least time they keep."""

import asyncio
import multiprocessing
import os
import time
from contextlib import ExitStack
from statistics import median

import httpx
import requests

import scrapy_robots_plus as plus
from tests.lab import page
from tests.lab.answers import RULES, paced
from tests.lab.crawl import private_home

from .costs import ARTICLE
from .tools import heading, new_lab, row

ROUNDS, REQUESTS = 30, 100
SITES, TASKS, DELAY = 200, 10_000, 1


def _blocking(new_client):
    def ratio(url):
        with ExitStack() as stack:
            client = stack.enter_context(plus.RobotsClient())
            both = [stack.enter_context(new_client(one)) for one in (None, client)]
            ratios = []
            for _ in range(ROUNDS):
                spent = []
                for http in both:
                    began = time.process_time()
                    for _ in range(REQUESTS):
                        http.get(url).raise_for_status()
                    spent.append(time.process_time() - began)
                ratios.append(spent[1] / spent[0])
        return median(ratios)

    return ratio


def _session(client):
    return client.protect(requests.Session()) if client else requests.Session()


def _httpx(client):
    return client.protect(httpx.Client()) if client else httpx.Client()


async def _async_ratio(url):
    async with (
        plus.AsyncRobotsClient() as client,
        httpx.AsyncClient() as bare,
        client.protect(httpx.AsyncClient()) as polite,
    ):
        ratios = []
        for _ in range(ROUNDS):
            spent = []
            for http in bare, polite:
                began = time.process_time()
                for _ in range(REQUESTS):
                    (await http.get(url)).raise_for_status()
                spent.append(time.process_time() - began)
            ratios.append(spent[1] / spent[0])
    return median(ratios)


async def _many_tasks(urls):
    async with (
        plus.AsyncRobotsClient() as client,
        client.protect(httpx.AsyncClient(timeout=60)) as http,
    ):
        began = time.monotonic()
        await asyncio.gather(*map(http.get, urls))
        return time.monotonic() - began


MEASURES = {
    "Requests": _blocking(_session),
    "httpx": _blocking(_httpx),
    "httpx, async": lambda url: asyncio.run(_async_ratio(url)),
    "tasks": lambda urls: asyncio.run(_many_tasks(urls)),
}


def _measure(name, argument, folder):
    os.environ.update(private_home(folder), no_proxy="*")
    return MEASURES[name](argument)


def run():
    # The client has a process of its own, so that the sites' CPU time is not counted.
    with new_lab() as lab, multiprocessing.get_context("spawn").Pool(1) as pool:
        heading("Library", "Added CPU, on one site without a delay")
        url = lab.site(RULES, {"*": page(ARTICLE)}, host="127.0.0.1").url()
        for name in list(MEASURES)[:-1]:
            row(name, f"{pool.apply(_measure, (name, url, lab.folder)) - 1:+.1%}")
        sites = [lab.site(paced(DELAY), host=lab.web.own_server()) for _ in range(SITES)]
        urls = [url for site in sites for url in site.urls(TASKS // SITES)]
        seconds = pool.apply(_measure, ("tasks", urls, lab.folder))
        early = sum(gap < DELAY for site in sites for gap in site.gaps)
        heading("Tasks", "Paced sites", "Early", "Time / least")
        row(f"{TASKS:,}", SITES, early, f"{seconds / (DELAY * (TASKS // SITES - 1)):.2f}x")
