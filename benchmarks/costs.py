"""The CPU time that each feature adds to a crawl."""

from statistics import median, quantiles

from tests.lab import ADDON, MIDDLEWARE, links, page
from tests.lab.answers import RULES
from tests.lab.signatures import signing

from .politeness import broad
from .tools import SPIDERS, heading, new_lab, row

PAGES = 4000
METAS = "".join(f'<meta name="key{n}" content="value">' for n in range(10))
ARTICLE = (
    f'<head><title>Title</title>{METAS}<meta name="robots" content="index, follow"></head>'
    + f"<p>Some words, and <b>more</b> of them. {links('/a')}</p>" * 200
)


def single_site(lab, setup, selects=False, is_lazy=False, yields=False, **settings):
    site = lab.site(RULES, {"*": page(ARTICLE)})
    spider = {"template": site.url("/{}"), "count": PAGES, "selects": selects, "is_lazy": is_lazy}
    spider["yields"] = yields
    return lab.start([], setup, ["crawl", "counting"], spider, **SPIDERS, **settings)


def many_sites(lab, **settings):
    return lab.start(broad(lab)[0], spider={"follow": True}, **settings)


COMPARISONS = {
    "Nothing, to show the noise": (
        9,
        lambda lab: single_site(lab, {}),
        lambda lab: single_site(lab, {}),
    ),
    "The middleware, against no robots.txt handling": (
        9,
        lambda lab: single_site(lab, {}),
        lambda lab: single_site(lab, MIDDLEWARE),
    ),
    "The add-on, against no robots.txt handling": (
        9,
        lambda lab: single_site(lab, {}),
        lambda lab: single_site(lab, ADDON),
    ),
    "The same, with a start() that yields each request": (
        9,
        lambda lab: single_site(lab, {}, yields=True),
        lambda lab: single_site(lab, ADDON, yields=True),
    ),
    "The same, with a lazy start()": (
        9,
        lambda lab: single_site(lab, {}, is_lazy=True),
        lambda lab: single_site(lab, ADDON, is_lazy=True),
    ),
    "A purpose, against none": (
        9,
        lambda lab: single_site(lab, ADDON, selects=True),
        lambda lab: single_site(lab, ADDON, selects=True, ROBOTS_PLUS_PURPOSES=["search"]),
    ),
    "A trail, against none": (
        9,
        lambda lab: single_site(lab, ADDON),
        lambda lab: single_site(lab, ADDON, ROBOTS_PLUS_REPORT="trail.jsonl"),
    ),
    "Signing, against none": (
        9,
        lambda lab: single_site(lab, ADDON),
        lambda lab: single_site(lab, ADDON, **signing(lab.folder)),
    ),
    "The default store on 5,000 sites, against none": (
        3,
        lambda lab: many_sites(lab, EXTENSIONS={"benchmarks.spiders.WithoutStore": 1}),
        many_sites,
    ),
}


def added_cpu(without, with_it, swapped):
    """The crawls take turns, since side by side they would slow each other unevenly."""
    by_start = {}
    for start in (with_it, without) if swapped else (without, with_it):
        with new_lab() as lab:
            by_start[start] = start(lab).finish(900).end
    ends = by_start[without], by_start[with_it]
    assert all(end["stats"]["downloader/response_status_count/200"] >= PAGES for end in ends)
    cpu, own = [end["cpu"] for end in ends], [end["cpu"] - end["gc"] for end in ends]
    return cpu[1] / cpu[0] - 1, (own[1] - own[0]) / cpu[0]


def run(only):
    heading("What", "Added CPU (median)", "Middle half", "Without the collector", "Pairs of runs")
    for name, (pairs, without, with_it) in COMPARISONS.items():
        if only.lower() in name.lower():
            runs = [added_cpu(without, with_it, swapped=pair % 2) for pair in range(pairs)]
            added, own = zip(*runs, strict=True)
            low, middle, high = quantiles(added)
            row(name, f"{middle:+.1%}", f"{low:+.1%} to {high:+.1%}", f"{median(own):+.1%}", pairs)
