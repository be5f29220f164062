"""One worker's part in a fleet: its claims, its heartbeat, and what waits while Redis is away."""

import itertools
import logging
import math
from collections import deque
from collections.abc import Callable
from typing import Any, TypeVar
from uuid import uuid4
from weakref import WeakKeyDictionary

from scrapy import Request, signals
from scrapy.crawler import Crawler
from scrapy_redis.dupefilter import RFPDupeFilter

from ...core.stores.base import StoreError
from ...crawl.common.messages import let_past_filter_once
from ...crawl.compat import hooks
from ...crawl.compat.patches import around
from ...crawl.flow.capacity import Capacity
from ..jobs.ledger import Ledger
from ..jobs.unbuilt import Saved
from ..redis_store.connection import ERRORS, follow_primary
from .redis_queue import (
    BATCH,
    WORKER_SECONDS,
    Claim,
    Entry,
    Fleet,
    Pushed,
    RedisQueue,
    Seen,
    Wanted,
)
from .redis_requests import Serialiser, name_of

logger = logging.getLogger(__name__)

RETRY_SECONDS = 2.0
FINISH_SECONDS = 0.1
RECONCILE_SECONDS = 30.0

T = TypeVar("T")


class Worker(Ledger[bytes]):
    def __init__(
        self,
        crawler: Crawler,
        capacity: Capacity,
        queue: RedisQueue,
        serialiser: Serialiser,
        follows_a_kill: bool,
    ) -> None:
        super().__init__(crawler, capacity, follows_a_kill)
        self.id = uuid4().hex[:12].encode()
        self.is_down = False
        self._crawler, self._wakeups = crawler, capacity.wakeups
        self._queue, self._serialiser = queue, serialiser
        self._unseen: WeakKeyDictionary[Request, Seen] = WeakKeyDictionary()
        self._has_filter, self._serials = False, itertools.count(1)
        self._done: list[bytes] = []
        self._idle_since = math.inf
        self._unsent: deque[Callable[[], object]] = deque()
        self._retry_at = self._reconcile_at = self._back_at = -math.inf
        self._scheduler: Any = hooks.scheduler_of(hooks.engine_of(crawler))
        # scrapy-redis would lose a request whenever Redis is away.
        around(self._scheduler, "enqueue_request", self._enqueue)
        crawler.signals.connect(_let_retry_past_filter, signals.request_scheduled)

    def call(self, call: Callable[..., T], *arguments: Any) -> T | None:
        """Make a call to Redis, or return None while it is away."""
        try:
            return None if self.is_down else call(*arguments)
        except (StoreError, *ERRORS) as error:
            self._went_down(error)
            return None

    def push(self, request: Request, serial: int | None = None) -> Pushed | None:
        name, data = name_of(request.url, request.meta), self._serialiser.dumps(request)
        seen, serial = self._unseen.get(request), serial or next(self._serials)
        pushed = self.call(self._queue.push, name, -request.priority, data, seen, (self.id, serial))
        if pushed is None:
            self._unsent.append(lambda: self.push(request, serial))
        else:
            self._unseen.pop(request, None)
        return pushed

    def claim(
        self, name: bytes, gap: float, delay: float, wanted: Wanted | None
    ) -> tuple[Claim | None, Request | None]:
        done = self._done[:BATCH]
        claim = self.call(self._queue.claim, self.id, name, gap, delay, wanted, done)
        if claim:
            del self._done[:BATCH]
        request = self._read(claim.entry) if claim and claim.entry else None
        if request and claim and claim.strikes:
            self.suspects.add(request, claim.strikes)
            return claim, None
        return claim, request

    def write_strikes(self, request: Request, strikes: int) -> None:
        self._send(self._queue.note_strikes, self.claims[request], strikes)

    def write_held(self, id: bytes) -> None:
        self._send(self._queue.hold, id)

    def write_done(self, id: bytes, was_held: bool) -> None:
        if was_held:
            self._send(self._queue.release, id)
            return
        if not self._done:
            self._wakeups.call_later(FINISH_SECONDS, self.finish_claims)
        self._done.append(id)

    def quarantine(self, request: Request) -> str:
        self.call(self._queue.set_aside_crashed, self.claims.pop(request))
        return self._queue.keys["crashed"]

    def count(self) -> int:
        """A number that stays above 0 while this worker may still get a request."""
        self.finish_claims()
        if (fleet := self.call(self._queue.heartbeat)) is None:
            return 1
        count = fleet.queued or int(fleet.claimed > 0 or fleet.has_theirs)
        if count or not fleet.held:
            self._idle_since = math.inf
            return count
        # Requests that another worker holds for a feed are its to finish, once it shows that it is
        # alive.
        self._idle_since = min(self._idle_since, fleet.now)
        others = (at for worker, at in fleet.heard_at.items() if worker != self.id)
        others_hold = fleet.held > len(self.held)
        return int(others_hold and any(at < self._idle_since for at in others))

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
            self.call(self._queue.return_claims, worker, "died")
        has_claims = fleet is not None and bool(fleet.claimed or fleet.held)
        if has_claims and now >= self._reconcile_at:
            self._reconcile_at = now + RECONCILE_SECONDS
            self.call(self._queue.return_claims, self.id, "lost", self.claims.values())
            self.call(self._queue.list_owners)
        return fleet

    def take_over(self) -> bool:
        """Move some requests from scrapy-redis's own key, and say whether there were any."""
        named: list[tuple[bytes | None, int, bytes]] = []
        for data in self.call(self._queue.theirs) or ():
            if saved := self._outline_of(data):
                name = name_of(saved["url"], saved["meta"])
                named.append((name, -saved.get("priority", 0), data))
            else:
                named.append((None, 0, data))
        if named:
            self.call(self._queue.take_over, named)
        return bool(named)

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
            unsent.popleft()()  # A call that fails again is put back on the list.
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
        if self.held:  # Scrapy closes its feeds after its scheduler.
            self._crawler.signals.connect(self._return_all_and_close, signals.feed_exporter_closed)
            self.call(self._queue.heartbeat, self.id, False)
            self.call(self._queue.return_claims, self.id, "lost")
        else:
            self._return_all()
        if self._unsent:
            logger.warning(
                "%d requests could not be put in Redis. The pages that led to them stay claimed, "
                "and are fetched again by the next worker.",
                len(self._unsent),
            )

    def _return_all(self) -> None:
        self.call(self._queue.return_claims, self.id, "left")

    def _return_all_and_close(self) -> None:
        self._return_all()
        self._queue.connection.client.close()

    def _read(self, entry: Entry) -> Request | None:
        request, claim = self._serialiser.loads(entry.data), self.id + entry.number
        if isinstance(request, Request):
            self.claims[request] = claim
            return request
        if self._outline_of(entry.data):
            self.unbuilt.note(request)
            self.call(self._queue.hold, claim)
        else:
            self.call(self._queue.move_aside, entry.data)
            self._done += [] if self.is_down else [claim]
        return None

    def _outline_of(self, data: bytes) -> Saved | None:
        if (saved := self._serialiser.outline_of(data)) is None:
            key = self._queue.keys["unreadable"]
            logger.warning("A queued request cannot be decoded, and is moved to %s.", key)
        return saved

    def _enqueue(self, original: Callable[[Request], bool], request: Request) -> bool:
        if self.is_down:
            # A request that cannot be serialised must fail here, where Scrapy reports it.
            self._serialiser.dumps(request)
            self._unsent.append(lambda: self._enqueue(original, request))
            return True
        if not self._has_filter:
            self._take_on_filter()
        try:
            return original(request)
        except ERRORS as error:
            # The error is the duplicate filter's, which may have noted the request already.
            self._went_down(error)
            self.push(request)
            return True

    def _take_on_filter(self) -> None:
        """Filter and queue in one step. In scrapy-redis a kill may come between the two."""
        self._has_filter, dupefilter = True, self._scheduler.df
        if type(dupefilter).request_seen is RFPDupeFilter.request_seen:
            dupefilter.request_seen = self._has_seen

    def _has_seen(self, request: Request) -> bool:
        seen = Seen(self._scheduler.df.key, self._scheduler.df.request_fingerprint(request))
        if self.call(self._queue.has_seen, *seen):
            return True
        self._unseen[request] = seen
        return False

    def _send(self, call: Callable[..., None], *arguments: Any) -> None:
        """Make a call now, or in its place among the unsent requests once Redis is back."""
        self.call(call, *arguments)
        if self.is_down:
            self._unsent.append(lambda: self._send(call, *arguments))

    def _went_down(self, error: Exception) -> None:
        if self._retry_at == -math.inf:
            name = self._queue.connection.name
            logger.warning("Cannot use the queue in %s: %s. Waiting for it.", name, error)
        self.is_down, self._retry_at = True, self._wakeups.now() + RETRY_SECONDS
        hooks.stats_of(self._crawler).inc_value("robots_plus/store/errors")


def _let_retry_past_filter(request: Request) -> None:
    """scrapy-redis does not know this key, and Scrapy would set dont_filter for good, and warn."""
    if request.meta.pop("skip_dupefilter_once", False):
        let_past_filter_once(request)
