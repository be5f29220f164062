"""What JOBDIR costs beside stock Scrapy, and what large files cost another site."""

import time

from tests.lab import ADDON, STOCK, Answer, eventually
from tests.lab.answers import RULES, paced

from .growth import SHAPES
from .tools import SPIDERS, heading, new_lab, row

SUBJECTS = {"stock": STOCK, "plugin": ADDON}
NEW_PROJECT = {"DOWNLOAD_DELAY": 1, "CONCURRENT_REQUESTS_PER_DOMAIN": 1}


def fill(lab, setup, template, count):
    """Queues requests in a job that sends next to none, and stops."""
    spider = {"template": template, "count": count}
    settings = {"JOBDIR": str(lab.folder / "job"), **NEW_PROJECT, **SPIDERS}
    crawl = lab.start([], setup, ["crawl", "filling"], spider, **settings)
    eventually(lambda: crawl.notes("filled"), 900)
    began = time.monotonic()
    crawl.interrupt(900)
    return crawl.notes("filled")[0]["cpu"], time.monotonic() - began


def run_filling():
    heading("With", "CPU to queue 100,000 requests for one site")
    for name, setup in SUBJECTS.items():
        runs = []
        for _ in range(3):
            with new_lab() as lab:
                runs.append(fill(lab, setup, lab.site(paced(1)).url("/{}"), 100_000)[0])
        row(name, f"{min(runs):.2f} s")


def run_resuming():
    heading("50,000 hosts, 100,000 requests", "Stop", "CPU until the resumed job's first request")
    with new_lab() as lab:
        sites = [lab.site(RULES) for _ in range(50_000)]
        template = f"http://site{{1}}.test:{lab.web.port}/{{0}}"
        _, stop = fill(lab, ADDON, template, 2 * len(sites))
        extensions = {"benchmarks.spiders.FirstRequest": 1}
        crawl = lab.start(JOBDIR=str(lab.folder / "job"), EXTENSIONS=extensions)
        eventually(lambda: crawl.notes("first"), 300)
        row("plugin", f"{stop:.1f} s", f"{crawl.notes('first')[0]['cpu']:.1f} s")


def run_large_files():
    heading("Paced sites, each with its own 500 kB file", "Pages a second from a fast site")
    rules = SHAPES["plain rules"](500_000)
    for count in (190, 260):
        with new_lab() as lab:
            slow = [lab.site(f"{rules}Crawl-delay: 10\n# {number}") for number in range(count)]
            fast = lab.site(RULES, {"*": Answer("text")})
            lab.start([url for site in slow for url in site.urls(20)] + fast.urls(100_000))
            eventually(lambda slow=slow: all(len(site.log) > 2 for site in slow), 600)
            before = len(fast.log)
            time.sleep(20)
            row(count, f"{(len(fast.log) - before) / 20:,.0f}")


def run():
    run_filling()
    run_resuming()
    run_large_files()
