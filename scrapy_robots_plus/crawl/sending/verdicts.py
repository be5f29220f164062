"""Gets a verdict for the pages that are held, by sending a control when nothing else is coming."""

import math
from functools import partial

from ...politeness.backoff.judge import Judge
from ...politeness.backoff.tries import Fate
from ...politeness.pauses import LONGEST_FOR_HOST
from ...politeness.replies import Replies
from ...politeness.state import Host
from ..common.wakeups import SET_ASIDE, Wakeups
from ..fetch.lookups import Lookups
from .backlog import Backlog
from .slots import NoSlots

SETTLE_SECONDS = 0.02  # A retry takes a moment to get back into its queue.
LONGEST_FOR_QUEUED = 5.0  # A queue may itself be waiting for the held page, as for an item's media.


class Verdicts:
    def __init__(
        self, replies: Replies, wakeups: Wakeups, backlog: Backlog, lookups: Lookups, slots: NoSlots
    ) -> None:
        self._replies, self._wakeups, self._backlog = replies, wakeups, backlog
        self._lookups, self._slots = lookups, slots
        self._watched: set[Judge] = set()

    def watch(self, host: Host) -> None:
        if host.judge and host.judge not in self._watched:
            self._watched.add(host.judge)
            self._wakeups.spawn(partial(self._watch, host, host.judge))

    async def _watch(self, host: Host, judge: Judge) -> None:
        shown_for = None
        while held := judge.pages.held:
            now, ban_shows_at = self._wakeups.now(), judge.ban_shows_at()
            if host.pause.until > now + LONGEST_FOR_HOST:
                self._replies.release_for_long_pause(host)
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
