"""Crawls made from a seed, of one site with one or two faults. Each request has an id to trace."""

import random
from collections import defaultdict
from dataclasses import dataclass, field, replace
from functools import partial

from scrapy import Request

from . import site_kinds as kinds
from .answers import RULES
from .simulation import Simulated
from .web import RESET, Answer

ERRORS = (500, 502, 503, RESET)
FAILURES = tuple(kinds.failure(one, 0) for one in ERRORS)
FORMS = ("at once", "at once", "one by one", "awaited")


def no_fault(dice, pages, latency):
    return kinds.Made(lambda _: Answer(after=latency))


def dying_section(dice, pages, latency):
    first, served, seen = dice.randrange(pages), dice.randrange(pages), []
    section, bad = range(first, first + pages // 2), kinds.failure(dice.choice(ERRORS), latency)

    def answer(arrival):
        seen.append(arrival)
        is_dead = len(seen) > served and kinds.number_of(arrival) in section
        return bad if is_dead else Answer(after=latency)

    return kinds.Made(answer)


def noisy(dice, pages, latency):
    share, bad = dice.choice([0.05, 0.3, 0.6]), kinds.failure(dice.choice(ERRORS), latency)
    return kinds.Made(lambda _: bad if dice.random() < share else Answer(after=latency))


def stays_down(dice, pages, latency, answers=FAILURES):
    served, bad = iter(range(dice.randrange(pages // 2))), dice.choice(answers)
    return kinds.Made(lambda _: bad if next(served, None) is None else Answer(after=latency))


def expiring_session(dice, pages, latency):
    """A session is good for some requests. The spider logs in again in its errback."""
    length, uses = dice.randint(3, 20), defaultdict(int)

    def answer(arrival):
        uses[session := arrival.headers["x-session"]] += 1
        return Answer(status=403 if uses[session] > length else 200, after=latency)

    return kinds.Made(answer)


GUESSES = (
    partial(kinds.broken_urls, errors=ERRORS),
    partial(kinds.broken_section, errors=ERRORS),
    partial(kinds.outage, errors=ERRORS),
    partial(kinds.limited, status=503),
    *(dying_section, noisy, stays_down, expiring_session, kinds.few_connections),
)
NOT_NOWS = (
    partial(stays_down, answers=[Answer(status=429)]),
    partial(stays_down, answers=[Answer(status=429, headers={"Retry-After": 1})]),
    partial(kinds.limited, status=429),
    *(kinds.limited_with_headers, kinds.ban, kinds.broken_urls),
)


@dataclass
class Traced:
    """A request that the spider made."""

    number: int
    method: str
    priority: int
    dont_retry: bool
    made_at: float
    sends: list = field(default_factory=list)  # Each has the run, the time and the status.
    outcomes: list = field(default_factory=list)  # Each is a status or an exception.

    @property
    def statuses(self):
        return [status for _, _, status in self.sends]


class RandomCrawl:
    def __init__(self, sim, seed, faults, forms=FORMS, **settings):
        self.sim, self.traced, self.runs, self.session = sim, [], [], 0
        self.dice = dice = random.Random(seed)
        random.seed(seed)  # Jitter comes from this generator.
        self.pages, self.form = dice.choice([4, 15, 40]), dice.choice(forms)
        self.unasked = list(range(self.pages))
        front, back = dice.choice(faults), dice.choice([no_fault, dice.choice(faults)])
        self.made = kinds.layered(dice, self.pages + 12, dice.choice([0.01, 0.1]), front, back)
        self.site = sim.site(self._robots, {"*": self._answer})
        self.settings = {"CONCURRENT_REQUESTS": dice.choice([1, 8]), "LOGSTATS_INTERVAL": 0}
        self.settings |= settings

    def start(self, other_work=()):
        self.runs.append(None)
        self.runs[-1] = self.sim.start(
            other_work, spidercls=Tracing, spider={"plan": self}, **self.settings
        )
        return self.runs[-1]

    def finish(self, most_runs=1):
        while self.start().finish().reason != "finished" and len(self.runs) < most_runs:
            self.sim.run(700)
        return self

    def new_request(self, number, **options):
        method = self.dice.choice(["GET"] * 4 + ["POST"])
        priority, dont_retry = self.dice.choice([0, 0, 0, 5, -5]), self.dice.random() < 0.1
        self.traced.append(Traced(number, method, priority, dont_retry, self.sim.now))
        return Request(
            self.site.url(f"/page{number}"),
            method=method,
            headers={"X-Id": len(self.traced) - 1, "X-Session": self.session},
            meta={"dont_retry": dont_retry},
            priority=priority,
            dont_filter=True,
            **options,
        )

    def _robots(self, arrival):
        robots = self.made.robots
        as_page = replace(arrival, path="/page0", headers={"x-session": object()})
        return robots(as_page) if callable(robots) else RULES

    def _answer(self, arrival):
        answer = self.made.answer(arrival)
        if "x-id" in arrival.headers:
            send = len(self.runs), arrival.at, getattr(answer, "status", None)
            self.traced[int(arrival.headers["x-id"])].sends.append(send)
        return answer


class Tracing(Simulated):
    async def start(self):
        plan = self.plan
        for request in self.next_requests(1 if plan.form == "one by one" else plan.pages):
            yield request
        for url in self.requests:
            yield Request(url, self.ignore)

    def next_requests(self, count):
        plan = self.plan
        if plan.form == "awaited" and plan.unasked:
            yield Request(self.simulation.site(RULES).url(), self.await_all)
        elif len(plan.runs) == 1 or plan.form == "one by one":
            numbers, plan.unasked = plan.unasked[:count], plan.unasked[count:]
            yield from (plan.new_request(one, errback=self.failed) for one in numbers)

    async def await_all(self, response):
        numbers, self.plan.unasked = self.plan.unasked, []
        for request in map(self.plan.new_request, numbers):
            try:
                outcome = (await self.crawler.engine.download_async(request)).status
            except Exception as error:
                outcome = error
            self.traced_of(request).outcomes.append(outcome)

    def traced_of(self, request):
        return self.plan.traced[int(request.headers["X-Id"])]

    def parse(self, response):
        self.traced_of(response.request).outcomes.append(response.status)
        yield from self.next_requests(1)

    def failed(self, failure):
        traced, response = self.traced_of(failure.request), getattr(failure.value, "response", None)
        traced.outcomes.append(response.status if response else failure.value)
        tries = sum(one.number == traced.number for one in self.plan.traced)
        if traced.outcomes[-1] == 403 and tries < 3:
            self.plan.session += 1
            yield self.plan.new_request(traced.number, errback=self.failed)
        else:
            yield from self.next_requests(1)

    def ignore(self, response):
        pass
