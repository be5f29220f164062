"""The plugin against stock Scrapy, on webs that are made from seeds."""

import multiprocessing
from functools import partial
from statistics import median

from tests.lab import webs
from tests.lab.webs import NEW_PROJECT, Run, Web, compare, simulate

from .tools import heading, new_lab, row

PAGES = 1000
REAL_WEBS, REAL_PAGES = 8, 200
BROKEN = (webs.flaky, webs.broken_urls, webs.broken_section)
LIMITED = {
    f"{kind}, {status}": partial(webs.limited, kind=kind, status=status)
    for status in (429, 503)
    for kind in ("bucket", "window")
} | {"any, with 10% random errors": webs.limited_and_flaky}


def one_site(kind, seed):
    """Every fourth crawl has a new project's settings."""
    return Web(seed, [kind], PAGES, settings=NEW_PROJECT if seed % 4 == 3 else {})


def against_limiter(kind, seed):
    """The pages lost, the time against the least possible, and the share of refusals."""
    web = one_site(kind, seed)
    # The limit must be what holds the crawl back, and not its own settings.
    rates = (1 / 3, 0.5) if web.settings else (1 / 3, 0.5, 2, 5, 10, 50)
    web.kinds, web.latencies = [partial(kind, rates=rates)], (0.01, 0.05)
    run = simulate(web, web.setup)
    limiter, (times,) = run.made[0].limiter, run.delivered
    ratio = max(times.values()) / limiter.least_seconds(PAGES)
    return PAGES - len(times), ratio, limiter.refused / PAGES, seed


def crawl_for_real(web, setup):
    made = list(web.make())
    with new_lab() as lab:
        sites = [lab.site(one.robots, {"*": one.answer}, lab.web.own_server()) for one in made]
        urls = [url for site in sites for url in site.urls(web.pages)]
        crawl = lab.start(urls, setup).finish(900, clean=False)
        arrived, seconds = set(crawl.urls("page")), crawl.end["seconds"]
    delivered = [
        {number: seconds for number, url in enumerate(site.urls(web.pages)) if url in arrived}
        for site in sites
    ]
    return Run(made, delivered, seconds)


def report(name, comparisons):
    """The last column has every web that lost a page or was late, or else the worst one."""
    ranked = sorted(comparisons, key=lambda one: (one.lost, one.time_used), reverse=True)
    worst = [one for one in ranked if one.lost or one.time_used > 1] or ranked[:1]
    used = [one.time_used for one in comparisons]
    lost, late = sum(one.lost for one in comparisons), sum(one > 1 for one in used)
    shown = "; ".join(one.web for one in worst)
    given_up = [one.given_up for one in comparisons if one.given_up]
    row(
        *(name, len(used), lost, f"{sum(given_up)} in {len(given_up)} webs", late),
        *(f"{median(used):.0%}", f"{max(used):.0%}", shown),
    )


def run(first_seed, seed_count, web_count):
    seeds = range(first_seed, first_seed + seed_count)
    with multiprocessing.Pool(maxtasksperchild=4) as pool:
        heading(
            *("Sites", "Seeds", "Lost", "Given up too soon", "Late"),
            *("Time allowed used, median", "most", "Worst seed"),
        )
        for kind in BROKEN:
            report(kind.__name__, pool.map(compare, [one_site(kind, seed) for seed in seeds]))
        mixed = map(Web.mixed, range(first_seed, first_seed + web_count))
        report("mixed", pool.map(compare, list(mixed), 10))
        kinds = (*BROKEN, webs.misleading_headers)
        real = [
            Web(first_seed + at, [kinds[at % 4], webs.healthy], REAL_PAGES, latencies=(0.01, 0.05))
            for at in range(REAL_WEBS)
        ]
        report("real crawls", [compare(web, crawl_for_real) for web in real])
        heading(
            "Limiter", "Seeds", "Lost", "Time / least, median", "most", "Refusals, median", "most"
        )
        for name, kind in LIMITED.items():
            runs = pool.map(partial(against_limiter, kind), seeds)
            lost, ratios, refusals, _ = zip(*runs, strict=True)
            slowest, most_refused = (max(runs, key=lambda one, at=at: one[at]) for at in (1, 2))
            row(
                *(name, len(runs), sum(lost), f"{median(ratios):.2f}x"),
                f"{slowest[1]:.2f}x (seed {slowest[3]})",
                f"{median(refusals):.1%}",
                f"{most_refused[2]:.1%} (seed {most_refused[3]})",
            )
