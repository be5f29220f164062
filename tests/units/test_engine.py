"""The engine's answers, with the time as an argument."""

import math

import pytest

from scrapy_robots_plus.core.pacing.answers import NotNow, Step, Wait, WaitKind
from scrapy_robots_plus.core.pacing.engine import Politeness
from scrapy_robots_plus.core.pacing.state import QueueHead
from scrapy_robots_plus.core.rules.failures import FetchFailure
from scrapy_robots_plus.core.rules.fetching import FetchedFile
from scrapy_robots_plus.core.rules.rules import Rules
from scrapy_robots_plus.settings import Config
from scrapy_robots_plus.urls import site_of

from ..lab.answers import RULES, paced


class Engine(Politeness):
    def __init__(self, **config):
        self.woken = []
        super().__init__(Config(**config), self.woken.append)

    def request(self, url="http://a.test/"):
        return self.new_state(site_of(url), "TestBot", url)

    def queued(self, url="http://a.test/"):
        return QueueHead(self.sites.origin(site_of(url)), "TestBot")

    def serve(self, text, url="http://a.test/", until=math.inf):
        rules = Rules(FetchedFile(url, 200, 0, text.encode()))
        self.rules_found(self.sites.origin(site_of(url)), rules, "TestBot", until)

    def send(self, visit, now):
        assert self.decide(visit, now) is Step.SEND
        self.admitted(visit, now)
        self.started(visit, now)
        return visit

    def wait(self, visit, now):
        self.waits(visit, answer := self.decide(visit, now))
        return answer.kind, answer.until


@pytest.fixture
def engine():
    return Engine()


def test_rules_come_first_and_are_fetched_once(engine):
    first, second = engine.request(), engine.request("http://a.test/private")
    assert engine.decide(first, 0) is Step.FETCH_RULES
    engine.lookup_began(first.origin, 0)
    assert engine.decide(second, 0) == Wait(WaitKind.LOOKUP, first.origin)
    engine.serve(RULES, until=60)
    engine.lookup_ended(first.origin)
    assert engine.woken == [first.origin]
    assert engine.decide(first, 59) == Step.SEND
    assert engine.decide(second, 59).line == 2
    assert engine.decide(first, 60) is Step.FETCH_RULES


def test_turns_go_in_order_a_delay_after_each_end(engine):
    engine.serve(paced(5))
    first, second, third = engine.send(engine.request(), 0), engine.request(), engine.request()
    assert engine.wait(second, 1) == engine.wait(third, 2) == (WaitKind.DELAY, math.inf)
    engine.ended(first, 3)
    assert [one for one in engine.woken if not isinstance(one, tuple)] == [
        first.origin.host,
        second,
    ]
    assert engine.wait(second, 3) == (WaitKind.DELAY, 8)
    assert engine.wait(third, 8) == (WaitKind.DELAY, math.inf)
    assert engine.decide(third, 8, needs_turn=False) is engine.decide(second, 8) is Step.SEND


def test_a_request_that_was_never_sent_costs_no_delay(engine):
    engine.serve(paced(5))
    engine.decide(visit := engine.request(), 0)
    engine.admitted(visit, 0)
    engine.ended(visit, 1)
    assert engine.decide(engine.request(), 1) is Step.SEND


def test_a_queue_hands_out_one_paced_request_but_keeps_no_other_from_the_turn(engine):
    engine.serve(paced(5))
    queued = engine.queued()
    assert engine.decide(queued, 0) is Step.SEND
    handed_out = engine.dispatched(queued)
    assert engine.decide(queued, 0) == Wait(WaitKind.DELAY, queued.origin.host)
    assert engine.decide(engine.request(), 0) is Step.SEND
    engine.release(handed_out)
    assert engine.decide(queued, 1) is Step.SEND


def test_a_pause_holds_unpaced_requests_and_is_never_shortened(engine):
    engine.serve(RULES)
    host = engine.request().origin.host
    engine.pause(host, 10, 10, 0)
    engine.pause(host, 2, 2, 1)
    assert engine.wait(engine.request(), 4) == (NotNow.PAUSE, 10)
    assert engine.decide(engine.request(), 10) is Step.SEND


def test_new_rules_bind_a_request_that_the_old_ones_allowed(engine):
    engine.serve(RULES)
    visit = engine.request()
    assert engine.decide(visit, 0) is Step.SEND
    engine.serve("User-agent: *\nDisallow: /")
    assert engine.decide(visit, 0).reason == "disallowed"


def test_a_failing_site_is_denied_only_once_it_is_given_up(engine):
    queued = engine.queued()
    for now in (0, 1, 5, 20):
        engine.fetch_failed(queued.origin, FetchFailure("HTTP 500"), now)
    wait = Wait(NotNow.OUTAGE, queued.origin, pytest.approx(50, abs=7.5))
    assert engine.decide(queued, 21) == engine.decide(engine.request(), 21) == wait
    engine.give_up([queued])
    assert "HTTP 500, after 4 attempts. To go on without it" in engine.decide(queued, 21).detail


def test_evicted_rules_are_read_again_but_a_queue_need_not_wait_for_that():
    engine = Engine(cache_size=1)
    queued = engine.queued()
    engine.serve(paced(5))
    engine.serve(RULES, "http://b.test/")
    assert engine.decide(engine.request(), 0) is Step.FETCH_RULES
    assert engine.decide(queued, 0) == Step.SEND
    assert queued.delay == 5


def test_sites_are_forgotten_once_their_delay_has_passed():
    engine = Engine(cache_size=1)
    for second in range(1000):
        engine.serve(paced(3), url := f"http://site{second}.test/")
        engine.ended(engine.send(engine.request(url), second), second)
        engine.woken.clear()
    assert len(engine.sites.origins) == 1
    assert len(engine.sites.hosts) == 3
    assert engine.sites.hosts["site997.test"].free_at == 1000


def test_a_second_request_waits_for_the_retry_of_a_name_that_does_not_exist(engine):
    visit, missing = engine.request(), FetchFailure("", unresolved=True, resolver_works=True)
    engine.fetch_failed(visit.origin, missing, 0)
    engine.fetch_failed(visit.origin, missing, 1)
    assert engine.decide(visit, 2).reason == "unreachable"
    engine.lookup_began(visit.origin, 61)
    assert engine.decide(visit, 61) == Wait(WaitKind.LOOKUP, visit.origin)


def test_a_question_changes_nothing_that_another_could_see(engine):
    engine.serve("User-agent: Slow\nCrawl-delay: 9\nDisallow: /private")
    queued = engine.queued()
    engine.decide(engine.new_state(site_of("http://a.test/"), "Slow", "http://a.test/"), 0)
    assert engine.decide(queued, 0) is Step.SEND
    assert queued.delay == 0


def test_a_request_that_had_the_turn_and_then_waited_leaves_nothing_behind(engine):
    engine.serve(paced(5))
    engine.decide(visit := engine.request(), 0)
    engine.admitted(visit, 0)
    engine.pause(visit.origin.host, 10, 10, 0)
    engine.wait(visit, 1)
    engine.ended(visit, 2)
    assert engine.decide(engine.request(), 10) is Step.SEND
