"""How a limiter is told from noise."""

import pytest

from scrapy_robots_plus.politeness.backoff.evidence import FIRST_NOISE, Evidence
from scrapy_robots_plus.politeness.backoff.judge import Judge, State
from scrapy_robots_plus.politeness.backoff.pace import Backoff
from scrapy_robots_plus.politeness.backoff.tries import Failure, Role, Try

from .played import Played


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


@pytest.mark.parametrize(("role", "failure"), [(Role.PAGE, None), (Role.CONTROL, Failure.ERROR)])
def test_a_served_page_or_a_failed_control_shows_that_the_host_may_be_a_limiter(role, failure):
    judge = Judge(evidence=Evidence(recoveries=5))
    (judge.failed if failure else judge.served)(Try("a", 0, role, failure=failure), 1)
    assert judge.evidence.recoveries == 0


@pytest.mark.parametrize("failure", [None, Failure.ERROR])
def test_a_stand_in_does_not(failure):
    judge = Judge(evidence=Evidence(recoveries=5))
    (judge.failed if failure else judge.served)(Try("a", 0, Role.STAND_IN, failure=failure), 1)
    assert judge.evidence.recoveries == 5


def test_noise_fades():
    evidence = Evidence(noise=0.25)
    for _ in range(1500):
        evidence.page_served()
    assert evidence.noise <= FIRST_NOISE


@pytest.mark.parametrize(
    ("events", "failures"), [("502 502 502", 3), ("502 502 502 far:200", 0), ("429 200", 0)]
)
def test_failures_count_until_something_explains_them(events, failures):
    assert Played(events).judge.evidence.failures == failures


def test_a_broken_page_behind_a_limiter_was_granted():
    assert Played("429 200 502").judge.evidence.pages == 2


def test_controls_are_no_granted_pages():
    assert Played("200 control:200 far:200 502").judge.evidence.pages == 2


def test_refusals_that_only_tests_end_are_noise_in_the_end():
    evidence = Evidence()
    verdicts = [evidence.recovered(Backoff(refusals=4), 1) for _ in range(7)]
    assert verdicts == [False] * 6 + [True]


def test_a_rate_is_measured_anew_after_an_outage_and_may_be_lower():
    evidence, _ = after_periods((10, 10, 0))
    evidence.pages = 500
    evidence.recovered(Backoff(pace=1, refusals=8, refused_at=20), 1)
    evidence.pages += 10
    assert not evidence.recovered(Backoff(pace=1, refusals=1, refused_at=40), 1)
    assert evidence.best == 2


def test_a_few_pages_show_a_rate_of_half_their_own():
    assert after_periods((2, 2, 0), (3, 1, 2.5))[1] == [False, False]
    assert after_periods((2, 2, 0), (9, 1, 3))[1] == [False, True]


def test_a_host_that_has_lowered_its_limit_is_taken_for_noisy_only_once():
    assert after_periods((10, 10, 0), (20, 10, 0), (20, 10, 0))[1] == [False, True, False]


def test_a_crawl_that_was_slow_of_itself_shows_no_noise():
    evidence, _ = after_periods((10, 10, 0))
    evidence.pages = 10
    assert not evidence.recovered(Backoff(refusals=1, refused_at=100), 1)
