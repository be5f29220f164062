"""Many names on one server, which has one limit for them all."""

import random

import pytest

from ..lab import Answer, page
from ..lab.answers import DOWN, RULES, paced
from ..lab.limiters import TokenBucket
from .common import lasted

ADDRESS = "192.0.2.1"


def names_behind(sim, limiter, count):
    sites = [sim.site(limiter, {"*": limiter}) for _ in range(count)]
    sim.addresses |= {site.host: ADDRESS for site in sites}
    return sites


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(("names", "pages"), [(20, 10), (40, 3), (150, 1)])
def test_names_behind_one_limiter_lose_no_page(sim, names, pages, seed):
    random.seed(seed)
    sites = names_behind(sim, TokenBucket(10, 6, status=503), names)
    urls = [url for site in sites for url in site.urls(pages)]
    assert sorted(sim.crawl(urls, CONCURRENT_REQUESTS_PER_DOMAIN=8).pages) == sorted(urls)


@pytest.mark.parametrize("meta", [{}, {"proxy": "http://proxy.test"}])
def test_a_limiter_elsewhere_earns_broken_urls_no_tries(sim, meta):
    """Behind a proxy all responses have its address."""
    limited = names_behind(sim, TokenBucket(10, 6, status=503), 3)
    broken = {f"/page{number}": Answer(status=503) for number in range(5, 200, 10)}
    other = sim.site(RULES, {"*": page(), **broken})
    sim.addresses[other.host] = ADDRESS if meta else "192.0.2.2"
    urls = [url for site in limited for url in site.urls(40)] + other.urls(200)
    sim.crawl([{"url": url, "meta": meta} for url in urls], DOWNLOAD_DELAY=0.1)
    assert max(map(other.paths.count, broken)) <= 4


@pytest.mark.parametrize(("flaky_names", "seconds_later"), [(1, 8), (3, 200)])
def test_nor_do_the_errors_of_one_neighbour_or_old_ones(sim, flaky_names, seconds_later):
    flaky = [
        sim.site(RULES, {f"/page{number}": [DOWN, page()] for number in (2, 5, 8, 11)})
        for _ in range(flaky_names)
    ]
    other, slow = sim.site(RULES, {"/page2": DOWN}), sim.site(paced(100))
    sim.addresses = {site.host: ADDRESS for site in (*flaky, other)}
    crawl = sim.start([url for site in flaky for url in site.urls(15)] + slow.urls(4))
    sim.run(seconds_later)
    for url in other.urls(6):
        crawl.crawler.engine.crawl(crawl.request(url))
    crawl.finish()
    assert other.paths.count("/page2") == 3


@pytest.mark.parametrize("meta", [{}, {"proxy": "http://proxy.test"}])
def test_nor_do_recent_retries_elsewhere_on_a_small_site(sim, meta):
    """Only a host that has served few pages goes by others at all."""
    flaky = [
        sim.site(RULES, {f"/page{number}": [DOWN, page()] for number in (2, 5, 8, 11)})
        for _ in range(3)
    ]
    other, slow = sim.site(RULES, {"/page2": DOWN}), sim.site(paced(100))
    sim.addresses = {site.host: ADDRESS for site in flaky}
    sim.addresses[other.host] = ADDRESS if meta else "192.0.2.2"
    urls = [url for site in flaky for url in site.urls(15)] + slow.urls(4)
    crawl = sim.start([{"url": url, "meta": meta} for url in urls])
    sim.run(8)
    for url in other.urls(6):
        crawl.crawler.engine.crawl(crawl.request({"url": url, "meta": meta}))
    crawl.finish()
    assert other.paths.count("/page2") == 3


def test_a_robots_txt_that_stays_down_is_given_up_although_others_came_back(sim):
    down = sim.site(DOWN)
    sites = names_behind(sim, TokenBucket(10, 6, status=503), 12)
    crawl = sim.crawl([site.url() for site in (down, *sites)])
    assert crawl.reasons == ["unreachable"]
    assert lasted(crawl) < 60
