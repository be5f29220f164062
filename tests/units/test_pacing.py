"""Turns, leases and the rota, with a supplied clock."""

import math
from collections import Counter, deque

from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, precondition, rule

from scrapy_robots_plus.pacing import Hold, Pacer, Rota, Wait, leases

DELAYS = {"fast": 0, "slow": 2, "slower": 5}


class PacedQueue(RuleBasedStateMachine):
    """The rota and the pacer, wired as the queue wires them, beside a plain log of events."""

    hosts = st.sampled_from(sorted(DELAYS))

    def __init__(self):
        super().__init__()
        self.now, self.pacer, self.rota = 0.0, Pacer(), Rota()
        self.lanes = {}
        self.in_flight = []
        self.pushed, self.sent = Counter(), Counter()
        self.not_before = dict.fromkeys(DELAYS, 0.0)

    def may_go(self, host):
        busy = DELAYS[host] and host in self.in_flight
        return self.now >= self.not_before[host] and not busy

    def hold(self, lane):
        wait = self.pacer.wait(lane[0], bool(DELAYS[lane[0]]), self.now)
        return wait and Hold(lane[0], wait.seconds)

    @rule(host=hosts, slot=st.integers(0, 2))
    def push(self, host, slot):
        lane = host, slot
        if lane not in self.lanes:
            self.rota.add(lane)
        self.lanes.setdefault(lane, deque()).append(self.pushed[lane])
        self.pushed[lane] += 1

    @rule()
    def pop(self):
        lane = self.rota.take(self.hold, self.now)
        if lane is None:
            for host, _ in self.lanes:
                assert not self.may_go(host), "stranded"
                if not (DELAYS[host] and host in self.in_flight):
                    assert self.rota.next_alarm <= self.not_before[host], "would wake late"
            return
        assert self.may_go(lane[0]), "early"
        assert self.lanes[lane].popleft() == self.sent[lane], "out of order"
        self.sent[lane] += 1
        if self.lanes[lane]:
            self.rota.add(lane)
        else:
            del self.lanes[lane]
        self.in_flight.append(lane[0])
        if DELAYS[lane[0]]:
            self.pacer.begin(lane[0], self.now)

    @precondition(lambda self: self.in_flight)
    @rule(pause=st.sampled_from([0, 0, 1, 9]), was_sent=st.booleans())
    def finish(self, pause, was_sent):
        host = self.in_flight.pop(0)
        delay = DELAYS[host] if was_sent else 0
        self.pacer.pause(host, pause, pause, self.now)
        self.pacer.end(host, delay, self.now)
        self.not_before[host] = max(self.not_before[host], self.now + max(delay, pause))
        self.rota.wake(host)

    @rule(seconds=st.sampled_from([0.5, 1, 2, 6]))
    def wait(self, seconds):
        self.now += seconds

    def teardown(self):
        for _ in range(3 * self.pushed.total() + 3):
            while self.in_flight:
                self.finish(pause=0, was_sent=True)
            self.pop()
            if not self.in_flight and self.rota.next_alarm < math.inf:
                self.now = max(self.now, self.rota.next_alarm)
        assert self.sent == self.pushed, "lost"


TestPacedQueue = PacedQueue.TestCase
TestPacedQueue.settings = settings(max_examples=150, stateful_step_count=60)


def test_a_line_costs_one_look_per_wake_however_long_it_is():
    rota, looks = Rota(), []
    for lane in range(1000):
        rota.add(lane)
    rota.take(lambda lane: Hold("slot"), 0)
    rota.wake("slot")
    assert rota.take(lambda lane: looks.append(lane), 0) == 0
    assert rota.take(lambda lane: looks.append(lane) or Hold("slot"), 0) is None
    assert looks == [0, 1]


def test_hosts_are_forgotten_once_their_delay_has_passed():
    pacer = Pacer()
    for second in range(1000):
        pacer.begin(f"host{second}", second)
        pacer.end(f"host{second}", 3, second)
    assert len(pacer) == 3
    assert pacer.wait("host997", True, 999) == Wait(1, 3)


def take(turn, now, token, delay=5):
    return leases.take(turn, now, token=token, delay=delay, max_delay=300)


def test_shared_turns_go_in_order_of_asking_a_delay_apart():
    turn = {}
    assert take(turn, 0, "a") is take(turn, 0, "a") is None
    assert take(turn, 0, "b") == take(turn, 0.1, "c") == Wait(2, 0)
    leases.release(turn, 1, token="a", delay=5)
    assert take(turn, 2, "c") == take(turn, 2, "b") == Wait(4, 5)
    assert take(turn, 6, "c") is not None
    assert take(turn, 6, "b") is None


def test_a_waiter_that_stays_away_loses_its_place():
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
    assert take(turn, 20, "b") == Wait(4, 5)
    assert take(turn, 24, "b") is None


def test_a_shared_pause_is_never_shortened():
    pauses = {}
    leases.add_pause(pauses, 0, host="a", seconds=10)
    leases.add_pause(pauses, 1, host="a", seconds=2)
    assert leases.current_pauses(pauses, 4) == {"a": Wait(6, 10, is_pause=True)}
    assert leases.current_pauses(pauses, 10) == {}
