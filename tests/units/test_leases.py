"""Turns and pauses in a store's documents."""

from scrapy_robots_plus.core.pacing import host_documents, leases
from scrapy_robots_plus.core.pacing.leases import TimeLeft


def take(turn, now, token, delay=5):
    return leases.take(turn, now, token=token, delay=delay, max_delay=300)


def test_shared_turns_go_in_order_of_asking_a_delay_apart():
    turn = {}
    assert take(turn, 0, "a") is take(turn, 0, "a") is None
    assert take(turn, 0, "b") == take(turn, 0.1, "c") == TimeLeft(2, 0)
    leases.release(turn, 1, token="a", delay=5)
    assert take(turn, 2, "c") == take(turn, 2, "b") == TimeLeft(4, 5)
    assert take(turn, 6, "c") is not None
    assert take(turn, 6, "b") is None


def test_a_waiter_that_stays_away_goes_to_the_back():
    turn = {}
    leases.release(turn, 0, token="a", delay=5)
    take(turn, 0, "gone")
    assert take(turn, 5.5, "b") is not None
    assert take(turn, 6.5, "b") is None


def test_a_lease_lasts_while_it_is_renewed_and_a_delay_follows_its_end():
    turn = {}
    take(turn, 0, "a")
    leases.renew(turn, 9, token="a", delay=5)
    leases.renew(turn, 15, token="stranger", delay=5)
    leases.release(turn, 15, token="stranger", delay=5)
    assert take(turn, 20, "b") == TimeLeft(4, 5)
    assert take(turn, 24, "b") is None


def test_a_shared_pause_is_never_shortened():
    host = {}
    host_documents.pause(host, 0, seconds=10)
    host_documents.pause(host, 1, seconds=2)
    assert host_documents.read(host, 4).pause == TimeLeft(6, 10)
    assert host_documents.read(host, 10).pause is None


def test_a_clock_that_is_set_back_lengthens_no_shared_wait():
    host, turn = {}, {}
    host_documents.pause(host, 9000, seconds=10)
    host_documents.change(host, 9000, event=lambda backoff, now: backoff.refused(now, 0, 1, 0))
    leases.release(turn, 9000, token="a", delay=5)
    known = host_documents.read(host, 0)
    assert known.pause.seconds == 10
    assert round(known.backoff.next_start, 6) == known.backoff.delay
    assert take(turn, 0, "b") == TimeLeft(5, 5)
    assert host_documents.read(host, 10).pause is None
    assert take(turn, 5, "b") is None


def test_a_pause_of_a_year_from_an_earlier_release_ends_after_a_day():
    year = 365 * 86400
    host = {"paused_until": 100 + year, "pause_length": year}
    assert host_documents.read(host, 500).pause == TimeLeft(86000, 86400)
    assert host_documents.read(host, 86500).pause is None
