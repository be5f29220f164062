"""A job gets back the requests that it cannot pickle, from the stored page that led to them."""

import shutil
from collections import Counter

import pytest
from scrapy import Request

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
        if getattr(self, "yields_urls", False):
            yield {"url": response.url}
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
    assert "the next run repeats the way to them from 1 stored pages" in sim.log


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


@pytest.mark.parametrize("seconds", [5, 25])
def test_short_runs_repeat_a_page_three_times_at_most(sim, seconds):
    site = sim.site(paced(10), {"/list": page(links(*(f"/product{n}" for n in range(20))))})
    for _ in range(6):
        crawl = start(sim, sim.folder / "job", site.url("/list"))
        sim.run(seconds)
        if not crawl.reason:
            crawl.interrupt()
        sim.run(100)
    assert crawl.reason == "finished"
    assert site.paths.count("/list") == 4


def test_so_do_runs_that_one_of_them_keeps_killing(sim):
    site, job = sim.site(RULES, {**SHOP, "/product3": Answer(after=60)}), sim.folder / "job"
    for run in range(6):
        crawl = start(sim, job, site.url())
        sim.run(30)
        job = shutil.copytree(job, sim.folder / f"killed{run}")
        if not crawl.reason:
            crawl.interrupt()
    assert site.paths.count("/list") == site.paths.count("/product3") == 4


def test_a_page_does_not_inherit_the_repeats_of_the_one_whose_meta_it_has(sim):
    site = sim.site(paced(10), SHOP)
    request = {"url": site.url("/list"), "meta": {"robots_plus_repeats": (site.url(), 3)}}
    assert set(run_twice(sim, request, 35, "stop")) == {"/list", *PRODUCTS}


class Ordering(Loading):
    """One page also posts a form, whose token is new each time."""

    def parse(self, response):
        yield from super().parse(response)
        if response.url.endswith(self.form) and response.request.method == "GET":
            token, meta = str(self.simulation.now), self.order_meta
            yield Request(
                response.urljoin("/order"), method="POST", body=token, meta=meta, priority=1
            )


@either_end
@pytest.mark.parametrize("form", ["/list", "/product5"])
@pytest.mark.parametrize("order_meta", [{}, {"loader": lambda: None}])
def test_no_page_is_repeated_that_has_led_to_a_post(sim, end, form, order_meta):
    site = sim.site(paced(10), SHOP | {"/product5": page(links("/review0", "/review1"))})
    spider = {"form": form, "order_meta": order_meta}
    parsed = run_twice(sim, site.url(), 55, end, spidercls=Ordering, spider=spider)
    assert parsed["/order"] == parsed["/list"] == 1


class RetriesInPlace:
    def process_response(self, request, response):
        if request.url.endswith("/product1") and not request.dont_filter:
            request.dont_filter = True
            return request
        return response


def test_a_middleware_that_returns_the_same_request_keeps_no_page_in_the_job(sim):
    site, settings = sim.site(RULES, SHOP), {"DOWNLOADER_MIDDLEWARES": {RetriesInPlace: 500}}
    for _ in range(2):
        start(sim, sim.folder / "job", site.url(), **settings).finish()
    assert sorted(site.paths) == sorted([*SHOP, *PRODUCTS, "/product1"])


@since_2_20
@either_end
def test_their_items_are_safe_in_a_feed_with_batches(sim, end):
    def start_in(folder):
        feeds = {f"{folder}/%(batch_time)s.json": {"format": "json", "batch_item_count": 5}}
        return start(sim, folder / "job", site.url(), {"yields_urls": True}, FEEDS=feeds)

    site, folder = sim.site(paced(10), SHOP), sim.folder / "first"
    crawl = start_in(folder)
    sim.run(65)
    if end == "kill":
        folder = shutil.copytree(folder, sim.folder / "killed")
    crawl.interrupt()
    start_in(folder).finish()
    batches = [text for one in folder.glob("*.json") if (text := one.read_text()).endswith("]")]
    assert ["".join(batches).count(path) for path in PRODUCTS] == [1] * 6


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
    assert "next run repeats" not in sim.log
