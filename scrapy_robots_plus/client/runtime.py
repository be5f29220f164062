"""What a client needs of the program that it runs in: threads, or an event loop."""

from collections.abc import Awaitable, Callable
from typing import Protocol

from ..core.interfaces import Clock, Store, StoreCalls, T
from ..core.pacing.answers import Wait
from ..core.waiting import Sleepers


class Runtime(Clock, Protocol):
    sleepers: Sleepers
    caller: Callable[[], object]  # Gives the current thread or task.

    def calls_to(self, store: Store) -> StoreCalls: ...

    async def wait(self, wait: Wait) -> None:
        """Return at `wait.until`, or when its subject is woken."""

    async def blocking(self, function: Callable[[], T]) -> T:
        """Call a function that may block, while others use the core."""

    async def see_through(self, work: Callable[[], Awaitable[None]]) -> None:
        """Do or start work that others wait for too, so that no cancelling cuts it short."""

    def keep_running(self, work: Callable[[], Awaitable[None]]) -> None:
        """Start the background work, unless it is running."""
