"""One worker's part in a fleet: its claims, its heartbeat, and what waits while Redis is away.

A claim ends only once all that came of its request is in Redis, so no fault loses a request.
"""

import logging
import math
from collections import deque
from collections.abc import Callable
from typing import Any, TypeVar
from uuid import uuid4
from weakref import WeakKeyDictionary

from scrapy import Request
from scrapy.crawler import Crawler
from scrapy_redis.dupefilter import RFPDupeFilter

from ...robotstxt.text import printable
from ...stores.base import StoreError
from ...stores.redis_connection import ERRORS, follow_primary
from ...stores.redis_queue import BATCH, WORKER_SECONDS, Claim, Entry, Fleet, RedisQueue, Seen
from .. import hooks
from ..common.wakeups import Wakeups
from .redis_requests import Serialiser, name_of

logger = logging.getLogger(__name__)

RETRY_SECONDS = 2.0
FINISH_SECONDS = 0.1
RECONCILE_SECONDS = 30.0

T = TypeVar("T")


class Worker:
    def __init__(
        self, crawler: Crawler, wakeups: Wakeups, queue: RedisQueue, serialiser: Serialiser
    ) -> None:
        self.id = uuid4().hex[:12].encode()
        self.claims: dict[Request, bytes] = {}
        self.is_down = False
        self._crawler, self._wakeups = crawler, wakeups
        self._queue, self._serialiser = queue, serialiser
        self._unseen: WeakKeyDictionary[Request, Seen] = WeakKeyDictionary()
        self._has_filter = False
        self._done: list[bytes] = []
        self._unsent: deque[Callable[[], object]] = deque()
        self._retry_at = self._reconcile_at = self._back_at = -math.inf
        engine = hooks.engine_of(crawler)
        self._scheduler: Any = hooks.scheduler_of(engine)
        hooks.around_enqueue(engine, self._enqueue)
        hooks.when_finished(engine, self._finished)

    def call(self, call: Callable[..., T], *arguments: Any) -> T | None:
        """None while Redis is away."""
        try:
            return None if self.is_down else call(*arguments)
        except (StoreError, *ERRORS) as error:
            self._went_down(error)
            return None

    def push(self, request: Request) -> tuple[bool, int] | None:
        entry = name_of(request), -request.priority, self._serialiser.dumps(request)
        pushed = self.call(self._queue.push, *entry, self._unseen.get(request))
        if pushed is None:
            self._unsent.append(lambda: self.push(request))
        else:
            self._unseen.pop(request, None)
        return pushed

    def claim(
        self, name: bytes, gap: float, delay: float, place: float
    ) -> tuple[Claim | None, Request | None]:
        claim = self.call(self._queue.claim, self.id, name, gap, delay, place, self._done[:BATCH])
        if claim:
            del self._done[:BATCH]
        return claim, self._read(claim.entry) if claim and claim.entry else None

    def finish_claims(self) -> None:
        if self._done:
            self.call(self._queue.finish, self._done)
            self._done = self._done if self.is_down else []

    def heartbeat(self, is_busy: bool) -> Fleet | None:
        self.finish_claims()
        now, fleet = self._wakeups.now(), self.call(self._queue.heartbeat, self.id, is_busy)
        # After an outage every worker looks dead until its next heartbeat.
        for worker in fleet.dead if fleet and now > self._back_at + WORKER_SECONDS / 2 else ():
            logger.info("Taking back the requests of worker %s, which is gone", worker.decode())
            self.call(self._queue.return_claims, worker)
        if fleet and fleet.claimed and now >= self._reconcile_at:  # a claim's reply may be lost
            self._reconcile_at = now + RECONCILE_SECONDS
            self.call(self._queue.return_claims, self.id, self.claims.values(), False)
        return fleet

    def take_over(self) -> bool:
        """Move some requests from scrapy-redis's own key, and say whether there were any."""
        found = [(self._decode(data), data) for data in self.call(self._queue.theirs) or ()]
        if found:
            named = [
                (one and name_of(one), -one.priority if one else 0, data) for one, data in found
            ]
            self.call(self._queue.take_over, named)
        return bool(found)

    def reconnect(self) -> None:
        if self._wakeups.now() < self._retry_at:
            return
        self._queue.connection.reconnect()
        self.is_down = False
        if self.call(self._queue.heartbeat, self.id, True):
            for owner in self._scheduler, self._scheduler.df, self._crawler.spider:
                follow_primary(getattr(owner, "server", None))
        unsent, self._unsent = self._unsent, deque()
        while unsent and not self.is_down:
            unsent.popleft()()  # which comes back to the list if it fails again
        self._unsent += unsent
        if not self.is_down:
            self._back_at, self._reconcile_at = self._wakeups.now(), -math.inf
            self._retry_at = -math.inf
            logger.info("The queue in %s is back", self._queue.connection.name)

    def leave(self) -> None:
        if self.is_down:
            self._retry_at = 0
            self.reconnect()
        self.finish_claims()
        self.call(self._queue.return_claims, self.id)
        if self._unsent:
            logger.warning(
                "%d requests could not be put in Redis. The pages that led to them stay claimed, "
                "and are fetched again by the next worker.",
                len(self._unsent),
            )

    def _read(self, entry: Entry) -> Request | None:
        if request := self._decode(entry.data):
            self.claims[request] = self.id + entry.number
        else:
            self.call(self._queue.move_aside, entry.data)
            self._done += [] if self.is_down else [self.id + entry.number]
        return request

    def _decode(self, data: bytes) -> Request | None:
        if isinstance(request := self._serialiser.loads(data), Request):
            return request
        key, cause = self._queue.keys["unreadable"], printable(repr(request))
        logger.warning("A queued request cannot be decoded, and is moved to %s: %s", key, cause)
        return None

    def _enqueue(self, original: Callable[[Request], bool], request: Request) -> bool:
        if self.is_down:
            self._unsent.append(lambda: self._enqueue(original, request))
            return True
        if not self._has_filter:
            self._take_on_filter()
        try:
            return original(request)
        except ERRORS as error:  # the duplicate filter's, which may have noted the request
            self._went_down(error)
            self.push(request)
            return True

    def _take_on_filter(self) -> None:
        """scrapy-redis's own notes a request before it is queued, and a kill may come between."""
        self._has_filter, dupefilter = True, self._scheduler.df
        if type(dupefilter).request_seen is RFPDupeFilter.request_seen:
            hooks.replace_request_seen(dupefilter, self._has_seen)

    def _has_seen(self, request: Request) -> bool:
        seen = Seen(self._scheduler.df.key, self._scheduler.df.request_fingerprint(request))
        if self.call(self._queue.has_seen, *seen):
            return True
        self._unseen[request] = seen
        return False

    def _finished(self, request: Request) -> None:
        if claim := self.claims.pop(request, None):
            if not self._done:
                self._wakeups.call_later(FINISH_SECONDS, self.finish_claims)
            self._done.append(claim)

    def _went_down(self, error: Exception) -> None:
        if self._retry_at == -math.inf:
            name = self._queue.connection.name
            logger.warning("Cannot use the queue in %s: %s. Waiting for it.", name, error)
        self.is_down, self._retry_at = True, self._wakeups.now() + RETRY_SECONDS
        hooks.stats_of(self._crawler).inc_value("robots_plus/store/errors")
