"""What becomes of a page that has failed."""

import pytest

from scrapy_robots_plus.politeness.backoff.judge import Judge
from scrapy_robots_plus.politeness.backoff.pages import MAX_REMEMBERED
from scrapy_robots_plus.politeness.backoff.tries import Failure, Fate, Try

from .played import (
    CURED,
    LAST_ROUND,
    LAST_TRY,
    LIMITED,
    RECOVERED,
    REFUSING,
    SPENT,
    SPENT_IN_A_ROW,
    Played,
)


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
        (f"{LAST_ROUND} a:403", Fate.FREE_TRY),
        (f"{LAST_TRY} a:502 a:502 a:502", Fate.AS_USUAL),
        ("a:429 200 a:429 a:429", Fate.FREE_TRY),
        ("a:502 a:502 a:5s", Fate.SPARE_TRY),
        ("200 a:429", Fate.AS_USUAL),
        (f"{RECOVERED} {SPENT} 200 200", Fate.AS_USUAL),
        (f"{SPENT} 200 200 a:200 a:502", Fate.HELD),
        (f"{SPENT} control:200 control:502", Fate.HELD),
        (f"{SPENT} control:200 control:502 control:200", Fate.SPARE_TRY),
        (f"control:502 {SPENT} control:200", Fate.HELD),
        ("a:403", Fate.HELD),
        (f"{CURED} a:403", Fate.HELD),
        (f"{REFUSING} 200 a:403 200", Fate.AS_USUAL),
        ("a:403 403 403 control:403 control:403 502", Fate.HELD),
        ("a:403 403 403 control:403 control:403 wait:30 403", Fate.HELD),
        ("a:403 403 403 control:403 control:403 wait:30 502", Fate.FREE_TRY),
        ("a:403 200", Fate.AS_USUAL),
        ("a:403 cached:200", Fate.AS_USUAL),
        ("a:403 403 403 control:403 200 200", Fate.SPARE_TRY),
        ("a:403 403 403 control:403 control:403", Fate.HELD),
        ("a:403 403 403 control:403 control:403 control:200", Fate.FREE_TRY),
        ("a:403 403 403 control:403 control:403 cached:200", Fate.HELD),
        ("403 403 403 control:403 control:403 a:403", Fate.HELD),
        ("403 403 403 control:403 control:403 wait:30 a:403", Fate.AS_USUAL),
    ],
)
def test_what_becomes_of_a_page(events, fate):
    assert Played(events).tries["a"].fate is fate


@pytest.mark.parametrize(
    ("events", "fate"), [(SPENT, Fate.AS_USUAL), (SPENT_IN_A_ROW, Fate.SPARE_TRY)]
)
def test_a_long_pause_ends_the_wait_for_a_verdict(events, fate):
    played = Played(events)
    played.judge.pages.release_for_long_pause()
    assert played.tries["a"].fate is fate


def test_a_verdict_needs_requests_that_began_after_the_failure():
    played = Played(SPENT)
    for name in "bc":
        played.judge.served(Try(name, played.now - 0.1), played.now + 1)
    assert played.tries["a"].fate is Fate.HELD


def test_spare_tries_end_once_none_has_cured_a_page_for_long():
    played = Played(CURED)
    played.judge.pages.not_cured = 30
    assert played.play(SPENT).tries["a"].fate is Fate.HELD


@pytest.mark.parametrize(("served", "fate"), [("200", Fate.AS_USUAL), ("b:200", Fate.SPARE_TRY)])
def test_they_begin_again_if_a_retry_is_served_before_the_verdict(served, fate):
    played = Played(CURED, "b:502 200 200 200 200")
    played.judge.pages.not_cured = 30
    assert played.play(f"{SPENT} {served} 200").tries["a"].fate is fate


@pytest.mark.parametrize(("has_served", "fate"), [(False, Fate.AS_USUAL), (True, Fate.SPARE_TRY)])
def test_a_lone_page_of_a_host_that_never_served_fails_as_in_stock(has_served, fate):
    played = Played("a:502 a:502 a:502")
    played.judge.cannot_test(has_served)
    assert played.tries["a"].fate is fate


def test_a_limiters_pages_get_spare_tries():
    played = Played(SPENT_IN_A_ROW.removesuffix(" a:502"))
    played.judge.evidence.noise = 0.001
    assert played.play("a:502").tries["a"].fate is Fate.SPARE_TRY


def test_the_last_round_frees_held_pages():
    played = Played("a:403 403 403 control:403 control:403 up:2 control:200")
    assert played.tries["a"].fate is Fate.FREE_TRY


@pytest.mark.parametrize(
    ("events", "fate"),
    [
        ("b:502 a:502 a:502 a:502", Fate.SPARE_TRY),
        ("a:403 403 429", Fate.FREE_TRY),
        (f"{RECOVERED} {SPENT}", Fate.SPARE_TRY),
        (f"{RECOVERED} a:403", Fate.AS_USUAL),
    ],
)
def test_what_becomes_of_a_held_page_without_a_control(events, fate):
    played = Played(events)
    played.judge.cannot_test(has_served=False)
    assert played.tries["a"].fate is fate


def test_after_a_ban_a_403_is_broken_on_its_second_try_even_behind_a_cache():
    played = Played("403 403 403 control:403 control:403 200", "a:403 200 200 a:403")
    played.judge.cannot_test(has_served=True)
    assert played.tries["a"].fate is Fate.AS_USUAL


def test_last_tries_go_alone_until_three_have_failed_so():
    judge = Judge()
    for page in "abc":
        assert judge.pages.last_try_goes_alone
        judge.failed(Try(page, 0, went_alone=True, failure=Failure.ERROR), 1)
    assert not judge.pages.last_try_goes_alone


def test_only_pages_that_are_failing_are_remembered_and_not_too_many():
    played = Played("a:502 b:502 control:502 a:200")
    assert list(played.judge.pages.failing) == ["b"]
    for number in range(MAX_REMEMBERED):
        played.judge.pages.note_failure(Try(str(number), 0), 9)
    assert "b" not in played.judge.pages.failing


def test_a_retry_that_failed_first_in_another_process_can_be_found_broken():
    played = Played("200")
    played.tries["a"], played.spent["a"] = Try("a", 0), 1
    assert played.play("a:502 200 200").tries["a"].fate is Fate.AS_USUAL


@pytest.mark.parametrize(("served", "not_cured"), [("200", 1), ("b:200", 0)])
def test_only_a_retry_that_is_served_shows_that_retries_cure(served, not_cured):
    assert Played("a:502 b:502 200 200 200 a:502", served).judge.pages.not_cured == not_cured


def test_a_page_gets_its_verdict_once():
    assert Played(SPENT, "200 200").judge.pages.take_judged() == []


def test_a_failure_unlike_a_limiters_refusals_gets_no_spare_try_and_a_quick_verdict():
    played = Played(RECOVERED, "a:502 200 a:502")
    played.judge.evidence.noise = 0.001
    assert played.play("a:502").tries["a"].fate is Fate.HELD
    assert played.play("200").tries["a"].fate is Fate.AS_USUAL


@pytest.mark.parametrize(
    ("before", "answer", "rounds", "fate"),
    [
        ("", "503", 10, Fate.AS_USUAL),
        (LIMITED, "502", 10, Fate.AS_USUAL),
        (LIMITED, "503", 3, Fate.AS_USUAL),
        (f"{CURED} {LIMITED}", "503", 10, Fate.AS_USUAL),
        ("", "429", 20, Fate.FREE_TRY),
    ],
)
def test_free_tries_end_once_a_page_has_often_failed_while_its_host_worked(
    before, answer, rounds, fate
):
    played = Played(before)
    fates = []
    for _ in range(rounds + 1):
        played.judge.hear_of_refusal(played.now)
        fates.append(played.play(f"a:{answer} control:200").tries["a"].fate)
    assert fates == [Fate.FREE_TRY] * rounds + [fate]
