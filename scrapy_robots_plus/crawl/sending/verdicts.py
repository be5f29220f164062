"""Holds a page that has used up its tries, until its host has shown whether the URL is broken.

The page is held before the middlewares, so that none gives up on it too soon. A bare 403 is held
after them, since one of them may log in again.
"""

import math
from collections.abc import Awaitable
from functools import partial
from typing import Any

from scrapy import Request
from scrapy.crawler import Crawler
from scrapy.http import Response

from ...politeness.answers import Wait, WaitKind
from ...politeness.backoff.judge import Judge
from ...politeness.backoff.tries import Failure, Fate
from ...politeness.pauses import LONGEST_FOR_HOST
from ...politeness.replies import Replies
from ...politeness.state import Host, Visit
from .. import hooks
from ..common.wakeups import SET_ASIDE, Closing, Wakeups
from ..fetch.lookups import Lookups
from .backlog import Backlog
from .capacity import Capacity
from .downloads import Downloads
from .records import Record, Source
from .retries import Retries
from .slots import NoSlots

SETTLE_SECONDS = 0.02  # A retry takes a moment to get back into its queue.
LONGEST_FOR_QUEUED = 5.0  # A queue may itself be waiting for the held page, as for an item's media.


class Verdicts:
    def __init__(
        self,
        crawler: Crawler,
        replies: Replies,
        wakeups: Wakeups,
        capacity: Capacity,
        downloads: Downloads,
        backlog: Backlog,
        lookups: Lookups,
        slots: NoSlots,
    ) -> None:
        self._crawler, self._replies, self._wakeups = crawler, replies, wakeups
        self._capacity, self._downloads, self._backlog = capacity, downloads, backlog
        self._lookups, self._slots, self._retries = lookups, slots, Retries.of(crawler)
        self._watched: set[Judge] = set()
        self._sees_403s = False

    async def before_middlewares(self, record: Record, visit: Visit) -> None:
        assert record.failed
        tried = record.failed.judged.tried
        is_held_later = tried.failure is Failure.FORBIDDEN and not record.failed.sent.retries_403
        if not is_held_later:
            await self._hold(record, visit)
        elif not self._sees_403s:
            self._sees_403s = True
            hooks.after_process_response(hooks.engine_of(self._crawler), self._after_middlewares)
        self._retries.keep_from_cache(record.request, record.failed)

    def finish(self, record: Record, visit: Visit, result: Any) -> Any:
        assert record.failed
        # A middleware may have dealt with a 403 by itself.
        self._replies.release(visit.origin.host, record.failed.judged.tried, Fate.AS_USUAL)
        return self._retries.finish(record.request, record.failed, result)

    def _after_middlewares(self, request: Request, response: Response) -> Response | Awaitable[Any]:
        record = self._downloads.records.get(request)
        if not (response.status == 403 and record and record.failed and record.visit):
            return response

        async def hold(visit: Visit) -> Response:
            await self._hold(record, visit)
            return response

        return hold(record.visit)

    async def _hold(self, record: Record, visit: Visit) -> None:
        assert record.failed
        host, tried, wakeups = visit.origin.host, record.failed.judged.tried, self._wakeups
        if tried.fate is Fate.HELD and host.judge:
            self._downloads.release_queue(record)
            self._capacity.waits(record, Wait(WaitKind.VERDICT, visit))
            if host.judge not in self._watched:
                self._watched.add(host.judge)
                wakeups.spawn(partial(self._watch, host, host.judge))
        try:
            while tried.fate is Fate.HELD and not visit.given_up:
                if wakeups.stops_at:
                    raise Closing
                await wakeups.sleep(subject=visit)
        except Closing:
            if record.source is Source.SCHEDULER and hooks.is_persistent(self._crawler):
                self._replies.release(host, tried, Fate.FREE_TRY)
        self._replies.release(host, tried, Fate.AS_USUAL)
        self._retries.prepare(record.request, record.failed)

    async def _watch(self, host: Host, judge: Judge) -> None:
        """Send a control whenever no other request of the host's is coming."""
        shown_for = None
        while held := judge.pages.held:
            now, ban_shows_at = self._wakeups.now(), judge.ban_shows_at()
            if host.pause.until > now + LONGEST_FOR_HOST:
                for tried in held:
                    self._replies.release(host, tried, Fate.FREE_TRY)
            elif now >= ban_shows_at and shown_for != ban_shows_at:
                shown_for = ban_shows_at
                self._replies.release(host, held[0], Fate.AS_USUAL)
            elif now < (control_at := self._control_at(host, judge)):
                until = min(control_at, ban_shows_at if now < ban_shows_at else math.inf)
                await self._wakeups.sleep(until - now, host)
            elif host.control:
                self._lookups.start_control(host)
            else:
                self._replies.judge_without_control(host)
        self._watched.remove(judge)

    def _control_at(self, host: Host, judge: Judge) -> float:
        if judge.is_refusing or host.pause.length:
            self._wakeups.wake(SET_ASIDE)
        if host.in_flight or host.is_control_coming:
            return math.inf
        slot = self._slots.of(host.site.host)
        quiet = SETTLE_SECONDS
        if host.waiting or self._backlog.hosts[host] or (slot and slot.queue):
            delay = max(host.delay, host.learned_delay, slot.delay if slot else 0)
            quiet = LONGEST_FOR_QUEUED + 2 * delay
        next_start = host.backoff.next_start if host.backoff else -math.inf
        return max(max(host.last_ended_at, host.pause.until) + quiet, next_start)
