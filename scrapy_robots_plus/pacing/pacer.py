"""Each host's turn and pause within one process.

One paced request is in flight per host, and the next starts a full delay after it ended. A host
is forgotten only when it has nothing left to wait for, so forgetting never shortens a wait.
"""

import math
from typing import NamedTuple

from ..expiring import Expiring


class Wait(NamedTuple):
    """`seconds` are left of a delay or pause of `length`; infinite while a turn is in flight."""

    seconds: float
    length: float
    is_pause: bool = False


class Pacer:
    def __init__(self) -> None:
        # Each holds the end of the wait and its length.
        self._turns: Expiring[tuple[float, float]] = Expiring()
        self._pauses: Expiring[tuple[float, float]] = Expiring()

    def __len__(self) -> int:
        return len(self._turns) + len(self._pauses)

    @property
    def has_pauses(self) -> bool:
        """False only if no host is paused. It saves most requests a look at the clock."""
        return bool(self._pauses)

    def wait(self, host: str, paced: bool, now: float) -> Wait | None:
        """What a request must wait for first. A pause holds unpaced requests too."""
        if pause := self._pauses.get(host, now):
            return Wait(pause[0] - now, pause[1], is_pause=True)
        if paced and (turn := self._turns.get(host, now)):
            return Wait(turn[0] - now, turn[1])
        return None

    def begin(self, host: str, now: float) -> None:
        self._turns.set(host, (math.inf, 0), math.inf, now)

    def end(self, host: str, delay: float, now: float) -> None:
        """End the turn. `delay` is 0 if the request was not sent after all."""
        self._turns.discard(host)
        if delay:
            self._turns.set(host, (now + delay, delay), now + delay, now)

    def pause(self, host: str, seconds: float, length: float, now: float) -> None:
        known = self._pauses.get(host, now)
        if known is None or now + seconds > known[0]:
            self._pauses.set(host, (now + seconds, length), now + seconds, now)
