"""Every wait in the plugin, so that a stopping crawl can end them all at once."""

import math
from collections.abc import Hashable
from typing import Any

from scrapy.utils.asyncio import call_later
from scrapy.utils.defer import maybe_deferred_to_future
from twisted.internet.defer import Deferred

from ..errors import Closing


class Waits:
    def __init__(self) -> None:
        self.closing = False
        # A Deferred each: a shared one would give its result to the first waiter alone.
        self._waiters: dict[Hashable, dict[Deferred[Any], None]] = {}

    async def sleep(self, key: Hashable = None, seconds: float = math.inf) -> Any:
        """Wait for `wake(key)` and return its value, or return None after `seconds`."""
        if self.closing:
            raise Closing
        waiter: Deferred[Any] = Deferred()
        self._waiters.setdefault(key, {})[waiter] = None
        timer = call_later(seconds, _fire, waiter, None) if seconds < math.inf else None
        try:
            value = await maybe_deferred_to_future(waiter)
        finally:
            if timer:
                timer.cancel()
            self._waiters[key].pop(waiter)
            if not self._waiters[key]:
                del self._waiters[key]
        if self.closing:
            raise Closing
        return value

    def wake(self, key: Hashable, value: Any = None) -> None:
        for waiter in self._waiters.get(key, ()):
            # Not at once: on Twisted's own reactors, waiters that wake waiters would recurse.
            call_later(0, _fire, waiter, value)

    def close(self) -> None:
        self.closing = True
        for key in self._waiters:
            self.wake(key)


def _fire(waiter: Deferred[Any], value: Any) -> None:
    if not waiter.called:
        waiter.callback(value)
