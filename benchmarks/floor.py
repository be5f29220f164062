"""The plugin against stock Scrapy, on webs that are made from seeds."""

import multiprocessing
from dataclasses import replace
from functools import partial
from statistics import median

from tests.lab import RESET, Answer
from tests.lab import site_kinds as kinds
from tests.lab.answers import DOWN, RULES, paced
from tests.lab.simulation import Simulation
from tests.lab.webs import NEW_PROJECT, Run, Web, compare, paths_of, simulate

from .tools import heading, new_lab, row

PAGES = 1000
REAL_WEBS, REAL_PAGES = 8, 200
BROKEN = (kinds.flaky, kinds.broken_urls, kinds.broken_section)
ORDINARY = (
    (kinds.broken_products, "listings"),
    (kinds.broken_last_page, "chain"),
    (kinds.one_url_names_a_time, "plain"),
    (kinds.used_up_route, "plain"),
    (kinds.broken_section, "media"),
    (kinds.outage_with_500, "plain"),
    (kinds.ban, "plain"),
    (kinds.cached_ban, "plain"),
    (kinds.outage, "one proxy"),
    (kinds.few_connections, "listings"),
    (kinds.cached_outage, "chain"),
    (kinds.cached_broken_section, "plain"),
    (kinds.limited_and_broken, "plain"),
)
ORDINARY_PAGES, SHORT_PAGES = 300, 60
LIMITED = {
    f"{kind}, {status}": partial(kinds.limited, kind=kind, status=status)
    for status in (429, 503)
    for kind in ("bucket", "window")
} | {
    "any, 503, behind a cache": kinds.cached_limiter,
    "bucket, 503, on only some URLs": kinds.partly_limited,
    "any, with 10% random errors": kinds.limited_and_flaky,
}


def one_site(kind, seed, pages=PAGES, form="plain"):
    """Every fourth crawl has a new project's settings."""
    return Web(seed, [kind], pages, form, settings=NEW_PROJECT if seed % 4 == 3 else {})


def against_limiter(kind, pages, seed):
    """The pages lost, the time against the least possible, and the share of refusals."""
    web = one_site(kind, seed, pages)
    # The limit must be what holds the crawl back, and not its own settings.
    rates = (1 / 3, 0.5) if web.settings else (1 / 3, 0.5, 2, 5, 10, 50)
    web.kinds, web.latencies = [partial(kind, rates=rates)], (0.01, 0.05)
    run = simulate(web, web.setup)
    (made,), (times,) = run.made, run.delivered
    # A limiter that spares some pages imposes less time.
    ratio = max(times.values()) / min(made.limiter.least_seconds(pages), made.imposed)
    return pages - len(times), ratio, made.limiter.refused / pages, seed


def crawl_for_real(web, setup):
    made = list(web.make())
    with new_lab() as lab:
        sites = [lab.site(one.robots, {"*": one.answer}, lab.web.own_server()) for one in made]
        urls = [url for site in sites for url in site.urls(web.pages)]
        crawl = lab.start(urls, setup).finish(900, clean=False)
        arrived, seconds = set(crawl.urls("page")), crawl.end["seconds"]
    began = min(site.log[0].at for site in sites)
    delivered = [
        {
            kinds.number_of(one): one.at - began
            for one in site.visits
            if site.url(one.path) in arrived
        }
        for site in sites
    ]
    return Run(made, delivered, seconds, paths_of(sites))


def requests_while_down(failure, robots):
    """What a site that fails from its tenth page on gets, beside six hours of other work."""
    with Simulation(None) as sim:
        site = sim.site([RULES, robots], {"*": [Answer()] * 10 + [failure]})
        other = sim.site(paced(60)).urls(6 * 60 + 2)
        sim.start(site.urls(PAGES) + other, LOGSTATS_INTERVAL=0)
        sim.run(6 * 3600)
        return len(site.log) - 11


def report(name, comparisons):
    """The last column has every web that missed a target, or else the worst one."""
    ranked = sorted(comparisons, key=lambda one: (one.lost, one.time_used), reverse=True)
    missed = [one for one in ranked if one.lost or one.time_used > 1 or one.excess_requests]
    used = [one.time_used for one in comparisons]
    lost, late = sum(one.lost for one in comparisons), sum(one > 1 for one in used)
    shown = "; ".join(one.web for one in missed or ranked[:1])
    given_up = [one.given_up for one in comparisons if one.given_up]
    row(
        *(
            name,
            len(used),
            f"{lost} of {sum(one.pages for one in comparisons):,}",
            f"{sum(given_up)} in {len(given_up)} webs",
            late,
        ),
        sum(one.excess_requests > 0 for one in comparisons),
        *(f"{median(used):.0%}", f"{max(used):.0%}", shown),
    )


def run(first_seed, seed_count, web_count):
    seeds = range(first_seed, first_seed + seed_count)
    with multiprocessing.Pool(maxtasksperchild=4) as pool:
        heading(
            *("Sites", "Seeds", "Lost", "Given up too soon", "Late", "Too many requests"),
            *("Time allowed used, median", "most", "Worst seed"),
        )
        for kind in BROKEN:
            report(kind.__name__, pool.map(compare, [one_site(kind, seed) for seed in seeds]))
        for kind, form in ORDINARY:
            webs = [one_site(kind, seed, ORDINARY_PAGES, form) for seed in seeds]
            report(f"{kind.__name__}, {form}", pool.map(compare, webs))
        mixed = list(map(Web.mixed, range(first_seed, first_seed + web_count)))
        report("mixed", pool.map(compare, mixed, 10))
        layered = (replace(one, kinds=[kinds.two_faults]) for one in mixed[: web_count // 2])
        report("two faults on one site", pool.map(compare, list(layered), 10))
        faults = (*BROKEN, kinds.misleading_headers)
        real = [
            Web(
                first_seed + at, [faults[at % 4], kinds.healthy], REAL_PAGES, latencies=(0.01, 0.05)
            )
            for at in range(REAL_WEBS)
        ]
        report("real crawls", [compare(web, crawl_for_real) for web in real])
        few = pool.map(compare, [one_site(kinds.few_broken_urls, seed) for seed in seeds])
        extra = [one.extra_seconds for one in few]
        heading("Broken URLs", "Seeds", "Time beyond stock's, median", "most")
        row("up to a tenth", len(few), f"{median(extra):.1f} s", f"{max(extra):.1f} s")
        heading("A site that stays down", "Its robots.txt", "Requests in six hours")
        for name, failure in ("503", DOWN), ("429", Answer(status=429)), ("reset", RESET):
            row(name, "is served", requests_while_down(failure, RULES))
            row(name, "fails too", requests_while_down(failure, failure))
        heading(
            "Limiter", "Seeds", "Lost", "Time / least, median", "most", "Refusals, median", "most"
        )
        short = partial(kinds.limited, kind="bucket", status=503), SHORT_PAGES
        limiters = {name: (kind, PAGES) for name, kind in LIMITED.items()}
        for name, limiter in {**limiters, f"bucket, 503, {SHORT_PAGES} pages": short}.items():
            runs = pool.map(partial(against_limiter, *limiter), seeds)
            lost, ratios, refusals, _ = zip(*runs, strict=True)
            slowest, most_refused = (max(runs, key=lambda one, at=at: one[at]) for at in (1, 2))
            row(
                *(name, len(runs), sum(lost), f"{median(ratios):.2f}x"),
                f"{slowest[1]:.2f}x (seed {slowest[3]})",
                f"{median(refusals):.1%}",
                f"{most_refused[2]:.1%} (seed {most_refused[3]})",
            )
