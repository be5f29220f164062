"""Webs made from a seed, and the same crawl of each under stock Scrapy and under the plugin."""

import math
import random
from dataclasses import dataclass, field, replace
from itertools import count, cycle
from pathlib import Path
from tempfile import TemporaryDirectory

from scrapy import signals
from scrapy.exceptions import DontCloseSpider

from .answers import RULES
from .crawl import ADDON, MIDDLEWARE, STOCK
from .simulation import Simulated, Simulation
from .site_kinds import FIRST_KINDS, KINDS, healthy, number_of
from .web import RESET, Answer, links

NEW_PROJECT = {"DOWNLOAD_DELAY": 1, "CONCURRENT_REQUESTS_PER_DOMAIN": 1}
PROXIES = [f"http://proxy{number}.test" for number in range(10)]
ONE_WAIT = 125  # A small crawl waits this long for pages that look like an outage.
ENDLESS = 30  # After this many requests for each of its pages, a site serves them all.
FIRST_FORMS = ("plain", "plain", "proxies", "media", "slow pipeline", "lazy start", "batches")
LINKED = {"chain": 1, "listings": 10}  # Each page whose number this divides links to as many more.
FORMS = (*FIRST_FORMS, *LINKED, "one proxy")


class RotatingProxies:
    def __init__(self):
        self.proxies = cycle(PROXIES)

    def process_request(self, request):
        request.meta["proxy"] = next(self.proxies)


class SlowPipeline:
    @classmethod
    def from_crawler(cls, crawler):
        pipeline = cls()
        pipeline.crawler = crawler
        return pipeline

    async def process_item(self, item):
        await self.crawler.spider.simulation.sleep(1)
        return item


class OfAnyForm(Simulated):
    form = "plain"

    async def start(self):
        self.delivered_at, self.batches = {}, []
        if self.form == "batches":
            self.batches = [self.requests[at : at + 60] for at in range(0, len(self.requests), 60)]
            self.crawler.signals.connect(self.next_batch, signals.spider_idle)
            return
        self.crawler.signals.connect(self.note_files, signals.item_scraped)
        step = 10 if self.form == "media" else 1
        for at in range(0, len(self.requests), step):
            if self.form == "lazy start" and self.crawler.engine.needs_backout():
                await self.crawler.signals.wait_for(signals.scheduler_empty)
            if self.form == "media":
                files = {"file_urls": self.requests[at : at + step]}
                yield self.request({"url": self.shop.url(f"/{at}"), "meta": files})
            elif self.form == "one proxy":
                yield self.request({"url": self.requests[at], "meta": {"proxy": PROXIES[0]}})
            else:
                yield self.request(self.requests[at])

    def next_batch(self):
        if self.batches:
            for url in self.batches.pop(0):
                self.crawler.engine.crawl(self.request(url))
            raise DontCloseSpider

    def parse(self, response):
        self.delivered_at[response.url] = self.simulation.now
        if self.form in LINKED:
            yield from response.follow_all(css="a", errback=self.failed)
        if self.form in ("media", "slow pipeline"):
            yield {"file_urls": response.meta.get("file_urls", [])}

    def note_files(self, item):
        for file in item.get("files", ()):
            self.delivered_at[file["url"]] = self.simulation.now


@dataclass
class Web:
    seed: int
    kinds: list  # Each makes a site from dice, a number of pages and a latency.
    pages: int  # On each site.
    form: str = "plain"
    settings: dict = field(default_factory=dict)
    setup: dict = field(default_factory=lambda: ADDON)
    latencies: tuple = (0.01, 0.05, 0.3, 1)

    @classmethod
    def mixed(cls, seed, kinds=KINDS, forms=FORMS):
        dice = random.Random(seed)
        kinds = dice.choices(kinds, k=dice.choice([1, 1, 2, 3]))
        settings, setup = (
            dice.choice([{}, {}, NEW_PROJECT]),
            dice.choice([ADDON] * 3 + [MIDDLEWARE]),
        )
        return cls(seed, kinds, dice.choice([30, 60, 150]), dice.choice(forms), settings, setup)

    @classmethod
    def of_first_kinds(cls, seed):
        return cls.mixed(seed, FIRST_KINDS, FIRST_FORMS)

    def __str__(self):
        kinds = " + ".join(getattr(kind, "func", kind).__name__ for kind in self.kinds)
        setup = "add-on" if self.setup == ADDON else "middleware"
        project = ", new project" if self.settings else ""
        return f"seed {self.seed}: {kinds}, {self.pages} pages, {self.form}, {setup}{project}"

    def make(self):
        for index, kind in enumerate(self.kinds):
            dice = random.Random(f"{self.seed} {index}")
            yield kind(dice, self.pages, dice.choice(self.latencies))


@dataclass
class Run:
    made: list
    delivered: list  # For each site, the time of each page that arrived, by its number.
    seconds: float
    requests: list  # For each site, the paths that it was asked for, with robots.txt.
    paused: float = 0  # The sites named pauses for this long.


def simulate(web, setup):
    random.seed(web.seed)  # Scrapy's jitter comes from this generator.
    made, settings, pauses = list(web.make()), {"LOGSTATS_INTERVAL": 0, **web.settings}, []
    with TemporaryDirectory() as folder, Simulation(Path(folder), setup) as sim:
        sites = [sim.site(one.robots, {"*": _as_seen_by(web, one.answer, pauses)}) for one in made]
        spider = {"form": web.form, "shop": sim.site(RULES)}
        if web.form == "proxies":
            settings["DOWNLOADER_MIDDLEWARES"] = {RotatingProxies: 600}
        elif web.form == "slow pipeline":
            settings["ITEM_PIPELINES"] = {SlowPipeline: 1}
        elif web.form == "media":
            settings["ITEM_PIPELINES"] = {"scrapy.pipelines.files.FilesPipeline": 1}
            settings["FILES_STORE"] = folder
        starts = 1 if web.form in LINKED else web.pages
        began_at, urls = sim.now, [url for site in sites for url in site.urls(starts)]
        crawl = sim.crawl(urls, spider=spider, spidercls=OfAnyForm, **settings)
    delivered = [
        {
            number: crawl.delivered_at[url] - began_at
            for number, url in enumerate(site.urls(web.pages))
            if url in crawl.delivered_at
        }
        for site in sites
    ]
    paused = _seconds_within(pauses, crawl.closed_at)
    return Run(made, delivered, crawl.closed_at - began_at, paths_of(sites), paused)


def paths_of(sites):
    return [[arrival.path for arrival in site.log] for site in sites]


def _seconds_within(spans, latest):
    seconds, counted_until = 0, 0
    for start, end in sorted(spans):
        end = min(end, latest)
        seconds, counted_until = (
            seconds + max(end - max(start, counted_until), 0),
            max(counted_until, end),
        )
    return seconds


def _as_seen_by(web, answer, pauses):
    """With the body that the crawl needs, and with one proxy in ten banned."""

    requests = count()

    def full_answer(arrival):
        if next(requests) > ENDLESS * web.pages:
            return Answer()
        if arrival.headers.get("via") == PROXIES[5]:
            return Answer(status=429)
        given = answer(arrival) if callable(answer) else answer
        if given is RESET:
            return given
        if given.status == 200:
            return replace(given, body=_body(web, number_of(arrival)))
        is_meant = "X-RateLimit-Remaining" not in given.headers
        if is_meant and (seconds := given.headers.get("Retry-After")):
            # A longer pause may hold the other pages up only for its first minute.
            pauses.append((arrival.at, arrival.at + min(seconds, 60)))
        return given

    return full_answer


def _body(web, number):
    if (step := LINKED.get(web.form)) and number % step == 0:
        return links(*(f"/page{n}" for n in range(number + 1, min(number + step + 1, web.pages))))
    return "x" * (100_000 if web.form == "slow pipeline" else 1)


@dataclass
class Comparison:
    web: str
    lost: int  # Pages that always work, and that only stock Scrapy delivered.
    time_used: float  # 1 stands for all that `seconds_allowed` gives.
    given_up: int  # Pages that a limiter or a site that was down would have served later.
    excess_requests: int
    extra_seconds: float  # The crawl took this much longer than stock's.
    pages: int


def compare(web, run=simulate):
    stock, ours = run(web, STOCK), run(web, web.setup)
    lost = sum(map(_lost, ours.made, stock.delivered, ours.delivered))
    if web.form == "proxies":  # Any page can meet the banned proxy on each of its tries.
        lost = min(lost, max(sum(map(len, stock.delivered)) - sum(map(len, ours.delivered)), 0))
    sites = list(zip(ours.made, ours.delivered, strict=True))
    given_up = sum(
        web.pages - len(mine) for made, mine in sites if made.imposed and not made.broken
    )
    usual = stock.seconds
    if sum(map(len, ours.delivered)) > sum(map(len, stock.delivered)):
        # Stock was quick because it gave up, so the time to fetch every page counts.
        twin = replace(web, kinds=[healthy] * len(web.kinds))
        usual = max(usual, run(twin, STOCK).seconds)
    time_used = ours.seconds / seconds_allowed(web, ours, usual)
    # A batch ends with each of its sites, and so does an item. Only the queue keeps sites apart.
    if web.form not in ("batches", "media") and web.setup == ADDON:
        others = (mine for made, mine in sites if made.is_healthy)
        latest = max((at for times in others for at in times.values()), default=0)
        time_used = max(time_used, latest / (1.5 * usual + 30))
    if max(map(len, ours.requests)) > ENDLESS * web.pages:
        time_used = math.inf
    excess, pages = _excess_requests(ours, stock), web.pages * len(web.kinds)
    extra_seconds = ours.seconds - stock.seconds
    return Comparison(str(web), lost, time_used, given_up, excess, extra_seconds, pages)


def _lost(made, theirs, mine):
    """An outage hits whichever pages come then, so others that arrived in their place count."""
    missing = len(theirs.keys() - mine.keys() - made.unsound)
    in_their_place = len(mine.keys() - theirs.keys()) if made.imposed else 0
    return max(missing - in_their_place, 0)


def seconds_allowed(web, ours, usual):
    """1.5 times the usual time and what the sites impose, 30 s, and a wait for broken pages."""
    waits = ONE_WAIT * sum(made.broken > 0 and made.robots is not RESET for made in ours.made)
    return 1.5 * (usual + sum(made.imposed for made in ours.made)) + 30 + waits + ours.paused


def _excess_requests(ours, stock):
    """A site may get 1.5 times stock's and 15, not counting pages that only the plugin gets."""
    excess = 0
    for at, paths in enumerate(ours.requests):
        gained = {f"/page{n}" for n in ours.delivered[at].keys() - stock.delivered[at].keys()}
        # A page that stock never reached was found on one of those.
        asked = set(stock.requests[at]) if gained else set(paths)
        counted = sum(path in asked and path not in gained for path in paths)
        excess += max(counted - int(1.5 * len(stock.requests[at])) - 15, 0)
    return excess
