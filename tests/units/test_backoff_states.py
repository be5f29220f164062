"""The back-off's state machine, without a crawl. A second passes with each event."""

import pytest

from scrapy_robots_plus.politeness.backoff.control import has_reached_the_application
from scrapy_robots_plus.politeness.backoff.evidence import FIRST_NOISE, Evidence
from scrapy_robots_plus.politeness.backoff.judge import Judge, State
from scrapy_robots_plus.politeness.backoff.pace import Backoff
from scrapy_robots_plus.politeness.backoff.tries import Failure, Fate, Role, Try

FAILURES = {
    "502": Failure.ERROR,
    "403": Failure.FORBIDDEN,
    "429": Failure.TOO_MANY,
    "5s": Failure.NOT_NOW,
    "1h": Failure.LONG_PAUSE,
}
ROLES = {"control": Role.CONTROL, "cached": Role.CONTROL, "far": Role.STAND_IN}


class Played:
    """Plays events such as `a:502`: a page's name, a role or nothing, and then its answer."""

    def __init__(self, *events):
        self.judge, self.now, self.tries, self.spent = Judge(), 0, {}, {}
        self.play(" ".join(events))

    def play(self, events):
        for event in events.split():
            self.now += 1
            name, _, answer = event.rpartition(":")
            if name == "up":
                self.judge.time_is_up(int(answer), True, self.now)
            elif name == "wait":
                self.now += int(answer)
            else:
                self.answer(name or f"page{self.now}", answer)
            self.judge.pages.take_judged()
        return self

    def answer(self, name, answer):
        role, earlier = ROLES.get(name, Role.PAGE), self.tries.get(name)
        is_retry = role is Role.PAGE and earlier is not None
        spent = self.spent.get(name, 0) + (is_retry and earlier.fate is not Fate.FREE_TRY)
        usual = 0 if answer == "403" else 2
        page = name if role is Role.PAGE else f"page{self.now}"
        one = Try(page, self.now - 0.5, role, usual - spent, is_retry, is_live=name != "cached")
        self.tries[name], self.spent[name], one.failure = one, spent, FAILURES.get(answer)
        one.is_free = answer == "1h"
        (self.judge.failed if one.failure else self.judge.served)(one, self.now)


TESTING = "200 502 502 502"
REFUSING = f"{TESTING} control:502"
LAST_CONTROL = f"{REFUSING} a:502 b:502 up:2"
LAST_ROUND = f"{LAST_CONTROL} cached:200"
LAST_TRY = f"{REFUSING} a:502 up:1 cached:200"
AMONG_BROKEN = f"{TESTING} control:200 {'502 ' * 6} control:200"
WAYS_IN = {
    State.WORKING: "200",
    State.TESTING: TESTING,
    State.REFUSING: REFUSING,
    State.LAST_CONTROL: LAST_CONTROL,
    State.LAST_ROUND: LAST_ROUND,
    State.LAST_TRY: LAST_TRY,
}


@pytest.mark.parametrize(
    ("before", "events", "after"),
    [
        (State.WORKING, "502 502", State.WORKING),
        (State.WORKING, "502 502 502", State.TESTING),
        (State.WORKING, "403 403 403", State.TESTING),
        (State.WORKING, "403 200 403 200 403 200 403 200", State.WORKING),
        (State.WORKING, "502 200 502 200 502", State.REFUSING),
        (State.WORKING, "429", State.REFUSING),
        (State.WORKING, "5s", State.REFUSING),
        (State.WORKING, "1h 1h 1h", State.WORKING),
        (State.WORKING, "a:502 200 200 200 200 200 a:5s", State.WORKING),
        (State.WORKING, "up:2", State.WORKING),
        (State.TESTING, "502 502 502 502", State.TESTING),
        (State.TESTING, "control:200", State.WORKING),
        (State.TESTING, "far:200", State.WORKING),
        (State.TESTING, "200", State.WORKING),
        (State.TESTING, "control:502", State.REFUSING),
        (State.TESTING, "far:502", State.REFUSING),
        (State.TESTING, "far:403", State.TESTING),
        (State.REFUSING, "502 control:502", State.REFUSING),
        (State.REFUSING, "cached:200", State.REFUSING),
        (State.REFUSING, "control:200", State.WORKING),
        (State.REFUSING, "far:200", State.WORKING),
        (State.REFUSING, "up:2", State.LAST_CONTROL),
        (State.LAST_CONTROL, "control:502", State.REFUSING),
        (State.LAST_CONTROL, "control:200", State.LAST_ROUND),
        (State.LAST_CONTROL, "cached:200", State.LAST_ROUND),
        (State.LAST_CONTROL, "200", State.WORKING),
        (State.LAST_ROUND, "502 502 502 502", State.LAST_ROUND),
        (State.LAST_ROUND, "a:502", State.LAST_ROUND),
        (State.LAST_ROUND, "a:502 b:502", State.REFUSING),
        (State.LAST_ROUND, "200", State.WORKING),
        (State.LAST_ROUND, "502 200", State.LAST_ROUND),
        (State.LAST_ROUND, "502 200 200", State.WORKING),
        (State.LAST_TRY, "a:502 a:502", State.LAST_TRY),
        (State.LAST_TRY, "a:502 a:502 a:502", State.WORKING),
        (State.LAST_TRY, "a:200", State.WORKING),
    ],
)
def test_transitions(before, events, after):
    played = Played(WAYS_IN[before])
    assert played.judge.state is before
    assert played.play(events).judge.state is after


CURED = "x:502 y:502 z:502 control:200 x:200 y:200 z:200 200 200"
SPENT = "a:502 200 200 200 200 a:502 a:502"
SPENT_IN_A_ROW = "200 a:502 a:502 a:502"
RECOVERED = "200 429 200"


@pytest.mark.parametrize(
    ("events", "fate"),
    [
        ("a:502", Fate.AS_USUAL),
        (SPENT, Fate.HELD),
        ("a:1h", Fate.FREE_TRY),
        (f"{SPENT} 200", Fate.HELD),
        (f"{SPENT} 200 502 200", Fate.HELD),
        (f"{SPENT} 200 200", Fate.AS_USUAL),
        (f"{SPENT} cached:200 cached:200", Fate.AS_USUAL),
        (f"{RECOVERED} {SPENT} cached:200 cached:200", Fate.SPARE_TRY),
        (f"{SPENT} 429", Fate.FREE_TRY),
        (f"{SPENT_IN_A_ROW} control:200 control:200", Fate.SPARE_TRY),
        (f"{SPENT_IN_A_ROW} control:200 control:200 a:502 control:200 control:200", Fate.AS_USUAL),
        (f"{SPENT_IN_A_ROW} cached:200 cached:200 a:502 a:502", Fate.FREE_TRY),
        (f"{CURED} {SPENT}", Fate.SPARE_TRY),
        (f"{CURED} {SPENT} {'200 200 200 200 a:502 ' * 7}", Fate.HELD),
        (f"{CURED} {'200 ' * 200} {SPENT}", Fate.HELD),
        (f"{REFUSING} a:502", Fate.FREE_TRY),
        (f"{LAST_ROUND} a:502", Fate.FREE_TRY),
        (f"{LAST_TRY} a:502 a:502 a:502", Fate.AS_USUAL),
        ("a:429 200 a:429 a:429", Fate.FREE_TRY),
        ("a:403", Fate.HELD),
        ("a:403 200", Fate.AS_USUAL),
        ("a:403 cached:200", Fate.AS_USUAL),
        ("a:403 403 403 control:403 200 200", Fate.SPARE_TRY),
        ("a:403 403 403 control:403 control:403", Fate.HELD),
        ("a:403 403 403 control:403 control:403 cached:200", Fate.FREE_TRY),
        ("403 403 403 control:403 control:403 a:403", Fate.HELD),
        ("403 403 403 control:403 control:403 wait:30 a:403", Fate.AS_USUAL),
    ],
)
def test_what_becomes_of_a_page(events, fate):
    assert Played(events).tries["a"].fate is fate


@pytest.mark.parametrize(
    ("events", "is_live", "has_stand_in", "is_wanted"),
    [
        ("502", True, True, False),
        (TESTING, True, True, True),
        (TESTING, False, True, False),
        (TESTING, False, False, True),
        ("403 403 403", False, True, True),
        (REFUSING, True, True, False),
        (f"{REFUSING} far:502", True, True, True),
        (f"{REFUSING} far:502", False, False, False),
        (f"{REFUSING} far:502 control:502", True, True, False),
        ("429 far:429", True, True, False),
        ("5s far:5s", True, True, True),
        ("429 up:2", False, True, True),
    ],
)
def test_when_a_control_goes(events, is_live, has_stand_in, is_wanted):
    assert Played(events).judge.wants_control(is_live, has_stand_in) is is_wanted


def runs_between_tests(test):
    played, runs = Played(TESTING), []
    for _ in range(4):
        played.play(test)
        runs.append(0)
        while played.judge.state is State.WORKING:
            played.play("502")
            runs[-1] += 1
    return runs


def test_controls_get_fewer_while_they_are_served():
    assert runs_between_tests("control:200") == [6, 12, 24, 24]
    assert runs_between_tests("cached:200") == [24] * 4


def test_a_refusing_host_gets_one_test_at_a_time():
    assert Played(AMONG_BROKEN, "429").judge.holds_others_back


def test_only_the_first_test_holds_the_crawl_back():
    assert Played(TESTING).judge.holds_others_back
    assert not Played(AMONG_BROKEN, "502 " * 12).judge.holds_others_back


def test_among_broken_pages_only_a_test_shows_a_refusal():
    played = Played(AMONG_BROKEN, "200 502 200 502 200 502")
    assert played.judge.state is State.TESTING
    assert played.play("control:200").judge.state is State.WORKING
    assert not played.judge.evidence.shows_refusals


@pytest.mark.parametrize(
    ("events", "is_useless"),
    [("502 502", False), ("502 " * 6, True), ("502 502 502 control:200 502", True)],
)
def test_a_delay_under_which_pages_keep_failing_cures_nothing(events, is_useless):
    assert Played(events).judge.delay_cures_nothing is is_useless


def test_an_answer_to_an_earlier_request_ends_no_refusal():
    played = Played(REFUSING, "wait:5 far:502")
    assert not played.judge.served(Try("late", played.now - 3), played.now)
    assert played.judge.is_refusing


def test_a_verdict_needs_requests_that_began_after_the_failure():
    played = Played(SPENT)
    for name in "bc":
        played.judge.served(Try(name, played.now - 0.1), played.now + 1)
    assert played.tries["a"].fate is Fate.HELD


def test_later_failures_count_only_while_retries_help():
    def score_of_a_retry(events):
        played = Played(events, "a:502", "200 " * 6)
        return played.play("a:502").judge.evidence.score

    assert score_of_a_retry("200") == 0
    assert score_of_a_retry(CURED) > 0
    assert score_of_a_retry(f"{CURED} b:502 {'200 200 200 200 200 b:502 ' * 4}") == 0


def test_spare_tries_end_once_none_has_cured_a_page_for_long():
    played = Played(CURED)
    played.judge.pages.not_cured = 30
    assert played.play(SPENT).tries["a"].fate is Fate.HELD


@pytest.mark.parametrize(("has_served", "fate"), [(False, Fate.AS_USUAL), (True, Fate.SPARE_TRY)])
def test_a_lone_page_of_a_host_that_never_served_fails_as_in_stock(has_served, fate):
    played = Played("a:502 a:502 a:502")
    played.judge.cannot_test(has_served)
    assert played.tries["a"].fate is fate


def after_periods(*periods):
    """Each period between two refusals has its seconds, its pages and the delay that failed."""
    evidence, now, verdicts = Evidence(), 0, []
    evidence.recovered(Backoff(refusals=1, refused_at=now), 1)
    for seconds, pages, delay in periods:
        evidence.pages, now = evidence.pages + pages, now + seconds
        backoff = Backoff(pace=1, refusals=1, too_short=delay, refused_at=now)
        verdicts.append(evidence.recovered(backoff, 1))
    return evidence, verdicts


@pytest.mark.parametrize(
    ("second_period", "is_noise"),
    [((10, 10, 0.9), False), ((20, 10, 0.9), True), ((2, 1, 1.5), True), ((6, 2, 0.9), False)],
)
def test_failures_are_noise_if_going_slowly_only_costs_pages(second_period, is_noise):
    evidence, verdicts = after_periods((10, 10, 0), second_period)
    assert verdicts == [False, is_noise]
    assert (evidence.noise > FIRST_NOISE) is is_noise
    evidence.page_failed(says_so=True)
    assert evidence.shows_refusals is not is_noise


def test_a_limiter_shows_in_a_long_run():
    evidence = Evidence()
    evidence.recovered(Backoff(refusals=1, refused_at=0), 8)
    assert evidence.shows_a_limiter
    evidence.recovered(Backoff(refusals=1, refused_at=1), 2)  # No page has been served since.
    assert not evidence.shows_a_limiter


def test_an_outage_is_not_taken_for_noise():
    evidence, _ = after_periods((10, 10, 0))
    evidence.pages = 10
    assert not evidence.recovered(Backoff(pace=1, refusals=8, refused_at=500), 1)


@pytest.mark.parametrize(
    ("periods", "is_limiter"),
    [
        ([(16, 16, 0)], True),
        ([(15, 15, 0)], False),
        ([(10, 10, 0), (20, 10, 0.9), (20, 20, 0)], False),
    ],
    ids=["many pages", "too few", "noise has shown"],
)
def test_a_host_that_grants_many_pages_without_noise_is_a_limiter(periods, is_limiter):
    judge = Judge(evidence=after_periods(*periods)[0])
    judge.failed(Try("a", 0, tries_left=2, failure=Failure.ERROR), 1)
    assert judge.state is (State.REFUSING if is_limiter else State.WORKING)


@pytest.mark.parametrize(("role", "failure"), [(Role.PAGE, None), (Role.STAND_IN, Failure.ERROR)])
def test_a_served_page_or_a_failed_test_shows_that_the_host_may_be_a_limiter(role, failure):
    judge = Judge(evidence=Evidence(recoveries=5))
    (judge.failed if failure else judge.served)(Try("a", 0, role, failure=failure), 1)
    assert judge.evidence.recoveries == 0


def test_noise_fades():
    evidence = Evidence(noise=0.25)
    for _ in range(1500):
        evidence.page_served()
    assert evidence.noise <= FIRST_NOISE


@pytest.mark.parametrize(
    ("headers", "is_live"),
    [
        ({}, True),
        ({"x-cache": "MISS", "age": "0", "etag": '"hit"'}, True),
        ({"cache-control": "max-age=0, stale-while-revalidate=60"}, True),
        ({"cache-status": "Edge; fwd=uri-miss"}, True),
        ({"last-modified": "Mon, 01 Jan 2024 00:00:00 GMT"}, False),
        ({"age": "3"}, False),
        ({"x-cache": "Hit from cloudfront"}, False),
        ({"x-cache": "MISS, TCP_HIT"}, False),
        ({"cf-cache-status": "STALE"}, False),
        ({"cache-status": "Edge; hit; ttl=3"}, False),
    ],
)
def test_which_answers_are_live(headers, is_live):
    assert has_reached_the_application(headers) is is_live


def test_a_noisy_hosts_429s_get_no_control():
    played = Played("200")
    played.judge.evidence.noise = 0.25
    assert played.play("429 429 429").judge.state is State.WORKING


def test_a_failure_of_an_earlier_request_begins_no_refusal():
    played = Played(RECOVERED)
    assert not played.judge.failed(Try("late", 0, failure=Failure.TOO_MANY), played.now)


def test_a_limiters_pages_get_spare_tries():
    played = Played(SPENT_IN_A_ROW.removesuffix(" a:502"))
    played.judge.evidence.noise = 0.001
    assert played.play("a:502").tries["a"].fate is Fate.SPARE_TRY


def test_a_page_that_ends_a_refusal_brings_early_tests_back():
    assert Played(AMONG_BROKEN, "429").judge.has_broken_pages
    assert not Played(AMONG_BROKEN, "429 200").judge.has_broken_pages


def test_late_answers_during_refusals_shorten_the_run():
    played = Played(REFUSING)
    played.judge.served(Try("late", 0), played.now)
    assert played.judge.run == Played(REFUSING).judge.run - 1


@pytest.mark.parametrize(
    ("before", "run", "is_refusing"),
    [
        (RECOVERED, "502 502 502 502", True),
        ("200", "502 502 502 502", False),
        (RECOVERED, "502 502", False),
        (RECOVERED, "403 403 403 403", False),
        (f"{RECOVERED} a:502 200 200 200 200 200 a:502", "502 502 502 502", False),
    ],
    ids=["limiter", "never refused", "short", "403s", "broken pages"],
)
def test_a_run_that_ends_before_its_test_counts_on_a_host_that_has_refused(
    before, run, is_refusing
):
    assert Played(before, run, "200 200 200 200 502").judge.is_refusing is is_refusing
