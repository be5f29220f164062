"""How a request waits: one loop and one table, for a crawl, a browser's page and the clients."""

import math
from collections.abc import Callable, Hashable
from typing import Protocol

from .pacing.answers import FETCH_RULES, Wait
from .request import RequestState
from .rules.rules import Denial
from .sharing import Sharing


class Sleepers:
    """Who sleeps until which subject is woken. Each sleeper is the function that wakes it."""

    def __init__(self) -> None:
        self.by_subject: dict[Hashable, dict[Callable[[], object], None]] = {}

    def add(self, subject: Hashable, sleeper: Callable[[], object]) -> None:
        self.by_subject.setdefault(subject, {})[sleeper] = None

    def discard(self, subject: Hashable, sleeper: Callable[[], object]) -> None:
        if sleepers := self.by_subject.get(subject):
            sleepers.pop(sleeper, None)
            if not sleepers:
                del self.by_subject[subject]

    def wake(self, subject: Hashable) -> None:
        for sleeper in self.by_subject.pop(subject, ()):
            sleeper()

    def wake_first(self, subject: Hashable) -> None:
        if sleepers := self.by_subject.get(subject):
            self.discard(subject, first := next(iter(sleepers)))
            first()

    def wake_all(self) -> None:
        for subject in list(self.by_subject):
            self.wake(subject)


class Waiter(Protocol):
    """What differs from caller to caller. Each method may raise, to end the wait."""

    # True if the request has a further wait ahead, after which the caller has its budget count it.
    counts_later: bool = False

    async def sleep(self, state: RequestState, wait: Wait) -> None:
        """Return at `wait.until` or when its subject is woken. To return sooner does no harm."""

    async def look_up(self, state: RequestState) -> None:
        """Get the origin's rules, or start to."""

    def gives_up_at(self, state: RequestState, wait: Wait, now: float) -> float:
        """Until when this wait is worth making. patience.py has the rules for that."""
        return math.inf

    def own_wait(self, state: RequestState) -> Wait | None:
        """What the caller's own limits have a request wait for, once the core would let it go."""
        return None


async def wait_until_allowed(
    sharing: Sharing, state: RequestState, waiter: Waiter, needs_turn: bool
) -> Denial | Wait | None:
    """Return None once the request may go, or else its denial or a wait not worth making.

    However this ends, the caller must end the request.
    """
    while True:
        now = sharing.clock.now()
        answer = state.decide(now, needs_turn)
        if isinstance(answer, Denial):
            return answer
        if isinstance(answer, Wait):
            if (latest := waiter.gives_up_at(state, answer, now)) <= now:
                return answer
            state.waits(answer)
            await waiter.sleep(state, answer._replace(until=min(answer.until, latest)))
        elif answer is FETCH_RULES:
            state.waits(answer)
            await waiter.look_up(state)
        elif own_wait := waiter.own_wait(state):
            await waiter.sleep(state, own_wait)
        elif needs_turn and state.must_be_counted and not waiter.counts_later:
            if isinstance(refusal := await state.count(now), Wait):
                await waiter.sleep(state, refusal)
            elif refusal:
                return refusal
        elif not needs_turn or await sharing.admit(state):
            return None
