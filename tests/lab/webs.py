"""Webs made from a seed, and the same crawl of each under stock Scrapy and under the plugin."""

import random
from dataclasses import dataclass, field
from itertools import cycle
from pathlib import Path
from tempfile import TemporaryDirectory

from scrapy import signals
from scrapy.exceptions import DontCloseSpider

from .answers import RULES
from .crawl import ADDON, MIDDLEWARE, STOCK
from .limiters import FixedWindow, TokenBucket, ratelimit_header
from .simulation import Simulated, Simulation
from .web import RESET, Answer

NEW_PROJECT = {"DOWNLOAD_DELAY": 1, "CONCURRENT_REQUESTS_PER_DOMAIN": 1}
PROXIES = [f"http://proxy{number}.test" for number in range(10)]
ERRORS = (502, 503, 503, 504, 521, 429, RESET)
ONE_WAIT = 125  # The least that a crawl waits for pages that look like an outage.


@dataclass
class Made:
    """A site: its answers, and what a crawl may be expected to get from it."""

    answer: object
    robots: object = RULES
    unsound: frozenset = frozenset()  # The numbers of the pages that do not always work.
    broken: int = 0  # How many pages never work.
    may_be_slow: bool = False  # It is down, or has asked for a slower pace.
    limiter: object = None


def number_of(arrival):
    return int(arrival.path.removeprefix("/page"))


def failure(error, after):
    return RESET if error is RESET else Answer(status=error, after=after)


def healthy(dice, pages, latency):
    return Made(Answer(after=latency))


def slow(dice, pages, latency):
    return Made(Answer(after=dice.uniform(2, 8)), Answer(RULES, after=dice.uniform(0, 12)))


def flaky(dice, pages, latency):
    share = dice.choice([0.02, 0.05, 0.1, 0.2, 0.3])
    bad = failure(dice.choice(ERRORS), dice.choice([latency, 0.01]))
    return Made(
        lambda _: bad if dice.random() < share else Answer(after=latency),
        unsound=frozenset(range(pages)),
    )


def with_broken(numbers, dice, latency):
    bad, numbers = failure(dice.choice(ERRORS), dice.choice([latency, 0.01])), frozenset(numbers)
    return Made(
        lambda arrival: bad if number_of(arrival) in numbers else Answer(after=latency),
        unsound=numbers,
        broken=len(numbers),
    )


def broken_urls(dice, pages, latency):
    return with_broken(dice.sample(range(pages), int(dice.uniform(0, 0.3) * pages)), dice, latency)


def broken_section(dice, pages, latency):
    size = int(dice.uniform(0.01, 0.3) * pages)
    first = dice.randint(0, pages - size)
    return with_broken(range(first, first + size), dice, latency)


def dead(dice, pages, latency):
    return Made(RESET, RESET, frozenset(range(pages)), may_be_slow=True)


def outage(dice, pages, latency):
    bad, served, seconds = (
        failure(dice.choice(ERRORS), 0.01),
        dice.randrange(pages),
        dice.uniform(1, 90),
    )
    times = []

    def answer(arrival):
        times.append(arrival.at)
        is_down = len(times) > served and arrival.at < times[served] + seconds
        return bad if is_down else Answer(after=latency)

    return Made(answer, may_be_slow=True)


def new_limiter(dice, latency, kind=None, status=None, rates=(1 / 3, 0.5, 2, 5, 10, 50), **more):
    rate, status = dice.choice(rates), status or dice.choice([429, 429, 503, 420, 430])
    if (kind or dice.choice(["bucket", "window"])) == "bucket":
        return TokenBucket(rate, dice.choice([1, 3, 10, 30]), status=status, after=latency, **more)
    limit = dice.choice([one for one in (20, 50, 100) if one / rate <= 100])
    return FixedWindow(limit, limit / rate, status=status, after=latency, **more)


def limited(dice, pages, latency, **options):
    limiter = new_limiter(dice, latency, **options)
    return Made(limiter, may_be_slow=True, limiter=limiter)


def limited_with_headers(dice, pages, latency):
    if dice.random() < 0.5:
        return limited(dice, pages, latency, kind="window", announce=ratelimit_header)
    status = dice.choice([403, 429, 503])
    return limited(dice, pages, latency, status=status, headers={"Retry-After": dice.randint(1, 5)})


def limited_and_flaky(dice, pages, latency, **options):
    limiter = new_limiter(dice, latency, status=dice.choice([429, 503]), **options)

    def answer(arrival):
        allowed = limiter(arrival)
        return Answer(status=502) if allowed.status == 200 and dice.random() < 0.1 else allowed

    return Made(answer, unsound=frozenset(range(pages)), may_be_slow=True, limiter=limiter)


def limited_route(dice, pages, latency):
    limiter, every = new_limiter(dice, latency, status=429), dice.choice([2, 5, 20])
    return Made(
        lambda arrival: Answer(after=latency) if number_of(arrival) % every else limiter(arrival),
        may_be_slow=True,
    )


def misleading_headers(dice, pages, latency):
    used_up = {"X-RateLimit-Remaining": 0, "X-RateLimit-Reset": 3000}
    roomy = {"X-RateLimit-Remaining": 900, "X-RateLimit-Reset": 3000, "Retry-After": 3000}
    answers = [
        lambda arrival: Answer(headers={} if number_of(arrival) else used_up, after=latency),
        Answer(headers=used_up, after=latency),
        Answer(headers=used_up | {"Age": 500}, after=latency),
        lambda _: Answer(status=503 if dice.random() < 0.01 else 200, headers=roomy, after=latency),
        Answer(headers={"Retry-After": 3000}, after=latency),
    ]
    return Made(dice.choice(answers))


SITES = (
    *(healthy, slow, flaky, broken_urls, broken_section, dead, outage),
    *(limited, limited_with_headers, limited_and_flaky, limited_route, misleading_headers),
)
FORMS = ("plain", "plain", "proxies", "media", "slow pipeline", "lazy start", "batches")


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
            else:
                yield self.request(self.requests[at])

    def next_batch(self):
        if self.batches:
            for url in self.batches.pop(0):
                self.crawler.engine.crawl(self.request(url))
            raise DontCloseSpider

    def parse(self, response):
        self.delivered_at[response.url] = self.simulation.now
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
    def mixed(cls, seed):
        dice = random.Random(seed)
        kinds = dice.choices(SITES, k=dice.choice([1, 1, 2, 3]))
        settings, setup = (
            dice.choice([{}, {}, NEW_PROJECT]),
            dice.choice([ADDON] * 3 + [MIDDLEWARE]),
        )
        return cls(seed, kinds, dice.choice([30, 60, 150]), dice.choice(FORMS), settings, setup)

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


def simulate(web, setup):
    random.seed(web.seed)  # Scrapy's jitter and the plugin's samples come from this generator.
    made, settings = list(web.make()), {"LOGSTATS_INTERVAL": 0, **web.settings}
    with TemporaryDirectory() as folder, Simulation(Path(folder), setup) as sim:
        sites = [sim.site(one.robots, {"*": _as_seen_by(web, one.answer)}) for one in made]
        spider = {"form": web.form, "shop": sim.site(RULES)}
        if web.form == "proxies":
            settings["DOWNLOADER_MIDDLEWARES"] = {RotatingProxies: 600}
        elif web.form == "slow pipeline":
            settings["ITEM_PIPELINES"] = {SlowPipeline: 1}
        elif web.form == "media":
            settings["ITEM_PIPELINES"] = {"scrapy.pipelines.files.FilesPipeline": 1}
            settings["FILES_STORE"] = folder
        began_at, urls = sim.now, [url for site in sites for url in site.urls(web.pages)]
        crawl = sim.crawl(urls, spider=spider, spidercls=OfAnyForm, **settings)
    delivered = [
        {
            number: crawl.delivered_at[url] - began_at
            for number, url in enumerate(site.urls(web.pages))
            if url in crawl.delivered_at
        }
        for site in sites
    ]
    return Run(made, delivered, crawl.closed_at - began_at)


def _as_seen_by(web, answer):
    """With the body that the crawl needs, and with one proxy in ten banned."""

    def full_answer(arrival):
        if arrival.headers.get("via") == PROXIES[5]:
            return Answer(status=429)
        given = answer(arrival) if callable(answer) else answer
        if given is not RESET and given.status == 200:
            given.body = "x" * (100_000 if web.form == "slow pipeline" else 1)
        return given

    return full_answer


@dataclass
class Comparison:
    web: str
    lost: int  # Pages that always work, and that only stock Scrapy delivered.
    time_used: float  # 1 stands for 1.5 times stock's time, plus 30 seconds.
    given_up: int  # Pages that a limiter or a site that was down would have served later.


def compare(web, run=simulate):
    stock, ours = run(web, STOCK), run(web, web.setup)
    lost = sum(
        len(theirs.keys() - mine.keys() - made.unsound)
        for made, theirs, mine in zip(ours.made, stock.delivered, ours.delivered, strict=True)
    )
    if web.form == "proxies":  # Any page can meet the banned proxy on each of its tries.
        lost = min(lost, max(sum(map(len, stock.delivered)) - sum(map(len, ours.delivered)), 0))
    given_up = sum(
        web.pages - len(mine)
        for made, mine in zip(ours.made, ours.delivered, strict=True)
        if made.may_be_slow and made.robots is not RESET
    )
    allowed = 1.5 * stock.seconds + 30
    # A batch ends with each of its sites, and so does an item. Only the queue keeps sites apart.
    are_tied = web.form in ("batches", "media") or web.setup != ADDON
    batches = -(-web.pages * len(web.kinds) // 60) if web.form == "batches" else 1
    waits = sum(batches * ONE_WAIT + made.broken for made in ours.made if made.broken)
    has_waited = ours.seconds > max(allowed, ONE_WAIT - 10)
    if not any(made.may_be_slow for made in ours.made):
        seconds = max(ours.seconds - waits * has_waited, 0)
        return Comparison(str(web), lost, seconds / allowed, given_up)
    others = [
        times for made, times in zip(ours.made, ours.delivered, strict=True) if not made.may_be_slow
    ]
    latest = 0 if are_tied else max((at for times in others for at in times.values()), default=0)
    return Comparison(str(web), lost, latest / allowed, given_up)
