"""The states of a failing host, and when it is tested."""

import math

import pytest

from scrapy_robots_plus.politeness.backoff.judge import Judge, State
from scrapy_robots_plus.politeness.backoff.tries import Failure, Try

from .played import (
    AMONG_BROKEN,
    CURED,
    LAST_CONTROL,
    LAST_ROUND,
    LAST_TRY,
    LIMITED,
    RECOVERED,
    REFUSING,
    TESTING,
    Played,
)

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
        (State.WORKING, "a:502 a:502 a:502 a:502", State.REFUSING),
        (State.TESTING, "502 502 502 502", State.TESTING),
        (State.TESTING, "control:200", State.WORKING),
        (State.TESTING, "far:200", State.WORKING),
        (State.TESTING, "200", State.WORKING),
        (State.TESTING, "control:502", State.REFUSING),
        (State.TESTING, "far:502", State.REFUSING),
        (State.TESTING, "far:403", State.REFUSING),
        (State.REFUSING, "502 control:502", State.REFUSING),
        (State.REFUSING, "cached:200", State.REFUSING),
        (State.REFUSING, "control:200", State.WORKING),
        (State.REFUSING, "far:200", State.WORKING),
        (State.REFUSING, "up:2", State.LAST_CONTROL),
        (State.REFUSING, "a:502 up:3 control:200 502 200 a:502", State.REFUSING),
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


@pytest.mark.parametrize(
    ("events", "is_live", "has_stand_in", "is_wanted"),
    [
        ("502", True, True, False),
        (TESTING, True, True, True),
        (TESTING, False, True, False),
        (TESTING, False, False, True),
        (REFUSING, True, True, False),
        (f"{REFUSING} far:502", True, True, True),
        (f"{REFUSING} far:502", False, False, False),
        (f"{REFUSING} far:502 control:502", True, True, False),
        ("429 far:429", True, True, False),
        ("429 far:502", True, True, True),
        ("429 200 5s far:5s", True, True, True),
        (f"{REFUSING} far:502 200 5s", True, True, False),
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
    assert not Played("502").judge.holds_others_back
    assert not Played(AMONG_BROKEN, "502 " * 12).judge.holds_others_back


def test_among_broken_pages_only_a_test_shows_a_refusal():
    played = Played(AMONG_BROKEN, "200 502 200 502 200 502")
    assert played.judge.state is State.TESTING
    assert played.play("control:200").judge.state is State.WORKING
    assert not played.judge.evidence.shows_refusals


def test_an_answer_to_an_earlier_request_ends_no_refusal():
    played = Played(REFUSING, "wait:5 far:502")
    assert not played.judge.served(Try("late", played.now - 3), played.now)
    assert played.judge.is_refusing


def test_later_failures_count_only_while_retries_help():
    def score_of_a_retry(events):
        played = Played(events, "a:502", "200 " * 6)
        return played.play("a:502").judge.evidence.score

    assert score_of_a_retry("200") == 0
    assert score_of_a_retry(CURED) > 0
    assert score_of_a_retry(f"{CURED} b:502 {'200 200 200 200 200 b:502 ' * 4}") == 0


def test_a_noisy_hosts_429s_get_no_control():
    played = Played("200")
    played.judge.evidence.noise = 0.25
    assert played.play("429 429 429").judge.state is State.WORKING


def test_a_failure_of_an_earlier_request_begins_no_refusal():
    played = Played(RECOVERED)
    assert not played.judge.failed(
        Try("late", 2.6, tries_left=2, failure=Failure.TOO_MANY), played.now
    )


def test_a_page_that_ends_a_refusal_brings_early_tests_back():
    assert Played(AMONG_BROKEN, "429").judge.has_broken_pages
    assert not Played(AMONG_BROKEN, "429 200").judge.has_broken_pages


def test_late_answers_during_refusals_count_for_the_length_of_the_run():
    judge, run = Played(REFUSING).judge, Played(REFUSING).judge.run
    judge.served(Try("late", 0), 9)
    assert judge.run == run - 1
    judge.failed(Try("later", 0, failure=Failure.ERROR), 9)
    assert judge.run == run


@pytest.mark.parametrize(
    ("before", "run", "is_refusing"),
    [
        (LIMITED, "502 502 502 502", True),
        ("200", "502 502 502 502", False),
        (LIMITED, "502 502", False),
        (LIMITED, "403 403 403 403", False),
        (f"{LIMITED} a:502 200 200 200 200 200 a:502", "502 502 502 502", False),
    ],
    ids=["limiter", "never refused", "short", "403s", "broken pages"],
)
def test_a_run_that_ends_before_its_test_counts_on_a_host_that_has_refused(
    before, run, is_refusing
):
    assert Played(before, run, "200 200 200 200 502").judge.is_refusing is is_refusing


def test_each_page_that_is_served_brings_the_next_test_nearer():
    assert Played(TESTING, "control:200 200").judge.has_broken_pages
    assert not Played(TESTING, "control:200 200 200 200").judge.has_broken_pages


def test_among_broken_pages_a_failed_test_is_believed():
    assert Played(AMONG_BROKEN, "502 control:502 control:502").judge.is_refusing


def test_a_failure_right_after_a_recovery_begins_a_new_run():
    assert Played(REFUSING, "control:200 502").judge.evidence.score > 0


@pytest.mark.parametrize(("events", "is_so"), [(TESTING, True), ("403", False), (REFUSING, False)])
def test_whether_a_control_is_sent_because_of_errors(events, is_so):
    assert Played(events).judge.tests_errors is is_so


@pytest.mark.parametrize(
    ("events", "shows_at"),
    [
        ("403 403 403 control:403 control:403", 35),
        (REFUSING, math.inf),
        (f"{RECOVERED} 403", math.inf),
    ],
)
def test_a_ban_shows_after_30_seconds(events, shows_at):
    assert Played(events).judge.ban_shows_at() == shows_at


@pytest.mark.parametrize(
    ("events", "state"),
    [
        ("502 200 502 200 502", State.TESTING),
        ("502 502 502 far:502", State.TESTING),
        ("502 502 502 control:502", State.REFUSING),
        ("429", State.REFUSING),
        ("5s", State.REFUSING),
    ],
)
def test_a_script_waits_only_if_its_host_says_so_or_fails_a_control(events, state):
    played = Played()
    played.judge.needs_proof = True
    assert played.play(events).judge.state is state


def test_a_refusal_to_another_process_counts_from_its_own_time():
    judge = Judge()
    judge.hear_of_refusal(10)
    judge.hear_of_refusal(20)
    assert (judge.state, judge.refusing_since) == (State.REFUSING, 10)
    assert not judge.served(Try("a", 15), 21)
    assert judge.served(Try("b", 20), 21)


@pytest.mark.parametrize(("requests", "state"), [(1, State.LAST_TRY), (2, State.REFUSING)])
def test_without_a_control_only_a_single_request_gets_a_last_try(requests, state):
    judge = Played(REFUSING).judge
    judge.time_is_up(requests, has_control=False, now=9)
    assert judge.state is state


def test_a_page_that_may_not_be_resent_is_no_test():
    played = Played(TESTING)
    post = Try("a", played.now, failure=Failure.ERROR, tries_left=-1, may_be_resent=False)
    assert not played.judge.failed(post, played.now)


@pytest.mark.parametrize(
    ("before", "events", "state"),
    [
        (RECOVERED, "502 200 502", State.WORKING),
        (RECOVERED, "5s", State.REFUSING),
        (RECOVERED, "far:502", State.REFUSING),
        (RECOVERED, "502 502 502 control:502", State.REFUSING),
        (f"{REFUSING} 200", "503", State.WORKING),
        (f"{REFUSING} 200", "502", State.REFUSING),
    ],
)
def test_only_a_test_shows_that_a_limiter_refuses_with_another_status(before, events, state):
    played = Played(before)
    played.judge.evidence.noise = 0.001
    assert played.play(events).judge.state is state


@pytest.mark.parametrize(
    ("events", "is_useless"),
    [
        ("502 502 502 502 a:502", False),
        ("502 502 502 502 502 a:502", True),
        ("a:502 502 502 502 502 a:502", True),
        (f"{RECOVERED} 502 502 502 502 502 a:502", True),
        (f"{RECOVERED} a:502 502 502 502 502 a:502", False),
        (f"{LIMITED} 502 502 502 502 502 a:502", False),
    ],
)
def test_a_delay_under_which_pages_keep_failing_cures_nothing(events, is_useless):
    played = Played(events)
    assert played.judge.delay_cures_nothing(played.tries["a"]) is is_useless
