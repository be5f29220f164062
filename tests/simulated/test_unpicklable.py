"""A job gets back the requests that it cannot pickle, from the stored page that led to them."""

import shutil
from collections import Counter

import pytest
from scrapy import Request

from ..crawls.common import since_2_20
from ..lab import Answer, links, page
from ..lab.answers import RULES, paced
from ..lab.simulation import Simulated

PRODUCTS = [f"/product{n}" for n in range(6)]
SHOP = {"/": page(links("/list")), "/list": page(links(*PRODUCTS))}
MOVED = Answer(status=302, headers={"Location": "/moved"})


class Loading(Simulated):
    """Passes something that cannot be pickled to the pages whose paths start with `loaded`."""

    loaded, dont_filter = ("/product", "/review"), False

    def parse(self, response):
        self.pages.append(response.url)
        for path in response.css("a::attr(href)").getall():
            meta = {"loader": lambda: None} if path.startswith(self.loaded) else {}
            yield response.follow(path, meta=meta, dont_filter=self.dont_filter)
        yield {"url": response.url}


def start(sim, job, request, spider=None, spidercls=Loading, **settings):
    return sim.start([request], spidercls=spidercls, spider=spider, JOBDIR=str(job), **settings)


def run_twice(sim, request, seconds, end, **options):
    """End a job after some seconds and resume it. Returns how many items each path has given."""
    first = start(sim, job := sim.folder / "job", request, **options)
    sim.run(seconds)
    if end == "kill":
        job, items = shutil.copytree(job, sim.folder / "killed"), list(first.items)
    first.interrupt()
    second = start(sim, job, request, **options).finish()
    assert second.reason == "finished"
    items = (items if end == "kill" else first.items) + second.items
    return Counter("/" + item["url"].split("/", 3)[3] for item in items)


def run_often(sim, request, seconds, end, **options):
    """Run a job for some seconds at a time, until it finishes."""
    job = sim.folder / "job"
    for run in range(30):
        crawl = start(sim, job, request, **options)
        sim.run(seconds)
        if crawl.reason:
            return
        if end == "kill":
            job = shutil.copytree(job, sim.folder / f"killed{run}")
        crawl.interrupt()
        sim.run(10)
    pytest.fail("The job never ends.")


either_end = pytest.mark.parametrize("end", ["stop", "kill"])


@either_end
@pytest.mark.parametrize("dont_filter", [False, True])
def test_their_page_is_fetched_again_and_no_item_comes_twice(sim, end, dont_filter):
    site = sim.site(paced(10), SHOP | {"/list": page(links(*PRODUCTS, "/stored"))})
    items = run_twice(sim, site.url(), 45, end, spider={"dont_filter": dont_filter})
    assert items == Counter([*SHOP, *PRODUCTS, "/stored"])
    assert (site.paths.count("/"), site.paths.count("/list")) == (1, 2)
    assert "The next run fetches 1 pages again" in sim.log


@either_end
def test_equal_requests_are_each_got_back(sim, end):
    site = sim.site(paced(10), {"/": page(links(*["/product"] * 5))})
    assert run_twice(sim, site.url(), 25, end, spider={"dont_filter": True})["/product"] == 5


@since_2_20
def test_any_duplicate_filter_will_do(sim):
    site, on_disk = sim.site(paced(10), SHOP), "scrapy.dupefilters.DiskDupeFilter"
    items = run_twice(sim, site.url(), 45, "stop", DUPEFILTER_CLASS=on_disk)
    assert items == Counter([*SHOP, *PRODUCTS])


@either_end
def test_a_page_whose_requests_are_all_done_leaves_the_job(sim, end):
    site = sim.site(paced(10), {**SHOP, "/product0": page(links("/a", "/b"))})
    assert run_twice(sim, site.url(), 85, end) == Counter([*SHOP, *PRODUCTS, "/a", "/b"])
    assert site.paths.count("/list") == 1


@either_end
def test_a_chain_of_them_is_followed_again_to_where_it_broke_off(sim, end):
    reviews = {path: page(links(f"/review{n}")) for n, path in enumerate(PRODUCTS)}
    items = run_twice(sim, sim.site(paced(10), SHOP | reviews).url(), 45, end)
    assert items == Counter([*SHOP, *PRODUCTS, *(f"/review{n}" for n in range(6))])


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
def test_a_start_url_that_led_to_them_gives_them_once(sim, end):
    request = {"url": sim.site(paced(10), SHOP).url("/list"), "dont_filter": True}
    assert run_twice(sim, request, 35, end) == Counter(["/list", "/list", *PRODUCTS])


@either_end
@pytest.mark.parametrize("unsafe", [{"method": "POST"}, {"meta": {"dont_retry": True}}])
def test_a_request_that_may_change_something_is_not_repeated_for_them(sim, end, unsafe):
    site = sim.site(paced(10), SHOP)
    run_twice(sim, {"url": site.url("/list"), **unsafe}, 35, end)
    assert site.paths.count("/list") == 1


def test_short_runs_get_them_all_while_each_gets_one(sim):
    site = sim.site(paced(10), SHOP)
    run_often(sim, site.url("/list"), 15, "stop")
    assert sorted(path for path in site.paths if path != "/list") == PRODUCTS


def test_runs_too_short_to_get_any_repeat_the_page_three_times(sim):
    site = sim.site(paced(10), SHOP)
    run_often(sim, site.url("/list"), 5, "stop")
    assert site.paths == ["/list"] * 4


@pytest.mark.parametrize("dont_filter", [False, True])
def test_so_do_runs_that_one_of_them_keeps_killing(sim, dont_filter):
    site = sim.site(RULES, {**SHOP, "/product3": Answer(after=60)})
    run_often(sim, {"url": site.url("/list"), "dont_filter": dont_filter}, 30, "kill")
    assert site.paths.count("/product3") == 4


class Ordering(Loading):
    """One page also posts a form, whose token is new each time."""

    async def parse(self, response):
        if response.url.endswith(self.form):
            token, meta = str(self.simulation.now), {"loader": lambda: None}
            order = Request(response.urljoin("/order"), method="POST", body=token, priority=1)
            if self.how == "awaited":
                await self.crawler.engine.download_async(order)
            else:
                yield order if self.how == "stored" else order.replace(meta=meta)
        for output in super().parse(response):
            yield output


@either_end
@pytest.mark.parametrize("form", ["/list", "/product5"])
@pytest.mark.parametrize("how", ["stored", "in memory", pytest.param("awaited", marks=since_2_20)])
def test_a_post_of_a_repeated_page_is_not_sent_again(sim, end, form, how):
    site = sim.site(paced(10), SHOP | {"/product5": page(links("/review0", "/review1"))})
    spider = {"form": form, "how": how}
    items = run_twice(sim, site.url(), 45, end, spidercls=Ordering, spider=spider)
    assert site.paths.count("/order") == 1
    assert how == "awaited" or items == Counter(
        [*SHOP, *PRODUCTS, "/order", "/review0", "/review1"]
    )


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
        return start(sim, folder / "job", site.url(), FEEDS=feeds)

    site, folder = sim.site(paced(10), SHOP), sim.folder / "first"
    crawl = start_in(folder)
    sim.run(65)
    if end == "kill":
        folder = shutil.copytree(folder, sim.folder / "killed")
    crawl.interrupt()
    start_in(folder).finish()
    batches = [text for one in folder.glob("*.json") if (text := one.read_text()).endswith("]")]
    assert ["".join(batches).count(path) for path in PRODUCTS] == [1] * 6


def test_those_past_a_budget_keep_no_page_in_the_job(sim):
    site, budget = sim.site(RULES, SHOP), {"ROBOTS_PLUS_SITES": {"*": {"max_pages": 3}}}
    assert len(start(sim, sim.folder / "job", site.url(), **budget).finish().pages) == 3
    assert "The next run fetches" not in sim.log
