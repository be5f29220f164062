"""The one loop in which a request waits: for a crawl, a browser's page and the clients alike."""

import math
from typing import Protocol

from .answers import SEND, SEND_CONTROL, Wait
from .rules import Denial
from .sharing import Sharing
from .state import Visit


class Waiter(Protocol):
    """What differs from caller to caller. Each method may raise, to end the wait."""

    async def sleep(self, wait: Wait) -> None:
        """Return at `wait.until` or when its subject is woken. To return sooner does no harm."""

    async def look_up(self) -> None:
        """Get the origin's rules, or start to."""

    async def send_control(self) -> None:
        """Send the host's control, or start to."""

    def gives_up_at(self, wait: Wait, now: float) -> float:
        """Until when this wait is worth making. patience.py has the rules for that."""
        return math.inf

    def own_wait(self) -> Wait | None:
        """What the caller's own limits have a request wait for, once the engine would let it go."""
        return None


async def wait_until_allowed(
    sharing: Sharing, visit: Visit, waiter: Waiter, needs_turn: bool
) -> Denial | Wait | None:
    """Return None once the request may go, or else its denial or a wait not worth making.

    However this ends, the caller must end the visit.
    """
    politeness = sharing.politeness
    while True:
        now = sharing.clock.now()
        answer = politeness.decide(visit, now, needs_turn)
        if isinstance(answer, Denial):
            return answer
        if isinstance(answer, Wait):
            if (latest := waiter.gives_up_at(answer, now)) <= now:
                return answer
            politeness.waits(visit, answer)
            await waiter.sleep(answer._replace(until=min(answer.until, latest)))
        elif answer is SEND_CONTROL:
            await waiter.send_control()
        elif answer is not SEND:
            politeness.waits(visit, answer)
            await waiter.look_up()
        elif own_wait := waiter.own_wait():
            await waiter.sleep(own_wait)
        elif not needs_turn or await sharing.admit(visit):
            return None
