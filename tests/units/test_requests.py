"""What a request is told, with the time as an argument."""

import math

import pytest

from scrapy_robots_plus.core.pacing.answers import NotNow, Step, Wait, WaitKind
from scrapy_robots_plus.core.pacing.pauses import Pause
from scrapy_robots_plus.core.request import QueueHead, RequestState, give_up
from scrapy_robots_plus.core.rules.failures import FetchFailure
from scrapy_robots_plus.core.rules.fetching import FetchedFile
from scrapy_robots_plus.core.rules.rules import Rules
from scrapy_robots_plus.core.sites import Sites
from scrapy_robots_plus.settings import Config
from scrapy_robots_plus.urls import site_of

from ..lab.answers import RULES, paced


class Web(Sites):
    def __init__(self, **config):
        self.woken = []
        super().__init__(Config(**config), self.woken.append)

    def request(self, url="http://a.test/", agent="TestBot"):
        return RequestState(self.origin(site_of(url)), agent, url)

    def queued(self, url="http://a.test/"):
        return QueueHead(self.origin(site_of(url)), "TestBot")

    def serve(self, text, url="http://a.test/", until=math.inf):
        rules = Rules(FetchedFile(url, 200, 0, text.encode()))
        self.origin(site_of(url)).rules_found(rules, "TestBot", until)


def send(request, now):
    assert request.decide(now) is Step.TAKE_TURN
    request.admit(now)
    request.started(now)
    return request


def wait(request, now):
    request.waits(answer := request.decide(now))
    return answer.kind, answer.until


@pytest.fixture
def web():
    return Web()


def test_rules_come_first_and_are_fetched_once(web):
    first, second = web.request(), web.request("http://a.test/private")
    assert first.decide(0) is Step.FETCH_RULES
    web.lookup_began(first.origin, 0)
    assert second.decide(0) == Wait(WaitKind.LOOKUP, first.origin)
    web.serve(RULES, until=60)
    web.lookup_ended(first.origin)
    assert web.woken == [first.origin]
    assert first.decide(59) == Step.SEND
    assert second.decide(59).line == 2
    assert first.decide(60) is Step.FETCH_RULES


def test_turns_go_in_order_a_delay_after_each_end(web):
    web.serve(paced(5))
    first, second, third = send(web.request(), 0), web.request(), web.request()
    assert wait(second, 1) == wait(third, 2) == (WaitKind.DELAY, math.inf)
    first.ended(3)
    assert [one for one in web.woken if not isinstance(one, tuple)] == [
        first.origin.host.gate,
        second,
    ]
    assert wait(second, 3) == (WaitKind.DELAY, 8)
    assert wait(third, 8) == (WaitKind.DELAY, math.inf)
    assert third.decide(8, needs_turn=False) is Step.SEND
    assert second.decide(8) is Step.TAKE_TURN


def test_a_request_that_was_never_sent_costs_no_delay(web):
    web.serve(paced(5))
    (request := web.request()).decide(0)
    request.admit(0)
    request.ended(1)
    assert web.request().decide(1) is Step.TAKE_TURN


def test_a_queue_hands_out_one_paced_request_but_keeps_no_other_from_the_turn(web):
    web.serve(paced(5))
    queued = web.queued()
    assert queued.decide(0) is Step.TAKE_TURN
    handed_out = queued.dispatched()
    assert queued.decide(0) == Wait(WaitKind.DELAY, queued.origin.host.gate)
    assert web.request().decide(0) is Step.TAKE_TURN
    handed_out.gate.release(handed_out)
    assert queued.decide(1) is Step.TAKE_TURN


def test_a_pause_holds_unpaced_requests_and_is_never_shortened(web):
    web.serve(RULES)
    host = web.request().origin.host
    host.pause(Pause(until=10, length=10), 0)
    host.pause(Pause(until=3, length=2), 1)
    assert wait(web.request(), 4) == (NotNow.PAUSE, 10)
    assert web.request().decide(10) is Step.TAKE_TURN


def test_new_rules_bind_a_request_that_the_old_ones_allowed(web):
    web.serve(RULES)
    request = web.request()
    assert request.decide(0) is Step.SEND
    web.serve("User-agent: *\nDisallow: /")
    assert request.decide(0).reason == "disallowed"


def test_a_failing_site_is_denied_only_once_it_is_given_up(web):
    queued = web.queued()
    for now in (0, 1, 5, 20):
        queued.origin.fetch_failed(FetchFailure("HTTP 500"), now)
    retry = Wait(NotNow.OUTAGE, queued.origin, pytest.approx(50, abs=7.5))
    assert queued.decide(21) == web.request().decide(21) == retry
    give_up([queued])
    assert "HTTP 500, after 4 attempts. To go on without it" in queued.decide(21).detail


def test_evicted_rules_are_read_again_but_a_queue_need_not_wait_for_that():
    web = Web(cache_size=1)
    queued = web.queued()
    web.serve(paced(5))
    web.serve(RULES, "http://b.test/")
    assert web.request().decide(0) is Step.FETCH_RULES
    assert queued.decide(0) == Step.TAKE_TURN
    assert queued.delay == 5


def test_sites_are_forgotten_once_their_delay_has_passed():
    web = Web(cache_size=1)
    for second in range(1000):
        web.serve(paced(3), url := f"http://site{second}.test/")
        send(web.request(url), second).ended(second)
        web.woken.clear()
    assert len(web.origins) == 1
    assert len(web.hosts) == 3
    assert web.hosts["site997.test"].gate.free_at == 1000


def test_a_second_request_waits_for_the_retry_of_a_name_that_does_not_exist(web):
    request, missing = web.request(), FetchFailure("", unresolved=True, resolver_works=True)
    request.origin.fetch_failed(missing, 0)
    request.origin.fetch_failed(missing, 1)
    assert request.decide(2).reason == "unreachable"
    web.lookup_began(request.origin, 61)
    assert request.decide(61) == Wait(WaitKind.LOOKUP, request.origin)


def test_a_question_changes_nothing_that_another_could_see(web):
    web.serve("User-agent: Slow\nCrawl-delay: 9\nDisallow: /private")
    queued = web.queued()
    web.request(agent="Slow").decide(0)
    assert queued.decide(0) is Step.SEND
    assert queued.delay == 0


def test_a_request_that_had_the_turn_and_then_waited_leaves_nothing_behind(web):
    web.serve(paced(5))
    (request := web.request()).decide(0)
    request.admit(0)
    request.origin.host.pause(Pause(until=10, length=10), 0)
    wait(request, 1)
    request.ended(2)
    assert web.request().decide(10) is Step.TAKE_TURN
