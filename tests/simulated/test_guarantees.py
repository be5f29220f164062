"""The five guarantees of docs/waiting.md, each on crawls that are made from seeds."""

import os
from collections import Counter
from itertools import groupby, pairwise

import pytest

from scrapy_robots_plus import RobotsDenied

from ..lab import ADDON, MIDDLEWARE, Answer, page
from ..lab.answers import RULES, down_until, paced
from ..lab.random_crawls import GUESSES, NOT_NOWS, RandomCrawl, stays_down
from ..lab.webs import ONE_WAIT

each_seed = pytest.mark.parametrize("seed", range(int(os.environ.get("SEEDS", 25))))


@pytest.fixture
def random_crawl(sim, seed, request):
    """The seed also chooses the queue, and whether the middleware is alone."""

    def make(faults, **options):
        if seed % 5 == 1:
            options["JOBDIR"] = str(sim.folder / "job")
        elif seed % 5 == 2:
            options["setup"] = MIDDLEWARE
        elif seed % 10 == 3 and faults is GUESSES:  # Redis ends a pause by the real clock.
            options |= request.getfixturevalue("fleet") | {"SCHEDULER_PERSIST": True}
        return RandomCrawl(sim, seed, faults, **options)

    return make


@each_seed
def test_nothing_extra_is_sent(random_crawl):
    crawl = random_crawl(GUESSES + NOT_NOWS).finish(most_runs=3)
    assert sum(len(one.sends) for one in crawl.traced) == len(crawl.site.visits)
    for one in crawl.traced:
        assert 200 not in one.statuses[:-1]
        assert len(one.outcomes) <= 1
        assert len(one.sends) <= 1 or not one.dont_retry


@each_seed
def test_nothing_is_dropped_on_a_guess(random_crawl):
    crawl = random_crawl(GUESSES).finish(most_runs=30)
    assert crawl.runs[-1].reason == "finished"
    assert {one.number for one in crawl.traced} == set(range(crawl.pages))
    for one in crawl.traced:
        (outcome,), last = one.outcomes, one.statuses[-1]
        assert not isinstance(outcome, RobotsDenied)
        assert outcome == last or (last is None and isinstance(outcome, Exception))
        assert last in (200, 403) or len(one.sends) >= (1 if one.dont_retry else 3)


@pytest.mark.parametrize("setup", [ADDON, MIDDLEWARE])
@pytest.mark.parametrize("limit", ["CLOSESPIDER_TIMEOUT", "CLOSESPIDER_TIMEOUT_NO_ITEM"])
@pytest.mark.parametrize(("seconds", "broken"), [(20, 40), (8, 12)])
def test_nor_because_a_limit_closes_the_crawl_during_the_wait(sim, setup, limit, seconds, broken):
    site = sim.site(RULES, {"/": page(), "*": Answer(status=500)})
    crawl = sim.crawl([site.url(), *site.urls(broken)], setup, **{limit: seconds})
    assert (crawl.reason, len(crawl.errors)) == ("finished", broken)


def test_nor_because_no_item_came_while_sound_pages_waited_behind_broken_ones(sim):
    sound = {f"/sound{number}": page() for number in range(10)}
    site = sim.site(RULES, {"/": page(), **sound, "*": Answer(status=500, after=2)})
    urls = [site.url(), *site.urls(60), *site.urls(10, "/sound"), *site.urls(5, "/last")]
    settings = {"CLOSESPIDER_TIMEOUT_NO_ITEM": 100, "CONCURRENT_REQUESTS_PER_DOMAIN": 1}
    assert len(sim.crawl(urls, spider={"yields_urls": True}, **settings).pages) == 11


def test_nor_during_a_sample_of_slow_errors(sim):
    site = sim.site(RULES, {"/": page(), "*": Answer(status=500, after=2)})
    settings = {"CLOSESPIDER_TIMEOUT": 100, "SCHEDULER_PERSIST": True}  # No scheduler heeds that.
    assert len(sim.crawl([site.url(), *site.urls(30)], **settings).errors) == 30


@pytest.mark.parametrize(
    "limit", [{"CLOSESPIDER_TIMEOUT": 160}, {"CLOSESPIDER_TIMEOUT_NO_ITEM": 60}]
)
def test_a_limit_that_is_further_off_leaves_the_time_for_an_outage(sim, limit):
    site = sim.site(RULES, {"/": page(), "*": down_until(sim, 40, answer=page())})
    crawl = sim.crawl([site.url(), *site.urls(40)], spider={"yields_urls": True}, **limit)
    assert len(crawl.pages) == 41


@each_seed
def test_no_request_is_sent_without_end(random_crawl):
    crawl = random_crawl(GUESSES + NOT_NOWS).finish(most_runs=2)
    for one in crawl.traced:
        assert max(Counter(run for run, _, _ in one.sends).values(), default=0) <= 20


@each_seed
def test_waiting_on_a_guess_ends(random_crawl):
    crawl = random_crawl(GUESSES).finish()
    sends = sorted((at, status) for one in crawl.traced for _, at, status in one.sends)
    for is_served, stretch in groupby(sends, key=lambda send: send[1] in (200, 403)):
        times = [at for at, _ in stretch]
        assert is_served or times[-1] - times[0] < ONE_WAIT + 30
    if crawl.form != "at once":
        assert max(len(one.sends) for one in crawl.traced) <= 10


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.usefixtures("few_looks_at_the_store")
def test_a_host_that_stays_down_gets_a_probe_in_ten_minutes(sim, random_crawl):
    crawl = random_crawl([stays_down, NOT_NOWS[0]], forms=["at once"])
    crawl.start(other_work=sim.site(paced(200)).urls(30))
    sim.run(3500)
    late = [one.at for one in crawl.site.visits if one.at > crawl.site.log[0].at + 660]
    assert min((later - earlier for earlier, later in pairwise(late)), default=600) >= 600


@each_seed
@pytest.mark.usefixtures("few_looks_at_the_store")
def test_priorities_hold(random_crawl):
    crawl = random_crawl(GUESSES + NOT_NOWS, forms=["at once"], CONCURRENT_REQUESTS=1).finish()
    first, *others = crawl.traced
    if "setup" in crawl.settings:  # The middleware alone cannot see into the scheduler.
        others = others[: crawl.pages - 1]
    assert crawl.site.visits[0].path == f"/page{first.number}"
    for one in crawl.traced:
        for _, at, _ in one.sends[one is first :]:
            untried = [
                other
                for other in others
                if other.made_at < at - 0.001 and not (other.sends and other.sends[0][1] <= at)
            ]
            assert all(other.priority <= one.priority for other in untried)


@each_seed
def test_a_guess_binds_no_other_crawl(sim, seed):
    crawl = RandomCrawl(sim, seed, GUESSES)
    crawl.site.answers |= {f"/fine{number}": page() for number in range(20)}
    crawl.start()
    sim.run(crawl.dice.choice([0.5, 3, 20, 200]))
    began_at, other = sim.now, sim.crawl(crawl.site.urls(20, "/fine"))
    assert len(other.pages) == 20
    assert other.closed_at - began_at < 1
