"""A job gets back the requests that it cannot pickle, from the stored page that led to them."""

import shutil
from collections import Counter

import pytest

from ..crawls.common import since_2_20, with_files
from ..lab import Answer, links, page
from ..lab.answers import RULES, paced
from ..lab.simulation import Simulated

PRODUCTS = [f"/product{n}" for n in range(6)]
SHOP = {"/": page(links("/list")), "/list": page(links(*PRODUCTS))}
MOVED = Answer(status=302, headers={"Location": "/moved"})


class Loading(Simulated):
    """Passes something that cannot be pickled to the pages whose paths start with `loaded`."""

    loaded, through_engine = ("/product", "/review"), False

    def parse(self, response):
        self.pages.append(response.url)
        for path in response.css("a::attr(href)").getall():
            meta = {"loader": lambda: None} if path.startswith(self.loaded) else {}
            request = response.follow(path, meta=meta)
            yield self.crawler.engine.crawl(request) if self.through_engine else request
        if files := getattr(self, "files", {}).get(response.url):
            yield {"file_urls": files}


def start(sim, job, request, spider=None, spidercls=Loading, **settings):
    return sim.start([request], spidercls=spidercls, spider=spider, JOBDIR=str(job), **settings)


def run_twice(sim, request, seconds, end, **options):
    """End a job after some seconds and resume it. Returns how often each path was parsed."""
    first = start(sim, job := sim.folder / "job", request, **options)
    sim.run(seconds)
    if end == "kill":
        job, parsed = shutil.copytree(job, sim.folder / "killed"), list(first.pages)
    first.interrupt()
    second = start(sim, job, request, **options).finish()
    assert second.reason == "finished"
    urls = (parsed if end == "kill" else first.pages) + second.pages
    return Counter("/" + url.split("/", 3)[3] for url in urls)


either_end = pytest.mark.parametrize("end", ["stop", "kill"])


@either_end
def test_only_the_page_that_led_to_them_comes_twice(sim, end):
    site = sim.site(paced(10), SHOP)
    assert run_twice(sim, site.url(), 45, end) == Counter(["/", "/list", "/list", *PRODUCTS])
    assert "The next run fetches 1 pages again" in sim.log


@either_end
def test_a_page_whose_requests_are_all_done_leaves_the_job(sim, end):
    site = sim.site(paced(10), {**SHOP, "/product0": page(links("/a", "/b"))})
    parsed = run_twice(sim, site.url(), 85, end)
    assert parsed == Counter(["/", "/list", *PRODUCTS, "/a", "/b"])


@either_end
def test_a_chain_of_them_is_followed_again_to_where_it_broke_off(sim, end):
    reviews = {path: page(links(f"/review{n}")) for n, path in enumerate(PRODUCTS)}
    parsed = run_twice(sim, sim.site(paced(10), SHOP | reviews).url(), 45, end)
    assert [parsed[f"/review{n}"] for n in range(6)] == [1] * 6
    assert sum(parsed[path] for path in PRODUCTS) == 7


@either_end
@pytest.mark.parametrize(
    ("first_answer", "later_answer"), [(Answer(status=500), page()), (MOVED, MOVED)]
)
def test_so_is_their_retry_or_redirect(sim, end, first_answer, later_answer):
    answers = {"/list": page(links("/product")), "/product": first_answer}
    site = sim.site(paced(10), SHOP | answers)
    sim.reactor.callLater(23, site.answers.update, {"/product": later_answer})
    parsed = run_twice(sim, site.url(), 25, end)
    assert parsed["/product"] + parsed["/moved"] == 1


@either_end
def test_a_start_url_that_led_to_them_is_fetched_once_in_each_run(sim, end):
    request = {"url": sim.site(paced(10), SHOP).url("/list"), "dont_filter": True}
    assert run_twice(sim, request, 35, end) == Counter(["/list", "/list", *PRODUCTS])


@either_end
@pytest.mark.parametrize("unsafe", [{"method": "POST"}, {"meta": {"dont_retry": True}}])
def test_a_request_that_may_change_something_is_not_repeated_for_them(sim, end, unsafe):
    request = {"url": sim.site(paced(10), SHOP).url("/list"), **unsafe}
    assert run_twice(sim, request, 35, end)["/list"] == 1


def test_start_requests_that_cannot_be_pickled_are_not_taken_for_seen(sim):
    site, job = sim.site(paced(10)), {"JOBDIR": str(sim.folder / "job")}
    requests = [{"url": url, "meta": {"loader": lambda: None}} for url in site.urls(5)]
    crawl = sim.start(requests, **job)
    sim.run(25)
    assert sorted(crawl.interrupt().pages + sim.crawl(requests, **job).pages) == site.urls(5)


def run_in_short_runs(sim, site, seconds):
    for _ in range(10):
        crawl = start(sim, sim.folder / "job", site.url("/list"))
        sim.run(seconds)
        if crawl.reason:
            return
        crawl.interrupt()
        sim.run(100)
    pytest.fail("The job never ends.")


def test_short_runs_get_them_all_while_each_gets_one(sim):
    run_in_short_runs(sim, site := sim.site(paced(10), SHOP), 25)
    assert sorted(path for path in site.paths if path != "/list") == PRODUCTS


def test_runs_too_short_to_get_any_do_not_repeat_the_page_for_ever(sim):
    run_in_short_runs(sim, site := sim.site(paced(20), SHOP), 15)
    assert site.paths == ["/list"] * 4


def test_a_page_is_set_aside_if_one_of_them_keeps_killing_the_process(sim):
    site, job = sim.site(RULES, {**SHOP, "/product3": Answer(after=60)}), sim.folder / "job"
    for run in range(5):
        crawl = start(sim, job, site.url())
        sim.run(30)
        job = shutil.copytree(job, sim.folder / f"killed{run}")
        if not crawl.reason:
            crawl.interrupt()
    assert f"while it handled {site.url('/list')}" in sim.log
    assert site.paths.count("/product3") == 4


@since_2_20  # Before, the simulation's reactor did not tell a callback's page.
def test_requests_that_a_callback_gives_to_the_engine_are_got_back_too(sim):
    site, spider = sim.site(paced(10), SHOP), {"through_engine": True}
    assert set(run_twice(sim, site.url(), 45, "stop", spider=spider)) == {*SHOP, *PRODUCTS}


def test_so_is_one_whose_files_a_stop_has_denied(sim):
    site, media = sim.site(RULES, SHOP), sim.site(paced(200))
    spider = {"files": {site.url("/product0"): media.urls(5)}}
    run_twice(sim, site.url(), 1, "stop", spider=spider, **with_files(sim))
    assert len(set(media.paths)) == 5


def test_those_past_a_budget_keep_no_page_in_the_job(sim):
    site, budget = sim.site(RULES, SHOP), {"ROBOTS_PLUS_SITES": {"*": {"max_pages": 3}}}
    assert len(start(sim, sim.folder / "job", site.url(), **budget).finish().pages) == 3
    assert "The next run fetches" not in sim.log
