"""What the checks add to the time that a page takes to render."""

from itertools import pairwise
from statistics import median

from tests.lab import ADDON, Answer, browser, page
from tests.lab.answers import RULES

from .tools import heading, new_lab, row

PAGES, ROUNDS = 15, 3
SUBJECTS = {"no plugin": {}, "plugin": ADDON}


def seconds_per_page(setup):
    def html(arrival):
        return page("".join(f'<img src="/image{arrival.path}-{n}">' for n in range(50)))

    with new_lab() as lab:
        site = lab.site(RULES, {"*": Answer(), **{f"/page{n}": html for n in range(PAGES)}})
        requests = [browser.rendered(url) for url in site.urls(PAGES)]
        lab.start(requests, setup, CONCURRENT_REQUESTS=1, **browser.SETTINGS).finish(600)
    assert sum(path.startswith("/image") for path in site.paths) == 50 * PAGES
    starts = [visit.at for visit in site.visits if visit.path.startswith("/page")]
    return median(later - earlier for earlier, later in pairwise(starts))


def run():
    heading("With", "A page with 50 images", "Against no plugin")
    rounds = [[seconds_per_page(setup) for setup in SUBJECTS.values()] for _ in range(ROUNDS)]
    times = [median(runs) for runs in zip(*rounds, strict=True)]
    for name, seconds in zip(SUBJECTS, times, strict=True):
        row(name, f"{seconds * 1e3:.0f} ms", f"{seconds / times[0]:.2f}x")
