"""Stock Scrapy, stock with a handler that copies Crawl-delay to the slot, and the plugin."""

from tests.lab import ADDON, STOCK, Answer, links, page
from tests.lab.answers import RULES, paced

from .tools import CLOSING_PAGE, heading, new_lab, row

SUBJECTS = {
    "stock": STOCK,
    "stock + handler": {**STOCK, "EXTENSIONS": {"tests.lab.components.SlotDelayHandler": 1}},
    "plugin": ADDON,
}
DELAY = 3


def one_site(lab):
    """1 site, 20 of 40 URLs forbidden"""
    site = lab.site(Answer(RULES, after=0.5))
    return site.urls(20, "/private") + site.urls(20), [], [site]


def slow_beside_fast(lab):
    """5 fast sites beside 20 paced"""
    slow = [lab.site(paced(DELAY)) for _ in range(20)]
    fast = [lab.site(RULES) for _ in range(5)]
    urls = [url for site in slow for url in site.urls(10)]
    return urls + [url for site in fast for url in site.urls(60)], slow, fast


def many_paced(lab):
    """200 paced sites"""
    sites = [lab.site(paced(DELAY)) for _ in range(200)]
    return [url for site in sites for url in site.urls(6)], sites, []


def broad(lab):
    """5,000 sites"""
    sites = [lab.site(RULES, {"*": CLOSING_PAGE}) for _ in range(5000)]
    hub = lab.site(RULES, {"/": page(links(*(url for site in sites for url in site.urls(2))))})
    return [hub.url()], [], sites


def run():
    heading("Crawl", "With", "Forbidden", "Early", "Unpaced sites done", "Time / least", "CPU")
    for scenario in (one_site, slow_beside_fast, many_paced, broad):
        for name, setup in SUBJECTS.items():
            with new_lab() as lab:
                urls, slow, fast = scenario(lab)
                crawl = lab.start(urls, setup, spider={"follow": True}).finish(900)
                row(scenario.__doc__, name, *_judge(slow, fast), f"{crawl.end['cpu']:.1f} s")


def _judge(slow, fast):
    assert all(site.visits for site in slow + fast)
    began = min(site.log[0].at for site in slow + fast)

    def done(sites):
        return max(site.log[-1].at for site in sites) - began

    return (
        sum(path.startswith("/private") for site in slow + fast for path in site.paths),
        sum(gap < DELAY for site in slow for gap in site.gaps),
        f"{done(fast):.1f} s" if fast else "",
        f"{done(slow) / (DELAY * len(slow[0].gaps)):.2f}x" if slow else "",
    )
