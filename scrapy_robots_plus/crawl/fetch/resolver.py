"""Tells a name that does not exist from a resolver that is down."""

import math
from functools import partial

from scrapy import Request

from ...core.stores.calls import new_thread, run_in
from ...urls import is_dns_name, resolves
from ..common.threads import awaitable_of
from ..common.wakeups import Wakeups

ANSWER_COUNTS_SECONDS = 0.25


class Resolver:
    def __init__(self, wakeups: Wakeups) -> None:
        self.known_name: str | None = None
        self._wakeups = wakeups
        self._thread = new_thread("robots-plus-dns")  # Scrapy's own threads may have a backlog.
        self._works, self._asked_at, self._is_asking = False, -math.inf, False

    def answered(self, request: Request, host: str) -> None:
        if is_dns_name(host) and not request.meta.get("proxy"):
            self.known_name = host

    async def works(self) -> bool:
        """Whether a name that resolved earlier does so now, past Scrapy's cache."""
        if self._is_asking:
            await self._wakeups.sleep(subject=self)
        elif self.known_name and self._wakeups.now() > self._asked_at + ANSWER_COUNTS_SECONDS:
            self._is_asking = True
            asking = run_in(self._thread, partial(resolves, self.known_name))
            self._works = await awaitable_of(asking)
            self._asked_at, self._is_asking = self._wakeups.now(), False
            self._wakeups.wake(self)
        return self._works
