"""The queue as scrapy-redis's scheduler sees it.

Redis offers each worker the sites that are due. The worker puts them to its own dispatcher, as
PoliteQueue does, and claims a request from the one that may go.
"""

import logging
import math
from collections.abc import Callable
from typing import Any
from weakref import WeakKeyDictionary

from scrapy import Request, Spider
from scrapy_redis import picklecompat
from scrapy_redis.defaults import SCHEDULER_DUPEFILTER_KEY

from ...core.health.attempts import Probe
from ...core.origin import Origin
from ...core.pacing.answers import Wait
from ...core.rules.rules import delay_in_force
from ...core.stores.base import StoreError
from ...crawl import wiring
from ...crawl.common.history import HISTORY, priority_as_probe
from ...crawl.common.messages import request_states
from ...crawl.compat import hooks
from ...crawl.compat.patches import around
from ...crawl.flow.backlog import AHEAD, MOST_AHEAD
from ...crawl.flow.download import Download, Waiting
from ...crawl.interfaces import Observer, observers_of
from ...crawl.reports.sites import MOST_LOOKED_AT, SiteRows
from ...settings import SettingError
from ...signals import request_denied
from ...urls import Site, site_of
from ..redis_store.connection import Connection
from .redis_queue import Fleet, Offer, RedisQueue, Wanted
from .redis_requests import RemoteQueue, Serialiser, key_of, name_of
from .redis_worker import Worker

logger = logging.getLogger(__name__)

LOOK_SECONDS = 0.5
HEARTBEAT_SECONDS = 3.0
# A worker is offered this many sites at a time, and has them to itself for this long.
OFFERS, OFFER_SECONDS = 16, 2.0
# Limits on the sites that a worker has in hand, apart from suspended ones.
FEW_SITES, MOST_SITES = 64, 5000
LONGEST_SUSPENSION = 60.0
MOST_LAST_FAILED = 10_000


class PoliteRedisQueue(Observer):
    """A SCHEDULER_QUEUE_CLASS that takes sites in turn, skips those that must wait, and keeps each
    request in Redis until it is done.
    """

    def __init__(self, server: Any, spider: Spider, key: str, serializer: Any = None) -> None:
        self.server, self.spider, self.key = server, spider, key % {"spider": spider.name}
        self._engine = hooks.engine_of(crawler := spider.crawler)
        self._dispatcher = wiring.dispatcher_of(crawler)
        self._backlog, self._capacity = self._dispatcher.backlog, self._dispatcher.capacity
        self._sites, self._wakeups = self._capacity.sites, self._capacity.wakeups
        try:
            self._queue = RedisQueue(Connection.from_scrapy_redis(crawler.settings), self.key)
            self._queue.connection.reconnect()
            seen_key = crawler.settings.get("SCHEDULER_DUPEFILTER_KEY", SCHEDULER_DUPEFILTER_KEY)
            self._queue.check_permissions(seen_key % {"spider": spider.name})
            self._fleet = self._queue.heartbeat()
        except StoreError as error:
            raise SettingError(
                f"PoliteRedisQueue cannot use scrapy-redis's server: {error}."
            ) from None
        if policy := self._queue.eviction_policy():
            logger.warning(
                "Redis has maxmemory-policy %s, so it may evict queued requests when it is full. "
                "Set it to noeviction.",
                policy,
            )
        self.queued = self._fleet.queued
        self._serialiser = Serialiser(spider, serializer or picklecompat)
        self._worker = Worker(
            crawler,
            self._capacity,
            self._queue,
            self._serialiser,
            bool(self._fleet.alive or self._fleet.dead),
        )
        self._round_robin = self._dispatcher.serve(self)
        self._queues: dict[bytes, RemoteQueue] = {}
        # For each site, the retry that its probe takes.
        self._last_failed: dict[bytes, Wanted] = {}
        self._first: dict[bytes, Wanted] = {}
        self._offer_at = self._heartbeat_at = self._feed_at = self._clock_offset = 0.0
        self._synced: tuple[int, int] | None = None
        self._took_a_turn: WeakKeyDictionary[Request, bytes] = WeakKeyDictionary()
        self._capacity.on_left = self._left
        # A denial frees its site's queue at once, and its request may leave only later.
        crawler.signals.connect(self._give_back_unused_turn, request_denied)
        self._wakeups.spawn(self._watch)
        observers_of(crawler).append(self)
        self._rows = SiteRows.of(crawler)
        self._rows.count_stored = self._count_by_site
        # scrapy-redis tells its queue nothing when it closes.
        around(hooks.scheduler_of(self._engine), "close", self._close)

    def __len__(self) -> int:
        """Claims count too, so that no worker closes while another may yet find more requests."""
        return self._worker.count()

    @property
    def has_unseen_work(self) -> bool:
        fleet, own = self._fleet, self._worker.id
        others_work = any(is_busy for worker, is_busy in fleet.alive.items() if worker != own)
        is_known = fleet.sites == fleet.suspended == len(self._queues)
        is_unsettled = self._worker.is_down or bool(self._worker.suspects.waiting)
        return is_unsettled or others_work or fleet.has_theirs or not is_known

    def push(self, request: Request) -> None:
        if pushed := self._worker.push(request):
            self.queued = pushed.queued
            if pushed.is_new:
                self._offer_at = 0
            if pushed.is_new and self._dispatcher.goes_first(request):
                self._first[name_of(request.url, request.meta)] = Wanted(math.inf, head=pushed.head)
            if HISTORY in request.meta and (priority := priority_as_probe(request)) > -math.inf:
                if len(self._last_failed) >= MOST_LAST_FAILED:
                    self._last_failed.clear()
                name = name_of(request.url, request.meta)
                self._last_failed[name] = Wanted(priority + 1, head=pushed.head)

    def pop(self, timeout: float = 0) -> Request | None:
        """The next request. Like scrapy-redis's default queue, this never blocks for `timeout`."""
        self._take_offers(FEW_SITES)
        suspects = self._worker.suspects
        while not self._worker.is_down:
            if (suspect := suspects.take()) or suspects.hold_the_queue:
                return suspect
            if queue := self._round_robin.take(self._wait_of, self._wakeups.now()):
                if queue.size and (request := self._claim(queue)):
                    return request
            elif not self._take_offers(MOST_SITES):
                break
        if self._offer_at > self._wakeups.now():
            self._wakeups.wake_engine_at(self._offer_at)
        self._feed()
        return None

    def terms_changed(self, origins: list[Origin]) -> None:
        self._shorten_delays()
        # The worker that suspended a site may have left, so look at each such site again.
        for offer in self._worker.call(self._queue.all_suspended) or ():
            self._adopt(offer)
        hooks.wake(self._engine)

    def clear(self) -> None:
        self._worker.call(self._queue.clear)
        self.queued = 0

    def _count_by_site(self) -> dict[Site, int] | None:
        """What each site has queued, or None if asking about so many would hold Redis up."""
        is_small = self._fleet.sites <= MOST_LOOKED_AT
        if not is_small or (queued := self._worker.call(self._queue.queued_sites)) is None:
            return None
        self.queued = queued.total()
        return {site: size for origin, size in queued.items() if (site := site_of(origin))}

    @property
    def _sites_in_hand(self) -> int:
        return len(self._queues) - len(self._backlog.suspended)

    def _wait_of(self, queue: RemoteQueue, now: float) -> Wait | None:
        wait = self._dispatcher.wait_of(queue, now) if queue.size else None
        if wait and wait.is_suspension and not queue.is_marked:
            queue.is_marked = True
            self._suspend(queue.name, wait.until - now)
        return wait

    def _suspend(self, name: bytes, seconds: float) -> None:
        self._worker.call(self._queue.suspend, name, min(seconds, LONGEST_SUSPENSION))

    def _claim(self, queue: RemoteQueue) -> Request | None:
        state, sites = self._backlog.queues[queue], self._sites
        asked, learned = (state.delay, state.origin.host.learned_delay) if state else (0, 0)
        is_denied = bool(state and (state.given_up or state.terms.excludes_everything))
        gap = 0 if is_denied else max(asked, self._capacity.slots.next_delay(queue.key.slot))
        probe = self._dispatcher.probe_for(queue)
        wanted = self._wanted(queue.name, probe) if probe else self._first.pop(queue.name, None)
        claim, request = self._worker.claim(queue.name, gap, max(gap, learned), wanted)
        if request:
            self._dispatcher.handed_out(queue, request, probe)
            if gap:
                self._took_a_turn[request] = queue.name
        now, stays = self._wakeups.now(), bool(asked > sites.config.max_delay)
        if claim and claim.entry:
            self.queued, queue.size, queue.is_marked = claim.queued, claim.left, False
            is_spare = not gap and self._sites_in_hand <= FEW_SITES
            stays = bool(claim.left) and (stays or is_denied or is_spare)
        elif claim and claim.left:  # Another worker was first.
            gap = claim.left / 1000
            if state and stays:
                state.origin.host.space(asked, now, gap)
        else:
            stays = False
        if stays:
            self._round_robin.add(queue)
        else:
            self._forget(queue)
            if claim and (claim.left or gap):
                self._offer_at = min(self._offer_at, now + gap)
        return request

    def _wanted(self, name: bytes, probe: Probe) -> Wanted | None:
        if probe.position is None:
            return self._last_failed.get(name)
        return Wanted(probe.lowest_priority, probe.position)

    def _left(self, download: Download, result: Any) -> None:
        self._suspend_after_failure(download)
        self._give_back_unused_turn(download.request, "cached" in getattr(result, "flags", ()))

    def _suspend_after_failure(self, download: Download) -> None:
        """Mark a paced site as suspended now, or until its next turn it would count as work."""
        name, now = self._took_a_turn.get(download.request), self._wakeups.now()
        if not (name and download.failed and download.sent):
            return
        if suspension := download.sent.suspension(now):
            self._suspend(name, max(suspension.until - now, 0))

    def _give_back_unused_turn(self, request: Request, is_cached: bool = False) -> None:
        """A request that was denied, or answered by a cache, costs its site no delay."""
        name, state = self._took_a_turn.pop(request, None), request_states.get(request)
        was_never_sent = not state.has_started if state else is_cached
        if name and was_never_sent:
            self._worker.call(self._queue.give_back_turn, name)
            self._offer_at = 0

    def _take_offers(self, most: int) -> bool:
        now = self._wakeups.now()
        if now < self._offer_at or self._sites_in_hand >= most:
            return False
        if wait := self._dispatcher.wait_for_lookups(now):
            self._wakeups.wake_engine_at(wait.until)
            return False
        soonest, offers = self._worker.call(self._queue.offer, OFFERS, OFFER_SECONDS) or (None, [])
        self._offer_at = math.inf if soonest is None else now + soonest
        for offer in offers:
            self._adopt(offer)
        return bool(offers)

    def _adopt(self, offer: Offer) -> None:
        name, _, data = offer.first
        if known := self._queues.get(name):
            known.size = offer.size
        else:
            queue = RemoteQueue(name, key_of(name), offer.size, self._serialiser.loads(data))
            self._queues[name] = queue
            self._backlog.add(queue)
            self._round_robin.add(queue)

    def _forget(self, queue: RemoteQueue) -> None:
        queue.size = 0  # The round robin may still hold this queue, and must find it empty.
        self._backlog.remove(self._queues.pop(queue.name))

    def _feed(self) -> None:
        """Have a RedisSpider read more start URLs.

        A RedisSpider reads start URLs on spider_idle, which waiting sites keep from coming.
        """
        now, before = self._wakeups.now(), self.queued
        feed = getattr(self.spider, "schedule_next_requests", None)
        is_waiting = before or self._fleet.claimed or self._worker.claims
        # Without persistence, start URLs that were read are lost at a stop, so read fewer.
        most = MOST_AHEAD if hooks.is_persistent(self.spider.crawler) else AHEAD
        is_time_for_more = now >= self._feed_at and before < most
        if not (feed and is_waiting and is_time_for_more):
            return
        is_due = now >= self._offer_at or self._sites.lookups
        held = {one.request for one in self._capacity.uncounted if one.waiting is Waiting.HELD}
        claimed = (request_states.get(one) for one in self._worker.claims if one not in held)
        if not is_due and all(state and state.delay for state in claimed):
            self._worker.call(feed)
            if self.queued > before:  # MAX_IDLE_TIME_BEFORE_CLOSE runs from the last start URL.
                vars(self.spider)["spider_idle_start_time"] = int(self._wakeups.date())
            self._feed_at = now + (0 if self.queued > before else HEARTBEAT_SECONDS)

    def _shorten_delays(self) -> None:
        """Redis holds a site back for the delay that it had under the earlier settings or terms."""
        config = self._sites.config
        if config.obey_crawl_delay and not config.sites:
            return
        for name, delay, _ in self._worker.call(self._queue.paced_sites) or ():
            terms = config.terms_of(key_of(name).site)
            if terms.excludes_everything or delay_in_force(delay, terms, config) < delay:
                self._worker.call(self._queue.give_back_turn, name)
        self._offer_at = 0

    async def _watch(self) -> None:
        self._shorten_delays()
        while True:
            if self._worker.is_down:
                self._worker.reconnect()
                self._offer_at = self._heartbeat_at = 0
            now = self._wakeups.now()
            if now >= self._heartbeat_at and (fleet := self._worker.heartbeat(self._is_busy(now))):
                self._heartbeat_at = now + HEARTBEAT_SECONDS
                self._note(fleet, now)
            if self._fleet.has_theirs and self._worker.take_over():
                self._offer_at = 0
                hooks.wake(self._engine)
                await self._wakeups.sleep(0)
                continue
            self._fleet = self._fleet._replace(has_theirs=False)
            if now < self._offer_at and (soonest := self._worker.call(self._queue.soonest)):
                self._offer_at = min(
                    self._offer_at, soonest - self._clock_offset, now + LONGEST_SUSPENSION
                )
            if not self._worker.is_down:
                self._wakeups.wake_engine_at(self._offer_at)
            await self._wakeups.sleep(LOOK_SECONDS)

    def _note(self, fleet: Fleet, now: float) -> None:
        was_open = self._fleet.queued or self._fleet.claimed
        self._fleet, self.queued, self._clock_offset = fleet, fleet.queued, fleet.now - now
        state = fleet.queued, fleet.sites
        are_all_known = state == self._synced and len(self._queues) == fleet.sites
        if fleet.sites == fleet.suspended and not are_all_known:
            # Only suspended sites are left. Each worker must know them all, to decide how long to
            # wait.
            offers = self._worker.call(self._queue.all_suspended) if fleet.sites else []
            for name in self._queues.keys() - {offer.first.name for offer in offers or ()}:
                self._forget(self._queues[name])
            for offer in offers or ():
                self._adopt(offer)
            self._synced = state
        if was_open or fleet.queued or fleet.held:
            hooks.wake(self._engine)

    def _is_busy(self, now: float) -> bool:
        """Whether this worker has claimed any request that is not waiting out a suspension."""
        waiting = self._capacity.uncounted
        suspended = {one.request for one in waiting if one.state and one.state.suspension(now)}
        return not suspended.issuperset(self._worker.claims)

    def _close(self, original: Callable[[str], object], reason: str) -> object:
        self._worker.leave()
        left = self._count_by_site()  # The rows are still read once the connection is closed.
        self._rows.count_stored = lambda: left
        try:
            return self._worker.call(original, reason)
        finally:
            self._queue.connection.client.close()
