"""The CPU time that each feature adds to a crawl."""

from statistics import median

from tests.lab import ADDON, MIDDLEWARE, links, page

from .politeness import broad
from .tools import RULES, SPIDERS, heading, new_lab, row

PAGES = 4000
METAS = "".join(f'<meta name="key{n}" content="value">' for n in range(10))
ARTICLE = (
    f'<head><title>Title</title>{METAS}<meta name="robots" content="index, follow"></head>'
    + f"<p>Some words, and <b>more</b> of them. {links('/a')}</p>" * 200
)


def single_site(lab, setup, selects=False, **settings):
    site = lab.site(RULES, {"*": page(ARTICLE)})
    spider = {"template": site.url("/{}"), "count": PAGES, "selects": selects}
    crawl = lab.start([], setup, ["crawl", "counting"], spider, **SPIDERS, **settings).finish(900)
    assert len(site.paths) == PAGES
    return crawl


def many_sites(lab, **settings):
    return lab.start(broad(lab)[0], spider={"follow": True}, **settings).finish(900)


COMPARISONS = {
    "The middleware, against no robots.txt handling": (
        11,
        lambda lab: single_site(lab, {}),
        lambda lab: single_site(lab, MIDDLEWARE),
    ),
    "The add-on, against no robots.txt handling": (
        11,
        lambda lab: single_site(lab, {}),
        lambda lab: single_site(lab, ADDON),
    ),
    "A purpose, against none": (
        11,
        lambda lab: single_site(lab, ADDON, selects=True),
        lambda lab: single_site(lab, ADDON, selects=True, ROBOTS_PLUS_PURPOSES=["search"]),
    ),
    "The default store on 5,000 sites, against none": (
        5,
        lambda lab: many_sites(lab, EXTENSIONS={"benchmarks.spiders.WithoutStore": 1}),
        many_sites,
    ),
}


def cpu_seconds(crawl):
    with new_lab() as lab:
        return crawl(lab).end["cpu"]


def run():
    heading("What", "Added CPU (median)", "Lowest and highest", "Pairs of runs")
    for name, (pairs, without, with_it) in COMPARISONS.items():
        added = [cpu_seconds(with_it) / cpu_seconds(without) - 1 for _ in range(pairs)]
        row(name, f"{median(added):+.1%}", f"{min(added):+.1%}, {max(added):+.1%}", pairs)
