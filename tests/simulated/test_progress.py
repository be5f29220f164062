"""A crawl that seems slow, or gets nothing, explains itself, and says only what is known."""

import pytest

from scrapy_robots_plus.cli import main

from ..lab import links, page
from ..lab.answers import DOWN, RULES, paced
from ..lab.limiters import FixedWindow


def test_status_lists_the_sites_that_are_paced(sim, capsys):
    sim.start(sim.site(paced(30)).urls(3) + sim.site(RULES).urls(3))
    sim.run(10)
    main(["status"])
    assert capsys.readouterr().out.splitlines()[1:] == ["site0.test: paced, delay 30 s"]


@pytest.mark.parametrize(("is_down", "lines"), [(False, 0), (True, 1)])
def test_only_a_lasting_wait_is_announced(sim, is_down, lines):
    sim.crawl(sim.site(RULES, {"*": DOWN if is_down else FixedWindow(20, 6)}).urls(120))
    assert sim.log.count('sites that said "not now" are left') == lines


def test_a_chain_of_pages_shows_no_time_left(sim):
    site = sim.site(paced(0.4), {f"/{n}": page(links(f"/{n + 1}")) for n in range(20)})
    sim.crawl([site.url("/0")], spider={"follow": True}, LOGSTATS_INTERVAL=2)
    assert "1 queued" in sim.log
    assert " left" not in sim.log


@pytest.mark.parametrize(
    ("tag", "has_another_page", "lost"),
    [("noindex", False, "items"), ("nofollow", False, "links"), ("none", True, None)],
)
def test_a_purpose_that_drops_everything_draws_a_warning(sim, tag, has_another_page, lost):
    site = sim.site(RULES, {"/": page(links("/"), X_Robots_Tag=tag), "/other": page(links("/a"))})
    urls = [site.url(), *[site.url("/other")] * has_another_page]
    sim.crawl(urls, spider={"follow": True, "yields_urls": True}, ROBOTS_PLUS_PURPOSES=["search"])
    warning = f"left this crawl no {lost}. The first refusal was from {site.origin}: {tag}"
    assert warning in sim.log if lost else "left this crawl no" not in sim.log
