"""What becomes of requests that were suspended, once the crawl has nothing else to do.

They are waited for as long as patience.py says. Then a persistent scheduler keeps them, and the
spider closes as robots_deferred. Otherwise they are denied.
"""

import math
import pickle
from collections.abc import Iterator
from contextlib import suppress
from functools import partial

from scrapy import Request, signals
from scrapy.crawler import Crawler
from scrapy.exceptions import CloseSpider, DontCloseSpider
from twisted.python.failure import Failure

from ...core.pacing.answers import NotNow
from ...core.patience import LONGEST_ACROSS_RUNS, Review, has_failed_too_long
from ...core.replies import Replies
from ...core.request import RequestState, give_up
from ..common.wakeups import SUSPENDED
from ..compat import hooks
from ..reports.progress import Progress
from ..reports.summary import Summary
from .backlog import MOST_AHEAD, Backlog
from .capacity import Capacity
from .download import Source
from .health_checks import HealthChecks
from .silent_start import SilentStart

FINISH_REASON = "robots_deferred"
REVIEW_SECONDS = 0.5
STATES_PER_SECOND = 5000  # A large backlog is reviewed less often.
SILENCE_SECONDS, NETWORK_TEST_SECONDS = 1.0, 15.0
SWEEP_SECONDS = 5.0
BRIEF_WORK_SECONDS = 10.0
IDLE_SIGNAL_SECONDS = 5  # Scrapy sends spider_idle this often too.


class Idle:
    def __init__(
        self,
        crawler: Crawler,
        replies: Replies,
        capacity: Capacity,
        backlog: Backlog,
        progress: Progress,
        checks: HealthChecks,
    ) -> None:
        self._crawler, self._engine = crawler, hooks.engine_of(crawler)
        self._replies, self._sharing, self._sites = replies, replies.sharing, replies.sharing.sites
        self._capacity = capacity
        self._wakeups, self._downloads = capacity.wakeups, capacity.downloads
        self._queued, self._queues = backlog, backlog.queues
        self._progress, self._checks = progress, checks
        self._is_new_job = False
        crawler.signals.connect(self._spider_opened, signals.spider_opened)
        self._idle_since, self._signalled_at = math.inf, -math.inf
        self._idle_before, self._working_since = 0.0, -math.inf
        self._looked_at, self._next_network_test_at, self._next_sweep_at = 0, 0.0, 0.0

    def _spider_opened(self) -> None:
        self._is_new_job = not hooks.count_scheduled(self._crawler)

    async def watch(self) -> None:
        await self._wakeups.sleep(subject=SUSPENDED)
        silent_start = SilentStart(self._sharing)
        # A receiver costs time for each request, so only a crawl with a suspension gets this one.
        self._crawler.signals.connect(silent_start.request_scheduled, signals.request_scheduled)
        while True:
            await self._wakeups.sleep(REVIEW_SECONDS + self._looked_at / STATES_PER_SECOND)
            now, self._looked_at = self._wakeups.now(), len(self._capacity.uncounted)
            self._looked_at += len(self._sites.suspended)
            self._checks.review()
            self._test_network(now)
            self._give_up_hosts_that_never_served(now)
            outside = self._review_outside_requests(now)
            backlog = self._backlog(now, items_may_wait=outside)
            if hooks.is_starting(self._engine) and not self._queued.is_start_waiting:
                self._note_work(now)
                self._give_up_unless_kept(silent_start.overdue(backlog or {}, now), now)
            elif backlog is None:
                self._note_work(now)
            elif self._idle_since == math.inf:  # A moment between two requests is not idle.
                self._idle_since = now
            else:
                await self._review(backlog, now)

    def _note_work(self, now: float) -> None:
        """Brief work does not start the wait anew, since another worker's probe looks like work."""
        if self._idle_since < now:
            self._idle_before += now - self._idle_since
            self._idle_since, self._working_since = math.inf, now
        elif now > self._working_since + BRIEF_WORK_SECONDS:
            self._idle_before = 0

    def _suspended(self) -> Iterator[tuple[RequestState, Request | None]]:
        """Each queue or request that waits for its site, with one request of its own."""
        for download in self._capacity.uncounted:
            if download.state:
                yield download.state, download.request
        for queue in self._queued.suspended:
            if state := self._queues[queue]:
                yield state, next(iter(queue.examples()), None)

    def _test_network(self, now: float) -> None:
        """Ask a site that answered earlier, to see whether the silent ones are down or we are."""
        silent = self._sites.network.silent
        if len(silent) < 2 or now < self._next_network_test_at:
            return
        if now < next(iter(silent)).began_at + SILENCE_SECONDS:
            return
        for state, request in self._suspended():
            if request and (state.origin.outage or state.origin.host.outage) in silent:
                self._next_network_test_at = now + NETWORK_TEST_SECONDS
                self._wakeups.spawn(partial(self._run_network_test, request))
                return

    async def _run_network_test(self, request: Request) -> None:
        oldest = next(iter(self._sites.network.silent), None)
        await self._checks.test_network(request)
        # The test has cleared the oldest silent site, but others may have failed since.
        if oldest not in self._sites.network.silent:
            self._next_network_test_at = self._wakeups.now() + SILENCE_SECONDS

    def _give_up_hosts_that_never_served(self, now: float) -> None:
        """Deny the requests of such hosts, which would pile up in memory while the crawl runs."""
        if now < self._next_sweep_at or hooks.is_persistent(self._crawler):
            return
        self._next_sweep_at, longest = now + SWEEP_SECONDS, self._sites.config.max_pause
        overdue = []
        for state, _ in self._suspended():
            suspension = state.suspension(now)
            if suspension and has_failed_too_long(suspension, state.origin, now, longest):
                overdue.append(state)
        self._give_up(overdue, could_keep=True)

    def _review_outside_requests(self, now: float) -> bool:
        """Time out requests from download_async even in a busy crawl, since no queue takes them."""
        downloads = (one for one in self._capacity.uncounted if one.source is not Source.SCHEDULER)
        states = (one.state for one in downloads if one.state)
        review = Review(self._sites, dict.fromkeys(states, 1), now)
        review.make_last_tries()
        give_up(review.overdue)
        return bool(review.ends)

    def _backlog(self, now: float, items_may_wait: bool) -> dict[RequestState, int] | None:
        """How many requests each state stands for. None if there is other work."""
        if self._engine.paused or self._wakeups.stops_at:
            return None
        if any(queue.has_unseen_work for queue in self._queued.scheduler_queues):
            return None
        if hooks.is_scraping(self._engine) and not items_may_wait:
            return None
        sees_the_scheduled = self._queued.scheduler_queues or self._capacity.is_full
        if not sees_the_scheduled and hooks.scheduler_of(self._engine).has_pending_requests():
            return None
        backlog: dict[RequestState, int] = {}
        for download in self._downloads.values():
            if download.source is Source.FETCH:
                continue
            if not (download.state and self._is_suspended(download.state, now)):
                return None
            backlog[download.state] = 1
        for queue, state in self._queues.items():
            if not (state and self._is_suspended(state, now)):
                return None
            backlog[state] = queue.size
        return backlog or None

    def _is_suspended(self, state: RequestState, now: float) -> bool:
        self._looked_at += 1
        if not (suspension := state.suspension(now)):
            return False
        if not state.in_flight:
            return True
        # A request in flight is work, unless it only tries whether a failing site is back.
        return suspension.outage is not None and state.started_at > suspension.outage.began_at

    async def _review(self, backlog: dict[RequestState, int], now: float) -> None:
        review = Review(self._sites, backlog, now, self._idle_since - self._idle_before)
        review.make_last_tries()
        ends, overdue = review.ends, review.overdue
        if len(overdue) < len(ends):
            self._progress.idle(self._idle_since, max(ends.values()), backlog)
            self._ask_for_more_work(backlog, now)
            if not self._capacity.is_full and sum(backlog.values()) < MOST_AHEAD:
                # The crawl stays open for other sites, perhaps until these requests can go.
                overdue = [state for state in overdue if not _waits_for_a_set_time(state, now)]
        are_all_kept = self._give_up_unless_kept(overdue, now)
        may_defer = are_all_kept and len(overdue) == len(ends)
        if may_defer and now >= self._signalled_at + IDLE_SIGNAL_SECONDS:
            self._signalled_at = now
            stays_open = self._send_spider_idle()
            if not stays_open and self._backlog(now, False) == backlog:
                await self._defer(backlog, now)

    def _give_up_unless_kept(self, overdue: list[RequestState], now: float) -> bool:
        """True if a job keeps them all."""
        has_a_job = hooks.is_persistent(self._crawler)
        not_kept = [state for state in overdue if not (has_a_job and self._is_kept(state, now))]
        self._give_up(not_kept, could_keep=not has_a_job)
        return has_a_job and not not_kept

    def _is_kept(self, state: RequestState, now: float) -> bool:
        health, suspension = state.origin.host.health, state.suspension(now)
        is_for_failures = suspension is not None and suspension.kind is NotNow.REFUSALS
        return not (is_for_failures and health) or health.is_kept_by_a_job

    def _ask_for_more_work(self, backlog: dict[RequestState, int], now: float) -> None:
        """A spider that adds batches on spider_idle must not wait for a site's "not now"."""
        is_due = (
            self._signalled_at < self._idle_since or now >= self._signalled_at + IDLE_SIGNAL_SECONDS
        )
        if not is_due or sum(backlog.values()) >= MOST_AHEAD:
            return
        suspensions = (state.suspension(now) for state in backlog)
        if all(suspension and suspension.is_lasting(now) for suspension in suspensions):
            self._signalled_at = now
            self._send_spider_idle()

    def _send_spider_idle(self) -> bool:
        """Send spider_idle, as Scrapy does only with an empty scheduler. True to stay open."""
        results = self._crawler.signals.send_catch_log(
            signals.spider_idle,
            spider=self._crawler.spider,
            dont_log=(DontCloseSpider, CloseSpider),
        )
        return any(
            isinstance(one, Failure) and isinstance(one.value, DontCloseSpider)
            for _, one in results
        )

    async def _defer(self, backlog: dict[RequestState, int], now: float) -> None:
        in_memory = {state for queue, state in self._queues.items() if not queue.is_persistent}
        lost = [state for state in backlog if state in in_memory or not self._can_store(state)]
        failing = {
            state.origin.host
            for state in backlog
            if state.origin.outage or state.origin.host.outage or now < state.pause.until
        }
        ages = {host: await self._sharing.note_failure(host, self._is_new_job) for host in failing}
        too_old = [one for one in backlog if ages.get(one.origin.host, 0) >= LONGEST_ACROSS_RUNS]
        if lost or too_old:
            give_up(lost)
            self._give_up(too_old, could_keep=False)
        elif not self._wakeups.stops_at:
            self._progress.deferred(backlog)
            hooks.spawn(self._engine.close_spider_async(reason=FINISH_REASON))

    def _can_store(self, state: RequestState) -> bool:
        request: Request | None = state.request()
        with suppress(Exception):  # Scrapy's disk queues would fail in the same way.
            return not request or bool(pickle.dumps(request.to_dict(spider=self._crawler.spider)))
        return False

    def _give_up(self, overdue: list[RequestState], could_keep: bool) -> None:
        """Deny these requests. A host that merely fails is crawled as in stock Scrapy instead."""
        now, denied, guessed = self._wakeups.now(), [], set()
        for state in overdue:
            suspension = state.suspension(now)
            if suspension and suspension.kind is NotNow.REFUSALS and state.origin.host.is_guessing:
                guessed.add(state.origin.host)
            else:
                denied.append(state)
        for host in guessed:
            self._replies.stop_waiting(host)
        give_up(denied)
        if denied and could_keep:
            Summary.of(self._crawler).gave_up()


def _waits_for_a_set_time(state: RequestState, now: float) -> bool:
    suspension = state.suspension(now)
    kinds = NotNow.CLOSED, NotNow.PAUSE, NotNow.LONG_DELAY
    return suspension is not None and suspension.kind in kinds
