"""Plays events to the back-off's state machine, without a crawl. A second passes with each."""

from scrapy_robots_plus.politeness.backoff.judge import Judge
from scrapy_robots_plus.politeness.backoff.tries import Failure, Fate, Role, Try

FAILURES = {
    "502": Failure.ERROR,
    "503": Failure.ERROR,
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
        one.status = int(answer) if answer.isdecimal() else 503
        one.is_free, one.may_be_resent = answer == "1h", role is not Role.CONTROL
        (self.judge.failed if one.failure else self.judge.served)(one, self.now)


TESTING = "200 502 502 502"
REFUSING = f"{TESTING} control:502"
LAST_CONTROL = f"{REFUSING} a:502 b:502 up:2"
LAST_ROUND = f"{LAST_CONTROL} cached:200"
LAST_TRY = f"{REFUSING} a:502 up:1 cached:200"
AMONG_BROKEN = f"{TESTING} control:200 {'502 ' * 6} control:200"
CURED = "x:502 y:502 z:502 control:200 x:200 y:200 z:200 200 200"
SPENT = "a:502 200 200 200 200 a:502 a:502"
SPENT_IN_A_ROW = "200 a:502 a:502 a:502"
RECOVERED = "200 429 200"
LIMITED = f"{REFUSING} 200"
