"""What the client's core needs of the program that it runs in: threads, or an event loop."""

from collections.abc import Awaitable, Callable, Hashable
from typing import Protocol

from ..politeness.answers import Wait
from ..politeness.protocols import Clock, Store, StoreCalls, T


class Runtime(Clock, Protocol):
    def calls_to(self, store: Store) -> StoreCalls: ...

    async def wait(self, wait: Wait) -> None:
        """Return at `wait.until`, or when its subject is woken."""

    def wake(self, subject: Hashable) -> None: ...

    def wake_first(self, subject: Hashable) -> None:
        """It is enough to wake the one that has waited longest."""

    async def blocking(self, function: Callable[[], T]) -> T:
        """Call a function that may block, while others use the engine."""

    async def see_through(self, work: Callable[[], Awaitable[None]]) -> None:
        """Do or start work that others wait for too, so that no cancelling cuts it short."""

    def keep_running(self, work: Callable[[], Awaitable[None]]) -> None:
        """Start the background work, unless it is running."""

    def call_soon(self, function: Callable[[], None]) -> None:
        """Use the engine from outside a coroutine of the core's."""

    def caller(self) -> object:
        """The current thread or task."""
